"""One dialogue as text."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax

from jaxdial.agents import dialogues, texts
from jaxdial.core import Array, Env, PyTree, require_env, require_policy
from jaxdial.errors import whole_number
from jaxdial.ops import draws
from jaxdial.ops.tracing import jit_by_class
from jaxdial.settings import validated

_record = jit_by_class(dialogues.record)


def transcript(env: Any, policy: Any, seed: int = 0, episode: int = 0) -> str:
    """The dialogue or example that `evaluate` plays as number `episode` with this seed."""
    if texts.is_corpus(env):
        return texts.transcript(env, policy, *_key_and_episode(seed, episode))
    history, actions = replayed(env, policy, seed, episode)
    turns = int(history.turns[0, -1])

    def at(turn: int, tree: PyTree) -> PyTree:
        return jax.tree.map(lambda x: x[0, turn], tree)

    states = [at(turn, history.state) for turn in range(turns + 1)]
    taken = [at(turn, actions) for turn in range(turns)]
    lines = narration(env, states, taken)
    outcome = at(turns, history.outcome())
    verdict = "success" if outcome["success"] else "failure"
    return "\n".join([*lines, f"result: {verdict}, reward {outcome['reward']:g}, {turns} turns"])


def replayed(env: Env, policy: Any, seed: int, episode: int) -> tuple[dialogues.Dialogue, PyTree]:
    """That dialogue's history [1, T + 1] and actions [1, T], on the host."""
    require_env(env)
    require_policy(policy)
    env = env.facing(policy) if hasattr(env, "facing") else env
    key = draws.fold_in(*_key_and_episode(seed, episode))
    return jax.device_get(_record(validated(env), policy, key[None]))


def _key_and_episode(seed: int, episode: int) -> tuple[Array, int]:
    return draws.key_of(seed), whole_number("episode", episode, low=0)


def narration(env: Env, states: Sequence[PyTree], actions: Sequence[Array]) -> Iterator[str]:
    if hasattr(env, "narrate"):
        return env.narrate(states, actions)
    return (f"system: {env.action_names[action]}" for action in actions)
