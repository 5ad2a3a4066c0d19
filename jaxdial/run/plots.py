"""Learning curves, and speed against size."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure


def learning_curves(
    curves: pd.DataFrame, units: Sequence[str], metric: str, by: Sequence[str], ax: Axes
) -> None:
    """A line of `metric`, in a band from `low` to `high`, for each value of the columns `by`."""
    lines, labels = [], []
    for values, curve in (
        curves.groupby(list(by), sort=False, dropna=False) if by else [((), curves)]
    ):
        curve = curve.assign(spent=curve[list(units)].sum(axis=1)).sort_values("spent")
        (line,) = ax.plot(curve["spent"], curve[metric], marker="." if len(curve) == 1 else None)
        ax.fill_between(
            curve["spent"], curve["low"], curve["high"], color=line.get_color(), alpha=0.2, lw=0
        )
        lines.append(line)
        labels.append(", ".join(map(str, values)))
    ax.set(xlabel=f"training {' or '.join(units)}", ylabel=metric.replace("_", " "))
    spent = curves[list(units)].sum(axis=1)
    ax.set_xscale("log" if spent.max() > 100 * spent.min() else "linear")
    ax.grid(alpha=0.3)
    texts = [ax.xaxis.label, ax.yaxis.label]
    if by:
        legend = ax.legend(lines, labels, title=", ".join(by))
        texts += [legend.get_title(), *legend.get_texts()]
    for text in texts:
        text.set_parse_math(False)  # A dollar sign in a name is not TeX.


def scaling(rows: pd.DataFrame) -> Figure:
    """A panel for each benchmark and size that varies in it: medians, with the repeats' range."""
    panels = [
        (name, own, axis, other)
        for name, own in rows.groupby("benchmark", sort=False)
        for axis, other in (("batch", "width"), ("width", "batch"))
        if own[axis].nunique() > 1
    ]
    across = min(len(panels), 3)
    down = -(-len(panels) // across)
    figure = Figure(figsize=(4.5 * across, 3.5 * down), layout="constrained")
    for place, (name, own, axis, other) in enumerate(panels, 1):
        ax = figure.add_subplot(down, across, place)
        for size, line in own.groupby(other, dropna=False):
            spread = [line.per_second - line.slowest, line.fastest - line.per_second]
            ax.errorbar(line[axis], line.per_second, spread, marker="o", label=f"{other} {size:g}")
        ax.set(xscale="log", xlabel=axis, ylabel=f"{own.unit.iloc[0]} a second")
        ax.set_ylim(0, 1.1 * own.fastest.max())
        ax.set_xticks(own[axis].unique(), [f"{size:,.0f}" for size in own[axis].unique()])
        ax.minorticks_off()
        ax.set_title(str(name), parse_math=False)
        ax.grid(alpha=0.3)
        if own[other].nunique() > 1:
            ax.legend()
    return figure
