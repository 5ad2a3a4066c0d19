"""ConvLab-2's agenda-based user.

It reads all of the system's acts at once. Each step of a turn has the time at which ConvLab-2 would
come to it, which decides the order of the pushes and which answers are taken.
"""

import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxdial.core import Array
from jaxdial.envs.multiwoz import acts, agenda, tracker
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
from jaxdial.envs.multiwoz.agenda import BOOKING_SLOTS, OPENING_TIMES, TURN_TIMES, Agenda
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
_NAMES, _PLACES = np.array(SLOTS), np.arange(MOST_DOMAINS)
_CHOICE = slots("Choice")
_NOT_UNDERSTOOD = acts.by_domain({POLICE: "Name none", HOSPITAL: "Choice", ATTRACTION: "Ref"})

# The steps of a turn that may push: the layers up to Request, and then these.
_SELECT, _BOOK, _BOOKING_INFORM, _BOOKING_REQUEST, _NO_OFFER, _NOT_BOOK, _REMINDER = range(10, 17)
_STATING = np.r_[:REQUEST, _BOOK, _BOOKING_INFORM]  # those that state values
_BLOCKS = range(_BOOK), range(_BOOK, _NO_OFFER), [_NO_OFFER], [_REMINDER]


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
    left, place, spoken = agenda.pop(goal, agenda.begin(rng, goal), jnp.int32(0))
    said = UserAct(goal.domains[0], spoken, flags(spoken) * left.values[0], jnp.uint32(0))
    return User(
        agenda=left,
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
    ending, relents, insists = _refusals(
        goal, user, refused, is_current & (booking[NO_OFFER] != 0), is_late
    )
    hangs_up = ending != _TALKING

    # It corrects what contradicts its wishes, and answers the requests.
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
    times, searching = jnp.asarray(_STEP_TIMES)[goal.domains], ~_of(BOOKING_SLOTS, goal)
    steps = np.array(list(pushes))
    blocking = jnp.stack(list(pushes.values()), 1) & searching[:, None]
    busy_from = jnp.where(blocking != 0, times[:, steps] + bitset.first(blocking), TURN_TIMES)
    busy_from = jnp.where((user.agenda.pending & searching) != 0, 0, busy_from.min(1))
    pushes, is_booked, times, busy_from = computed_once((pushes, is_booked, times, busy_from))

    answers = _answers(goal, user.answers, said, values, busy_from[:, None] - times)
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
    times += OPENING_TIMES + turn * TURN_TIMES
    pushed, times, replies, requests, settled = computed_once(
        (pushed, times, replies, requests, settled)
    )
    left = agenda.push(rng, user.agenda, pushed, times, replies, _BLOCKS).without(settled)
    count = bitset.size(pushed).sum() + jnp.maximum(unasked_bookings.sum() - 1, 0)
    ending = jnp.where(hangs_up | is_open.any(), ending, _COMPLETE)
    left, place, spoken = agenda.speak(goal, left, count, requests, ending != _TALKING)
    ending = jnp.where((place < 0) & (ending == _TALKING), _SPEECHLESS, ending)
    reply = UserAct(
        domain=jnp.where(place < 0, GENERAL, goal.domains[place]),
        informed=spoken,
        values=flags(spoken) * left.values[place],
        requested=only_if(place >= 0, union(requests)),
    )
    current = jnp.where(_becomes_current(reply.domain), place, current)
    answers = jnp.where(hangs_up, user.answers, answers)
    return User(left, current, insists, answers, awaits_booking, jnp.int32(ending), reply)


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


def _refusals(
    goal: Goal, user: User, refused: Array, no_book: Array, is_late: Array
) -> tuple[Array, Array, Array]:
    """Any ending that comes before all else, and the first choices [G] dropped and still held."""
    gives_up = refused & ~user.insists & (goal.wanted != 0)
    is_not_booked = (no_book & goal.books).any()
    is_not_booked &= ~(gives_up & (goal.domains == ATTRACTION)).any()  # That is read before it.
    ending = jnp.where(is_not_booked, _NOT_BOOKED, jnp.where(gives_up.any(), _REFUSED, _TALKING))
    relents, insists = refused & user.insists, user.insists & ~refused
    return computed_once((jnp.where(is_late, _LATE, ending), relents, insists))


def _answers(goal: Goal, answers: Array, said: Array, values: Array, time_left: Array) -> Array:
    """Takes down the wanted slots that each step gives within its `time_left` [G, steps]."""
    in_time = bitset.single(jnp.clip(time_left[:, : said.shape[1]], 0, len(SLOTS))) - 1
    answered = computed_once(said & goal.wanted[:, None] & in_time)
    for step in (_BOOK, _BOOKING_INFORM, *range(REQUEST)):
        answers = jnp.where(flags(answered[:, step]), values[:, min(step, REQUEST)], answers)
    return answers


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
