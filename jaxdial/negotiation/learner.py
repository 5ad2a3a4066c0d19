"""What the three learners of negotiations share: their network, their policy and their trials."""

from collections.abc import Mapping
from typing import Any, Self, cast

import jax.numpy as jnp
from flax import struct

from jaxdial.core import Key, Metrics, Policy, PyTree
from jaxdial.errors import UsageError
from jaxdial.negotiation import evaluation
from jaxdial.negotiation.env import NegotiationEnv, require_negotiation
from jaxdial.negotiation.model import NegotiatorRNN
from jaxdial.negotiation.policy import Negotiator
from jaxdial.settings import TUNED, Configurable, fields_of, fixed

_FEW_WORDS = 128  # The scripted corpus has about 60, and Deal or No Deal 460.


class NegotiationLearner(Configurable):
    env: NegotiationEnv
    net: NegotiatorRNN = struct.field(pytree_node=False, default=TUNED)
    # A leaf, so that one program serves the curve and the final evaluation.
    is_final: bool = fixed(default=False, kw_only=True)

    @property
    def actor(self) -> NegotiatorRNN:
        """`net`, sized for the task's vocabulary."""
        return self.net.clone(vocabulary_size=len(self.env.vocabulary))

    def negotiator(self, actor: PyTree, likelihood: PyTree) -> Negotiator:
        """The policy with the weights `actor`, which started from the weights `likelihood`."""
        temperature = cast(float, jnp.float32(Negotiator.temperature))  # Checkpoints hold arrays.
        weights = {"actor": actor, "likelihood": likelihood}
        return Negotiator(weights, self.actor, self.env.vocabulary, temperature)

    def adopt(self, policy: Policy) -> dict[str, PyTree]:
        """The weights of a first `policy`, which must have our vocabulary and our network."""
        if not isinstance(policy, Negotiator):
            raise UsageError(f"start must be a negotiation's run, not a {type(policy).__name__}'s")
        self.env.require_words(policy)
        theirs, ours = (
            {"class": type(net).__name__} | {n: value for n, (_, value) in fields_of(net).items()}
            for net in (policy.net, self.actor)
        )
        for name, value in ours.items():
            if name != "dropout" and theirs.get(name) != value:
                raise UsageError(f"the net of start has {name}={theirs.get(name)}, not {value}")
        return policy.weights

    def trial(self, key: Key, policy: Policy, size: int) -> Metrics:
        """The outcomes of `size` games on the validation scenarios; finally, on `env.split`."""
        return evaluation.trial(self.env.on("validation", unless=self.is_final), policy, key, size)

    def held_out(self) -> Self:
        """The learner whose trials make the final evaluation."""
        return self.replace(is_final=True)

    def score(self, outcomes: Metrics) -> dict[str, float]:
        """The means of a trial's `outcomes`, with their standard errors."""
        return evaluation.summarise(outcomes)

    def check(self) -> None:
        require_negotiation(self.env)
        if not isinstance(self.net, NegotiatorRNN):
            raise UsageError(f"net must be a NegotiatorRNN, not {self.net!r:.60}")
        self.env.check()

    @property
    def _is_small(self) -> bool:
        """Whether the corpus is simple enough for smaller networks, budgets and rounds."""
        require_negotiation(self.env)
        return len(self.env.vocabulary) <= _FEW_WORDS

    def _tuned(self) -> Mapping[str, Any]:
        return {"net": NegotiatorRNN(32, 64, 32, 0.0) if self._is_small else NegotiatorRNN()}
