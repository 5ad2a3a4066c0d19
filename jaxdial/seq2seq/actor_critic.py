"""An actor-critic algorithm for sequence prediction (Bahdanau et al. 2017, algorithms 1 and 2).

The actor p reads the input X and writes an output y. The critic Q reads the reference Y, and
values every token b that could come next. p' and Q' are delayed copies. Algorithm 1 is one update:

1. Sample y from p' (`sample_episodes`).
2. Reward each token by the change that it makes to the score (the same).
3. Compute TD targets from p' and Q' (`Critic.targets`).
4. Fit Q to them, under a variance penalty (`Critic.loss`).
5. Move p towards the tokens that Q values (`ActorCritic.actor_loss`).
6. Mix in the likelihood of Y (`likelihood_term`).
7. Take the gradient steps, and move p' and Q' after p and Q (`ActorCritic.update`).

Algorithm 2 pre-trains the actor and then the critic (`phases`).
"""

import dataclasses
import functools
import warnings
from collections.abc import Sequence
from typing import Any, Self

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxdial.core import Array, Key, Metrics, PyTree, Stage
from jaxdial.learners import optimizers
from jaxdial.ops import choice, returns
from jaxdial.seq2seq import protocol
from jaxdial.seq2seq.corpus import SLACK, Corpus, Pairs
from jaxdial.seq2seq.learner import SequenceLearner, net_setting, paper_settings, require_heads
from jaxdial.seq2seq.likelihood import Likelihood
from jaxdial.seq2seq.model import AttentionRNN, TokenValues
from jaxdial.seq2seq.protocol import Trace
from jaxdial.seq2seq.transformer import Transformer
from jaxdial.settings import TUNED, Configurable, override, setting
from jaxdial.text import rnn, tokens
from jaxdial.text.trainer import State, Weights
from jaxdial.workarounds import random
from jaxdial.workarounds.modes import in_default_modes

_RESAMPLED = 256  # validation inputs on which two samples' rewards are compared
_CRITICS = {
    "rnn": AttentionRNN(32, 32, 64, attention="dot"),
    "transformer": Transformer(64, 1, 4, 128, 0.0),
}


class Episodes(struct.PyTreeNode):
    """A sampled output for each pair of a batch."""

    output: Array  # [B, T]
    mask: Array  # [B, T], true up to its end, or to where it was cut off
    rewards: Array  # [B, T]
    reference: Array  # [B, L]
    sampler: Trace  # of the actor that drew it

    def metrics(self, critic_loss: Array) -> Metrics:
        mean_return, count = self.rewards.sum(1).mean(), self.mask.sum().astype(float)
        return {"return": mean_return, "critic_loss": critic_loss, "tokens": count}


def sample_episodes(
    learner: SequenceLearner, key: Key, actor: PyTree, memory: PyTree, batch: Pairs, shaping: str
) -> Episodes:
    """Steps 1 and 2: y_t ~ p(. | y_<t, X), and r_t = R(y_1..t, Y) - R(y_<t, Y).

    `actor` is the weights of p, and `memory` its encoding of each X. An output is cut off a little
    past the length of its reference in `batch`. No gradient passes.
    """
    actor, memory = jax.lax.stop_gradient((actor, memory))
    apply: Any = functools.partial(learner.actor.apply, actor)

    def episode(key: Key, memory: PyTree, source: Array, reference: Array) -> Episodes:
        step = functools.partial(apply, memory, method="step")
        limit = len(reference) - 1 + SLACK
        start = apply(memory, limit, method="begin")
        sample = rnn.sample(key, step, start, limit, lambda carry: carry.replace(cache=None))
        mask = sample.mask & (jnp.arange(limit) < tokens.length(reference) + SLACK)
        rewards = learner.env.rewards(sample.tokens, mask, reference, shaping, source)
        sampler = Trace(sample.logits, sample.carries)
        return Episodes(sample.tokens, mask, rewards, reference, sampler)

    keys = jax.random.split(key, len(batch.target))
    return jax.vmap(episode)(keys, memory, batch.source, batch.target)


class Critic(Configurable):
    """How `ActorCritic` and `Reinforce` model and learn the values of tokens.

    As in Bahdanau et al. (2017), Q(b; y_<t, Y) is the reward to come if token b follows the output
    so far. Its `net` encodes the reference Y.

    Example:
        >>> learner = jd.ActorCritic(jd.make("spelling"), critic=jd.Critic(penalty=0.01))
    """

    net: Any = net_setting(_CRITICS["rnn"])
    sees_actor: bool = setting(True, "let the critic read the actor's states too", static=True)
    pointer: bool = setting(True, "value tokens by their place in the reference", static=True)
    learning_rate: float = setting(3e-3, "the critic's step size while the actor learns", low=0)
    pretraining_rate: float = setting(5e-3, "its step size while the actor is frozen", low=0)
    target_rate: float = setting(0.05, "target critic's step per update; 1 copies", low=0, high=1)
    penalty: float = setting(1e-3, "weight of the penalty on the variance of values", low=0)
    n_step: int = setting(1, "tokens that a TD target spans", low=1, high=100, static=True)

    def __post_init__(self) -> None:
        if isinstance(self.net, str):
            object.__setattr__(self, "net", _CRITICS.get(self.net, self.net))

    def targets(self, rewards: Array, mask: Array, logits: Array, values: Array) -> Array:
        """Step 3: q_t = r_t + sum_b p'(b | y_1..t) Q'(b; y_1..t), with no sum at the last step.

        `rewards` and `mask` are [B, T]. `logits` and `values` [B, T, V] are those of p' and Q'.
        """
        chex.assert_equal_shape_prefix([rewards, mask, logits, values], 2)
        after = functools.partial(jnp.pad, pad_width=((0, 0), (0, 1)))
        next_value = after((jax.nn.softmax(logits) * values).sum(-1)[:, 1:])
        spans = functools.partial(returns.n_step, n=self.n_step)
        total, discount, last = jax.vmap(spans)(rewards, after(mask[:, 1:]) * 1.0, mask)
        return total + discount * jnp.take_along_axis(next_value, last, 1)

    def loss(self, values: Array, output: Array, mask: Array, targets: Array) -> Array:
        """Step 4: sum_t (Q(y_t) - q_t)^2 + penalty * sum_b (Q(b) - mean Q)^2, as a batch mean.

        `values` are [B, T, V]. The `output` y, its `mask` and the `targets` q are [B, T].
        """
        chex.assert_equal_shape_prefix([values, output, mask, targets], 2)
        error = choice.taken(values, output) - jax.lax.stop_gradient(targets)
        spread = jnp.square(values - values.mean(-1, keepdims=True)).sum(-1)
        return ((error**2 + self.penalty * spread) * mask).sum() / len(output)

    def network(self, actor: Any) -> TokenValues:
        """The critic's network, sized for this `actor`."""
        extra = {"extra_size": actor.hidden} if self.sees_actor else {}
        net = self.net.clone(source_size=0, target_size=actor.target_size, **extra)
        return TokenValues(net, self.sees_actor, self.pointer)

    def init(self, key: Key, actor: Any) -> PyTree:
        """New weights from `key`, for the critic of this `actor`."""
        row = jnp.zeros((1, 1), jnp.int32)
        shapes = jax.eval_shape(lambda: actor.init_with_output(key, row, row)[0].carries)
        carry = jax.tree.map(jnp.zeros_like, shapes)
        return self.network(actor).init(jax.random.fold_in(key, 1), row, row, carry)

    def require_fit(self, actor: Any) -> None:
        """Refuses a `net` that cannot be the critic of this `actor`."""
        fields = ("source_size", "target_size", *["extra_size"] * self.sees_actor)
        protocol.require_members("critic.net", self.net, ("encode", "teacher_force"), fields)
        require_heads("critic.net", self.net)
        if type(self.net) not in map(type, _CRITICS.values()):
            what = "a critic's pass" + " (whose pointer needs attention)" * self.pointer
            trace = functools.partial(jax.eval_shape, lambda: self.init(random.key_of(0), actor))
            protocol.attempt("critic.net", self.net, what, trace)

    def values_and_loss(
        self, actor: Any, weights: PyTree, target: PyTree, episodes: Episodes, trace: Trace
    ) -> tuple[Array, Array]:
        """Steps 3 and 4: Q [B, T, V] along the `episodes`, which passes no gradient, and its loss.

        Q has `weights` and reads the `trace` of the `actor`. Q' has the weights `target`.
        """

        def values_of(critic: PyTree, seen: Trace) -> Any:
            carries = jax.lax.stop_gradient(seen.carries)
            return self.network(actor).apply(critic, episodes.reference, episodes.output, carries)

        delayed = episodes.sampler.logits, values_of(target, episodes.sampler)
        targets = self.targets(episodes.rewards, episodes.mask, *delayed)
        values = values_of(weights, trace)
        loss = self.loss(values, episodes.output, episodes.mask, targets)
        return jax.lax.stop_gradient(values), loss


class ActorCritic(SequenceLearner):
    """Actor-critic for sequence prediction (Bahdanau et al. 2017, arXiv:1607.07086).

    It trains `net` on the corpus `env` in three phases: the actor by likelihood,
    a `critic` (see `Critic`) under that frozen actor, and then both, on the actor's own outputs.

    Example:
        >>> learner = jd.ActorCritic(jd.make("spelling", noise=0.5), mixing=0.1)
        >>> [stage.name for stage in learner.stages(started=False)]
        ['likelihood', 'critic']
        >>> jd.train(learner).policy("wh3re qs t")  # doctest: +SKIP
    """

    critic: Critic = Critic()
    shaping: str = setting(
        "lenient",
        "how an output's score is shared out among its tokens",
        choices=("lenient", "prefix", "none"),
        static=True,
    )
    mixing: float = setting(TUNED, "weight of the likelihood loss; 0 for none", low=0)
    pretraining_updates: int = setting(TUNED, "first updates by likelihood, if no start", low=0)
    pretraining_rate: float = setting(TUNED, "step size of pre-training by likelihood", low=0)
    pretraining_optimizer: optimizers.Optimizer = optimizers.setting(
        TUNED, "optimizer of pre-training by likelihood"
    )
    critic_updates: int = setting(TUNED, "first updates of the critic or baseline alone", low=0)
    frozen: bool = setting(False, "train only the critic or baseline", static=True)
    delay_rate: float = setting(0.05, "delayed actor's step per update; 1 copies", low=0, high=1)
    all_actions: bool = setting(True, "weigh every token, not just the sampled one", static=True)

    @in_default_modes
    def update(self, key: Key, state: State, step: Array) -> tuple[State, Metrics]:
        """Algorithm 1 on one batch: the next `state` after `step` updates, sampling with `key`."""
        loss = functools.partial(self.loss, target_weights=state.target_weights)
        state, gradient, metrics = self._trainer.gradient(loss, self._batch, key, state, step)
        state = self._trainer.descend(state, gradient, step)
        state = state.move_targets(self._target_rates)  # w' <- (1 - rate) w' + rate w
        return self._trainer.keep_best(state, self._validation_score, step), metrics

    def loss(
        self, weights: Weights, key: Key, batch: Pairs, target_weights: Weights
    ) -> tuple[Array, Metrics]:
        """Steps 1 to 6 on a `batch`: the sum of the actor's and the critic's losses, and metrics.

        `weights` are those of p and Q, and `target_weights` those of p' and Q'. `key` draws the
        samples and the dropout.
        """
        sample_key, dropout_key = jax.random.split(key)
        apply: Any = self.actor.apply
        actor = weights["actor"]
        memory = apply(actor, batch.source, method="encode")

        # A frozen actor is its own delayed copy.
        delayed = actor if self.frozen else target_weights["actor"]
        encoded = memory if self.frozen else apply(delayed, batch.source, method="encode")
        episodes = sample_episodes(self, sample_key, delayed, encoded, batch, self.shaping)
        trace = episodes.sampler
        if not self.frozen:
            trace = apply(actor, memory, episodes.output, method="teacher_force")

        values, critic_loss = self.critic.values_and_loss(
            self.actor, weights["critic"], target_weights["critic"], episodes, trace
        )
        if self.frozen:
            return critic_loss, episodes.metrics(critic_loss)
        actor_loss = self.actor_loss(trace.logits, values, episodes)
        actor_loss += likelihood_term(self, dropout_key, actor, memory, batch.target, self.mixing)
        return actor_loss + critic_loss, episodes.metrics(critic_loss)

    def actor_loss(self, logits: Array, values: Array, episodes: Episodes) -> Array:
        """Step 5: -sum_t sum_b p(b | y_<t) Q(b; y_<t), as a mean over the `episodes`.

        `logits` and `values` [B, T, V] are those of p and Q.
        """
        chex.assert_equal_shape([logits, values])
        expected = (jax.nn.softmax(logits) * values).sum(-1)
        if self.all_actions:
            return -(expected * episodes.mask).sum() / len(logits)
        # The same sum estimated from the sampled token, with the expected value as its baseline.
        advantages = choice.taken(values, episodes.output) - expected
        return tokens.policy_gradient_loss(logits, episodes.output, episodes.mask, advantages)

    def stages(self, started: bool) -> Sequence[Stage]:
        """Algorithm 2. A run that is `started` from an earlier one skips the likelihood phase."""
        return phases(self, started)

    def paper(self) -> Self:
        """This learner with the settings of the authors' code."""
        return override(self, fine_tuning_paper(self.env) | {"delay_rate": 1e-3})

    def check(self) -> None:
        """Refuses settings that do not go together, and warns of a constant reward."""
        super().check()
        self.critic.require_fit(self.actor)
        self.env.warn_of_constant_reward()

    def trial(self, key: Key, policy: Any, size: int) -> dict[str, Array]:
        """The outputs of `policy` for `size` inputs, and whether samples from `key` score alike."""
        return with_reward_check(self, key, policy, super().trial(key, policy, size))

    def score(self, outcomes: dict[str, np.ndarray]) -> dict[str, float]:
        """The corpus's metrics of a trial's `outcomes`. Warns if all samples scored alike."""
        warn_of_equal_rewards(outcomes)
        return super().score(outcomes)

    @property
    def _critic_net(self) -> TokenValues:
        return self.critic.network(self.actor)

    @property
    def _learning_rates(self) -> dict[str, float]:
        if self.frozen:
            return {"critic": self.critic.pretraining_rate}
        return {"actor": self.learning_rate, "critic": self.critic.learning_rate}

    @property
    def _target_rates(self) -> dict[str, float]:
        actor = {} if self.frozen else {"actor": self.delay_rate}
        return actor | {"critic": self.critic.target_rate}

    def _new_weights(self, key: Key) -> Weights:
        return super()._new_weights(key) | {"critic": self.critic.init(key, self.actor)}

    def _tuned(self) -> dict[str, Any]:
        return fine_tuning_tuned(super()._tuned(), self.env)


def likelihood_term(
    learner: SequenceLearner, key: Key, actor: PyTree, memory: PyTree, target: Array, mixing: float
) -> Array:
    """Step 6: -mixing * log p(Y | X), which is not computed if `mixing` is 0."""

    def nll() -> Array:
        trace: Any = learner.actor.apply(actor, memory, target, key=key, method="teacher_force")
        return tokens.cross_entropy(trace.logits, target, tokens.mask(target), learner.smoothing)

    return mixing * jax.lax.cond(mixing > 0, nll, lambda: 0.0)


def phases(learner: Any, started: bool) -> list[Stage]:
    """Algorithm 2: first the actor by likelihood, then the critic under that frozen actor."""
    stages = []
    if not started and learner.pretraining_updates:
        shared = {f.name: getattr(learner, f.name) for f in dataclasses.fields(SequenceLearner)}
        own = {
            "optimizer": learner.pretraining_optimizer,
            "learning_rate": learner.pretraining_rate,
            "decay_horizon": learner.pretraining_updates,
            "validate_every": TUNED,
        }
        stages.append(Stage("likelihood", Likelihood(**shared | own), learner.pretraining_updates))
    if not learner.frozen and learner.critic_updates:
        alone = learner.replace(frozen=True, decay_horizon=learner.critic_updates)
        stages.append(Stage("critic", alone, learner.critic_updates))
    return stages


def fine_tuning_tuned(likelihood: dict[str, Any], corpus: Corpus) -> dict[str, Any]:
    """The `tuned` preset. Pre-training takes that of `Likelihood`."""
    is_characters = corpus.codec.target.unit == "characters"
    settings = likelihood | {
        "pretraining_updates": likelihood["budget"],
        "pretraining_optimizer": likelihood["optimizer"],
        "pretraining_rate": likelihood["learning_rate"],
        "optimizer": "adam",
        "learning_rate": 1e-3 if is_characters else 3e-4,
        # On words with a tenth of this, a young critic talks the actor into long sentences.
        "mixing": 0.05 if is_characters else 1.0,
        "critic_updates": 500,
        "validate_every": 250,
        "budget": 1_000,
    }
    return corpus.amended(settings, "fine_tuning")


def fine_tuning_paper(corpus: Corpus) -> dict[str, Any]:
    """The `paper` preset: that of spelling on a corpus of characters, that of IWSLT on words."""
    settings, epoch = paper_settings(corpus)
    is_characters = corpus.codec.target.unit == "characters"
    return settings | {
        "pretraining_optimizer": settings["optimizer"],
        "pretraining_rate": 1e-3,
        "pretraining_updates": 200_000 if is_characters else 10 * epoch,
        "critic_updates": 30_000 if is_characters else 15 * epoch,
        "learning_rate": 1e-4,
        "decay_share": 1.0,
        "shaping": "prefix",
        "mixing": 0.0,
        "critic": Critic(
            net=settings["net"],
            sees_actor=is_characters,
            pointer=False,
            learning_rate=1e-4,
            pretraining_rate=1e-3,
            target_rate=1e-3,
            penalty=1e-3,
            n_step=1,
        ),
    }


@in_default_modes
def with_reward_check(
    learner: SequenceLearner, key: Key, policy: Any, outcomes: dict[str, Array]
) -> dict[str, Array]:
    """Adds whether a reward of one's own tells two samples for one input apart."""
    corpus, actor = learner.env, policy.weights["actor"]
    if learner.is_final or isinstance(corpus.reward, str):
        return outcomes
    rows = jnp.arange(2 * _RESAMPLED) // 2 % corpus.size("validation")
    pairs, key = corpus.batch(key, "validation", rows), jax.random.fold_in(key, 1)
    memory: Any = learner.actor.apply(actor, pairs.source, method="encode")
    episodes = sample_episodes(learner, key, actor, memory, pairs, "none")
    outputs = jnp.where(episodes.mask, episodes.output, tokens.END)
    rewards = jax.vmap(corpus.output_score)(outputs, pairs.target, pairs.source)
    varies = (jnp.abs(rewards[::2] - rewards[1::2]) > 0).any()
    return outcomes | {"reward_varies": jnp.broadcast_to(varies, len(outcomes["output"]))}


def warn_of_equal_rewards(outcomes: dict[str, np.ndarray]) -> None:
    if not np.all(outcomes.get("reward_varies", True)):
        warnings.warn(
            "reward gives every sampled output for an input the same score, so nothing is being "
            "learnt from it",
            stacklevel=1,
        )
