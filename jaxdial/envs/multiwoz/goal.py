"""ConvLab-2's goal generator. Its loops of retries are solved exactly when the data loads."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxdial.core import Array
from jaxdial.envs.multiwoz import acts
from jaxdial.envs.multiwoz.acts import (
    ABSENT,
    ATTRACTION,
    DOMAINS,
    HOTEL,
    RESTAURANT,
    SHORT_NAMES,
    SLOT,
    SLOTS,
    TAXI,
    TRAIN,
    taken,
)
from jaxdial.envs.multiwoz.database import WINDOW, Database, Table, numbering
from jaxdial.ops import bitset
from jaxdial.workarounds.barrier import computed_once
from jaxdial.workarounds.random import CounterRNG, index_below

MOST_DOMAINS = 3
DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_REPAIR_TRIES = 100
_BOOKS = acts.slots("Ref")  # stands for the booking among the wanted slots, as they are drawn
_DRAWN_SINGLY = ("Day", "People", "Stay", "Time", "Depart", "Dest")

Weighted = tuple[Sequence[int] | np.ndarray, Sequence[float] | np.ndarray]  # outcomes, weights


class Goal(struct.PyTreeNode):
    """The domains [G] that a user will deal with, in order. One that is not `present` is empty."""

    domains: Array
    present: Array
    values: Array  # [G, S], the real constraints and the booking; else ABSENT
    first_choice: Array  # [G, S], the same, unless the user first tries what no row matches
    constrained: Array  # sets of slots, without those of the booking
    wanted: Array  # sets of slots
    books: Array
    window: Array  # the word at which `rows` begin
    rows: Array  # [G, WINDOW], the set of those that meet the real constraints


class Distributions(struct.PyTreeNode):
    """Many discrete distributions, each drawn from in constant time by Walker's alias method."""

    starts: Array
    sizes: Array
    chances: Array  # of a cell's first outcome
    outcomes: Array  # [cells, 2]

    @classmethod
    def of(cls, each: Sequence[Weighted]) -> Self:
        chances: list[float] = []
        pairs: list[list[int]] = []
        for outcomes, weights in each:
            scaled = (np.asarray(weights) * (len(weights) / math.fsum(weights))).tolist()
            own = [[int(outcome)] * 2 for outcome in outcomes]
            large = [cell for cell, chance in enumerate(scaled) if chance >= 1]
            small = [cell for cell, chance in enumerate(scaled) if chance < 1]
            while small and large:
                cell, donor = small.pop(), large[-1]
                own[cell][1] = own[donor][0]
                scaled[donor] -= 1 - scaled[cell]
                if scaled[donor] < 1:
                    small.append(large.pop())
            chances += scaled
            pairs += own
        sizes = np.array([len(weights) for _, weights in each], np.int32)
        starts = np.cumsum(sizes, dtype=np.int32) - sizes
        arrays = starts, sizes, np.array(chances, np.float32), np.array(pairs, np.int32)
        return cls(*jax.device_put(arrays))

    def draw(self, rng: CounterRNG, which: Array) -> Array:
        """An outcome of each of the distributions `which`."""
        cell = self.starts[which] + index_below(rng.uniform(*which.shape), self.sizes[which])
        cell = computed_once(cell)
        is_alias = rng.uniform(*which.shape) >= self.chances[cell]
        return taken(self.outcomes.ravel(), 2 * cell + is_alias)


class GoalModel(struct.PyTreeNode):
    """A search is one outcome for a domain's constraints, with its first choice. N searches."""

    orders: Distributions  # one, over the rows of `domains`
    domains: Array  # [orders, G], padded with -1
    searches: Distributions  # for each domain
    constraints: Array  # [N, S]
    details: Array  # [N, 4]: the first choice's own slot and value, its `extras`, and the window
    extras: Distributions  # for each set of constraint slots, over the sets of wanted ones
    singles: Distributions  # for each domain and slot, over its values
    days: Array  # [7], the values from Monday on
    numbers: Array  # [V], of a day in the week, or the number that a value spells
    cambridge: Array

    @classmethod
    def of(cls, model: Sequence[Any], tables: Sequence[Table], values: Sequence[str]) -> Self:
        """From the six parts of the published goal model."""
        slot_chances, _, orders, booking_chances, _, slot_sets = model
        number, frequencies = numbering(values), value_frequencies(model)
        details: list[np.ndarray] = []
        constraints, searches, extras = [], [], []
        for table in tables:
            name, first, weights = DOMAINS[table.domain].lower(), sum(map(len, details)), []
            for long_names, count in slot_sets[name]["info"].items():
                slots = [SHORT_NAMES[slot] for slot in long_names]
                if not slots and (table.domain, "Department") in frequencies:
                    continue  # Only the police have no constraints.
                wishes = {SLOT[SHORT_NAMES[s]]: p for s, p in slot_chances[name]["reqt"].items()}
                wishes = {slot: p for slot, p in wishes.items() if SLOTS[slot] not in slots}
                extras.append(_subsets(wishes | {SLOT["Ref"]: booking_chances[name]}))
                rows, changes, chances = _searches(table, slots, frequencies, number)
                constraints.append(rows)
                windows = _windows(table, rows, number)
                details.append(np.c_[changes, np.full(len(rows), len(extras) - 1), windows])
                weights.append(chances * (count * math.fsum(extras[-1][1])))
            searches.append((np.arange(first, sum(map(len, details))), np.concatenate(weights)))

        orders = {order: chance for order, chance in orders.items() if order}
        domains = [[DOMAINS.index(name.capitalize()) for name in order] for order in orders]
        singles = [
            frequencies.get(key, {"": 1.0}) for key in itertools.product(range(len(tables)), SLOTS)
        ]
        numbers = [
            DAYS.index(t) if t in DAYS else int(t) if t in set("12345") else 0 for t in values
        ]
        arrays = {
            "domains": np.array([(order + [-1] * 2)[:MOST_DOMAINS] for order in domains], np.int32),
            "constraints": np.concatenate(constraints).astype(np.int16),
            "details": np.concatenate(details).astype(np.int16),
            "days": np.array([number[day] for day in DAYS], np.int32),
            "numbers": np.array(numbers, np.int32),
            "cambridge": np.int32(number["cambridge"]),
        }
        return cls(
            orders=Distributions.of([(range(len(orders)), list(orders.values()))]),
            searches=Distributions.of(searches),
            extras=Distributions.of(extras),
            singles=Distributions.of([([number[t] for t in s], [*s.values()]) for s in singles]),
            **jax.device_put(arrays),
        )

    def values(self, rng: CounterRNG, domain: Array, slots: np.ndarray) -> Array:
        """A value for each of a domain's `slots`, by its frequency in the corpus's goals."""
        return self.singles.draw(rng, domain * len(SLOTS) + slots)


def value_frequencies(model: Sequence[Any]) -> dict[tuple[int, str], Mapping[str, float]]:
    """By domain and slot, for constraints and bookings."""
    return {
        (domain, SHORT_NAMES[slot]): frequencies
        for domain, name in enumerate(DOMAINS)
        for part in ("info", "book")
        for slot, frequencies in model[1][name.lower()].get(part, {}).items()
    }


def _subsets(chances: Mapping[int, float]) -> Weighted:
    """The sets that are not empty, where each slot is in with its own chance."""
    sets, weights = np.zeros(1, int), np.ones(1)
    for slot, chance in chances.items():
        sets = np.r_[sets, sets | 1 << slot]
        weights = np.r_[weights * (1 - chance), weights * chance]
    possible = (sets > 0) & (weights > 0)
    return sets[possible], weights[possible]


def _searches(
    table: Table,
    slots: Sequence[str],
    frequencies: Mapping[tuple[int, str], Mapping[str, float]],
    number: Mapping[str, int],
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The real constraints [n, S] for these slots, each first choice [n, 2], and their chances."""
    if table.domain == TAXI:  # Its places are drawn singly, whichever slots it has.
        slots = [slot for slot in slots if slot not in _DRAWN_SINGLY]
    lists = [list(frequencies[table.domain, slot]) for slot in slots]
    chances, matches = np.ones(()), np.full(-(-len(table.rows) // bitset.WORD), 2**32 - 1, "u4")
    for slot, texts in zip(slots, lists, strict=True):
        own = np.array(list(frequencies[table.domain, slot].values()))
        is_route = table.domain == TRAIN and slot in ("Depart", "Dest")
        chances = chances[..., None] * (np.ones(len(own)) if is_route else own)
        matches = matches[..., None, :] & bitset.pack(table.matching(slot, texts))
    if table.domain == TRAIN:
        axes = [slots.index(slot) for slot in ("Depart", "Dest")]
        routes = np.zeros([len(lists[axis]) for axis in axes])
        for row in table.rows:
            routes[tuple(lists[axis].index(row[slots[axis]]) for axis in axes)] += 1
        np.moveaxis(chances, axes, (-2, -1))[...] *= routes / len(table.rows)

    found = list(_repaired(chances, np.asarray(matches.any(-1))))
    places, changed, before, weights = (np.concatenate(part) for part in zip(*found, strict=True))
    if table.domain == TRAIN:  # It keeps no first choice, so outcomes that end alike are one.
        flat = np.ravel_multi_index(tuple(places.T), chances.shape)
        merged = np.bincount(flat, weights, chances.size).reshape(chances.shape)
        places, weights = np.argwhere(merged), merged[merged > 0]
        changed = before = np.full(len(places), -1)
    rows, changes = np.full((len(places), len(SLOTS)), ABSENT), np.full((len(places), 2), -1)
    for axis, (slot, texts) in enumerate(zip(slots, lists, strict=True)):
        numbers, is_changed = np.array([number[text] for text in texts]), changed == axis
        rows[:, SLOT[slot]] = numbers[places[:, axis]]
        changes[is_changed, 0], changes[is_changed, 1] = SLOT[slot], numbers[before[is_changed]]
    return rows, changes, weights


def _repaired(chances: np.ndarray, is_met: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Outcomes on a grid with an axis for each slot: place, axis changed, place before, chance.

    Constraints that no row meets are given one uniform value for one uniform slot, until one does.
    """
    is_kept = is_met & (chances > 0)
    unchanged = np.full(is_kept.sum(), -1)
    yield np.argwhere(is_kept), unchanged, unchanged, chances[is_kept]
    shares = [1 / (is_met.ndim * size) for size in is_met.shape]
    per_try = sum(is_met.sum(axis, keepdims=True) * share for axis, share in enumerate(shares))
    tries = np.zeros(())  # on average; a sum, since a power rounds differently on other machines
    for _ in range(_REPAIR_TRIES):
        tries = 1 + (1 - per_try) * tries
    failing = ~is_met * chances * tries
    for axis, share in enumerate(shares):
        lines = (
            np.moveaxis(failing, axis, -1)[..., None] * np.moveaxis(is_met, axis, -1)[..., None, :]
        )
        *others, before, after = np.nonzero(lines)
        places = np.stack([*others[:axis], after, *others[axis:]], -1)
        yield places, np.full(len(places), axis), before, lines[lines > 0] * share


def _windows(table: Table, constraints: np.ndarray, number: Mapping[str, int]) -> np.ndarray:
    """The first of `WINDOW` words that hold all rows which could meet each search, on any day."""
    if table.domain != TRAIN:
        return np.zeros(len(constraints), int)
    first: dict[tuple[int, ...], int] = {}
    for place, row in enumerate(table.rows):
        word = min(place // bitset.WORD, -(-len(table.rows) // bitset.WORD) - WINDOW)
        first.setdefault((number[row["Depart"]], number[row["Dest"]]), word)
    routes = constraints[:, [SLOT["Depart"], SLOT["Dest"]]].tolist()
    return np.array([first[tuple(route)] for route in routes])


def draw(model: GoalModel, database: Database, rng: CounterRNG) -> Goal:
    order = model.domains[model.orders.draw(rng, jnp.int32(0))]
    present, domains = order >= 0, jnp.maximum(order, 0)
    search = model.searches.draw(rng, domains)
    changed, tried, extras, window = taken(model.details, search).astype(jnp.int32).T
    extras = bitset.only_if(present, model.extras.draw(rng, extras).astype(jnp.uint32))
    books, changed = (extras & _BOOKS) != 0, jnp.where(present, changed, -1)
    booking = bitset.only_if(books, jnp.asarray(acts.BOOKED)[domains])

    values = jnp.where(present[:, None], taken(model.constraints, search).astype(jnp.int32), ABSENT)
    singly = np.array([SLOT[slot] for slot in _DRAWN_SINGLY])
    drawn = model.values(rng, domains[:, None], singly)
    needed = computed_once(booking | bitset.only_if(order == TAXI, acts.slots("Depart Dest")))
    for place, slot in enumerate(singly):
        values = jnp.where(acts.flags(needed & bitset.of([slot])), drawn[:, place, None], values)
    values = _linked(model, database, rng, order, computed_once(values), books, changed >= 0)

    values, window = computed_once((values, window))
    first_choice = jnp.where(np.arange(len(SLOTS)) == changed[:, None], tried[:, None], values)
    return Goal(
        domains=domains,
        present=present,
        values=values,
        first_choice=first_choice,
        constrained=acts.packed(values != ABSENT) & ~booking,
        wanted=extras & ~_BOOKS,
        books=books,
        window=window,
        rows=jax.vmap(database.queries.passing)(domains, values, window),
    )


def _linked(
    model: GoalModel,
    database: Database,
    rng: CounterRNG,
    order: Array,
    values: Array,
    books: Array,
    has_first_choice: Array,
) -> Array:
    """The `values` [G, S] once the domains of a goal agree with one another."""

    def of(domain: int, each: Array) -> Array:
        """The entry of a domain, or zero if the goal lacks it."""
        is_own = (order == domain).reshape(-1, *[1] * (each.ndim - 1))
        return sum(jnp.where(is_own, each, 0), jnp.int32(0))

    taxi, hotel, restaurant, train, attraction = (
        dict(zip(SLOTS, of(domain, values), strict=True))
        for domain in (TAXI, HOTEL, RESTAURANT, TRAIN, ATTRACTION)
    )
    changes: list[tuple[int, str, Array, Array | int]] = []

    places = model.values(rng, jnp.int32(TAXI), np.array([SLOT["Depart"], SLOT["Dest"]]))
    goes_nowhere, moves_start = taxi["Depart"] == taxi["Dest"], rng.uniform() < 0.5
    commutes = order[2] == TAXI
    is_timed = commutes & (order[1] == RESTAURANT) & books[1]
    changes += [
        (TAXI, "Depart", goes_nowhere & moves_start, places[0]),
        (TAXI, "Dest", goes_nowhere & ~moves_start, places[1]),
        (TAXI, "Depart", commutes, ABSENT),
        (TAXI, "Dest", commutes, ABSENT),
        (TAXI, "Arrive", is_timed, restaurant["Time"]),
        (TAXI, "Leave", is_timed, ABSENT),
    ]

    nearby = jnp.where(np.array(SLOTS) == "Area", attraction["Area"], values[1])
    exists = database.queries.passing(jnp.int32(RESTAURANT), nearby, jnp.int32(0)).any()
    follows = (order[0] == ATTRACTION) & ~has_first_choice[1] & (attraction["Area"] != ABSENT)
    moves = follows & (restaurant["Area"] != ABSENT) & exists & (rng.uniform() < 0.5)
    has_room = of(HOTEL, books) > 0
    has_both = has_room & (of(RESTAURANT, books) > 0)
    changes += [
        (RESTAURANT, "Area", moves, attraction["Area"]),
        (RESTAURANT, "Day", has_both, hotel["Day"]),
        (RESTAURANT, "People", has_both & (rng.uniform() < 0.5), hotel["People"]),
    ]

    nights = jnp.where(train["Dest"] == model.cambridge, 0, model.numbers[hotel["Stay"]])
    day = model.days[(model.numbers[hotel["Day"]] + nights) % len(DAYS)]
    changes.append((TRAIN, "Day", has_room, day))  # Every train starts or ends in Cambridge.

    hit = [
        bitset.only_if(happens & (order == domain), acts.slots(slot))
        for domain, slot, happens, _ in changes
    ]
    hit, new = computed_once((hit, [jnp.int32(value) for *_, value in changes]))
    for own, value in zip(hit, new, strict=True):
        values = jnp.where(acts.flags(own), value, values)
    return values
