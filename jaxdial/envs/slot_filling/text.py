"""Dialogues as text, for transcripts."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from jaxdial.core import Array
from jaxdial.data.domain import Domain
from jaxdial.data.ontology import ABSENT, Ontology
from jaxdial.envs.slot_filling import acts, spoken
from jaxdial.envs.slot_filling import goal as goals
from jaxdial.envs.slot_filling.acts import System, SystemAct, UserAct
from jaxdial.envs.slot_filling.noise import Heard
from jaxdial.envs.slot_filling.tracker import Summary

if TYPE_CHECKING:
    from jaxdial.envs.slot_filling.env import State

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
    return str(spoken.from_user(ontology, act))


def system_act(ontology: Ontology, act: SystemAct) -> str:
    """As PyDial writes it, with every search result as an inform."""
    said = spoken.from_system(ontology, act)
    if said.kind not in ("offer", "no_match", "no_more"):
        return str(said)
    items = [] if said.kind == "offer" else ["name=none"]
    for slot, value in said.items:
        is_listed = said.kind == "no_more" and slot == ontology.name
        items.append(f"{slot}{'!=' if is_listed else '='}{value}")
    return f"inform({', '.join(items)})"


def _item(ontology: Ontology, slot: Array | int, value: Array | int) -> str:
    return f"{ontology.slots[slot]}={ontology.values[slot][value]}"


def _goal(ontology: Ontology, goal: goals.Goal) -> str:
    """All but the name that the user has settled on, which follows the offers."""
    parts = [_item(ontology, slot, v) for slot, v in enumerate(goal.values[:-1]) if v != ABSENT]
    if goal.excluded != ABSENT:
        parts.append(_item(ontology, len(goal.values) - 1, goal.excluded).replace("=", "!=", 1))
    return ", ".join(parts + [f"{ontology.slots[slot]}?" for slot in spoken.members(goal.wanted)])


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
