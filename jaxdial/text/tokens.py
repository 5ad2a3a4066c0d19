"""Sequences of tokens and their losses. One runs up to its first `END`; the rest is padding."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxdial.core import Array

END, START, UNKNOWN = range(3)


def mask(tokens: Array) -> Array:
    """[..., T], true up to and including the first `END`."""
    return jnp.arange(tokens.shape[-1]) <= length(tokens)[..., None]


def length(tokens: Array) -> Array:
    """[...], the tokens before the first `END`."""
    width = tokens.shape[-1]
    return jnp.where(tokens == END, jnp.arange(width), width).min(-1)


def count(tokens: Array, phrase: ArrayLike) -> Array:
    """[...], how often the numbers of a `phrase` stand in a row before the first `END`."""
    phrase, width = jnp.asarray(phrase), tokens.shape[-1]
    places = jnp.arange(width)[:, None] + jnp.arange(len(phrase))
    found = (jnp.asarray(tokens)[..., places.clip(max=width - 1)] == phrase).all(-1)
    return (found & (places[:, -1] < length(tokens)[..., None])).sum(-1)


def previous(tokens: Array) -> Array:
    """What a decoder reads while it writes `tokens`: `START`, then all but the last."""
    return jnp.roll(tokens, 1, axis=-1).at[..., 0].set(START)


def cross_entropy(logits: Array, target: Array, mask: Array, smoothing: float = 0.0) -> Array:
    """-sum_t log p(target_t) over the steps in `mask` [B, T], as a mean over the batch.

    `smoothing` moves that share of each label evenly onto the whole vocabulary.
    """
    size = logits.shape[-1]
    labels = (1 - smoothing) * jax.nn.one_hot(target, size) + smoothing / size
    nll = jax.nn.logsumexp(logits, -1) - (labels * logits).sum(-1)
    return (nll * mask).sum() / len(target)


def policy_gradient_loss(logits: Array, output: Array, mask: Array, advantages: Array) -> Array:
    """-sum_t advantage_t log p(output_t) over the steps in `mask` [B, T], as a batch mean."""
    return cross_entropy(logits, output, mask * jax.lax.stop_gradient(advantages))


def log_chance(logits: Array, output: Array, mask: Array) -> Array:
    """[B], sum_t log p(output_t) over the steps in `mask` [B, T]."""
    taken = jnp.take_along_axis(logits, output[..., None], -1)[..., 0]
    return jnp.where(mask, taken - jax.nn.logsumexp(logits, -1), 0).sum(-1)
