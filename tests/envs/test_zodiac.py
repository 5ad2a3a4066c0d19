import functools

import jax
import pytest

import jaxdial as jd
from jaxdial.agents.policies import Script

STEPS = ("greet", "request_sign", "analyse_one", "request_partner_sign", "analyse_couple", "close")


def optimal_return(off_topic=0.2, leave=0.02, limit=20):
    """Dynamic programming over every action, from the task's description alone."""

    @functools.cache
    def value(turn, stage, leaving):
        if turn == limit:
            return 0.0
        return max(action_value(turn, stage, leaving, action) for action in (*STEPS, "quit"))

    def action_value(turn, stage, leaving, action):
        right = action == ("quit" if leaving else STEPS[stage])
        reward = -10 if not right else 40 if action == "close" else -1
        if action in ("close", "quit"):
            return reward
        if leaving:
            return reward + value(turn + 1, stage, True)
        advance = 0 if not right else 1 - off_topic if action.startswith("request") else 1
        stays = (1 - advance) * value(turn + 1, stage, False)
        if advance:
            stays += advance * value(turn + 1, stage + 1, False)
        return reward + leave * value(turn + 1, stage, True) + (1 - leave) * stays

    return value(0, 0, False)


@pytest.mark.parametrize("masks", [False, True])
def test_contract(masks):
    jd.testing.check_env(jd.make("zodiac", masks=masks, leave_rate=0.1))


@pytest.mark.parametrize(("off_topic", "leave"), [(0.2, 0.02), (0, 0), (0.5, 0.2), (0.9, 0)])
def test_the_rule_policy_earns_the_optimal_return(off_topic, leave):
    env = jd.make("zodiac", off_topic_rate=off_topic, leave_rate=leave)
    score = jd.evaluate(env, jd.rule_policy(env), episodes=200_000)
    assert abs(score["reward"] - optimal_return(off_topic, leave)) <= 4 * score["reward_se"]
    assert score["mistakes"] == 0


def test_default_dqn_is_within_one_percent_of_optimal_on_ten_seeds():
    env = jd.make("zodiac")
    for run in jd.sweep(jd.DQN(env), seeds=10, progress=False):
        score = jd.evaluate(env, run.policy, episodes=200_000)
        assert score["reward"] - 3 * score["reward_se"] >= 0.99 * optimal_return(), run


@pytest.mark.parametrize(
    ("settings", "script", "reward", "turns", "success"),
    [
        ({}, STEPS, 35, 6, 1),
        ({}, ("analyse_couple", *STEPS), 25, 7, 1),
        ({}, ("greet", "close"), -11, 2, 0),
        ({}, ("quit",), -10, 1, 0),
        ({}, ("greet",), -191, 20, 0),
        ({"leave_rate": 1}, ("greet", "quit"), -2, 2, 0),
        ({"leave_rate": 1}, ("greet", "request_sign", "quit"), -12, 3, 0),
        ({"off_topic_rate": 1}, ("greet", "request_sign"), -20, 20, 0),
    ],
)
def test_worked_dialogues(settings, script, reward, turns, success):
    env = jd.make("zodiac", **{"off_topic_rate": 0, "leave_rate": 0, **settings})
    padded = Script.of(env, [*script, *script[-1:] * (8 - len(script))])
    score = jd.evaluate(env, padded, episodes=10)
    assert (score["reward"], score["turns"], score["success"]) == (reward, turns, success)


def test_the_mask_follows_the_preconditions():
    env, key = jd.make("zodiac", masks=True, off_topic_rate=0, leave_rate=0), jax.random.key(0)
    state, timestep = env.reset(key)
    masked = []
    for step in STEPS:
        pairs = zip(env.action_names, timestep.action_mask, strict=True)
        masked.append([name for name, legal in pairs if not legal])
        state, timestep = env.step(key, state, env.action_names.index(step))
    waiting = ["analyse_one", "analyse_couple", "close", "quit"]
    assert masked == [waiting, waiting, waiting[1:], waiting[1:], waiting[2:], waiting[3:]]
    assert jd.make("zodiac").reset(key)[1].action_mask.all()


def test_a_subclass_never_runs_the_trace_of_another():
    """As when a notebook's cell is run again. Tracing shows it, so nothing is compiled."""
    env, key = jd.make("zodiac"), jax.random.key(0)
    for number in range(200):

        class Again(type(env)):
            def _timestep(self, state, reward, size=number):
                return jax.numpy.zeros(size)

        assert jax.eval_shape(Again().reset, key)[1].shape == (number,)


def test_a_step_takes_one_action_and_does_not_broadcast_a_batch():
    env, key = jd.make("zodiac"), jax.random.key(0)
    with pytest.raises(AssertionError, match="shape"):
        env.step(key, env.reset(key)[0], jax.numpy.zeros(1, int))
