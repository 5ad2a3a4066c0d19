"""A batch of stored turns, as a loss that is written for one turn gets them.

A recurrent network needs each turn's history. Its batches are whole dialogues, and all the turns of
one share a `History`. `vmap` batches only what depends on the turn, so the network runs through
the dialogue once, and not once for each turn.
"""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxdial.agents.networks import History
from jaxdial.core import Array, Key, Metrics, PyTree
from jaxdial.ops.replay import Places
from jaxdial.workarounds.barrier import computed_once

TURNS_PER_DIALOGUE = 8  # that a whole dialogue counts for in a `batch_size`

Reader = Callable[[Array], PyTree]  # from rows to their items, which have an `obs`
Assess = Callable[[PyTree, Key], tuple[Array, Metrics]]  # the loss and metrics of one example


@dataclasses.dataclass(frozen=True)
class Batches:
    """`example` makes a turn's example from what reads the items so many rows `ahead` of it."""

    read: Reader
    max_turns: int | None  # if the network is recurrent
    example: Callable[[Callable[..., PyTree]], PyTree] = lambda at: at()

    def draws(self, batch_size: int) -> int:
        """The turns, or whole dialogues, in a batch."""
        return batch_size if self.max_turns is None else -(-batch_size // TURNS_PER_DIALOGUE)

    def assessed(self, assess: Assess, places: Places, keys: Key) -> tuple[Array, Metrics]:
        """The loss and metrics [B] at each of the `places`, or their means over its dialogue."""
        if self.max_turns is not None:
            return jax.vmap(self._of_dialogue, (None, 0, 0))(assess, places, keys)

        def at(ahead: Array | None = None) -> PyTree:
            return self.read(places.row if ahead is None else computed_once(places.row + ahead))

        return jax.vmap(assess)(self.example(at), keys)

    def _of_dialogue(self, assess: Assess, place: Places, key: Key) -> tuple[Array, Metrics]:
        assert self.max_turns is not None
        steps, count = jnp.arange(self.max_turns + 1), jnp.maximum(place.turns, 1)
        first, turns = place.row - place.turn, jnp.minimum(steps[:-1], count - 1)
        obs = computed_once(self.read(first + jnp.minimum(steps, count)).obs)

        def at(ahead: Array | int = 0) -> PyTree:
            return self.read(first + turns + ahead).replace(obs=History(obs, turns + ahead))

        def axis(part: PyTree) -> PyTree:
            return History(None, 0) if isinstance(part, History) else 0  # type: ignore[arg-type]

        examples = self.example(at)
        axes = jax.tree.map(axis, examples, is_leaf=lambda part: isinstance(part, History))
        found = jax.vmap(assess, (axes, None))(examples, key)
        return jax.tree.map(lambda x: x.mean(where=steps[:-1] < count), found)
