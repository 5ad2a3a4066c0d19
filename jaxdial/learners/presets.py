"""The `paper` presets of the learners that play dialogues."""

from typing import Any

from jaxdial.negotiation.likelihood import LEWIS_RECIPE, NegotiationLikelihood
from jaxdial.negotiation.planner import JANG_PLANNING
from jaxdial.settings import override

# Switches off all that `tuned` adds to Double DQN.
_PLAIN_DQN = {
    "n_step": 1,
    "action_gap": 0.0,
    "temperature": 0.0,
    "gradient_share": 1.0,
    "weight_decay": 0.0,
    "average_rate": 1.0,
}
# As the PyDial benchmark trains it: in batches of 1,000 dialogues, each of which restarts epsilon.
_PYDIAL_DQN = {
    **_PLAIN_DQN,
    "double": False,
    "huber": True,
    "skip_last_turn": True,
    "optimizer": "adam",
    "learning_rate": 1e-3,
    "discount": 0.99,
    "reward_scale": 0.05,
    "target_rate": 0.02,
    "epsilon_start": 0.3,
    "epsilon_end": 0.0,
    "epsilon_horizon": 4_000,
    "epsilon_period": 1_000,
    "rule_probability": 0.0,
    "dialogues_per_update": 2,
    "capacity": 6_000,
    "batch_size": 64,
    "warm_up": 640,
    "gradient_steps": 1,
}
# GNN-M, with the sizes in the logs of one of its authors.
_CHEN_GNN = {
    "net.slot_hidden": (40, 20),
    "net.global_hidden": (250, 100),
    "net.top_k": 20,
    "net.aggregate": "mean",
    "net.graph": "full",
    "net.shared_head": False,
    "net.portable": False,
    "net.dueling": False,
    "net.init_range": 0.07,
}
# Its table 3, for continuous control.
_SCHULMAN_PPO = {
    "net.hidden": (64, 64),
    "discount": 0.99,
    "trace_decay": 0.95,
    "temperature": 1.0,
    "clip": 0.2,
    "entropy_weight": 0.0,
    "rule_weight": 0.0,
    "epochs": 10,
    "batch_size": 64,
    "learning_rate": 3e-4,
    "weight_decay": 0.0,
    "average_rate": 1.0,
}
# The benchmark's sizes and rates, but on-policy.
_PYDIAL_A2C = {
    "net.hidden": (200, 75),
    "discount": 0.99,
    "trace_decay": 0.0,
    "reward_scale": 0.05,
    "temperature": 1.0,
    "entropy_weight": 0.1,
    "rule_weight": 0.0,
    "normalise": False,
    "dialogues_per_update": 2,
    "learning_rate": 1e-3,
    "weight_decay": 0.0,
    "average_rate": 1.0,
}
# DAgger at its simplest: the rule leads the first update's dialogues only.
_ROSS_DAGGER = {"epsilon": 0.0, "rule_horizon": 1, "weight_decay": 0.0}
_LEWIS_NET = {"net.embedding": 256, "net.hidden": 128, "net.dropout": 0.1}
_LEWIS_PRETRAINED = {**_LEWIS_NET, "pretraining": "paper"}
_LEWIS_REINFORCE = {
    **_LEWIS_PRETRAINED,
    "dialogues_per_update": 1,
    "optimizer": "sgd",
    "learning_rate": 0.2,
    "clip_norm": 1.0,
    "discount": 0.95,
    "memory": 1.0,
    "mixed_dialogues": 4,
    "mixing": 0.01,
}
_JANG_BADP = {
    **_LEWIS_PRETRAINED,
    "planning": JANG_PLANNING,
    "partner_temperature": 1.0,
    "dialogues_per_round": 12_300,
    "fit_updates": 3_000,
    "mixing": 0.0,
}

# By learner and family of tasks, or None for any other family.
PAPER: dict[tuple[str, str | None], dict[str, Any]] = {
    # The article names its method but no numbers, so these keep the tuned ones.
    ("dqn", "zodiac"): _PLAIN_DQN,
    # As TC-Bot's README trains it. An update is one of its epochs.
    ("dqn", "movie"): {
        **_PLAIN_DQN,
        "net.hidden": (80,),
        "double": False,
        "optimizer": "tcbot",
        "learning_rate": 1e-3,
        "discount": 0.9,
        "reward_scale": 1.0,
        "target_rate": 1.0,
        "epsilon_start": 0.0,
        "epsilon_end": 0.0,
        "rule_probability": 1.0,
        "rule_horizon": 100,
        "dialogues_per_update": 100,
        "gradient_steps": 0,
        "replay_passes": 1,
        "batch_size": 16,
        "flush_replay": True,
    },
    ("dqn", None): {**_PYDIAL_DQN, "net.hidden": (300, 100), "net.init_deviation": 0.01},
    ("gnn", None): {**_PYDIAL_DQN, **_CHEN_GNN},
    ("ppo", None): _SCHULMAN_PPO,
    ("a2c", None): _PYDIAL_A2C,
    ("imitation", None): _ROSS_DAGGER,
    ("likelihood", None): _LEWIS_NET,
    ("reinforce", None): _LEWIS_REINFORCE,
    ("badp", None): _JANG_BADP,
}


def with_preset(learner: Any, name: str, family: str | None) -> Any:
    """`learner` with the preset of this name, for a task of this family."""
    settings = PAPER.get((name, family)) or PAPER[name, None]
    if isinstance(learner, NegotiationLikelihood):
        learner = learner.replace(**LEWIS_RECIPE)
    elif "pretraining" in settings:
        first = NegotiationLikelihood(learner.env, **LEWIS_RECIPE)
        learner = learner.replace(pretraining_updates=first.default_budget)
    return override(learner, settings)
