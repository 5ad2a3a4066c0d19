"""Figures as people read them, in the terminal and in reports."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

Row = Mapping[Any, Any]


def error_note(rows: Sequence[Row], examples: str = "examples") -> str:
    """What the errors in rows of a summary cover."""
    several = {row.get("seeds", 1) > 1 for row in rows}
    if True not in several:
        return f"one standard error over {examples}"
    alone = f" ({examples} alone where there is one seed)" if False in several else ""
    return f"one standard error over seeds and {examples}{alone}"


def columns_of(rows: Sequence[Row]) -> list[str]:
    """A metric `m` and its `m_se` share a column. `diverged` has one only if some run did."""
    names = dict.fromkeys(name for row in rows for name in row if not name.endswith("_se"))
    return [name for name in names if name != "diverged" or any(row.get(name) for row in rows)]


def table(rows: Sequence[Row]) -> list[list[str]]:
    """The header, then the rows."""
    columns = columns_of(rows)
    return [columns, *([cell(row, n, "±") for n in columns] for row in rows)] if rows else []


def cell(row: Row, name: str, plus_minus: str = "+-") -> str:
    value, error = row.get(name), row.get(f"{name}_se")
    if value is None or is_undefined(value):
        return "-"
    if error is None:
        # A column of counts turns to floats when some of its rows have none.
        is_count = type(value) is int or (type(value) is float and value > 999 and value % 1 == 0)
        return f"{value:,.0f}" if is_count and name != "seed" else str(value)
    digits = digits_for(name, value)
    return f"{value:,.{digits}f}" + (
        "" if is_undefined(error) else f" {plus_minus} {error:,.{digits}f}"
    )


def digits_for(metric: str, value: float) -> int:
    return 0 if abs(value) >= 1000 else 2 if metric in ("reward", "turns") or abs(value) > 1 else 3


def is_undefined(value: Any) -> bool:
    return isinstance(value, float) and not math.isfinite(value)
