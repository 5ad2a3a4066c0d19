"""What the learners that negotiate share: they start from likelihood, and play against it."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import jax
import optax
from flax import struct

from jaxdial.core import Array, Key, Metrics, Policy, PyTree, Stage
from jaxdial.learners import optimizers
from jaxdial.negotiation import analysis
from jaxdial.negotiation.corpus import DialogueBatch
from jaxdial.negotiation.env import Negotiation
from jaxdial.negotiation.likelihood import (
    LEWIS_NET,
    LEWIS_RECIPE,
    Negotiating,
    NegotiationLikelihood,
    losses,
    tuned,
)
from jaxdial.negotiation.model import NegotiatorRNN
from jaxdial.settings import TUNED, Configurable, fixed, override, setting


class SelfPlay(Negotiating, Configurable):
    env: Negotiation
    net: NegotiatorRNN = struct.field(pytree_node=False, default=TUNED)
    pretraining_updates: int = setting(TUNED, "by likelihood, unless there is a start", low=0)
    dialogues_per_update: int = setting(32, "played at once", low=1, high=2**16, static=True)
    optimizer: optimizers.Optimizer = optimizers.setting("adam")
    learning_rate: float = setting(1e-3, "the step size", low=0)
    clip_norm: float = setting(0.0, "longest gradient; 0 for any", low=0)
    mixing: float = setting(0.25, "weight of the likelihood loss on the corpus", low=0)
    mixed_dialogues: int = setting(8, "from the corpus, in each step", low=1, static=True)
    longest: int = setting(96, "tokens of a dialogue that are learnt from", low=2, static=True)
    is_final: bool = fixed(default=False)
    pretraining: str = setting(
        "tuned",
        "the preset of `likelihood` that pre-training follows",
        choices=("tuned", "paper"),
        static=True,
        formerly="tuned",
    )

    unit: ClassVar[str] = "dialogues"

    @property
    def units_per_update(self) -> int:
        return self.dialogues_per_update

    def paper(self) -> Self:
        updates = NegotiationLikelihood(self.env, **LEWIS_RECIPE).default_budget
        return override(self, {**LEWIS_NET, "pretraining": "paper", "pretraining_updates": updates})

    def stages(self, started: bool) -> Sequence[Stage]:
        updates = 0 if started else self.pretraining_updates
        recipe = LEWIS_RECIPE if self.pretraining == "paper" else {"decay_horizon": max(updates, 1)}
        return [Stage("likelihood", NegotiationLikelihood(self.env, self.net, **recipe), updates)]

    def check(self) -> None:
        self.check_net()
        self.env.check()
        is_changed = self.learning_rate != type(self).learning_rate
        optimizers.check(self.optimizer, ["learning_rate"] * is_changed)

    def first_weights(self, key: Key, given: PyTree) -> dict[str, PyTree]:
        return given or dict.fromkeys(("actor", "likelihood"), self.actor.init(key))

    def policy(self, state: Any) -> Any:
        return self.negotiator(**state.weights)

    def play(self, key: Key, policy: Policy) -> tuple[DialogueBatch, Metrics]:
        """Our views of games on the training scenarios, and their outcomes."""
        keys = jax.random.split(key, self.dialogues_per_update)
        return analysis.played(self.env.on("train"), policy, keys, self.longest)

    def corpus_loss(self, actor: PyTree, key: Key) -> Array:
        rows_key, loss_key = jax.random.split(key)
        train = self.env.corpus.train
        rows = jax.random.randint(rows_key, (self.mixed_dialogues,), 0, len(train.length))
        views = train[rows].cut(self.longest)
        words, choice = losses(self, actor, loss_key, views, views.live)
        return self.mixing * (words + NegotiationLikelihood.choice_weight * choice)

    def transformation(self, share: Any = 1.0) -> optax.GradientTransformation:
        rate = share * self.learning_rate
        return optimizers.clipped(self.clip_norm, optimizers.build(self.optimizer, rate, 0.0))

    def _tuned(self) -> dict[str, Any]:
        first = tuned(self.env)
        return {"net": first["net"], "pretraining_updates": first["budget"]}
