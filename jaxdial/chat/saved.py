"""A dialogue as JSON: its turns, from which an `Agent` works out all of its state again.

So nothing here depends on what a tracker, a wrapper or a policy keeps between turns.
"""

import json
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxdial.chat.ratings import Turn
from jaxdial.envs.base import DialogueTask
from jaxdial.envs.speech import Act, checked_hypotheses
from jaxdial.errors import UsageError, brief

_FORMAT = 1


class Dialogue(NamedTuple):
    seed: int
    episode: int
    turns: Sequence[Turn]


def dumps(task: DialogueTask, dialogue: Dialogue) -> str:
    def listed(act: Act) -> list[Any]:
        return [act.kind, act.items, *[act.confidence] * (act.confidence < 1)]

    turns = [
        [t.line, t.heard and list(map(listed, t.heard)), t.action, listed(t.act), t.text]
        for t in dialogue.turns
    ]
    record = {"jaxdial_dialogue": _FORMAT, "task": task.task, "actions": _digest(task)}
    return json.dumps(record | dialogue._asdict() | {"turns": turns}, separators=(",", ":"))


def loads(task: DialogueTask, text: str | bytes) -> Dialogue:
    if not isinstance(text, str | bytes):
        raise UsageError(f"expected the text that save() returned, not {brief(text)}")
    try:
        record = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError("expected the text that save() returned, but this is not JSON") from error
    match record:
        case {"jaxdial_dialogue": int(version)} if version > _FORMAT:
            raise UsageError("a later version of jaxdial saved this dialogue; upgrade to read it")
        case {"actions": int(actions), "task": name} if actions != _digest(task):
            raise UsageError(f"this dialogue is of {brief(name)}, whose actions {task.task} lacks")
        case {"actions": int(), "seed": int(seed), "episode": int(episode), "turns": [_, *_]}:
            return Dialogue(seed, episode, list(map(_turn, record["turns"])))
    raise UsageError("this JSON is not a dialogue that save() returned")


def _digest(task: DialogueTask) -> int:
    """Not of its name, since a table's path may differ from one process to the next."""
    return zlib.crc32(json.dumps(list(task.action_names)).encode())


def _turn(record: Any) -> Turn:
    match record:
        case [str() | None as line, list() | None as heard, str() | None as action, act, str(text)]:
            acts = None if heard is None else checked_hypotheses(map(_act, heard))
            return Turn(text, _act(act), action, line, acts)
    raise UsageError(f"a saved turn is [line, heard, action, act, text], not {brief(record)}")


def _act(record: Any) -> Act:
    if not isinstance(record, list) or len(record) not in (2, 3):
        raise UsageError(f"a saved act is [kind, items, confidence], not {brief(record)}")
    return Act(*record)
