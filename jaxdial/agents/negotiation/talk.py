"""A negotiation as a planner imagines it: a `Game` whose moves are utterances."""

from typing import Self

import jax.numpy as jnp
from flax import struct

from jaxdial.agents.negotiation.speaker import Reading, Speaker, ends_turn, sayable
from jaxdial.core import Array, Key, PyTree
from jaxdial.data.bargains import SELECTION
from jaxdial.envs.negotiation import rules
from jaxdial.ops import choice, lanes
from jaxdial.ops.dice import Dice
from jaxdial.planning.game import OURS, OVER, THEIRS


class Talk(struct.PyTreeNode):
    """A history, as we have read it and as our model of the partner has."""

    ours: Reading
    theirs: Reading
    counts: Array  # [3]
    values: Array  # [3], our own
    is_ours: Array  # the next turn
    turns_left: Array


class _Talking(struct.PyTreeNode):
    talk: Talk
    words: Array  # [U], of the first utterance
    place: Array  # in the present one
    said: Array  # tokens so far
    last_turn: Array  # it stops with this many left


class Bargaining(struct.PyTreeNode):
    """Goal g is row g of `rules.goals`. Both sides end by choosing with their selection model."""

    speaker: Speaker
    partner: Speaker
    boldness: Array | float  # the temperature of our moves in the tree, as against in rollouts
    goodwill: Array | float  # what a point of the partner's is worth to us
    width: int = struct.field(pytree_node=False)  # of an utterance

    def turn(self, state: Talk) -> Array:
        return jnp.where(state.turns_left <= 0, OVER, jnp.where(state.is_ours, OURS, THEIRS))

    def step(self, key: Key, state: Talk, goal: Array) -> tuple[Talk, Array]:
        bold = self.replace(speaker=self.speaker.replace(temperature=self.boldness))
        end = bold._talk(key, state, goal, jnp.maximum(state.turns_left - 1, 0))
        return end.talk, end.words

    def rollout(self, key: Key, state: Talk, goal: Array) -> Array:
        return self.payoff(self._talk(key, state, goal, jnp.int32(0)).talk, goal)

    def log_likelihood(self, state: Talk, move: Array, length: Array | None = None) -> Array:
        length = rules.spoken_length(move) if length is None else length
        goals = rules.goals(state.counts)
        return self.partner.log_likelihood(state.theirs.state, state.counts, goals, move, length)

    def payoff(self, state: Talk, goal: Array) -> Array:
        values = jnp.stack([state.values, rules.goals(state.counts)[goal]])
        ours = self.speaker.choose(state.ours, state.counts, values[0])[0]
        theirs = self.partner.choose(state.theirs, state.counts, values[1])[0]
        points = rules.scores(state.counts, values, jnp.stack([ours, theirs]))[1]
        return points[0] + self.goodwill * points[1]

    def _logits(self, talk: Talk, partner_values: Array) -> Array:
        ours = self.speaker.logits(talk.ours.state, talk.counts, talk.values)
        theirs = self.partner.logits(talk.theirs.state, talk.counts, partner_values)
        return jnp.where(talk.is_ours, ours, theirs)

    def _read(self, talk: Talk, word: Array) -> Talk:
        return talk.replace(
            ours=self.speaker.read(talk.ours, word, talk.is_ours),
            theirs=self.partner.read(talk.theirs, word, ~talk.is_ours),
        )

    def _talk(self, key: Key, talk: Talk, goal: Array, last_turn: Array) -> _Talking:
        """Word by word, across turns, so that no dialogue of a batch waits for another's turn."""

        def say_word(constants: tuple[Self, Array, PyTree], now: _Talking) -> _Talking:
            (game, partner_values, seed), talk = constants, now.talk
            logits = sayable(game._logits(talk, partner_values), now.place, game.width)
            word = choice.categorical(Dice(seed).fork(now.said).uniform(), logits)
            ends = ends_turn(word)
            turns_left = jnp.where(word == SELECTION, 0, talk.turns_left - ends)
            return now.replace(
                talk=game._read(talk, word).replace(
                    is_ours=talk.is_ours ^ ends, turns_left=turns_left
                ),
                words=jnp.where(jnp.arange(game.width) == now.said, word, now.words),
                place=jnp.where(ends, 0, now.place + 1),
                said=now.said + 1,
            )

        constants = self, rules.goals(talk.counts)[goal], Dice.of(key).seed
        zero = jnp.int32(0)
        start = _Talking(talk, jnp.zeros(self.width, jnp.int32), zero, zero, last_turn)
        return lanes.while_loop(
            lambda t: t.talk.turns_left > t.last_turn, say_word, constants, start
        )


class Soliloquy(Bargaining):
    """As Lewis et al. (2017) plan: our own model, with our own goal, voices both sides.

    The payoff is the worth of our choice, times the selection model's confidence in it.
    """

    def payoff(self, state: Talk, goal: Array) -> Array:
        share, chance = self.speaker.choose(state.ours, state.counts, state.values)
        return chance * (jnp.maximum(share, 0) * state.values).sum()

    def _logits(self, talk: Talk, partner_values: Array) -> Array:
        return self.speaker.logits(talk.ours.state, talk.counts, talk.values, talk.is_ours)

    def _read(self, talk: Talk, word: Array) -> Talk:
        return talk.replace(ours=self.speaker.read(talk.ours, word, talk.is_ours))
