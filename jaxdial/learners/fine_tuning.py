"""What `ActorCritic` and `Reinforce` share: their phases, and learning from one's own outputs."""

import dataclasses
import functools
import warnings
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxdial.core import Array, Key, Metrics, PyTree, Stage
from jaxdial.envs.sequences.corpus import SLACK, Pairs
from jaxdial.learners import optimizers
from jaxdial.learners.critic import Critic
from jaxdial.learners.descent import Weights
from jaxdial.learners.likelihood import Likelihood
from jaxdial.learners.sequence import SequenceLearner
from jaxdial.nets.critic import TokenValues
from jaxdial.nets.rnn import Carry, Memory, Trace
from jaxdial.ops import decoding, tokens
from jaxdial.ops.losses import cross_entropy
from jaxdial.ops.modes import in_default_modes
from jaxdial.settings import setting

_RESAMPLED = 256  # validation inputs on which two samples' rewards are compared


class Episodes(struct.PyTreeNode):
    """A sampled output [B, T] for each pair of a batch."""

    sample: decoding.Sample
    reference: Array
    rewards: Array


class FineTuner(SequenceLearner):
    """Three phases: the actor by likelihood, the critic under that frozen actor, then both."""

    critic: Critic = None  # type: ignore[assignment]
    shaping: str = setting(
        "lenient",
        "the score of prefixes whose change each token earns",
        choices=("lenient", "prefix", "none"),
        static=True,
    )
    mixing: float = setting(None, "weight of the likelihood loss; 0 for none", low=0)
    pretraining_updates: int = setting(None, "by likelihood, unless there is a start", low=0)
    pretraining_rate: float = setting(None, "the step size of those", low=0)
    pretraining_optimizer: optimizers.Optimizer = optimizers.setting(None, "and their optimizer")
    critic_updates: int = setting(None, "of the critic or baseline alone, after those", low=0)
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
        outputs = jnp.where(episodes.sample.live, episodes.sample.tokens, tokens.END)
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
            return cross_entropy(logits, batch.target, tokens.live(batch.target), self.smoothing)

        if not self.frozen:
            actor_loss += self.mixing * jax.lax.cond(self.mixing > 0, likelihood_loss, lambda: 0.0)
        metrics = {"return": episodes.rewards.sum(1).mean(), "critic_loss": critic_loss}
        return actor_loss + critic_loss, metrics | {"tokens": sample.live.sum().astype(float)}

    def episodes(self, key: Key, actor: PyTree, memory: Memory, reference: Array) -> Episodes:
        """Samples an output for each source, cut off a little past its reference's length."""
        apply = functools.partial(self.actor.apply, actor)

        def episode(key: Key, memory: Memory, reference: Array) -> Episodes:
            step: Any = functools.partial(apply, memory, method="step")
            limit = len(reference) - 1 + SLACK
            sample = decoding.sample(key, step, apply(memory, method="begin"), limit)
            live = sample.live & (jnp.arange(limit) < tokens.length(reference) + SLACK)
            rewards = self.env.rewards(sample.tokens, live, reference, self.shaping)
            return Episodes(sample.replace(live=live), reference, rewards)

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
        targets = self.critic.targets(episodes.rewards, sample.live, sample.logits, slow_values)
        live_values = values(weights["critic"], actor.carries)
        loss = self.critic.loss(live_values, sample.tokens, sample.live, targets)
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
