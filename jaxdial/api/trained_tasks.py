"""A task as an earlier run knew it."""

import contextlib
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxdial.agents.writer import Writer
from jaxdial.api import tasks
from jaxdial.api.own_files import reading_settings
from jaxdial.data import casting, pairs
from jaxdial.envs.sequences.corpus import Corpus
from jaxdial.envs.slot_filling.own import OwnDomain
from jaxdial.errors import UsageError
from jaxdial.run.description import describe
from jaxdial.run.results import Run
from jaxdial.settings import override, validated

Settings = Mapping[str, Any]
_HELD_OUT = ("validation", "test")


def task_for(task: str, run: Run, settings: Settings) -> Any:
    """`make`, but one's own files are read as the run read them.

    If a domain's table is gone, the run's own copy stands in for it. A corpus holds out only
    inputs that the run's policy was not trained on.
    """
    is_gone = not Path(task).expanduser().exists()
    if is_gone and _read_table(run) and tasks.is_same(task, run.description["env.task"]):
        return validated(override(tasks.restore(task, run.env.saved()), settings))
    env = _made(task, run, {**reading_for(task, run, settings), **settings})
    if not isinstance(env, Corpus) or not isinstance(run.policy, Writer):
        return env
    record = run.policy.trained_on
    if record.unlisted and _read_pairs(run) and task not in tasks.TASKS:
        # The same data gives the same split, and so tells what the folder does not list.
        with contextlib.suppress(UsageError):
            as_then = _quietly_made(task, run, reading_for(task, run, {}))
            now = describe(as_then)
            if all(now[name] == run.description[f"env.{name}"] for name in ("pairs", "codec")):
                record = as_then.met_by(record).trained_on
    return env.replace(trained_on=record)


def reading_for(task: str, run: Run, settings: Settings) -> dict[str, Any]:
    """The settings that read the files of `task` as a run read its own, less those given."""
    if task in tasks.TASKS or not (_read_table(run) or _read_pairs(run)):
        return {}
    default = casting.Reading() if _read_table(run) else pairs.Reading()
    given = reading_settings(default, settings)
    saved = {n: v for n, v in run.description.items() if n.startswith("env.reading.")}
    then = {
        name: value
        for name, value in reading_settings(default, saved).items()
        if name not in given and value != getattr(default, name)
    }
    return (_table_reading if _read_table(run) else _pairs_reading)(task, run, then, given)


def _table_reading(task: str, run: Run, then: dict[str, Any], given: Settings) -> dict[str, Any]:
    """Another table has other columns, so only the run's own is read as it was then."""
    trained = run.description["env.task"]
    if not then or tasks.is_same(task, trained):
        return then
    try:
        env = _quietly_made(task, run, {**then, **given})
    except UsageError:
        return {}
    is_copy = (
        isinstance(env, OwnDomain) and env.domain.ontology.rows == run.env.domain.ontology.rows
    )
    return then if is_copy or Path(task).name == Path(trained).name else {}


def _pairs_reading(task: str, run: Run, then: dict[str, Any], given: Settings) -> dict[str, Any]:
    """Any file that fits the run's layout is read by it; only its own has its held-out files."""
    policy: Any = run.policy
    trained, *held_out = policy.trained_on.files
    then = {name: value for name, value in then.items() if name not in _HELD_OUT}
    is_own = tasks.is_same(task, trained)
    try:
        inputs, unit = pairs.survey(task, override(pairs.Reading(), {**then, **given}))
    except UsageError:
        if is_own:
            raise
        then = {n: v for n, v in then.items() if n in ("tokens", "max_length", "vocabulary")}
        inputs, unit = pairs.survey(task, override(pairs.Reading(), {**then, **given}))
    if unit != policy.codec.source.unit and "tokens" not in given:
        then["tokens"] = policy.codec.source.unit
    if policy.trained_on.hashes:
        is_own |= policy.trained_on.holds(inputs).mean() > 0.5
    else:
        is_own |= Path(task).name == Path(trained).name
    for split, address in zip(_HELD_OUT, held_out, strict=True):
        if not address or split in given:
            continue
        if _is_at(task, address):
            return then | ({} if "test" in given else {"test": task})
        if is_own:
            spelt = run.description[f"env.reading.{split}"]
            found = ",".join(_found(split, path, trained, task) for path in pairs.files(address))
            then[split] = spelt if _is_at(found, spelt) else found
    return then


def _found(split: str, path: Path, trained: str, task: str) -> str:
    """Where a held-out file is, now that the training file `trained` is at `task`."""
    was, now = (pairs.files(address)[0].parent for address in (trained, task))
    places = [now / os.path.relpath(path, was), now / path.name]
    for place in [path, *places] if path.is_absolute() else [*places, path]:
        if place.is_file():
            return str(place)
    raise UsageError(f"this run's {split} pairs, {path}, are gone; name them with {split}=PATH")


def _read_table(run: Run) -> bool:
    return "env.reading.constraints" in run.description


def _read_pairs(run: Run) -> bool:
    return "env.reading.tokens" in run.description


def _is_at(address: str, other: str) -> bool:
    return pairs.absolute(address) == pairs.absolute(other)


def _made(task: str, run: Run, settings: Settings) -> Any:
    # A file that could be either kind is taken for what the run took its own for.
    learner = "likelihood" if _read_pairs(run) else "dqn" if _read_table(run) else None
    return validated(override(tasks.build(task, settings, learner), settings))


def _quietly_made(task: str, run: Run, settings: Settings) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return _made(task, run, settings)
