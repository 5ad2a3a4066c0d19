"""The system's half of a slot-filling dialogue: the simulator's own tracker and actions."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np

from jaxdial.core import Array, Key, PyTree, TimeStep
from jaxdial.data.ontology import ABSENT
from jaxdial.envs.phrases import Lexicon
from jaxdial.envs.slot_filling import spoken, tracker
from jaxdial.envs.slot_filling.acts import System, SystemAct, UserAct
from jaxdial.envs.slot_filling.chat import glossary, sentences, understanding
from jaxdial.envs.slot_filling.tracker import Tracker
from jaxdial.envs.speech import Act, Reading
from jaxdial.ops import draws
from jaxdial.ops.dice import Dice
from jaxdial.ops.modes import in_default_modes
from jaxdial.ops.tracing import jit_by_class

if TYPE_CHECKING:
    from jaxdial.envs.slot_filling.env import SlotFilling


class LiveSlotFilling:
    """A `speech.Live`. A person may take as many turns as they like."""

    def __init__(self, env: "SlotFilling") -> None:
        self._env, self._ontology = env, env.domain.ontology
        self._codes = spoken.Codes(self._ontology)
        self._beginning = _begin(env)
        self.open()

    def open(self) -> Act:
        self._tracked, self._system, self.timestep = self._beginning
        self._offered: str | None = None
        self._is_proposal = self.is_over = False
        return Act("hello")

    @property
    def beliefs(self) -> dict[str, tuple[str, float]]:
        top, ontology = jax.device_get(self._tracked.summary.top), self._ontology
        return {
            ontology.slots[slot]: (ontology.values[slot][top.values[slot]], float(chance))
            for slot, chance in enumerate(top.beliefs)
            if chance > 0
        }

    def understand(self, line: str, asked: Act) -> Reading:
        name = np.asarray(self._tracked.summary.accepted)[-1]
        named = None if name == ABSENT else self._ontology.values[self._env.domain.name_slot][name]
        is_proposal = self._is_proposal and asked.kind == "offer"
        context = understanding.Context(asked, self._offered, is_proposal, named)
        return understanding.understand(self._ontology, self._lexicon, line, context)

    def hear(self, acts: Sequence[Act]) -> None:
        heard = self._codes.hypotheses(acts)
        self._tracked, self.timestep = _hear(self._env, self._tracked, self._system, *heard)
        self.is_over = sum(act.confidence for act in acts if act.kind == "bye") > 0.5

    def speak(self, key: Key, action: PyTree) -> tuple[int, Act]:
        if isinstance(action, SystemAct):
            self._system, action = action, _nearest_action(self._env, key, self.timestep)
        else:
            self._system, self._tracked = _expand(
                self._env, key, self._tracked, self._system, action
            )
        act = spoken.from_system(self._ontology, jax.device_get(self._system))
        name = dict(act.items)[self._ontology.name] if act.kind == "offer" else self._offered
        self._is_proposal, self._offered = name != self._offered, name
        self.is_over = act.kind == "bye"
        return int(action), act

    def recall(self, action: int, act: Act) -> None:
        key, number = draws.key_of(0), np.int32(action)
        _, self._tracked = _expand(self._env, key, self._tracked, self._system, number)
        self._system = self._codes.system(act, self._beginning[1])

    def sentence(self, act: Act) -> str:
        return sentences.sentence(self._ontology, act, self._is_proposal)

    @functools.cached_property
    def _lexicon(self) -> Lexicon:
        return glossary.lexicon(self._ontology)


@jit_by_class
@in_default_modes
def _begin(env: "SlotFilling") -> tuple[Tracker, SystemAct, TimeStep]:
    hello = SystemAct.bare(env.domain, System.HELLO)
    first = tracker.begin(env.domain)
    # With the context's final size, the first turn needs no program of its own.
    nothing = UserAct(jnp.zeros(1, jnp.int32), jnp.zeros((1, 2), jnp.int32))
    later = jax.eval_shape(tracker.update, env.domain, first, hello, nothing, jnp.zeros(1))
    first = first.replace(context=jnp.zeros_like(later.context))
    return first, hello, env.view(first)


@jit_by_class
@in_default_modes
def _hear(
    env: "SlotFilling", tracked: Tracker, system: SystemAct, acts: UserAct, confidences: PyTree
) -> tuple[Tracker, TimeStep]:
    tracked = tracker.update(env.domain, tracked, system, acts, confidences)
    return tracked, env.view(tracked)


@jit_by_class
@in_default_modes
def _expand(
    env: "SlotFilling", key: Key, tracked: Tracker, last: SystemAct, action: PyTree
) -> tuple[SystemAct, Tracker]:
    return env.expand(Dice.of(key), tracked, last, action)


@jit_by_class
@in_default_modes
def _nearest_action(env: "SlotFilling", key: Key, timestep: TimeStep) -> Array:
    return env.teacher().act(key, None, timestep)[1]
