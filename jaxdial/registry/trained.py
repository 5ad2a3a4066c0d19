"""A task as an earlier run knew it."""

import contextlib
import dataclasses
import os
import secrets
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxdial.agents.policies import Greedy
from jaxdial.chat.agent import Agent
from jaxdial.core import Conversation
from jaxdial.envs.slot_filling.env import SlotFilling
from jaxdial.errors import MAX_SEED, UsageError
from jaxdial.evaluation import rule_policy
from jaxdial.learners.base import DialogueLearner
from jaxdial.learners.from_ratings import Rated
from jaxdial.negotiation import planner as planners
from jaxdial.negotiation.chat import Bargain
from jaxdial.negotiation.env import Negotiation
from jaxdial.negotiation.policy import Negotiator
from jaxdial.registry import tasks
from jaxdial.registry.tasks import reading_settings
from jaxdial.results.results import Run
from jaxdial.seq2seq import own_pairs
from jaxdial.seq2seq.corpus import Corpus
from jaxdial.seq2seq.policy import Seq2SeqPolicy
from jaxdial.settings import override, validated
from jaxdial.storage.description import describe
from jaxdial.tables import column_roles
from jaxdial.tables.domain import OwnDomain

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
    if not isinstance(env, Corpus) or not isinstance(run.policy, Seq2SeqPolicy):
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
    default = column_roles.TableOptions() if _read_table(run) else own_pairs.PairOptions()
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
        inputs, unit = own_pairs.survey(task, override(own_pairs.PairOptions(), {**then, **given}))
    except UsageError:
        if is_own:
            raise
        then = {n: v for n, v in then.items() if n in ("tokens", "max_length", "vocabulary")}
        inputs, unit = own_pairs.survey(task, override(own_pairs.PairOptions(), {**then, **given}))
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
            found = ",".join(
                _found(split, path, trained, task) for path in own_pairs.files(address)
            )
            then[split] = spelt if _is_at(found, spelt) else found
    return then


def _found(split: str, path: Path, trained: str, task: str) -> str:
    """Where a held-out file is, now that the training file `trained` is at `task`."""
    was, now = (own_pairs.files(address)[0].parent for address in (trained, task))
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
    return own_pairs.absolute(address) == own_pairs.absolute(other)


def _made(task: str, run: Run, settings: Settings) -> Any:
    # A file that could be either kind is taken for what the run took its own for.
    learner = "likelihood" if _read_pairs(run) else "dqn" if _read_table(run) else None
    return validated(override(tasks.build(task, settings, learner), settings))


def _quietly_made(task: str, run: Run, settings: Settings) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return _made(task, run, settings)


# MERGED: A person's conversation with a policy, for each kind of task that has one.

_TYPED_WORDS = 128


def start(
    task: str,
    run: Run | None,
    settings: Mapping[str, Any],
    seed: int | None = None,
    planner: str | None = None,
) -> Conversation:
    """A conversation with a run's policy or, without a run, with the task's rule policy."""
    policy: Any = run and run.policy
    if run and isinstance(policy, Negotiator):
        _require_trained_on(task, run)
        of_task, own = planners.divided(settings)
        env = tasks.make(task, **{"max_words": _TYPED_WORDS} | of_task)
        player = planners.player(policy, planner, "tuned", own)
        if planner and not any(name.endswith("assumed_temperature") for name in own):
            # A person is far less predictable than a model at its usual temperature.
            player = override(player, {"assumed_temperature": 1.0})
        table = secrets.randbelow(MAX_SEED) if seed is None else seed
        return Bargain(env, player, table)
    if planner:
        raise UsageError("--planner is for the run folder of a negotiation task")
    if run and isinstance(policy, Seq2SeqPolicy):
        _require_trained_on(task, run)
        return run.env.chat(override(policy, settings), seed)
    if run:
        return Agent(env_for(task, run, settings), policy, seed or 0)
    env = tasks.make(task, **settings)
    if isinstance(env, Corpus | Negotiation):
        kind = "sequence" if isinstance(env, Corpus) else "negotiation"
        raise UsageError(f"a {kind} task has no rule policy; give a run folder")
    return Agent(env, rule_policy(env), seed or 0)


def rated_learner(task: str, run: Run, file: str, settings: Mapping[str, Any]) -> Rated:
    """What trains a run's policy further on the dialogues that were rated in its chats."""
    if not isinstance(policy := run.policy, Greedy):
        raise UsageError(f"ratings cannot train a {type(policy).__name__}")
    # As a learner holds it, before it is sized for a task.
    fields = dataclasses.fields(policy.net)
    sizes: dict[str, Any] = {f.name: f.default for f in fields if f.metadata.get("fixed")}
    learner = DialogueLearner(env_for(task, run, {}), policy.net.clone(**sizes))
    return Rated.of(learner, file, **settings)


def env_for(task: str, run: Run, settings: Mapping[str, Any]) -> Any:
    """The task with the run's settings. One's own table is read afresh, for its current facts."""
    trained, policy = run.env, run.policy
    is_same = tasks.is_same(task, trained.task)
    own = {name.removeprefix("env."): value for name, value in settings.items()}
    env = task_for(task, run, {} if is_same else own)
    misfit = isinstance(policy, Greedy) and policy.misfit(env)
    if not is_same:
        if misfit or not isinstance(env, type(trained) | SlotFilling):
            raise UsageError(f"this policy was trained on {trained.task}, not {task}")
        return env
    if misfit:
        warnings.warn(f"{task} has other values now, so this is the run's copy", stacklevel=1)
    elif isinstance(env, SlotFilling):
        trained = trained.replace(domain=env.domain, goals=env.goals)
    return validated(override(trained, own))


def _require_trained_on(task: str, run: Run) -> None:
    trained = run.description.get("env.task")
    # One's own files may have moved since, so any path stands for them.
    if task != trained and (task in tasks.TASKS or trained in tasks.TASKS):
        raise UsageError(f"this policy was trained on {trained}, not {task}")
