"""Planning by rollouts alone: no tree, and the same effort for every move."""

import jax
import jax.numpy as jnp

from jaxdial.core import Array, Key, PyTree
from jaxdial.planning.game import Game, Plan, check_arguments, sample_goal
from jaxdial.settings import Configurable, setting, validated
from jaxdial.workarounds import random
from jaxdial.workarounds.modes import in_default_modes


class Rollouts(Configurable):
    """Planning by rollouts (Lewis et al. 2017): the sampled move with the best mean payoff wins.

    Example:
        >>> planning = jd.Planning(jd.Rollouts(candidates=75, repeats=2), goals="own")
    """

    candidates: int = setting(10, "moves that are sampled", low=1, high=256, static=True)
    repeats: int = setting(15, "rollouts after each of the moves", low=1, high=2**16, static=True)

    @property
    def width(self) -> int:
        """The number of candidates in a plan, as for `Search`."""
        return self.candidates

    @in_default_modes
    def __call__(self, key: Key, game: Game, state: PyTree, log_belief: Array) -> Plan:
        """Plans our move in one state, with the arguments and the result of `Search.__call__`."""
        validated(self)
        check_arguments(game, log_belief)

        def candidate(keys: Key) -> tuple[PyTree, PyTree, Array]:
            after, move = game.step(keys[0], state, jnp.int32(0))

            def payoff(key: Key) -> Array:
                goal_key, rollout_key = jax.random.split(key)
                return game.rollout(rollout_key, after, sample_goal(goal_key, log_belief))

            return move, after, jax.lax.map(payoff, keys[1:]).mean()

        keys = random.split(key, self.candidates * (1 + self.repeats)).reshape(self.candidates, -1)
        moves, states, values = jax.lax.map(candidate, keys)
        move, after = jax.tree.map(lambda x: x[values.argmax()], (moves, states))
        return Plan(move, after, moves, jnp.full(self.candidates, self.repeats), values)
