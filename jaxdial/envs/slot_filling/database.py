"""Queries. Each gives a set of rows, [W]."""

import functools

import jax.numpy as jnp

from jaxdial.core import Array
from jaxdial.data.domain import Domain
from jaxdial.data.ontology import ABSENT, DONT_CARE
from jaxdial.ops import bitset


def matching(domain: Domain, values: Array) -> Array:
    """The rows that have these values [S] of the constraint slots."""
    starts = domain.ontology.starts[: domain.name_slot]
    rows = (domain.rows_with[start + values[slot]] for slot, start in enumerate(starts))
    return functools.reduce(jnp.bitwise_and, rows)


def every_row(domain: Domain) -> Array:
    return domain.rows_with[ABSENT]


def named(domain: Domain, name: Array) -> Array:
    """The rows that bear a name. A table of them would grow as the square of the rows."""
    rows = every_row(domain)
    for bit, rows_with_bit in enumerate(domain.name_bits):
        rows &= jnp.where(name >> bit & 1, rows_with_bit, ~rows_with_bit)
    return rows


def can_be_narrowed(domain: Domain, values: Array, rows: Array) -> Array:
    """Whether the `rows` that match `values` differ in a slot that the user may care about."""
    example = domain.cells[bitset.large_first(rows), :-1]
    return (rows & ~matching(domain, jnp.where(values == DONT_CARE, ABSENT, example))).any()
