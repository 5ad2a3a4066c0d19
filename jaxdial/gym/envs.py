"""Gymnasium's two interfaces, over `BatchedStepper`."""

import os
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium import spaces, vector

from jaxdial.agents.policies import action_kind_of
from jaxdial.core import Env, PyTree
from jaxdial.envs.base import as_dialogue
from jaxdial.errors import MAX_SEED, UsageError, brief, unknown, whole_number
from jaxdial.gym import stepper
from jaxdial.gym.stepper import BatchedStepper, HostTimeStep
from jaxdial.registry.tasks import make
from jaxdial.settings import override, validated

Info = dict[str, Any]
Task = str | os.PathLike[str] | Env


class DialogueEnv(gymnasium.Env[np.ndarray, Any]):
    """A dialogue task as a Gymnasium environment, one dialogue at a time.

    After `reset(seed=s)`, the dialogues are those of `evaluate(seed=s)`, in order. An observation
    is one row of floats. Each `info` holds the task's metrics and the `action_mask`.

    Args:
        task: a name or a path, as for `make`, or an environment.
        render_mode: "ansi" to keep the dialogue for `render`.
        **settings: of the task.

    Example:
        >>> from jaxdial.gym import DialogueEnv
        >>> env = DialogueEnv("zodiac", leave_rate=0.1)
        >>> obs, info = env.reset(seed=0)
        >>> obs, reward, terminated, truncated, info = env.step(0)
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
        self._stepper = BatchedStepper(self.task, 1)
        self.observation_space, self.action_space = _spaces(self.task, self._stepper.obs_size)
        self._seed: int | None = None
        self._episode = 0
        self._history: list[tuple[PyTree, Any]] = []

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[np.ndarray, Info]:
        """Begins the next dialogue, or with a `seed` its first. There are no `options`."""
        super().reset(seed=seed)
        self._episode += 1
        if seed is not None or self._seed is None:
            self._seed, self._episode = _seed(seed, self.np_random), 0
        self._history.clear()
        return self._keep(self._stepper.begin(self._seed, self._episode), None)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, Info]:
        """Takes an `action`. Gives the observation, reward, both end flags and info."""
        if self._seed is None:
            raise gymnasium.error.ResetNeeded("call reset() before step()")
        action = _checked(action, (), self.action_space)
        timestep = self._stepper.step(action)
        obs, info = self._keep(timestep, action)
        return (
            obs,
            timestep.reward.item(),
            timestep.terminated.item(),
            timestep.truncated.item(),
            info,
        )

    def action_masks(self) -> np.ndarray:
        """True where legal, under the name that sb3-contrib's `MaskablePPO` looks for.

        Where actions are bits, each has two entries: whether it may be off, and whether on.
        """
        if self._seed is None:
            raise gymnasium.error.ResetNeeded("call reset() before action_masks()")
        return _legal(self._timestep.action_mask[0], self.action_space)

    def render(self) -> Any:
        """The dialogue so far, as in `transcript`."""
        if not self._history:
            return None
        states, actions = zip(*self._history, strict=True)
        states = jax.tree.map(lambda x: x[0], states)
        is_over = self._timestep.terminated[0] or self._timestep.truncated[0]
        lines = as_dialogue(self.task).narrate(states, actions[1:])
        return "\n".join(line for line in lines if is_over or not line.startswith("fault:"))

    def _keep(self, timestep: HostTimeStep, action: Any) -> tuple[np.ndarray, Info]:
        self._timestep = timestep
        if self.render_mode:
            self._history.append((self._stepper.states, action))
        info = {name: values.item() for name, values in timestep.metrics.items()}
        if timestep.terminated[0] or timestep.truncated[0]:
            info["is_success"] = bool(info["success"])  # which Stable-Baselines3 logs
        return timestep.obs[0], {**info, "action_mask": timestep.action_mask[0].copy()}


class DialogueVectorEnv(vector.VectorEnv):
    """A Gymnasium vector environment that steps all of its dialogues in one compiled call.

    A finished dialogue begins anew at its next step.

    Args:
        task: a name or a path, as for `make`, or an environment.
        num_envs: the dialogues side by side.
        render_mode: None, since only single dialogues render.
        **settings: of the task.

    Example:
        >>> from jaxdial.gym import DialogueVectorEnv
        >>> obs, info = DialogueVectorEnv("zodiac", num_envs=4).reset(seed=0)
        >>> obs.shape
        (4, 12)
    """

    metadata = {"autoreset_mode": vector.AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(
        self, task: Task, num_envs: int = 1, render_mode: None = None, **settings: Any
    ) -> None:
        if render_mode is not None:
            raise UsageError("only single dialogues render; add vectorization_mode='sync'")
        self.task, self.num_envs = _built(task, settings), whole_number("num_envs", num_envs)
        self._stepper = BatchedStepper(self.task, self.num_envs)
        self.single_observation_space, self.single_action_space = _spaces(
            self.task, self._stepper.obs_size
        )
        self.observation_space, self.action_space = (
            vector.utils.batch_space(space, self.num_envs)
            for space in (self.single_observation_space, self.single_action_space)
        )
        self._timestep: HostTimeStep | None = None

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        """Begins the first dialogues of a `seed`, by default a new one. There are no `options`."""
        if options and "reset_mask" in options:
            raise UsageError("dialogues reset themselves here, so there is no reset_mask")
        seed = None if seed is None else whole_number("seed", seed, low=0, high=MAX_SEED)
        super().reset(seed=seed)
        timestep = self._stepper.begin(_seed(seed, self.np_random), 0)
        return timestep.obs, self._keep(timestep)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Info]:
        """Takes `actions` [B]. Gives the observations, rewards, both end flags and info."""
        last = self._last()
        actions = _checked(actions, (self.num_envs,), self.single_action_space)
        timestep = self._stepper.step(actions, last.terminated | last.truncated)
        return (
            timestep.obs,
            timestep.reward,
            timestep.terminated.copy(),
            timestep.truncated.copy(),
            self._keep(timestep),
        )

    def action_masks(self) -> np.ndarray:
        """A row for each dialogue, as `DialogueEnv.action_masks` gives it."""
        return _legal(self._last().action_mask, self.single_action_space)

    def _last(self) -> HostTimeStep:
        if self._timestep is None:
            raise gymnasium.error.ResetNeeded("call reset() first")
        return self._timestep

    def _keep(self, timestep: HostTimeStep) -> Info:
        self._timestep = timestep
        info = {**timestep.metrics, "action_mask": timestep.action_mask.copy()}
        return info | {f"_{name}": np.ones(self.num_envs, bool) for name in info}


def _built(task: Task, settings: dict[str, Any]) -> Env:
    is_named = isinstance(task, str | os.PathLike)
    env: Any = make(task, **settings) if is_named else override(task, settings)  # type: ignore[arg-type]
    return as_dialogue(validated(env)).as_given


def _spaces(env: Env, obs_size: int) -> tuple[Any, Any]:
    largest = float(np.finfo(np.float32).max)  # An environment declares no bounds.
    box = spaces.Box(-largest, largest, (obs_size,), np.float32)
    space = spaces.MultiBinary if action_kind_of(env) == "bits" else spaces.Discrete
    return box, space(len(env.action_names))


def _legal(mask: np.ndarray, space: Any) -> np.ndarray:
    if isinstance(space, spaces.MultiBinary):
        mask = np.stack([np.ones_like(mask), mask], -1).reshape(*mask.shape[:-1], -1)
    return mask.astype(bool)


def _seed(seed: int | None, generator: np.random.Generator) -> int:
    return int(generator.integers(MAX_SEED)) if seed is None else seed % (MAX_SEED + 1)


def _checked(actions: Any, shape: tuple[int, ...], space: Any) -> np.ndarray:
    """Compiled code would take an action that is out of range for the nearest one."""
    given, has_bits = np.asarray(actions), isinstance(space, spaces.MultiBinary)
    if given.shape == (*shape, *space.shape):
        if has_bits and np.isin(given, (0, 1)).all():  # Stable-Baselines3 gives them as floats.
            return given.astype(bool)
        if not has_bits and given.dtype.kind in "iu" and 0 <= given.min() <= given.max() < space.n:
            return given
    what = f"{shape[0]} actions, each" if shape else "an action,"
    form = f"{space.n} bits" if has_bits else f"a whole number from 0 to {space.n - 1}"
    raise UsageError(f"expected {what} {form}: {brief(actions)}")
