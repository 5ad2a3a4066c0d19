"""REINFORCE against the frozen likelihood partner (Lewis et al. 2017)."""

from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxdial.core import Array, Key, Metrics, PyTree
from jaxdial.negotiation.corpus import DialogueBatch
from jaxdial.negotiation.likelihood import word_logits
from jaxdial.negotiation.policy import sayable
from jaxdial.negotiation.self_play import SelfPlay
from jaxdial.settings import setting
from jaxdial.text.tokens import END, policy_gradient_loss
from jaxdial.workarounds.jit import in_default_modes


class State(struct.PyTreeNode):
    weights: dict[str, PyTree]
    optimizer_state: optax.OptState
    moments: Array  # [3], of the scores so far: their count, sum and sum of squares


class NegotiationReinforce(SelfPlay):
    """Each of our words is weighted by the game's score, standardised by the scores so far."""

    learning_rate: float = setting(5e-4, "the step size", low=0)
    mixing: float = setting(0.05, "weight of the likelihood loss on the corpus", low=0)
    discount: float = setting(1.0, "for each of our later words", low=0, high=1)
    memory: float = setting(0.95, "of past scores, per update; 1 keeps all", low=0, high=1)

    default_budget: ClassVar[int] = 8_000

    def paper(self) -> Self:
        return (
            super()
            .paper()
            .replace(
                dialogues_per_update=1,
                optimizer="sgd",
                learning_rate=0.2,
                clip_norm=1.0,
                discount=0.95,
                memory=1.0,
                mixed_dialogues=4,
                mixing=0.01,
            )
        )

    @in_default_modes
    def init(self, key: Key, weights: PyTree = None) -> State:
        weights = self.first_weights(key, weights)
        return State(weights, self.transformation().init(weights["actor"]), jnp.zeros(3))

    @in_default_modes
    def update(self, key: Key, state: State, step: Array) -> tuple[State, Metrics]:
        play_key, corpus_key = jax.random.split(key)
        views, outcomes = self.play(play_key, self.policy(state))
        scores = outcomes["reward"]
        moments = self.memory * state.moments + jnp.array(
            [len(scores), scores.sum(), (scores**2).sum()]
        )
        mean, square = moments[1:] / moments[0]
        advantages = (scores - mean) / jnp.sqrt(jnp.maximum(square - mean**2, 1e-4))

        def loss(actor: PyTree) -> Array:
            return self.game_loss(actor, views, advantages) + self.corpus_loss(actor, corpus_key)

        actor = state.weights["actor"]
        change, optimizer_state = self.transformation().update(
            jax.grad(loss)(actor), state.optimizer_state, actor
        )
        weights = state.weights | {"actor": optax.apply_updates(actor, change)}
        return State(weights, optimizer_state, moments), {"score": scores.mean()}

    def game_loss(self, actor: PyTree, views: DialogueBatch, advantages: Array) -> Array:
        speaker = self.negotiator(actor, actor).speaker
        times, own = jnp.arange(views.words.shape[1]), views.is_own & views.live
        starts = jnp.where(jnp.roll(views.words == END, 1, 1) & (times > 0), times, 0)
        places = times - jax.lax.cummax(starts, 1)
        logits = word_logits(speaker.generator, views) / speaker.temperature
        later_words = own.sum(1, keepdims=True) - own.cumsum(1)
        returns = advantages[:, None] * self.discount**later_words
        return policy_gradient_loss(
            sayable(logits, places, self.env.max_words), views.words, own, returns
        )
