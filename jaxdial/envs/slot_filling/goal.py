"""The user's goal: how it is drawn and changed, whether it was met, and tables of all goals."""

import functools
import itertools
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxdial.core import Array
from jaxdial.envs.slot_filling import database
from jaxdial.envs.slot_filling.acts import NO_SLOT, item, slot_of, value_of
from jaxdial.envs.slot_filling.database import Domain
from jaxdial.envs.slot_filling.ontology import ABSENT, DONT_CARE, UNKNOWN, Ontology
from jaxdial.errors import UsageError
from jaxdial.ops import bitset
from jaxdial.workarounds.barrier import computed_once
from jaxdial.workarounds.random import CounterRNG, index_below

CONSTRAINTS = 3  # of a goal
EXCLUSION = NO_SLOT  # stands for `name!=...` in a set of constraints
_MOST_FACTS = 2
_LEAST_DRAWN = 2**14  # goals of a table that is drawn from rows
_MOST_COMBINATIONS = 2**22  # of the values in a table's lists, which PyDial's rule counts


class Goals(struct.PyTreeNode):
    """The goals that a domain's users have. Axes: G goals, C constraints of a goal."""

    slots: Array  # [G, C]
    values: Array  # [G, C]
    cumulative: Array  # [G], the chance of this goal or an earlier one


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


def draw(domain: Domain, goals: Goals, rng: CounterRNG) -> tuple[Goal, Array]:
    """A goal, and its constraints as items [C] in the order in which the user will say them."""
    index = jnp.searchsorted(goals.cumulative, rng.uniform(), side="right")
    orders = jnp.array(list(itertools.permutations(range(goals.slots.shape[1]))))
    order = orders[index_below(rng.uniform(), len(orders))]
    items = item(goals.slots[index, order], goals.values[index, order])
    slots, values = slot_of(items), value_of(items)  # [C]
    places = slots[:, None] == jnp.arange(domain.name_slot + 1)  # [C, S + 1]

    # The pool holds the name, which is wanted anyway, so a draw can be wasted.
    pool, wanted = domain.slot_set & ~domain.constraint_set, jnp.uint32(0)
    facts = index_below(rng.uniform(), _MOST_FACTS + 1)
    for fact in range(_MOST_FACTS):
        wanted |= bitset.only_if(fact < facts, bitset.draw(rng.uniform(), pool & ~wanted))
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


def change(
    domain: Domain, rng: CounterRNG, goal: Goal, slot: Array, relax: Array
) -> tuple[Goal, Array]:
    """Gives a slot a value that it has not had, or DONT_CARE. Returns the goal and the value."""
    untried = domain.listed_codes[slot] & ~goal.tried
    fresh = bitset.large_pick(rng.uniform(), untried) - jnp.asarray(domain.ontology.starts)[slot]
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


def from_rows(ontology: Ontology) -> Goals:
    """Goals that each describe a row, so that any table has some. All rows are sought alike.

    A goal takes a row's values in slots drawn from those that the row fills, and any one value of
    a list. As in PyDial, a user is as likely not to care as to want any one value, but here always
    cares about the first slot.
    """
    rng = np.random.RandomState(0)  # NumPy promises that this generator never changes.
    cells = ontology.cells()[:, :-1]
    sought = np.flatnonzero((cells != UNKNOWN).any(1))
    if not len(sought):
        raise UsageError("no row has a value for any constraint")
    sought = np.tile(sought, -(-_LEAST_DRAWN // len(sought)))
    cells = cells[sought]
    for slot in ontology.numbers(tuple(dict(ontology.lists))):
        rows, codes = ontology.entries(slot)
        first, end = np.searchsorted(rows, [sought, sought + 1])
        cells[:, slot] = codes[first + ((end - first) * rng.random_sample(len(sought))).astype(int)]
    slots = (rng.random_sample(cells.shape) + (cells == UNKNOWN)).argsort(1)[:, :CONSTRAINTS]
    values = np.take_along_axis(cells, slots, 1)
    is_indifferent = rng.random_sample(slots.shape) < 1 / (ontology.sizes[slots] + 1)
    is_indifferent[:, 0] = False
    values[is_indifferent | (values == UNKNOWN)] = DONT_CARE
    reached = np.arange(1, len(slots) + 1) / len(slots)
    return Goals(*jax.device_put((slots.astype(np.int32), values, reached.astype(np.float32))))


def as_in_pydial(ontology: Ontology, fewest_rows: int = 2, most_rows: int = 3) -> Goals:
    """What PyDial gets by redrawing uniform slots and values until 2 or 3 rows match."""
    count = len(ontology.constraints)
    entries = list(map(ontology.entries, range(count)))

    @functools.cache
    def accepted(slots: tuple[int, ...]) -> np.ndarray:
        values = _combinations(len(ontology.rows), [entries[slot] for slot in slots])
        values = values[(values != UNKNOWN).all(1)]
        keys = values @ (2**20) ** np.arange(len(slots))
        _, firsts, rows = np.unique(keys, return_index=True, return_counts=True)
        return values[firsts[(fewest_rows <= rows) & (rows <= most_rows)]]

    slots_of_goals, values_of_goals = [], []
    for slots in map(np.array, itertools.combinations(range(count), min(CONSTRAINTS, count))):
        for cares in map(np.array, itertools.product((True, False), repeat=len(slots))):
            found = accepted(tuple(slots[cares]))
            values = np.full((len(found), len(slots)), DONT_CARE, np.int32)
            values[:, cares] = found
            values_of_goals.append(values)
            slots_of_goals.append(np.broadcast_to(slots, values.shape).astype(np.int32))
    slots, values = np.concatenate(slots_of_goals), np.concatenate(values_of_goals)
    if not len(slots):
        raise UsageError(f"no goal matches between {fewest_rows} and {most_rows} rows of the table")
    reached = np.cumsum(1 / (ontology.sizes[slots] + 1.0).prod(1))
    return Goals(*jax.device_put((slots, values, (reached / reached[-1]).astype(np.float32))))


def _combinations(count: int, columns: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Each way to take one value from each of these columns of entries, for all `count` rows."""
    owners, values = np.arange(count), np.zeros((count, 0), np.int32)
    for rows, codes in columns:
        first, end = np.searchsorted(rows, [owners, owners + 1])
        if (end - first).sum() > _MOST_COMBINATIONS:
            raise UsageError("the lists of this table are too long for goals=pydial")
        copies = np.arange(len(owners)).repeat(end - first)
        places = first[copies] + np.arange(len(copies)) - np.searchsorted(copies, copies)
        owners, values = owners[copies], np.column_stack([values[copies], codes[places]])
    return values
