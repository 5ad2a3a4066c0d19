"""What a sequence learner asks of its network, and the check of a user's own."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax import struct

from jaxdial.core import Array, Key, PyTree
from jaxdial.errors import UsageError
from jaxdial.text import tokens
from jaxdial.workarounds import random
from jaxdial.workarounds.modes import in_default_modes

_METHODS = ("__call__", "encode", "teacher_force", "begin", "step")
_SOURCE = np.array([[2, 1, 2, 0, 0], [1, 2, 2, 1, 0]], np.int32)
_OUTPUT = np.array([[2, 2, 1, 0], [2, 1, 0, 0]], np.int32)


class Carry(struct.PyTreeNode):
    """A decoder at one step.

    Args:
        state: [..., hidden], which a critic and the linear baseline read.
        context: [..., any width], further features for the critic, or None.
        cache: whatever else the next step needs. It is not kept along an output.
    """

    state: Array
    context: Any = None
    cache: PyTree = None

    @property
    def features(self) -> Array:
        """The state and any context, end to end."""
        return jnp.concatenate(jax.tree.leaves([self.state, self.context]), -1)


class Trace(struct.PyTreeNode):
    """The decoder at each step of a given output, before it has read that step's token.

    Args:
        logits: [B, T, target_size].
        carries: a `Carry` of arrays [B, T, ...], which needs no cache.
        attention: [B, T, S], over the source. Only a critic with a `pointer` needs it.
    """

    logits: Array
    carries: Carry
    attention: Array | None = None


class SequenceModel(Protocol):
    """The `net` of a sequence learner or of its critic: a linen module with these members.

    Rows of tokens are int32. Each ends at its first 0, and a decoder first reads 1. A `key` is
    given only in the likelihood loss, for dropout.

    A critic's source is the reference. Its `source_size` is 0, since it reads target tokens, and
    it needs no `begin` or `step`. To see the actor, it has a field `extra_size`, and its
    `teacher_force` takes `extra` [B, T, extra_size] as a further input to each step.

    Attributes:
        source_size: a field, which the learner sets to the number of source tokens.
        target_size: the same for target tokens.
        hidden: the width of the decoder's state.

    Example:
        >>> net: jd.SequenceModel = jd.Transformer(hidden=32, layers=1)
        >>> jd.Likelihood(jd.make("spelling"), net).actor.target_size
        44
    """

    source_size: int
    target_size: int
    hidden: int

    def __call__(self, source: Array, target: Array, key: Key | None = None) -> Trace:
        """`teacher_force` along `target` [B, T], after `encode` of `source` [B, S]."""

    def encode(self, source: Array, key: Key | None = None) -> PyTree:
        """The memory of a `source` [B, S]: any pytree of arrays [B, ...]."""

    def teacher_force(self, memory: PyTree, output: Array, *, key: Key | None = None) -> Trace:
        """Every step along an `output` [B, T]. Step t may read only the tokens before t."""

    def begin(self, memory: PyTree, limit: int) -> Carry:
        """The decoder before up to `limit` steps, for the `memory` of one source, with no B."""

    def step(self, memory: PyTree, carry: Carry, token: Array) -> tuple[Carry, Array]:
        """Reads one `token`. Gives the next `carry`, and the logits [target_size] of the next."""


def require_members(name: str, net: Any, methods: tuple[str, ...], fields: tuple[str, ...]) -> None:
    """Refuses a `net` that is no linen module with these methods, and fields to be set."""
    if not isinstance(net, nn.Module):
        raise UsageError(f"{name} must be rnn, transformer or a linen module, not {net!r:.60}")
    lacks = [m for m in methods if not any(m in vars(k) for k in type(net).__mro__[:-1])]
    own = {field.name for field in dataclasses.fields(net)}
    lacks += [f"the field {field}" for field in fields if field not in own]
    if lacks:
        raise _misfit(name, net, f"it lacks {', '.join(lacks)}")


def require_actor(net: Any) -> None:
    """The members of an actor, before it is sized."""
    require_members("net", net, _METHODS, ("source_size", "target_size"))


@in_default_modes
def check_actor(net: Any) -> None:
    """Refuses a sized `net` of wrong shapes, or one that decodes otherwise than it is trained."""
    (count, limit), key = _OUTPUT.shape, random.key_of(0)
    tried = functools.partial(attempt, "net", net)

    def expect(what: str, shape: Callable[[], Any], wanted: Any) -> None:
        if (found := tried(what, shape)) != wanted:
            raise _misfit("net", net, f"{what} has the shape {found}, not {wanted}")

    def difference(source: Array, output: Array) -> Array:
        weights = tried("__call__", lambda: net.init(key, source, output))
        if others := set(weights) - {"params"}:
            raise _misfit("net", net, f"it keeps {others.pop()}, and only params are trained")
        apply, width = functools.partial(net.apply, weights), tried("hidden", lambda: net.hidden)
        whole = tried("__call__ with a key", lambda: apply(source, output, key))
        memory = tried("encode", lambda: apply(source, method="encode"))
        expect("the memory", lambda: {x.shape[:1] for x in jax.tree.leaves(memory)}, {(count,)})
        force = functools.partial(apply, memory, output, method="teacher_force")
        tried("teacher_force with a key", lambda: force(key=key))
        forced = tried("teacher_force", force)

        def steps(memory: PyTree, read: Array) -> Trace:
            def step(carry: Carry, token: Array) -> tuple[Carry, Trace]:
                carry, logits = apply(memory, carry, token, method="step")
                return carry, Trace(logits, carry.replace(cache=None))

            start = tried("begin", lambda: apply(memory, limit, method="begin"))
            return jax.lax.scan(step, start, read)[1]

        stepped = tried("step", lambda: jax.vmap(steps)(memory, tokens.previous(output)))
        for method, trace in {"__call__": whole, "teacher_force": forced, "step": stepped}.items():
            if not isinstance(trace, Trace) or not isinstance(trace.carries, Carry):
                raise _misfit("net", net, f"{method} must give a Trace whose carries are a Carry")
            for part, array, size in (
                ("logits", trace.logits, net.target_size),
                ("state", trace.carries.state, width),
            ):
                expect(
                    f"{method}'s {part}", functools.partial(np.shape, array), (count, limit, size)
                )
        expect(
            "step's context", lambda: stepped.carries.features.shape, forced.carries.features.shape
        )
        counted = tokens.mask(output)[..., None]
        gap = jnp.abs(stepped.logits - forced.logits) * counted
        return gap.max() / (forced.logits.std() + 1e-6)

    # It leaves room for a model that rounds to 16 bits.
    if not jax.jit(difference)(_SOURCE, _OUTPUT) < 0.1:
        raise _misfit("net", net, "step and teacher_force give other logits for the same tokens")


def attempt(name: str, net: Any, what: str, call: Callable[[], Any]) -> Any:
    """The result of a `call` into a user's network, or a refusal that says `what` failed."""
    try:
        return call()
    except UsageError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise _misfit(name, net, f"{what} raised {type(error).__name__}: {cause:.200}") from error


def _misfit(name: str, net: Any, cause: str) -> UsageError:
    return UsageError(f"{name}={type(net).__name__} does not fit jd.SequenceModel: {cause}")
