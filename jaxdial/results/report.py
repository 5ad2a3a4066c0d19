"""A sweep as one HTML page that needs no other file, no network and no script."""

import base64
import importlib.resources
import io
import itertools
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from matplotlib import colors, style
from matplotlib.figure import Figure

from jaxdial.errors import UsageError
from jaxdial.evaluation import transcript
from jaxdial.results import format, statistics
from jaxdial.results.comparing import Comparison
from jaxdial.results.runs import (
    Run,
    by_setting,
    curve_table,
    grouped,
    metric_names,
    setting_names,
    shares_examples,
    short,
    units_in,
)

LINES = 8  # in one chart; further settings get further charts
WIDTH = 140  # characters of a table's row that a window of 1,200 pixels shows
_WIDEST_TEXT = 28  # characters; a longer cell wraps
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
    comparisons: Sequence[Comparison] = (),
) -> str:
    """The last three are those of `Results`, if any run has finished."""
    template = importlib.resources.files("jaxdial.results").joinpath("report.html")
    jinja = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    firsts, headline = [seeds[0] for seeds in by_setting(runs)], metric_names(runs)[:1]
    has_seeds = len(firsts) < len(runs)
    headed = {"": runs} | {f"Stage {name}": own for name, own in stages.items()}
    names, captions = setting_names(runs), _captions(firsts)
    with style.context("default"):  # The page's legends are in its colours.
        curves = {heading: list(_curves(own, captions)) for heading, own in headed.items()}
        is_compared = intervals is not None and 1 < len(intervals) <= format.MOST_ROWS
        ranking = is_compared and _ranking(intervals, names, headline[0])
    return jinja.from_string(template.read_text("utf-8")).render(
        title=title,
        runs=len(runs),
        finished=sum(bool(run.metrics) for run in runs),
        diverged=[run for run in runs if run.diverged],
        summary=summary is not None and _fitted(format.table(summary.to_dict("records")), names),
        intervals=intervals is not None
        and has_seeds
        and _fitted(_intervals(intervals, *headline), names),
        ranking=ranking,
        comparisons=_comparisons(comparisons, captions),
        headline=headline,
        curves=curves,
        samples=list(_samples([run for run in firsts if run.spent][:SAMPLED], captions)),
        setting_count=len(firsts),
        **_settings(firsts),
        history=history,
        widest_text=_WIDEST_TEXT,
    )


def _captions(runs: Sequence[Run]) -> dict[str, str]:
    """For each setting, by its `repr`, what tells it from the others."""
    names = [n for n in setting_names(runs) if len({repr(r.settings.get(n)) for r in runs}) > 1]
    texts = format.captions([{name: run.settings.get(name) for name in names} for run in runs])
    return {repr(run.settings): text for run, text in zip(runs, texts, strict=True)}


def _fitted(rows: list[list[str]], keys: Sequence[str]) -> list[list[list[str]]]:
    """Cuts a table into as many as fit the page. Each has the columns `keys`, and some others."""
    if not rows:
        return []
    widths = [min(max(map(len, column)), _WIDEST_TEXT) + 3 for column in zip(*rows, strict=True)]
    kept = [place for place, name in enumerate(rows[0]) if name in keys]
    room = WIDTH - sum(widths[place] for place in kept)
    if room < WIDTH / 2 and sum(widths) > WIDTH:  # The keys become one column, which wraps.
        texts = format.captions(
            [{rows[0][p]: row[p] for p in kept if row[p] != "-"} for row in rows[1:]]
        )
        others = [[cell for place, cell in enumerate(row) if place not in kept] for row in rows]
        merged = [[text, *row] for text, row in zip(["setting", *texts], others, strict=True)]
        return _fitted(merged, ["setting"])
    parts: list[list[int]] = [[]]
    for place in (place for place in range(len(widths)) if place not in kept):
        if sum(widths[each] for each in (*parts[-1], place)) > room:
            parts.append([])
        parts[-1].append(place)
    return [[[row[place] for place in kept + part] for row in rows] for part in parts]


def _estimate(estimate: Sequence[float] | None, digits: int, sign: str = "") -> str:
    if estimate is None:
        return "-"
    value, low, high = (f"{each:{sign}z,.{digits}f}" for each in estimate)
    return value if np.isnan(estimate[1]) else f"{value} [{low}, {high}]"


def _comparisons(
    comparisons: Sequence[Comparison], captions: Mapping[str, str]
) -> list[dict[str, Any]]:
    """A table for each baseline."""
    tables = []
    for baseline, own in grouped(comparisons, lambda each: repr(each.baseline.settings)).items():
        rows: dict[str, dict[str, str]] = {}
        for run, _, metric, difference, chance in own:
            row = rows.setdefault(repr(run.settings), {"setting": captions[repr(run.settings)]})
            digits = format.digits_for(metric, difference.value if difference else 0)
            row[f"{metric}: difference"] = _estimate(difference, digits, "+")
            row[f"{metric}: chance"] = _estimate(chance, 2)
        tables.append({"baseline": captions[baseline], "rows": format.table([*rows.values()])})
    return tables


def _ranking(intervals: Any, names: Sequence[str], metric: str) -> str:
    """A chart of each setting's final mean, with its interval."""
    varied = [name for name in names if intervals[name].nunique(dropna=False) > 1]
    labels = [
        textwrap.fill(text, 60) for text in format.captions(intervals[varied].to_dict("records"))
    ]
    lines = max(label.count("\n") for label in labels) + 1
    height = 0.7 + len(labels) * (0.1 + 0.18 * lines)
    ax = Figure(figsize=(9, height), layout="constrained").subplots()
    ax.hlines(places := range(len(labels)), intervals["mean_low"], intervals["mean_high"])
    ax.plot(intervals["mean"], places, "o")
    ax.set_yticks(places, labels, parse_math=False)
    ax.set_ylim(len(labels) - 0.5, -0.5)
    ax.set_xlabel(metric.replace("_", " "), parse_math=False)
    ax.grid(alpha=0.3)
    return _svg(ax.figure)


def _svg(figure: Any) -> str:
    figure.savefig(image := io.BytesIO(), format="svg", metadata={"Date": None})
    return base64.b64encode(image.getvalue()).decode()


def _intervals(intervals: pd.DataFrame, metric: str) -> list[list[str]]:
    rows: list[Any] = intervals.drop(columns="tasks").to_dict("records")
    for row, name in itertools.product(rows, ("mean", "iqm")):
        estimate = [row.pop(name + end) for end in ("", "_low", "_high")]
        text = _estimate(estimate, format.digits_for(metric, estimate[0]))
        row[name.replace("iqm", "interquartile mean")] = text
    return format.table(rows)


def _curves(runs: Sequence[Run], captions: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    """For every few settings: their legend, and the charts of their evaluations and training."""
    settings = by_setting(run for run in runs if run._progress.curve)
    for first in range(0, len(settings), LINES):
        part = settings[first : first + LINES]
        own = [run for seeds in part for run in seeds]
        table = curve_table(own)
        line = {run.index: place for place, seeds in enumerate(part) for run in seeds}
        trained = [n for run in own for n in run._progress.curve[0] if n.startswith("train_")]
        losses_first = sorted(dict.fromkeys(trained), key=lambda name: "loss" not in name)
        charts = {
            kind: [_chart(table, own, line, name) for name in names if _is_drawn(table, name)]
            for kind, names in {"Evaluation": metric_names(own), "Training": losses_first}.items()
        }
        texts = [captions[repr(seeds[0].settings)] for seeds in part]
        legend = [(colors.to_hex(f"C{place}"), text) for place, text in enumerate(texts) if text]
        yield {"legend": legend, "charts": charts}


def _is_drawn(table: pd.DataFrame, metric: str) -> bool:
    return metric in table and bool(np.isfinite(table[metric]).any())


def _chart(
    table: pd.DataFrame, runs: Sequence[Run], line: Mapping[int, int], metric: str
) -> dict[str, str]:
    """`line` gives each run's setting, by its index."""
    units, shares = units_in(table, runs), shares_examples(table, runs).to_numpy()
    keys = [table["run"].map(line), *(table[unit] for unit in units)]
    points = table.groupby(keys, dropna=False)
    curves = points.size().rename("seeds").reset_index()
    bands = [_band(own, metric, shares[own.index]) for _, own in points]
    curves[[metric, "low", "high"]] = np.where(np.isfinite(bands), bands, np.nan)
    ax = Figure(figsize=(4.4, 3), layout="constrained").subplots()
    format.learning_curves(curves, units, metric, ["run"], ax)
    if legend := ax.get_legend():  # The page has one for all charts.
        legend.remove()
    for band in ax.collections:  # Many wide bands would hide the lines.
        band.set_alpha(0.2 / len(ax.collections) ** 0.5)
    least, most = curves[metric].min(), curves[metric].max()
    if "loss" in metric and 0 < 100 * least < most:
        ax.set(yscale="log", ylim=(least / 2, most * 2))
    elif most > least:  # The bands of two seeds are so wide that they would flatten the curves.
        low, high = ax.get_ylim()
        ax.set_ylim(max(low, least - (most - least) / 4), min(high, most + (most - least) / 4))
    return {"metric": metric, "svg": _svg(ax.figure)}


def _band(rows: pd.DataFrame, metric: str, shares: np.ndarray) -> statistics.Estimate:
    """The mean of one point's seeds, with its 95% interval."""
    errors = rows[f"{metric}_se"].to_numpy(float) if f"{metric}_se" in rows else np.zeros(len(rows))
    sampling = statistics.Sampling.of(errors, shares)
    return statistics.mean(rows[metric].to_numpy(float)[None], sampling=sampling)


def _samples(runs: Sequence[Run], captions: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    for run in runs:
        try:
            texts = [transcript(run.env, run.policy, episode=number) for number in range(2)]
            problem = None
        except UsageError as error:  # The tables stand without the data or the user's classes.
            texts, problem = [], str(error)
        caption = captions[repr(run.settings)]
        yield {"caption": caption, "run": run, "texts": texts, "problem": problem}


def _settings(runs: Sequence[Run]) -> dict[str, Any]:
    """The settings that all share, and a table of the rest."""
    names = dict.fromkeys(name for run in runs for name in run.description)
    values = {name: [short(r.description.get(name)) for r in runs] for name in names}
    common = {name: str(own[0]) for name, own in values.items() if len(set(map(str, own))) == 1}
    rows = [
        run.settings
        | {name: own[place] for name, own in values.items() if name not in common}
        | run.settings
        for place, run in enumerate(runs)
    ]
    varied = format.table(rows if len(runs) > 1 else [])
    return {"common": common, "varied": _fitted(varied, setting_names(runs))}
