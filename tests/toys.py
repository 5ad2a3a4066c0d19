"""A tiny environment and learner with known values, written as a user would write them."""

import chex
import jax
import jax.numpy as jnp
import pandas as pd
from flax import struct

import jaxdial as jd
from jaxdial.core import Stage
from jaxdial.registry import tasks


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


class Heard(struct.PyTreeNode):
    slots: tuple[jax.Array, ...]
    shared: jax.Array


class Recall(jd.DialogueTask):
    """A user names one of three dishes, chats for two turns, and then pays 1 to be served it.

    So the best reward is 1 with a memory, and 1/3 without.
    """

    action_names, action_slots = ("soup", "fish", "cake", "listen"), (0, 1, 2, None)
    max_turns = 4

    def reset(self, key):
        dish = jax.random.randint(key, (), 0, 3)
        state = {"dish": dish, "turn": jnp.int32(0), "served": jnp.float32(0)}
        return state, self.timestep(state, jnp.float32(0))

    def step(self, key, state, action):
        served = jnp.float32((state["turn"] == 3) & (action == state["dish"]))
        moved = state | {"turn": state["turn"] + 1, "served": served}
        state, reward = jd.hold_finished(state["turn"] == 4, state, moved, served)
        return state, self.timestep(state, reward)

    def timestep(self, state, reward):
        turn, is_asked = state["turn"], state["turn"] == 3
        named = (jnp.arange(3) == state["dish"]) & (turn == 0)
        slots = tuple(jnp.float32(jnp.stack([each, ~each, False])) for each in named)
        return jd.TimeStep(
            obs=Heard(slots, jnp.float32(is_asked)[None]),
            action_mask=(jnp.arange(4) < 3) == is_asked,
            reward=reward,
            terminated=turn == 4,
            truncated=jnp.bool_(False),
            metrics={"success": state["served"]},
        )


class Position(struct.PyTreeNode):
    weights: jax.Array


class Drift(struct.PyTreeNode):
    """A learner that compiles at once: each update moves its weights by `rate`, and by noise."""

    rate: float = 1.0
    noise: float = 1.0
    size: int = struct.field(pytree_node=False, default=3)

    unit, units_per_update, default_budget = "updates", 1, 20

    def init(self, key, weights=None):
        first = self.noise * jax.random.normal(key, [self.size]) if weights is None else weights
        return {"weights": first, "key": key, "nothing": jnp.zeros(0)}

    def update(self, key, state, step):
        move = self.rate + self.noise * jax.random.normal(key, [self.size])
        return {**state, "weights": state["weights"] + move}, {"move": move[0]}

    def policy(self, state):
        return Position(state["weights"])

    def trial(self, key, policy, size):
        return policy.weights[0] + self.noise * jax.random.normal(key, [size])

    def held_out(self):
        return self

    def score(self, outcomes):
        return {"distance": float(outcomes.mean())}


class Relay(Drift):
    """Drifts by 100 and by 10 before it does so by `rate`."""

    walk_budget: int = 3

    def stages(self, started):
        run = Stage("run", Drift(100.0, self.noise), 0 if started else 2)
        return [run, Stage("walk", Drift(10.0, self.noise), self.walk_budget)]


def small_dqn(env, **settings):
    small = {"net": jd.MLP((16,)), "capacity": 500, "gradient_steps": 5, "batch_size": 16}
    return jd.DQN(env, **small | settings)


QUICK = {"eval_episodes": 50, "test_episodes": 50, "progress": False}


def weights_of(run):
    return jax.device_get(run.policy.weights)


def assert_same(results, expected):
    """Tables and policies agree bit for bit, in every stage."""
    pd.testing.assert_frame_equal(results.table, expected.table, check_exact=True)
    pd.testing.assert_frame_equal(results.final, expected.final, check_exact=True)
    policies = ([jax.tree.leaves(run.policy) for run in each] for each in (results, expected))
    chex.assert_trees_all_equal(*policies)
    for name, stage in expected.stages.items():
        assert_same(results.stages[name], stage)


def task_for(task, run, settings):
    """The task on which `jaxdial eval` scores a run."""
    return tasks.reader(task, run).for_evaluation(settings).with_settings(settings)[0]
