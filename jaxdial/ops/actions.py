"""The kinds of action that a task may declare, each with the distribution that a policy draws from.

A network has an output for each of a task's A action names. A mask [A] is true where one is legal.
"""

from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxdial.core import Array, Key, PyTree
from jaxdial.errors import unknown
from jaxdial.ops import choice
from jaxdial.workarounds import random


class Choice:
    """One legal action, by its number. An instance is the softmax of `logits` among them."""

    described = "whole numbers"

    def __init__(self, logits: Array, mask: Array) -> None:
        self._log_policy = choice.log_softmax(logits, mask)

    def log_probability(self, action: Array) -> Array:
        return choice.taken(self._log_policy, action)

    def cross_entropy(self, label: Array) -> Array:
        return -self._log_policy[label]

    def entropy(self) -> Array:
        return -(jnp.exp(self._log_policy) * self._log_policy).sum()

    greedy, uniform = staticmethod(choice.greedy), staticmethod(choice.uniform)

    @staticmethod
    def noise(uniform: Array) -> Array:
        """Gumbel noise [A]. The greedy action of logits with it added is a draw from them."""
        return -jnp.log(-jnp.log(uniform))

    @staticmethod
    def disturbed(action: Array, noise: Array, mask: Array) -> Array:
        """What epsilon takes in place of `action`: any legal one."""
        return choice.greedy(noise, mask)

    @staticmethod
    def is_legal(action: Array, mask: Array) -> Array:
        return mask[action]

    @staticmethod
    def blank(count: int) -> Array:
        """An action of the right shape and type, for a task with `count` action names."""
        return jnp.int32(0)

    @staticmethod
    def fits(action: PyTree, count: int) -> bool:
        return _is_array(action, (), jnp.integer)


class Bits:
    """Any set of the legal names, as bool [A]. An instance draws each by its logit's sigmoid."""

    described = "a bool for each action name"

    def __init__(self, logits: Array, mask: Array) -> None:
        self._logits, self._mask = jnp.where(mask, logits, 0), mask
        self._log_off = -jax.nn.softplus(self._logits)

    def log_probability(self, action: Array) -> Array:
        return (self._log_off + jnp.where(action, self._logits, 0)).sum(where=self._mask)

    def cross_entropy(self, label: Array) -> Array:
        return -self.log_probability(label)

    def entropy(self) -> Array:
        return -(self._log_off + jax.nn.sigmoid(self._logits) * self._logits).sum(where=self._mask)

    @staticmethod
    def greedy(values: Array, mask: Array) -> Array:
        return (values > 0) & mask

    @staticmethod
    def uniform(key: Key, mask: Array) -> Array:
        return (random.uniform(key, mask.shape) < 0.5) & mask

    @staticmethod
    def noise(uniform: Array) -> Array:
        """Logistic noise [A]. The greedy action of logits with it added is a draw from them."""
        return jnp.log(uniform / (1 - uniform))

    @staticmethod
    def disturbed(action: Array, noise: Array, mask: Array) -> Array:
        """`action` with one legal bit flipped. A uniform set would be nothing like a policy's."""
        return action ^ (mask & (jnp.arange(len(mask)) == choice.greedy(noise, mask)))

    @staticmethod
    def is_legal(action: Array, mask: Array) -> Array:
        return (mask | ~action).all()

    @staticmethod
    def blank(count: int) -> Array:
        return jnp.zeros(count, bool)

    @staticmethod
    def fits(action: PyTree, count: int) -> bool:
        return _is_array(action, (count,), jnp.bool_)


Kind: TypeAlias = type[Choice] | type[Bits]
_KINDS: dict[str, Kind] = {"choice": Choice, "bits": Bits}


def kind(name: str) -> Kind:
    """The class for a task's `action_kind`."""
    if name not in _KINDS:
        raise unknown("action_kind", name, _KINDS)
    return _KINDS[name]


def _is_array(value: PyTree, shape: tuple[int, ...], dtype: type) -> bool:
    is_array = isinstance(value, int | np.generic | np.ndarray | Array)
    return is_array and np.shape(value) == shape and jnp.issubdtype(jnp.result_type(value), dtype)
