"""What a negotiator says in its games: as dialogues to learn from, and how far it has drifted."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdial.agents import dialogues
from jaxdial.agents.negotiation import scoring
from jaxdial.core import Array, Key, Metrics
from jaxdial.data.bargains import DEAL, NO_DEAL, SELECTION, UNSETTLED, Views
from jaxdial.envs.negotiation import rules
from jaxdial.envs.negotiation.env import Negotiation
from jaxdial.errors import UsageError, whole_number
from jaxdial.ops import draws
from jaxdial.ops.modes import in_default_modes
from jaxdial.ops.tokens import END
from jaxdial.ops.tracing import jit_by_class
from jaxdial.settings import validated

_AT_ONCE = 128  # games


def played(env: Negotiation, policy: Any, keys: Key, width: int) -> tuple[Views, Metrics]:
    """Our views of a game per key, up to `width` tokens, and their outcomes."""

    def view(history: dialogues.Dialogue, actions: Array) -> Views:
        obs, goes_on = history.timestep.obs, ~history.timestep.done[:-1]
        said = rules.spoken_length(actions) * ~obs.choosing[:-1]
        lengths = jnp.stack([obs.heard_length[:-1], said], 1) * goes_on[:, None]  # [T, 2]
        is_word = (jnp.arange(actions.shape[1]) < lengths[..., None]).ravel()
        places = jnp.where(is_word, jnp.cumsum(is_word) - 1, width)
        words = jnp.stack([obs.heard[:-1], actions], 1).ravel()
        shares = history.state.shares[-1]
        failure = jnp.where((shares < 0).all(), NO_DEAL, UNSETTLED)
        return Views(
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
    key = draws.key_of(seed)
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
    keys = draws.fold_in(key, numbers)
    views, outcomes = played(env, policy, keys, env.max_utterances * env.max_words)
    own = views.is_own & views.live
    surprise = scoring.surprise(policy.likelihood_model.speaker.generator, views, own)
    return outcomes | {"surprise": surprise, "tokens": own.sum(1)}, views.words, own
