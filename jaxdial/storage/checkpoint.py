"""One checkpoint: the progress, states and policies of some runs. It never changes once written.

It is written under another name and then renamed, and every byte of it has a checksum.

Its arrays are in .npz files, with nothing pickled. A replay is mostly zeros, which zlib is slow to
get through. So a large sparse array NAME is saved as NAME/shape, NAME/mask with a bit for each
entry, and NAME/values for the bits that are set. Format 1, which orbax wrote, is only read.
"""

import dataclasses
import functools
import json
import os
import re
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from jaxdial.core import PyTree, T
from jaxdial.errors import UsageError
from jaxdial.storage import migration

ITEMS = ("policy", "state")
SCRAP = ".scrap-"  # begins the name of a checkpoint that is half written or half deleted
_RECORD, _ARRAYS = "record.json", "arrays.npz"
_FORMAT1_INDEX = "manifest.ocdbt"
_SCAN_BYTES = 2**18
_LARGE = 2**16  # entries; also the size of the pieces that are worked on, to fit in a cache
# Fields of states and policies that have been renamed since a release, which saved the other name.
_STORED_AS = {
    "teacher_action": "advice",
    "best_score": "best_merit",
    "target_weights": "slow_weights",
}

Arrays = dict[str, np.ndarray]  # the leaves of a tree by path


@dataclasses.dataclass
class Progress:
    """How far one run has come."""

    step: int = 0  # updates made
    curve: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    final: dict[str, float] = dataclasses.field(default_factory=dict)  # empty until the end
    diverged_at: int | None = None  # the step of the evaluation that found it so
    partial: list[str] = dataclasses.field(default_factory=list)  # totals that began too late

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
    def of(
        cls, job: int, progress: Progress, shapes: Mapping[str, PyTree] = {}, **items: PyTree
    ) -> Self:
        """Its arrays are views of `items`. One that is trimmed already needs its whole `shapes`."""
        leaves = {item: _by_path(tree) for item, tree in items.items()}
        whole = leaves | {item: _by_path(tree) for item, tree in shapes.items()}
        layout = {item: {p: _form(x) for p, x in own.items()} for item, own in whole.items()}
        arrays = {i: {p: trimmed(x) for p, x in own.items() if x.size} for i, own in leaves.items()}
        return cls(job, progress.copy(), layout, arrays)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in jax.tree.leaves(self.arrays))


class DamageError(Exception):
    """A checkpoint's files are not as they were written."""


@dataclasses.dataclass(frozen=True, eq=False)
class Checkpoint:
    """A folder with a record, and with the arrays of each of the `ITEMS`."""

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
                _save_arrays(draft / item / _ARRAYS, stacked)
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
            index = self.path / item / (_ARRAYS if self.sweep else _FORMAT1_INDEX)
            is_empty = all(re.search(r"[\[,]0[,\]]", form) for form in self.layout[item].values())
            if not is_empty and not index.exists():
                raise DamageError(f"its {item} has no arrays")

    def require_fit(self, item: str, like: PyTree) -> list[str]:
        """Gives the names of the metrics that `like` has totals of, and the checkpoint has not."""
        wanted = migration.as_saved(now := _by_path(like), self.layout[item])
        saved = _renamed(self.layout[item], wanted)
        for path, leaf in wanted.items():
            if saved.get(path) != _form(leaf):
                found = f"{path} as {saved[path]}" if path in saved else f"no {path}"
                raise UsageError(
                    f"the {item} in {self.path} has {found}, where this learner needs {_form(leaf)}"
                )
        for path in saved.keys() - wanted.keys():
            raise UsageError(f"the {item} in {self.path} has {path}, which this learner has not")
        totals = (path for path in now.keys() - saved.keys() if path.startswith(migration.TOTALS))
        return sorted(path.removeprefix(migration.TOTALS) for path in totals)

    def restore(self, job: int, item: str, like: PyTree) -> PyTree:
        """One run's item on the host. `like` gives its structure, and has the saved shapes."""
        self.require_fit(item, like)
        wanted = migration.as_saved(now := _by_path(like), self.layout[item])
        saved, row = _renamed(_read(self, item), wanted), list(self.progress).index(job)
        arrays = {p: _whole(saved[p][row] if x.size else None, x) for p, x in wanted.items()}
        return jax.tree.unflatten(jax.tree.structure(like), migration.upgraded(arrays, now))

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
    return _load_arrays(folder / _ARRAYS) if checkpoint.sweep else _load_format1(folder)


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


def bits_of(leaf: Any) -> Any:
    """A random key as its plain array, and any other array as it is."""
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf


def trimmed(leaf: Any) -> np.ndarray:
    """Leaves off the rows of zero bits at the end: most of a young replay. One row stays."""
    array = np.asarray(bits_of(leaf))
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
        array = _padded(array, like.shape + array.shape[len(like.shape) :])
        return jax.random.wrap_key_data(jax.device_put(array), dtype=like.dtype)
    return _padded(np.array(array).view(like.dtype), like.shape)


def _save_arrays(file: Path, arrays: Arrays) -> None:
    """Unlike `np.savez`, it takes any name without a slash, and compresses only where that pays."""
    with zipfile.ZipFile(file, "w", compresslevel=1) as archive:
        for name, part in (part for each in arrays.items() for part in _parts(*each)):
            sample = part.reshape(-1)[: _LARGE // 16].tobytes()
            shrinks = len(zlib.compress(sample, 1)) < len(sample) / 3
            archive.compression = zipfile.ZIP_DEFLATED if shrinks else zipfile.ZIP_STORED
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, part, allow_pickle=False)


def _load_arrays(file: Path) -> Arrays:
    """Types that NumPy has no name for, such as bfloat16, come back as integers of their bits."""
    with np.load(file, allow_pickle=False) as archive:
        arrays = {name: archive[f"{name}.npy"] for name in archive.files}
    for name in [name.removesuffix("/mask") for name in arrays if name.endswith("/mask")]:
        shape, mask, values = (arrays.pop(f"{name}/{part}") for part in ("shape", "mask", "values"))
        arrays[name] = whole = np.zeros(shape, values.dtype)
        whole.reshape(-1)[np.unpackbits(mask, count=whole.size).view(bool)] = values
    return arrays


def _parts(name: str, array: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    if array.dtype.isbuiltin != 1:
        array = array.view(f"u{min(array.itemsize, 8)}")
    flat = array.reshape(-1)
    if flat.size < _LARGE or flat.itemsize > 8 or np.count_nonzero(flat[:_LARGE]) > _LARGE / 2:
        yield name, array
        return
    masks, values = [], []
    for piece in np.split(flat, range(_LARGE, flat.size, _LARGE)):
        is_set = piece.view(f"u{piece.itemsize}") != 0  # by its bits, so that -0.0 stays
        masks.append(np.packbits(is_set))
        values.append(piece.compress(is_set))
    yield f"{name}/shape", np.array(array.shape)
    yield f"{name}/mask", np.concatenate(masks)
    yield f"{name}/values", np.concatenate(values)


def _load_format1(folder: Path) -> Arrays:
    import tensorstore as ts

    # By way of memory, as tensorstore takes a backslash or `..` in a path otherwise than the OS.
    context = ts.Context()
    copies = ts.KvStore.open("memory://", context=context).result()
    for file in _files(folder):
        copies[file.relative_to(folder).as_posix()] = file.read_bytes()
    saved = ts.KvStore.open({"driver": "ocdbt", "base": "memory://"}, context=context).result()
    keys = (key.decode().rpartition("/") for key in saved.list().result())
    return {
        name: ts.open({"driver": "zarr"}, kvstore=saved / f"{name}/").result().read().result()
        for name, _, last in keys
        if last == ".zarray"
    }
