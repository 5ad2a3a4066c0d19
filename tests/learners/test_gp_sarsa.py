import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toys import QUICK, Corridor

import jaxdial as jd
from jaxdial.agents import dialogues
from jaxdial.learners import gp_sarsa
from jaxdial.learners.gp_sarsa import Posterior

ALONE = {"rule_probability": 0.0}


def engel(episodes, queries, noise, discount):
    """The posterior of Engel et al. 2005, in kernel form: rewards = H Q + H noise.

    An episode is a list of (features, action, reward).
    """
    turns = [turn for episode in episodes for turn in episode]
    goes_on = [t < len(episode) - 1 for episode in episodes for t in range(len(episode))]
    h = np.eye(len(turns)) - discount * np.diag(np.float64(goes_on[:-1]), 1)

    def kernel(first, second):
        return np.array([[x @ y * (a == b) for y, b, *_ in second] for x, a, *_ in first], float)

    inverse = np.linalg.inv(h @ (kernel(turns, turns) + noise**2 * np.eye(len(turns))) @ h.T)
    cross = kernel(queries, turns) @ h.T
    variance = np.diag(kernel(queries, queries) - cross @ inverse @ cross.T)
    return cross @ inverse @ [reward for *_, reward in turns], np.sqrt(variance)


@pytest.mark.parametrize("at_end", [False, True])
def test_the_posterior_is_that_of_the_papers_kernel_form(at_end):
    env, key = jd.make("zodiac"), jax.random.key(3)
    learner = jd.GPSarsa(
        env, noise=2.0, prior=1.0, discount=0.9, reward_at_end=at_end, rule_probability=0.5
    )
    prior = learner.init(key)
    posterior = jax.jit(jd.GPSarsa.update)(learner, key, prior, 0)[0]

    sampling = learner.policy(prior).replace(scale=learner.training_scale)
    behaviour = jd.BehaviourPolicy(sampling, 0.0, 0.0, env.teacher(), 0.5)
    record = jax.jit(dialogues.record)
    history, actions = jax.device_get(record(env, behaviour, jax.random.split(key, 10)))
    episodes = []
    for n, length in enumerate(history.turns[:, -1]):
        rewards = history.timestep.reward[n, 1 : length + 1]
        rewards = [*[0] * (length - 1), rewards.sum()] if at_end else rewards
        seen = (np.append(obs, 1) for obs in history.timestep.obs[n])
        episodes.append(list(zip(seen, actions[n], rewards, strict=False)))
    assert max(map(len, episodes)) > 5

    point = np.append(np.linspace(0, 1, 12), 1)
    expected = engel(episodes, [(point, action) for action in range(7)], 2.0, 0.9)
    np.testing.assert_allclose(posterior.at(np.float32(point)), expected, atol=2e-3)


@given(st.integers(0, 2**31 - 1), st.floats(0.1, 10))
def test_conditioning_is_bayesian_linear_regression(seed, noise):
    random = np.random.default_rng(seed)
    rows, values = random.normal(size=(6, 3)).astype("f"), random.normal(size=6).astype("f")
    posterior = Posterior(np.zeros((2, 3), "f"), np.tile(np.eye(3, dtype="f"), (2, 1, 1)))
    for row, value in zip(rows, values, strict=True):
        posterior = jax.jit(Posterior.given)(posterior, row, 1, value, noise)
    covariance = np.linalg.inv(np.eye(3) + np.float64(rows.T) @ rows / noise**2)
    np.testing.assert_allclose(posterior.root[1].T @ posterior.root[1], covariance, atol=1e-4)
    np.testing.assert_allclose(
        posterior.mean[1], covariance @ (values @ rows) / noise**2, atol=1e-3
    )
    assert not posterior.mean[0].any()


def test_on_slot_filling_the_features_give_pydials_kernel():
    shapes = jax.eval_shape(jd.make("restaurant").reset, jax.random.key(0))[1].obs
    random = np.random.default_rng(0)

    def observation(found_none, just_offered):
        obs = jax.tree.map(lambda x: random.random(x.shape, "f"), shapes)
        obs.context[-27:-25] = found_none, just_offered
        return obs

    def as_in_pydial(obs, has_offered):
        beliefs = [[b[-2], *sorted([*b[:-2], b[-1]], reverse=True)] for b in obs.beliefs]
        chances = [*obs.context[12:-27], obs.context[-26], has_offered, *obs.context[-25:]]
        return np.concatenate([*beliefs, obs.context[:12], chances, 1 - np.array(chances)])

    features = jax.jit(gp_sarsa.features, static_argnums=2)
    seen, expected, has_offered = [], [], False
    for flags, stands in [((0, 0), 0), ((0, 1), 1), ((0, 0), 1), ((1, 0), 0)]:
        found, has_offered = features(obs := observation(*flags), has_offered, 1_000)
        seen.append(found)
        expected.append(as_in_pydial(obs, stands))
    seen, expected = np.array(seen), np.array(expected)
    np.testing.assert_allclose(seen @ seen.T, expected @ expected.T, rtol=1e-5)


def test_the_paper_preset_acts_without_the_belief_in_no_method():
    learner = jd.learner("gp-sarsa", "restaurant", "paper")
    timestep = jax.eval_shape(learner.env.reset, jax.random.key(0))[1]
    timestep = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), timestep)
    prior = learner.init(None)
    hidden = learner.policy(prior.replace(mean=prior.mean + 1))
    values = jax.jit(lambda policy, timestep: policy.step(np.False_, timestep)[0][0])
    at_zero = values(hidden, timestep)
    timestep.obs.context[0] = 0.5
    assert values(hidden, timestep) == at_zero
    assert values(hidden.replace(hides_no_method=False), timestep) == pytest.approx(at_zero + 0.5)


def test_values_are_drawn_with_the_scaled_deviation():
    learner = jd.GPSarsa(Corridor(), prior=2.0, test_scale=3.0, **ALONE)
    policy, timestep = learner.policy(learner.init(None)), learner.env.reset(None)[1]
    keys = jax.random.split(jax.random.key(0), 4_000)
    values = jax.jit(jax.vmap(lambda key: policy.step(False, timestep, key)[0]))(keys)
    np.testing.assert_allclose(values.std(0), 3 * 2 * 2**0.5, rtol=0.05)
    np.testing.assert_allclose(np.corrcoef(values.T), np.eye(3), atol=0.06)


def test_it_walks_only_for_a_prize_that_is_worth_it_and_its_runs_load_and_go_on(tmp_path):
    learner = jd.GPSarsa(Corridor(), noise=1.0, prior=3.0, **ALONE)
    grid = {"prize": [4.0, 0.5]}
    worth, not_worth = jd.sweep(learner, grid, budget=300, out=tmp_path, **QUICK)
    assert (worth.metrics["reward"], not_worth.metrics["reward"]) == (4, 1)
    last = jnp.append(jnp.eye(4)[2], 1)
    np.testing.assert_allclose(worth.policy.weights.at(last)[0], [4, 1, 0], atol=0.3)
    loaded = jd.load(tmp_path, like=learner)[0]
    assert jd.train(learner.replace(prior=0.7), 10, start=loaded, **QUICK).metrics["reward"] == 4
    with pytest.raises(jd.UsageError, match="prior would have no effect"):
        jd.train(learner, start=loaded)


def test_a_dialogue_that_is_cut_short_keeps_its_future():
    learner = jd.GPSarsa(Corridor(endless=True), noise=0.3, discount=0.9, **ALONE)
    policy = jd.train(learner.replace(training_scale=0.0), 2_000, **QUICK).policy
    # Three turns pay 2.71, and walking for ever pays 10.
    assert 5 < policy.weights.at(jnp.append(jnp.eye(4)[0], 1))[0][0] <= 10


def test_it_learns_zodiac_by_name_and_chats():
    run = jd.train(jd.learner("gp-sarsa", "zodiac"), **QUICK)
    assert run.metrics["success"] > 0.75
    assert jd.Agent(run.env, run.policy).reply("hello") == "What is your zodiac sign?"
    with pytest.raises(jd.UsageError, match="does not fit"):
        jd.evaluate(Corridor(), run.policy)


def test_what_it_cannot_do_is_refused(monkeypatch):
    with pytest.raises(jd.UsageError, match="unknown setting 'learning_rate'"):
        jd.learner("gp-sarsa", "zodiac", learning_rate=0.1)
    with pytest.raises(jd.UsageError, match="top_k would have no effect"):
        jd.learner("gp-sarsa", "zodiac", top_k=2)
    monkeypatch.setattr(gp_sarsa, "MOST_NUMBERS", 1_000)
    with pytest.raises(jd.UsageError, match="7 of 13 features are over its limit"):
        jd.learner("gp-sarsa", "zodiac")
