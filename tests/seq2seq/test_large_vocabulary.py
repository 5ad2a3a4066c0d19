"""The layers for large vocabularies against their plain formulas."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxdial as jd
from jaxdial.text import large_vocabulary, tokens


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape).astype(np.float32) for shape in shapes]


def test_the_loss_and_its_gradients_with_any_share_of_padding():
    factors, target = normal((5, 7, 3), (11, 3), (11,)), jnp.arange(35).reshape(5, 7) % 11

    def plain(features, table, bias, target, mask, smoothing):
        labels = optax.smooth_labels(jnp.eye(11)[target], smoothing)
        return (optax.softmax_cross_entropy(features @ table.T + bias, labels) * mask).sum() / 5

    def with_gradients(loss):
        return jax.jit(jax.value_and_grad(lambda given, mask: loss(*given, target, mask, 0.1)))

    found, expected = map(with_gradients, (large_vocabulary.cross_entropy, plain))
    for count in range(36):
        mask = np.random.default_rng(count).permutation(35).reshape(5, 7) < count
        chex.assert_trees_all_close(found(factors, mask), expected(factors, mask), atol=1e-5)


def test_a_projection_and_its_gradients_with_any_number_of_distinct_tokens():
    def with_gradients(layer):
        return jax.jit(jax.value_and_grad(lambda given, read: jnp.sin(layer(*given, read)).mean()))

    found = with_gradients(large_vocabulary.projected)
    expected = with_gradients(lambda table, matrix, bias, read: table[read] @ matrix + bias)
    factors = normal((80, 3), (3, 4), (4,))
    for distinct in (1, 31, 32, 33, 70):
        read = 79 - np.arange(70).reshape(7, 10) % distinct
        chex.assert_trees_all_close(found(factors, read), expected(factors, read), atol=1e-5)


@pytest.mark.medium
@pytest.mark.parametrize(
    "net",
    [jd.AttentionRNN(3, 2, 4, "dot", tied=True), jd.Transformer(4, 1, 2, 4)],
    ids=["rnn", "t"],
)
def test_a_network_has_the_same_gradient_with_them(net, monkeypatch):
    net = net.clone(source_size=9, target_size=8)
    source, target = np.array([[3, 8, 3, 0], [4, 0, 0, 0]]), np.array([[7, 0, 0], [5, 5, 0]])
    leaves, structure = jax.tree.flatten(
        jax.eval_shape(net.init, jax.random.key(0), source, target)
    )
    weights = structure.unflatten(normal(*(leaf.shape for leaf in leaves)))

    def gradient(is_large):
        def loss(weights):
            trace = net.apply(weights, source, target)
            assert (trace.readout is not None) == is_large
            return trace.cross_entropy(target, tokens.mask(target), 0.1)

        monkeypatch.setattr(large_vocabulary, "pays", lambda size: is_large)
        return jax.jit(jax.value_and_grad(loss))(weights)

    chex.assert_trees_all_close(gradient(True), gradient(False), atol=1e-4, rtol=1e-3)
