"""Merging candidate utterances by the split that they propose.

Most sampled utterances are other words for a few offers. A search that tried each would spend its
simulations at the root. So each split keeps its clearest wording, and those are our moves at every
depth of the tree.
"""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxdial.core import Array, Key, PyTree
from jaxdial.negotiation import rules
from jaxdial.negotiation.corpus import SELECTION
from jaxdial.negotiation.policy import FREE, hear
from jaxdial.negotiation.simulation import History, NegotiationGame
from jaxdial.ops import choice
from jaxdial.planning.game import OURS
from jaxdial.workarounds import loops, random

_NO_GOAL: Any = np.zeros(3, np.int32)  # A goal hardly tilts a reading, so rankings leave it out.


class Shortlist(struct.PyTreeNode):
    """An utterance for each of `rules.splits`."""

    words: Array  # [S, U]
    clarity: Array  # [S], the chance that both sides read it as that split; 0 if there is none

    @classmethod
    def of(cls, words: Array, agreement: Array) -> Self:
        """From utterances [N, U], and the chances [N, S] that both sides then name each split."""
        is_meant = agreement.argmax(1)[:, None] == jnp.arange(agreement.shape[1])
        clarity = agreement * is_meant * (words[:, :1] != SELECTION)
        return cls(words[clarity.argmax(0)], clarity.max(0))


class ShortlistGame(struct.PyTreeNode):
    """A `RankedGame`, in which we either say an utterance of the shortlist or end the talk."""

    game: NegotiationGame
    shortlist: Shortlist
    worths: Array  # [hypotheses, S]
    patience: Array | float  # what a deal that has yet to be offered is worth, as a share

    @classmethod
    def of(
        cls, key: Key, game: NegotiationGame, state: History, proposals: int, patience: float
    ) -> Self:
        """With the shortlist of so many `proposals` for our turn in `state`."""

        def draw(constants: PyTree, _: PyTree) -> tuple[Array, Shortlist]:
            return jnp.bool_(False), Shortlist.of(*_propose(proposals, *constants))

        words = jnp.zeros((rules.MOST_SPLITS, len(game.refusal)), jnp.int32)
        start = state.turns_left > 0, Shortlist(words, jnp.zeros(rules.MOST_SPLITS))
        # The proposals make the batch, so one dialogue at a time is enough.
        constants = key, game, state
        _, shortlist = loops.ragged_while_loop(lambda s: s[0], draw, constants, start, lanes=1)
        numbers = jnp.arange(math.prod(game.shape))
        worths = jax.vmap(lambda h: game.worth(state, game.hypothesis(state.counts, h)))(numbers)
        return cls(game, shortlist, worths, patience)

    @property
    def move_count(self) -> Array:
        return (self.shortlist.clarity > 0).sum() + 1

    def ranked_step(
        self, key: Key, state: History, goal: Array, log_belief: Array, rank: Array
    ) -> tuple[History, Array]:
        """Moves are ranked by their promise."""
        promise = self._promise(state, log_belief)
        rows = jnp.arange(len(promise))
        is_tied_ahead = (promise == promise[:, None]) & (rows < rows[:, None])
        ranks = ((promise > promise[:, None]) | is_tied_ahead).sum(1)  # A CPU sorts far slower.
        ending = jnp.zeros_like(self.game.refusal).at[0].set(SELECTION)
        row = jnp.argmax(ranks == rank)
        script = jnp.where(row < rules.MOST_SPLITS, self.shortlist.words[row], ending)
        return self.game.step(key, state, goal, script)

    def estimate(self, state: History, log_belief: Array) -> Array:
        """The promise of our best move, or on the partner's turn that of the deal on the table."""
        promise = self._promise(state, log_belief)
        return jnp.where(self.turn(state) == OURS, promise.max(), promise[-1])

    def goal_at(self, draw: Array, state: History, log_belief: Array) -> Array:
        """Those who would take the deal on the table come first, and then those who would not."""
        left = self.game.left(state, _NO_GOAL)
        takes = jnp.dot(self.worths > 0, left, precision="highest").clip(0, 1)
        logits = log_belief + jnp.log(jnp.stack([takes, 1 - takes]))
        return choice.categorical(draw, logits.ravel()) % len(log_belief)

    def turn(self, state: History) -> Array:
        return self.game.turn(state)

    def step(self, key: Key, state: History, goal: Array) -> tuple[History, Array]:
        return self.game.step(key, state, goal)

    def log_likelihood(self, state: History, move: Array) -> Array:
        return self.game.log_likelihood(state, move)

    def payoff(self, state: History, goal: Array) -> Array:
        return self.game.payoff(state, goal)

    def rollout(self, key: Key, state: History, goal: Array) -> Array:
        return self.game.rollout(key, state, goal)

    def _promise(self, state: History, log_belief: Array) -> Array:
        """[S + 1], the expected worth of each offer as a last word, and then of ending the talk."""
        clarity = self.shortlist.clarity
        worths = jnp.dot(jax.nn.softmax(log_belief), self.worths, precision="highest")
        of_offers = jnp.where(clarity > 0, self.patience * clarity * worths, -1)
        return jnp.append(of_offers, (self.game.agreement(state, _NO_GOAL) * worths).sum())


def _propose(count: int, key: Key, game: NegotiationGame, state: History) -> tuple[Array, Array]:
    """The arguments of `Shortlist.of`.

    What we would say here covers few splits: after "deal", none. So half are drawn as if to open
    the talk, and some under other goals than ours. All are read where they would be said.
    """
    opening, goals = game.speaker.begin(state.counts).state, rules.goals(state.counts)
    script = jnp.full_like(game.refusal, FREE)

    def one(key: Key, number: Array) -> tuple[Array, Array]:
        kind = number // 2 % 8
        other = goals[random.index_below(random.uniform(key), goals.any(1).sum())]
        values = jnp.where(kind > 4, other, state.values)
        temperature = jnp.where(kind == 4, game.speaker.temperature, game.boldness)
        ours = state.ours.replace(state=jnp.where(number % 2, state.ours.state, opening))
        said = game.speaker.replace(temperature=temperature).speak(
            key, ours, state.counts, values, script, jnp.bool_(True)
        )
        readings = hear(game.panel, state.readings, said.words, said.place, is_own=False)
        after = state.replace(ours=said.encoded, readings=readings)
        return said.words, game.agreement(after, _NO_GOAL)

    return jax.vmap(one)(random.split(key, count), jnp.arange(count))
