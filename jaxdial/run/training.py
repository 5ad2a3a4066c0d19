"""`train` and `sweep`."""

import contextlib
import dataclasses
import math
import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax

from jaxdial.core import Learner
from jaxdial.errors import UsageError, whole_number
from jaxdial.run import cluster, probe, starts, threads
from jaxdial.run.bulletins import Announcer, Callback, TableWriter, note
from jaxdial.run.description import digest
from jaxdial.run.engine import Engine
from jaxdial.run.grid import Grid, Variant, seed_list, variants
from jaxdial.run.jobs import Job
from jaxdial.run.manifest import Manifest, manifest_of, results_of
from jaxdial.run.placement import GB, Placer
from jaxdial.run.results import Results, Run
from jaxdial.run.stages import with_stages
from jaxdial.run.store import Folder

# Where curves have their points by default: dense at first, and the same for every budget.
_MARKS = [mark * 10**power for power in range(9) for mark in (10, 15, 20, 30, 40, 50, 75)]


def train(learner: Learner, budget: int | None = None, seed: int = 0, **options: Any) -> Run:
    """One run. Takes the options of `sweep`."""
    for name in options.keys() & {"seeds", "grid"}:
        raise UsageError(f"train makes one run; for {name}, call sweep")
    return sweep(learner, budget=budget, seed=seed, seeds=1, **options)[0]


def sweep(
    learner: Learner | Mapping[str, Learner],
    grid: Grid = (),
    *,
    seeds: int | Iterable[int] = 1,
    seed: int = 0,
    budget: int | None = None,
    out: str | os.PathLike[str] | None = None,
    start: Results | Run | None = None,
    eval_every: int | None = None,
    eval_episodes: int = 1_000,
    test_episodes: int = 10_000,
    parallel: int | None = None,
    workers: int | None = None,
    memory: float | None = None,
    progress: bool = True,
    callback: Callback | None = None,
) -> Results:
    """Trains every setting of a grid with every seed.

    Args:
        learner: a learner, or several by name.
        grid: values by dotted name, as a dict of lists (all combinations) or a list of dicts.
            Settings that differ only in numbers share one compiled program.
        seeds: how many, counting from `seed`; or a list of them.
        seed: the first seed.
        budget: in the learner's unit, rounded up to whole updates. Each learner has a default.
            It covers the last stage; earlier ones have settings of their own.
        out: a folder to save to. The same call resumes it, and a larger budget extends it.
        start: earlier runs to take the first weights from, seed by seed. One run serves all.
        eval_every: units between the points of the curve. By default they thin out, seven to
            each tenfold.
        eval_episodes: fresh dialogues or examples for each of those points.
        test_episodes: the same for the final evaluation.
        parallel: how many runs to vmap on each device. By default as many as fit; on a CPU, one.
        workers: how many such waves to advance at once on a CPU. By default one per core, as far
            as they fit in memory.
        memory: the GB that the runs may take on each device, or on a CPU in all. By default
            what is free, within a container's or scheduler's limit.
        progress: whether to show a progress bar on standard error.
        callback: called after each evaluation with a dict: its row of `results.table` or
            `results.final`, with `stage` (None for the last) and `final`. Calls never overlap.
    """
    seeds = seed_list(seeds, first=seed)
    settings = variants(learner, grid, len(seeds))
    eval_episodes = whole_number("eval_episodes", eval_episodes, high=10**7)
    test_episodes = whole_number("test_episodes", test_episodes, high=10**7)
    parallel = None if parallel is None else whole_number("parallel", parallel)
    workers = None if workers is None else whole_number("workers", workers)
    if memory is not None and not (isinstance(memory, numbers.Real) and memory > 0):
        raise UsageError(f"memory must be a number of GB above zero, not {memory!r}")
    if callback is not None and not callable(callback):
        raise UsageError(f"callback must be a function of one row, not {callback!r}")
    if out is None and jax.process_count() > 1:
        raise UsageError("several processes need out=, a folder that all of them can reach")
    policies = {seed: starts.first_policy(start, seed) for seed in seeds}
    if start is not None:
        settings = [_after(variant, list(policies.values())) for variant in settings]
    settings = with_stages(settings, started=start is not None)
    jobs = _jobs(settings, policies, budget, eval_every)

    folder = None if out is None else Folder(out)
    protocol = {"seeds": seeds, "eval_episodes": eval_episodes, "test_episodes": test_episodes}
    protocol["start"] = None if start is None else digest([p.weights for p in policies.values()])
    updates = [job.updates for job in jobs[:: len(seeds)]]
    manifest = manifest_of(settings, protocol, updates, traced=folder is not None)
    results = results_of(
        manifest,
        lambda job: jobs[job].progress,
        lambda job: jobs[job].learner,
        lambda job: jobs[job].trained_policy(folder),
    )
    placer = Placer(eval_episodes, parallel, workers, memory and memory * GB, folder is not None)
    engine = Engine(placer, test_episodes, folder, progress, Announcer(results, callback))
    with cluster.together():  # Every refusal comes here, before anything is written.
        if folder:
            folder.inspect(
                manifest, lambda: probe.require_same_results(folder, manifest, jobs, eval_episodes)
            )
        engine.plan(jobs)
    if folder is None:
        engine.run()
        return results
    is_finished = all(job.finished for job in jobs)
    if not is_finished or folder.earlier_budget(manifest) is not None:
        _run_in(folder, manifest, engine)
    elif cluster.is_leader() and (tables := TableWriter(folder, manifest)).outdated():
        # A kill can leave the tables behind. In a read-only folder they stay so.
        with contextlib.suppress(UsageError), folder.claim(None), tables:
            pass
    if is_finished and cluster.is_leader():
        note(f"nothing was trained: this sweep is finished, and was read from {folder.path}")
    return results


def _run_in(folder: Folder, manifest: Manifest, engine: Engine) -> None:
    try:
        with threads.deferred_signals(engine.interrupts), contextlib.ExitStack() as stack:
            with cluster.together():
                if cluster.is_leader():
                    stack.enter_context(folder.claim(manifest))
                    stack.enter_context(tables := TableWriter(folder, manifest))
                    engine.on_idle = tables.refresh
            with cluster.together():
                if not cluster.is_leader():
                    folder.join(manifest)
            engine.run()
    except BaseException as error:
        if error in engine.interrupts:
            error.add_note(f"the work is saved in {folder.path}, and the same sweep resumes it")
        raise


def _after(variant: Variant, policies: list[Any]) -> Variant:
    """A learner may need to know what its first weights were trained on."""
    if not hasattr(variant.learner, "after"):
        return variant
    return dataclasses.replace(variant, learner=variant.learner.after(policies))


def _jobs(
    settings: Sequence[Variant],
    policies: Mapping[int, Any],
    budget: int | None,
    eval_every: int | None,
) -> list[Job]:
    """A job for each variant and, within it, for each seed of the first `policies`."""
    rows: list[list[Job]] = []
    for number, variant in enumerate(settings):
        schedule = _schedule(variant.learner, variant.budget or budget, eval_every)
        numbered = enumerate(policies, number * len(policies))
        rows.append([Job(i, variant.learner, s, *schedule, variant.stage) for i, s in numbered])
    for variant, row in zip(settings, rows, strict=True):
        for place, job in enumerate(row):
            job.source = rows[variant.before[-1]][place] if variant.before else None
            if variant.stage is None and (policy := policies[job.seed]) is not None:
                first = rows[variant.before[0]][place] if variant.before else job
                first.weights = starts.first_weights(job.learner, first.learner, policy)
    return [job for row in rows for job in row]


def _schedule(
    learner: Learner, budget: int | None, eval_every: int | None
) -> tuple[int, Sequence[int]]:
    """The updates to make, and those after which to evaluate."""

    def updates(units: int) -> int:
        return math.ceil(units / learner.units_per_update)

    total = updates(whole_number("budget", learner.default_budget if budget is None else budget))
    if total < updates(least := getattr(learner, "least_budget", 1)):
        raise UsageError(
            f"{type(learner).__name__} learns nothing from a budget under {least:,} {learner.unit}"
        )
    if eval_every is None:
        return total, tuple(map(updates, _MARKS))
    interval = updates(whole_number("eval_every", eval_every))
    return total, range(interval, total + interval, interval)
