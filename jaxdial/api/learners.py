"""Learners and their presets by name."""

from collections.abc import Callable
from typing import Any

from jaxdial.api import tasks
from jaxdial.core import Learner
from jaxdial.errors import unknown
from jaxdial.learners.dqn import DQN
from jaxdial.settings import override, validated

LEARNERS: dict[str, Callable[..., Learner]] = {"dqn": DQN}
PRESETS = ("tuned", "paper")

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
    "net.hidden": (300, 100),
    "net.dueling": False,
    "net.init_deviation": 0.01,
    "double": False,
    "huber": True,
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
# By learner and family of tasks. `tuned` needs no entry: it is each learner's defaults.
_PAPER: dict[tuple[str, str], dict[str, Any]] = {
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
    ("dqn", "pydial"): _PYDIAL_DQN,
    ("dqn", "restaurant"): _PYDIAL_DQN,
}


def learner(name: str, task: str, preset: str = "tuned", **settings: Any) -> Learner:
    """What the command line builds. `settings` are the learner's, its network's or the task's."""
    suited = tasks.find(task).learners
    if name not in suited:
        raise unknown("learner", name, suited)
    if preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    built = LEARNERS[name](tasks.make(task))
    if preset == "paper":
        built = override(built, _PAPER[name, task.partition("/")[0]])
    return validated(override(built, settings))
