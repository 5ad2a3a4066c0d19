"""From the arguments of a sweep to its list of runs."""

import collections
import dataclasses
import functools
import itertools
import json
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import jax

from jaxdial import settings
from jaxdial.core import Learner, Policy, PyTree, Stage
from jaxdial.errors import MAX_SEED, UsageError, whole_number
from jaxdial.run.fingerprint import computes_alike
from jaxdial.run.programs import policy_shapes
from jaxdial.settings import validated
from jaxdial.storage.checkpoint import Progress
from jaxdial.storage.description import Description, describe, labelled
from jaxdial.storage.folder import Folder

MAX_RUNS = 100_000
Grid = Mapping[str, Iterable[Any]] | Sequence[Mapping[str, Any]]


@dataclasses.dataclass(frozen=True)
class Variant:
    """One setting of a sweep, or an earlier stage of some. It is run once per seed."""

    labels: dict[str, Any]  # its name if it has one, and its value of each swept setting
    learner: Learner
    stage: str | None = None  # the name of an earlier stage
    budget: int | None = None  # of that stage
    before: tuple[int, ...] = ()  # the numbers of the variants that lead up to this one

    @functools.cached_property
    def description(self) -> Description:
        return describe(self.learner)


def seed_list(seeds: int | Iterable[int], first: int) -> list[int]:
    if not isinstance(seeds, Iterable) or isinstance(seeds, str) or getattr(seeds, "ndim", 1) == 0:
        first = whole_number("seed", first, low=0, high=MAX_SEED)
        seeds = range(first, first + whole_number("seeds", seeds, high=MAX_RUNS))
    elif first:
        raise UsageError("seed has no effect beside a list of seeds; leave one of them out")
    given = itertools.islice(seeds, MAX_RUNS + 1)
    listed = [whole_number("seed", seed, low=0, high=MAX_SEED) for seed in given]
    if not listed or len(set(listed)) < len(listed):
        raise UsageError(f"seeds must be a count or a list without repeats, not {listed}")
    return listed


def variants(learners: Learner | Mapping[str, Learner], grid: Grid, seeds: int) -> list[Variant]:
    named: Mapping[Any, Learner] = learners if isinstance(learners, Mapping) else {None: learners}
    points = _points(grid, room=MAX_RUNS // (seeds * max(len(named), 1)))
    swept = dict.fromkeys(name for point in points for name in point)
    found: dict[str, Variant] = {}
    for (name, learner), point in itertools.product(named.items(), points):
        if isinstance(learner, type) or not hasattr(learner, "update"):
            raise UsageError(f"expected a learner such as DQN(env), not {learner!r:.60}")
        learner = settings.validated(settings.override(learner, point))
        labels = ({} if name is None else {"name": str(name)}) | labelled(learner, swept)
        if repr(labels) in found:
            raise UsageError(f"the grid holds {labels} twice")
        found[repr(labels)] = Variant(labels, learner)
    if not found:
        raise UsageError("there are no learners to sweep")
    return list(found.values())


def _points(grid: Grid, room: int) -> list[Mapping[str, Any]]:
    axes = {}
    if isinstance(grid, Mapping):
        for name, values in grid.items():
            if isinstance(values, str) or not isinstance(values, Iterable):
                raise UsageError(f"the grid needs a list of values for {name}, not {values!r}")
            axes[name] = list(values)
            if not axes[name]:
                raise UsageError(f"the grid has no values for {name}")
    elif not isinstance(grid, Sequence) or not all(isinstance(p, Mapping) for p in grid):
        raise UsageError(f"a grid is a dict of lists or a list of dicts, not {grid!r}")
    if (math.prod(map(len, axes.values())) if isinstance(grid, Mapping) else len(grid)) > room:
        raise UsageError(f"the sweep has more than {MAX_RUNS:,} runs; split it")
    if isinstance(grid, Mapping):
        return [dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values())]
    return list(grid) or [{}]


# MERGED: The stages that come before a learner, as further variants of its sweep.


def stages_of(learner: Learner, started: bool) -> list[Stage]:
    """The learner's earlier stages, checked. Those with no budget are left out."""
    stages = list(learner.stages(started)) if hasattr(learner, "stages") else []
    names = [stage.name for stage in stages]
    if len(set(names)) < len(names) or not all(name and isinstance(name, str) for name in names):
        raise UsageError(f"each stage needs a name of its own, not {names}")
    budgets = [whole_number(f"the budget of stage {s.name!r}", s.budget, low=0) for s in stages]
    return [
        Stage(stage.name, validated(stage.learner), budget)
        for stage, budget in zip(stages, budgets, strict=True)
        if budget
    ]


def with_stages(settings: Sequence[Variant], started: bool) -> list[Variant]:
    """`settings`, then their earlier stages. Stages that compute the same throughout are shared."""
    variants = list(settings)
    alike: dict[str, list[int]] = collections.defaultdict(list)  # numbers, by description
    for place, setting in enumerate(settings):
        before: tuple[int, ...] = ()
        for stage in stages_of(setting.learner, started):
            variant = Variant({}, stage.learner, stage.name, stage.budget, before)
            numbers = alike[json.dumps([before, stage.name, stage.budget, variant.description])]
            same = (n for n in numbers if computes_alike(variants[n].learner, stage.learner))
            if (number := next(same, None)) is None:
                numbers.append(number := len(variants))
                variants.append(variant)
            before += (number,)
        variants[place] = dataclasses.replace(setting, before=before)
    return variants


# MERGED: A sweep's work: a job for each variant and seed.


@dataclasses.dataclass(eq=False)
class Job:
    """One stage of one run: what to do, and how far it has come."""

    index: int
    learner: Learner
    seed: int
    updates: int  # to reach
    evaluations: Sequence[int]  # the updates after which to evaluate, ascending
    stage: str | None = None  # None for the last
    source: "Job | None" = None  # the stage before
    weights: PyTree = None  # to start from, if there is no such stage
    progress: Progress = dataclasses.field(default_factory=Progress)
    policy: Policy | None = None  # on the host, if this process trained it

    @property
    def finished(self) -> bool:
        return self.progress.step == self.updates and bool(self.progress.final)

    @property
    def depth(self) -> int:
        return 0 if self.source is None else self.source.depth + 1

    def trained_policy(self, folder: Folder | None) -> Any:
        if self.policy is not None or folder is None:
            return self.policy
        return folder.restore(self.index, "policy", policy_shapes(self.learner))

    def first_weights(self, folder: Folder | None) -> PyTree:
        return self.source.trained_policy(folder).weights if self.source else self.weights

    def first_weight_shapes(self) -> PyTree:
        if self.source is None:
            return jax.eval_shape(lambda weights: weights, self.weights)
        return policy_shapes(self.source.learner).weights


def grouped(jobs: Iterable[Job], key: Callable[[Job], Hashable]) -> list[list[Job]]:
    groups = collections.defaultdict(list)
    for job in jobs:
        groups[key(job)].append(job)
    return list(groups.values())
