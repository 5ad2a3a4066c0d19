"""Learners and their presets by name."""

import functools
from collections.abc import Callable
from typing import Any

from jaxdial.api import papers, planners, sequence_presets, tasks
from jaxdial.core import Learner
from jaxdial.envs.sequences.corpus import Corpus
from jaxdial.errors import unknown
from jaxdial.learners.actor_critic import ActorCritic
from jaxdial.learners.dqn import DQN
from jaxdial.learners.imitation import Imitation
from jaxdial.learners.likelihood import Likelihood
from jaxdial.learners.negotiation.badp import BADP
from jaxdial.learners.ppo import A2C, PPO
from jaxdial.learners.reinforce import Reinforce
from jaxdial.nets.graph import GNN
from jaxdial.settings import override, validated

LEARNERS: dict[str, Callable[..., Learner]] = {
    "dqn": DQN,
    "gnn": functools.partial(DQN, net=GNN()),
    "ppo": PPO,
    "a2c": A2C,
    "imitation": Imitation,
    "likelihood": Likelihood,
    "actor-critic": ActorCritic,
    "reinforce": Reinforce,
    "badp": BADP,
}
PRESETS = ("tuned", "paper")  # `tuned` is each learner's defaults.


def learner(name: str, task: str, preset: str = "tuned", **settings: Any) -> Learner:
    """What the command line builds. `settings` are the learner's, its network's or the task's."""
    suited = tasks.find(task, settings, name).learners
    if name not in suited:
        raise unknown("learner", name, suited)
    if preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    env = tasks.build(task, settings, name)
    built = LEARNERS[name](env)
    if preset == "paper" and isinstance(env, Corpus):
        built = override(built, sequence_presets.paper(name, env))
    elif preset == "paper":
        family = task.partition("/")[0] if task in tasks.TASKS else None
        built = papers.with_preset(built, name, family)
    built = validated(override(built, settings))
    if isinstance(built, BADP):
        planners.require_effect(built.planning, settings)
    return built
