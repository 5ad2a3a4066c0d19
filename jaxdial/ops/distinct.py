"""Drawing a few different numbers, by rejecting those that were drawn before."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxdial.core import Array
from jaxdial.ops import bitset
from jaxdial.workarounds.barrier import computed_once

NONE = -1  # a draw that failed, or a place that is not filled
ROUNDS = 16  # that an accelerator draws


def first_distinct(
    draw: Callable[[Array], Array], may_repeat: Callable[[Array], Array], count: Array, size: int
) -> Array:
    """The first `size` different numbers of `draw(0)`, `draw(1)` and so on, padded with NONE.

    The round in which they reach `count` is the last. A round draws at most 32 - `size` numbers,
    from 0 up. Those that `may_repeat` count as different each time.

    A CPU draws a round at a time. An accelerator would wait for the host after each, so it draws
    `ROUNDS` at once. It gives the same numbers, unless even those rounds hold too few.
    """
    form = _round_by_round if jax.default_backend() == "cpu" else _all_at_once
    return form(draw, may_repeat, count, size)


def _round_by_round(
    draw: Callable[[Array], Array], may_repeat: Callable[[Array], Array], count: Array, size: int
) -> Array:
    def draw_more(loop: tuple[Array, Array]) -> tuple[Array, Array]:
        number, found = loop
        stream = computed_once(jnp.concatenate([found, draw(number)]))
        order = np.arange(len(stream), dtype=np.int32)
        marks = computed_once(jnp.where(may_repeat(stream), NONE - 1 - order, stream))
        is_new = stream != NONE
        for place in order[:-1]:
            is_new &= (marks != marks[place]) | (order <= place)
        new, ranks = bitset.from_flags(computed_once(is_new)), jnp.arange(size)
        return number + 1, jnp.where(ranks < bitset.size(new), stream[bitset.nth(new, ranks)], NONE)

    start = jnp.int32(0), jnp.full(size, NONE, jnp.int32)
    return jax.lax.while_loop(lambda loop: (loop[1] != NONE).sum() < count, draw_more, start)[1]


def _all_at_once(
    draw: Callable[[Array], Array], may_repeat: Callable[[Array], Array], count: Array, size: int
) -> Array:
    rounds = computed_once(jax.vmap(draw)(jnp.arange(ROUNDS, dtype=jnp.int32)))
    stream, order = rounds.ravel(), jnp.arange(rounds.size)
    is_new, found, found_in = stream != NONE, [], []
    for _ in range(size):
        place = jnp.where(is_new, order, rounds.size).min()
        found.append(stream.at[place].get(mode="fill", fill_value=NONE))
        found_in.append(place // rounds.shape[1])
        is_new &= (order > place) & ((stream != found[-1]) | may_repeat(stream))
    last = jnp.where(jnp.arange(size) < count, jnp.stack(found_in), -1).max()
    return jnp.where(jnp.stack(found_in) <= last, jnp.stack(found), NONE)
