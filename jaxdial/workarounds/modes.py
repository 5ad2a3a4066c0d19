"""The same results whatever `jax_enable_x64` and `jax_threefry_partitionable` are set to."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec

import jax
import numpy as np

from jaxdial.core import T

P = ParamSpec("P")
_NARROW = {np.dtype(f"{kind}64"): np.dtype(f"{kind}32") for kind in ("float", "int", "uint")}


def narrowed(tree: T) -> T:
    """With every 64-bit array cut to 32 bits."""

    def narrow(leaf: Any) -> Any:
        dtype: Any = getattr(leaf, "dtype", None)
        return leaf.astype(_NARROW[dtype]) if dtype in _NARROW else leaf

    return jax.tree.map(narrow, tree)


def in_default_modes(function: Callable[P, T]) -> Callable[P, T]:
    """`function` as JAX's default settings run it. It may close over no traced 64-bit value."""

    @functools.wraps(function)
    def wrapped(*arguments: P.args, **keywords: P.kwargs) -> T:
        arguments, keywords = narrowed((arguments, keywords))
        with jax.enable_x64(False), jax.threefry_partitionable(True):
            return function(*arguments, **keywords)

    return wrapped
