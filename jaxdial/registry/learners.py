"""Learners by name. A new one needs only its line in `LEARNERS`."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from jaxdial.core import Learner, LearnerDefaults, Task, with_defaults
from jaxdial.envs.base import DialogueTask
from jaxdial.envs.slot_filling.env import SlotFilling
from jaxdial.envs.slot_filling.multi_domain import Mixture
from jaxdial.errors import UsageError, unknown
from jaxdial.learners.dqn import DQN
from jaxdial.learners.enac import ENAC
from jaxdial.learners.gp_sarsa import GPSarsa
from jaxdial.learners.graph_dqn import GraphDQN
from jaxdial.learners.imitation import Imitation
from jaxdial.learners.ppo import A2C, PPO
from jaxdial.negotiation.badp import BADP
from jaxdial.negotiation.likelihood import NegotiationLikelihood
from jaxdial.negotiation.reinforce import NegotiationReinforce
from jaxdial.negotiation.task import Negotiation
from jaxdial.registry import tasks
from jaxdial.seq2seq.actor_critic import ActorCritic
from jaxdial.seq2seq.corpus import Corpus
from jaxdial.seq2seq.likelihood import Likelihood
from jaxdial.seq2seq.reinforce import Reinforce
from jaxdial.settings import validated

Builder = Callable[[Any], Learner]  # from a task

# Each learner's class, by the kind of task that it suits. A task's first learner is its default.
LEARNERS: dict[str, dict[type[Task], Builder]] = {
    "dqn": {DialogueTask: DQN},
    "gnn": dict.fromkeys((SlotFilling, Mixture), GraphDQN),
    "ppo": {DialogueTask: PPO},
    "a2c": {DialogueTask: A2C},
    "gp-sarsa": {DialogueTask: GPSarsa},
    "enac": {DialogueTask: ENAC},
    "imitation": {DialogueTask: Imitation},
    "likelihood": {Corpus: Likelihood, Negotiation: NegotiationLikelihood},
    "actor-critic": {Corpus: ActorCritic},
    "reinforce": {Corpus: Reinforce, Negotiation: NegotiationReinforce},
    "badp": {Negotiation: BADP},
}
PRESETS = ("tuned", "paper")  # `tuned` is each learner's defaults.


def learner(
    name: str, task: str | os.PathLike[str], preset: str = "tuned", **settings: Any
) -> Learner:
    """A learner with its task, as `jaxdial train` builds it.

    Args:
        name: one of the learners that `jaxdial list` shows for the task, such as "dqn".
        task: a name or a path, as for `make`.
        preset: "tuned", or "paper" for the published method and settings.
        **settings: of the learner, its network or its task. A name may leave off its prefix, as
            `hidden` does for `net.hidden`, where that is unambiguous.

    Example:
        >>> dqn = jd.learner("dqn", "zodiac", "paper", hidden=(64,), leave_rate=0.1)
        >>> dqn.n_step, dqn.net.hidden, dqn.env.leave_rate
        (1, (64,), 0.1)
    """
    entry = tasks.find(task, settings, among=tuple(LEARNERS.get(name, ())))
    if name not in (builders := _of_family(entry)):  # The others of its family say why they refuse.
        raise unknown("learner", name, suited(entry))
    if preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    built = builders[name](entry.read(settings))
    if preset == "paper" and (built := with_defaults(built, LearnerDefaults).paper()) is None:
        raise UsageError(f"{name} has no paper preset; leave the preset at tuned")
    return validated(with_defaults(built, LearnerDefaults).with_settings(settings))


def suited(entry: tasks.Entry) -> dict[str, Builder]:
    """The learners of a task, by name, with its default first. This needs none of its data."""
    builders = _of_family(entry)
    return {name: builders[name] for name in entry.kind.learners or builders}


def _of_family(entry: tasks.Entry) -> dict[str, Builder]:
    return {
        name: builder
        for name, by_kind in LEARNERS.items()
        for kind, builder in by_kind.items()
        if issubclass(entry.kind, kind)
    }


def default(task: str, settings: Mapping[str, Any] | None = None) -> str:
    """The name of a task's first learner."""
    for name in suited(tasks.find(task, settings)):
        return name
    raise UsageError(f"no learner suits {task}")
