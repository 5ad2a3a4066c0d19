"""NNX modules as networks."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import QUICK, Corridor, Recall, small_dqn

import jaxdial as jd

# Flax 0.12.12's does not import with JAX 0.12.2.
nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
KEY = jax.random.key(0)


class Perceptron(nnx.Module):
    def __init__(self, inputs, outputs, rngs, rate=0.5):
        self.layers = nnx.List(
            [nnx.Linear(inputs, 32, rngs=rngs), nnx.Linear(32, outputs, rngs=rngs)]
        )
        self.dropout = nnx.Dropout(rate, rngs=rngs)

    def __call__(self, x):
        return self.layers[1](self.dropout(self.layers[0](x)))


class Counter(nnx.Module):
    def __init__(self, inputs, outputs, rngs):
        self.head = nnx.Linear(inputs, outputs, rngs=rngs)

    def initial_memory(self, obs):
        return jnp.zeros_like(obs)

    def __call__(self, x, memory):
        return self.head(memory + x), memory + x


@pytest.mark.medium
def test_dropout_acts_only_in_a_loss():
    learner = jd.DQN(Corridor(), jd.NNX(Perceptron))

    @jax.jit
    def outputs(key):
        of = functools.partial(learner.net_outputs, learner.new_weights(key), jnp.ones(4))
        return of(), jax.vmap(of)(jax.random.split(key, 2_000))

    playing, learning = jax.device_get(outputs(KEY))
    assert learning.std(0).min() > 0.01
    assert (abs(learning.mean(0) - playing) < 4 * learning.std(0) / 2_000**0.5).all()


def test_an_nnx_module_may_be_recurrent():
    learner = jd.PPO(Recall(), jd.NNX(Counter), rule_weight=0.0)
    state, _ = jax.eval_shape(lambda: learner.update(KEY, learner.init(KEY), jnp.int32(0)))
    assert state.average_actor["params"]["head.kernel"].shape == (10, 4)


@pytest.mark.slow
def test_an_nnx_module_learns_from_its_own_weights_in_each_seed_and_loads(tmp_path):
    net = jd.NNX(functools.partial(Perceptron, rate=0.1))
    learner = small_dqn(
        Corridor(), net=net, rule_probability=0.0, reward_scale=1.0, epsilon_end=0.5
    )
    grid = {"learning_rate": [0.0, 0.01], "epsilon_start": [0.5]}
    runs = jd.sweep(learner, grid, seeds=2, budget=500, eval_every=500, out=tmp_path, **QUICK)
    first, second = (run.policy.weights["params"]["layers.0.kernel"] for run in list(runs)[:2])
    assert abs(first - second).min() > 0
    assert [run.metrics["reward"] for run in list(runs)[2:]] == [4, 4]
    loaded = jd.load(tmp_path, like=learner)[3].policy
    np.testing.assert_array_equal(loaded.values(jnp.ones(4)), runs[3].policy.values(jnp.ones(4)))


@pytest.mark.parametrize(
    ("net", "fix"),
    [
        (Perceptron(4, 3, nnx.Rngs(0)), r"jd.NNX\(the class"),
        (jd.NNX(Perceptron(4, 3, nnx.Rngs(0))), "same weights for all seeds; give jd.NNX a class"),
        (jd.NNX(lambda rngs: None), r"function of \(inputs, outputs, rngs\)"),
        (jd.NNX(lambda n, _, rngs: nnx.BatchNorm(n, rngs=rngs)), "use nnx.LayerNorm"),
    ],
    ids=lambda value: "" if isinstance(value, str) else type(value).__name__,
)
def test_a_module_that_does_not_fit_gets_one_line_with_the_fix(net, fix):
    with pytest.raises(jd.UsageError, match=fix) as refusal:
        jd.train(small_dqn(Corridor(), net=net, rule_probability=0.0), 10, **QUICK)
    assert "\n" not in str(refusal.value)


def test_a_module_can_ask_for_its_own_actions():
    class Aware(nnx.Linear):
        own_actions = True

    learner = jd.DQN(jd.make("zodiac"), jd.NNX(Aware))
    weights = jax.eval_shape(learner.new_weights, jax.random.key(0))
    assert weights["params"]["kernel"].shape == (12 + 2 * 7 + 3, 7)
