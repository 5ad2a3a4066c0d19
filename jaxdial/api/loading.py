"""Opening run folders. Nothing in one is run as code: its names are looked up in our tables."""

import functools
import os
from collections.abc import Callable
from typing import Any

from flax import linen

import jaxdial
from jaxdial.api import tasks
from jaxdial.core import Learner, Policy
from jaxdial.errors import UsageError
from jaxdial.run.description import describe, placeless, type_name
from jaxdial.run.manifest import results_of
from jaxdial.run.programs import policy_shapes
from jaxdial.run.results import Results
from jaxdial.run.stages import stages_of
from jaxdial.run.store import Folder
from jaxdial.settings import fields_of, override


def load(path: str | os.PathLike[str], like: Learner | None = None) -> Results:
    """The results that `sweep` or `train` saved in a folder, finished or not.

    Tables always load. A policy is read on first use; if it has an environment, network or
    learner of your own, it needs `like`, a learner made of those.
    """
    folder = Folder(path)
    manifest = folder.manifest()
    folder.scan(verify=["policy"])
    variants, protocol = manifest["variants"], manifest["protocol"]

    @functools.cache
    def task(number: int) -> Any:
        name, saved = variants[number]["settings"]["env.task"], variants[number]["saved_task"]
        if isinstance(saved, int):
            return task(saved)
        return tasks.make(name) if saved is None else tasks.restore(name, saved)

    @functools.cache
    def rebuilt(number: int) -> Learner:
        variant = variants[number]
        if variant["stage"] is None:
            plain = _builtin(variant, lambda: task(number)) if like is None else like
            return _configured(plain, variant["settings"])
        owner = next(n for n, other in enumerate(variants) if number in other["before"])
        stages = stages_of(rebuilt(owner), started=protocol["start"] is not None)
        for stage in stages:
            if stage.name == variant["stage"]:
                return stage.learner
        raise UsageError(f"this learner has no stage {variant['stage']!r} any more")

    def learner(job: int) -> Learner:
        return rebuilt(job // len(protocol["seeds"]))

    def policy(job: int) -> Policy:
        return folder.restore(job, "policy", policy_shapes(learner(job)))

    return results_of(manifest, folder.progress, learner, policy)


def _exported() -> dict[str, type]:
    """The classes that `jaxdial` exports, by the names that a folder gives them."""
    members = [getattr(jaxdial, name) for name in jaxdial.__all__]
    members += [getattr(member, "negotiating", None) for member in members]
    return {placeless(type_name(member)): member for member in members if isinstance(member, type)}


def _builtin(variant: dict[str, Any], rebuild_task: Callable[[], Any]) -> Learner:
    kind = _exported().get(placeless(variant["settings"]["learner"]))
    task = variant["settings"].get("env.task")
    if kind is None or not hasattr(kind, "update") or not isinstance(task, str):
        raise UsageError("this run has a learner or environment of its own; pass like=learner")
    try:
        return kind(rebuild_task())
    except UsageError as error:
        raise UsageError(f"{error}. If this run's task is your own, pass like=learner") from error


def _configured(learner: Learner, saved: dict[str, Any]) -> Learner:
    """`learner` with the saved networks and settings. One that was not saved keeps its value."""
    nets = {name: kind for name, kind in _exported().items() if issubclass(kind, linen.Module)}
    for name, value in saved.items():  # A part comes before its own parts.
        _, own = fields_of(learner).get(name, (None, None))
        net = nets.get(placeless(str(value)))
        if net and name in fields_of(learner) and type(own) is not net:
            learner = override(learner, {name: net()})

    current, fields = describe(learner), fields_of(learner)
    parts = {"learner", *(name.rpartition(".")[0] for name in saved if "." in name)}
    for part in (name for name in saved if name in parts):
        # A class moves when a script becomes a module, so only its own name has to agree.
        if saved[part].rpartition(".")[2] != str(current.get(part)).rpartition(".")[2]:
            raise UsageError(f"this run's {part} is a {saved[part]}; pass like= a learner with one")
    changed = {}
    for name in (name for name in fields if name in saved and name not in parts):
        value = saved[name]
        if value == current[name]:
            continue
        if not str(value).startswith("sha256:"):
            changed[name] = tuple(value) if isinstance(value, list) else value
        elif name.startswith("net."):  # A digest stands for code, which cannot be rebuilt from it.
            raise UsageError(f"this run has another {name}; pass like= a learner with the same")
    return override(learner, changed)
