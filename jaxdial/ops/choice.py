"""Choosing among legal actions. A mask is [A], true where legal, and never empty."""

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxdial.core import Array, Key
from jaxdial.workarounds import random
from jaxdial.workarounds.random import index_below

BLOCK = 16  # `categorical` is fastest on a multiple of this


def greedy(values: Array, mask: Array) -> Array:
    """The first legal action of highest value."""
    chex.assert_equal_shape([values, mask])
    # A legal action at minus infinity still beats an illegal one.
    lowest = jnp.finfo(jnp.result_type(values, jnp.float32)).min
    return jnp.where(mask, jnp.maximum(values, lowest), -jnp.inf).argmax().astype(jnp.int32)


def uniform(key: Key, mask: Array) -> Array:
    """A uniformly drawn legal action."""
    chex.assert_rank(mask, 1)
    legal_so_far = jnp.cumsum(mask, dtype=jnp.int32)
    return (legal_so_far <= index_below(random.uniform(key), legal_so_far[-1])).sum(dtype=jnp.int32)


def taken(values: Array, actions: Array) -> Array:
    """From a number per action or token [..., A], those of `actions` [...]."""
    is_taken = jnp.expand_dims(actions, -1) == jnp.arange(values.shape[-1])
    return jnp.where(is_taken, values, 0).sum(-1)


def log_softmax(logits: Array, mask: Array) -> Array:
    """Log-probabilities [A]. Those of illegal actions are finite, so that gradients stay so."""
    chex.assert_equal_shape([logits, mask])
    return jax.nn.log_softmax(jnp.where(mask, logits, -1e30))


def categorical(uniform: Array, logits: Array) -> Array:
    """Turns a draw from [0, 1) into one from the softmax of `logits` [A].

    It inverts the distribution function, first over blocks and then within one. That needs one
    draw in place of A. Self-play is 1.05 times as fast as with one running sum, which would also
    round otherwise, and so change the games of a seed.
    """
    chex.assert_rank([uniform, logits], [0, 1])
    below_best = logits - logits.max()
    # Weights that small count for nothing, and denormal ones are slow on a CPU.
    weights = jnp.where(below_best > -60, jnp.exp(jnp.maximum(below_best, -60)), 0)
    blocks = jnp.pad(weights, (0, -len(weights) % BLOCK)).reshape(-1, BLOCK)
    block, within = _invert(uniform, blocks.sum(1))
    return block * BLOCK + _invert(within, blocks[block])[0]


def _invert(uniform: Array, weights: Array) -> tuple[Array, Array]:
    """The index that a draw falls on, and how far into its weight, from 0 to 1."""
    ones = np.triu(np.ones((len(weights),) * 2, np.float32), 1)
    before = jnp.dot(weights, ones, precision="highest")
    point = uniform * weights.sum()
    # The last that starts in time, so that rounding never picks a weight of zero.
    places = jnp.arange(len(weights), dtype=jnp.int32)
    index = jnp.where((before <= point) & (weights > 0), places, 0).max()
    return index, (point - before[index]) / weights[index]
