"""Both of a negotiator's models by maximum likelihood."""

from typing import Any

from flax import struct

from jaxdial.agents.negotiation import scoring
from jaxdial.core import Array, Key, Metrics
from jaxdial.data.bargains import Views
from jaxdial.data.buckets import Bucket
from jaxdial.envs.negotiation.env import Negotiation
from jaxdial.learners.descent import CorpusLearner, State, Weights
from jaxdial.learners.negotiation.negotiating import Negotiating, losses, tuned
from jaxdial.nets.negotiator import NegotiatorRNN
from jaxdial.ops.modes import in_default_modes
from jaxdial.settings import fixed, setting

# As Lewis et al. (2017) train it. Our loss is per dialogue, so their clip is scaled by 56 tokens.
LEWIS_RECIPE: dict[str, Any] = {
    "batch_size": 16,
    "optimizer": "rmsprop",
    "learning_rate": 1e-3,
    "warm_up": 0,
    "decay_share": 1.0,
    "clip_norm": 28.0,
    "weight_decay": 0.0,
    "average_rate": 1.0,
    "epochs": 30,
}


class NegotiationLikelihood(Negotiating, CorpusLearner):
    """Each update is one step on a batch of dialogues of similar length."""

    env: Negotiation
    net: NegotiatorRNN = struct.field(pytree_node=False, default=None)
    decay_share: float = setting(0.02, "of the step size that is left after that", low=0, high=1)
    average_rate: float = setting(
        0.01, "least step per update of the policy's mean weights; 1 copies", low=0, high=1
    )
    choice_weight: float = setting(2.0, "of the selection model's loss", low=0)
    is_final: bool = fixed(default=False)
    # Of a recipe that has a length of its own. Like any budget, it does not tell runs apart.
    epochs: int = fixed(default=0, static=True, compare=False)

    init = in_default_modes(CorpusLearner.init)
    update = in_default_modes(CorpusLearner.update)

    @property
    def default_budget(self) -> int:
        epoch = -(-len(self.env.corpus.train.length) // self.batch_size)
        return self.epochs * epoch or super().default_budget

    def loss(
        self, weights: Weights, slow: Weights, key: Key, batch: Views
    ) -> tuple[Array, Metrics]:
        words, choice = losses(self, weights["actor"], key, batch, batch.live)
        metrics = {"loss": words, "choice_loss": choice, "tokens": batch.length.sum().astype(float)}
        return words + self.choice_weight * choice, metrics

    def first_weights(self, key: Key) -> Weights:
        return {"actor": self.actor.init(key)}

    def policy(self, state: State) -> Any:
        actor = self._kept(state)["actor"]
        return self.negotiator(actor, actor)

    def check(self) -> None:
        self.check_net()
        super().check()

    def _tuned(self) -> dict[str, Any]:
        return tuned(self.env)

    def _batch(self, key: Key, bucket: Bucket, rows: Array) -> Views:
        return self.env.corpus.train[rows].cut(bucket.target_width)

    def _validate(self, weights: Weights) -> Array:
        models: Any = self.actor.apply(weights["actor"])
        return -scoring.perplexity(self.env.on("validation"), models[0])[0]
