"""The contract of an environment, as a check that anyone can run on their own."""

from collections.abc import Iterator
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxdial.core import Array, Env, Key, PyTree, TimeStep, require_env
from jaxdial.errors import UsageError, whole_number
from jaxdial.ops import choice, draws
from jaxdial.ops.modes import narrowed
from jaxdial.ops.tracing import jit_by_class

_TURNS_PAST_THE_END = 2


def check_env(env: Env, episodes: int = 64, seed: int = 0) -> None:
    """Plays random dialogues, and raises `AssertionError` at the first broken promise.

    Every other dialogue ignores the mask, since a masked action must still be carried out. The
    environment is an argument of the compiled program, as it is in a sweep.
    """
    try:
        require_env(env)
    except UsageError as error:
        raise AssertionError(error) from None
    keys = draws.split(draws.key_of(seed), whole_number("episodes", episodes))
    obeys_mask = jnp.arange(episodes) % 2 == 0
    _check_types(env, keys[0])

    play_all = jit_by_class(jax.vmap(_play, (None, 0, 0)))
    states, timesteps = together = jax.device_get(play_all(env, keys, obeys_mask))  # [B, T + 1]
    _check_dialogues(env, states, timesteps)
    alone = jax.device_get(jit_by_class(_play)(env, keys[0], obeys_mask[0]))
    for (name, one), (_, batch) in zip(_named(alone), _named(together), strict=True):
        _require(np.allclose(one, batch[0], atol=1e-5), f"{name} differs under vmap")


def _play(env: Env, key: Key, obeys_mask: Array) -> tuple[PyTree, TimeStep]:
    def turn(now: PyTree, key: Key) -> PyTree:
        (state, timestep), (action_key, step_key) = now, jax.random.split(key)
        action = choice.uniform(action_key, timestep.action_mask | ~obeys_mask)
        return env.step(step_key, state, action), now

    reset_key, turns_key = jax.random.split(key)
    keys = jax.random.split(turns_key, env.max_turns + 1 + _TURNS_PAST_THE_END)
    return jax.lax.scan(turn, env.reset(reset_key), keys)[1]


def _check_types(env: Env, key: Key) -> None:
    kind: Any = type(env)
    first = jax.eval_shape(kind.reset, env, key)
    second = jax.eval_shape(kind.step, env, key, first[0], jnp.int32(0))
    _require(isinstance(first[1], TimeStep), "reset must return (state, TimeStep)")
    same_structure = len({jax.tree.structure(first), jax.tree.structure(second)}) == 1
    _require(same_structure, "reset and step must return the same structure")
    for (path, a), b in zip(jax.tree.leaves_with_path(first), jax.tree.leaves(second), strict=True):
        stable = (a.shape, a.dtype, a.weak_type) == (b.shape, b.dtype, b.weak_type)
        _require(stable, f"{_name(path)} changes type from reset to step: {a} then {b}")

    timestep, actions = first[1], len(env.action_names)
    _require(len(set(env.action_names)) == actions, "action_names must be distinct")
    _require("success" in timestep.metrics, 'metrics must include "success"')
    chex.assert_shape(list(timestep.metrics.values()), (), custom_message="metrics are scalars")
    for name, shape, dtype in (
        ("action_mask", (actions,), bool),
        ("reward", (), jnp.float32),
        ("terminated", (), bool),
        ("truncated", (), bool),
    ):
        value = getattr(timestep, name)
        wanted = f"{name} must be {np.dtype(dtype)} of shape {shape}, not {value}"
        _require((value.shape, narrowed(np.zeros((), value.dtype)).dtype) == (shape, dtype), wanted)


def _check_dialogues(env: Env, states: PyTree, timesteps: TimeStep) -> None:
    for name, values in _named((states, timesteps)):
        _require(not np.isnan(values).any(), f"{name} holds NaN")
    done = np.asarray(timesteps.done)
    _require(timesteps.action_mask.any(-1).all(), "an action mask is empty")
    _require(not done[:, 0].any(), "a dialogue is done at reset")
    _require(done[:, env.max_turns].all(), f"a dialogue outlasts max_turns={env.max_turns}")
    was_done = done[:, :-1]
    _require((timesteps.reward[:, 1:][was_done] == 0).all(), "a finished dialogue pays a reward")
    for name, values in _named((states, timesteps.replace(reward=None))):
        unchanged = np.array_equal(values[:, 1:][was_done], values[:, :-1][was_done])
        _require(unchanged, f"{name} changes after the dialogue has finished")


def _named(pair: tuple[PyTree, TimeStep]) -> Iterator[tuple[str, np.ndarray]]:
    for path, leaf in jax.tree.leaves_with_path(pair):
        is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        yield _name(path), np.asarray(jax.random.key_data(leaf) if is_key else leaf)


def _name(path: tuple[Any, ...]) -> str:
    return ("state", "timestep")[path[0].idx] + jax.tree_util.keystr(path[1:])


def _require(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)
