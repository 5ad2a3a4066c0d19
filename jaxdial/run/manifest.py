"""What a sweep is, as plain data, and its results in those terms."""

import functools
import importlib
import json
import platform
from collections.abc import Callable, Sequence
from typing import Any

import jax

from jaxdial.core import Learner, Policy, Task
from jaxdial.errors import UsageError
from jaxdial.results.results import Results, Run
from jaxdial.run import fingerprint
from jaxdial.run.grid import Variant
from jaxdial.storage.checkpoint import Progress
from jaxdial.workarounds import jit, own_code

Manifest = dict[str, Any]


def manifest_of(
    variants: Sequence[Variant], protocol: dict[str, Any], updates: list[int], traced: bool = False
) -> Manifest:
    """A folder needs it `traced`, with the fingerprints of the learners' programs."""
    entries = [_entry(variant) for variant in variants]
    if traced:
        found = fingerprint.of_learners([v.learner for v in variants], protocol["eval_episodes"])
        entries = [entry | {"fingerprint": own} for entry, own in zip(entries, found, strict=True)]
    # A saved task may be a large table, so a repeat is only the number of the first to have it.
    firsts: dict[tuple[str, str], int] = {}
    for number, entry in enumerate(entries):
        if entry["saved_task"] is not None:
            first = firsts.setdefault(
                (entry["settings"].get("env.task"), entry["saved_task"]), number
            )
            entry["saved_task"] = json.loads(entry["saved_task"]) if first == number else first
    return {
        "history": [_platform()],  # A resume on another platform adds its own.
        "protocol": protocol,
        "updates": updates,  # for each variant to reach; a larger budget raises them
        "variants": entries,
    }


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
    task: Any = getattr(variant.learner, "env", None)
    return {
        "labels": variant.labels,
        "stage": variant.stage,
        "budget": variant.budget,
        "before": list(variant.before),
        "unit": variant.learner.unit,
        "units_per_update": variant.learner.units_per_update,
        "settings": variant.description,
        "code": own_code.digest(jit.code_in(variant.learner)),
        "saved_task": json.dumps(saved)
        if isinstance(task, Task) and (saved := task.saved())
        else None,
    }


def task_of(learner: Learner) -> Any:
    if (env := getattr(learner, "env", None)) is None:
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
            started=manifest["protocol"]["start"] is not None,
            _units_per_update=variant["units_per_update"],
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
