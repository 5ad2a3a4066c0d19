"""Policies that suit any environment."""

import chex
import flax
import jax
import jax.numpy as jnp
from flax import linen as nn
from flax import struct

from jaxdial.core import Array, Env, Key, Policy, PyTree, TimeStep
from jaxdial.errors import UsageError
from jaxdial.ops import choice, draws
from jaxdial.ops.modes import in_default_modes, narrowed
from jaxdial.ops.tracing import jit_by_class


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

    @in_default_modes
    def values(self, obs: PyTree, key: Key | None = None) -> Array:
        """The network's value of each action, [A]. With a key, it draws its training noise."""
        rngs = None if key is None else {"noise": key}
        return jnp.asarray(self.net.apply(self.weights, obs, rngs=rngs))

    def values_at(self, timestep: TimeStep) -> Array:
        """The same, with a clear error if the network was made for another task."""
        try:
            values = self.values(timestep.obs)
            chex.assert_equal_shape([values, timestep.action_mask])
        except (AssertionError, flax.errors.ScopeParamShapeError) as error:
            raise UsageError(
                f"this network does not fit a task with {len(timestep.action_mask)} actions and "
                f"observations of shape {jax.tree.map(jnp.shape, timestep.obs)}"
            ) from error
        return values

    def init(self, timestep: TimeStep) -> None:
        return None

    @jit_by_class
    def act(self, key: Key, carry: None, timestep: TimeStep) -> tuple[None, Array]:
        return None, choice.greedy(self.values_at(timestep), timestep.action_mask)


class Exploring(struct.PyTreeNode):
    """An explorer's carry."""

    rule_carry: PyTree
    rule_coin: Array  # tossed at the first turn; negative before
    # About the last turn:
    was_greedy: Array
    log_probability: Array  # of the action, under the softmax
    advice: Array  # the rule policy's action


class Explorer(struct.PyTreeNode):
    """At each turn: a random legal action, or else the rule policy's, or else the network's.

    The rule policy takes whole dialogues, since one that it only partly leads rarely succeeds.
    The network's action is drawn from a softmax of its values; at zero temperature it is greedy.
    """

    greedy: Greedy
    epsilon: Array | float
    temperature: float = 0.0
    rule: Policy | None = None
    rule_probability: Array | float = 0.0

    def init(self, timestep: TimeStep) -> Exploring:
        rule_carry = self.rule and self.rule.init(timestep)
        return Exploring(rule_carry, jnp.float32(-1), jnp.bool_(True), jnp.float32(0), jnp.int32(0))

    def act(self, key: Key, carry: Exploring, timestep: TimeStep) -> tuple[Exploring, Array]:
        rule_carry, advice, mask = carry.rule_carry, carry.advice, timestep.action_mask
        own_key, rule_key = draws.split(key)
        coins = draws.uniform(own_key, (2 + len(mask),)) + 1e-9
        explore_coin, gumbel = coins[0], -jnp.log(-jnp.log(coins[2:]))
        rule_coin = jnp.where(carry.rule_coin < 0, coins[1], carry.rule_coin)
        values = self.greedy.values_at(timestep)
        action = choice.greedy(values + self.temperature * gumbel, mask)
        if self.rule is not None:
            rule_carry, advice = self.rule.act(rule_key, rule_carry, timestep)
            advice = narrowed(advice)
            action = jnp.where((rule_coin < self.rule_probability) & mask[advice], advice, action)
        action = jnp.where(explore_coin < self.epsilon, choice.greedy(gumbel, mask), action)
        was_greedy = action == choice.greedy(values, mask)
        log_policy = choice.log_softmax(values / jnp.maximum(self.temperature, 1e-6), mask)
        return Exploring(rule_carry, rule_coin, was_greedy, log_policy[action], advice), action


def random_policy(env: Env) -> Policy:
    """The policy that picks uniformly among the legal actions of `env`."""
    return Random()


def rule_policy(env: Env) -> Policy:
    """The task's own rule-based policy."""
    if not hasattr(env, "rule_policy"):
        raise UsageError(f"{type(env).__name__} has no rule policy; give it a rule_policy() method")
    return env.rule_policy()
