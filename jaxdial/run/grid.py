"""From the arguments of a sweep to its work: a job for each setting, stage and seed."""

import collections
import dataclasses
import functools
import itertools
import json
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxdial import settings
from jaxdial.core import (
    Learner,
    LearnerDefaults,
    Policy,
    PolicyDefaults,
    PyTree,
    Stage,
    with_defaults,
)
from jaxdial.errors import MAX_SEED, UsageError, unknown, whole_number
from jaxdial.results.results import Results
from jaxdial.results.runs import Run
from jaxdial.run.fingerprint import computes_alike
from jaxdial.run.programs import policy_shapes
from jaxdial.storage.checkpoint import Progress
from jaxdial.storage.description import DATA, describe, digest, labelled
from jaxdial.storage.folder import Folder

MAX_RUNS = 100_000
# Where curves have their points by default: dense at first, and the same for every budget.
_MARKS = [mark * 10**power for power in range(9) for mark in (10, 15, 20, 30, 40, 50, 75)]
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
    def description(self) -> dict[str, Any]:
        return describe(self.learner)


@dataclasses.dataclass(eq=False)
class Job:
    """One stage of one run: what to do, and how far it has come."""

    index: int  # by which a folder knows it
    learner: Learner
    seed: int
    updates: int  # to reach
    evaluations: Sequence[int]  # the updates after which to evaluate, ascending
    stage: str | None = None  # None for the last
    source: "Job | None" = None  # the stage before
    weights: PyTree = None  # to start from, if there is no such stage
    progress: Progress = dataclasses.field(default_factory=Progress)
    policy: Policy | None = None  # on the host, if this process trained it
    cohort: int = 0  # how often its folder had grown when it was added

    @property
    def finished(self) -> bool:
        return self.progress.step == self.updates and bool(self.progress.final)

    @property
    def depth(self) -> int:
        return 0 if self.source is None else self.source.depth + 1

    def trained_policy(self, folder: Folder | None) -> Any:
        if self.policy is not None:
            return self.policy
        if folder is None:
            raise UsageError("this run has no policy: its sweep was stopped before it began")
        return folder.restore(self.index, "policy", policy_shapes(self.learner))

    def first_weights(self, folder: Folder | None) -> PyTree:
        return self.source.trained_policy(folder).weights if self.source else self.weights

    def first_weight_shapes(self) -> PyTree:
        if self.source is None:
            return jax.eval_shape(lambda weights: weights, self.weights)
        return _weights_of(policy_shapes(self.source.learner), f"stage {self.source.stage!r}")


def seed_list(seeds: int | Iterable[int], first: int) -> list[int]:
    is_scalar = isinstance(seeds, np.ndarray | jax.Array) and seeds.ndim == 0
    if not isinstance(seeds, Iterable) or isinstance(seeds, str) or is_scalar:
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
    if not named:
        raise UsageError("there are no learners to sweep")
    points, room = {}, MAX_RUNS // seeds
    for name, own in _own_grids(named, grid).items():
        points[name] = _crossed(own, room)
        room -= len(points[name])
    swept = {name: dict.fromkeys(n for p in own for n in p) for name, own in points.items()}
    found: dict[str, Variant] = {}
    for name, learner, point in ((n, named[n], p) for n in named for p in points[n]):
        if isinstance(learner, type) or not hasattr(learner, "update"):
            raise UsageError(f"expected a learner such as DQN(env), not {learner!r:.60}")
        learner = settings.validated(settings.override(learner, point))
        labels = ({} if name is None else {"name": str(name)}) | labelled(learner, swept[name])
        if repr(labels) in found:
            raise UsageError(f"the grid holds {labels} twice")
        found[repr(labels)] = Variant(labels, learner)
    return list(found.values())


def _own_grids(names: Collection[Any], grid: Grid) -> dict[Any, list[Grid]]:
    """For each learner, the grid that all share, and the one under its name if there is any."""
    if not isinstance(grid, Mapping):
        return {name: [grid] for name in names}
    own: dict[Any, Any] = {}
    for name, values in grid.items():
        is_points = isinstance(values, list | tuple) and all(isinstance(x, Mapping) for x in values)
        if name in names and (is_points or isinstance(values, Mapping)):
            own[name] = values
        elif isinstance(values, Mapping):
            if None in names:
                raise UsageError(f"the grid needs a list of values for {name}, not a dict")
            raise unknown("learner", name, map(str, names))
    # An iterator of values must last for every learner.
    shared = {n: list(x) if isinstance(x, Iterator) else x for n, x in grid.items() if n not in own}
    return {name: [own.get(name, ()), shared] for name in names}


def _crossed(grids: Sequence[Grid], room: int) -> list[Mapping[str, Any]]:
    """Every combination of a point from each grid."""
    points: list[Mapping[str, Any]] = [{}]
    for grid in grids:
        pairs = list(itertools.product(points, _points(grid, room // len(points))))
        for name in (name for first, second in pairs for name in first if name in second):
            raise UsageError(f"setting {name!r} is in both a learner's own grid and the shared one")
        points = [{**first, **second} for first, second in pairs]
    return points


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
    if (math.prod(map(len, axes.values())) if isinstance(grid, Mapping) else len(grid) or 1) > room:
        raise UsageError(f"the sweep has more than {MAX_RUNS:,} runs; split it")
    if isinstance(grid, Mapping):
        return [dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values())]
    return list(grid) or [{}]


def stages_of(learner: Learner, started: bool) -> list[Stage]:
    """The learner's earlier stages, checked. Those with no budget are left out."""
    stages = list(with_defaults(learner, LearnerDefaults).stages(started))
    names = [stage.name for stage in stages]
    if len(set(names)) < len(names) or not all(name and isinstance(name, str) for name in names):
        raise UsageError(f"each stage needs a name of its own, not {names}")
    budgets = [whole_number(f"the budget of stage {s.name!r}", s.budget, low=0) for s in stages]
    return [
        Stage(stage.name, settings.validated(stage.learner), budget)
        for stage, budget in zip(stages, budgets, strict=True)
        if budget
    ]


def with_stages(last: Sequence[Variant], first_policies: Sequence[Policy]) -> list[Variant]:
    """The `last` variants, then their earlier stages. Those that compute the same are shared."""
    variants = list(last)
    alike: dict[str, list[int]] = collections.defaultdict(list)  # numbers, by description
    for place, setting in enumerate(last):
        learner = setting.learner
        if first_policies:
            learner = with_defaults(learner, LearnerDefaults).after(first_policies)
        before: tuple[int, ...] = ()
        for stage in stages_of(learner, started=bool(first_policies)):
            variant = Variant({}, stage.learner, stage.name, stage.budget, before)
            numbers = alike[json.dumps([before, stage.name, stage.budget, variant.description])]
            same = (n for n in numbers if computes_alike(variants[n].learner, stage.learner))
            if (number := next(same, None)) is None:
                numbers.append(number := len(variants))
                variants.append(variant)
            before += (number,)
        variants[place] = dataclasses.replace(setting, learner=learner, before=before)
    return variants


def first_policies(start: Results | Run | None, seeds: Sequence[int]) -> list[Policy]:
    """The policy that each seed begins from. Empty without a `start`."""
    if start is None:
        return []
    if not isinstance(start, Results | Run):
        raise UsageError(f"start takes a run or results, such as jd.load(folder), not {start!r}")
    runs, policies = [start] if isinstance(start, Run) else list(start), []
    for seed in seeds:
        matches = runs if len(runs) == 1 else [run for run in runs if run.seed == seed]
        if len(matches) != 1:
            raise UsageError(f"start needs one run with seed {seed}, but has {len(matches)}")
        if not matches[0].metrics:
            raise UsageError(f"run {matches[0].index} of start is not finished; resume it first")
        policies.append(matches[0].policy)
    return policies


def digest_of_start(policies: Sequence[Policy]) -> str | None:
    return digest([_weights_of(policy, "start") for policy in policies]) if policies else None


def label_of_start(start: Results | Run | None) -> str | bool:
    """Equal for all seeds of one earlier experiment, so that only the runs from those pool."""
    if start is None:
        return False
    runs = [start] if isinstance(start, Run) else start
    experiments = {json.dumps([run.description, run.code, run.started, run.spent]) for run in runs}
    return digest(sorted(experiments)).removeprefix(DATA)[:8]


def jobs_of(
    variants: Sequence[Variant],
    seeds: Sequence[int],
    first_policies: Sequence[Policy],
    budget: int | None,
    eval_every: int | None,
) -> list[Job]:
    """A job for each variant and, within it, for each seed."""
    rows: list[list[Job]] = []
    for number, variant in enumerate(variants):
        schedule = _schedule(variant.learner, variant.budget or budget, eval_every)
        numbered = enumerate(seeds, number * len(seeds))
        rows.append([Job(i, variant.learner, s, *schedule, variant.stage) for i, s in numbered])
    for variant, row in zip(variants, rows, strict=True):
        for place, job in enumerate(row):
            job.source = rows[variant.before[-1]][place] if variant.before else None
            if variant.stage is None and first_policies:
                first = rows[variant.before[0]][place] if variant.before else job
                first.weights = _adopted(job.learner, first.learner, first_policies[place])
    return [job for row in rows for job in row]


def _adopted(learner: Learner, first_stage: Learner, policy: Policy) -> PyTree:
    """What the `init` of a learner's first stage gets, for the run to begin as `policy`."""
    last, first = (with_defaults(each, LearnerDefaults) for each in (learner, first_stage))
    weights = last.adopt(policy)
    if (fits := last.accepts(weights)) is None and (fits := first.accepts(weights)) is None:
        own = _weights_of(policy_shapes(first_stage), type(first_stage).__name__)
        fits = jax.tree.map(np.shape, own) == jax.tree.map(np.shape, weights)
    if not fits:
        raise UsageError("the weights of start do not fit: they are of another network or task")
    return weights


def _weights_of(policy: Policy, owner: str) -> PyTree:
    if (weights := with_defaults(policy, PolicyDefaults).weights) is None:
        raise UsageError(f"the policy of {owner} has no `weights`, so none can be handed over")
    return weights


def _schedule(
    learner: Learner, budget: int | None, eval_every: int | None
) -> tuple[int, Sequence[int]]:
    """The updates to make, and those after which to evaluate."""

    def updates(units: int) -> int:
        return math.ceil(units / learner.units_per_update)

    total = updates(whole_number("budget", learner.default_budget if budget is None else budget))
    if total < updates(least := with_defaults(learner, LearnerDefaults).least_budget):
        raise UsageError(
            f"{type(learner).__name__} learns nothing from a budget under {least:,} {learner.unit}"
        )
    if eval_every is None:
        return total, tuple(map(updates, _MARKS))
    interval = updates(whole_number("eval_every", eval_every))
    return total, range(interval, total + interval, interval)
