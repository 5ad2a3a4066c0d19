"""Telling apart the settings of runs that come from several sweeps."""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxdial.errors import UsageError
from jaxdial.results import statistics
from jaxdial.settings import resolve
from jaxdial.storage.description import short_class_name

if TYPE_CHECKING:
    from jaxdial.results.results import Run

_DIGESTS = ("sha256:", "code:")
Facts = dict[str, Any]


def setting_of(run: "Run", name: str) -> Any:
    """A setting, swept or not, as tables show it."""
    if name in ("seed", "diverged"):
        return getattr(run, name)
    found: Any = run.settings.get(name, run.description.get(name))
    found = run.description.get(f"{name}.named", found)
    is_class = isinstance(found, str) and found.startswith("jaxdial.") and name not in run.settings
    return found.rpartition(".")[2] if is_class else cell(found)


def cell(value: Any) -> Any:
    """Sizes as tables show them."""
    return str(tuple(value)) if isinstance(value, list | tuple) else value


def short(value: Any) -> Any:
    return f"{value[:19]}…" if str(value).startswith(_DIGESTS) else value


def grouped(runs: Iterable["Run"], key: Callable[["Run"], Any]) -> dict[Any, list["Run"]]:
    groups = collections.defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return groups


def by_setting(runs: Iterable["Run"]) -> list[list["Run"]]:
    """The seeds of each setting, for runs that `told_apart` gave."""
    return list(grouped(runs, lambda run: repr(run.settings)).values())


def told_apart(runs: Sequence["Run"]) -> list["Run"]:
    """Each run once, with `settings` that agree only among the seeds of one experiment.

    The runs of one sweep come back as they are.
    """
    # A sweep's seeds share their dicts, so the work is done once for each setting.
    kinds = grouped(runs, lambda r: (id(r.settings), id(r.description), r.code, r.started))
    firsts = [own[0] for own in kinds.values()]
    labels = dict(zip(kinds, _labels(firsts), strict=True))
    runs = [_with(r, labels[id(r.settings), id(r.description), r.code, r.started]) for r in runs]
    budgets = ({run.spent for run in own if run.metrics} for own in by_setting(runs))
    if any(len(own) > 1 for own in budgets):
        runs = [_with(r, r.settings | {"budget": r.spent if r.metrics else None}) for r in runs]
    runs = [_single(own) for own in grouped(runs, lambda r: (repr(r.settings), r.seed)).values()]
    if len({run.index for run in runs}) < len(runs):
        runs = [dataclasses.replace(run, index=place) for place, run in enumerate(runs)]
    return runs


def _with(run: "Run", settings: Facts) -> "Run":
    same = list(run.settings.items()) == list(settings.items())
    return run if same else dataclasses.replace(run, settings=settings)


def _single(copies: list["Run"]) -> "Run":
    """Of the runs with one setting and seed, the one that got furthest."""
    finished = [run for run in copies if run.metrics]
    if any(repr(run.metrics) != repr(finished[0].metrics) for run in finished[1:]):
        raise UsageError(
            f"two runs repeat a seed ({copies[0].seed}) of one setting with different scores; "
            "keep one, or name their learners, as in sweep({'new': learner})"
        )
    return max(finished or copies, key=lambda run: run.spent)


def _labels(runs: Sequence["Run"]) -> list[Facts]:
    """The settings that any of the runs swept, and whatever else differs between them."""
    if len(runs) == 1:
        return [runs[0].settings]
    facts = [{n: short_class_name(cell(v)) for n, v in run.description.items()} for run in runs]
    swept = list(dict.fromkeys(name for run in runs for name in run.settings))
    # A sweep shows a network by its sizes, so equal runs take their label from the one it gave.
    shown: dict[str, Facts] = collections.defaultdict(dict)
    for run, own in zip(runs, facts, strict=True):
        shown[repr(own)] |= {n: v for n, v in run.settings.items() if n != "name"}
    labels = []
    for run, own in zip(runs, facts, strict=True):
        known = shown[repr(own)] | run.settings
        labels.append({n: known[n] if n in known else short(setting_of(run, n)) for n in swept})
        own |= {"own_code": run.code, "started": run.started}

    def differs(name: str, within: Sequence[str]) -> bool:
        seen: dict[str, Any] = {}
        pairs = (
            (repr([row.get(n) for n in within]), repr(own.get(name)))
            for row, own in zip(labels, facts, strict=True)
        )
        return any(seen.setdefault(group, fact) != fact for group, fact in pairs)

    def add(name: str, cells: Iterable[Any]) -> None:
        for row, found in zip(labels, cells, strict=True):
            row[name] = found

    names = dict.fromkeys(["learner", "env.task", *(name for own in facts for name in own)])
    varied = [name for name in names if differs(name, [])]
    # Another learner, task or network stands for the many settings that come with it.
    parts = {"learner", "env.task", *(name.rpartition(".")[0] for name in names)}
    scope = ["name"] if all("name" in run.settings for run in runs) else []
    for name in varied:
        within = [n for n in scope if n == "name" or n[:3] == "env" or name[:3] != "env"]
        is_swept = any(f"{name}.".startswith(f"{other}.") for other in swept)
        is_digest = any(str(own.get(name)).startswith(_DIGESTS) for own in facts)
        if is_swept or is_digest or name == "own_code" or name.endswith(".named"):
            continue
        if differs(name, within):
            add(name, (r.started if name == "started" else setting_of(r, name) for r in runs))
            scope += [name] if name in parts else []
    # Digests say little to a reader, so they show only where nothing else differs.
    for name in varied:
        if differs(name, list(labels[0])):
            found = [own.get(name) for own in facts]
            cells = [str(each)[:19] if name == "own_code" else short(each) for each in found]
            add(f"{name} as saved" if name in labels[0] else name, cells)
    return labels


# MERGED: Choosing runs by their settings, and arranging their scores as [tasks, seeds].

if TYPE_CHECKING:
    from jaxdial.results.results import Run

_LOWER_IS_BETTER = ("cer", "perplexity", "turns", "loss", "mistakes", "user_left", "overflow")
_HIGHER_IS_BETTER = (
    *("success", "strict_success", "complete", "book_rate", "inform_f1"),
    *("reward", "reward_per_turn", "bleu", "score", "partner_score", "agreed", "pareto"),
)
Tasks = Sequence[Sequence["Run"]]


def matching(runs: Sequence["Run"], wanted: Mapping[str, Any]) -> list["Run"]:
    names = full_names(runs, list(wanted))
    for name, value in zip(names, wanted.values(), strict=True):
        present = list(dict.fromkeys(setting_of(run, name) for run in runs))
        runs = [run for run in runs if setting_of(run, name) in (cell(value), value)]
        if not runs:
            raise UsageError(f"no run has {name}={value!r}; there are {present!r:.200}")
    return list(runs)


def intervals(
    runs: Sequence["Run"], metric: str, by: Sequence[str], confidence: float
) -> pd.DataFrame:
    _check_confidence(confidence)
    names, rows = full_names(runs, by), []
    for values, own in _split(runs, metric, names).items():
        tasks = _common_seeds(by_setting(own))
        scores, sampling = _scores(tasks, metric), _sampling(tasks, metric)
        row = dict(zip(names, values, strict=True))
        row |= {"tasks": len(scores), "seeds": scores.shape[1]}
        row["diverged"] = sum(run.diverged for task in tasks for run in task)
        for name, statistic in {
            "mean": statistics.mean,
            "iqm": statistics.interquartile_mean,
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
) -> statistics.Estimate:
    _check_confidence(confidence)
    sides = [_split(runs, metric, full_names(runs, across)) for runs in (ours, theirs)]
    for task in sides[0].keys() ^ sides[1].keys():
        raise UsageError(f"only one side has finished runs with {', '.join(across)} = {task}")
    if any(len(by_setting(runs)) > 1 for side in sides for runs in side.values()):
        raise UsageError(
            "a side holds several settings; choose one with where(), or name with across= "
            "the settings that tell its tasks apart"
        )
    sign = -1 if _is_lower_better(metric, lower_is_better) else 1
    tasks = [_common_seeds([side[task] for task in sides[0]]) for side in sides]
    a, b = (sign * _scores(own, metric) for own in tasks)
    shared_error = np.hypot(*(_sampling(own, metric).shared for own in tasks))
    return statistics.improvement(a, b, confidence, shared_error)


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
    return grouped(scored, lambda run: tuple(setting_of(run, name) for name in names))


def _common_seeds(tasks: Tasks) -> list[list["Run"]]:
    """The runs of the seeds that every task has finished, in one order."""
    by_seed = [{run.seed: run for run in runs} for runs in tasks]
    seeds = [seed for seed in by_seed[0] if all(seed in own for own in by_seed)]
    if not seeds:
        raise UsageError("no seed has finished on all of these tasks")
    return [[own[seed] for seed in seeds] for own in by_seed]


def _scores(tasks: Tasks, metric: str) -> np.ndarray:
    return np.array([[run.metrics.get(metric, 0) for run in runs] for runs in tasks], float)


def _sampling(tasks: Tasks, metric: str) -> statistics.Sampling:
    shares = np.array([[run._shares_examples(final=True) for run in runs] for runs in tasks])
    return statistics.Sampling.of(_scores(tasks, f"{metric}_se"), shares)
