"""The system's acts as sentences."""

import collections
from collections.abc import Iterable

from jaxdial.data.ontology import SPECIAL_VALUES, UNKNOWN, Ontology
from jaxdial.envs.slot_filling.chat import glossary
from jaxdial.envs.slot_filling.chat.glossary import label
from jaxdial.envs.speech import ANY, Act

_MOST_LISTED = 7
_PLAIN = {
    "reqmore": "Can I help with anything else?",
    "bye": "Goodbye!",
    "null": "Could you say that again?",
}


def sentence(ontology: Ontology, act: Act, is_proposal: bool) -> str:
    """`is_proposal` says whether an offer is of another name than the last."""
    names = [str(value) for slot, value in act.items if slot == ontology.name]
    items = [(slot, str(value)) for slot, value in act.items if slot != ontology.name]
    wishes = [_wish(ontology, slot, value) for slot, value in items if act.kind != "offer"]
    # Only the first of several needs its "with".
    every_wish = _listed(wishes, "and")
    if "without" not in every_wish:
        every_wish = _listed(wishes[:1] + [w.removeprefix("with ") for w in wishes[1:]], "and")
    match act.kind:
        case "hello":
            slots = _listed(map(label, ontology.constraints), "or")
            return f"Hello! What kind of {ontology.entity} are you after? I can search by {slots}."
        case "request":
            return _request(ontology, items[0][0])
        case "confirm":
            return f"You want one {wishes[0]}, is that right?"
        case "select":
            return f"Do you want one {wishes[0]}, or one {wishes[1]}?"
        case "offer":
            facts = _listed((_fact(ontology, slot, value) for slot, value in items), "and")
            if not is_proposal:
                return f"For {names[0]}, {facts}." if facts else f"It is called {names[0]}."
            return f"How about {names[0]}?" + (facts and f" {facts[0].upper()}{facts[1:]}.")
        case "no_match":
            sought = "".join(f"called {name}" for name in names if name != ANY) or every_wish
            return f"Sorry, I know of no {ontology.entity} {sought or 'like that'}."
        case "no_more":
            kind = f"{ontology.entity} {every_wish}".strip()
            return f"Apart from {_listed(names, 'and')}, I know of no {kind}."
    return _PLAIN[act.kind]


def _request(ontology: Ontology, slot: str) -> str:
    values = glossary.values_of(ontology, slot)
    if len(glossary.answers(values)) == len(values):
        return f"Do you want one with {label(slot)}?"
    question = f"Which {label(slot)} would you like"
    if len(values) <= _MOST_LISTED:
        return f"{question}: {_listed(values, 'or')}?"
    column, listed = ontology.columns.index(slot), set(values)
    counts = collections.Counter(row[column] for row in ontology.rows if row[column] in listed)
    common = [value for value, _ in counts.most_common(4)] or values[:4]
    return f"{question}? For example {_listed(common, 'or')}."


def _answer(ontology: Ontology, slot: str, value: str) -> bool | None:
    values = glossary.values_of(ontology, slot) if slot in ontology.constraints else ()
    return next((yes for yes, word in glossary.answers(values).items() if word == value), None)


def _wish(ontology: Ontology, slot: str, value: str) -> str:
    if (answer := _answer(ontology, slot, value)) is not None:
        return f"{'with' if answer else 'without'} {label(slot)}"
    return f"with any {label(slot)}" if value == ANY else f"with {label(slot)} {value}"


def _fact(ontology: Ontology, slot: str, value: str) -> str:
    if (answer := _answer(ontology, slot, value)) is not None:
        return f"it comes {'with' if answer else 'without'} {label(slot)}"
    if value in ("", SPECIAL_VALUES[UNKNOWN]):
        return f"the {label(slot)} is not on record"
    is_plural = label(slot).endswith("s") and not label(slot).endswith(("ss", "us", "is"))
    return f"the {label(slot)} {'are' if is_plural else 'is'} {value}"


def _listed(texts: Iterable[str], conjunction: str) -> str:
    *others, last = list(texts) or [""]
    return f"{', '.join(others)} {conjunction} {last}" if others else last
