"""Policy improvement by Bayes-adaptive dialogue planning (Jang, Lee and Kim 2020).

`BADP` plays rounds of planned games, and teaches the negotiator to do as the planner did.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxdial.core import Array, Key, Metrics, Policy, PyTree, Stage
from jaxdial.errors import UsageError
from jaxdial.learners import optimizers
from jaxdial.negotiation import evaluation, likelihood
from jaxdial.negotiation.corpus import DialogueBatch
from jaxdial.negotiation.learner import NegotiationLearner
from jaxdial.negotiation.planner import JANG_PLANNING, Planner, Planning
from jaxdial.negotiation.policy import Negotiator
from jaxdial.planning.search import Search
from jaxdial.settings import TUNED, fixed, override, setting
from jaxdial.workarounds.modes import in_default_modes

# A shortlist wins more, but by haggling that a policy without search cannot copy. This planner
# picks among the policy's own utterances by the policy's own rollouts, as policy iteration does.
_TEACHER = Planning(
    Search(
        simulations=40,
        width=24,
        exploration=3.0,
        least_moves=3,
        root_share=0.55,
        least_replies=4,
        caution=2.0,
        paired=True,
    ),
    proposals=0,
    namings=2,
    wariness=0.05,
)


class State(struct.PyTreeNode):
    weights: dict[str, PyTree]  # "actor", and the frozen "likelihood" model
    played: DialogueBatch  # this round's games


class BADP(NegotiationLearner):
    """Policy improvement by Bayes-adaptive dialogue planning (Jang, Lee and Kim 2020).

    It starts from a likelihood model, and plays rounds of planned games against that model. After
    each round, the negotiator learns to do as the planner did. The policy is that negotiator with
    no search; `planner` adds one again. `env` is a negotiation task, `net` a `NegotiatorRNN` and
    `planning` a `Planning`.

    Example:
        >>> learner = jd.BADP(jd.make("negotiation"), planning=jd.Planning(goals="prior"))
        >>> run = jd.train(learner)  # doctest: +SKIP
    """

    planning: Planning = _TEACHER
    pretraining_updates: int = setting(TUNED, "likelihood updates, unless given a start", low=0)
    pretraining: str = likelihood.preset_setting()
    dialogues_per_update: int = setting(100, "games played at once", low=1, high=2**16, static=True)
    dialogues_per_round: int = setting(
        TUNED,
        "games in a round; a multiple of dialogues_per_update",
        low=1,
        high=10**6,
        static=True,
    )
    fit_updates: int = setting(TUNED, "gradient steps after each round", low=0)
    batch_size: int = setting(32, "planned dialogues in each step", low=1, high=2**16, static=True)
    optimizer: optimizers.Optimizer = optimizers.setting("adam")
    learning_rate: float = setting(2e-3, "the step size, which falls over each fit", low=0)
    clip_norm: float = setting(0.0, "largest norm of a gradient; 0 for any", low=0)
    mixing: float = setting(0.25, "weight of the likelihood loss on the corpus", low=0)
    mixed_dialogues: int = setting(8, "dialogues of the corpus in each step", low=1, static=True)
    longest: int = setting(96, "tokens of a dialogue that are learnt from", low=2, static=True)

    # Like any budget, it does not tell runs apart.
    rounds: int = fixed(default=TUNED, static=True, compare=False)

    unit: ClassVar[str] = "dialogues"

    @property
    def units_per_update(self) -> int:
        """The games of one update."""
        return self.dialogues_per_update

    @property
    def default_budget(self) -> int:
        """The games of as many `rounds` as its recipe has."""
        return self.rounds * self.dialogues_per_round

    @property
    def least_budget(self) -> int:
        """The games of one round, before whose end nothing is learnt."""
        return self.dialogues_per_round

    def paper(self) -> Self:
        """With the authors' planner and rounds, no corpus, and a partner at temperature 1."""
        return likelihood.with_paper_pretraining(self).replace(
            env=self.env.replace(partner_temperature=1.0),
            planning=JANG_PLANNING,
            dialogues_per_round=12_300,
            fit_updates=3_000,
            mixing=0.0,
            rounds=3,
        )

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        """With these `settings` by dotted name. Refuses one that its planner would not use."""
        changed = override(self, settings)
        changed.planning.require_effect(settings)
        return changed

    def stages(self, started: bool) -> Sequence[Stage]:
        """Training by likelihood, unless the run is `started` from given weights."""
        return [
            likelihood.stage(self, self.pretraining, 0 if started else self.pretraining_updates)
        ]

    @in_default_modes
    def init(self, key: Key, weights: PyTree = None) -> State:
        """The state before the first round, with new weights unless `weights` are given."""
        weights = weights or dict.fromkeys(("actor", "likelihood"), self.actor.init(key))
        shapes = jax.eval_shape(self._play, key, self.negotiator(**weights))[0]
        size = self.dialogues_per_round
        played = jax.tree.map(lambda x: jnp.zeros((size, *x.shape[1:]), x.dtype), shapes)
        return State(weights, played)

    @in_default_modes
    def update(self, key: Key, state: State, step: Array) -> tuple[State, Metrics]:
        """Adds planned games to the round. If they complete it, the negotiator is `fit` to it."""
        play_key, fit_key = jax.random.split(key)
        batch, outcomes = self._play(play_key, Planner(self.policy(state), self.planning))
        updates_per_round = self.dialogues_per_round // self.dialogues_per_update
        first = step % updates_per_round * self.dialogues_per_update
        played = jax.tree.map(
            lambda kept, new: jax.lax.dynamic_update_slice_in_dim(kept, new, first, 0),
            state.played,
            batch,
        )
        actor = state.weights["actor"]
        ends_round = (step + 1) % updates_per_round == 0
        actor = jax.lax.cond(ends_round, lambda: self.fit(fit_key, actor, played), lambda: actor)
        metrics = {"planned_score": outcomes["reward"].mean()}
        return State(state.weights | {"actor": actor}, played), metrics

    def fit(self, key: Key, actor: PyTree, played: DialogueBatch) -> PyTree:
        """Policy improvement: the weights `actor` after descent on the `played` games' loss,

        -log p(our words) - log p(our choice) + mixing * (the likelihood loss on the corpus).
        """

        def loss(actor: PyTree, step: Array) -> tuple[Array, Metrics]:
            rows_key, loss_key, mix_key = jax.random.split(jax.random.fold_in(key, step), 3)
            batch = played[jax.random.randint(rows_key, (self.batch_size,), 0, len(played.length))]
            own = batch.is_own & batch.mask
            words, choice = likelihood.losses(self, actor, loss_key, batch, own)
            mixed = likelihood.corpus_loss(self, actor, mix_key, self.mixed_dialogues, self.longest)
            return words + choice + self.mixing * mixed, {}

        def optimizer(step: Array) -> optax.GradientTransformation:
            rate: Any = (
                jnp.minimum((step + 1) / 10, 1 - step / self.fit_updates) * self.learning_rate
            )
            return optimizers.clipped(self.clip_norm, optimizers.build(self.optimizer, rate, 0.0))

        state = optimizer(jnp.int32(0)).init(actor)
        return optimizers.descend(optimizer, loss, self.fit_updates, actor, state)[0]

    def policy(self, state: State) -> Negotiator:
        """The negotiator of a `state`, which speaks with no search."""
        return self.negotiator(**state.weights)

    def check(self) -> None:
        super().check()
        self.planning.check()
        self.planning.require_words(self.env.vocabulary)
        is_changed = self.learning_rate != type(self).learning_rate
        optimizers.check(self.optimizer, ["learning_rate"] * is_changed)
        if self.dialogues_per_round % self.dialogues_per_update:
            raise UsageError(
                f"dialogues_per_round={self.dialogues_per_round} must be a multiple of "
                f"dialogues_per_update={self.dialogues_per_update}"
            )

    def _play(self, key: Key, player: Policy) -> tuple[DialogueBatch, Metrics]:
        keys = jax.random.split(key, self.dialogues_per_update)
        return evaluation.record(self.env.on("train"), player, keys, self.longest)

    def _tuned(self) -> Mapping[str, Any]:
        return {
            **super()._tuned(),
            "pretraining_updates": likelihood.NegotiationLikelihood(self.env).default_budget,
            "dialogues_per_round": 300 if self._is_small else 1_000,
            "rounds": 3 if self._is_small else 12,
            "fit_updates": 100 if self._is_small else 250,
        }
