import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from hypothesis import given
from hypothesis import strategies as st
from toys import QUICK, Corridor

import jaxdial as jd
from jaxdial.learners.enac import Episode, natural_gradient

ALONE = {"rule_probability": 0.0, "epsilon_start": 0.0}


class Table(nn.Module):
    """A row of outputs per one-hot state. The masked action starts highest."""

    @nn.compact
    def __call__(self, obs):
        return obs @ self.param("rows", lambda _: jnp.tile(jnp.array([0.5, 0.0, 3.0]), (4, 1)))


@given(st.integers(0, 2**31 - 1))
def test_as_in_pydial_the_fit_is_the_least_squares_solution_of_least_length(seed):
    random = np.random.default_rng(seed)
    scores = {"a": random.normal(size=(4, 3, 3)), "b": random.normal(size=(4, 5))}
    returns = random.normal(size=4)
    found = jax.jit(natural_gradient, static_argnums=3)(scores, returns, 1e-6, True)[0]
    rows = np.column_stack([scores["a"].reshape(4, -1), scores["b"], np.ones(4)])
    expected = (np.linalg.pinv(rows) @ returns)[:-1]
    np.testing.assert_allclose(np.append(found["a"], found["b"]), expected, atol=1e-3)


@given(st.integers(0, 2**31 - 1), st.floats(-10, 10))
def test_the_ridge_penalty_spares_the_constant(seed, shift):
    random = np.random.default_rng(seed)
    scores, returns = random.normal(size=(6, 9)), random.normal(size=6)
    rows, ridge = np.column_stack([scores, np.ones(6)]), 0.5 * ((scores**2).sum(1).mean() + 1)
    expected = np.linalg.solve(rows.T @ rows + np.diag([*[ridge] * 9, 0]), rows.T @ returns)
    found = jax.jit(natural_gradient)(scores, returns + shift, 0.5)[0]
    np.testing.assert_allclose(found, expected[:-1], atol=1e-4)


def test_a_dialogue_that_is_drawn_twice_leaves_the_fit_finite():
    scores = jnp.zeros((64, 3)).at[:2].set(1e4)
    assert np.isfinite(jax.jit(natural_gradient)(scores, jnp.ones(64), 1e-6)[0]).all()


def test_one_step_follows_the_exact_natural_gradient():
    """For a table of logits, that is each action's advantage (Kakade 2001)."""
    exact = {"reward_scale": 1.0, "temperature": 1.0, "damping": 1e-5, **ALONE}
    exact |= {"optimizer": "sgd", "learning_rate": 1.0, "capacity": 200, "batch_size": 200}
    learner = jd.ENAC(Corridor(prize=8.0), Table(), 200, **exact)
    state = learner.init(key := jax.random.key(0))
    after = jax.jit(jd.ENAC.update)(learner, key, state, 0)[0]
    change = after.weights["params"]["rows"] - state.weights["params"]["rows"]

    walk, values = jax.nn.sigmoid(0.5), [8.0]  # Those of walking, from the last place back.
    for _ in range(2):
        values.insert(0, walk * values[0] + (1 - walk))
    np.testing.assert_allclose(change[:3, 0] - change[:3, 1], np.array(values) - 1, rtol=0.02)
    assert not change[:, 2].any()


@pytest.mark.parametrize(("was", "weights"), [(0.1, [1, 1]), (0.625, [0.8, 0.64]), (1, [0.5, 0.5])])
def test_the_likelihood_and_the_weighted_return_by_hand(was, weights):
    learner = jd.ENAC(
        Corridor(), Table(), temperature=1.0, entropy_weight=2.0, least_weight=0.5, **ALONE
    )
    mask, rewards = jnp.tile(jnp.array([True, True, False]), (3, 1)), jnp.array([1.0, 10, 0])
    taken = jnp.zeros(3, int), jnp.full(3, np.log(was))
    episode = Episode(jnp.eye(4)[:3], mask, *taken, rewards, jnp.arange(3) < 2)
    likelihood = jax.jit(jd.ENAC.log_likelihood)
    total, (weighted, _) = likelihood(learner, {"params": {"rows": jnp.zeros((4, 3))}}, episode)
    assert total == pytest.approx(2 * (np.log(0.5) + 2 * np.log(2)), abs=1e-5)
    assert weighted == pytest.approx(np.dot(weights, [1, 10]), rel=1e-5)


def test_as_in_pydial_only_the_last_reward_counts_and_the_last_action_is_dropped():
    quirks = {"last_reward_only": True, "plays_greedily": True, "reward_scale": 1.0}
    learner = jd.ENAC(Corridor(endless=True), Table(), **quirks, **ALONE)
    key = jax.random.key(0)
    stored = jax.jit(jd.ENAC.update)(learner, key, learner.init(key), 0)[0].replay.items
    assert stored.is_real[0].tolist() == [True, True, False]
    assert stored.reward[0].tolist() == [0, 1, 0]


def test_it_walks_only_for_a_prize_that_is_worth_it():
    learner = jd.ENAC(Corridor(), Table(), learning_rate=0.05, temperature=1.0, **ALONE)
    worth, not_worth = jd.sweep(learner, {"prize": [4.0, 0.5]}, budget=600, **QUICK)
    assert (worth.metrics["reward"], not_worth.metrics["reward"]) == (4, 1)


@pytest.mark.parametrize("net", ["gnn", "gru"])
def test_it_takes_other_networks(net):
    learner = jd.learner("enac", "restaurant", "paper", net=net, own_actions=True)
    metrics = jax.eval_shape(lambda k: learner.update(k, learner.init(k), 0)[1], jax.random.key(0))
    assert {"loss", "entropy", "success"} <= metrics.keys()


def test_on_slot_filling_its_defaults_are_the_benchmarks():
    tuned, paper = (jd.learner("enac", "restaurant", preset) for preset in ("tuned", "paper"))
    assert tuned.net == paper.net
    assert tuned.last_reward_only and tuned.damping == paper.damping
