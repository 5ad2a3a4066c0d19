"""A person in the simulated user's place: the same tracker and actions, with sentences."""

import collections
import functools
from collections.abc import Iterable, Sequence
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jaxdial.chat import polarity
from jaxdial.core import Array, Key, Policy, PyTree, TimeStep
from jaxdial.envs.slot_filling import act_text, nlu, synonyms, tracker
from jaxdial.envs.slot_filling.acts import (
    INFORM,
    REQALTS,
    REQUEST,
    TYPE,
    System,
    SystemAct,
    UserAct,
    slot_of,
    value_of,
)
from jaxdial.envs.slot_filling.database import Domain
from jaxdial.envs.slot_filling.ontology import (
    ABSENT,
    FIRST_VALUE,
    SPECIAL_VALUES,
    UNKNOWN,
    Ontology,
)
from jaxdial.envs.slot_filling.synonyms import label
from jaxdial.envs.slot_filling.tracker import Tracker
from jaxdial.envs.speech import ANY, Act, NLUResult
from jaxdial.workarounds import random
from jaxdial.workarounds.jit import jit_by_class
from jaxdial.workarounds.modes import in_default_modes
from jaxdial.workarounds.random import CounterRNG

_MOST_LISTED = 7
_SAMPLED_ROWS = 1_000  # from which a question takes its examples
_CERTAIN = 0.999  # The simulator's noise never gives as much.
_codes = functools.lru_cache(maxsize=4)(act_text.Codes)  # Many agents may share a large table.
_PLAIN = {
    "reqmore": "Can I help with anything else?",
    "bye": "Goodbye!",
    "null": "Could you say that again?",
}


class _Task(Protocol):
    """What a live dialogue uses of `SlotFilling`."""

    @property
    def domain(self) -> Domain: ...

    @property
    def step_cost(self) -> float: ...

    def view(self, tracked: Tracker) -> TimeStep: ...

    def expand(
        self, rng: CounterRNG, tracked: Tracker, last: SystemAct, action: Array
    ) -> tuple[SystemAct, Tracker]: ...

    def teacher(self) -> Policy: ...


class LiveSlotFilling:
    """A `speech.Live`. A person may take as many turns as they like."""

    def __init__(self, env: _Task) -> None:
        self._env, self._ontology = env, env.domain.ontology
        self._codes = _codes(self._ontology)
        self._beginning = _begin(env)
        self.open()

    def open(self) -> Act:
        self._tracked, self._system, self.timestep = self._beginning
        self._offered: str | None = None
        self._owed: list[str] = []  # the columns to tell with the next offer
        self._has_acted = self._is_proposal = self.is_over = False
        return Act("hello")

    @property
    def beliefs(self) -> dict[str, tuple[str, float]]:
        top, ontology = jax.device_get(self._tracked.summary.top), self._ontology
        return {
            ontology.slots[slot]: (ontology.values[slot][top.values[slot]], float(chance))
            for slot, chance in enumerate(top.beliefs)
            if chance > 0
        }

    @functools.cached_property
    def slots(self) -> dict[str, tuple[str, ...]]:
        ontology = self._ontology
        sought = (*ontology.constraints, ontology.name)
        return {s: synonyms.values_of(ontology, s) if s in sought else () for s in ontology.slots}

    def understand(self, line: str, asked: Act) -> NLUResult:
        name = np.asarray(self._tracked.summary.accepted)[-1]
        named = None if name == ABSENT else self._ontology.values[self._env.domain.name_slot][name]
        is_proposal = self._is_proposal and asked.kind == "offer"
        known = self.beliefs
        unknown = tuple(slot for slot in self._ontology.constraints if slot not in known)
        context = nlu.Context(asked, self._offered, is_proposal, named, unknown)
        return nlu.understand(self._vocabulary, line, context)

    def hear(self, acts: Sequence[Act]) -> None:
        said, confidences = self._codes.hypotheses(acts)
        said = self._held_back(said, confidences)
        self._tracked, self.timestep = _track(
            self._env, self._tracked, self._system, said, confidences, self._has_acted
        )
        self.is_over = sum(act.confidence for act in acts if act.kind == "bye") > 0.5

    def speak(self, key: Key, action: PyTree) -> tuple[int, Act]:
        if isinstance(action, SystemAct):
            self._system, action = action, _nearest_action(self._env, key, self.timestep)
        else:
            self._system, self._tracked = _expand(
                self._env, key, self._tracked, self._system, action
            )
        act = act_text.from_system(self._ontology, jax.device_get(self._system))
        if act.kind == "offer":
            told = dict(act.items)
            name, owed = str(told[self._ontology.name]), [s for s in self._owed if s not in told]
            act = Act("offer", [*act.items, *((s, self._ontology.cell(name, s)) for s in owed)])
        self._note(act)
        self.is_over = act.kind == "bye"
        return int(action), act

    def recall(self, action: int, act: Act) -> None:
        key, number = random.key_of(0), np.int32(action)
        _, self._tracked = _expand(self._env, key, self._tracked, self._system, number)
        self._system = self._codes.system(act, self._beginning[1])
        self._note(act)

    def sentence(self, act: Act) -> str:
        return sentence(self._ontology, act, self._is_proposal)

    @functools.cached_property
    def _vocabulary(self) -> synonyms.Vocabulary:
        return synonyms.vocabulary(self._ontology)

    def _note(self, act: Act) -> None:
        name, self._has_acted = self._offered, True
        if act.kind == "offer":
            name, self._owed = dict(act.items).get(self._ontology.name), []
        self._is_proposal, self._offered = name != self._offered, name

    def _held_back(self, said: UserAct, confidences: np.ndarray) -> UserAct:
        """Keeps a question about a row that is yet to be found from the tracker, until the offer.

        A simulated user never asks one, so a policy would answer it about the wrong row, or late.
        """
        ontology, name_slot = self._ontology, self._env.domain.name_slot
        slots, values = np.asarray(slot_of(said.items)), np.asarray(value_of(said.items))
        asks = np.isin(said.kind, (REQUEST, REQALTS))[:, None] & (values == ABSENT) & (slots < TYPE)
        asked = dict.fromkeys(slots[asks])
        sure = [s for s in asked if confidences @ (asks & (slots == s)).any(1) > _CERTAIN]
        if not sure or (values[slots == name_slot] != ABSENT).any():
            return said
        is_wish = (slots < name_slot) & (values >= FIRST_VALUE)
        wishes = zip(slots[is_wish], values[is_wish], strict=True)
        if REQALTS not in said.kind and self._offered in ontology.by_name:
            cells = [ontology.values_in(s, ontology.cell(self._offered, s)) for s in ontology.slots]
            if all(ontology.values[slot][value] in cells[slot] for slot, value in wishes):
                return said
        self._owed = list(dict.fromkeys([*self._owed, *(ontology.slots[slot] for slot in sure)]))
        return said.replace(kind=np.where(said.kind == REQUEST, np.int32(INFORM), said.kind))


@jit_by_class
@in_default_modes
def _begin(env: _Task) -> tuple[Tracker, SystemAct, TimeStep]:
    hello = SystemAct.bare(env.domain, System.HELLO)
    first = tracker.begin(env.domain)
    return first, hello, env.view(first)


@jit_by_class
@in_default_modes
def _track(
    env: _Task,
    tracked: Tracker,
    system: SystemAct,
    acts: UserAct,
    confidences: PyTree,
    has_acted: bool,
) -> tuple[Tracker, TimeStep]:
    tracked = tracker.update(env.domain, tracked, system, acts, confidences)
    reward = jnp.where(has_acted, -jnp.float32(env.step_cost), 0)
    return tracked, env.view(tracked).replace(reward=reward)


@jit_by_class
@in_default_modes
def _expand(
    env: _Task, key: Key, tracked: Tracker, last: SystemAct, action: PyTree
) -> tuple[SystemAct, Tracker]:
    return env.expand(CounterRNG.of(key), tracked, last, action)


@jit_by_class
@in_default_modes
def _nearest_action(env: _Task, key: Key, timestep: TimeStep) -> Array:
    return env.teacher().act(key, None, timestep)[1]


def sentence(ontology: Ontology, act: Act, is_proposal: bool) -> str:
    """The system's act from a template. `is_proposal` says whether an offer is of a new name."""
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
        case "confirm" if names:
            return f"You mean {names[0]}, is that right?"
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
    values = synonyms.values_of(ontology, slot)
    if len(polarity.answers(values)) == len(values):
        return f"Do you want one with {label(slot)}?"
    question = f"Which {label(slot)} would you like"
    if len(values) <= _MOST_LISTED:
        return f"{question}: {_listed(values, 'or')}?"
    column, listed = ontology.columns.index(slot), set(values)
    cells = (ontology.values_in(slot, row[column]) for row in ontology.rows[:_SAMPLED_ROWS])
    counts = collections.Counter(value for cell in cells for value in cell if value in listed)
    common = [value for value, _ in counts.most_common(4)] or values[:4]
    return f"{question}? For example {_listed(common, 'or')}."


def _answer(ontology: Ontology, slot: str, value: str) -> bool | None:
    values = synonyms.values_of(ontology, slot) if slot in ontology.constraints else ()
    return next((yes for yes, word in polarity.answers(values).items() if word == value), None)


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
