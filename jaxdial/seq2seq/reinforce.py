"""REINFORCE (Williams 1992) for sequences, with the baselines of Bahdanau et al. (2017)."""

from typing import ClassVar

import jax

from jaxdial.core import Array
from jaxdial.negotiation.reinforce import NegotiationReinforce
from jaxdial.seq2seq.actor_critic import Episodes, FineTuner
from jaxdial.seq2seq.model import TokenValues, Trace
from jaxdial.settings import setting
from jaxdial.text.tokens import policy_gradient_loss
from jaxdial.text.trainer import Weights


class Reinforce(FineTuner):
    """Each sampled token is weighted by the rewards from it on, less a baseline.

    The `linear` baseline is read from the actor's state. The `critic` one is sum_b p(b) Q(b).
    """

    baseline: str = setting(
        "critic", "what is taken off each return", choices=("critic", "linear"), static=True
    )

    method: ClassVar[str] = "reinforce"
    negotiating: ClassVar[type] = NegotiationReinforce

    def objective(
        self, weights: Weights, slow: Weights, episodes: Episodes, actor: Trace
    ) -> tuple[Array, Array]:
        output, live = episodes.sample.tokens, episodes.sample.live
        returns = jax.lax.cumsum(episodes.rewards, axis=1, reverse=True)
        if self.baseline == "critic":
            values, baseline_loss = self.criticise(weights, slow, episodes, actor)
            baseline = (jax.nn.softmax(actor.logits) * values).sum(-1)
        else:
            line = weights["baseline"]
            baseline = (
                jax.lax.stop_gradient(actor.carries.state) @ line["slope"] + line["intercept"]
            )
            baseline_loss = ((returns - baseline) ** 2 * live).sum() / len(live)
        return policy_gradient_loss(actor.logits, output, live, returns - baseline), baseline_loss

    @property
    def critic_net(self) -> TokenValues | None:
        return super().critic_net if self.baseline == "critic" else None
