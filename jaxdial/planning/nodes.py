"""The nodes of a Bayes-adaptive tree. A node is a history with its posterior, never one goal.

A reply is drawn under a goal from the posterior of the node above it. That gives histories the
distribution that they have when each simulation draws one goal at the root.
"""

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxdial.core import Array, Key, PyTree, select
from jaxdial.ops import draws, lanes
from jaxdial.planning import belief
from jaxdial.planning.game import OURS, OVER, THEIRS, Game, ListedGame


class Node(struct.PyTreeNode):
    """Bayes' rule costs more than a rollout, so it waits until the search goes on below a reply."""

    state: PyTree
    turn: Array
    move: PyTree  # that led here
    before: PyTree  # the state in which that move was made
    log_belief: Array  # [G]
    is_behind: Array  # whether the belief has yet to take in that move
    payoff: Array  # expected under the belief, if the game is over

    @classmethod
    def root(cls, game: Game, state: PyTree, log_belief: Array) -> Self:
        shapes = jax.eval_shape(game.step, draws.key_from(0), state, jnp.int32(0))[1]
        move = jax.tree.map(jnp.zeros_like, shapes)
        log_belief = jax.nn.log_softmax(log_belief)
        return cls(
            state, game.turn(state), move, state, log_belief, jnp.bool_(False), jnp.float32(0)
        )


class _Pending(struct.PyTreeNode):
    is_due: Array
    log_belief: Array
    payoff: Array


def expand(game: Game, key: Key, parent: Node, slot: Array) -> tuple[Node, Array]:
    """A new child, and its value: a rollout's, or the expected payoff if the game is over."""
    goal_key, move_key, leaf_key, rollout_key = draws.split(key, 4)
    is_reply = parent.turn == THEIRS
    if isinstance(game, ListedGame):
        state, move, goal = game.play(parent.state, slot), slot, jnp.int32(0)
    else:
        goal = jnp.where(is_reply, belief.draw(goal_key, parent.log_belief), 0)
        state, move = game.step(move_key, parent.state, goal)
    turn = game.turn(state)

    # The goal that drew a reply is a draw from the posterior after it, and serves the rollout.
    can_wait = is_reply & (turn == OURS) & (not isinstance(game, ListedGame))
    evidence = select(is_reply, (parent.state, move), (parent.before, parent.move))
    has_evidence = is_reply | parent.is_behind
    is_due = (has_evidence & ~can_wait) | ((turn == OVER) & (parent.turn != OVER))
    constants = game, evidence, has_evidence, state
    start = _Pending(is_due, parent.log_belief, parent.payoff)
    settled = lanes.while_loop(lambda each: each.is_due, _settle, constants, start, lanes=1)

    goal = jnp.where(can_wait, goal, belief.draw(leaf_key, settled.log_belief))
    value = jnp.where(turn == OVER, settled.payoff, game.rollout(rollout_key, state, goal))
    return Node(
        state, turn, move, parent.state, settled.log_belief, can_wait, settled.payoff
    ), value


def _settle(constants: PyTree, pending: _Pending) -> _Pending:
    game, evidence, has_evidence, state = constants
    goals = jnp.arange(len(pending.log_belief))

    def posterior() -> Array:
        return belief.updated(pending.log_belief, game.log_likelihood(*evidence))

    def payoff() -> Array:
        return (jnp.exp(log_belief) * jax.vmap(game.payoff, (None, 0))(state, goals)).sum()

    log_belief = jax.lax.cond(has_evidence, posterior, lambda: pending.log_belief)
    expected = jax.lax.cond(game.turn(state) == OVER, payoff, lambda: pending.payoff)
    return _Pending(jnp.bool_(False), log_belief, expected)


def first_weights(game: Game, node: Node, width: int) -> Array:
    """[K], of a node's children: listed moves by their chances; sampled ones start at zero."""
    if not isinstance(game, ListedGame):
        return jnp.zeros(width)
    return (jnp.exp(node.log_belief)[:, None] * game.chances(node.state)).sum(0)
