"""What a sweep tells while it runs: the callback, warnings and the folder's CSV files."""

import collections
import contextlib
import dataclasses
import math
import numbers
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import jax
import numpy as np

from jaxdial.core import Learner, PyTree
from jaxdial.errors import UsageError, whole_number
from jaxdial.results import format
from jaxdial.results.results import Results, Run
from jaxdial.run import distributed, probe
from jaxdial.run.engine import Engine
from jaxdial.run.grid import Grid, Job, Variant, seed_list, variants, with_stages
from jaxdial.run.manifest import Manifest, manifest_of, results_of
from jaxdial.run.placement import GB, Placer
from jaxdial.run.programs import policy_shapes
from jaxdial.storage.description import digest
from jaxdial.storage.folder import Folder, replace_text

Callback = Callable[[dict[str, Any]], object]
TABLE_SECONDS = 60.0  # between rewrites of the CSV files
_TABLE_SHARE = 0.005  # of the time, at most, for those rewrites


class Announcer:
    """Tells of a job's latest evaluation, once for each run that the job is a stage of."""

    def __init__(self, results: Results, callback: Callback | None) -> None:
        self._callback = callback
        self._runs = collections.defaultdict(list)
        for run in results:
            for stage in (*run.stages.values(), run):
                self._runs[id(stage._progress)].append(stage)

    def __call__(self, job: Job) -> None:
        progress, runs = job.progress, self._runs[id(job.progress)]
        point = {"step": progress.step, **progress.final} if progress.final else progress.curve[-1]
        for run in runs:
            if progress.diverged_at == progress.step and not progress.final:
                stage = f" in stage {job.stage}" if job.stage else ""
                warnings.warn(
                    f"run {run.index} (seed {run.seed}) diverged{stage}: its weights or training "
                    f"metrics are not finite after {run.spent:,} {run.unit}",
                    stacklevel=1,
                )
            if self._callback:
                self._callback(run._row(**point) | {"stage": job.stage, "final": job.finished})


class TableWriter(contextlib.AbstractContextManager):
    """Keeps a folder's CSV files up with its checkpoints: now and then, and on leaving.

    The checkpoints hold all that they say, so one that cannot be written stops nothing.
    """

    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self._folder, self._manifest = folder, manifest
        self._due = time.monotonic() + TABLE_SECONDS
        self._earlier_budget = folder.earlier_budget(manifest)  # until its final.csv is copied
        self._failures: dict[str, OSError] = {}

    def outdated(self) -> dict[str, str]:
        """The text that each file should have and has not."""
        saved = results_of(self._manifest, self._folder.progress, _not_needed, _not_needed)
        texts = format.csv_files(saved)
        for name, text in list(texts.items()):
            with contextlib.suppress(OSError):
                if self._read(name) == text:
                    del texts[name]
        return texts

    def __enter__(self) -> None:
        self._copy_final()

    def refresh(self) -> None:
        if (began := time.monotonic()) >= self._due:
            self._write()
            self._due = began + max(TABLE_SECONDS, (time.monotonic() - began) / _TABLE_SHARE)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with contextlib.suppress(*[UsageError] if kind else []):  # The first error is the cause.
            self._write()
        for name, error in self._failures.items():
            note(
                f"cannot write {self._folder.path / name}: {error.strerror or error}. "
                "The results are in the checkpoints, and the same sweep writes the tables again"
            )

    def _write(self) -> None:
        self._folder.require_held()
        self._failures.clear()
        self._copy_final()
        for name, text in self.outdated().items():
            if name != "final.csv" or self._earlier_budget is None:
                with self._trying(name):
                    replace_text(self._folder.path / name, text)

    def _copy_final(self) -> None:
        """Runs of another budget are about to replace its rows."""
        if self._earlier_budget is not None:
            with self._trying(name := f"final-{self._earlier_budget}.csv"):
                if text := self._read("final.csv"):
                    replace_text(self._folder.path / name, text)
                self._earlier_budget = None

    def _read(self, name: str) -> str | None:
        file = self._folder.path / name
        return file.read_bytes().decode(errors="replace") if file.exists() else None

    @contextlib.contextmanager
    def _trying(self, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._failures[name] = error


def note(text: str) -> None:
    """Not a warning, which `-W error` would turn into a failure."""
    with contextlib.suppress(OSError):
        print(f"jaxdial: note: {text}", file=sys.stderr)


def _not_needed(job: int) -> NoReturn:
    raise AssertionError("tables read no learner and no policy")


# MERGED: First weights from earlier runs.


def first_policy(start: Results | Run | None, seed: int) -> Any:
    """The policy of `start` that the runs with this seed begin from."""
    if start is None:
        return None
    if not isinstance(start, Results | Run):
        raise UsageError(f"start takes a run or results, such as jd.load(folder), not {start!r}")
    runs = [start] if isinstance(start, Run) else list(start)
    matches: list[Any] = runs if len(runs) == 1 else [run for run in runs if run.seed == seed]
    if len(matches) != 1:
        raise UsageError(f"start needs one run with seed {seed}, but has {len(matches)}")
    if not matches[0].metrics:
        raise UsageError(f"run {matches[0].index} of start is not finished; resume it first")
    return matches[0].policy


def first_weights(learner: Learner, first_stage: Learner, policy: Any) -> PyTree:
    """What the `init` of a learner's first stage gets, for the run to begin as `policy`."""
    weights = learner.adopt(policy) if hasattr(learner, "adopt") else policy.weights
    judge = learner if hasattr(learner, "accepts") else first_stage
    if hasattr(judge, "accepts"):
        fits = judge.accepts(weights)
    else:
        shapes = (jax.tree.map(np.shape, each) for each in (policy_shapes(judge).weights, weights))
        fits = next(shapes) == next(shapes)
    if not fits:
        raise UsageError("the weights of start do not fit: they are of another network or task")
    return weights


# MERGED: `train` and `sweep`.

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
    policies = {seed: first_policy(start, seed) for seed in seeds}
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
    with distributed.together():  # Every refusal comes here, before anything is written.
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
    elif distributed.is_leader() and (tables := TableWriter(folder, manifest)).outdated():
        # A kill can leave the tables behind. In a read-only folder they stay so.
        with contextlib.suppress(UsageError), folder.claim(None), tables:
            pass
    if is_finished and distributed.is_leader():
        note(f"nothing was trained: this sweep is finished, and was read from {folder.path}")
    return results


def _run_in(folder: Folder, manifest: Manifest, engine: Engine) -> None:
    try:
        with distributed.deferred_signals(engine.interrupts), contextlib.ExitStack() as stack:
            with distributed.together():
                if distributed.is_leader():
                    stack.enter_context(folder.claim(manifest))
                    stack.enter_context(tables := TableWriter(folder, manifest))
                    engine.on_idle = tables.refresh
            with distributed.together():
                if not distributed.is_leader():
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
                first.weights = first_weights(job.learner, first.learner, policy)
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
