"""Benchmarks by name: `TASK:WORK`, a task for all of its kinds of work, or `matmul`."""

import dataclasses
import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
from tqdm import tqdm

from jaxdial.bench import workloads
from jaxdial.bench.workloads import Work
from jaxdial.core import LearnerDefaults, Policy, with_defaults
from jaxdial.errors import UsageError, unknown, whole_number
from jaxdial.evaluation import random_policy, rule_policy
from jaxdial.registry import learners, tasks
from jaxdial.run.grid import stages_of
from jaxdial.run.sweep import train
from jaxdial.settings import has, override, validated

PEAK = "matmul"
# The default selection, and the sizes that each is also tried at. Each size compiles anew.
DEFAULT: dict[str, tuple[str, ...]] = {
    "zodiac:rule": ("batch",),
    "zodiac:dqn": (),
    "zodiac:ppo": (),
    "zodiac:dqn-run": ("width",),
    "restaurant:rule": (),
    "restaurant:dqn-step": (),
    "restaurant:gnn-step": (),
    "spelling:likelihood": (),
    "spelling:actor-critic": (),
    "spelling:beam": (),
}
_CPU_SIZES = {"batch": (16, 128, 1_024), "width": (1, 3)}
_ACCELERATOR_SIZES = {"batch": (1_024, 16_384, 131_072), "width": (1, 16, 256)}


@dataclasses.dataclass(frozen=True)
class Case:
    task: str
    preset: str = "tuned"
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    budget: int | None = None
    batch: int | None = None  # None for the work's own
    width: int = 1

    def learner(self, name: str | None = None) -> Any:
        name = name or learners.default(self.task)
        return learners.learner(name, self.task, self.preset, **self.settings)

    def batched(self, learner: Any, setting: str) -> Any:
        return validated(override(learner, {setting: self.batch} if self.batch else {}))


@dataclasses.dataclass(frozen=True)
class Kind:
    work: Callable[[Case], Work]
    axes: tuple[str, ...] = ("batch",)  # the sizes of a case that it reads
    learner: str | None = None  # that it builds; None for the task's first


@dataclasses.dataclass(frozen=True)
class Benchmark:
    name: str
    kind: Kind
    case: Case


def choose(
    names: Sequence[str] = (),
    batches: Sequence[int] = (),
    widths: Sequence[int] = (),
    preset: str = "tuned",
    settings: Mapping[str, Any] | None = None,
    budget: float | None = None,
) -> list[Benchmark]:
    """Each named benchmark at each of the sizes that apply to it, checked before any is timed."""
    sizes = {"batch": batches, "width": widths}
    sizes = {a: sorted({whole_number(a, n, high=2**20) for n in own}) for a, own in sizes.items()}
    units = None if budget is None else whole_number("budget", budget)
    usual = _CPU_SIZES if jax.default_backend() == "cpu" else _ACCELERATOR_SIZES
    found = {name: (task, kind) for given in names or DEFAULT for name, task, kind in _named(given)}
    chosen = []
    for name, (task, kind) in found.items():
        case = Case(task, preset, settings or {}, units)
        if name != PEAK:
            case.learner(kind.learner)
        shown = () if names else DEFAULT[name]
        axes: dict[str, Any] = {a: sizes[a] or usual[a] * (a in shown) for a in kind.axes}
        points = itertools.product(axes.get("batch") or [None], axes.get("width") or [1])
        for batch, width in points:
            sized = dataclasses.replace(case, batch=batch, width=width)
            chosen.append(Benchmark(name, kind, sized))
    for axis, option in (("batch", "--batches"), ("width", "--widths")):
        if sizes[axis] and not any(axis in each.kind.axes for each in chosen):
            raise UsageError(f"{option} does not apply to {', '.join(found)}")
    return chosen


def run(
    chosen: Sequence[Benchmark], cpu_time: bool = False, trace: Path | None = None
) -> list[dict[str, Any]]:
    """A row for each. `cpu_time` counts the process's CPU seconds in place of the wall clock's."""
    if cpu_time and jax.default_backend() != "cpu":
        raise UsageError("--cpu-time would leave out the accelerator's time")
    clock, rows = time.process_time if cpu_time else time.perf_counter, []
    for number, each in enumerate(bar := tqdm(chosen, disable=None, leave=False)):
        bar.set_description(each.name)
        jax.clear_caches()  # or else a benchmark would inherit programs from those before it
        work = each.kind.work(each.case)
        row = {
            "benchmark": each.name,
            "preset": each.case.preset,
            **{f"set.{name}": value for name, value in each.case.settings.items()},
            "budget": each.case.budget,
            "batch": work.batch,
            "width": each.case.width if "width" in each.kind.axes else None,
            **workloads.measure(work, clock, trace and trace / str(number)),
            "clock": "cpu" if cpu_time else "wall",
        }
        if work.flops:  # The peak is taken now, under the same load on the machine.
            peak = workloads.measure(workloads.products(), clock)["fastest"]
            flops = work.flops * row["per_second"]
            row |= {"gflops": flops / 1e9, "peak_gflops": peak / 1e9, "share_of_peak": flops / peak}
        rows.append(row)
    return rows


def _named(name: str) -> Iterator[tuple[str, str, Kind]]:
    """The full name, task and kind of each benchmark that `name` stands for."""
    if name == PEAK:
        yield name, "", Kind(lambda case: workloads.products(case.batch))
        return
    task, colon, work = name.rpartition(":")
    if not colon or Path(name).exists():  # A path to one's own files may hold a colon.
        task, work = name, ""
    kinds = kinds_of(task)
    if work and work not in kinds:
        raise unknown("benchmark", name, [f"{task}:{each}" for each in kinds])
    yield from ((f"{task}:{each}", task, kinds[each]) for each in ([work] if work else kinds))


def kinds_of(task: str) -> dict[str, Kind]:
    """The `benchmarks` of a task, and for each of its learners: updates, its own, and runs."""
    env = tasks.make(task)
    kinds = {name: _OF_TASKS[name] for name in env.benchmarks}
    for name, build in learners.suited(tasks.find(task)).items():
        kinds[name] = Kind(partial(_updates, name), ("batch", "width"), name)
        for own in with_defaults(build(env), LearnerDefaults).benchmarks:
            kinds[f"{name}-{own}"] = Kind(partial(_OF_LEARNERS[own], name), learner=name)
        kinds[f"{name}-run"] = Kind(partial(_whole_runs, name), ("width",), name)
    return kinds


def _simulation(policy: Callable[[Any], Policy], case: Case) -> Work:
    env = case.learner().env
    return workloads.simulation(env, policy(env), case.batch)


def _decoding(beam: int, case: Case) -> Work:
    return workloads.decoding(case.learner(), beam, case.batch or 256)


def _games(planner: str | None, case: Case) -> Work:
    learner = case.learner(planner if planner in learners.LEARNERS else None)
    player, num_envs = workloads.trained_policy(case.task), case.batch or 128
    if planner:
        player = learner.env.player(player, {}, planner, case.preset)
    if planner in learners.LEARNERS:  # The learner of that name has the search's settings too.
        player = override(player, {n: v for n, v in case.settings.items() if has(player, n)})
    return workloads.games(learner.env, player, num_envs * (2 if planner else 30), num_envs)


def _updates(name: str, case: Case) -> Work:
    learner = case.learner(name)
    if has(learner, "validate_every"):  # It reads a corpus, so its tokens are counted.
        learner = case.batched(learner, "batch_size").replace(validate_every=2**31 - 1)
        return workloads.reading(learner, case.width)
    sizes = [name for name in ("dialogues_per_update", "batch_size") if has(learner, name)]
    learner = case.batched(learner, sizes[0] if sizes else "batch_size")
    optional, run = with_defaults(learner, LearnerDefaults), None
    for stage in stages_of(learner, started=False):  # Their weights decide how long it talks.
        run = train(stage.learner, budget=stage.budget, start=run, progress=False)
    budget = case.budget or (optional.least_budget if optional.least_budget > 1 else None)
    return workloads.training(learner, case.width, budget, run and optional.adopt(run.policy))


def _gradient_steps(name: str, case: Case) -> Work:
    return workloads.gradient_steps(case.batched(case.learner(name), "batch_size"))


def _whole_runs(name: str, case: Case) -> Work:
    return workloads.whole_runs(case.learner(name), case.width, case.budget)


_OF_TASKS = {
    "rule": Kind(partial(_simulation, rule_policy)),
    "random": Kind(partial(_simulation, random_policy)),
    "greedy": Kind(partial(_decoding, 1)),
    "beam": Kind(partial(_decoding, 5)),
    "self-play": Kind(partial(_games, None)),
    "search": Kind(partial(_games, "badp"), learner="badp"),
    "rollouts": Kind(partial(_games, "rollouts")),
}
_OF_LEARNERS = {"step": _gradient_steps}
