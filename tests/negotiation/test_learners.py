import dataclasses
import io
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdial as jd
from jaxdial.cli import main
from jaxdial.negotiation import evaluation
from jaxdial.storage.description import describe


@pytest.mark.parametrize("preset", ["tuned", "paper"])
@pytest.mark.parametrize("name", ["likelihood", "reinforce", "badp"])
def test_python_builds_what_the_command_line_does(name, preset):
    kind = {"likelihood": jd.Likelihood, "reinforce": jd.Reinforce, "badp": jd.BADP}[name]
    plain, named = kind(jd.make("negotiation")), jd.learner(name, "negotiation", preset)
    is_same = describe(plain) == describe(named)
    assert type(plain) is type(named) and is_same == (preset == "tuned")


@pytest.mark.parametrize("preset", ["tuned", "paper"])
@pytest.mark.parametrize("name", ["reinforce", "badp"])
def test_pretraining_follows_the_same_preset_of_likelihood(name, preset):
    settings = {"partner_temperature": 0.7, "net.selector": 24}
    (stage,) = jd.learner(name, "negotiation", preset, **settings).stages(started=False)
    alone = jd.learner("likelihood", "negotiation", preset, **settings)
    assert describe(stage.learner) == describe(alone)
    assert stage.budget == alone.default_budget
    assert (stage.learner.optimizer, stage.budget) == {
        "tuned": ("muon", 600),
        "paper": ("rmsprop", 30 * 7_200 // 16),
    }[preset]


@pytest.mark.parametrize("kind", [jd.Likelihood, jd.Reinforce, jd.BADP])
def test_a_start_must_have_our_words_and_network(kind, env, babbler):
    learner = kind(env, net=jd.NegotiatorRNN(8, 12, 8, dropout=0.3))
    assert learner.adopt(babbler) is babbler.weights
    *first, a, b = env.vocabulary.tokens
    swapped = dataclasses.replace(env.vocabulary, tokens=(*first, b, a))

    class Other(jd.NegotiatorRNN):
        pass

    for policy, cause in [
        (babbler.replace(vocabulary=swapped), "another corpus"),
        (babbler.replace(net=babbler.net.clone(hidden=16)), "hidden=16, not 12"),
        (babbler.replace(net=Other(8, 12, 8)), "class=Other"),
        (jd.rule_policy(jd.make("zodiac")), "must be a negotiation's run"),
    ]:
        with pytest.raises(jd.UsageError, match=cause):
            learner.adopt(policy)


def test_defaults_follow_the_corpus_and_not_its_name(env):
    tokens = (*env.vocabulary.tokens, *(f"word{number}" for number in range(100)))
    vocabulary = dataclasses.replace(env.vocabulary, tokens=tokens)
    small = jd.BADP(env.replace(task="mine"))
    large = jd.BADP(env.replace(corpus=env.corpus.replace(vocabulary=vocabulary)))
    assert (small.net.hidden, small.pretraining_updates, small.default_budget) == (64, 600, 900)
    assert (large.net.hidden, large.pretraining_updates, large.default_budget) == (
        128,
        2500,
        12_000,
    )


def test_a_planner_takes_a_person_to_be_less_predictable(env, babbler):
    def assumed(settings, meets_person):
        return env.player(
            babbler, settings, "badp", meets_person=meets_person
        ).planning.assumed_temperature

    assert (assumed({}, False), assumed({}, True)) == (0.5, 1.0)
    assert assumed({"assumed_temperature": 0.7}, True) == 0.7


def test_bad_settings_are_refused_by_name(babbler):
    with pytest.raises(jd.UsageError, match="multiple of dialogues_per_update"):
        jd.learner("badp", "negotiation", dialogues_per_round=150)
    with pytest.raises(jd.UsageError, match="expected a game"):
        jd.BADP(jd.make("zodiac"))
    with pytest.raises(jd.UsageError, match="nothing from a budget under 300 dialogues"):
        jd.train(jd.learner("badp", "negotiation"), budget=200)


@pytest.mark.medium
def test_reinforce_scores_words_by_the_distribution_that_drew_them(env, babbler):
    """Under that distribution alone is the expected gradient of a log-probability zero."""
    learner, actor = jd.Reinforce(env, net=babbler.net), babbler.weights["actor"]

    @jax.jit
    def gradients(key):
        batch, _ = evaluation.record(env, babbler, jax.random.split(key, 2_000), 48)

        def of_bias(weights):
            return jax.grad(learner.game_loss)(weights, batch, jnp.ones(2_000))["params"][
                "word_bias"
            ]

        other = {"params": actor["params"] | {"word_bias": 0.8 * actor["params"]["word_bias"]}}
        return jax.vmap(of_bias)(jax.tree.map(lambda *x: jnp.stack(x), actor, other))

    own, other = np.abs(gradients(jax.random.key(0))).max(1)
    assert own < 0.12 < 0.3 < other


@pytest.mark.medium
def test_a_fit_learns_our_words_and_not_the_partners(env, babbler):
    learner = jd.BADP(
        env, net=babbler.net, fit_updates=60, learning_rate=0.03, mixing=0.0, batch_size=8
    )
    games = env.corpus.train[:8].cut(32)
    own = games.is_own & games.mask
    # The partner's words are replaced by one that we do not say.
    rare = env.vocabulary.tokens.index("hello")
    games = games.replace(words=jnp.where(games.words == rare, rare + 1, games.words))
    games = games.replace(words=jnp.where(~games.is_own & (games.words > 1), rare, games.words))

    @jax.jit
    def nlls():
        before = babbler.weights["actor"]
        after = learner.fit(jax.random.key(0), before, games)
        generators = [babbler.net.models(weights)[0] for weights in (before, after)]
        return [
            evaluation.nll(g, games, part).sum()
            for g in generators
            for part in (own, games.words == rare)
        ]

    own_before, theirs_before, own_after, theirs_after = nlls()
    assert own_after < own_before / 2 and theirs_after > theirs_before


@pytest.mark.slow
def test_the_built_in_task_from_the_command_line(tmp_path, capsys, monkeypatch):
    def rows(*arguments):
        assert main([*map(str, arguments), "--json"]) == 0
        return json.loads(capsys.readouterr().out)[0]

    first, improved = tmp_path / "first", tmp_path / "improved"
    plain = rows("train", "negotiation", "--out", first)
    assert plain["perplexity"] < 2 and plain["agreed"] > 0.8
    planned = rows(
        "eval",
        "negotiation",
        "--policy",
        first,
        "--planner",
        "badp",
        "--episodes",
        128,
        "--partner",
        first,
        "--set",
        "simulations=100",
    )
    assert planned["score"] > plain["score"] + 1 and planned["planning.search.simulations"] == 100
    for name, out in [("reinforce", tmp_path / "reinforce"), ("badp", improved)]:
        trained = rows("train", "negotiation", "--learner", name, "--start", first, "--out", out)
        assert trained["score"] > plain["score"] + 0.5
        again = rows("eval", "negotiation", "--policy", out)
        assert again["score"] == pytest.approx(trained["score"], abs=0.15)

    monkeypatch.setattr("sys.stdin", io.StringIO("i want the hats\n/done\nnothing\nnothing\n"))
    main(["chat", "negotiation", "--policy", str(improved), "--planner", "badp"])
    assert "You chose nothing" in capsys.readouterr().out
    assert main(["report", str(improved)]) == 0


@pytest.mark.slow
def test_the_likelihood_model_is_as_good_as_the_original(needs_data):
    needs_data("dealornodeal")
    metrics = jd.train(jd.Likelihood(jd.make("dealornodeal")), eval_every=10**6).metrics
    assert metrics["perplexity"] <= 5.5 and metrics["agreed"] >= 0.85 and 5 < metrics["score"] < 5.8


def test_a_planner_refuses_a_setting_that_it_would_not_use(babbler):
    assert jd.planner("badp", babbler, "paper", goals="own").planning.goals == "own"
    with pytest.raises(jd.UsageError, match="goodwill has no effect with goals=own"):
        jd.planner("rollouts", babbler, goodwill=0.5)
    with pytest.raises(jd.UsageError, match="goodwill has no effect with goals=own"):
        jd.learner("badp", "negotiation", goals="own", goodwill=0.5)


@pytest.mark.medium
def test_the_games_of_a_group_share_their_scenario_and_differ_in_our_words(env, babbler):
    learner = jd.Reinforce(env, net=babbler.net, baseline="group", dialogues_per_update=24)
    batch, scores = jax.device_get(jax.jit(learner.games)(jax.random.key(0), babbler))
    scenarios = np.hstack([batch.counts, batch.values, batch.opens[:, None]]).reshape(6, 4, -1)
    assert (scenarios == scenarios[:, :1]).all() and len(np.unique(scenarios[:, 0], axis=0)) > 3
    assert len(np.unique(batch.words, axis=0)) > 12 and scores.shape == (24,)
