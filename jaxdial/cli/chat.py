"""`jaxdial chat`."""

import contextlib
import importlib
import inspect
import io
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jaxdial as jd
from jaxdial.cli import arguments
from jaxdial.errors import UsageError, unknown

if TYPE_CHECKING:
    from jaxdial.core import Conversation


def chat(
    task: str,
    /,
    policy: str,
    set: arguments.Pairs = (),
    seed: int | None = None,
    save: str | None = None,
    planner: str | None = None,
    understand: str | None = None,
) -> None:
    """Type lines to a policy and read its replies. End with Ctrl-D.

    Args:
        task: A name from `jaxdial list`, or a path to your own files.
        policy: `rule`, a run folder, or DIR:7 for one of its runs. By default, the first.
        set: Settings of the task, or of a planner or sequence policy, such as beam=1.
        seed: Of the system's random choices. Without it, each negotiation has a new pool.
        save: A file to add each dialogue to, with your rating, for `jaxdial train --rated`.
        planner: `badp` or `rollouts`, for a negotiator to plan with.
        understand: Your own language understanding, as FILE.py:FUNCTION or MODULE:FUNCTION.
    """
    from jaxdial.registry import tasks

    if policy != "rule" and policy.isalpha() and not Path(policy).exists():
        raise unknown("policy or run folder", policy, ["rule"])
    run = None if policy == "rule" else arguments.saved_runs(policy)[0]
    values = arguments.pairs(set)
    if run is None:
        env, _ = tasks.find(task, values).read(values).with_settings(values)
        trained = jd.rule_policy(env)
    else:
        trained, env = run.policy, tasks.reader(task, run).for_chat(values)
    env, player, _ = arguments.meeting(env, trained, values, planner, meets_person=True)
    conversation = env.chat(player, seed)
    if understand is not None:
        _as_agent(conversation, "--understand").understand = _function(understand)
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="replace")
    try:
        refused = (
            _converse(conversation) if save is None else _collect(conversation, env.task, save)
        )
    except KeyboardInterrupt:
        return print()
    if refused and not sys.stdin.isatty():
        raise UsageError(f"{refused} of the lines got no reply")


def _as_agent(conversation: "Conversation", flag: str) -> "jd.Agent":
    if not isinstance(conversation, jd.Agent):
        raise UsageError(f"{flag} is for zodiac and slot-filling tasks")
    return conversation


def _function(address: str) -> Callable[..., Any]:
    source, _, name = address.rpartition(":")
    if not source or not name.isidentifier():
        raise UsageError(f"--understand takes FILE.py:FUNCTION or MODULE:FUNCTION, not {address!r}")
    try:
        if source.endswith(".py"):
            path = Path(source).expanduser()
            sys.path.append(str(path.parent.resolve()))  # It may import its neighbours.
            names = runpy.run_path(str(path))
        else:
            names = vars(importlib.import_module(source))
    except ModuleNotFoundError as error:
        raise UsageError(f"--understand {address}: {error}") from error
    if not callable(names.get(name)):
        raise unknown("function", name, (n for n, f in names.items() if inspect.isfunction(f)))
    return names[name]


def _collect(conversation: "Conversation", task: str, file: str) -> int:
    """One rated dialogue after another, until the input ends."""
    from jaxdial.chat import ratings

    agent = _as_agent(conversation, "--save")
    ratings.require_appendable(file)
    refused, turns = 0, agent.turns

    def keep(success: bool | None = None) -> None:
        if len(turns) > 1:
            ratings.append(file, task, turns, success)

    def follow() -> None:
        nonlocal turns
        if agent.turns is not turns:  # The person has started over.
            keep()
            turns = agent.turns

    while True:
        success, turns = None, agent.turns
        try:
            refused += _converse(agent, follow)
            success = _rating() if len(turns) > 1 else None
        finally:  # A dialogue that is broken off is kept, unrated.
            keep(success)
        if not agent.is_over or len(agent.turns) == 1:
            return refused
        print()
        agent.reset()


def _rating() -> bool | None:
    answers = {"y": True, "yes": True, "n": False, "no": False, "": None}
    with contextlib.suppress(EOFError):
        while True:
            print("Did you get what you wanted? (y, n, or Enter to leave it unrated)", flush=True)
            if (answer := _read().strip(" .!\r").lower()) in answers:
                return answers[answer]
    return None


def _read() -> str:
    line = input("> " if sys.stdin.isatty() else "")
    if "\N{REPLACEMENT CHARACTER}" in line:
        print(f"jaxdial: note: part of this line is not {sys.stdin.encoding} text", file=sys.stderr)
    return line


def _converse(conversation: "Conversation", after_reply: Callable[[], None] = lambda: None) -> int:
    """Until it or the input ends. Returns how many lines were refused."""
    refused = 0
    if conversation.opening:
        print(conversation.opening, flush=True)
    with contextlib.suppress(EOFError):
        while not conversation.is_over:
            line = _read()
            try:
                print(conversation.reply(line), flush=True)
                after_reply()
            except UsageError as error:
                print(f"jaxdial: {error}", file=sys.stderr)
                print(flush=True)  # Piped replies stay in line with their inputs.
                refused += 1
    return refused
