"""Schedules: cooling, and where a run with a start takes them up."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from toys import QUICK, Corridor, small_dqn

import jaxdial as jd

KEY = jax.random.key(0)


class Counting(jd.DQN):
    """Each gradient step takes the step size off every weight."""

    def loss(self, weights, target_weights, transition, key=None):
        return sum(leaf.sum() for leaf in jax.tree.leaves(weights))


def moved(learner, step, started):
    state = learner.init(KEY, learner.new_weights(KEY) if started else None)
    after = jax.jit(Counting.update)(learner, KEY, state, step)[0]
    return float(jax.tree.leaves(state.weights)[0][0] - jax.tree.leaves(after.weights)[0][0])


def test_the_step_size_cools_and_a_start_takes_few_steps_at_first():
    plain = {"optimizer": "sgd", "learning_rate": 1.0, "weight_decay": 0.0, "rule_probability": 0.0}
    cooling = {"learning_rate_share": 0.2, "cooling_horizon": 1_000, "start_dialogues": 1_000}
    steps = {"gradient_steps": 10, "gradient_share": 1.0, "capacity": 100}
    learner = Counting(Corridor(), jd.MLP(()), **plain, **cooling, **steps)
    assert [moved(learner, step, False) for step in (0, 50, 900)] == pytest.approx([10, 6, 2])
    assert [moved(learner, step, True) for step in (0, 44, 900)] == pytest.approx([0.2, 1, 2])


def test_the_temperature_cools():
    learner = jd.DQN(Corridor(), temperature=1.0, temperature_share=0.0, epsilon_end=0.0)
    keys, timestep = jax.random.split(KEY, 2_000), Corridor().reset(KEY)[1]
    explore = jax.jit(jax.vmap(learner.explore, (0, None, None, None)))
    stops = [explore(keys, jnp.array([0.5, 0, 0]), timestep, n).mean() for n in (2_000, 4_000)]
    np.testing.assert_allclose(stops, [jax.nn.sigmoid(-1.0), 0], atol=0.03)


def test_a_start_is_kept_where_new_weights_would_follow_the_rule():
    """The start has learnt to give up at once, which a short run of fine-tuning leaves as it is."""
    env = jd.make("zodiac")
    quits = jd.train(
        small_dqn(jd.make("zodiac", success_reward=-99), rule_probability=0.0), **QUICK
    )
    runs = jd.sweep(
        small_dqn(env), {"start_dialogues": [4_000, 0]}, budget=20, start=quits, **QUICK
    )
    kept, new = (run.table.train_success.mean() for run in runs)
    assert kept == 0
    assert new > 0.5


@pytest.mark.parametrize("kind", [jd.PPO, jd.ENAC])
def test_a_policy_gradient_keeps_its_start_in_its_average(kind):
    learner = kind(jd.make("zodiac"), jd.MLP(()), batch_size=8)
    state = learner.init(KEY, learner.new_weights(KEY))
    after = jax.jit(kind.update)(learner, KEY, state, 0)[0]
    online = after.weights.actor if kind is jd.PPO else after.weights
    first, mean = (learner.policy(each).weights for each in (state, after))
    change = optax.tree.norm(optax.tree.sub(mean, first)) / optax.tree.norm(
        optax.tree.sub(online, first)
    )
    assert change == pytest.approx(5 / 405, rel=0.02)


def test_what_would_have_no_effect_is_refused():
    env = jd.make("zodiac")
    with pytest.raises(jd.UsageError, match="set start_dialogues=0"):
        jd.DQN(env, rule_probability=0.5).stages(started=True)
    assert jd.DQN(env, rule_probability=0.5, start_dialogues=0).stages(started=True) == []
    with pytest.raises(jd.UsageError, match="without a start"):
        jd.PPO(env, start_dialogues=100).stages(started=False)
    with pytest.raises(jd.UsageError, match="learning_rate_share would have no effect"):
        jd.DQN(env, optimizer=optax.sgd(1), learning_rate_share=0.5).check()


def test_a_started_folder_from_before_the_setting_resumes_as_it_began(tmp_path):
    learner = small_dqn(jd.make("zodiac"), start_dialogues=0)
    options = {"start": jd.train(learner, 10, **QUICK), "out": tmp_path, **QUICK}
    jd.train(learner, 10, **options)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    del manifest["variants"][0]["settings"]["start_dialogues"]
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    assert jd.train(jd.load(tmp_path)[0].learner, 20, **options).spent == 20


@pytest.mark.parametrize(("task", "net"), [("zodiac", jd.MLP((8,))), ("restaurant", jd.GNN())])
def test_a_start_without_own_actions_computes_the_same_with_them(task, net):
    plain = jd.DQN(jd.make(task), net)
    learner = plain.replace(net=net.clone(own_actions=True))
    policy = plain.greedy_policy(jax.jit(jd.DQN.new_weights)(plain, KEY))
    widened, seen = learner.greedy_policy(learner.adopt(policy)), learner._probe()
    values = jax.jit(jd.Greedy.values)
    np.testing.assert_allclose(values(widened, seen), values(policy, seen.obs), atol=1e-6)
    with pytest.raises(jd.UsageError, match="set own_actions=true"):
        plain.adopt(widened)


def test_the_paper_preset_of_the_graph_learner_keeps_a_subclass_and_other_settings():
    class Mine(jd.GraphDQN): ...

    env = jd.make("restaurant")
    assert type(Mine(env).paper()) is Mine
    published = jd.GraphDQN(env, replay_passes=2).paper()
    assert (published.replay_passes, published.net.own_actions) == (2, False)
