"""What a training loop of one's own needs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import Corridor, small_dqn

import jaxdial as jd

KEY = jax.random.key(0)


@pytest.mark.parametrize("endless", [False, True])
def test_the_step_that_ends_a_dialogue_begins_the_next_and_keeps_its_last_observation(endless):
    env = jd.AutoReset(jd.FlatObservation(Corridor(endless=endless)))

    def step(state, action):
        state, timestep = env.step(KEY, state, action)
        return state, (timestep, state.final_obs)

    actions = jnp.array([0, 0, 0, 0, 1, 1])
    timesteps, final = jax.lax.scan(step, env.reset(KEY)[0], actions)[1]
    assert timesteps.done.tolist() == [0, 0, 1, 0, 1, 1]
    assert timesteps.truncated.tolist() == [0, 0, endless, 0, 0, 0]
    assert timesteps.metrics["turns"].tolist() == [1, 2, 3, 1, 2, 1]
    assert timesteps.metrics["success"].tolist() == [0, 0, 1, 0, 0, 0]
    if endless:
        assert timesteps.metrics["reward"].tolist() == [1, 2, 3, 1, 2, 1]
    else:
        assert timesteps.reward.tolist() == [0, 0, 4, 0, 1, 1]
        assert timesteps.obs.argmax(1).tolist() == [1, 2, 0, 1, 0, 0]
        assert final.argmax(1).tolist() == [1, 2, 3, 1, 1, 0]


def test_each_new_dialogue_has_a_new_user():
    env = jd.AutoReset(jd.make("zodiac"))
    quit = jax.vmap(env.step, (0, None, None))
    states, _ = quit(jax.random.split(KEY, 200), env.reset(KEY)[0], 6)
    assert len(np.unique(states.inner.signs[:, 0])) == 12


def test_the_library_refuses_a_task_that_resets_itself():
    env = jd.AutoReset(jd.make("zodiac"))
    for call in (
        lambda: jd.train(small_dqn(env)),
        lambda: jd.evaluate(env, jd.rule_policy(env.env)),
        lambda: jd.AutoReset(jd.FlatObservation(env)).env.check(),
    ):
        with pytest.raises(jd.UsageError, match="for a loop of your own"):
            call()
