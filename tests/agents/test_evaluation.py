import jax
import numpy as np
import pandas as pd
import pytest
from flax import struct
from hypothesis import given
from hypothesis import strategies as st
from toys import Corridor

import jaxdial as jd
from jaxdial.agents import dialogues

ENV = jd.make("zodiac", leave_rate=0.1)


@pytest.mark.parametrize("num_envs", [1, 7, 100])
def test_a_refilled_batch_plays_the_same_dialogues_as_a_whole_one(num_envs):
    key, policy = jax.random.key(3), jd.random_policy(ENV)
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, np.arange(50))
    history, _ = dialogues.record(ENV, policy, keys)
    for name, values in dialogues.play(ENV, policy, key, 50, num_envs).items():
        np.testing.assert_array_equal(values, history.outcome()[name][:, -1])


def test_scores_match_exact_values():
    # A random walker stops at once, after one step or after two, or else wins 4.
    score = jd.evaluate(Corridor(), jd.random_policy(Corridor()), episodes=40_000)
    exact = {"success": 1 / 8, "reward": 11 / 8, "turns": 7 / 4, "reward_per_turn": 11 / 14}
    for name, value in exact.items():
        assert abs(score[name] - value) < 4 * score[f"{name}_se"] < 0.03


def test_standard_errors_match_the_spread_over_seeds():
    scores = pd.DataFrame(jd.evaluate(ENV, jd.rule_policy(ENV), 200, seed) for seed in range(400))
    for name in ("success", "reward", "turns", "reward_per_turn"):
        assert scores[f"{name}_se"].mean() == pytest.approx(scores[name].std(), rel=0.12)


def test_more_episodes_extend_the_same_table():
    short, long = (jd.evaluate(ENV, jd.rule_policy(ENV), n, per_episode=True) for n in (20, 200))
    pd.testing.assert_frame_equal(short, long[:20])
    assert long.reward.mean() == pytest.approx(jd.evaluate(ENV, jd.rule_policy(ENV), 200)["reward"])


@given(st.integers(0, 2**32 - 1), st.integers(0, 19))
def test_a_transcript_is_that_row_of_the_table_and_goals_are_paired(seed, episode):
    policies = jd.rule_policy(ENV), jd.random_policy(ENV)
    texts = [jd.transcript(ENV, policy, seed, episode).splitlines() for policy in policies]
    assert texts[0][0] == texts[1][0]
    for policy, lines in zip(policies, texts, strict=True):
        row = jd.evaluate(ENV, policy, 20, seed, per_episode=True).loc[episode]
        assert lines[-1].endswith(f"reward {row.reward:g}, {row.turns:g} turns")
        assert sum(line.startswith("system:") for line in lines) == row.turns


def test_an_environment_without_extras_gets_a_plain_transcript_and_a_clear_error():
    assert jd.transcript(Corridor(), jd.random_policy(Corridor())).startswith("system: ")
    with pytest.raises(jd.UsageError, match="Corridor has no rule policy"):
        jd.rule_policy(Corridor())


def test_policies_with_like_fields_never_get_one_anothers_scores():
    def always(action):
        class Always(struct.PyTreeNode):
            def init(self, timestep):
                return None

            def act(self, key, carry, timestep):
                return None, jax.numpy.int32(action)

        return Always()

    rewards = [jd.evaluate(Corridor(), always(n % 3), episodes=1)["reward"] for n in range(24)]
    assert rewards == [4, 1, 5] * 8
