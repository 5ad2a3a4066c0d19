"""The domains, slots and special values of MultiWOZ, and what each side says in a turn.

Slots have the short names of the acts, in the order in which the vocabulary lists them, so a set of
slots is one uint32 whose lowest member is spoken first.
"""

import functools
from collections.abc import Mapping
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxdial.core import Array
from jaxdial.ops import bitset
from jaxdial.workarounds.barrier import computed_once

DOMAINS = ("Attraction", "Hospital", "Hotel", "Police", "Restaurant", "Taxi", "Train")
ATTRACTION, HOSPITAL, HOTEL, POLICE, RESTAURANT, TAXI, TRAIN = range(7)
TOPICS = (*DOMAINS, "Booking", "general")  # what a system act may be about
BOOKING, GENERAL = 7, 8
SLOTS = (
    "Addr", "Area", "Arrive", "Car", "Choice", "Day", "Depart", "Department", "Dest", "Fee", "Food",
    "Id", "Internet", "Leave", "Name", "NotBook", "Parking", "People", "Phone", "Post", "Price",
    "Ref", "Stars", "Stay", "Ticket", "Time", "Type", "none",
    "bye", "greet", "reqmore", "welcome",  # The general intents, which have no slots of their own.
)  # fmt: skip
SLOT = {name: number for number, name in enumerate(SLOTS)}
# The names that tables and goals use. A train's Time is its duration.
SHORT_NAMES = {
    "address": "Addr", "area": "Area", "arriveBy": "Arrive", "car type": "Car", "day": "Day",
    "departure": "Depart", "department": "Department", "destination": "Dest", "duration": "Time",
    "entrance fee": "Fee", "food": "Food", "internet": "Internet", "leaveAt": "Leave",
    "name": "Name", "parking": "Parking", "people": "People", "phone": "Phone", "postcode": "Post",
    "price": "Ticket", "pricerange": "Price", "stars": "Stars", "stay": "Stay", "time": "Time",
    "trainID": "Id", "type": "Type",
}  # fmt: skip

# A value is a number. These come first, and then all others in alphabetical order, which is also
# the order of times. UNDECIDED is a "none" that the user chose itself, and takes for no answer.
SPECIAL_VALUES = ("", "?", "none", "none", "dontcare", "the same", "any", "yes")
ABSENT, UNANSWERED, UNDECIDED, NONE, DONT_CARE, SAME, ANY, YES = range(8)

# A layer holds the acts with one intent and rank. Rank k speaks of the k-th matching row.
LAYERS = (
    *(("Inform", rank) for rank in range(5)),
    ("OfferBook", 0), ("OfferBooked", 0), ("Recommend", 0), ("Recommend", 1), ("Request", 0),
    *(("Select", rank) for rank in range(3)),
    ("NoOffer", 0),
)  # fmt: skip
INFORM, OFFER_BOOK, OFFER_BOOKED, RECOMMEND, REQUEST, SELECT, NO_OFFER = 0, 5, 6, 7, 9, 10, 13
RANKS = 5
BOOKING_INTENTS = {"OfferBooked": "Book", "NoOffer": "NoBook"}  # their names under "Booking"


def slots(names: str) -> np.uint32:
    """The set of the slots with these names."""
    return bitset.of(SLOT[name] for name in names.split())


def by_domain(names: Mapping[int, str], others: str = "") -> np.ndarray:
    """A set of slots for each domain, [D]."""
    return np.array([slots(names.get(domain, others)) for domain in range(len(DOMAINS))])


def flags(bits: Array) -> Array:
    """Sets of slots [...] as booleans [..., S]."""
    return (bits[..., None] >> jnp.arange(len(SLOTS), dtype=jnp.uint32)) & 1 != 0


def packed(flagged: Array) -> Array:
    """Booleans [..., S] as sets of slots [...]."""
    return bitset.only_if(flagged, bitset.single(jnp.arange(len(SLOTS)))).sum(-1, dtype=jnp.uint32)


def union(bits: Array) -> Array:
    """Of sets along the last axis."""
    return functools.reduce(jnp.bitwise_or, jnp.moveaxis(bits, -1, 0))


def taken(table: Array | np.ndarray, places: Array) -> Array:
    """`table[places]`. Fused with the loop that reads it, it would keep that from vectorising."""
    return computed_once(jnp.take(table, computed_once(places), axis=0, mode="clip"))


def contradicts(wishes: Array, values: Array) -> Array:
    """For each slot [..., S]. A train may leave later or arrive earlier, and "none" is no time."""
    names, is_time = np.array(SLOTS), values > YES
    differs = jnp.where(names == "Leave", is_time & (values < wishes), values != wishes)
    return (wishes != ABSENT) & jnp.where(names == "Arrive", is_time & (values > wishes), differs)


# What the tracker holds, in the order of the observation.
SEARCH_SLOTS = {
    ATTRACTION: "Type Name Area",
    RESTAURANT: "Food Price Name Area",
    TRAIN: "Leave Dest Day Arrive Depart",
    HOTEL: "Name Area Parking Price Stars Internet Type",
    TAXI: "Leave Dest Depart Arrive",
    HOSPITAL: "Department",
}
SEARCHED = by_domain(SEARCH_SLOTS)
BOOKED = by_domain({RESTAURANT: "Day People Time", HOTEL: "Day People Stay", TRAIN: "People"})
COUNTED = (ATTRACTION, RESTAURANT, TRAIN, HOTEL)  # the domains whose matches the policy sees


class Vocabulary(NamedTuple):
    """Where each of a list of names, such as Hotel-Inform-Area-1, lies in a `SystemAct`."""

    topic: np.ndarray
    layer: np.ndarray
    slot: np.ndarray


@functools.cache
def vocabulary(names: tuple[str, ...]) -> Vocabulary:
    usual = {own: intent for intent, own in BOOKING_INTENTS.items()}

    def place(topic: str, intent: str, slot: str, rank: str) -> tuple[int, int, int]:
        if topic == "general":
            return GENERAL, INFORM, SLOT.get(intent, len(SLOTS))  # The user never thanks.
        layer = usual.get(intent, intent), int(rank) - 1 if rank.isdigit() else 0
        return TOPICS.index(topic), LAYERS.index(layer), SLOT[slot]

    return Vocabulary(*np.array([place(*name.split("-")) for name in names], np.int32).T)


class SystemAct(struct.PyTreeNode):
    """A turn of the system. It can say more than the 209 bits can, as the rule policy does."""

    said: Array  # [topics, layers], sets of slots
    recommended: Array  # the row that all Recommend acts speak of; negative to go by their rank
    echoes: Array  # whether OfferBook repeats the tracker's values, and not those of a row

    @classmethod
    def of(cls, names: tuple[str, ...], bits: Array) -> Self:
        topic, layer, slot = vocabulary(names)
        said = jnp.zeros(len(TOPICS) * len(LAYERS), jnp.uint32)
        said = said.at[topic * len(LAYERS) + layer].add(bitset.only_if(bits, bitset.single(slot)))
        return cls(said.reshape(len(TOPICS), -1), jnp.int32(-1), jnp.bool_(False))

    @classmethod
    def silence(cls) -> Self:
        said = jnp.zeros((len(TOPICS), len(LAYERS)), jnp.uint32)
        return cls(said, jnp.int32(-1), jnp.bool_(False))

    def bits(self, names: tuple[str, ...]) -> Array:
        """The acts that have a name, renumbered as ConvLab-2 does: a lone rank 2 becomes rank 1."""
        layers = list(self.said.T)
        for number, (_, rank) in enumerate(LAYERS):
            for low in range(number - 1, number - 1 - rank, -1):  # An insertion sort of each bit.
                first, second = layers[low : low + 2]
                layers[low : low + 2] = first | second, first & second
        topic, layer, slot = vocabulary(names)
        return bitset.has(computed_once(jnp.concatenate(layers))[layer * len(TOPICS) + topic], slot)


class UserAct(struct.PyTreeNode):
    """A turn of the user, which informs or requests within one domain, or else says bye."""

    domain: Array  # GENERAL for bye
    informed: Array  # a set of slots
    values: Array  # [S], ABSENT for a slot that is not informed
    requested: Array  # a set of slots

    def bits(self, names: tuple[str, ...]) -> Array:
        topic, layer, slot = vocabulary(names)
        informed = jnp.where(self.domain == GENERAL, slots("bye"), self.informed)
        said = jnp.where(layer == REQUEST, self.requested, informed)
        return (topic == self.domain) & bitset.has(said, slot)
