"""The slot-filling tasks as a user meets them."""

import dataclasses

import jax
import numpy as np
import pytest

import jaxdial as jd
from jaxdial.cli import main
from jaxdial.envs.slot_filling.env import SlotFilling
from jaxdial.envs.slot_filling.ontology import Ontology
from jaxdial.run.programs import program_of
from jaxdial.tables import builtin
from tests.envs.slot_filling import pydial_statistics as statistics

# Repeated names, a missing cell, one constraint with one value, and no facts to ask for.
ODD = Ontology(
    entity="shop",
    columns=("title", "town", "open"),
    rows=(("a", "x", "1"), ("a", "y", "1"), ("b", "x", "1"), ("c", "y", "1"), ("d", "?", "1")),
    listed=(("title", ("a", "b", "c", "d", "e")), ("town", ("x", "y")), ("open", ("1",))),
    constraints=("open", "town"),
    name="title",
)


@pytest.mark.medium
def test_even_an_odd_domain_keeps_the_contract():
    jd.testing.check_env(SlotFilling.of(ODD, "odd").replace(masks=False))


def test_the_observation_says_which_belief_belongs_to_which_actions():
    env = jd.make("restaurant")
    obs = jax.tree.map(lambda x: x[0], statistics.reset(env, jax.random.key(0))[1].obs)
    sizes = {slot: len(values) + 2 for slot, values in env.domain.ontology.listed}
    for name, slot in zip(env.action_names, env.action_slots, strict=True):
        assert sizes.get(name.partition("_")[2]) == (None if slot is None else len(obs.slots[slot]))
    assert sum(map(len, (*obs.slots, obs.shared))) == sum(map(len, jax.tree.leaves(obs)))
    assert len(obs.names) == sizes["name"]
    counted = obs.replace(context=np.arange(len(obs.context)))
    last = 12 + len(env.domain.ontology.columns)  # The method and the discourse act come first.
    assert counted.requests.tolist() == list(range(12, last))
    assert counted.general.tolist() == [*range(12), *range(last, last + 27)]


def test_named_settings_are_leaves_and_their_parts_can_be_set():
    env = jd.make("restaurant", **{"greet": "0.25", "user": "unfriendly", "error_model": "set3"})
    assert (env.user.greet, env.user.relax) == ((0.25, 0.25), (0.2, 0.5))
    assert program_of(env) == program_of(jd.make("restaurant", masks=False))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"user": "unfrendly"}, "nearest is 'unfriendly'"),
        ({"error_model": 3}, "unknown error_model 3"),
        ({"error_rate": 15}, "above the maximum"),
        ({"user.greet": (0.1, 0.2, 0.3)}, "one number or 2"),
        ({"user.greet": (0.1, 2)}, "above the maximum"),
        ({"true_ranks": 0}, "needs a weight above zero"),
    ],
)
def test_bad_settings_are_refused(settings, cause):
    with pytest.raises(jd.UsageError, match=cause):
        jd.make("restaurant", **settings)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"constraints": ("colour",)}, "'colour' is not a column"),
        ({"constraints": ("phone",)}, "'phone' needs a list"),
        ({"rows": ()}, "at least one row"),
        ({"rows": builtin.restaurant().rows[:1]}, "no goal matches"),
        ({"columns": tuple(map(str, range(31)))}, "at most 30 slots"),
    ],
)
def test_bad_domains_are_refused(change, cause):
    with pytest.raises(jd.UsageError, match=cause):
        SlotFilling.of(dataclasses.replace(builtin.restaurant(), **change), "bad")


def test_missing_data_names_the_download(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXDIAL_DATA", str(tmp_path))
    with pytest.raises(jd.UsageError, match="jaxdial download pydial"):
        jd.make("pydial/CR/1")


def test_a_transcript_shows_the_goal_what_was_heard_and_why_it_failed():
    env = jd.make("restaurant", error_rate=0.5)
    states, _ = statistics.play(env, "rule", seed=0)
    faults = set()
    for number in range(150):
        turns = range(states.turn[-1, number] + 1)
        own = [jax.tree.map(lambda x, at=(turn, number): x[at], states) for turn in turns]
        lines = list(env.narrate(own, []))
        labels = [line.partition(":")[0] for line in lines]
        assert labels[:4] == ["goal", "system", "user", "heard"]
        assert labels.count("system") == len(own) and "belief" in labels
        assert ("fault" in labels) != own[-1].success
        faults |= {line[8:] for line in lines if line.startswith("fault")}
    assert faults >= {
        "the system repeated itself until the user left",
        "the user gave up on being understood",
        "the accepted offer breaks a constraint",
        "no offer stands accepted",
    }


@pytest.mark.medium
def test_a_grid_of_users_trains_with_the_paper_preset_and_loads_again(tmp_path):
    learner = jd.learner("dqn", "restaurant", "paper", error_rate=0.0)
    options = {"eval_episodes": 200, "test_episodes": 200, "eval_every": 1_500, "progress": False}
    grid = {"user": ["standard", "unfriendly"]}
    results = jd.sweep(learner, grid, budget=1_500, out=tmp_path, **options)
    summary = results.summary()
    assert list(summary["env.user"]) == grid["user"]
    assert summary.reward[0] > 8  # A random policy gets less than 0.
    loaded = jd.load(tmp_path)[1].policy
    jax.tree.map(np.testing.assert_array_equal, loaded.weights, results[1].policy.weights)


def test_the_command_line_shows_named_settings_by_name(capsys):
    assert main(["list", "restaurant"]) == 0
    assert ["env.user", "standard"] in [
        row.split()[:2] for row in capsys.readouterr().out.split("\n")
    ]
