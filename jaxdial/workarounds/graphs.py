"""What a graph network computes, in forms that suit each platform.

A GPU adds the floats of a scatter in whatever order its threads arrive, so that a seed would not
repeat, and the gradient of a gather is such a scatter. It also turns `top_k` into a full sort. Off
the CPU these are masked sums and maxima, which cost little on a graph of a dozen nodes.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import jraph
import numpy as np

from jaxdial.core import Array, PyTree


def top_k(values: Array, k: int) -> Array:
    """The `k` largest along the last axis, in descending order."""
    if jax.default_backend() == "cpu":
        return jax.lax.top_k(values, k)[0]
    found = [values.max(-1, keepdims=True)]
    while len(found) < k:
        is_taken = values >= found[-1]
        repeats = is_taken.sum(-1, keepdims=True) > len(found)
        smaller = jnp.where(is_taken, -jnp.inf, values).max(-1, keepdims=True)
        found.append(jnp.where(repeats, found[-1], smaller))
    return jnp.concatenate(found, -1)


def segment_sum(values: Array, segments: np.ndarray, count: int) -> Array:
    """The sums [count, H] of the `values` [E, H] in each of the `segments` [E]."""
    if jax.default_backend() == "cpu":
        return jraph.segment_sum(values, segments, count)
    return _masked_sums(np.arange(count)[:, None] == segments, values)


def segment_softmax(scores: Array, segments: np.ndarray, count: int) -> Array:
    """The softmax of the `scores` [E] within each of the `segments` [E]."""
    if jax.default_backend() == "cpu":
        return jraph.segment_softmax(scores, segments, count)
    is_peer = segments[:, None] == segments
    peers = jnp.broadcast_to(scores, is_peer.shape)
    return jnp.exp(scores - jax.nn.logsumexp(peers, -1, where=is_peer))


def node_features(nodes: PyTree) -> PyTree:
    """Arrays [N, ...] as jraph is to get them, to pick the features of each edge's ends."""
    if jax.default_backend() == "cpu":
        return nodes
    return jax.tree.map(lambda x: _Rows(x) if x.ndim == 2 else x, nodes)


@dataclasses.dataclass(frozen=True)
class _Rows:
    array: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    def __getitem__(self, rows: Any) -> Array:
        return _masked_sums(rows[:, None] == np.arange(len(self.array)), self.array)


def _masked_sums(mask: np.ndarray, values: Array) -> Array:
    return jnp.where(mask[..., None], values, 0).sum(1)
