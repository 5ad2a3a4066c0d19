import jax
import pytest

import jaxdial as jd


@pytest.fixture(scope="package")
def env():
    return jd.make("negotiation", max_utterances=6, max_words=8)


@pytest.fixture(scope="package")
def learner(env):
    return jd.Likelihood(env, net=jd.NegotiatorRNN(8, 12, 8))


@pytest.fixture(scope="package")
def babbler(learner):
    """An untrained negotiator, whose words and choices depend much on its goal."""

    @jax.jit
    def weights(key):
        leaves, structure = jax.tree.flatten(learner.actor.init(key))
        keys = jax.random.split(key, len(leaves))
        tree = structure.unflatten(
            [x + 0.3 * jax.random.normal(k, x.shape) for x, k in zip(leaves, keys, strict=True)]
        )
        own = tree["params"]
        own["word_bias"] = own["word_bias"].at[:2].set(jax.numpy.array([2.5, 2.0]))
        return tree

    actor = weights(jax.random.key(0))
    return learner.negotiator(actor, actor)
