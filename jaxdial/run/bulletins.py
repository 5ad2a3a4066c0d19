"""What a sweep tells while it runs: the callback, warnings and the folder's CSV files."""

import collections
import contextlib
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from jaxdial.errors import UsageError
from jaxdial.run import tables
from jaxdial.run.jobs import Job
from jaxdial.run.manifest import Manifest, results_of
from jaxdial.run.results import Results
from jaxdial.run.store import Folder, replace_text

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
    """Keeps a folder's CSV files up with its checkpoints: now and then, and on leaving.

    The checkpoints hold all that they say, so one that cannot be written stops nothing.
    """

    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self._folder, self._manifest = folder, manifest
        self._due = time.monotonic() + TABLE_SECONDS
        self._earlier_budget = folder.earlier_budget(manifest)  # until its final.csv is copied
        self._failures: dict[str, OSError] = {}

    def outdated(self) -> dict[str, str]:
        """The text that each file should have and has not."""
        saved = results_of(self._manifest, self._folder.progress, _not_needed, _not_needed)
        texts = tables.csv_files(saved)
        for name, text in list(texts.items()):
            with contextlib.suppress(OSError):
                if self._read(name) == text:
                    del texts[name]
        return texts

    def __enter__(self) -> None:
        self._copy_final()

    def refresh(self) -> None:
        if (began := time.monotonic()) >= self._due:
            self._write()
            self._due = began + max(TABLE_SECONDS, (time.monotonic() - began) / _TABLE_SHARE)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with contextlib.suppress(*[UsageError] if kind else []):  # The first error is the cause.
            self._write()
        for name, error in self._failures.items():
            note(
                f"cannot write {self._folder.path / name}: {error.strerror or error}. "
                "The results are in the checkpoints, and the same sweep writes the tables again"
            )

    def _write(self) -> None:
        self._folder.require_held()
        self._failures.clear()
        self._copy_final()
        for name, text in self.outdated().items():
            if name != "final.csv" or self._earlier_budget is None:
                with self._trying(name):
                    replace_text(self._folder.path / name, text)

    def _copy_final(self) -> None:
        """Runs of another budget are about to replace its rows."""
        if self._earlier_budget is not None:
            with self._trying(name := f"final-{self._earlier_budget}.csv"):
                if text := self._read("final.csv"):
                    replace_text(self._folder.path / name, text)
                self._earlier_budget = None

    def _read(self, name: str) -> str | None:
        file = self._folder.path / name
        return file.read_bytes().decode(errors="replace") if file.exists() else None

    @contextlib.contextmanager
    def _trying(self, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._failures[name] = error


def note(text: str) -> None:
    """Not a warning, which `-W error` would turn into a failure."""
    with contextlib.suppress(OSError):
        print(f"jaxdial: note: {text}", file=sys.stderr)


def _not_needed(job: int) -> NoReturn:
    raise AssertionError("tables read no learner and no policy")
