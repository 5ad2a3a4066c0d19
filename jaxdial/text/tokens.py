"""Sequences of tokens. One runs up to and including its first `END`; the rest is padding."""

import dataclasses
import itertools

import jax.numpy as jnp
import numpy as np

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


# MERGED: Grouping training pairs by length, so that short ones do not pay for the longest.

MOST = 4  # Each bucket is another program to compile,
LEAST_SAVING = 0.07  # so it has to save this share of the work.


@dataclasses.dataclass(frozen=True)
class Bucket:
    """Consecutive rows of the training pairs, and widths that hold them whole."""

    first: int
    size: int
    source_width: int
    target_width: int


def arrange(lengths: np.ndarray, most: int = MOST) -> tuple[np.ndarray, tuple[Bucket, ...]]:
    """An order for pairs of these lengths [N, 2], and the buckets of the pairs in that order."""
    order = np.argsort((lengths / lengths.mean(0)).max(1), kind="stable")
    widths = np.maximum.accumulate(lengths[order].astype(np.int64))
    cost, rows = widths.sum(1), np.arange(1, len(order) + 1)

    def work(ends: np.ndarray) -> float:
        return np.diff(ends, prepend=0) @ cost[ends - 1]

    ends = rows[-1:]
    candidates = rows[:-1][np.diff(cost) > 0]
    while len(ends) < most and len(candidates):
        finer = min((np.union1d(ends, end) for end in candidates), key=work)
        if work(finer) > (1 - LEAST_SAVING) * work(ends):
            break
        ends = finer
    spans = itertools.pairwise([0, *ends.tolist()])
    return order, tuple(Bucket(a, b - a, *widths[b - 1].tolist()) for a, b in spans)
