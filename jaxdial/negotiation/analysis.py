"""What a negotiator says in its games: as dialogues to learn from, and how far it has drifted."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from matplotlib import pyplot as plt
from matplotlib.axes import Axes

from jaxdial.agents import dialogues
from jaxdial.agents.evaluation import replayed
from jaxdial.core import Array, Key, Metrics
from jaxdial.errors import UsageError, whole_number
from jaxdial.negotiation import evaluation, rules
from jaxdial.negotiation.corpus import DEAL, ITEMS, NO_DEAL, SELECTION, UNSETTLED, DialogueBatch
from jaxdial.negotiation.env import Negotiation
from jaxdial.negotiation.planner import Planner
from jaxdial.settings import validated
from jaxdial.text.tokens import END
from jaxdial.workarounds import random
from jaxdial.workarounds.jit import in_default_modes, jit_by_class

_AT_ONCE = 128  # games


def played(env: Negotiation, policy: Any, keys: Key, width: int) -> tuple[DialogueBatch, Metrics]:
    """Our views of a game per key, up to `width` tokens, and their outcomes."""

    def view(history: dialogues.Dialogue, actions: Array) -> DialogueBatch:
        obs, goes_on = history.timestep.obs, ~history.timestep.done[:-1]
        said = rules.spoken_length(actions) * ~obs.choosing[:-1]
        lengths = jnp.stack([obs.heard_length[:-1], said], 1) * goes_on[:, None]  # [T, 2]
        is_word = (jnp.arange(actions.shape[1]) < lengths[..., None]).ravel()
        places = jnp.where(is_word, jnp.cumsum(is_word) - 1, width)
        words = jnp.stack([obs.heard[:-1], actions], 1).ravel()
        shares = history.state.shares[-1]
        failure = jnp.where((shares < 0).all(), NO_DEAL, UNSETTLED)
        return DialogueBatch(
            words=jnp.zeros(width, jnp.int32).at[places].set(words, mode="drop"),
            length=lengths.sum(),
            opens=lengths[0, 0] == 0,
            counts=obs.counts[0],
            values=obs.values[0],
            outcome=jnp.where(history.timestep.metrics["agreed"][-1], DEAL, failure),
            share=shares[0],
        )

    history, actions = dialogues.record(env.facing(policy), policy, keys)
    outcomes = jax.tree.map(lambda x: x[:, -1], history.outcome())
    return jax.vmap(view)(history, actions).cut(width), outcomes


def games(env: Negotiation, policy: Any, episodes: int = 500, seed: int = 0) -> Any:
    """The table of `evaluate(per_episode=True)`, with what `policy` said in each game.

    `utterances` lists its turns, and `tokens` counts their tokens. `surprise` is the sum of their
    negative log-likelihoods under the frozen likelihood model that it started from.
    """
    import pandas as pd

    if not isinstance(env, Negotiation) or not hasattr(policy, "likelihood_model"):
        raise UsageError("this takes a negotiation task, and a negotiator or planner")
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
    return pd.DataFrame(outcomes).assign(utterances=said).rename_axis("episode")


@jit_by_class
@in_default_modes
def _measure(env: Negotiation, policy: Any, key: Key, numbers: Any) -> tuple[Metrics, Array, Array]:
    keys = random.fold_in(key, numbers)
    views, outcomes = played(env, policy, keys, env.max_utterances * env.max_words)
    own = views.is_own & views.live
    surprise = evaluation.surprise(policy.likelihood_model.speaker.generator, views, own)
    return outcomes | {"surprise": surprise, "tokens": own.sum(1)}, views.words, own


# MERGED: What a planner thought in the game that `transcript` shows.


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
    played = replayed(validated(env).facing(planner), planner, random.key_of(seed), episode)
    return jax.tree.map(lambda x: x[0], played)
