"""What either side says in a turn. An item, `slot=value`, is packed into one number."""

from typing import Self

import jax.numpy as jnp
from flax import struct

from jaxdial.core import Array
from jaxdial.envs.slot_filling.database import Domain
from jaxdial.envs.slot_filling.ontology import ABSENT, MAX_SLOTS, VALUE_BITS
from jaxdial.envs.speech import USER_ACTS
from jaxdial.ops import bitset

MAX_ITEMS = 8  # of a user's act
# The slots of `type=restaurant`, and of a bare "I don't care".
TYPE, NO_SLOT = MAX_SLOTS, MAX_SLOTS + 1
NO_ITEM = NO_SLOT << VALUE_BITS | ABSENT

(
    NULL, HELLO, THANKYOU, ACK, BYE, REQMORE, DENY, REPEAT,
    REQUEST, INFORM, CONFIRM, AFFIRM, NEGATE, REQALTS,
) = range(len(USER_ACTS))  # fmt: skip


class System:
    """The kinds of the system's acts. NO_MORE lists the matches, when all have been offered."""

    HELLO, REQUEST, CONFIRM, SELECT, OFFER, NO_MATCH, NO_MORE, REQMORE, BYE, NULL = range(10)


def item(slot: Array | int, value: Array | int) -> Array:
    return jnp.asarray(slot << VALUE_BITS | value, jnp.int32)


def slot_of(item: Array) -> Array:
    return item >> VALUE_BITS


def value_of(item: Array) -> Array:
    return item & (1 << VALUE_BITS) - 1


def among(kind: Array, *kinds: int) -> Array:
    return bitset.has(bitset.of(kinds), kind)


class UserAct(struct.PyTreeNode):
    kind: Array  # [], an index into USER_ACTS
    items: Array  # [K], padded with NO_ITEM


class SystemAct(struct.PyTreeNode):
    """A full act. `step` takes one in place of an action's number."""

    kind: Array  # [], one of `System`
    stated: Array  # [], the set of slots that it asks about or gives, the name aside
    values: Array  # [S + 1], of the constraints and the name; ABSENT where it gives none
    other: Array  # [], the second option of a SELECT
    rows: Array  # [W], those that a NO_MORE lists

    @classmethod
    def bare(cls, domain: Domain, kind: int) -> Self:
        values = jnp.full(domain.name_slot + 1, ABSENT, jnp.int32)
        rows = jnp.zeros_like(domain.first_of_name)
        return cls(jnp.int32(kind), jnp.uint32(0), values, jnp.int32(ABSENT), rows)

    @property
    def slot(self) -> Array:
        """What a REQUEST, CONFIRM or SELECT is about."""
        return bitset.first(self.stated)

    @property
    def value(self) -> Array:
        """What a CONFIRM or SELECT proposes."""
        return self.values.max()

    @property
    def name(self) -> Array:
        return self.values[-1]

    def repeats(self, earlier: Self) -> Array:
        same = (self.values == earlier.values).all() & (self.other == earlier.other)
        swapped = (self.value == earlier.other) & (self.other == earlier.value)
        return (
            (self.kind == earlier.kind)
            & (self.stated == earlier.stated)
            & (same | (swapped & (self.kind == System.SELECT)))
            & (self.rows == earlier.rows).all()
        )
