"""Trying a user's network on a made-up observation, to learn what it can be trusted with."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from jaxdial.agents import networks
from jaxdial.core import Array, PyTree
from jaxdial.workarounds import random
from jaxdial.workarounds.modes import in_default_modes


def made_up(shapes: PyTree) -> PyTree:
    """An observation of these `shapes`, with numbers from 0 to 1."""
    draw = np.random.RandomState(0).random_sample

    def leaf(like: jax.ShapeDtypeStruct) -> np.ndarray:
        values = np.asarray(draw(like.shape))
        is_float = jax.dtypes.issubdtype(like.dtype, np.floating)
        return (values if is_float else values > 0.5).astype(like.dtype)

    return jax.tree.map(leaf, shapes)


@in_default_modes
def compute_alike(first: nn.Module, second: nn.Module, weights: PyTree, obs: PyTree) -> bool:
    """Whether two networks give the same outputs with these weights."""
    try:
        return _close(_outputs(first, weights, obs), _outputs(second, weights, obs))
    except Exception:  # One of them cannot take this observation, and may say so in any way.
        return False


@in_default_modes
def takes_both_forms(net: nn.Module, obs: PyTree) -> bool:
    """Whether `net.encode` needs no weights, and applying it beforehand changes no output."""
    with jax.ensure_compile_time_eval():
        try:
            encoded = net.encode(obs)
            weights, _ = networks.init(net, random.key_of(0), obs, None)
            return _close(_outputs(net, weights, obs), _outputs(net, weights, encoded))
        except Exception:  # An ordinary method of that name may fail in any way.
            return False


def _outputs(net: nn.Module, weights: PyTree, obs: PyTree) -> Array:
    """At a first turn and, so that its memory counts too, at a second."""
    first, memory = networks.apply(net, weights, obs, networks.initial_memory(net, obs))
    return (
        first if memory is None else jnp.append(first, networks.apply(net, weights, obs, memory)[0])
    )


def _close(first: PyTree, second: PyTree) -> bool:
    first, second = np.asarray(first), np.asarray(second)
    return np.allclose(first, second, rtol=0, atol=1e-5 * abs(first).max(), equal_nan=True)
