"""What a planner needs to know of a game. The partner has one of G goals, which are numbered."""

from typing import Any, Protocol

import jax
import jax.numpy as jnp
from flax import struct

from jaxdial.core import Array, Key, PyTree, require, select
from jaxdial.ops import choice
from jaxdial.workarounds import random

OURS, THEIRS, OVER = range(3)


class Game(Protocol):
    """A game whose moves can only be sampled, such as utterances.

    It is a pytree that holds the models of both players. A state is all that we know: the history
    and our own goal, and never the partner's. Our own moves may not depend on `goal`.
    """

    def turn(self, state: PyTree) -> Array:
        """`OURS`, `THEIRS` or `OVER`."""

    def step(self, key: Key, state: PyTree, goal: Array) -> tuple[PyTree, PyTree]:
        """The state after a sampled move, and that move. A finished game stays as it is."""

    def log_likelihood(self, state: PyTree, move: PyTree) -> Array:
        """[G], that the partner makes this move in `state`."""

    def payoff(self, state: PyTree, goal: Array) -> Array:
        """Ours, for the whole of a finished game."""

    def rollout(self, key: Key, state: PyTree, goal: Array) -> Array:
        """The payoff after sampled moves to the end."""


def require_game(game: Any) -> None:
    members = "turn", "step", "log_likelihood", "payoff", "rollout"
    require(game, "a game such as a ListedGame", *members)


class ListedGame(struct.PyTreeNode):
    """A game with M numbered moves, such as dialogue acts, all of which the search weighs exactly.

    A subclass gives `turn`, `payoff`, `chances` and `after`.
    """

    def turn(self, state: PyTree) -> Array:
        raise NotImplementedError

    def payoff(self, state: PyTree, goal: Array) -> Array:
        raise NotImplementedError

    def chances(self, state: PyTree) -> Array:
        """[G, M], of each move. On our turn they are alike for all goals, and lead rollouts."""
        raise NotImplementedError

    def after(self, state: PyTree, move: Array) -> PyTree:
        raise NotImplementedError

    def play(self, state: PyTree, move: Array) -> PyTree:
        return select(self.turn(state) == OVER, state, self.after(state, move))

    def step(self, key: Key, state: PyTree, goal: Array) -> tuple[PyTree, Array]:
        move = jax.random.categorical(key, jnp.log(self.chances(state)[goal]))
        return self.play(state, move), move

    def log_likelihood(self, state: PyTree, move: Array) -> Array:
        return jnp.log(self.chances(state)[:, move])

    def rollout(self, key: Key, state: PyTree, goal: Array) -> Array:
        def move(now: tuple[Key, PyTree]) -> tuple[Key, PyTree]:
            key, move_key = jax.random.split(now[0])
            return key, self.step(move_key, now[1], goal)[0]

        end = jax.lax.while_loop(lambda now: self.turn(now[1]) != OVER, move, (key, state))
        return self.payoff(end[1], goal)


class Plan(struct.PyTreeNode):
    """The move that a planner chose, among K candidates."""

    move: PyTree
    state: PyTree  # after it
    candidates: PyTree  # [K, ...]
    visits: Array  # [K]; zero for an empty place, or a repeat of another candidate
    values: Array  # [K]


# MERGED: A belief about the partner's goal, as log-probabilities [G].


def posterior(log_belief: Array, log_likelihood: Array) -> Array:
    """Bayes' rule. What no goal can explain leaves the belief as it was."""
    joint = log_belief + log_likelihood
    return jnp.where(jnp.isfinite(joint.max()), jax.nn.log_softmax(joint), log_belief)


def draw(key: Key, log_belief: Array) -> Array:
    return choice.categorical(random.uniform(key), log_belief)
