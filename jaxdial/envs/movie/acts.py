"""The system's 43 actions, and what either side says in a turn."""

import numpy as np
from flax import struct

from jaxdial.core import Array
from jaxdial.envs.movie.data import ACTS, COLUMNS, SLOTS

REQUEST, INFORM, CONFIRM_ANSWER, THANKS, DENY = (
    ACTS.index(act) for act in ("request", "inform", "confirm_answer", "thanks", "deny")
)
MOVIENAME, PARTY_SIZE, TASKCOMPLETE, TICKET = (
    SLOTS.index(slot) for slot in ("moviename", "numberofpeople", "taskcomplete", "ticket")
)

_ACTIONS = (
    *((act, "") for act in ("confirm_question", "confirm_answer", "thanks", "deny")),
    *(("inform", slot) for slot in (*COLUMNS, "taskcomplete", "ticket")),
    *(("request", slot) for slot in (*COLUMNS[:4], "numberofpeople", *COLUMNS[4:])),
)
ACTION_NAMES = tuple(f"{act}_{slot}" if slot else act for act, slot in _ACTIONS)
ACTION_ACTS = np.array([ACTS.index(act) for act, _ in _ACTIONS], np.int32)
ACTION_SLOTS = np.array([SLOTS.index(slot) if slot else 0 for _, slot in _ACTIONS], np.int32)


class Utterance(struct.PyTreeNode):
    act: Array  # [], an index into ACTS; -1 before the system has spoken
    stated: Array  # [S], values; ABSENT for the slots that it does not state
    asked: Array  # [], a set of slots
