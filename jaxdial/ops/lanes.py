"""A loop for work of uneven length, such as utterances.

Under `vmap`, `lax.while_loop` runs every example until the last has finished. On a CPU most of
that work is waste, so this loop works on a few unfinished examples at a time.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxdial.core import Array, PyTree, T, select

LANES = 16  # enough for a CPU's matrix products to reach their speed


def while_loop(
    goes_on: Callable[[T], Array],
    step: Callable[[PyTree, T], T],
    constants: PyTree,
    state: T,
    lanes: int = LANES,
) -> T:
    """`lax.while_loop` over `step(constants, state)`, which may close over no traced value."""

    def plain(constants: PyTree, state: T) -> T:
        return jax.lax.while_loop(goes_on, lambda state: step(constants, state), state)

    def batched(size: int, are_batched: PyTree, constants: PyTree, states: T) -> PyTree:
        is_own, is_batched = are_batched
        states = jax.tree.map(
            lambda x, has_axis: x if has_axis else jnp.broadcast_to(x, (size, *x.shape)),
            states,
            is_batched,
        )
        axes = jax.tree.map(lambda own: 0 if own else None, is_own)
        are_live = jax.vmap(goes_on)

        def held_step(constants: PyTree, state: T) -> T:
            return select(goes_on(state), step(constants, state), state)

        def shift(states: T) -> T:
            """Works on the first unfinished examples until a quarter of the lanes fall idle."""
            places = jnp.cumsum(are_live(states))
            rows = (places <= jnp.arange(lanes)[:, None]).sum(1)  # `size` for a spare lane
            rows = rows[0] if lanes == 1 else rows

            def taken(x: Array) -> Array:
                return x.at[rows].get(mode="clip")

            own = jax.tree.map(lambda x, own: taken(x) if own else x, constants, is_own)
            enough = jnp.where(places[-1] > lanes, 3 * lanes // 4, 0)
            part = jax.tree.map(taken, states)
            if lanes == 1:  # With no batch axis, a branch within the step stays real.
                part = plain(own, part)
            else:
                part = jax.lax.while_loop(
                    lambda part: (are_live(part) & (rows < size)).sum() > enough,
                    lambda part: jax.vmap(held_step, (axes, 0))(own, part),
                    part,
                )
            return jax.tree.map(lambda x, new: x.at[rows].set(new, mode="drop"), states, part)

        if size <= lanes or jax.default_backend() != "cpu":
            states = jax.vmap(plain, (axes, 0))(constants, states)
        else:
            states = jax.lax.while_loop(lambda states: are_live(states).any(), shift, states)
        return states, jax.tree.map(lambda _: True, states)

    loop = jax.custom_batching.custom_vmap(plain)
    loop.def_vmap(batched)
    return loop(*jax.tree.map(jnp.asarray, (constants, state)))
