"""Policies that suit any environment."""

import itertools
from collections.abc import Sequence
from typing import Self

import chex
import flax
import jax
import jax.numpy as jnp
from flax import linen as nn
from flax import struct

from jaxdial.core import (
    Array,
    Env,
    Key,
    Layout,
    NetworkDefaults,
    Policy,
    PyTree,
    Task,
    TimeStep,
    require_actions,
    with_defaults,
)
from jaxdial.errors import UsageError, unknown
from jaxdial.ops import actions
from jaxdial.workarounds import random
from jaxdial.workarounds.jit import jit_by_class
from jaxdial.workarounds.modes import in_default_modes


class Random(struct.PyTreeNode):
    """Uniform over the legal actions."""

    action_kind: str = struct.field(pytree_node=False, default="choice")

    def init(self, timestep: TimeStep) -> None:
        return None

    def act(self, key: Key, carry: None, timestep: TimeStep) -> tuple[None, Array]:
        return None, actions.kind(self.action_kind).uniform(key, timestep.action_mask)


class Script(struct.PyTreeNode):
    """Takes a fixed list of actions in order, then repeats the last."""

    actions: Array  # [T]
    action_count: int = struct.field(pytree_node=False)  # of its task

    @classmethod
    def of(cls, env: Env, names: Sequence[str]) -> Self:
        for name in names:
            if name not in env.action_names:
                raise unknown("action", name, env.action_names)
        numbers = jnp.array([env.action_names.index(name) for name in names], jnp.int32)
        return cls(numbers, len(env.action_names))

    def init(self, timestep: TimeStep) -> Array:
        require_actions(timestep, self.action_count)
        return jnp.int32(0)

    def act(self, key: Key, carry: Array, timestep: TimeStep) -> tuple[Array, Array]:
        return carry + 1, self.actions[jnp.minimum(carry, len(self.actions) - 1)]


class Greedy(struct.PyTreeNode):
    """The legal action that a network values most, or the legal bits that it values above zero."""

    net: nn.Module = struct.field(pytree_node=False)
    weights: PyTree = struct.field(repr=False)
    layout: Layout = struct.field(pytree_node=False, repr=False, default=())  # that they depend on
    action_kind: str = struct.field(pytree_node=False, default="choice")

    @classmethod
    def of(cls, env: Env, net: nn.Module, weights: PyTree) -> Self:
        """With what the inputs and actions of `env` mean, unless `net` is `portable`."""
        layout, optional = _layout(env), with_defaults(net, NetworkDefaults)
        if optional.portable:
            layout = layout[:1] if optional.has_slot_weights else ()
        return cls(net, weights, layout, action_kind_of(env))

    def __repr__(self) -> str:
        return f"Greedy(net={type(self.net).__name__})"  # A module's own takes several lines.

    def misfit(self, env: Env) -> str | None:
        """What these weights would mistake in a task, whatever its sizes. None if nothing."""
        if (kind := action_kind_of(env)) != self.action_kind:
            return f"its action_kind is {kind!r} where the network knows {self.action_kind!r}"
        # A task that does not list its inputs, such as a wrapper, is known by its actions.
        for (label, then), (other, now) in zip(self.layout, _layout(env), strict=False):
            if label != other:
                return f"it has {other} where the network knows {label}"
            for old, new in itertools.zip_longest(then, now):
                if old != new:
                    old, new = ("nothing" if name is None else repr(name) for name in (old, new))
                    return f"its {label} have {new} where the network knows {old}"
        return None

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
        kind = actions.kind(self.action_kind)
        return None, kind.greedy(self.values_at(timestep), timestep.action_mask)


class _EnvDefaults:
    action_kind = "choice"


def action_kind_of(env: Env) -> str:
    return with_defaults(env, _EnvDefaults).action_kind


def _layout(env: Env) -> Layout:
    """A wrapper's inputs take their meaning from the tasks inside it."""

    def lists_inputs(node: object) -> bool:
        return isinstance(node, Task) and bool(node.layout)

    tasks = filter(lists_inputs, jax.tree.leaves(env, is_leaf=lists_inputs))
    return ("actions", tuple(env.action_names)), *(each for task in tasks for each in task.layout)


class BehaviourState(struct.PyTreeNode):
    """The carry of a `BehaviourPolicy`."""

    teacher_carry: PyTree
    teacher_coin: Array  # tossed at the first turn; negative before
    # About the last turn:
    was_greedy: Array
    log_probability: Array  # of the action, under the softmax
    teacher_action: Array


class BehaviourPolicy(struct.PyTreeNode):
    """At each turn: a random legal action, or else the teacher's, or else the network's.

    The teacher takes whole dialogues, since one that it only partly leads rarely succeeds.
    The network's action is drawn from a softmax of its values; at zero temperature it is greedy.
    """

    greedy: Greedy
    epsilon: Array | float
    temperature: float = 0.0
    teacher: Policy | None = None
    teacher_probability: Array | float = 0.0

    def init(self, timestep: TimeStep) -> BehaviourState:
        teacher_carry = self.teacher and self.teacher.init(timestep)
        blank = actions.kind(self.greedy.action_kind).blank(len(timestep.action_mask))
        return BehaviourState(
            teacher_carry, jnp.float32(-1), jnp.bool_(True), jnp.float32(0), blank
        )

    def act(
        self, key: Key, carry: BehaviourState, timestep: TimeStep
    ) -> tuple[BehaviourState, Array]:
        mask, (own_key, teacher_key) = timestep.action_mask, random.split(key)
        kind = actions.kind(self.greedy.action_kind)
        coins = random.uniform(own_key, (2 + len(mask),)) + 1e-9
        explore_coin, noise = coins[0], kind.noise(coins[2:])
        teacher_coin = jnp.where(carry.teacher_coin < 0, coins[1], carry.teacher_coin)
        values = self.greedy.values_at(timestep)
        action = kind.greedy(values + self.temperature * noise, mask)
        if self.teacher is not None:
            teacher_carry, taught = self.teacher.act(teacher_key, carry.teacher_carry, timestep)
            taught = as_taught(taught, kind, len(mask))
            carry = carry.replace(teacher_carry=teacher_carry, teacher_action=taught)
            follows = (teacher_coin < self.teacher_probability) & kind.is_legal(taught, mask)
            action = jnp.where(follows, taught, action)
        action = jnp.where(explore_coin < self.epsilon, kind.disturbed(action, noise, mask), action)
        softmax = kind(values / jnp.maximum(self.temperature, 1e-6), mask)
        return carry.replace(
            teacher_coin=teacher_coin,
            was_greedy=(action == kind.greedy(values, mask)).all(),
            log_probability=softmax.log_probability(action),
        ), action


def require_fit(env: Env, policy: Policy) -> None:
    """Refuses a network that would run on a task, but mistake its inputs or actions."""
    if isinstance(policy, Greedy) and (misfit := policy.misfit(env)):
        raise UsageError(
            f"this policy does not fit the task: {misfit}. Weights do not fit another domain "
            "unless their network is portable, as the default GNN is"
        )


def as_taught(action: PyTree, kind: actions.Kind, count: int) -> Array:
    """A teacher's action, which a network can follow only if it is of the task's kind."""
    if not kind.fits(action, count):
        raise UsageError(
            f"the rule policy's actions are not {kind.described}; "
            "give the task a teacher() whose are"
        )
    return jnp.asarray(action, kind.blank(count).dtype)
