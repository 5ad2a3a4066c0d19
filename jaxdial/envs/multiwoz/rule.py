"""ConvLab-2's rule policy, in full acts and as near as the 209 bits come to it."""

import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxdial.checks import require_actions
from jaxdial.core import Array, Key, TimeStep
from jaxdial.envs.multiwoz import acts
from jaxdial.envs.multiwoz.acts import (
    ABSENT,
    BOOKING,
    DONT_CARE,
    GENERAL,
    HOSPITAL,
    INFORM,
    LAYERS,
    NO_OFFER,
    NONE,
    OFFER_BOOK,
    OFFER_BOOKED,
    RECOMMEND,
    REQUEST,
    RESTAURANT,
    SLOTS,
    TAXI,
    TOPICS,
    TRAIN,
    SystemAct,
    flags,
    packed,
    slots,
)
from jaxdial.envs.multiwoz.data import MultiWOZData
from jaxdial.envs.multiwoz.database import NO_ROW
from jaxdial.envs.multiwoz.tracker import Tracker
from jaxdial.ops import bitset
from jaxdial.ops.bitset import only_if
from jaxdial.workarounds.barrier import computed_once
from jaxdial.workarounds.modes import in_default_modes
from jaxdial.workarounds.random import CounterRNG, index_below

_LEAVE, _ARRIVE, _NAME = slots("Leave"), slots("Arrive"), slots("Name")
_NEVER_MENTIONED = acts.by_domain({acts.ATTRACTION: "Price", RESTAURANT: "Type", HOSPITAL: "Ref"})


class RulePolicy(struct.PyTreeNode):
    """Answers requests from the first match, recommends a random one, and books when asked to."""

    data: MultiWOZData = struct.field(repr=False)

    def init(self, timestep: TimeStep) -> None:
        require_actions(timestep, len(self.data.system_acts))
        return None

    @in_default_modes
    def act(self, key: Key, carry: None, timestep: TimeStep) -> tuple[None, SystemAct]:
        rng, tracked = CounterRNG.of(key), timestep.info
        heard, domain = tracked.heard, jnp.minimum(tracked.heard.domain, TRAIN)
        values, searched = tracked.values[domain], jnp.asarray(acts.SEARCHED)[domain]
        known, indifferent = packed(jnp.stack([values != ABSENT, values == DONT_CARE])) & searched
        has_any, has_several = tracked.rows[domain, :2] != NO_ROW
        row, named, fields = self._recommendation(rng, tracked, domain)
        known, indifferent, has_any, has_several, some = computed_once(
            (known, indifferent, has_any, has_several, _some(rng, searched))
        )

        is_taxi, is_train, asks = domain == TAXI, domain == TRAIN, heard.requested != 0
        books = has_any & ((heard.informed & jnp.asarray(acts.BOOKED)[domain]) != 0)
        searches = has_any & ~asks & ~books
        describes = searches & ~is_taxi & ~is_train
        recommends = describes & has_several
        offers = searches & is_train & (bitset.size(known) >= 4)
        lacks_time, draw = (known & (_LEAVE | _ARRIVE)) == 0, rng.uniform()
        taxi_times = _LEAVE | only_if(draw < 0.5, _ARRIVE)
        train_times = only_if(draw >= 0.33, _ARRIVE) | only_if(
            (draw < 0.33) | (draw >= 0.66), _LEAVE
        )
        missing = only_if(lacks_time, train_times) | slots("Day Depart Dest") & ~known
        own = {
            INFORM: only_if(is_taxi & ~lacks_time, slots("Car Phone"))
            | only_if(has_any & ~is_taxi, heard.requested)
            | only_if(describes, jnp.where(has_several, slots("Choice"), some)),
            RECOMMEND: only_if(recommends, named | fields),
            RECOMMEND + 1: only_if(recommends, named & fields),
            OFFER_BOOK: only_if(offers, known),
            REQUEST: only_if(is_taxi & lacks_time, taxi_times)
            | only_if(searches & is_train & ~offers, missing),
            NO_OFFER: only_if(
                ~has_any & ~(is_train & asks), known & ~only_if(~is_train, indifferent)
            ),
        }
        layers = jnp.stack([own.get(layer, jnp.uint32(0)) for layer in range(len(LAYERS))])
        layers, books = computed_once((layers, books))

        topic, layer = np.ogrid[: len(TOPICS), : len(LAYERS)]
        greets = ~books & (acts.union(layers) == 0)
        said = only_if(topic == domain, layers)
        said |= only_if(books & (topic == BOOKING) & (layer == OFFER_BOOKED), slots("Ref"))
        said |= only_if(greets & (topic == GENERAL) & (layer == INFORM), slots("greet"))
        return None, computed_once(SystemAct(said, jnp.where(recommends, row, -1), offers))

    def _recommendation(
        self, rng: CounterRNG, tracked: Tracker, domain: Array
    ) -> tuple[Array, Array, Array]:
        """A uniform match, Name if it has one, and which of up to two random columns are slots."""
        database, row = self.data.database, bitset.large_pick(rng.uniform(), tracked.matches)
        place = computed_once(database.place(domain, row))
        has = packed(acts.taken(database.cells, place) != NONE) | slots("Ref")
        has = computed_once(has & ~jnp.asarray(_NEVER_MENTIONED)[domain])
        width = database.widths[place] + (domain != HOSPITAL)  # A query adds the column Ref.
        first, second = index_below(rng.uniform(2), width - np.arange(2))
        columns = computed_once(jnp.stack([first, second + (second >= first)]))
        is_said = (np.arange(2) < index_below(rng.uniform(), 3)) & (columns < bitset.size(has))
        fields = acts.union(only_if(is_said, bitset.single(bitset.nth(has, columns))))
        return computed_once((row, has & _NAME, fields))


def _some(rng: CounterRNG, members: Array) -> Array:
    """A random subset of a set of slots, whose size is uniform from one to all."""
    draws = computed_once(rng.uniform(len(SLOTS)))
    last = computed_once(bitset.pick(rng.uniform(), members))
    return packed(flags(members) & (draws <= draws[last]))


class Teacher(RulePolicy):
    """The rule policy's acts that have a bit, but it asks again before it says that nothing fits.

    A learner would seldom find that by itself, since the user hangs up on the NoOffer that it has
    been taught. A train always exists, so the teacher asks for that until it finds one.
    """

    @in_default_modes
    def act(self, key: Key, carry: None, timestep: TimeStep) -> tuple[None, Array]:  # type: ignore[override]
        names, tracked = self.data.system_acts, timestep.info
        domain, (topic, layer, slot) = tracked.heard.domain, acts.vocabulary(names)
        requests = (topic == domain) & (layer == REQUEST)
        has_asked = (requests & (timestep.obs[len(self.data.user_acts) :][: len(names)] > 0)).any()
        own = jnp.minimum(domain, TRAIN)
        known = packed(tracked.values[own] != ABSENT) & jnp.asarray(acts.SEARCHED)[own]
        asks = (tracked.rows[own, 0] == NO_ROW) & (~has_asked | (domain == TRAIN))
        asks, known = computed_once((asks, known))
        usual = nearest_bits(names, super().act(key, carry, timestep)[1])
        return None, jnp.where(asks, requests & bitset.has(known, slot), usual)


def nearest_bits(names: tuple[str, ...], system: SystemAct) -> Array:
    """Trains have no NoOffer among the bits, but the user takes a Choice of 0 for one."""
    topic, layer = np.ogrid[: len(TOPICS), : len(LAYERS)]
    refuses = (system.said[:, NO_OFFER] != 0)[:, None]
    said = system.said | only_if(refuses & (layer == NO_OFFER), slots("none"))
    said |= only_if(refuses & (topic == TRAIN) & (layer == INFORM), slots("Choice"))
    said &= ~only_if(layer == RECOMMEND + 1, _NAME)
    return system.replace(said=said).bits(names)
