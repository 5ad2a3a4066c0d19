"""`jaxdial chat`."""

import contextlib
import sys
from typing import TYPE_CHECKING

from jaxdial.cli import arguments
from jaxdial.errors import UsageError

if TYPE_CHECKING:
    from jaxdial.api.conversations import Conversation


def chat(task: str, /, policy: str, set: arguments.Pairs = (), seed: int = 0) -> None:
    """Type lines to a policy and read its replies. End with Ctrl-D.

    Args:
        task: The task that it was trained on.
        policy: `rule`, a run folder, or DIR:7 for one of its runs. By default, the first.
        set: Settings of the task, or of a sequence policy, such as beam=1.
        seed: Of the system's random choices.
    """
    from jaxdial.api import conversations

    run = None if policy == "rule" else arguments.saved_runs(policy)[0]
    refused = _converse(conversations.start(task, run, arguments.pairs(set), seed))
    if refused and not sys.stdin.isatty():
        raise UsageError(f"{refused} of the lines got no reply")


def _converse(conversation: "Conversation") -> int:
    """Until it or the input ends. Returns how many lines were refused."""
    refused = 0
    if conversation.opening:
        print(conversation.opening, flush=True)
    with contextlib.suppress(EOFError):
        while not conversation.is_over:
            line = input("> " if sys.stdin.isatty() else "")
            try:
                print(conversation.reply(line), flush=True)
            except UsageError as error:
                print(f"jaxdial: {error}", file=sys.stderr)
                print(flush=True)  # Piped replies stay in line with their inputs.
                refused += 1
    return refused
