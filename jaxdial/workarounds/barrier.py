"""Keeping XLA from computing the same thing many times."""

import jax

from jaxdial.core import T


def computed_once(tree: T) -> T:
    """`tree` itself, but written to memory before anything reads it.

    On a CPU, XLA copies a chain of cheap operations into every loop that uses its result, and runs
    it again for each element there. It drops an optimisation barrier before it does so, but it
    does not look through a branch whose outcome it cannot see. Slot filling plays 20 times as fast,
    and compiles in half the time.
    """

    def barrier(tree: T) -> T:
        return jax.tree.map(jax.lax.optimization_barrier, tree)

    def branch(tree: T) -> T:
        return jax.lax.cond(jax.lax.optimization_barrier(True), lambda same: same, barrier, tree)

    return jax.lax.platform_dependent(tree, cpu=branch, default=barrier)
