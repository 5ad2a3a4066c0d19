"""An actor-critic algorithm for sequence prediction (Bahdanau et al. 2017, algorithms 1 and 2)."""

from typing import ClassVar

import jax

from jaxdial.core import Array
from jaxdial.learners.descent import Weights
from jaxdial.learners.fine_tuning import Episodes, FineTuner
from jaxdial.nets.rnn import Trace
from jaxdial.ops import choice
from jaxdial.ops.losses import policy_gradient_loss
from jaxdial.settings import setting


def actor_loss(logits: Array, values: Array, live: Array) -> Array:
    """-sum_t sum_b p(b | y_<t) Q(b; y_<t) over the `live` steps, as a mean over the batch."""
    return -((jax.nn.softmax(logits) * values).sum(-1) * live).sum() / len(live)


class ActorCritic(FineTuner):
    """Each update samples outputs from the delayed actor, moves the critic towards TD targets
    from the target critic, and moves the actor towards the tokens that the critic values.
    """

    delay_rate: float = setting(0.05, "delayed actor's step per update; 1 copies", low=0, high=1)
    all_actions: bool = setting(True, "weigh every token, not just the sampled one", static=True)

    method: ClassVar[str] = "actor-critic"

    def objective(
        self, weights: Weights, slow: Weights, episodes: Episodes, actor: Trace
    ) -> tuple[Array, Array]:
        sample = episodes.sample
        values, critic_loss = self.criticise(weights, slow, episodes, actor)
        if not self.all_actions:
            # The same sum estimated from one token, with the step's mean value as its baseline.
            chances = jax.lax.stop_gradient(jax.nn.softmax(actor.logits))
            advantages = choice.taken(values, sample.tokens) - (chances * values).sum(-1)
            loss = policy_gradient_loss(actor.logits, sample.tokens, sample.live, advantages)
            return loss, critic_loss
        return actor_loss(actor.logits, values, sample.live), critic_loss

    @property
    def slow_rates(self) -> dict[str, float]:
        return super().slow_rates | ({} if self.frozen else {"actor": self.delay_rate})
