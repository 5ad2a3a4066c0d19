"""Columns of amounts or times as a few ranges, since nobody searches for a price of 89.99."""

import collections
import re
import unicodedata
import warnings

from jaxdial.errors import UsageError
from jaxdial.tables.header import Column

RANGES = 4
_LEAST_SHARE = 0.8  # of the filled cells that are amounts; the rest are in no range
_MOST_EXACT = 12  # values of a measure, such as a screen's size, that people still name exactly
_AMOUNT = re.compile(r"([$€£¥₹]?) ?([-+]?\d(?:[\d.,' ]*\d)?(?:e[-+]?\d+)?) ?(\D{0,8})")
_WHOLE = re.compile(r"-?\d+")
_SIGN_FIRST = re.compile(r"^([-+])([$€£¥₹])")
_TIME = re.compile(r"(\d\d?)(?=:| ?[ap]\.?m)(?::(\d\d))?(?::(\d\d))? ?(?:([ap])\.?m\.?)?")
_DATE = re.compile(r"\d{4}-\d\d-\d\d([ t]\d\d:\d\d(:\d\d)?)?")
_MONEY = re.compile(r"[$€£¥₹元円]|(?<![a-z])(pounds?|euros?|dollars?|usd|eur|gbp|chf|kr)\b")
_PRICE_NAMES = re.compile(r"price|preis|prix|precio|价格|(^|_)(cost|fare|fee|rent|salary)s?($|_)")
# By decimal mark: the form of a number, and how to rewrite it for Python.
_CONVENTIONS = {
    name: (
        re.compile(rf"[-+]?(\d+|[1-9]\d{{0,2}}([{group}' ]\d{{3}})+)([{mark}]\d+)?(e[-+]?\d+)?"),
        str.maketrans({group: None, "'": None, " ": None, mark: "."}),
    )
    for name, mark, group in (("point", ".", ","), ("comma", ",", "."))
}


def name_of(column: Column) -> str:
    return f"{column.name}_range"


def of(column: Column, decimal: str) -> Column:
    """Ranges with about as many rows in each, named by their ends as the table writes them."""
    order = _in_order(column, decimal)
    total = sum(column.counts[value] for value in order)
    groups, before = collections.defaultdict(list), 0
    for value in order:
        count = column.counts[value]
        groups[int(RANGES * (before + count / 2) / total)].append(value)
        before += count
    labels = {
        value: " to ".join(dict.fromkeys((group[0], group[-1])))
        for group in groups.values()
        for value in group
    }
    if lost := [
        c for c, v in zip(column.cells, column.values, strict=True) if v and v not in labels
    ]:
        cells = f"{len(lost):,} of the cells of {column.name!r}, such as {lost[0]!r},"
        warnings.warn(f"{cells} cannot be read as amounts, so lie in no range", stacklevel=1)
    return Column(name_of(column), [labels.get(value, "") for value in column.values])


def has_order(column: Column, decimal: str) -> bool:
    """Whether it has more amounts or times than ranges. Dates have ranges only on request."""
    if len(column.counts) <= RANGES or column.separator or _mostly(column, _DATE):
        return False
    try:
        return bool(_in_order(column, decimal))
    except UsageError:
        return False


def holds_times(column: Column) -> bool:
    return _mostly(column, _TIME)


def holds_money(column: Column) -> bool:
    """Told by a currency, or by the header. Prices from 1 to 5 are grades, though."""
    values = column.sample
    if not _mostly(column, _AMOUNT) or all(re.fullmatch(r"\d", value) for value in values):
        return False
    has_currency = 2 * sum(bool(_MONEY.search(value)) for value in values) > len(values)
    has_cents = all(re.fullmatch(r"[1-9]\d*[.,]\d\d", cell) for cell in column.cells if cell)
    return has_currency or has_cents or bool(_PRICE_NAMES.search(column.name))


def is_too_fine(column: Column) -> bool:
    """Whether nobody would search by its exact values, as they do by a year or a count."""
    is_measure = len(column.counts) > _MOST_EXACT and not _mostly(column, _WHOLE)
    return is_measure or holds_money(column)


def number(text: str) -> float | None:
    """The amount in a cell, with a decimal point if that is possible."""
    if found := _amount(text):
        for form, rewriting in _CONVENTIONS.values():
            if form.fullmatch(found[2]):
                return float(found[2].translate(rewriting))
    return None


def _amount(text: str) -> re.Match[str] | None:
    plain = unicodedata.normalize("NFKC", text).removesuffix(".")
    return _AMOUNT.fullmatch(_SIGN_FIRST.sub(r"\2\1", plain))


def _mostly(column: Column, form: re.Pattern[str]) -> bool:
    matches = sum(bool(form.fullmatch(value)) for value in column.sample)
    return matches >= _LEAST_SHARE * len(column.sample) > 0


def _in_order(column: Column, decimal: str) -> list[str]:
    """The values that are times, dates or amounts in the column's usual unit, from the least."""
    if holds_times(column):
        times = {value: found for value in column.counts if (found := _TIME.fullmatch(value))}
        return sorted(times, key=lambda value: (_on_the_clock(*times[value].groups()), value))
    if _mostly(column, _DATE):
        return sorted(filter(_DATE.fullmatch, column.counts))
    parts = {value: found for value in column.counts if (found := _amount(value))}
    units = collections.Counter(
        found[1] + re.sub(r"(?<=\w{3})s$", "", found[3]) for found in parts.values()
    )
    if len(units) > 1:
        first, second = (unit or "none" for unit, _ in units.most_common(2))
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


def _on_the_clock(hour: str, minute: str, second: str, half: str) -> tuple[int, int, int]:
    hours = int(hour) % 12 + 12 * (half == "p") if half else int(hour)
    return hours, int(minute or 0), int(second or 0)
