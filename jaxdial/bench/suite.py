"""Benchmarks by name: `TASK:WORK`, a task for all of its kinds of work, or `matmul`."""

import dataclasses
import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
from tqdm import tqdm

from jaxdial.bench import workloads
from jaxdial.bench.workloads import Case, Kind, kinds_of
from jaxdial.errors import UsageError, unknown, whole_number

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
