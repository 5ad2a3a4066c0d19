"""A table as rows of strings, and how delimited text is read into one. No cell is converted."""

import collections
import csv
import dataclasses
import io
import itertools
import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Self

from jaxdial.errors import UsageError
from jaxdial.files import read_text

TOP_ROWS = 20  # in which titles and a header may lie
DELIMITERS = {"tab": "\t", "comma": ",", "semicolon": ";", "bar": "|"}
MAX_COLUMNS, MAX_CELLS = 1_000, 50_000_000  # Empty columns do not count, but empty cells do.
MAY_DROP = 0.1  # the share of a file's rows that may be left out with only a warning
_FEW = 3  # rows, which are never much


class Listed(str):
    """The text of a cell that its file gave as a list."""

    items: Sequence[str]

    def __new__(cls, text: str, items: Sequence[str]) -> Self:
        cell = super().__new__(cls, text)
        cell.items = items
        return cell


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
    numbers: Sequence[int]  # of its columns in the file, from 1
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


def check_width(path: Path, columns: int, rows: int = 1) -> None:
    if columns > MAX_COLUMNS:
        raise UsageError(f"{path} has more than the limit of {MAX_COLUMNS:,} columns")
    if columns * rows > MAX_CELLS:
        raise UsageError(f"{path} has more than the limit of {MAX_CELLS:,} cells")


def is_much(count: int, rows: int, share: float) -> bool:
    """Whether so many of a file's `rows` are too many to leave out with only a warning."""
    return count > max(_FEW, share * rows)


def left_out(address: object, rows: Sequence[Row], why: str) -> None:
    """Tells the user of rows that are not used."""
    if rows:
        count = f"{len(rows):,} row{'s' * (len(rows) > 1)}"
        lines = ", ".join(str(row.line) for row in rows[:5]) + ", ..." * (len(rows) > 5)
        warnings.warn(f"{address}: left out {count} {why} (line {lines})", stacklevel=1)


def read_table(
    path: Path, delimiter: str = "auto", limit: RowLimit = WHOLE, encoding: str = "auto"
) -> Table:
    """The rows of a table, less blank rows, empty columns and spaces around cells.

    `delimiter` is a name in `DELIMITERS`. With "auto" it is the one that gives rows of one width.
    """
    text = read_text(path, encoding)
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
    full = [row.cells for row in rows if len(row.cells) >= width]
    shorter = collections.defaultdict(list)
    for row in rows:
        shorter[len(row.cells)].append(row.cells)
    while width > 2 and not any(cells[width - 1] for cells in full):
        width -= 1  # Some programs end each row but the header with a delimiter.
        full += shorter[width]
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
    titles, rows = rows[:first], rows[first:]
    used = {n for row in rows for n in itertools.compress(range(1, width + 1), row.cells)}
    numbers = _in_use(path, used, len(rows))
    for place, row in enumerate(rows):
        if not len(row.cells) == len(used) == width:
            cells = (row.cells[n - 1] if n <= len(row.cells) else "" for n in numbers)
            rows[place] = Row(row.line, tuple(cells))
    return Table(titles, rows, numbers)


def of_cells(path: Path, rows: Mapping[int, Mapping[int, str]], has_header: bool = False) -> Table:
    """The table of these cells, by line and column. Rows of one cell at its top are titles."""
    filled = {line: [n for n in cells if cells[n]] for line, cells in rows.items()}
    lines = [line for line in rows if filled[line]]
    first = 0 if has_header else next((n for n, at in enumerate(lines) if filled[at][1:]), 0)
    titles = [Row(line, (rows[line][filled[line][0]],)) for line in lines[:first]]
    numbers = _in_use(path, {n for line in lines[first:] for n in filled[line]}, len(lines))
    gaps = itertools.repeat("")
    body = [Row(line, tuple(map(rows[line].get, numbers, gaps))) for line in lines[first:]]
    return Table(titles, body, numbers, has_header)


def _in_use(path: Path, columns: Collection[int], rows: int) -> list[int]:
    check_width(path, len(columns), rows)
    return sorted(columns)
