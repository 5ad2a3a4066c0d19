"""A sheet of an .xlsx workbook as a table, with each cell as the text that it stands for.

openpyxl knows the number formats and dates. But it opens neither strict nor minimal workbooks, and
its streaming reader hides merges and formulas, so ElementTree reads the markup.
"""

import bisect
import datetime
import functools
import itertools
import posixpath
import re
import string
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, fromstring, iterparse
from xml.parsers import expat

from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
from openpyxl.utils import column_index_from_string, range_boundaries
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel, from_ISO8601
from openpyxl.utils.escape import unescape

from jaxdial.errors import UsageError, unknown
from jaxdial.files import MAX_BYTES
from jaxdial.tables import table
from jaxdial.tables.table import TOP_ROWS, RowLimit, Table

_DAMAGE = (
    zipfile.BadZipFile, zlib.error, expat.error, LookupError, SyntaxError, ValueError, OSError,
    EOFError, RuntimeError,
)  # fmt: skip
_DIGIT_MASK = re.compile(r"0[0 -]*0")  # a number format that keeps leading zeros, as for postcodes
_SHARED = ("sharedStrings", "styles")  # parts, either of which a minimal workbook may lack
_is_date_format = functools.lru_cache(is_date_format)

Cells = dict[int, str]  # those of a row that are not empty, by column


def read(path: Path, sheet_name: str, limit: RowLimit) -> Table:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_BYTES:
                raise UsageError(
                    f"{path} unpacks to more than the limit of {MAX_BYTES // 2**20} MB; "
                    "save it as .csv"
                )
            book = _Book(archive)
            sheet = _Sheet(book, _chosen(path, book, sheet_name))
            most = limit.head or (limit.most and limit.most + TOP_ROWS + 1)
            rows = {}
            for line, cells in itertools.islice(sheet.rows(), most):
                table.check_width(path, len(cells))
                rows[line] = cells
            limit.check(path, len(rows))
            _unmerge(rows, sheet.merges())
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
    if all(len(cells) < 2 for cells in rows.values()):
        raise UsageError(f"{path}: sheet {sheet.title!r} holds no table of two columns or more")
    return table.of_cells(path, rows)


def _chosen(path: Path, book: "_Book", name: str) -> str:
    """The title of the sheet of that name, or else of the one visible sheet with a table."""
    if name:
        by_name = {title.strip().lower(): title for title in book.sheets}
        if name.strip().lower() not in by_name:
            raise unknown("sheet", name, book.sheets)
        return by_name[name.strip().lower()]
    titles = [title for title in book.visible if _Sheet(book, title).has_table()]
    if len(titles) > 1:
        raise UsageError(
            f"{path} has tables on several sheets ({', '.join(titles):.80}); set sheet"
        )
    if not titles:
        raise UsageError(f"{path} has no sheet with a table of two rows and two columns or more")
    return titles[0]


class _Book:
    """What the sheets share. Strict workbooks differ from the others only in their namespaces."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        self._names = {name.lower(): name for name in archive.namelist()}
        home = dict(self._links("").values()).get("officeDocument", "xl/workbook.xml")
        book, links = fromstring(archive.read(home)), self._links(home)
        self.namespace = space = book.tag.removesuffix("workbook")
        is_mac = any(
            own.get("date1904") in ("1", "true") for own in book.iter(f"{space}workbookPr")
        )
        self.epoch = MAC_EPOCH if is_mac else WINDOWS_EPOCH

        self.sheets, self.visible = {}, []  # the part of each title, and the titles not hidden
        for sheet in book.iter(f"{space}sheet"):
            attributes = {name.rpartition("}")[2]: value for name, value in sheet.items()}
            kind, part = links.get(attributes.get("id", ""), ("", ""))
            if kind == "worksheet":
                self.sheets[attributes["name"]] = part
                self.visible += [attributes["name"]] * (sheet.get("state", "visible") == "visible")

        usual = {kind: self._names.get(f"xl/{kind.lower()}.xml") for kind in _SHARED}
        texts, style_sheet = map((usual | dict(links.values())).get, _SHARED)
        self.texts = list(map(self.text, self.elements(texts, "si")))
        self.number_formats = {}  # by style
        for styles in self.elements(style_sheet, "styleSheet"):
            own = styles.iterfind(f"{space}numFmts/*")
            codes = BUILTIN_FORMATS | {int(f.attrib["numFmtId"]): f.get("formatCode") for f in own}
            for style, element in enumerate(styles.iterfind(f"{space}cellXfs/*")):
                self.number_formats[style] = codes.get(int(element.get("numFmtId", 0)))

    def elements(self, part: str | None, tag: str) -> Iterator[Element]:
        """Each is cleared once it has been used. A part that is absent has none."""
        if part is not None:
            with self.archive.open(part) as markup:
                tag = self.namespace + tag
                for element in (own for _, own in iterparse(markup) if own.tag == tag):
                    yield element
                    element.clear()

    def text(self, element: Element) -> str:
        """A text in several fonts is a run for each."""
        runs = (element, *element.findall(f"{self.namespace}r"))
        return _unescaped("".join(run.findtext(f"{self.namespace}t", "") for run in runs))

    def _links(self, part: str) -> dict[str, tuple[str, str]]:
        """The kind and the name of each existing part that this one refers to, by id."""
        folder, name = posixpath.split(part)
        listing, links = (
            self._names.get(posixpath.join(folder, "_rels", f"{name}.rels").lower()),
            {},
        )
        for link in fromstring(self.archive.read(listing)) if listing else ():
            target = posixpath.normpath(posixpath.join("/", folder, link.attrib["Target"]))
            if found := self._names.get(target.lstrip("/").lower()):
                links[link.attrib["Id"]] = link.attrib["Type"].rpartition("/")[2], found
        return links


class _Sheet:
    def __init__(self, book: _Book, title: str) -> None:
        self._book, self._part, self.title = book, book.sheets[title], title
        self._inline, self._value, self._formula = (book.namespace + t for t in ("is", "v", "f"))
        self.uncomputed = ""  # the first cell, of those read, that has a formula and no result

    def has_table(self) -> bool:
        top = (cells for _, cells in itertools.islice(self.rows(), 2 * TOP_ROWS) if len(cells) > 1)
        return len(list(itertools.islice(top, 2))) == 2

    def rows(self) -> Iterator[tuple[int, Cells]]:
        """Those that are not empty. A row or a cell that gives no place follows the last."""
        line = 0
        for row in self._book.elements(self._part, "row"):
            line, column, cells = int(float(row.get("r", line + 1))), 0, {}
            for cell in row:
                letters = cell.get("r", "").rstrip(string.digits)
                column = column_index_from_string(letters) if letters else column + 1
                if text := unicodedata.normalize("NFC", self._text(cell)).strip():
                    cells[column] = text
            if cells:
                yield line, cells

    def merges(self) -> list[str]:
        """Areas such as "D4:D5". They come after all the rows."""
        rows, mark, rest = self._book.archive.read(self._part).partition(b"mergeCell")
        areas: list[str] = []

        def note(tag: str, attributes: dict[str, str]) -> None:
            if tag.endswith(" mergeCell"):
                areas.append(attributes["ref"])

        if mark:
            parser = expat.ParserCreate(namespace_separator=" ")
            parser.Parse(rows)  # With no handler, this is several times as fast.
            parser.StartElementHandler = note
            parser.Parse(mark + rest, True)
        return areas

    def _text(self, cell: Element) -> str:
        if (inline := cell.find(self._inline)) is not None:
            return self._book.text(inline)
        kind, value = cell.get("t", "n"), cell.findtext(self._value)
        if not value:
            # A formula whose result is an empty text has the type "str".
            if kind != "str" and cell.find(self._formula) is not None:
                self.uncomputed = self.uncomputed or cell.get("r", "?")
            return ""
        match kind:
            case "s":
                return self._book.texts[int(value)]
            case "b":
                return "true" if int(value) else "false"
            case "d":
                return _date(from_ISO8601(value))
            case "n":
                number = int(value) if value.lstrip("+-").isdigit() else float(value)
                number_format = self._book.number_formats.get(int(cell.get("s") or 0))
                return _number(number, number_format or "General", self._book.epoch)
        return _unescaped(value)


def _unescaped(text: str) -> str:
    """Excel writes a carriage return as _x000D_, and some programs an emoji as two such halves."""
    if "_x" not in text:
        return text
    return unescape(text).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _number(value: float, number_format: str, epoch: datetime.datetime) -> str:
    if _is_date_format(number_format):
        try:
            return _date(from_excel(value, epoch, is_timedelta_format(number_format)))
        except (OverflowError, ValueError):
            return "#VALUE!"
    # The first section is for positive numbers. Colours, locales and padding show no digit.
    mask = re.sub(r'\[[^]]*\]|[_*].|[\\"]', "", number_format.partition(";")[0])
    if value % 1 == 0 and value >= 0 and _DIGIT_MASK.fullmatch(mask):
        digits = f"{value:.0f}".zfill(mask.count("0"))
        extra = len(digits) - mask.count("0")
        return digits[:extra] + mask.replace("0", "{}").format(*digits[extra:])
    if mask.endswith("0%"):
        return f"{100 * value:.15g}%"
    return str(value) if isinstance(value, int) else f"{value:.15g}"


def _date(value: object) -> str:
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ", "seconds").removesuffix(":00").removesuffix(" 00:00")
    if isinstance(value, datetime.time):
        return value.isoformat("seconds").removesuffix(":00")
    return str(value)


def _unmerge(rows: dict[int, Cells], areas: list[str]) -> None:
    """A cell that is merged down several rows belongs to each of them."""
    lines, merged = sorted(rows), set()
    for left, top, _, bottom in map(range_boundaries, dict.fromkeys(areas)):
        if value := rows.get(top, {}).get(left):
            for line in lines[bisect.bisect(lines, top) : bisect.bisect(lines, bottom)]:
                if (line, left) in merged:
                    raise ValueError("merged cells overlap")
                rows[line][left] = value
                merged.add((line, left))
