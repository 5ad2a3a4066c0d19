"""A table as rows of strings, and how delimited text is read into one. No cell is converted."""

import collections
import csv
import dataclasses
import io
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

from jaxdial.errors import UsageError
from jaxdial.files import read_text

TOP_ROWS = 20  # in which titles and a header may lie
DELIMITERS = {"tab": "\t", "comma": ",", "semicolon": ";", "bar": "|"}


@dataclasses.dataclass(frozen=True, slots=True)
class Row:
    line: int  # of the file or sheet, or the number of a record; from 1
    cells: tuple[str, ...]

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")


@dataclasses.dataclass(frozen=True)
class Table:
    titles: list[Row]  # narrower rows above the table
    rows: list[Row]  # of equal width; the first is the header, if there is one
    has_header: bool = False  # for certain, as the format has names of its own


@dataclasses.dataclass(frozen=True)
class RowLimit:
    """How much of a table to read."""

    head: int | None = None  # rows after which to stop
    most: int | None = None  # rows past which to refuse

    def check(self, path: Path, rows: int) -> None:
        if self.most is not None and rows > self.most + TOP_ROWS:
            raise too_long(path, self.most)


WHOLE = RowLimit()


def too_long(path: Path, most: int) -> UsageError:
    return UsageError(f"{path} has more than the limit of {most:,} rows")


def left_out(address: object, rows: Sequence[Row], why: str) -> None:
    """Tells the user of rows that are not used."""
    if rows:
        count = f"{len(rows):,} row{'s' * (len(rows) > 1)}"
        lines = ", ".join(str(row.line) for row in rows[:5]) + ", ..." * (len(rows) > 5)
        warnings.warn(f"{address}: left out {count} {why} (line {lines})", stacklevel=1)


def read_table(path: Path, delimiter: str = "auto", limit: RowLimit = WHOLE) -> Table:
    """The rows of a table, less blank rows, empty columns and spaces around cells.

    `delimiter` is a name in `DELIMITERS`. With "auto" it is the one that gives rows of one width.
    """
    text = read_text(path)
    if not text.strip():
        raise UsageError(f"{path} is empty")
    if limit.most is not None and text.count("\n") > limit.most:  # Parsing takes far longer.
        limit.check(path, len(re.findall(r"(?m)^[^\w\n]*\w", text)))
    names = list(DELIMITERS) if delimiter == "auto" else [delimiter]
    parses = {name: _parse(text, DELIMITERS[name], limit.head) for name in names}
    fits = {name: _fit(rows) for name, (rows, _) in parses.items()}
    best = [name for name in names if fits[name] == max(fits.values())]
    rows, fault = parses[best[0]]
    if not fits[best[0]]:
        fault = fault or next((fault for _, fault in parses.values() if fault), None)
        cause = fault or f"no {' or '.join(names)} divides most of its rows into columns"
        raise UsageError(f"{path}: {cause}")
    if len(best) > 1 and best[0] != "tab":  # A tab is hardly ever part of a cell.
        raise UsageError(f"{path} could be divided at each {' or '.join(best)}; set delimiter")
    if fault:
        raise UsageError(f"{path}: {fault}")
    return _rectangular(path, rows, best[0])


def _parse(text: str, delimiter: str, head: int | None) -> tuple[list[Row], str | None]:
    """The rows up to any broken quotation, and what is wrong with that."""
    if delimiter not in text:
        return [], None
    rows, fault = _rows(text, head, delimiter=delimiter, skipinitialspace=True)
    if fault:  # The csv module allows stray spaces before a quoted cell, but not after one.
        tidy = re.sub(rf'(?m)" +(?={re.escape(delimiter)}|$)', '"', text)
        rows, fault = _rows(tidy, head, delimiter=delimiter, skipinitialspace=True)
    # Many programs write tab-separated text without quoting, so that a quote is a plain character.
    if delimiter == "\t" and (fault or any("\t" in cell for row in rows for cell in row.cells)):
        return _rows(text, head, delimiter=delimiter, quoting=csv.QUOTE_NONE)
    return rows, fault


def _rows(text: str, head: int | None, **dialect: object) -> tuple[list[Row], str | None]:
    reader = csv.reader(io.StringIO(text), strict=True, **dialect)  # type: ignore[arg-type]
    rows, line = [], 1
    try:
        for cells in reader:
            if any(stripped := tuple(map(str.strip, cells))):
                rows.append(Row(line, stripped))
            if len(rows) == head:
                break
            line = reader.line_num + 1
    except csv.Error as error:
        return rows, f"line {line} has a broken quotation or too long a cell ({error})"
    return rows, None


def _widths(rows: list[Row]) -> collections.Counter[int]:
    return collections.Counter(len(row.cells) for row in rows if len(row.cells) > 1)


def _fit(rows: list[Row]) -> int:
    """The rows of the commonest width; none, if a delimiter is only here and there in the text."""
    widths = _widths(rows)
    return max(widths.values(), default=0) if 2 * widths.total() > len(rows) else 0


def _rectangular(path: Path, rows: list[Row], delimiter: str) -> Table:
    width = _widths(rows).most_common(1)[0][0]
    while width > 2 and not any(row.cells[width - 1] for row in rows if len(row.cells) >= width):
        width -= 1  # Some programs end each row but the header with a delimiter.
    # Notes on an export may be in several cells, but fewer than the table has.
    wide = (n for n, row in enumerate(rows) if row.filled > 1 and len(row.cells) >= width)
    first = next(wide, 0)
    for row in rows[first:]:
        if any(row.cells[width:]) or (len(row.cells) < width and row.filled > 1):
            fix = f"a cell that holds a {delimiter} needs double quotes around it"
            if len(row.cells) < width:
                fix = f"an empty cell needs its {delimiter} too"
            raise UsageError(
                f"{path}: line {row.line} has {len(row.cells)} cells where most have {width}; {fix}"
            )
    return Table(rows[:first], aligned(rows[first:]))


def aligned(rows: list[Row]) -> list[Row]:
    """The rows at one width, without the columns that are empty."""
    width = max(len(row.cells) for row in rows)
    padded = [row.cells + ("",) * (width - len(row.cells)) for row in rows]
    used = [column for column in range(width) if any(cells[column] for cells in padded)]
    if len(used) < width:
        padded = [tuple(cells[column] for column in used) for cells in padded]
    return [Row(row.line, cells) for row, cells in zip(rows, padded, strict=True)]
