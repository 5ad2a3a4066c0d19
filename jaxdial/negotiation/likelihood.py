"""What every learner of negotiations shares: its defaults, its losses and its trials."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxdial.core import Array, Key, Metrics, PyTree
from jaxdial.errors import UsageError
from jaxdial.negotiation import evaluation
from jaxdial.negotiation.corpus import DEAL, UNSETTLED, DialogueBatch
from jaxdial.negotiation.env import Negotiation
from jaxdial.negotiation.model import Generator, NegotiatorRNN, Selector
from jaxdial.negotiation.policy import Negotiator
from jaxdial.ops import choice
from jaxdial.settings import TUNED, fields_of, fixed, override, setting
from jaxdial.text import rnn
from jaxdial.text.tokens import cross_entropy
from jaxdial.text.trainer import Bucket, CorpusLearner, State, Weights
from jaxdial.workarounds.jit import in_default_modes

_HUMAN = {
    "net": NegotiatorRNN(),
    "batch_size": 32,
    "optimizer": "muon",
    "learning_rate": 1e-2,
    "clip_norm": 50.0,
    "weight_decay": 0.25,
    "validate_every": 500,
    "budget": 2_500,
}
_SCRIPTED = _HUMAN | {"net": NegotiatorRNN(32, 64, 32, 0.0), "validate_every": 200, "budget": 600}


def tuned(env: Any) -> dict[str, Any]:
    """Settings by name, and the default `budget`, over which the step size falls."""
    if not isinstance(env, Negotiation):
        raise UsageError(f"expected a game such as make('negotiation'), not {env!r:.40}")
    settings: dict[str, Any] = _SCRIPTED if env.task == "negotiation" else _HUMAN
    return settings | {"decay_horizon": settings["budget"]}


def word_logits(
    generator: Generator, views: DialogueBatch, rate: float = 0, key: Key | None = None
) -> Array:
    """[B, T, V], before each token. A `key` turns dropout on."""
    states = rnn.dropped(generator.follow(views), rate, key)
    return generator.logits(states, views.counts[:, None], views.values[:, None], views.is_own)


def choice_loss(selector: Selector, views: DialogueBatch) -> Array:
    """-log p(choice), as a mean over the batch. A dialogue that was not settled adds nothing."""
    deals, shares = jax.vmap(selector.log_chances)(
        selector.follow(views), views.counts, views.values
    )
    of_deal = deals[:, 1] + choice.taken(shares, views.share).sum(1)
    return -(
        jnp.where(views.outcome == DEAL, of_deal, deals[:, 0]) * (views.outcome != UNSETTLED)
    ).mean()


def losses(
    learner: "Negotiating",
    weights: PyTree,
    key: Key,
    views: DialogueBatch,
    counted: Array,
) -> tuple[Array, Array]:
    """Per dialogue: the loss of the words that are `counted` [B, T], and that of the choice."""
    word_key, state_key, order_key = jax.random.split(key, 3)
    models: Any = learner.actor.apply(weights, word_key)
    logits = word_logits(models[0], views, learner.net.dropout, state_key)
    # Choices are few, and stay true when books, hats and balls trade names.
    renamed = learner.env.corpus.renamed(order_key, views)
    return cross_entropy(logits, views.words, counted), choice_loss(models[1], renamed)


class Negotiating:
    env: Negotiation
    net: NegotiatorRNN
    is_final: Any  # a leaf, so that one program serves the curve and the final evaluation

    @property
    def actor(self) -> NegotiatorRNN:
        return self.net.clone(vocabulary_size=len(self.env.vocabulary))

    def negotiator(self, actor: PyTree, likelihood: PyTree) -> Negotiator:
        temperature: Any = jnp.float32(Negotiator.temperature)  # an array, as a checkpoint needs
        weights = {"actor": actor, "likelihood": likelihood}
        return Negotiator(weights, self.actor, self.env.vocabulary, temperature)

    def adopt(self, policy: Any) -> dict[str, PyTree]:
        """The weights of a start, which must number its words as we do and have our network."""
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

    def trial(self, key: Key, policy: Any, size: int) -> Metrics:
        """Games with no search on the validation scenarios; finally, on those of `env.split`."""
        return evaluation.trial(self.env.on("validation", unless=self.is_final), policy, key, size)

    def held_out(self: Any) -> Any:
        return self.replace(is_final=True)

    def score(self, outcomes: Metrics) -> dict[str, float]:
        return evaluation.summarise(outcomes)

    def check_net(self) -> None:
        if not isinstance(self.net, NegotiatorRNN):
            raise UsageError(f"net must be a NegotiatorRNN, not {self.net!r:.60}")


# MERGED: Both of a negotiator's models by maximum likelihood.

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
LEWIS_NET = {"net.embedding": 256, "net.hidden": 128, "net.dropout": 0.1}


class NegotiationLikelihood(Negotiating, CorpusLearner):
    """Each update is one step on a batch of dialogues of similar length."""

    env: Negotiation
    net: NegotiatorRNN = struct.field(pytree_node=False, default=TUNED)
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

    def paper(self) -> Self:
        return override(self.replace(**LEWIS_RECIPE), LEWIS_NET)

    def loss(
        self, weights: Weights, slow: Weights, key: Key, batch: DialogueBatch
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

    def _batch(self, key: Key, bucket: Bucket, rows: Array) -> DialogueBatch:
        return self.env.corpus.train[rows].cut(bucket.target_width)

    def _validate(self, weights: Weights) -> Array:
        models: Any = self.actor.apply(weights["actor"])
        return -evaluation.perplexity(self.env.on("validation"), models[0])[0]
