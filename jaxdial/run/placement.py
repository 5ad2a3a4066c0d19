"""How many runs go abreast, and on which devices, from the compiler's estimate of their memory."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import joblib
import numpy as np

from jaxdial import machine
from jaxdial.core import PyTree
from jaxdial.errors import UsageError
from jaxdial.run import distributed
from jaxdial.run.grid import Job, grouped
from jaxdial.run.programs import Carry, RunBatch, mesh_of, nbytes, program_of, swept_leaves
from jaxdial.storage.folder import BATCH_BYTES

GB = 10**9
_HOST_SHARE = 0.75  # of the free memory, within which a sweep takes further cores
_DEVICE_SHARE = 0.85  # of an accelerator's memory; the rest is for its allocator's gaps
_UNKNOWN_DEVICE_BYTES = 4 * GB  # to fill with runs, on an accelerator that does not tell its memory
_WRITER_COPIES = 2  # of a checkpoint's arrays, as they are stacked and written


@dataclasses.dataclass(frozen=True)
class Group:
    """Jobs that share compiled programs, in waves of `lanes` on each of `devices`."""

    jobs: Sequence[Job]  # finished ones too, so that a resumed sweep compiles and rounds alike
    lanes: int
    devices: int
    eval_size: int

    @property
    def width(self) -> int:
        return self.lanes * self.devices

    def waves(self, pending: Sequence[Job]) -> Iterator[Sequence[Job]]:
        for abreast in grouped(pending, lambda j: (j.progress.step, j.updates, j.evaluations)):
            for first in range(0, len(abreast), self.width):
                yield abreast[first : first + self.width]

    def wave(self, jobs: Sequence[Job], held_out: bool = False) -> RunBatch:
        learners = [job.learner.held_out() if held_out else job.learner for job in jobs]
        seeds, mesh = [job.seed for job in jobs], mesh_of(self.devices)
        return RunBatch.of(learners, seeds, self.width, self._swept[held_out], jobs[0].stage, mesh)

    @functools.cached_property
    def split_size(self) -> int | None:
        """The size of the test split, if the final evaluation takes each of its examples once."""
        return getattr(self.jobs[0].learner.held_out(), "test_size", None)

    @functools.cached_property
    def carry(self) -> Carry:
        """The shapes of a wave's carry."""
        wave = self.wave(self.jobs[:1])
        return wave.placed_shapes(RunBatch.start.eval_shape(wave, self._weights(wave)))

    @functools.cached_property
    def run_carry(self) -> Carry:
        """The same for one run."""
        return jax.eval_shape(lambda carry: self.wave(self.jobs[:1]).pick(carry, 0), self.carry)

    @functools.cached_property
    def policy_bytes(self) -> int:
        return (
            nbytes(RunBatch.policies.eval_shape(self.wave(self.jobs[:1]), self.carry)) // self.width
        )

    @functools.cached_property
    def device_bytes(self) -> int:
        """The most that a wave holds on each device. This compiles what the waves then call."""
        wave, tested = self.wave(self.jobs[:1]), self.wave(self.jobs[:1], held_out=True)
        lowerings = [
            lambda: RunBatch.advance.lower(wave, self.carry, 0, 0),
            lambda: RunBatch.trial.lower(wave, self.carry, 0, 0, self.eval_size),
            lambda: RunBatch.start.lower(wave, self._weights(wave)),
        ]
        size = self.split_size or self.eval_size
        if (program_of(tested), size) != (program_of(wave), self.eval_size):
            lowerings.append(lambda: RunBatch.trial.lower(tested, self.carry, 0, 0, size))
        # On worker threads, like the calls, which might else miss the cache.
        with distributed.Pool(joblib.cpu_count()) as pool:
            programs = [pool.submit(pool.submit(low).result().compile) for low in lowerings]
        # A trial drops the parts of the carry that it does not read, but they are still there.
        held = (nbytes(self.carry) + nbytes(wave.swept)) // self.devices + nbytes(wave.shared)
        analyses: list[Any] = [program.result().memory_analysis() for program in programs]
        advance, trial, start, *others = analyses
        extras = [scratch_bytes(each) for each in (advance, trial, *others)]
        return held + max(*extras, start.temp_size_in_bytes)

    @functools.cached_property
    def _swept(self) -> dict[bool, set[int]]:
        learners = list({id(job.learner): job.learner for job in self.jobs}.values())
        if self.width == 1:  # Each wave then passes all of its own leaves.
            return {False: set(), True: set()}
        held_out = [learner.held_out() for learner in learners]
        return {False: swept_leaves(learners), True: swept_leaves(held_out)}

    def _weights(self, wave: RunBatch) -> PyTree:
        shapes = self.jobs[0].first_weight_shapes()
        if self.width > 1:
            shapes = jax.tree.map(lambda x: x.update(shape=(self.width, *x.shape)), shapes)
        return wave.placed_shapes(shapes)


@dataclasses.dataclass(frozen=True)
class Placer:
    eval_size: int
    parallel: int | None
    workers: int | None
    memory: float | None  # bytes
    saves: bool

    def groups(self, jobs: Sequence[Job], pending: set[Job]) -> list[Group]:
        """The jobs by program, sized to fit. A program with nothing pending is left out."""
        programs = {id(job.learner): job.learner for job in jobs}
        programs |= {id(job.source.learner): job.source.learner for job in jobs if job.source}
        numbers: dict[Any, int] = {}
        number = {i: numbers.setdefault(program_of(x), len(numbers)) for i, x in programs.items()}

        def kind(job: Job) -> Any:
            return job.stage, number[id(job.learner)], job.source and number[id(job.source.learner)]

        return [self._sized(own) for own in grouped(jobs, kind) if not pending.isdisjoint(own)]

    def workers_for(self, groups: Sequence[Group], kept_bytes: int) -> int:
        """How many waves to advance at once. Refuses what the host's memory cannot hold.

        XLA barely spreads a small program over a CPU, so each core takes waves of its own.
        """
        wave = max(self._host_bytes(group) for group in groups)
        largest = max(nbytes(group.run_carry) for group in groups)
        beside = kept_bytes + self.saves * _WRITER_COPIES * max(largest, BATCH_BYTES)
        room = machine.free_bytes()
        if _on_cpu() and self.memory:
            room = min(room, self.memory)
        workers = self.workers or 1
        if _on_cpu() and not self.workers:
            cores = joblib.cpu_count() // max(group.devices for group in groups)
            fitting = room * (1 if self.memory else _HOST_SHARE) - beside
            workers = max(min(cores, int(fitting // max(wave, 1))), 1)
        workers = min(workers, sum(math.ceil(len(g.jobs) / g.width) for g in groups))
        if workers * wave + beside > room:
            abreast = workers * max(group.width for group in groups)
            raise _too_large(workers * wave + beside, room, "memory", abreast)
        return workers

    def _sized(self, jobs: Sequence[Job]) -> Group:
        devices = min(jax.local_device_count(), len(jobs))
        each = math.ceil(len(jobs) / devices)
        # On a CPU, vmapping runs is slower than taking them in turn.
        group = Group(jobs, min(self.parallel or 1, each), devices, self.eval_size)
        if _on_cpu():
            return group
        room = min(_DEVICE_SHARE * _device_bytes(), self.memory or math.inf)
        if group.device_bytes > room:
            raise _too_large(group.device_bytes, room, "memory on each device", group.lanes)
        if room == math.inf:
            room = _UNKNOWN_DEVICE_BYTES
        lanes = group.lanes if self.parallel else each
        while lanes > group.lanes:
            each_here = math.ceil(each / jax.process_count())
            lanes = math.ceil(each_here / math.ceil(each_here / lanes))  # waves of even width
            wider = dataclasses.replace(group, lanes=lanes)
            # Shapes alone rule out most widths, with no need to compile them.
            need = nbytes(wider.carry) // devices
            if need <= room and (need := wider.device_bytes) <= room:
                return wider
            lanes = min(int(lanes * room / need), lanes - 1)
        return group

    def _host_bytes(self, group: Group) -> int:
        """A wave if it lives on the host, and the copy of it that is saved or restored."""
        compiled = group.device_bytes * group.devices
        return _on_cpu() * compiled + self.saves * nbytes(group.carry)


def scratch_bytes(stats: Any) -> int:
    """What a compiled program needs beyond its arguments."""
    return stats.temp_size_in_bytes + stats.output_size_in_bytes - stats.alias_size_in_bytes


def _too_large(need: float, room: float, kind: str, abreast: int) -> UsageError:
    advice = "lower parallel or workers" if abreast > 1 else "shrink its replay, network or batches"
    runs = f"{abreast} runs" if abreast > 1 else "one run"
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
