"""`jax.random`'s `fold_in`, `split` and `uniform`, for a few numbers at a time.

On a CPU, JAX runs its cipher as a loop of about eighty kernels. Written out, it is one kernel, and
gives the same bits as JAX does with its default settings. It takes keys of any kind, and gives
threefry keys, whose draws under `vmap` do not depend on their neighbours.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from jaxdial.core import Array, Key
from jaxdial.errors import MAX_SEED, whole_number
from jaxdial.ops.fusion import computed_once

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = np.uint32(0x1BD11BDA)


def key_of(seed: int) -> Key:
    """Of a user's seed, which is checked on the host."""
    return key_from(whole_number("seed", seed, low=0, high=MAX_SEED))


def key_from(number: Array | np.uint32 | int) -> Key:
    """`jax.random.key`, whatever kind is JAX's default."""
    return jax.random.key(number, impl="threefry2x32")


def words_of(key: Key) -> tuple[Array, Array]:
    """The first two words. Those of an rbg key are the threefry key of the same seed."""
    words = jax.random.key_data(key)
    return words[0], words[1 % len(words)]


@jax.jit
def fold_in(key: Key, numbers: Array | int) -> Key:
    """A key for each of `numbers`, which may have any shape."""
    numbers = jnp.asarray(numbers, jnp.uint32)
    words = computed_once(jnp.stack(_threefry(key, numbers), -1))
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def split(key: Key, count: int = 2) -> Key:
    return fold_in(key, jnp.arange(count))


@functools.partial(jax.jit, static_argnames="shape")
def uniform(key: Key, shape: tuple[int, ...] = ()) -> Array:
    """From [0, 1), in float32."""
    first, second = _threefry(key, jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape))
    return computed_once(((first ^ second) >> 9).astype(jnp.int32) * jnp.float32(2**-23))


def _threefry(key: Key, counts: Array) -> tuple[Array, Array]:
    """Threefry-2x32 with 20 rounds (Salmon et al. 2011), of the blocks (0, count)."""
    low, high = words_of(key)
    schedule = low, high, low ^ high ^ _PARITY
    x, y = low, counts + high
    for group in range(1, 6):
        for bits in _ROTATIONS[(group - 1) % 2]:
            x += y
            y = (y << bits | y >> 32 - bits) ^ x
        x, y = x + schedule[group % 3], y + schedule[(group + 1) % 3] + group
    return x, y
