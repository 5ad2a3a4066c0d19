"""The columns of a table of entities: where the header is, and which cells mean the same."""

import collections
import dataclasses
import functools
import itertools
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from jaxdial.errors import UsageError
from jaxdial.tables.table import TOP_ROWS, Listed, Row, Table, left_out

NAME_WORDS = (
    "name", "title", "nom", "nombre", "nome", "naam", "titel", "titre", "bezeichnung",
    "名称", "名稱", "名字", "姓名", "名前", "이름", "название",
)  # fmt: skip
# Cells that never hold a value: PyDial's two marks, a spreadsheet's errors, and what other
# programs write for a gap.
_NO_VALUE = (
    "", "n/a", "not available", "dontcare",
    "#n/a", "#value!", "#ref!", "#div/0!", "#name?", "#num!", "#null!",
    "n.a.", "(blank)", "<na>", "\\n",
)  # fmt: skip
_NO_FIGURE = ("na", "nan", "null")  # Among words, these may be North America or a bread.
_GAP_MARKS = "?.-\N{EN DASH}\N{EM DASH}\N{MINUS SIGN}\N{FULLWIDTH QUESTION MARK}"
# Units that differ only in case: bits and bytes, and milli and mega.
_CASED_UNIT = re.compile(r"\d ?([kKMGT]i?[bB](?:ps|/s)?|[mM](?:Wh?|V|Pa|Hz|J))\b")
_INVISIBLE = re.compile("[\x00-\x08\x0e-\x1b\u00ad\u200b\u2060\ufeff]")
_WHOLE = re.compile(r"-?\d+\.00?")  # Programs write 3 as 3.0 in a column with gaps.
_NUMBER = re.compile(r"[-+]?\d[\d.,]*")
# An amount, a date or a time.
FIGURE = re.compile(r"[$€£¥₹]? ?[-+]?\d[\d .,:/'-]*(e[-+]?\d+)?\D{0,8}")
_SAMPLED_ROWS, SAMPLE = 500, 1_000


@dataclasses.dataclass(frozen=True, eq=False)
class Column:
    name: str
    cells: Sequence[str]  # as written, but tidy; empty where there is no value
    number: int = 0  # in the file, from 1
    gaps: Collection[str] = _NO_VALUE  # what else means no value, in lower case
    parts: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)  # of JSON's lists
    multiline: Mapping[str, str] = dataclasses.field(default_factory=dict)  # before `tidy`
    separator: str = ""  # between the values of a cell, once it is known to hold several
    is_handle: bool = False  # It only says which rows belong together.

    @functools.cached_property
    def values(self) -> Sequence[str]:
        """The cells as values to search by, with one spelling for each."""
        if self.separator:
            return self.cells
        return list(map(spellings(self.cells).__getitem__, self.cells))

    @functools.cached_property
    def counts(self) -> collections.Counter[str]:
        """How many rows have each value."""
        return collections.Counter(self.singly(self.values))

    @functools.cached_property
    def sample(self) -> list[str]:
        """Enough of its different values to tell what they look like."""
        return list(itertools.islice(self.counts, SAMPLE))

    def singly(self, cells: Iterable[str]) -> Iterator[str]:
        """The values in these of its cells."""
        if self.separator:
            cells = (value for cell in cells for value in cell.split(self.separator))
        return filter(None, cells)


def tidy(text: str) -> str:
    return " ".join(_INVISIBLE.sub("", text).split())


def is_gap(text: str, gaps: Collection[str]) -> bool:
    return text.lower() in gaps or not text.strip(_GAP_MARKS)


def meaning(text: str) -> str:
    """What the spellings of a value share. Letter case and width and a last full stop differ."""
    plain = unicodedata.normalize("NFKC", text).casefold()
    plain = plain.removesuffix(".") or plain
    return plain.partition(".")[0] if _is_whole(plain) else plain


def spellings(texts: Iterable[str]) -> dict[str, str]:
    """For each text, the shortest of those that mean the same, in lower case.

    Units keep their capitals if those tell them apart, as in 100 Mb and 100 MB.
    """
    meanings = {text: meaning(text) for text in set(texts)}
    units = set(_CASED_UNIT.findall("\n".join(meanings)))
    cased = {u for u in units if any(o.lower() == u.lower() and o[1:] != u[1:] for o in units)}
    cased |= {u for u in units if u[0] in "mM" and u[0].swapcase() + u[1:] in units}
    chosen: dict[str, str] = {}
    for text, key in meanings.items():
        own = key if _is_whole(text) else text.lower()
        if cased and (found := _CASED_UNIT.search(text)) and found[1] in cased:
            own = text[: found.start(1)].lower() + found[1] + text[found.end() :].lower()
            key = meanings[text] = f"{key}\n{found[1]}"
        other = chosen.setdefault(key, own)
        if (len(own), own) < (len(other), other):
            chosen[key] = own
    return {text: chosen[key] for text, key in meanings.items()}


def slot_name(header: str) -> str:
    """A column's name as it is shown and set. It has no commas, which divide a setting's names."""
    return re.sub(r"[\s,]+", "_", unicodedata.normalize("NFKC", tidy(header)).lower())


def split(path: Path, found: Table, header_line: int) -> tuple[list[str], list[Row]]:
    """The names of the columns, and the rows below them."""
    place = 0 if found.has_header else _find_header(path, found.rows, header_line)
    header, body = found.rows[place], found.rows[place + 1 :]
    left_out(path, [*found.titles, *found.rows[:place]], "above the header")
    names = [slot_name(cell) or f"column_{number}" for number, cell in enumerate(header.cells, 1)]
    for name, count in collections.Counter(names).items():
        if count > 1:
            raise UsageError(f"{path} has {count} columns named {name!r}; rename one")

    return names, [row for row in body if not _is_same(row, header)]  # Listings repeat a header.


def columns_of(
    names: Sequence[str], numbers: Sequence[int], rows: list[Row], missing: Iterable[str]
) -> list[Column]:
    gaps = {*_NO_VALUE, *(tidy(mark).lower() for mark in missing)}
    columns, every = [], zip(*(row.cells for row in rows), strict=True)
    for name, number, cells in zip(names, numbers, every, strict=True):
        texts = {cell: tidy(cell) for cell in set(cells)}
        signs = {"-"} - gaps if "+" in texts else ()  # Beside a plus, a minus is a value.
        texts |= {c: "" for c, text in texts.items() if is_gap(text, gaps) and text not in signs}
        if blanks := [cell for cell, text in texts.items() if text.lower() in _NO_FIGURE]:
            others = set(texts.values()) - {"", *map(texts.__getitem__, blanks)}
            if others and all(map(FIGURE.fullmatch, others)):
                texts |= dict.fromkeys(blanks, "")
        parts = {texts[cell]: cell.items for cell in texts if isinstance(cell, Listed)}
        multiline = {text: cell for cell, text in texts.items() if "\n" in cell}
        tidied = list(map(texts.__getitem__, cells))
        columns.append(Column(name, tidied, number, gaps, parts, multiline))
    return columns


def has_name_word(row: Row) -> bool:
    return any(slot_name(cell) in NAME_WORDS for cell in row.cells)


def _find_header(path: Path, rows: list[Row], line: int) -> int:
    """The header's place among the rows: the fullest at the top that does not look like data."""
    if line:
        for place, row in enumerate(rows):
            if row.line == line:
                return place
        raise UsageError(f"header_line={line}, but that line of {path} is not a row of the table")
    top = [row for row in rows[:TOP_ROWS] if 2 * row.filled > len(row.cells)] or rows[:1]

    def is_data(row: Row) -> bool:  # Of many columns, one may be named after a value.
        return any(map(_NUMBER.fullmatch, row.cells)) or 8 * _recurring(row, rows) > row.filled

    for place, row in enumerate(top):
        # A city may be called Nome, and a book Title.
        is_outranked = is_data(row) and any(above.filled >= row.filled for above in top[:place])
        if has_name_word(row) and 2 * _recurring(row, rows) < row.filled and not is_outranked:
            return rows.index(row)

    fullest = max(top, key=lambda row: (not is_data(row), row.filled))
    earlier = top[: top.index(fullest)]
    if is_data(fullest) or any(is_data(row) and row.filled >= fullest.filled for row in earlier):
        raise UsageError(
            f"{path}: line {top[0].line} ({', '.join(top[0].cells):.50}) looks like data, not "
            f"names of columns; add a header, or set header_line={top[0].line} if it is one; "
            "for pairs of texts, set columns=1,2"
        )
    # Above a header, a row that is mostly filled may be the true one, with a name left out.
    for row in earlier:
        is_set_apart = rows[rows.index(row) + 1].line > row.line + 1
        if not is_set_apart and not is_data(row):
            raise UsageError(
                f"{path}: the header could be line {row.line} or {fullest.line}; set header_line"
            )
    return rows.index(fullest)


def _recurring(row: Row, rows: list[Row]) -> int:
    """How many of a row's cells are also in other rows."""
    others = [other.cells for other in rows[:_SAMPLED_ROWS] if not _is_same(other, row)]
    columns = zip(row.cells, *others, strict=True)
    return sum(bool(cell) and cell in rest for cell, *rest in columns)


def _is_same(row: Row, other: Row) -> bool:
    return all(a.lower() == b.lower() for a, b in zip(row.cells, other.cells, strict=True))


def _is_whole(text: str) -> bool:
    return text.endswith("0") and bool(_WHOLE.fullmatch(text))
