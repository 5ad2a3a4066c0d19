"""The critic of Bahdanau et al. (2017), which `ActorCritic` and `Reinforce` share."""

import dataclasses
import functools
import warnings
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxdial.core import Array, Key, Metrics, PyTree, Stage
from jaxdial.learners import optimizers
from jaxdial.ops import choice, returns
from jaxdial.seq2seq.corpus import SLACK, Pairs
from jaxdial.seq2seq.learner import SequenceLearner
from jaxdial.seq2seq.likelihood import Likelihood
from jaxdial.seq2seq.model import AttentionRNN, Carry, Memory, TokenValues, Trace
from jaxdial.settings import TUNED, Configurable, setting
from jaxdial.text import rnn, tokens
from jaxdial.text.tokens import cross_entropy, policy_gradient_loss
from jaxdial.text.trainer import Weights
from jaxdial.workarounds.jit import in_default_modes


class Critic(Configurable):
    """How Q(b; output so far, reference) is modelled and learned."""

    net: AttentionRNN = struct.field(
        pytree_node=False, default=AttentionRNN(32, 32, 64, attention="dot")
    )
    sees_actor: bool = setting(True, "read the actor's states too", static=True)
    pointer: bool = setting(True, "value tokens by their place in the reference", static=True)
    learning_rate: float = setting(3e-3, "its step size beside the actor's", low=0)
    pretraining_rate: float = setting(5e-3, "and while the actor is frozen", low=0)
    target_rate: float = setting(0.05, "target critic's step per update; 1 copies", low=0, high=1)
    penalty: float = setting(1e-3, "weight of the variance penalty", low=0)
    n_step: int = setting(1, "tokens that a target spans", low=1, high=100, static=True)

    def network(self, actor: AttentionRNN) -> TokenValues:
        extra = actor.hidden if self.sees_actor else 0
        rnn = self.net.clone(target_size=actor.target_size, extra_size=extra)
        return TokenValues(rnn, self.sees_actor, self.pointer)

    def targets(self, rewards: Array, live: Array, logits: Array, values: Array) -> Array:
        """q_t = r_t + sum_b p'(b | y_1..t) Q'(b; y_1..t), with nothing after the last step.

        `logits` and `values` [B, T, V] come from the delayed actor and the target critic.
        """
        after = functools.partial(jnp.pad, pad_width=((0, 0), (0, 1)))
        next_value = after((jax.nn.softmax(logits) * values).sum(-1)[:, 1:])
        spans = functools.partial(returns.n_step, n=self.n_step)
        total, discount, last = jax.vmap(spans)(rewards, after(live[:, 1:]) * 1.0, live)
        return total + discount * jnp.take_along_axis(next_value, last, 1)

    def loss(self, values: Array, output: Array, live: Array, targets: Array) -> Array:
        """sum_t (Q(y_t) - q_t)^2 + penalty * sum_b (Q(b) - mean Q)^2, as a mean over the batch."""
        error = choice.taken(values, output) - jax.lax.stop_gradient(targets)
        spread = jnp.square(values - values.mean(-1, keepdims=True)).sum(-1)
        return ((error**2 + self.penalty * spread) * live).sum() / len(output)


# MERGED: phases

_RESAMPLED = 256  # validation inputs on which two samples' rewards are compared


class Episodes(struct.PyTreeNode):
    """A sampled output [B, T] for each pair of a batch."""

    sample: rnn.Sample
    reference: Array
    rewards: Array


class FineTuner(SequenceLearner):
    """Three phases: the actor by likelihood, the critic under that frozen actor, then both."""

    critic: Critic = Critic()
    shaping: str = setting(
        "lenient",
        "the score of prefixes whose change each token earns",
        choices=("lenient", "prefix", "none"),
        static=True,
    )
    mixing: float = setting(TUNED, "weight of the likelihood loss; 0 for none", low=0)
    pretraining_updates: int = setting(TUNED, "by likelihood, unless there is a start", low=0)
    pretraining_rate: float = setting(TUNED, "the step size of those", low=0)
    pretraining_optimizer: optimizers.Optimizer = optimizers.setting(TUNED, "and their optimizer")
    critic_updates: int = setting(TUNED, "of the critic or baseline alone, after those", low=0)
    frozen: bool = setting(False, "train only the critic or baseline", static=True)

    def objective(
        self, weights: Weights, slow: Weights, episodes: Episodes, actor: Trace
    ) -> tuple[Array, Array]:
        """The losses of the actor and of the critic or baseline."""
        raise NotImplementedError

    def check(self) -> None:
        super().check()
        self.env.warn_of_constant_reward()

    @in_default_modes
    def trial(self, key: Key, policy: Any, size: int) -> dict[str, Array]:
        """With a reward of one's own, also whether it tells two samples for one input apart."""
        outcomes = super().trial(key, policy, size)
        if self.is_final or isinstance(self.env.reward, str):
            return outcomes
        actor, inputs = policy.weights["actor"], self.env.size("validation")
        pairs = self.env.batch(key, "validation", jnp.arange(2 * _RESAMPLED) // 2 % inputs)
        memory: Any = self.actor.apply(actor, pairs.source, method="encode")
        episodes = self.episodes(jax.random.fold_in(key, 1), actor, memory, pairs.target)
        outputs = jnp.where(episodes.sample.mask, episodes.sample.tokens, tokens.END)
        rewards = jax.vmap(self.env.output_score)(outputs, pairs.target)
        varies = (jnp.abs(rewards[::2] - rewards[1::2]) > 0).any()
        return outcomes | {"reward_varies": jnp.broadcast_to(varies, len(outcomes["output"]))}

    def score(self, outcomes: dict[str, np.ndarray]) -> dict[str, float]:
        if not np.all(outcomes.get("reward_varies", True)):
            warnings.warn(
                "reward gives every sampled output for an input the same score, so nothing is "
                "being learnt from it",
                stacklevel=1,
            )
        return super().score(outcomes)

    def stages(self, started: bool) -> Sequence[Stage]:
        stages = []
        if not started and self.pretraining_updates:
            stages.append(Stage("likelihood", self._pretrainer(), self.pretraining_updates))
        if not self.frozen and self.critic_updates:
            alone = self.replace(frozen=True, decay_horizon=self.critic_updates)
            stages.append(Stage("critic", alone, self.critic_updates))
        return stages

    def loss(
        self, weights: Weights, slow: Weights, key: Key, batch: Pairs
    ) -> tuple[Array, Metrics]:
        sample_key, dropout_key = jax.random.split(key)
        apply: Any = functools.partial(self.actor.apply, weights["actor"])
        memory = apply(batch.source, method="encode")
        sampler: tuple[PyTree, Any]
        if "actor" in slow:
            sampler = slow["actor"], self.actor.apply(slow["actor"], batch.source, method="encode")
        else:
            sampler = jax.lax.stop_gradient((weights["actor"], memory))
        episodes = self.episodes(sample_key, *sampler, batch.target)
        sample = episodes.sample
        if self.frozen:
            actor = Trace(sample.logits, sample.carries, None)  # type: ignore[arg-type]
        else:
            actor = apply(memory, sample.tokens, method="follow")
        actor_loss, critic_loss = self.objective(weights, slow, episodes, actor)

        def likelihood_loss() -> Array:
            logits = apply(memory, batch.target, key=dropout_key, method="follow").logits
            return cross_entropy(logits, batch.target, tokens.mask(batch.target), self.smoothing)

        if not self.frozen:
            actor_loss += self.mixing * jax.lax.cond(self.mixing > 0, likelihood_loss, lambda: 0.0)
        metrics = {"return": episodes.rewards.sum(1).mean(), "critic_loss": critic_loss}
        return actor_loss + critic_loss, metrics | {"tokens": sample.mask.sum().astype(float)}

    def episodes(self, key: Key, actor: PyTree, memory: Memory, reference: Array) -> Episodes:
        """Samples an output for each source, cut off a little past its reference's length."""
        apply = functools.partial(self.actor.apply, actor)

        def episode(key: Key, memory: Memory, reference: Array) -> Episodes:
            step: Any = functools.partial(apply, memory, method="step")
            limit = len(reference) - 1 + SLACK
            sample = rnn.sample(key, step, apply(memory, method="begin"), limit)
            live = sample.mask & (jnp.arange(limit) < tokens.length(reference) + SLACK)
            rewards = self.env.rewards(sample.tokens, live, reference, self.shaping)
            return Episodes(sample.replace(mask=live), reference, rewards)

        return jax.vmap(episode)(jax.random.split(key, len(reference)), memory, reference)

    def criticise(
        self, weights: Weights, slow: Weights, episodes: Episodes, actor: Trace
    ) -> tuple[Array, Array]:
        """The critic's values [B, T, V], which pass no gradient, and its loss."""
        sample, network = episodes.sample, self.critic.network(self.actor)

        def values(critic: PyTree, carries: Carry) -> Any:
            carries = jax.lax.stop_gradient(carries)
            return network.apply(critic, episodes.reference, sample.tokens, carries)

        slow_values = values(slow["critic"], sample.carries)
        targets = self.critic.targets(episodes.rewards, sample.mask, sample.logits, slow_values)
        live_values = values(weights["critic"], actor.carries)
        loss = self.critic.loss(live_values, sample.tokens, sample.mask, targets)
        return jax.lax.stop_gradient(live_values), loss

    @property
    def critic_net(self) -> TokenValues | None:
        return self.critic.network(self.actor)

    @property
    def learning_rates(self) -> dict[str, float]:
        part = "critic" if self.critic_net else "baseline"
        if self.frozen:
            return {part: self.critic.pretraining_rate}
        return {"actor": self.learning_rate, part: self.critic.learning_rate}

    @property
    def slow_rates(self) -> dict[str, float]:
        return {"critic": self.critic.target_rate} if self.critic_net else {}

    def first_weights(self, key: Key) -> Weights:
        weights, row = super().first_weights(key), jnp.zeros((1, 1), jnp.int32)
        carry = Carry(jnp.zeros((1, 1, self.net.hidden)), jnp.zeros((1, 1, 2 * self.net.encoder)))
        if self.critic_net:
            critic = self.critic_net.init(jax.random.fold_in(key, 1), row, row, carry)
            return weights | {"critic": critic}
        return weights | {"baseline": {"slope": carry.state[0, 0], "intercept": jnp.float32(0)}}

    def _pretrainer(self) -> Likelihood:
        """`Likelihood` with our settings, apart from those that differ between the two methods."""
        own = {"optimizer", "learning_rate", "decay_horizon", "validate_every"}
        names = {field.name for field in dataclasses.fields(SequenceLearner)} - own
        return Likelihood(
            **{name: getattr(self, name) for name in names},
            optimizer=self.pretraining_optimizer,
            learning_rate=self.pretraining_rate,
            decay_horizon=self.pretraining_updates,
        )


# MERGED: the algorithm


def actor_loss(logits: Array, values: Array, live: Array) -> Array:
    """-sum_t sum_b p(b | y_<t) Q(b; y_<t) over the `live` steps, as a mean over the batch."""
    return -((jax.nn.softmax(logits) * values).sum(-1) * live).sum() / len(live)


class ActorCritic(FineTuner):
    """Each update samples outputs from the delayed actor, moves the critic towards TD targets
    from the target critic, and moves the actor towards the tokens that the critic values.
    """

    delay_rate: float = setting(0.05, "delayed actor's step per update; 1 copies", low=0, high=1)
    all_actions: bool = setting(True, "weigh every token, not just the sampled one", static=True)

    method: ClassVar[str] = "actor-critic"

    def objective(
        self, weights: Weights, slow: Weights, episodes: Episodes, actor: Trace
    ) -> tuple[Array, Array]:
        sample = episodes.sample
        values, critic_loss = self.criticise(weights, slow, episodes, actor)
        if not self.all_actions:
            # The same sum estimated from one token, with the step's mean value as its baseline.
            chances = jax.lax.stop_gradient(jax.nn.softmax(actor.logits))
            advantages = choice.taken(values, sample.tokens) - (chances * values).sum(-1)
            loss = policy_gradient_loss(actor.logits, sample.tokens, sample.mask, advantages)
            return loss, critic_loss
        return actor_loss(actor.logits, values, sample.mask), critic_loss

    @property
    def slow_rates(self) -> dict[str, float]:
        return super().slow_rates | ({} if self.frozen else {"actor": self.delay_rate})
