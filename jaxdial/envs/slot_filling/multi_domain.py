"""Several slot-filling tasks as one, to train a single policy on them all."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxdial.core import Array, Key, Layout, Policy, PyTree, TimeStep
from jaxdial.envs.base import DialogueTask
from jaxdial.envs.slot_filling import summary_actions
from jaxdial.envs.slot_filling.env import SlotFilling
from jaxdial.errors import UsageError
from jaxdial.settings import fixed, same_setting
from jaxdial.workarounds import random
from jaxdial.workarounds.jit import jit_by_class
from jaxdial.workarounds.modes import in_default_modes

_SHARED = ("step_cost", "success_reward", "max_turns")


class Mixed(struct.PyTreeNode):
    """A state or an observation of each task, and the task that the dialogue belongs to."""

    parts: tuple[PyTree, ...]
    which: Array


class Mixture(DialogueTask):
    """Each dialogue belongs to one of the tasks, drawn uniformly.

    `make` gives one for names or files of slot-filling tasks joined by `+`, to train one `GNN` on
    several domains. The actions are those of the task with the most slots, and the others mask
    what they lack. `parts` holds the tasks. The rewards and the turn limit are the mixture's.

    Example:
        >>> env = jd.make("restaurant+pydial/CR/1")  # doctest: +SKIP
        >>> [part.task for part in env.parts]  # doctest: +SKIP
        ['restaurant', 'pydial/CR/1']
    """

    parts: tuple[SlotFilling, ...] = fixed()
    task: str = fixed(static=True)
    step_cost: float = same_setting(SlotFilling, "step_cost")
    success_reward: float = same_setting(SlotFilling, "success_reward")
    max_turns: int = same_setting(SlotFilling, "max_turns")

    def check(self) -> None:
        for part, name in itertools.product(self.parts, _SHARED):
            value = getattr(part, name)
            if value != getattr(SlotFilling, name) and value != getattr(self, name):
                raise UsageError(f"set {name} on the mixture, and not on its part {part.task}")

    @property
    def _played(self) -> list[SlotFilling]:
        shared = {name: getattr(self, name) for name in _SHARED}
        return [part.replace(**shared) for part in self.parts]

    @property
    def action_slots(self) -> tuple[int | None, ...]:
        return max((part.action_slots for part in self.parts), key=len)

    @property
    def action_names(self) -> tuple[str, ...]:
        """As in each task, but with a slot's number for its name."""
        slots = dict.fromkeys(slot for slot in self.action_slots if slot is not None)
        asking = (f"{verb}_slot_{slot}" for slot in slots for verb in summary_actions.SLOT_VERBS)
        return *asking, *summary_actions.OTHER_VERBS

    @property
    def layout(self) -> Layout:
        return tuple(each for p in self.parts for each in (("actions", p.action_names), *p.layout))

    @jit_by_class
    @in_default_modes
    def reset(self, key: Key) -> tuple[Mixed, TimeStep]:
        which_key, key = random.split(key)
        which = jax.random.randint(which_key, (), 0, len(self.parts))
        return self._join(which, [part.reset(key) for part in self._played])

    @jit_by_class
    @in_default_modes
    def step(self, key: Key, state: Mixed, action: Array) -> tuple[Mixed, TimeStep]:
        chex.assert_shape(action, ())
        # Under vmap every branch would run anyway. An action that a task lacks is its last,
        # `restart`, which wastes the turn.
        stepped = []
        for part, own in zip(self._played, state.parts, strict=True):
            matches = self.places(part) == action
            stepped.append(part.step(key, own, jnp.where(matches.any(), matches.argmax(), -1)))
        return self._join(state.which, stepped)

    def saved(self) -> dict[str, Any]:
        """For a run folder: what each part that is one's own needs to be rebuilt."""
        return {"parts": [part.saved() for part in self.parts]}

    def summary(self) -> str:
        return "\n\n".join(filter(None, (part.summary() for part in self.parts)))

    def places(self, part: SlotFilling) -> Array:
        """Where each action of the task `part` lies among the mixture's."""
        lacking = len(self.action_slots) - len(part.action_slots)
        comes_after = np.array([slot is None for slot in part.action_slots])
        return jnp.arange(len(comes_after)) + lacking * comes_after

    def _join(
        self, which: Array, results: Sequence[tuple[Any, TimeStep]]
    ) -> tuple[Mixed, TimeStep]:
        states, timesteps = zip(*results, strict=True)
        nothing = jnp.zeros(len(self.action_slots), bool)
        widened = [
            own.replace(
                obs=None, info=None, action_mask=nothing.at[self.places(part)].set(own.action_mask)
            )
            for part, own in zip(self.parts, timesteps, strict=True)
        ]
        seen = [
            jax.tree.map(lambda x, number=number: x * (number == which), own.obs)
            for number, own in enumerate(timesteps)
        ]
        timestep = jax.tree.map(lambda *each: jnp.stack(each)[which], *widened)
        # The other tasks stop with the chosen one, so that a finished dialogue stays put.
        states = tuple(state.replace(done=state.done | timestep.done) for state in states)
        info = tuple(own.replace(reward=None, terminated=None) for own in timesteps)
        return Mixed(states, which), timestep.replace(obs=Mixed(tuple(seen), which), info=info)

    def rule_policy(self) -> Policy:
        """Each task's teacher, since the tasks' full acts differ in shape."""
        return _Teachers(self)

    def narrate(self, states: Sequence[Mixed], actions: Sequence[Array]) -> Iterator[str]:
        which = int(states[0].which)
        return self._played[which].narrate([state.parts[which] for state in states], actions)


class _Teachers(struct.PyTreeNode):
    env: Mixture = struct.field(repr=False)

    def init(self, timestep: TimeStep) -> None:
        return None

    @in_default_modes
    def act(self, key: Key, carry: None, timestep: TimeStep) -> tuple[None, Array]:
        actions = [
            self.env.places(part)[part.teacher().act(key, None, own)[1]]
            for part, own in zip(self.env.parts, timestep.info, strict=True)
        ]
        return None, jnp.stack(actions)[timestep.innermost.obs.which]
