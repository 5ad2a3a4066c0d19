"""One side of a negotiation, word by word: a `Speaker`, and the `Negotiator` policy on it."""

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxdial.core import Array, Key, PyTree, TimeStep
from jaxdial.errors import UsageError
from jaxdial.negotiation.corpus import SELECTION
from jaxdial.negotiation.model import BARRED, Generator, NegotiatorRNN, Selector, SelectorState
from jaxdial.negotiation.rules import WALK_AWAY, Observation
from jaxdial.ops import choice
from jaxdial.settings import fixed, setting
from jaxdial.text.tokens import END, UNKNOWN
from jaxdial.text.vocabulary import Vocabulary
from jaxdial.workarounds import loops
from jaxdial.workarounds.modes import in_default_modes
from jaxdial.workarounds.random import CounterRNG

# The share of the learnt tilt toward one's own goal that a choice keeps. It is learnt from deals
# alone; if both sides apply all of it to an unclear dialogue, they claim the same items.
_TILT = 0.2
_SURE = 0.99  # of no deal, before a side walks away; that can never pay more than a guess


class EncoderState(struct.PyTreeNode):
    """What one side has made of the dialogue so far. It does not depend on that side's goal."""

    state: Array
    summary: SelectorState


def sayable(logits: Array, place: Array, width: int) -> Array:
    """Logits [..., V] without what may not stand at this `place` [...] of an utterance."""
    word, place = jnp.arange(logits.shape[-1]), place[..., None]
    is_barred = (word == UNKNOWN) | (word == jnp.where(place == 0, END, SELECTION))
    return jnp.where(jnp.where(place >= width - 1, word != END, is_barred), BARRED, logits)


def sample_word(seed: PyTree, number: Array, logits: Array) -> Array:
    """Draw `number` of the generator with this `seed`."""
    return choice.categorical(CounterRNG(seed).fork(number).uniform(), logits)


def ends_turn(word: Array) -> Array:
    return (word == END) | (word == SELECTION)


class Speaker(struct.PyTreeNode):
    """Both models of one side, and the temperature at which it speaks."""

    generator: Generator
    selector: Selector
    temperature: Array | float

    def begin(self, counts: Array) -> EncoderState:
        return EncoderState(self.generator.encoder.begin(counts), self.selector.begin(counts))

    def read(self, encoded: EncoderState, word: Array, is_own: Array | bool) -> EncoderState:
        return EncoderState(
            self.generator.read(encoded.state, word, is_own),
            self.selector.read(encoded.summary, word, is_own),
        )

    def logits(
        self, state: Array, counts: Array, values: Array, is_own: Array | bool = True
    ) -> Array:
        return self.generator.logits(state, counts, values, is_own) / self.temperature

    def hear(
        self, encoded: EncoderState, utterance: Array, length: Array, is_own: bool = False
    ) -> EncoderState:
        """Reads the first `length` tokens of an utterance."""

        def step(constants: tuple[Self, Array], so_far: tuple[EncoderState, Array, Array]) -> tuple:
            (speaker, utterance), (encoded, place, length) = constants, so_far
            return speaker.read(encoded, utterance[place], is_own), place + 1, length

        start = encoded, jnp.int32(0), length
        return loops.ragged_while_loop(lambda s: s[1] < s[2], step, (self, utterance), start)[0]

    def log_likelihood(
        self, state: Array, counts: Array, goals: Array, utterance: Array, length: Array
    ) -> Array:
        """sum_t log p(word_t | history, g) over the first `length` tokens, for `goals` [G, 3].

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
        return loops.ragged_while_loop(lambda s: s[2] < s[3], step, constants, start, lanes=1)[1]

    def choose(self, encoded: EncoderState, counts: Array, values: Array) -> tuple[Array, Array]:
        """The likeliest share [3] or no deal, and the probability of that choice."""
        (no_deal, deal), shares = self.selector.log_chances(encoded.summary, counts, _TILT * values)
        walks_away = jnp.exp(no_deal) > _SURE
        chance = jnp.exp(jnp.where(walks_away, no_deal, deal + shares.max(1).sum()))
        return jnp.where(walks_away, WALK_AWAY, shares.argmax(1)), chance


class _Utterance(struct.PyTreeNode):
    encoded: EncoderState
    words: Array  # [U]
    place: Array
    is_open: Array


class Negotiator(struct.PyTreeNode):
    """The policy that says what its generator samples, and takes what its selector names."""

    weights: dict[str, PyTree] = fixed()  # "actor", and the frozen "likelihood" model
    net: NegotiatorRNN = fixed(static=True)
    vocabulary: Vocabulary = fixed(static=True)
    temperature: float = setting(0.5, "of the softmax that it samples words from", low=0.01)

    @property
    def likelihood_model(self) -> Self:
        """The policy that this one started from, before it played any game."""
        return self.replace(weights=dict.fromkeys(self.weights, self.weights["likelihood"]))

    @property
    def speaker(self) -> Speaker:
        return Speaker(*self.net.models(self.weights["actor"]), self.temperature)

    @in_default_modes
    def init(self, timestep: TimeStep) -> EncoderState:
        if not isinstance(timestep.obs, Observation):
            raise UsageError("a negotiator plays only the negotiation task that it was trained on")
        return self.speaker.begin(timestep.obs.counts)

    @in_default_modes
    def act(self, key: Key, carry: EncoderState, timestep: TimeStep) -> tuple[EncoderState, Array]:
        obs, speaker = timestep.obs, self.speaker
        encoded = speaker.hear(carry, obs.heard, obs.heard_length * ~timestep.done)
        speaks = ~obs.choosing & ~timestep.done
        start = _Utterance(encoded, jnp.zeros_like(obs.heard), jnp.int32(0), speaks)
        constants = speaker, obs.counts, obs.values, CounterRNG.of(key).seed
        said = loops.ragged_while_loop(lambda so_far: so_far.is_open, _say_word, constants, start)
        share = speaker.choose(encoded, obs.counts, obs.values)[0]
        return said.encoded, action(obs, said.words, share)


def action(obs: Observation, utterance: Array, share: Array) -> Array:
    """Whichever of the two the game asks for now."""
    return jnp.where(obs.choosing, jnp.pad(share, (0, len(utterance) - len(share))), utterance)


def _say_word(constants: PyTree, so_far: _Utterance) -> _Utterance:
    speaker, counts, values, seed = constants
    logits = speaker.logits(so_far.encoded.state, counts, values)
    word = sample_word(seed, so_far.place, sayable(logits, so_far.place, len(so_far.words)))
    return _Utterance(
        encoded=speaker.read(so_far.encoded, word, True),
        words=jnp.where(jnp.arange(len(so_far.words)) == so_far.place, word, so_far.words),
        place=so_far.place + 1,
        is_open=~ends_turn(word),
    )
