"""A sheet of an .xlsx workbook as a table, with each cell as the text that it stands for."""

import contextlib
import datetime
import io
import itertools
import re
import unicodedata
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxdial import files
from jaxdial.errors import UsageError, unknown
from jaxdial.tables import table
from jaxdial.tables.table import TOP_ROWS, Row, RowLimit, Table

_MERGED = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
# A formula with no result beside it. One whose result is an empty text has the type "str".
_UNCOMPUTED = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f\b[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>'
)
_INLINE_TEXT = re.compile(rb't="inlineStr"><is><t>([^<]*)</t></is>')
_DIGIT_MASK = re.compile(r"0[0 -]*0")  # a number format that keeps leading zeros, as for postcodes


def read(path: Path, sheet_name: str, extent: RowLimit) -> Table:
    try:
        with _opened(path) as book:
            sheet = _chosen(path, book, sheet_name)
            # Streaming is several times as fast as loading, but hides merges and formulas.
            with sheet._get_source() as source:
                markup = source.read()
            if not extent.head:  # openpyxl takes twice as long over a text in its richer form.
                sheet._get_source = lambda: io.BytesIO(_INLINE_TEXT.sub(_as_value, markup))
            limit = extent.head or (extent.most and extent.most + TOP_ROWS + 1)
            rows = list(itertools.islice(_rows(sheet), limit))
            extent.check(path, len(rows))
    except (zipfile.BadZipFile, zlib.error, KeyError, SyntaxError, OSError) as error:
        raise UsageError(
            f"{path} is not an intact, unencrypted .xlsx workbook ({error})"
        ) from error
    if b"<f" in markup and (formula := _UNCOMPUTED.search(markup)):
        raise UsageError(
            f"{path}: cell {formula[1].decode()} is a formula that was never computed; "
            "open the workbook in a spreadsheet and save it"
        )
    rows = _unmerged(rows, [area.decode() for area in _MERGED.findall(markup)])
    first = next((number for number, row in enumerate(rows) if row.filled > 1), None)
    if first is None:
        raise UsageError(f"{path}: sheet {sheet.title!r} holds no table of two columns or more")
    return Table(rows[:first], table.aligned(rows[first:]))


def _as_value(text: re.Match[bytes]) -> bytes:
    return b't="str"><v>%b</v>' % text[1]


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        if sum(part.file_size for part in archive.infolist()) > files.MAX_BYTES:
            limit = files.MAX_BYTES // 2**20
            raise UsageError(
                f"{path} unpacks to more than the limit of {limit} MB; save it as .csv"
            )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles that it would not save
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)
        with contextlib.closing(book):
            yield book


def _chosen(path: Path, book: Any, name: str) -> Any:
    if name:
        by_name = {sheet.title.strip().lower(): sheet for sheet in book.worksheets}
        if name.strip().lower() not in by_name:
            raise unknown("sheet", name, [sheet.title for sheet in book.worksheets])
        return by_name[name.strip().lower()]
    shown = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    tables = [
        sheet
        for sheet in shown
        if sum(row.filled > 1 for row in itertools.islice(_rows(sheet), 2 * TOP_ROWS)) > 1
    ]
    if len(tables) > 1:
        titles = ", ".join(sheet.title for sheet in tables)
        raise UsageError(f"{path} has tables on several sheets ({titles:.80}); set sheet")
    if not tables:
        raise UsageError(f"{path} has no sheet with a table of two rows and two columns or more")
    return tables[0]


def _rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some programs write a wrong size, which would cut the table short.
    for line, cells in enumerate(sheet.iter_rows(), 1):
        if any(texts := tuple(map(_text, cells))):
            yield Row(line, texts)


def _text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value).strip()
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return _number(value, cell.number_format)
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ", "seconds").removesuffix(":00").removesuffix(" 00:00")
    if isinstance(value, datetime.time):
        return value.isoformat("seconds").removesuffix(":00")
    return str(value)


def _number(value: float, number_format: str) -> str:
    mask = number_format.replace("\\", "").replace('"', "")
    if value % 1 == 0 and value >= 0 and _DIGIT_MASK.fullmatch(mask):
        digits = f"{value:.0f}".zfill(mask.count("0"))
        extra = len(digits) - mask.count("0")
        return digits[:extra] + mask.replace("0", "{}").format(*digits[extra:])
    if number_format.endswith("0%"):
        return f"{100 * value:.15g}%"
    return str(value) if isinstance(value, int) else f"{value:.15g}"


def _unmerged(rows: list[Row], areas: list[str]) -> list[Row]:
    """A cell that is merged down several rows belongs to each of them."""
    from openpyxl.utils import range_boundaries

    by_line = {row.line: row.cells for row in rows}
    last = max(by_line, default=0)
    for left, top, _, bottom in map(range_boundaries, areas):
        value = "".join(by_line.get(top, ())[left - 1 : left])
        for line in range(top + 1, min(bottom, last) + 1):
            if cells := by_line.get(line):
                before = (*cells, *[""] * left)[: left - 1]
                by_line[line] = (*before, value, *cells[left:])
    return [Row(line, cells) for line, cells in by_line.items()]
