"""Data sets of whole dialogues, to imitate or to learn from offline."""

import json
import os
import tempfile
import zipfile
import zlib
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxdial import files
from jaxdial.agents import dialogues, networks, own_actions, policies
from jaxdial.checks import require_env, require_policy
from jaxdial.core import Array, Env, Key, Layout, Policy, PyTree, Task, with_defaults
from jaxdial.errors import UsageError
from jaxdial.ops import actions as kinds
from jaxdial.ops.replay import Places
from jaxdial.workarounds import random
from jaxdial.workarounds.barrier import computed_once
from jaxdial.workarounds.jit import jit_by_class
from jaxdial.workarounds.modes import narrowed

_HEADER, _FORMAT = "jaxdial_dataset", 1
_AT_ONCE = 128  # dialogues that are played side by side


class Dataset(struct.PyTreeNode):
    """N whole dialogues, as arrays that are padded to T turns.

    `collect` makes one by playing a policy, and `Dataset.of` from arrays of your own. Give it as
    `data` to `Imitation`, or to `DQN` for offline learning.

    Args:
        obs: [N, T + 1, ...], the observation before each action, and after the last.
        actions: [N, T], or [N, T, A] if they are sets of bits.
        turns: [N], how many of each dialogue's actions are real.
        rewards: [N, T], for each action. None if they are not known.
        action_mask: [N, T + 1, A], beside each observation. None if all actions are legal.
        terminated: [N], false where a dialogue was cut short.
        metrics: [N] for each name, as `evaluate` gives them with `per_episode`.

    Example:
        >>> env = jd.make("zodiac")
        >>> data = jd.collect(env, jd.rule_policy(env), episodes=50)
        >>> len(data), data.actions.shape == (50, env.max_turns)
        (50, True)
    """

    obs: PyTree
    actions: PyTree
    turns: Any
    rewards: Any
    action_mask: Any
    terminated: Any
    metrics: dict[str, Any]
    layout: Layout = struct.field(pytree_node=False, repr=False)  # of the task it was made for
    # That task's `sources_of` each part. A folder knows the data by its numbers alone.
    sources: Layout = struct.field(pytree_node=False, repr=False, compare=False, default=())

    @classmethod
    def of(
        cls,
        env: Env,
        obs: PyTree,
        actions: Any,
        turns: Any = None,
        rewards: Any = None,
        action_mask: Any = None,
        terminated: Any = None,
    ) -> Self:
        """A data set from padded arrays, which are checked and copied. The padding is ignored.

        Args:
            env: the task whose observations and actions these are.
            obs: in the structure of the task's, or flat as [N, T, size]. Where each dialogue
                terminated, it may have T rows in place of T + 1, and so may `action_mask`.
            actions: numbers [N, T], or bits [N, T, A].
            turns: [N]. By default every dialogue has T.
            rewards: [N, T]. Imitation needs none.
            action_mask: [N, T + 1, A]. By default all actions are legal.
            terminated: [N]. By default none was cut short.
        """
        require_env(env)
        blank = kinds.kind(policies.action_kind_of(env)).blank(len(env.action_names))
        actions = _array("actions", actions)
        if actions.ndim < 2 or not actions.size:
            raise UsageError(f"actions needs axes for dialogues and turns, not {actions.shape}")
        count, limit = actions.shape[:2]
        turns = np.full(count, limit) if turns is None else turns
        turns = _cast("turns", turns, np.int32, [(count,)])
        if turns.min() < 1 or turns.max() > limit:
            raise UsageError(f"turns must be from 1 to {limit}, as actions has room for")
        terminated = np.ones(count, bool) if terminated is None else terminated
        terminated = _cast("terminated", terminated, bool, [(count,)])

        def by_turn(name: str, value: Any, like: Any, with_last: bool = False) -> np.ndarray:
            lengths = [limit + 1, limit][: 1 + terminated.all()] if with_last else [limit]
            shapes = [(count, length, *like.shape) for length in lengths]
            return _cast(name, value, like.dtype, shapes, turns + with_last)

        first = _first_timestep(env)
        actions = by_turn("actions", actions, blank)
        if not blank.ndim and not 0 <= actions.min() <= actions.max() < len(env.action_names):
            raise UsageError(f"actions must be from 0 to {len(env.action_names) - 1}")
        if action_mask is not None:
            action_mask = by_turn("action_mask", action_mask, first.action_mask, with_last=True)
        obs = jax.tree.map(
            lambda like, given: by_turn("obs", given, like, with_last=True),
            first.obs,
            _structured(obs, first.obs),
        )
        rewards = None if rewards is None else by_turn("rewards", rewards, np.float32(0))
        made_for = policies.layout_of(env), _sources(env)
        return _frozen(cls(obs, actions, turns, rewards, action_mask, terminated, {}, *made_for))

    def __len__(self) -> int:
        return len(self.turns)

    def __repr__(self) -> str:
        return f"<Dataset: {len(self):,} dialogues>"

    def __getitem__(self, chosen: Any) -> Self:
        """The dialogues that a slice, a list of numbers or a mask [N] chooses."""
        rows = np.atleast_1d(np.arange(len(self))[chosen])
        return _frozen(jax.tree.map(lambda x: x[rows], self))

    def save(self, file: str | os.PathLike[str]) -> None:
        """Writes it to `file`, in NumPy's .npz format. It replaces only another data set."""
        path = files.local_path(file)
        files.require_replaceable(path, "data set", _HEADER.encode())
        header = {"format": _FORMAT, "layout": self.layout, "sources": self.sources}
        arrays: dict[str, Any] = {_HEADER: np.array(json.dumps(header))}
        for place, leaf in jax.tree.leaves_with_path(self):
            arrays[jax.tree_util.keystr(place, simple=True, separator=".")] = leaf
        try:
            with tempfile.TemporaryDirectory(dir=path.parent, prefix=".jaxdial-") as drafts:
                np.savez_compressed(draft := Path(drafts, "data.npz"), **arrays)
                draft.replace(path)
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror or error}") from error

    @classmethod
    def load(cls, file: str | os.PathLike[str], env: Env) -> Self:
        """The data set that `save` wrote to `file`, for the task `env`."""
        require_env(env)
        if not (path := files.local_path(file)).is_file():
            raise UsageError(f"{path} is not a file")
        try:
            with np.load(path, allow_pickle=False) as archive:
                arrays = dict(archive)
            header = json.loads(str(arrays.pop(_HEADER)))
            layout, sources = (
                tuple((label, tuple(names)) for label, names in header[part])
                for part in ("layout", "sources")
            )
            turns, terminated, version = arrays["turns"], arrays["terminated"], header["format"]
        except (
            OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error
        ) as error:  # fmt: skip
            raise UsageError(f"{path} is damaged, or is not from Dataset.save") from error
        if version != _FORMAT:
            raise UsageError(f"{path} was written by a newer jaxdial; upgrade to open it")

        def below(head: str) -> dict[str, np.ndarray]:
            names = (name for name in arrays if name.partition(".")[0] == head)
            return {name.partition(".")[2]: arrays[name] for name in names}

        obs = list(below("obs").values())
        form: Any = jax.tree.structure(_first_timestep(env).obs)
        data = cls(
            obs=form.unflatten(obs) if len(obs) == form.num_leaves else obs,
            actions=arrays.get("actions", below("actions")),
            turns=turns,
            rewards=arrays.get("rewards"),
            action_mask=arrays.get("action_mask"),
            terminated=terminated,
            metrics=below("metrics"),
            layout=layout,
            sources=sources,
        )
        data.require_fit(env)
        return _frozen(data)

    def require_fit(self, env: Env) -> None:
        """Refuses a task whose observations or actions are not those of these dialogues."""
        if misfit := policies.misfit(self.layout, env, "the data has"):
            raise UsageError(f"this data does not fit the task: {misfit}")
        own = jax.tree.map(lambda x: x.shape[2:], self.obs)
        wanted = jax.tree.map(jnp.shape, _first_timestep(env).obs)
        if jax.tree.leaves_with_path(own) != jax.tree.leaves_with_path(wanted):
            raise UsageError(
                "this data does not fit the task, whose observations have another shape; "
                "collect it on this task, inside any wrapper"
            )
        if not len(self):
            raise UsageError("this data has no dialogues")

    def require_made_by(self, env: Env, part: str) -> None:
        """Refuses a task whose "observation" or "reward" would not reach what is learnt."""
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(env)):
            return
        then, now = (dict(each).get(part, ()) for each in (self.sources, _sources(env)))
        if then != now:
            old, new = (", ".join(each) or "the bare task" for each in (then, now))
            raise UsageError(
                f"this data has the {part}s of {old}, not of {new}; collect it on this task, "
                "or give arrays that suit it to Dataset.of"
            )

    # For learners, as for a replay. Dialogue n starts at row n (T + 1).

    @property
    def size(self) -> Array:
        return jnp.sum(self.turns, dtype=jnp.int32)

    @property
    def max_turns(self) -> int:
        return jax.tree.leaves(self.actions)[0].shape[1]

    def draw(self, key: Key, count: int) -> Places:
        turns = jnp.asarray(self.turns)
        ends = jnp.cumsum(turns, dtype=jnp.int32)
        drawn = random.index_below(random.uniform(key, (count,)), ends[-1])
        number = jnp.searchsorted(ends, drawn, "right", method="scan_unrolled")
        turn = drawn - ends[number] + turns[number]
        return computed_once(Places(number * (self.max_turns + 1) + turn, turn, turns[number]))

    def at(self, rows: Array, net: Any = None) -> "Row":
        """The turns in `rows` [B], with their observations as `net` is to get them."""
        number, turn = jnp.divmod(rows, self.max_turns + 1)
        turns, terminated = (jnp.asarray(x)[number] for x in (self.turns, self.terminated))
        obs, mask, action, reward = jax.tree.map(
            lambda x: jnp.asarray(x).at[number, turn].get(mode="clip"),
            (self.obs, self.action_mask, self.actions, self.rewards),
        )
        count = len(self.layout[0][1])
        mask = jnp.ones((*rows.shape, count), bool) if mask is None else mask
        if own_actions.are_read_by(net):
            taken = jnp.asarray(self.actions)[number]
            obs = jax.vmap(own_actions.at_turn, (0, 0, 0, None))(obs, taken, turn, count)
        return Row(obs, mask, action, reward, terminated & (turn == turns - 1))


class Row(struct.PyTreeNode):
    obs: PyTree
    mask: Array
    action: Array
    reward: Array | None
    terminates: Array


def collected(env: Env, policy: Policy, key: Key, count: int) -> Dataset:
    """The first `count` dialogues that `dialogues.play` plays with this key."""
    require_policy(policy)
    numbers = np.arange(min(count, _AT_ONCE), dtype=np.int32)
    parts = [_played(env, policy, key, first + numbers) for first in range(0, count, _AT_ONCE)]
    data = jax.tree.map(lambda *each: np.concatenate(each)[:count], *parts)
    return _frozen(data.replace(layout=policies.layout_of(env), sources=_sources(env)))


@jit_by_class
def _played(env: Env, policy: Policy, key: Key, numbers: Any) -> Dataset:
    history, taken = dialogues.record(env, policy, random.fold_in(key, numbers))
    timestep, outcome = history.timestep, jax.tree.map(lambda x: x[:, -1], history.outcome())
    is_real = ~timestep.done[:, :-1]

    def blanked(x: Array) -> Array:
        return jnp.where(jnp.expand_dims(is_real, range(2, x.ndim)), x, jnp.zeros_like(x))

    taken, rewards = jax.tree.map(blanked, (taken, timestep.reward[:, 1:]))
    ends, masks = timestep.terminated[:, -1], timestep.action_mask
    return narrowed(
        Dataset(timestep.obs, taken, outcome["turns"], rewards, masks, ends, outcome, ())
    )


def _sources(env: Env) -> Layout:
    task = with_defaults(env, Task)
    return tuple((part, task.sources_of(part)) for part in ("observation", "reward"))


def _first_timestep(env: Env) -> Any:
    return jax.eval_shape(lambda: narrowed(env.reset(random.key_of(0))[1]))


def _structured(obs: PyTree, like: PyTree) -> PyTree:
    """`obs` [N, T] in the structure of `like`, if it has that or is flat."""
    parts = jax.tree.leaves(like)
    form: Any = jax.tree.structure(like)
    if form.num_nodes > 1 and form == jax.tree.structure(obs):
        return obs
    obs, size = _array("obs", obs), jax.eval_shape(networks.flat, like).size
    if form.num_nodes == 1 and obs.shape[2:] == like.shape:
        return obs
    if obs.shape[2:] != (size,):
        raise UsageError(
            f"obs must be [dialogues, turns, {size}], or have the structure of the task's "
            f"observation; its shape is {obs.shape}"
        )
    pieces = np.split(obs, np.cumsum([part.size for part in parts])[:-1], -1)
    pairs = zip(pieces, parts, strict=True)
    return form.unflatten(piece.reshape(obs.shape[:2] + part.shape) for piece, part in pairs)


def _array(name: str, value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError:  # Its rows differ in length.
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        raise UsageError(f"{name} must be an array of numbers, with its dialogues padded alike")
    return array


def _cast(
    name: str, value: Any, dtype: Any, shapes: list[tuple[int, ...]], rows: Any = None
) -> np.ndarray:
    """A copy of one of the `shapes`, with zeros after each dialogue's `rows`."""
    array = _array(name, value).copy()
    if array.shape not in shapes:
        raise UsageError(
            f"{name} must have shape {' or '.join(map(str, shapes))}, not {array.shape}"
        )
    if rows is not None:
        array[np.arange(array.shape[1]) >= rows[:, None]] = 0
    with np.errstate(invalid="ignore", over="ignore"):
        cast = array.astype(dtype, copy=False)
    if not (np.isfinite(cast).all() if cast.dtype.kind == "f" else np.array_equal(cast, array)):
        raise UsageError(f"{name} must hold finite values of type {np.dtype(dtype)}")
    return cast


def _frozen(data: Any) -> Any:
    """A run folder knows a data set by a digest, which is worked out once."""
    for leaf in jax.tree.leaves(data):
        leaf.flags.writeable = False
    return data
