"""Policies that suit any environment."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Self

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax import struct

from jaxdial.agents import networks, own_actions
from jaxdial.agents.own_actions import OwnActions, WithActions
from jaxdial.checks import require_actions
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
    with_defaults,
)
from jaxdial.errors import UsageError, unknown
from jaxdial.ops import actions
from jaxdial.workarounds import random
from jaxdial.workarounds.jit import jit_by_class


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


class ValuePolicy:
    """A learnt policy that takes the legal action of highest value. A learner explores with one."""

    if TYPE_CHECKING:  # A subclass gives them as fields or constants.
        layout: Layout  # what its weights depend on
        action_kind: str

    def init(self, timestep: TimeStep) -> PyTree:
        """Its memory at a dialogue's first `timestep`."""
        raise NotImplementedError

    def step(
        self, memory: PyTree, timestep: TimeStep, key: Key | None = None
    ) -> tuple[Array, PyTree]:
        """The values [A] at `timestep`, and the `memory` that follows. `key` draws any noise."""
        raise NotImplementedError

    def took(self, memory: PyTree, action: PyTree) -> PyTree:
        """The `memory` from `step`, for when `action` was taken there in place of the best."""
        return memory

    @jit_by_class
    def act(self, key: Key, carry: PyTree, timestep: TimeStep) -> tuple[PyTree, Array]:
        """The next `carry`, and the action for `timestep`. `key` draws any noise."""
        values, carry = self.step(carry, timestep, key)
        return carry, actions.kind(self.action_kind).greedy(values, timestep.action_mask)

    def misfit(self, env: Env) -> str | None:
        """What these weights would mistake in the task `env`, whatever its sizes. Or None."""
        if (kind := action_kind_of(env)) != self.action_kind:
            return f"its action_kind is {kind!r} where the network knows {self.action_kind!r}"
        return misfit(self.layout, env, "the network knows")


class _Memory(struct.PyTreeNode):
    """That of a `Greedy` whose network reads its own actions."""

    network: PyTree
    before: OwnActions  # the last turn
    own: OwnActions


class Greedy(ValuePolicy, struct.PyTreeNode):
    """The policy of a network: the legal action that it values most.

    Where actions are sets of bits, it sets the legal ones that it values above zero. Its carry is
    what the network remembers, if anything. A learner builds it by `greedy_policy`.

    Args:
        net: the network, sized for the task.
        weights: the network's.
        action_kind: the task's.

    Example:
        >>> learner, key = jd.DQN(jd.make("zodiac")), jax.random.key(0)
        >>> policy = learner.greedy_policy(learner.new_weights(key))
        >>> policy.values(learner.env.reset(key)[1].obs).shape
        (7,)
    """

    net: nn.Module = struct.field(pytree_node=False)
    weights: PyTree = struct.field(repr=False)
    layout: Layout = struct.field(pytree_node=False, repr=False, default=())  # that they depend on
    action_kind: str = struct.field(pytree_node=False, default="choice")

    @classmethod
    def of(cls, env: Env, net: nn.Module, weights: PyTree) -> Self:
        """With what the inputs and actions of `env` mean, unless `net` is `portable`."""
        layout, optional = layout_of(env), with_defaults(net, NetworkDefaults)
        if optional.portable:
            layout = layout[:1] if optional.has_slot_weights else ()
        return cls(net, weights, layout, action_kind_of(env))

    def __repr__(self) -> str:
        return f"Greedy(net={type(self.net).__name__})"  # A module's own takes several lines.

    def values(self, obs: PyTree, key: Key | None = None) -> Array:
        """The network's value of each action [A] at `obs`. With a `key`, it draws its noise.

        For a recurrent network, `obs` is a `History`. With `own_actions`, it is a `WithActions`.
        """
        if isinstance(obs, networks.History):
            return networks.unroll(self.net, self.weights, obs.obs, key)[obs.turn]
        if networks.is_recurrent(self.net):
            raise UsageError(
                "a recurrent network's values depend on the dialogue so far; "
                "call step(memory, timestep) at each turn, starting from init(timestep)"
            )
        return networks.apply(self.net, self.weights, obs, key=key)[0]

    def init(self, timestep: TimeStep) -> PyTree:
        """The memory at a dialogue's first `timestep`. None if the network remembers nothing."""
        obs = own_actions.at_first_turn(self.net, timestep.obs, len(timestep.action_mask))
        memory = networks.initial_memory(self.net, obs)
        return _Memory(memory, obs.own, obs.own) if own_actions.are_read_by(self.net) else memory

    def step(
        self, memory: PyTree, timestep: TimeStep, key: Key | None = None
    ) -> tuple[Array, PyTree]:
        """The values [A] at `timestep`, and the `memory` that follows. `key` is unused."""
        mask = timestep.action_mask
        apply = functools.partial(networks.apply, self.net, self.weights, actions=len(mask))
        if not own_actions.are_read_by(self.net):
            return apply(timestep.obs, memory)
        values, network = apply(WithActions(timestep.obs, memory.own), memory.network)
        best = actions.kind(self.action_kind).greedy(values, mask)
        return values, _Memory(network, memory.own, memory.own.after(best))

    def took(self, memory: PyTree, action: PyTree) -> PyTree:
        """The `memory` from `step`, for when `action` was taken there in place of the best."""
        if not own_actions.are_read_by(self.net):
            return memory
        return memory.replace(own=memory.before.after(action))


def misfit(layout: Layout, env: Env, knows: str) -> str | None:
    """The first name in which a task differs from a `layout`, and who `knows` that one."""
    # A task that does not list its inputs, such as a wrapper, is known by its actions.
    for (label, then), (other, now) in zip(layout, layout_of(env), strict=False):
        if label != other:
            return f"it has {other} where {knows} {label}"
        for old, new in itertools.zip_longest(then, now):
            if old != new:
                old, new = ("nothing" if name is None else repr(name) for name in (old, new))
                return f"its {label} have {new} where {knows} {old}"
    return None


class _EnvDefaults:
    action_kind = "choice"


def action_kind_of(env: Env) -> str:
    return with_defaults(env, _EnvDefaults).action_kind


def layout_of(env: Env) -> Layout:
    """A wrapper's inputs take their meaning from the tasks inside it."""

    def lists_inputs(node: object) -> bool:
        return isinstance(node, Task) and bool(node.layout)

    tasks = filter(lists_inputs, jax.tree.leaves(env, is_leaf=lists_inputs))
    return ("actions", tuple(env.action_names)), *(each for task in tasks for each in task.layout)


class BehaviourState(struct.PyTreeNode):
    """The carry of a `BehaviourPolicy`."""

    memory: PyTree  # the network's
    teacher_carry: PyTree
    teacher_coin: Array  # tossed at the first turn; negative before
    # About the last turn:
    was_greedy: Array
    log_probability: Array  # of the action, under the softmax
    teacher_action: Array


class BehaviourPolicy(struct.PyTreeNode):
    """What a learner plays with. At each turn: a random action, the teacher's, or the network's.

    The teacher takes whole dialogues, since one that it only partly leads rarely succeeds. The
    carry after a turn has `was_greedy`, `log_probability` and `teacher_action`.

    Args:
        greedy: the network's policy.
        epsilon: the chance of a random legal action. Of a set of bits, it flips one.
        temperature: of the softmax that the network's action is drawn from; 0 is greedy.
        teacher: a policy such as `env.teacher()`.
        teacher_probability: the chance that the teacher leads a dialogue.
        explore: what replaces `draw` where the teacher does not lead. It is a
            `jax.tree_util.Partial` of (key, values, timestep) that gives an action, and its
            log-probability or None.

    Example:
        >>> learner, key = jd.DQN(jd.make("zodiac")), jax.random.key(0)
        >>> behaviour = jd.BehaviourPolicy(learner.greedy_policy(learner.new_weights(key)), 0.1)
    """

    greedy: ValuePolicy
    epsilon: Array | float
    temperature: float = 0.0
    teacher: Policy | None = None
    teacher_probability: Array | float = 0.0
    explore: Callable[[Key, Array, TimeStep], tuple[Array, Array | None]] | None = None

    def init(self, timestep: TimeStep) -> BehaviourState:
        """The carry for a dialogue whose first `timestep` this is."""
        return BehaviourState(
            memory=self.greedy.init(timestep),
            teacher_carry=self.teacher and self.teacher.init(timestep),
            teacher_coin=jnp.float32(-1),
            was_greedy=jnp.bool_(True),
            log_probability=jnp.float32(0),
            teacher_action=self._kind.blank(len(timestep.action_mask)),
        )

    def act(
        self, key: Key, carry: BehaviourState, timestep: TimeStep
    ) -> tuple[BehaviourState, Array]:
        """The next `carry`, and the action for `timestep`, drawn from `key`."""
        mask, kind, (own_key, teacher_key) = timestep.action_mask, self._kind, random.split(key)
        coins = _coins(own_key, mask)
        teacher_coin = jnp.where(carry.teacher_coin < 0, coins[1], carry.teacher_coin)
        values, memory = self.greedy.step(carry.memory, timestep, random.fold_in(key, 3))
        follows = jnp.bool_(False)
        if self.teacher is not None:
            teacher_carry, taught = self.teacher.act(teacher_key, carry.teacher_carry, timestep)
            taught = as_taught(taught, kind, len(mask))
            carry = carry.replace(teacher_carry=teacher_carry, teacher_action=taught)
            follows = (teacher_coin < self.teacher_probability) & kind.is_legal(taught, mask)
        action, log_probability = self._drawn(coins, values, mask, follows, carry.teacher_action)
        if self.explore is not None:
            own, own_chance = self.explore(random.fold_in(key, 2), values, timestep)
            if not kind.fits(own, len(mask)):
                raise UsageError(f"explore must return actions that are {kind.described}")
            action = jnp.where(follows, action, jnp.asarray(own, action.dtype))
            log_probability = log_probability if own_chance is None else jnp.float32(own_chance)
        return carry.replace(
            memory=self.greedy.took(memory, action),
            teacher_coin=teacher_coin,
            was_greedy=(action == kind.greedy(values, mask)).all(),
            log_probability=log_probability,
        ), action

    def draw(self, key: Key, values: Array, mask: Array) -> tuple[Array, Array]:
        """The action from `key` for the network's `values` [A] and the `mask`, with no teacher.

        Also gives its log-probability under the softmax.
        """
        return self._drawn(_coins(key, mask), values, mask, False, self._kind.blank(len(mask)))

    def _drawn(
        self, coins: Array, values: Array, mask: Array, follows: Array | bool, taught: Array
    ) -> tuple[Array, Array]:
        kind = self._kind
        noise = kind.noise(coins[2:])
        action = jnp.where(follows, taught, kind.greedy(values + self.temperature * noise, mask))
        action = jnp.where(coins[0] < self.epsilon, kind.disturbed(action, noise, mask), action)
        softmax = kind(values / jnp.maximum(self.temperature, 1e-6), mask)
        return action, softmax.log_probability(action)

    @property
    def _kind(self) -> actions.Kind:
        return actions.kind(self.greedy.action_kind)


def _coins(key: Key, mask: Array) -> Array:
    """Uniform draws: for epsilon, for the teacher, and for each action."""
    return random.uniform(key, (2 + len(mask),)) + 1e-9


def require_fit(env: Env, policy: Policy) -> None:
    """Refuses a network that would run on a task, but mistake its inputs or actions."""
    if isinstance(policy, ValuePolicy) and (misfit := policy.misfit(env)):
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
