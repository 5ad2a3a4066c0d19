"""Dialogue tasks and learners under JAX's global settings, against its defaults."""

import contextlib

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from toys import Corridor, small_dqn

import jaxdial as jd
from jaxdial.agents.policies import Random
from jaxdial.gym import DialogueVectorEnv
from jaxdial.workarounds import random

medium = pytest.mark.medium


@contextlib.contextmanager
def other_modes():
    with jax.enable_x64(True), jax.default_prng_impl("rbg"), jax.threefry_partitionable(False):
        yield


def assert_alike_in_other_modes(compute):
    usual = jax.device_get(compute())
    with other_modes():
        other = jax.device_get(compute())
    chex.assert_trees_all_equal(usual, other, strict=True)


def updated(learner, weights=None):
    def run(learner):
        state = learner.init(random.key_of(0), weights)
        return learner.update(random.key_of(1), state, jnp.int32(3))

    return jax.jit(run)(jax.tree.map(lambda x: jnp.asarray(x, _narrow(x)), learner))


def _narrow(leaf):
    return {float: np.float32, int: np.int32}.get(type(leaf))


class Wide(Corridor):
    """Gives NumPy's usual types, which are 64 bits wide where JAX allows it."""

    def timestep(self, state, reward):
        narrow = super().timestep(state, reward)
        wide = jax.tree.map(lambda x: x.astype(float), (narrow.obs, narrow.reward, narrow.metrics))
        return narrow.replace(obs=wide[0], reward=wide[1], metrics=wide[2])

    def rule_policy(self):
        return Walk()


class Walk(Random):
    def act(self, key, carry, timestep):
        return None, timestep.action_mask.argmax()


class Linear(nn.Module):
    @nn.compact
    def __call__(self, obs):
        return obs @ self.param("matrix", nn.initializers.normal(), (4, 3)) * np.ones(3)


@pytest.mark.parametrize(
    "task",
    [
        "zodiac",
        *(pytest.param(task, marks=medium) for task in ("movie", "restaurant")),
        pytest.param("restaurant+pydial/CR/1", marks=pytest.mark.slow),
    ],
)
def test_a_task_is_the_same_in_other_modes(task, needs_data):
    for name in ("movie", "pydial"):
        if name in task:
            needs_data(name)

    def play():
        env = jd.make(task)
        return jd.evaluate(env, jd.rule_policy(env), 20, per_episode=True).to_dict("list")

    assert_alike_in_other_modes(play)


def test_steps_chats_and_gymnasium_are_the_same_in_other_modes():
    def play():
        env, key = jd.make("zodiac"), jax.random.key(5)
        state, first = env.reset(key)
        envs = DialogueVectorEnv(env, 2)
        envs.reset(seed=1)
        agent = jd.Agent(env, jd.rule_policy(env))
        words = agent.reply("hi") + agent.reply("tiger") + jd.transcript(env, agent.policy)
        stepped = env.step(key, state, action=0)
        return first, stepped, envs.step([0, 1])[:4], np.frombuffer(words.encode(), np.uint8)

    assert_alike_in_other_modes(play)


@pytest.mark.parametrize(
    "build",
    [
        lambda: small_dqn(Wide(), net=Linear()),
        pytest.param(lambda: jd.PPO(Wide(), net=jd.MLP((8,))), marks=medium),
        pytest.param(lambda: jd.Imitation(Wide(), net=jd.MLP((8,)), capacity=99), marks=medium),
    ],
    ids=["dqn", "ppo", "imitation"],
)
def test_an_update_is_the_same_in_other_modes(build):
    assert_alike_in_other_modes(lambda: updated(build()))


def test_check_env_accepts_64_bits():
    with other_modes():
        jd.testing.check_env(Wide(), episodes=8)
