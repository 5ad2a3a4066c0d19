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
def babblers(learner):
    """Two untrained negotiators, whose words and choices depend much on their goal."""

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

    actors = [weights(jax.random.key(seed)) for seed in range(2)]
    return [learner.negotiator(actor, actor) for actor in actors]


@pytest.fixture(scope="package")
def babbler(babblers):
    return babblers[0]
