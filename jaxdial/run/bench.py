"""Timing a piece of work: its compiling, its steady speed and its memory."""

import dataclasses
import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.extend
import joblib

from jaxdial.run import processor
from jaxdial.run.placement import scratch_bytes

REPEATS = 5
FEWEST_REPEATS, PATIENCE_SECONDS = 3, 5.0  # Slow work stops at the first once past the second.
REPEAT_SECONDS = 0.2  # A repeat calls the work until this has passed.

Clock = Callable[[], float]


@dataclasses.dataclass(frozen=True)
class Work:
    unit: str
    run: Callable[[int], float]  # from a seed to the units done, once the device has finished
    batch: int | None = None
    flops: float | None = None  # in the matrix products of a unit, if those should bound it


def measure(
    work: Work, clock: Clock = time.perf_counter, trace: Path | None = None
) -> dict[str, Any]:
    """The median rate of several repeats, after a first call that compiles.

    Memory is that of the largest program that this compiled, with its arguments and results.
    With `trace`, one further call is recorded there by JAX's profiler.
    """
    earlier, seeds = _programs(), itertools.count()
    first_units, first_seconds = _repeat(work, seeds, clock, least=0)
    rates: list[float] = []
    deadline = clock() + PATIENCE_SECONDS
    while len(rates) < FEWEST_REPEATS or (len(rates) < REPEATS and clock() < deadline):
        units, seconds = _repeat(work, seeds, clock, REPEAT_SECONDS)
        rates.append(units / seconds)
    if trace is not None:
        with jax.profiler.trace(trace, create_perfetto_trace=True):
            work.run(next(seeds))

    median = statistics.median(rates)
    sizes = [p.get_compiled_memory_stats() for p in _programs() if p not in earlier]
    peak = max((size.argument_size_in_bytes + scratch_bytes(size) for size in sizes), default=None)
    return {
        "unit": work.unit,
        "per_second": median,
        "per_second_se": statistics.stdev(rates) * math.sqrt(math.pi / 2 / len(rates)),
        "slowest": min(rates),
        "fastest": max(rates),
        "repeats": len(rates),
        "compile_seconds": round(max(first_seconds - first_units / median, 0), 1),
        "peak_mb": peak and peak / 1e6,
        **hardware(),
    }


def hardware() -> dict[str, Any]:
    return {
        "device": jax.devices()[0].device_kind,
        "devices": jax.local_device_count(),
        "processor": processor.name(),
        "cores": joblib.cpu_count(),
        "jax": jax.__version__,
    }


def _repeat(work: Work, seeds: Iterator[int], clock: Clock, least: float) -> tuple[float, float]:
    began = clock()
    units = work.run(next(seeds))
    while (seconds := clock() - began) < least:
        units += work.run(next(seeds))
    return units, seconds


def _programs() -> list[Any]:
    return jax.extend.backend.get_backend().live_executables()
