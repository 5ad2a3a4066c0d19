"""Choosing runs by their settings, and arranging their scores as [tasks, seeds]."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxdial.errors import UsageError
from jaxdial.run import estimates, labels
from jaxdial.settings import resolve

if TYPE_CHECKING:
    from jaxdial.run.results import Run

_LOWER_IS_BETTER = ("cer", "perplexity", "turns", "loss", "mistakes", "user_left", "overflow")
_HIGHER_IS_BETTER = (
    *("success", "strict_success", "complete", "book_rate", "inform_f1"),
    *("reward", "reward_per_turn", "bleu", "score", "partner_score", "agreed", "pareto"),
)
Tasks = Sequence[Sequence["Run"]]


def matching(runs: Sequence["Run"], wanted: Mapping[str, Any]) -> list["Run"]:
    names = full_names(runs, list(wanted))
    for name, value in zip(names, wanted.values(), strict=True):
        present = list(dict.fromkeys(labels.value(run, name) for run in runs))
        runs = [run for run in runs if labels.value(run, name) in (labels.cell(value), value)]
        if not runs:
            raise UsageError(f"no run has {name}={value!r}; there are {present!r:.200}")
    return list(runs)


def intervals(
    runs: Sequence["Run"], metric: str, by: Sequence[str], confidence: float
) -> pd.DataFrame:
    _check_confidence(confidence)
    names, rows = full_names(runs, by), []
    for values, own in _split(runs, metric, names).items():
        tasks = _common_seeds(labels.by_setting(own))
        scores, sampling = _scores(tasks, metric), _sampling(tasks, metric)
        row = dict(zip(names, values, strict=True))
        row |= {"tasks": len(scores), "seeds": scores.shape[1]}
        row["diverged"] = sum(run.diverged for task in tasks for run in task)
        for name, statistic in {
            "mean": estimates.mean,
            "iqm": estimates.interquartile_mean,
        }.items():
            columns = (name, f"{name}_low", f"{name}_high")
            row |= zip(columns, statistic(scores, confidence, sampling), strict=True)
        rows.append(row)
    return pd.DataFrame(rows)


def improvement(
    ours: Sequence["Run"],
    theirs: Sequence["Run"],
    metric: str,
    across: Sequence[str],
    lower_is_better: bool | None,
    confidence: float,
) -> estimates.Estimate:
    _check_confidence(confidence)
    sides = [_split(runs, metric, full_names(runs, across)) for runs in (ours, theirs)]
    for task in sides[0].keys() ^ sides[1].keys():
        raise UsageError(f"only one side has finished runs with {', '.join(across)} = {task}")
    if any(len(labels.by_setting(runs)) > 1 for side in sides for runs in side.values()):
        raise UsageError(
            "a side holds several settings; choose one with where(), or name with across= "
            "the settings that tell its tasks apart"
        )
    sign = -1 if _is_lower_better(metric, lower_is_better) else 1
    tasks = [_common_seeds([side[task] for task in sides[0]]) for side in sides]
    a, b = (sign * _scores(own, metric) for own in tasks)
    shared_error = np.hypot(*(_sampling(own, metric).shared for own in tasks))
    return estimates.improvement(a, b, confidence, shared_error)


def full_names(runs: Sequence["Run"], names: Sequence[str], *others: str) -> list[str]:
    """Any setting will do, swept or not."""
    known = dict.fromkeys(name for run in runs for name in (*run.settings, *run.description))
    return [resolve(name, [*known, "seed", "diverged", *others]) for name in names]


def _is_lower_better(metric: str, told: bool | None) -> bool:
    if isinstance(told, bool | np.bool_):
        return bool(told)
    if told is not None:
        raise UsageError(f"lower_is_better must be True or False, not {told!r}")
    if metric in _LOWER_IS_BETTER or metric.endswith(("_loss", "_cer", "_perplexity")):
        return True
    if metric in _HIGHER_IS_BETTER:
        return False
    raise UsageError(f"is more or less of {metric!r} better? Pass lower_is_better=False or True")


def _check_confidence(confidence: float) -> None:
    if not isinstance(confidence, float) or not 0 < confidence < 1:
        raise UsageError(f"confidence must be between 0 and 1, such as 0.95, not {confidence!r}")


def _split(runs: Sequence["Run"], metric: str, names: Sequence[str]) -> dict[Any, list["Run"]]:
    scored = (run for run in runs if metric in run.metrics)
    return labels.grouped(scored, lambda run: tuple(labels.value(run, name) for name in names))


def _common_seeds(tasks: Tasks) -> list[list["Run"]]:
    """The runs of the seeds that every task has finished, in one order."""
    by_seed = [{run.seed: run for run in runs} for runs in tasks]
    seeds = [seed for seed in by_seed[0] if all(seed in own for own in by_seed)]
    if not seeds:
        raise UsageError("no seed has finished on all of these tasks")
    return [[own[seed] for seed in seeds] for own in by_seed]


def _scores(tasks: Tasks, metric: str) -> np.ndarray:
    return np.array([[run.metrics.get(metric, 0) for run in runs] for runs in tasks], float)


def _sampling(tasks: Tasks, metric: str) -> estimates.Sampling:
    shares = np.array([[run._shares_examples(final=True) for run in runs] for runs in tasks])
    return estimates.Sampling.of(_scores(tasks, f"{metric}_se"), shares)
