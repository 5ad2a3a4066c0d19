"""TC-Bot's showings, goals and noise dictionary, as arrays.

A value is a number that stands for one spelling in one slot, or for a special value. The files are
Python 2's pickles, and TC-Bot breaks ties in the order of Python 2's dictionaries.
"""

import collections
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

import jax
import numpy as np
from flax import struct

from jaxdial import downloads
from jaxdial.core import Array
from jaxdial.downloads import unpickle
from jaxdial.envs.movie.acts import COLUMNS, SLOTS
from jaxdial.ops import bitset

ABSENT, DONT_CARE, NO_MATCH, AVAILABLE = range(4)
NO_ROWS, ALL_ROWS = range(2)
_SPECIAL_NAMES = ("(absent)", "(don't care)", "(no match)", "(available)")

_WORD = 2**64 - 1

K = TypeVar("K", int, str)
Row = Mapping[str, str]
Goal = Mapping[str, Row]  # "inform_slots" are its constraints, "request_slots" what it wants


class MovieData(struct.PyTreeNode):
    """Axes: V values, M matches, G goals, S slots.

    A match is a set of rows that some query selects. The table has fewer than 3,000, so every
    query and answer is worked out here, and a dialogue only looks them up.
    """

    values: tuple[tuple[str, str], ...] = struct.field(pytree_node=False)  # slot and spelling
    folded: Array  # [V], equal for values that differ only in letter case
    value_counts: Array  # [V], the rows that hold it
    narrowed: Array  # [V, M], the match that is left when a value is required too
    match_counts: Array  # [M]
    answers: Array  # [M, S], what the system says about each slot
    constraints: Array  # [G, S], ABSENT where the goal has none
    constrained: Array  # [G], as a set of slots
    wanted: Array  # [G], as a set of slots, "ticket" included
    train_goals: Array
    test_goals: Array
    noise_values: Array  # [S, most values of a slot]
    noise_counts: Array  # [S]


def load() -> MovieData:
    files = ("movie_kb.1k.p", "user_goals_first_turn_template.part.movie.v1.p", "dicts.v3.p")
    showings, goals, dictionary = (unpickle(downloads.read("movie", file)) for file in files)
    return build([showings[row] for row in range(len(showings))], goals, dictionary)


def build(
    showings: Sequence[Row], goals: Sequence[Goal], dictionary: Mapping[str, Sequence[str]]
) -> MovieData:
    """Arrays from the table, the goals, and the values that noise draws for each slot."""
    rows = [*showings, *(goal["inform_slots"] for goal in goals)]
    found = {pair for row in rows for pair in row.items()}
    found |= {(slot, text) for slot, texts in dictionary.items() for text in texts}
    pairs = [("", name) for name in _SPECIAL_NAMES] + sorted(found)
    value = {pair: number for number, pair in enumerate(pairs)}
    spellings = {(slot, text.lower()): number for (slot, text), number in value.items()}
    folded = np.array([spellings[slot, text.lower()] for slot, text in pairs])

    def encode(rows: Sequence[Row]) -> np.ndarray:
        return np.array([[value[s, row[s]] if s in row else ABSENT for s in SLOTS] for row in rows])

    cells = folded[encode(showings)]  # [rows, S]
    value_counts = np.bincount(cells[cells != ABSENT], minlength=len(pairs))[folded]
    matches, narrowed = _queries(cells[:, [SLOTS.index(s) for s in COLUMNS]].tolist(), len(pairs))
    match_counts = np.array([len(rows) for rows in matches])
    answers = encode([_commonest(showings, rows) for rows in matches])
    answers[answers == ABSENT] = NO_MATCH
    for slot in ("ticket", "taskcomplete"):
        answers[match_counts > 0, SLOTS.index(slot)] = AVAILABLE

    noise = [[value[slot, text] for text in dictionary.get(slot, ())] for slot in SLOTS]
    width = max(map(len, noise))
    constraints = encode([goal["inform_slots"] for goal in goals])
    wanted = [[s in goal["request_slots"] or s == "ticket" for s in SLOTS] for goal in goals]
    held_out = _held_out(goals)
    arrays = {
        "folded": folded,
        "value_counts": value_counts,
        "narrowed": narrowed[folded],
        "match_counts": match_counts,
        "answers": answers,
        "constraints": constraints,
        "constrained": bitset.pack(constraints != ABSENT)[:, 0],
        "wanted": bitset.pack(np.array(wanted))[:, 0],
        "train_goals": np.flatnonzero(~held_out),
        "test_goals": np.flatnonzero(held_out),
        "noise_values": np.array([row + [ABSENT] * (width - len(row)) for row in noise]),
        "noise_counts": np.array([len(row) for row in noise]),
    }
    return MovieData(tuple(pairs), **jax.device_put(arrays))


def _queries(cells: list[list[int]], values: int) -> tuple[list[tuple[int, ...]], np.ndarray]:
    """Every match of a table [rows, columns], and how each value narrows each, [V, M]."""
    matches = [(), tuple(range(len(cells)))]  # NO_ROWS and ALL_ROWS
    numbers = {rows: number for number, rows in enumerate(matches)}
    steps = []
    for number, rows in enumerate(matches):  # The list grows as new matches are found.
        groups = collections.defaultdict(list)
        for row in rows:
            for cell in filter(None, cells[row]):
                groups[cell].append(row)
        for cell, group in groups.items():
            if numbers.setdefault(tuple(group), len(matches)) == len(matches):
                matches.append(tuple(group))
            steps.append((cell, number, numbers[tuple(group)]))
    narrowed = np.full((values, len(matches)), NO_ROWS, np.int16)
    narrowed[[ABSENT, DONT_CARE]] = np.arange(len(matches))
    value, before, after = np.transpose(steps)
    narrowed[value, before] = after
    return matches, narrowed


def _commonest(showings: Sequence[Row], rows: Sequence[int]) -> Row:
    """Each slot's most frequent spelling in `rows`, with ties broken as TC-Bot breaks them."""
    counts: dict[str, dict[str, int]] = collections.defaultdict(dict)
    for row in dict_order(rows):
        for slot, text in showings[row].items():
            counts[slot][text] = counts[slot].get(text, 0) + 1
    return {slot: max(dict_order(count), key=count.__getitem__) for slot, count in counts.items()}


def _held_out(goals: Sequence[Goal]) -> np.ndarray:
    """Flags every fifth kind of goal. Letter case and party size do not make a new kind."""
    kinds: dict[object, int] = {}
    flags = []
    for goal in goals:
        constraints = {(s, text.lower()) for s, text in goal["inform_slots"].items()}
        kind = frozenset(c for c in constraints if c[0] != "numberofpeople")
        flags.append(
            kinds.setdefault((kind, frozenset(goal["request_slots"])), len(kinds)) % 5 == 1
        )
    return np.array(flags)


def dict_order(keys: Iterable[K]) -> list[K]:
    """The order in which 64-bit CPython 2.7 lists distinct `keys`, inserted one by one."""
    table: dict[int, K] = {}
    size = 8
    for key in keys:
        _insert(table, size, key)
        if 3 * len(table) >= 2 * size:
            size = 1 << (4 * len(table)).bit_length()
            old, table = table, {}
            for place in sorted(old):
                _insert(table, size, old[place])
    return [table[place] for place in sorted(table)]


def _insert(table: dict[int, K], size: int, key: K) -> None:
    place = perturbation = key if isinstance(key, int) else _string_hash(key)
    while place % size in table:
        place, perturbation = 5 * place + perturbation + 1, perturbation >> 5
    table[place % size] = key


@functools.cache
def _string_hash(text: str) -> int:
    content = text.encode()
    code = content[0] << 7 if content else 0
    for byte in content:
        code = (1000003 * code & _WORD) ^ byte
    return code ^ len(content)
