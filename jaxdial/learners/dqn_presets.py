"""The settings of DQN's `paper` preset, for each system that a task may come from."""

from typing import Any

# Switches off all that the defaults add to Double DQN.
_PLAIN = {
    "n_step": 1,
    "action_gap": 0.0,
    "temperature": 0.0,
    "gradient_share": 1.0,
    "learning_rate_share": 1.0,
    "temperature_share": 1.0,
    "weight_decay": 0.0,
    "average_rate": 1.0,
}
# As the PyDial benchmark trains it: in batches of 1,000 dialogues, each of which restarts epsilon.
_PYDIAL = {
    **_PLAIN,
    "net.hidden": (300, 100),
    "net.init_deviation": 0.01,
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
# As TC-Bot's README trains it. An update is one of its epochs.
_TCBOT = {
    **_PLAIN,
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
}
# By a task's `origin`. The zodiac article names its method but no numbers, so those stay tuned.
PAPER: dict[str, dict[str, Any]] = {"pydial": _PYDIAL, "tcbot": _TCBOT, "zodiac": _PLAIN}
