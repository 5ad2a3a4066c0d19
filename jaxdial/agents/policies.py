"""Policies that suit any environment."""

import chex
import flax
import jax
import jax.numpy as jnp
from flax import linen as nn
from flax import struct

from jaxdial.core import Array, Env, Key, Policy, PyTree, TimeStep
from jaxdial.errors import UsageError
from jaxdial.ops import choice


class Random(struct.PyTreeNode):
    """Uniform over the legal actions."""

    def init(self, timestep: TimeStep) -> None:
        return None

    def act(self, key: Key, carry: None, timestep: TimeStep) -> tuple[None, Array]:
        return None, choice.uniform(key, timestep.action_mask)


class Greedy(struct.PyTreeNode):
    """The legal action to which a network gives the highest value."""

    net: nn.Module = struct.field(pytree_node=False)
    weights: PyTree = struct.field(repr=False)

    def values(self, obs: PyTree) -> Array:
        """The network's value of each action, [A]."""
        return jnp.asarray(self.net.apply(self.weights, obs))

    def init(self, timestep: TimeStep) -> None:
        return None

    @jax.jit
    def act(self, key: Key, carry: None, timestep: TimeStep) -> tuple[None, Array]:
        try:
            values = self.values(timestep.obs)
            chex.assert_equal_shape([values, timestep.action_mask])
        except (AssertionError, flax.errors.ScopeParamShapeError) as error:
            raise UsageError(
                f"this network does not fit a task with {len(timestep.action_mask)} actions and "
                f"observations of shape {jax.tree.map(jnp.shape, timestep.obs)}"
            ) from error
        return None, choice.greedy(values, timestep.action_mask)


def random_policy(env: Env) -> Policy:
    """The policy that picks uniformly among the legal actions of `env`."""
    return Random()


def rule_policy(env: Env) -> Policy:
    """The task's own rule-based policy."""
    if not hasattr(env, "rule_policy"):
        raise UsageError(f"{type(env).__name__} has no rule policy; give it a rule_policy() method")
    return env.rule_policy()
