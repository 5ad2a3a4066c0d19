"""Sampling, greedy and beam decoding of one sequence. Callers vmap.

All that they see of a model is `step(carry, token) -> (carry, logits)`.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import struct

from jaxdial.core import Array, Key, PyTree, select
from jaxdial.text.tokens import END, START

Step = Callable[[PyTree, Array], tuple[PyTree, Array]]


class Sample(struct.PyTreeNode):
    tokens: Array  # [T], padded with END
    live: Array  # [T], true up to and including the first END
    logits: Array  # [T, V], from which each token was drawn
    carries: PyTree  # [T, ...], that came with those logits; the last live one is held


class _Beam(struct.PyTreeNode):
    time: Array
    carry: PyTree  # [K, ...]
    last: Array  # [K]
    tokens: Array  # [K, T]
    score: Array  # [K], best first
    stopped: Array  # [K]


def sample(key: Key, step: Step, carry: PyTree, limit: int) -> Sample:
    """Draws up to `limit` tokens, ending with `END`."""

    def draw(so_far: PyTree, key: Key) -> tuple[PyTree, Sample]:
        before, token, live = so_far
        after, logits = step(before, token)
        after = select(live, after, before)
        token = jnp.argmax(logits + jax.random.gumbel(key, logits.shape))
        token = jnp.where(live, token, END)
        return (after, token, live & (token != END)), Sample(token, live, logits, after)

    start = carry, jnp.int32(START), jnp.bool_(True)
    return jax.lax.scan(draw, start, jax.random.split(key, limit))[1]


def beam(step: Step, carry: PyTree, limit: int, width: int, bonus: Array | float = 0.0) -> Array:
    """The tokens [limit] of highest log-probability plus `bonus` per token that a beam finds.

    A width of 1 is greedy decoding. A sequence that has stopped keeps its place in the beam.
    """

    def extend(beam: _Beam) -> _Beam:
        carry, logits = jax.vmap(step)(beam.carry, beam.last)
        size = logits.shape[-1]
        only_padding = jnp.where(jnp.arange(size) == END, 0, -jnp.inf)
        gain = jnp.where(beam.stopped[:, None], only_padding, jax.nn.log_softmax(logits) + bonus)
        score, best = jax.lax.top_k((beam.score[:, None] + gain).ravel(), width)
        parent, token = jnp.divmod(best, size)
        return _Beam(
            time=beam.time + 1,
            carry=jax.tree.map(lambda x: x[parent], carry),
            last=token,
            tokens=beam.tokens[parent].at[:, beam.time].set(token),
            score=score,
            stopped=beam.stopped[parent] | (token == END) | jnp.isneginf(score),
        )

    start = _Beam(
        time=jnp.int32(0),
        carry=jax.tree.map(lambda x: jnp.broadcast_to(x, (width, *jnp.shape(x))), carry),
        last=jnp.full(width, START, jnp.int32),
        tokens=jnp.full((width, limit), END, jnp.int32),
        score=jnp.where(jnp.arange(width) == 0, 0, -jnp.inf).astype(jnp.float32),
        stopped=jnp.zeros(width, bool),
    )
    end = jax.lax.while_loop(lambda b: (b.time < limit) & ~b.stopped.all(), extend, start)
    return end.tokens[0]
