"""The critic of Bahdanau et al. (2017), which `ActorCritic` and `Reinforce` share."""

import functools

import jax
import jax.numpy as jnp
from flax import struct

from jaxdial.core import Array
from jaxdial.nets.critic import TokenValues
from jaxdial.nets.rnn import AttentionRNN
from jaxdial.ops import choice, returns
from jaxdial.settings import Configurable, setting


class Critic(Configurable):
    """How Q(b; output so far, reference) is modelled and learned."""

    net: AttentionRNN = struct.field(
        pytree_node=False, default=AttentionRNN(32, 32, 64, attention="dot")
    )
    sees_actor: bool = setting(True, "read the actor's states too", static=True)
    pointer: bool = setting(True, "value tokens by their place in the reference", static=True)
    learning_rate: float = setting(3e-3, "its step size beside the actor's", low=0)
    pretraining_rate: float = setting(5e-3, "and while the actor is frozen", low=0)
    target_rate: float = setting(0.05, "target critic's step per update; 1 copies", low=0, high=1)
    penalty: float = setting(1e-3, "weight of the variance penalty", low=0)
    n_step: int = setting(1, "tokens that a target spans", low=1, high=100, static=True)

    def network(self, actor: AttentionRNN) -> TokenValues:
        extra = actor.hidden if self.sees_actor else 0
        rnn = self.net.clone(target_size=actor.target_size, extra_size=extra)
        return TokenValues(rnn, self.sees_actor, self.pointer)

    def targets(self, rewards: Array, live: Array, logits: Array, values: Array) -> Array:
        """q_t = r_t + sum_b p'(b | y_1..t) Q'(b; y_1..t), with nothing after the last step.

        `logits` and `values` [B, T, V] come from the delayed actor and the target critic.
        """
        after = functools.partial(jnp.pad, pad_width=((0, 0), (0, 1)))
        next_value = after((jax.nn.softmax(logits) * values).sum(-1)[:, 1:])
        spans = functools.partial(returns.n_step, n=self.n_step)
        total, discount, last = jax.vmap(spans)(rewards, after(live[:, 1:]) * 1.0, live)
        return total + discount * jnp.take_along_axis(next_value, last, 1)

    def loss(self, values: Array, output: Array, live: Array, targets: Array) -> Array:
        """sum_t (Q(y_t) - q_t)^2 + penalty * sum_b (Q(b) - mean Q)^2, as a mean over the batch."""
        error = choice.taken(values, output) - jax.lax.stop_gradient(targets)
        spread = jnp.square(values - values.mean(-1, keepdims=True)).sum(-1)
        return ((error**2 + self.penalty * spread) * live).sum() / len(output)
