"""One's own domain, from a table with a row for each entity.

Rows that are left out or renamed are told in a warning.
"""

import collections
import contextlib
import dataclasses
import itertools
import re
import warnings
from collections.abc import Iterable
from pathlib import Path

from jaxdial.data import columns, formats, ranges, roles, rules_file, table
from jaxdial.data.columns import Column, slot_name
from jaxdial.data.goals import CONSTRAINTS
from jaxdial.data.ontology import MAX_SLOTS, SPECIAL_VALUES, UNKNOWN, Ontology
from jaxdial.data.table import Extent, Row, left_out
from jaxdial.errors import UsageError, unknown
from jaxdial.settings import setting

MAX_ROWS = 500_000
_NONE = "none"
_LONGEST_HINT = 40  # characters of a cell that tells repeated names apart


@dataclasses.dataclass(frozen=True)
class Reading:
    """How a table becomes a domain. Names are a list, or one text with commas between them."""

    name_column: str = setting("", "the column that names a row; none numbers them", static=True)
    constraints: str = setting("", "columns that a user searches by", static=True)
    facts: str = setting("", "columns that a user asks about, or none", static=True)
    ignore: str = setting("", "columns to leave out", static=True)
    ranges: str = setting("", "columns of amounts to search by in ranges, or none", static=True)
    entity: str = setting("", "what a row is, such as hotel", static=True)
    goals: str = setting(
        "auto",
        "rows: each describes a row; pydial: each matches 2 or 3 rows",
        choices=("auto", "rows", "pydial"),
        static=True,
    )
    missing: str = setting("n/a", "cells that mean no value, besides empty ones", static=True)
    decimal: str = setting(
        "auto", "the mark in amounts", choices=("auto", "point", "comma"), static=True
    )
    header_line: int = setting(0, "of the names of the columns; 0 finds it", low=0, static=True)
    delimiter: str = formats.delimiter_setting()
    sheet: str = formats.sheet_setting()
    database: str = setting("", "of a PyDial rules file, if not beside it", static=True)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):  # A static value has to be hashable and plain.
            value = getattr(self, field.name)
            if field.type is str:
                items = value if isinstance(value, list | tuple) else [value]
                text = ",".join(_NONE if item is None else str(item) for item in items)
                object.__setattr__(self, field.name, text if items else _NONE)


@dataclasses.dataclass(frozen=True)
class _Roles:
    name: Column | None
    constraints: list[Column]
    facts: list[Column]


def read(path: Path, reading: Reading) -> tuple[Ontology, tuple[str, ...]]:
    """The domain, and the names of the columns that it does not use."""
    extent, rules = Extent(most=MAX_ROWS), None
    if rules_file.is_one(path):
        rules, found = rules_file.read(path, reading.database, extent)
    else:
        found = formats.read(path, reading.delimiter, reading.sheet, extent)
    every, rows = columns.of(path, found, reading.header_line, _split(reading.missing))
    if len(rows) > MAX_ROWS:
        raise table.too_long(path, MAX_ROWS)

    entity = reading.entity or (rules and rules.entity) or _entity(path)
    try:
        chosen = _choose({column.name: column for column in every}, reading, entity, rules)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from error
    wishes = {slot_name(slot): values for slot, values in rules.values.items()} if rules else {}
    ontology = _ontology(path, entity, chosen, rows, wishes)
    return ontology, tuple(column.name for column in every if column.name not in ontology.columns)


def _choose(
    by_name: dict[str, Column], reading: Reading, entity: str, rules: rules_file.Rules | None
) -> _Roles:
    """What is set comes first, then what PyDial's rules say, then what the columns look like."""
    given = {
        role: _picked(by_name, getattr(reading, role))
        for role in ("name_column", "constraints", "facts", "ignore", "ranges")
    }
    taken: dict[str, str] = {}
    for role in ("name_column", "constraints", "facts", "ignore"):
        for column in given[role] or ():
            if taken.setdefault(column.name, role) != role:
                raise UsageError(f"{column.name!r} is in both {taken[column.name]} and {role}")
            if not column.counts and role in ("name_column", "constraints"):
                raise UsageError(f"column {column.name!r} is empty")
    if len(given["name_column"] or ()) > 1:
        raise UsageError("name_column takes one column")
    free = [column for name, column in by_name.items() if name not in taken and column.counts]

    def remaining(*used: Column | None) -> list[Column]:
        return [column for column in free if not any(column is other for other in used)]

    name = next(iter(given["name_column"] or ()), None)
    if given["name_column"] is None:
        name = roles.name_among(free, entity)
    constraints = given["constraints"]
    if constraints is None and rules:
        stated = _picked(by_name, ",".join(map(slot_name, rules.constraints))) or []
        constraints = [column for column in stated if column in remaining(name)]
    elif constraints is None:
        constraints = list(filter(roles.is_category, remaining(name)))
        if given["ranges"] is None:
            given["ranges"] = _amounts(remaining(name, *constraints), len(constraints), reading)
        if not constraints and not given["ranges"]:
            constraints = _of_a_tiny_table(remaining(name))
        constraints = [c for c in constraints if c not in (given["ranges"] or ())]
        # A very wide table keeps some room for facts.
        constraints = constraints[: MAX_SLOTS * 4 // 5]
    for amounts in given["ranges"] or ():
        if ranges.name_for(amounts.name) in by_name:
            raise UsageError(f"there is a column {ranges.name_for(amounts.name)!r} already")
        constraints = [*constraints, ranges.of(amounts, reading.decimal)]
    if not constraints:
        raise UsageError(
            "no column has short values that repeat, for a user to search by; set constraints, or "
            "for pairs of texts set columns"
        )

    facts = given["facts"]
    if facts is None:
        facts = [column for column in remaining(name, *constraints) if not roles.is_key(column)]
        if rules:
            wanted = set(map(slot_name, [*rules.requestable, *rules.constraints]))
            facts = [column for column in remaining(name, *constraints) if column.name in wanted]
        facts = facts[: max(MAX_SLOTS - 1 - len(constraints), 0)]
    return _Roles(name, constraints, facts)


def _picked(by_name: dict[str, Column], names: str) -> list[Column] | None:
    """The columns that a setting names, or None if it is not set."""
    wanted = dict.fromkeys(map(slot_name, _split(names)))
    if list(wanted) == [_NONE] and _NONE not in by_name:
        return []
    for name in (name for name in wanted if name not in by_name):
        raise unknown("column", name, by_name)
    return [by_name[name] for name in wanted] or None


def _split(names: str) -> list[str]:
    return [name.strip() for name in names.split(",") if name.strip()]


def _amounts(free: list[Column], constraints: int, reading: Reading) -> list[Column]:
    """The first columns of amounts, as many as a goal lacks constraints."""
    found: list[Column] = []
    for column in free:
        is_wanted = constraints + len(found) < CONSTRAINTS and len(column.counts) > ranges.RANGES
        if is_wanted and roles.could_be_sought(column) and roles.is_figure(column):
            with contextlib.suppress(UsageError):  # Such a column stays a plain fact.
                ranges.of(column, reading.decimal)
                found.append(column)
    return found


def _of_a_tiny_table(free: list[Column]) -> list[Column]:
    sought = (c for c in free if len(c.cells) <= roles.TINY and roles.could_be_sought(c))
    return sorted(sought, key=roles.is_figure)[:CONSTRAINTS]


def _ontology(
    path: Path, entity: str, chosen: _Roles, rows: list[Row], wishes: dict[str, list[str]]
) -> Ontology:
    slots = [column.name for column in (*chosen.constraints, *chosen.facts)]
    spare_names = (name for name in ("name", "item", "row") if name not in slots)
    name_slot = chosen.name.name if chosen.name else next(spare_names, "row_number")
    numbered = (f"{entity} {number}" for number in range(1, len(rows) + 1))
    cells = [
        chosen.name.spoken if chosen.name else numbered,
        *(column.spoken for column in chosen.constraints),
        *(column.cells for column in chosen.facts),
    ]
    kept: dict[tuple[str, ...], None] = {}
    nameless, repeated = [], []
    for row, record in zip(rows, zip(*cells, strict=True), strict=True):
        if not record[0]:
            nameless.append(row)
        elif record in kept:
            repeated.append(row)
        else:
            kept[record] = None
    left_out(path, nameless, f"with no {name_slot}")
    left_out(path, repeated, "repeating an earlier one")

    records = list(kept)
    names = _told_apart(path, records)
    listed = [(name_slot, tuple(names))]
    for place, column in enumerate(chosen.constraints, 1):
        values = _values({record[place] for record in records}, wishes.get(column.name, ()))
        listed.append((column.name, values))
    gap = SPECIAL_VALUES[UNKNOWN]
    return Ontology(
        entity=entity,
        columns=(name_slot, *slots),
        rows=tuple(
            (name, *(cell or gap for cell in record[1:]))
            for name, record in zip(names, records, strict=True)
        ),
        listed=tuple(listed),
        constraints=tuple(column.name for column in chosen.constraints),
        name=name_slot,
    )


def _values(present: set[str], wished: Iterable[str]) -> tuple[str, ...]:
    known = {*map(columns.meaning, present), *SPECIAL_VALUES}
    absent = (value for value in map(columns.tidy, wished) if columns.meaning(value) not in known)
    return tuple(sorted({*present, *columns.spellings(absent).values()} - {""}))


def _told_apart(path: Path, records: list[tuple[str, ...]]) -> list[str]:
    """A name for each record alone. Otherwise a user could be told another branch's address."""
    names = [record[0] for record in records]
    counts, places = collections.Counter(names), collections.defaultdict(list)
    for place, name in enumerate(names):
        if counts[name] > 1:
            places[name].append(place)
    for name, own in places.items():
        columns_of_group = list(zip(*(records[place] for place in own), strict=True))[1:]
        options = ([f"{name} ({cell.lower()})" for cell in cells] for cells in columns_of_group)
        usable = (
            option
            for option, cells in zip(options, columns_of_group, strict=True)
            if all(0 < len(cell) <= _LONGEST_HINT for cell in cells)
            and len({new for new in option if new not in counts}) == len(own)
        )
        numbers = (new for n in itertools.count(1) if (new := f"{name} ({n})") not in counts)
        for place, new in zip(own, next(usable, numbers), strict=False):
            names[place], counts[new] = new, 1
    if places:
        example = " and ".join(repr(names[place]) for place in next(iter(places.values()))[:2])
        count = sum(map(len, places.values()))
        warnings.warn(f"{path}: {count:,} rows share names, so became {example}, ...", stacklevel=1)
    return names


def _entity(path: Path) -> str:
    """A plural in the file's name, as in `hotels.csv` or `CamRestaurants-2024.csv`."""
    for word in re.findall(r"[A-Z]?[a-z]+", path.stem):
        if re.fullmatch(r".{2,}[^sui]s", word := word.lower()) and word != "entities":
            return re.sub(r"(?<=ch|sh|ss)es$|s$", "", re.sub(r"(?<=[^v])ies$", "y", word))
    return "item"
