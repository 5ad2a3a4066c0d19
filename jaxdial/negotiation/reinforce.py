"""REINFORCE against the frozen likelihood partner (Lewis et al. 2017)."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxdial.core import Array, Key, Metrics, PyTree, Stage
from jaxdial.learners import optimizers
from jaxdial.negotiation import evaluation, likelihood
from jaxdial.negotiation.corpus import DialogueBatch
from jaxdial.negotiation.learner import NegotiationLearner
from jaxdial.negotiation.policy import Negotiator, sayable
from jaxdial.settings import TUNED, setting
from jaxdial.text.tokens import END, policy_gradient_loss
from jaxdial.workarounds.modes import in_default_modes


class State(struct.PyTreeNode):
    weights: dict[str, PyTree]  # "actor", and the frozen "likelihood" model
    optimizer_state: optax.OptState
    moments: Array  # [3], of the scores so far: their count, sum and sum of squares


class NegotiationReinforce(NegotiationLearner):
    """REINFORCE on our own words (Lewis et al. 2017). `Reinforce(env)` builds it for a negotiation.

    It starts from a likelihood model, and plays against that model.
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
        return State(weights, self._optimizer.init(weights["actor"]), jnp.zeros(3))

    @in_default_modes
    def update(self, key: Key, state: State, step: Array) -> tuple[State, Metrics]:
        """Plays games, and standardises each score by those so far: A = (r - mean) / deviation."""
        play_key, corpus_key = jax.random.split(key)
        keys = jax.random.split(play_key, self.dialogues_per_update)
        env = self.env.on("train")
        batch, outcomes = evaluation.record(env, self.policy(state), keys, self.longest)
        scores = outcomes["reward"]
        new_moments = jnp.array([len(scores), scores.sum(), (scores**2).sum()])
        moments = self.memory * state.moments + new_moments
        mean, square = moments[1:] / moments[0]
        advantages = (scores - mean) / jnp.sqrt(jnp.maximum(square - mean**2, 1e-4))

        def loss(actor: PyTree) -> Array:
            of_games = self.game_loss(actor, batch, advantages)
            mixed = likelihood.corpus_loss(
                self, actor, corpus_key, self.mixed_dialogues, self.longest
            )
            return of_games + self.mixing * mixed

        actor = state.weights["actor"]
        actor, optimizer_state = optimizers.gradient_step(
            self._optimizer, jax.grad(loss)(actor), actor, state.optimizer_state
        )
        state = State(state.weights | {"actor": actor}, optimizer_state, moments)
        return state, {"score": scores.mean()}

    def game_loss(self, actor: PyTree, batch: DialogueBatch, advantages: Array) -> Array:
        """-sum_t A discount^(our words after t) log p(word_t), over our own words.

        p is the distribution that drew them: at the speaker's temperature, and among what may be
        said at that place of an utterance.
        """
        speaker = self.negotiator(actor, actor).speaker
        times, own = jnp.arange(batch.words.shape[1]), batch.is_own & batch.mask
        starts = jnp.where(jnp.roll(batch.words == END, 1, 1) & (times > 0), times, 0)
        places = times - jax.lax.cummax(starts, 1)
        logits = speaker.generator.batch_logits(batch) / speaker.temperature
        later_words = own.sum(1, keepdims=True) - own.cumsum(1)
        returns = advantages[:, None] * self.discount**later_words
        logits = sayable(logits, places, self.env.max_words)
        return policy_gradient_loss(logits, batch.words, own, returns)

    def policy(self, state: State) -> Negotiator:
        return self.negotiator(**state.weights)

    def check(self) -> None:
        super().check()
        is_changed = self.learning_rate != type(self).learning_rate
        optimizers.check(self.optimizer, ["learning_rate"] * is_changed)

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
