"""The negotiation that a planner imagines, with whole utterances as its moves.

What is hidden of the partner is a hypothesis h: which of M models it speaks as, which of R
reservation values it has, and its goal, one of the G rows of `rules.goals`. A search knows a
hypothesis by its place in the flattened [M, R, G], and calls that a goal.
"""

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxdial.core import Array, Key, PyTree
from jaxdial.negotiation import rules
from jaxdial.negotiation.corpus import SELECTION
from jaxdial.negotiation.panel import Panel, Readings, chances_of
from jaxdial.negotiation.policy import (
    FREE,
    EncoderState,
    Speaker,
    choices,
    ends_turn,
    sample_word,
    sayable,
)
from jaxdial.planning.game import OURS, OVER, THEIRS
from jaxdial.workarounds import loops
from jaxdial.workarounds.random import CounterRNG

# How often a reserved partner does the opposite of what the panel expects. Without it, one
# misreading would rule the truth out for good.
SURPRISE = 0.03


class History(struct.PyTreeNode):
    """The dialogue so far, as we have encoded it and as our models of the partner have."""

    ours: EncoderState
    theirs: tuple[Array, ...]  # the state of each model's generator
    readings: Readings
    counts: Array  # [3]
    values: Array  # [3], our own
    is_ours: Array  # the next turn
    turns_left: Array


class Hypothesis(struct.PyTreeNode):
    model: Array
    reservation: Array
    values: Array  # [3]


class _Simulation(struct.PyTreeNode):
    history: History
    words: Array  # [U], of the first utterance
    place: Array  # in the present one
    refuses: Array  # whether that one is a refusal
    said: Array  # tokens so far
    last_turn: Array  # it stops with this many left


class NegotiationGame(struct.PyTreeNode):
    """A `Game` against one of `partners`, who chooses as one of the `panel` would."""

    speaker: Speaker
    partners: tuple[Speaker, ...]
    panel: Panel
    refusal: Array  # [U], the script of one
    boldness: Array | float  # the temperature of our moves in the tree, as against in rollouts
    goodwill: Array | float  # what a point of the partner's is worth to us
    reservations: tuple[int, ...] = struct.field(pytree_node=False)

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of the hypotheses."""
        return len(self.partners), len(self.reservations), rules.MOST_GOALS

    def hypothesis(self, counts: Array, number: Array) -> Hypothesis:
        model, reservation, goal = jnp.unravel_index(number, self.shape)
        return Hypothesis(
            model, jnp.array(self.reservations)[reservation], rules.goals(counts)[goal]
        )

    def begin(self, obs: rules.Observation) -> History:
        counts = obs.counts
        theirs = tuple(each.generator.encoder.begin(counts) for each in self.partners)
        encoded = self.speaker.begin(counts), theirs, self.panel.begin(counts)
        return History(*encoded, counts, obs.values, jnp.bool_(True), obs.turns_left)

    def read(self, state: History, word: Array, is_own: Array | bool) -> History:
        is_theirs = jnp.logical_not(is_own)
        theirs = zip(self.partners, state.theirs, strict=True)
        return state.replace(
            ours=self.speaker.read(state.ours, word, is_own),
            theirs=tuple(each.generator.read(own, word, is_theirs) for each, own in theirs),
            readings=self.panel.read(state.readings, word, is_theirs),
        )

    def turn(self, state: History) -> Array:
        return jnp.where(state.turns_left <= 0, OVER, jnp.where(state.is_ours, OURS, THEIRS))

    def step(
        self, key: Key, state: History, goal: Array, script: Array | None = None
    ) -> tuple[History, Array]:
        """On our turn, we say the `script` [U] if there is one."""
        bold = self.replace(speaker=self.speaker.replace(temperature=self.boldness))
        end = bold._simulate(key, state, goal, 1, script)
        return end.history, end.words

    def rollout(self, key: Key, state: History, goal: Array) -> Array:
        return self.payoff(self._simulate(key, state, goal, state.turns_left).history, goal)

    def log_likelihood(self, state: History, move: Array, length: Array | None = None) -> Array:
        """log p(y | history, h) of the partner's utterance y, for every hypothesis h:

        p(y | h) = (1 - p(refuses | h)) p(y | g) + p(refuses | h) p(the rest of y | a refusal, g).
        """
        length = rules.spoken_length(move) if length is None else length
        goals = rules.goals(state.counts)
        of_words = jnp.stack(
            [
                each.log_likelihood(own, state.counts, goals, move, length)
                for each, own in zip(self.partners, state.theirs, strict=True)
            ]
        )[:, None]  # [M, 1, U, G]
        is_drawn = self.refusal == FREE
        is_refusal = (is_drawn | (move == self.refusal)).all()
        if_refusing = jnp.where(is_refusal, (of_words * is_drawn[:, None]).sum(2), -jnp.inf)
        reservations = jnp.array(self.reservations)
        refuses = jax.vmap(self._refuses, (None, None, 0), 1)(state, reservations, goals)
        refuses *= length > 0
        return jnp.logaddexp(
            jnp.log1p(-refuses) + of_words.sum(2), jnp.log(refuses) + if_refusing
        ).ravel()

    def payoff(self, state: History, goal: Array) -> Array:
        """sum_s p(we name the share s) p(the partner names the rest) worth(s, h)."""
        partner = self.hypothesis(state.counts, goal)
        return (self.agreement(state, partner.values) * self.worth(state, partner)).sum()

    def agreement(self, state: History, partner_values: Array) -> Array:
        """[S], the chance that both sides name the same one of `rules.splits`."""
        selector, summary = self.speaker.selector, state.ours.summary
        ours = choices(selector, summary, state.counts, state.values, self.panel.doubt)
        return chances_of(ours, rules.splits(state.counts)[0]) * self.left(state, partner_values)

    def left(self, state: History, partner_values: Array) -> Array:
        """[S], the chance that the share which the partner reads leaves us each of the splits."""
        shares, is_split = rules.splits(state.counts)
        rests = state.counts - shares
        return is_split * self.panel.chances(state.readings, state.counts, partner_values, rests)

    def worth(self, state: History, partner: Hypothesis) -> Array:
        """[S], our points plus `goodwill` times the partner's, or 0 if it would walk away."""
        ours = (rules.splits(state.counts)[0] * state.values).sum(1)
        theirs = _points_of_rests(state.counts, partner.values)
        return (theirs >= partner.reservation) * (ours + self.goodwill * theirs)

    def best_share(self, state: History, log_belief: Array) -> Array:
        """[3], the share to name that has the highest expected worth."""

        def expected(number: Array) -> Array:
            partner = self.hypothesis(state.counts, number)
            # The small term settles ties, as between shares that are all worth nothing.
            return self.left(state, partner.values) * (self.worth(state, partner) + 1e-3)

        worths = jax.vmap(expected)(jnp.arange(len(log_belief)))
        best = (jax.nn.softmax(log_belief)[:, None] * worths).sum(0).argmax()
        return rules.splits(state.counts)[0][best]

    def _refuses(self, state: History, reservation: Array, partner_values: Array) -> Array:
        """The chance [...] that the partner refuses now, for each `reservation` value [...]."""
        if not any(self.reservations):
            return jnp.zeros(jnp.shape(reservation))
        is_enough = _points_of_rests(state.counts, partner_values) >= reservation[..., None]
        falls_short = 1 - (self.left(state, partner_values) * is_enough).sum(-1)
        may_refuse = (reservation > 0) & (state.ours.summary.turns > 0)
        return may_refuse * falls_short.clip(SURPRISE, 1 - SURPRISE)

    def _logits(self, state: History, partner: Hypothesis) -> Array:
        logits = self.speaker.logits(state.ours.state, state.counts, state.values)
        for number, (each, own) in enumerate(zip(self.partners, state.theirs, strict=True)):
            speaks = ~state.is_ours & (partner.model == number)
            logits = jnp.where(speaks, each.logits(own, state.counts, partner.values), logits)
        return logits

    def _simulate(
        self, key: Key, state: History, goal: Array, turns: Array | int, script: Array | None = None
    ) -> _Simulation:
        """Word by word, across turns, so that no dialogue of a batch waits for another's turn."""
        width = len(self.refusal)

        def say_word(constants: tuple[Self, PyTree], now: _Simulation) -> _Simulation:
            (game, (partner, script, seed)), state = constants, now.history
            logits = sayable(game._logits(state, partner), now.place, width)
            # By turn, so that games with the same luck have the same draw after unequal turns.
            draw = CounterRNG(seed).fork(-1 - state.turns_left).uniform()
            refuses = draw < game._refuses(state, partner.reservation, partner.values)
            refuses = jnp.where(now.place == 0, refuses & ~state.is_ours, now.refuses)
            word = jnp.where(refuses, game.refusal[now.place], FREE)
            if script is not None:
                word = jnp.where(state.is_ours, script[now.place], word)
            word = jnp.where(word == FREE, sample_word(seed, now.said, logits), word)
            ends = ends_turn(word)
            left = jnp.where(word == SELECTION, 0, state.turns_left - ends)
            return now.replace(
                history=game.read(state, word, state.is_ours).replace(
                    is_ours=state.is_ours ^ ends, turns_left=left
                ),
                words=jnp.where(jnp.arange(width) == now.said, word, now.words),
                place=jnp.where(ends, 0, now.place + 1),
                refuses=refuses,
                said=now.said + 1,
            )

        constants = self, (self.hypothesis(state.counts, goal), script, CounterRNG.of(key).seed)
        zero, last_turn = jnp.int32(0), jnp.maximum(state.turns_left - turns, 0)
        words = jnp.zeros(width, jnp.int32)
        start = _Simulation(state, words, zero, jnp.bool_(False), zero, last_turn)
        return loops.ragged_while_loop(
            lambda now: now.history.turns_left > now.last_turn, say_word, constants, start
        )


class SelfRolloutGame(NegotiationGame):
    """As Lewis et al. (2017) plan: our own model, with our own goal, voices both sides."""

    def read(self, state: History, word: Array, is_own: Array | bool) -> History:
        return state.replace(ours=self.speaker.read(state.ours, word, is_own))

    def payoff(self, state: History, goal: Array) -> Array:
        """r(choice) p(choice): its worth, times the selection model's confidence in it."""
        share, chance = self.speaker.choose(state.ours, state.counts, state.values)
        return chance * (jnp.maximum(share, 0) * state.values).sum()

    def _logits(self, state: History, partner: Hypothesis) -> Array:
        return self.speaker.logits(state.ours.state, state.counts, state.values, state.is_ours)


def _points_of_rests(counts: Array, partner_values: Array) -> Array:
    """[S], what each of `rules.splits` leaves the partner."""
    return ((counts - rules.splits(counts)[0]) * partner_values).sum(1)
