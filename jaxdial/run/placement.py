"""How many runs advance at once, on which devices and threads, by the memory that they need."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import joblib
import numpy as np

from jaxdial import machine
from jaxdial.core import Learner, LearnerDefaults, PyTree, with_defaults
from jaxdial.errors import UsageError
from jaxdial.results.runs import grouped
from jaxdial.run.grid import Job
from jaxdial.run.programs import (
    WIDE_VECTORS,
    Carry,
    RunBatch,
    mesh_of,
    nbytes,
    program_of,
    swept_leaves,
)
from jaxdial.storage.folder import BATCH_BYTES
from jaxdial.workarounds import linker
from jaxdial.workarounds.jit import Structure

GB = 10**9
_HOST_SHARE = 0.75  # of the free memory, within which a sweep takes further cores
_DEVICE_SHARE = 0.85  # of an accelerator's memory; the rest is for its allocator's gaps
_UNKNOWN_DEVICE_BYTES = 4 * GB  # to fill with runs, on an accelerator that does not tell its memory
_WRITER_COPIES = 2  # of a checkpoint's arrays, as they are stacked and written


@dataclasses.dataclass(frozen=True)
class Group:
    """Jobs that share compiled programs, in batches of `runs_per_device` on each of `devices`."""

    jobs: Sequence[Job]  # finished ones too, so that a resumed sweep compiles and rounds alike
    runs_per_device: int
    devices: int
    eval_size: int

    @property
    def width(self) -> int:
        return self.runs_per_device * self.devices

    def batches(self, pending: Sequence[Job]) -> Iterator[Sequence[Job]]:
        schedules = grouped(pending, lambda job: (job.progress.step, job.updates, job.evaluations))
        for in_step in schedules.values():
            for first in range(0, len(in_step), self.width):
                yield in_step[first : first + self.width]

    def batch(self, jobs: Sequence[Job], held_out: bool = False) -> RunBatch:
        learners = [job.learner.held_out() if held_out else job.learner for job in jobs]
        seeds, mesh = [job.seed for job in jobs], mesh_of(self.devices)
        structure, swept = self._common[held_out]
        return RunBatch.of(learners, seeds, self.width, swept, jobs[0].stage, mesh, structure)

    def advance(self, batch: RunBatch, carry: Carry, first: int, last: int) -> Carry:
        """`RunBatch.advance`, compiled in the way that finishes these jobs sooner."""
        arguments = batch, carry, first, last
        return linker.run(RunBatch.advance, *arguments, options=WIDE_VECTORS, calls=self._calls)

    def trial(self, batch: RunBatch, carry: Carry, purpose: int, number: int, size: int) -> PyTree:
        """The same for `RunBatch.trial`."""
        arguments = batch, carry, purpose, number
        return linker.run(RunBatch.trial, *arguments, size=size, calls=self._calls)

    @functools.cached_property
    def _calls(self) -> int:
        """About how often training would call a simulator, at two calls a turn."""
        return 40 * sum(job.updates - job.progress.step for job in self.jobs)

    @functools.cached_property
    def split_size(self) -> int | None:
        """The size of the test split, if the final evaluation takes each of its examples once."""
        return with_defaults(self.jobs[0].learner.held_out(), LearnerDefaults).test_size

    @functools.cached_property
    def carry(self) -> Carry:
        """The shapes of a batch's carry."""
        batch = self.batch(self.jobs[:1])
        return batch.placed_shapes(RunBatch.start.eval_shape(batch, self._weights(batch)))

    @functools.cached_property
    def run_carry(self) -> Carry:
        """The same for one run."""
        return jax.eval_shape(lambda carry: self.batch(self.jobs[:1]).pick(carry, 0), self.carry)

    @functools.cached_property
    def policy_bytes(self) -> int:
        policies = RunBatch.policies.eval_shape(self.batch(self.jobs[:1]), self.carry)
        return nbytes(policies) // self.width

    @functools.cached_property
    def device_bytes(self) -> int:
        """The most that a batch holds on each device. This compiles what the batches then call."""
        batch, tested = self.batch(self.jobs[:1]), self.batch(self.jobs[:1], held_out=True)
        lower = functools.partial(linker.lower, calls=self._calls)
        lowerings = [
            lambda: lower(RunBatch.advance, batch, self.carry, 0, 0, options=WIDE_VECTORS),
            lambda: lower(RunBatch.trial, batch, self.carry, 0, 0, size=self.eval_size),
            lambda: RunBatch.start.lower(batch, self._weights(batch)),
        ]
        size = self.split_size or self.eval_size
        if (program_of(tested), size) != (program_of(batch), self.eval_size):
            lowerings.append(lambda: lower(RunBatch.trial, tested, self.carry, 0, 0, size=size))
        # On worker threads, like the calls, which might else miss the cache.
        with Pool(joblib.cpu_count()) as pool:
            programs = [pool.submit(pool.submit(low).result().compile) for low in lowerings]
        # A trial drops the parts of the carry that it does not read, but they are still there.
        held = (nbytes(self.carry) + nbytes(batch.swept)) // self.devices + nbytes(batch.shared)
        analyses: list[Any] = [program.result().memory_analysis() for program in programs]
        advance, trial, start, *others = analyses
        extras = [scratch_bytes(each) for each in (advance, trial, *others)]
        return held + max(*extras, start.temp_size_in_bytes)

    @functools.cached_property
    def _common(self) -> dict[bool, tuple[Structure, set[int]]]:
        """The structure and the swept leaves of the learners, and of their `held_out()`.

        Taken once, or a global that changes while the sweep runs would compile each batch anew.
        """
        # A batch of one run passes all of its own leaves, so none counts as swept.
        jobs = self.jobs if self.width > 1 else self.jobs[:1]
        learners = list({id(job.learner): job.learner for job in jobs}.values())
        both = {False: learners, True: [learner.held_out() for learner in learners]}
        return {key: (Structure.of(own[0]), swept_leaves(own)) for key, own in both.items()}

    def _weights(self, batch: RunBatch) -> PyTree:
        shapes = self.jobs[0].first_weight_shapes()
        if self.width > 1:
            shapes = jax.tree.map(lambda x: x.update(shape=(self.width, *x.shape)), shapes)
        return batch.placed_shapes(shapes)


@dataclasses.dataclass(frozen=True)
class Resources:
    """What a sweep may use, as its arguments say. It fits the work into that."""

    eval_size: int
    parallel: int | None
    workers: int | None
    memory: float | None  # bytes
    saves: bool

    def groups(self, jobs: Sequence[Job], pending: set[Job]) -> list[Group]:
        """The jobs by program, sized to fit. A program with nothing pending is left out."""
        learners = {id(j.learner): j.learner for job in jobs for j in (job, job.source) if j}
        numbers: dict[Any, int] = {}  # of the programs, which are slow to compare

        def numbered(learner: Learner) -> int:
            programs = program_of(learner), program_of(learner.held_out())
            return numbers.setdefault(programs, len(numbers))

        number = {key: numbered(learner) for key, learner in learners.items()}

        def kind(job: Job) -> Any:
            return job.stage, number[id(job.learner)], job.source and number[id(job.source.learner)]

        kinds = grouped(jobs, kind).values()
        return [self._sized(own, pending) for own in kinds if not pending.isdisjoint(own)]

    def workers_for(self, groups: Sequence[Group], kept_bytes: int) -> int:
        """How many batches to advance at once. Refuses what the host's memory cannot hold.

        XLA barely spreads a small program over a CPU, so each core takes batches of its own.
        """
        per_batch = max(self._host_bytes(group) for group in groups)
        largest = max(nbytes(group.run_carry) for group in groups)
        beside = kept_bytes + self.saves * _WRITER_COPIES * max(largest, BATCH_BYTES)
        room = machine.free_bytes()
        if _on_cpu() and self.memory:
            room = min(room, self.memory)
        workers = self.workers or 1
        if _on_cpu() and not self.workers:
            cores = joblib.cpu_count() // max(group.devices for group in groups)
            fitting = room * (1 if self.memory else _HOST_SHARE) - beside
            workers = max(min(cores, int(fitting // max(per_batch, 1))), 1)
        workers = min(workers, sum(math.ceil(len(g.jobs) / g.width) for g in groups))
        if workers * per_batch + beside > room:
            at_once = workers * max(group.width for group in groups)
            raise _too_large(workers * per_batch + beside, room, "memory", at_once)
        return workers

    def room_to_save(self, groups: Sequence[Group], workers: int) -> float:
        """The bytes that copies of runs may take on a device, while they wait to be written."""
        if _on_cpu():
            return max(workers * max(nbytes(group.run_carry) for group in groups), BATCH_BYTES)
        return self._device_room() - workers * max(group.device_bytes for group in groups)

    def _device_room(self) -> float:
        return self._known_device_room() or _UNKNOWN_DEVICE_BYTES

    def _known_device_room(self) -> float | None:
        room = min(_DEVICE_SHARE * _device_bytes(), self.memory or math.inf)
        return None if room == math.inf else room

    def _sized(self, jobs: Sequence[Job], pending: set[Job]) -> Group:
        if not _on_cpu() and not self.parallel:
            # Runs that a folder had before it grew would only widen the batch with padding.
            oldest = min(job.cohort for job in jobs if job in pending)
            jobs = [job for job in jobs if job.cohort >= oldest]
        devices = min(jax.local_device_count(), len(jobs))
        each = math.ceil(len(jobs) / devices)
        if _on_cpu():  # There, vmapping runs is slower than taking them in turn.
            return Group(jobs, min(self.parallel or 1, each), devices, self.eval_size)
        room, each_here = self._device_room(), math.ceil(each / jax.process_count())
        count = min(self.parallel or each, each)
        while True:  # from the widest down, so that mostly the first to be compiled is kept
            if not self.parallel:
                count = math.ceil(each_here / math.ceil(each_here / count))  # batches of even width
            group = Group(jobs, count, devices, self.eval_size)
            # Shapes alone rule out most widths, with no need to compile them.
            need = nbytes(group.carry) // devices
            if need <= room and (need := group.device_bytes) <= room:
                return group
            if self.parallel or count == 1:
                if self._known_device_room() is None:
                    return group
                raise _too_large(need, room, "memory on each device", count)
            count = max(min(int(count * room / need), count - 1), 1)

    def _host_bytes(self, group: Group) -> int:
        """A batch if it lives on the host, and the copy of one run that is saved or restored."""
        compiled = group.device_bytes * group.devices
        return _on_cpu() * compiled + self.saves * nbytes(group.run_carry)


class Pool(concurrent.futures.ThreadPoolExecutor):
    """Threads that keep the caller's JAX options.

    A context such as `jax.default_matmul_precision` holds only on the thread that enters it.
    """

    def submit(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        options = (each for each in vars(jax).values() if isinstance(each, type(jax.debug_nans)))
        contexts: dict[str, Any] = {option.name: option for option in options}
        contexts["jax_disable_jit"] = jax.disable_jit
        values = jax.config.values

        def call() -> Any:
            with contextlib.ExitStack() as stack:
                for name, own in jax.config.values.items():
                    if name in contexts and own != values[name]:
                        stack.enter_context(contexts[name](values[name]))
                return function(*arguments, **keywords)

        return super().submit(call)


def scratch_bytes(stats: Any) -> int:
    """What a compiled program needs beyond its arguments."""
    return stats.temp_size_in_bytes + stats.output_size_in_bytes - stats.alias_size_in_bytes


def _too_large(need: float, room: float, kind: str, at_once: int) -> UsageError:
    advice = "lower parallel or workers" if at_once > 1 else "shrink its replay, network or batches"
    runs = f"{at_once} runs" if at_once > 1 else "one run"
    need_text, room_text = (
        np.format_float_positional(x / GB, 3, True, False, "-") for x in (need, room)
    )
    return UsageError(
        f"with {runs} at a time this sweep needs {need_text} GB of {kind}, but has {room_text} GB; "
        f"{advice}"
    )


def _on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def _device_bytes() -> float:
    """Infinite where the allocator keeps no count."""
    counts = (device.memory_stats() or {} for device in jax.local_devices())
    return min(count.get("bytes_limit") or math.inf for count in counts)
