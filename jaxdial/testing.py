"""The contract of an environment, as a check that anyone can run on their own."""

import operator
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxdial.agents.policies import action_kind_of, as_taught
from jaxdial.checks import require_metric_names, require_policy
from jaxdial.core import Array, Env, Key, Policy, PyTree, TimeStep
from jaxdial.envs.base import as_dialogue
from jaxdial.errors import UsageError, whole_number
from jaxdial.ops import choice
from jaxdial.ops.actions import Choice, kind
from jaxdial.workarounds import random
from jaxdial.workarounds.jit import jit_by_class
from jaxdial.workarounds.modes import narrowed

_TURNS_PAST_THE_END = 2
_MASKED, _UNMASKED, _LED = range(3)  # how a dialogue's actions are chosen


def check_env(env: Env, episodes: int = 64, seed: int = 0) -> None:
    """Plays dialogues, and raises `AssertionError` at the first broken promise.

    It checks types and shapes, masks, the turn limit, that a finished dialogue stays put, and the
    optional members. `held_out()` is checked likewise.

    Args:
        env: the environment. It is an argument of the compiled program, as it is in a sweep.
        episodes: how many dialogues take random actions, half of them masked ones too. As many
            again try to succeed: they follow the rule policy, or else take the best paid action.
            Where actions are sets of bits, that is the best paid set of one.
        seed: of those dialogues.

    Example:
        >>> jd.testing.check_env(jd.make("zodiac"))  # doctest: +SKIP
    """
    keys = random.split(random.key_of(seed), 2 * whole_number("episodes", episodes))
    try:
        seen = _check_one(env, keys)
        held_out = as_dialogue(env).held_out().as_given
        if held_out is not env:
            alike = _shapes(_check_one(held_out, keys).obs) == _shapes(seen.obs)
            alike &= tuple(held_out.action_names) == tuple(env.action_names)
            _require(alike, "held_out() must keep the actions and the shape of the observation")
    except UsageError as error:
        raise AssertionError(error) from None
    if not seen.metrics["success"].any():
        warnings.warn(
            "no dialogue succeeded, so what follows a success is unchecked; "
            "give the task a rule_policy() that succeeds",
            stacklevel=2,
        )


def _check_one(env: Any, keys: Key) -> TimeStep:
    task = as_dialogue(env)
    _check_types(env, keys[0])
    teacher, numbers = task.teacher(), np.arange(len(keys))
    styles = np.where(numbers < len(keys) // 2, numbers % 2, _LED)
    play_all: Any = jit_by_class(jax.vmap(_play, (None, None, 0, 0)))
    if teacher is not None:
        require_policy(teacher)
    together, actions = jax.device_get(play_all(env, teacher, keys, styles))  # [B, T + 1]
    _check_dialogues(env, together, actions)
    alone, _ = jax.device_get(jit_by_class(_play)(env, teacher, keys[0], styles[0]))
    for (name, one), (_, batch) in zip(_named(alone), _named(together), strict=True):
        _require(np.allclose(one, batch[0], atol=1e-5), f"{name} differs under vmap")
    if (rule := task.rule_policy()) is not None and type(rule) is not type(teacher):
        require_policy(rule)
        played, actions = jax.device_get(play_all(env, rule, keys, None))
        _check_dialogues(env, played, actions)
    return together[1]


def _play(env: Env, leader: Policy | None, key: Key, style: Array | None) -> PyTree:
    """(states, timesteps) and actions. Without a `style`, the leader's may be of any kind."""
    own, count = kind(action_kind_of(env)), len(env.action_names)

    def turn(now: PyTree, key: Key) -> PyTree:
        (state, timestep, carry), (action_key, step_key) = now, random.split(key)
        if leader is None:
            action = _best_paid(env, step_key, state, timestep.action_mask)
        else:
            before, (carry, action) = carry, leader.act(action_key, carry, timestep)
            _require(_shapes(before) == _shapes(carry), "the rule policy's carry changes shape")
        if style is not None:
            drawn = own.uniform(action_key, timestep.action_mask | (style == _UNMASKED))
            is_led = (style == _LED) & ~timestep.done
            action = jnp.where(is_led, as_taught(action, own, count), drawn)
        return (*env.step(step_key, state, action), carry), (now[:2], action)

    reset_key, turns_key = random.split(key)
    keys = random.split(turns_key, env.max_turns + 1 + _TURNS_PAST_THE_END)
    state, first = env.reset(reset_key)
    return jax.lax.scan(turn, (state, first, leader and leader.init(first)), keys)[1]


def _best_paid(env: Env, key: Key, state: PyTree, mask: Array) -> Array:
    each = jnp.eye(len(mask), dtype=bool)
    actions = jax.vmap(kind(action_kind_of(env)).greedy)(each.astype(jnp.float32), each)
    rewards = jax.vmap(lambda action: env.step(key, state, action)[1].reward)(actions)
    best = rewards[choice.greedy(rewards, mask)]
    return actions[choice.uniform(random.fold_in(key, 1), mask & ~(rewards < best))]


def _shapes(tree: PyTree) -> Any:
    return jax.tree.structure(tree), list(map(jnp.shape, jax.tree.leaves(tree)))


def _check_types(env: Env, key: Key) -> None:
    first = jax.eval_shape(lambda env: env.reset(key), env)
    blank = kind(action_kind_of(env)).blank(len(env.action_names))
    second = jax.eval_shape(lambda env, state: env.step(key, state, blank), env, first[0])
    _require(isinstance(first[1], TimeStep), "reset must return (state, TimeStep)")
    same_structure = len({jax.tree.structure(first), jax.tree.structure(second)}) == 1
    _require(same_structure, "reset and step must return the same structure")
    for (path, a), b in zip(jax.tree.leaves_with_path(first), jax.tree.leaves(second), strict=True):
        stable = (a.shape, a.dtype, a.weak_type) == (b.shape, b.dtype, b.weak_type)
        _require(stable, f"{_name(path)} changes type from reset to step: {a} then {b}")

    timestep, actions = first[1], len(env.action_names)
    _require(len(set(env.action_names)) == actions, "action_names must be distinct")
    require_metric_names(timestep.metrics, "dialogues")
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


def _check_dialogues(env: Env, played: tuple[PyTree, TimeStep], actions: PyTree) -> None:
    states, timesteps = played
    for name, values in _named(played):
        _require(not np.isnan(values).any(), f"{name} holds NaN")
    done = np.asarray(timesteps.done)
    if kind(action_kind_of(env)) is Choice:
        _require(timesteps.action_mask.any(-1).all(), "an action mask is empty")
    if isinstance(actions, np.ndarray) and actions.ndim == 2:
        is_action = (actions >= 0) & (actions < len(env.action_names))
        _require(is_action.all(), "the rule policy takes an action that is out of range")
    _require(not done[:, 0].any(), "a dialogue is done at reset")
    _require(done[:, env.max_turns].all(), f"a dialogue outlasts max_turns={env.max_turns}")
    was_done = done[:, :-1]
    _require((timesteps.reward[:, 1:][was_done] == 0).all(), "a finished dialogue pays a reward")
    for name, values in _named((states, timesteps.replace(reward=None))):
        unchanged = np.array_equal(values[:, 1:][was_done], values[:, :-1][was_done])
        _require(unchanged, f"{name} changes after the dialogue has finished")

    def last_dialogue(tree: PyTree, count: int) -> list[PyTree]:
        return [jax.tree.map(operator.itemgetter((-1, turn)), tree) for turn in range(count)]

    turns = int(done[-1].argmax())
    lines = as_dialogue(env).narrate(
        last_dialogue(states, turns + 1), last_dialogue(actions, turns)
    )
    is_text = isinstance(lines, Iterable) and all(isinstance(line, str) for line in lines)
    _require(is_text and not isinstance(lines, str), "narrate must give lines of text")


def _named(pair: tuple[PyTree, TimeStep]) -> Iterator[tuple[str, np.ndarray]]:
    for path, leaf in jax.tree.leaves_with_path(pair):
        is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        yield _name(path), np.asarray(jax.random.key_data(leaf) if is_key else leaf)


def _name(path: tuple[Any, ...]) -> str:
    return ("state", "timestep")[path[0].idx] + jax.tree_util.keystr(path[1:])


def _require(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)
