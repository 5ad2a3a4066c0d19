"""Rated dialogues: their file, the decisions in it, and which of those a rating is about."""

import dataclasses
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import struct

from jaxdial.agents.own_actions import OwnActions, WithActions, are_read_by
from jaxdial.core import Array, Env, PyTree, TimeStep
from jaxdial.envs.base import as_dialogue
from jaxdial.envs.speech import Act, Live, checked_hypotheses
from jaxdial.errors import UsageError, unknown
from jaxdial.files import local_path, read_text

_PADDING = 512  # Decisions are padded to a multiple, so that like files share a program.


@dataclasses.dataclass(frozen=True)
class Turn:
    """A turn of an `Agent`: what the system said, and what led to it.

    Attributes:
        text: The system's sentence.
        act: The system's act, for wording of one's own.
        action: The name of the policy's choice, or None if the policy was not asked.
        line: What the person typed, if they typed.
        heard: The N-best list that the tracker was given, if any.
    """

    text: str
    act: Act
    action: str | None = None
    line: str | None = None
    heard: tuple[Act, ...] | None = None

    def __str__(self) -> str:
        return self.text


class Decision(struct.PyTreeNode):
    """A turn of a rated dialogue at which the policy had a choice."""

    obs: PyTree
    mask: Array
    action: Array
    success: Array  # of its dialogue
    blame: Array  # its part in a failure


class Ratings(struct.PyTreeNode):
    decisions: Decision  # [N]
    count: int  # of those; the rest is padding
    dialogues: int
    dislike: np.ndarray  # [A], see `action_dislike`


def append(
    file: str | os.PathLike[str], task: str | None, turns: Sequence[Turn], success: bool | None
) -> None:
    if not isinstance(success, bool | np.bool_ | None):
        raise UsageError(f"success is True, False or None, not {success!r:.40}")
    record = {
        "task": task,
        "success": None if success is None else bool(success),
        "turns": [dataclasses.asdict(turn) for turn in turns],
    }
    line = json.dumps(record, ensure_ascii=False).encode("utf-8", "backslashreplace")
    # One unbuffered write, so that several chats can share a file.
    with require_appendable(file).open("a+b", buffering=0) as stream:
        stream.seek(max(stream.tell() - 1, 0))
        is_unfinished = stream.read(1) not in (b"", b"\n")
        stream.write(b"\n" * is_unfinished + line + b"\n")
        os.fsync(stream.fileno())


def require_appendable(file: str | os.PathLike[str]) -> Path:
    """Creates the file if need be. One that holds anything else is left as it is."""
    path = local_path(file)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+", encoding="utf-8-sig", errors="replace") as stream:
        stream.seek(0)
        first = next(filter(str.strip, stream), None)
    try:
        if first is not None:
            _parsed(first)
    except UsageError as error:
        raise UsageError(f"{path} is not a file of rated dialogues; name another") from error
    return path


def read(file: str | os.PathLike[str], env: Env, net: Any = None) -> Ratings:
    """Runs each rated dialogue through the task's tracker again, to see what `net` saw."""
    path, live = Path(file).expanduser(), as_dialogue(env).live()
    rated, names = [], env.action_names
    for number, line in enumerate(read_text(path).split("\n"), 1):
        try:
            success, turns = _parsed(line) if line.strip() else (None, [])
            if success is not None and (choices := list(_choices(live, names, turns, net))):
                rated.append((success, choices))
        except UsageError as error:
            raise UsageError(f"{path}: line {number}: {error}") from error
    if not rated:
        raise UsageError(f"{path} has no rated dialogue in which the policy chose an action")

    taken = [[action for _, _, action in choices] for _, choices in rated]
    used = np.array([np.isin(range(len(env.action_names)), actions) for actions in taken])
    dislike = action_dislike(used, np.array([success for success, _ in rated], float))
    rows = [
        Decision(*choice, np.bool_(success), share)  # type: ignore[arg-type]
        for (success, choices), actions in zip(rated, taken, strict=True)
        for choice, share in zip(choices, blame_shares(dislike[actions]), strict=True)
    ]
    padding = rows[:1] * (-len(rows) % _PADDING)
    decisions = jax.tree.map(lambda *each: np.stack(each), *rows, *padding)
    return Ratings(decisions, len(rows), len(rated), dislike)


def _choices(
    live: Live, names: Sequence[str], turns: Sequence[Turn], net: Any
) -> Iterator[tuple[PyTree, np.ndarray, np.int32]]:
    can_act, own = live.open() is None, OwnActions.none(len(names))
    for turn in turns:
        if turn.heard is not None:
            live.hear(turn.heard)
            can_act = True
        if turn.action is None:
            continue
        if turn.action not in names:
            raise unknown("action", turn.action, names)
        if not can_act:
            raise UsageError(f"action {turn.action} follows nothing that was heard")
        action, can_act = names.index(turn.action), False
        seen: TimeStep = jax.device_get(live.timestep)
        # The dialogue may have been held without masks.
        mask = np.asarray(seen.action_mask) | (np.arange(len(names)) == action)
        if mask.sum() > 1:
            obs = WithActions(seen.obs, own) if are_read_by(net) else seen.obs
            yield obs, mask, np.int32(action)
        own = own.after(action)
        live.recall(action, turn.act)


def _parsed(line: str) -> tuple[bool | None, list[Turn]]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise UsageError("expected a whole dialogue, as one line of JSON") from error
    match record:
        case {"success": True | False | None as success, "turns": list(turns)}:
            return success, list(map(_turn, turns))
        case {"success": success, "turns": list()}:
            raise UsageError(f"success must be true, false or null, not {success!r:.40}")
    raise UsageError('expected an object with "success" and a list of "turns"')


def _turn(record: Any) -> Turn:
    match record:
        case {"act": act, "action": str() | None as action, "heard": list() | None as heard}:
            acts = None if heard is None else checked_hypotheses(map(_act, heard))
            return Turn("", _act(act), action, heard=acts)
    raise UsageError('a turn needs an "act", an "action" and a list of acts "heard"')


def _act(record: Any) -> Act:
    match record:
        case {"kind": kind, "items": items, "confidence": confidence}:
            return Act(kind, items, confidence)
    raise UsageError(f'an act needs a "kind", "items" and a "confidence", not {record!r:.40}')


def action_dislike(used: np.ndarray, success: np.ndarray) -> np.ndarray:
    """By how much using each action [A] lowers the log-odds of a success; zero without evidence.

    This is a logistic regression of ratings [D] on the actions used [D, A]. Its L1 penalty is two
    standard errors of a chance correlation. No action earns a bonus, as a policy would loop on it.
    """
    from scipy import optimize, special  # Slow to import, and every task imports this module.

    penalty = np.sqrt(len(success) * success.var())
    if not penalty:
        return np.zeros(used.shape[1], np.float32)
    features = np.column_stack([np.ones(len(used)), -1.0 * used])
    costs = np.append(0, np.full(used.shape[1], penalty))

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = features @ weights
        value = (np.logaddexp(0, logits) - success * logits).sum() + costs @ weights
        return value, (special.expit(logits) - success) @ features + costs

    bounds = [(None, None), *[(0, None)] * used.shape[1]]
    fit = optimize.minimize(loss, np.zeros(len(bounds)), jac=True, bounds=bounds)
    return fit.x[1:].astype(np.float32)


def blame_shares(dislikes: np.ndarray) -> np.ndarray:
    """Each turn's part [T] in a failure, from 0 to 1, given the dislike of its action."""
    return np.exp(dislikes - dislikes.max())
