from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import QUICK

import jaxdial as jd
from jaxdial.nets import gnn, nodes
from jaxdial.nets.nodes import Nodes
from jaxdial.workarounds import graphs

SMALL = {
    "slot_hidden": (6, 5, 4),
    "global_hidden": (7, 8, 3),
    "slot_outputs": 3,
    "global_outputs": 2,
}


def inputs(slots, present=None):
    rng = np.random.default_rng(slots)
    return Nodes(rng.random((slots, 5), np.float32), rng.random(9, np.float32), present)


def random_weights(net, nodes):
    """Larger than the first weights, and with biases, so that every term shows."""
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(net.init, jax.random.key(0), nodes)
    return jax.tree.map(lambda x: rng.normal(0, 0.6, x.shape).astype(np.float32), shapes)


def by_hand(net, weights, nodes):
    """The network node by node and message by message, with no graph library."""
    params, count = weights["params"], len(nodes.slots)

    def dense(layer, x):
        return x @ layer["kernel"] + layer.get("bias", 0)

    is_open = 1 - np.eye(count + 1)  # [receiver, sender]
    if net.graph == "learned":
        is_open[is_open > 0] = 1 / (1 + np.exp(-params["edge_logits"]))

    def gathered(layers, receiver, query, matrix, senders):
        scores = np.zeros(len(senders))
        if net.aggregate == "attention":
            scores = np.array([query @ dense(layers["slot_key"], slots[j]) for j in senders])
            scores = scores / np.sqrt(len(query))
        shares = np.exp(scores) / np.exp(scores).sum()
        return sum(
            share * is_open[receiver, j] * dense(layers[matrix], slots[j])
            for share, j in zip(shares, senders, strict=True)
        )

    slots = np.maximum(dense(params["slot_input"], nodes.slots), 0)
    rest = np.maximum(dense(params["global_input"], nodes.rest), 0)
    for layers in (params["round_0"], params["round_1"]):
        attends, updated = net.aggregate == "attention", []
        for i, state in enumerate(slots):
            total = dense(layers["slot_update"], state)
            total = total + is_open[i, count] * dense(layers["global_to_slot"], rest)
            if net.graph != "star":
                query = attends and dense(layers["slot_query"], state)
                others = [j for j in range(count) if j != i]
                total = total + gathered(layers, i, query, "slot_to_slot", others)
            updated.append(total)
        query = attends and dense(layers["global_query"], rest)
        heard = gathered(layers, count, query, "slot_to_global", range(count))
        rest = dense(layers["global_update"], rest) + dense(layers["global_inbox"], heard)
        slots, rest = np.maximum(updated, 0), np.maximum(rest, 0)

    head = params["slot_head"]
    heads = [head if net.shared_head else {k: v[i] for k, v in head.items()} for i in range(count)]
    others = dense(params["global_head"], rest)
    values = np.concatenate([*map(dense, heads, slots), others[:2]])
    return values + (others[2] if net.dueling else 0)


@given(
    st.lists(
        st.lists(st.floats(0.125, 1, width=32), min_size=3, max_size=9), min_size=1, max_size=4
    ),
    st.integers(1, 9),
)
@settings(max_examples=15)
def test_pooling_keeps_the_largest_values_in_order_and_then_the_two_special_ones(beliefs, k):
    wanted = [(sorted(b[:-2], reverse=True) + [0] * k)[:k] + b[-2:] for b in beliefs]
    pooled = jax.jit(nodes.k_max, static_argnums=1)([np.float32(b) for b in beliefs], k)
    assert pooled.tolist() == wanted


@pytest.mark.parametrize("aggregate", ["mean", "attention"])
@pytest.mark.parametrize("kind", ["full", "learned", "star"])
def test_message_passing_equals_the_form_by_hand(aggregate, kind):
    tuned = kind == "star"
    net = jd.GNN(aggregate=aggregate, graph=kind, shared_head=tuned, dueling=tuned, **SMALL)
    nodes = inputs(4)
    weights = random_weights(net, nodes)
    wanted = by_hand(net, weights, nodes)
    assert len(set(wanted.round(4))) > 8  # The units are not all dead.
    np.testing.assert_allclose(jax.jit(net.apply)(weights, nodes), wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("aggregate", "kind"), [("mean", "star"), ("attention", "full")])
def test_with_a_shared_head_permuting_the_slots_permutes_their_values(aggregate, kind):
    nodes, order = inputs(5), np.array([3, 0, 4, 1, 2])
    for shared in (True, False):
        net = jd.GNN(aggregate=aggregate, graph=kind, shared_head=shared, **SMALL)
        weights, apply = random_weights(net, nodes), jax.jit(net.apply)
        values = np.asarray(apply(weights, nodes))
        wanted = [*values[:15].reshape(5, 3)[order].ravel(), *values[15:]]
        permuted = apply(weights, nodes.replace(slots=nodes.slots[order]))
        assert np.allclose(permuted, wanted, atol=1e-4) == shared


@pytest.mark.parametrize(("aggregate", "kind"), [("mean", "star"), ("attention", "full")])
def test_a_slot_that_is_only_padding_changes_nothing(aggregate, kind):
    net = jd.GNN(aggregate=aggregate, graph=kind, **SMALL)
    padded = inputs(5, present=np.arange(5) < 3)
    weights, apply = random_weights(net, padded), jax.jit(net.apply)
    alone = apply(weights, Nodes(padded.slots[:3], padded.rest))
    np.testing.assert_allclose(np.delete(apply(weights, padded), range(9, 15)), alone, atol=1e-4)


def test_heads_for_each_slot_refuse_another_domain():
    net = jd.GNN(shared_head=False, **SMALL)
    with pytest.raises(jd.UsageError, match="heads for 3 slots, not 4"):
        net.apply(random_weights(net, inputs(3)), inputs(4))


def test_edges_are_drawn_while_learning_and_their_probabilities_get_gradients():
    net, nodes = jd.GNN(graph="learned", **SMALL), inputs(3)
    weights = random_weights(net, nodes)

    @jax.jit
    @jax.value_and_grad
    def total(weights, seed):
        return net.apply(weights, nodes, rngs={"noise": jax.random.key(seed)}).sum()

    (first, gradient), (second, _) = total(weights, 0), total(weights, 1)
    assert first != second
    assert (gradient["params"]["edge_logits"] != 0).all()


def test_the_edge_penalty_is_the_divergence_from_even_odds():
    chances = np.array([0.5, 0.9, 0.01])
    weights = {"params": {"edge_logits": np.log(chances / (1 - chances))}}
    divergence = chances * np.log(2 * chances) + (1 - chances) * np.log(2 - 2 * chances)
    penalty = jd.GNN(graph="learned", edge_cost=3.0).penalty(weights)
    assert penalty == pytest.approx(3 * divergence.sum(), rel=1e-5)


class Whisper(struct.PyTreeNode):
    """Three slots hold a coin each. Slot 0 must call the coin of slot 2, in one turn."""

    action_names = ("heads_a", "tails_a", "heads_b", "tails_b", "heads_c", "tails_c", "wait")
    action_slots = (0, 0, 1, 1, 2, 2, None)
    max_turns = 1

    def reset(self, key):
        state = jax.random.bernoulli(key, shape=(3,)), jnp.bool_(False), jnp.bool_(False)
        return state, self.timestep(state, jnp.float32(0))

    def step(self, key, state, action):
        coins, done, _ = state
        won = action == coins[2]
        state, reward = jd.hold_finished(done, state, (coins, jnp.bool_(True), won), 2.0 * won - 1)
        return state, self.timestep(state, reward)

    def timestep(self, state, reward):
        coins, done, won = state
        obs = Nodes(jax.nn.one_hot(coins.astype(int), 2), jnp.ones(1))
        success = {"success": won.astype(jnp.float32)}
        return jd.TimeStep(obs, jnp.arange(7) < 2, reward, done, jnp.bool_(False), success)


@pytest.mark.medium
def test_the_one_useful_edge_is_learned_and_plotted():
    net = jd.GNN((16, 16), (4, 4), graph="learned", edge_cost=1e-3)
    learner = jd.DQN(Whisper(), net, capacity=1000, reward_scale=1.0, learning_rate=0.01)
    learner = learner.replace(epsilon_start=1.0, epsilon_end=1.0, action_gap=0.0)
    senders, receivers = gnn.edges(3, "learned")
    for run in jd.sweep(learner, seeds=2, budget=400, **QUICK):
        chances = jax.nn.sigmoid(run.policy.weights["params"]["edge_logits"])
        into_first = dict(zip(senders[receivers == 0], chances[receivers == 0], strict=True))
        assert run.metrics["success"] == 1
        assert into_first[2] > 0.9
        assert into_first[1] < 0.1
        assert chances[receivers != 0].max() < 0.6
    ax = jd.plot_graph(Whisper(), run.policy)
    assert ax.images[0].get_array()[0, 2] == pytest.approx(into_first[2])
    assert [label.get_text() for label in ax.get_xticklabels()] == ["a", "b", "c", "I-node"]
    with pytest.raises(jd.UsageError, match="aggregate='attention'"):
        jd.plot_attention(Whisper(), run.policy)


def test_the_plotted_attention_sums_to_one_over_the_slots():
    learner = jd.DQN(Whisper(), jd.GNN((4, 4), (4, 4), graph="full", aggregate="attention"))
    policy = learner.policy(jax.jit(learner.replace(capacity=1).init)(jax.random.key(0)))
    shares = jd.plot_attention(Whisper(), policy, episode=1, turn=0).images[0].get_array()
    np.testing.assert_allclose(shares[:, :3].sum(1), 1, atol=1e-6)
    with pytest.raises(jd.UsageError, match="turn=1 is above"):
        jd.plot_attention(Whisper(), policy, turn=1)


@given(st.lists(st.sampled_from([0.0, 0.25, 0.5, 1.0]), min_size=6, max_size=6))
def test_masked_maxima_are_the_largest_values_with_their_repeats(values):
    with mock.patch.object(jax, "default_backend", lambda: "gpu"):
        found = graphs.top_k(np.float32(values), 5)
    assert found.tolist() == sorted(values, reverse=True)[:5]
