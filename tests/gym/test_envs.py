import pickle
import subprocess
import sys
import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from toys import Corridor

import jaxdial as jd
from jaxdial.agents.policies import Script
from jaxdial.gym import DialogueEnv, DialogueVectorEnv
from tests.learners.test_bits import Order

ID = "jaxdial.gym:jaxdial/Dialogue-v0"
STEPS = ("greet", "request_sign", "analyse_one", "request_partner_sign", "analyse_couple", "close")


@pytest.mark.parametrize(
    "task", ["zodiac", *(pytest.param(t, marks=pytest.mark.slow) for t in ("restaurant", "movie"))]
)
def test_gymnasiums_checker_has_no_complaint(task, needs_data):
    if task == "movie":
        needs_data("movie")
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        check_env(gymnasium.make(ID, task=task).unwrapped)


def test_single_and_vector_dialogues_are_those_of_evaluate():
    task = jd.make("zodiac", leave_rate=0.1)
    script = Script.of(task, STEPS)
    expected = jd.evaluate(task, script, episodes=12, seed=7, per_episode=True)
    assert expected.reward.nunique() > 3

    env, found = DialogueEnv("zodiac", "ansi", leave_rate=0.1), []
    for episode in range(12):
        env.reset(seed=None if episode else 7)
        steps = [env.step(action) for action in range(6)]
        assert steps[-1][2]
        found.append((sum(step[1] for step in steps), steps[-1][4]["is_success"]))
    assert found == list(zip(expected.reward, expected.success, strict=True))
    assert env.render() == jd.transcript(task, script, 7, 11).rpartition("\n")[0]

    envs = gymnasium.make_vec(ID, 4, task=task)
    envs = gymnasium.wrappers.vector.RecordEpisodeStatistics(envs)
    envs.reset(seed=7)
    for action in [*range(6), 0] * 3:  # The seventh step begins the next dialogues.
        obs, *_ = envs.step(np.full(4, action))
        assert obs in envs.observation_space
    assert list(envs.return_queue) == expected.reward.tolist()


def test_dialogues_end_and_begin_on_their_own_and_truncation_is_kept_apart():
    envs = DialogueVectorEnv(Corridor(endless=True), 2)
    envs.reset(seed=0)
    steps = [envs.step(actions) for actions in ([0, 1], [0, 2], [0, 0], [2, 1])]
    rewards, terminated, truncated = (np.array([s[part] for s in steps]).T for part in (1, 2, 3))
    assert rewards.tolist() == [[1, 1, 1, 0], [1, 0, 1, 1]]
    assert terminated.tolist() == [[0, 0, 0, 0], [1, 0, 0, 1]]
    assert truncated.tolist() == [[0, 0, 1, 0], [0, 0, 0, 0]]
    assert envs.action_masks().tolist() == [[True, True, False]] * 2


def test_masks_follow_the_dialogue_and_suit_sampling():
    env = DialogueEnv("zodiac", masks=True, off_topic_rate=0, leave_rate=0)
    _, info = env.reset(seed=0)
    assert {env.action_space.sample(info["action_mask"]) for _ in range(60)} == {0, 1, 3}
    env.step(0), env.step(1)
    assert np.flatnonzero(env.action_masks()).tolist() == [0, 1, 2, 3]


def test_sets_of_bits_in_a_wrapper_play_the_dialogues_of_evaluate():
    class Taxed(jd.Wrapper):
        def reward(self, before, action, after):
            return after.reward - 0.25 * action.sum()

    task = Taxed(Order())
    expected = jd.evaluate(task, task.rule_policy(), 3, seed=1, per_episode=True)
    assert expected.task_reward.tolist() == [6] * 3 and expected.reward.nunique() > 1
    envs = DialogueVectorEnv(task, 3)
    assert envs.single_action_space == gymnasium.spaces.MultiBinary(4)
    (obs, info), total = envs.reset(seed=1), 0
    for _ in range(2):
        obs, reward, _, _, info = envs.step(obs * info["action_mask"])
        total += reward
    assert total.tolist() == expected.reward.tolist() and info["task_reward"].tolist() == [6] * 3

    env = DialogueEnv(task, "ansi")
    env.reset(seed=1), env.step([1, 0, 1, 0])
    assert env.render() == "system: tea, sugar"
    assert env.action_masks().tolist() == [True] * 7 + [False]
    for action in (1, [0, 2, 0, 0], [0, 1], "tea"):
        with pytest.raises(jd.UsageError, match="an action, 4 bits"):
            env.step(action)


def test_bad_input_is_refused():
    env, envs = DialogueEnv("zodiac"), DialogueVectorEnv("zodiac", 4)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)
    env.reset(), envs.reset()
    for step, action in ((env.step, 7), (env.step, -1), (env.step, 0.5), (envs.step, [0, 1])):
        with pytest.raises(jd.UsageError, match="from 0 to 6"):
            step(action)
    for task in ("spelling", "negotiation"):
        with pytest.raises(jd.UsageError, match=f"with numbered actions, .* not {task}"):
            DialogueEnv(task)


def test_a_pickled_environment_goes_on_where_it_was():
    single = gymnasium.make(ID, task="zodiac", render_mode="ansi")
    many = gymnasium.make_vec(ID, 3, task="zodiac", render_mode=None)
    for env, greet in ((single, 0), (many, np.zeros(3, int))):
        env.reset(seed=4), env.step(greet)
        copy = pickle.loads(pickle.dumps(env))
        np.testing.assert_equal(copy.step(greet + 1), env.step(greet + 1))
        assert env is many or copy.render() == env.render()


ASYNC = f"""
import gymnasium, numpy as np
seen = []
for mode in ("sync", "async"):  # The first leaves JAX's threads running, as a user's code may.
    envs = gymnasium.make_vec({ID!r}, 2, vectorization_mode=mode, task="zodiac", masks=True)
    steps = [envs.reset(seed=3), *(envs.step(np.full(2, action)) for action in range(7))]
    seen.append([steps, envs.call("action_masks")])
    envs.close()
np.testing.assert_equal(*seen)
"""


@pytest.mark.medium
def test_async_workers_play_what_sync_ones_do():
    subprocess.run([sys.executable, "-c", ASYNC], check=True, timeout=200)
