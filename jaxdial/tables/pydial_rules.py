"""A domain as PyDial keeps it: `NAME-rules.json`, and the SQLite database `NAME-dbase.db`."""

import contextlib
import dataclasses
import sqlite3
from pathlib import Path
from typing import Any

from jaxdial import files
from jaxdial.errors import UsageError
from jaxdial.tables import formats, table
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


def read(path: Path, database: str, limit: RowLimit) -> tuple[Rules, Table]:
    """`database` is the path to one, or empty for that beside the rules."""
    rules, stem = _rules(path), path.name[: -len(_ENDING)]
    file = Path(database).expanduser() if database else path.with_name(f"{stem}-dbase.db")
    if not database and not file.is_file():
        raise UsageError(f"{path} needs its database {file.name} beside it; or set database")
    files.check_file(file)
    try:
        rows = records_of(file.read_bytes(), stem, limit)
    except sqlite3.Error as error:
        raise UsageError(f"{file} cannot be read as an SQLite database: {error}") from error
    return rules, formats.tabulated(file, rows)


def records_of(database: bytes, name: str, limit: RowLimit = table.WHOLE) -> list[dict[str, Any]]:
    """The rows of the table of that name, or else of the only table."""
    if not database:
        raise sqlite3.DatabaseError("it is empty")
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        connection.deserialize(database)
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


def _rules(path: Path) -> Rules:
    found = formats.parse(path, files.read_text(path))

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
