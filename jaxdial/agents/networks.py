"""Calling a network, whatever its form: structured or flat, with or without memory or dropout.

`core.NetworkDefaults` declares what a network may have beside `__call__`.
"""

import inspect
from collections.abc import Callable
from typing import Any

import flax
import jax
import jax.numpy as jnp
from flax import linen as nn
from flax import struct

from jaxdial.agents.own_actions import LONE_OBSERVATION, WithActions, are_read_by
from jaxdial.core import Array, Key, NetworkDefaults, PyTree, with_defaults
from jaxdial.errors import UsageError
from jaxdial.workarounds import random
from jaxdial.workarounds.modes import in_default_modes

# The arguments by which modules are usually told that they are learning, with their values then.
_MODES = {"train": True, "training": True, "is_training": True, "deterministic": False}
_FORMS = (lambda obs: obs, lambda obs: flat(obs).astype(jnp.float32))  # in which it is tried


class History(struct.PyTreeNode):
    """What stands in for an observation in the loss of a recurrent network.

    Args:
        obs: the observations [T] of the whole dialogue.
        turn: the place among them of the one that is meant. Later ones have no effect on it.
    """

    obs: PyTree
    turn: Array


def flat(obs: PyTree) -> Array:
    """The leaves of an observation, end to end. A single one keeps its type."""
    obs = (obs.obs, obs.own.features()) if isinstance(obs, WithActions) else obs
    parts = [jnp.ravel(part) for part in jax.tree.leaves(obs)]
    return jnp.concatenate(parts, dtype=jnp.float32) if len(parts) > 1 else parts[0]


def is_recurrent(net: nn.Module) -> bool:
    return callable(with_defaults(net, NetworkDefaults).initial_memory)


@in_default_modes
def initial_memory(net: nn.Module, obs: PyTree) -> PyTree:
    """The memory for a dialogue whose first observation is `obs`. None unless it is recurrent."""
    if not is_recurrent(net):
        return None
    for form in _FORMS:
        try:
            return jax.tree.map(jnp.asarray, net.initial_memory(form(obs)))
        except UsageError:
            raise
        except Exception as error:  # A user's method may fail in any way.
            failure = error
    raise UsageError(
        f"{type(net).__name__}.initial_memory(obs) must give arrays such as jnp.zeros(32), "
        f"without using a layer: {_first_line(failure)}"
    ) from failure


@in_default_modes
def init(net: nn.Module, key: Key, obs: PyTree, actions: int | None) -> tuple[PyTree, PyTree]:
    """First weights for a task with so many `actions`, and `obs` in the form that `net` takes."""

    def run(*inputs: PyTree, **modes: Any) -> tuple[PyTree, PyTree]:
        result, weights = net.init_with_output(key, *inputs, **modes)
        return result, (weights, inputs[0])

    weights, taken = _call(net, run, obs, initial_memory(net, obs), False, actions)[2]
    if not jax.tree.leaves(weights.get("params")):
        raise UsageError(f"{type(net).__name__} has no weights to learn; give it a layer")
    for path, leaf in jax.tree.leaves_with_path(weights):
        if (kind := jnp.result_type(leaf)) != jnp.float32:
            name = jax.tree_util.keystr(path, simple=True, separator=".")
            raise UsageError(
                f"{type(net).__name__} keeps {name} as {kind}; "
                "keep its variables as float32, and cast them where they are used"
            )
    return weights, taken


@in_default_modes
def apply(
    net: nn.Module,
    weights: PyTree,
    obs: PyTree,
    memory: PyTree = None,
    key: Key | None = None,
    actions: int | None = None,
) -> tuple[Array, PyTree]:
    """The outputs [A] and the next memory. With a `key` it is learning, and draws its noise."""
    rngs = None if key is None else {"noise": key, "dropout": key}

    def run(*inputs: PyTree, **modes: Any) -> tuple[PyTree, None]:
        # Only the parameters are learnt, and not such variables as fixed random features.
        own = {n: x if n == "params" else jax.lax.stop_gradient(x) for n, x in weights.items()}
        return net.apply(own, *inputs, rngs=rngs, **modes), None

    return _call(net, run, obs, memory, key is not None, actions)[:2]


def unroll(net: nn.Module, weights: PyTree, obs: PyTree, key: Key | None = None) -> Array:
    """The outputs [T, A] for the observations [T] of one dialogue."""
    keys = None if key is None else random.split(key, len(jax.tree.leaves(obs)[0]))

    def step(memory: PyTree, turn: tuple[PyTree, Key | None]) -> tuple[PyTree, Array]:
        return apply(net, weights, turn[0], memory, turn[1])[::-1]

    if not is_recurrent(net):
        return jax.vmap(step, (None, 0))(None, (obs, keys))[1]
    first = initial_memory(net, jax.tree.map(lambda x: x[0], obs))
    return jax.lax.scan(step, first, (obs, keys))[1]


def _call(
    net: nn.Module,
    run: Callable[..., tuple[PyTree, PyTree]],
    obs: PyTree,
    memory: PyTree,
    learning: bool,
    actions: int | None,
) -> tuple[Array, PyTree, PyTree]:
    """Tries `obs` as it is, and then flat. Gives the outputs, the memory and the rest of `run`."""
    arguments = inspect.signature(type(net).__call__).parameters
    modes = {name: value == learning for name, value in _MODES.items() if name in arguments}
    memories, failures = [memory] * is_recurrent(net), []
    for form in _FORMS:
        try:
            with nn.intercept_methods(_dropout_if(learning)):
                result, rest = run(form(obs), *memories, **modes)
            return *_checked(result, memories, actions), rest
        except UsageError:
            raise
        except Exception as error:  # A user's module may fail in any way.
            failures.append(error)
    task = "a task with " + f"{actions} actions and " * (actions is not None)
    is_lone = are_read_by(net) and actions is None and not isinstance(obs, WithActions)
    size = sum(map(jnp.size, jax.tree.leaves(obs)))
    raise UsageError(
        f"this {type(net).__name__} does not fit {task}observations of {size} numbers: "
        f"{LONE_OBSERVATION if is_lone else _fix(*failures)}"
    ) from failures[-1]


class _FormError(Exception):
    """A network ran, but what it gave has the wrong form."""


def _checked(result: PyTree, memories: list[PyTree], actions: int | None) -> tuple[Array, PyTree]:
    def form(tree: PyTree) -> Any:
        return jax.tree.map(lambda x: f"{jnp.result_type(x)}{list(jnp.shape(x))}", tree)

    outputs, memory = result, None
    if memories:
        if not isinstance(result, tuple) or len(result) != 2:
            raise _FormError("with initial_memory, __call__ must return (outputs, memory)")
        outputs, memory = result
        if form(memory) != form(memories[0]):
            raise _FormError(
                f"it returns the memory {form(memory)}, not {form(memories[0])} as initial_memory "
                "does; return (outputs, memory) in that order"
            )
    outputs = jnp.asarray(outputs) if isinstance(outputs, list) else outputs
    is_row = isinstance(outputs, jax.Array) and outputs.ndim == 1
    if not is_row or actions not in (None, len(outputs)):
        raise _FormError(
            f"it returns {form(outputs)}; return one array of len(env.action_names) outputs"
        )
    if not jnp.issubdtype(outputs.dtype, jnp.floating):
        raise _FormError(f"it returns {form(outputs)}; return a float for each action")
    return outputs.astype(jnp.float32), memory


def _dropout_if(learning: bool) -> Callable[..., PyTree]:
    """Switches `nn.Dropout` off outside a loss, and on within one unless the module says."""

    def intercept(call: Callable[..., PyTree], given: Any, named: Any, context: Any) -> PyTree:
        if isinstance(context.module, nn.Dropout) and context.method_name == "__call__":
            if not learning:
                return given[0] if given else named["inputs"]
            says = (context.module.deterministic, *given[1:2], named.get("deterministic"))
            if all(each is None for each in says):
                return call(*given[:1], **named | {"deterministic": False})
        if isinstance(context.module, nn.MultiHeadDotProductAttention):
            says = context.module.deterministic, named.get("deterministic")
            if context.method_name == "__call__" and all(each is None for each in says):
                return call(*given, **named | {"deterministic": not learning})
        return call(*given, **named)

    return intercept


def _fix(as_it_is: Exception, when_flat: Exception) -> str:
    """Either form may be the one that the network was written for."""
    if fix := _known_fix(when_flat) or _known_fix(as_it_is):
        return fix
    causes = dict.fromkeys(map(_first_line, (as_it_is, when_flat)))
    return (
        f"{'; and on a flat vector, '.join(causes)}. Write __call__(obs) for one observation, "
        "without a batch axis; or for a recurrent network, initial_memory(obs) and "
        "__call__(obs, memory)"
    )


def _known_fix(error: Exception) -> str | None:
    if isinstance(error, _FormError):
        return str(error)
    if isinstance(error, flax.errors.ScopeParamShapeError):
        return "its weights were made for another size of observation"
    if isinstance(error, flax.errors.ModifyScopeVariableError):
        return "it changes a variable, as BatchNorm does; use LayerNorm, or initial_memory(obs)"
    if isinstance(error, flax.errors.InvalidRngError):
        return 'it has random numbers only while it learns; draw them if self.has_rng("noise")'
    return None


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]:.160}".rstrip(".")
