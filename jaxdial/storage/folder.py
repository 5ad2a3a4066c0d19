"""A run folder: its manifest, and which of its checkpoints each run goes on from.

Each run keeps its two newest checkpoints, so that a damaged one has another behind it.
"""

import collections
import contextlib
import itertools
import json
import math
import os
import re
import shutil
import threading
import uuid
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from jaxdial import files
from jaxdial.core import PyTree
from jaxdial.errors import UsageError
from jaxdial.storage import migration
from jaxdial.storage.checkpoint import ITEMS, SCRAP, Checkpoint, DamageError, Progress, Snapshot
from jaxdial.storage.description import Manifest
from jaxdial.storage.growth import Growth, Request, grown

FORMAT = 2
BATCH_BYTES = 32 * 10**6  # of snapshots that may wait to be written together
_MANIFEST = "manifest.json"
# A folder counts as empty with these in it, and with hidden files.
_STRAYS = {f"{_MANIFEST}.new", "Thumbs.db", "desktop.ini", "lost+found"}


class Folder:
    """`load` calls `scan`, then `restore`. A sweep calls `inspect` and `claim`, then `add`.

    One thread at a time may `add` and `flush`, while any others `restore`.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = files.local_path(path).resolve()
        self._checkpoints = self.path / "checkpoints"
        self._kept: dict[int, list[Checkpoint]] = collections.defaultdict(list)  # newest first
        self._updates: list[int] = []  # that each job was last asked to reach
        self._id = ""  # of the sweep that this process may write for
        self._marker: Path | None = None  # if this process holds the folder
        self._dead_markers: list[Path] = []
        self._damaged: list[Path] = []
        self.saved: Manifest | None = None  # the manifest, if there is work to go on from
        self._waiting: list[Snapshot] = []
        self._waiting_bytes = 0
        self._reading = threading.Lock()
        self.unsaved_since = math.inf  # when the oldest work that is waiting began

    def manifest(self) -> Manifest:
        file = self.path / _MANIFEST
        try:
            manifest = json.loads(file.read_bytes()) if file.is_file() else None
        except ValueError as error:
            raise UsageError(f"{file} is damaged, or not of a run folder: {error}") from error
        if not isinstance(manifest, dict) or "jaxdial_format" not in manifest:
            raise UsageError(f"{self.path} is not a jaxdial run folder")
        if manifest["jaxdial_format"] not in (1, FORMAT):
            raise UsageError(f"{self.path} was written by a newer jaxdial; upgrade to open it")
        for part in {"protocol", "variants", "history"} - manifest.keys():
            raise UsageError(f"{file} is damaged: it has no {part}")
        if "updates" in manifest:  # Format 1 has every seed of every variant, and one budget.
            seeds, updates = manifest["protocol"]["seeds"], enumerate(manifest.pop("updates"))
            manifest["jobs"] = [[number, seed, n] for number, n in updates for seed in seeds]
            variants = enumerate(manifest["variants"])
            manifest["order"] = [number for number, each in variants if each["stage"] is None]
        for part in {"jobs", "order"} - manifest.keys():
            raise UsageError(f"{file} is damaged: it has no {part}")
        return migration.with_former_starts(manifest)

    def inspect(self, request: Request, is_leader: bool) -> Growth:
        """Reads the folder for a sweep. It must be new, empty or one that the sweep can join.

        Nothing is written until `claim`, which only the leader among processes calls.
        """
        names = {entry.name for entry in self.path.glob("[!.]*")}
        if self.path.is_file() or names - _STRAYS:
            self.manifest()
        if is_leader:  # The others might meet its marker from the sweep before.
            self._dead_markers = files.require_free(self.path)
        self._inspected = self._contents()
        has_rows = any(table.stat().st_size for table in self.path.glob("[!.]*.csv"))
        has_runs = any(self._checkpoints.glob("run*/"))
        growth = Growth(request.manifest, list(range(len(request.manifest["jobs"]))))
        if has_rows or has_runs:  # Otherwise nothing was saved, so nothing is lost.
            self.saved = self.manifest()
            growth = grown(self.path, self.saved, request)
            if not has_runs and not (self.path / "damaged").exists():
                raise UsageError(
                    f"{self.path} has tables but no checkpoints to resume; use another folder"
                )
            self._damaged = self.scan(verify=ITEMS)
        self._updates = _updates_by_job(growth.manifest)
        return growth

    def earlier_budget(self, manifest: Manifest) -> int | None:
        """The budget that runs of the inspected folder had, if `manifest` gives them another."""
        for then, now in zip(
            self.saved["jobs"] if self.saved else (), manifest["jobs"], strict=False
        ):
            if then != now:
                return then[2] * manifest["variants"][then[0]]["units_per_update"]
        return None

    def cohort(self, job: int) -> int:
        """How often the inspected folder had grown when it got this job."""
        sizes = (
            [*self.saved.get("earlier", {}).values(), len(self.saved["jobs"])] if self.saved else []
        )
        return sum(job >= size for size in sizes)

    @contextlib.contextmanager
    def claim(self, manifest: Manifest | None) -> Iterator[None]:
        """Holds the inspected folder, and records its new `manifest`, if there is work to do."""
        with contextlib.ExitStack() as stack:
            with self._writing():
                self.path.mkdir(parents=True, exist_ok=True)
                self._marker = stack.enter_context(files.held(self.path, self._dead_markers))
                if self._contents() != self._inspected:
                    raise UsageError(f"{self.path} is in use by another sweep, or just was")
                if manifest is not None:
                    self._record(manifest)
                for scrap in self._checkpoints.glob(f"{SCRAP}*"):
                    shutil.rmtree(scrap, ignore_errors=True)
                for path in self._damaged:
                    (self.path / "damaged").mkdir(exist_ok=True)
                    place = self.path / "damaged" / path.name
                    path.rename(f"{place}-{uuid.uuid4().hex}" if place.exists() else place)
            yield

    def join(self, request: Request, jobs: Sequence[int]) -> None:
        """Lets this process write its `jobs` to the folder that process 0 has claimed."""
        saved = self.manifest()
        growth = grown(self.path, saved, request)
        if (growth.manifest["jobs"], growth.jobs) != (saved["jobs"], jobs):
            raise UsageError("the processes differ in their seeds, grid, learners or budget")
        self._id = saved["id"]

    def _contents(self) -> tuple[list[bytes], set[Path]]:
        manifests = [file.read_bytes() for file in self.path.glob(_MANIFEST)]
        return manifests, set(self._checkpoints.glob("run*/"))

    def _record(self, manifest: Manifest) -> None:
        if "id" not in manifest:
            inherited = {checkpoint.path.name for own in self._kept.values() for checkpoint in own}
            head: Manifest = {"jaxdial_format": FORMAT, "id": uuid.uuid4().hex}
            manifest = head | manifest | head | {"inherited": sorted(inherited)}
        elif self.saved and len(manifest["jobs"]) > (size := len(self.saved["jobs"])):
            # Two copies of a folder may give one number to different jobs, so each gets a new id.
            earlier = manifest.get("earlier", {}) | {manifest["id"]: size}
            manifest = manifest | {"id": uuid.uuid4().hex, "earlier": earlier}
        if manifest != self.saved:
            files.write_all(self.path, {_MANIFEST: json.dumps(manifest, indent=1)})
        self._id = manifest["id"]

    def require_held(self) -> None:
        """Refuses to go on in a folder that has been deleted or replaced."""
        try:
            is_ours = self._id.encode() in (self.path / _MANIFEST).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            is_ours = False
        if not is_ours or (self._marker and not self._marker.exists()):
            raise UsageError(
                f"{self.path} was deleted, replaced or taken over while this sweep ran, "
                "so nothing more is saved there"
            )

    def scan(self, verify: Sequence[str] = ()) -> list[Path]:
        """Finds each run's newest checkpoint whose items `verify` are intact.

        Warns of those that are damaged or of another sweep, and returns them.
        """
        damaged: dict[Path, DamageError] = {}
        opened, found = [], collections.defaultdict(list)
        for path in sorted(self._checkpoints.glob("run*/")):
            try:
                opened.append(Checkpoint.open(path))
            except DamageError as error:
                damaged[path] = error
        manifest = self.manifest()
        self._updates = _updates_by_job(manifest)
        if (inherited := manifest.get("inherited")) is None:
            nameless = [checkpoint for checkpoint in opened if checkpoint.sweep is None]
            inherited = _own_of_format1(nameless, dict(enumerate(self._updates)), self.path)
        ids = {manifest.get("id", ""), *manifest.get("earlier", ())}
        for checkpoint in opened:
            if checkpoint.sweep in ids or checkpoint.path.name in inherited:
                for job in checkpoint.progress:
                    found[job].append(checkpoint)
            else:
                damaged[checkpoint.path] = DamageError("it is of another sweep")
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

    @property
    def has_runs(self) -> bool:
        return any(self._kept.values())

    def require_fit(self, job: int, item: str, like: PyTree) -> list[str]:
        """Refuses at once what `restore` would refuse later. Gives the metrics that are new."""
        kept = self._kept.get(job)
        return kept[0].require_fit(item, like) if kept else []

    def restore(self, job: int, item: str, like: PyTree) -> PyTree:
        """A saved item of one run, on the host, with the structure and shapes of `like`."""
        with self._reading:
            if not self._kept.get(job):
                raise UsageError(f"this run of {self.path} has not been trained yet")
            checkpoint = self._kept[job][0]
            try:
                return checkpoint.restore(job, item, like)
            except DamageError as error:
                raise UsageError(
                    f"the checkpoint {checkpoint.path} has changed or gone; load the folder again"
                ) from error

    def add(self, snapshot: Snapshot, unsaved_since: float) -> None:
        """Takes a snapshot to be written by the next `flush`, or now if enough are waiting."""
        if self._waiting and self._waiting[0].layout != snapshot.layout:
            self.flush()
        self._waiting.append(snapshot)
        self._waiting_bytes += snapshot.nbytes
        self.unsaved_since = min(self.unsaved_since, unsaved_since)
        if self._waiting_bytes > BATCH_BYTES:
            self.flush()

    def flush(self) -> None:
        # A run that is there twice keeps its later snapshot.
        snapshots = list({snapshot.job: snapshot for snapshot in self._waiting}.values())
        self._waiting, self._waiting_bytes, self.unsaved_since = [], 0, math.inf
        if snapshots:
            with self._writing():
                self.require_held()
                self._keep(Checkpoint.write(self._checkpoints, snapshots, self._id))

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
        except OSError as error:
            if self._id:
                self.require_held()
            raise UsageError(
                f"cannot save to {self.path}: {error.strerror or error}. What was saved before "
                "is intact, and the same sweep resumes from it"
            ) from error


def _updates_by_job(manifest: Manifest) -> list[int]:
    return [updates for _, _, updates in manifest["jobs"]]


def _own_of_format1(
    checkpoints: Sequence[Checkpoint], updates: Mapping[int, int], folder: Path
) -> list[str]:
    """The names of those that belong to the folder's sweep, whose jobs are to reach `updates`.

    Format 1 does not say. But a run's curve only grows, so where curves disagree, sweeps are
    mixed, and the tables decide.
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
    written = {field for file in tables for field in re.split(rb"[,\r\n]", file.read_bytes())}

    def is_listed(point: dict[str, float]) -> bool:
        figures = (x for x in point.values() if isinstance(x, float) and math.isfinite(x))
        return all(repr(figure).encode() in written for figure in figures)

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
