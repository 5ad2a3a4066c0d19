"""Which rows below a header are entities: not totals or notes, and each with a name."""

import dataclasses
import itertools
import math
import re
from collections.abc import Sequence
from pathlib import Path

from jaxdial.errors import UsageError
from jaxdial.tables import ranges
from jaxdial.tables.header import Column
from jaxdial.tables.table import MAY_DROP, Row, is_much, left_out

_LABEL = re.compile(
    r"(?:(?:grand |sub)?totals?|summe|sum|gesamt|合计|总计|合計|(average|avg\.?|mean))( \w+)?:?"
)
_FIGURE = re.compile(r"\W*\d[\d\W]*\D{0,4}")


def without_notes(path: Path, rows: list[Row]) -> list[Row]:
    """Less the totals, and less headings and footnotes, which are a few rows of a single cell."""
    totals = _totals(rows)
    left_out(path, totals, "of totals")
    lines = {row.line for row in totals}
    rows = [row for row in rows if row.line not in lines]
    notes = [row for row in rows if row.filled == 1 and len(row.cells) > 2]
    if is_much(len(notes), len(rows), share=1 / 3):
        return rows
    left_out(path, notes, "with a single cell")
    return [row for row in rows if row.filled > 1] if notes else rows


def _totals(rows: list[Row]) -> list[Row]:
    """Rows of a label and figures. A place may be called Total, so there has to be more to it.

    Either the figures add up, or the label is a bare word and the columns of words are left empty.
    """
    labels = {row.line: label for row in rows if (label := _label(row))}
    if not labels:
        return []
    others = [row for row in rows if row.line not in labels]
    whole, columns = _sums(others), range(len(rows[0].cells))
    worded = [n for n in columns if any(r.cells[n] and not _is_figure(r.cells[n]) for r in others)]
    totals, section = [], []
    for row in rows:
        if not (label := labels.get(row.line)):
            section.append(row)
            continue
        is_bare = not label[2] and any(not row.cells[column] for column in worded)
        if is_bare or any(_adds_up(row, sums, bool(label[1])) for sums in (whole, _sums(section))):
            totals.append(row)
        section = []
    return totals


def _label(row: Row) -> re.Match[str] | None:
    label = _LABEL.fullmatch(next(filter(None, row.cells)).lower())
    return label if label and all(map(_is_figure, list(filter(None, row.cells))[1:])) else None


def _is_figure(cell: str) -> bool:
    return bool(_FIGURE.fullmatch(cell))


def _sums(rows: list[Row]) -> list[tuple[float, int]]:
    """For each column, the sum of its amounts and how many they are."""
    columns = zip(*(row.cells for row in rows), strict=True)
    amounts = ([n for n in map(ranges.number, cells) if n is not None] for cells in columns)
    return [(sum(own), len(own)) for own in amounts]


def _adds_up(row: Row, sums: list[tuple[float, int]], is_mean: bool) -> bool:
    """Whether all its figures are means, or half of them sums, to within their rounding."""
    fits = [
        count > 1 and math.isclose(figure, total / count if is_mean else total, rel_tol=0.015)
        for figure, (total, count) in zip(map(ranges.number, row.cells), sums, strict=False)
        if figure is not None
    ]
    return bool(fits) and (all(fits) if is_mean else 2 * sum(fits) >= len(fits))


def named(columns: list[Column], name: Column, rule: str, entity: str) -> list[Column]:
    """The columns once the rows that have no `name` are dealt with, by the setting `nameless`."""
    gaps = [not cell for cell in name.cells]
    if not any(gaps) or rule == "drop":
        return columns
    if rule == "number":
        cells = [cell or f"{entity} {number}" for number, cell in enumerate(name.cells, 1)]
        return [dataclasses.replace(c, cells=cells) if c is name else c for c in columns]
    handles = [column for column in columns if _is_handle(column.cells, gaps)]
    if rule == "above" or handles:
        return [
            dataclasses.replace(c, cells=_continued(c.cells, gaps), is_handle=c in handles)
            for c in columns
        ]
    if is_much(sum(gaps), len(gaps), MAY_DROP):
        raise UsageError(
            f"{sum(gaps):,} of its {len(gaps):,} rows have no {name.name}; set nameless=above if "
            "they continue the row above, nameless=number to number them, or nameless=drop"
        )
    return columns


def _is_handle(cells: Sequence[str], gaps: Sequence[bool]) -> bool:
    """Whether each named row has a value of its own, which the nameless rows below it repeat."""
    repeats = [False, *(cell == above for above, cell in itertools.pairwise(cells))]
    return repeats == gaps and all(cells) and len(set(cells)) == gaps.count(False) > 1


def _continued(cells: Sequence[str], gaps: Sequence[bool]) -> Sequence[str]:
    """A column that only named rows fill holds for the rows below them too."""
    if any(itertools.compress(cells, gaps)):
        return cells
    filled = list(cells)
    for place in itertools.compress(range(1, len(cells)), gaps[1:]):
        filled[place] = filled[place - 1]
    return filled
