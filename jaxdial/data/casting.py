"""How one's own table is to be read, and which role each of its columns gets."""

import contextlib
import dataclasses
import warnings

from jaxdial.data import formats, ranges, roles, rules_file
from jaxdial.data.columns import Column, slot_name
from jaxdial.data.goals import CONSTRAINTS
from jaxdial.data.ontology import MAX_SLOTS
from jaxdial.errors import UsageError, unknown
from jaxdial.settings import setting

_NONE = "none"
_COLUMN_LISTS = ("name_column", "constraints", "facts", "ignore", "ranges")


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
    missing: str = setting("", "cells that mean no value, besides empty ones and n/a", static=True)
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
                items = value if isinstance(value, list | tuple) else [value] * (value is not None)
                nothing = _NONE if field.name in _COLUMN_LISTS else ""
                object.__setattr__(
                    self, field.name, ",".join(map(str, items)) if items else nothing
                )


@dataclasses.dataclass(frozen=True)
class Cast:
    name: Column | None
    constraints: list[Column]
    facts: list[Column]


def choose(
    by_name: dict[str, Column], reading: Reading, entity: str, rules: rules_file.Rules | None
) -> Cast:
    """What is set comes first, then what PyDial's rules say, then what the columns look like."""
    given = {role: _picked(by_name, getattr(reading, role)) for role in _COLUMN_LISTS}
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
        constraints = [*constraints, ranged := ranges.of(amounts, reading.decimal)]
        lost = [
            cell for cell, own in zip(amounts.cells, ranged.cells, strict=True) if cell and not own
        ]
        if lost:
            cells = f"{len(lost):,} of the cells of {amounts.name!r}, such as {lost[0]!r},"
            warnings.warn(f"{cells} cannot be read as amounts, so lie in no range", stacklevel=1)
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
    return Cast(name, constraints, facts)


def _picked(by_name: dict[str, Column], names: str) -> list[Column] | None:
    """The columns that a setting names, or None if it is not set."""
    wanted = dict.fromkeys(map(slot_name, split(names)))
    if list(wanted) == [_NONE] and _NONE not in by_name:
        return []
    for name in (name for name in wanted if name not in by_name):
        raise unknown("column", name, by_name)
    return [by_name[name] for name in wanted] or None


def split(names: str) -> list[str]:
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
