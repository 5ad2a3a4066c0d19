"""Calling a wrapper's hooks. One that does not fit gets a line that names the fix."""

import dataclasses
import inspect
import traceback
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdial.core import Array, PyTree, TimeStep
from jaxdial.errors import UsageError, brief, nearest
from jaxdial.settings import fields_of
from jaxdial.workarounds import own_code, random

Turn = tuple[TimeStep, Array, TimeStep]  # before, action, after
ARGUMENTS = {
    "reward": ("before", "action", "after"),
    "observation": ("obs",),
    "init": ("timestep",),
    "update": ("carry", "before", "action", "after"),
}
_OTHER_NAMES = {"obs": "observation", "get_obs": "observation", "exploration": "explore"}
TRACING_ERRORS = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)
TRACED = (
    "its values are traced, so Python and NumPy cannot read them; use jnp.where in place of if, "
    "and jax.numpy arrays and functions"
)
_USE_HOOKS = "define reward or observation, with init and update for a state of its own"
_TAKEN = {
    "reset": _USE_HOOKS,
    "step": _USE_HOOKS,
    "action": "a wrapper leaves actions alone, so subclass the task to change them",
    "action_names": "a wrapper leaves actions alone, so subclass the task to change them",
    "max_turns": "set it on the task inside, as in make(task, max_turns=15)",
    "__init__": "declare its settings as annotated fields, such as `bonus: float = 1.0`",
    "__getattr__": "it forwards the task's members already, and the task is self.env",
}


def require_overridable(kind: type) -> None:
    """Refuses a subclass of `Wrapper` with a member that would be bypassed or hide a hook."""
    fields = inspect.get_annotations(kind)
    for name in (*vars(kind), *fields):
        is_method = name not in fields and callable(getattr(kind, name))
        if name in _TAKEN and (is_method or name != "action"):
            raise UsageError(f"{kind.__name__} cannot define {name}; {_TAKEN[name]}")
        if name in ARGUMENTS and not is_method:
            raise UsageError(f"{kind.__name__}.{name} is the name of a hook; rename that field")


def require_used(wrapper: Any, defined: Sequence[str]) -> None:
    """Refuses hooks that would never run."""
    kind = type(wrapper)
    for name in defined:
        if "init" not in defined and (name == "update" or _takes(wrapper, name, "carry")):
            raise UsageError(
                f"{kind.__name__}.{name} takes a carry; define init(self, timestep) for the first"
            )
    require_no_slip(kind, [name for name in ARGUMENTS if name not in defined])


def require_no_slip(kind: type, missing: Sequence[str]) -> None:
    """Refuses a method that nothing calls, if its name is close to that of a `missing` hook."""
    members = _own_members(kind)
    known = {name for base in kind.__mro__ if _is_ours(base) for name in vars(base)}
    known |= {name for member in members.values() for name in _names_read(member)}
    for name in (n for n, member in members.items() if n not in known and callable(member)):
        if (hook := _OTHER_NAMES.get(name) or nearest(name, missing)) in missing:
            raise UsageError(f"{kind.__name__}.{name} is never called; the hook is named {hook}")


def source_of(wrapper: Any, hook: str) -> str:
    """Its class, the settings that a hook reads, and a digest of the code that it reaches."""
    members, settings = _own_members(type(wrapper)), fields_of(wrapper)
    names = [hook, *("init", "update") * _takes(wrapper, hook, "carry")]
    for name in names:  # The list grows.
        names += [new for new in _names_read(members.get(name)) if new not in names]
    read = {name: settings[name][1] for name in sorted({*names} & settings.keys() - {"env"})}
    numbers = {name: x for name, x in read.items() if isinstance(x, int | float | np.number)}
    code = [members[name] for name in sorted({*names} & members.keys() - settings.keys())]
    others = [x for name, x in read.items() if name not in numbers]
    digest = own_code.digest([*code, *others], by_source=True)
    shown = [*shown_numbers(numbers.items()), *[f"code {digest[:8]}"] * bool(digest)]
    return f"{type(wrapper).__name__}({', '.join(shown)})"


def shown_numbers(settings: Iterable[tuple[str, Any]]) -> Iterator[str]:
    """Alike for a whole number, a float and its float32."""
    return (f"{name}={float(value):g}" for name, value in settings)


def _is_ours(kind: type) -> bool:
    return own_code.is_library(kind.__module__)


def _own_members(kind: type) -> dict[str, Any]:
    """What users wrote in a class and in its bases."""
    bases = [base for base in reversed(kind.__mro__) if not _is_ours(base)]
    return {name: member for base in bases for name, member in vars(base).items()}


def _names_read(member: Any) -> list[str]:
    method: Any = member.fget if isinstance(member, property) else member
    function = inspect.unwrap(method)
    return _names_in(function.__code__) if inspect.isfunction(function) else []


def _names_in(code: Any) -> list[str]:
    inner = (each for each in code.co_consts if inspect.iscode(each))
    return [*code.co_names, *(name for each in inner for name in _names_in(each))]


def take_keys(wrapper: Any) -> bool:
    return any(_takes(wrapper, name, "key") for name in ARGUMENTS)


def reward(wrapper: Any, turn: Turn, carry: PyTree, seed: Array | None) -> Array:
    value = _call(wrapper, "reward", turn, seed, carry=carry)
    if not isinstance(value, jax.Array) or value.shape:
        raise UsageError(
            f"{type(wrapper).__name__}.reward gives {_shown(value)}; return one number for the turn"
        )
    return value.astype(jnp.float32)


def observation(wrapper: Any, obs: PyTree, carry: PyTree, seed: Array | None) -> PyTree:
    value = _call(wrapper, "observation", (obs,), seed, carry=carry)
    if not sum(leaf.size for leaf in jax.tree.leaves(value)):
        raise UsageError(
            f"{type(wrapper).__name__}.observation gives {_shown(value)}; return what policies see"
        )
    return value


def first_carry(wrapper: Any, timestep: TimeStep, seed: Array | None) -> PyTree:
    return _call(wrapper, "init", (timestep,), seed)


def next_carry(wrapper: Any, turn: Turn, carry: PyTree, seed: Array | None) -> PyTree:
    """In the types of the first carry, as a compiled loop needs it."""
    value = _call(wrapper, "update", (carry, *turn), seed)

    def fits(old: Array, new: Array) -> bool:
        is_exact = old.dtype == new.dtype or np.can_cast(new.dtype, old.dtype, "same_kind")
        return old.shape == new.shape and is_exact

    is_alike = len({jax.tree.structure(carry), jax.tree.structure(value)}) == 1
    if not is_alike or not jax.tree.all(jax.tree.map(fits, carry, value)):
        raise UsageError(
            f"{type(wrapper).__name__}.update gives {_shown(value)} where init gives "
            f"{_shown(carry)}; return the same shapes and types from both"
        )
    return jax.tree.map(lambda old, new: new.astype(old.dtype), carry, value)


def _takes(wrapper: Any, hook: str, argument: str) -> bool:
    return argument in inspect.signature(getattr(wrapper, hook)).parameters


def _call(
    wrapper: Any, name: str, arguments: Sequence[Any], seed: Array | None, **offered: PyTree
) -> PyTree:
    """What the hook returns, as arrays. Of `offered` and a key, it gets those that it names."""
    hook, title = getattr(wrapper, name), f"{type(wrapper).__name__}.{name}"
    wanted = {each: value for each, value in offered.items() if _takes(wrapper, name, each)}
    if seed is not None and _takes(wrapper, name, "key"):
        key = jax.random.wrap_key_data(seed, impl="threefry2x32")
        wanted["key"] = random.fold_in(key, list(ARGUMENTS).index(name))
    try:
        inspect.signature(hook).bind(*arguments, **wanted)
    except TypeError:
        raise UsageError(
            f"{title} has other arguments; write {name}(self, {', '.join(ARGUMENTS[name])}), "
            f"and after those {' or '.join([*offered, 'key'])} if it needs that"
        ) from None
    try:
        # Copies, so that a hook which writes into a dict changes nothing of the task's.
        value = hook(*jax.tree.map(lambda x: x, arguments), **jax.tree.map(lambda x: x, wanted))
    except UsageError:
        raise
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[:2][-1]
        place = f"{Path(frame.filename).name}:{frame.lineno}"
        raise UsageError(f"{title} fails at {place}: {_advice(error, arguments[-1])}") from error

    def as_array(leaf: Any) -> Array:
        if not isinstance(leaf, int | float | np.generic | np.ndarray | jax.Array):
            raise UsageError(f"{title} gives {brief(leaf)}; return numbers or arrays")
        array = jnp.asarray(leaf)
        return array.astype(array.dtype)  # A weak type would change in a loop.

    return jax.tree.map(as_array, value)


def _advice(error: Exception, given: Any) -> str:
    """`given` is the hook's last argument: an observation or a timestep."""
    if isinstance(error, TRACING_ERRORS):
        return TRACED
    if isinstance(error, dataclasses.FrozenInstanceError):
        return "a wrapper is frozen; keep what changes in a carry, with init and update"
    cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:120].rstrip('.')}"
    is_timestep = isinstance(given, TimeStep)
    if isinstance(error, KeyError) and is_timestep:
        return f"{cause}; this task's metrics are {', '.join(given.metrics)}"
    obs = given.obs if is_timestep else given
    if isinstance(obs, jax.Array):
        return f"{cause}; fit it to this task, whose obs is {_shown(obs)}"
    return (
        f"{cause}; this task's obs is a tree of arrays ({type(obs).__name__}), so use its members "
        "or jax.tree.map, or wrap FlatObservation(task) to get one array"
    )


def _shown(tree: PyTree) -> str:
    """Such as `(float32[3], int32[])`."""
    text = repr(jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", tree))
    return text.replace("'", "")[:100]
