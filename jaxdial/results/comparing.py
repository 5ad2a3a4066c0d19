"""What comparisons need of runs: their tasks, their scores seed by seed, and which way is up."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxdial.errors import UsageError
from jaxdial.results import statistics
from jaxdial.results.runs import TASK_REWARD, Run, Settings, grouped
from jaxdial.storage.description import class_name, short_class_name

_LOWER_IS_BETTER = ("cer", "perplexity", "turns", "loss", "mistakes", "user_left", "overflow")
_HIGHER_IS_BETTER = (
    *("success", "strict_success", "complete", "book_rate", "inform_f1"),
    *("inform_precision", "inform_recall"),
    *("reward", "reward_per_turn", "bleu", "score", "partner_score", "agreed", "pareto"),
    TASK_REWARD,
)


class Comparison(NamedTuple):
    """Of two settings, each given by one of its runs."""

    run: Run
    baseline: Run
    metric: str
    difference: statistics.Estimate | None
    chance: statistics.Estimate | None  # of improvement


def by_task(settings: Sequence[list[Run]]) -> list[list[list[Run]]]:
    """Those that were scored on one task with the same settings, whatever wraps it."""

    def conditions(runs: list[Run]) -> Settings:
        given = runs[0].description.items()
        # A wrapper holds its task as `env`.
        own = {re.sub(r"^(env\.)+", "", name): x for name, x in given if name.startswith("env.")}
        return {name: short_class_name(x) for name, x in own.items() if name != "env"}

    def task(runs: list[Run]) -> str:
        """An environment with no name is known by its class, as a wrapper names it."""
        return conditions(runs).get("task") or class_name(runs[0].description.get("env"))

    groups: list[list[list[Run]]] = []
    for same in grouped(settings, task).values():
        found = list(map(conditions, same))
        common = [name for name in found[0] if all(name in own for own in found)]
        keyed = (
            ([own[name] for name in common], runs) for own, runs in zip(found, same, strict=True)
        )
        groups += (
            [runs for _, runs in own] for own in grouped(keyed, lambda x: repr(x[0])).values()
        )
    return groups


def is_lower_better(metric: str, told: bool | None) -> bool:
    if isinstance(told, bool | np.bool_):
        return bool(told)
    if told is not None:
        raise UsageError(f"lower_is_better must be True or False, not {told!r}")
    if metric in _LOWER_IS_BETTER or metric.endswith(("_loss", "_cer", "_perplexity")):
        return True
    if metric in _HIGHER_IS_BETTER:
        return False
    raise UsageError(f"is more or less of {metric!r} better? Pass lower_is_better=False or True")


def check_confidence(confidence: float) -> None:
    if not isinstance(confidence, float) or not 0 < confidence < 1:
        raise UsageError(f"confidence must be between 0 and 1, such as 0.95, not {confidence!r}")


def common_seeds(tasks: Sequence[Sequence[Run]]) -> list[list[Run]]:
    """The runs of the seeds that every task has finished, in one order."""
    by_seed = [{run.seed: run for run in runs} for runs in tasks]
    seeds = [seed for seed in by_seed[0] if all(seed in own for own in by_seed)]
    if not seeds:
        raise UsageError("no seed has finished in all of these settings")
    return [[own[seed] for seed in seeds] for own in by_seed]


def scores_of(tasks: Sequence[Sequence[Run]], metric: str) -> np.ndarray:
    """[tasks, seeds]"""
    return np.array([[run.metrics.get(metric, 0) for run in runs] for runs in tasks], float)


def sampling_of(tasks: Sequence[Sequence[Run]], metric: str) -> statistics.Sampling:
    shares = np.array([[run._shares_examples(final=True) for run in runs] for runs in tasks])
    return statistics.Sampling.of(scores_of(tasks, f"{metric}_se"), shares)
