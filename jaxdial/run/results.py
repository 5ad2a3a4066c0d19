"""What a sweep gives back: runs, tables and plots."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import pandas as pd

from jaxdial.core import Learner, Policy
from jaxdial.errors import UsageError, unknown
from jaxdial.run import display, tables
from jaxdial.run.checkpoints import Progress
from jaxdial.run.store import replace_text
from jaxdial.settings import resolve

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from jaxdial.run.bootstrap import Estimate

Names = str | Sequence[str]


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
        """This run with another evaluation in place of its final one."""
        progress = dataclasses.replace(self._progress, final=metrics)
        return dataclasses.replace(self, _progress=progress)

    def _repr_html_(self) -> str:
        state = "finished" if self.metrics else "stopped"
        caption = f"Run {self.index}, seed {self.seed}: {state} after {self.spent:,} {self.unit}"
        row = {**self.settings, **self.metrics, "diverged": self.diverged}
        return display.html(caption, [row] if self.metrics else [])

    def _row(self, step: int, **metrics: float) -> dict[str, Any]:
        spent = {self.unit: step * self._units_per_update}
        flag = {"diverged": self.diverged and step >= (self._progress.diverged_at or 0)}
        return {"run": self.index, **self.settings, "seed": self.seed, **spent, **metrics, **flag}


class Results:
    """The runs of a sweep, setting by setting and within each by seed."""

    def __init__(self, runs: Sequence[Run], history: Sequence[dict[str, Any]] = ()) -> None:
        self._runs = list(runs)
        self.history = list(history)  # the library versions and devices that trained them
        self._labels = list(dict.fromkeys(name for run in runs for name in run.settings))
        self._units = list(dict.fromkeys(run.unit for run in runs))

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
        return display.html(repr(self).strip("<>"), rows)

    def where(self, **settings: Any) -> "Results":
        """The runs with these settings, such as `where(learning_rate=1e-3, diverged=False)`."""
        from jaxdial.run import comparisons

        return Results(comparisons.matching(self._runs, settings), self.history)

    @property
    def stages(self) -> dict[str, "Results"]:
        """The results of each earlier stage, under the settings that it led up to."""
        names = dict.fromkeys(name for run in self for name in run.stages)
        return {n: Results([run.stages[n] for run in self if n in run.stages]) for n in names}

    @property
    def metric_names(self) -> list[str]:
        """What the evaluations measure. The first is the headline."""
        points = (point for run in self for point in (run.metrics, *run._progress.curve[:1]))
        names = dict.fromkeys(name for point in points for name in point)
        return [n for n in names if n != "step" and not n.endswith("_se") and n[:6] != "train_"]

    @functools.cached_property
    def table(self) -> pd.DataFrame:
        """A row per run and evaluation. `train_*` columns average the training since the last."""
        return pd.DataFrame([run._row(**point) for run in self for point in run._progress.curve])

    @functools.cached_property
    def final(self) -> pd.DataFrame:
        """A row per finished run, from its final evaluation."""
        rows = [run._row(run._progress.step, **run.metrics) for run in self if run.metrics]
        return pd.DataFrame(rows)

    def summary(self) -> pd.DataFrame:
        """A row per setting: the mean of the final evaluations, and its standard error.

        The error is taken over seeds. With a single seed it is that run's, over examples.
        `diverged` counts such runs; they stay in the mean, with what their policies scored.
        """
        self._require_finished()
        return self._over_seeds(self.final, self._labels)

    def curves(self) -> pd.DataFrame:
        """The same for every evaluation along the way."""
        return self._over_seeds(self.table, self._labels)

    def intervals(
        self, metric: str | None = None, by: Names | None = None, confidence: float = 0.95
    ) -> pd.DataFrame:
        """The final mean and interquartile mean of a metric, with bootstrap intervals over seeds.

        Gives a row per value of the settings `by`, taken across the rest as across tasks; by
        default, a row per setting.
        """
        from jaxdial.run import comparisons

        names = self._labels if by is None else _listed(by)
        return comparisons.intervals(self._runs, self._metric(metric), names, confidence)

    def beats(
        self,
        other: "Results",
        metric: str | None = None,
        across: Names = (),
        lower_is_better: bool | None = None,
        confidence: float = 0.95,
    ) -> "Estimate":
        """The probability that a run of these ends better than one of `other`, and its interval.

        Each side holds one setting, or one for each value of the settings `across`. Unless told,
        lower is better only for `cer`, `perplexity`, `turns` and losses.
        """
        from jaxdial.run import comparisons

        if not isinstance(other, Results):
            raise UsageError(f"expected results such as results.where(...), not {other!r:.60}")
        sides, metric = (self._runs, other._runs), other._metric(self._metric(metric))
        return comparisons.improvement(*sides, metric, _listed(across), lower_is_better, confidence)

    def to_csv(self, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Writes the tables as a run folder holds them. No cell becomes a formula."""
        folder, files = Path(folder).expanduser(), tables.csv_files(self)
        for name in files:
            if (folder / name).exists() and not overwrite:
                raise UsageError(f"{folder / name} exists; pass overwrite=True to replace it")
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            replace_text(folder / name, text)

    def report(self, file: str | os.PathLike[str], title: str = "Sweep") -> None:
        """Writes one self-contained HTML page: tables, curves, samples and settings."""
        from jaxdial.run import report

        file = Path(file).expanduser()
        if file.is_dir():
            raise UsageError(f"{file} is a folder; name a file, such as {file / 'report.html'}")
        replace_text(file, report.page(self, title))

    def plot(
        self,
        metric: str | None = None,
        by: Names | None = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Learning curves with bands of one standard error, by default of the first metric.

        Draws a line per value of the settings `by`, pooling the rest; by default, per setting.
        """
        from matplotlib import pyplot as plt

        from jaxdial.run import plots

        names = self._labels if by is None else _listed(by)
        lines = [resolve(name, [*self._labels, "seed", "run"]) for name in names]
        curves = self._over_seeds(self.table, lines)
        metrics = [name.removesuffix("_se") for name in curves if name.endswith("_se")]
        metric = metric or self.metric_names[0]
        if metric not in metrics:
            raise unknown("metric", metric, metrics)
        mean, error = curves[metric], curves[f"{metric}_se"]
        ax = ax or plt.subplots(figsize=(6.4, 4), layout="constrained")[1]
        banded = curves.assign(low=mean - error, high=mean + error)
        plots.learning_curves(banded, [u for u in self._units if u in curves], metric, lines, ax)
        return ax

    def _require_finished(self) -> None:
        if self.final.empty:
            raise UsageError("no run has finished yet; `table` holds the curves so far")

    def _metric(self, name: str | None) -> str:
        self._require_finished()
        if name is not None and name not in self.metric_names:
            raise unknown("metric", name, self.metric_names)
        return name or self.metric_names[0]

    def _over_seeds(self, rows: pd.DataFrame, labels: Sequence[str]) -> pd.DataFrame:
        if rows.empty:
            raise UsageError("no run has been evaluated yet")
        identity = {"run", "seed", "diverged", *self._labels, *self._units}
        groups = rows.groupby(
            [*labels, *(u for u in self._units if u in rows)], sort=False, dropna=False
        )
        columns = {"seeds": groups.size(), "diverged": groups["diverged"].sum()}
        for name in rows:
            if name not in identity and not name.endswith("_se"):
                error = groups[name].sem(skipna=False)
                if f"{name}_se" in rows:
                    error = error.where(columns["seeds"] > 1, groups[f"{name}_se"].first())
                columns |= {name: groups[name].mean(skipna=False), f"{name}_se": error}
        return pd.DataFrame(columns).reset_index()


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
