"""Acts as arrays to `Act`s and back, and acts, goals and beliefs as a transcript shows them."""

from collections.abc import Sequence

import numpy as np

from jaxdial.chat import lexicon, polarity
from jaxdial.core import Array
from jaxdial.envs.slot_filling import acts, synonyms
from jaxdial.envs.slot_filling.acts import System, SystemAct, UserAct
from jaxdial.envs.slot_filling.error_model import HYPOTHESES, NBestList
from jaxdial.envs.slot_filling.goal import Goal
from jaxdial.envs.slot_filling.ontology import ABSENT, DONT_CARE, VALUE_BITS, Ontology
from jaxdial.envs.slot_filling.tracker import Summary
from jaxdial.envs.speech import ANY, USER_ACTS, Act, Item
from jaxdial.errors import UsageError, unknown

SYSTEM_ACTS = (
    "hello", "request", "confirm", "select", "offer", "no_match", "no_more", "reqmore", "bye",
    "null",
)  # fmt: skip
_MOST_HYPOTHESES, _MOST_ITEMS = 50, 32
_LEAST_SHOWN = 0.05  # of a belief


def members(bits: Array) -> list[int]:
    flags = np.unpackbits(np.array(bits, "<u4", ndmin=1).view(np.uint8), bitorder="little")
    return np.flatnonzero(flags).tolist()


def from_user(ontology: Ontology, act: UserAct, confidence: float = 1.0) -> Act:
    pairs = ((acts.slot_of(item), acts.value_of(item)) for item in act.items)
    items = [_item(ontology, *pair) for pair in pairs if pair != (acts.NO_SLOT, ABSENT)]
    return Act(USER_ACTS[act.kind], items, confidence)


def from_system(ontology: Ontology, act: SystemAct) -> Act:
    name_slot, column = len(ontology.constraints), ontology.columns.index(ontology.name)
    listed = dict.fromkeys(ontology.rows[row][column] for row in members(act.rows))
    items: list[Item] = [(ontology.name, name) for name in listed]
    if act.name != ABSENT:
        items.append(_item(ontology, name_slot, act.name))
    for slot in members(act.stated):
        heading = ontology.slots[slot]
        if slot > name_slot or (act.kind == System.OFFER and heading in dict(ontology.lists)):
            items.append((heading, ontology.cell(ontology.values[name_slot][act.name], heading)))
        else:
            items.append(_item(ontology, slot, act.values[slot]))
    if act.kind == System.SELECT:
        items.append(_item(ontology, members(act.stated)[0], act.other))
    return Act(SYSTEM_ACTS[act.kind], items)


def _item(ontology: Ontology, slot: Array | int, value: Array | int) -> Item:
    if slot == acts.TYPE:
        return "type", ontology.entity
    if slot == acts.NO_SLOT:
        return "", ANY
    return ontology.slots[slot], None if value == ABSENT else ontology.values[slot][value]


class Codes:
    """The numbers of a domain's slots and values."""

    def __init__(self, ontology: Ontology) -> None:
        self._ontology = ontology
        self._values = [{value: n for n, value in enumerate(own) if n} for own in ontology.values]

    def hypotheses(self, nbest: Sequence[Act]) -> tuple[UserAct, np.ndarray]:
        """Acts [H] and their confidences. Padding lets most turns share a compiled program."""
        longest = max((len(act.items) for act in nbest), default=0)
        if len(nbest) > _MOST_HYPOTHESES or longest > _MOST_ITEMS:
            raise UsageError(f"a turn has at most {_MOST_HYPOTHESES} acts of {_MOST_ITEMS} items")
        count, width = _padded(len(nbest), HYPOTHESES), _padded(longest, acts.MAX_ITEMS)
        kinds, confidences = np.full(count, acts.NULL, np.int32), np.zeros(count, np.float32)
        items = np.full((count, width), acts.NO_ITEM, np.int32)
        for place, act in enumerate(nbest):
            if act.kind not in USER_ACTS:
                raise unknown("act", act.kind, USER_ACTS)
            kinds[place], confidences[place] = USER_ACTS.index(act.kind), act.confidence
            pairs = (self._numbers(*item) for item in act.items)
            items[place, : len(act.items)] = [slot << VALUE_BITS | value for slot, value in pairs]
        return UserAct(kinds, items), confidences  # type: ignore[arg-type]

    def system(self, act: Act, bare: SystemAct) -> SystemAct:
        """All of an act that the tracker reads. An offered row's cells may have changed since."""
        if act.kind not in SYSTEM_ACTS:
            raise unknown("system act", act.kind, SYSTEM_ACTS)
        name_slot = len(self._ontology.constraints)
        stated, values = 0, np.array(bare.values)
        for name, value in act.items[:1] if act.kind == "select" else act.items:
            slot = self._slot(name)
            stated |= (slot != name_slot) << slot
            is_read = slot == name_slot or (slot < name_slot and act.kind != "offer")
            if is_read and value is not None:
                values[slot] = self._value(slot, value)
        kind = np.int32(SYSTEM_ACTS.index(act.kind))
        return bare.replace(kind=kind, stated=np.uint32(stated), values=values)

    def _numbers(self, name: str, value: str | None) -> tuple[int, int]:
        if (name, value) == ("", ANY):
            return acts.NO_SLOT, DONT_CARE
        if (name, value) == ("type", self._ontology.entity) and name not in self._ontology.slots:
            return acts.TYPE, ABSENT
        slot = self._slot(name)
        return slot, ABSENT if value is None else self._value(slot, value)

    def _slot(self, name: str) -> int:
        slots = self._ontology.slots
        return slots.index(name if name in slots else _spelt_alike("slot", name, slots))

    def _value(self, slot: int, value: str) -> int:
        name = self._ontology.slots[slot]
        if slot >= len(self._values):
            raise UsageError(f"{name} can be asked for, but not searched by; leave out {value!r}")
        codes = self._values[slot]
        if value not in codes:
            own = synonyms.values_of(self._ontology, name)
            answer = polarity.answers(own).get(polarity.answer(value))
            value = answer or _spelt_alike(name, value, (*own, ANY))
        return codes[value]


def _spelt_alike(kind: str, given: str, known: Sequence[str]) -> str:
    key = lexicon.key_of(lexicon.tokens(given))
    alike = [each for each in known if lexicon.key_of(lexicon.tokens(each)) == key]
    if len(alike) != 1:
        raise unknown(kind, given, known)
    return alike[0]


def _padded(size: int, step: int) -> int:
    return max(-(-size // step), 1) * step


def user_act(ontology: Ontology, act: UserAct) -> str:
    return str(from_user(ontology, act))


def system_act(ontology: Ontology, act: SystemAct) -> str:
    """As PyDial writes it, with every search result as an inform."""
    said = from_system(ontology, act)
    if said.kind not in ("offer", "no_match", "no_more"):
        return str(said)
    items = [] if said.kind == "offer" else ["name=none"]
    for slot, value in said.items:
        is_listed = said.kind == "no_more" and slot == ontology.name
        items.append(f"{slot}{'!=' if is_listed else '='}{value}")
    return f"inform({', '.join(items)})"


def goal_text(ontology: Ontology, goal: Goal) -> str:
    """All but the name that the user has settled on, which follows the offers."""
    parts = [_pair(ontology, slot, v) for slot, v in enumerate(goal.values[:-1]) if v != ABSENT]
    if goal.excluded != ABSENT:
        parts.append(_pair(ontology, len(goal.values) - 1, goal.excluded).replace("=", "!=", 1))
    return ", ".join(parts + [f"{ontology.slots[slot]}?" for slot in members(goal.wanted)])


def nbest_text(ontology: Ontology, nbest: NBestList) -> str:
    kinds, items = nbest.hypotheses.kind, nbest.hypotheses.items
    texts = [user_act(ontology, UserAct(*act)) for act in zip(kinds, items, strict=True)]
    listed = [pair for pair in zip(texts, nbest.confidences.tolist(), strict=True) if pair[1] > 0]
    if nbest.confidences[0] > 0:
        listed.insert(int(nbest.true_rank), listed.pop(0))
    return " | ".join(f"{text} {confidence:.2f}" for text, confidence in listed)


def belief_text(ontology: Ontology, summary: Summary) -> str:
    tops = enumerate(zip(summary.top.values, summary.top.beliefs, strict=True))
    return ", ".join(
        f"{_pair(ontology, slot, value)} {belief:.2f}"
        for slot, (value, belief) in tops
        if belief >= _LEAST_SHOWN
    )


def _pair(ontology: Ontology, slot: Array | int, value: Array | int) -> str:
    return f"{ontology.slots[slot]}={ontology.values[slot][value]}"
