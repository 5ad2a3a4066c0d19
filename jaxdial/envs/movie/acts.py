"""The acts and slots, the system's 43 actions, and what either side says in a turn."""

import numpy as np
from flax import struct

from jaxdial.core import Array

# Both in the order of TC-Bot's features.
ACTS = (
    "request", "inform", "confirm_question", "confirm_answer", "greeting", "closing",
    "multiple_choice", "thanks", "welcome", "deny", "not_sure",
)  # fmt: skip
SLOTS = (
    "actor", "actress", "city", "closing", "critic_rating", "date", "description",
    "distanceconstraints", "genre", "greeting", "implicit_value", "movie_series", "moviename",
    "mpaa_rating", "numberofpeople", "numberofkids", "taskcomplete", "other", "price", "seating",
    "starttime", "state", "theater", "theater_chain", "video_format", "zip", "result", "ticket",
    "mc_list",
)  # fmt: skip
# The slots that the system looks up and filters by, in the order of its actions.
COLUMNS = (
    "moviename", "theater", "starttime", "date", "genre", "state", "city", "zip",
    "critic_rating", "mpaa_rating", "distanceconstraints", "video_format", "theater_chain",
    "price", "actor", "description", "other", "numberofkids",
)  # fmt: skip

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
