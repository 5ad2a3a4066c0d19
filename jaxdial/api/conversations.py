"""A person's conversation with a policy, for each kind of task that has one."""

import dataclasses
import secrets
import warnings
from collections.abc import Mapping
from typing import Any, Protocol

from jaxdial.agents.agent import Agent
from jaxdial.agents.negotiation.negotiator import Negotiator
from jaxdial.agents.policies import Greedy, rule_policy
from jaxdial.agents.writer import Writer
from jaxdial.api import planners, tasks
from jaxdial.api.bargaining import Bargain
from jaxdial.api.trained_tasks import task_for
from jaxdial.envs.negotiation.env import Negotiation
from jaxdial.envs.sequences.corpus import Corpus
from jaxdial.envs.slot_filling.env import SlotFilling
from jaxdial.errors import MAX_SEED, UsageError
from jaxdial.learners.interactive import Interactive
from jaxdial.learners.rated import Rated
from jaxdial.run.results import Run
from jaxdial.settings import override, validated

_TYPED_WORDS = 128


class Conversation(Protocol):
    @property
    def opening(self) -> str:
        """What the system says first. Empty if the person begins."""

    @property
    def is_over(self) -> bool: ...

    def reply(self, line: str) -> str:
        """The answer to a line. After a `UsageError`, the conversation goes on as before it."""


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
    if run and isinstance(policy, Writer):
        _require_trained_on(task, run)
        return _Writing(override(policy, settings))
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
    learner = Interactive(env_for(task, run, {}), policy.net.clone(**sizes))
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


class _Writing:
    """Each line is an input of its own."""

    opening, is_over = "", False

    def __init__(self, writer: Writer) -> None:
        self._writer = writer

    def reply(self, line: str) -> str:
        return self._writer(line.strip()) if line.strip() else ""
