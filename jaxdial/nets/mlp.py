"""Dense layers as the policy networks initialise them."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
from flax import linen as nn

from jaxdial.core import Array, Env, Key, PyTree
from jaxdial.settings import fixed, setting

HIDDEN_INIT = nn.initializers.glorot_uniform()
# A tenth of Glorot's range, so that early values are near zero.
OUTPUT_INIT = nn.initializers.variance_scaling(0.01, "fan_avg", "uniform")


@dataclasses.dataclass(frozen=True)
class Layers:
    init_range: float  # of uniform first weights; 0 for the two above

    def hidden(self, size: int, name: str, use_bias: bool = True) -> nn.Module:
        init = self._uniform if self.init_range else HIDDEN_INIT
        return nn.Dense(size, use_bias, kernel_init=init, name=name)

    def output(self, size: int, name: str, each_row: bool = False) -> nn.Module:
        """With `each_row`, every row of the input has a layer of its own."""
        init = self._uniform if self.init_range else OUTPUT_INIT
        apart = nn.vmap(nn.Dense, variable_axes={"params": 0}, split_rngs={"params": True})
        return (apart if each_row else nn.Dense)(size, kernel_init=init, name=name)

    def _uniform(self, key: Key, shape: tuple[int, ...], dtype: type) -> Array:
        return jax.random.uniform(key, shape, dtype, -self.init_range, self.init_range)


# MERGED: The multi-layer perceptron.


class MLP(nn.Module):
    """One number per action from a flattened observation.

    With `dueling`, the output is V + A - mean(A) (Wang et al. 2016, equation 9); the two heads
    share every hidden layer.
    """

    hidden: tuple[int, ...] = setting((256,), "hidden layer sizes", low=1, static=True)
    dueling: bool = setting(False, "separate value and advantage heads", static=True)
    init_deviation: float = setting(
        0.0, "of truncated normal first weights; 0 for Glorot's", low=0, static=True
    )
    outputs: int = fixed(default=0, static=True)

    def for_env(self, env: Env) -> Self:
        return self.clone(outputs=len(env.action_names))

    @nn.nowrap
    def encode(self, obs: PyTree) -> Array:
        """One row, which a replay gathers faster than it does many short parts."""
        parts = [jnp.ravel(part) for part in jax.tree.leaves(obs)]
        return jnp.concatenate(parts, dtype=jnp.float32) if len(parts) > 1 else parts[0]

    @nn.compact
    def __call__(self, obs: PyTree) -> Array:
        x = self.encode(obs).astype(jnp.float32)
        inner, last = HIDDEN_INIT, OUTPUT_INIT
        if self.init_deviation:
            inner = last = nn.initializers.truncated_normal(self.init_deviation)
        for size in self.hidden:
            x = nn.relu(nn.Dense(size, kernel_init=inner)(x))
        x = nn.Dense(self.outputs + self.dueling, kernel_init=last)(x)
        return x[-1] + x[:-1] - x[:-1].mean() if self.dueling else x
