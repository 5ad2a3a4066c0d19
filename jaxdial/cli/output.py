"""Printing rows of results."""

import json
import math
from collections.abc import Sequence
from typing import Any

Row = dict[Any, Any]


def print_json(rows: Sequence[Row]) -> None:
    """A JSON list. JSON has no NaN, so an undefined figure is null."""
    plain = [{k: None if _is_nan(v) else v for k, v in row.items()} for row in rows]
    print(json.dumps(plain, indent=1))


def print_table(rows: Sequence[Row], columns: Sequence[str] = ()) -> None:
    """Aligned columns. A metric `m` and its `m_se` share one."""
    columns = columns or list({name: 0 for row in rows for name in row if not name.endswith("_se")})
    cells = [list(columns), *([_cell(row, name) for name in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for line in cells:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def _cell(row: Row, name: str) -> str:
    value, error = row.get(name), row.get(f"{name}_se")
    if value is None or (error is not None and _is_nan(value)):
        return "-"
    if error is None:
        return f"{value:,}" if type(value) is int and name != "seed" else str(value)
    digits = 0 if abs(value) >= 1000 else 2 if name in ("reward", "turns") or abs(value) > 1 else 3
    return f"{value:,.{digits}f}" + ("" if _is_nan(error) else f" +- {error:,.{digits}f}")


def _is_nan(value: Any) -> bool:
    return isinstance(value, float) and not math.isfinite(value)
