"""What a sweep gives back: runs, tables and plots."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd

from jaxdial import files as exports
from jaxdial.core import Learner, Policy
from jaxdial.errors import UsageError, unknown
from jaxdial.files import local_path
from jaxdial.results import compare, format, statistics
from jaxdial.storage.checkpoint import Progress

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Names = str | Sequence[str]
# A corpus has one test split for all seeds, and a negotiation one set of held-out scenarios.
_HELD_OUT = ("env.texts", "env.corpus")


@dataclasses.dataclass
class Run:
    """One seed of one setting."""

    index: int
    settings: dict[str, Any]  # the swept ones, and "name" for a named learner
    seed: int
    description: dict[str, Any] = dataclasses.field(repr=False)  # of every setting, as plain data
    unit: str
    stages: dict[str, "Run"] = dataclasses.field(repr=False)  # the earlier ones, by name
    _units_per_update: int = dataclasses.field(repr=False)
    _progress: Progress = dataclasses.field(repr=False)
    _get_learner: Callable[[], Learner] = dataclasses.field(repr=False)
    _get_policy: Callable[[], Policy] = dataclasses.field(repr=False)
    _get_env: Callable[[], Any] = dataclasses.field(repr=False)
    code: str = dataclasses.field(default="", repr=False)  # a digest of the user's own code in it
    started: bool = dataclasses.field(default=False, repr=False)  # from the weights of `start`
    _rescored: bool = dataclasses.field(default=False, repr=False)

    @property
    def env(self) -> Any:
        """The task that it was trained on."""
        return self._get_env()

    @property
    def learner(self) -> Learner:
        return self._get_learner()

    @functools.cached_property
    def policy(self) -> Policy:
        return jax.device_put(self._get_policy())

    @property
    def metrics(self) -> dict[str, float]:
        """The final evaluation. Empty if the run was stopped before its end."""
        return dict(self._progress.final)

    @property
    def diverged(self) -> bool:
        """Whether its weights or training metrics stopped being finite, in any stage."""
        return any(run._progress.diverged_at is not None for run in (self, *self.stages.values()))

    @property
    def spent(self) -> int:
        """The units of budget that it has used."""
        return self._progress.step * self._units_per_update

    @property
    def table(self) -> pd.DataFrame:
        """The learning curve: a row per evaluation."""
        return Results([self]).table

    def plot(self, metric: str | None = None, ax: "Axes | None" = None) -> "Axes":
        return Results([self]).plot(metric, ax=ax)

    def with_metrics(self, metrics: dict[str, float]) -> "Run":
        """This run with another evaluation as its final one, on the examples of other seeds."""
        progress = dataclasses.replace(self._progress, final=metrics)
        return dataclasses.replace(self, _progress=progress, _rescored=True)

    def _repr_html_(self) -> str:
        state = "finished" if self.metrics else "stopped"
        caption = f"Run {self.index}, seed {self.seed}: {state} after {self.spent:,} {self.unit}"
        row = {**self.settings, **self.metrics, "diverged": self.diverged}
        return format.html(caption, [row] if self.metrics else [])

    def _shares_examples(self, final: bool) -> bool:
        """Whether other seeds were scored on the same examples."""
        return (final and self._rescored) or any(n.endswith(_HELD_OUT) for n in self.description)

    def _row(self, step: int, **metrics: float) -> dict[str, Any]:
        spent = {self.unit: step * self._units_per_update}
        flag = {"diverged": self.diverged and step >= (self._progress.diverged_at or 0)}
        return {"run": self.index, **self.settings, "seed": self.seed, **spent, **metrics, **flag}


class Results:
    """The runs of a sweep, setting by setting and within each by seed.

    `Results([*first, *second])` joins sweeps. Its tables have a row for each learner, task,
    setting and budget, with columns for what differs. A run that is there twice counts once.
    """

    def __init__(self, runs: Sequence[Run], history: Sequence[dict[str, Any]] = ()) -> None:
        self._runs = list(runs)
        self.history = list(history)  # the library versions and devices that trained them
        self._units = list(dict.fromkeys(run.unit for run in self._runs))

    def __len__(self) -> int:
        return len(self._runs)

    def __iter__(self) -> Iterator[Run]:
        return iter(self._runs)

    def __getitem__(self, index: int) -> Run:
        try:
            return self._runs[index]
        except IndexError:
            raise IndexError(f"no run {index}; the runs are 0 to {len(self) - 1}") from None

    def __repr__(self) -> str:
        finished = sum(bool(run.metrics) for run in self)
        diverged = sum(run.diverged for run in self)
        return f"<Results: {len(self)} runs, {finished} finished, {diverged} diverged>"

    def _repr_html_(self) -> str:
        rows = [] if self.final.empty else self.summary().to_dict("records")
        return format.html(repr(self).strip("<>"), rows)

    def where(self, **settings: Any) -> "Results":
        """The runs with these settings, such as `where(learning_rate=1e-3, diverged=False)`."""
        return self._part(compare.matching(self._distinct, settings))

    @property
    def stages(self) -> dict[str, "Results"]:
        """The results of each earlier stage, under the settings that it led up to."""
        names = dict.fromkeys(name for run in self for name in run.stages)
        return {
            name: self._part(
                [
                    dataclasses.replace(run.stages[name], index=run.index, settings=run.settings)
                    for run in self._distinct
                    if name in run.stages
                ]
            )
            for name in names
        }

    @property
    def metric_names(self) -> list[str]:
        """What the evaluations measure. The first is the headline."""
        points = (point for run in self for point in (run.metrics, *run._progress.curve[:1]))
        names = dict.fromkeys(name for point in points for name in point)
        return [n for n in names if n != "step" and not n.endswith("_se") and n[:6] != "train_"]

    @functools.cached_property
    def table(self) -> pd.DataFrame:
        """A row per run and evaluation. `train_*` columns average the training since the last."""
        return pd.DataFrame(
            [r._row(**point) for r in self._distinct for point in r._progress.curve]
        )

    @functools.cached_property
    def final(self) -> pd.DataFrame:
        """A row per finished run, from its final evaluation."""
        rows = [
            run._row(run._progress.step, **run.metrics) for run in self._distinct if run.metrics
        ]
        return pd.DataFrame(rows)

    def summary(self) -> pd.DataFrame:
        """A row per setting: the mean of the final evaluations, and its standard error.

        The error covers both seeds and test examples; with a single seed, examples alone.
        `diverged` counts such runs; they stay in the mean, with what their policies scored.
        """
        self._require_finished()
        return self._over_seeds(self.final, self._labels, final=True)

    def curves(self) -> pd.DataFrame:
        """The same for every evaluation along the way."""
        return self._over_seeds(self.table, self._labels)

    def intervals(
        self, metric: str | None = None, by: Names | None = None, confidence: float = 0.95
    ) -> pd.DataFrame:
        """The final mean and interquartile mean of a metric, with intervals.

        Gives a row per value of the settings `by`, taken across the rest as across tasks; by
        default, a row per setting.
        """
        names = self._labels if by is None else _listed(by)
        return compare.intervals(self._distinct, self._metric(metric), names, confidence)

    def beats(
        self,
        other: "Results",
        metric: str | None = None,
        across: Names = (),
        lower_is_better: bool | None = None,
        confidence: float = 0.95,
    ) -> statistics.Estimate:
        """The probability that a run of these ends better than one of `other`, and its interval.

        Each side holds one setting, or one for each value of the settings `across`. A metric of
        your own needs `lower_is_better`.
        """
        if not isinstance(other, Results):
            raise UsageError(f"expected results such as results.where(...), not {other!r:.60}")
        sides, metric = (self._distinct, other._distinct), other._metric(self._metric(metric))
        return compare.improvement(*sides, metric, _listed(across), lower_is_better, confidence)

    def to_csv(self, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Writes the tables as a run folder holds them. No cell becomes a formula."""
        folder, files = local_path(folder), format.csv_files(self)
        for file in (folder / name for name in files):
            if file.is_dir():
                raise UsageError(f"{file} is a folder")
            if os.path.lexists(file) and not overwrite:
                raise UsageError(f"{file} exists; pass overwrite=True to replace it")
        if folder.is_file():
            raise UsageError(f"{folder} is a file; name a folder for the tables")
        folder.mkdir(parents=True, exist_ok=True)
        exports.write_all(folder, files)

    def report(self, file: str | os.PathLike[str], title: str = "Sweep") -> None:
        """Writes one self-contained HTML page: tables, curves, samples and settings.

        It replaces an earlier report, and no other file.
        """
        from jaxdial.results import report

        file = local_path(file)
        exports.require_replaceable(file, "report", *report.MARKS)
        file = file.resolve()
        exports.write_all(file.parent, {file.name: report.page(self, title)})

    def plot(
        self,
        metric: str | None = None,
        by: Names | None = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Learning curves with bands of one standard error, by default of the first metric.

        Draws a line per value of the settings `by`, by default, per setting. The rest are
        averaged within each seed.
        """
        from matplotlib import pyplot as plt

        from jaxdial.results import format

        names = self._labels if by is None else _listed(by)
        lines = compare.full_names(self._distinct, names, "run")
        unswept = {
            name: {run.index: compare.setting_of(run, name) for run in self._distinct}
            for name in lines
            if name not in self.table and not self.table.empty
        }
        table = self.table.assign(**{n: self.table["run"].map(v) for n, v in unswept.items()})
        curves = self._over_seeds(table, lines)
        metrics = [name.removesuffix("_se") for name in curves if name.endswith("_se")]
        metric = metric or self.metric_names[0]
        if metric not in metrics:
            raise unknown("metric", metric, metrics)
        mean, error = curves[metric], curves[f"{metric}_se"]
        ax = ax or plt.subplots(figsize=(6.4, 4), layout="constrained")[1]
        banded = curves.assign(low=mean - error, high=mean + error)
        format.learning_curves(banded, [u for u in self._units if u in curves], metric, lines, ax)
        return ax

    @functools.cached_property
    def _distinct(self) -> list[Run]:
        """The runs as the tables show them."""
        return compare.told_apart(self._runs)

    @property
    def _labels(self) -> list[str]:
        return list(dict.fromkeys(name for run in self._distinct for name in run.settings))

    def _part(self, runs: list[Run]) -> "Results":
        """Runs that are told apart already."""
        part = Results(runs, self.history)
        part._distinct = runs
        return part

    def _require_finished(self) -> None:
        if self.final.empty:
            raise UsageError("no run has finished yet; `table` holds the curves so far")

    def _metric(self, name: str | None) -> str:
        self._require_finished()
        if name is not None and name not in self.metric_names:
            raise unknown("metric", name, self.metric_names)
        return name or self.metric_names[0]

    def _shares(self, rows: pd.DataFrame, final: bool = False) -> pd.Series:
        """For each row of `table` or `final`, whether other seeds met the same examples."""
        return rows["run"].map({run.index: run._shares_examples(final) for run in self._distinct})

    def _over_seeds(
        self, rows: pd.DataFrame, by: Sequence[str], final: bool = False
    ) -> pd.DataFrame:
        if rows.empty:
            raise UsageError("no run has been evaluated yet")
        identity = {"run", "seed", "diverged", *by, *self._labels, *self._units}
        metrics = [name for name in rows if name not in identity and not name.endswith("_se")]
        keys = [rows[name] for name in (*by, *(u for u in self._units if u in rows))]
        groups = rows.groupby(keys, sort=False, dropna=False)
        group, sizes = groups.ngroup(), groups.size()
        # Runs of one seed share their keys, so several settings of it are one observation.
        by_seed = rows[metrics].groupby([group, rows["seed"]]).mean(skipna=False).groupby(level=0)
        seeds, means, spreads = by_seed.size(), by_seed.mean(skipna=False), by_seed.sem()
        # A single seed has no spread to hold the error of its examples.
        shares = self._shares(rows, final) | (group.map(seeds) == 1)
        columns = {"seeds": seeds, "diverged": rows["diverged"].groupby(group).sum()}
        for name in metrics:
            errors = rows.get(f"{name}_se", pd.Series(0.0, rows.index))
            sampling = statistics.Sampling(
                np.sqrt((errors.mask(shares, 0) ** 2).groupby(group).sum()) / sizes.to_numpy(),
                errors.where(shares, 0).groupby(group).mean(skipna=False),
            )
            error = sampling.added_to(spreads[name].fillna(0))
            # With no error of their own, seeds that tie say nothing of how far others may lie.
            is_known = means[name].notna() & ((error > 0) | (f"{name}_se" in rows))
            columns |= {name: means[name], f"{name}_se": error.where(is_known)}
        names = pd.concat(keys, axis=1)[~group.duplicated()].set_axis(group.unique())
        return pd.concat([names, pd.DataFrame(columns)], axis=1).reset_index(drop=True)


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
