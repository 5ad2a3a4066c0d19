"""Looking into games: what a negotiator said, and what a planner believed and weighed."""

from typing import TYPE_CHECKING

import jax
import numpy as np

from jaxdial.agents.dialogues import Dialogue
from jaxdial.agents.evaluation import replayed, table
from jaxdial.core import Array, Key, Metrics, Policy, with_defaults
from jaxdial.errors import UsageError, whole_number
from jaxdial.negotiation import evaluation, rules
from jaxdial.negotiation.corpus import ITEMS, SELECTION
from jaxdial.negotiation.env import NegotiationEnv, PlayerDefaults, require_negotiation
from jaxdial.negotiation.planner import Planner
from jaxdial.settings import validated
from jaxdial.text.tokens import END
from jaxdial.workarounds import random
from jaxdial.workarounds.jit import jit_by_class
from jaxdial.workarounds.modes import in_default_modes

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_AT_ONCE = 128  # games


def games(
    env: NegotiationEnv, policy: Policy, episodes: int = 500, seed: int = 0
) -> "pd.DataFrame":
    """The table of `evaluate(per_episode=True)`, with what `policy` said in each game.

    Args:
        env: a negotiation task.
        policy: a trained negotiator, or a planner.
        episodes: the number of games.
        seed: as for `evaluate`.

    Returns:
        A row for each game. `utterances` lists the policy's turns, and `tokens` counts their
        tokens. `surprise` is their negative log-likelihood under the model that it started from.

    Example:
        >>> jd.games(run.env, run.policy).utterances.explode().value_counts()  # doctest: +SKIP
    """
    require_negotiation(env)
    if with_defaults(policy, PlayerDefaults).likelihood_model is None:
        raise UsageError(f"expected a negotiator or a planner, not {policy!r:.40}")
    count = whole_number("episodes", episodes, high=10**6)
    key = random.key_of(seed)
    batches = -(-count // _AT_ONCE)
    numbers = np.arange(batches * -(-count // batches)).reshape(batches, -1)
    parts = [jax.device_get(_measure(validated(env), policy, key, batch)) for batch in numbers]
    outcomes, words, is_own = jax.tree.map(lambda *x: np.concatenate(x)[:count], *parts)

    def utterances(own_words: np.ndarray) -> list[str]:
        turns = np.split(own_words, np.flatnonzero(own_words == END) + 1)
        return [env.vocabulary.decode(t) for t in turns if len(t) and t[0] != SELECTION]

    said = [utterances(row[own]) for row, own in zip(words, is_own, strict=True)]
    return table(outcomes).assign(utterances=said)


@jit_by_class
@in_default_modes
def _measure(
    env: NegotiationEnv, policy: Policy, key: Key, numbers: np.ndarray
) -> tuple[Metrics, Array, Array]:
    keys = random.fold_in(key, numbers)
    batch, outcomes = evaluation.record(env, policy, keys, env.max_utterances * env.max_words)
    own = batch.is_own & batch.mask
    generator = with_defaults(policy, PlayerDefaults).likelihood_model.speaker.generator
    nll = evaluation.nll(generator, batch, own)
    return outcomes | {"surprise": nll, "tokens": own.sum(1)}, batch.words, own


def candidates(
    env: NegotiationEnv, planner: Planner, seed: int = 0, episode: int = 0
) -> "pd.DataFrame":
    """The utterances that a planner weighed in the game that `transcript` shows.

    Args:
        env: a negotiation task.
        planner: from `planner`.
        seed: as for `transcript`.
        episode: as for `transcript`.

    Returns:
        A row for each `utterance` at the root of each `turn`'s search, with its `visits`, its
        `value` and whether it was `chosen`.

    Example:
        >>> jd.candidates(run.env, jd.planner("badp", run.policy))  # doctest: +SKIP
    """
    import pandas as pd

    history, actions = _replayed(env, planner, seed, episode)
    plans = history.carry.candidates[1:], history.carry.visits[1:], history.carry.values[1:]
    rows = [
        (turn, env.vocabulary.decode(words), visits, value, np.array_equal(words, action))
        for turn, action in enumerate(actions[: history.turns[-1]])
        for words, visits, value in zip(*(column[turn] for column in plans), strict=True)
        if visits
    ]
    found = pd.DataFrame(rows, columns=["turn", "utterance", "visits", "value", "chosen"])
    return found.sort_values(["turn", "value"], ascending=[True, False], ignore_index=True)


def plot_belief(
    env: NegotiationEnv, planner: Planner, seed: int = 0, episode: int = 0, ax: "Axes | None" = None
) -> "Axes":
    """Draws a planner's belief about the partner's goal: at first, and after each turn it hears.

    Args:
        env: a negotiation task.
        planner: from `planner`.
        seed: as for `transcript`.
        episode: as for `transcript`.
        ax: the matplotlib axes to draw on. By default, new ones.

    Example:
        >>> jd.plot_belief(run.env, jd.planner("badp", run.policy))  # doctest: +SKIP
    """
    from matplotlib import pyplot as plt

    history, _ = _replayed(env, planner, seed, episode)
    game = jax.tree.map(lambda x: x[0], history.state.game)
    has_heard = history.timestep.obs.heard_length[: history.turns[-1]] > 0
    beliefs = np.exp(history.carry.log_belief)[[0, *np.flatnonzero(has_heard) + 1]]
    is_possible = np.asarray(rules.prior(game.counts, game.values[0])) > 0
    goals = np.asarray(rules.goals(game.counts))[is_possible]
    ax = ax or plt.subplots(figsize=(5, 1.2 + 0.22 * len(goals)), layout="constrained")[1]
    image = ax.imshow(beliefs[:, is_possible].T, aspect="auto", cmap="Blues", vmin=0)
    true = game.values[1].tolist()
    names = [f"true: {goal}" if goal == true else str(goal) for goal in goals.tolist()]
    ax.set_yticks(range(len(goals)), names)
    ax.set_xticks(range(len(beliefs)))
    ax.set(xlabel="turns of the partner heard", ylabel=f"its values of {', '.join(ITEMS)}")
    plt.colorbar(image, ax=ax, label="probability")
    return ax


def _replayed(
    env: NegotiationEnv, planner: Planner, seed: int, episode: int
) -> tuple[Dialogue, Array]:
    require_negotiation(env)
    if not isinstance(planner, Planner):
        raise UsageError(
            f"expected a planner such as planner('badp', run.policy), not {planner!r:.40}"
        )
    played = replayed(validated(env).facing(planner), planner, random.key_of(seed), episode)
    return jax.tree.map(lambda x: x[0], played)
