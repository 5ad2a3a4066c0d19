import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn
from toys import QUICK, Corridor, small_dqn, weights_of

import jaxdial as jd
from jaxdial.learners.dqn import Transition

EXACT = {
    "discount": 0.5,
    "reward_scale": 1.0,
    "action_gap": 0.0,
    "weight_decay": 0.0,
    "learning_rate": 0.01,
    "epsilon_start": 0.5,
    "epsilon_end": 0.5,
    "gradient_steps": 20,
    "gradient_share": 1.0,
}


class Table(nn.Module):
    """A row of action values per one-hot state. The masked action starts, and stays, highest."""

    @nn.compact
    def __call__(self, obs):
        return obs @ self.param("values", lambda _: jnp.tile(jnp.array([0.0, 0.0, 9.0]), (4, 1)))


def learned_values(env, **settings):
    run = jd.train(small_dqn(env, net=Table(), **EXACT | settings), budget=3000, **QUICK)
    return weights_of(run)["params"]["values"]


@pytest.mark.parametrize("settings", [{"n_step": 1, "double": False}, {"n_step": 3}])
def test_it_learns_the_exact_values_and_never_touches_a_masked_action(settings):
    values = learned_values(Corridor(prize=8.0), **settings)
    np.testing.assert_allclose(values[:3], [[2, 1, 9], [4, 1, 9], [8, 1, 9]], atol=0.03)


def test_the_action_gap_doubles_regrets_and_keeps_the_best_values():
    values = learned_values(Corridor(prize=8.0), action_gap=0.5, n_step=3)
    assert values[:3, 0] == pytest.approx([2, 4, 8], abs=0.05)
    assert values[:3, 1] == pytest.approx([0, -2, -6], abs=0.1)


def test_a_truncated_dialogue_keeps_its_future():
    assert learned_values(Corridor(endless=True))[0, :2] == pytest.approx([2, 1], abs=0.03)


@pytest.mark.parametrize(("double", "next_value"), [(True, 10), (False, 20)])
def test_the_loss_by_hand(double, next_value):
    online = {"params": {"values": jnp.array([[1.0, 4, 50], [3, 2, 99], [0, 0, 0], [0, 0, 0]])}}
    target = {"params": {"values": jnp.array([[0.0, 0, 0], [10, 20, 99], [0, 0, 0], [0, 0, 0]])}}
    here, there, mask = jnp.eye(4)[0], jnp.eye(4)[1], jnp.array([True, True, False])
    transition = Transition(here, mask, 0, 2.0, 0.5, there, mask)
    learner = jd.DQN(Corridor(), net=Table(), double=double, action_gap=0.5)
    goal = 2 + 0.5 * next_value - 0.5 * (4 - 1)
    assert learner.loss(online, target, transition) == (goal - 1) ** 2 / 2


def test_epsilon_and_the_rule_policy_fade_on_their_own_horizons():
    env = jd.make("zodiac", leave_rate=0, off_topic_rate=0)
    frozen = small_dqn(env, learning_rate=0.0, rule_probability=1.0, rule_horizon=40)
    schedule = {"epsilon_start": [0.0, 0.9], "epsilon_end": [0.0], "epsilon_horizon": [30]}
    ruled, exploring = jd.sweep(frozen, schedule, budget=60, eval_every=10, **QUICK)
    assert exploring.table.train_epsilon.tolist() == pytest.approx([0.9, 0.6, 0.3, 0, 0, 0])
    assert ruled.table.train_reward[0] == 35
    assert ruled.table.train_success[4:].tolist() == [0, 0]


def test_the_dueling_head_splits_value_from_advantage():
    net, obs = jd.MLP((), dueling=True).for_env(Corridor()), jnp.array([1.0])
    weights = {
        "params": {"Dense_0": {"kernel": jnp.array([[1.0, 2, 6, 10]]), "bias": jnp.zeros(4)}}
    }
    assert net.apply(weights, obs).tolist() == [8, 9, 13]


@pytest.mark.medium
def test_an_optimizer_may_be_a_name_a_function_or_built():
    choices = [
        {"optimizer": "sgd", "learning_rate": 0.05},
        {"optimizer": optax.sgd, "learning_rate": 0.05},
        {"optimizer": optax.sgd(0.05)},
        {"optimizer": "sgd", "learning_rate": 0.01},
    ]
    results = jd.sweep(small_dqn(Corridor(), weight_decay=0.0), choices, budget=20, **QUICK)
    *same, slower = map(weights_of, results)
    chex.assert_trees_all_close(*same, atol=1e-7)
    with pytest.raises(AssertionError):
        chex.assert_trees_all_close(same[0], slower, atol=1e-4)


def test_a_built_optimizer_is_used_as_it_is():
    frozen = small_dqn(Corridor(), optimizer=optax.set_to_zero())
    before = frozen.init(jax.random.key(0))
    after, _ = jax.jit(jd.DQN.update)(frozen, jax.random.key(1), before, 0)
    chex.assert_trees_all_equal(before.weights, after.weights)


def test_tcbots_replay_is_flushed_at_a_new_best_and_sets_the_number_of_steps():
    env = jd.make("zodiac", leave_rate=0, off_topic_rate=0)  # The rule takes six turns.
    learner = small_dqn(env, epsilon_start=0.0, epsilon_end=0.0, rule_probability=1.0)
    learner = learner.replace(flush_replay=True, gradient_steps=0, replay_passes=1)
    key, update = jax.random.key(0), jax.jit(jd.DQN.update)
    first, _ = update(learner, key, learner.init(key), 0)
    as_good, _ = update(learner, key, first, 0)
    worse, _ = update(learner.replace(epsilon_start=1.0), key, first, 0)
    assert (first.replay.size, as_good.replay.size) == (60, 60)
    assert worse.replay.size > 60
    assert optax.tree.get(as_good.optimizer_state, "count") == 2 * (60 // 16)


def test_the_huber_loss_is_linear_past_one():
    zeros, mask = {"params": {"values": jnp.zeros((4, 3))}}, jnp.array([True, True, False])
    learner = jd.DQN(Corridor(), net=Table(), huber=True)
    for reward, loss in [(0.5, 0.125), (3.0, 2.5)]:
        transition = Transition(jnp.eye(4)[0], mask, 0, reward, 0.0, jnp.eye(4)[1], mask)
        assert learner.loss(zeros, zeros, transition) == loss


def test_epsilon_starts_over_and_learning_waits_for_the_replay():
    learner = small_dqn(Corridor(), epsilon_start=0.8, epsilon_end=0.0, epsilon_horizon=40)
    learner = learner.replace(epsilon_period=20, warm_up=31)  # Ten dialogues give 10 to 30 turns.
    table = jd.train(learner, budget=50, eval_every=10, **QUICK).table
    assert table.train_epsilon.tolist() == pytest.approx([0.8, 0.6, 0.8, 0.6, 0.8])
    assert table.train_loss[0] == 0 < table.train_loss[4]


def test_the_first_weights_can_be_truncated_normal():
    net = jd.MLP((300,), init_deviation=0.01).for_env(Corridor())
    for layer in net.init(jax.random.key(0), jnp.zeros(4))["params"].values():
        assert 0.019 < jnp.abs(layer["kernel"]).max() <= 0.02


def test_skipping_the_last_turn_credits_its_reward_to_the_turn_before():
    class Roomy(Corridor):  # Its histories go on after their end.
        max_turns = 6

    learner = small_dqn(Roomy(prize=8.0), net=Table(), skip_last_turn=True, n_step=1, **EXACT)
    walker = learner.replace(epsilon_start=0.0, epsilon_end=0.0, temperature=0.0)
    key = jax.random.key(0)
    replay = jax.jit(jd.DQN.update)(walker, key, walker.init(key), 0)[0].replay
    assert replay.size == 2 * 10
    assert (replay.items.reward[:2].tolist(), replay.items.discount[:2].tolist()) == (
        [0, 8],
        [0.5, 0],
    )
