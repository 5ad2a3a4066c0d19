"""Reinforcement learning for dialogue as pure, jit-compiled JAX functions."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from jaxdial import testing as testing
    from jaxdial.agents.agent import Agent as Agent
    from jaxdial.agents.evaluation import evaluate as evaluate
    from jaxdial.agents.graph_plots import plot_attention as plot_attention
    from jaxdial.agents.graph_plots import plot_graph as plot_graph
    from jaxdial.agents.negotiation.insight import candidates as candidates
    from jaxdial.agents.negotiation.insight import plot_belief as plot_belief
    from jaxdial.agents.negotiation.language import games as games
    from jaxdial.agents.negotiation.planner import Planning as Planning
    from jaxdial.agents.policies import random_policy as random_policy
    from jaxdial.agents.policies import rule_policy as rule_policy
    from jaxdial.agents.transcripts import transcript as transcript
    from jaxdial.api.bargaining import Bargain as Bargain
    from jaxdial.api.learners import learner as learner
    from jaxdial.api.loading import load as load
    from jaxdial.api.planners import planner as planner
    from jaxdial.api.tasks import make as make
    from jaxdial.core import Env as Env
    from jaxdial.core import Learner as Learner
    from jaxdial.core import Policy as Policy
    from jaxdial.core import Stage as Stage
    from jaxdial.core import TimeStep as TimeStep
    from jaxdial.core import hold_finished as hold_finished
    from jaxdial.envs.speech import Act as Act
    from jaxdial.errors import UsageError as UsageError
    from jaxdial.learners.actor_critic import ActorCritic as ActorCritic
    from jaxdial.learners.critic import Critic as Critic
    from jaxdial.learners.dqn import DQN as DQN
    from jaxdial.learners.imitation import Imitation as Imitation
    from jaxdial.learners.likelihood import Likelihood as Likelihood
    from jaxdial.learners.negotiation.badp import BADP as BADP
    from jaxdial.learners.ppo import A2C as A2C
    from jaxdial.learners.ppo import PPO as PPO
    from jaxdial.learners.rated import Rated as Rated
    from jaxdial.learners.reinforce import Reinforce as Reinforce
    from jaxdial.nets.graph import GNN as GNN
    from jaxdial.nets.mlp import MLP as MLP
    from jaxdial.nets.negotiator import NegotiatorRNN as NegotiatorRNN
    from jaxdial.nets.rnn import AttentionRNN as AttentionRNN
    from jaxdial.planning.game import Game as Game
    from jaxdial.planning.game import ListedGame as ListedGame
    from jaxdial.planning.rollouts import Rollouts as Rollouts
    from jaxdial.planning.search import Search as Search
    from jaxdial.run.cluster import connect as connect
    from jaxdial.run.results import Results as Results
    from jaxdial.run.results import Run as Run
    from jaxdial.run.training import sweep as sweep
    from jaxdial.run.training import train as train

# Names are imported on first use, so that `jaxdial --help` does not wait for JAX.
_HOMES = {
    "A2C": "learners.ppo",
    "Act": "envs.speech",
    "ActorCritic": "learners.actor_critic",
    "Agent": "agents.agent",
    "AttentionRNN": "nets.rnn",
    "BADP": "learners.negotiation.badp",
    "Bargain": "api.bargaining",
    "Critic": "learners.critic",
    "DQN": "learners.dqn",
    "Env": "core",
    "GNN": "nets.graph",
    "Game": "planning.game",
    "Imitation": "learners.imitation",
    "Learner": "core",
    "Likelihood": "learners.likelihood",
    "ListedGame": "planning.game",
    "MLP": "nets.mlp",
    "NegotiatorRNN": "nets.negotiator",
    "PPO": "learners.ppo",
    "Planning": "agents.negotiation.planner",
    "Policy": "core",
    "Rated": "learners.rated",
    "Reinforce": "learners.reinforce",
    "Results": "run.results",
    "Rollouts": "planning.rollouts",
    "Run": "run.results",
    "Search": "planning.search",
    "Stage": "core",
    "TimeStep": "core",
    "UsageError": "errors",
    "candidates": "agents.negotiation.insight",
    "connect": "run.cluster",
    "evaluate": "agents.evaluation",
    "games": "agents.negotiation.language",
    "hold_finished": "core",
    "learner": "api.learners",
    "load": "api.loading",
    "make": "api.tasks",
    "planner": "api.planners",
    "plot_attention": "agents.graph_plots",
    "plot_belief": "agents.negotiation.insight",
    "plot_graph": "agents.graph_plots",
    "random_policy": "agents.policies",
    "rule_policy": "agents.policies",
    "sweep": "run.training",
    "train": "run.training",
    "transcript": "agents.transcripts",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "testing":
        return importlib.import_module("jaxdial.testing")
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxdial' has no attribute {name!r}")
    return getattr(importlib.import_module(f"jaxdial.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "testing"]
