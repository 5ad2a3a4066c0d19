"""Fresh dialogues of a policy: their outcomes, their summary, and one of them as text."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import jax
import numpy as np

from jaxdial.agents import dialogues
from jaxdial.core import Array, Env, Key, Metrics, Policy, PyTree, require_policy
from jaxdial.errors import whole_number
from jaxdial.workarounds import linker, random
from jaxdial.workarounds.jit import jit_by_class

if TYPE_CHECKING:
    import pandas as pd

Narrator = Callable[[Sequence[PyTree], Sequence[Array]], Iterator[str]]
_play = jit_by_class(dialogues.play, static=["count"], run=linker.run)
_record = jit_by_class(dialogues.record, run=linker.run)


def outcomes(env: Env, policy: Policy, key: Key, count: int) -> Metrics:
    """Of `count` dialogues, on the host."""
    require_policy(policy)
    return jax.device_get(_play(env, policy, key, count=count))


def table(outcomes: Metrics) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(outcomes).rename_axis("episode")


def summarise(outcomes: Metrics) -> dict[str, float]:
    """The mean `m` and standard error `m_se` of each of `play`'s outcomes, and reward per turn."""
    headline = [name for name in ("success", "reward", "task_reward", "turns") if name in outcomes]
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


def replayed(env: Env, policy: Policy, key: Key, episode: int) -> tuple[dialogues.Dialogue, PyTree]:
    """The history [1, T + 1] and actions [1, T] of one of those dialogues, on the host."""
    require_policy(policy)
    own_key = random.fold_in(key, whole_number("episode", episode, low=0))
    return jax.device_get(_record(env, policy, own_key[None]))


def transcript(env: Env, policy: Policy, key: Key, episode: int, narrate: Narrator) -> str:
    history, actions = replayed(env, policy, key, episode)
    turns = int(history.turns[0, -1])

    def at(turn: int, tree: PyTree) -> PyTree:
        return jax.tree.map(lambda x: x[0, turn], tree)

    states = [at(turn, history.state) for turn in range(turns + 1)]
    lines = narrate(states, [at(turn, actions) for turn in range(turns)])
    outcome = at(turns, history.outcome())
    verdict = "success" if outcome["success"] else "failure"
    own = f" (the task's own: {outcome['task_reward']:g})" if "task_reward" in outcome else ""
    result = f"result: {verdict}, reward {outcome['reward']:g}{own}, {turns} turns"
    return "\n".join([*lines, result])
