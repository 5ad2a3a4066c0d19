"""Learners and their presets by name."""

import functools
from collections.abc import Callable
from typing import Any

from jaxdial.core import Learner
from jaxdial.errors import unknown
from jaxdial.learners import presets
from jaxdial.learners.dqn import DQN
from jaxdial.learners.imitation import Imitation
from jaxdial.learners.ppo import A2C, PPO
from jaxdial.negotiation import planner
from jaxdial.negotiation.badp import BADP
from jaxdial.nets.gnn import GNN
from jaxdial.registry import tasks
from jaxdial.seq2seq import presets as sequence_presets
from jaxdial.seq2seq.actor_critic import ActorCritic
from jaxdial.seq2seq.corpus import Corpus
from jaxdial.seq2seq.likelihood import Likelihood
from jaxdial.seq2seq.reinforce import Reinforce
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
        built = presets.with_preset(built, name, family)
    built = validated(override(built, settings))
    if isinstance(built, BADP):
        planner.require_effect(built.planning, settings)
    return built
