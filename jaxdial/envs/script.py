"""A policy that ignores the user."""

from collections.abc import Sequence
from typing import Self

import jax.numpy as jnp
from flax import struct

from jaxdial.core import Array, Env, Key, TimeStep, require_actions
from jaxdial.errors import unknown


class Script(struct.PyTreeNode):
    """Takes a fixed list of actions in order, then repeats the last."""

    actions: Array  # [T]
    action_count: int = struct.field(pytree_node=False)  # of its task

    @classmethod
    def of(cls, env: Env, names: Sequence[str]) -> Self:
        for name in names:
            if name not in env.action_names:
                raise unknown("action", name, env.action_names)
        actions = jnp.array([env.action_names.index(name) for name in names], jnp.int32)
        return cls(actions, len(env.action_names))

    def init(self, timestep: TimeStep) -> Array:
        require_actions(timestep, self.action_count)
        return jnp.int32(0)

    def act(self, key: Key, carry: Array, timestep: TimeStep) -> tuple[Array, Array]:
        return carry + 1, self.actions[jnp.minimum(carry, len(self.actions) - 1)]
