"""`check_env` accepts a sound environment, and names each kind of fault."""

import jax.numpy as jnp
import pytest
from flax import struct
from toys import Corridor

import jaxdial as jd


def broken(after_reset=None, after_step=None):
    class Broken(Corridor):
        def reset(self, key):
            state, timestep = Corridor.reset(self, key)
            return state, after_reset(timestep) if after_reset else timestep

        def step(self, key, state, action):
            state, timestep = Corridor.step(self, key, state, action)
            return state, after_step(timestep) if after_step else timestep

    return Broken()


class Restarting(Corridor):
    def step(self, key, state, action):
        state = {**state, "stopped": jnp.bool_(False)}
        state, timestep = Corridor.step(self, key, state, action)
        return state, timestep.replace(reward=jnp.float32(0), terminated=jnp.bool_(True))


class Traced(Corridor):
    max_turns: int = 3


ZODIAC = jd.make("zodiac")


class Bonus(struct.PyTreeNode):
    """Pays on every step after a success, which random actions never reach."""

    action_names, max_turns = ZODIAC.action_names, ZODIAC.max_turns

    def reset(self, key):
        return ZODIAC.reset(key)

    def step(self, key, state, action):
        state, timestep = ZODIAC.step(key, state, action)
        return state, timestep.replace(reward=timestep.reward + timestep.metrics["success"])


class Fixed(struct.PyTreeNode):
    action: float

    def init(self, timestep):
        return None

    def act(self, key, carry, timestep):
        return None, self.action


def having(base=Corridor, **members):
    return type("Own", (base,), {name: lambda *_, v=v: v for name, v in members.items()})()


def no_metrics(timestep):
    return timestep.replace(metrics={})


@pytest.mark.parametrize("endless", [False, True])
def test_a_sound_environment_passes(endless):
    jd.testing.check_env(Corridor(endless=endless))


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (broken(after_reset=lambda t: t.replace(reward=0.0)), "timestep.reward changes type"),
        (broken(after_step=lambda t: t.replace(obs=t.obs > 0)), "timestep.obs changes type"),
        (broken(after_step=lambda t: t.replace(obs=t.obs * jnp.nan)), "timestep.obs holds NaN"),
        (broken(after_step=lambda t: t.replace(reward=t.reward + 1)), "pays a reward"),
        (broken(after_step=lambda t: t.replace(action_mask=t.action_mask & ~t.done)), "is empty"),
        (broken(after_step=lambda t: t.replace(terminated=t.truncated)), "outlasts max_turns"),
        (broken(after_step=no_metrics), "same structure"),
        (broken(no_metrics, no_metrics), 'include "success"'),
        (Restarting(), "changes after the dialogue has finished"),
        (Bonus(), "pays a reward"),
        (having(Bonus, rule_policy=ZODIAC.rule_policy()), "pays a reward"),
        (having(rule_policy=Fixed(3)), "out of range"),
        (having(rule_policy=Fixed(0.0)), "not whole numbers"),
        (having(narrate="one string"), "lines of text"),
        (having(held_out=Restarting()), "changes after the dialogue has finished"),
        (having(held_out=type("Other", (Corridor,), {"action_names": "abc"})()), "must keep"),
        (Traced(), "max_turns must be static"),
        (Corridor(prize="large"), "pytree of numbers"),
    ],
)
def test_a_fault_is_named(env, message):
    with pytest.raises(AssertionError, match=message):
        jd.testing.check_env(env)


def test_a_check_that_saw_no_success_says_so():
    with pytest.warns(UserWarning, match="no dialogue succeeded"):
        jd.testing.check_env(ZODIAC.replace(leave_rate=1.0), episodes=4)
