"""A dialogue that is saved and restored goes on as if it had never stopped."""

import json
import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import pytest
from flax import struct
from hypothesis import given
from hypothesis import strategies as st

import jaxdial as jd
from jaxdial.agents.policies import Script
from jaxdial.chat import ratings

LINES = (
    "I need the phone of a cheap itallian place", "on the moon", "yes, but I loathe the harbour",
    "no", "anywhere", "with a terrace", "anything else?", "where is it?", "thanks, bye",
)  # fmt: skip


class Remembering(struct.PyTreeNode):
    """Its action depends on all that it has seen."""

    def init(self, timestep):
        return {"total": jnp.float32(0)}

    def act(self, key, carry, timestep):
        total = carry["total"] + timestep.obs.sum()
        return {"total": total}, total.astype(jnp.int32) % 5


class Counting(jd.Wrapper):
    def init(self, timestep):
        return jnp.float32(0)

    def update(self, carry, before, action, after):
        return carry + action + 1

    def observation(self, obs, carry):
        return jnp.append(obs, carry)


def two_agents(name):
    if name == "wrapped":
        env, policy = Counting(jd.make("zodiac")), Remembering()
    else:
        env = jd.make("restaurant")
        policy = jd.rule_policy(env) if name == "rule" else jd.random_policy(env)
    return jd.Agent(env, policy, seed=5), jd.Agent(env, policy)


@pytest.mark.parametrize("name", ["rule", "random", "wrapped"])
def test_an_agent_that_restores_at_every_turn_says_the_same(name):
    steady, server = two_agents(name)
    steady.reset(3)
    state, other = steady.save(), server.save()
    for line in ("hi", "dog", "ok", "pig", "ox", "fine") if name == "wrapped" else LINES:
        server.restore(other)
        server.respond("hello")
        server.restore(state)
        assert server.respond(line) == steady.respond(line)
        chex.assert_trees_all_equal(server.timestep, steady.timestep)
        state = server.save()
    server.restore(state)
    assert (server.turns, server.beliefs) == (steady.turns, steady.beliefs)
    assert server.is_over == steady.is_over == (name != "wrapped")
    assert state == steady.save() and len(state) < 3_000


@pytest.mark.medium
def test_a_recurrent_network_has_its_memory_again():
    learner = jd.learner("ppo", "zodiac", **{"net.gru_size": 8})
    policy = learner.policy(jax.jit(learner.init)(jax.random.key(1)))
    steady, server = jd.Agent(learner.env, policy), jd.Agent(learner.env, policy)
    script = jd.Agent(learner.env, jd.rule_policy(learner.env))
    for line in ("hi", "dog", "ok"):
        script.respond(line)
    steady.restore(script.save())
    steady.respond("pig")
    first = server._carry
    server.restore(steady.save())
    chex.assert_trees_all_equal(server._carry, steady._carry)
    assert jnp.any(jax.tree.leaves(first)[0] != jax.tree.leaves(server._carry)[0])


def test_a_rated_dialogue_with_the_agents_own_questions_gives_what_the_policy_saw(tmp_path):
    (agent, _), seen = two_agents("random"), []
    for line in LINES:
        if agent.respond(line).action:
            seen.append(agent.timestep.obs)
    agent.rate(tmp_path / "rated.jsonl", True)
    found = ratings.read(tmp_path / "rated.jsonl", agent.env)
    replayed = jax.tree.map(lambda x: x[: found.count], found.decisions.obs)
    chex.assert_trees_all_close(replayed, jax.tree.map(lambda *x: jnp.stack(x), *seen))


def test_new_weights_take_up_the_dialogue_where_it_was():
    env = jd.make("zodiac")
    old = jd.Agent(env, jd.rule_policy(env))
    old.respond("hi")
    new = jd.Agent(env, Script.of(env, ["quit", "quit", "analyse_one"]))
    new.restore(old.save())
    assert new.reply("dog") == "The dog is said to be loyal and honest."


@pytest.mark.medium
def test_another_process_goes_on_with_it():
    agent, _ = two_agents("rule")
    for line in LINES[:5]:
        agent.respond(line)
    program = (
        "import jaxdial as jd; env = jd.make('restaurant'); "
        "agent = jd.Agent(env, jd.rule_policy(env)); agent.restore(input()); "
        f"print(agent.reply({LINES[5]!r}))"
    )
    out = subprocess.check_output([sys.executable, "-c", program], input=agent.save(), text=True)
    assert out.strip() == agent.reply(LINES[5])


@pytest.fixture(scope="module")
def agent():
    agent, _ = two_agents("rule")
    for line in LINES[:4]:
        agent.respond(line)
    return agent


def test_other_text_is_refused_in_one_line_and_changes_nothing(agent):
    state, zodiac = agent.save(), jd.make("zodiac")
    for text, message in (
        (state[:-5], "not JSON"),
        (b"\xff\xff", "not JSON"),
        ("[" * 100_000, "not JSON"),
        (json.loads(state), "expected the text that save"),
        ('{"turns": []}', "not a dialogue that save"),
        (jd.Agent(zodiac, jd.rule_policy(zodiac)).save(), "this dialogue is of 'zodiac'"),
        (state.replace('dialogue":1', 'dialogue":2'), "a later version"),
        (state.replace('"italian"', '"martian"'), "turn 1 .*unknown food 'martian'"),
        (state.replace('"italian"', '"thai"', 1), r"turn 1 .*would now say confirm\(food=thai\)"),
        (state.replace('"seed":5', '"seed":-5'), "seed"),
    ):
        with pytest.raises(jd.UsageError, match=message) as caught:
            agent.restore(text)
        assert "\n" not in str(caught.value)
        assert (agent.save(), agent.beliefs["food"][0]) == (state, "italian")


@given(st.data())
def test_damaged_json_is_refused_or_gives_a_dialogue_that_goes_on(agent, data):
    state = agent.save()
    node = record = json.loads(state)
    place = data.draw(st.sampled_from([*record, *["turns"] * 10]))
    while isinstance(node[place], list) and node[place] and data.draw(st.integers(0, 5)):
        node, place = node[place], data.draw(st.integers(0, len(node[place]) - 1))
    others = (None, True, -1, 0.5, 10**30, "", "confirm", "offer", "phone", "a\nb", [], [[]], {})
    node[place] = data.draw(st.sampled_from(others))
    try:
        agent.restore(json.dumps(record))
    except jd.UsageError as error:
        assert "\n" not in str(error)
    else:
        assert agent.reply(data.draw(st.sampled_from(["yes", "no", "any", "hm", "the second"])))
    finally:
        agent.restore(state)
