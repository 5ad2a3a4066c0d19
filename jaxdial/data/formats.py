"""A table from a file of any format that we read, told by its extension."""

from pathlib import Path
from typing import Any

from jaxdial.data import records, table, workbook
from jaxdial.data.table import WHOLE, Extent, Table
from jaxdial.errors import UsageError
from jaxdial.settings import setting

_UNREAD = (".xls", ".xlsb", ".ods", ".numbers", ".parquet", ".db", ".sqlite")


def delimiter_setting() -> Any:
    return setting("auto", "of a text table", choices=("auto", *table.DELIMITERS), static=True)


def sheet_setting() -> Any:
    return setting("", "of a workbook, if several hold a table", static=True)


def read(path: Path, delimiter: str = "auto", sheet: str = "", extent: Extent = WHOLE) -> Table:
    table.check_file(path)
    extension = path.suffix.lower()
    if extension in _UNREAD:
        raise UsageError(f"{path}: {extension} files cannot be read; save it as .xlsx or .csv")
    if extension in (".xlsx", ".xlsm"):
        return workbook.read(path, str(sheet), extent)
    if extension in (".json", ".jsonl", ".ndjson"):
        return records.read(path, extent)
    return table.read_table(path, delimiter, extent)
