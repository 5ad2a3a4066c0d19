"""Opening run folders. Nothing in one is run as code: its names are looked up in our tables."""

import dataclasses
import functools
import os
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, cast

from jaxdial.core import Learner, LearnerDefaults, Policy, Task, with_defaults
from jaxdial.envs.own_loop import FlatObservation
from jaxdial.envs.wrapper import Wrapper
from jaxdial.errors import UsageError, unknown
from jaxdial.learners.base import NETWORKS
from jaxdial.learners.from_ratings import Rated
from jaxdial.registry import tasks
from jaxdial.registry.learners import LEARNERS
from jaxdial.results.results import Results
from jaxdial.run import fingerprint
from jaxdial.run.grid import stages_of
from jaxdial.run.manifest import results_of, task_of
from jaxdial.run.programs import policy_shapes
from jaxdial.seq2seq.learner import NETWORKS as SEQUENCE_NETWORKS
from jaxdial.settings import TUNED, fields_of, override
from jaxdial.storage import description
from jaxdial.storage.description import CODE, DATA, Manifest, class_name, describe, type_name
from jaxdial.storage.folder import Folder
from jaxdial.workarounds import jit

Like = Learner | Mapping[str, Learner] | None
_WRAPPED = r"(env\.)+wrapper_hooks"


def load(
    path: str | os.PathLike[str], like: Learner | Mapping[str, Learner] | None = None
) -> Results:
    """The results that `sweep` or `train` saved in a folder, finished or not.

    Tables always load. A run's `policy`, `env` and `learner` are rebuilt on first use, and each
    asks for `like` if it needs code of your own. A policy needs no wrapper of rewards alone.

    Args:
        path: the run folder.
        like: a learner made of your own classes and functions. The folder supplies the settings.
            For named learners, it may be a dict of those that need one.

    Example:
        >>> jd.train(jd.learner("dqn", "zodiac"), out="runs/zodiac")  # doctest: +SKIP
        >>> policy = jd.load("runs/zodiac")[0].policy  # doctest: +SKIP
    """
    folder = Folder(path)
    return _results(folder, folder.manifest(), like)


def load_bare(path: str | os.PathLike[str]) -> Results:
    """As `load`, with each task outside the wrappers that left its observation alone."""
    folder = Folder(path)
    manifest = folder.manifest()
    if (bare := _bare(manifest)) != manifest:
        warnings.warn(
            f"{path} was trained inside a wrapper; this is the task without it", stacklevel=1
        )
    return _results(folder, bare, None)


def _bare(manifest: Manifest) -> Manifest:
    variants = [
        variant | {"settings": description.without_reward_wrappers(variant["settings"])}
        for variant in manifest["variants"]
    ]
    return manifest | {"variants": variants}


def _results(folder: Folder, manifest: Manifest, like: Like) -> Results:
    folder.scan(verify=["policy"])
    variant_of, checked = [number for number, _, _ in manifest["jobs"]], _rebuilder(manifest, like)
    bare = checked if (inner := _bare(manifest)) == manifest else _rebuilder(inner, None)

    def policy(job: int) -> Policy:
        rebuilt = bare if _like_of(manifest, variant_of[job], like) is None else checked
        return folder.restore(job, "policy", policy_shapes(rebuilt(variant_of[job], "policy")))

    return results_of(
        manifest,
        folder.progress,
        lambda job: checked(variant_of[job], "learner"),
        policy,
        lambda job: task_of(checked(variant_of[job], "env")),
    )


def _owner(manifest: Manifest, number: int) -> int:
    """The setting that a variant is, or the first that it is a stage of."""
    variants = manifest["variants"]
    return next((n for n in manifest["order"] if number in variants[n]["before"]), number)


def _like_of(manifest: Manifest, number: int, like: Like) -> Learner | None:
    if not isinstance(like, Mapping):
        return like
    return like.get(manifest["variants"][_owner(manifest, number)]["labels"].get("name"))


def _rebuilder(manifest: Manifest, like: Like) -> Callable[[int, str], Learner]:
    """What gives the learner of a variant, for the use of its `policy`, `env` or `learner`."""
    variants, protocol = manifest["variants"], manifest["protocol"]
    names = dict.fromkeys(v["labels"]["name"] for v in variants if "name" in v["labels"])
    for name in like.keys() - names.keys() if isinstance(like, Mapping) else ():
        raise unknown("learner", name, names)

    def saved_task(number: int) -> Any:
        saved = variants[number]["saved_task"]
        return saved_task(saved) if isinstance(saved, int) else saved

    @functools.cache
    def task(name: str, number: int) -> Any:
        saved = variants[number]["saved_task"]
        if isinstance(saved, int):
            return task(name, saved)
        return tasks.restore(name, saved)

    @functools.cache
    def rebuilt(number: int) -> Any:
        """With the saved settings, as far as they are plain values."""
        variant, own = variants[number], _like_of(manifest, number, like)
        if variant["stage"] is not None:
            for stage in stages_of(
                rebuilt(_owner(manifest, number)), started=protocol["start"] is not None
            ):
                if stage.name == variant["stage"]:
                    return _configured(stage.learner, variant["settings"])
            raise UsageError(f"this learner has no stage {variant['stage']!r} any more")
        if own is None:
            learner = _builtin(variant["settings"], lambda name: task(name, number))
        elif saved_task(number) and isinstance(
            env := with_defaults(own, LearnerDefaults).env, Task
        ):
            learner = dataclasses.replace(cast(Any, own), env=env.as_saved(saved_task(number)))
        else:
            learner = own
        return _configured(learner, variant["settings"])

    @functools.cache
    def checked(number: int, use: str) -> Learner:
        """Refuses if it differs from the run's in what its `policy`, `env` or `learner` needs."""
        variant, learner = variants[number], rebuilt(number)
        described = describe(learner)
        # A folder's copy of a task lacks some of its data, and says so when that is asked for.
        is_copy = _like_of(manifest, number, like) is None and variant["saved_task"] is not None
        for name, value in description.other_settings(variant, learner):
            now = described.get(name)
            is_data = str(now).startswith(DATA) and str(value).startswith(DATA)
            if name == "ratings" or (is_copy and is_data) or not _needs(use, name, is_data):
                continue
            if name in description.parts(learner) or variant["settings"].get(f"{name}.version"):
                raise UsageError(f"this run's {name} is a {value}; pass like= a learner with one")
            raise UsageError(f"this run has another {name}; pass like= a learner with the same")
        if jit.code_in(learner) and "fingerprint" in variant:
            for part in _other_code(variant, learner, use, protocol["eval_episodes"]):
                raise UsageError(f"this run's {part} ran other code than that of like=")
        return learner

    return checked


def _other_code(variant: dict[str, Any], learner: Learner, use: str, size: int) -> list[str]:
    """The parts that a run's `policy`, `env` or `learner` depends on, and that were edited."""

    def changed(now: fingerprint.Fingerprint) -> list[str]:
        return description.changed_code(variant["fingerprint"], now)

    task = with_defaults(with_defaults(learner, LearnerDefaults).env, Task)
    edited = [
        part
        for part, then in variant.get("sources", {}).items()
        if (use != "policy" or part == "observation") and then != list(task.sources_of(part))
    ]
    # A wrapper's source may change without changing what it computes.
    if use == "learner" or edited:
        found = changed(fingerprint.of_learners([learner], size)[0])
        return found if use == "learner" or not found else edited
    return changed(fingerprint.of_policy(learner)) if use == "policy" else []


def _needs(use: str, name: str, is_data: bool) -> bool:
    """Whether a run's `policy`, `env` or `learner` depends on the setting of this name."""
    owner, name = name.partition(".")[0], description.outside_wrappers(name)
    if use == "policy":  # A vocabulary or an ontology is among the task's data.
        is_task = name == "env" or (owner == "env" and is_data and name.count(".") == 1)
        return is_task or (name == "learner" or ("net" in name.split(".") and owner != "env"))
    return use == "learner" or owner == "env"


def _by_class_name(kinds: Iterable[object]) -> dict[str, Any]:
    return {class_name(type_name(kind)): kind for kind in kinds if isinstance(kind, type)}


def _builtin(saved: dict[str, Any], rebuild_task: Callable[[str], Any]) -> Learner:
    builders = [builder for by_kind in LEARNERS.values() for builder in by_kind.values()]
    kind = _by_class_name([*builders, Rated]).get(class_name(saved["learner"]))
    if kind is None or not isinstance(task := saved.get("env.task"), str):
        raise UsageError("this run has a learner or environment of its own; pass like=learner")
    try:
        env = rebuild_task(task)
    except UsageError as error:
        raise UsageError(f"{error}. If this run's task is your own, pass like=learner") from error
    wrappers = [saved[n.rpartition(".")[0]] for n in saved if re.fullmatch(_WRAPPED, n)]
    for name in reversed(wrappers):
        if (wrapper := _by_class_name([Wrapper, FlatObservation]).get(class_name(name))) is None:
            raise UsageError(f"this run's task is inside a {name}; pass like= a learner with one")
        env = wrapper(env)
    return kind(env)


def _configured(learner: Learner, saved: dict[str, Any]) -> Learner:
    """`learner` with the saved networks and settings. A later setting takes its former value."""
    nets = _by_class_name([*map(type, NETWORKS.values()), *SEQUENCE_NETWORKS.values()])
    for name, value in saved.items():  # A part comes before its own parts.
        net = nets.get(class_name(value))
        if net and name in fields_of(learner) and type(fields_of(learner)[name][1]) is not net:
            learner = override(learner, {name: net()})

    current, changed = describe(learner), {}
    for name, (field, own) in fields_of(learner).items():
        owner = name.rpartition(".")[0] or "learner"
        if dataclasses.is_dataclass(own) or class_name(saved.get(owner)) != class_name(
            current[owner]
        ):
            continue
        if name not in saved:
            value = field.metadata.get("formerly", field.default)
            if "doc" in field.metadata and value not in (None, TUNED, dataclasses.MISSING):
                changed[name] = value
        elif saved[name] != current.get(name):
            value = saved[name]
            is_part = any(other.startswith(f"{name}.") for other in saved)
            if not is_part and not str(value).startswith((DATA, CODE)):
                changed[name] = tuple(value) if isinstance(value, list) else value
    return override(learner, changed)
