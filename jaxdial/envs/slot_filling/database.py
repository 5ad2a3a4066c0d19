"""A slot-filling domain as arrays: its table, its confusion sets, and queries of the table.

No array grows faster than rows times the values in a row. A query gives a set of rows, [W].
"""

import functools
from collections.abc import Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from rapidfuzz import distance, process

from jaxdial.chat import polarity
from jaxdial.core import Array
from jaxdial.envs.slot_filling.ontology import ABSENT, DONT_CARE, FIRST_VALUE, Ontology
from jaxdial.envs.speech import USER_ACTS
from jaxdial.ops import bitset

_MOST_ROW_SETS = 256  # of one slot; a set for each value could grow as the square of the rows

# The words of `Confusions` are the acts, then the slots, then the codes of each slot in turn.
FIRST_SLOT_WORD, FIRST_VALUE_WORD = len(USER_ACTS), len(USER_ACTS) + 32
NEIGHBOURS = 6
_WEIGHT_OFFSET = 0.15
_KEPT = 32  # nearest words, so that those tied for the last places can take turns
_BLOCK = 512  # A longer list is searched in alphabetical blocks, to keep the cost linear.


class Confusions(struct.PyTreeNode):
    """What each word can be misheard as: the six that are spelt most like it.

    Those neighbours are its `certain` nearest, and then any of the `tied` that follow.
    """

    nearest: Array  # [words, 32], as acts, slots or codes
    cumulative: Array  # [words, 5], the chance of each neighbour or a nearer one
    certain: Array  # [words]
    tied: Array  # [words]


class Domain(struct.PyTreeNode):
    """Axes: N rows, W words of a set of rows, S constraint slots, K values of a list."""

    ontology: Ontology = struct.field(pytree_node=False)
    cells: Array  # [N, S + 1], the last column being the name; of a list, its first value
    # By constraint slot, [codes, W]: the rows that have each code, or all for ABSENT and DONT_CARE.
    rows_with: dict[int, Array]
    # For the name and slots of many values instead, [bits, W]: the rows whose code has each bit.
    # A slot of lists has [bits, K, W], for each place in the longest list.
    code_bits: dict[int, Array]
    every_row: Array  # [W]
    first_of_name: Array  # [W], the rows that are the first to bear their name
    listed_codes: Array  # [S, words], each slot's listed values as a set of all slots' codes
    no_and_yes: Array  # [S, 2], what a bare no or yes to a request means, or ABSENT
    default_values: Array  # [listed slots, 2], the two top values of an empty belief
    confusions: Confusions
    # By slot of lists, [bits, W]: as `code_bits`, of a number that only equal lists share.
    list_bits: dict[int, Array] = struct.field(default_factory=dict, metadata={"formerly": {}})

    @classmethod
    def of(cls, ontology: Ontology) -> Self:
        cells, count = ontology.cells(), len(ontology.constraints)
        names, rows = cells[:, count], np.arange(len(cells))
        starts, total = ontology.starts[: count + 1], ontology.starts[count]

        rows_with, code_bits, list_bits = {}, {}, {}
        for slot, column in enumerate(np.ascontiguousarray(cells.T)):
            size, places = len(ontology.values[slot]), column[None]
            if is_list := ontology.slots[slot] in dict(ontology.lists):
                places, numbers = _lists(*ontology.entries(slot))
                list_bits[slot] = _bit_sets(numbers, len(numbers))
            if slot < count and size <= max(_MOST_ROW_SETS, len(places) * size.bit_length()):
                has_code = np.zeros((size, len(rows)), bool)
                has_code[places, rows] = has_code[[ABSENT, DONT_CARE]] = True
                rows_with[slot] = bitset.pack(has_code)
            else:
                code_bits[slot] = _bit_sets(places if is_list else column, size)
        codes = np.arange(total)[:, None]
        arrays = {
            "cells": cells,
            "rows_with": rows_with,
            "code_bits": code_bits,
            "list_bits": list_bits,
            "every_row": bitset.pack(rows >= 0),
            "first_of_name": bitset.pack(np.isin(rows, np.unique(names, return_index=True)[1])),
            "listed_codes": bitset.pack(
                ((starts[:-1] + FIRST_VALUE <= codes) & (codes < starts[1:])).T
            ),
            "no_and_yes": np.array([_no_and_yes(v) for v in ontology.values[:count]], np.int32),
            "default_values": _default_values(ontology),
        }
        return cls(ontology, confusions=confusions_of(ontology), **jax.device_put(arrays))

    @property
    def name_slot(self) -> int:
        """The number of the name slot, which is also how many constraint slots there are."""
        return len(self.ontology.constraints)

    @property
    def constraint_set(self) -> np.uint32:
        return bitset.of(range(self.name_slot))

    @property
    def slot_set(self) -> np.uint32:
        return bitset.of(range(len(self.ontology.slots)))

    @property
    def fact_set(self) -> np.uint32:
        """The slots without listed values."""
        return bitset.of(range(len(self.ontology.listed), len(self.ontology.slots)))

    @property
    def preceding(self) -> np.ndarray:
        """For each slot, the set of those that take precedence over it."""
        order = self.ontology.numbers(self.ontology.in_precedence).tolist()
        return np.array([bitset.of(order[: order.index(slot)]) for slot in range(len(order))])

    def leading(self, slots: Array, count: Array | int) -> Array:
        """The first `count` of a set of slots, by precedence."""
        return slots & bitset.from_flags(bitset.size(slots & self.preceding) < count)


def matching(domain: Domain, values: Array) -> Array:
    """The rows that have these values [S] of the constraint slots."""
    rows = (_allowed(domain, slot, values[slot]) for slot in range(domain.name_slot))
    return functools.reduce(jnp.bitwise_and, rows)


def named(domain: Domain, name: Array) -> Array:
    """The rows that bear a name."""
    return _with_code(domain, domain.name_slot, name)


def can_be_narrowed(domain: Domain, values: Array, rows: Array) -> Array:
    """Whether the `rows` that match `values` differ in a slot that the user may care about."""
    example = domain.cells[bitset.large_first(rows), :-1]
    example = jnp.where(values == DONT_CARE, ABSENT, example)
    differences = []
    for slot, bits in domain.list_bits.items():  # A user wants just one value of a list.
        example = example.at[slot].set(ABSENT)
        differs = ((rows & bits).any(1) & (rows & ~bits).any(1)).any()
        differences.append(differs & (values[slot] == ABSENT))
    return functools.reduce(jnp.bitwise_or, differences, (rows & ~matching(domain, example)).any())


def as_read(domain: Domain, told: Array, wanted: Array, is_offer: Array) -> Array:
    """The values [S + 1] that an act has `told`, to a user who has `wanted` these.

    An offer tells the whole of a list, and the user picks the wanted value out of it.
    """
    for slot in domain.list_bits:
        holds = (named(domain, told[-1]) & _allowed(domain, slot, wanted[slot])).any()
        is_found = is_offer & (told[slot] != ABSENT) & (wanted[slot] >= FIRST_VALUE) & holds
        told = told.at[slot].set(jnp.where(is_found, wanted[slot], told[slot]))
    return told


def _allowed(domain: Domain, slot: int, value: Array) -> Array:
    if slot in domain.rows_with:
        return domain.rows_with[slot][value]
    is_open = (value == ABSENT) | (value == DONT_CARE)
    return jnp.where(is_open, domain.every_row, _with_code(domain, slot, value))


def _with_code(domain: Domain, slot: int, code: Array) -> Array:
    rows = domain.every_row
    for bit, rows_with_bit in enumerate(domain.code_bits[slot]):
        rows &= jnp.where(code >> bit & 1, rows_with_bit, ~rows_with_bit)
    return jnp.bitwise_or.reduce(rows) if slot in domain.list_bits else rows


def _bit_sets(codes: np.ndarray, most: int) -> np.ndarray:
    """Codes [..., N] as the set of rows that has each bit, [bits, ..., W]."""
    return np.array([bitset.pack(codes >> bit & 1 == 1) for bit in range(most.bit_length())])


def _lists(rows: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A column's entries as [K, N], padded with repeats, and a number [N] for each set of them."""
    codes, lengths = codes[np.lexsort((codes, rows))], np.bincount(rows)
    firsts = np.cumsum(lengths) - lengths
    places = np.array([codes[firsts + np.minimum(k, lengths - 1)] for k in range(lengths.max())])
    numbers: dict[bytes, int] = {}
    return places, np.array([numbers.setdefault(own.tobytes(), len(numbers)) for own in places.T])


def _no_and_yes(values: tuple[str, ...]) -> list[int]:
    for pair in polarity.SIMULATED:
        if set(values[FIRST_VALUE:]) == set(pair):
            return [values.index(value) for value in pair]
    return [ABSENT, ABSENT]


def _default_values(ontology: Ontology) -> np.ndarray:
    given, pairs = dict(ontology.default_values), []
    for slot, values in zip(ontology.slots, ontology.values, strict=False):
        top = values.index(given[slot]) if slot in given else FIRST_VALUE
        others = (code for code in range(FIRST_VALUE, len(values)) if code != top)
        pairs.append((top, next(others, DONT_CARE)))
    return np.array(pairs, np.int32)


def confusions_of(ontology: Ontology, seed: int = 0) -> Confusions:
    """`seed` orders the words that are equally near."""
    # (first word, first number, vocabulary). Users state only constraints and names.
    vocabularies = [(0, 0, USER_ACTS), (FIRST_SLOT_WORD, 0, ontology.slots)] + [
        (FIRST_VALUE_WORD + ontology.starts[slot], DONT_CARE, ontology.values[slot][DONT_CARE:])
        for slot in range(len(ontology.constraints) + 1)
    ]
    words = FIRST_VALUE_WORD + ontology.starts[len(ontology.constraints) + 1]
    nearest = np.zeros((words, _KEPT), np.int32)
    cumulative = np.ones((words, NEIGHBOURS - 1), np.float32)
    certain, tied = np.zeros(words, np.int32), np.ones(words, np.int32)
    # NumPy promises that neither of these changes, as it does not of `default_rng`.
    shuffler = np.random.RandomState(np.random.PCG64(seed))
    for first_word, first_number, vocabulary in vocabularies:
        alphabetical = sorted(range(len(vocabulary)), key=vocabulary.__getitem__)
        for block in np.array_split(alphabetical, -(-len(vocabulary) // _BLOCK)):
            block = shuffler.permutation(block)
            order, distances = _by_distance([vocabulary[index] for index in block])
            places, neighbours = first_word + first_number + block, distances[:, :NEIGHBOURS]
            nearest[places, : order.shape[1]] = first_number + block[order]
            cumulative[places, : neighbours.shape[1] - 1] = _weights(neighbours).cumsum(1)[:, :-1]
            certain[places] = (distances < neighbours[:, -1:]).sum(1)
            tied[places] = (distances == neighbours[:, -1:]).sum(1)
    return Confusions(*jax.device_put((nearest, cumulative, certain, tied)))


def _by_distance(words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """For each word, the nearest others and their edit distances."""
    distances = process.cdist(words, words, scorer=distance.Levenshtein.distance, dtype=np.int16)
    distances = np.maximum(distances, 1) - np.eye(len(words), dtype=np.int16)
    order = distances.argsort(1, kind="stable")[:, 1 : _KEPT + 1]
    return order, np.take_along_axis(distances, order, 1)


def _weights(distances: np.ndarray) -> np.ndarray:
    weights = 1 / distances / (1 / distances).sum(1, keepdims=True) + _WEIGHT_OFFSET
    return weights / weights.sum(1, keepdims=True)
