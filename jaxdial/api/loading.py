"""Opening run folders. Nothing in one is run as code: its names are looked up in our tables."""

import functools
import os
from typing import Any

from jaxdial.api.learners import LEARNERS
from jaxdial.api.tasks import TASKS, make
from jaxdial.core import Learner, Policy
from jaxdial.errors import UsageError
from jaxdial.run.description import describe, type_name
from jaxdial.run.results import Results, Run
from jaxdial.run.store import Folder
from jaxdial.run.training import policy_shapes
from jaxdial.settings import fields_of, override


def load(path: str | os.PathLike[str], like: Learner | None = None) -> Results:
    """The results that `sweep` or `train` saved in a folder, finished or not.

    Tables always load. A policy is read on first use; if it has an environment, network or
    learner of your own, it needs `like`, a learner made of those.
    """
    folder = Folder(path)
    manifest = folder.manifest()
    runs: list[Run] = []
    for variant in manifest["variants"]:
        for seed in manifest["protocol"]["seeds"]:
            index = len(runs)
            policy = functools.partial(_policy, folder, index, variant["settings"], like)
            about = variant["settings"], variant["unit"], variant["units_per_update"]
            runs.append(Run(index, variant["labels"], seed, *about, folder.progress(index), policy))
    return Results(runs)


def _policy(folder: Folder, index: int, saved: dict[str, Any], like: Learner | None) -> Policy:
    learner = _builtin(saved) if like is None else like
    # A digest stands for code or data, which cannot be rebuilt from it.
    plain = {n: v for n, v in saved.items() if not str(v).startswith("sha256:")}
    current = describe(learner)
    parts = ["learner", *(name.rpartition(".")[0] for name in saved if "." in name)]
    for part in parts:
        # A class moves when a script becomes a module, so only its own name has to agree.
        if saved[part].rpartition(".")[2] != str(current.get(part)).rpartition(".")[2]:
            raise UsageError(f"this run's {part} is a {saved[part]}; pass like= a learner with one")
    for name in saved.keys() - plain.keys():
        if name.startswith("net.") and saved[name] != current.get(name):
            raise UsageError(f"this run has another {name}; pass like= a learner with the same")
    changed = {
        name: tuple(plain[name]) if isinstance(plain[name], list) else plain[name]
        for name in fields_of(learner)
        if name in plain and name not in parts and plain[name] != current[name]
    }
    return folder.restore(index, "policy", policy_shapes(override(learner, changed)))


def _builtin(saved: dict[str, Any]) -> Learner:
    kinds = {type_name(kind): kind for kind in LEARNERS.values()}
    if saved["learner"] not in kinds or saved.get("env.task") not in TASKS:
        raise UsageError("this run has a learner or environment of its own; pass like=learner")
    return kinds[saved["learner"]](make(saved["env.task"]))
