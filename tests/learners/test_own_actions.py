"""A network that sees its own actions gets the same record wherever it is called."""

import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toys import QUICK

import jaxdial as jd
from jaxdial.agents import own_actions
from jaxdial.agents.own_actions import OwnActions
from jaxdial.agents.policies import Script
from jaxdial.nets.nodes import Nodes, with_own_actions

NET = jd.MLP((32,), own_actions=True)


class Chores(jd.DialogueTask):
    """Each of three actions pays 1 the first time, and nothing shows which have been taken."""

    action_names, max_turns = ("wash", "sweep", "cook"), 3

    def reset(self, key):
        return self.timestep(jnp.zeros(3), jnp.float32(0))

    def step(self, key, state, action):
        reward = state[action] == 0
        return self.timestep(
            *jd.hold_finished(state.sum() == 3, state, state.at[action].add(1), reward)
        )

    def timestep(self, state, reward):
        metrics = {"success": jnp.float32(state.all())}
        is_over, no = state.sum() == 3, jnp.bool_(False)
        return state, jd.TimeStep(jnp.ones(1), jnp.ones(3, bool), reward, is_over, no, metrics)

    def rule_policy(self):
        return Script.of(self, self.action_names)


@given(st.lists(st.integers(0, 2), min_size=6, max_size=6), st.integers(0, 6))
def test_the_record_at_each_turn(actions, turn):
    past = actions[:turn]
    repeats = [a == b for a, b in itertools.pairwise(past)]
    expected = OwnActions(
        last=np.array([[action] == past[-1:] for action in range(3)]),
        counts=np.array([past.count(action) for action in range(3)]),
        repeats=sum(repeats),
        streak=[*repeats[::-1], False].index(False),
        turns=turn,
    )
    actions = np.int32(actions)
    each = jax.jit(own_actions.at_each_turn, static_argnums=(0, 3))(NET, None, actions, 3).own
    one = jax.jit(own_actions.at_turn, static_argnums=3)(None, actions, turn, 3).own
    for found in (jax.tree.map(lambda x: np.array(x)[turn], each), one):
        jax.tree.map(np.testing.assert_array_equal, found, expected)


def test_each_node_sees_its_own_actions():
    own = OwnActions.none(2 * 2 + 1).after(3).after(4).after(2).after(2)
    found = with_own_actions(Nodes(jnp.zeros((2, 0)), jnp.zeros(0)), own, each=2)
    np.testing.assert_array_equal(found.slots, [[0, 0, 0, 0], [1, 1, 0, 0.5]])
    np.testing.assert_allclose(found.rest, [0, 1, 0, 1 / 3, 1 / 3, 0.4])


@pytest.mark.parametrize("kind", [jd.DQN, jd.PPO])
def test_only_with_it_is_each_chore_done_once(kind):
    learner = kind(Chores(), NET, learning_rate=0.01, reward_scale=0.3)
    runs = jd.sweep(learner, {"own_actions": [True, False]}, budget=300, **QUICK)
    assert [run.metrics["reward"] for run in runs] == [3, 1]


def test_it_is_learnt_from_data_too():
    data = jd.collect(Chores(), Chores().rule_policy(), 4)
    run = jd.train(jd.Imitation(Chores(), NET, data=data), 10, **QUICK)
    assert run.metrics["reward"] == 3


def test_while_exploring_it_remembers_what_was_taken_and_not_what_was_best():
    learner, key = jd.DQN(Chores(), NET), jax.random.key(0)
    behaviour = jd.BehaviourPolicy(learner.greedy_policy(learner.new_weights(key)), 1.0)
    history, actions, _ = jax.jit(jd.DQN.play)(learner, key, behaviour)
    counts = jax.nn.one_hot(actions, 3).sum(1)
    np.testing.assert_array_equal(history.carry.memory.own.counts[:, -1], counts)
    np.testing.assert_array_equal(history.timestep.obs[:, -1, 2:7:2], counts / 2)


def test_a_restored_chat_and_a_rating_remember_the_actions_that_were_said(tmp_path):
    env = jd.make("zodiac")
    learner = jd.DQN(env, NET)
    ruled = jd.Agent(env, jd.rule_policy(env))
    for line in ("hi", "no idea", "dog"):
        ruled.reply(line)
    taken = [env.action_names.index(turn.action) for turn in ruled.turns]
    agent = jd.Agent(env, learner.greedy_policy(learner.new_weights(jax.random.key(0))))
    agent.restore(ruled.save())
    np.testing.assert_array_equal(agent._carry.own.counts, np.bincount(taken, minlength=7))

    ruled.rate(tmp_path / "rated.jsonl", True)
    seen = jd.Rated.of(learner, tmp_path / "rated.jsonl").ratings.decisions.obs.own
    chex.assert_trees_all_equal(seen.last[1 : len(taken)].argmax(1), np.array(taken[:-1]))


@pytest.mark.parametrize("net", [NET, jd.GNN(own_actions=True)], ids=["mlp", "gnn"])
def test_a_lone_observation_is_refused(net):
    learner, key = jd.learner("dqn", "restaurant", net=net), jax.random.key(0)

    def values(key):
        return learner.greedy_policy(learner.new_weights(key)).values(learner.env.reset(key)[1].obs)

    with pytest.raises(jd.UsageError, match=r"step\(memory, timestep\)"):
        jax.eval_shape(values, key)
