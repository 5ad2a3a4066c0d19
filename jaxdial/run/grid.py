"""From the arguments of a sweep to its list of runs."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jaxdial import settings
from jaxdial.core import Learner
from jaxdial.errors import MAX_SEED, UsageError, whole_number
from jaxdial.run.description import Description, describe, labelled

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
