import json

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from flax import struct
from toys import QUICK, Recall

import jaxdial as jd
from jaxdial.agents import networks
from jaxdial.cli import main
from jaxdial.learners.batches import Batches
from jaxdial.learners.imitation import Example
from jaxdial.ops.replay import Places

GRU, KEY = jd.MLP((16,), gru_size=16), jax.random.key(0)
GRAPH = jd.GNN((8, 8), (8, 8), top_k=1, portable=False, gru_size=8)
SETTINGS = {
    jd.DQN: {"rule_probability": 0.0, "capacity": 300, "gradient_steps": 10, "reward_scale": 1.0},
    jd.PPO: {"rule_weight": 0.0, "reward_scale": 1.0},
}


class Leaky(nn.Module):
    """Its memory is a decaying sum of the observations."""

    def initial_memory(self, obs):
        return jnp.zeros(10)

    @nn.compact
    def __call__(self, obs, memory):
        memory = 0.9 * memory + obs
        return nn.Dense(4)(memory), memory


def trained(kind, net):
    learner = kind(Recall(), net, learning_rate=0.01, **SETTINGS[kind])
    return jd.train(learner, 600, eval_every=600, **QUICK | {"test_episodes": 2_000}).metrics


@pytest.mark.medium
@pytest.mark.parametrize(
    ("kind", "net"),
    [
        (jd.DQN, GRU),
        (jd.PPO, GRU),
        *(pytest.param(kind, GRAPH, marks=pytest.mark.slow) for kind in SETTINGS),
    ],
)
def test_a_recurrent_policy_reaches_the_optimum_of_a_task_that_needs_memory(kind, net):
    assert trained(kind, net)["reward"] == 1


@pytest.mark.parametrize(
    "kind",
    [pytest.param(jd.DQN, marks=pytest.mark.medium), pytest.param(jd.PPO, marks=pytest.mark.slow)],
)
def test_one_without_memory_can_only_guess(kind):
    assert trained(kind, jd.MLP((16,)))["reward"] == pytest.approx(1 / 3, abs=0.035)


def test_a_loss_sees_each_turn_of_a_dialogue_after_its_own_history():
    obs = np.float32(np.arange(9 * 10).reshape(9, 10) % 7)
    stored = Example(obs, np.ones((9, 4), bool), np.arange(9) % 4)
    policy = jd.Greedy(Leaky(), networks.init(Leaky(), KEY, obs[0], 4)[0])
    batches = Batches(lambda rows: jax.tree.map(lambda x: jnp.asarray(x)[rows], stored), 4)

    def assess(example, key):
        return policy.values(example.obs)[example.teacher_action], {}

    # Two dialogues, in rows 0 to 1 and 2 to 5.
    places = Places(*map(jnp.array, ([1, 4], [1, 2], [2, 4])))
    found, _ = jax.jit(lambda: batches.assessed(assess, places, jax.random.split(KEY)))()
    layer = jax.device_get(policy.weights["params"]["Dense_0"])
    for mean, rows in zip(found, (range(2), range(2, 6)), strict=True):
        memories = [sum(0.9 ** (row - r) * obs[r] for r in rows if r <= row) for row in rows]
        values = np.array(memories) @ layer["kernel"] + layer["bias"]
        assert mean == pytest.approx(values[range(len(rows)), np.array(rows) % 4].mean(), rel=1e-4)


def test_the_network_runs_through_a_dialogue_once_for_all_of_its_turns():
    learner = jd.DQN(Recall(), jd.MLP((), gru_size=11), batch_size=24, rule_probability=0.0)
    program = str(jax.make_jaxpr(lambda: learner.learn(KEY, learner.init(KEY), 0))())
    assert "f32[3,11]" in program and "f32[3,4,11]" not in program


def test_what_needs_one_observation_refuses():
    learner = jd.PPO(Recall(), GRU)
    with pytest.raises(jd.UsageError, match=r"call step\(memory, timestep\)"):
        learner.net_outputs(None, jnp.zeros(10))
    with pytest.raises(jd.UsageError, match="ratings cannot train a recurrent network"):
        jd.Rated(Recall(), GRU).check()


@pytest.mark.slow
def test_it_imitates_what_takes_memory_online_and_from_data():
    class Attentive(struct.PyTreeNode):
        def init(self, timestep):
            return jnp.stack(timestep.obs.slots)[:, 0].argmax()

        def act(self, key, dish, timestep):
            return dish, jnp.where(timestep.action_mask[3], 3, dish)

    class Taught(Recall):
        def rule_policy(self):
            return Attentive()

    env = Taught()
    learners = {
        "online": jd.Imitation(env, GRU),
        "data": jd.Imitation(env, GRU, data=jd.collect(env, Attentive(), 50)),
        "offline": jd.DQN(
            env, GRU, data=jd.collect(env, jd.random_policy(env), 200), reward_scale=1.0
        ),
    }
    assert [run.metrics["reward"] for run in jd.sweep(learners, budget=60, **QUICK)] == [1, 1, 1]


@pytest.mark.slow
@pytest.mark.parametrize(("task", "net"), [("zodiac", "gru"), ("restaurant", "gnn-gru")])
def test_it_trains_by_name_and_loads_and_chats_with_its_memory(task, net, tmp_path, capsys):
    main(f"train {task} --set net={net} --budget 30 --out {tmp_path}".split())
    capsys.readouterr()
    main(f"eval {task} --policy {tmp_path} --episodes 50 --json".split())
    run = jd.load(tmp_path)[0]
    scores = jd.evaluate(run.env, run.policy, 50)
    assert json.loads(capsys.readouterr().out)[0]["reward"] == pytest.approx(scores["reward"])

    agent, seen = jd.Agent(run.env, run.policy), []
    while not agent.is_over and len(seen) < 3:
        if agent.turns[-1].action is not None:
            seen.append((agent.timestep, agent.turns[-1].action))
        agent.respond(jd.Act("hello"))
    memory = run.policy.init(seen[0][0])
    for timestep, said in seen:
        memory, action = run.policy.act(KEY, memory, timestep)
        assert run.env.action_names[action] == said
    with pytest.raises(AssertionError):
        chex.assert_trees_all_close(memory, run.policy.init(seen[0][0]))
