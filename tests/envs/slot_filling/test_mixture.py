"""Several domains as one task, and a policy that moves between domains."""

import json

import jax
import numpy as np
import pytest

import jaxdial as jd
from jaxdial.cli import main
from jaxdial.nets.nodes import nodes as nodes_of

BOTH = "pydial/CR/1+restaurant"


@pytest.fixture
def mixture(needs_data):
    needs_data("pydial")
    return jd.make(BOTH)


def test_each_tasks_actions_keep_their_verbs_and_slots(mixture):
    for part in mixture.parts:
        places = mixture.places(part).tolist()
        assert [mixture.action_slots[place] for place in places] == list(part.action_slots)
        for place, name in zip(places, part.action_names, strict=True):
            assert name.startswith(mixture.action_names[place].partition("_slot")[0])


def test_portable_inputs_have_one_size_in_every_domain_and_the_papers_do_not(needs_data):
    needs_data("pydial")

    def sizes(domain, portable):
        def first(key):
            return nodes_of(jd.make(f"pydial/{domain}/3").reset(key)[1].obs, 20, portable)

        nodes = jax.eval_shape(first, jax.random.key(0))
        return nodes.slots.shape[1], len(nodes.rest)

    domains = ("CR", "SFR", "LAP")
    assert [sizes(domain, False) for domain in domains] == [(22, 163), (22, 392), (22, 185)]
    assert len({sizes(domain, True) for domain in domains}) == 1


@pytest.mark.slow
def test_it_keeps_the_contract_and_scores_the_mean_of_its_tasks(mixture):
    jd.testing.check_env(mixture)
    # The teacher's rewards on each task alone are 14.09 and 10.31.
    score = jd.evaluate(mixture, jd.rule_policy(mixture), 10_000)
    assert score["reward"] == pytest.approx((14.09 + 10.31) / 2, abs=4 * score["reward_se"])


@pytest.mark.slow
def test_a_policy_from_other_domains_plays_laptops_and_starts_training_there(
    mixture, tmp_path, capsys
):
    def row(*arguments):
        assert main([*map(str, arguments), "--json"]) == 0
        return json.loads(capsys.readouterr().out)[0]

    row("train", BOTH, "--learner", "gnn", "--budget", 1000, "--out", tmp_path / "source")
    moved = row("eval", "pydial/LAP/1", "--policy", tmp_path / "source", "--episodes", 500)
    assert moved["success"] > 0.7  # A random policy has less than 0.4.

    source = jd.load(tmp_path / "source")
    frozen = jd.learner("gnn", "pydial/LAP/1", learning_rate=0.0)
    run = jd.train(frozen, budget=10, start=source, test_episodes=1000, progress=False)
    jax.tree.map(np.testing.assert_array_equal, run.policy.weights, source[0].policy.weights)
    with pytest.raises(jd.UsageError, match="do not fit"):
        jd.train(jd.learner("gnn", "pydial/LAP/1", "paper"), start=source)
