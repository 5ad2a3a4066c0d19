"""REINFORCE (Williams 1992) for sequences, with the baselines of Bahdanau et al. (2017)."""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxdial.core import Array, Key, Metrics, Stage
from jaxdial.learners import optimizers
from jaxdial.negotiation.reinforce import NegotiationReinforce
from jaxdial.seq2seq import actor_critic
from jaxdial.seq2seq.actor_critic import (
    ActorCritic,
    Critic,
    Episodes,
    likelihood_term,
    sample_episodes,
)
from jaxdial.seq2seq.corpus import Pairs
from jaxdial.seq2seq.learner import SequenceLearner
from jaxdial.seq2seq.model import TokenValues, Trace
from jaxdial.settings import override, same_setting, setting
from jaxdial.text import tokens
from jaxdial.text.trainer import State, Weights
from jaxdial.workarounds.modes import in_default_modes


class Reinforce(SequenceLearner):
    """REINFORCE (Williams 1992) for sequences, as Bahdanau et al. (2017) run it.

    It trains the `AttentionRNN` `net` on the corpus `env`, in the phases of `ActorCritic`. Each
    sampled token is weighted by the rewards from it on, less a baseline: the expected value under
    a `critic` (see `Critic`), or a linear function of the actor's state.

    Given a negotiation, it returns a `NegotiationReinforce`, which has other settings.

    Example:
        >>> learner = jd.Reinforce(jd.make("spelling"), baseline="linear")
        >>> jd.train(learner).policy("wh3re qs t")  # doctest: +SKIP
    """

    critic: Critic = Critic()
    shaping: str = same_setting(ActorCritic, "shaping")
    mixing: float = same_setting(ActorCritic, "mixing")
    pretraining_updates: int = same_setting(ActorCritic, "pretraining_updates")
    pretraining_rate: float = same_setting(ActorCritic, "pretraining_rate")
    pretraining_optimizer: optimizers.Optimizer = same_setting(ActorCritic, "pretraining_optimizer")
    critic_updates: int = same_setting(ActorCritic, "critic_updates")
    frozen: bool = same_setting(ActorCritic, "frozen")
    baseline: str = setting(
        "critic", "what is taken off each return", choices=("critic", "linear"), static=True
    )

    negotiating: ClassVar[type] = NegotiationReinforce

    @in_default_modes
    def update(self, key: Key, state: State, step: Array) -> tuple[State, Metrics]:
        """A step on one batch: the next `state` after `step` updates, sampling with `key`."""
        loss = functools.partial(self.loss, target_weights=state.target_weights)
        state, gradient, metrics = self._trainer.gradient(loss, self._batch, key, state, step)
        state = self._trainer.descend(state, gradient, step).move_targets(self._target_rates)
        return self._trainer.keep_best(state, self._validation_score, step), metrics

    def loss(
        self, weights: Weights, key: Key, batch: Pairs, target_weights: Weights
    ) -> tuple[Array, Metrics]:
        """The sum of the actor's and the baseline's losses on a `batch`, and metrics.

        The actor in `weights` draws its own samples with `key`. `target_weights` has any critic's.
        """
        sample_key, dropout_key = jax.random.split(key)
        apply: Any = self.actor.apply
        actor = weights["actor"]
        memory = apply(actor, batch.source, method="encode")
        episodes = sample_episodes(self, sample_key, actor, memory, batch.target, self.shaping)
        trace = episodes.sampler
        if not self.frozen:
            trace = apply(actor, memory, episodes.output, method="teacher_force")

        actor_loss, baseline_loss = self._losses(weights, target_weights, episodes, trace)
        if self.frozen:
            return baseline_loss, episodes.metrics(baseline_loss)
        actor_loss += likelihood_term(self, dropout_key, actor, memory, batch.target, self.mixing)
        return actor_loss + baseline_loss, episodes.metrics(baseline_loss)

    def _losses(
        self, weights: Weights, target_weights: Weights, episodes: Episodes, trace: Trace
    ) -> tuple[Array, Array]:
        """-sum_t (G_t - b_t) log p(y_t | y_<t), with G_t = sum_{u >= t} r_u; and the loss of b."""
        output, mask = episodes.output, episodes.mask
        returns = jax.lax.cumsum(episodes.rewards, axis=1, reverse=True)
        if self.baseline == "critic":  # b_t = sum_b p(b | y_<t) Q(b; y_<t)
            values, baseline_loss = self.critic.values_and_loss(
                self.actor, weights["critic"], target_weights["critic"], episodes, trace
            )
            baseline = (jax.nn.softmax(trace.logits) * values).sum(-1)
        else:  # b_t = slope . s_t + intercept, fitted to G_t by least squares
            line, states = weights["baseline"], jax.lax.stop_gradient(trace.carries.state)
            baseline = states @ line["slope"] + line["intercept"]
            baseline_loss = ((returns - baseline) ** 2 * mask).sum() / len(mask)
        actor_loss = tokens.policy_gradient_loss(trace.logits, output, mask, returns - baseline)
        return actor_loss, baseline_loss

    def stages(self, started: bool) -> Sequence[Stage]:
        """The phases that come first. A run that is `started` from another skips likelihood."""
        return actor_critic.phases(self, started)

    def paper(self) -> Self:
        """This learner with the settings of Bahdanau et al.'s code."""
        return override(self, actor_critic.fine_tuning_paper(self.env))

    def check(self) -> None:
        """Refuses settings that do not go together, and warns of a constant reward."""
        super().check()
        self.env.warn_of_constant_reward()

    def trial(self, key: Key, policy: Any, size: int) -> dict[str, Array]:
        """The outputs of `policy` for `size` inputs, and whether samples from `key` score alike."""
        return actor_critic.with_reward_check(self, key, policy, super().trial(key, policy, size))

    def score(self, outcomes: dict[str, np.ndarray]) -> dict[str, float]:
        """The corpus's metrics of a trial's `outcomes`. Warns if all samples scored alike."""
        actor_critic.warn_of_equal_rewards(outcomes)
        return super().score(outcomes)

    @property
    def _critic_net(self) -> TokenValues | None:
        return self.critic.network(self.actor) if self.baseline == "critic" else None

    @property
    def _learning_rates(self) -> dict[str, float]:
        part = "critic" if self.baseline == "critic" else "baseline"
        if self.frozen:
            return {part: self.critic.pretraining_rate}
        return {"actor": self.learning_rate, part: self.critic.learning_rate}

    @property
    def _target_rates(self) -> dict[str, float]:
        return {"critic": self.critic.target_rate} if self.baseline == "critic" else {}

    def _new_weights(self, key: Key) -> Weights:
        if self.baseline == "critic":
            return super()._new_weights(key) | {"critic": self.critic.init(key, self.actor)}
        line = {"slope": jnp.zeros(self.net.hidden), "intercept": jnp.float32(0)}
        return super()._new_weights(key) | {"baseline": line}

    def _tuned(self) -> dict[str, Any]:
        return actor_critic.fine_tuning_tuned(super()._tuned(), self.env)
