"""Sets as bits. A small set, of numbers below 32, is one uint32; a large one is words [W]."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxdial.core import Array
from jaxdial.workarounds.random import index_below

WORD = 32


def pack(members: np.ndarray) -> np.ndarray:
    """Booleans [..., N] to words [..., ceil(N / 32)], on the host."""
    padding = [(0, 0)] * (members.ndim - 1) + [(0, -members.shape[-1] % WORD)]
    packed = np.packbits(np.pad(members, padding), axis=-1, bitorder="little")
    return np.ascontiguousarray(packed).view("<u4")


def of(members: Iterable[int]) -> np.uint32:
    """The small set of these members, on the host."""
    return np.uint32(sum(1 << member for member in set(members)))


def single(member: ArrayLike) -> Array:
    """The small set that holds just `member`; empty if that is 32 or more."""
    return jnp.uint32(1) << jnp.asarray(member, jnp.uint32)


def only_if(condition: ArrayLike, bits: Array | np.uint32) -> Array:
    return jnp.where(condition, bits, jnp.uint32(0))


def has(bits: Array | np.uint32, member: ArrayLike) -> Array:
    return (bits & single(member)) != 0


def to_flags(bits: Array, size: int) -> Array:
    """A small set as booleans [size]."""
    return has(bits, jnp.arange(size))


def from_flags(flags: Array) -> Array:
    """Booleans [size] as a small set."""
    return only_if(flags, single(jnp.arange(len(flags)))).sum(dtype=jnp.uint32)


def size(bits: Array) -> Array:
    return jax.lax.population_count(bits).astype(jnp.int32)


def before_first(bits: Array) -> Array:
    """The numbers below a small set's lowest member; all of them if it is empty."""
    return ~bits & (bits - 1)


def first(bits: Array) -> Array:
    """The lowest member of a small set; 32 if it is empty."""
    return size(before_first(bits))


def nth(bits: Array, rank: Array) -> Array:
    """The member of a small set that has `rank` members below it; 31 if there is none."""
    position = jnp.int32(0)
    for width in (16, 8, 4, 2, 1):
        below = size(bits & (single(position + width) - 1))
        position = jnp.where(below <= rank, position + width, position)
    return position


def lowest(bits: Array, count: Array) -> Array:
    """The `count` lowest members of a small set, or all if there are no more."""
    return jnp.where(count < size(bits), bits & (single(nth(bits, count)) - 1), bits)


def pick(uniform: Array, bits: Array) -> Array:
    """A uniformly drawn member of a small set; 31 if it is empty."""
    return nth(bits, index_below(uniform, size(bits)))


def draw(uniform: Array, bits: Array) -> Array:
    """A set of one uniformly drawn member of a small set; empty if that is empty."""
    return bits & single(pick(uniform, bits))


def sample(uniforms: Iterable[Array], bits: Array) -> Array:
    """As many members of a small set as there are `uniforms`, drawn without replacement."""
    left = bits
    for uniform in uniforms:
        left ^= draw(uniform, left)
    return bits ^ left


def large_single(member: Array, words: int) -> Array:
    """The large set that holds just `member`."""
    return only_if(jnp.arange(words) == member // WORD, single(member % WORD))


def large_size(words: Array) -> Array:
    return size(words).sum(dtype=jnp.int32)


def large_first(words: Array) -> Array:
    """The lowest member of a large set; past the end if it is empty."""
    end = WORD * len(words)
    return jnp.where(words != 0, jnp.arange(0, end, WORD, jnp.int32) + first(words), end).min()


def large_pick(uniform: Array, words: Array) -> Array:
    """A uniformly drawn member of a large set, if it has any. A draw of 0 gives the lowest."""
    sizes = size(words)
    reached = jnp.cumsum(sizes)
    rank = index_below(uniform, reached[-1])
    passed = reached <= rank
    word = passed.sum(dtype=jnp.int32)
    return WORD * word + nth(words[word], rank - jnp.where(passed, sizes, 0).sum())
