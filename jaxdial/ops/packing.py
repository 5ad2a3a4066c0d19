"""A pytree as a few arrays, for programs that are called very often.

A call costs microseconds for every array that goes in or out, however small.
"""

import dataclasses
import functools
import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxdial.core import Array, PyTree
from jaxdial.ops.tracing import Structure

_SMALL = 128  # elements; a larger leaf stays as it is, rather than be copied


@dataclasses.dataclass(frozen=True)
class Packing:
    structure: Structure
    leaves: tuple[tuple[tuple[int, ...], Any], ...]  # the shape and type of each

    @classmethod
    def of(cls, tree: PyTree) -> Self:
        shapes = jax.tree.leaves(jax.eval_shape(lambda same: same, tree))
        return cls(Structure.of(tree), tuple((leaf.shape, leaf.dtype) for leaf in shapes))

    def pack(self, tree: PyTree) -> list[Array]:
        leaves = jax.tree.leaves(tree)
        return [
            jnp.concatenate([jnp.ravel(leaves[n]) for n in own]) if own[1:] else leaves[own[0]]
            for own in self._groups
        ]

    def unpack(self, arrays: list[Array]) -> PyTree:
        leaves = {}
        for own, array in zip(self._groups, arrays, strict=True):
            shapes = [self.leaves[n][0] for n in own]
            ends = np.cumsum(list(map(math.prod, shapes)))
            for n, shape, end in zip(own, shapes, ends, strict=True):
                leaves[n] = array[end - math.prod(shape) : end].reshape(shape) if own[1:] else array
        return self.structure.treedef.unflatten(leaves[n] for n in range(len(leaves)))

    @functools.cached_property
    def _groups(self) -> list[list[int]]:
        """The places of the leaves that share each array."""
        groups: dict[Any, list[int]] = {}
        for n, (shape, dtype) in enumerate(self.leaves):
            groups.setdefault(str(dtype) if math.prod(shape) <= _SMALL else n, []).append(n)
        return list(groups.values())
