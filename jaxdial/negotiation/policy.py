"""One side of a negotiation, word by word: a `Speaker`, and the `Negotiator` policy on it."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxdial.core import Array, Key, PyTree, TimeStep
from jaxdial.negotiation.corpus import SELECTION
from jaxdial.negotiation.model import BARRED, Generator, NegotiatorRNN, Selector, SelectorState
from jaxdial.negotiation.rules import WALK_AWAY, Observation, observed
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
REFUSAL = ("no", ".", "i", "need")  # begins the answer to a deal below one's reservation value
FREE = -1  # in a script, a word that is left to the generator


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


def refusal(vocabulary: Vocabulary, width: int) -> np.ndarray:
    """The script [width] of a refusal. The generator goes on from it, with what it needs."""
    known = vocabulary.tokens
    words = [known.index(word) if word in known else UNKNOWN for word in REFUSAL[: width - 1]]
    return np.pad(np.array(words, np.int32), (0, width - len(words)), constant_values=FREE)


def hear(reader: Any, encoded: PyTree, utterance: Array, length: Array, is_own: bool) -> PyTree:
    """What `reader.read` makes of the first `length` tokens of an utterance."""

    def step(constants: tuple[Any, Array], so_far: tuple[PyTree, Array, Array]) -> tuple:
        (reader, utterance), (encoded, place, length) = constants, so_far
        return reader.read(encoded, utterance[place], is_own), place + 1, length

    start = encoded, jnp.int32(0), length
    return loops.ragged_while_loop(lambda s: s[1] < s[2], step, (reader, utterance), start)[0]


def choices(
    selector: Selector, summary: SelectorState, counts: Array, values: Array, doubt: Array | float
) -> Array:
    """[3, n], the chances of taking each number of each kind, or zeros if it walks away.

    `doubt` is their temperature. At 0 they are the choice of `Speaker.choose`.
    """
    (no_deal, _), shares = selector.log_chances(summary, counts, _TILT * values)
    below_best = (shares - shares.max(1, keepdims=True)) / jnp.maximum(doubt, 1e-6)
    # Products of smaller chances would be denormal, and those are slow on a CPU.
    weights = jnp.where(below_best > -12, jnp.exp(jnp.maximum(below_best, -12)), 0)
    return weights / weights.sum(1, keepdims=True) * (jnp.exp(no_deal) <= _SURE)


class Utterance(struct.PyTreeNode):
    encoded: EncoderState  # after it
    words: Array  # [U]
    place: Array  # its tokens so far
    is_open: Array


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

    def speak(
        self,
        key: Key,
        encoded: EncoderState,
        counts: Array,
        values: Array,
        script: Array,
        speaks: Array,
    ) -> Utterance:
        """An utterance [U], if it `speaks`. It draws the words that `script` [U] leaves `FREE`."""
        start = Utterance(encoded, jnp.zeros_like(script), jnp.int32(0), speaks)
        constants = self, counts, values, script, CounterRNG.of(key).seed
        return loops.ragged_while_loop(lambda so_far: so_far.is_open, _say_word, constants, start)

    def log_likelihood(
        self, state: Array, counts: Array, goals: Array, utterance: Array, length: Array
    ) -> Array:
        """[U, G], log p(word_t | history, g) of the first `length` tokens, for `goals` [G, 3].

        A word that it can never say, such as an unknown one, counts the same under every goal.
        """

        def step(constants: tuple, so_far: tuple) -> tuple:
            (speaker, counts, goals, utterance), (state, found, place, length) = constants, so_far
            word = utterance[place]
            logits = sayable(speaker.logits(state, counts, goals), place, len(utterance))
            chosen = logits[:, word]
            chosen = jnp.where(chosen > BARRED, chosen - jax.nn.logsumexp(logits, -1), 0)
            state = speaker.generator.read(state, word, True)
            return state, found.at[place].set(chosen), place + 1, length

        constants = self, counts, goals, utterance
        start = state, jnp.zeros((len(utterance), len(goals))), jnp.int32(0), length
        # The goals make the batch, so one dialogue at a time is enough.
        return loops.ragged_while_loop(lambda s: s[2] < s[3], step, constants, start, lanes=1)[1]

    def choose(self, encoded: EncoderState, counts: Array, values: Array) -> tuple[Array, Array]:
        """The likeliest share [3] or no deal, and the probability of that choice."""
        (no_deal, deal), shares = self.selector.log_chances(encoded.summary, counts, _TILT * values)
        walks_away = jnp.exp(no_deal) > _SURE
        chance = jnp.exp(jnp.where(walks_away, no_deal, deal + shares.max(1).sum()))
        return jnp.where(walks_away, WALK_AWAY, shares.argmax(1)), chance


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
        return self.speaker.begin(observed(timestep).counts)

    def act(self, key: Key, carry: EncoderState, timestep: TimeStep) -> tuple[EncoderState, Array]:
        return Reserved(self, 0).act(key, carry, timestep)


class Reserved(struct.PyTreeNode):
    """A negotiator that takes no deal worth less than its `reservation` value.

    The deal on the table is the share that it would name now. If that is worth too little, its
    answer begins with `REFUSAL`, and at the end it chooses no deal.
    """

    negotiator: Negotiator
    reservation: Array | int

    def init(self, timestep: TimeStep) -> EncoderState:
        return self.negotiator.init(timestep)

    @in_default_modes
    def act(self, key: Key, carry: EncoderState, timestep: TimeStep) -> tuple[EncoderState, Array]:
        obs, speaker = timestep.obs, self.negotiator.speaker
        encoded = hear(speaker, carry, obs.heard, obs.heard_length * ~timestep.done, False)
        share = speaker.choose(encoded, obs.counts, obs.values)[0]
        falls_short = (jnp.maximum(share, 0) * obs.values).sum() < self.reservation
        refuses = falls_short & (obs.heard_length > 0)
        script = jnp.where(refuses, refusal(self.negotiator.vocabulary, len(obs.heard)), FREE)
        speaks = ~obs.choosing & ~timestep.done
        said = speaker.speak(key, encoded, obs.counts, obs.values, script, speaks)
        return said.encoded, action(obs, said.words, jnp.where(falls_short, WALK_AWAY, share))


def action(obs: Observation, utterance: Array, share: Array) -> Array:
    """Whichever of the two the game asks for now."""
    return jnp.where(obs.choosing, jnp.pad(share, (0, len(utterance) - len(share))), utterance)


def _say_word(constants: PyTree, so_far: Utterance) -> Utterance:
    speaker, counts, values, script, seed = constants
    logits = speaker.logits(so_far.encoded.state, counts, values)
    logits = sayable(logits, so_far.place, len(so_far.words))
    word = sample_word(seed, so_far.place, logits)
    word = jnp.where(script[so_far.place] == FREE, word, script[so_far.place])
    return Utterance(
        encoded=speaker.read(so_far.encoded, word, True),
        words=jnp.where(jnp.arange(len(so_far.words)) == so_far.place, word, so_far.words),
        place=so_far.place + 1,
        is_open=~ends_turn(word),
    )
