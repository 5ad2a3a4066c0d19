"""Several selection models, whose disagreement shows where a dialogue may be misread."""

from collections.abc import Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxdial.core import Array
from jaxdial.negotiation import corpus, policy
from jaxdial.negotiation.model import Selector, SelectorState
from jaxdial.ops import choice
from jaxdial.text.vocabulary import Vocabulary

# Rotations come first, so that three orders show each item under each name.
ORDERS = np.array([[0, 1, 2], [1, 2, 0], [2, 0, 1], [0, 2, 1], [2, 1, 0], [1, 0, 2]])
Readings = tuple[SelectorState, ...]  # for each selector, [K] summaries


class Panel(struct.PyTreeNode):
    """The selection models that a partner might have.

    Each selector serves as K models, by reading the dialogue with the items under K namings. It
    learnt from all namings alike, so they agree on plain speech and differ on its quirks. This
    needs no more training, and their products are one.
    """

    selectors: tuple[Selector, ...]
    renaming: Array  # [K, V], the word that each reads in the place of a word
    doubt: Array | float  # the temperature of their choices

    @classmethod
    def of(
        cls, selectors: Sequence[Selector], vocabulary: Vocabulary, namings: int, doubt: float
    ) -> Self:
        return cls(
            tuple(selectors), jnp.int32(corpus.renaming(vocabulary, ORDERS[:namings])), doubt
        )

    def begin(self, counts: Array) -> Readings:
        return tuple(jax.vmap(each.begin)(counts[self._orders]) for each in self.selectors)

    def read(self, readings: Readings, word: Array, is_own: Array | bool) -> Readings:
        return tuple(
            jax.vmap(each.read, (0, 0, None))(summaries, self.renaming[:, word], is_own)
            for each, summaries in zip(self.selectors, readings, strict=True)
        )

    def chances(self, readings: Readings, counts: Array, values: Array, shares: Array) -> Array:
        """[S], the mean chance that a player with these `values` names each of `shares` [S, 3]."""
        orders, found = self._orders, []
        for selector, summaries in zip(self.selectors, readings, strict=True):
            by_name = jax.vmap(policy.choices, (None, 0, 0, 0, None))(
                selector, summaries, counts[orders], values[orders], self.doubt
            )
            for by_kind, order in zip(by_name, orders, strict=True):
                found.append(chances_of(by_kind, shares[:, order]))
        return sum(found[1:], found[0]) / len(found)

    @property
    def _orders(self) -> np.ndarray:
        return ORDERS[: len(self.renaming)]


def chances_of(by_kind: Array, shares: Array) -> Array:
    """[S], of whole `shares` [S, 3], from the chances [3, n] of each number of each kind."""
    books, hats, balls = (choice.taken(by_kind[kind], shares[:, kind]) for kind in range(3))
    return books * hats * balls
