"""A person's conversation with a policy, for each kind of task that has one."""

import warnings
from collections.abc import Mapping
from typing import Any, Protocol

from jaxdial.agents.writer import Writer
from jaxdial.api import tasks
from jaxdial.errors import UsageError
from jaxdial.run.results import Run
from jaxdial.settings import override


class Conversation(Protocol):
    @property
    def opening(self) -> str:
        """What the system says first. Empty if the person begins."""

    @property
    def is_over(self) -> bool: ...

    def reply(self, line: str) -> str:
        """The answer to a line. After a `UsageError`, the conversation goes on as before it."""


def start(task: str, run: Run | None, settings: Mapping[str, Any], seed: int = 0) -> Conversation:
    """A conversation with a run's policy or, without a run, with the task's rule policy."""
    policy: Any = run and run.policy
    if run and isinstance(policy, Writer):
        _require_trained_on(task, run)
        return _Writing(override(policy, settings))
    raise UsageError(f"{task} has no chat")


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
        if not (line := line.strip()):
            return ""
        output = self._writer(line)
        if unknown := dict.fromkeys(self._writer.codec.source.unknown(line)):
            warnings.warn(f"the model does not know {', '.join(map(repr, unknown))}", stacklevel=1)
        return output
