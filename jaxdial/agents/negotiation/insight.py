"""What a planner thought in the game that `transcript` shows."""

from typing import Any

import jax
import numpy as np
import pandas as pd
from matplotlib import pyplot as plt
from matplotlib.axes import Axes

from jaxdial.agents import transcripts
from jaxdial.agents.negotiation.planner import Planner
from jaxdial.data.bargains import ITEMS
from jaxdial.envs.negotiation import rules
from jaxdial.envs.negotiation.env import Negotiation
from jaxdial.errors import UsageError


def candidates(env: Negotiation, planner: Planner, seed: int = 0, episode: int = 0) -> pd.DataFrame:
    """A row for each utterance at the root of each search, with its visits and value."""
    history, actions = _replayed(env, planner, seed, episode)
    thoughts = history.carry
    rows = [
        (turn, env.vocabulary.decode(words), visits, value, np.array_equal(words, action))
        for turn, action in enumerate(actions[: history.turns[-1]])
        for words, visits, value in zip(
            thoughts.candidates[turn + 1],
            thoughts.visits[turn + 1],
            thoughts.values[turn + 1],
            strict=True,
        )
        if visits
    ]
    table = pd.DataFrame(rows, columns=["turn", "utterance", "visits", "value", "chosen"])
    return table.sort_values(["turn", "value"], ascending=[True, False], ignore_index=True)


def plot_belief(
    env: Negotiation, planner: Planner, seed: int = 0, episode: int = 0, ax: Axes | None = None
) -> Axes:
    """The probability of each goal of the partner's: at first, and after each of its turns."""
    history, _ = _replayed(env, planner, seed, episode)
    table = jax.tree.map(lambda x: x[0], history.state.table)
    has_heard = history.timestep.obs.heard_length[: history.turns[-1]] > 0
    beliefs = np.exp(history.carry.log_belief[[0, *np.flatnonzero(has_heard) + 1]])
    is_possible = np.asarray(rules.prior(table.counts, table.values[0])) > 0
    goals = np.asarray(rules.goals(table.counts))[is_possible]
    ax = ax or plt.subplots(figsize=(5, 1.2 + 0.22 * len(goals)), layout="constrained")[1]
    image = ax.imshow(beliefs[:, is_possible].T, aspect="auto", cmap="Blues", vmin=0)
    true = table.values[1].tolist()
    names = [f"true: {goal}" if goal == true else str(goal) for goal in goals.tolist()]
    ax.set_yticks(range(len(goals)), names)
    ax.set_xticks(range(len(beliefs)))
    ax.set(xlabel="turns of the partner heard", ylabel=f"its values of {', '.join(ITEMS)}")
    plt.colorbar(image, ax=ax, label="probability")
    return ax


def _replayed(env: Negotiation, planner: Planner, seed: int, episode: int) -> Any:
    if not isinstance(planner, Planner):
        raise UsageError(
            f"expected a planner such as planner('badp', run.policy), not {planner!r:.40}"
        )
    return jax.tree.map(lambda x: x[0], transcripts.replayed(env, planner, seed, episode))
