"""A belief about the partner's goal, as log-probabilities [G]."""

import jax
import jax.numpy as jnp

from jaxdial.core import Array, Key
from jaxdial.ops import choice, draws


def updated(log_belief: Array, log_likelihood: Array) -> Array:
    """Bayes' rule. What no goal can explain leaves the belief as it was."""
    joint = log_belief + log_likelihood
    return jnp.where(jnp.isfinite(joint.max()), jax.nn.log_softmax(joint), log_belief)


def draw(key: Key, log_belief: Array) -> Array:
    return choice.categorical(draws.uniform(key), log_belief)
