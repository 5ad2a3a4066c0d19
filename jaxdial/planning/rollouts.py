"""Planning by rollouts alone: no tree, and the same effort for every move."""

import jax
import jax.numpy as jnp

from jaxdial.core import Array, Key, PyTree
from jaxdial.planning import game as games
from jaxdial.planning.game import Game, Plan
from jaxdial.settings import Configurable, setting, validated
from jaxdial.workarounds import random
from jaxdial.workarounds.modes import in_default_modes


class Rollouts(Configurable):
    """Planning by rollouts (Lewis et al. 2017): the sampled move with the best mean payoff wins.

    A `RankedGame` with fewer moves than `candidates` shares all the rollouts among those it has.

    Example:
        >>> planning = jd.Planning(jd.Rollouts(candidates=75, repeats=2), goals="own")
    """

    candidates: int = setting(10, "moves that are sampled", low=1, high=256, static=True)
    repeats: int = setting(15, "rollouts after each of the moves", low=1, high=2**16, static=True)
    trust: float = games.trust_setting()
    paired: bool = games.paired_setting()

    @property
    def width(self) -> int:
        """The number of candidates in a plan, as for `Search`."""
        return self.candidates

    @in_default_modes
    def __call__(self, key: Key, game: Game, state: PyTree, log_belief: Array) -> Plan:
        """Plans our move in one state, with the arguments and the result of `Search.__call__`."""
        validated(self)
        games.check_arguments(game, log_belief)
        ranked, total = games.as_ranked(game), self.candidates * self.repeats
        count = (
            self.candidates if ranked is None else jnp.minimum(ranked.move_count, self.candidates)
        )
        repeats, numbers = total // count, jnp.arange(self.candidates)

        def candidate(number: Array) -> tuple[PyTree, PyTree]:
            arguments = random.fold_in(key, number * (1 + repeats)), state, jnp.int32(0)
            if ranked is None:
                return game.step(*arguments)
            return ranked.ranked_step(*arguments, log_belief, number)

        states, moves = jax.lax.map(candidate, numbers)

        def roll_out(place: Array, sums: Array) -> Array:
            number, repeat = jnp.divmod(place, repeats)
            own_key = random.fold_in(key, number * (1 + repeats) + 1 + repeat)
            goal_key, rollout_key = jax.random.split(own_key)
            goal = games.sample_goal(goal_key, log_belief)
            after = jax.tree.map(lambda x: x[number], states)
            if self.paired:
                goal_key, rollout_key = random.fold_in(key, jnp.array([-1, -2 - repeat]))
                goal = games.spread_goal(game, goal_key, repeat, after, log_belief)
            value = games.leaf_value(game, self.trust, rollout_key, after, goal, log_belief)
            return sums + (numbers == number) * value

        sums = jax.lax.fori_loop(0, total, roll_out, jnp.zeros(self.candidates))
        is_tried = numbers < count
        best = jnp.where(is_tried, sums, -jnp.inf).argmax()
        move, after = jax.tree.map(lambda x: x[best], (moves, states))
        return Plan(move, after, moves, repeats * is_tried, sums / repeats * is_tried)
