"""Checking a folder from other library versions, by computing some of its curve again."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from jaxdial.errors import UsageError
from jaxdial.run.grid import Job
from jaxdial.run.programs import VALIDATION, Carry, RunBatch, program_of
from jaxdial.storage.description import untraced
from jaxdial.storage.folder import Folder
from jaxdial.workarounds import jit

# Other versions round otherwise, and the difference grows with each update.
_MOST_UPDATES, _TOLERANCE = 20, 0.02


def require_same_results(
    folder: Folder, manifest: dict[str, Any], jobs: Sequence[Job], eval_size: int
) -> None:
    """Tries one run of each program whose saved trace cannot vouch for it."""
    saved, tried = folder.manifest(), set()
    seeds = len(manifest["protocol"]["seeds"])
    # An accelerator rounds too coarsely to repeat another device's figures.
    on_cpu = {entry["device"] for entry in saved["history"] + manifest["history"]} == {"cpu"}
    for job in jobs:
        old, new = (m["variants"][job.index // seeds].get("fingerprint") for m in (saved, manifest))
        is_due = folder.progress(job.index).curve and untraced(old or {}, new)
        if not is_due or (program := (job.stage, program_of(job.learner))) in tried:
            continue
        tried.add(program)
        is_only_check = old is None and bool(jit.code_in(job.learner))
        if on_cpu or is_only_check:
            for name, then, now in _differences(folder, job, eval_size, is_only_check):
                raise UsageError(
                    f"{folder.path} holds a sweep that ran other code: where its {name} was "
                    f"{then:.4g}, it is {now:.4g} now; use another folder"
                )


def _differences(
    folder: Folder, job: Job, eval_size: int, always_train: bool
) -> Iterator[tuple[str, float, float]]:
    """Trains up to the first point of the curve, and tries the saved weights at the last."""
    progress = folder.progress(job.index)
    first, last = progress.curve[0], progress.curve[-1]
    wave = RunBatch.of([job.learner], [job.seed], 1, set(), job.stage)
    carry = wave.start(wave.stack([job.first_weights(folder)]))
    shapes = jax.eval_shape(lambda: carry)

    def compared(point: dict[str, Any], carry: Carry, **means: float) -> Iterator[Any]:
        outcomes = jax.device_get(wave.trial(carry, VALIDATION, point["step"], eval_size))
        for name, now in (job.learner.score(outcomes) | means).items():
            if math.isfinite(then := point.get(name, math.nan)) and not name.endswith("_se"):
                slack = max(1e-4, point.get(f"{name}_se", 0))
                if not math.isclose(then, now, rel_tol=_TOLERANCE, abs_tol=slack):
                    yield name, then, now

    if first["step"] <= _MOST_UPDATES or always_train:
        carry = wave.advance(carry, 0, first["step"])
        means = {f"train_{name}": float(x) / first["step"] for name, x in carry.totals.items()}
        yield from compared(first, carry, **means)
    if last["step"] == progress.step:
        yield from compared(last, wave.stack([folder.restore(job.index, "state", shapes)]))
