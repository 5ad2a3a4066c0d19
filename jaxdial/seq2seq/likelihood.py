"""Maximum likelihood by teacher forcing."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from jaxdial.core import Array, Key, Metrics
from jaxdial.negotiation.likelihood import NegotiationLikelihood
from jaxdial.seq2seq.corpus import Pairs
from jaxdial.seq2seq.learner import SequenceLearner
from jaxdial.settings import TUNED, setting
from jaxdial.text import tokens
from jaxdial.text.tokens import cross_entropy
from jaxdial.text.trainer import Weights

_CHUNK = 64  # validation pairs at a time, since their logits are large


class Likelihood(SequenceLearner):
    """Each update is one step on a batch of pairs of similar length."""

    keep_best: str = setting(
        TUNED, "what validation goes by", choices=("likelihood", "reward"), static=True
    )

    method: ClassVar[str] = "likelihood"
    negotiating: ClassVar[type] = NegotiationLikelihood

    def loss(
        self, weights: Weights, slow: Weights, key: Key, batch: Pairs
    ) -> tuple[Array, Metrics]:
        trace: Any = self.actor.apply(weights["actor"], batch.source, batch.target, key)
        live = tokens.mask(batch.target)
        loss = cross_entropy(trace.logits, batch.target, live, self.smoothing)
        return loss, {"loss": loss, "tokens": live.sum().astype(float)}

    def merit(self, weights: Weights, pairs: Pairs) -> Array:
        if self.keep_best == "reward":
            return super().merit(weights, pairs)

        def log_likelihood(rows: Array) -> Array:
            chunk = pairs[rows % len(pairs.source)]
            trace: Any = self.actor.apply(weights["actor"], chunk.source, chunk.target)
            live = tokens.mask(chunk.target) & (rows < len(pairs.source))[:, None]
            return -cross_entropy(trace.logits, chunk.target, live)

        chunks = -(-len(pairs.source) // _CHUNK)
        return jax.lax.map(log_likelihood, jnp.arange(chunks * _CHUNK).reshape(chunks, -1)).mean()
