"""The rules of Deal or No Deal (Lewis et al. 2017), and how a game reads as text.

Side 0 is ours, and side 1 the partner's. An utterance is U numbers, padded with zeros.
"""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Self

import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxdial.core import Array, Metrics, TimeStep
from jaxdial.errors import UsageError
from jaxdial.negotiation import corpus
from jaxdial.negotiation.corpus import ITEMS, MARKS, MOST, SELECTION
from jaxdial.text import tokens
from jaxdial.text.vocabulary import Vocabulary

MOST_GOALS = 26
MOST_SPLITS = 36
WALK_AWAY = np.full(3, -1, np.int32)  # the choice of no deal
_NUMBERS = {"no": 0, "zero": 0, "a": 1, "one": 1, "two": 2, "both": 2, "three": 3, "four": 4}
_FILLERS = {"i", "ll", "will", "take", "get", "the", "and", "all", "of"}


class Observation(struct.PyTreeNode):
    counts: Array  # [3]
    values: Array  # [3], one's own
    heard: Array  # [U], the other's last utterance
    heard_length: Array  # its tokens, with the one that ends it; 0 if there is nothing new
    turns_left: Array  # utterances, of both sides together
    choosing: Array  # whether the talk is over, so that the action is one's share


def observed(timestep: TimeStep) -> Observation:
    if not isinstance(timestep.obs, Observation):
        raise UsageError("a negotiator plays only the negotiation task that it was trained on")
    return timestep.obs


class GameState(struct.PyTreeNode):
    """All that there is to know about a game."""

    counts: Array  # [3]
    values: Array  # [2, 3]
    speaker: Array  # the side whose turn it is
    last: Array  # [U], the last utterance
    last_length: Array
    turns_left: Array  # zero once the talk is over

    @classmethod
    def of(cls, scenario: Array, speaker: Array, turns: Array | int, width: int) -> Self:
        silence = jnp.zeros(width, jnp.int32)
        return cls(scenario[0], scenario[1:], speaker, silence, jnp.int32(0), jnp.int32(turns))

    def after(self, utterance: Array) -> Self:
        """The state once the speaker has said this."""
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
    is_word &= (utterance != SELECTION) | (place == 0)
    words = jnp.where(is_word, utterance, tokens.UNKNOWN)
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
    is_possible = corpus.can_meet(values, goals(counts))
    return jnp.asarray(is_possible / is_possible.sum())


def splits(counts: Array) -> tuple[Array, Array]:
    """Every share [MOST_SPLITS, 3] of a pool, and which of those rows are not spare."""
    rows, sizes = jnp.arange(MOST_SPLITS), counts + 1
    strides = jnp.stack([sizes[1] * sizes[2], sizes[2], 1])
    return rows[:, None] // strides % sizes, rows < sizes.prod()


@functools.cache
def _goal_table() -> np.ndarray:
    table = np.zeros((*(MOST + 1,) * 3, MOST_GOALS, 3), np.int32)
    for counts in corpus.POOLS:
        found = corpus.goals_for(counts)
        table[counts][: len(found)] = found
    return table


def encode(vocabulary: Vocabulary, line: str, width: int) -> np.ndarray:
    """A line as an utterance [width]. A word that the vocabulary lacks becomes <unk>."""
    selects = line.strip() == MARKS[SELECTION]
    row = np.array([SELECTION]) if selects else vocabulary.encode([line])[0]
    if len(row) > width:
        raise UsageError(f"an utterance has at most {width - 1} words, not {len(row) - 1:,}")
    return np.pad(row.astype(np.int32), (0, width - len(row)))


def pool(counts: Array, values: Array) -> str:
    return ", ".join(
        f"{_items(kind, count)} worth {value}{' each' * (count > 1)}"
        for kind, (count, value) in enumerate(zip(counts.tolist(), values.tolist(), strict=True))
    )


def ending(names: Sequence[str], game: GameState, shares: Array) -> Iterator[str]:
    """What each side chose, and what came of it."""
    agreed, points = scores(game.counts, game.values, shares)
    for name, share, earned in zip(names, shares.tolist(), points.tolist(), strict=True):
        taken = ", ".join(_items(kind, count) for kind, count in enumerate(share) if count)
        choice = "no deal" if min(share) < 0 else taken or "nothing"
        yield f"{name} chose {choice}" + (f": {earned} points" if agreed else "")


def _items(kind: int, count: int) -> str:
    return f"{count} {ITEMS[kind]}{'s' * (count > 1)}"


def share(line: str, counts: Sequence[int]) -> list[int]:
    """A typed choice: `1 book and the hats`, three numbers, `everything`, `nothing`, `no deal`."""
    words = re.findall(r"-?\d+|[^\W\d]+", line.lower())
    whole = {"no deal": WALK_AWAY.tolist(), "nothing": [0, 0, 0], "everything": list(counts)}
    if " ".join(words) in whole:
        return whole[" ".join(words)]
    if len(words) == len(ITEMS) and all(word.isdecimal() for word in words):
        words = [each for pair in zip(words, ITEMS, strict=True) for each in pair]
    taken: dict[int, int] = {}
    number = None
    for word in (word for word in words if word not in _FILLERS):
        if word.isdecimal() or word in _NUMBERS:
            if number is not None:
                break
            number = int(word[:9]) if word.isdecimal() else _NUMBERS[word]
        elif (item := word.removesuffix("s")) in ITEMS and ITEMS.index(item) not in taken:
            kind = ITEMS.index(item)
            every = counts[kind] if word != item else 1
            taken[kind], number = every if number is None else number, None
            if taken[kind] > counts[kind]:
                raise UsageError(f"the pool has only {_items(kind, counts[kind])}")
        else:
            break
    else:
        if taken and number is None:
            return [taken.get(kind, 0) for kind in range(len(ITEMS))]
    raise UsageError(f"{line[:40]!r} is not a share; type one such as '1 book and the hats'")
