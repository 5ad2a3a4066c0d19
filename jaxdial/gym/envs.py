"""Gymnasium's two interfaces, over `BatchedStepper`."""

import os
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium import spaces, vector

from jaxdial.core import Env, PyTree
from jaxdial.envs.base import as_dialogue
from jaxdial.errors import MAX_SEED, UsageError, unknown, whole_number
from jaxdial.gym import stepper
from jaxdial.gym.stepper import BatchedStepper, Seen
from jaxdial.registry.tasks import make
from jaxdial.settings import override, validated

Info = dict[str, Any]
Task = str | os.PathLike[str] | Env


class DialogueEnv(gymnasium.Env[np.ndarray, np.int64]):
    """One dialogue at a time. `task` is a name, a path or an environment.

    After `reset(seed=s)`, the dialogues are those of `evaluate(seed=s)`, in order.
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 1}  # noqa: RUF012

    def __new__(cls, *arguments: Any, **settings: Any) -> Any:
        if stepper.is_forked() and (arguments or settings):
            return stepper.Remote(cls, *arguments, **settings)
        return super().__new__(cls)

    def __init__(self, task: Task, render_mode: str | None = None, **settings: Any) -> None:
        if render_mode not in (None, "ansi"):
            raise unknown("render_mode", render_mode, ["ansi"])
        self.task, self.render_mode = _built(task, settings), render_mode
        self._lanes = BatchedStepper(self.task, 1)
        self.observation_space, self.action_space = _spaces(self.task, self._lanes)
        self._seed: int | None = None
        self._episode = 0
        self._history: list[tuple[PyTree, Any]] = []

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[np.ndarray, Info]:
        super().reset(seed=seed)
        self._episode += 1
        if seed is not None or self._seed is None:
            self._seed, self._episode = _seed(seed, self.np_random), 0
        self._history.clear()
        return self._note(self._lanes.begin(self._seed, self._episode), None)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, Info]:
        if self._seed is None:
            raise gymnasium.error.ResetNeeded("call reset() before step()")
        seen = self._lanes.step(_checked(action, (), self.task))
        obs, info = self._note(seen, action)
        return obs, seen.reward.item(), seen.terminated.item(), seen.truncated.item(), info

    def action_masks(self) -> np.ndarray:
        """True where legal, under the name that sb3-contrib's `MaskablePPO` looks for."""
        if self._seed is None:
            raise gymnasium.error.ResetNeeded("call reset() before action_masks()")
        return self._seen.action_mask[0].astype(bool)

    def render(self) -> Any:
        """The dialogue so far, as in `transcript`."""
        if not self._history:
            return None
        states, actions = zip(*self._history, strict=True)
        states = jax.tree.map(lambda x: x[0], states)
        is_over = self._seen.terminated[0] or self._seen.truncated[0]
        lines = as_dialogue(self.task).narrate(states, actions[1:])
        return "\n".join(line for line in lines if is_over or not line.startswith("fault:"))

    def _note(self, seen: Seen, action: Any) -> tuple[np.ndarray, Info]:
        self._seen = seen
        if self.render_mode:
            self._history.append((self._lanes.states, action))
        info = {name: values.item() for name, values in seen.metrics.items()}
        if seen.terminated[0] or seen.truncated[0]:
            info["is_success"] = bool(info["success"])  # which Stable-Baselines3 logs
        return seen.obs[0], {**info, "action_mask": seen.action_mask[0].copy()}


class DialogueVectorEnv(vector.VectorEnv):
    """`num_envs` dialogues in one compiled call. A finished one begins anew at its next step."""

    metadata = {"autoreset_mode": vector.AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(
        self, task: Task, num_envs: int = 1, render_mode: None = None, **settings: Any
    ) -> None:
        if render_mode is not None:
            raise UsageError("only single dialogues render; add vectorization_mode='sync'")
        self.task, self.num_envs = _built(task, settings), whole_number("num_envs", num_envs)
        self._lanes = BatchedStepper(self.task, self.num_envs)
        self.single_observation_space, self.single_action_space = _spaces(self.task, self._lanes)
        self.observation_space, self.action_space = (
            vector.utils.batch_space(space, self.num_envs)
            for space in (self.single_observation_space, self.single_action_space)
        )
        self._seen: Seen | None = None

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        if options and "reset_mask" in options:
            raise UsageError("dialogues reset themselves here, so there is no reset_mask")
        seed = None if seed is None else whole_number("seed", seed, low=0, high=MAX_SEED)
        super().reset(seed=seed)
        seen = self._lanes.begin(_seed(seed, self.np_random), 0)
        return seen.obs, self._note(seen)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Info]:
        last = self._last()
        actions = _checked(actions, (self.num_envs,), self.task)
        seen = self._lanes.step(actions, last.terminated | last.truncated)
        return (
            seen.obs,
            seen.reward,
            seen.terminated.copy(),
            seen.truncated.copy(),
            self._note(seen),
        )

    def action_masks(self) -> np.ndarray:
        """[B, A], true where legal."""
        return self._last().action_mask.astype(bool)

    def _last(self) -> Seen:
        if self._seen is None:
            raise gymnasium.error.ResetNeeded("call reset() first")
        return self._seen

    def _note(self, seen: Seen) -> Info:
        self._seen = seen
        info = {**seen.metrics, "action_mask": seen.action_mask.copy()}
        return info | {f"_{name}": np.ones(self.num_envs, bool) for name in info}


def _built(task: Task, settings: dict[str, Any]) -> Env:
    is_named = isinstance(task, str | os.PathLike)
    env: Any = make(task, **settings) if is_named else override(task, settings)  # type: ignore[arg-type]
    return as_dialogue(validated(env)).unwrapped


def _spaces(env: Env, lanes: BatchedStepper) -> tuple[Any, Any]:
    largest = float(np.finfo(np.float32).max)  # An environment declares no bounds.
    box = spaces.Box(-largest, largest, (lanes.obs_size,), np.float32)
    return box, spaces.Discrete(len(env.action_names))


def _seed(seed: int | None, generator: np.random.Generator) -> int:
    return int(generator.integers(MAX_SEED)) if seed is None else seed % (MAX_SEED + 1)


def _checked(actions: Any, shape: tuple[int, ...], env: Env) -> np.ndarray:
    """Compiled code would take an action that is out of range for the nearest one."""
    given, count = np.asarray(actions), len(env.action_names)
    if (
        given.shape != shape
        or given.dtype.kind not in "iu"
        or not (0 <= given.min() <= given.max() < count)
    ):
        what = f"{shape[0]} actions, each" if shape else "an action,"
        raise UsageError(f"expected {what} a whole number from 0 to {count - 1}: {actions!r:.60}")
    return given
