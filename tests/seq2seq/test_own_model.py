"""A user's own network and own reward."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

import jaxdial as jd
from jaxdial.seq2seq.protocol import Carry, Trace
from jaxdial.text import tokens
from jaxdial.workarounds import random

QUIET = {"eval_every": 10**6, "progress": False}


class Aligned(nn.Module):
    """Writes each token from the source's token at that place, and from the one before."""

    hidden: int = 16
    source_size: int = 0
    target_size: int = 0

    def setup(self):
        self.source = nn.Embed(self.source_size or self.target_size, self.hidden)
        self.target, self.head = nn.Embed(self.target_size, self.hidden), nn.Dense(self.target_size)

    def __call__(self, source, target, key=None):
        return self.teacher_force(self.encode(source), target)

    def encode(self, source, key=None):
        return self.source(source)

    def teacher_force(self, memory, output, key=None):
        places = jnp.arange(output.shape[1]).clip(max=memory.shape[1] - 1)
        state = memory[:, places] + self.target(self.reads(output))
        return Trace(self.head(state), Carry(state))

    def reads(self, output):
        return tokens.previous(output)

    def begin(self, memory, limit):
        return Carry(jnp.zeros(self.hidden), cache=jnp.int32(0))

    def step(self, memory, carry, token):
        state = memory[carry.cache.clip(max=len(memory) - 1)] + self.target(token)
        return Carry(state, cache=carry.cache + 1), self.head(state)


class Peeks(Aligned):
    def reads(self, output):
        return output


class Narrow(Aligned):
    def step(self, memory, carry, token):
        carry, logits = super().step(memory, carry, token)
        return carry, logits[1:]


class Untraced(Aligned):
    def __call__(self, source, target, key=None):
        return super().__call__(source, target).logits


class Limitless(Aligned):
    def begin(self, memory):
        return super().begin(memory, 0)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"net": 3}, "net cannot be 3"),
        ({"net": nn.Dense(3)}, "lacks encode, teacher_force, begin, step, the field source_size"),
        ({"net": Peeks()}, "step and teacher_force give other logits"),
        ({"net": Narrow()}, r"step's logits has the shape \(2, 4, 43\), not \(2, 4, 44\)"),
        ({"net": Untraced()}, "__call__ must give a Trace"),
        ({"net": Limitless()}, "begin raised TypeError"),
        ({"critic.net": Aligned()}, "critic.net=Aligned .* lacks the field extra_size"),
        ({"critic.net": Aligned(), "sees_actor": False}, "pointer needs attention"),
    ],
)
def test_a_network_that_does_not_fit_is_refused_in_one_line(settings, cause):
    with pytest.raises(jd.UsageError, match=cause) as refusal:
        jd.learner("actor-critic", "spelling", **settings)
    assert "\n" not in str(refusal.value)


@pytest.mark.slow
def test_a_network_of_ones_own_is_actor_and_critic_and_loads(tmp_path):
    critic = {"critic.net": Aligned(), "sees_actor": False, "pointer": False, "critic_updates": 0}
    sizes = {"length": 3, "noise": 0.0, "batch_size": 16, "validation_size": 16}
    steps = {"pretraining_updates": 0, "mixing": 1.0, "learning_rate": 0.05}
    learner = jd.learner("actor-critic", "spelling", net=Aligned(), **critic, **sizes, **steps)
    assert jd.train(learner, 150, out=tmp_path, **QUIET).metrics["cer"] < 0.02
    assert jd.load(tmp_path, like=learner)[0].policy("wel") == "wel"


@pytest.mark.medium
def test_minimum_risk_decoding_takes_the_nearest_output_and_not_the_likeliest():
    class Forks(Aligned):
        """Writes aaa with probability 0.4, and else bb with one of three endings."""

        def step(self, memory, carry, token):
            rows = [
                {"a": 0.4, "b": 0.6},
                {"b": 1},
                {"x": 1, "y": 1, "z": 1},
                {"\u2403": 1},
                {"a": 1},
            ]
            table = np.array([[row.get(name, 0) for name in names] for row in rows])
            is_a = (token == names.index("a")) & (carry.cache < 3)
            chances = jnp.asarray(table)[jnp.where(is_a, 4, carry.cache.clip(max=3))]
            return carry.replace(cache=carry.cache + 1), jnp.log(chances)

    learner = jd.Likelihood(jd.make("spelling", length=3), Forks(), beam=4)
    names = learner.env.codec.target.tokens
    shapes = jax.eval_shape(learner._new_weights, random.key_of(0))
    policy = learner._policy(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes))
    assert policy("abc") == "aaa"  # at a mean distance of 1.8, where bbx has 1.6
    first, second = learner.env.player(policy, {"mbr_samples": "512"})(["abc", "abc"])
    assert first == second and first in ("bbx", "bby", "bbz")


def copied(output, reference, source):
    return (output[:3] == source[:3]).sum()


def test_a_reward_may_read_the_source():
    corpus = jd.make("spelling", length=3, noise=0.9, reward=copied)
    assert jd.evaluate(corpus, list.copy, 50)["reward"] == 3
    output, mask = jnp.array([5, 6, 8, 0]), jnp.ones(4, bool)
    rewards = jax.jit(
        lambda: corpus.rewards(output, mask, output, "prefix", jnp.array([5, 7, 8, 0]))
    )
    assert rewards().tolist() == [1, 0, 1, 0]

    class Copies:
        greedy = property(lambda self: self)
        decode = staticmethod(lambda sources: sources)

    learner = jd.Likelihood(corpus)
    outcomes = jax.jit(lambda key: learner.trial(key, Copies(), 50))(random.key_of(7))
    assert learner.score(jax.device_get(outcomes))["reward"] == 3


def test_other_further_arguments_of_a_reward_are_left_alone():
    corpus = jd.make("spelling", reward=lambda output, reference, bonus=2.0: bonus + 0 * output[0])
    assert jd.evaluate(corpus, list.copy, 2)["reward"] == 2
    with pytest.raises(jd.UsageError, match=r"\(output, reference, source\)"):
        jd.make("spelling", reward=lambda source, output, reference: output[0])


def test_a_reward_finds_words_by_their_numbers():
    pairs = [("say it", "the cat sat on the mat"), ("again", "a cat and the catfish")]
    corpus = jd.Corpus.of("cats", dict.fromkeys(("train", "validation", "test"), pairs))
    texts = ["the mat", "on the mat, the mat", "mat the", "the"]
    rows, phrase = corpus.codec.target.encode(texts), corpus.token_numbers("the mat")
    assert jax.jit(tokens.count)(rows, phrase).tolist() == [1, 2, 0, 0]
    assert corpus.codec.source.decode(corpus.token_numbers("again", "source")) == "again"
    with pytest.raises(jd.UsageError, match="'z' is not among the target tokens"):
        corpus.token_numbers("zoo")
