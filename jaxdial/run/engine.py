"""The host side of a sweep: it advances batches of runs in chunks, evaluates and saves them."""

import bisect
import collections
import concurrent.futures
import contextlib
import dataclasses
import math
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from jaxdial.checks import require_metric_names
from jaxdial.errors import UsageError
from jaxdial.results.runs import grouped
from jaxdial.run import distributed
from jaxdial.run.grid import Job
from jaxdial.run.placement import Group, Pool, Resources
from jaxdial.run.programs import TEST, VALIDATION, Carry, RunBatch, policy_shapes
from jaxdial.run.saving import Saver, restored
from jaxdial.storage.folder import Folder

CHUNK_SECONDS = 0.5  # how long Ctrl-C may have to wait
CHECKPOINT_SECONDS = 8.0  # of work that a kill may cost, unless saving is slow
CHECKPOINT_SHARE = 0.04  # of its time that a batch may spend on saves along the way


class _Bar(tqdm):
    """Outlives a closed pipe, which a Ctrl-C leaves behind `| tee`."""

    def display(self, *arguments: Any, **options: Any) -> None:
        with contextlib.suppress(OSError):
            super().display(*arguments, **options)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            super().close()


@dataclasses.dataclass
class Engine:
    """Call `plan`, then `run`. Jobs go in levels: all first stages, then all second ones."""

    resources: Resources
    test_size: int  # examples for the final evaluation
    folder: Folder | None
    show_progress: bool
    on_evaluation: Callable[[Job], None]  # after a point of its curve, and after its final one
    on_idle: Callable[[], None] = lambda: None  # on the calling thread, about once a second
    interrupts: list[BaseException] = dataclasses.field(default_factory=list)  # Any stops it.

    def plan(self, jobs: Sequence[Job]) -> None:
        """Compiles and sizes all the work, and refuses what cannot be done. Writes nothing."""
        by_depth = grouped(jobs, lambda job: job.depth)
        levels = [by_depth[depth] for depth in sorted(by_depth)]
        self._resume(jobs)
        own = [distributed.share([job for job in level if not job.finished]) for level in levels]
        self._pending = {job for share in own for job in share}
        plans = [self.resources.groups(level, self._pending) for level in levels]
        kept = sum(g.policy_bytes * len(g.jobs) for groups in plans for g in groups)
        workers = [self.resources.workers_for(groups, kept) if groups else 0 for groups in plans]
        self._levels = list(zip(levels, plans, workers, strict=True))
        for group in (group for groups in plans for group in groups):
            for job in self._pending.intersection(group.jobs):
                if self.folder and job.progress.step:
                    new = self.folder.require_fit(job.index, "state", group.run_carry)
                    if all(point["step"] < job.progress.step for point in job.progress.curve):
                        job.progress.partial = job.progress.partial + new
                elif self.folder and job.source and job.source.finished:
                    like = policy_shapes(job.source.learner)
                    self.folder.require_fit(job.source.index, "policy", like)

    def run(self) -> None:
        """Brings every job to its end, stage by stage. On Ctrl-C or an error, saves the work."""
        for level, groups, count in self._levels:
            with distributed.together(self._raise_interrupt) as check_others:
                if groups:
                    self._run_level(groups, count, check_others)
                self._raise_interrupt()
            if self.folder and jax.process_count() > 1:
                # None may save or delete while others are reading.
                with distributed.together(self._raise_interrupt):
                    self.folder.require_held()
                    self.folder.scan()
                    self._resume(level)
                    if not all(job.finished for job in level):
                        raise UsageError("the processes differ in their budget or their folder")

    def _raise_interrupt(self) -> None:
        if self.interrupts:
            raise self.interrupts[0]

    @property
    def _stopping(self) -> bool:
        # Plain values, since a signal handler that waited for a lock could wait for itself.
        return self._is_left or bool(self._failures or self.interrupts)

    def _resume(self, jobs: Sequence[Job]) -> None:
        if self.folder is None:
            return
        for job in jobs:
            vars(job.progress).update(vars(self.folder.progress(job.index)))
        for job in jobs:
            if job.progress.step > job.updates:
                reached = max(
                    other.progress.step * other.learner.units_per_update
                    for other in jobs
                    if other.stage == job.stage
                )
                raise UsageError(
                    f"{self.folder.path} has passed this budget; ask for {reached} or more"
                )

    def _run_level(
        self, groups: Sequence[Group], workers: int, check: Callable[[], object]
    ) -> None:
        shares = [(group, [job for job in group.jobs if job in self._pending]) for group in groups]
        batches = collections.deque((g, own) for g, share in shares for own in g.batches(share))
        jobs = [job for _, share in shares for job in share]
        self._lock = threading.Lock()
        self._is_left: bool = False
        self._failures: list[BaseException] = []
        self._bar = _Bar(
            total=sum(job.updates * job.learner.units_per_update for job in jobs),
            initial=sum(job.progress.step * job.learner.units_per_update for job in jobs),
            desc=jobs[0].stage,
            unit=f" {jobs[0].learner.unit}",
            unit_scale=True,
            mininterval=0.2 if sys.stderr.isatty() else 5,
            disable=not self.show_progress or not distributed.is_leader(),
        )
        ready = threading.Event()
        room = self.resources.room_to_save(groups, workers)
        self._saver = Saver(self.folder, room, self._guarded) if self.folder else None
        with self._bar, self._saver or contextlib.nullcontext(), Pool(workers) as pool:
            try:
                # No batch begins until all workers have: the pool does not wait for a thread
                # whose start a Ctrl-C cut into, so its work would not be saved in time.
                futures = [pool.submit(self._work, batches, ready) for _ in range(workers)]
                ready.set()
                while concurrent.futures.wait(futures, timeout=1).not_done:
                    check()
                    self.on_idle()
            finally:
                self._is_left = True
                ready.set()
                pool.shutdown()
                if self._failures:  # This outranks a Ctrl-C, after which all would seem saved.
                    raise self._failures[0]

    def _work(
        self, batches: collections.deque[tuple[Group, Sequence[Job]]], ready: threading.Event
    ) -> None:
        ready.wait()
        while not self._stopping:
            with self._lock:
                if not batches:
                    break
                group, jobs = batches.popleft()
            self._guarded(self._run_batch, group, jobs)
        if self._saver:
            self._guarded(lambda saver: saver.flush().result(), self._saver)

    def _guarded(self, function: Callable[..., object], *arguments: Any) -> None:
        """An error stops the sweep, and is raised once the work is saved."""
        try:
            function(*arguments)
        except BaseException as error:
            self._failures.append(error)

    def _run_batch(self, group: Group, jobs: Sequence[Job]) -> None:
        unsaved_since = time.monotonic()
        written: concurrent.futures.Future[float] | None = None  # when its last save ended
        batch, lead = group.batch(jobs), jobs[0]
        step = saved_step = lead.progress.step
        if self.folder and step > 0:
            carry = restored(self.folder, batch, [job.index for job in jobs], group.run_carry)
        else:
            carry = batch.start(batch.stack([job.first_weights(self.folder) for job in jobs]))

        chunk = 1
        while step < lead.updates and not self._stopping:
            evaluation = min(lead.evaluations[bisect.bisect(lead.evaluations, step)], lead.updates)
            last, began = min(step + chunk, evaluation), time.monotonic()
            carry = jax.block_until_ready(group.advance(batch, carry, step, last))
            fitting = (last - step) * CHUNK_SECONDS / max(time.monotonic() - began, 1e-6)
            chunk = max(1, min(int(fitting), 4 * chunk))  # Early updates may be the cheap ones.
            with self._lock:
                self._bar.update((last - step) * lead.learner.units_per_update * len(jobs))
            step = last
            for job in jobs:
                job.progress.step, job.progress.final = step, {}
            if step == evaluation:
                carry = self._validate(group, batch, jobs, carry)
            if self.folder is None or self._saver is None:
                continue
            now, interval = time.monotonic(), CHECKPOINT_SECONDS
            if written:
                seconds = (written.result() if written.done() else now) - unsaved_since
                interval = max(interval, seconds / CHECKPOINT_SHARE)
            if now - unsaved_since >= interval and step < lead.updates:
                self._keep(group, batch, jobs, carry, unsaved_since)
                unsaved_since, saved_step, written = now, step, self._saver.flush(time.monotonic)
            elif now - self.folder.unsaved_since >= CHECKPOINT_SECONDS:
                self._saver.flush()  # runs that finished meanwhile

        if step == lead.updates:
            self._test(group, jobs, carry)
        if step > saved_step or lead.finished:
            self._keep(group, batch, jobs, carry, unsaved_since)

    def _validate(self, group: Group, batch: RunBatch, jobs: Sequence[Job], carry: Carry) -> Carry:
        """Adds a point to each run's curve, and starts its training totals again."""
        outcomes = group.trial(batch, carry, VALIDATION, jobs[0].progress.step, group.eval_size)
        carry, *settled = batch.take_totals(carry)
        outcomes, (totals, is_finite) = jax.device_get((outcomes, settled))
        for run, job in enumerate(jobs):
            progress, score = job.progress, job.learner.score(batch.pick(outcomes, run))
            require_metric_names(score, job.learner.unit)
            updates = progress.step - (progress.curve[-1]["step"] if progress.curve else 0)
            whole = {k: v for k, v in batch.pick(totals, run).items() if k not in progress.partial}
            means, progress.partial = (
                {f"train_{k}": float(v) / updates for k, v in whole.items()},
                [],
            )
            if progress.diverged_at is None and not batch.pick(is_finite, run):
                progress.diverged_at = progress.step
            progress.curve.append({"step": progress.step, **score, **means})
            self._call_back(job)
        return carry

    def _test(self, group: Group, jobs: Sequence[Job], carry: Carry) -> None:
        """The final evaluation, in trials of the curve's size so that it needs no new program."""
        batch, trials = group.batch(jobs, held_out=True), []
        size, total = group.split_size or group.eval_size, group.split_size or self.test_size
        for number in range(math.ceil(total / size)):
            if self._stopping:
                return
            trials.append(jax.device_get(group.trial(batch, carry, TEST, number, size)))
        for run, job in enumerate(jobs):
            own = [batch.pick(trial, run) for trial in trials]
            outcomes = jax.tree.map(lambda *parts: np.concatenate(parts)[:total], *own)
            job.progress.final = job.learner.held_out().score(outcomes)
            self._call_back(job)

    def _call_back(self, job: Job) -> None:
        with self._lock:
            try:
                self.on_evaluation(job)
            except BaseException as error:  # As with Ctrl-C, a failure to save then outranks it.
                self.interrupts.append(error)

    def _keep(
        self, group: Group, batch: RunBatch, jobs: Sequence[Job], carry: Carry, unsaved_since: float
    ) -> None:
        policies = jax.device_get(batch.policies(carry))
        for run, job in enumerate(jobs):
            job.policy = batch.pick(policies, run)
        if self._saver:
            self._saver.add(batch, jobs, carry, group.run_carry, unsaved_since)


@contextlib.contextmanager
def deferred_signals(interrupts: list[BaseException]) -> Iterator[None]:
    """Adds to `interrupts` what Ctrl-C and SIGTERM would raise, and raises the first on leaving.

    An error outranks it, since all would else seem saved.
    """
    handlers: dict[int, Any] = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM)}
    is_main = threading.current_thread() is threading.main_thread()  # Others get no signals.
    handlers = {n: h for n, h in handlers.items() if is_main and h not in (None, signal.SIG_IGN)}

    def defer(number: int, frame: FrameType | None) -> None:
        try:
            if handlers[number] == signal.SIG_DFL:
                raise SystemExit(128 + number)
            handlers[number](number, frame)
        except BaseException as interrupt:
            interrupts.append(interrupt)

    with contextlib.ExitStack() as stack:
        for number, handler in handlers.items():
            stack.callback(signal.signal, number, handler)
            signal.signal(number, defer)
        yield
    if interrupts:
        raise interrupts[0]
