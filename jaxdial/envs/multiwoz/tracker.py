"""ConvLab-2's rule tracker, the values that it fills into acts, and the 340 observation bits."""

import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxdial.core import Array
from jaxdial.envs.multiwoz import acts
from jaxdial.envs.multiwoz.acts import (
    ABSENT,
    COUNTED,
    DOMAINS,
    GENERAL,
    LAYERS,
    NONE,
    OFFER_BOOK,
    RANKS,
    REQUEST,
    SLOT,
    SLOTS,
    SystemAct,
    UserAct,
)
from jaxdial.envs.multiwoz.data import MultiWOZData
from jaxdial.envs.multiwoz.database import NO_ROW, Database
from jaxdial.ops import bitset
from jaxdial.workarounds.barrier import computed_once

VENUE_WORDS = 4  # which hold the rows of any table but the trains'
OBSERVED_SLOTS = [(d, slot) for d, names in acts.SEARCH_SLOTS.items() for slot in names.split()]


class Tracker(struct.PyTreeNode):
    """What the system knows. It is also a timestep's `info`."""

    heard: UserAct  # the user's last turn
    values: Array  # [D, S], the last that the user gave for each search and booking slot
    rows: Array  # [D, RANKS], the first that match; then NO_ROW
    matches: Array  # [VENUE_WORDS], the set of all that match, in the domain of `heard`
    booking_domain: Array  # whose first match the Booking acts speak of


def begin(database: Database, heard: UserAct) -> Tracker:
    """Before it takes in `heard`."""
    sizes = jnp.diff(database.starts, append=len(database.cells) - 1)[:, None]
    return Tracker(
        heard=heard,
        values=jnp.full((len(DOMAINS), len(SLOTS)), ABSENT, jnp.int32),
        rows=jnp.where(np.arange(RANKS) < sizes, np.arange(RANKS), NO_ROW),
        matches=jnp.zeros(VENUE_WORDS, jnp.uint32),
        booking_domain=jnp.int32(acts.POLICE),  # which has nothing to book
    )


def update(database: Database, tracker: Tracker, heard: UserAct) -> Tracker:
    """A turn is about one domain, so only that is looked up again."""
    domain = jnp.where(heard.domain == GENERAL, 0, heard.domain)
    kept = heard.informed & jnp.asarray(acts.SEARCHED | acts.BOOKED)[domain]
    before, kept = acts.taken(tracker.values, domain), computed_once(kept)
    values = computed_once(jnp.where(acts.flags(kept), heard.values, before))
    matches = computed_once(database.queries.passing(domain, values))
    is_own = (np.arange(len(DOMAINS)) == domain)[:, None]
    is_counted = bitset.has(bitset.of(COUNTED), heard.domain)
    return Tracker(
        heard=heard,
        values=jnp.where(is_own, values, tracker.values),
        rows=jnp.where(is_own, _first_members(matches), tracker.rows),
        matches=matches[:VENUE_WORDS],
        booking_domain=jnp.where(is_counted, domain, tracker.booking_domain),
    )


def _first_members(words: Array) -> Array:
    """The lowest members [RANKS] of a large set, padded with NO_ROW."""
    numbers = np.arange(len(words), dtype=np.int32)
    # They lie within the first few words that are not empty.
    places = [jnp.int32(-1)]
    for _ in range(RANKS):
        places.append(jnp.where((words != 0) & (numbers > places[-1]), numbers, len(words)).min())
    found = computed_once(jnp.stack(places[1:]))
    own = computed_once(words.at[found].get(mode="fill", fill_value=0))
    rank, word, place = jnp.arange(RANKS), jnp.zeros(RANKS, jnp.uint32), jnp.int32(0)
    passed = jnp.int32(0)
    for number in range(RANKS):
        is_here = np.arange(RANKS) >= passed
        word, place = (
            jnp.where(is_here, own[number], word),
            jnp.where(is_here, found[number], place),
        )
        rank = jnp.where(is_here, np.arange(RANKS) - passed, rank)
        passed += bitset.size(own[number])
    rows = bitset.WORD * place + bitset.nth(word, rank)
    return computed_once(jnp.where(np.arange(RANKS) < passed, rows, NO_ROW))


def rows_spoken_of(tracker: Tracker, system: SystemAct) -> Array:
    """For each domain, and each layer that states values, [D, REQUEST]."""
    intents, ranks = (np.array(part[:REQUEST]) for part in zip(*LAYERS, strict=True))
    is_chosen = (intents == "Recommend") & (system.recommended >= 0)
    return jnp.where(is_chosen, system.recommended, tracker.rows[:, ranks])


def stated(database: Database, tracker: Tracker, system: SystemAct, domains: Array) -> Array:
    """The values [G, REQUEST + 1, S] that fill each layer in some `domains`, and then Booking's."""
    own = database.place(domains[:, None], rows_spoken_of(tracker, system)[domains])
    booking = database.place(tracker.booking_domain, tracker.rows[tracker.booking_domain, 0])
    places = jnp.concatenate([own, jnp.full((len(domains), 1), booking)], 1)
    is_echo = system.echoes & (jnp.arange(REQUEST + 1) == OFFER_BOOK)[:, None]
    echoed = jnp.maximum(acts.taken(tracker.values, domains), NONE)[:, None]
    return jnp.where(is_echo, echoed, acts.taken(database.cells, places))


def observe(data: MultiWOZData, tracker: Tracker, system: SystemAct) -> Array:
    filled = [tracker.values[domain, SLOT[slot]] != ABSENT for domain, slot in OBSERVED_SLOTS]
    counts = (tracker.rows[np.array(COUNTED)] != NO_ROW).sum(1)
    return observation(
        tracker.heard.bits(data.user_acts), system.bits(data.system_acts), jnp.stack(filled), counts
    )


def observation(user: Array, system: Array, filled: Array, counts: Array) -> Array:
    """The bits in ConvLab-2's order. It never sets those for bookings, or that for the end."""
    buckets = jnp.minimum(counts, RANKS)[:, None] == np.arange(RANKS + 1)
    parts = user, system, filled, np.zeros(len(COUNTED), bool), buckets.ravel(), np.zeros(1, bool)
    return jnp.concatenate(computed_once(parts)).astype(jnp.float32)
