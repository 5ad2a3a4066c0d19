"""A negotiation as a planner imagines it: a `Game` whose moves are utterances."""

from collections.abc import Mapping
from typing import Any, Self

import jax.numpy as jnp
from flax import struct

from jaxdial.core import Array, Key, PyTree, TimeStep
from jaxdial.errors import UsageError, unknown
from jaxdial.negotiation import rules
from jaxdial.negotiation.corpus import SELECTION
from jaxdial.negotiation.env import Negotiation
from jaxdial.negotiation.policy import EncoderState, Negotiator, Speaker, action, ends_turn, sayable
from jaxdial.ops import choice
from jaxdial.planning import game as belief
from jaxdial.planning.game import OURS, OVER, THEIRS
from jaxdial.planning.rollouts import Rollouts
from jaxdial.planning.search import Search
from jaxdial.settings import Configurable, fixed, override, setting, validated
from jaxdial.text.vocabulary import Vocabulary
from jaxdial.workarounds import loops
from jaxdial.workarounds.jit import in_default_modes
from jaxdial.workarounds.random import CounterRNG


class History(struct.PyTreeNode):
    """A history, as we have read it and as our model of the partner has."""

    ours: EncoderState
    theirs: EncoderState
    counts: Array  # [3]
    values: Array  # [3], our own
    is_ours: Array  # the next turn
    turns_left: Array


class _Talking(struct.PyTreeNode):
    talk: History
    words: Array  # [U], of the first utterance
    place: Array  # in the present one
    said: Array  # tokens so far
    last_turn: Array  # it stops with this many left


class NegotiationGame(struct.PyTreeNode):
    """Goal g is row g of `rules.goals`. Both sides end by choosing with their selection model."""

    speaker: Speaker
    partner: Speaker
    boldness: Array | float  # the temperature of our moves in the tree, as against in rollouts
    goodwill: Array | float  # what a point of the partner's is worth to us
    width: int = struct.field(pytree_node=False)  # of an utterance

    def turn(self, state: History) -> Array:
        return jnp.where(state.turns_left <= 0, OVER, jnp.where(state.is_ours, OURS, THEIRS))

    def step(self, key: Key, state: History, goal: Array) -> tuple[History, Array]:
        bold = self.replace(speaker=self.speaker.replace(temperature=self.boldness))
        end = bold._talk(key, state, goal, jnp.maximum(state.turns_left - 1, 0))
        return end.talk, end.words

    def rollout(self, key: Key, state: History, goal: Array) -> Array:
        return self.payoff(self._talk(key, state, goal, jnp.int32(0)).talk, goal)

    def log_likelihood(self, state: History, move: Array, length: Array | None = None) -> Array:
        length = rules.spoken_length(move) if length is None else length
        goals = rules.goals(state.counts)
        return self.partner.log_likelihood(state.theirs.state, state.counts, goals, move, length)

    def payoff(self, state: History, goal: Array) -> Array:
        values = jnp.stack([state.values, rules.goals(state.counts)[goal]])
        ours = self.speaker.choose(state.ours, state.counts, values[0])[0]
        theirs = self.partner.choose(state.theirs, state.counts, values[1])[0]
        points = rules.scores(state.counts, values, jnp.stack([ours, theirs]))[1]
        return points[0] + self.goodwill * points[1]

    def _logits(self, talk: History, partner_values: Array) -> Array:
        ours = self.speaker.logits(talk.ours.state, talk.counts, talk.values)
        theirs = self.partner.logits(talk.theirs.state, talk.counts, partner_values)
        return jnp.where(talk.is_ours, ours, theirs)

    def _read(self, talk: History, word: Array) -> History:
        return talk.replace(
            ours=self.speaker.read(talk.ours, word, talk.is_ours),
            theirs=self.partner.read(talk.theirs, word, ~talk.is_ours),
        )

    def _talk(self, key: Key, talk: History, goal: Array, last_turn: Array) -> _Talking:
        """Word by word, across turns, so that no dialogue of a batch waits for another's turn."""

        def say_word(constants: tuple[Self, Array, PyTree], now: _Talking) -> _Talking:
            (game, partner_values, seed), talk = constants, now.talk
            logits = sayable(game._logits(talk, partner_values), now.place, game.width)
            word = choice.categorical(CounterRNG(seed).fork(now.said).uniform(), logits)
            ends = ends_turn(word)
            turns_left = jnp.where(word == SELECTION, 0, talk.turns_left - ends)
            return now.replace(
                talk=game._read(talk, word).replace(
                    is_ours=talk.is_ours ^ ends, turns_left=turns_left
                ),
                words=jnp.where(jnp.arange(game.width) == now.said, word, now.words),
                place=jnp.where(ends, 0, now.place + 1),
                said=now.said + 1,
            )

        constants = self, rules.goals(talk.counts)[goal], CounterRNG.of(key).seed
        zero = jnp.int32(0)
        start = _Talking(talk, jnp.zeros(self.width, jnp.int32), zero, zero, last_turn)
        return loops.ragged_while_loop(
            lambda t: t.talk.turns_left > t.last_turn, say_word, constants, start
        )


class SelfRolloutGame(NegotiationGame):
    """As Lewis et al. (2017) plan: our own model, with our own goal, voices both sides.

    The payoff is the worth of our choice, times the selection model's confidence in it.
    """

    def payoff(self, state: History, goal: Array) -> Array:
        share, chance = self.speaker.choose(state.ours, state.counts, state.values)
        return chance * (jnp.maximum(share, 0) * state.values).sum()

    def _logits(self, talk: History, partner_values: Array) -> Array:
        return self.speaker.logits(talk.ours.state, talk.counts, talk.values, talk.is_ours)

    def _read(self, talk: History, word: Array) -> History:
        return talk.replace(ours=self.speaker.read(talk.ours, word, talk.is_ours))


# MERGED: A negotiator that plans each utterance, and keeps a belief about the partner's goal.


class PlannerState(struct.PyTreeNode):
    """A planner's carry."""

    talk: History
    log_belief: Array  # [G], over `rules.goals`, as of its last action
    candidates: Array  # [K, U], which it weighed for that action
    visits: Array  # [K]
    values: Array  # [K]


class Planning(Configurable):
    """How to plan in a negotiation."""

    search: Search | Rollouts = Search(
        width=64, exploration=3.0, least_moves=3, root_share=0.42, least_replies=4, caution=3.0
    )
    goals: str = setting(
        "posterior",
        "where the partner's goals come from; `true` looks at its cards, and `own` ignores it",
        choices=("posterior", "prior", "true", "own"),
        static=True,
    )
    boldness: float = setting(1.0, "the temperature of candidate utterances", low=0.01)
    goodwill: float = setting(0.15, "what a point of the partner's is worth to us", low=0, high=1)
    own_temperature: float = setting(0.5, "of our utterances in rollouts", low=0.01)
    assumed_temperature: float = setting(0.5, "that the partner is taken to have", low=0.01)


class Planner(struct.PyTreeNode):
    """Its model of the partner is the likelihood model that its negotiator started from."""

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
        ours, theirs = (each.init(timestep) for each in (self.negotiator, self.likelihood_model))
        obs, search = timestep.obs, self.planning.search
        talk = History(ours, theirs, obs.counts, obs.values, jnp.bool_(True), obs.turns_left)
        chances = rules.prior(obs.counts, obs.values)
        if self.is_oracle:
            if timestep.info is None:
                raise UsageError(
                    "goals=true needs the partner's values: play in env.facing(planner), and set "
                    "is_oracle = True on a policy that holds the planner"
                )
            chances = jnp.float32((rules.goals(obs.counts) == timestep.info).all(1))
        size = search.width if isinstance(search, Search) else search.candidates
        nothing = jnp.zeros((size, len(obs.heard)), jnp.int32)
        return PlannerState(talk, jnp.log(chances), nothing, nothing[:, 0], jnp.zeros(size))

    @in_default_modes
    def act(self, key: Key, carry: PlannerState, timestep: TimeStep) -> tuple[PlannerState, Array]:
        obs, talk, log_belief = timestep.obs, carry.talk, carry.log_belief
        game, length = self.game(len(obs.heard)), obs.heard_length * ~timestep.done
        if self.planning.goals == "posterior":
            log_belief = belief.posterior(log_belief, game.log_likelihood(talk, obs.heard, length))
        talk = talk.replace(
            ours=game.speaker.hear(talk.ours, obs.heard, length),
            theirs=game.partner.hear(talk.theirs, obs.heard, length, is_own=True),
            is_ours=jnp.bool_(True),
            turns_left=obs.turns_left * ~timestep.done,
        )
        plan = self.planning.search(key, game, talk, log_belief)
        share = game.speaker.choose(talk.ours, obs.counts, obs.values)[0]
        visits = plan.visits * (talk.turns_left > 0)
        thoughts = PlannerState(plan.state, log_belief, plan.candidates, visits, plan.values)
        return thoughts, action(obs, plan.move, share)


# MERGED: Planners for a negotiator, by name.

# The constants in the authors' code.
JANG_PLANNING = Planning(
    Search(
        width=16,
        backup="mean",
        exploration=5.0,
        least_moves=10,
        least_replies=10,
        alpha=0.5,
        beta=0.5,
        caution=0.0,
    ),
    boldness=1.0,
    goodwill=0.0,
    own_temperature=1.0,
    assumed_temperature=1.0,
)
PLANNERS = {
    "badp": {"tuned": Planning(), "paper": JANG_PLANNING},
    "rollouts": {
        "tuned": Planning(Rollouts(), goals="own"),
        "paper": Planning(Rollouts(), goals="own", boldness=0.5),
    },
}


def planner(name: str, policy: Any, preset: str = "tuned", **settings: Any) -> Planner:
    """A trained negotiator with a search on top, such as `planner("badp", run.policy)`."""
    if name not in PLANNERS:
        raise unknown("planner", name, PLANNERS)
    if preset not in PLANNERS[name]:
        raise unknown("preset", preset, PLANNERS[name])
    if not isinstance(policy, Negotiator):
        raise UsageError(f"only the policy of a negotiation run can plan, not {policy!r:.40}")
    built = validated(override(Planner(policy, PLANNERS[name][preset]), settings))
    require_effect(built.planning, settings)
    return built


def require_effect(planning: Planning, settings: Mapping[str, Any]) -> None:
    """Refuses those of the given `settings` that this way of planning would not use."""
    for given in settings if planning.goals == "own" else ():
        if given.endswith(("goodwill", "assumed_temperature")):
            raise UsageError(f"{given} has no effect with goals=own, which models no partner")


def player(policy: Any, name: str | None, preset: str, settings: Mapping[str, Any]) -> Any:
    """`policy` with its settings, and with a planner if one is named."""
    if name is not None:
        return planner(name, policy, preset, **settings)
    if preset != "tuned":
        raise UsageError("--preset is a planner's; add --planner badp")
    return validated(override(policy, settings)) if settings else policy


def divided(settings: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings of a negotiation task, and the rest, which are the player's."""
    named = {name.removeprefix("env."): value for name, value in settings.items()}
    of_task = {n: v for n, v in named.items() if n in Negotiation.__dataclass_fields__}
    return of_task, {name: value for name, value in named.items() if name not in of_task}
