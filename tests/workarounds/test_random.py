import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from jaxdial.workarounds import random
from jaxdial.workarounds.random import CounterRNG

WORDS = st.integers(0, 2**32 - 1).map(np.uint32)


def same(ours, theirs):
    return np.array_equal(jax.random.key_data(ours), jax.random.key_data(theirs))


@given(WORDS, WORDS, WORDS)
def test_draws_are_those_of_jax_bit_for_bit(low, high, number):
    raw = jnp.array([low, high])
    for key in (raw, jax.random.wrap_key_data(raw)):
        assert same(random.fold_in(key, number), jax.random.fold_in(key, number))
        assert same(random.split(key, 5), jax.random.split(key, 5))
        for shape in ((), (3, 7)):
            assert np.array_equal(random.uniform(key, shape), jax.random.uniform(key, shape))


def test_an_rbg_key_draws_as_the_default_key_of_its_seed():
    key, usual = jax.random.key(3, impl="rbg"), jax.random.key(3)
    assert same(random.split(key)[1], jax.random.fold_in(usual, 1))
    assert np.array_equal(random.uniform(key, (4,)), jax.random.uniform(usual, (4,)))
    assert CounterRNG.of(key).uniform() == CounterRNG.of(usual).uniform()


@jax.jit
def shuffled(key, count):
    return CounterRNG.of(key).shuffle(jnp.arange(300), count)


@given(WORDS, st.integers(1, 300))
def test_a_shuffle_is_a_permutation(seed, count):
    assert sorted(shuffled(jax.random.key(seed), count).tolist()[:count]) == list(range(count))


@pytest.mark.parametrize("count", [5, 16])
def test_a_shuffle_takes_two_neighbours_to_any_two_places_alike(count):
    keys = jax.random.split(jax.random.key(0), 20_000)
    places = np.asarray(jax.vmap(shuffled, (0, None))(keys, count))[:, :2]
    counts = [(places == pair).all(1).sum() for pair in itertools.permutations(range(count), 2)]
    assert stats.chisquare(counts).pvalue > 1e-3
