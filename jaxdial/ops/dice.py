"""Many small random choices from one key.

A turn makes about a hundred. Threefry took a third of the simulator's time for them, so they are
made by hashing a counter with the key, which costs next to nothing where the draw is used.
"""

import math
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxdial.core import Array, Key
from jaxdial.ops import draws
from jaxdial.ops.choice import index_below

_GOLDEN = 0x9E3779B9
_SWAPS = 12  # Neighbours stay together through all of them once in 4,096 times.


class Dice:
    """Deals out independent uniform draws. It lives only while a step is traced."""

    def __init__(self, seed: tuple[Array, ...]):
        self.seed, self._dealt = seed, 0

    @classmethod
    def of(cls, key: Key) -> Self:
        return cls(draws.words_of(key))

    def fork(self, number: Array | int = 0) -> Self:
        """Dice of their own. In a loop, give each pass its `number`."""
        first, second = (_hash(self.seed, self._count(())) for _ in range(2))
        return type(self)((first + jnp.uint32(number), second))

    def uniform(self, *shape: int) -> Array:
        """From [0, 1)."""
        return (_hash(self.seed, self._count(shape)) >> 8).astype(jnp.int32) * jnp.float32(2**-24)

    def chance(self, probability: Array) -> Array:
        return self.uniform() < probability

    def either(self, first: Array, second: Array) -> tuple[Array, Array]:
        """Whether each of two exclusive events happens, given their chances."""
        draw = self.uniform()
        return draw < first, (first <= draw) & (draw < first + second)

    def streak(self, probability: Array) -> Array:
        """How many tries succeed before the first failure, up to 32."""
        tries = jnp.log1p(-self.uniform()) / jnp.log(jnp.minimum(probability, 1 - 1e-7))
        return jnp.minimum(tries, 32).astype(jnp.int32)

    def shuffle(self, places: Array, count: Array) -> Array:
        """Where one random permutation of the numbers below `count` takes each of `places`.

        It is swap-or-not (Hoang et al. 2012), which needs neither a sort nor a static count.
        """
        for _ in range(_SWAPS):
            partners = index_below(self.uniform(), count) - places
            partners += count * (partners < 0)
            swaps = self.fork(jnp.maximum(places, partners)).chance(jnp.float32(0.5))
            places = jnp.where(swaps, partners, places)
        return places

    def _count(self, shape: tuple[int, ...]) -> np.ndarray:
        start, self._dealt = self._dealt, self._dealt + math.prod(shape)
        return (np.arange(start + 1, self._dealt + 1) * _GOLDEN).astype(np.uint32).reshape(shape)


@jax.jit
def _hash(seed: tuple[Array, ...], bits: Array) -> Array:
    """A round of MurmurHash3's finaliser for each word of the seed."""
    for word in seed:
        bits = bits + word
        bits = (bits ^ bits >> 16) * np.uint32(0x85EBCA6B)
        bits = (bits ^ bits >> 13) * np.uint32(0xC2B2AE35)
        bits ^= bits >> 16
    return bits
