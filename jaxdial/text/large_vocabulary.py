"""The two layers that a large vocabulary makes dear, with less work for a CPU.

Each gives the result of the plain formula, but for rounding.
"""

import jax
import jax.numpy as jnp

from jaxdial.core import Array, PyTree
from jaxdial.workarounds.barrier import computed_once

_LEAST = 2_048  # tokens, below which the bookkeeping costs more than it saves
_ROWS = 32  # enough for a matrix product to reach its speed


def pays(size: int) -> bool:
    """Whether to use this module for a vocabulary. An accelerator would wait for its loops."""
    return size >= _LEAST and jax.default_backend() == "cpu"


def cross_entropy(
    features: Array, table: Array, bias: Array, target: Array, mask: Array, smoothing: float
) -> Array:
    """`tokens.cross_entropy` of the logits `features @ table.T + bias`, skipping most padding."""
    order = jnp.argsort(~mask.ravel(), stable=True)
    rows = jax.lax.collapse(features, 0, -1).at[order].get(unique_indices=True)
    return _total(rows, table, bias, jnp.ravel(target)[order], mask.sum(), smoothing) / len(target)


def _total_and_gradients(
    rows: Array, table: Array, bias: Array, target: Array, count: Array, smoothing: float
) -> tuple[Array, PyTree]:
    """The loss of the first `count` rows. Its gradients come in the same pass over the logits."""
    size, matrix = len(table), computed_once(table.T)

    def of_rows(start: Array | int, number: int) -> tuple[Array, PyTree]:
        x, wanted = (jax.lax.dynamic_slice_in_dim(each, start, number) for each in (rows, target))
        counts, logits = start + jnp.arange(number) < count, x @ matrix + bias
        top = logits.max(1)
        odds = computed_once(jnp.exp(logits - top[:, None]))
        total = odds.sum(1)
        of_wanted = jnp.take_along_axis(logits, wanted[:, None], 1)[:, 0]
        nll = top + jnp.log(total) - (1 - smoothing) * of_wanted - smoothing * logits.mean(1)
        labels = (1 - smoothing) * (jnp.arange(size) == wanted[:, None]) + smoothing / size
        errors = computed_once((odds * (1 / total)[:, None] - labels) * counts[:, None])
        of_bias = jnp.ones(number) @ errors  # XLA sums columns slowly.
        return errors @ table, ((nll * counts).sum(), computed_once(x.T) @ errors, of_bias)

    # About four fifths of a batch are seldom padding. The rest is taken as far as it is needed.
    step = max(len(rows) // 16, 1)
    first = max(len(rows) - 3 * step, 1)

    def add(number: Array, so_far: PyTree) -> PyTree:
        of_x, sums = of_rows(start := first + number * step, step)
        of_x = jax.lax.dynamic_update_slice_in_dim(so_far[0], of_x, start, 0)
        return of_x, jax.tree.map(jnp.add, so_far[1], sums)

    of_x, sums = of_rows(0, first)
    so_far = jnp.pad(of_x, ((0, len(rows) - first), (0, 0))), sums
    of_x, (loss, of_matrix, of_bias) = jax.lax.fori_loop(0, -((first - count) // step), add, so_far)
    return loss, (of_x, of_matrix.T, of_bias)


_total = jax.custom_vjp(lambda *arguments: _total_and_gradients(*arguments)[0])
_total.defvjp(
    _total_and_gradients,
    lambda gradients, cotangent: (*(cotangent * each for each in gradients), None, None, None),
)


def projected(table: Array, matrix: Array, bias: Array, read: Array) -> Array:
    """`table[read] @ matrix + bias`, with one product for each distinct token that is `read`."""
    ranks = jnp.zeros(len(table), jnp.int32).at[read].set(1).cumsum()
    places = ranks[read] - 1
    distinct = jnp.zeros(read.size + -read.size % _ROWS, jnp.int32).at[places].set(read)
    return (_first_rows(table[distinct], matrix, ranks[-1]) + bias)[places]


def _first_rows_forward(x: Array, matrix: Array, count: Array) -> tuple[Array, PyTree]:
    """`x @ matrix` in at least the first `count` rows."""

    def add(number: Array, result: Array) -> Array:
        rows = jax.lax.dynamic_slice_in_dim(x, number * _ROWS, _ROWS)
        return jax.lax.dynamic_update_slice_in_dim(result, rows @ matrix, number * _ROWS, 0)

    start = jnp.zeros((len(x), matrix.shape[1]), x.dtype)
    return jax.lax.fori_loop(0, -(-count // _ROWS), add, start), (x, matrix, count)


def _first_rows_backward(saved: PyTree, cotangent: Array) -> PyTree:
    x, matrix, count = saved

    def add(number: Array, total: Array) -> Array:
        rows, of_rows = (
            jax.lax.dynamic_slice_in_dim(each, number * _ROWS, _ROWS) for each in (x, cotangent)
        )
        return total + computed_once(rows.T) @ of_rows

    of_matrix = jax.lax.fori_loop(0, -(-count // _ROWS), add, jnp.zeros_like(matrix))
    return _first_rows_forward(cotangent, matrix.T, count)[0], of_matrix, None


_first_rows = jax.custom_vjp(lambda *arguments: _first_rows_forward(*arguments)[0])
_first_rows.defvjp(_first_rows_forward, _first_rows_backward)
