"""A trained sequence model's weights, as the first weights of another run."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxdial.core import PyTree
from jaxdial.data.vocabulary import SPECIALS, Codec, Vocabulary
from jaxdial.errors import UsageError
from jaxdial.ops.tokens import END, UNKNOWN
from jaxdial.settings import fields_of

_SIDES = ("source", "target")


def require_same_units(old: Codec, new: Codec) -> None:
    for theirs, ours in ((old.source, new.source), (old.target, new.target)):
        if theirs.unit != ours.unit:
            raise UsageError(
                f"the weights of start do not fit: the tokens of start are {theirs.unit}, and this "
                f"task's are {ours.unit}"
            )


def require_same_network(name: str, theirs: Any, ours: Any) -> None:
    """Refuses a network that would compute something else from the same weights."""
    then = fields_of(theirs)
    for setting, (_, value) in fields_of(ours).items():
        old, last = then.get(setting, (None, value))[1], setting.rpartition(".")[2]
        if last == "init_range":  # Embeddings are scaled up unless there is one.
            differs = bool(old) != bool(value)
        else:
            is_free = last == "dropout" or not isinstance(value, int | float | str)
            differs = not is_free and old != value
        if differs:
            full = f"{name}.{setting}".replace(".rnn.", ".net.")
            raise UsageError(f"the weights of start do not fit: it has {full}={old}, not {value}")


def by_token(weights: PyTree, old: Codec, new: Codec, shapes: Callable[[Codec], PyTree]) -> PyTree:
    """`weights` for the vocabularies `new`. `shapes` gives their shapes for any vocabularies.

    A new source token is read as it was before, which is mostly as unknown. A new target token
    gets the mean of the others' weights, so its logit is never the highest until it is trained.
    """
    if old == new:
        return weights
    before = shapes(old)
    if jax.tree.map(np.shape, before) != jax.tree.map(np.shape, weights):
        raise UsageError("the weights of start do not fit: they are of another network")
    for side in _SIDES:
        theirs, ours = getattr(old, side), getattr(new, side)
        numbers = _numbers(theirs, ours, side)
        # The axes that run over a vocabulary are those that grow with it.
        longer = Vocabulary((*theirs.tokens, ""), theirs.unit)
        grown = shapes(Codec(**{s: longer if s == side else getattr(old, s) for s in _SIDES}))

        def moved(x: Any, a: Any, b: Any, numbers: np.ndarray = numbers) -> np.ndarray:
            x, shared = np.asarray(x), numbers[(numbers == END) | (numbers > UNKNOWN)]
            for axis in np.flatnonzero(np.not_equal(a.shape, b.shape)).tolist():
                mean = x.take(shared, axis).mean(axis, keepdims=True)
                x = np.concatenate([x, mean], axis).take(numbers, axis)
            return x

        weights = jax.tree.map(moved, weights, before, grown)
    return weights


def _numbers(old: Vocabulary, new: Vocabulary, side: str) -> np.ndarray:
    """The old number of each new token; -1 for a target token that has none."""
    known = {token: number for number, token in enumerate(old.tokens)}
    if side == "source":
        numbers = [known.get(t.lower() if old.lowercase else t, UNKNOWN) for t in new.tokens]
    else:
        numbers = [known.get(token, -1) for token in new.tokens]
    if max(numbers) < len(SPECIALS):
        raise UsageError(f"start was trained on another task: it knows none of these {side}s")
    return np.array(numbers)
