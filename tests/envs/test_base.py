"""Environments of one's own meet the same protocol as ours, and are never taken for others."""

import jax.numpy as jnp
import pytest
from flax import struct
from toys import QUICK, Corridor, small_dqn

import jaxdial as jd
from jaxdial.agents.policies import Greedy
from jaxdial.envs.zodiac import Zodiac


class Taxed(struct.PyTreeNode):
    """Charges 100 a turn, keeps a state of its own, and forwards the rest as gymnax's do."""

    env: object

    def __getattr__(self, name):
        return getattr(self.env, name)

    def reset(self, key):
        state, timestep = self.env.reset(key)
        return {"inner": state, "done": timestep.done}, timestep

    def step(self, key, state, action):
        inner, timestep = self.env.step(key, state["inner"], action)
        reward = timestep.reward - 100.0 * ~state["done"]
        return {"inner": inner, "done": timestep.done}, timestep.replace(reward=reward)


class Split(Zodiac):
    def held_out(self):
        return self.replace(leave_rate=0.0)


def test_a_forwarding_wrapper_is_one_task_throughout():
    env = Taxed(Taxed(Split(leave_rate=0.5)))
    run = jd.train(small_dqn(env), budget=10, **QUICK)
    assert run.metrics["user_left"] == 0  # It is the held-out task,
    assert run.metrics["reward_per_turn"] < -150  # inside both wrappers.

    rule = jd.rule_policy(env)
    wrapped, bare = (jd.transcript(each, rule).splitlines() for each in (env, env.env.env))
    assert wrapped[:-1] == bare[:-1]
    row = jd.evaluate(env, rule, 1, per_episode=True).iloc[0]
    assert f"reward {row.reward:g}," in wrapped[-1] != bare[-1]
    with pytest.raises(jd.UsageError, match="would bypass Taxed"):
        jd.Agent(env, rule)


def test_members_that_only_share_a_name_with_ours_are_left_alone():
    class Talkative(Corridor):
        examples, layout, live, check, saved = ("a", "b"), "qwerty", True, 3, 4

        def facing(self, direction):
            return self.replace(prize=-1.0)

        def evaluate(self):
            raise AssertionError

    class Walk(struct.PyTreeNode):
        def init(self, timestep):
            return None

        def act(self, key, carry, timestep):
            return None, jnp.int32(0)

    assert jd.evaluate(Talkative(), Walk(), 4)["reward"] == 4
    assert jd.transcript(Talkative(), Walk()).endswith("success, reward 4, 3 turns")
    assert jd.train(small_dqn(Talkative(), rule_probability=0.0), budget=10, **QUICK).metrics


def test_a_wrapper_keeps_the_preset_and_the_meaning_of_the_task_inside(tmp_path):
    zodiac = jd.make("zodiac")
    assert jd.DQN(Taxed(zodiac)).paper().replace(env=zodiac) == jd.DQN(zodiac).paper()

    def table(area):
        rows = (f"inn {n},{(area, 'south')[n % 2]},{('cheap', 'dear')[n // 4]}" for n in range(8))
        (tmp_path / f"{area}.csv").write_text("\n".join(["name,area,price", *rows]))
        return jd.make(tmp_path / f"{area}.csv")

    policy = Greedy.of(Taxed(table("north")), jd.MLP(), None)
    assert policy.misfit(table("north")) is None
    assert "where the network knows 'north'" in policy.misfit(Taxed(table("west")))


def test_check_env_takes_a_wrapper_that_forwards_everything():
    class Same(struct.PyTreeNode):
        env: object
        __getattr__ = Taxed.__getattr__

    jd.testing.check_env(Same(jd.make("zodiac")), episodes=4)
    with pytest.raises(jd.UsageError, match="would hide"):
        type("Hidden", (jd.DialogueTask,), {"__getattr__": Taxed.__getattr__})


def test_a_task_without_a_name_goes_by_its_class():
    class Nameless(jd.DialogueTask):
        action_names, max_turns = ("a",), 1

    with pytest.raises(jd.UsageError, match="Nameless has no rule policy"):
        jd.rule_policy(Nameless())
