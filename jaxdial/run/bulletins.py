"""What a sweep tells while it runs: the callback, warnings and the folder's CSV files."""

import collections
import contextlib
import time
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

from jaxdial.errors import UsageError
from jaxdial.run import cluster, tables
from jaxdial.run.jobs import Job
from jaxdial.run.manifest import Manifest, results_of
from jaxdial.run.results import Results
from jaxdial.run.store import Folder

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
    """Keeps a folder's CSV files up with its checkpoints: now and then, and on leaving."""

    def __init__(self, folder: Folder | None, manifest: Manifest) -> None:
        self._folder, self._manifest = folder, manifest
        self._due = time.monotonic() + TABLE_SECONDS

    def refresh(self) -> None:
        if (began := time.monotonic()) >= self._due:
            self._write()
            self._due = began + max(TABLE_SECONDS, (time.monotonic() - began) / _TABLE_SHARE)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # The error that stopped the sweep is the one to show, though a full disk fails here too.
        with contextlib.suppress(*[UsageError] if kind else []):
            self._write()

    def _write(self) -> None:
        if self._folder and cluster.is_leader():
            saved = results_of(self._manifest, self._folder.progress, _not_needed, _not_needed)
            for name, text in tables.csv_files(saved).items():
                self._folder.write(name, text)


def _not_needed(job: int) -> NoReturn:
    raise AssertionError("tables read no learner and no policy")
