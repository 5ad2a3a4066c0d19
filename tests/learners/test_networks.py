"""Networks as users write them."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from toys import QUICK, Corridor, Recall, small_dqn

import jaxdial as jd

KEY = jax.random.key(0)


def module(body, **members):
    return type("Net", (nn.Module,), {"__call__": nn.compact(body), **members})()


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


MEMORY = {"initial_memory": lambda self, obs: jnp.zeros(5)}


@pytest.mark.parametrize(
    ("net", "fix"),
    [
        (nn.Dense(5), r"3 actions .* returns float32\[5\]; return one array of len\(env.action_n"),
        (module(lambda self, x: (nn.Dense(3)(x), nn.Dense(1)(x))), "return one array"),
        (module(lambda self, x: nn.Dense(3)(x[:, 0])), "without a batch axis"),
        (module(lambda self, x: nn.Dense(3)(nn.BatchNorm(False)(x))), "use LayerNorm"),
        (
            module(lambda self, x: nn.Dense(3)(x + jax.random.normal(self.make_rng("noise")))),
            "has_rng",
        ),
        (nn.GRUCell(3), r"initial_memory\(obs\) and __call__\(obs, memory\)"),
        (module(lambda self, x, h: nn.Dense(3)(x), **MEMORY), r"return \(outputs, memory\)"),
        (module(lambda self, x, h: (h, nn.Dense(3)(x)), **MEMORY), "in that order"),
        (
            module(lambda self, x, h: x, initial_memory=lambda self: 0),
            r"initial_memory\(obs\) must",
        ),
        (module(lambda self, x: nn.Dense(3)(x).argsort()), "return a float for each action"),
        (module(lambda self, x: x[:3]), "no weights to learn"),
        (nn.Dense(3, param_dtype=jnp.bfloat16), "keeps params.bias as bfloat16; keep"),
        (nn.Dense, "an instance of a linen module"),
    ],
    ids=lambda value: "" if isinstance(value, str) else type(value).__name__,
)
def test_a_network_that_does_not_fit_gets_one_line_with_the_fix(net, fix):
    with pytest.raises(jd.UsageError, match=fix) as refusal:
        jd.train(small_dqn(Corridor(), net=net, rule_probability=0.0), 10, **QUICK)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (lambda self, obs: nn.Dense(9)(obs.shared), r"returns float32\[9\]"),
        (lambda self, obs: nn.Dense(4)(obs.slots[7]), "tuple index out of range"),
    ],
)
def test_a_module_that_reads_the_structure_is_told_of_its_own_mistake(body, cause):
    with pytest.raises(jd.UsageError, match=cause):
        updated(small_dqn(Recall(), net=module(body), rule_probability=0.0))


@pytest.mark.parametrize(
    "net",
    [
        nn.Dense(4, dtype=jnp.bfloat16),
        module(lambda self, x: nn.Dense(4)(nn.MultiHeadAttention(1, dropout_rate=0.1)(x[None])[0])),
        module(
            lambda self, x, total: (nn.Dense(4)(total + x), total + x),
            initial_memory=lambda self, obs: jnp.zeros(obs.shape),
        ),
    ],
    ids=["bfloat16", "attention with dropout", "a memory of the flat observation's size"],
)
@pytest.mark.filterwarnings("ignore:shape requires ndarray")
def test_usual_layers_fit(net):
    state = updated(small_dqn(Recall(), net=net, rule_probability=0.0))
    assert {leaf.dtype.name for leaf in jax.tree.leaves(state.weights)} == {"float32"}


def test_variables_that_are_no_parameters_are_neither_learnt_nor_decayed():
    def body(self, x):
        return nn.Dense(3)(x @ self.variable("constants", "features", jnp.eye, 4).value)

    learner = small_dqn(Corridor(), net=module(body))
    first = learner.new_weights(KEY)

    def loss(weights, step):
        return learner.net_outputs(weights, jnp.ones(4)).sum(), {}

    last = learner.descend(loss, 3, first, learner.built_optimizer.init(first))[0]
    np.testing.assert_array_equal(last["constants"]["features"], np.eye(4))
    assert (last["params"]["Dense_0"]["kernel"] < first["params"]["Dense_0"]["kernel"]).all()
