"""Networks as users write them."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from flax import nnx
from toys import QUICK, Corridor, Recall, small_dqn

import jaxdial as jd

KEY = jax.random.key(0)


def module(body, **members):
    return type("Net", (nn.Module,), {"__call__": nn.compact(body), **members})()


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


def updated(learner):
    learner.check()
    return jax.eval_shape(lambda: learner.update(KEY, learner.init(KEY), jnp.int32(0)))[0]


@pytest.mark.filterwarnings("ignore:shape requires ndarray")
def test_a_plain_module_gets_a_structured_observation_flat():
    learner = small_dqn(Recall(), net=nn.Sequential([nn.Dense(4)]), rule_probability=0.0)
    weights, obs = learner.new_weights(KEY), Recall().reset(KEY)[1].obs
    expected = np.concatenate([*obs.slots, obs.shared]) @ weights["params"]["layers_0"]["kernel"]
    np.testing.assert_allclose(learner.net_outputs(weights, obs), expected, atol=1e-6)
    assert updated(learner).replay.items.obs.shape[1:] == (10,)


def test_a_module_that_reads_the_structure_keeps_it():
    net = module(lambda self, obs: nn.Dense(4)(obs.shared))
    state = updated(small_dqn(Recall(), net=net, rule_probability=0.0))
    assert state.weights["params"]["Dense_0"]["kernel"].shape == (1, 4)


def with_dropout(layer):
    return module(lambda self, x: nn.Dense(3)(layer(self, nn.Dense(32)(x))))


@pytest.mark.parametrize(
    "net",
    [
        with_dropout(lambda self, x: nn.Dropout(0.5)(x)),
        with_dropout(lambda self, x: nn.Dropout(0.5, deterministic=False)(x)),
        module(lambda self, x, train: nn.Dense(3)(nn.Dropout(0.5)(nn.Dense(32)(x), not train))),
        jd.MLP((32,), dropout=0.5),
        jd.NNX(Perceptron),
    ],
)
@pytest.mark.medium
def test_dropout_acts_only_in_a_loss(net):
    learner = jd.DQN(Corridor(), net)

    @jax.jit
    def outputs(key):
        of = functools.partial(learner.net_outputs, learner.new_weights(key), jnp.ones(4))
        return of(), jax.vmap(of)(jax.random.split(key, 2_000))

    playing, learning = jax.device_get(outputs(KEY))
    assert learning.std(0).min() > 0.01
    assert (abs(learning.mean(0) - playing) < 4 * learning.std(0) / 2_000**0.5).all()


def test_an_nnx_module_may_be_recurrent():
    state = updated(jd.PPO(Recall(), jd.NNX(Counter), rule_weight=0.0))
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


MEMORY = {"initial_memory": lambda self, obs: jnp.zeros(5)}


@pytest.mark.parametrize(
    ("net", "fix"),
    [
        (nn.Dense(5), r"3 actions .* returns float32\[5\]; return one array of len\(env.action_n"),
        (module(lambda self, x: (nn.Dense(3)(x), nn.Dense(1)(x))), "return one array"),
        (module(lambda self, x: nn.Dense(3)(x[:, 0])), "without a batch axis"),
        (module(lambda self, x: nn.Dense(3)(nn.BatchNorm(False)(x))), "use LayerNorm"),
        (module(lambda self, x: jax.random.normal(self.make_rng("noise"), (3,))), "has_rng"),
        (nn.GRUCell(3), r"initial_memory\(obs\) and __call__\(obs, memory\)"),
        (module(lambda self, x, h: nn.Dense(3)(x), **MEMORY), r"return \(outputs, memory\)"),
        (module(lambda self, x, h: (h, nn.Dense(3)(x)), **MEMORY), "in that order"),
        (
            module(lambda self, x, h: x, initial_memory=lambda self: 0),
            r"initial_memory\(obs\) must",
        ),
        (nn.Dense, "an instance of a linen module"),
        (Perceptron(4, 3, nnx.Rngs(0)), r"jd.NNX\(the class"),
        (jd.NNX(Perceptron(4, 3, nnx.Rngs(0))), "same weights for all seeds; give jd.NNX a class"),
        (jd.NNX(lambda rngs: None), r"function of \(inputs, outputs, rngs\)"),
        (jd.NNX(lambda n, _, rngs: nnx.BatchNorm(n, rngs=rngs)), "use nnx.LayerNorm"),
    ],
    ids=lambda value: "" if isinstance(value, str) else type(value).__name__,
)
def test_a_network_that_does_not_fit_gets_one_line_with_the_fix(net, fix):
    with pytest.raises(jd.UsageError, match=fix) as refusal:
        jd.train(small_dqn(Corridor(), net=net, rule_probability=0.0), 10, **QUICK)
    assert "\n" not in str(refusal.value)
