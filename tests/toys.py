"""A tiny environment with known values, written as a user would write one."""

import jax
import jax.numpy as jnp
from flax import struct

import jaxdial as jd


class Corridor(struct.PyTreeNode):
    """Walk three steps for a prize, stop for 1, or take a masked bribe of 5.

    With `endless`, walking pays 1 for ever and dialogues are truncated.
    """

    prize: float = 4.0
    endless: bool = struct.field(pytree_node=False, default=False)

    action_names = ("walk", "stop", "bribe")
    max_turns = 3

    def reset(self, key):
        state = {"place": jnp.int32(0), "stopped": jnp.bool_(False)}
        return state, self.timestep(state, jnp.float32(0))

    def step(self, key, state, action):
        walk = 1.0 if self.endless else jnp.where(state["place"] == 2, self.prize, 0.0)
        moved = {"place": state["place"] + (action == 0), "stopped": action != 0}
        done = state["stopped"] | (state["place"] == 3)
        state, reward = jd.hold_finished(done, state, moved, jnp.array([walk, 1.0, 5.0])[action])
        return state, self.timestep(state, reward)

    def timestep(self, state, reward):
        arrived = state["place"] == 3
        return jd.TimeStep(
            obs=jax.nn.one_hot(0 if self.endless else state["place"], 4),
            action_mask=jnp.array([True, True, False]),
            reward=reward,
            terminated=state["stopped"] | (arrived & (not self.endless)),
            truncated=arrived & self.endless,
            metrics={"success": arrived.astype(jnp.float32)},
        )


def small_dqn(env, **settings):
    small = {"net": jd.MLP((16,)), "capacity": 500, "gradient_steps": 5, "batch_size": 16}
    return jd.DQN(env, **small | settings)


QUICK = {"eval_episodes": 50, "test_episodes": 50, "progress": False}


def weights_of(run):
    return jax.device_get(run.policy.weights)
