"""A column of amounts as a few ranges, since nobody searches for a price of exactly 89.99."""

import collections
import re
from collections.abc import Iterable

from jaxdial.data.columns import Column, meaning
from jaxdial.errors import UsageError

RANGES = 4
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
    return Column(name_for(column.name), [labels.get(value, "") for value in column.spoken])


def name_for(column: str) -> str:
    return f"{column}_range"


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
    if not order or _rows(column, order) < _LEAST_SHARE * column.counts.total():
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


def _rows(column: Column, values: Iterable[str]) -> int:
    return sum(column.counts[value] for value in values)
