"""Planners for a negotiator, by name."""

from collections.abc import Mapping
from typing import Any

from jaxdial.agents.negotiation.negotiator import Negotiator
from jaxdial.agents.negotiation.planner import Planner, Planning
from jaxdial.api import papers
from jaxdial.envs.negotiation.env import Negotiation
from jaxdial.errors import UsageError, unknown
from jaxdial.planning.rollouts import Rollouts
from jaxdial.settings import override, validated

PLANNERS = {
    "badp": {"tuned": Planning(), "paper": papers.JANG_PLANNING},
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
