"""The system's side: what it knows, what the table answers, and TC-Bot's 272 features."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxdial.core import Array
from jaxdial.envs.movie.acts import (
    ACTS,
    COLUMNS,
    INFORM,
    PARTY_SIZE,
    REQUEST,
    SLOTS,
    TASKCOMPLETE,
    Utterance,
)
from jaxdial.envs.movie.data import ABSENT, ALL_ROWS, AVAILABLE, DONT_CARE, MovieData
from jaxdial.ops import bitset

_COLUMN_SLOTS = np.array([SLOTS.index(slot) for slot in COLUMNS])
_TURN_FEATURES = 44


class Tracker(struct.PyTreeNode):
    known: Array  # [S], the last value that either side stated
    match: Array  # [], the rows that agree with it, as an index into the data's matches


def track(data: MovieData, known: Array, *utterances: Utterance) -> Tracker:
    for utterance in utterances:
        known = jnp.where(utterance.stated != ABSENT, utterance.stated, known)
    match, _ = jax.lax.scan(  # Unrolled, this chain of look-ups takes XLA minutes to compile.
        lambda match, value: (data.narrowed[value, match], None),
        jnp.int16(ALL_ROWS),
        known[_COLUMN_SLOTS],
    )
    return Tracker(known, match)


def speak(data: MovieData, tracker: Tracker, act: Array, slot: Array) -> Utterance:
    """The system's utterance. The policy picks the slot, and the table supplies the value."""
    value = data.answers[tracker.match, slot]
    # A booking repeats all that is known. TC-Bot's text generator strips the don't-cares
    # from one that succeeds, and the next observation shows it.
    repeated = (slot == TASKCOMPLETE) & ~((value == AVAILABLE) & (tracker.known == DONT_CARE))
    stated = jnp.where(repeated, tracker.known, ABSENT)
    stated = jnp.where(jnp.arange(len(SLOTS)) == slot, value, stated)
    return Utterance(
        act=act,
        stated=jnp.where(act == INFORM, stated, ABSENT),
        asked=jnp.where(act == REQUEST, bitset.single(slot), 0),
    )


def observe(
    data: MovieData, tracker: Tracker, user: Utterance, system: Utterance, turn: Array
) -> Array:
    is_known = tracker.known != ABSENT
    # TC-Bot's joint count also filters by two slots that no row has.
    blinded = is_known[PARTY_SIZE] | is_known[TASKCOMPLETE]
    joint = jnp.where(blinded, 0, data.match_counts[tracker.match])
    counts = jnp.where(is_known, data.value_counts[tracker.known], joint)
    utterances = 2 * turn + 1
    features = [
        *_features(user),
        *_features(system),
        is_known,
        utterances[None] / 10,
        jnp.arange(_TURN_FEATURES) == utterances,
        counts > 0,
        joint[None] > 0,
        counts / 100,
        joint[None] / 100,
    ]
    return jnp.concatenate(features, dtype=jnp.float32)


def _features(utterance: Utterance) -> tuple[Array, Array, Array]:
    act = jnp.arange(len(ACTS)) == utterance.act
    return act, utterance.stated != ABSENT, bitset.to_flags(utterance.asked, len(SLOTS))
