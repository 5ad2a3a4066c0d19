"""Dialogues side by side, stepped from the host with one compiled call and one transfer."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxdial.agents.dialogues import turn_keys
from jaxdial.core import Array, Env, PyTree, TimeStep, select
from jaxdial.ops import draws
from jaxdial.ops.packing import Packing

_SEED, _EPISODE, _TURN, _ACTION = range(4)  # of a lane's orders; turn 0 is the reset


class Seen(NamedTuple):
    """[B, ...] each, on the host."""

    obs: np.ndarray
    action_mask: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    metrics: dict[str, np.ndarray]


class Lanes:
    """A dialogue in each of B lanes. Each is an episode of `evaluate`, with the same user."""

    def __init__(self, env: Env, count: int) -> None:
        state, first = jax.eval_shape(type(env).reset, env, draws.key_of(0))
        self.obs_size = sum(leaf.size for leaf in jax.tree.leaves(first.obs))
        self._mask_end, self._metrics = self.obs_size + len(env.action_names), sorted(first.metrics)
        states = jax.tree.map(lambda x: jnp.zeros((count, *x.shape), x.dtype), state)
        env_packing, self._packing = Packing.of(env), Packing.of(states)
        self._env, self._states = (
            jax.jit(env_packing.pack)(env),
            jax.jit(self._packing.pack)(states),
        )
        self._program = _program(env_packing, self._packing)
        self._orders = np.zeros((count, 4), np.uint32)
        self._task = env

    def __reduce__(self) -> tuple[Any, ...]:
        """A compiled program cannot be pickled, so a copy is built anew and then given the rest."""
        rest = {"_states": jax.device_get(self._states), "_orders": self._orders}
        return type(self), (self._task, len(self._orders)), rest

    @property
    def states(self) -> PyTree:
        return self._packing.unpack(jax.device_get(self._states))

    def begin(self, seed: int, first_episode: int) -> Seen:
        self._orders[:] = seed, first_episode, 0, 0
        self._orders[:, _EPISODE] += np.arange(len(self._orders), dtype=np.uint32)
        return self._run()

    def step(self, actions: Any, begins: np.ndarray | None = None) -> Seen:
        """A lane that `begins` ignores its action, and takes the episode B places further on."""
        self._orders[:, _TURN] += 1
        self._orders[:, _ACTION] = actions
        if begins is not None:
            self._orders[begins, _TURN] = 0
            self._orders[begins, _EPISODE] += len(begins)
        return self._run()

    def _run(self) -> Seen:
        self._states, rows = self._program(self._env, self._states, self._orders)
        rows = np.array(rows)
        reward, terminated, truncated, *metrics = rows[:, self._mask_end :].T
        return Seen(
            obs=np.ascontiguousarray(rows[:, : self.obs_size]),
            action_mask=rows[:, self.obs_size : self._mask_end].astype(np.int8),
            reward=reward.astype(np.float64),
            terminated=terminated > 0,
            truncated=truncated > 0,
            metrics=dict(zip(self._metrics, metrics, strict=True)),
        )


@functools.lru_cache(maxsize=16)  # Copies of an environment then share one compilation.
def _program(env_packing: Packing, packing: Packing) -> Callable[..., PyTree]:
    def run(packed_env: list[Array], packed: list[Array], orders: Array) -> PyTree:
        env = env_packing.unpack(packed_env)
        seeds, episodes, turns, actions = orders.T
        keys = jax.vmap(draws.fold_in)(jax.vmap(draws.key_from)(seeds), episodes)

        def reset(key: Array) -> PyTree:
            return _with_row(*env.reset(draws.fold_in(key, 0)))

        def step(key: Array, state: PyTree, turn: Array, action: Array) -> PyTree:
            return _with_row(
                *env.step(turn_keys(key, turn - 1)[1], state, action.astype(jnp.int32))
            )

        stepped = jax.vmap(step)(keys, packing.unpack(packed), turns, actions)
        states, rows = jax.lax.cond(
            (turns == 0).any(),
            lambda: jax.vmap(select)(turns == 0, jax.vmap(reset)(keys), stepped),
            lambda: stepped,
        )
        return packing.pack(states), rows

    return jax.jit(run)


def _with_row(state: PyTree, now: TimeStep) -> tuple[PyTree, Array]:
    parts = now.obs, now.action_mask, now.reward, now.terminated, now.truncated, now.metrics
    return state, jnp.concatenate(list(map(jnp.ravel, jax.tree.leaves(parts))), dtype=jnp.float32)
