"""The rules of Deal or No Deal (Lewis et al. 2017). Side 0 is ours, and side 1 the partner's."""

import functools
from typing import Self

import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxdial.core import Array, Metrics
from jaxdial.data import bargains
from jaxdial.data.bargains import MOST, SELECTION
from jaxdial.ops import tokens

MOST_GOALS = 26
WALK_AWAY = np.full(3, -1, np.int32)  # the choice of no deal


class Observation(struct.PyTreeNode):
    counts: Array  # [3]
    values: Array  # [3], one's own
    heard: Array  # [U], the other's last utterance
    heard_length: Array  # its tokens, with the one that ends it; 0 if there is nothing new
    turns_left: Array  # utterances, of both sides together
    choosing: Array  # whether the talk is over, so that the action is one's share


class Table(struct.PyTreeNode):
    """All that there is to know about a game."""

    counts: Array  # [3]
    values: Array  # [2, 3]
    speaker: Array  # the side whose turn it is
    last: Array  # [U], the last utterance
    last_length: Array
    turns_left: Array  # zero once the talk is over

    @classmethod
    def of(cls, scenario: Array, speaker: Array, turns: int, width: int) -> Self:
        silence = jnp.zeros(width, jnp.int32)
        return cls(scenario[0], scenario[1:], speaker, silence, jnp.int32(0), jnp.int32(turns))

    def after(self, utterance: Array) -> Self:
        """The table once the speaker has said this."""
        selects = utterance[0] == SELECTION
        return self.replace(
            speaker=1 - self.speaker,
            last=utterance,
            last_length=spoken_length(utterance),
            turns_left=jnp.where(selects, 0, self.turns_left - 1),
        )

    def seen_by(self, side: int) -> Observation:
        is_new = self.speaker == side
        return Observation(
            counts=self.counts,
            values=self.values[side],
            heard=self.last * is_new,
            heard_length=self.last_length * is_new,
            turns_left=self.turns_left,
            choosing=self.turns_left == 0,
        )


def spoken_length(utterance: Array) -> Array:
    """The tokens of an utterance [..., U], with the one that ends it."""
    return jnp.where(utterance[..., 0] == SELECTION, 1, tokens.length(utterance) + 1)


def well_formed(utterance: Array, vocabulary_size: int) -> Array:
    """Any row of numbers [U] as an utterance: it ends in time, and holds only words."""
    place = jnp.arange(len(utterance))
    is_word = (utterance < vocabulary_size) & (utterance >= 0)
    words = jnp.where(
        is_word & ((utterance != SELECTION) | (place == 0)), utterance, tokens.UNKNOWN
    )
    size = jnp.minimum(spoken_length(words), len(words) - 1)
    return jnp.where(place < size, words, tokens.END)


def scores(counts: Array, values: Array, shares: Array) -> tuple[Array, Array]:
    """Whether the two choices [2, 3] divide the pool, and each side's points [2]."""
    agreed = (shares >= 0).all() & (shares.sum(0) == counts).all()
    return agreed, agreed * (values * shares).sum(-1)


def outcome(counts: Array, values: Array, shares: Array) -> Metrics:
    agreed, points = scores(counts, values, shares)
    splits = np.indices((MOST + 1,) * 3).reshape(3, -1).T
    ours, theirs = (splits * values[0]).sum(-1), ((counts - splits) * values[1]).sum(-1)
    is_better = (ours >= points[0]) & (theirs >= points[1]) & (ours + theirs > points.sum())
    return {
        "score": points[0],
        "partner_score": points[1],
        "agreed": agreed,
        "pareto": agreed & ~(is_better & (splits <= counts).all(-1)).any(),
    }


def goals(counts: Array) -> Array:
    """[MOST_GOALS, 3], the values that a player may have. Spare rows are zero."""
    return jnp.asarray(_goal_table())[counts[0], counts[1], counts[2]]


def prior(counts: Array, values: Array) -> Array:
    """[MOST_GOALS], uniform over the partner's goals that make a scenario with ours."""
    is_possible = bargains.can_meet(values, goals(counts))
    return jnp.asarray(is_possible / is_possible.sum())


@functools.cache
def _goal_table() -> np.ndarray:
    table = np.zeros((*(MOST + 1,) * 3, MOST_GOALS, 3), np.int32)
    for counts in bargains.POOLS:
        found = bargains.goals_for(counts)
        table[counts][: len(found)] = found
    return table
