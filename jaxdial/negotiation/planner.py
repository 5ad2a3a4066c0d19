"""The planner of Bayes-adaptive dialogue planning (Jang, Lee and Kim 2020).

It keeps a posterior over what is hidden of the partner, and plans each utterance with a `Search`
in a `NegotiationGame`. The rollouts of Lewis et al. (2017) are the same planner, with `Rollouts`
in a `SelfRolloutGame`.
"""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxdial.core import Array, Key, Policy, TimeStep
from jaxdial.errors import UsageError, unknown
from jaxdial.negotiation import rules
from jaxdial.negotiation.corpus import WORTH
from jaxdial.negotiation.panel import ORDERS, Panel
from jaxdial.negotiation.policy import Negotiator, action, hear, refusal
from jaxdial.negotiation.population import members_of
from jaxdial.negotiation.shortlist import ShortlistGame
from jaxdial.negotiation.simulation import History, NegotiationGame, SelfRolloutGame
from jaxdial.planning.game import Game, posterior
from jaxdial.planning.rollouts import Rollouts
from jaxdial.planning.search import Search
from jaxdial.settings import Configurable, fixed, override, setting, validated
from jaxdial.text.vocabulary import Vocabulary
from jaxdial.workarounds import random
from jaxdial.workarounds.modes import in_default_modes

# Neither paper has these. With them a planner trusts one selection model, and merges nothing.
_PLAIN: dict[str, Any] = {
    "proposals": 0,
    "namings": 1,
    "doubt": 0.0,
    "reservations": (0,),
}
_OF_A_PARTNER = (
    *_PLAIN,
    "goodwill",
    "assumed_temperature",
    "wariness",
    "patience",
    "partner_model",
)


class Planning(Configurable):
    """How a negotiator plans (Jang, Lee and Kim 2020). `search` is a `Search` or `Rollouts`.

    Example:
        >>> planning = jd.Planning(jd.Search(simulations=50), goals="prior")
    """

    search: Search | Rollouts = Search(
        simulations=64,
        backup="max",
        exploration=2.0,
        least_moves=1,
        root_share=0.08,
        least_replies=10,
        alpha=0.2,
        beta=0.8,
        caution=0.5,
        inertia=2.0,
        trust=1.0,
        paired=True,
    )
    goals: str = setting(
        "posterior",
        "where the partner's goals come from; `true` is shown its values, and `own` ignores it",
        choices=("posterior", "prior", "true", "own"),
        static=True,
    )
    boldness: float = setting(1.0, "the temperature of candidate utterances", low=0.01)
    goodwill: float = setting(0.05, "what a point of the partner's is worth to us", low=0, high=1)
    own_temperature: float = setting(
        0.5, "the temperature of our words in rollouts, and of one proposal in eight", low=0.01
    )
    assumed_temperature: float = setting(0.5, "the partner's temperature in our model", low=0.01)
    proposals: int = setting(
        128,
        "utterances drawn for each decision, and merged by their split; 0 merges only equal ones",
        low=0,
        high=2**14,
        static=True,
        formerly=_PLAIN["proposals"],
    )
    patience: float = setting(
        0.85, "what an offer still to be made is worth, against a deal on the table", low=0, high=1
    )
    namings: int = setting(
        3,
        "selection models made of each, by renaming the items",
        low=1,
        high=len(ORDERS),
        static=True,
        formerly=_PLAIN["namings"],
    )
    doubt: float = setting(
        0.6,
        "the temperature of both sides' choices in the payoff; 0 takes the likeliest as certain",
        low=0,
        formerly=_PLAIN["doubt"],
    )
    reservations: tuple[int, ...] = setting(
        tuple(range(8)),
        "the reservation values that the partner may have",
        low=0,
        high=WORTH,
        static=True,
        formerly=_PLAIN["reservations"],
    )
    wariness: float = setting(
        0.4, "the prior probability that its reservation value is above 0", low=0, high=1
    )
    partner_model: Any = setting(
        None, "a negotiator or a `Population` to plan against; by default, our likelihood model"
    )

    def check(self) -> None:
        if not self.reservations or len(set(self.reservations)) < len(self.reservations):
            raise UsageError(f"reservations must be different numbers, not {self.reservations}")
        for model in [] if self.partner_model is None else members_of(self.partner_model):
            if not isinstance(model, Negotiator):
                raise UsageError(
                    "partner_model must be the policy of a negotiation run, or a Population of "
                    f"those, not a {type(model).__name__}"
                )

    def require_effect(self, names: Iterable[str]) -> None:
        """Refuses those `names` of settings that this way of planning would not use."""
        for name in names:
            last = name.rpartition(".")[2]
            if self.goals == "own" and last in _OF_A_PARTNER:
                raise UsageError(f"{name} has no effect with goals=own, which models no partner")
            if last == "wariness" and (all(self.reservations) or not any(self.reservations)):
                raise UsageError(
                    f"{name} has no effect unless reservations has 0 and another value"
                )
            if last in ("patience", "trust") and (self.goals == "own" or not self.proposals):
                raise UsageError(f"{name} has no effect without proposals to merge")
            if (
                last == "inertia"
                and isinstance(self.search, Search)
                and self.search.backup != "max"
            ):
                raise UsageError(f"{name} has no effect with backup=mean")
            is_of_model = "planning.partner_model.temperature".endswith(name)
            if last == "temperature" and is_of_model and self.partner_model is not None:
                raise UsageError(
                    f"{name} has no effect on a partner_model; set assumed_temperature"
                )

    def require_words(self, vocabulary: Vocabulary) -> None:
        """Refuses a `partner_model` that has another `vocabulary`."""
        models = [] if self.partner_model is None else members_of(self.partner_model)
        if any(model.vocabulary != vocabulary for model in models):
            raise UsageError("partner_model was trained on another corpus than the negotiator")


# The constants in the authors' code. Those of its search are the defaults of `Search`.
JANG_PLANNING = Planning(
    Search(), goodwill=0.0, own_temperature=1.0, assumed_temperature=1.0, **_PLAIN
)
PLANNERS = {
    "badp": {"tuned": Planning(), "paper": JANG_PLANNING},
    "rollouts": {
        "tuned": Planning(Rollouts(), goals="own", **_PLAIN),
        "paper": Planning(Rollouts(), goals="own", boldness=0.5, **_PLAIN),
    },
}


class PlannerState(struct.PyTreeNode):
    history: History
    log_joint: Array  # [M, R, G], the belief over hypotheses as of its last action
    candidates: Array  # [K, U], which it weighed for that action
    visits: Array  # [K]
    values: Array  # [K]

    @property
    def log_belief(self) -> Array:
        """[G], over `rules.goals`."""
        return jax.nn.logsumexp(self.log_joint, (-3, -2))


class Planner(struct.PyTreeNode):
    """A policy that plans what `negotiator` says and takes."""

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
        planning = self._planning
        model = self.likelihood_model if planning.partner_model is None else planning.partner_model
        partners = tuple(
            each.replace(temperature=planning.assumed_temperature).speaker
            for each in members_of(model)
        )
        selectors = [each.selector for each in partners]
        return (SelfRolloutGame if planning.goals == "own" else NegotiationGame)(
            speaker=self.negotiator.replace(temperature=planning.own_temperature).speaker,
            partners=partners,
            panel=Panel.of(selectors, self.vocabulary, planning.namings, planning.doubt),
            refusal=jnp.asarray(refusal(self.vocabulary, width)),
            boldness=planning.boldness,
            goodwill=planning.goodwill,
            reservations=planning.reservations,
        )

    @in_default_modes
    def init(self, timestep: TimeStep) -> PlannerState:
        """The prior is uniform over the models, and over the goals that make a scenario with ours.

        The reservation values above 0 have `wariness` between them.
        """
        obs, planning = rules.observed(timestep), self._planning
        game, of_goals = self.game(len(obs.heard)), rules.prior(obs.counts, obs.values)
        if self.is_oracle:
            if timestep.info is None:
                raise UsageError(
                    "goals=true needs the partner's values: play in env.facing(planner), and set "
                    "is_oracle = True on a policy that holds the planner"
                )
            of_goals = jnp.float32((rules.goals(obs.counts) == timestep.info).all(1))
        is_above = np.array(planning.reservations) > 0
        of_values = jnp.ones(len(is_above))
        if is_above.any() and not is_above.all():
            wariness = planning.wariness
            of_values = jnp.where(is_above, wariness / int(is_above.sum()), 1 - wariness)
        joint = jnp.broadcast_to(of_values[:, None] * of_goals, game.shape)
        nothing = jnp.zeros((planning.search.width, len(obs.heard)), jnp.int32)
        plan = nothing, nothing[:, 0], jnp.zeros(len(nothing))
        return PlannerState(game.begin(obs), jnp.log(joint / joint.sum()), *plan)

    def observe(
        self, game: NegotiationGame, carry: PlannerState, timestep: TimeStep
    ) -> tuple[History, Array]:
        """The history and the flat belief after the partner's utterance y, by Bayes' rule:

        b'(h) = b(h) p(y | history, h) / Z.
        """
        obs, history, log_belief = timestep.obs, carry.history, carry.log_joint.ravel()
        length = obs.heard_length * ~timestep.done
        if self.planning.goals in ("posterior", "true"):
            log_belief = posterior(log_belief, game.log_likelihood(history, obs.heard, length))
        history = hear(game, history, obs.heard, length, is_own=False)
        turns_left = obs.turns_left * ~timestep.done
        return history.replace(is_ours=jnp.bool_(True), turns_left=turns_left), log_belief

    @in_default_modes
    def act(self, key: Key, carry: PlannerState, timestep: TimeStep) -> tuple[PlannerState, Array]:
        """Says the utterance u of the best Q(history, u) = E[payoff], with h drawn from b."""
        obs, planning, game = timestep.obs, self._planning, self.game(len(timestep.obs.heard))
        history, log_belief = self.observe(game, carry, timestep)
        searched: Game = game
        if planning.proposals:
            draws, key = random.split(key)
            searched = ShortlistGame.of(draws, game, history, planning.proposals, planning.patience)
        plan = planning.search(key, searched, history, log_belief)
        share = game.speaker.choose(history.ours, obs.counts, obs.values)[0]
        share = jnp.where(planning.doubt > 0, game.best_share(history, log_belief), share)
        weighed = plan.candidates, plan.visits * (history.turns_left > 0), plan.values
        carry = PlannerState(plan.state, log_belief.reshape(game.shape), *weighed)
        return carry, action(obs, plan.move, share)

    @property
    def _planning(self) -> Planning:
        """With `goals="own"` there is no partner to be misread or refused by."""
        return self.planning.replace(**_PLAIN) if self.planning.goals == "own" else self.planning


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
    built.planning.check()
    built.planning.require_effect(settings)
    built.planning.require_words(policy.vocabulary)
    return built
