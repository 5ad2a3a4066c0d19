"""Reading a state that was saved in an earlier form. Trees are dicts of their leaves by path.

Release 0.1.0 kept a replay as a ring of items, each of DQN's with a copy of its next observation.
And a checkpoint has no totals for the metrics that a learner has come to log since.
"""

from collections.abc import Container, Mapping
from typing import Any

import jax
import numpy as np

TOTALS = "totals."
_REPLAY = "state.replay."
_ITEMS = f"{_REPLAY}items."
_AHEAD, _SLOTS = f"{_ITEMS}ahead", f"{_REPLAY}slots"


def with_former_starts(manifest: dict[str, Any]) -> dict[str, Any]:
    """Before `start_dialogues`, DQN and PPO treated the weights of a start as new ones."""
    for variant in manifest["variants"]:
        is_started = variant["before"] or manifest["protocol"]["start"] is not None
        if is_started and {"rule_horizon", "average_rate"} <= variant["settings"].keys():
            variant["settings"].setdefault("start_dialogues", 0)
    return manifest


def as_saved(wanted: Mapping[str, Any], saved: Container[str]) -> dict[str, Any]:
    """The shapes that the `wanted` tree had in a checkpoint with the `saved` paths."""
    shapes = {p: x for p, x in wanted.items() if p in saved or not p.startswith(TOTALS)}
    if _SLOTS not in wanted or _SLOTS in saved:
        return shapes
    for name in ("spans", "next_row", "slots", "added", "items.ahead"):
        shapes.pop(_REPLAY + name, None)
    for path in [path for path in shapes if path.startswith(_ITEMS)]:
        like = shapes[path]
        shapes[path] = jax.ShapeDtypeStruct((*wanted[_SLOTS].shape, *like.shape[1:]), like.dtype)
        if _AHEAD in wanted and _is_seen(path):
            shapes[_next(path)] = shapes[path]
    return shapes


def upgraded(saved: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[Any]:
    """The leaves of the `wanted` tree, from arrays in the shapes that `as_saved` gave."""
    if _SLOTS in wanted and _SLOTS not in saved:
        saved = {**saved, **_replay(saved, wanted)}
    return [saved[p] if p in saved else np.zeros(x.shape, x.dtype) for p, x in wanted.items()]


def _replay(saved: Mapping[str, np.ndarray], wanted: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Each turn keeps its slot, so that a key draws the same ones. Each counts as a dialogue."""
    items = [path for path in wanted if path.startswith(_ITEMS) and path != _AHEAD]
    capacity, room = wanted[_SLOTS].shape[0], wanted[f"{_REPLAY}spans"].shape[0]
    size, cursor = int(saved[f"{_REPLAY}size"]), int(saved[f"{_REPLAY}cursor"])
    seen = [path for path in items if _is_seen(path)]

    # From the newest back, so that a turn's next observation has its row already, if it has one.
    rows: list[tuple[int, bool, int]] = []  # a slot, whether its next observation, and how far on
    latest: dict[bytes, int] = {}
    for slot in np.arange(cursor - 1, cursor - 1 - size, -1) % capacity:
        ahead = 0
        # With less room than this, the learner's loss does not read what follows a termination.
        if _AHEAD in wanted and (room > 2 * capacity or saved[f"{_ITEMS}discount"][slot]):
            following = b"".join(saved[_next(path)][slot].tobytes() for path in seen)
            if following not in latest:
                latest[following] = len(rows)
                rows.append((slot, True, 0))
            ahead = len(rows) - latest[following]
        latest[b"".join(saved[path][slot].tobytes() for path in seen)] = len(rows)
        rows.append((slot, False, ahead))
    slots, is_next, aheads = np.array(rows[: room - 1][::-1], np.int32).reshape(-1, 3).T
    is_turn, used = is_next == 0, slice(len(slots))

    paths = (path for path in wanted if path.startswith(_REPLAY))
    new = {path: np.zeros(wanted[path].shape, wanted[path].dtype) for path in paths}
    for path in items:
        new[path][used] = saved[path][slots]
    if _AHEAD in wanted:
        new[_AHEAD][used] = aheads
        for path in seen:
            new[path][used][~is_turn] = saved[_next(path)][slots[~is_turn]]
    new[f"{_REPLAY}spans"][used, 1:] = np.column_stack([is_turn, is_turn.cumsum()])
    new[_SLOTS][slots[is_turn]] = np.flatnonzero(is_turn)
    counts = {"next_row": len(slots), "size": is_turn.sum(), "added": is_turn.sum()}
    for name, count in (counts | {"cursor": cursor}).items():
        new[_REPLAY + name][...] = count
    return new


def _is_seen(path: str) -> bool:
    return path.removeprefix(_ITEMS).partition(".")[0] in ("obs", "mask")


def _next(path: str) -> str:
    return path.replace(_ITEMS, f"{_ITEMS}next_", 1)
