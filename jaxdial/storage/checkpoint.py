"""One checkpoint: the progress, states and policies of some runs. It never changes once written.

It is written under another name and then renamed, and every byte of it has a checksum.
"""

import collections
import dataclasses
import functools
import itertools
import json
import math
import os
import re
import shutil
import uuid
import zlib
from collections.abc import Container, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np

from jaxdial.core import PyTree, T
from jaxdial.errors import UsageError
from jaxdial.run import arrays

ITEMS = ("policy", "state")
SCRAP = ".scrap-"  # begins the name of a checkpoint that is half written or half deleted
_RECORD, _ARRAYS = "record.json", "arrays.npz"
_SCAN_BYTES = 2**18
# Fields of states and policies that have been renamed since a release, which saved the other name.
_STORED_AS = {
    "teacher_action": "advice",
    "best_score": "best_merit",
    "target_weights": "slow_weights",
}

Arrays = dict[str, np.ndarray]  # the leaves of a tree by path


@dataclasses.dataclass
class Progress:
    step: int = 0  # updates made
    curve: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    final: dict[str, float] = dataclasses.field(default_factory=dict)  # empty until the end
    diverged_at: int | None = None  # the step of the evaluation that found it so

    def copy(self) -> Self:
        return dataclasses.replace(self, curve=list(self.curve))


@dataclasses.dataclass
class Snapshot:
    """One run, ready to be written."""

    job: int
    progress: Progress
    layout: dict[str, dict[str, str]]  # by item and path, such as "float32[64,8]"
    arrays: dict[str, Arrays]  # by item, without the rows of zeros at their ends

    @classmethod
    def of(cls, job: int, progress: Progress, **items: PyTree) -> Self:
        """Its arrays are views of `items`."""
        leaves = {item: _by_path(tree) for item, tree in items.items()}
        layout = {item: {p: _form(x) for p, x in own.items()} for item, own in leaves.items()}
        arrays = {
            i: {p: _trimmed(x) for p, x in own.items() if x.size} for i, own in leaves.items()
        }
        return cls(job, progress.copy(), layout, arrays)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in jax.tree.leaves(self.arrays))


class DamageError(Exception):
    """A checkpoint's files are not as they were written."""


@dataclasses.dataclass(frozen=True, eq=False)
class Checkpoint:
    path: Path
    progress: dict[int, Progress]  # by job, in the order of the arrays' first axis
    layout: dict[str, dict[str, str]]
    checksums: dict[str, int]  # by item
    sweep: str | None  # the id of the sweep that wrote it; None in format 1

    @classmethod
    def write(cls, parent: Path, snapshots: Sequence[Snapshot], sweep: str) -> Self:
        """Saves runs of one layout together, since each file takes a while to sync."""
        draft, first = parent / f"{SCRAP}{uuid.uuid4().hex}", snapshots[0]
        parent.mkdir(exist_ok=True)  # but not its parents: a deleted run folder stays deleted
        try:
            draft.mkdir()
            for item in ITEMS:
                (draft / item).mkdir()
                runs = [snapshot.arrays[item] for snapshot in snapshots]
                stacked = {p: _stacked([own[p] for own in runs]) for p in runs[0]}
                arrays.save(draft / item / _ARRAYS, stacked)
            record = {
                "sweep": sweep,
                "runs": [[snapshot.job, vars(snapshot.progress)] for snapshot in snapshots],
                "layout": first.layout,
                "checksums": {item: _checksum(draft / item) for item in ITEMS},
            }
            text = json.dumps(record, default=float).encode()
            (draft / _RECORD).write_bytes(text)
            for file in _files(draft):
                with file.open("r+b") as stream:
                    os.fsync(stream.fileno())
            name = f"run{first.job}-step{first.progress.step}-{zlib.crc32(text):08x}"
            return cls.open(draft.rename(parent / name))
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    @classmethod
    def open(cls, path: Path) -> Self:
        try:
            text = (path / _RECORD).read_bytes()
        except FileNotFoundError:
            raise DamageError(f"{_RECORD} is missing") from None
        if not path.name.endswith(f"-{zlib.crc32(text):08x}"):
            raise DamageError(f"{_RECORD} fails its checksum")
        record = json.loads(text)
        progress = {job: Progress(**fields) for job, fields in record["runs"]}
        return cls(path, progress, record["layout"], record["checksums"], record.get("sweep"))

    def verify(self, items: Iterable[str]) -> None:
        for item in items:
            try:
                intact = _checksum(self.path / item) == self.checksums[item]
            except FileNotFoundError:
                intact = False
            if not intact:
                raise DamageError(f"its {item} fails its checksum")
            index = self.path / item / (_ARRAYS if self.sweep else INDEX)
            is_empty = all(re.search(r"[\[,]0[,\]]", form) for form in self.layout[item].values())
            if not is_empty and not index.exists():
                raise DamageError(f"its {item} has no arrays")

    def require_fit(self, item: str, like: PyTree) -> None:
        wanted = _by_path(like)
        saved = _renamed(self.layout[item], wanted)
        for path, leaf in wanted.items():
            if saved.get(path) != _form(leaf):
                found = f"{path} as {saved[path]}" if path in saved else f"no {path}"
                raise UsageError(
                    f"the {item} in {self.path} has {found}, where this learner needs {_form(leaf)}"
                )
        for path in saved.keys() - wanted.keys():
            raise UsageError(f"the {item} in {self.path} has {path}, which this learner has not")

    def restore(self, job: int, item: str, like: PyTree) -> PyTree:
        """One run's item on the host. `like` gives its structure, and has the saved shapes."""
        self.require_fit(item, like)
        wanted = _by_path(like)
        saved, row = _renamed(_read(self, item), wanted), list(self.progress).index(job)
        leaves = [_whole(saved[p][row] if x.size else None, x) for p, x in wanted.items()]
        return jax.tree.unflatten(jax.tree.structure(like), leaves)

    def delete(self) -> None:
        try:
            scrap = self.path.rename(self.path.with_name(f"{SCRAP}{self.path.name}"))
        except FileNotFoundError:  # Another process of this sweep was first.
            return
        shutil.rmtree(scrap, ignore_errors=True)


@functools.lru_cache(maxsize=1)  # Runs that were saved together are mostly read together.
def _read(checkpoint: Checkpoint, item: str) -> Arrays:
    checkpoint.verify([item])
    folder = checkpoint.path / item
    if checkpoint.sweep is None:
        return _read_format1(folder, _files(folder))
    return arrays.load(folder / _ARRAYS)


def _files(folder: Path) -> list[Path]:
    # Finder and Explorer leave files of their own in any folder that they show.
    ignored = (".DS_Store", "._", "Thumbs.db", "desktop.ini")
    files = (f for f in folder.rglob("*") if f.is_file() and not f.name.startswith(ignored))
    return sorted(files, key=Path.as_posix)


def _checksum(folder: Path) -> int:
    checksum = 0
    for file in _files(folder):
        checksum = zlib.crc32(file.relative_to(folder).as_posix().encode(), checksum)
        with file.open("rb") as stream:
            while block := stream.read(2**20):
                checksum = zlib.crc32(block, checksum)
    return checksum


def _by_path(tree: PyTree) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for path, leaf in jax.tree.leaves_with_path(tree):
        name = jax.tree_util.keystr(path, simple=True, separator=".").replace("/", ".") or "value"
        named[f"{name}#{len(named)}" if name in named else name] = leaf
    return named


def _renamed(saved: Mapping[str, T], wanted: Container[str]) -> dict[str, T]:
    """`saved` with today's names of fields, in each path that is wanted under those alone."""
    current = {former: name for name, former in _STORED_AS.items()}

    def rename(path: str) -> str:
        new = ".".join(current.get(field, field) for field in path.split("."))
        return new if new in wanted and new not in saved else path

    return {rename(path): value for path, value in saved.items()}


def _form(leaf: Any) -> str:
    return f"{leaf.dtype}[{','.join(map(str, leaf.shape))}]"


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _trimmed(leaf: Any) -> np.ndarray:
    """Leaves off the rows of zero bits at the end: most of a young replay. One row stays."""
    if _is_key(leaf):
        return np.asarray(jax.random.key_data(leaf))
    array = np.asarray(leaf)
    if array.nbytes < _SCAN_BYTES:
        return array
    rows = np.ascontiguousarray(array).reshape(len(array), -1).view(np.uint8)
    end, stride = len(rows), max(_SCAN_BYTES // rows.shape[1], 1)
    while end > 1 and not rows[max(end - stride, 0) : end].max():
        end -= stride
    return array[: max(end, 1)]


def _padded(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if array.shape == shape:
        return array
    padded = np.zeros(shape, array.dtype)
    padded[: len(array)] = array
    return padded


def _stacked(arrays: Sequence[np.ndarray]) -> np.ndarray:
    shape = max(array.shape for array in arrays)
    if len(arrays) == 1:
        return arrays[0][None]
    return np.stack([_padded(array, shape) for array in arrays])


def _whole(array: np.ndarray | None, like: Any) -> Any:
    if array is None:
        return np.zeros(like.shape, like.dtype)
    if _is_key(like):
        return jax.random.wrap_key_data(jax.device_put(array), dtype=like.dtype)
    return _padded(np.array(array).view(like.dtype), like.shape)


# MERGED: Checkpoints of format 1, which orbax wrote and which do not name their sweep.

if TYPE_CHECKING:
    pass

INDEX = "manifest.ocdbt"  # of the arrays in a folder


def _read_format1(folder: Path, files: Iterable[Path]) -> dict[str, np.ndarray]:
    import tensorstore as ts

    # By way of memory, as tensorstore takes a backslash or `..` in a path otherwise than the OS.
    context = ts.Context()
    copies = ts.KvStore.open("memory://", context=context).result()
    for file in files:
        copies[file.relative_to(folder).as_posix()] = file.read_bytes()
    store = ts.KvStore.open({"driver": "ocdbt", "base": "memory://"}, context=context).result()
    keys = (key.decode().rpartition("/") for key in store.list().result())
    return {
        name: ts.open({"driver": "zarr"}, kvstore=store / f"{name}/").result().read().result()
        for name, _, last in keys
        if last == ".zarray"
    }


def own(checkpoints: Sequence["Checkpoint"], updates: Mapping[int, int], folder: Path) -> list[str]:
    """The names of those that belong to the folder's sweep, whose jobs are to reach `updates`.

    A run's curve only grows. Where curves disagree, sweeps are mixed, and the tables decide.
    """
    curves, is_mixed = collections.defaultdict(list), False
    for checkpoint in checkpoints:
        for job, progress in checkpoint.progress.items():
            curves[job].append([json.dumps(point) for point in progress.curve])
            is_mixed |= progress.step > updates.get(job, -1)
    for first, second in (pair for each in curves.values() for pair in itertools.pairwise(each)):
        is_mixed |= first[: len(second)] != second[: len(first)]
    if not is_mixed:
        return [checkpoint.path.name for checkpoint in checkpoints]

    tables = (file for name in ("metrics", "stages") for file in folder.glob(f"{name}.csv"))
    cells = {cell for file in tables for cell in re.split(rb"[,\r\n]", file.read_bytes())}

    def is_listed(point: dict[str, float]) -> bool:
        figures = (x for x in point.values() if isinstance(x, float) and math.isfinite(x))
        return all(repr(figure).encode() in cells for figure in figures)

    return [
        checkpoint.path.name
        for checkpoint in checkpoints
        if all(
            progress.curve
            and progress.step <= updates.get(job, -1)
            and is_listed(progress.curve[-1])
            for job, progress in checkpoint.progress.items()
        )
    ]
