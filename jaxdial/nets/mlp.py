"""The multi-layer perceptron."""

from collections.abc import Callable
from typing import Any, Self

import jax.numpy as jnp
from flax import linen as nn

from jaxdial.agents import networks
from jaxdial.core import Array, Env, PyTree
from jaxdial.settings import documented, fixed, setting

HIDDEN_INIT = nn.initializers.glorot_uniform()
# A tenth of Glorot's range, so that early values are near zero.
OUTPUT_INIT = nn.initializers.variance_scaling(0.01, "fan_avg", "uniform")
GRU_SIZE = "units of a GRU that remembers earlier turns; 0 for none"

OWN_ACTIONS = "also read which actions it has taken in this dialogue"


def remembered(x: Array, memory: Array, name: str) -> tuple[Array, Array]:
    """The features `x` with a GRU's next memory after them, and that memory."""
    cell = nn.GRUCell(memory.shape[-1], recurrent_kernel_init=HIDDEN_INIT, name=name)
    memory, _ = cell(memory, x)
    return jnp.concatenate([x, memory], -1), memory


@documented
class MLP(nn.Module):
    """A multi-layer perceptron, with one output per action, on the flattened observation.

    With `dueling`, the output is V + A - mean(A) (Wang et al. 2016, equation 9); the two heads
    share every hidden layer. With a `gru_size` it is recurrent: a GRU reads the last hidden layer,
    and the outputs read both.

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
    gru_size: int = setting(0, GRU_SIZE, low=0, static=True, formerly=0)
    dropout: float = setting(
        0.0, "share of hidden units left out in the loss", low=0, high=1, static=True, formerly=0.0
    )
    own_actions: bool = setting(False, OWN_ACTIONS, static=True, formerly=False)
    outputs: int = fixed(default=0, static=True)

    def for_env(self, env: Env) -> Self:
        """This network with an output for each action of `env`."""
        return self.clone(outputs=len(env.action_names))

    @nn.nowrap
    def encode(self, obs: PyTree) -> Array:
        """`obs` as one row, which a replay gathers faster than it does many short parts."""
        return networks.flat(obs)

    @property
    def initial_memory(self) -> Callable[[PyTree], Array] | None:
        """What gives the GRU's first state, if there is one."""
        return (lambda obs: jnp.zeros(self.gru_size, jnp.float32)) if self.gru_size else None

    @nn.compact
    def __call__(self, obs: PyTree, memory: Any = None) -> Any:
        """The outputs [A] for one `obs`, encoded or not. If recurrent, also the next `memory`."""
        x = self.encode(obs).astype(jnp.float32)
        inner, last = HIDDEN_INIT, OUTPUT_INIT
        if self.init_deviation:
            inner = last = nn.initializers.truncated_normal(self.init_deviation)
        for size in self.hidden:
            x = nn.relu(nn.Dense(size, kernel_init=inner)(x))
            if self.dropout:
                x = nn.Dropout(self.dropout)(x, deterministic=not self.has_rng("dropout"))
        if self.gru_size:
            x, memory = remembered(x, memory, "gru")
        bias = nn.initializers.constant(self.output_bias)
        x = nn.Dense(self.outputs + self.dueling, kernel_init=last, bias_init=bias)(x)
        outputs = x[-1] + x[:-1] - x[:-1].mean() if self.dueling else x
        return (outputs, memory) if self.gru_size else outputs
