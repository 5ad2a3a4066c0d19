"""Goals and acts as words, on the host."""

import itertools
from collections.abc import Iterable

import numpy as np

from jaxdial.core import Array
from jaxdial.envs.multiwoz import acts, tracker
from jaxdial.envs.multiwoz.acts import (
    BOOKING,
    DOMAINS,
    GENERAL,
    INFORM,
    LAYERS,
    NO_OFFER,
    OFFER_BOOK,
    REQUEST,
    SLOT,
    SLOTS,
    TOPICS,
    SystemAct,
    UserAct,
)
from jaxdial.envs.multiwoz.data import MultiWOZData
from jaxdial.envs.multiwoz.database import NO_ROW
from jaxdial.envs.multiwoz.goal import Goal

Act = tuple[str, str, str, str]  # intent, domain, slot and value, as ConvLab-2 has them


def members(bits: Array) -> list[str]:
    return [slot for place, slot in enumerate(SLOTS) if int(bits) >> place & 1]


def user_acts(data: MultiWOZData, said: UserAct) -> list[Act]:
    if said.domain == GENERAL:
        return [("bye", "general", "none", "none")]
    domain = DOMAINS[said.domain]
    informs = [(s, data.values[said.values[SLOT[s]]]) for s in members(said.informed)]
    requests = [("Request", domain, slot, "?") for slot in members(said.requested)]
    return [("Inform", domain, slot, value) for slot, value in informs] + requests


def system_acts(data: MultiWOZData, tracked: tracker.Tracker, system: SystemAct) -> list[Act]:
    """In the order in which they are spoken, with the values that `tracked` fills in."""
    database, rows, recommended = data.database, tracked.rows.tolist(), int(system.recommended)

    def value(topic: int, layer: int, slot: str) -> str:
        domain = int(tracked.booking_domain) if topic == BOOKING else topic
        if slot == "none" or layer == REQUEST:
            return "?" if layer == REQUEST else "none"
        if layer == NO_OFFER or (layer == OFFER_BOOK and system.echoes):
            return data.values[tracked.values[domain, SLOT[slot]]] or "none"
        if slot == "Choice":
            queries, places = database.queries, np.arange(database.queries.slots.shape[1])
            wished = tracked.values[domain][queries.slots[domain]]
            sets = queries.sets[queries.entries[domain, places, wished]]
            return str(np.bitwise_count(np.bitwise_and.reduce(sets)).sum())
        intent, rank = LAYERS[layer]
        row = recommended if intent == "Recommend" and recommended >= 0 else rows[domain][rank]
        if row == NO_ROW or (topic, domain, slot) == (BOOKING, acts.ATTRACTION, "Ref"):
            return "none"
        if topic == BOOKING and domain == acts.POLICE:
            return "none"
        cell = database.cells[database.starts[domain] + row, SLOT[slot]]
        return f"{row:08d}" if slot == "Ref" else data.values[cell]

    found = []
    for topic, layer in np.argwhere(np.asarray(system.said)[:GENERAL]).tolist():
        intent, rank = LAYERS[layer]
        intent = acts.BOOKING_INTENTS.get(intent, intent) if topic == BOOKING else intent
        found += [
            (TOPICS[topic], intent, slot, rank, value(topic, layer, slot))
            for slot in members(system.said[topic, layer])
        ]
    greetings = members(system.said[GENERAL, INFORM])
    spoken = [(intent, topic, slot, text) for topic, intent, slot, _, text in sorted(found)]
    return spoken + [(greeting, "general", "none", "none") for greeting in greetings]


def line(said: Iterable[Act]) -> str:
    """Such as `Hotel-Inform(Area=east) Hotel-Request(Price?)`."""

    def item(slot: str, value: str, intent: str) -> str:
        return (
            f"{slot}?" if intent == "Request" else slot if slot == "NotBook" else f"{slot}={value}"
        )

    groups = itertools.groupby(said, lambda act: act[:2])
    return " ".join(
        f"{domain}-{intent}({', '.join(item(*a[2:], intent) for a in group if a[2] != 'none')})"
        for (intent, domain), group in groups
    )


def goal_lines(data: MultiWOZData, goal: Goal) -> list[str]:
    def stated(values: Array, slots: Array) -> list[str]:
        return [f"{slot}={data.values[values[SLOT[slot]]]}" for slot in members(slots)]

    lines = []
    for place in np.flatnonzero(goal.present):
        domain, values = goal.domains[place], goal.values[place]
        wanted = [f"{slot}?" for slot in members(goal.wanted[place])]
        text = f"{DOMAINS[domain]}({', '.join(stated(values, goal.constrained[place]) + wanted)})"
        if goal.books[place]:
            text += f", to book for {', '.join(stated(values, acts.BOOKED[domain]))}"
        for slot in np.flatnonzero(goal.first_choice[place] != values):
            text += f", first trying {SLOTS[slot]}={data.values[goal.first_choice[place, slot]]}"
        lines.append(text)
    return lines
