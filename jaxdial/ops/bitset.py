"""Sets as bits. A small set, of numbers below 32, is one uint32."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxdial.core import Array
from jaxdial.ops.choice import index_below

WORD = 32


def pack(members: np.ndarray) -> np.ndarray:
    """Booleans [..., N] to words [..., ceil(N / 32)], on the host."""
    padding = [(0, 0)] * (members.ndim - 1) + [(0, -members.shape[-1] % WORD)]
    packed = np.packbits(np.pad(members, padding), axis=-1, bitorder="little")
    return np.ascontiguousarray(packed).view("<u4")


def single(member: Array | int) -> Array:
    """The small set that holds just `member`."""
    return jnp.uint32(1) << jnp.asarray(member, jnp.uint32)


def has(bits: Array, member: Array | int) -> Array:
    return (bits & single(member)) != 0


def to_flags(bits: Array, size: int) -> Array:
    """A small set as booleans [size]."""
    return has(bits, jnp.arange(size))


def draw(uniform: Array, bits: Array) -> Array:
    """A set of one uniformly drawn member of a small set; empty if that is empty."""
    rank = index_below(uniform, jax.lax.population_count(bits).astype(jnp.int32))
    # Bisect for the highest position that has `rank` members below it.
    position = jnp.uint32(0)
    for width in (16, 8, 4, 2, 1):
        below = jax.lax.population_count(bits & (single(position + width) - 1))
        position = jnp.where(below.astype(jnp.int32) <= rank, position + width, position)
    return bits & single(position)
