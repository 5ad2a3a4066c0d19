"""A negotiator that plans each utterance, and keeps a belief about the partner's goal."""

import jax.numpy as jnp
from flax import struct

from jaxdial.agents.negotiation.negotiator import Negotiator, action
from jaxdial.agents.negotiation.talk import Bargaining, Soliloquy, Talk
from jaxdial.core import Array, Key, TimeStep
from jaxdial.data.vocabulary import Vocabulary
from jaxdial.envs.negotiation import rules
from jaxdial.errors import UsageError
from jaxdial.ops.modes import in_default_modes
from jaxdial.planning import belief
from jaxdial.planning.rollouts import Rollouts
from jaxdial.planning.search import Search
from jaxdial.settings import Configurable, fixed, setting


class Thoughts(struct.PyTreeNode):
    """A planner's carry."""

    talk: Talk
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

    def game(self, width: int) -> Bargaining:
        planning = self.planning
        speaker = self.negotiator.replace(temperature=planning.own_temperature).speaker
        partner = self.likelihood_model.replace(temperature=planning.assumed_temperature).speaker
        kind = Soliloquy if planning.goals == "own" else Bargaining
        return kind(speaker, partner, planning.boldness, planning.goodwill, width)

    @in_default_modes
    def init(self, timestep: TimeStep) -> Thoughts:
        ours, theirs = (each.init(timestep) for each in (self.negotiator, self.likelihood_model))
        obs, search = timestep.obs, self.planning.search
        talk = Talk(ours, theirs, obs.counts, obs.values, jnp.bool_(True), obs.turns_left)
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
        return Thoughts(talk, jnp.log(chances), nothing, nothing[:, 0], jnp.zeros(size))

    @in_default_modes
    def act(self, key: Key, carry: Thoughts, timestep: TimeStep) -> tuple[Thoughts, Array]:
        obs, talk, log_belief = timestep.obs, carry.talk, carry.log_belief
        game, length = self.game(len(obs.heard)), obs.heard_length * ~timestep.done
        if self.planning.goals == "posterior":
            log_belief = belief.updated(log_belief, game.log_likelihood(talk, obs.heard, length))
        talk = talk.replace(
            ours=game.speaker.hear(talk.ours, obs.heard, length),
            theirs=game.partner.hear(talk.theirs, obs.heard, length, is_own=True),
            is_ours=jnp.bool_(True),
            turns_left=obs.turns_left * ~timestep.done,
        )
        plan = self.planning.search(key, game, talk, log_belief)
        share = game.speaker.choose(talk.ours, obs.counts, obs.values)[0]
        visits = plan.visits * (talk.turns_left > 0)
        thoughts = Thoughts(plan.state, log_belief, plan.candidates, visits, plan.values)
        return thoughts, action(obs, plan.move, share)
