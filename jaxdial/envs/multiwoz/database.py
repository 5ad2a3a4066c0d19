"""The seven tables, with every comparison of a value and a row worked out when they load."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from rapidfuzz import process
from rapidfuzz.distance import Indel, Levenshtein

from jaxdial.core import Array
from jaxdial.envs.multiwoz import acts
from jaxdial.envs.multiwoz.acts import (
    ABSENT,
    ATTRACTION,
    HOSPITAL,
    HOTEL,
    NONE,
    RESTAURANT,
    SHORT_NAMES,
    SLOT,
    SLOTS,
    SPECIAL_VALUES,
    TRAIN,
    taken,
)
from jaxdial.ops import bitset
from jaxdial.workarounds.barrier import computed_once

NO_ROW = 2**14  # past the end of every table
WINDOW = 10  # words of a set of rows, which cover any table but the trains', and any one route
_LEAST_SIMILARITY = 0.595  # which rounds to 60%
# The tracker's own spellings, under which it looks these values up.
_RESPELT = {
    "ask": "ask restaurant",
    "meze bar restaurant": "meze bar",
    "multiple sports": "mutliple sports",
}
_INDIFFERENT = ("", "dont care", "not mentioned", "don't care", "dontcare", "do n't care")
_ANSWERED = {
    ATTRACTION: "Addr Area Fee Phone Post Type",
    HOTEL: "Addr Area Internet Parking Phone Post Price Stars Type",
    RESTAURANT: "Addr Area Food Phone Post Price",
    TRAIN: "Arrive Id Leave Ticket Time",
}


class Table:
    """One domain's rows on the host, under the short names of their slots."""

    def __init__(self, domain: int, rows: Sequence[Mapping[str, Any]]):
        self.domain, self.widths = domain, [len(row) for row in rows]
        self.rows = [
            {SHORT_NAMES[k]: v for k, v in row.items() if k in SHORT_NAMES and isinstance(v, str)}
            for row in rows
        ]
        self.columns: dict[str, tuple[list[str], np.ndarray]] = {}
        for slot in SLOTS:
            # A cell that is missing passes every test, as "?" does.
            cells = [row.get(slot, "?").lower() for row in self.rows]
            distinct, places = np.unique(cells, return_inverse=True)
            self.columns[slot] = distinct.tolist(), places

    def texts(self, slot: str) -> set[str]:
        return {row[slot] for row in self.rows if slot in row}

    def matching(self, slot: str, texts: Sequence[str]) -> np.ndarray:
        """The rows that meet each of these constraints, [texts, rows]."""
        cells, places = self.columns[slot]
        if slot in ("Leave", "Arrive"):
            wished, real = _clock(texts)[:, None], _clock(cells)
            return ~(wished > real if slot == "Leave" else wished < real)[:, places]
        column = np.array([text.strip().lower() for text in texts])[:, None]
        is_open = np.isin(column, _INDIFFERENT[: 1 if self.domain == HOSPITAL else None])
        return (is_open | (column == cells) | (np.array(cells) == "?"))[:, places]

    def resembling(self, slot: str, texts: Sequence[str]) -> np.ndarray:
        """The rows that bear out each of these answers, [texts, rows]."""
        if slot in ("Leave", "Arrive"):
            return self.matching(slot, texts)
        (cells, places), texts = self.columns[slot], [text.lower() for text in texts]
        if slot == "Id":  # Millions of pairs, for which no window does better than the whole.
            similar = process.cdist(texts, cells, scorer=Indel.normalized_similarity)
        else:
            similar = np.array([[similarity(text, cell) for cell in cells] for text in texts])
        return ((similar >= _LEAST_SIMILARITY) | (np.array(cells) == "?"))[:, places]


def _clock(texts: Sequence[str]) -> np.ndarray:
    """Times as hhmm. What is no time becomes NaN, and so contradicts nothing."""
    parts = (text.split(":")[:2] for text in texts)
    return np.array(
        [
            100 * int(p[0]) + int(p[1]) if [x.strip().isdecimal() for x in p] == [1, 1] else np.nan
            for p in parts
        ]
    )


def similarity(first: str, second: str) -> float:
    """How like the shorter text is to a window of the longer, at best, from 0 to 1.

    The windows are those that line up a stretch which an edit script leaves unchanged.
    """
    short, long = sorted((first, second), key=len)
    blocks = Levenshtein.editops(short, long).as_matching_blocks()
    starts = {max(block.b - block.a, 0) for block in blocks}
    return max(Indel.normalized_similarity(short, long[at : at + len(short)]) for at in starts)


class RowSets(struct.PyTreeNode):
    """For some slots of each domain, and each value, the rows that pass a test. K slots."""

    slots: Array  # [D, K], padded with one that never has a value
    entries: Array  # [D, K, V], places in `sets`
    sets: Array  # [entries, words]

    @classmethod
    def of(
        cls,
        tables: Sequence[Table],
        names: Mapping[int, str],
        values: Sequence[str],
        candidates: Callable[[Table, str], Iterable[int]],
        test: Callable[[Table, str, list[int]], np.ndarray],
    ) -> Self:
        listed = [names.get(table.domain, "").split() for table in tables]
        slots = np.full((len(tables), max(map(len, listed))), SLOT["NotBook"], np.int32)
        entries = np.zeros((*slots.shape, len(values)), np.int16)
        passed = [np.zeros((1, 1), bool)]
        for table, own in zip(tables, listed, strict=True):
            entries[table.domain, :, ABSENT] = sum(map(len, passed))
            passed.append(np.ones((1, len(table.rows)), bool))
            for place, slot in enumerate(own):
                numbers = sorted({*range(1, len(SPECIAL_VALUES)), *candidates(table, slot)})
                slots[table.domain, place] = SLOT[slot]
                entries[table.domain, place, numbers] = (
                    sum(map(len, passed)) + np.r_[: len(numbers)]
                )
                passed.append(test(table, slot, numbers))
        parts = list(map(bitset.pack, passed))
        words = max(part.shape[1] for part in parts)
        sets = [np.pad(part, [(0, 0), (0, words - part.shape[1])]) for part in parts]
        return cls(*jax.device_put((slots, entries, np.concatenate(sets))))

    def passing(self, domain: Array, values: Array, window: Array | None = None) -> Array:
        """The rows that pass for all `values` [S]: all words, or the `WINDOW` from this one on."""
        width = self.slots.shape[1]
        own = taken(values, taken(self.slots, domain))
        places = (domain * width + jnp.arange(width)) * self.entries.shape[-1] + own
        entries = taken(self.entries.ravel(), places).astype(jnp.int32)
        if window is None:
            return functools.reduce(jnp.bitwise_and, taken(self.sets, entries))
        words = self.sets.ravel()
        starts = computed_once((entries * self.sets.shape[1] + window).astype(jnp.uint32))
        sets = jax.vmap(lambda start: jax.lax.dynamic_slice(words, (start,), (WINDOW,)))(starts)
        return functools.reduce(jnp.bitwise_and, computed_once(sets))


class Database(struct.PyTreeNode):
    """Rows are numbered within their domain's table, and that number is their booking reference."""

    starts: Array  # [D], of each table in `cells`
    cells: Array  # [all rows + 1, S], NONE where there is none; the last stands for NO_ROW
    widths: Array  # [all rows + 1], the number of columns in the file
    queries: RowSets  # the rows that meet a constraint
    answers: RowSets  # the rows that bear out what the user was told

    @classmethod
    def of(
        cls,
        tables: Sequence[Table],
        values: Sequence[str],
        wished: Mapping[tuple[int, str], Iterable[str]],
    ) -> Self:
        """`wished` has the values that goals may hold, by domain and slot."""
        number = numbering(values)

        def in_table(table: Table, slot: str) -> list[int]:
            return [number[text] for text in table.texts(slot)]

        def sayable(table: Table, slot: str) -> list[int]:
            texts = wished.get((table.domain, slot), ())
            return in_table(table, slot) + [number[text] for text in texts]

        def meets(table: Table, slot: str, numbers: list[int]) -> np.ndarray:
            return table.matching(slot, [_RESPELT.get(values[n], values[n]) for n in numbers])

        def bears_out(table: Table, slot: str, numbers: list[int]) -> np.ndarray:
            # The user puts quotes round an answer that it would else take for no answer.
            unsure = ("?", "dontcare", "none", "no")
            texts = [
                f'"{values[n]}"' if n >= NONE and values[n] in unsure else values[n]
                for n in numbers
            ]
            return table.resembling(slot, texts)

        rows = [row for table in tables for row in table.rows] + [{}]
        cells = np.full((len(rows), len(SLOTS)), NONE, np.int32)
        for place, row in enumerate(rows):
            cells[place, [SLOT[slot] for slot in row]] = [number[text] for text in row.values()]
        cells[-1, [SLOT["Internet"], SLOT["Parking"]]] = acts.YES  # as the user reads "none"
        starts = np.cumsum([0] + [len(table.rows) for table in tables[:-1]], dtype=np.int32)
        widths = np.array([width for table in tables for width in table.widths] + [0], np.int32)
        searched = {d: names for d, names in acts.SEARCH_SLOTS.items() if d != acts.TAXI}
        return cls(
            **jax.device_put({"starts": starts, "cells": cells, "widths": widths}),
            queries=RowSets.of(tables, searched, values, sayable, meets),
            answers=RowSets.of(tables, _ANSWERED, values, in_table, bears_out),
        )

    def place(self, domain: Array, row: Array) -> Array:
        """Of a table's row in `cells`. NO_ROW gives the empty one."""
        return jnp.minimum(self.starts[domain] + row, len(self.cells) - 1)


def numbering(values: Sequence[str]) -> dict[str, int]:
    """Each text's value. A table's own "?" is no special value."""
    return {text: number for number, text in enumerate(values)}
