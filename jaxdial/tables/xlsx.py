"""A sheet of an .xlsx workbook as a table, with each cell as the text that it stands for.

openpyxl reads the workbook's sheets, texts and styles. But its streaming reader hides merges and
formulas, and its full reader is several times as slow, so ElementTree reads the cells.
"""

import contextlib
import datetime
import functools
import itertools
import re
import string
import unicodedata
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, iterparse
from xml.parsers import expat

from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import is_date_format, is_timedelta_format
from openpyxl.utils import column_index_from_string, range_boundaries
from openpyxl.utils.datetime import from_excel, from_ISO8601
from openpyxl.xml.constants import SHEET_MAIN_NS

from jaxdial.errors import UsageError, unknown
from jaxdial.files import MAX_BYTES
from jaxdial.tables.table import TOP_ROWS, Row, RowLimit, Table, aligned

_ROW, _VALUE, _FORMULA, _INLINE, _RUN, _TEXT = (
    f"{{{SHEET_MAIN_NS}}}{tag}" for tag in ("row", "v", "f", "is", "r", "t")
)
_DAMAGE = (
    zipfile.BadZipFile, zlib.error, expat.error, LookupError, SyntaxError, ValueError, OSError,
)  # fmt: skip
_DIGIT_MASK = re.compile(r"0[0 -]*0")  # a number format that keeps leading zeros, as for postcodes
_is_date_format = functools.lru_cache(is_date_format)


def read(path: Path, sheet_name: str, limit: RowLimit) -> Table:
    try:
        with _opened(path) as book:
            sheet = _Sheet(book, _chosen(path, book, sheet_name))
            most = limit.head or (limit.most and limit.most + TOP_ROWS + 1)
            rows = list(itertools.islice(sheet.rows(), most))
            limit.check(path, len(rows))
            rows = _unmerged(rows, sheet.merges())
    except UsageError:
        raise
    except _DAMAGE as error:
        cause = str(error).partition("\n")[0]
        raise UsageError(
            f"{path} is not an intact, unencrypted .xlsx workbook ({cause})"
        ) from error
    if sheet.uncomputed:
        raise UsageError(
            f"{path}: cell {sheet.uncomputed} is a formula that was never computed; "
            "open the workbook in a spreadsheet and save it"
        )
    first = next((number for number, row in enumerate(rows) if row.filled > 1), None)
    if first is None:
        raise UsageError(f"{path}: sheet {sheet.title!r} holds no table of two columns or more")
    return Table(rows[:first], aligned(rows[first:]))


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[ExcelReader]:
    book = ExcelReader(path, read_only=True)
    with book.archive, warnings.catch_warnings():
        if sum(part.file_size for part in book.archive.infolist()) > MAX_BYTES:
            limit = MAX_BYTES // 2**20
            raise UsageError(
                f"{path} unpacks to more than the limit of {limit} MB; save it as .csv"
            )
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles that it would not save
        book.read()
        yield book


def _chosen(path: Path, book: ExcelReader, name: str) -> str:
    """The title of the sheet of that name, or else of the one visible sheet with a table."""
    sheets = book.wb.worksheets
    if name:
        by_name = {sheet.title.strip().lower(): sheet.title for sheet in sheets}
        if name.strip().lower() not in by_name:
            raise unknown("sheet", name, [sheet.title for sheet in sheets])
        return by_name[name.strip().lower()]
    shown = (sheet.title for sheet in sheets if sheet.sheet_state == "visible")
    titles = [title for title in shown if _Sheet(book, title).has_table()]
    if len(titles) > 1:
        raise UsageError(
            f"{path} has tables on several sheets ({', '.join(titles):.80}); set sheet"
        )
    if not titles:
        raise UsageError(f"{path} has no sheet with a table of two rows and two columns or more")
    return titles[0]


class _Sheet:
    def __init__(self, book: ExcelReader, title: str) -> None:
        self._book, self.title = book, title
        self._part = next(rel.target for own, rel in book.parser.find_sheets() if own.name == title)
        self._number_format = functools.cache(
            lambda style: ReadOnlyCell(book.wb[title], 1, 1, None, style_id=style).number_format
        )
        self.uncomputed = ""  # the first cell, of those read, that has a formula and no result

    def has_table(self) -> bool:
        return sum(row.filled > 1 for row in itertools.islice(self.rows(), 2 * TOP_ROWS)) > 1

    def rows(self) -> Iterator[Row]:
        """Those that are not empty. A row or a cell that gives no place follows the last."""
        line = 0
        with self._book.archive.open(self._part) as markup:
            for row in (element for _, element in iterparse(markup) if element.tag == _ROW):
                line, column, texts = int(float(row.get("r", line + 1))), 0, {}
                for cell in row:
                    letters = cell.get("r", "").rstrip(string.digits)
                    column = column_index_from_string(letters) if letters else column + 1
                    texts[column] = unicodedata.normalize("NFC", self._text(cell)).strip()
                row.clear()
                if any(texts.values()):
                    yield Row(line, tuple(texts.get(n, "") for n in range(1, max(texts) + 1)))

    def merges(self) -> list[str]:
        """Areas such as "D4:D5". They come after all the rows."""
        rows, mark, rest = self._book.archive.read(self._part).partition(b"mergeCell")
        areas: list[str] = []

        def note(tag: str, attributes: dict[str, str]) -> None:
            if tag == f"{SHEET_MAIN_NS} mergeCell":
                areas.append(attributes["ref"])

        if mark:
            parser = expat.ParserCreate(namespace_separator=" ")
            parser.Parse(rows)  # With no handler, this is several times as fast.
            parser.StartElementHandler = note
            parser.Parse(mark + rest, True)
        return areas

    def _text(self, cell: Element) -> str:
        if (inline := cell.find(_INLINE)) is not None:
            text = inline.findtext(_TEXT, "")
            for run in inline.findall(_RUN):  # of a text in several fonts
                text += run.findtext(_TEXT, "")
            return text
        kind, value = cell.get("t", "n"), cell.findtext(_VALUE)
        if not value:
            # A formula whose result is an empty text has the type "str".
            if kind != "str" and cell.find(_FORMULA) is not None:
                self.uncomputed = self.uncomputed or cell.get("r", "?")
            return ""
        match kind:
            case "s":
                return self._book.shared_strings[int(value)]
            case "b":
                return "true" if int(value) else "false"
            case "d":
                return _date(from_ISO8601(value))
            case "n":
                number = int(value) if value.lstrip("+-").isdigit() else float(value)
                number_format = self._number_format(int(cell.get("s") or 0))
                return _number(number, number_format, self._book.wb.epoch)
        return value


def _number(value: float, number_format: str, epoch: datetime.datetime) -> str:
    if _is_date_format(number_format):
        try:
            return _date(from_excel(value, epoch, is_timedelta_format(number_format)))
        except (OverflowError, ValueError):
            return "#VALUE!"
    mask = number_format.replace("\\", "").replace('"', "")
    if value % 1 == 0 and value >= 0 and _DIGIT_MASK.fullmatch(mask):
        digits = f"{value:.0f}".zfill(mask.count("0"))
        extra = len(digits) - mask.count("0")
        return digits[:extra] + mask.replace("0", "{}").format(*digits[extra:])
    if number_format.endswith("0%"):
        return f"{100 * value:.15g}%"
    return str(value) if isinstance(value, int) else f"{value:.15g}"


def _date(value: object) -> str:
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ", "seconds").removesuffix(":00").removesuffix(" 00:00")
    if isinstance(value, datetime.time):
        return value.isoformat("seconds").removesuffix(":00")
    return str(value)


def _unmerged(rows: list[Row], areas: list[str]) -> list[Row]:
    """A cell that is merged down several rows belongs to each of them."""
    by_line = {row.line: row.cells for row in rows}
    last = max(by_line, default=0)
    for left, top, _, bottom in map(range_boundaries, areas):
        value = "".join(by_line.get(top, ())[left - 1 : left])
        for line in range(top + 1, min(bottom, last) + 1):
            if cells := by_line.get(line):
                before = (*cells, *[""] * left)[: left - 1]
                by_line[line] = (*before, value, *cells[left:])
    return [Row(line, cells) for line, cells in by_line.items()]
