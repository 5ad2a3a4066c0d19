"""Which role each column of one's own table gets: the name, a constraint, a fact, or none.

`choose` decides, from the options and from what the columns look like. A column of amounts becomes
a constraint by being cut into ranges, since nobody searches for a price of exactly 89.99.
"""

import collections
import contextlib
import dataclasses
import itertools
import re
import warnings
from collections.abc import Sequence

from jaxdial.envs.slot_filling.goal import CONSTRAINTS
from jaxdial.envs.slot_filling.ontology import MAX_SLOTS
from jaxdial.errors import UsageError, unknown
from jaxdial.settings import documented, setting
from jaxdial.tables import formats, pydial_rules
from jaxdial.tables.header import NAME_WORDS, Column, meaning, slot_name

_NONE = "none"
_COLUMN_LISTS = ("name_column", "constraints", "facts", "ignore", "ranges")

_TINY = 30  # rows, up to which a table may simply be too short for its values to repeat
# Nobody searches by these, however often they repeat.
_FACT_NAMES = re.compile(
    r"(^|[\W_])(tel|(tele)?phone|telefon|téléphone|fax|zip|plz|addr|url|link|lat|lon|lng|notes?)"
    r"([\W_]?(number|nummer|no|code))?\W*$|e\W?mail|website|address|adresse|post_?code|postal"
    r"|latitude|longitude|description|comment|summary|电话|地址|邮编"
)
_ID = re.compile(r"(?<!pa)(?<!b)(?<!ac)id$|^(key|nr|no\.?|#)$")
_INDEX = ("index", "column_1", "unnamed:_0")  # as pandas and R save the row numbers
# An amount, a date or a time.
_FIGURE = re.compile(r"[$€£¥₹]? ?[-+]?\d[\d .,:/'-]*(e[-+]?\d+)?\D{0,8}")
_SAMPLE = 1_000

_RANGES = 4
_LEAST_SHARE = 0.8  # of the filled cells that are amounts; the rest are in no range
_AMOUNT = re.compile(r"([$€£¥₹]?) ?([-+]?\d(?:[\d.,' ]*\d)?(?:e[-+]?\d+)?) ?(\D{0,8})")
_SIGN_FIRST = re.compile(r"^([-+])([$€£¥₹])")
# By decimal mark: the form of a number, and how to rewrite it for Python.
_CONVENTIONS = {
    name: (
        re.compile(rf"[-+]?(\d+|[1-9]\d{{0,2}}([{group}' ]\d{{3}})+)([{mark}]\d+)?(e[-+]?\d+)?"),
        str.maketrans({group: None, "'": None, " ": None, mark: "."}),
    )
    for name, mark, group in (("point", ".", ","), ("comma", ",", "."))
}


@documented
@dataclasses.dataclass(frozen=True)
class TableOptions:
    """How a table becomes a slot-filling domain. Give these settings to `make`, with the path.

    They act as the file is read, so they cannot be swept. Columns are given as a list of names, or
    as one text with commas between them. What is left empty is inferred from the table.
    """

    name_column: str = setting("", "the column that names a row; none numbers them", static=True)
    constraints: str = setting("", "columns that a user searches by", static=True)
    facts: str = setting("", "columns that a user asks about, or none", static=True)
    ignore: str = setting("", "columns to leave out", static=True)
    ranges: str = setting("", "columns of amounts to search by in ranges, or none", static=True)
    entity: str = setting("", "the word for a row, such as hotel", static=True)
    goals: str = setting(
        "auto",
        "whether a user's goal describes a row (rows), or matches 2 or 3 (pydial)",
        choices=("auto", "rows", "pydial"),
        static=True,
    )
    missing: str = setting("", "cells that mean no value, besides empty ones and n/a", static=True)
    decimal: str = setting(
        "auto", "the decimal mark in amounts", choices=("auto", "point", "comma"), static=True
    )
    header_line: int = setting(0, "the line that names the columns; 0 finds it", low=0, static=True)
    delimiter: str = formats.delimiter_setting()
    sheet: str = formats.sheet_setting()
    database: str = setting(
        "", "the database of a PyDial rules file, if not beside it", static=True
    )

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
class Roles:
    name: Column | None
    constraints: list[Column]
    facts: list[Column]


def choose(
    by_name: dict[str, Column], options: TableOptions, entity: str, rules: pydial_rules.Rules | None
) -> Roles:
    """What is set comes first, then what PyDial's rules say, then what the columns look like."""
    given = {role: _picked(by_name, getattr(options, role)) for role in _COLUMN_LISTS}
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
        name = _name_among(free, entity)
    constraints = given["constraints"]
    if constraints is None and rules:
        stated = _picked(by_name, ",".join(map(slot_name, rules.constraints))) or []
        constraints = [column for column in stated if column in remaining(name)]
    elif constraints is None:
        constraints = list(filter(is_category, remaining(name)))
        if given["ranges"] is None:
            given["ranges"] = _amounts(remaining(name, *constraints), len(constraints), options)
        if not constraints and not given["ranges"]:
            constraints = _of_a_tiny_table(remaining(name))
        constraints = [c for c in constraints if c not in (given["ranges"] or ())]
        # A very wide table keeps some room for facts.
        constraints = constraints[: MAX_SLOTS * 4 // 5]
    constraints += [_as_ranges(by_name, column, options) for column in given["ranges"] or ()]
    if not constraints:
        raise UsageError(
            "no column has short values that repeat, for a user to search by; set constraints, or "
            "for pairs of texts set columns"
        )

    facts = given["facts"]
    if facts is None:
        facts = [column for column in remaining(name, *constraints) if not _is_key(column)]
        if rules:
            wanted = set(map(slot_name, [*rules.requestable, *rules.constraints]))
            facts = [column for column in remaining(name, *constraints) if column.name in wanted]
        facts = facts[: max(MAX_SLOTS - 1 - len(constraints), 0)]
    return Roles(name, constraints, facts)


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


def _amounts(free: list[Column], constraints: int, options: TableOptions) -> list[Column]:
    """The first columns of amounts, as many as a goal lacks constraints."""
    found: list[Column] = []
    for column in free:
        is_wanted = constraints + len(found) < CONSTRAINTS and len(column.counts) > _RANGES
        if is_wanted and _is_searchable(column) and _is_figure(column):
            with contextlib.suppress(UsageError):  # Such a column stays a plain fact.
                _binned(column, options.decimal)
                found.append(column)
    return found


def _of_a_tiny_table(free: list[Column]) -> list[Column]:
    sought = (c for c in free if len(c.cells) <= _TINY and _is_searchable(c))
    return sorted(sought, key=_is_figure)[:CONSTRAINTS]


def _name_among(columns: Sequence[Column], entity: str) -> Column | None:
    """The column that is headed as a name; or else short texts that seldom repeat; or a key."""
    filled = [column for column in columns if 2 * column.counts.total() > len(column.cells)]
    for word in (f"{entity}_name", *NAME_WORDS):
        for column in filled:
            if column.name == word:
                return column
    varied = [column for column in filled if 2 * len(column.counts) > len(column.cells)]
    for column in varied:
        first_word = column.name.partition("_")[0]
        if column.name.endswith(NAME_WORDS) or first_word in NAME_WORDS or column.name == entity:
            return column
    texts = [
        column
        for column in varied
        if _is_short(column, words=8, characters=60)
        and not (_FACT_NAMES.search(column.name) or _is_key(column) or _is_figure(column))
    ]
    most = max((len(column.counts) for column in texts), default=0)
    for column in texts:
        if len(column.counts) >= 0.8 * most and not is_category(column):
            return column
    return next((c for c in filled if _is_key(c) and c.name not in _INDEX), None)


def _is_key(column: Column) -> bool:
    """Whether it numbers the rows."""
    return (
        (column.name in _INDEX or bool(_ID.search(column.name)))
        and 2 * len(column.counts) > column.counts.total()
        and all(re.search(r"^\S*[\d/]\S*$", value) for value in _sample(column))
    )


def _is_figure(column: Column) -> bool:
    values = _sample(column)
    return sum(bool(_FIGURE.fullmatch(value)) for value in values) >= 0.8 * len(values)


def _is_searchable(column: Column) -> bool:
    """Whether a person could say its values, and many rows have one."""
    return (
        4 * column.counts.total() >= len(column.cells)
        and not (_FACT_NAMES.search(column.name) or _is_key(column))
        and _is_short(column, words=4, characters=30)
    )


def is_category(column: Column) -> bool:
    """Whether its values also repeat enough to search by. Figures have to repeat more."""
    filled = column.counts.total()
    if not _is_searchable(column) or len(column.counts) < 2:
        return False
    if _is_figure(column):
        return len(column.counts) <= max(min(0.75 * filled, 12), min(filled / 10, 100))
    return len(column.counts) <= max(min(0.75 * filled, 30), filled / 3)


def _is_short(column: Column, words: int, characters: int) -> bool:
    values = _sample(column)
    has_few_words = sum(len(value.split()) for value in values) <= words * len(values)
    return has_few_words and sum(map(len, values)) <= characters * len(values)


def _sample(column: Column) -> list[str]:
    return list(itertools.islice(column.counts, _SAMPLE))


def _as_ranges(by_name: dict[str, Column], amounts: Column, options: TableOptions) -> Column:
    if (name := _range_name(amounts)) in by_name:
        raise UsageError(f"there is a column {name!r} already")
    ranges = _binned(amounts, options.decimal)
    lost = [cell for cell, own in zip(amounts.cells, ranges.cells, strict=True) if cell and not own]
    if lost:
        cells = f"{len(lost):,} of the cells of {amounts.name!r}, such as {lost[0]!r},"
        warnings.warn(f"{cells} cannot be read as amounts, so lie in no range", stacklevel=1)
    return ranges


def _binned(column: Column, decimal: str) -> Column:
    """Ranges with about as many rows in each, named by their ends as the table writes them."""
    order = _in_order(column, decimal)
    total = sum(column.counts[value] for value in order)
    groups, before = collections.defaultdict(list), 0
    for value in order:
        count = column.counts[value]
        groups[int(_RANGES * (before + count / 2) / total)].append(value)
        before += count
    labels = {
        value: " to ".join(dict.fromkeys((group[0], group[-1])))
        for group in groups.values()
        for value in group
    }
    return Column(_range_name(column), [labels.get(value, "") for value in column.values])


def _range_name(column: Column) -> str:
    return f"{column.name}_range"


def _in_order(column: Column, decimal: str) -> list[str]:
    """The values that are amounts in the column's usual unit, from the least."""
    signed = {value: _SIGN_FIRST.sub(r"\2\1", meaning(value)) for value in column.counts}
    parts = {value: found for value, text in signed.items() if (found := _AMOUNT.fullmatch(text))}
    units = collections.Counter(found.group(1, 3) for found in parts.values())
    if len(units) > 1:
        first, second = ("".join(unit) or "none" for unit, _ in units.most_common(2))
        raise UsageError(f"column {column.name!r} mixes units ({first}, {second}), so has no order")
    if any(re.match(r"0\d", found[2]) for found in parts.values()):
        raise UsageError(f"column {column.name!r} has leading zeros, so holds codes, not amounts")

    orders = []
    for form, rewriting in _CONVENTIONS.values() if decimal == "auto" else [_CONVENTIONS[decimal]]:
        texts = {value: found[2] for value, found in parts.items() if form.fullmatch(found[2])}
        orders.append(sorted(texts, key=lambda v: (float(texts[v].translate(rewriting)), v)))
    order, *others = sorted(orders, key=len, reverse=True)
    if (
        not order
        or sum(map(column.counts.__getitem__, order)) < _LEAST_SHARE * column.counts.total()
    ):
        raise UsageError(f"column {column.name!r} does not hold amounts, so has no ranges")
    if any(len(other) == len(order) and other != order for other in others):
        doubted = next((v for v in order if re.search(r"[.,]\d{3}", v)), None)
        if doubted is None:
            raise UsageError(f"column {column.name!r} mixes decimal points and commas")
        raise UsageError(
            f"{doubted} in column {column.name!r} could be a fraction or thousands; "
            "set decimal=point or decimal=comma"
        )
    return order
