"""What the user wants, how that changes, and whether they got it."""

import itertools
from typing import Self

import jax.numpy as jnp
from flax import struct

from jaxdial.core import Array
from jaxdial.data.domain import Domain
from jaxdial.data.goals import Goals
from jaxdial.data.ontology import ABSENT, DONT_CARE
from jaxdial.envs.slot_filling import database
from jaxdial.envs.slot_filling.acts import NO_SLOT, item, slot_of, value_of
from jaxdial.ops import bitset
from jaxdial.ops.choice import index_below
from jaxdial.ops.dice import Dice
from jaxdial.ops.fusion import computed_once

EXCLUSION = NO_SLOT  # stands for `name!=...` in a set of constraints
_MOST_FACTS = 2


class Goal(struct.PyTreeNode):
    values: Array  # [S + 1], of the constraint slots and the name; ABSENT where there is none
    excluded: Array  # a name that will not do, or ABSENT
    accepted: Array  # the name that the user has settled on, or ABSENT
    wanted: Array  # the set of slots to be told, the name aside
    unanswered: Array  # those of them not yet told about the accepted name
    considered: Array  # the set of slots that the user has given a value some thought for
    tried: Array  # [words], the values that the goal has had, as a set of all slots' codes

    @property
    def name(self) -> Array:
        return self.values[-1]

    @property
    def is_served(self) -> Array:
        return (self.accepted != ABSENT) & (self.unanswered == 0)

    def constraints(self, above: int = ABSENT) -> Array:
        """The set of constraints. With `above=DONT_CARE`, of those that rule something out."""
        exclusion = bitset.only_if(self.excluded != ABSENT, bitset.single(EXCLUSION))
        return bitset.from_flags(self.values > above) | exclusion

    def spoken(self, constraint: Array) -> Array:
        """A constraint as an item. As in PyDial, `name!=x` comes out as `name=x`."""
        slot = jnp.minimum(constraint, len(self.values) - 1)
        return item(slot, jnp.where(constraint == EXCLUSION, self.excluded, self.values[slot]))

    def assign(self, slots: Array, value: Array | int) -> Self:
        """Gives each of a set of slots the value."""
        chosen = bitset.to_flags(slots, len(self.values))
        return self.replace(values=jnp.where(chosen, value, self.values))

    def with_name(self, condition: Array, name: Array | int) -> Self:
        return self.assign(bitset.only_if(condition, bitset.single(len(self.values) - 1)), name)

    def any_name(self, condition: Array) -> Self:
        """Drops both constraints on the name."""
        excluded = jnp.where(condition, ABSENT, self.excluded)
        return self.with_name(condition, ABSENT).replace(excluded=excluded)

    def forget_answers(self, condition: Array) -> Self:
        return self.replace(
            accepted=jnp.where(condition, ABSENT, self.accepted),
            unanswered=jnp.where(condition, self.wanted, self.unanswered),
        )


def draw(domain: Domain, goals: Goals, dice: Dice) -> tuple[Goal, Array]:
    """A goal, and its constraints as items [C] in the order in which the user will say them."""
    index = jnp.searchsorted(goals.cumulative, dice.uniform(), side="right")
    orders = jnp.array(list(itertools.permutations(range(goals.slots.shape[1]))))
    order = orders[index_below(dice.uniform(), len(orders))]
    items = item(goals.slots[index, order], goals.values[index, order])
    slots, values = slot_of(items), value_of(items)  # [C]
    places = slots[:, None] == jnp.arange(domain.name_slot + 1)  # [C, S + 1]

    # The pool holds the name, which is wanted anyway, so a draw can be wasted.
    pool, wanted = domain.slot_set & ~domain.constraint_set, jnp.uint32(0)
    facts = index_below(dice.uniform(), _MOST_FACTS + 1)
    for fact in range(_MOST_FACTS):
        wanted |= bitset.only_if(fact < facts, bitset.draw(dice.uniform(), pool & ~wanted))
    wanted &= ~bitset.single(domain.name_slot)

    goal = Goal(
        values=jnp.where(places, values[:, None], ABSENT).max(0),
        excluded=jnp.int32(ABSENT),
        accepted=jnp.int32(ABSENT),
        wanted=wanted,
        unanswered=wanted,
        considered=bitset.single(slots).sum(dtype=jnp.uint32),
        tried=jnp.zeros_like(domain.listed_codes[0]),
    )
    for slot, value in zip(slots, values, strict=True):
        goal = _remember(domain, goal, slot, value)
    return goal, items


def change(domain: Domain, dice: Dice, goal: Goal, slot: Array, relax: Array) -> tuple[Goal, Array]:
    """Gives a slot a value that it has not had, or DONT_CARE. Returns the goal and the value."""
    untried = domain.listed_codes[slot] & ~goal.tried
    fresh = bitset.large_pick(dice.uniform(), untried) - jnp.asarray(domain.ontology.starts)[slot]
    has_others = bitset.has(goal.considered & domain.constraint_set, slot) & untried.any()
    value = computed_once(jnp.where(~relax & has_others, fresh, DONT_CARE))
    goal = goal.any_name(jnp.bool_(True)).assign(bitset.single(slot), value)
    goal = _remember(domain, goal, slot, value)
    considered = goal.considered | bitset.only_if(~relax, bitset.single(slot))
    return goal.replace(considered=considered), value


def allowed_names(domain: Domain, goal: Goal) -> Array:
    """The rows [W] that meet the constraints on the name."""
    insists = goal.name > DONT_CARE
    rows = database.named(domain, jnp.where(insists, goal.name, goal.excluded))
    return jnp.where(insists, rows, ~rows)


def faults(domain: Domain, goal: Goal) -> dict[str, Array]:
    """Why the dialogue would fail if it ended now. The values that were told are not checked."""
    accepted = goal.accepted != ABSENT
    suitable = database.matching(domain, goal.values) & database.named(domain, goal.accepted)
    another = (goal.name > DONT_CARE) & (goal.name != goal.accepted)
    return {
        "no offer stands accepted": ~accepted,
        "a question about the offer is unanswered": accepted & (goal.unanswered != 0),
        "the accepted offer breaks a constraint": accepted & ~suitable.any(),
        "the user wanted another name": accepted & (another | (goal.excluded == goal.accepted)),
    }


def _remember(domain: Domain, goal: Goal, slot: Array, value: Array) -> Goal:
    code = jnp.asarray(domain.ontology.starts)[slot] + value
    return goal.replace(tried=goal.tried | bitset.large_single(code, len(goal.tried)))
