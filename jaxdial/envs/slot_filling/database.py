"""Queries. Each gives a set of rows, [W]."""

import functools

import jax.numpy as jnp

from jaxdial.core import Array
from jaxdial.data.domain import Domain
from jaxdial.data.ontology import ABSENT, DONT_CARE
from jaxdial.ops import bitset


def matching(domain: Domain, values: Array) -> Array:
    """The rows that have these values [S] of the constraint slots."""
    rows = (_allowed(domain, slot, values[slot]) for slot in range(domain.name_slot))
    return functools.reduce(jnp.bitwise_and, rows)


def named(domain: Domain, name: Array) -> Array:
    """The rows that bear a name."""
    return _with_code(domain, domain.name_slot, name)


def can_be_narrowed(domain: Domain, values: Array, rows: Array) -> Array:
    """Whether the `rows` that match `values` differ in a slot that the user may care about."""
    example = domain.cells[bitset.large_first(rows), :-1]
    return (rows & ~matching(domain, jnp.where(values == DONT_CARE, ABSENT, example))).any()


def _allowed(domain: Domain, slot: int, value: Array) -> Array:
    if slot in domain.rows_with:
        return domain.rows_with[slot][value]
    is_open = (value == ABSENT) | (value == DONT_CARE)
    return jnp.where(is_open, domain.every_row, _with_code(domain, slot, value))


def _with_code(domain: Domain, slot: int, code: Array) -> Array:
    rows = domain.every_row
    for bit, rows_with_bit in enumerate(domain.code_bits[slot]):
        rows &= jnp.where(code >> bit & 1, rows_with_bit, ~rows_with_bit)
    return rows
