import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxdial.ops import choice
from jaxdial.workarounds import loops


@functools.partial(jax.jit, static_argnums=0)
def powers(width, bases, exponents):
    def power(base, exponent):
        def step(constants, now):
            return now[0] * constants["base"] % constants["modulus"], now[1] - 1

        constants = {"base": base, "modulus": 1009}
        return loops.ragged_while_loop(
            lambda now: now[1] > 0, step, constants, (1, exponent), width
        )[0]

    return jax.vmap(jax.vmap(power), (0, None))(bases, exponents)


@pytest.mark.parametrize("width", [1, 4, 64])
@given(st.lists(st.integers(0, 40), min_size=23, max_size=23))
def test_each_example_gets_its_own_number_of_steps(width, exponents):
    bases = np.arange(46).reshape(2, 23)
    expected = [
        [pow(int(b), e, 1009) for b, e in zip(row, exponents, strict=True)] for row in bases
    ]
    assert powers(width, bases, np.array(exponents)).tolist() == expected


draw_all = jax.jit(jax.vmap(choice.categorical, (0, None)))


@given(st.lists(st.floats(-4, 4) | st.just(-np.inf), min_size=39, max_size=39))
def test_categorical_inverts_the_distribution(logits):
    logits = jnp.array([0.0, *logits])
    draws = np.append((np.arange(20_000) + 0.5) / 20_000, [0, 1 - 2**-24])
    shares = np.bincount(draw_all(draws, logits), minlength=40) / len(draws)
    np.testing.assert_allclose(shares, jax.nn.softmax(logits), atol=3e-4)
    assert not shares[np.isneginf(logits)].any()
