"""A table from JSON: objects or lists, one for each row, in any of the usual wrappings."""

import collections
import json
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxdial.errors import UsageError, unknown
from jaxdial.tables import table
from jaxdial.tables.table import Listed, RowLimit, Table

MAX_DEPTH = 32  # of objects and lists within a record
_MOST_KEYS = 100  # of a nested object, past which they may be ids and not names of columns
_HEADERS = ("columns", "header", "headers", "fields")
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")  # as where a text was cut within an emoji

Place = tuple[str, ...]  # the keys that lead to a value


def read(path: Path, text: str, key: str, limit: RowLimit) -> Table:
    """`key` chooses among several lists of records."""
    if path.suffix.lower() == ".json" or re.match(r"\s*\[\s*\{", text):
        records = _records_in(path, parse(path, text), key)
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
            ((key, _),) = collections.Counter(key for key, _ in items).most_common(1)
            raise UsageError(f"{path}: an object has the key {key!r} twice")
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
    except RecursionError:
        raise _too_deep(path) from None


def tabulated(path: Path, records: Sequence[Any]) -> Table:
    """A column for each key of any object, or for each place in the lists."""
    are_lists = bool(records) and isinstance(records[0], list)
    for number, record in enumerate(records, 1):
        if not isinstance(record, list if are_lists else Mapping):
            kind = "a list" if are_lists else "an object"
            raise UsageError(f"{path}: record {number} is not {kind}, but {_text(record)!r:.40}")
    maps = _maps(path, records)
    columns: dict[str, int] = {}
    rows: dict[int, dict[int, str]] = {0: {}}
    for number, record in enumerate(records, 1):
        cells = dict(enumerate(map(_text, record), 1)) if are_lists else {}
        for key, text in () if are_lists else _flattened(record, (), maps):
            column = columns.setdefault(key.strip().lower(), len(columns) + 1)
            if cells.get(column):
                raise UsageError(f"{path}: record {number} has the key {key!r} twice")
            cells[column] = text
        table.check_width(path, len(columns))
        if any(cells.values()):
            rows[number] = cells
    if len(rows) == 1:
        raise UsageError(f"{path} holds no records")
    rows[0] = dict(enumerate(columns, 1))
    return table.of_cells(path, rows, has_header=not are_lists)


def _records_in(path: Path, found: Any, key: str) -> list[Any]:
    for _ in range(MAX_DEPTH):
        if isinstance(found, list):
            return found
        parts = found if isinstance(found, dict) else {}
        if "informable" in parts:
            raise UsageError(
                f"{path} looks like PyDial's rules, whose name must end in -rules.json"
            )
        if key and key in parts:
            found, key = parts[key], ""
        elif headed := _with_header(parts):
            return headed
        elif tables := [name for name, part in parts.items() if _is_table(part, (dict, list))]:
            if key:
                raise unknown("sheet", key, tables)
            if len(tables) > 1:
                raise UsageError(
                    f"{path} holds several lists of records ({', '.join(tables):.80}); set sheet"
                )
            found = parts[tables[0]]
        elif records := _by_column(parts) or _by_id(parts):
            return records
        elif len(inner := [part for part in parts.values() if isinstance(part, dict)]) == 1:
            found = inner[0]
        else:
            raise UsageError(f'{path} holds no list of records, such as [{{"name": "Ritz"}}, ...]')
    raise _too_deep(path)


def _is_table(part: Any, row: type | tuple[type, ...]) -> bool:
    return isinstance(part, list) and bool(part) and isinstance(part[0], row)


def _with_header(parts: dict[str, Any]) -> list[Any]:
    """Of {"columns": ["name", ...], "data": [[...], ...]}, as pandas and many services write."""
    headers = [parts[key] for key in _HEADERS if _is_table(parts.get(key), str)]
    tables = [part for part in parts.values() if _is_table(part, list)]
    return [*headers, *tables[0]] if len(headers) == len(tables) == 1 else []


def _by_column(parts: dict[str, Any]) -> list[Any]:
    """Of {"name": [...], ...}, or of {"name": {"0": ...}, ...} as pandas writes by default."""
    columns = [dict(enumerate(part)) if isinstance(part, list) else part for part in parts.values()]
    if len(columns) < 2 or not all(isinstance(column, dict) for column in columns):
        return []
    rows = columns[0].keys()
    if any(column.keys() != rows for column in columns) or not all(str(r).isdigit() for r in rows):
        return []
    return [dict(zip(parts, (column[row] for column in columns), strict=True)) for row in rows]


def _by_id(parts: dict[str, Any]) -> list[Any]:
    """Of {"h1": {"name": ...}, ...}. The keys become a column, unless the records repeat them."""
    if len(parts) < 2 or not all(isinstance(part, dict) for part in parts.values()):
        return []
    if all(key in part.values() for key, part in parts.items()):
        return list(parts.values())
    taken = {name.strip().lower() for part in parts.values() for name in part}
    column = next((name for name in ("id", "key") if name not in taken), "record_id")
    return [{column: key} | part for key, part in parts.items()]


def _maps(path: Path, records: Sequence[Any]) -> set[Place]:
    """The nested objects whose keys are data, as in {"ratings": {"user17": 5}}.

    Such an object has many keys over all the records, of which each record has few.
    """
    keys: dict[Place, set[str]] = collections.defaultdict(set)
    most: dict[Place, int] = collections.defaultdict(int)

    def visit(value: Any, place: Place | None, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise _too_deep(path)
        is_flattened = place is not None and isinstance(value, dict)
        if place and is_flattened:
            keys[place].update(value)
            most[place] = max(most[place], len(value))
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(part, dict | list):
                visit(part, (*(place or ()), str(key)) if is_flattened else None, depth + 1)

    for record in records:
        visit(record, (), 1)
    return {place for place in keys if len(keys[place]) > max(_MOST_KEYS, 4 * most[place])}


def _flattened(
    record: Mapping[str, Any], place: Place, maps: set[Place]
) -> Iterator[tuple[str, str]]:
    for key, value in record.items():
        if isinstance(value, dict) and (*place, key) not in maps:
            yield from _flattened(value, (*place, key), maps)
        else:
            yield "_".join((*place, key)) if place else key, _text(value)


def _text(value: Any) -> str:
    if isinstance(value, str):
        whole = _HALF_CHARACTER.sub("\N{REPLACEMENT CHARACTER}", value)
        return unicodedata.normalize("NFC", whole).strip()
    if isinstance(value, list):
        return Listed(", ".join(filter(None, map(_text, value))), items_of(value))
    return "" if value is None else _text(json.dumps(value, ensure_ascii=False))


def items_of(values: list[Any]) -> list[str]:
    """The texts of a list's values. An object stands for its name, if it has one."""
    return [_text(v.get("name", v) if isinstance(v, dict) else v) for v in values]


def _too_deep(path: Path) -> UsageError:
    return UsageError(f"{path} is nested deeper than the limit of {MAX_DEPTH} levels")
