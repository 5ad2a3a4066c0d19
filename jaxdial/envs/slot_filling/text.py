"""Dialogues as text, for transcripts."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxdial.core import Array
from jaxdial.data.confusions import USER_ACTS
from jaxdial.data.domain import Domain
from jaxdial.data.ontology import ABSENT, Ontology
from jaxdial.envs.slot_filling import acts
from jaxdial.envs.slot_filling import goal as goals
from jaxdial.envs.slot_filling.acts import System, SystemAct, UserAct
from jaxdial.envs.slot_filling.noise import Heard
from jaxdial.envs.slot_filling.tracker import Summary

if TYPE_CHECKING:
    from jaxdial.envs.slot_filling.env import State

_SYSTEM_ACTS = (
    "hello", "request", "confirm", "select", "inform", "inform", "inform", "reqmore", "bye", "null",
)  # fmt: skip
_LEAST_SHOWN = 0.05  # of a belief


def narrate(domain: Domain, states: Sequence["State"], max_turns: int) -> Iterator[str]:
    ontology, wish = domain.ontology, _goal(domain.ontology, states[0].user.goal)
    yield f"goal:   {wish}"
    has_left = False
    for state in states:
        yield f"system: {system_act(ontology, state.system)}"
        if has_left or state.system.kind == System.BYE:
            break
        if wish != (wish := _goal(ontology, state.user.goal)):
            yield f"goal:   {wish}"
        yield f"user:   {user_act(ontology, state.user.said)}"
        if state.heard.confidences[0] < 1:
            yield f"heard:  {_heard(ontology, state.heard)}"
        has_left = bool(state.user.said.kind == acts.BYE)
        if not has_left and (beliefs := _beliefs(ontology, state.tracker.summary)):
            yield f"belief: {beliefs}"

    last = states[-1]
    if not last.success:
        reasons = {
            "the system repeated itself until the user left": last.user.is_fed_up,
            "the user gave up on being understood": last.user.gave_up,
            "the system hung up": last.system.kind == System.BYE and not has_left,
            "the turn limit was reached": last.turn >= max_turns and not has_left,
            **goals.faults(domain, last.user.goal),
        }
        yield from (f"fault:  {reason}" for reason, holds in reasons.items() if holds)


def user_act(ontology: Ontology, act: UserAct) -> str:
    items = [_item(ontology, acts.slot_of(i), acts.value_of(i)) for i in act.items]
    return f"{USER_ACTS[act.kind]}({', '.join(filter(None, items))})"


def system_act(ontology: Ontology, act: SystemAct) -> str:
    name_slot = len(ontology.constraints)
    items = ["name=none"] if act.kind in (System.NO_MATCH, System.NO_MORE) else []
    column = ontology.columns.index(ontology.name)
    listed = dict.fromkeys(ontology.rows[row][column] for row in _members(act.rows))
    items += [f"{ontology.name}!={name}" for name in listed]
    if act.name != ABSENT:
        items.append(_item(ontology, name_slot, act.name))
    for slot in _members(act.stated):
        if slot < name_slot:
            items.append(_item(ontology, slot, act.values[slot]))
        else:
            name, fact = ontology.values[name_slot][act.name], ontology.slots[slot]
            row = next(row for row in ontology.rows if row[column] == name)
            items.append(f"{fact}={row[ontology.columns.index(fact)]}")
    if act.kind == System.SELECT:
        items.append(_item(ontology, _members(act.stated)[0], act.other))
    return f"{_SYSTEM_ACTS[act.kind]}({', '.join(items)})"


def _members(bits: Array) -> list[int]:
    flags = np.unpackbits(np.array(bits, "<u4", ndmin=1).view(np.uint8), bitorder="little")
    return np.flatnonzero(flags).tolist()


def _item(ontology: Ontology, slot: Array | int, value: Array | int) -> str:
    if slot == acts.TYPE:
        return f"type={ontology.entity}"
    if slot == acts.NO_SLOT:
        return "" if value == ABSENT else "=dontcare"
    return ontology.slots[slot] + ("" if value == ABSENT else f"={ontology.values[slot][value]}")


def _goal(ontology: Ontology, goal: goals.Goal) -> str:
    """All but the name that the user has settled on, which follows the offers."""
    parts = [_item(ontology, slot, v) for slot, v in enumerate(goal.values[:-1]) if v != ABSENT]
    if goal.excluded != ABSENT:
        parts.append(_item(ontology, len(goal.values) - 1, goal.excluded).replace("=", "!=", 1))
    return ", ".join(parts + [f"{ontology.slots[slot]}?" for slot in _members(goal.wanted)])


def _heard(ontology: Ontology, heard: Heard) -> str:
    kinds, items = heard.hypotheses.kind, heard.hypotheses.items
    texts = [user_act(ontology, UserAct(*act)) for act in zip(kinds, items, strict=True)]
    listed = [pair for pair in zip(texts, heard.confidences.tolist(), strict=True) if pair[1] > 0]
    if heard.confidences[0] > 0:
        listed.insert(int(heard.true_rank), listed.pop(0))
    return " | ".join(f"{text} {confidence:.2f}" for text, confidence in listed)


def _beliefs(ontology: Ontology, summary: Summary) -> str:
    tops = enumerate(zip(summary.top.values, summary.top.beliefs, strict=True))
    return ", ".join(
        f"{_item(ontology, slot, value)} {belief:.2f}"
        for slot, (value, belief) in tops
        if belief >= _LEAST_SHOWN
    )
