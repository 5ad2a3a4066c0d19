"""A learner's `optimizer`: a name, a function of the learning rate, or a built optax optimizer."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import jax
import optax

from jaxdial.core import Array, PyTree
from jaxdial.errors import UsageError

Factory = Callable[..., optax.GradientTransformation]
Optimizer: TypeAlias = str | Factory | optax.GradientTransformation


def _matrices(weights: PyTree) -> PyTree:
    return jax.tree.map(lambda x: x.ndim > 1, weights)


def _tcbot(learning_rate: Array) -> optax.GradientTransformation:
    """TC-Bot's RMSprop, with its L2 penalty for a batch of 16."""
    penalty = optax.add_decayed_weights(1e-3 / 16, _matrices)
    return optax.chain(penalty, optax.rmsprop(learning_rate, decay=0.999))


NAMED: dict[str, Factory] = {
    "adam": optax.adam,
    "rmsprop": optax.rmsprop,
    "sgd": optax.sgd,
    "tcbot": _tcbot,
}


def build(
    optimizer: Optimizer, learning_rate: float, weight_decay: float
) -> optax.GradientTransformation:
    """A built optimizer as it is; any other with decoupled weight decay, as in AdamW."""
    if isinstance(optimizer, optax.GradientTransformation):
        return optimizer
    factory = NAMED[optimizer] if isinstance(optimizer, str) else optimizer
    decay = optax.add_decayed_weights(-learning_rate * weight_decay, _matrices)
    return optax.chain(factory(learning_rate), decay)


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
