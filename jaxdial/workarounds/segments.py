"""Sums over the edges of a small graph that a GPU always makes in the same order.

jraph's sums, and the gradients of its look-ups, are scatters. A GPU adds those up in whatever order
its threads arrive, so a seed would not repeat. Off the CPU, these are masked sums over all edges.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import jraph

from jaxdial.core import Array


def segment_sum(rows: Array, segment_ids: Array, num_segments: int) -> Array:
    """`jraph.segment_sum` of rows [E, H]."""
    if jax.default_backend() == "cpu":
        return jraph.segment_sum(rows, segment_ids, num_segments)
    return _sum_where(jnp.arange(num_segments)[:, None] == segment_ids, rows)


def segment_softmax(scores: Array, segment_ids: Array, num_segments: int) -> Array:
    """`jraph.segment_softmax` of scores [E]."""
    if jax.default_backend() == "cpu":
        return jraph.segment_softmax(scores, segment_ids, num_segments)
    rivals = jnp.where(segment_ids[:, None] == segment_ids, scores, -jnp.inf)
    best = jax.lax.stop_gradient(rivals.max(1))
    return jnp.exp(scores - best) / jnp.exp(rivals - best[:, None]).sum(1)


def for_look_up(rows: Array) -> Any:
    """Features [N, H] as the nodes of a `jraph.GraphNetwork`, which picks those of each edge."""
    return rows if jax.default_backend() == "cpu" else _Rows(rows, rows.shape)


@dataclasses.dataclass(frozen=True)
class _Rows:
    rows: Array
    shape: tuple[int, ...]

    def __getitem__(self, places: Array) -> Array:
        return _sum_where(places[:, None] == jnp.arange(len(self.rows)), self.rows)


def _sum_where(mask: Array, rows: Array) -> Array:
    return jnp.where(mask[:, :, None], rows, 0).sum(1)
