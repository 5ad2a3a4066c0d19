"""Run folders. `docs/run-folders.md` gives the format.

Each run keeps its two newest checkpoints, so that a damaged one has another behind it.
"""

import collections
import contextlib
import json
import math
import os
import re
import shutil
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np

from jaxdial.core import PyTree
from jaxdial.errors import UsageError
from jaxdial.run import identity
from jaxdial.run.checkpoints import ITEMS, SCRAP, Checkpoint, DamageError, Progress, Snapshot

FORMAT = 1
BATCH_BYTES = 32 * 10**6  # of snapshots that may wait to be written together
_MANIFEST, _LOCK = "manifest.json", ".lock"


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self._checkpoints = self.path / "checkpoints"
        self._kept: dict[int, list[Checkpoint]] = collections.defaultdict(list)  # newest first
        self._updates: list[int] = []  # that each job was last asked to reach
        self._waiting: list[Snapshot] = []
        self._waiting_bytes = 0
        self._lock = threading.RLock()
        self.unsaved_since = math.inf  # when the oldest work that is waiting began

    def manifest(self) -> dict[str, Any]:
        file = self.path / _MANIFEST
        try:
            manifest = json.loads(file.read_bytes()) if file.is_file() else None
        except ValueError as error:
            raise UsageError(f"{file} is damaged, or not of a run folder: {error}") from error
        if not isinstance(manifest, dict) or "jaxdial_format" not in manifest:
            raise UsageError(f"{self.path} is not a jaxdial run folder")
        if manifest["jaxdial_format"] != FORMAT:
            raise UsageError(f"{self.path} was written by a newer jaxdial; upgrade to open it")
        for part in {"protocol", "variants", "history", "updates"} - manifest.keys():
            raise UsageError(f"{file} is damaged: it has no {part}")
        return manifest

    @contextlib.contextmanager
    def claim(
        self, manifest: dict[str, Any], check: Callable[[Any], object] = id
    ) -> Iterator[None]:
        """Holds the folder for one sweep. It must be new, empty or that same sweep's."""
        manifest = {"jaxdial_format": FORMAT, **manifest}
        ours = {_LOCK, f"{_MANIFEST}.new"}
        if self.path.is_file() or {entry.name for entry in self.path.glob("*")} - ours:
            self.manifest()
        with self._writing():
            self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / _LOCK).acquire(blocking=False)
        except filelock.Timeout:
            raise UsageError(f"{self.path} is in use by another sweep") from None
        with lock:
            for scrap in self._checkpoints.glob(f"{SCRAP}*"):
                shutil.rmtree(scrap)
            has_rows = any(table.stat().st_size for table in self.path.glob("*.csv"))
            has_runs = any(self._checkpoints.glob("run*/"))
            if has_rows or has_runs:  # Otherwise nothing was saved, so nothing is lost.
                self.require_same(manifest)
                if not has_runs and not (self.path / "damaged").exists():
                    raise UsageError(
                        f"{self.path} has tables but no checkpoints to resume; use another folder"
                    )
                manifest = self._continued(manifest, check)
            if not has_runs or manifest != self.manifest():
                self.write(_MANIFEST, json.dumps(manifest, indent=1))
            self._updates = _updates_by_job(manifest)
            yield

    def _continued(self, new: dict[str, Any], check: Callable[[Any], object]) -> dict[str, Any]:
        """The folder's manifest with this call's platform and budget."""
        harmed = self.scan(verify=ITEMS)
        if any(self._kept.values()):
            check(self)
        for damaged in harmed:
            with self._writing():
                (self.path / "damaged").mkdir(exist_ok=True)
                shutil.move(damaged, self.path / "damaged")
        old = self.manifest()
        if any(self.progress(job).step > end for job, end in enumerate(_updates_by_job(new))):
            return old  # The engine refuses a budget that has been passed.
        if new["updates"] != old["updates"] and (final := self.path / "final.csv").exists():
            reached = old["updates"][0] * old["variants"][0]["units_per_update"]
            if text := final.read_text("utf-8"):  # Longer runs are about to replace these rows.
                self.write(f"final-{reached}.csv", text)
        return identity.continued(old, new)

    def require_same(self, manifest: dict[str, Any]) -> None:
        identity.require_same(self.path, self.manifest(), manifest)

    def scan(self, verify: Sequence[str] = ()) -> list[Path]:
        """Finds each run's newest checkpoint whose items `verify` are intact.

        Warns of the damaged ones that it meets, and returns them.
        """
        damaged: dict[Path, DamageError] = {}
        found = collections.defaultdict(list)
        for path in sorted(self._checkpoints.glob("run*/")):
            try:
                checkpoint = Checkpoint.open(path)
            except DamageError as error:
                damaged[path] = error
                continue
            for job in checkpoint.progress:
                found[job].append(checkpoint)
        intact: set[Checkpoint] = set()
        for job, own in found.items():
            own.sort(key=lambda c: (c.progress[job].step, bool(c.progress[job].final)))
            for checkpoint in reversed(own):
                try:
                    if checkpoint not in intact and checkpoint.path not in damaged:
                        checkpoint.verify(verify)
                        intact.add(checkpoint)
                except DamageError as error:
                    damaged[checkpoint.path] = error
                if checkpoint in intact:
                    break
        self._updates = _updates_by_job(self.manifest())
        self._kept.clear()
        self._kept |= {
            j: [c for c in own[::-1] if c.path not in damaged] for j, own in found.items()
        }
        # One that is gone was deleted meanwhile by the sweep that is running here.
        damaged = {path: error for path, error in damaged.items() if path.exists()}
        for path, cause in damaged.items():
            warnings.warn(
                f"the checkpoint {path} is damaged: {cause}. Its runs go back to their last good "
                "checkpoint, or to their start; the same sweep makes up the rest",
                stacklevel=2,
            )
        return list(damaged)

    def progress(self, job: int) -> Progress:
        """A run that has yet to be extended is unfinished, so that no table mixes budgets."""
        kept = self._kept.get(job)
        progress = kept[0].progress[job].copy() if kept else Progress()
        if progress.step < self._updates[job]:
            progress.final = {}
        return progress

    def restore(self, job: int, item: str, like: PyTree) -> PyTree:
        """A saved item of one run, on the host, with the structure and shapes of `like`."""
        with self._lock:
            if not self._kept.get(job):
                raise UsageError(f"run {job} of {self.path} has not been trained yet")
            checkpoint = self._kept[job][0]
            try:
                return checkpoint.restore(job, item, like)
            except DamageError as error:
                raise UsageError(
                    f"the checkpoint {checkpoint.path} has changed or gone; load the folder again"
                ) from error

    def add(self, snapshot: Snapshot, unsaved_since: float) -> None:
        """Takes a snapshot to be written by the next `flush`, or now if enough are waiting."""
        with self._lock:
            if self._waiting and self._waiting[0].layout != snapshot.layout:
                self.flush()
            self._waiting.append(snapshot)
            self._waiting_bytes += snapshot.nbytes
            self.unsaved_since = min(self.unsaved_since, unsaved_since)
            if self._waiting_bytes > BATCH_BYTES:
                self.flush()
            else:  # A view would keep the run's whole state alive.
                snapshot.arrays = jax.tree.map(np.array, snapshot.arrays)

    def flush(self) -> None:
        with self._lock:
            # A run that is there twice keeps its later snapshot.
            snapshots = list({snapshot.job: snapshot for snapshot in self._waiting}.values())
            self._waiting, self._waiting_bytes, self.unsaved_since = [], 0, math.inf
            if snapshots:
                with self._writing():
                    self._keep(Checkpoint.write(self._checkpoints, snapshots))

    def write(self, name: str, text: str) -> None:
        with self._writing():
            replace_text(self.path / name, text)

    def _keep(self, newest: Checkpoint) -> None:
        dropped: set[Checkpoint] = set()
        for job in newest.progress:
            dropped.update(self._kept[job][1:])
            self._kept[job] = [newest, *self._kept[job][:1]]
        for older in dropped:
            if not any(older in self._kept[job][:2] for job in older.progress):
                older.delete()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:  # The second is how tensorstore reports the first.
            number = re.search(r"os_error_code='(\d+)'", str(error))
            cause = os.strerror(int(number[1])) if number else getattr(error, "strerror", None)
            raise UsageError(
                f"cannot save to {self.path}: {cause or str(error).splitlines()[0]}. What was "
                "saved before is intact, and the same sweep resumes from it"
            ) from error


def replace_text(file: Path, text: str) -> None:
    """Whatever happens, `file` is either as it was or whole."""
    draft = file.with_name(f"{file.name}.new")
    try:
        with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream:
            stream.write(text)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def _updates_by_job(manifest: dict[str, Any]) -> list[int]:
    return [updates for updates in manifest["updates"] for _ in manifest["protocol"]["seeds"]]
