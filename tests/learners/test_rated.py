"""Ratings move a policy the way that they point, from Python and from the command line."""

import io
import json

import jax
import numpy as np
import pytest
from toys import QUICK

import jaxdial as jd
from jaxdial.agents.policies import Script
from jaxdial.chat import ratings
from jaxdial.cli import main
from tests.chat import raters

ENV = jd.make("zodiac")
LINES = ("hi", "dog", "ok", "pig", "ok")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("zodiac")
    learner = jd.Imitation(ENV, jd.MLP((32,)), learning_rate=0.01, capacity=1_000)
    return folder, jd.train(learner, budget=100, out=folder, **QUICK)


def talk(policy, lines=LINES):
    agent = jd.Agent(ENV, policy)
    for line in lines:
        if not agent.is_over:
            agent.respond(line)
    return agent


def actions(policy, lines=LINES):
    return [turn.action for turn in talk(policy, lines).turns]


def test_the_policy_takes_up_what_is_praised_and_drops_what_is_blamed(trained, tmp_path):
    _, run = trained
    usual = actions(run.policy)
    assert usual == list(ENV.action_names[:6])
    # Some people want to be asked before they are greeted, which the simulator punishes.
    abrupt = Script.of(ENV, ["request_sign", *usual])
    outcomes = {}
    for likes_greeting in (True, False):
        file = tmp_path / f"{likes_greeting}.jsonl"
        for _ in range(20):
            talk(run.policy).rate(file, likes_greeting)
            talk(abrupt, ("hi", *LINES)).rate(file, not likes_greeting)
        learner = jd.Rated.of(run.learner, file)
        outcomes[likes_greeting] = jd.train(learner, start=run, **QUICK).policy
    assert actions(outcomes[True]) == usual
    assert actions(outcomes[False])[0] == "request_sign"


@pytest.mark.slow
def test_a_disliked_question_is_dropped_in_dialogues_that_nobody_rated(tmp_path):
    env, file = jd.make("restaurant"), tmp_path / "rated.jsonl"
    run = jd.train(jd.DQN(env), **QUICK)
    raters.collect(env, run.policy, list(raters.RATERS.values())[1], 50, file)
    after = jd.train(jd.Rated.of(run.learner, file), start=run, **QUICK)
    before, now = (raters.measured(env, each.policy) for each in (run, after))
    assert before["asks"] > 0.3 > 0.1 > now["asks"]
    assert now["approved"] > before["approved"] + 0.2


def test_blame_finds_the_action_that_spoils_and_none_in_chance_ratings():
    random = np.random.default_rng(0)
    used = random.random((60, 12)) < 0.4
    dislike = ratings.action_dislike(used, 1.0 - used[:, 7])
    assert dislike[7] > 2
    assert np.delete(dislike, 7).max() == 0
    chance = [
        ratings.action_dislike(used, 1.0 * (random.random(60) < 0.7)).max() for _ in range(20)
    ]
    assert np.mean(chance) < 0.1
    assert ratings.blame_shares(dislike[[0, 7]]).round(1).tolist() == [0, 1]


def test_chat_saves_ratings_and_train_reads_them(trained, tmp_path, monkeypatch, capsys):
    (folder, run), file = trained, tmp_path / "new" / "rated.jsonl"
    typed = [*LINES, "what?", "Yes", "hi", "bye", "n", "hi", "start over", "hello", "我属龙"]
    monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(typed)))
    assert main(["chat", "zodiac", "--policy", str(folder), "--save", str(file)]) == 0
    assert "The dog and the pig" in capsys.readouterr().out
    saved = [json.loads(line) for line in file.read_text("utf-8").splitlines()]
    assert [dialogue["success"] for dialogue in saved] == [True, False, None, None]
    assert saved[3]["turns"][-1]["line"] == "我属龙"

    command = f"train zodiac --start {folder} --rated {file} --budget 20 --out {tmp_path}/b --json"
    assert main(command.split()) == 0
    assert "2 rated dialogues" in capsys.readouterr().err
    expected = jd.train(jd.Rated.of(run.learner, file), budget=20, start=run, **QUICK)
    file.unlink()
    weights = (jax.tree.leaves(each.policy) for each in (jd.load(tmp_path / "b")[0], expected, run))
    assert all(
        (ours == same).all() and (ours != old).any()
        for ours, same, old in zip(*weights, strict=True)
    )


def test_chat_and_train_refuse_what_does_not_fit(trained, tmp_path, capsys):
    (folder, run), table = trained, tmp_path / "hotels.csv"
    table.write_text("name,area\n")
    for command, message in (
        (f"chat zodiac --policy rule --save {table}", "not a file of rated dialogues"),
        (f"chat restaurant --policy {folder}", "trained on zodiac, not restaurant"),
        ("chat spelling --policy rule", "no rule policy"),
        ("chat zodiac --policy rules", "the nearest is 'rule'"),
        (f"train zodiac --rated {table}", "needs --start"),
        (f"train zodiac --rated {table} --start {folder}", "line 1: expected a whole dialogue"),
    ):
        assert main(command.split()) == 2
        assert message in capsys.readouterr().err
    assert table.read_text() == "name,area\n"
    talk(run.policy).rate(tmp_path / "rated.jsonl", True)
    with pytest.raises(jd.UsageError, match="give its run as start"):
        jd.train(jd.Rated.of(run.learner, tmp_path / "rated.jsonl"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("}\n", "}\r\n\r\n", None),
        ('{"task"', '\ufeff{"task"', None),
        ("}\n", "}", None),
        ("true", '"yes"', "line 1: success must be true, false or null"),
        ('"greet", "line"', '"great", "line"', "line 1: unknown action 'great'"),
        ('"dog"]], "confidence": 1.0}]', '"cat"]], "confidence": 1.0}]', "unknown sign 'cat'"),
        ('"heard"', '"herd"', "line 1: a turn needs"),
        ("]}\n", "", "not a file of rated dialogues"),
    ],
)
def test_an_edited_file_reads_the_same_or_says_why_not(old, new, message, tmp_path):
    agent, file = talk(jd.rule_policy(ENV)), tmp_path / "rated.jsonl"
    agent.rate(file, True)
    text = file.read_text("utf-8")
    assert old in text
    file.write_bytes(text.replace(old, new).encode())
    if message is None:
        agent.rate(file, False)
        found = ratings.read(file, ENV)
        assert found.decisions.success[: found.count].tolist() == [True] * 6 + [False] * 6
    else:
        with pytest.raises(jd.UsageError, match=message):
            agent.rate(file, False) if "not a file" in message else ratings.read(file, ENV)


def test_ratings_are_not_saved_to_a_url(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env = jd.make("zodiac")
    with pytest.raises(jd.UsageError, match="is a URL"):
        jd.Agent(env, jd.rule_policy(env)).rate("gs://bucket/rated.jsonl", True)
    assert not list(tmp_path.iterdir())
