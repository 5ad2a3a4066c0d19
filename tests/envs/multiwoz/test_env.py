"""The rewards, scores, transcripts and corpus of `multiwoz`."""

import io
import json
import zipfile

import numpy as np
import pytest

import jaxdial as jd
from jaxdial import downloads
from tests.envs.multiwoz.convlab_probes import Probe

medium, slow = pytest.mark.medium, pytest.mark.slow
EPISODES = 6_000  # as in test_parity.py, whose simulator these share


@medium
def test_the_default_reward_is_what_its_settings_say(multiwoz):
    costs = {"success_reward": 7.0, "step_cost": 2.0, "act_cost": 0.5, "failure_cost": 3.0}
    env = multiwoz.replace(**costs, slot_error=0.1)
    got = jd.evaluate(env, Probe.named("reactive", env), EPISODES, per_episode=True)
    expected = 7 * got.strict_success - (2 + 0.5 * got.acts_per_turn) * got.turns
    assert np.allclose(
        got.reward, expected - 3 * (1 - got.complete * got.strict_success), atol=1e-3
    )
    assert (got.success > got.strict_success).any()


@medium
def test_ratios_leave_out_the_dialogues_in_which_they_are_undefined(multiwoz):
    policy = Probe.named("reactive", multiwoz)
    each, scores = (jd.evaluate(multiwoz, policy, EPISODES, per_episode=p) for p in (True, False))
    assert 0.5 < each.book_rate.isna().mean() < 0.7
    for name in ("book_rate", "inform_f1"):
        expected = each[name].mean(), each[name].sem()
        assert (scores[name], scores[f"{name}_se"]) == pytest.approx(expected, rel=1e-3)
    assert scores["acts_per_turn"] == pytest.approx(
        np.average(each.acts_per_turn, weights=each.turns)
    )
    assert "book_score" not in {*scores, *each}


@medium
def test_the_rule_policy_outearns_those_that_game_convlabs_rewards(multiwoz):
    rule = jd.evaluate(multiwoz, jd.rule_policy(multiwoz), EPISODES)
    for name in ("recite", "recite_book", "lookup"):
        other = jd.evaluate(multiwoz, Probe.named(name, multiwoz), EPISODES)
        assert other["reward"] < rule["reward"] - 10


@slow
def test_a_wrapper_keeps_the_scores_and_sees_the_rules_acts_as_bits(multiwoz):
    class Bits(jd.Wrapper):
        def reward(self, before, action, after):
            return 1.0 * action.sum()

    bare, wrapped = (
        jd.evaluate(e, jd.rule_policy(e), EPISODES) for e in (multiwoz, Bits(multiwoz))
    )
    assert wrapped["task_reward"] == pytest.approx(bare["reward"])
    assert 0.8 < wrapped["reward_per_turn"] / bare["acts_per_turn"] < 1
    assert all(wrapped[n] == bare[n] for n in ("strict_success", "book_rate", "inform_f1"))


@slow
def test_it_keeps_the_contract_and_its_teacher_succeeds(multiwoz):
    jd.testing.check_env(multiwoz.replace(slot_error=0.2))
    assert jd.evaluate(multiwoz, multiwoz.teacher(), EPISODES)["strict_success"] > 0.95


@slow
def test_a_transcript_shows_the_goal_both_sides_and_what_noise_changed(multiwoz):
    lines = jd.transcript(multiwoz.replace(slot_error=1.0), jd.rule_policy(multiwoz)).splitlines()
    kinds = [line.partition(":")[0] for line in lines]
    assert kinds[0] == "goal" and kinds.count("user") == kinds.count("system") + 1
    assert "[heard as " in lines[kinds.index("user")] and lines[-1].startswith("result: failure")


@medium
def test_the_corpus_has_peoples_acts_and_observations_like_the_simulators(multiwoz):
    data = multiwoz.corpus()
    with zipfile.ZipFile(io.BytesIO(downloads.read("multiwoz", "val.json.zip"))) as packed:
        logs = [dialogue["log"] for dialogue in json.loads(packed.read("val.json")).values()]
    spoken = [
        [name for name in turn["dialog_act"] if "general" not in name]
        for log in logs
        for turn in log[::2]
    ]
    # A few of the user's turns hold only acts that have no bit.
    assert len(data) == 1_999 and 0.95 < data.turns[: len(logs)].sum() / sum(map(bool, spoken)) <= 1
    names = multiwoz.data.user_acts
    never = [i for i, name in enumerate(names) if "general" in name or "Request-Ref" in name]
    assert not data.obs[..., [*never, 311, 312, 313, 314, 339]].any()
    openings = [i for i, name in enumerate(names) if name.endswith("Inform-none-none")]
    assert data.obs[:, 0, openings].any(1).all()
    assert np.array_equal(data.obs[0, 1, 78:287], data.actions[0, 0])

    user, system = logs[0][2:4]
    assert user["dialog_act"] == {"Hotel-Inform": [["Parking", "yes"], ["Internet", "yes"]]}
    said = np.array(multiwoz.action_names)[data.actions[0, 1]]  # No Recommend of these has rank 2.
    assert said.tolist() == ["Hotel-Recommend-Name-1", "Hotel-Recommend-Price-1"]
    wishes = {s: v for s, v in system["metadata"]["hotel"]["semi"].items() if v != "not mentioned"}
    hotels = json.loads(downloads.read("multiwoz", "db/hotel_db.json"))
    matches = sum(wishes.items() <= hotel.items() for hotel in hotels)
    assert data.obs[0, 1, 287:311].sum() == len(wishes) == 4
    assert data.obs[0, 1, 333:339].argmax() == min(matches, 5)


@slow
def test_ppo_learns_from_an_imitation_of_the_corpus(multiwoz):
    start = jd.train(jd.learner("imitation", "multiwoz", data="corpus"), budget=500)
    run = jd.train(jd.PPO(multiwoz, rule_weight=0), start=start, budget=10_000)
    assert run.metrics["strict_success"] > start.metrics["strict_success"] > 0.4
    assert run.metrics["inform_f1"] > 0.6
