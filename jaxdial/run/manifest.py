"""A sweep's manifest: writing it, reading results by it, and checking it by computing again."""

import contextlib
import dataclasses
import functools
import importlib
import json
import math
import platform
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import jax

from jaxdial.core import Learner, LearnerDefaults, Policy, Task, with_defaults
from jaxdial.errors import UsageError
from jaxdial.results.results import Results
from jaxdial.results.runs import Run
from jaxdial.run import fingerprint
from jaxdial.run.grid import Job, Variant
from jaxdial.run.programs import VALIDATION, Carry, RunBatch, program_of
from jaxdial.storage.checkpoint import Progress
from jaxdial.storage.description import Manifest, as_formerly, other_settings, untraced
from jaxdial.storage.folder import Folder
from jaxdial.workarounds import jit

# Other versions round otherwise, and the difference grows with each update.
_MOST_UPDATES, _TOLERANCE = 20, 0.02


def manifest_of(
    variants: Sequence[Variant], protocol: dict[str, Any], updates: list[int], traced: bool = False
) -> Manifest:
    """A folder needs it `traced`, with the fingerprints of the learners' programs."""
    entries = [_entry(variant) for variant in variants]
    owns = [bool(jit.code_in(variant.learner)) for variant in variants]
    if traced or any(owns):
        found = fingerprint.of_learners([v.learner for v in variants], protocol["eval_episodes"])
        for entry, prints, is_own in zip(entries, found, owns, strict=True):
            entry |= {"fingerprint": prints, "code": prints["label"] * is_own}
    # A saved task may be a large table, so a repeat is only the number of the first to have it.
    firsts: dict[tuple[str, str], int] = {}
    for number, entry in enumerate(entries):
        if entry["saved_task"] is not None:
            task = entry["settings"].get("env.task"), entry["saved_task"]
            first = firsts.setdefault(task, number)
            entry["saved_task"] = json.loads(entry["saved_task"]) if first == number else first
    return {
        "history": [_platform()],  # A resume on another platform adds its own.
        "protocol": protocol,
        "updates": updates,  # for each variant to reach; a larger budget raises them
        "variants": entries,
    }


def as_resumed(variants: Sequence[Variant], folder: Folder) -> list[Variant]:
    """The variants, each with its task as the folder saved it if that is all that it differs in.

    A run on a user's pairs thereby keeps its vocabulary, however those are made today.
    """
    resumed, entries = list(variants), []
    with contextlib.suppress(UsageError):  # Whatever else the folder is, `inspect` will say.
        entries = folder.manifest()["variants"]
    for place, (variant, entry) in enumerate(zip(variants, entries, strict=False)):
        learner, saved = cast(Any, variant.learner), entry["saved_task"]
        saved = entries[saved]["saved_task"] if isinstance(saved, int) else saved
        task = with_defaults(learner, LearnerDefaults).env
        if not saved or not isinstance(task, Task):
            continue
        if "env.codec" in (others := dict(other_settings(entry, learner))) and "env" not in others:
            with contextlib.suppress(UsageError):
                learner = dataclasses.replace(learner, env=task.as_saved(saved))
                if not dict(other_settings(entry, learner)):
                    resumed[place] = dataclasses.replace(variant, learner=learner)
    return resumed


def _platform() -> dict[str, Any]:
    versions = {name: importlib.import_module(name).__version__ for name in fingerprint.LIBRARIES}
    return {
        "versions": {"python": platform.python_version(), **versions},
        "system": f"{platform.system()} {platform.machine()}",
        "device": jax.local_devices()[0].device_kind,
        "devices": jax.device_count(),
        "processes": jax.process_count(),
    }


def _entry(variant: Variant) -> dict[str, Any]:
    task = with_defaults(variant.learner, LearnerDefaults).env
    saved_task = task.saved() if isinstance(task, Task) else None
    return {
        "labels": variant.labels,
        "stage": variant.stage,
        "budget": variant.budget,
        "before": list(variant.before),
        "unit": variant.learner.unit,
        "units_per_update": variant.learner.units_per_update,
        "settings": variant.description,
        "as_formerly": list(as_formerly(variant.learner)),
        "saved_task": json.dumps(saved_task) if saved_task else None,
    }


def task_of(learner: Learner) -> Any:
    if (env := with_defaults(learner, LearnerDefaults).env) is None:
        raise UsageError("its learner has no task")
    return env


def results_of(
    manifest: Manifest,
    progress: Callable[[int], Progress],
    learner: Callable[[int], Learner],
    policy: Callable[[int], Policy],
    env: Callable[[int], Any] | None = None,
) -> Results:
    """The callables take the number of a job: variant by variant, and within each by seed."""
    env = env or (lambda job: task_of(learner(job)))
    variants, seeds = manifest["variants"], manifest["protocol"]["seeds"]

    def run(setting: int, number: int, place: int, stages: dict[str, Run]) -> Run:
        variant, job = variants[number], number * len(seeds) + place
        return Run(
            index=setting * len(seeds) + place,
            settings=variants[setting]["labels"],
            seed=seeds[place],
            description=variant["settings"],
            unit=variant["unit"],
            stages=stages,
            code=variant.get("code", ""),
            started=manifest.get("started", manifest["protocol"]["start"] is not None),
            _units_per_update=variant["units_per_update"],
            _as_formerly=variant.get("as_formerly", ()),
            _progress=progress(job),
            _get_learner=functools.partial(learner, job),
            _get_policy=functools.partial(policy, job),
            _get_env=functools.partial(env, job),
        )

    def stages(setting: int, place: int) -> dict[str, Run]:
        before = variants[setting]["before"]
        return {variants[number]["stage"]: run(setting, number, place, {}) for number in before}

    return Results(
        [
            run(setting, setting, place, stages(setting, place))
            for setting, variant in enumerate(variants)
            if variant["stage"] is None
            for place in range(len(seeds))
        ],
        manifest["history"],
    )


def require_same_results(folder: Folder, manifest: Manifest, jobs: Sequence[Job]) -> None:
    """Refuses a folder from other library versions if its curves do not come out again.

    It tries one run of each program whose saved trace differs from today's, or is missing.
    """
    saved, tried = folder.manifest(), set()
    seeds, eval_size = len(manifest["protocol"]["seeds"]), manifest["protocol"]["eval_episodes"]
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
    batch = RunBatch.of([job.learner], [job.seed], 1, set(), job.stage)
    carry = batch.start(batch.stack([job.first_weights(folder)]))
    shapes = jax.eval_shape(lambda: carry)

    def compared(point: dict[str, Any], carry: Carry, **means: float) -> Iterator[Any]:
        outcomes = jax.device_get(batch.trial(carry, VALIDATION, point["step"], eval_size))
        for name, now in (job.learner.score(outcomes) | means).items():
            if math.isfinite(then := point.get(name, math.nan)) and not name.endswith("_se"):
                slack = max(1e-4, point.get(f"{name}_se", 0))
                if not math.isclose(then, now, rel_tol=_TOLERANCE, abs_tol=slack):
                    yield name, then, now

    if first["step"] <= _MOST_UPDATES or always_train:
        carry = batch.advance(carry, 0, first["step"])
        means = {f"train_{name}": float(x) / first["step"] for name, x in carry.totals.items()}
        yield from compared(first, carry, **means)
    if last["step"] == progress.step:
        yield from compared(last, batch.stack([folder.restore(job.index, "state", shapes)]))
