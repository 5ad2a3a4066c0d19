"""Which role each column of one's own table gets: the name, a constraint, a fact, or none.

`choose` decides, from the options and from what the columns look like.
"""

import dataclasses
import itertools
import re
from collections.abc import Sequence
from typing import Any

from jaxdial.envs.slot_filling.goal import CONSTRAINTS
from jaxdial.envs.slot_filling.ontology import MAX_SLOTS
from jaxdial.errors import UsageError, unknown
from jaxdial.settings import documented, setting
from jaxdial.tables import formats, lists, pydial_rules, ranges
from jaxdial.tables.header import FIGURE, NAME_WORDS, Column, slot_name

_NONE = "none"
_ROLES = ("name_column", "constraints", "facts", "ignore")
_COLUMN_LISTS = (*_ROLES, "ranges", "lists")
_MOST_INFERRED = MAX_SLOTS * 4 // 5  # constraints

_TINY = 30  # rows, up to which a table may simply be too short for its values to repeat
# Nobody searches by these, however often they repeat.
_FACT_NAMES = re.compile(
    r"(^|[\W_])(tel|(tele)?phone|telefon|téléphone|fax|zip|plz|addr|url|link|lat|lon|lng|notes?)"
    r"([\W_]?(number|nummer|no|code))?\W*$|e\W?mail|website|address|adresse|post_?code|postal"
    r"|latitude|longitude|description|comment|summary|电话|地址|邮编"
)
_ID = re.compile(r"(?<!pa)(?<!b)(?<!ac)id$|^(key|nr|no\.?|#)$")
_INDEX = ("index", "column_1", "unnamed:_0")  # as pandas and R save the row numbers
# Headers of a column that names its rows well enough, even if several rows share a value.
_THINGS = re.compile(r"mod[eè]l[elo]?|produ[ck]to?|produit|item|article|artikel|型号|商品")


@documented
@dataclasses.dataclass(frozen=True)
class TableOptions:
    """How a table becomes a slot-filling domain. Give these settings to `make`, with the path.

    They act as the file is read, so they cannot be swept. Columns are given by name, or by number
    from 1, as a list or as one text with commas. What is left empty is inferred from the table.
    """

    name_column: str = setting("", "the column that names a row; none numbers them", static=True)
    constraints: str = setting("", "columns that a user searches by", static=True)
    facts: str = setting("", "columns that a user asks about, or none", static=True)
    ignore: str = setting("", "columns to leave out", static=True)
    ranges: str = setting(
        "", "columns of amounts or times to search by in ranges, or none", static=True
    )
    entity: str = setting("", "the word for a row, such as hotel", static=True)
    goals: str = setting(
        "auto",
        "whether a user's goal describes a row (rows), or matches 2 or 3 (pydial)",
        choices=("auto", "rows", "pydial"),
        static=True,
    )
    missing: str = setting(
        "", "cells that mean no value, besides empty ones, n/a, ? and -", static=True
    )
    decimal: str = setting(
        "auto", "the decimal mark in amounts", choices=("auto", "point", "comma"), static=True
    )
    header_line: int = setting(0, "the line that names the columns; 0 finds it", low=0, static=True)
    delimiter: str = formats.delimiter_setting()
    sheet: str = formats.sheet_setting()
    database: str = setting(
        "", "the database of a PyDial rules file, if not beside it", static=True
    )
    encoding: str = formats.encoding_setting()
    lists: str = setting(
        "", "constraints whose cells hold several values, or none", static=True, formerly=""
    )
    nameless: str = setting(
        "auto",
        "whether rows without a name continue the row above, get a number, or are left out",
        choices=("auto", "above", "number", "drop"),
        static=True,
        formerly="auto",
    )

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if field.type is str:
                nothing = _NONE if field.name in _COLUMN_LISTS else ""
                object.__setattr__(self, field.name, joined(getattr(self, field.name), nothing))


def joined(value: Any, nothing: str = "") -> str:
    """A setting's list as one text, since a static value has to be hashable and plain."""
    items = value if isinstance(value, list | tuple) else [value] * (value is not None)
    return ",".join(map(str, items)) if items else nothing


@dataclasses.dataclass(frozen=True)
class Roles:
    name: Column | None
    constraints: list[Column]
    facts: list[Column]


def name_column(columns: Sequence[Column], options: TableOptions, entity: str) -> Column | None:
    """The column that names the rows, if any does."""
    given = _given(columns, options)
    if given["name_column"] is not None:
        return next(iter(given["name_column"]), None)
    return _name_among(_free(columns, given), entity)


def choose(
    columns: Sequence[Column],
    name: Column | None,
    options: TableOptions,
    rules: pydial_rules.Rules | None,
) -> Roles:
    """What is set comes first, then what PyDial's rules say, then what the columns look like."""
    given = _given(columns, options)
    free = [column for column in _free(columns, given) if column is not name]
    ranged, listed = given["ranges"] or [], given["lists"] or []

    def as_searched(column: Column) -> Column:
        is_open = given["lists"] is None and not rules
        return lists.of(column, column in listed) if is_open or column in listed else column

    if given["constraints"] is not None:
        constraints = list(map(as_searched, dict.fromkeys([*given["constraints"], *listed])))
    elif rules:
        stated = _picked(columns, ",".join(map(slot_name, rules.constraints))) or []
        constraints = [as_searched(c) for c in dict.fromkeys([*stated, *listed]) if c in free]
    else:
        sought = [as_searched(c) for c in free if c in listed or _may_be_sought(c)]
        constraints = [c for c in sought if is_category(c) or c.name in _names(listed)]
        if given["ranges"] is None:
            constraints, ranged = _with_ranges(constraints, sought, _names(columns), options)
        if not constraints and not ranged:
            constraints = _of_a_tiny_table(sought)
        # A very wide table keeps some room for facts.
        constraints = [c for c in constraints if c.name not in _names(ranged)][:_MOST_INFERRED]
        if given["ranges"] is None:
            ranged = ranged[: _MOST_INFERRED - len(constraints)]
    for column in ranged:
        if ranges.name_of(column) in _names(columns):
            raise UsageError(f"there is a column {ranges.name_of(column)!r} already")
        constraints.append(ranges.of(column, options.decimal))
    if not constraints:
        raise UsageError(
            "no column has short values that repeat, for a user to search by; set constraints, or "
            "for pairs of texts set columns=1,2"
        )

    facts = given["facts"]
    if facts is None:
        searched = _names(constraints)
        facts = [column for column in free if column.name not in searched]
        if rules:
            wanted = set(map(slot_name, [*rules.requestable, *rules.constraints]))
            facts = [column for column in facts if column.name in wanted]
        else:
            facts = [column for column in facts if not is_key(column)]
        facts = facts[: max(MAX_SLOTS - 1 - len(constraints), 0)]
    return Roles(name, constraints, facts)


def _given(columns: Sequence[Column], options: TableOptions) -> dict[str, list[Column] | None]:
    given = {role: _picked(columns, getattr(options, role)) for role in _COLUMN_LISTS}
    taken: dict[str, str] = {}
    for role in _ROLES:
        for column in given[role] or ():
            if taken.setdefault(column.name, role) != role:
                raise UsageError(f"{column.name!r} is in both {taken[column.name]} and {role}")
            if not column.counts and role in ("name_column", "constraints"):
                raise UsageError(f"column {column.name!r} is empty")
    for column in given["lists"] or ():
        role = "ranges" if column in (given["ranges"] or ()) else taken.get(column.name, "")
        if role not in ("", "constraints"):
            raise UsageError(f"{column.name!r} is in both {role} and lists")
    if len(given["name_column"] or ()) > 1:
        raise UsageError("name_column takes one column")
    return given


def _free(columns: Sequence[Column], given: dict[str, list[Column] | None]) -> list[Column]:
    taken = {column for role in _ROLES for column in given[role] or ()}
    return [column for column in columns if column not in taken and column.counts]


def _names(columns: Sequence[Column]) -> set[str]:
    return {column.name for column in columns}


def _picked(columns: Sequence[Column], names: str) -> list[Column] | None:
    """The columns that a setting names or numbers, or None if it is not set."""
    by_name = {column.name: column for column in columns}
    known = {str(column.number): column for column in columns} | by_name
    wanted = list(map(slot_name, split(names)))
    if wanted == [_NONE] and _NONE not in by_name:
        return []
    for name in (name for name in wanted if name not in known):
        raise unknown("column", name, by_name)
    return list(dict.fromkeys(known[name] for name in wanted)) or None


def split(names: str) -> list[str]:
    return [name.strip() for name in names.split(",") if name.strip()]


def _with_ranges(
    categories: list[Column], sought: list[Column], names: set[str], options: TableOptions
) -> tuple[list[Column], list[Column]]:
    """The columns to search by exact values, and those to search by ranges.

    The latter are categories that are too fine, and then as many amounts as a goal lacks
    constraints. Times fill in only in a table without categories.
    """

    def has_order(column: Column) -> bool:
        is_sought = _is_searchable(column) and is_figure(column)
        return is_sought and ranges.has_order(column, options.decimal)

    fine = [column for column in categories if ranges.is_too_fine(column) and has_order(column)]
    exact = [column for column in categories if column not in fine]
    ranged = [column for column in fine if ranges.name_of(column) not in names]
    for column in sorted((c for c in sought if c not in categories), key=ranges.holds_times):
        is_wanted = len(exact) + len(ranged) < CONSTRAINTS and ranges.name_of(column) not in names
        if is_wanted and has_order(column) and not (exact and ranges.holds_times(column)):
            ranged.append(column)
    return exact, ranged


def _of_a_tiny_table(free: list[Column]) -> list[Column]:
    sought = (c for c in free if len(c.cells) <= _TINY and _is_searchable(c))
    return sorted(sought, key=is_figure)[:CONSTRAINTS]


def _name_among(columns: Sequence[Column], entity: str) -> Column | None:
    """The column that is headed as a name; or else short texts that seldom repeat; or a key."""
    filled = [column for column in columns if 2 * column.counts.total() > len(column.cells)]
    varied = [column for column in filled if 2 * len(column.counts) > len(column.cells)]
    sparse = [c for c in columns if c not in filled and 2 * len(c.counts) > c.counts.total() > 1]
    for candidates in (filled, sparse):
        for word in (f"{entity}_name", *NAME_WORDS):
            for column in candidates:
                if column.name == word:
                    return column
        for column in varied:
            if is_headed_as_name(column.name) or column.name == entity:
                return column
    texts = [
        column
        for column in filled
        if is_short(column, words=8, characters=60)
        and not (_FACT_NAMES.search(column.name) or is_key(column) or is_figure(column))
    ]
    most = max((len(column.counts) for column in texts), default=0)
    fullest = [column for column in texts if len(column.counts) >= 0.8 * most]
    for column in fullest:
        if column in varied and not is_category(lists.of(column)):
            return column
    key = next((c for c in filled if is_key(c) and c.name not in _INDEX), None)
    if key and not all(map(str.isdigit, key.sample)):
        return key
    # A name that some rows share says more than a bare number.
    things = (c for c in fullest if _THINGS.fullmatch(c.name) or c.name == entity)
    rare = (c for c in fullest if key and not is_category(lists.of(c)) and len(c.counts) > _TINY)
    unfilled = (column for column in sparse if is_headed_as_name(column.name))
    return next(itertools.chain(things, unfilled, rare), key)


def is_headed_as_name(name: str) -> bool:
    return name.endswith(NAME_WORDS) or name.partition("_")[0] in NAME_WORDS


def is_key(column: Column) -> bool:
    """Whether it numbers the rows."""
    return column.is_handle or (
        (column.name in _INDEX or bool(_ID.search(column.name)))
        and 2 * len(column.counts) > column.counts.total()
        and all(re.search(r"^\S*[\d/]\S*$", value) for value in column.sample)
    )


def is_figure(column: Column) -> bool:
    values = column.sample
    return sum(bool(FIGURE.fullmatch(value)) for value in values) >= 0.8 * len(values)


def _may_be_sought(column: Column) -> bool:
    """Whether many rows have a value, and its header does not rule out a search."""
    is_filled = 4 * (len(column.cells) - column.cells.count("")) >= len(column.cells)
    return is_filled and not (_FACT_NAMES.search(column.name) or is_key(column))


def _is_searchable(column: Column) -> bool:
    """Whether a person could also say its values."""
    return _may_be_sought(column) and is_short(column, words=4, characters=30)


def is_category(column: Column) -> bool:
    """Whether its values also repeat enough to search by. Figures have to repeat more."""
    filled = column.counts.total()
    if not _is_searchable(column) or len(column.counts) < 2:
        return False
    if is_figure(column):
        return len(column.counts) <= max(min(0.75 * filled, 12), min(filled / 10, 100))
    return len(column.counts) <= max(min(0.75 * filled, 30), filled / 3)


def is_short(column: Column, words: int, characters: int) -> bool:
    values = column.sample
    has_few_words = sum(len(value.split()) for value in values) <= words * len(values)
    return has_few_words and sum(map(len, values)) <= characters * len(values)
