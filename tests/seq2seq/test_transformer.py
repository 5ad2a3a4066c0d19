"""The Transformer against its equations, and under each learner."""

import functools
import itertools

import jax
import numpy as np
import pytest
from scipy import special

import jaxdial as jd
from jaxdial.text import tokens

SOURCE = np.array([[3, 4, 5, 0], [6, 0, 3, 4]])
TARGET = np.array([[4, 0, 0], [5, 3, 0]])
NET = jd.Transformer(8, 2, 2, 12, source_size=7, target_size=6)
QUIET = {"eval_every": 10**6, "progress": False}


def by_the_equations(w, source, target):
    """On one pair with no padding, a token and a head at a time."""

    def norm(x, own):
        return (x - x.mean()) / np.sqrt(x.var() + 1e-6) * own["scale"]

    def embedded(table, sequence):
        for place, token in enumerate(sequence):
            angles = place / 10_000 ** (np.arange(4) / 4)
            yield 8**0.5 * w[table][token] + np.stack([np.sin(angles), np.cos(angles)], 1).ravel()

    def attended(own, x, others):
        query, heads = norm(x, own["norm"]) @ own["query"]["kernel"], []
        keys, values = (np.array(others) @ own[name]["kernel"] for name in ("key", "value"))
        for head in (slice(4), slice(4, 8)):
            heads.append(special.softmax(keys[:, head] @ query[head] / 2) @ values[:, head])
        return x + np.hstack(heads) @ own["output"]["kernel"]

    def fed(own, x):
        return x + (norm(x, own["norm"]) @ own["up"]["kernel"]).clip(0) @ own["down"]["kernel"]

    xs = list(embedded("source_embedding", source))
    for layer in (w["encoder_0"], w["encoder_1"]):
        normed = [norm(x, layer["own"]["norm"]) for x in xs]
        xs = [fed(layer, attended(layer["own"], x, normed)) for x in xs]
    memory = [norm(x, w["encoder_norm"]) for x in xs]
    xs = list(embedded("target_embedding", [tokens.START, *target[:-1]]))
    for layer in (w["decoder_0"], w["decoder_1"]):
        normed = [norm(x, layer["own"]["norm"]) for x in xs]
        xs = [attended(layer["own"], x, normed[: t + 1]) for t, x in enumerate(xs)]
        xs = [fed(layer, attended(layer["source"], x, memory)) for x in xs]
    return [w["target_embedding"] @ norm(x, w["decoder_norm"]) + w["output_bias"] for x in xs]


def test_teacher_forcing_and_cached_steps_follow_the_equations():
    rng, shapes = (
        np.random.default_rng(0),
        jax.eval_shape(NET.init, jax.random.key(0), SOURCE, TARGET),
    )
    weights = jax.tree.map(lambda x: rng.normal(0, 0.5, x.shape).astype(np.float32), shapes)

    @jax.jit
    def both(weights):
        apply = functools.partial(NET.apply, weights)

        def steps(memory, read):
            step = functools.partial(apply, memory, method="step")
            return jax.lax.scan(step, apply(memory, 5, method="begin"), read)[1]

        memory, read = apply(SOURCE, method="encode"), tokens.previous(jax.numpy.array(TARGET))
        return apply(SOURCE, TARGET).logits, jax.vmap(steps)(memory, read)

    for row, (source, target) in enumerate([([3, 4, 5, 0], [4, 0]), ([6, 0], [5, 3, 0])]):
        expected = by_the_equations(weights["params"], source, target)
        for logits in both(weights):
            np.testing.assert_allclose(logits[row, : len(target)], expected, atol=1e-4)


def test_a_name_gives_the_network_and_its_settings_apply_to_it():
    settings = {"net.layers": "1", "net": "transformer", "critic.net": "transformer"}
    learner = jd.learner("actor-critic", "spelling", **settings)
    assert learner.net == jd.Likelihood(learner.env, "transformer").net.clone(layers=1)
    assert type(learner.net) is type(learner.critic.net) is jd.Transformer
    assert learner.stages(started=False)[0].learner.net == learner.net
    assert jd.learner("likelihood", "spelling", net="rnn").net == jd.Likelihood(learner.env).net
    with pytest.raises(jd.UsageError, match=r"net\.heads=3 must divide net\.hidden=64"):
        jd.learner("likelihood", "spelling", net="transformer", heads=3)
    with pytest.raises(jd.UsageError, match="nearest is 'transformer'"):
        jd.learner("likelihood", "spelling", net="transfomer")
    with pytest.raises(jd.UsageError, match="it has net=AttentionRNN, not Transformer"):
        learner.adopt(jd.Likelihood(learner.env)._policy({}))


@pytest.fixture(scope="module")
def reversals(tmp_path_factory):
    path = tmp_path_factory.mktemp("reversals") / "pairs.csv"
    words = map("".join, itertools.product("abcdef", repeat=3))
    path.write_text("source,target\n" + "".join(f"{word},{word[::-1]}\n" for word in words))
    return str(path)


def small(name, path, **settings):
    sizes = {"net": jd.Transformer(32, 1, 2, 32, 0.0), "batch_size": 32, "optimizer": "adam"}
    return jd.learner(name, path, **sizes | {"validate_every": 50} | settings)


@pytest.mark.medium
def test_it_learns_by_likelihood_and_loads_with_no_code(reversals, tmp_path):
    learner = small("likelihood", reversals, learning_rate=0.01, keep_best="likelihood", beam=2)
    assert jd.train(learner, 300, out=tmp_path, **QUIET).metrics["cer"] == 0
    run = jd.load(tmp_path)[0]
    assert run.learner.net == learner.net and run.policy("fac") == "caf"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("actor-critic", {"critic.net": jd.Transformer(32, 1, 2, 32, 0.0), "critic_updates": 300}),
        ("reinforce", {"critic_updates": 0}),
        ("reinforce", {"baseline": "linear", "critic_updates": 0}),
        ("reinforce", {"baseline": "group", "anchor": 0.05}),
    ],
)
def test_rewards_alone_finish_what_likelihood_began(reversals, name, settings):
    first = small("likelihood", reversals, learning_rate=0.01, keep_best="likelihood", beam=2)
    start = jd.train(first, 40, **QUIET)
    learner = small(name, reversals, mixing=0.0, learning_rate=1e-3, **settings)
    run = jd.train(learner, 400, start=start, **QUIET)
    assert start.metrics["cer"] > 0.3 and run.metrics["cer"] < start.metrics["cer"] / 2
