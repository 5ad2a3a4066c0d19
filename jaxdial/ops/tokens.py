"""Sequences of tokens. One runs up to and including its first `END`; the rest is padding."""

import jax.numpy as jnp

from jaxdial.core import Array

END, START, UNKNOWN = range(3)


def live(tokens: Array) -> Array:
    """[..., T], true up to and including the first `END`."""
    return jnp.arange(tokens.shape[-1]) <= length(tokens)[..., None]


def length(tokens: Array) -> Array:
    """[...], the tokens before the first `END`."""
    width = tokens.shape[-1]
    return jnp.where(tokens == END, jnp.arange(width), width).min(-1)


def previous(tokens: Array) -> Array:
    """What a decoder reads while it writes `tokens`: `START`, then all but the last."""
    return jnp.roll(tokens, 1, axis=-1).at[..., 0].set(START)
