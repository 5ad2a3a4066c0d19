import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from hypothesis import given
from hypothesis import strategies as st
from toys import QUICK, Corridor

import jaxdial as jd
from jaxdial.learners.ppo import Networks, Turn
from jaxdial.ops import returns


class Table(nn.Module):
    """A row of outputs per one-hot state. The masked action starts highest."""

    @nn.compact
    def __call__(self, obs):
        return obs @ self.param("rows", lambda _: jnp.tile(jnp.array([0.0, 0.0, 3.0]), (4, 1)))


def table(row):
    return {"params": {"rows": jnp.tile(jnp.array(row), (4, 1))}}


def final_state(learner, updates):
    def update(step, state):
        return learner.update(jax.random.fold_in(jax.random.key(1), step), state, step)[0]

    return jax.jit(lambda key: jax.lax.fori_loop(0, updates, update, learner.init(key)))(
        jax.random.key(0)
    )


@given(st.lists(st.floats(-1, 1), min_size=12, max_size=12), st.floats(0, 1), st.floats(0, 1))
def test_a_lambda_return_is_the_weighted_mean_of_the_n_step_returns(numbers, discount, decay):
    rewards, values = np.reshape(numbers, (2, 6))
    found = jax.jit(returns.lambda_returns)(
        rewards, np.full(6, discount), values, np.full(6, decay)
    )
    for first in range(6):
        spans = range(1, 7 - first)
        targets = [
            rewards[first : first + n] @ discount ** np.arange(n)
            + discount**n * values[first + n - 1]
            for n in spans
        ]
        shares = [(1 - decay * (n < spans[-1])) * decay ** (n - 1) for n in spans]
        assert found[first] == pytest.approx(np.dot(shares, targets), abs=1e-5)


@pytest.mark.parametrize(
    ("was", "advantage", "gain"), [(0.5, 2, 2.4), (0.5, -2, -3), (1.0, 2, 1.5), (1.0, -2, -1.6)]
)
def test_the_loss_by_hand(was, advantage, gain):
    learner = jd.PPO(Corridor(), Table(), temperature=2.0, clip=0.2, entropy_weight=0.1)
    weights = Networks(actor=table([2 * np.log(3), 0, 50]), critic=table([1.0, 2, 6]))
    turn = Turn(jnp.eye(4)[0], jnp.array([True, True, False]), 0, np.log(was), advantage, 5.0, 1, 3)
    entropy = -(0.75 * np.log(0.75) + 0.25 * np.log(0.25))
    loss = (5 - 3) ** 2 / 2 - gain - 0.1 * entropy - 3 * np.log(0.25)
    assert learner.loss(weights, turn) == pytest.approx(loss)


@pytest.mark.parametrize(
    ("env", "values"),
    # V = (1 + discount * next V) / 2, and before the prize (1 + 8) / 2.
    [(Corridor(prize=8.0), [0.90625, 1.625, 4.5]), (Corridor(endless=True), [4 / 3])],
    ids=["terminated", "truncated"],
)
def test_the_critic_finds_the_exact_values_of_a_coin_tossing_policy(env, values):
    # At this temperature the policy walks or stops evenly, whatever it learns.
    exact = {"discount": 0.5, "reward_scale": 1.0, "temperature": 1e6, "trace_decay": 0.5}
    learner = jd.A2C(env, Table(), 2000, optimizer="sgd", learning_rate=3.0, **exact)
    rows = final_state(learner, 100).weights.critic["params"]["rows"]
    np.testing.assert_allclose(rows.mean(1)[: len(values)], values, rtol=0.05)


class Tally(jd.PPO):
    """Its loss adds up, in the critic's weights, how often each state's turns are visited."""

    def loss(self, weights, turn, key=None):
        return -(turn.obs @ weights.critic["params"]["rows"])[0]


@pytest.mark.parametrize(("batch_size", "stride"), [(7, 7), (64, 30), (0, 30)])
def test_each_pass_visits_each_real_turn_once(batch_size, stride):
    # At this temperature all ten dialogues walk the corridor's three states.
    plain = {"optimizer": "sgd", "learning_rate": 1.0, "temperature": 1e-3, "epochs": 3}
    learner = Tally(Corridor(), Table(), batch_size=batch_size, **plain)
    state = learner.init(jax.random.key(0), table([1.0, 0, 0]))
    state, _ = jax.jit(Tally.update)(learner, jax.random.key(1), state, 0)
    visits = stride * state.weights.critic["params"]["rows"][:, 0]
    np.testing.assert_allclose(visits, [30, 30, 30, 0], rtol=1e-5)


def test_one_a2c_step_follows_the_exact_policy_gradient():
    exact = {"discount": 1.0, "trace_decay": 1.0, "reward_scale": 1.0, "temperature": 1.0}
    exact |= {"normalise": False, "entropy_weight": 0.0, "optimizer": "sgd", "learning_rate": 1.0}
    learner = jd.A2C(Corridor(prize=8.0), Table(), 50_000, **exact)

    def expected_return(rows):
        walk = jax.nn.softmax(rows[:3, :2])[:, 0].prod()
        return 8 * walk + (1 - walk)

    before = table([0.0, 0, 3])["params"]["rows"]
    change = final_state(learner, 1).weights.actor["params"]["rows"] - before
    mean_turns = 1 + 1 / 2 + 1 / 4
    np.testing.assert_allclose(change * mean_turns, jax.grad(expected_return)(before), atol=0.02)


@pytest.mark.parametrize("kind", [jd.PPO, jd.A2C])
def test_it_walks_only_for_a_prize_that_is_worth_it_and_never_takes_a_masked_action(kind):
    learner = kind(Corridor(), Table(), learning_rate=0.02, reward_scale=1.0, entropy_weight=0.1)
    worth, not_worth = jd.sweep(learner, {"prize": [4.0, 0.5]}, budget=600, **QUICK)
    assert (worth.metrics["reward"], worth.metrics["turns"]) == (4, 3)
    assert not_worth.metrics["reward"] == 1
    np.testing.assert_allclose(worth.policy.weights["params"]["rows"][:, 2], 3, rtol=1e-6)


@pytest.mark.parametrize("kind", [jd.PPO, jd.A2C])
def test_its_defaults_learn_zodiac_where_giving_up_at_once_is_a_trap(kind):
    env = jd.make("zodiac")
    run = jd.train(kind(env), budget=2_000, progress=False, test_episodes=1_000)
    ours, rule = (jd.evaluate(env, policy, 1_000) for policy in (run.policy, jd.rule_policy(env)))
    assert ours["reward"] > rule["reward"] - 1


@pytest.mark.parametrize("name", ["ppo", "a2c", "imitation"])
def test_each_learner_takes_the_graph_network(name):
    learner = jd.learner(name, "restaurant", "paper", net="gnn", graph="learned")

    def first_update(key):
        return learner.policy(learner.update(key, learner.init(key), 0)[0])

    weights = jax.eval_shape(first_update, jax.random.key(0)).weights
    assert weights["params"]["edge_logits"].shape == (5 * 4,)
