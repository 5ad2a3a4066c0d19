"""A table from a file of any format that we read, told by its extension.

JSON is a list of objects, alone or inside an object, or one object a line.
"""

import json
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxdial import files
from jaxdial.errors import UsageError
from jaxdial.settings import setting
from jaxdial.tables import table
from jaxdial.tables.table import WHOLE, Row, RowLimit, Table

_UNREAD = (".xls", ".xlsb", ".ods", ".numbers", ".parquet", ".db", ".sqlite")
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")  # as where a text was cut within an emoji


def delimiter_setting() -> str:
    return setting(
        "auto",
        "what divides the cells of a text table",
        choices=("auto", *table.DELIMITERS),
        static=True,
    )


def sheet_setting() -> str:
    return setting("", "the sheet of a workbook, if several hold a table", static=True)


def read(path: Path, delimiter: str = "auto", sheet: str = "", limit: RowLimit = WHOLE) -> Table:
    files.check_file(path)
    extension = path.suffix.lower()
    if extension in _UNREAD:
        raise UsageError(f"{path}: {extension} files cannot be read; save it as .xlsx or .csv")
    if extension in (".xlsx", ".xlsm"):
        from jaxdial.tables import xlsx  # openpyxl is slow to import.

        return xlsx.read(path, str(sheet), limit)
    if extension in (".json", ".jsonl", ".ndjson"):
        return _read_json(path, limit)
    return table.read_table(path, delimiter, limit)


def _read_json(path: Path, limit: RowLimit) -> Table:
    text = files.read_text(path)
    if path.suffix.lower() == ".json":
        records = _records_in(path, parse(path, text))
    else:
        lines = [(n, line) for n, line in enumerate(text.split("\n")) if line.strip()]
        limit.check(path, len(lines))
        records = [parse(path, line, before) for before, line in lines[: limit.head]]
    limit.check(path, len(records))
    return tabulated(path, records[: limit.head])


def parse(path: Path, text: str, lines_before: int = 0) -> Any:
    """JSON whose numbers stay as they are written."""

    def without_repeats(items: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(items)) < len(items):
            keys = [key for key, _ in items]
            raise UsageError(f"{path}: an object has the key {max(keys, key=keys.count)!r} twice")
        return found

    try:
        return json.loads(
            text,
            parse_int=str,
            parse_float=str,
            parse_constant=lambda _: None,  # Python writes a missing number as NaN.
            object_pairs_hook=without_repeats,
        )
    except json.JSONDecodeError as error:
        line = lines_before + error.lineno
        hint = "; name a file of one record a line .jsonl" * (error.msg == "Extra data")
        raise UsageError(f"{path}: line {line} is not valid JSON ({error.msg}){hint}") from error


def tabulated(path: Path, records: Sequence[Any]) -> Table:
    """A column for each key of any record. A nested object gives a column for each of its keys."""
    places: dict[str, int] = {}
    rows = []
    for number, record in enumerate(records, 1):
        if not isinstance(record, Mapping):
            raise UsageError(f"{path}: record {number} is not an object, but {record!r:.40}")
        cells = [""] * len(places)
        for key, text in _flattened(record):
            place = places.setdefault(key.strip().lower(), len(places))
            if place == len(cells):
                cells.append("")
            if cells[place]:
                raise UsageError(f"{path}: record {number} has the key {key!r} twice")
            cells[place] = text
        if any(cells):
            rows.append(Row(number, tuple(cells)))
    if not rows:
        raise UsageError(f"{path} holds no records")
    return Table([], table.aligned([Row(0, tuple(places)), *rows]), has_header=True)


def _records_in(path: Path, found: Any) -> list[Any]:
    if isinstance(found, list):
        return found
    parts = found if isinstance(found, dict) else {}
    lists = [k for k, v in parts.items() if isinstance(v, list) and v and isinstance(v[0], dict)]
    if len(lists) > 1:
        raise UsageError(
            f"{path} holds several lists of records ({', '.join(lists):.80}); keep one"
        )
    if not lists and "informable" in parts:
        raise UsageError(f"{path} looks like PyDial's rules, whose name has to end in -rules.json")
    if not lists:
        raise UsageError(f'{path} holds no list of records, such as [{{"name": "Ritz", ...}}, ...]')
    return parts[lists[0]]


def _flattened(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}_")
        else:
            yield prefix + key, _text(value)


def _text(value: Any) -> str:
    if isinstance(value, str):
        whole = _HALF_CHARACTER.sub("\N{REPLACEMENT CHARACTER}", value)
        return unicodedata.normalize("NFC", whole).strip()
    if isinstance(value, list):
        return ", ".join(filter(None, map(_text, value)))
    return "" if value is None else json.dumps(value, ensure_ascii=False)
