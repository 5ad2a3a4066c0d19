"""A domain as PyDial keeps it: `NAME-rules.json`, and the SQLite database `NAME-dbase.db`."""

import contextlib
import dataclasses
import sqlite3
import tempfile
from pathlib import Path
from typing import Any

from jaxdial import files
from jaxdial.errors import UsageError
from jaxdial.tables import json_records, table
from jaxdial.tables.table import RowLimit, Table

_ENDING = "-rules.json"


@dataclasses.dataclass(frozen=True)
class Rules:
    entity: str
    constraints: list[str]
    requestable: list[str]
    values: dict[str, list[str]]  # that a user may want, whether or not a row has them


def is_one(path: Path) -> bool:
    return path.name.lower().endswith(_ENDING)


def read(path: Path, database: str, limit: RowLimit, encoding: str) -> tuple[Rules, Table]:
    """`database` is the path to one, or empty for that beside the rules."""
    rules, stem = _rules(path, encoding), path.name[: -len(_ENDING)]
    file = Path(database).expanduser() if database else path.with_name(f"{stem}-dbase.db")
    if not database and not file.is_file():
        raise UsageError(f"{path} needs its database {file.name} beside it; or set database")
    files.check_file(file)
    log = Path(f"{file.resolve()}-wal")
    try:
        rows = records_of(
            file.read_bytes(), stem, limit, log.read_bytes() if log.is_file() else b""
        )
    except sqlite3.Error as error:
        raise UsageError(f"{file} cannot be read as an SQLite database: {error}") from error
    return rules, json_records.tabulated(file, rows)


def records_of(
    database: bytes, name: str, limit: RowLimit = table.WHOLE, log: bytes = b""
) -> list[dict[str, Any]]:
    """The rows of the table of that name, or else of the only table.

    `log` is the write-ahead log, which holds the latest changes. SQLite writes beside a database
    that has one, even to read it, so it is given a copy.
    """
    if not database:
        raise sqlite3.DatabaseError("it is empty")
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        Path(folder, "copy").write_bytes(database)
        Path(folder, "copy-wal").write_bytes(log)
        connection = stack.enter_context(contextlib.closing(sqlite3.connect(Path(folder, "copy"))))
        listing = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite_%'"
        tables = [found for (found,) in connection.execute(listing)]
        tables = [found for found in tables if found.lower() == name.lower()] or tables
        if len(tables) != 1:
            raise sqlite3.DatabaseError(f"it has {len(tables)} tables, and none is named {name}")
        quoted = '"{}"'.format(tables[0].replace('"', '""'))
        limit.check(Path(name), connection.execute(f"SELECT count(*) FROM {quoted}").fetchone()[0])
        cursor = connection.execute(f"SELECT * FROM {quoted}")
        # Pictures and the like are nothing that a dialogue could tell.
        names = [column[0] for column in cursor.description]
        return [
            {n: cell for n, cell in zip(names, row, strict=True) if not isinstance(cell, bytes)}
            for row in cursor
        ]


def _rules(path: Path, encoding: str) -> Rules:
    found = json_records.parse(path, files.read_text(path, encoding))

    def part(owner: Any, name: str, kind: type) -> Any:
        value = owner.get(name) if isinstance(owner, dict) else None
        items = value if isinstance(value, list) else []
        if not isinstance(value, kind) or not all(isinstance(item, str) for item in items):
            wanted = "an object" if kind is dict else "a list of texts"
            raise UsageError(f"{path} is not a PyDial rules file: {name!r} has to be {wanted}")
        return value

    constraints = part(found, "system_requestable", list)
    informable = part(found, "informable", dict)
    return Rules(
        entity=str(found.get("type") or ""),
        constraints=constraints,
        requestable=part(found, "requestable", list),
        values={slot: part(informable, slot, list) for slot in constraints if slot in informable},
    )
