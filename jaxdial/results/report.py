"""A sweep as one HTML page that needs no other file, no network and no script."""

import base64
import importlib.resources
import io
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxdial.errors import UsageError
from jaxdial.evaluation import transcript
from jaxdial.results import format, statistics
from jaxdial.results.runs import (
    Run,
    by_setting,
    curve_table,
    metric_names,
    setting_names,
    shares_examples,
    short,
    units_in,
)

LINES = 8  # in one chart; further settings get further charts
SAMPLED = 4  # settings with samples, since each may need a program of its own
# What every report has held, and by which an earlier one is known.
MARKS = (b"<!doctype html>", " · jaxdial</title>".encode(), b"<h2>Learning curves</h2>")


def page(
    title: str,
    runs: Sequence[Run],
    stages: Mapping[str, Sequence[Run]],
    history: Sequence[dict[str, Any]],
    summary: pd.DataFrame | None = None,
    intervals: pd.DataFrame | None = None,
) -> str:
    """The two tables are those of `Results`, if any run has finished."""
    template = importlib.resources.files("jaxdial.results").joinpath("report.html")
    jinja = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    firsts, headline = [seeds[0] for seeds in by_setting(runs)], metric_names(runs)[:1]
    has_seeds = len(firsts) < len(runs)
    headed = {"": runs} | {f"Stage {name}": own for name, own in stages.items()}
    return jinja.from_string(template.read_text("utf-8")).render(
        title=title,
        runs=len(runs),
        finished=sum(bool(run.metrics) for run in runs),
        diverged=[run for run in runs if run.diverged],
        summary=summary is not None and format.table(summary.to_dict("records")),
        intervals=intervals is not None and has_seeds and _intervals(intervals, *headline),
        headline=headline,
        curves={heading: list(_charts(own)) for heading, own in headed.items()},
        samples=list(_samples([run for run in firsts if run.spent][:SAMPLED])),
        setting_count=len(firsts),
        **_settings(firsts),
        history=history,
    )


def _caption(run: Run) -> str:
    return ", ".join(
        f"{name} = {value}" for name, value in run.settings.items() if value is not None
    )


def _intervals(intervals: pd.DataFrame, metric: str) -> list[list[str]]:
    rows: list[Any] = intervals.drop(columns="tasks").to_dict("records")
    for row, name in itertools.product(rows, ("mean", "iqm")):
        value, low, high = (row.pop(name + end) for end in ("", "_low", "_high"))
        digits = format.digits_for(metric, value)
        interval = "" if np.isnan(low) else f" [{low:,.{digits}f}, {high:,.{digits}f}]"
        row[name.replace("iqm", "interquartile mean")] = f"{value:,.{digits}f}{interval}"
    return format.table(rows)


def _charts(runs: Sequence[Run]) -> Iterator[dict[str, str]]:
    table = curve_table(runs)
    if table.empty:
        return
    names, units = setting_names(runs), units_in(table, runs)
    shares = shares_examples(table, runs).to_numpy()
    setting = table.groupby(names, sort=False, dropna=False).ngroup() if names else 0 * table.run
    parts = [rows for _, rows in table.groupby(setting // LINES)]
    for metric, rows in itertools.product(metric_names(runs), parts):
        if metric not in rows or rows[metric].isna().all():
            continue
        points = rows.groupby([*names, *units], sort=False, dropna=False)
        curves = points.size().rename("seeds").reset_index()
        curves[[metric, "low", "high"]] = [
            _band(own, metric, shares[own.index]) for _, own in points
        ]
        figure = Figure(figsize=(5.2, 3.6), layout="constrained")
        varied = [name for name in names if table[name].nunique(dropna=False) > 1]
        format.learning_curves(curves, units, metric, varied, ax := figure.subplots())
        # The bands of two seeds are so wide that they would flatten the curves.
        if (span := curves[metric].max() - curves[metric].min()) > 0 and np.isfinite(span):
            low, high = ax.get_ylim()
            ax.set_ylim(
                max(low, curves[metric].min() - span), min(high, curves[metric].max() + span)
            )
        if legend := ax.get_legend():
            legend.set_in_layout(False)  # Long names must not squeeze the axes.
            legend.set(loc="upper left", bbox_to_anchor=(0, -0.18), frame_on=False)
            legend.set_alignment("left")
        image = io.BytesIO()
        extra = [legend] if legend else []
        figure.savefig(
            image,
            format="svg",
            bbox_inches="tight",
            bbox_extra_artists=[*ax.get_default_bbox_extra_artists(), *extra],
            metadata={"Date": None},
        )
        yield {"metric": metric, "svg": base64.b64encode(image.getvalue()).decode()}


def _band(rows: pd.DataFrame, metric: str, shares: np.ndarray) -> statistics.Estimate:
    """The mean of one point's seeds, with its 95% interval."""
    errors = rows[f"{metric}_se"].to_numpy(float) if f"{metric}_se" in rows else np.zeros(len(rows))
    sampling = statistics.Sampling.of(errors, shares)
    return statistics.mean(rows[metric].to_numpy(float)[None], sampling=sampling)


def _samples(runs: Sequence[Run]) -> Iterator[dict[str, Any]]:
    for run in runs:
        try:
            texts = [transcript(run.env, run.policy, episode=number) for number in range(2)]
            problem = None
        except UsageError as error:  # The tables stand without the data or the user's classes.
            texts, problem = [], str(error)
        yield {"caption": _caption(run), "run": run, "texts": texts, "problem": problem}


def _settings(runs: Sequence[Run]) -> dict[str, Any]:
    """The settings that all share, and a table of the rest."""
    names = dict.fromkeys(name for run in runs for name in run.description)
    values = {name: [str(short(r.description.get(name, "-"))) for r in runs] for name in names}
    common = {name: own[0] for name, own in values.items() if len(set(own)) == 1}
    rows = [
        {name: own[place] for name, own in values.items() if name not in common} | run.settings
        for place, run in enumerate(runs)
    ]
    return {"common": common, "varied": format.table(rows if len(runs) > 1 else [])}
