"""What a subclass may replace, and what is logged."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from toys import Corridor

import jaxdial as jd
from jaxdial.learners import optimizers

KEY = jax.random.key(0)
STILL = {"optimizer": "sgd", "learning_rate": 0.0}
PLAIN = STILL | {"rule_probability": 0.0, "reward_scale": 1.0, "action_gap": 0.0, "capacity": 40}


class Row(nn.Module):
    """The same outputs everywhere: 2 for walking, 3 for stopping, and 9 for the masked bribe."""

    @nn.compact
    def __call__(self, obs):
        return self.param("row", lambda _: jnp.array([2.0, 3.0, 9.0]))


class Stopper(jd.DQN):
    """Every dialogue is one turn, which pays 1."""

    def explore(self, key, values, timestep, played):
        return 1

    def extra_metrics(self, weights, target_weights, transition, key):
        return {"best": self.net_outputs(weights, transition.obs).max()}


def first_update(learner, step=0):
    return jax.jit(lambda own: own.update(KEY, own.init(KEY), jnp.int32(step)))(learner)


@pytest.mark.medium
def test_dqns_metrics_by_hand():
    learner = Stopper(Corridor(), Row(), temperature=0.5, **PLAIN)
    chances = np.exp([4, 6]) / np.exp([4, 6]).sum()
    expected = {"q_value": 3, "td_error": 2, "loss": 2, "gradient_norm": 2, "best": 9, "turns": 1}
    expected["entropy"] = -chances @ np.log(chances)
    metrics = first_update(learner)[1]
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, rel=1e-5)


@pytest.mark.medium
def test_ppo_corrects_for_the_chance_that_its_exploration_reports():
    class Own(jd.A2C):
        def explore(self, key, outputs, timestep, played):
            return jnp.int32(played == 12), jnp.log(0.8)

    exact = {"temperature": 1.0, "reward_scale": 1.0, "normalise": False, "entropy_weight": 0.0}
    metrics = first_update(Own(Corridor(), Row(), rule_weight=0.0, **exact | STILL), 3)[1]
    value, chance = 14 / 3, 1 / (1 + np.exp(-1))
    entropy = -chance * np.log(chance) - (1 - chance) * np.log(1 - chance)
    loss = (value - 1) ** 2 / 2 - chance / 0.8 * (1 - value)
    expected = {"turns": 1, "value": value, "td_error": value - 1, "entropy": entropy, "loss": loss}
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("kind", [jd.DQN, jd.Imitation, jd.PPO])
def test_the_default_exploration_is_there_to_build_on(kind):
    given = {
        jd.DQN: {
            "epsilon_start": 0.4,
            "epsilon_end": 0.0,
            "epsilon_horizon": 10,
            "temperature": 0.0,
        },
        jd.Imitation: {"epsilon": 0.2},
        jd.PPO: {"temperature": 1 / np.log(9)},
    }
    learner, timestep = kind(Corridor(), **given[kind]), Corridor().reset(KEY)[1]
    explore = jax.vmap(lambda key: learner.explore(key, jnp.array([2.0, 3, 9]), timestep, 5))
    actions = jax.tree.leaves(jax.jit(explore)(jax.random.split(KEY, 5_000)))[0]
    assert np.bincount(actions) / 5_000 == pytest.approx([0.1, 0.9], abs=0.015)


@pytest.mark.medium
@pytest.mark.parametrize(("endless", "own_loss"), [(True, False), (False, True)])
def test_a_loss_gets_the_observation_after_the_last_turn_wherever_it_may_count(endless, own_loss):
    class Counted(Corridor):
        def timestep(self, state, reward):
            return super().timestep(state, reward).replace(obs=jnp.float32(state["place"])[None])

    class Place(nn.Module):
        @nn.compact
        def __call__(self, obs):
            return obs + self.param("row", lambda _: jnp.array([0.0, -1.0, 0.0]))

    class Curious(jd.DQN):
        def loss(self, weights, target_weights, transition, key):
            return (transition.next_obs - transition.obs - 1)[0] ** 2

    # It walks. Q is the place, so a walk that pays 1 has an error of 2 at a discount of 1.
    greedy = {"epsilon_start": 0.0, "temperature": 0.0, "n_step": 1, "discount": 1.0}
    learner = (Curious if own_loss else jd.DQN)(Counted(endless=endless), Place(), **PLAIN | greedy)
    assert first_update(learner)[1]["loss"] == (0 if own_loss else 2)


def test_a_replay_of_large_observations_is_little_larger_than_they_are():
    class Wide(Corridor):
        def timestep(self, state, reward):
            return super().timestep(state, reward).replace(obs=jnp.zeros(268))

    replay = jax.eval_shape(jd.DQN(Wide()).init, KEY).replay
    assert (
        sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(replay)) < 1.06 * 100_000 * 268 * 4
    )


def test_a_loss_is_traced_once():
    calls = []

    def loss(weights, step):
        calls.append(step)
        return weights**2, {}

    learner = jd.DQN(Corridor(), **STILL)
    state = learner.built_optimizer.init(jnp.float32(0))
    jax.eval_shape(
        lambda w, n: optimizers.descend(lambda _: learner.built_optimizer, loss, n, w, state),
        jnp.float32(1),
        jnp.int32(3),
    )
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("kind", "members", "fix"),
    [
        (jd.DQN, {"loss": lambda *_: jnp.zeros(3)}, "loss must be one number"),
        (
            jd.DQN,
            {"loss": lambda self, turn: 0.0},
            r"write loss\(self, weights, target_weights, tr",
        ),
        (jd.PPO, {"explore": lambda self, key: 0}, r"write explore\(self, key, outputs, timestep"),
        (jd.DQN, {"loss": lambda *given: float(given[3].reward)}, "loss fails: .* use jnp.where"),
        (jd.DQN, {"exploration": lambda *_: 0}, "never called; the hook is named explore"),
        (jd.PPO, {"extra_metric": lambda *_: {}}, "never called; the hook is named extra_metrics"),
        (jd.DQN, {"explore": lambda *_: 0.5}, "actions that are whole numbers"),
        (jd.PPO, {"explore": lambda *_: 0}, r"\(action, the log of its chance\)"),
        (jd.DQN, {"extra_metrics": lambda *_: 1.0}, "a dict of numbers"),
        (jd.DQN, {"extra_metrics": lambda *_: {"entropy": 1.0}}, "entropy is logged already"),
        (jd.DQN, {"extra_metrics": lambda *_: {"reward": 1.0}}, "reward is logged already"),
        (jd.DQN, {"explore": 0.1, "__annotations__": {"explore": float}}, "rename the setting"),
    ],
)
def test_a_hook_that_does_not_fit_is_told_how_to(kind, members, fix):
    cold = {"rule_weight" if kind is jd.PPO else "rule_probability": 0.0}
    learner = type("Own", (kind,), members)(Corridor(), Row(), **cold)
    with pytest.raises(jd.UsageError, match=fix):
        learner.check()
        jax.eval_shape(lambda: learner.update(KEY, learner.init(KEY), jnp.int32(0)))
