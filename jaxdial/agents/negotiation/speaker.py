"""One side of a negotiation, word by word."""

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxdial.core import Array
from jaxdial.data.bargains import SELECTION
from jaxdial.envs.negotiation.rules import WALK_AWAY
from jaxdial.nets.negotiator import BARRED, Generator, Gist, Selector
from jaxdial.ops import lanes
from jaxdial.ops.tokens import END, UNKNOWN

# The share of the learnt tilt toward one's own goal that a choice keeps. It is learnt from deals
# alone; if both sides apply all of it to an unclear dialogue, they claim the same items.
_TILT = 0.2
_SURE = 0.99  # of no deal, before a side walks away; that can never pay more than a guess


class Reading(struct.PyTreeNode):
    """What one side has made of the dialogue so far. It does not depend on that side's goal."""

    state: Array
    gist: Gist


def sayable(logits: Array, place: Array, width: int) -> Array:
    """Logits [..., V] without what may not stand at this `place` [...] of an utterance."""
    word, place = jnp.arange(logits.shape[-1]), place[..., None]
    is_barred = (word == UNKNOWN) | (word == jnp.where(place == 0, END, SELECTION))
    return jnp.where(jnp.where(place >= width - 1, word != END, is_barred), BARRED, logits)


def ends_turn(word: Array) -> Array:
    return (word == END) | (word == SELECTION)


class Speaker(struct.PyTreeNode):
    generator: Generator
    selector: Selector
    temperature: Array | float

    def begin(self, counts: Array) -> Reading:
        return Reading(self.generator.reader.begin(counts), self.selector.begin(counts))

    def read(self, reading: Reading, word: Array, is_own: Array | bool) -> Reading:
        return Reading(
            self.generator.read(reading.state, word, is_own),
            self.selector.read(reading.gist, word, is_own),
        )

    def logits(
        self, state: Array, counts: Array, values: Array, is_own: Array | bool = True
    ) -> Array:
        return self.generator.logits(state, counts, values, is_own) / self.temperature

    def hear(
        self, reading: Reading, utterance: Array, length: Array, is_own: bool = False
    ) -> Reading:
        """Reads the first `length` tokens of an utterance."""

        def step(constants: tuple[Self, Array], so_far: tuple[Reading, Array, Array]) -> tuple:
            (speaker, utterance), (reading, place, length) = constants, so_far
            return speaker.read(reading, utterance[place], is_own), place + 1, length

        start = reading, jnp.int32(0), length
        return lanes.while_loop(lambda s: s[1] < s[2], step, (self, utterance), start)[0]

    def log_likelihood(
        self, state: Array, counts: Array, goals: Array, utterance: Array, length: Array
    ) -> Array:
        """[G], that this side would say the first `length` tokens under each of `goals` [G, 3].

        A word that it can never say, such as an unknown one, counts the same under every goal.
        """

        def step(constants: tuple, so_far: tuple) -> tuple:
            (speaker, counts, goals, utterance), (state, total, place, length) = constants, so_far
            word = utterance[place]
            logits = sayable(speaker.logits(state, counts, goals), place, len(utterance))
            chosen = logits[:, word]
            total += jnp.where(chosen > BARRED, chosen - jax.nn.logsumexp(logits, -1), 0)
            return speaker.generator.read(state, word, True), total, place + 1, length

        constants = self, counts, goals, utterance
        start = state, jnp.zeros(len(goals)), jnp.int32(0), length
        # The goals make the batch, so one dialogue at a time is enough.
        return lanes.while_loop(lambda s: s[2] < s[3], step, constants, start, lanes=1)[1]

    def choose(self, reading: Reading, counts: Array, values: Array) -> tuple[Array, Array]:
        """The likeliest share [3] or no deal, and the probability of that choice."""
        (no_deal, deal), shares = self.selector.log_chances(reading.gist, counts, _TILT * values)
        walks_away = jnp.exp(no_deal) > _SURE
        chance = jnp.exp(jnp.where(walks_away, no_deal, deal + shares.max(1).sum()))
        return jnp.where(walks_away, WALK_AWAY, shares.argmax(1)), chance
