"""ConvLab-2's agenda-based user.

The agenda is a stack on which a domain and slot occur at most once. So it is kept as the time at
which each was pushed, and cannot overflow. The system's acts are all read at once, each with the
time at which ConvLab-2 would come to it. Requests are spoken as soon as they are pushed, and so
never wait on the agenda.
"""

import itertools
import math
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxdial.core import Array, select
from jaxdial.envs.multiwoz import acts, tracker
from jaxdial.envs.multiwoz.acts import (
    ABSENT,
    ATTRACTION,
    BOOKING,
    DONT_CARE,
    GENERAL,
    HOSPITAL,
    INFORM,
    LAYERS,
    NO_OFFER,
    NONE,
    OFFER_BOOKED,
    POLICE,
    RANKS,
    RECOMMEND,
    REQUEST,
    RESTAURANT,
    SELECT,
    SLOT,
    SLOTS,
    TAXI,
    TRAIN,
    UNANSWERED,
    UNDECIDED,
    SystemAct,
    UserAct,
    flags,
    packed,
    slots,
    union,
)
from jaxdial.envs.multiwoz.data import MultiWOZData
from jaxdial.envs.multiwoz.database import NO_ROW
from jaxdial.envs.multiwoz.goal import MOST_DOMAINS, Goal
from jaxdial.ops import bitset
from jaxdial.ops.bitset import only_if
from jaxdial.workarounds.barrier import computed_once
from jaxdial.workarounds.random import CounterRNG, index_below

ENDINGS = (
    "the user is still there",
    "the user has all that it wanted",
    "the user hung up on a NoOffer",
    "the user hung up on a NoBook",
    "the turn limit was reached",
    "the user had nothing left to say",
)
_TALKING, _COMPLETE, _REFUSED, _NOT_BOOKED, _LATE, _SPEECHLESS = range(6)
_USUAL_ITEMS, _BOOKING_ITEMS = 4, 10  # spoken at most, in a turn that has pushed none
_PHRASE_CHANCE = 0.3
_PHRASED = np.array([SLOT[slot] for slot in ("Area", "Day", "People", "Price")])
_PHRASED_SET = bitset.of(_PHRASED)
_NAMES, _PLACES = np.array(SLOTS), np.arange(MOST_DOMAINS)
_CHOICE = slots("Choice")
_BOOKING_SLOTS = acts.by_domain({TRAIN: "Day People Stay"}, "Day People Stay Time")
_NOT_UNDERSTOOD = acts.by_domain({POLICE: "Name none", HOSPITAL: "Choice", ATTRACTION: "Ref"})
_NOT_SPOKEN = acts.by_domain(
    {ATTRACTION: "Day People Price Stay", acts.HOTEL: "", RESTAURANT: "Stay", TRAIN: "Stay"},
    "Day People Stay",
)

# The steps of a turn that may push: the layers up to Request, and then these.
_SELECT, _BOOK, _BOOKING_INFORM, _BOOKING_REQUEST, _NO_OFFER, _NOT_BOOK, _REMINDER = range(10, 17)
_STATING = np.r_[:REQUEST, _BOOK, _BOOKING_INFORM]  # those that state values
_BLOCKS = range(_BOOK), range(_BOOK, _NO_OFFER), [_NO_OFFER], [_REMINDER]
_OPENING_TIMES, _TURN_TIMES = 2**24, 2**13


def _step_times() -> np.ndarray:
    """When each step comes for each domain, [D, steps]. A slot's own time is its number later."""
    intents = list(dict.fromkeys(intent for intent, _ in LAYERS))
    own = np.array([intents.index(intent) for intent, _ in LAYERS[: _SELECT + 1]])
    alphabet = sorted(acts.TOPICS)
    start = [8 + 8 * alphabet.index(topic) for topic in acts.TOPICS]
    booking = start[BOOKING] + np.arange(3)
    rows = [np.r_[start[d] + own, booking, d, 100, 101] for d in range(len(acts.DOMAINS))]
    return bitset.WORD * np.array(rows, np.int32)


_STEP_TIMES = _step_times()


class Agenda(struct.PyTreeNode):
    """Informs that wait to be spoken, for the domains [G] of the goal. Bye lies beneath them."""

    pending: Array  # sets of slots
    times: Array  # [G, S], positive and distinct; the latest is on top. Zero if not pending
    values: Array  # [G, S]

    def without(self, removed: Array) -> Self:
        times = jnp.where(flags(removed), 0, self.times)
        return self.replace(pending=self.pending & ~removed, times=times)


class User(struct.PyTreeNode):
    agenda: Agenda
    current: Array  # the place in the goal of the domain that Booking acts apply to, or -1
    insists: Array  # [G], whether it still tries a first choice
    answers: Array  # [G, S], for the wanted slots; else ABSENT
    awaits_booking: Array  # [G]
    ending: Array  # a place in ENDINGS
    said: UserAct  # its last turn

    @property
    def is_complete(self) -> Array:
        return self.ending == _COMPLETE


def begin(rng: CounterRNG, goal: Goal) -> User:
    """The user once it has opened the dialogue."""
    pending = computed_once(only_if(goal.present, goal.constrained | slots("none")))
    shuffled = (computed_once(rng.uniform(MOST_DOMAINS, len(SLOTS))) * 2**16).astype(jnp.int32)
    within = jnp.where(_NAMES == "none", 2**16, shuffled) * bitset.WORD + np.arange(len(SLOTS))
    starts = (MOST_DOMAINS - _PLACES[:, None]) * (_OPENING_TIMES // 4)
    values = jnp.where(_NAMES == "none", NONE, goal.first_choice)
    agenda = computed_once(Agenda(pending, jnp.where(flags(pending), starts + within, 0), values))
    agenda = _with_phrases(
        rng, agenda, pending[:, None] & _PHRASED_SET, jnp.asarray(starts), values
    )
    agenda, place, spoken = _pop(goal, agenda, jnp.int32(0))
    said = UserAct(goal.domains[0], spoken, flags(spoken) * agenda.values[0], jnp.uint32(0))
    return User(
        agenda=agenda,
        current=jnp.where(_becomes_current(said.domain), place, -1),
        insists=(goal.first_choice != goal.values).any(1),
        answers=jnp.where(flags(goal.wanted), jnp.int32(UNANSWERED), ABSENT),
        awaits_booking=goal.books,
        ending=jnp.int32(_TALKING),
        said=said,
    )


def respond(
    data: MultiWOZData,
    rng: CounterRNG,
    goal: Goal,
    user: User,
    tracked: tracker.Tracker,
    system: SystemAct,
    turn: Array,
    is_late: Array,
) -> User:
    """The user after its reply to `system`. If that `is_late`, it says bye without reading it."""
    said, refused, current = _read(goal, user, tracked, system)
    is_current, booking = current == _PLACES, system.said[BOOKING]
    gives_up = refused & ~user.insists & (goal.wanted != 0)
    is_not_booked = (booking[NO_OFFER] != 0) & (is_current & goal.books).any()
    is_not_booked &= ~(gives_up & (goal.domains == ATTRACTION)).any()  # That is read before it.
    ending = jnp.where(is_not_booked, _NOT_BOOKED, jnp.where(gives_up.any(), _REFUSED, _TALKING))
    relents, insists = refused & user.insists, user.insists & ~refused
    ending, relents, insists = computed_once((jnp.where(is_late, _LATE, ending), relents, insists))
    hangs_up = ending != _TALKING

    wishes = computed_once(jnp.where(insists[:, None], goal.first_choice, goal.values))
    values = computed_once(tracker.stated(data.database, tracked, system, goal.domains))
    values_of = np.minimum(_STATING, REQUEST)  # Both Booking steps read the last row.
    wrong = computed_once(packed(acts.contradicts(wishes[:, None], values)))
    changed = computed_once(packed(goal.first_choice != goal.values))
    pushes = {
        step: said[:, step] & (wrong[:, row] | _CHOICE)
        for step, row in zip(_STATING, values_of, strict=True)
    }
    pushes |= {step: said[:, step] & ~goal.wanted for step in (REQUEST, _BOOKING_REQUEST)}
    pushes[_NO_OFFER] = only_if(relents, changed)
    is_booked = (said[:, OFFER_BOOKED] != 0) & (pushes[OFFER_BOOKED] == 0)
    is_booked |= is_current & (booking[OFFER_BOOKED] != 0) & (pushes[_BOOK] == 0)

    # A domain is busy, and takes no answer, from its first pending inform that is no booking's.
    times, searching = jnp.asarray(_STEP_TIMES)[goal.domains], ~_of(_BOOKING_SLOTS, goal)
    steps = np.array(list(pushes))
    blocking = jnp.stack(list(pushes.values()), 1) & searching[:, None]
    busy_from = jnp.where(blocking != 0, times[:, steps] + bitset.first(blocking), _TURN_TIMES)
    busy_from = jnp.where((user.agenda.pending & searching) != 0, 0, busy_from.min(1))
    pushes, is_booked, times, busy_from = computed_once((pushes, is_booked, times, busy_from))

    free = (
        bitset.single(jnp.clip(busy_from[:, None] - times[:, : said.shape[1]], 0, len(SLOTS))) - 1
    )
    answered, answers = computed_once(said & goal.wanted[:, None] & free), user.answers
    for step in (_BOOK, _BOOKING_INFORM, *range(REQUEST)):
        answers = jnp.where(flags(answered[:, step]), values[:, min(step, REQUEST)], answers)
    offered = system.said[goal.domains, SELECT:NO_OFFER]
    pushes[_SELECT], picked, value = computed_once(
        _select(rng, goal, offered, values, times[:, _SELECT] < busy_from)
    )
    answer = jnp.where(value == NONE, UNDECIDED, value)[:, None]
    answers = computed_once(jnp.where(flags(picked & goal.wanted), answer, answers))
    replies = jnp.where(flags(picked), value[:, None], _replies(data, goal, wishes))

    unasked_bookings = (booking != 0).sum() * (is_current & ~goal.books)
    pushes[_NOT_BOOK] = only_if(unasked_bookings > 0, slots("NotBook"))
    names = union(said[:, np.r_[:RANKS, RECOMMEND:REQUEST]]) & slots("Name")
    settled = only_if(names != 0, _CHOICE)
    pending = (user.agenda.pending | union(jnp.stack(list(pushes.values()), 1))) & ~settled

    # It then turns to the first domain in which something is left to do.
    unanswered = packed((answers == UNANSWERED) | (answers == UNDECIDED))
    awaits_booking = user.awaits_booking & ~is_booked
    is_open = (unanswered != 0) | awaits_booking
    is_next = (is_open.argmax() == _PLACES) & is_open & ((pending & searching) == 0)
    requests = only_if(is_next, unanswered)
    reminds = is_next & (unanswered == 0) & (pending == 0)
    pushes[_REMINDER] = only_if(reminds, _of(acts.BOOKED, goal))

    pushed = jnp.stack([pushes[step] for step in range(len(pushes))], 1)
    times += _OPENING_TIMES + turn * _TURN_TIMES
    pushed, times, replies, requests, settled = computed_once(
        (pushed, times, replies, requests, settled)
    )
    agenda = _push(rng, user.agenda, pushed, times, replies).without(settled)
    count = bitset.size(pushed).sum() + jnp.maximum(unasked_bookings.sum() - 1, 0)
    ending = jnp.where(hangs_up | is_open.any(), ending, _COMPLETE)
    agenda, place, spoken = _speak(goal, agenda, count, requests, ending != _TALKING)
    ending = jnp.where((place < 0) & (ending == _TALKING), _SPEECHLESS, ending)
    reply = UserAct(
        domain=jnp.where(place < 0, GENERAL, goal.domains[place]),
        informed=spoken,
        values=flags(spoken) * agenda.values[place],
        requested=only_if(place >= 0, union(requests)),
    )
    current = jnp.where(_becomes_current(reply.domain), place, current)
    answers = jnp.where(hangs_up, user.answers, answers)
    return User(agenda, current, insists, answers, awaits_booking, jnp.int32(ending), reply)


def _of(table: np.ndarray, goal: Goal) -> Array:
    return jnp.asarray(table)[goal.domains]


def _becomes_current(domain: Array) -> Array:
    return ~bitset.has(bitset.of((HOSPITAL, POLICE, GENERAL)), domain)


def _read(
    goal: Goal, user: User, tracked: tracker.Tracker, system: SystemAct
) -> tuple[Array, Array, Array]:
    """The slots [G, steps] as the user takes them, who got NoOffer [G], and the current domain."""
    said = only_if(goal.present[:, None], system.said[goal.domains])
    has_any, has_several = (tracked.rows[goal.domains, :2] != NO_ROW).T
    refused = (said[:, NO_OFFER] != 0) | ((union(said[:, :RANKS]) & _CHOICE) != 0) & ~has_any
    said &= ~_of(_NOT_UNDERSTOOD, goal)[:, None]
    addressed = jnp.where(refused | (union(said) != 0), goal.domains, -1)
    current = jnp.where(addressed.max() < 0, user.current, addressed.argmax())
    said, refused, current = computed_once((said, refused, current))

    said &= ~only_if(~has_several, _CHOICE)[:, None]
    has_time = (goal.domains == TRAIN) | (goal.domains == RESTAURANT)
    applies = only_if(current == _PLACES, ~only_if(~has_time, slots("Time")))
    booking = system.said[BOOKING, np.array([OFFER_BOOKED, INFORM, REQUEST])] & applies[:, None]
    return computed_once(jnp.concatenate([said[:, :_BOOK], booking], 1)), refused, current


def _select(
    rng: CounterRNG, goal: Goal, offered: Array, values: Array, is_free: Array
) -> tuple[Array, Array, Array]:
    """For Select acts [G, ranks]: the slot to push, the same if chance picked it, and its value."""
    offered = only_if(goal.present[:, None], offered)
    insisted = bitset.single(bitset.first(union(offered))) & goal.constrained
    sizes = bitset.size(offered)
    index = index_below(rng.uniform(MOST_DOMAINS), sum(sizes.T))
    rank, word = jnp.int32(0), offered[:, 0]
    for later in range(1, offered.shape[1]):
        goes_on = (rank == later - 1) & (index >= sizes[:, later - 1])
        index -= goes_on * sizes[:, later - 1]
        rank, word = rank + goes_on, jnp.where(goes_on, offered[:, later], word)
    rank, word, slot = computed_once((rank, word, bitset.nth(word, index)))
    picked = only_if(is_free & (insisted == 0), word & bitset.single(slot))
    return insisted | picked, picked, values[_PLACES, rank, slot]


def _replies(data: MultiWOZData, goal: Goal, wishes: Array) -> Array:
    """What the user would say for each slot, [G, S]."""
    names = goal.values[:, SLOT["Name"]]
    places = jnp.where(names != ABSENT, names, data.places[goal.domains])
    commutes = ((_PLACES == 2) & (goal.domains == TAXI))[:, None]
    fixed = {"none": NONE, "NotBook": NONE, "Choice": acts.ANY}
    others = jnp.array([fixed.get(slot, DONT_CARE) for slot in SLOTS])
    others = jnp.where(commutes & (_NAMES == "Depart"), places[0], others)
    others = jnp.where(commutes & (_NAMES == "Dest"), places[1], others)
    return jnp.where(wishes != ABSENT, wishes, others)


def _push(rng: CounterRNG, agenda: Agenda, pushed: Array, times: Array, replies: Array) -> Agenda:
    """Pushes sets of slots [G, steps], at `times` [G, steps], with the values `replies` [G, S]."""
    latest = agenda.times
    for step in range(pushed.shape[1]):
        now = times[:, step, None] + jnp.arange(len(SLOTS))
        latest = jnp.maximum(latest, jnp.where(flags(pushed[:, step]), now, 0))
    latest = computed_once(latest)
    values = jnp.where(latest != agenda.times, replies, agenda.values)
    agenda = Agenda(agenda.pending | union(pushed), latest, values)
    # No other domain's push comes between the steps of a block, so each block needs one count.
    counts = [sum(pushed[:, step] & _PHRASED_SET for step in block) for block in _BLOCKS]
    starts = [times[:, block[0]] for block in _BLOCKS]
    return _with_phrases(rng, agenda, jnp.stack(counts, 1), jnp.stack(starts, 1), replies)


def _with_phrases(
    rng: CounterRNG, agenda: Agenda, counts: Array, times: Array, replies: Array
) -> Agenda:
    """Each push may turn another domain's earlier item with its slot and value into "the same".

    `counts` [G, blocks] are sums of sets: the three bits from a slot's own on count its pushes.
    """
    counts, times = computed_once((counts, times))
    exposures = []
    for slot, place in itertools.product(_PHRASED, _PLACES):
        pushes = sum(
            only_if(
                (times[other, block] > agenda.times[place, slot])
                & (replies[other, slot] == agenda.values[place, slot]),
                counts[other, block] >> slot & 7,
            )
            for other, block in np.ndindex(counts.shape)
            if other != place
        )
        exposures.append(pushes)
    spared = jnp.exp(math.log(1 - _PHRASE_CHANCE) * computed_once(jnp.stack(exposures)))
    is_phrased = computed_once(rng.uniform(len(exposures)) >= spared).reshape(len(_PHRASED), -1)
    phrased = computed_once(union(only_if(is_phrased.T, bitset.single(_PHRASED))))
    values = jnp.where(flags(phrased & agenda.pending), acts.SAME, agenda.values)
    return agenda.replace(values=computed_once(values))


def _speak(
    goal: Goal, agenda: Agenda, count: Array, requests: Array, leaves: Array
) -> tuple[Agenda, Array, Array]:
    """The agenda that is left, the place of the domain (-1 for bye), and the slots informed."""
    asks = union(requests) != 0

    def is_silent(loop: tuple[Agenda, Array, Array]) -> Array:
        agenda, _, spoken = loop
        return (spoken == 0) & (union(agenda.pending) != 0) & ~asks & ~leaves

    count, asks, leaves = computed_once((count, asks, leaves))
    first = agenda, (requests != 0).argmax().astype(jnp.int32), jnp.uint32(0)
    agenda, place, spoken = jax.lax.while_loop(is_silent, lambda x: _pop(goal, x[0], count), first)
    return agenda, select(leaves | ~asks & (spoken == 0), jnp.int32(-1), place), spoken


def _pop(goal: Goal, agenda: Agenda, count: Array) -> tuple[Agenda, Array, Array]:
    """Takes a run of one domain's items off the top, after a turn with `count` pushes."""
    tops = computed_once(agenda.times.max(1))
    place = computed_once(tops.argmax().astype(jnp.int32))
    own, domain = acts.taken(agenda.times, place), goal.domains[place]
    for_booking = computed_once(jnp.asarray(_BOOKING_SLOTS)[domain])
    is_booking = bitset.has(for_booking, tops.max() % bitset.WORD)
    floor = jnp.where(is_booking & ~flags(for_booking), own, 0).max()
    floor = jnp.maximum(floor, jnp.where(place == _PLACES, 0, tops).max())
    last_opinion = jnp.where(agenda.values == DONT_CARE, 0, agenda.times).max()
    is_indifferent = (agenda.times > last_opinion).sum() >= count
    limit = jnp.where(is_indifferent, _USUAL_ITEMS, count)
    limit = jnp.where(is_booking, jnp.where(count == 0, _BOOKING_ITEMS, count), limit)
    floor, limit = computed_once((floor, limit))
    above = sum((time > own).astype(jnp.int32) for time in own)
    popped = computed_once(packed(computed_once((own > floor) & (above < limit))))
    spoken = popped & ~jnp.asarray(_NOT_SPOKEN)[domain]
    return agenda.without(only_if(place == _PLACES, popped)), place, spoken
