"""The parts that the recurrent networks share."""

import jax
import jax.numpy as jnp

from jaxdial.core import Array, Key
from jaxdial.workarounds.barrier import computed_once


def gru(state: Array, from_input: Array, from_state: Array) -> Array:
    """The next state [..., H], from what the input and the state add to the gates [..., 3 * H]."""
    (reset, keep, new), (reset_by_state, keep_by_state, new_by_state) = (
        jnp.split(gates, 3, -1) for gates in (from_input, from_state)
    )
    new = jnp.tanh(new + jax.nn.sigmoid(reset + reset_by_state) * new_by_state)
    return new + jax.nn.sigmoid(keep + keep_by_state) * (state - new)


def dropped(x: Array, rate: float, key: Key | None) -> Array:
    """Dropout, if there is a key."""
    if key is None or not rate:
        return x
    # Random bits are dear on a CPU, so each word of them serves four units.
    words = computed_once(jax.random.bits(key, (-(-x.size // 4),), jnp.uint32))
    draws = jax.lax.bitcast_convert_type(words, jnp.uint8).ravel()[: x.size].reshape(x.shape)
    threshold = round(256 * rate)
    return jnp.where(draws >= threshold, x * (256 / (256 - threshold)), 0)
