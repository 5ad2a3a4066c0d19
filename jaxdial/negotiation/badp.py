"""Bayes-adaptive dialogue planning (Jang, Lee and Kim 2020).

The partner's goal g, its values of the three items, is hidden. From top to bottom:

1. `NegotiationGame` is the game that a search imagines, with whole utterances as its moves.
2. `Planner` keeps the posterior over g, and plans each utterance with `planning.search.Search`.
3. `BADP` plays rounds of planned games, and teaches the negotiator to do as the planner did.

The rollouts of Lewis et al. (2017) are the same planner, with `Rollouts` in a `SelfRolloutGame`.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxdial.core import Array, Key, Metrics, Policy, PyTree, Stage, TimeStep
from jaxdial.errors import UsageError, unknown
from jaxdial.learners import optimizers
from jaxdial.negotiation import evaluation, likelihood, rules
from jaxdial.negotiation.corpus import SELECTION, DialogueBatch
from jaxdial.negotiation.learner import NegotiationLearner
from jaxdial.negotiation.policy import (
    EncoderState,
    Negotiator,
    Speaker,
    action,
    ends_turn,
    sample_word,
    sayable,
)
from jaxdial.planning.game import OURS, OVER, THEIRS, posterior
from jaxdial.planning.rollouts import Rollouts
from jaxdial.planning.search import Search
from jaxdial.settings import TUNED, Configurable, fixed, override, setting, validated
from jaxdial.text.vocabulary import Vocabulary
from jaxdial.workarounds import loops
from jaxdial.workarounds.modes import in_default_modes
from jaxdial.workarounds.random import CounterRNG


class History(struct.PyTreeNode):
    """The dialogue so far, as we have encoded it and as our model of the partner has."""

    ours: EncoderState
    theirs: EncoderState
    counts: Array  # [3]
    values: Array  # [3], our own
    is_ours: Array  # the next turn
    turns_left: Array


class _Simulation(struct.PyTreeNode):
    history: History
    words: Array  # [U], of the first utterance
    place: Array  # in the present one
    said: Array  # tokens so far
    last_turn: Array  # it stops with this many left


class NegotiationGame(struct.PyTreeNode):
    """A `Game` whose goal g is row g of `rules.goals`. Both sides choose by their selectors."""

    speaker: Speaker
    partner: Speaker
    boldness: Array | float  # the temperature of our moves in the tree, as against in rollouts
    goodwill: Array | float  # what a point of the partner's is worth to us
    width: int = struct.field(pytree_node=False)  # of an utterance

    def turn(self, state: History) -> Array:
        return jnp.where(state.turns_left <= 0, OVER, jnp.where(state.is_ours, OURS, THEIRS))

    def step(self, key: Key, state: History, goal: Array) -> tuple[History, Array]:
        bold = self.replace(speaker=self.speaker.replace(temperature=self.boldness))
        end = bold._simulate(key, state, goal, jnp.maximum(state.turns_left - 1, 0))
        return end.history, end.words

    def rollout(self, key: Key, state: History, goal: Array) -> Array:
        return self.payoff(self._simulate(key, state, goal, jnp.int32(0)).history, goal)

    def log_likelihood(self, state: History, move: Array, length: Array | None = None) -> Array:
        """log p(utterance | history, g) under our model of the partner, for every goal [G]."""
        length = rules.spoken_length(move) if length is None else length
        goals = rules.goals(state.counts)
        return self.partner.log_likelihood(state.theirs.state, state.counts, goals, move, length)

    def payoff(self, state: History, goal: Array) -> Array:
        """Our points, plus `goodwill` times the partner's. Both are zero if the choices clash."""
        values = jnp.stack([state.values, rules.goals(state.counts)[goal]])
        ours = self.speaker.choose(state.ours, state.counts, values[0])[0]
        theirs = self.partner.choose(state.theirs, state.counts, values[1])[0]
        points = rules.scores(state.counts, values, jnp.stack([ours, theirs]))[1]
        return points[0] + self.goodwill * points[1]

    def _logits(self, state: History, partner_values: Array) -> Array:
        ours = self.speaker.logits(state.ours.state, state.counts, state.values)
        theirs = self.partner.logits(state.theirs.state, state.counts, partner_values)
        return jnp.where(state.is_ours, ours, theirs)

    def _read(self, state: History, word: Array) -> History:
        return state.replace(
            ours=self.speaker.read(state.ours, word, state.is_ours),
            theirs=self.partner.read(state.theirs, word, ~state.is_ours),
        )

    def _simulate(self, key: Key, state: History, goal: Array, last_turn: Array) -> _Simulation:
        """Word by word, across turns, so that no dialogue of a batch waits for another's turn."""

        def say_word(constants: tuple[Self, Array, PyTree], now: _Simulation) -> _Simulation:
            (game, partner_values, seed), state = constants, now.history
            logits = sayable(game._logits(state, partner_values), now.place, game.width)
            word = sample_word(seed, now.said, logits)
            ends = ends_turn(word)
            left = jnp.where(word == SELECTION, 0, state.turns_left - ends)
            return now.replace(
                history=game._read(state, word).replace(
                    is_ours=state.is_ours ^ ends, turns_left=left
                ),
                words=jnp.where(jnp.arange(game.width) == now.said, word, now.words),
                place=jnp.where(ends, 0, now.place + 1),
                said=now.said + 1,
            )

        constants = self, rules.goals(state.counts)[goal], CounterRNG.of(key).seed
        zero = jnp.int32(0)
        start = _Simulation(state, jnp.zeros(self.width, jnp.int32), zero, zero, last_turn)
        return loops.ragged_while_loop(
            lambda now: now.history.turns_left > now.last_turn, say_word, constants, start
        )


class SelfRolloutGame(NegotiationGame):
    """As Lewis et al. (2017) plan: our own model, with our own goal, voices both sides."""

    def payoff(self, state: History, goal: Array) -> Array:
        """r(choice) p(choice): its worth, times the selection model's confidence in it."""
        share, chance = self.speaker.choose(state.ours, state.counts, state.values)
        return chance * (jnp.maximum(share, 0) * state.values).sum()

    def _logits(self, state: History, partner_values: Array) -> Array:
        return self.speaker.logits(state.ours.state, state.counts, state.values, state.is_ours)

    def _read(self, state: History, word: Array) -> History:
        return state.replace(ours=self.speaker.read(state.ours, word, state.is_ours))


class Planning(Configurable):
    """How a negotiator plans (Jang, Lee and Kim 2020). `search` is a `Search` or `Rollouts`.

    Example:
        >>> planning = jd.Planning(jd.Search(simulations=50), goals="prior")
    """

    search: Search | Rollouts = Search(
        width=64, exploration=3.0, least_moves=3, root_share=0.42, least_replies=4, caution=3.0
    )
    goals: str = setting(
        "posterior",
        "where the partner's goals come from; `true` is shown its values, and `own` ignores it",
        choices=("posterior", "prior", "true", "own"),
        static=True,
    )
    boldness: float = setting(1.0, "the temperature of candidate utterances", low=0.01)
    goodwill: float = setting(0.15, "what a point of the partner's is worth to us", low=0, high=1)
    own_temperature: float = setting(0.5, "the temperature of our words in rollouts", low=0.01)
    assumed_temperature: float = setting(0.5, "the partner's temperature in our model", low=0.01)

    def require_effect(self, names: Iterable[str]) -> None:
        """Refuses those `names` of settings that this way of planning would not use."""
        for name in names:
            if self.goals == "own" and name.endswith(("goodwill", "assumed_temperature")):
                raise UsageError(f"{name} has no effect with goals=own, which models no partner")


# The constants in the authors' code. Those of its search are the defaults of `Search`.
JANG_PLANNING = Planning(Search(), goodwill=0.0, own_temperature=1.0, assumed_temperature=1.0)
PLANNERS = {
    "badp": {"tuned": Planning(), "paper": JANG_PLANNING},
    "rollouts": {
        "tuned": Planning(Rollouts(), goals="own"),
        "paper": Planning(Rollouts(), goals="own", boldness=0.5),
    },
}


class PlannerState(struct.PyTreeNode):
    history: History
    log_belief: Array  # [G], over `rules.goals`, as of its last action
    candidates: Array  # [K, U], which it weighed for that action
    visits: Array  # [K]
    values: Array  # [K]


class Planner(struct.PyTreeNode):
    """A policy. Its model of the partner is the likelihood model that `negotiator` started from."""

    negotiator: Negotiator = fixed()
    planning: Planning = Planning()

    @property
    def vocabulary(self) -> Vocabulary:
        return self.negotiator.vocabulary

    @property
    def is_oracle(self) -> bool:
        return self.planning.goals == "true"

    @property
    def likelihood_model(self) -> Negotiator:
        return self.negotiator.likelihood_model

    def game(self, width: int) -> NegotiationGame:
        planning = self.planning
        speaker = self.negotiator.replace(temperature=planning.own_temperature).speaker
        partner = self.likelihood_model.replace(temperature=planning.assumed_temperature).speaker
        kind = SelfRolloutGame if planning.goals == "own" else NegotiationGame
        return kind(speaker, partner, planning.boldness, planning.goodwill, width)

    @in_default_modes
    def init(self, timestep: TimeStep) -> PlannerState:
        """The prior b(g) is uniform over the goals that make a scenario with ours."""
        ours, theirs = (each.init(timestep) for each in (self.negotiator, self.likelihood_model))
        obs, size = timestep.obs, self.planning.search.width
        history = History(ours, theirs, obs.counts, obs.values, jnp.bool_(True), obs.turns_left)
        belief = rules.prior(obs.counts, obs.values)
        if self.is_oracle:
            if timestep.info is None:
                raise UsageError(
                    "goals=true needs the partner's values: play in env.facing(planner), and set "
                    "is_oracle = True on a policy that holds the planner"
                )
            belief = jnp.float32((rules.goals(obs.counts) == timestep.info).all(1))
        nothing = jnp.zeros((size, len(obs.heard)), jnp.int32)
        return PlannerState(history, jnp.log(belief), nothing, nothing[:, 0], jnp.zeros(size))

    def observe(
        self, game: NegotiationGame, carry: PlannerState, timestep: TimeStep
    ) -> tuple[History, Array]:
        """The history and the belief after the partner's utterance y, by Bayes' rule:

        b'(g) = b(g) p(y | history, g) / Z.
        """
        obs, history, log_belief = timestep.obs, carry.history, carry.log_belief
        length = obs.heard_length * ~timestep.done
        if self.planning.goals == "posterior":
            log_belief = posterior(log_belief, game.log_likelihood(history, obs.heard, length))
        history = history.replace(
            ours=game.speaker.hear(history.ours, obs.heard, length),
            theirs=game.partner.hear(history.theirs, obs.heard, length, is_own=True),
            is_ours=jnp.bool_(True),
            turns_left=obs.turns_left * ~timestep.done,
        )
        return history, log_belief

    @in_default_modes
    def act(self, key: Key, carry: PlannerState, timestep: TimeStep) -> tuple[PlannerState, Array]:
        """Says the utterance u of the best Q(history, u) = E[payoff], with g drawn from b."""
        obs, game = timestep.obs, self.game(len(timestep.obs.heard))
        history, log_belief = self.observe(game, carry, timestep)
        plan = self.planning.search(key, game, history, log_belief)
        share = game.speaker.choose(history.ours, obs.counts, obs.values)[0]
        visits = plan.visits * (history.turns_left > 0)
        carry = PlannerState(plan.state, log_belief, plan.candidates, visits, plan.values)
        return carry, action(obs, plan.move, share)


def planner(name: str, policy: Policy, preset: str = "tuned", **settings: Any) -> Planner:
    """A policy that plans each utterance of a trained negotiator.

    Args:
        name: `badp` (Jang, Lee and Kim 2020) or `rollouts` (Lewis et al. 2017).
        policy: the policy of a run on a negotiation task.
        preset: `tuned`, or `paper` for the authors' constants.
        **settings: those of `Planning` and of its search, such as `simulations=50`.

    Example:
        >>> jd.evaluate(run.env, jd.planner("badp", run.policy), episodes=100)  # doctest: +SKIP
    """
    if name not in PLANNERS:
        raise unknown("planner", name, PLANNERS)
    if preset not in PLANNERS[name]:
        raise unknown("preset", preset, PLANNERS[name])
    if not isinstance(policy, Negotiator):
        raise UsageError(f"only the policy of a negotiation run can plan, not {policy!r:.40}")
    built = validated(override(Planner(policy, PLANNERS[name][preset]), settings))
    built.planning.require_effect(settings)
    return built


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

    planning: Planning = Planning()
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

    unit: ClassVar[str] = "dialogues"

    @property
    def units_per_update(self) -> int:
        """The games of one update."""
        return self.dialogues_per_update

    @property
    def default_budget(self) -> int:
        """The games of three rounds."""
        return 3 * self.dialogues_per_round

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
            "dialogues_per_round": 300 if self._is_small else 1_500,
            "fit_updates": 100 if self._is_small else 300,
        }
