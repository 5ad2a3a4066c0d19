"""Learning curves."""

from collections.abc import Sequence

import pandas as pd
from matplotlib import pyplot as plt
from matplotlib.axes import Axes


def learning_curves(
    curves: pd.DataFrame, units: Sequence[str], metric: str, by: Sequence[str], ax: Axes | None
) -> Axes:
    """A line of `metric` with its error band for each value of the columns `by`."""
    ax = ax or plt.subplots(figsize=(6.4, 4), layout="constrained")[1]
    lines, labels = [], []
    for values, curve in (
        curves.groupby(list(by), sort=False, dropna=False) if by else [((), curves)]
    ):
        curve = curve.assign(spent=curve[list(units)].sum(axis=1)).sort_values("spent")
        mean, error = curve[metric], curve[f"{metric}_se"]
        (line,) = ax.plot(curve["spent"], mean, marker="." if len(curve) == 1 else None)
        ax.fill_between(
            curve["spent"], mean - error, mean + error, color=line.get_color(), alpha=0.2, lw=0
        )
        lines.append(line)
        labels.append(", ".join(map(str, values)))
    ax.set(xlabel=f"training {' or '.join(units)}", ylabel=metric.replace("_", " "))
    spent = curves[list(units)].sum(axis=1)
    ax.set_xscale("log" if spent.max() > 100 * spent.min() else "linear")
    ax.grid(alpha=0.3)
    if by:
        for text in ax.legend(lines, labels, title=", ".join(by)).get_texts():
            text.set_parse_math(False)  # A dollar sign in a name is not TeX.
    return ax
