"""A slot-filling domain in words: its slots, their values and a table of entities.

Slots are numbered: first the S constraint slots, then the name, then the other slots that have
listed values, then the plain facts. Within its slot, a value is one of the three codes below, or
`FIRST_VALUE` plus its place in the slot's list.

A constraint may hold several values in a cell, as in "thai, vegan". Its row matches each of them.
"""

import dataclasses
import functools
import itertools

import numpy as np

from jaxdial.errors import UsageError

ABSENT, UNKNOWN, DONT_CARE, FIRST_VALUE = range(4)
SPECIAL_VALUES = ("(none)", "not available", "dontcare")
# A set of slots is 32 bits, of which the simulator keeps two. A value shares 25 with its slot.
MAX_SLOTS, VALUE_BITS = 30, 20
MAX_VALUES = 2**VALUE_BITS - FIRST_VALUE
# In a domain of more values than this, a belief keeps only a slot's TOP_K likeliest.
MOST_BELIEFS, TOP_K = 1_000, 32


@dataclasses.dataclass(frozen=True, repr=False)
class Ontology:
    entity: str  # what a row is, such as "restaurant"
    columns: tuple[str, ...]  # all that a user may ask for
    # The system offers the first that matches. Every compiled call hashes the ontology, so the
    # two large fields stay out of the hash.
    rows: tuple[tuple[str, ...], ...] = dataclasses.field(hash=False)
    # Each column that the system tracks, with its values: the name and the constraints at least.
    # A cell that is not listed matches no request.
    listed: tuple[tuple[str, tuple[str, ...]], ...] = dataclasses.field(hash=False)
    constraints: tuple[str, ...]  # what a user may search by, in the order of the actions
    name: str = "name"  # the column that names a row
    # What to confirm about a constraint before hearing anything; by default its first value.
    default_values: tuple[tuple[str, str], ...] = ()
    # The order in which a user reads an offer and asks questions; by default that of the columns.
    precedence: tuple[str, ...] = ()
    checked: str | None = None  # a constraint about which a user asks "is it ...?", not "what?"
    # The constraints whose cells hold several values, each with the text between those.
    lists: tuple[tuple[str, str], ...] = dataclasses.field(default=(), metadata={"formerly": ()})

    def __post_init__(self) -> None:
        if len(self.columns) > MAX_SLOTS:
            raise UsageError(f"a domain has at most {MAX_SLOTS} slots, not {len(self.columns)}")
        if not self.rows or not self.constraints:
            raise UsageError("a domain needs at least one row and one constraint slot")
        listed = dict(self.listed)
        for slot in (self.name, *self.constraints, *listed):
            if slot not in self.columns:
                raise UsageError(f"slot {slot!r} is not a column of the table")
            if not 0 < len(listed.get(slot, ())) <= MAX_VALUES:
                raise UsageError(f"slot {slot!r} needs a list of 1 to {MAX_VALUES:,} values")
        for slot, _ in self.lists:
            if slot not in self.constraints:
                raise UsageError(f"slot {slot!r} holds lists, so has to be a constraint")

    def values_in(self, slot: str, cell: str) -> list[str]:
        """The values in a cell of that column: the cell itself, unless the column holds lists."""
        separator = dict(self.lists).get(slot)
        return cell.split(separator) if separator else [cell]

    @property
    def in_precedence(self) -> tuple[str, ...]:
        return self.precedence or self.columns

    @functools.cached_property
    def slots(self) -> tuple[str, ...]:
        """The name of each slot, by number."""
        listed = dict(self.listed)
        constraints = [slot for slot in self.in_precedence if slot in self.constraints]
        return tuple(dict.fromkeys([*constraints, self.name, *listed, *self.columns]))

    @functools.cached_property
    def values(self) -> tuple[tuple[str, ...], ...]:
        """For each slot that has listed values, the text of each code."""
        listed = dict(self.listed)
        return tuple((*SPECIAL_VALUES, *listed[slot]) for slot in self.slots[: len(listed)])

    @functools.cached_property
    def by_name(self) -> dict[str, tuple[str, ...]]:
        """The first row of each name."""
        column = self.columns.index(self.name)
        return {row[column]: row for row in reversed(self.rows)}

    def cell(self, name: str, column: str) -> str:
        return self.by_name[name][self.columns.index(column)]

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        """How many values each slot lists, [32]."""
        sizes = [len(values) - FIRST_VALUE for values in self.values]
        return np.pad(np.array(sizes, np.int32), (0, 32 - len(sizes)))

    @functools.cached_property
    def belief_sizes(self) -> np.ndarray:
        """How many values each slot's belief holds, [32]."""
        return self.sizes if self.sizes.sum() <= MOST_BELIEFS else np.minimum(self.sizes, TOP_K)

    @functools.cached_property
    def truncated_slots(self) -> np.ndarray:
        """The slots that have more values than their belief holds."""
        return np.flatnonzero(self.sizes > self.belief_sizes)

    @functools.cached_property
    def starts(self) -> np.ndarray:
        """Where each slot's codes begin in a table of all slots' codes, [32]."""
        return np.cumsum(self.sizes + FIRST_VALUE, dtype=np.int32) - self.sizes - FIRST_VALUE

    def numbers(self, slots: tuple[str, ...]) -> np.ndarray:
        return np.array([self.slots.index(slot) for slot in slots], np.int32)

    def cells(self) -> np.ndarray:
        """The codes of each row's constraints and name, [N, S + 1]. Of a list, its first."""
        columns = map(self.entries, range(len(self.constraints) + 1))
        return np.array([codes[np.diff(rows, prepend=-1) > 0] for rows, codes in columns]).T

    def entries(self, slot: int) -> tuple[np.ndarray, np.ndarray]:
        """The row and the code of each value in a column, row by row. A gap is one UNKNOWN."""
        name, values = self.slots[slot], self.values[slot]
        codes = {value: code for code, value in enumerate(values) if code >= FIRST_VALUE}
        column, rows = self.columns.index(name), np.arange(len(self.rows))
        if name not in dict(self.lists):
            return rows, np.array([codes.get(row[column], UNKNOWN) for row in self.rows], np.int32)

        @functools.cache
        def coded(cell: str) -> list[int]:
            known = (codes[value] for value in self.values_in(name, cell) if value in codes)
            return list(dict.fromkeys(known)) or [UNKNOWN]

        cells = [coded(row[column]) for row in self.rows]
        return rows.repeat(list(map(len, cells))), np.fromiter(itertools.chain(*cells), np.int32)
