"""The multi-layer perceptron."""

from typing import Self

import jax
import jax.numpy as jnp
from flax import linen as nn

from jaxdial.core import Array, Env, PyTree
from jaxdial.settings import documented, fixed, setting

HIDDEN_INIT = nn.initializers.glorot_uniform()
# A tenth of Glorot's range, so that early values are near zero.
OUTPUT_INIT = nn.initializers.variance_scaling(0.01, "fan_avg", "uniform")


@documented
class MLP(nn.Module):
    """A multi-layer perceptron, with one output per action, on the flattened observation.

    With `dueling`, the output is V + A - mean(A) (Wang et al. 2016, equation 9); the two heads
    share every hidden layer.

    Example:
        >>> learner = jd.DQN(jd.make("zodiac"), net=jd.MLP(hidden=(64, 64), dueling=True))
    """

    hidden: tuple[int, ...] = setting((256,), "hidden layer sizes", low=1, static=True)
    dueling: bool = setting(False, "separate value and advantage heads", static=True)
    init_deviation: float = setting(
        0.0, "deviation of truncated normal first weights; 0 for Glorot's", low=0, static=True
    )
    output_bias: float = setting(
        0.0, "first bias of the outputs; below 0, few bits are set", static=True, formerly=0.0
    )
    outputs: int = fixed(default=0, static=True)

    def for_env(self, env: Env) -> Self:
        """This network with an output for each action of `env`."""
        return self.clone(outputs=len(env.action_names))

    @nn.nowrap
    def encode(self, obs: PyTree) -> Array:
        """`obs` as one row, which a replay gathers faster than it does many short parts."""
        parts = [jnp.ravel(part) for part in jax.tree.leaves(obs)]
        return jnp.concatenate(parts, dtype=jnp.float32) if len(parts) > 1 else parts[0]

    @nn.compact
    def __call__(self, obs: PyTree) -> Array:
        """The outputs [A] for one observation `obs`, encoded or not."""
        x = self.encode(obs).astype(jnp.float32)
        inner, last = HIDDEN_INIT, OUTPUT_INIT
        if self.init_deviation:
            inner = last = nn.initializers.truncated_normal(self.init_deviation)
        for size in self.hidden:
            x = nn.relu(nn.Dense(size, kernel_init=inner)(x))
        bias = nn.initializers.constant(self.output_bias)
        x = nn.Dense(self.outputs + self.dueling, kernel_init=last, bias_init=bias)(x)
        return x[-1] + x[:-1] - x[:-1].mean() if self.dueling else x
