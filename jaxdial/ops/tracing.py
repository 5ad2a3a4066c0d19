"""Keeping JAX from running one class's compiled code for another.

JAX 0.10 finds the treedefs of two dataclasses equal if their fields are alike, and `jax.jit` then
sometimes reuses the wrong trace. Any jitted function of a user's policy or task needs this one.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import jax

from jaxdial.core import PyTree
from jaxdial.ops import mappings


class Structure(NamedTuple):
    treedef: Any
    classes: tuple[type, ...]

    @classmethod
    def of(cls, tree: PyTree) -> Self:
        def classes(node: Any) -> Iterator[type]:
            if data := node.node_data():
                yield data[0]
                for child in node.children():
                    yield from classes(child)

        treedef = jax.tree.structure(tree)
        return cls(treedef, tuple(classes(treedef)))


def jit_by_class(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """`jax.jit` with a cache that tells classes apart. Keyword arguments are static."""

    @functools.partial(jax.jit, static_argnums=(0, 1))
    def jitted(_: Structure, static: tuple[Any, ...], *arguments: PyTree) -> PyTree:
        mappings.make_room()
        return function(*arguments, **dict(static))

    return lambda *arguments, **static: jitted(
        Structure.of(arguments), tuple(static.items()), *arguments
    )
