"""Running a recurrent model: the GRU cell, dropout, and sampling or searching for an output.

Decoding is of one sequence, and sees a model only as `step(carry, token) -> (carry, logits)`.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import struct

from jaxdial.core import Array, Key, PyTree, select
from jaxdial.text.tokens import END, START
from jaxdial.workarounds.barrier import computed_once

Step = Callable[[PyTree, Array], tuple[PyTree, Array]]


def gru(state: Array, from_input: Array, from_state: Array) -> Array:
    """The next state [..., H], from what the input and the state add to the gates [..., 3 * H]."""
    (reset, keep, new), (reset_by_state, keep_by_state, new_by_state) = (
        jnp.split(gates, 3, -1) for gates in (from_input, from_state)
    )
    new = jnp.tanh(new + jax.nn.sigmoid(reset + reset_by_state) * new_by_state)
    return new + jax.nn.sigmoid(keep + keep_by_state) * (state - new)


def dropped(x: Array, rate: float, key: Key | None) -> Array:
    """Dropout, if there is a key."""
    if key is None or not rate:
        return x
    # Random bits are dear on a CPU, so each word of them serves four units.
    words = computed_once(jax.random.bits(key, (-(-x.size // 4),), jnp.uint32))
    draws = jax.lax.bitcast_convert_type(words, jnp.uint8).ravel()[: x.size].reshape(x.shape)
    threshold = round(256 * rate)
    return jnp.where(draws >= threshold, x * (256 / (256 - threshold)), 0)


class Sample(struct.PyTreeNode):
    tokens: Array  # [T], padded with END
    mask: Array  # [T], true up to and including the first END
    logits: Array  # [T, V], from which each token was drawn
    carries: PyTree  # [T, ...], that came with those logits; the last one in the mask is held


class _Beam(struct.PyTreeNode):
    time: Array
    carry: PyTree  # [K, ...]
    last: Array  # [K]
    tokens: Array  # [K, T]
    score: Array  # [K], best first
    stopped: Array  # [K]


def sample(
    key: Key, step: Step, carry: PyTree, limit: int, kept: Callable[[PyTree], PyTree] = lambda x: x
) -> Sample:
    """Draws up to `limit` tokens, ending with `END`. Of each carry it gives the part `kept`."""

    def draw(so_far: PyTree, key: Key) -> tuple[PyTree, Sample]:
        carry, held, token, mask = so_far
        carry, logits = step(carry, token)
        held = select(mask, kept(carry), held)
        token = jnp.argmax(logits + jax.random.gumbel(key, logits.shape))
        token = jnp.where(mask, token, END)
        return (carry, held, token, mask & (token != END)), Sample(token, mask, logits, held)

    start = carry, kept(carry), jnp.int32(START), jnp.bool_(True)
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
            carry=carry if width == 1 else jax.tree.map(lambda x: x[parent], carry),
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
