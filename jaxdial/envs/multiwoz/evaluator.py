"""ConvLab-2's evaluator, with ConvLab-3's strict success. It keeps totals, and not the history."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxdial.core import Array
from jaxdial.envs.multiwoz import acts, tracker
from jaxdial.envs.multiwoz.acts import (
    ATTRACTION,
    BOOKING,
    DOMAINS,
    DONT_CARE,
    HOSPITAL,
    HOTEL,
    INFORM,
    OFFER_BOOK,
    OFFER_BOOKED,
    POLICE,
    REQUEST,
    RESTAURANT,
    TAXI,
    TRAIN,
    SystemAct,
    flags,
    packed,
    slots,
    union,
)
from jaxdial.envs.multiwoz.database import NO_ROW, WINDOW, Database
from jaxdial.envs.multiwoz.goal import MOST_DOMAINS, Goal
from jaxdial.ops import bitset
from jaxdial.ops.bitset import only_if
from jaxdial.workarounds.barrier import computed_once

_SCORED = acts.by_domain(
    {
        ATTRACTION: "Addr Area Fee Name Phone Post Type",
        HOSPITAL: "Addr Department Phone Post",
        HOTEL: "Addr Area Internet Name Parking Phone Post Price Stars Type",
        POLICE: "Addr Phone Post",
        RESTAURANT: "Addr Area Food Name Phone Post Price",
        TAXI: "Car Phone",
        TRAIN: "Arrive Day Depart Dest Id Leave Ticket Time",
    }
)
_FORMATTED = "Area Arrive Day Id Leave Post Price Stars Ticket Time"
_CHECKED = acts.by_domain({RESTAURANT: _FORMATTED}, f"{_FORMATTED} Phone")  # where "none" is wrong
# Only these count against precision when they are given unasked.
_PENALISED = slots("Area Food Internet Parking Phone Stars Type")
_NUMBERS = np.arange(len(DOMAINS))


class Record(struct.PyTreeNode):
    """What the system has done so far."""

    given: Array  # [D], sets of slots
    invalid: Array  # how many values had the wrong form
    booked: Array  # [G], a row or NO_ROW
    booked_as_wished: Array  # [G], whether the tracker then held the goal's booking


class Verdict(struct.PyTreeNode):
    """A share is zero where it is undefined."""

    success: Array
    strict_success: Array
    book_rate: Array
    precision: Array
    recall: Array
    f1: Array
    is_served: Array  # [G], whether it has its booking and all its wanted slots
    is_grounded: Array  # [G], whether a row bears out what the user was told


def begin() -> tuple[Record, Verdict]:
    no, zero, none = jnp.bool_(False), jnp.float32(0), jnp.zeros(MOST_DOMAINS, bool)
    booked = jnp.full(MOST_DOMAINS, NO_ROW, jnp.int32)
    record = Record(jnp.zeros(len(DOMAINS), jnp.uint32), jnp.int32(0), booked, none)
    return record, Verdict(no, no, zero, zero, zero, zero, none, none)


def note(goal: Goal, record: Record, tracked: tracker.Tracker, system: SystemAct) -> Record:
    """Adds a turn of the system, whose values came from `tracked`."""
    said = system.said[:BOOKING, :REQUEST] & _SCORED[:, None]
    void = only_if(tracker.rows_spoken_of(tracked, system) == NO_ROW, said)
    is_echo = system.echoes & (np.arange(REQUEST) == OFFER_BOOK) & (_NUMBERS == TRAIN)[:, None]
    echoed = tracked.values[TRAIN]
    indifferent, unknown = computed_once(
        packed(jnp.stack([echoed == DONT_CARE, echoed < acts.YES]))
    )
    said &= ~only_if(is_echo, indifferent)
    invalid = jnp.where(is_echo, said & unknown, void) & _CHECKED[:, None]
    said, invalid = computed_once((said, invalid))

    # Attraction acts come before Booking acts, and so take the booking for themselves.
    books = bitset.has(system.said[BOOKING, OFFER_BOOKED], acts.SLOT["Ref"])
    books &= union(system.said[ATTRACTION]) == 0
    train = system.said[TRAIN, INFORM] | system.said[TRAIN, OFFER_BOOKED]
    books = books & (goal.domains == tracked.heard.domain)
    books |= bitset.has(train, acts.SLOT["Ref"]) & (goal.domains == TRAIN)
    books &= goal.books & (record.booked == NO_ROW)
    booking = flags(acts.taken(acts.BOOKED, goal.domains))
    is_known = ~(booking & (acts.taken(tracked.values, goal.domains) != goal.values)).any(1)
    return Record(
        given=record.given | union(said & ~invalid),
        invalid=record.invalid + bitset.size(invalid).sum(),
        booked=jnp.where(books, tracked.rows[goal.domains, 0], record.booked),
        booked_as_wished=jnp.where(books, is_known, record.booked_as_wished),
    )


def judge(database: Database, goal: Goal, record: Record, answers: Array) -> Verdict:
    """`answers` [G, S] are those that the user has taken down."""
    is_booked = record.booked != NO_ROW
    cells = acts.taken(database.cells, database.place(goal.domains, record.booked))
    tested = goal.constrained & ~slots("Depart Dest")
    met = computed_once(bitset.size(tested & ~packed(acts.contradicts(goal.values, cells))))
    shares = jnp.where(is_booked, met / jnp.maximum(bitset.size(tested), 1), 0)
    missing = goal.wanted & ~record.given[goal.domains]
    is_served = (missing == 0) & (~goal.books | is_booked & (met == bitset.size(tested)))

    rows = goal.rows & jax.vmap(database.answers.passing)(goal.domains, answers, goal.window)
    booked = jax.vmap(bitset.large_single, (0, None))(
        record.booked - bitset.WORD * goal.window, WINDOW
    )
    is_grounded = (jnp.where(is_booked[:, None], rows & booked, rows) != 0).any(1)
    success = (is_served & is_grounded | ~goal.present).all()

    expected = union(only_if(goal.domains == _NUMBERS[:, None], goal.wanted | goal.constrained))
    unasked = bitset.size(record.given & ~expected & _PENALISED).sum()
    wanted = bitset.size(goal.wanted).sum()
    right = wanted - bitset.size(missing).sum()
    right, wanted, given = computed_once((right, wanted, right + unasked + record.invalid))
    return Verdict(
        success=success,
        strict_success=success & (record.booked_as_wished | ~goal.books).all(),
        book_rate=shares.sum() / jnp.maximum(goal.books.sum(), 1),
        precision=right / jnp.maximum(given, 1),
        recall=right / jnp.maximum(wanted, 1),
        f1=2 * right / jnp.maximum(given + wanted, 1),
        is_served=is_served & goal.present,
        is_grounded=is_grounded,
    )


def domain(before: Array, system: SystemAct, after: Array) -> Array:
    """That of the last act which has one, given those of the user's turns around `system`."""
    spoken = jnp.where(union(system.said[:BOOKING]) != 0, _NUMBERS, -1).max()
    return jnp.where(after != acts.GENERAL, after, jnp.where(spoken < 0, before, spoken))
