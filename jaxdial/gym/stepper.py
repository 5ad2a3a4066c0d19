"""A pytree as a few arrays, for programs that are called very often.

A call costs microseconds for every array that goes in or out, however small.
"""

import contextlib
import dataclasses
import functools
import math
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jax._src import xla_bridge

from jaxdial.agents.dialogues import turn_keys
from jaxdial.core import Array, Env, PyTree, TimeStep, select
from jaxdial.errors import UsageError
from jaxdial.workarounds import random
from jaxdial.workarounds.jit import Structure

_SMALL = 128  # elements; a larger leaf stays as it is, rather than be copied


@dataclasses.dataclass(frozen=True)
class Packing:
    structure: Structure
    leaves: tuple[tuple[tuple[int, ...], Any], ...]  # the shape and type of each

    @classmethod
    def of(cls, tree: PyTree) -> Self:
        shapes = jax.tree.leaves(jax.eval_shape(lambda same: same, tree))
        return cls(Structure.of(tree), tuple((leaf.shape, leaf.dtype) for leaf in shapes))

    def pack(self, tree: PyTree) -> list[Array]:
        leaves = jax.tree.leaves(tree)
        return [
            jnp.concatenate([jnp.ravel(leaves[n]) for n in own]) if own[1:] else leaves[own[0]]
            for own in self._groups
        ]

    def unpack(self, arrays: list[Array]) -> PyTree:
        leaves = {}
        for own, array in zip(self._groups, arrays, strict=True):
            shapes = [self.leaves[n][0] for n in own]
            ends = np.cumsum(list(map(math.prod, shapes)))
            for n, shape, end in zip(own, shapes, ends, strict=True):
                leaves[n] = array[end - math.prod(shape) : end].reshape(shape) if own[1:] else array
        return self.structure.treedef.unflatten(leaves[n] for n in range(len(leaves)))

    @functools.cached_property
    def _groups(self) -> list[list[int]]:
        """The places of the leaves that share each array."""
        groups: dict[Any, list[int]] = {}
        for n, (shape, dtype) in enumerate(self.leaves):
            groups.setdefault(str(dtype) if math.prod(shape) <= _SMALL else n, []).append(n)
        return list(groups.values())


# MERGED: Dialogues side by side, stepped from the host with one compiled call and one transfer.

_SEED, _EPISODE, _TURN, _ACTION = range(4)  # of a lane's orders; turn 0 is the reset


class Seen(NamedTuple):
    """[B, ...] each, on the host."""

    obs: np.ndarray
    action_mask: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    metrics: dict[str, np.ndarray]


class BatchedStepper:
    """A dialogue in each of B lanes. Each is an episode of `evaluate`, with the same user."""

    def __init__(self, env: Env, count: int) -> None:
        state, first = jax.eval_shape(type(env).reset, env, random.key_of(0))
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
        keys = jax.vmap(random.fold_in)(jax.vmap(random.key_from)(seeds), episodes)

        def reset(key: Array) -> PyTree:
            return _with_row(*env.reset(random.fold_in(key, 0)))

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


# MERGED: An environment for a forked process, such as a worker of Gymnasium's `AsyncVectorEnv`.
#
# JAX's threads do not survive a fork, so compiling there would hang. A fresh Python does the work.

_forks: list[bool] = []  # whether JAX was running at each fork that led to this process
if sys.platform != "win32":
    os.register_at_fork(
        before=lambda: _forks.append(xla_bridge.backends_are_initialized()),
        after_in_parent=_forks.pop,
    )


def is_forked() -> bool:
    return any(_forks)


class Remote(gymnasium.Env):
    """Stands in for `kind(*arguments, **settings)`, which lives in a process of its own."""

    def __init__(self, kind: type, *arguments: Any, **settings: Any) -> None:
        self._process: Any = subprocess.Popen(
            [sys.executable, "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )
        self._ask(kind, arguments, settings)
        for name in ("metadata", "render_mode", "observation_space", "action_space"):
            setattr(self, name, self._ask(name, None, None))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        return self._ask("reset", (), {"seed": seed, "options": options})

    def step(self, action: Any) -> Any:
        return self._ask("step", (action,), {})

    def render(self) -> Any:
        return self._ask("render", (), {})

    def action_masks(self) -> Any:
        return self._ask("action_masks", (), {})

    def close(self) -> None:
        if self._process.returncode is None:
            self._process.communicate()

    def _ask(self, *request: Any) -> Any:
        pickle.dump(request, self._process.stdin)
        self._process.stdin.flush()
        answer = pickle.load(self._process.stdout)
        if isinstance(answer, Exception):
            raise answer
        return answer


def serve() -> None:
    """Builds the environment, then calls or reads its members until the requests end."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    answers, env = os.fdopen(os.dup(1), "wb"), None
    os.dup2(2, 1)  # What a task prints must not mix with the answers.
    requests: Any = sys.stdin.buffer
    with contextlib.suppress(BrokenPipeError):
        while requests.peek(1):
            try:
                name, arguments, keywords = _request()
                if env is None:
                    env, answer = name(*arguments, **keywords), None
                else:
                    member = getattr(env, name)
                    answer = member if arguments is None else member(*arguments, **keywords)
            except Exception as error:
                answer = error
            pickle.dump(answer, answers)
            answers.flush()
            if env is None:
                return


def _request() -> Any:
    try:
        return pickle.load(sys.stdin.buffer)
    except AttributeError as error:
        raise UsageError(
            "a task for vectorization_mode='async' must be defined in a module that can be "
            "imported; make_vec's default mode takes any, and is faster"
        ) from error
