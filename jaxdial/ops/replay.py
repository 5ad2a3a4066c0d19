"""Experience replay: a ring of items, sampled uniformly.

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


class Replay(struct.PyTreeNode):
    items: PyTree  # [capacity, ...]
    size: Array  # []
    cursor: Array  # [], where the next item goes

    @classmethod
    def empty(cls, example: PyTree, capacity: int) -> Self:
        items = jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape), x.dtype), example)
        return cls(items, size=jnp.int32(0), cursor=jnp.int32(0))

    def add(self, items: PyTree, valid: Array) -> Self:
        """Appends those of `items` [B, ...] that are `valid` [B], over the oldest."""
        chex.assert_tree_shape_prefix(items, valid.shape)
        capacity = len(jax.tree.leaves(self.items)[0])
        count, rank = valid.sum(dtype=jnp.int32), jnp.cumsum(valid) - 1
        kept = valid & (rank >= count - capacity)
        places = jnp.where(kept, (self.cursor + rank) % capacity, capacity)
        return self.replace(
            items=jax.tree.map(lambda x, y: x.at[places].set(y, mode="drop"), self.items, items),
            size=jnp.minimum(self.size + count, capacity),
            cursor=(self.cursor + count) % capacity,
        )

    def clear_if(self, condition: Array) -> Self:
        return self.replace(
            size=jnp.where(condition, 0, self.size), cursor=jnp.where(condition, 0, self.cursor)
        )

    def sample(self, key: Key, count: int) -> PyTree:
        """`count` items, drawn with replacement."""
        places = computed_once(index_below(random.uniform(key, (count,)), self.size))
        return jax.tree.map(lambda x: x[places], self.items)
