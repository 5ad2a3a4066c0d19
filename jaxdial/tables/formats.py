"""A table from a file of any format that we read, told by its extension."""

from pathlib import Path

from jaxdial import files
from jaxdial.errors import UsageError
from jaxdial.settings import setting
from jaxdial.tables import json_records, table
from jaxdial.tables.table import WHOLE, RowLimit, Table

_UNREAD = (".xls", ".xlsb", ".ods", ".numbers", ".parquet", ".db", ".sqlite")


def delimiter_setting() -> str:
    return setting(
        "auto",
        "what divides the cells of a text table",
        choices=("auto", *table.DELIMITERS),
        static=True,
    )


def sheet_setting() -> str:
    about = "the sheet of a workbook, or the key in JSON, if several hold a table"
    return setting("", about, static=True)


def encoding_setting() -> str:
    about = "the encoding of a text file, by any name that Python knows, such as cp1252"
    return setting("auto", about, static=True, formerly="auto")


def read(
    path: Path,
    delimiter: str = "auto",
    sheet: str = "",
    limit: RowLimit = WHOLE,
    encoding: str = "auto",
) -> Table:
    files.check_file(path)
    extension = path.suffix.lower()
    if extension in _UNREAD:
        raise UsageError(f"{path}: {extension} files cannot be read; save it as .xlsx or .csv")
    if extension in (".xlsx", ".xlsm"):
        from jaxdial.tables import xlsx  # openpyxl is slow to import.

        return xlsx.read(path, str(sheet), limit)
    if extension in (".json", ".jsonl", ".ndjson"):
        return json_records.read(path, files.read_text(path, encoding), str(sheet), limit)
    return table.read_table(path, delimiter, limit, encoding)
