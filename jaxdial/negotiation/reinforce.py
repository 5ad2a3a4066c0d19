"""REINFORCE against the frozen likelihood partner (Lewis et al. 2017)."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxdial.core import Array, Key, Metrics, PyTree, Stage, TimeStep
from jaxdial.errors import UsageError
from jaxdial.learners import optimizers
from jaxdial.negotiation import evaluation, likelihood
from jaxdial.negotiation.corpus import DialogueBatch
from jaxdial.negotiation.learner import NegotiationLearner
from jaxdial.negotiation.policy import Negotiator, sayable
from jaxdial.settings import TUNED, setting
from jaxdial.text import groups
from jaxdial.text.tokens import END, log_chance, policy_gradient_loss
from jaxdial.workarounds import random
from jaxdial.workarounds.modes import in_default_modes


class State(struct.PyTreeNode):
    weights: dict[str, PyTree]  # "actor", and the frozen "likelihood" model
    optimizer_state: optax.OptState
    moments: Array  # [3], of the scores so far: their count, sum and sum of squares
    start: PyTree = None  # the first actor, which groups are anchored to


class _Member(struct.PyTreeNode):
    """A policy with random draws of its own, so that games from one key differ in our words."""

    policy: Negotiator
    number: Array

    def init(self, timestep: TimeStep) -> PyTree:
        return self.policy.init(timestep)

    def act(self, key: Key, carry: PyTree, timestep: TimeStep) -> tuple[PyTree, Array]:
        return self.policy.act(random.fold_in(key, self.number), carry, timestep)


class NegotiationReinforce(NegotiationLearner):
    """REINFORCE on our own words (Lewis et al. 2017). `Reinforce(env)` builds it for a negotiation.

    It starts from a likelihood model, and plays against that model. With `baseline="group"`, it
    plays each scenario several times, and compares each score with the others', as in RLOO.
    """

    pretraining_updates: int = setting(TUNED, "likelihood updates, unless given a start", low=0)
    pretraining: str = likelihood.preset_setting()
    dialogues_per_update: int = setting(32, "games played at once", low=1, high=2**16, static=True)
    discount: float = setting(1.0, "discount of the score per word of ours", low=0, high=1)
    memory: float = setting(0.95, "share of past scores that an update keeps", low=0, high=1)
    optimizer: optimizers.Optimizer = optimizers.setting("adam")
    learning_rate: float = setting(5e-4, "the step size", low=0)
    clip_norm: float = setting(0.0, "largest norm of a gradient; 0 for any", low=0)
    mixing: float = setting(0.05, "weight of the likelihood loss on the corpus", low=0)
    mixed_dialogues: int = setting(8, "dialogues of the corpus in each step", low=1, static=True)
    longest: int = setting(96, "tokens of a dialogue that are learnt from", low=2, static=True)
    baseline: str = setting(
        "running", "what is taken off each score", choices=("running", "group"), static=True
    )
    group_size: int = groups.group_setting("group_size")
    anchor: float = groups.group_setting("anchor")
    standardise: bool = groups.group_setting("standardise")

    unit: ClassVar[str] = "dialogues"
    default_budget: ClassVar[int] = 8_000

    @property
    def units_per_update(self) -> int:
        return self.dialogues_per_update

    def paper(self) -> Self:
        """With one game for each step of SGD, as in the authors' code."""
        return likelihood.with_paper_pretraining(self).replace(
            dialogues_per_update=1,
            discount=0.95,
            memory=1.0,
            optimizer="sgd",
            learning_rate=0.2,
            clip_norm=1.0,
            mixing=0.01,
            mixed_dialogues=4,
        )

    def stages(self, started: bool) -> Sequence[Stage]:
        return [
            likelihood.stage(self, self.pretraining, 0 if started else self.pretraining_updates)
        ]

    @in_default_modes
    def init(self, key: Key, weights: PyTree = None) -> State:
        weights = weights or dict.fromkeys(("actor", "likelihood"), self.actor.init(key))
        start = weights["actor"] if self.baseline == "group" else None
        return State(weights, self._optimizer.init(weights["actor"]), jnp.zeros(3), start)

    @in_default_modes
    def update(self, key: Key, state: State, step: Array) -> tuple[State, Metrics]:
        """Plays games, and standardises each score by those so far: A = (r - mean) / deviation.

        A group takes the place of that mean, and with `standardise` also of that deviation.
        """
        play_key, corpus_key = jax.random.split(key)
        actor, (batch, scores) = state.weights["actor"], self.games(play_key, self.policy(state))
        new_moments = jnp.array([len(scores), scores.sum(), (scores**2).sum()])
        moments = self.memory * state.moments + new_moments
        mean, square = moments[1:] / moments[0]
        deviation = jnp.sqrt(jnp.maximum(square - mean**2, 1e-4))
        advantages, metrics = (scores - mean) / deviation, {"score": scores.mean()}
        if self.baseline == "group":
            log_ratios = self.log_chance(actor, batch) - self.log_chance(state.start, batch)
            advantages = groups.advantages(self, scores, log_ratios)
            advantages /= 1 if self.standardise else deviation
            metrics["kl"] = log_ratios.mean()

        def loss(actor: PyTree) -> Array:
            of_games = self.game_loss(actor, batch, advantages)
            mixed = likelihood.corpus_loss(
                self, actor, corpus_key, self.mixed_dialogues, self.longest
            )
            return of_games + self.mixing * mixed

        actor, optimizer_state = optimizers.gradient_step(
            self._optimizer, jax.grad(loss)(actor), actor, state.optimizer_state
        )
        weights = state.weights | {"actor": actor}
        return State(weights, optimizer_state, moments, state.start), metrics

    def games(self, key: Key, policy: Negotiator) -> tuple[DialogueBatch, Array]:
        """Our side of the games of one update, and their scores.

        A group's games come in a row. They share their scenario and the partner's random draws.
        """
        env = self.env.on("train").facing(policy)
        size = self.group_size if self.baseline == "group" else 1
        keys = jax.random.split(key, self.dialogues_per_update // size)

        def play(player: Any) -> tuple[DialogueBatch, Array]:
            batch, outcomes = evaluation.record(env, player, keys, self.longest)
            return batch, outcomes["reward"]

        if size == 1:
            return play(policy)
        games = jax.vmap(lambda number: play(_Member(policy, number)), out_axes=1)(jnp.arange(size))
        return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), games)

    def game_loss(self, actor: PyTree, batch: DialogueBatch, advantages: Array) -> Array:
        """-sum_t A discount^(our words after t) log p(word_t), over our own words."""
        own = batch.is_own & batch.mask
        later_words = own.sum(1, keepdims=True) - own.cumsum(1)
        returns = advantages[:, None] * self.discount**later_words
        return policy_gradient_loss(self._logits(actor, batch), batch.words, own, returns)

    def log_chance(self, actor: PyTree, batch: DialogueBatch) -> Array:
        """[B], sum_t log p(word_t) over our own words."""
        return log_chance(self._logits(actor, batch), batch.words, batch.is_own & batch.mask)

    def policy(self, state: State) -> Negotiator:
        return self.negotiator(**state.weights)

    def check(self) -> None:
        super().check()
        is_changed = self.learning_rate != type(self).learning_rate
        optimizers.check(self.optimizer, ["learning_rate"] * is_changed)
        groups.check(self)
        if self.baseline == "group" and self.dialogues_per_update % self.group_size:
            raise UsageError(
                f"dialogues_per_update={self.dialogues_per_update} must be a multiple of "
                f"group_size={self.group_size}"
            )

    def _logits(self, actor: PyTree, batch: DialogueBatch) -> Array:
        """Of the distribution that draws our words: at the speaker's temperature, and among what
        may be said at that place of an utterance."""
        speaker, times = self.negotiator(actor, actor).speaker, jnp.arange(batch.words.shape[1])
        starts = jnp.where(jnp.roll(batch.words == END, 1, 1) & (times > 0), times, 0)
        logits = speaker.generator.batch_logits(batch) / speaker.temperature
        return sayable(logits, times - jax.lax.cummax(starts, 1), self.env.max_words)

    @property
    def _optimizer(self) -> optax.GradientTransformation:
        return optimizers.clipped(
            self.clip_norm, optimizers.build(self.optimizer, self.learning_rate, 0.0)
        )

    def _tuned(self) -> Mapping[str, Any]:
        return {
            **super()._tuned(),
            "pretraining_updates": likelihood.NegotiationLikelihood(self.env).default_budget,
        }
