"""Losses over the tokens of sequences."""

import jax

from jaxdial.core import Array


def cross_entropy(logits: Array, target: Array, live: Array, smoothing: float = 0.0) -> Array:
    """-sum_t log p(target_t) over the `live` steps [B, T], as a mean over the batch.

    `smoothing` moves that share of each label evenly onto the whole vocabulary.
    """
    size = logits.shape[-1]
    labels = (1 - smoothing) * jax.nn.one_hot(target, size) + smoothing / size
    surprise = jax.nn.logsumexp(logits, -1) - (labels * logits).sum(-1)
    return (surprise * live).sum() / len(target)


def policy_gradient_loss(logits: Array, output: Array, live: Array, advantages: Array) -> Array:
    """-sum_t advantage_t log p(output_t) over the `live` steps [B, T], as a mean over the batch."""
    return cross_entropy(logits, output, live * jax.lax.stop_gradient(advantages))
