"""A batch of pytrees as one array, since a call costs microseconds for each that it gives back."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxdial.core import Array

Shapes = tuple[jax.ShapeDtypeStruct, ...]  # of the leaves of one pytree


def shape_of(leaves: Shapes, count: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((count, sum(map(_width, leaves))), jnp.uint32)


def rows_of(leaves: Sequence[Array], count: int) -> Array:
    """Leaves [count, ...] of at most 32 bits an element, as words [count, W]."""

    def bits(leaf: Array) -> Array:
        if _is_key(leaf):
            return jax.random.key_data(leaf)
        return leaf if leaf.dtype == bool else jax.lax.bitcast_convert_type(leaf, _unsigned(leaf))

    parts = [bits(leaf).astype(jnp.uint32).reshape(count, -1) for leaf in leaves]
    return jnp.concatenate([jnp.zeros((count, 0), jnp.uint32), *parts], axis=1)


def leaf_of(rows: Array, leaves: Shapes, place: int) -> Array:
    """The leaf at that `place` of what `rows_of` was given."""
    like, start = leaves[place], sum(map(_width, leaves[:place]))
    words = rows[:, start : start + _width(like)].reshape(len(rows), *_data(like).shape)
    if _is_key(like):
        return jax.random.wrap_key_data(words, impl=jax.random.key_impl(jnp.zeros((), like.dtype)))
    if like.dtype == bool:
        return words != 0
    return jax.lax.bitcast_convert_type(words.astype(_unsigned(like)), like.dtype)


def _unsigned(like: Any) -> Any:
    return jnp.dtype(f"uint{8 * like.dtype.itemsize}")


def _is_key(like: Any) -> bool:
    return jax.dtypes.issubdtype(like.dtype, jax.dtypes.prng_key)


@functools.lru_cache(maxsize=1024)
def _data(like: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
    return jax.eval_shape(jax.random.key_data, like) if _is_key(like) else like


def _width(like: jax.ShapeDtypeStruct) -> int:
    return _data(like).size
