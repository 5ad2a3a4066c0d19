"""Acts as PyDial writes them, such as `inform(food="thai")`, as our arrays."""

import re

import numpy as np

from jaxdial.envs.slot_filling import acts
from jaxdial.envs.slot_filling.acts import System, SystemAct, UserAct
from jaxdial.envs.slot_filling.ontology import ABSENT, UNKNOWN, VALUE_BITS
from jaxdial.envs.speech import USER_ACTS
from jaxdial.ops import bitset


def parse(text):
    """An act's kind, and its items as (slot, operator, value)."""
    kind, _, items = text[:-1].partition("(")
    found = re.findall(r' ?([^,!=]*)(?:(!?=)(?:"(.*?)"|(none)))?(?:,|$)', items, re.DOTALL)
    items = [(slot, op, value or none) for slot, op, value, none in found if slot or op]
    if ("name", "=", "none") in items:
        kind = "no_more" if any(op == "!=" for _, op, _ in items) else "no_match"
    return kind, items


def system_kind(text):
    return parse(text)[0].replace("inform", "offer")


def code(ontology, slot, operator, value):
    """An item of the original as our slot and value."""
    slot = {"type": acts.TYPE, "": acts.NO_SLOT}.get(slot) or ontology.slots.index(slot)
    values = ontology.values[0 if slot == acts.NO_SLOT else slot :][:1]
    if not operator or not values:
        return slot, ABSENT
    return slot, values[0].index(value) if value in values[0] else UNKNOWN


def system_act(ontology, text):
    items, name_slot = parse(text)[1], len(ontology.constraints)
    stated = [code(ontology, *item) for item in items if item[1] != "!=" and item[2] != "none"]
    listed = {value for _, operator, value in items if operator == "!="}
    names = [row[ontology.columns.index("name")] for row in ontology.rows]
    kind, given = getattr(System, system_kind(text).upper()), dict(reversed(stated))
    return SystemAct(
        kind=np.int32(kind),
        stated=bitset.of(given.keys() - {name_slot}),
        values=np.int32([given.get(slot, ABSENT) for slot in range(name_slot + 1)]),
        other=np.int32(stated[1][1] if kind == System.SELECT else ABSENT),
        rows=bitset.pack(np.array([name in listed for name in names])),
    )


def hypotheses(ontology, nbest):
    kinds, confidences = np.zeros(6, np.int32), np.zeros(6, np.float32)
    items = np.full((6, acts.MAX_ITEMS), acts.NO_ITEM, np.int32)
    for rank, (text, confidences[rank]) in enumerate(nbest):
        kind, said = parse(text)
        kinds[rank] = USER_ACTS.index(kind)
        for place, (slot, value) in enumerate(code(ontology, *item) for item in said):
            items[rank, place] = slot << VALUE_BITS | value
    return UserAct(kinds, items), confidences
