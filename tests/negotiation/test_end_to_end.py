"""BADP at its smallest: it trains, is saved and loaded, plans and chats."""

import json
import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxdial as jd


def journey(folder):
    sizes = {"search.width": 3, "simulations": 4, "max_utterances": 4, "max_words": 8}
    rounds = {"dialogues_per_update": 4, "dialogues_per_round": 4, "fit_updates": 3}
    net = jd.NegotiatorRNN(8, 8, 8)
    learner = jd.learner(
        "badp", "negotiation", net=net, pretraining_updates=0, longest=24, **sizes, **rounds
    )
    trained = jd.train(learner, budget=4, eval_episodes=8, test_episodes=8, out=folder)
    (loaded,) = jd.load(folder)
    jax.tree.map(np.testing.assert_array_equal, loaded.policy.weights, trained.policy.weights)

    planner = jd.planner("badp", loaded.policy, goals="true", simulations=4, width=3)
    chat = jd.Bargain(learner.env, planner, seed=1)
    lines = [chat.opening]
    while not chat.is_over:
        lines.append(chat.reply("nothing" if "What do you take" in lines[-1] else "deal"))
    return {
        "weights": {
            part: [leaf.tolist() for leaf in jax.tree.leaves(weights)]
            for part, weights in loaded.policy.weights.items()
        },
        "types": sorted({str(leaf.dtype) for leaf in jax.tree.leaves(loaded.policy.weights)}),
        "corpus": loaded.description["env.corpus"],
        "perplexity": loaded.metrics["perplexity"],
        "chat": lines,
        "belief": np.exp(chat.carry.log_belief).max().item(),
    }


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    return journey(tmp_path_factory.mktemp("badp"))


@pytest.mark.medium
def test_badp_trains_is_loaded_and_plans(usual):
    assert usual["weights"]["actor"] != usual["weights"]["likelihood"]
    assert usual["types"] == ["float32"] and usual["belief"] == 1
    assert "Points: " in usual["chat"][-1]


@pytest.mark.slow
def test_it_is_the_same_with_64_bits_and_other_keys(usual, tmp_path):
    modes = {"JAX_ENABLE_X64": "1", "JAX_DEFAULT_PRNG_IMPL": "rbg"}
    command = [sys.executable, __file__, tmp_path]
    assert json.loads(subprocess.check_output(command, env=os.environ | modes)) == usual


if __name__ == "__main__":
    print(json.dumps(journey(sys.argv[1])))
