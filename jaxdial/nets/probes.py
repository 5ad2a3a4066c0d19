"""What a user's network computes, found by running it on a made-up observation."""

import jax
import numpy as np
from flax import linen as nn

from jaxdial.core import PyTree
from jaxdial.ops import draws
from jaxdial.ops.modes import in_default_modes


def observation(shapes: PyTree) -> PyTree:
    """Floats from 0 to 1, and otherwise zeros and ones."""
    random = np.random.RandomState(0)

    def made_up(like: jax.ShapeDtypeStruct) -> np.ndarray:
        values = np.asarray(random.random_sample(like.shape))
        is_float = jax.dtypes.issubdtype(like.dtype, np.floating)
        return (values if is_float else values > 0.5).astype(like.dtype)

    return jax.tree.map(made_up, shapes)


@in_default_modes
def compute_alike(first: nn.Module, second: nn.Module, weights: PyTree, obs: PyTree) -> bool:
    """Whether two networks give the same outputs with these weights."""
    try:
        return _close(first.apply(weights, obs), second.apply(weights, obs))
    except Exception:  # One of them cannot take this observation, and may say so in any way.
        return False


@in_default_modes
def takes_both_forms(net: nn.Module, obs: PyTree) -> bool:
    """Whether `net.encode` needs no weights, and applying it beforehand changes no output."""
    with jax.ensure_compile_time_eval():
        try:
            encoded = net.encode(obs)
            outputs, weights = net.init_with_output(draws.key_of(0), obs)
            return _close(outputs, net.apply(weights, encoded))
        except Exception:  # An ordinary method of that name may fail in any way.
            return False


def _close(first: PyTree, second: PyTree) -> bool:
    first, second = np.asarray(first), np.asarray(second)
    return np.allclose(first, second, rtol=0, atol=1e-5 * abs(first).max(), equal_nan=True)
