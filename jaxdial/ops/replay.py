"""Experience replay: the latest dialogues, a row for each turn, in a ring.

Add first and sample the result, and never return a buffer from `lax.cond`: otherwise XLA
copies the whole buffer at every step.
"""

from typing import Self

import chex
import jax
import jax.numpy as jnp
from flax import struct

from jaxdial.core import Array, Key, PyTree
from jaxdial.workarounds import random
from jaxdial.workarounds.barrier import computed_once
from jaxdial.workarounds.random import index_below

# Room for the rows that are never drawn: so many bytes, or such a share of the capacity if larger.
_SPARE_BYTES, _SPARE_SHARE = 2**21, 64


class Places(struct.PyTreeNode):
    """Some turns [B] of a store in which each dialogue takes consecutive rows."""

    row: Array
    turn: Array  # within its dialogue, from 0
    turns: Array  # of that dialogue


class Replay(struct.PyTreeNode):
    """The latest turns of a learner's dialogues, drawn uniformly. Build it by `Replay.empty`.

    A dialogue takes consecutive rows. So a turn finds its next observation, or its history, in the
    rows beside its own, and no observation is stored twice.

    Example:
        >>> replay = jd.Replay.empty(jnp.float32(0), capacity=100, max_turns=3)
        >>> replay = replay.add(jnp.array([[7.0, 8.0, 9.0]]), turns=jnp.array([2]))
        >>> sorted(set(replay.sample(jax.random.key(0), 20).tolist()))
        [7.0, 8.0]
    """

    items: PyTree = struct.field(repr=False)  # [rows, ...]
    # [rows, 3]: a row's turn, its dialogue's turns, and what `added` was after that dialogue
    spans: Array = struct.field(repr=False)
    next_row: Array = struct.field(repr=False)
    slots: Array = struct.field(repr=False)  # [capacity], the rows that may be drawn
    size: Array = struct.field(repr=False)  # of the slots that are in use, which end at `cursor`
    cursor: Array = struct.field(repr=False)
    added: Array = struct.field(repr=False)  # slots so far

    @classmethod
    def empty(cls, example: PyTree, capacity: int, max_turns: int, spare: int = 0) -> Self:
        """A replay with nothing in it.

        Args:
            example: an item, which gives the shapes and types.
            capacity: how many turns it holds.
            max_turns: of a dialogue.
            spare: the least room for rows that are never drawn. If they overflow their room, they
                take that of the oldest turns.
        """
        row_bytes = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(example))
        spare = max(spare, _SPARE_BYTES // row_bytes, capacity // _SPARE_SHARE)
        rows, zero = capacity + min(spare, capacity) + max_turns + 1, jnp.int32(0)
        items = jax.tree.map(lambda x: jnp.zeros((rows, *x.shape), x.dtype), example)
        spans, slots = jnp.zeros((rows, 3), jnp.int32), jnp.zeros(capacity, jnp.int32)
        return cls(items, spans, zero, slots, zero, zero, zero)

    def add(
        self, items: PyTree, turns: Array, rows: Array | None = None, drawn: Array | None = None
    ) -> Self:
        """The replay with more dialogues, in place of the oldest.

        Args:
            items: [B, T, ...], for each dialogue and turn.
            turns: [B], how many of each dialogue's are real.
            rows: [B], how many to store, if a dialogue's last observation is to follow its turns.
            drawn: [B, T], which of the real turns may be drawn. By default all.
        """
        chex.assert_tree_shape_prefix(items, turns.shape)
        steps = jnp.arange(jax.tree.leaves(items)[0].shape[1], dtype=jnp.int32)
        turns, capacity = turns.astype(jnp.int32)[:, None], len(self.slots)
        stored = turns if rows is None else rows[:, None]
        is_drawn, counts = steps < turns, _counted(turns, steps)
        if drawn is not None:
            is_drawn &= drawn
            counts = jnp.cumsum(is_drawn.ravel(), dtype=jnp.int32).reshape(is_drawn.shape)
        places, next_row = _appended(
            steps < stored, _counted(stored, steps), self.next_row, len(self.spans)
        )
        slots, cursor = _appended(is_drawn, counts, self.cursor, capacity)
        spans = jnp.stack(jnp.broadcast_arrays(steps, turns, self.added + counts[:, -1:]), -1)
        items, spans = jax.tree.map(
            lambda all, new: all.at[places].set(new, mode="drop"),
            (self.items, self.spans),
            (items, spans),
        )
        added = self.added + counts[-1, -1]
        # The next row's dialogue may have lost its start, so it does not count.
        intact = jnp.minimum(added - spans[next_row, 2], capacity)
        return self.replace(
            items=items,
            spans=spans,
            next_row=next_row,
            slots=self.slots.at[slots].set(places, mode="drop"),
            size=jnp.minimum(self.size + counts[-1, -1], intact),
            cursor=cursor,
            added=added,
        )

    def clear_if(self, condition: Array) -> Self:
        """The replay, emptied if the `condition` holds."""
        return self.replace(
            size=jnp.where(condition, 0, self.size), cursor=jnp.where(condition, 0, self.cursor)
        )

    def sample(self, key: Key, count: int) -> PyTree:
        """`count` items, drawn from `key` with replacement."""
        return self.at(self.draw(key, count).row)

    def draw(self, key: Key, count: int) -> Places:
        """The places of those items."""
        first = jnp.where(self.size == len(self.slots), 0, self.cursor - self.size)  # may be < 0
        rows = computed_once(
            self.slots[first + index_below(random.uniform(key, (count,)), self.size)]
        )
        return Places(rows, self.spans[rows, 0], self.spans[rows, 1])

    def at(self, rows: Array) -> PyTree:
        """The items in `rows`, which may lie up to a lap before or after the ring's own."""
        rows = jnp.where(rows < len(self.spans), rows, rows - len(self.spans))
        return jax.tree.map(lambda x: x[rows], self.items)


def _counted(lengths: Array, steps: Array) -> Array:
    """The running count [B, T] of each dialogue's first `lengths` [B, 1] steps."""
    return jnp.cumsum(lengths, 0, jnp.int32) - jnp.maximum(jnp.int32(lengths) - steps - 1, 0)


def _appended(valid: Array, counts: Array, cursor: Array, length: int) -> tuple[Array, Array]:
    """Where the `valid` entries go in a ring, by their running `counts`, and its next cursor.

    The others get a place past its end, as do those that later ones would overwrite.
    """
    total = counts[-1, -1]
    places = jnp.where(valid & (counts > total - length), (cursor + counts - 1) % length, length)
    return places, (cursor + total) % length
