"""An agent behaves as the policy does in the simulator."""

import io
import itertools

import chex
import jax
import pytest
from toys import QUICK

import jaxdial as jd
from jaxdial.agents.policies import Script
from jaxdial.chat import ratings
from jaxdial.cli import main
from jaxdial.envs.slot_filling import act_text
from jaxdial.envs.speech import Act
from tests.chat.raters import simulated


def graph_policy(env):
    learner = jd.DQN(env, net=jd.GNN(), capacity=1)
    return learner.policy(jax.jit(learner.init)(jax.random.key(0)))


@pytest.mark.parametrize(
    ("task", "make_policy", "error_rate"),
    [
        ("restaurant", jd.random_policy, 0.3),
        ("restaurant", jd.random_policy, 0.0),
        pytest.param("restaurant", jd.rule_policy, 0.3, marks=pytest.mark.slow),
        pytest.param("pydial/SFR/6", graph_policy, 0.3, marks=pytest.mark.slow),
    ],
)
def test_given_the_simulators_hypotheses_it_believes_and_says_the_same(
    task, make_policy, error_rate, needs_data, tmp_path
):
    if task != "restaurant":
        needs_data("pydial")
    env = jd.make(task, error_rate=error_rate, masks=False)
    policy, ontology = make_policy(env), env.domain.ontology
    agent, seen, kinds = jd.Agent(env, policy, seed=3), [], set()
    for episode in range(12):
        agent.reset(episode)
        turns = list(simulated(env, policy, 3, episode))
        for (_, timestep, nbest), (after, *_) in itertools.pairwise(turns):
            turn = agent.respond(nbest)
            chex.assert_trees_all_close(agent.timestep.obs, timestep.obs, atol=1e-6)
            assert (agent.timestep.action_mask == timestep.action_mask).all()
            if turn.action is None:  # The user has left.
                break
            assert turn.act == act_text.from_system(ontology, after.system)
            assert turn.text[-1] in ".?!"
            seen.append(timestep.obs)
            kinds.add(turn.act.kind)
        agent.rate(tmp_path / "rated.jsonl", True)
    assert len(seen) > 40
    assert kinds >= {"request", "confirm", "offer"}

    # Read back, the file gives what the policy saw.
    found = ratings.read(tmp_path / "rated.jsonl", env)
    assert found.count == len(seen)
    for place, obs in enumerate(seen if make_policy is not jd.rule_policy else ()):
        replayed = jax.tree.map(lambda x, place=place: x[place], found.decisions.obs)
        chex.assert_trees_all_close(replayed, obs, atol=1e-6)


def test_plain_words_lead_to_a_suitable_restaurant_and_its_own_facts():
    env = jd.make("restaurant")
    agent = jd.Agent(env, jd.rule_policy(env))
    rows = {row[0]: row for row in env.domain.ontology.rows}
    assert agent.respond("I'd like cheap itallian").act == Act("confirm", {"food": "italian"})
    assert agent.respond("no").act == Act("request", "food")
    assert agent.respond("French").action == "request_area"
    assert agent.reply("on the moon").startswith("Sorry, I did not catch that. Which area")
    agent.respond("anywhere")
    name = dict(agent.respond("yes").act.items)["name"]
    assert rows[name][2:5] == ("french", "cheap", "yes")
    assert agent.beliefs["area"] == ("dontcare", 1.0)
    assert rows[name][5] in agent.reply("where is it?")
    other = dict(agent.respond("anything else?").act.items)["name"]
    assert other != name
    assert rows[other][6] in agent.reply("phone number pls")
    assert (agent.reply("thanks, bye"), agent.is_over) == ("Goodbye!", True)
    with pytest.raises(jd.UsageError, match="is over"):
        agent.respond("hello?")
    agent.reset()
    agent.respond("thai")
    assert (agent.reply("start over"), agent.beliefs) == (agent.opening, {})


@pytest.mark.parametrize(
    ("said", "message"),
    [
        ([Act("inform", {"food": "thai"}), Act("inform", {"area": "centre"})], "add up to 2"),
        ([Act("inform", {"food": "thai"}, 0.5), Act("inform", {"food": "thia"}, 0.5)], "'thai'"),
        ([("inform", 0.5)], "expected a line of text"),
        (None, "expected a line of text"),
        ("thai " * 500, "at most 2,000 characters"),
    ],
    ids=range(5),
)
def test_refused_input_changes_nothing(said, message):
    env = jd.make("restaurant")
    agent = jd.Agent(env, jd.rule_policy(env))
    with pytest.raises(jd.UsageError, match=message):
        agent.respond(said)
    assert (agent.beliefs, len(agent.turns)) == ({}, 1)


def test_a_policy_for_another_task_is_refused_at_once():
    with pytest.raises(jd.UsageError, match="does not fit"):
        jd.Agent(jd.make("restaurant"), jd.rule_policy(jd.make("zodiac")))


def test_zodiac_follows_the_steps_and_lets_the_person_leave():
    env = jd.make("zodiac")
    agent = jd.Agent(env, jd.rule_policy(env))
    lines = ("hi", "I'm a leo", "我属龙", "nice", "not a dog, she's a Sheep", "ok")
    assert [agent.respond(line).action for line in lines] == [
        "request_sign", "request_sign", "analyse_one", "request_partner_sign", "analyse_couple",
        "close",
    ]  # fmt: skip
    assert agent.is_over
    assert "The dragon and the goat" in agent.turns[-2].text

    agent.reset()
    agent.respond(Act("hello"))
    assert agent.respond(Act("inform", {"sign": "ox"}, 0.3)).action == "request_sign"
    assert agent.respond("sorry, I have to go").action == "quit"


def test_zodiac_ends_at_its_turn_limit_and_reads_no_sign_that_it_was_not_told():
    env = jd.make("zodiac", max_turns=3)
    agent = jd.Agent(env, Script.of(env, ["analyse_one"]))
    assert "lack a sign" in agent.opening
    assert [agent.respond("dog").act.kind for _ in range(3)] == [*["analyse_one"] * 2, "bye"]


@pytest.mark.slow
def test_a_policy_chats_about_its_own_table_after_edits_and_without_the_file(
    tmp_path, monkeypatch, capsys
):
    table, rows = (
        tmp_path / "hotels.csv",
        itertools.product(("Zürich", "北京"), "345", ("Yes", "No")),
    )
    lines = [f"Hôtel {chr(65 + n) * 3},{','.join(row)},0{n + 100}" for n, row in enumerate(rows)]
    text = "\n".join(["Name,Town,Stars,Parking,Phone", *lines])
    table.write_text(text, "utf-8")
    jd.train(jd.learner("imitation", table), budget=600, out=tmp_path / "run", **QUICK)

    def chat():
        monkeypatch.setattr("sys.stdin", io.StringIO("four stars in zurich, no parking\nphone?"))
        assert main(["chat", str(table), "--policy", str(tmp_path / "run")]) == 0
        return capsys.readouterr().out

    assert "For hôtel ddd, the phone is 0103." in chat()
    table.write_text(text.replace("0103", "0999"), "utf-8")
    assert "the phone is 0999" in chat()
    table.write_text(text.replace("北京", "Aarau"), "utf-8")
    with pytest.warns(UserWarning, match="the run's copy"):
        assert "0103" in chat()
    table.unlink()
    assert "0103" in chat()
