"""Checkpoints of format 1, which orbax wrote and which do not name their sweep."""

import collections
import itertools
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from jaxdial.run.checkpoints import Checkpoint

INDEX = "manifest.ocdbt"  # of the arrays in a folder


def arrays(folder: Path, files: Iterable[Path]) -> dict[str, np.ndarray]:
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
