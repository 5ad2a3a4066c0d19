"""Both of a negotiator's models by maximum likelihood (Lewis et al. 2017).

The other learners start from it, and mix its loss into their own.
"""

from collections.abc import Mapping
from typing import Any, ClassVar, Self, TypeVar

import jax
import jax.numpy as jnp

from jaxdial.core import Array, Key, Metrics, PyTree, Stage
from jaxdial.learners import optimizers
from jaxdial.negotiation import evaluation
from jaxdial.negotiation.corpus import DEAL, UNSETTLED, DialogueBatch
from jaxdial.negotiation.learner import NegotiationLearner
from jaxdial.negotiation.policy import Negotiator
from jaxdial.ops import choice
from jaxdial.settings import fixed, override, same_setting, setting
from jaxdial.text.tokens import cross_entropy
from jaxdial.text.trainer import Bucket, State, Trainer, Weights, accepts
from jaxdial.workarounds.modes import in_default_modes

L = TypeVar("L", bound=NegotiationLearner)

# As Lewis et al. train it. Our loss is per dialogue, so their clip is scaled by 56 tokens.
_LEWIS_RECIPE: dict[str, Any] = {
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
_LEWIS_NET = {"net.embedding": 256, "net.hidden": 128, "net.dropout": 0.1}


def losses(
    learner: NegotiationLearner, actor: PyTree, key: Key, batch: DialogueBatch, counted: Array
) -> tuple[Array, Array]:
    """The means over a batch of

    -sum_t log p(word_t | earlier words, goal), over the words that are `counted` [B, T], and
    -log p(choice | dialogue, goal), to which a dialogue that was not settled adds nothing.
    """
    word_key, state_key, order_key = jax.random.split(key, 3)
    generator, selector = learner.actor.models(actor, word_key)
    logits = generator.batch_logits(batch, learner.net.dropout, state_key)
    # Choices are few, and stay true when books, hats and balls trade names.
    renamed = learner.env.corpus.renamed(order_key, batch)
    of_words = cross_entropy(logits, batch.words, counted)
    deals, shares = jax.vmap(selector.log_chances)(
        selector.teacher_force(renamed), renamed.counts, renamed.values
    )
    of_deal = deals[:, 1] + choice.taken(shares, renamed.share).sum(1)
    of_choice = jnp.where(batch.outcome == DEAL, of_deal, deals[:, 0])
    return of_words, -(of_choice * (batch.outcome != UNSETTLED)).mean()


class NegotiationLikelihood(NegotiationLearner):
    """Learns a corpus (Lewis et al. 2017). `Likelihood(env)` builds it for a negotiation.

    Each update is one step on a batch of dialogues of similar length. The policy has the weights
    of the best validation perplexity.
    """

    batch_size: int = same_setting(Trainer, "batch_size")
    optimizer: optimizers.Optimizer = same_setting(Trainer, "optimizer")
    learning_rate: float = same_setting(Trainer, "learning_rate")
    warm_up: int = same_setting(Trainer, "warm_up")
    decay_start: int = same_setting(Trainer, "decay_start")
    decay_horizon: int = same_setting(Trainer, "decay_horizon")
    decay_share: float = same_setting(Trainer, "decay_share", default=0.02)
    clip_norm: float = same_setting(Trainer, "clip_norm")
    weight_decay: float = same_setting(Trainer, "weight_decay")
    average_rate: float = same_setting(Trainer, "average_rate", default=0.01)
    validate_every: int = same_setting(Trainer, "validate_every")
    choice_weight: float = setting(2.0, "weight of the selection model's loss", low=0)
    # Of a recipe that has a length of its own. Like any budget, it does not tell runs apart.
    epochs: int = fixed(default=0, static=True, compare=False)

    unit: ClassVar[str] = "updates"
    units_per_update: ClassVar[int] = 1

    @property
    def default_budget(self) -> int:
        epoch = -(-len(self.env.corpus.train.length) // self.batch_size)
        return self.epochs * epoch or self._tuned()["decay_horizon"]

    def paper(self) -> Self:
        """With the authors' sizes, and 30 epochs of RMSprop."""
        return override(self.replace(**_LEWIS_RECIPE), _LEWIS_NET)

    def accepts(self, weights: PyTree) -> bool:
        return accepts(self._new_weights, weights)

    @in_default_modes
    def init(self, key: Key, weights: Weights | None = None) -> State:
        return self._trainer.init(key, self._new_weights, weights)

    @in_default_modes
    def update(self, key: Key, state: State, step: Array) -> tuple[State, Metrics]:
        trainer = self._trainer
        state, gradient, metrics = trainer.gradient(self.loss, self._batch, key, state, step)
        state = trainer.descend(state, gradient, step)
        return trainer.keep_best(state, self._validation_score, step), metrics

    def loss(self, weights: Weights, key: Key, batch: DialogueBatch) -> tuple[Array, Metrics]:
        """-log p(both sides' words) - choice_weight * log p(choice)."""
        words, choice = losses(self, weights["actor"], key, batch, batch.mask)
        metrics = {"loss": words, "choice_loss": choice, "tokens": batch.length.sum().astype(float)}
        return words + self.choice_weight * choice, metrics

    def policy(self, state: State) -> Negotiator:
        actor = state.policy_weights["actor"]
        return self.negotiator(actor, actor)

    def check(self) -> None:
        super().check()
        self._trainer.check_optimizer(self._tuned())

    @property
    def _trainer(self) -> Trainer:
        return Trainer.of(self, {"actor": self.learning_rate})

    def _new_weights(self, key: Key) -> Weights:
        return {"actor": self.actor.init(key)}

    def _batch(self, key: Key, bucket: Bucket, rows: Array) -> DialogueBatch:
        return self.env.corpus.train[rows].cut(bucket.target_width)

    def _validation_score(self, weights: Weights) -> Array:
        generator, _ = self.actor.models(weights["actor"])
        return -evaluation.perplexity(self.env.on("validation"), generator)[0]

    def _tuned(self) -> Mapping[str, Any]:
        return {
            **super()._tuned(),
            "batch_size": 32,
            "optimizer": "muon",
            "learning_rate": 1e-2,
            "decay_horizon": 600 if self._is_small else 2_500,
            "clip_norm": 50.0,
            "weight_decay": 0.25,
            "validate_every": 200 if self._is_small else 500,
        }


def corpus_loss(
    learner: NegotiationLearner, actor: PyTree, key: Key, size: int, longest: int
) -> Array:
    """The likelihood loss on `size` random training dialogues, cut to `longest` tokens."""
    rows_key, loss_key = jax.random.split(key)
    train = learner.env.corpus.train
    batch = train[jax.random.randint(rows_key, (size,), 0, len(train.length))].cut(longest)
    words, choice = losses(learner, actor, loss_key, batch, batch.mask)
    return words + NegotiationLikelihood.choice_weight * choice


def stage(learner: NegotiationLearner, preset: str, updates: int) -> Stage:
    """The pre-training of another learner."""
    recipe = _LEWIS_RECIPE if preset == "paper" else {"decay_horizon": max(updates, 1)}
    return Stage("likelihood", NegotiationLikelihood(learner.env, learner.net, **recipe), updates)


def with_paper_pretraining(learner: L) -> L:
    updates = NegotiationLikelihood(learner.env).paper().default_budget
    return override(learner, {**_LEWIS_NET, "pretraining": "paper", "pretraining_updates": updates})


def preset_setting() -> str:
    about = "the preset of `likelihood` that pre-training follows"
    return setting("tuned", about, choices=("tuned", "paper"), static=True, formerly="tuned")
