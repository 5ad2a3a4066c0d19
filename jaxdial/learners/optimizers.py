"""A learner's `optimizer`: a name, a function of the learning rate, or a built optax optimizer."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxdial import settings
from jaxdial.core import Array, Metrics, PyTree
from jaxdial.errors import UsageError
from jaxdial.workarounds import gpu
from jaxdial.workarounds.modes import in_default_modes, narrowed

Factory = Callable[..., optax.GradientTransformation]
Optimizer: TypeAlias = str | Factory | optax.GradientTransformation


def _matrices(weights: PyTree) -> PyTree:
    """Which weights decay. A linen module's variables outside its "params" are not learnt."""

    def is_variables(node: PyTree) -> bool:
        return isinstance(node, dict) and "params" in node

    def decays(node: PyTree) -> PyTree:
        if not is_variables(node):
            return node.ndim > 1
        fixed = jax.tree.map(lambda _: False, node)
        return fixed | {"params": _matrices(node["params"])}

    return jax.tree.map(decays, weights, is_leaf=is_variables)


def _tcbot(learning_rate: Array) -> optax.GradientTransformation:
    """TC-Bot's RMSprop, with its L2 penalty for a batch of 16."""
    penalty = optax.add_decayed_weights(1e-3 / 16, _matrices)
    return optax.chain(penalty, optax.rmsprop(learning_rate, decay=0.999))


def _blocks(learning_rate: Array) -> optax.GradientTransformation:
    """Adam as Bahdanau et al. set it in the Blocks library."""
    return optax.adam(learning_rate, eps=1e-6)


def _muon(learning_rate: Array) -> optax.GradientTransformation:
    """Muon (Jordan et al. 2024) with steps of Adam's size, and Adam for embeddings and vectors."""

    def axes(path: PyTree, x: Array) -> optax.contrib.MuonDimensionNumbers | None:
        is_hidden = x.ndim == 2 and "embedding" not in jax.tree_util.keystr(path)
        return optax.contrib.MuonDimensionNumbers() if is_hidden else None

    chosen = functools.partial(jax.tree.map_with_path, axes)
    return optax.contrib.muon(
        learning_rate, consistent_rms=0.2, muon_weight_dimension_numbers=chosen
    )


def clip_outliers(decay: float = 0.998) -> optax.GradientTransformation:
    """Limits the gradient's norm to exp(mean + deviation) of its running logarithm."""

    def update(gradient: PyTree, state: PyTree, weights: PyTree = None) -> tuple[PyTree, PyTree]:
        log_norm = jnp.log(optax.tree.norm(gradient) + 1e-12)
        # The first of the three moments is the total weight, which corrects the others' bias.
        state = decay * state + (1 - decay) * jnp.stack([1, log_norm, log_norm**2])
        mean, square = state[1:] / state[0]
        limit = mean + jnp.sqrt(jnp.maximum(square - mean**2, 0))
        return optax.tree.scale(jnp.exp(jnp.minimum(limit - log_norm, 0)), gradient), state

    return optax.GradientTransformation(lambda weights: jnp.zeros(3, jnp.float32), update)


NAMED: dict[str, Factory] = {
    "adam": optax.adam,
    "rmsprop": optax.rmsprop,
    "sgd": optax.sgd,
    "tcbot": _tcbot,
    "muon": _muon,
    "blocks": _blocks,
    "clipped_blocks": lambda rate: optax.chain(clip_outliers(), _blocks(rate)),
}


def setting(default: str | None, doc: str = "the optimizer: a name, or one from optax") -> Any:
    return settings.setting(default, doc, choices=tuple(NAMED), static=True)


def build(
    optimizer: Optimizer, learning_rate: float, weight_decay: float
) -> optax.GradientTransformation:
    """A built optimizer as it is; any other with decoupled weight decay, as in AdamW."""
    if isinstance(optimizer, optax.GradientTransformation):
        return _alike_in_any_mode(optimizer)
    learning_rate, weight_decay = narrowed((learning_rate, weight_decay))
    factory = NAMED[optimizer] if isinstance(optimizer, str) else optimizer
    decay = optax.add_decayed_weights(-learning_rate * weight_decay, _matrices)
    return _alike_in_any_mode(optax.chain(factory(learning_rate), decay))


def _alike_in_any_mode(optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
    """With 64 bits enabled, Adam's bias correction and optax's schedules would round otherwise."""
    return type(optimizer)(*map(in_default_modes, optimizer))


def gradient_step(
    optimizer: optax.GradientTransformation,
    gradient: PyTree,
    weights: PyTree,
    state: optax.OptState,
) -> tuple[PyTree, optax.OptState]:
    """The weights and the optimizer's state after one step. Every learner steps by this."""
    change, state = optimizer.update(gradient, state, weights)
    return optax.apply_updates(weights, change), state


def descend(
    optimizer: Callable[[Array], optax.GradientTransformation],
    loss: Callable[[PyTree, Array], tuple[Array, Metrics]],
    steps: Array | int,
    weights: PyTree,
    state: optax.OptState,
) -> tuple[PyTree, optax.OptState, Metrics]:
    """So many `steps` of `optimizer(step)` on `loss(weights, step)`, which also gives metrics.

    Those are numbers, or arrays of one shape. Returns their means and the mean `loss`, with the
    last step's `gradient_norm`.
    """

    @jax.jit  # so that finding its shapes takes no second trace
    def differentiated(weights: PyTree, step: Array) -> tuple[tuple[Array, Metrics], PyTree]:
        (value, metrics), gradient = jax.value_and_grad(loss, has_aux=True)(weights, step)
        return (narrowed(value), metrics), gradient

    # Each kernel takes time, also to compile. So the metrics share one, and so do the weights.
    def stacked(metrics: Metrics) -> Array:
        return jnp.array(jnp.broadcast_arrays(*metrics.values()), jnp.float32)

    def take_step(step: Array, carry: PyTree) -> PyTree:
        weights, state, total, totals, _ = carry
        number = jax.lax.convert_element_type(step, jnp.int32)
        (value, metrics), gradient = differentiated(weights, number)
        weights, state = gradient_step(optimizer(step), gradient, weights, state)
        return weights, state, total + value, totals + stacked(metrics), gradient

    (_, named), gradient = differentiated.eval_shape(weights, np.int32(0))
    zeros = jax.tree.map(jnp.zeros_like, (jax.eval_shape(stacked, named), gradient))
    start = weights, state, jnp.float32(0), *zeros
    weights, state, total, totals, gradient = gpu.fori_loop(steps, take_step, start)
    count = jnp.maximum(jnp.int32(steps), 1)
    means = dict(zip(named, totals.mean(tuple(range(1, totals.ndim))) / count, strict=True))
    entries = jnp.concatenate(jax.tree.map(jnp.ravel, jax.tree.leaves(gradient)), dtype=jnp.float32)
    norm = jnp.sqrt(jnp.dot(entries, entries, precision="highest"))
    return weights, state, {"gradient_norm": norm, **means, "loss": total / count}


def clipped(norm: float, optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
    """With gradients cut to a length of `norm`; 0 allows any."""
    return optax.chain(
        optax.clip_by_global_norm(jnp.where(norm > 0, jnp.float32(norm), jnp.inf)), optimizer
    )


@in_default_modes
def averaged(
    weights: PyTree, average: PyTree, least_rate: float, step: Array, parts: int = 5
) -> PyTree:
    """A young run averages over about the last of so many `parts`, so that its start fades."""
    rate = jnp.maximum(least_rate, parts / (step + parts))
    return optax.incremental_update(weights, average, rate)


def check(optimizer: Optimizer, changed: Sequence[str]) -> None:
    """`changed` names the settings that the user has given and that a built optimizer ignores."""
    if not isinstance(optimizer, optax.GradientTransformation):
        if not isinstance(optimizer, str) and not callable(optimizer):
            raise UsageError(f"optimizer must be a name or come from optax, not {optimizer!r}")
    elif changed:
        raise UsageError(
            f"{changed[0]} would have no effect on an optimizer that is already built; "
            "pass a function of the rate, such as optimizer=optax.adam"
        )
