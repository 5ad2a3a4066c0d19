"""Temporal-difference targets."""

import chex
import jax
import jax.numpy as jnp

from jaxdial.core import Array


def n_step(
    rewards: Array, discounts: Array, continues: Array, n: int
) -> tuple[Array, Array, Array]:
    """The parts of each step's n-step target, `total + discount * value(state after last)`.

    Args:
        rewards: [T], the reward of each step.
        discounts: [T], the discount after each step; zero where it terminated the episode.
        continues: [T], whether a target may run on into this step from the one before.
        n: the most steps that a target spans.

    Returns:
        total [T], discount [T], and last [T], the index of the last step spanned.
    """
    chex.assert_shape([rewards, discounts, continues], (len(rewards),))
    steps = jnp.arange(len(rewards), dtype=jnp.int32)
    total, discount, last = rewards, discounts, steps
    for ahead in range(1, min(n, len(rewards))):
        following = jnp.minimum(steps + ahead, steps[-1])
        extends = (following == last + 1) & continues[following]
        total = jnp.where(extends, total + discount * rewards[following], total)
        discount = jnp.where(extends, discount * discounts[following], discount)
        last = jnp.where(extends, following, last)
    return total, discount, last


def lambda_returns(rewards: Array, discounts: Array, next_values: Array, decays: Array) -> Array:
    """G_t = r_t + discount_t * ((1 - decay_t) V_t+1 + decay_t G_t+1), all [T].

    A decay of zero gives the one-step target, as at the end of an episode.
    """
    chex.assert_shape([rewards, discounts, next_values, decays], (len(rewards),))

    def back(later: Array, step: tuple[Array, ...]) -> tuple[Array, Array]:
        reward, discount, value, decay = step
        target = reward + discount * ((1 - decay) * value + decay * later)
        return target, target

    steps = rewards, discounts, next_values, decays
    last = next_values[-1].astype(jnp.result_type(*steps))
    return jax.lax.scan(back, last, steps, reverse=True)[1]
