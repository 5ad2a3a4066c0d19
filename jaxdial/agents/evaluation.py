"""Scoring a policy on fresh dialogues, or on a corpus."""

from typing import TYPE_CHECKING, Any, Literal, overload

import jax
import numpy as np

from jaxdial.agents import dialogues, texts
from jaxdial.agents.negotiation import scoring
from jaxdial.core import Metrics, Policy, require_env, require_policy
from jaxdial.envs.negotiation.env import Negotiation
from jaxdial.errors import whole_number
from jaxdial.ops import draws
from jaxdial.ops.tracing import jit_by_class
from jaxdial.settings import validated

if TYPE_CHECKING:
    import pandas as pd

MAX_EPISODES = 100_000_000
_play, _negotiate = jit_by_class(dialogues.play), jit_by_class(scoring.trial)


@overload
def evaluate(
    env: Any,
    policy: Policy | texts.Model,
    episodes: int = ...,
    seed: int = ...,
    *,
    per_episode: Literal[True],
) -> "pd.DataFrame": ...
@overload
def evaluate(
    env: Any, policy: Policy | texts.Model, episodes: int = ..., seed: int = ...
) -> dict[str, float]: ...
def evaluate(
    env: Any,
    policy: Any,
    episodes: int = 10_000,
    seed: int = 0,
    *,
    per_episode: bool = False,
) -> Any:
    """The mean of each metric `m` over fresh dialogues, with its standard error `m_se`.

    One seed gives every policy the same goals, and more episodes extend the same list. With
    `per_episode`, returns a table with a row per dialogue instead.

    A negotiation's errors are clustered by scenario, and `pareto` is a share of the deals.

    On a corpus, the episodes are its test inputs, as far as they go, and the policy may be any
    function from a list of strings to a list of strings.
    """
    count = whole_number("episodes", episodes, high=MAX_EPISODES)
    key = draws.key_of(seed)
    if texts.is_corpus(env):
        return (texts.table if per_episode else texts.evaluate)(env, policy, key, count)
    require_env(env)
    require_policy(policy)
    is_game = isinstance(env, Negotiation)
    play = _negotiate if is_game else _play
    outcomes = jax.device_get(play(validated(env), policy, key, count=count))
    if per_episode:
        import pandas as pd

        return pd.DataFrame(scoring.games(outcomes) if is_game else outcomes).rename_axis("episode")
    return scoring.summarise(outcomes) if is_game else summarise(outcomes)


def summarise(outcomes: Metrics) -> dict[str, float]:
    """Means and standard errors of outcomes [N], with the reward per turn."""
    headline = ["success", "reward", "turns"]
    samples = {name: np.asarray(outcomes[name], np.float64) for name in (*headline, *outcomes)}
    reward, turns = samples["reward"], samples["turns"]
    # Total reward over total turns, linearised so that its error is that of a mean.
    ratio = reward.sum() / turns.sum()
    samples["reward_per_turn"] = ratio + (reward - ratio * turns) / turns.mean()
    summary: dict[str, float] = {}
    for name, sample in samples.items():
        spread = sample.std(ddof=1) if len(sample) > 1 else np.nan
        summary |= {name: float(sample.mean()), f"{name}_se": float(spread / len(sample) ** 0.5)}
    return summary
