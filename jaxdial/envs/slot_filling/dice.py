"""Many small random choices from one call of the generator, which has a high fixed cost."""

import jax
import jax.numpy as jnp

from jaxdial.core import Array, Key


class Dice:
    """Deals out a block of uniform draws, each once. It lives only while a step is traced."""

    def __init__(self, key: Key, count: int):
        self._key, self._draws, self._dealt = key, jax.random.uniform(key, (count,)), 0

    def extra(self, number: Array, shape: tuple[int, ...]) -> Array:
        """Further blocks by number, for a loop that cannot say how many it will need."""
        return jax.random.uniform(jax.random.fold_in(self._key, number), shape)

    def several(self, count: int) -> Array:
        self._dealt += count
        assert self._dealt <= len(self._draws), "the block of draws is too small"
        return self._draws[self._dealt - count : self._dealt]

    def uniform(self) -> Array:
        return self.several(1)[0]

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
