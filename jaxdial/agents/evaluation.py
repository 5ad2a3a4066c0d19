"""Fresh dialogues of a policy: their outcomes, their summary, and one of them as text."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING

import jax
import numpy as np

from jaxdial.agents import dialogues
from jaxdial.checks import require_policy
from jaxdial.core import Array, Env, Key, Metrics, Policy, PyTree
from jaxdial.errors import UsageError, whole_number
from jaxdial.workarounds import linker, random
from jaxdial.workarounds.jit import jit_by_class

if TYPE_CHECKING:
    import pandas as pd

Narrator = Callable[[Sequence[PyTree], Sequence[Array]], Iterator[str]]
Ratios = Mapping[str, tuple[str, str]]  # by name, the outcomes whose totals are divided
_HEADLINE = ("success", "reward", "task_reward", "turns")
_play = jit_by_class(dialogues.play, static=["count"], run=linker.run)
_record = jit_by_class(dialogues.record, run=linker.run)


def outcomes(env: Env, policy: Policy, key: Key, count: int) -> Metrics:
    """Of `count` dialogues, on the host."""
    require_policy(policy)
    return jax.device_get(_play(env, policy, key, count=count))


def table(outcomes: Metrics, ratios: Ratios = MappingProxyType({})) -> "pd.DataFrame":
    """A ratio is NaN in a dialogue for which it is undefined."""
    import pandas as pd

    every = pd.DataFrame(outcomes).rename_axis("episode")
    own = {name: every[top] / every[bottom] for name, (top, bottom) in ratios.items()}
    return every[_reported(outcomes, ratios)].assign(**own)


def _reported(outcomes: Metrics, ratios: Ratios) -> list[str]:
    """The names of the outcomes that are more than parts of a ratio."""
    parts = {part for pair in ratios.values() for part in pair} - {*_HEADLINE}
    for name in parts - outcomes.keys():
        raise UsageError(f"the task's ratios name {name!r}, which is none of its metrics")
    return [name for name in outcomes if name not in parts]


def summarise(outcomes: Metrics, ratios: Ratios = MappingProxyType({})) -> dict[str, float]:
    """The mean `m` and standard error `m_se` of each of `play`'s outcomes, and of each ratio."""
    every = {name: np.asarray(values, np.float64) for name, values in outcomes.items()}
    names = [name for name in _HEADLINE if name in outcomes] + _reported(outcomes, ratios)
    samples = {name: every[name] for name in names}
    for name, (top, bottom) in {**ratios, "reward_per_turn": ("reward", "turns")}.items():
        # One total over another, linearised so that its error is that of a mean.
        ratio = every[top].sum() / (every[bottom].sum() or np.nan)
        samples[name] = ratio + (every[top] - ratio * every[bottom]) / every[bottom].mean()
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
