"""The policy that says what its generator samples, and takes what its selection model names."""

from typing import Any, Self

import jax.numpy as jnp
from flax import struct

from jaxdial.agents.negotiation.speaker import Reading, Speaker, ends_turn, sayable
from jaxdial.core import Array, Key, PyTree, TimeStep
from jaxdial.data.vocabulary import Vocabulary
from jaxdial.envs.negotiation.rules import Observation
from jaxdial.errors import UsageError
from jaxdial.nets.negotiator import NegotiatorRNN
from jaxdial.ops import choice, lanes
from jaxdial.ops.dice import Dice
from jaxdial.ops.modes import in_default_modes
from jaxdial.settings import fixed, setting


class _Speaking(struct.PyTreeNode):
    reading: Reading
    words: Array  # [U]
    place: Array
    goes_on: Array


class Negotiator(struct.PyTreeNode):
    weights: dict[str, PyTree] = fixed()  # "actor", and the frozen "likelihood" model
    net: NegotiatorRNN = fixed(static=True)
    vocabulary: Vocabulary = fixed(static=True)
    temperature: float = setting(0.5, "at which it speaks", low=0.01)

    @property
    def likelihood_model(self) -> Self:
        """The policy that this one started from, before it played any game."""
        return self.replace(weights=dict.fromkeys(self.weights, self.weights["likelihood"]))

    @property
    def speaker(self) -> Speaker:
        models: Any = self.net.apply(self.weights["actor"])
        return Speaker(models[0], models[1], self.temperature)

    @in_default_modes
    def init(self, timestep: TimeStep) -> Reading:
        if not isinstance(timestep.obs, Observation):
            raise UsageError("a negotiator plays only the negotiation task that it was trained on")
        return self.speaker.begin(timestep.obs.counts)

    @in_default_modes
    def act(self, key: Key, carry: Reading, timestep: TimeStep) -> tuple[Reading, Array]:
        obs, speaker = timestep.obs, self.speaker
        reading = speaker.hear(carry, obs.heard, obs.heard_length * ~timestep.done)
        speaks = ~obs.choosing & ~timestep.done
        start = _Speaking(reading, jnp.zeros_like(obs.heard), jnp.int32(0), speaks)
        constants = speaker, obs.counts, obs.values, Dice.of(key).seed
        said = lanes.while_loop(lambda so_far: so_far.goes_on, _say_word, constants, start)
        share = speaker.choose(reading, obs.counts, obs.values)[0]
        return said.reading, action(obs, said.words, share)


def action(obs: Observation, utterance: Array, share: Array) -> Array:
    """Whichever of the two the game asks for now."""
    return jnp.where(obs.choosing, jnp.pad(share, (0, len(utterance) - len(share))), utterance)


def _say_word(constants: PyTree, so_far: _Speaking) -> _Speaking:
    speaker, counts, values, seed = constants
    logits = speaker.logits(so_far.reading.state, counts, values)
    draw = Dice(seed).fork(so_far.place).uniform()
    word = choice.categorical(draw, sayable(logits, so_far.place, len(so_far.words)))
    return _Speaking(
        reading=speaker.read(so_far.reading, word, True),
        words=jnp.where(jnp.arange(len(so_far.words)) == so_far.place, word, so_far.words),
        place=so_far.place + 1,
        goes_on=~ends_turn(word),
    )
