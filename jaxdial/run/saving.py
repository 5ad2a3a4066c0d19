"""Moving runs between a batch and its folder one at a time, and writing them on another thread.

The next update overwrites a batch's carry. So the training thread copies the used part of each run
where it lies, on its device, and goes on. The writer fetches those copies.
"""

import concurrent.futures
import contextlib
import functools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jaxdial.core import Array, PyTree
from jaxdial.run.grid import Job
from jaxdial.run.programs import Carry, RunBatch, nbytes
from jaxdial.storage.checkpoint import Progress, Snapshot, bits_of, trimmed
from jaxdial.storage.folder import Folder

PIECE_BYTES = 2**22  # Larger arrays are cut into rows of this size, so one program cuts them all.
Pieces = list[list[Any]]  # of each leaf of one run's carry, to be joined along their first axis


class Saver(contextlib.AbstractContextManager):
    """Writes to a folder in the order given. Training waits only while the copies fill `room`."""

    def __init__(self, folder: Folder, room: float, guarded: Callable[..., None]) -> None:
        """`guarded` calls a function, and deals with its errors."""
        self._folder, self._room, self._guarded = folder, room, guarded
        self._writer = concurrent.futures.ThreadPoolExecutor(1)
        self._held, self._freed = 0, threading.Condition()

    def __exit__(self, *_: object) -> None:
        self._writer.shutdown()

    def add(
        self, batch: RunBatch, jobs: Sequence[Job], carry: Carry, shapes: Carry, since: float
    ) -> None:
        """Takes the jobs as they are now. `shapes` are those of one run's carry."""

        def write(job: int, progress: Progress, policy: PyTree, pieces: Pieces) -> None:
            leaves = (jax.device_get(pieces.pop(0)) for _ in range(len(pieces)))
            joined = [np.concatenate(own) if len(own) > 1 else own[0] for own in leaves]
            state = jax.tree.unflatten(jax.tree.structure(shapes), joined)
            snapshot = Snapshot.of(job, progress, {"state": shapes}, state=state, policy=policy)
            self._folder.add(snapshot, since)

        runs = (_on_host if _shares_memory() else _on_device)(batch, carry)
        for job, (size, copy) in zip(jobs, runs, strict=False):
            self._reserve(size)
            try:
                pieces = copy(size > self._room)
            except BaseException:
                self._release(size)
                raise
            progress = job.progress.copy()
            self._writer.submit(self._guarded, write, job.index, progress, job.policy, pieces)
            self._writer.submit(self._release, size)

    def flush(self, then: Callable[[], Any] = lambda: None) -> concurrent.futures.Future:
        """Has all that was added written. Gives what `then` returns once it is."""
        self._writer.submit(self._guarded, self._folder.flush)
        return self._writer.submit(then)

    def _reserve(self, size: int) -> None:
        with self._freed:
            self._freed.wait_for(lambda: not self._held or self._held + size <= self._room)
            self._held += size

    def _release(self, size: int) -> None:
        with self._freed:
            self._held -= size
            self._freed.notify_all()


def restored(folder: Folder, batch: RunBatch, jobs: Sequence[int], shapes: Carry) -> Carry:
    """The carry of these jobs on the devices. A short batch repeats its last run."""
    last = folder.restore(jobs[-1], "state", shapes)
    if batch.width == 1:
        return batch.place(last)
    sharding = batch.mesh and NamedSharding(batch.mesh, PartitionSpec(*batch.mesh.axis_names))
    carry = _repeated(last, batch.width, sharding)
    for run, job in enumerate(jobs[:-1]):
        carry = _put(carry, run, folder.restore(job, "state", shapes), sharding)
        jax.block_until_ready(carry)  # or the host would queue all runs for the device
    return batch.place(carry)


@functools.partial(jax.jit, static_argnames=("width", "sharding"))
def _repeated(own: Carry, width: int, sharding: NamedSharding | None) -> Carry:
    carry = jax.tree.map(lambda x: jax.lax.broadcast(x, (width,)), own)
    return jax.lax.with_sharding_constraint(carry, sharding) if sharding else carry


@functools.partial(jax.jit, static_argnames="sharding", donate_argnames="carry")
def _put(carry: Carry, run: int, own: Carry, sharding: NamedSharding | None) -> Carry:
    carry = jax.tree.map(lambda x, y: jax.lax.dynamic_update_index_in_dim(x, y, run, 0), carry, own)
    return jax.lax.with_sharding_constraint(carry, sharding) if sharding else carry


# For each run: its bytes when trimmed, and what copies it, to the host if its argument says so.
Copies = Iterator[tuple[int, Callable[[bool], Pieces]]]


def _on_host(batch: RunBatch, carry: Carry) -> Copies:
    """NumPy sees a CPU's arrays where they lie, so there is nothing to compile."""

    def copy(views: list[np.ndarray], _: bool) -> Pieces:
        return [[np.array(view)] for view in views]

    for leaves, count in _shards(batch, carry):
        for run in range(count):
            views = [trimmed(batch.pick(np.asarray(leaf), run)) for leaf in leaves]
            yield nbytes(views), functools.partial(copy, views)


def _on_device(batch: RunBatch, carry: Carry) -> Copies:
    has_runs = batch.width > 1

    def copy(leaves: list[Array], run: int, used: dict[int, int], to_host: bool) -> Pieces:
        def pieces(leaf: Array, rows: int) -> Iterator[Any]:
            shape = leaf.shape[has_runs:]
            size = _piece_rows(shape, leaf.dtype)
            for first in range(0, rows, size):
                # The last piece may be short, and then has a program of its own.
                piece = _cut(leaf, run, first, min(size, shape[0] - first), has_runs)
                yield jax.device_get(piece) if to_host else piece

        small = _picked({i: x for i, x in enumerate(leaves) if i not in used}, run, has_runs)
        return [[*pieces(x, used[i])] if i in used else [small[i]] for i, x in enumerate(leaves)]

    for leaves, count in _shards(batch, carry):
        large = {i: x for i, x in enumerate(leaves) if x.nbytes // count > PIECE_BYTES}
        ends = jax.device_get(_used_rows(large, has_runs))
        for run in range(count):
            used = {i: int(rows[run]) for i, rows in ends.items()}
            size = sum(x.nbytes // count for i, x in enumerate(leaves) if i not in used)
            for i, rows in used.items():
                shape = leaves[i].shape[has_runs:]
                piece = _piece_rows(shape, leaves[i].dtype)
                rows = min(math.ceil(rows / piece) * piece, shape[0])
                size += leaves[i].nbytes // count // shape[0] * rows
            yield size, functools.partial(copy, leaves, run, used)


def _shards(batch: RunBatch, carry: Carry) -> Iterator[tuple[list[Array], int]]:
    """The leaves on each device, and how many runs they hold."""
    leaves = [bits_of(leaf) for leaf in jax.tree.leaves(carry)]
    if batch.mesh is None:
        yield leaves, batch.width
        return
    shards = [{s.device: s.data for s in leaf.addressable_shards} for leaf in batch.place(leaves)]
    for device in batch.mesh.devices:
        yield [own[device] for own in shards], batch.width // batch.mesh.size


def _piece_rows(shape: tuple[int, ...], dtype: np.dtype) -> int:
    return max(PIECE_BYTES // (math.prod(shape[1:]) * dtype.itemsize), 1)


@functools.partial(jax.jit, static_argnames="has_runs")
def _used_rows(leaves: dict[int, Array], has_runs: bool) -> dict[int, Array]:
    """For each run, the rows up to the last that has any bit set, and one at least."""

    def used(leaf: Array) -> Array:
        if jnp.issubdtype(leaf.dtype, jnp.complexfloating):
            return jnp.int32(len(leaf))
        if jnp.issubdtype(leaf.dtype, jnp.floating):  # by its bits, so that -0.0 stays
            leaf = jax.lax.bitcast_convert_type(leaf, f"uint{jnp.finfo(leaf.dtype).bits}")
        is_set = (leaf != 0).any(tuple(range(1, leaf.ndim)))
        return jnp.where(is_set, jnp.arange(1, len(leaf) + 1), 1).max()

    return jax.tree.map(lambda x: jax.vmap(used)(x if has_runs else x[None]), leaves)


@functools.partial(jax.jit, static_argnames="has_runs")
def _picked(leaves: dict[int, Array], run: int, has_runs: bool) -> dict[int, Array]:
    return jax.tree.map(lambda x: x[run] if has_runs else jnp.copy(x), leaves)


@functools.partial(jax.jit, static_argnames=("rows", "has_runs"))
def _cut(leaf: Array, run: int, first: int, rows: int, has_runs: bool) -> Array:
    leaf = leaf if has_runs else leaf[None]
    starts = (run, first, *[0] * (leaf.ndim - 2))
    return jax.lax.dynamic_slice(leaf, starts, (1, rows, *leaf.shape[2:]))[0]


def _shares_memory() -> bool:
    return jax.default_backend() == "cpu"
