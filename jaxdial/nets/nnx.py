"""A Flax NNX module as a dialogue learner's network."""

import functools
from collections.abc import Callable
from typing import Any, Self

import jax.numpy as jnp
from flax import linen as nn

from jaxdial.agents import networks
from jaxdial.core import Array, Env, NetworkDefaults, PyTree, with_defaults
from jaxdial.errors import UsageError
from jaxdial.settings import fixed
from jaxdial.workarounds import random

_FIX = "give jd.NNX a class or function of (inputs, outputs, rngs) that builds an nnx.Module"


class NNX(nn.Module):
    """A Flax NNX module as a network. It gets the observation as a flat vector.

    Each seed builds a module of its own, and learns its `nnx.Param`s. The module is in its `train`
    mode within a loss, and otherwise in its `eval` mode. If its class has `initial_memory(obs)`,
    it is recurrent, and is called as `module(obs, memory)` to give `(outputs, memory)`.

    Args:
        build: a class or a function that is called as `build(inputs, outputs, rngs=rngs)`, with the
            sizes of the observation and of the task's actions. `functools.partial` binds others.

    Example:
        >>> from flax import nnx
        >>> learner = jd.DQN(jd.make("zodiac"), net=jd.NNX(nnx.Linear))
    """

    build: Callable[..., Any]
    outputs: int = fixed(default=0, static=True)

    def for_env(self, env: Env) -> Self:
        """This network with an output for each action of `env`."""
        return self.clone(outputs=len(env.action_names))

    @nn.nowrap
    def encode(self, obs: PyTree) -> Array:
        """`obs` as one row."""
        return networks.flat(obs)

    @property
    def own_actions(self) -> bool:
        """Whether the module's class asks for the policy's own actions."""
        kind = self.build.func if isinstance(self.build, functools.partial) else self.build
        return with_defaults(kind, NetworkDefaults).own_actions

    @property
    def initial_memory(self) -> Callable[[PyTree], PyTree] | None:
        """That of the module, if its class has one."""
        kind = self.build.func if isinstance(self.build, functools.partial) else self.build
        if with_defaults(kind, NetworkDefaults).initial_memory is None:
            return None
        return lambda obs: self._module(x := self.encode(obs), 0).initial_memory(x)

    @nn.compact
    def __call__(self, obs: PyTree, *memory: PyTree) -> PyTree:
        """The module's outputs [A] for `obs`, with the next `memory` if it has one."""
        from flax import nnx

        x = self.encode(obs).astype(jnp.float32)
        # Its other arrays must be the same at every call. The compiler drops the unused weights.
        module = self._module(x, 0)
        first = self._module(x, self.make_rng("params")) if self.is_initializing() else module
        pairs = zip(nnx.iter_graph(module), nnx.iter_graph(first), strict=True)
        for (path, part), (_, drawn) in list(pairs):
            if isinstance(part, nnx.BatchStat):
                raise UsageError("a network sees one observation at a time; use nnx.LayerNorm")
            if isinstance(part, nnx.Param):
                name, value = ".".join(map(str, path)), drawn.get_value()
                part.set_value(self.param(name, lambda _, value=value: value))
            elif isinstance(part, nnx.RngKey) and self.has_rng("noise"):
                part.set_value(self.make_rng("noise"))
        module.train() if self.has_rng("noise") else module.eval()
        return module(x, *memory)

    @nn.nowrap
    def _module(self, x: Array, key: Array | int) -> Any:
        from flax import nnx

        rngs = nnx.Rngs(random.key_from(key) if isinstance(key, int) else key)
        if isinstance(self.build, nnx.Module):
            raise UsageError(f"a module that is built has the same weights for all seeds; {_FIX}")
        try:
            module = self.build(len(x), self.outputs, rngs=rngs)
        except TypeError as error:
            raise UsageError(f"{str(error).splitlines()[0]}; {_FIX}") from error
        if not isinstance(module, nnx.Module):
            raise UsageError(f"this builds a {type(module).__name__}; {_FIX}")
        return module
