"""Rows of figures as people read them: as text, HTML, CSV and learning curves."""

import csv
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jinja2
import pandas as pd

from jaxdial.errors import plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Row = Mapping[Any, Any]
MOST_ROWS = 60  # that a notebook shows
_DASHES = ("-", "--", ":", "-.")  # for lines beyond the ten colours
# The class names keep MathJax from reading dollar signs as TeX.
_TEMPLATE = jinja2.Template(
    """<div class="tex2jax_ignore mathjax_ignore"><p>{{ caption }}</p>
{% if rows %}<table>
<thead><tr>{% for name in rows[0] %}<th>{{ name }}</th>{% endfor %}</tr></thead>
<tbody>{% for row in rows[1:] %}
<tr>{% for cell in row %}<td>{{ cell }}</td>{% endfor %}</tr>{% endfor %}
</tbody></table><p>± {{ note }}</p>{% endif %}
{% if hidden > 0 %}<p>{{ hidden }} more settings are in <code>summary()</code>.</p>{% endif %}
</div>""",
    autoescape=True,
)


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
    columns, rows = columns_of(rows), rounded(rows)
    return [columns, *([cell(row, n, "±") for n in columns] for row in rows)] if rows else []


def rounded(rows: Sequence[Row]) -> list[dict[Any, Any]]:
    """With the long numbers of each setting cut to three digits, or as many as tell them apart."""
    names = dict.fromkeys(name for row in rows for name in row)
    shorter: dict[Any, dict[float, Any]] = {}
    for name in (n for n in names if not n.endswith("_se") and f"{n}_se" not in names):
        column = [row.get(name) for row in rows]
        values = {x for x in column if isinstance(x, float) and math.isfinite(x)}
        # A column of whole numbers turns to floats when some of its rows have none.
        if any(map(is_undefined, column)) and all(x.is_integer() for x in values):
            shorter[name] = {x: int(x) for x in values}
            continue
        for digits in range(3, 18):
            # A discount of 0.99968 must not read as 1.
            shorter[name] = {x: _to_digits(x, digits) for x in values | {1.0}}
            if len(set(shorter[name].values())) == len(shorter[name]):
                break
    return [
        {n: shorter.get(n, {}).get(x, x) if isinstance(x, float) else x for n, x in row.items()}
        for row in rows
    ]


def _to_digits(value: float, digits: int) -> float:
    is_short = value.is_integer() or float(f"{value:.5g}") == value
    return float(value if is_short else f"{value:.{digits}g}")


def captions(settings: Sequence[Row], bare: bool = False) -> list[str]:
    """A line of text for each. If `bare` and all have every setting, only the values."""
    rows = [
        {name: text for name in row if (text := cell(row, name)) != "-" or row[name] == "-"}
        for row in rounded(settings)
    ]
    bare = bare and all(len(row) == len(given) for row, given in zip(rows, settings, strict=True))
    return [
        ", ".join(x if bare or n in ("name", "learner") else f"{n}={x}" for n, x in row.items())
        for row in rows
    ]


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
    is_large = metric in ("reward", "task_reward", "turns") or abs(value) > 1
    return 0 if abs(value) >= 1000 else 2 if is_large else 3


def is_undefined(value: Any) -> bool:
    return isinstance(value, float) and not math.isfinite(value)


def html(caption: str, rows: Sequence[Row]) -> str:
    """For a notebook."""
    shown = table(rows[:MOST_ROWS])
    hidden, note = len(rows) - MOST_ROWS, error_note(rows)
    return _TEMPLATE.render(caption=caption, rows=shown, hidden=hidden, note=note)


def as_csv(table: pd.DataFrame) -> str:
    """Text that a spreadsheet can open safely. A table with no rows gives none."""
    if table.empty:
        return ""
    texts = table.select_dtypes(exclude=["number", "bool"])
    table = table.assign(**{name: texts[name].map(_as_text) for name in texts})
    table = table.rename(columns=_as_text)
    return table.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")


def _as_text(cell: Any) -> Any:
    """Puts an apostrophe before text that a spreadsheet would take for a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell


def learning_curves(
    curves: pd.DataFrame, units: Sequence[str], metric: str, by: Sequence[str], ax: "Axes"
) -> None:
    """A line of `metric`, in a band from `low` to `high`, for each value of the columns `by`."""
    lines: list[Any] = []
    settings = []
    for values, curve in (
        curves.groupby(list(by), sort=False, dropna=False) if by else [((), curves)]
    ):
        curve = curve.assign(spent=curve[list(units)].sum(axis=1)).sort_values("spent")
        style = {"marker": "." if len(curve) == 1 else None, "ls": _DASHES[len(lines) // 10 % 4]}
        (line,) = ax.plot(curve["spent"], curve[metric], **style)  # type: ignore[arg-type]
        ax.fill_between(
            curve["spent"], curve["low"], curve["high"], color=line.get_color(), alpha=0.2, lw=0
        )
        # A setting without this metric keeps its colour, for charts that stand side by side.
        line.set_visible(curve[metric].notna().any())
        lines.append(line)
        settings.append(dict(zip(by, map(plain, values), strict=True)))
    ax.set(xlabel=f"training {' or '.join(units)}", ylabel=metric.replace("_", " "))
    spent = curves[list(units)].sum(axis=1)
    ax.set_xscale("log" if spent.max() > 100 * spent.min() else "linear")
    ax.grid(alpha=0.3)
    texts = [ax.xaxis.label, ax.yaxis.label]
    labelled = zip(lines, labels := captions(settings, bare=True), strict=True)
    if by and (shown := {line: label for line, label in labelled if line.get_visible()}):
        is_bare = len(by) == 1 or labels != captions(settings)
        title, size = ", ".join(by) * is_bare, "small" if len(shown) > 6 else None
        legend = ax.legend(shown.keys(), shown.values(), title=title, fontsize=size)
        texts += [legend.get_title(), *legend.get_texts()]
    for text in texts:
        text.set_parse_math(False)  # A dollar sign in a name is not TeX.
