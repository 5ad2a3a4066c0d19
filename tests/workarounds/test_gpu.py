"""Each platform's form, run on this one, against plain Python."""

import functools
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxdial.ops import distinct
from jaxdial.workarounds import gpu

on_each_platform = pytest.mark.parametrize("platform", ["cpu", "gpu"])


def compiled(function):
    """Takes the name of a platform first, and is traced as if on that."""

    @functools.partial(jax.jit, static_argnums=0)
    def traced(platform, *arguments):
        with mock.patch.object(jax, "default_backend", lambda: platform):
            return function(*arguments)

    return traced


def lists(low, high, size):
    return st.lists(st.integers(low, high), min_size=size, max_size=size).map(np.array)


def digest(count):
    return gpu.fori_loop(count, lambda index, x: (31 * x + index) % 1009, jnp.int32(1))


digests = compiled(lambda counts: (digest(counts[0, 0]), jax.vmap(jax.vmap(digest))(counts)))


@on_each_platform
@given(lists(0, 3 * gpu.STEPS_PER_TEST, 4))
def test_each_run_takes_its_own_steps_in_order(platform, counts):
    expected = [functools.reduce(lambda x, i: (31 * x + i) % 1009, range(n), 1) for n in counts]
    alone, together = digests(platform, counts.reshape(2, 2))
    assert (alone, together.ravel().tolist()) == (expected[0], expected)


def test_a_step_that_no_run_needs_is_not_taken():
    taken = []

    def loop(count):
        return gpu.fori_loop(count, lambda *_: jax.debug.callback(lambda: taken.append(1)), None)

    compiled(jax.vmap(loop))("gpu", np.array([1, 3]))
    jax.effects_barrier()
    assert len(taken) == 3


@compiled
@jax.vmap
def countdowns(first):
    return gpu.scan_while(lambda x: x > 0, lambda x: (x - 1, 10 * x), first, 5)


@on_each_platform
@given(lists(0, 8, 3))
def test_a_scan_that_stops_repeats_its_last_state(platform, firsts):
    states, outputs = countdowns(platform, firsts)
    expected = np.maximum(firsts[:, None] - np.arange(6), 0)
    assert (states.tolist(), outputs.tolist()) == (
        expected.tolist(),
        (10 * expected[:, :-1]).tolist(),
    )


add_in_order = compiled(gpu.add_in_order)


@on_each_platform
@given(lists(0, 4, 12), st.integers(0, 99))
def test_sums_round_as_they_do_one_after_another(platform, places, seed):
    rng = np.random.default_rng(seed)
    array, values = rng.random(4, np.float32), rng.random((4, 1), np.float32)
    expected = array.copy()
    for place, value in zip(places, values.repeat(3), strict=True):
        expected[place : place + 1] += value
    assert add_in_order(platform, array, places.reshape(4, 3), values).tolist() == expected.tolist()


@compiled
def first_distinct(rounds, count):
    return distinct.first_distinct(lambda number: rounds[number], lambda x: x == 0, count, 4)


@on_each_platform
@given(lists(distinct.NONE, 3, 3 * (distinct.ROUNDS - 2)), st.integers(0, 4))
def test_different_numbers_are_kept_up_to_the_round_that_gives_enough(platform, draws, count):
    rounds, expected = np.append(draws, range(6)).reshape(-1, 3), []
    for drawn in rounds:
        for number in drawn if len(expected) < count else ():
            if number == 0 or number not in (*expected, distinct.NONE):
                expected.append(number)
    expected = [*expected, *[distinct.NONE] * 4][:4]
    assert first_distinct(platform, rounds, count).tolist() == expected
