"""Which way each setting of a learner should move, by a two-level factorial design.

    python experiments/pydial_search.py NAME TASK [TASK ...]

Each run takes a low or a high value of every setting, in a balanced pattern, so that all runs count
toward the effect of each. The seed is 100, which no published table uses. To tune, move the ranges
toward the better values, and run it again.
"""

import sys

import numpy as np
import pandas as pd
from scipy.linalg import hadamard

import jaxdial as jd

Q_LEARNING = {
    "learning_rate": (1e-3, 3e-3),
    "weight_decay": (0.2, 0.8),
    "discount": (0.93, 0.98),
    "action_gap": (0.6, 0.85),
    "temperature": (0.04, 0.12),
    "gradient_steps": (12, 30),
    "reward_scale": (0.025, 0.06),
    "rule_horizon": (400, 1_500),
}
# Learner, fixed settings, and the two values of each other setting.
SPACES = {
    "gnn": ("gnn", {}, Q_LEARNING),
    "mlp": ("gnn", {"net": "mlp", "own_actions": True}, Q_LEARNING),
    "a2c": (
        "a2c",
        {},
        {
            "learning_rate": (1e-3, 3e-3),
            "entropy_weight": (0.005, 0.03),
            "temperature": (0.25, 1.0),
            "trace_decay": (0.5, 0.9),
            "rule_weight": (1.0, 3.0),
            "rule_horizon": (1_500, 4_000),
            "weight_decay": (0.0, 0.2),
        },
    ),
    "gp-sarsa": (
        "gp-sarsa",
        {},
        {
            "noise": (4.0, 8.0),
            "prior": (0.7, 2.0),
            "training_scale": (0.7, 2.0),
            "discount": (0.95, 1.0),
            "rule_probability": (0.0, 1.0),
        },
    ),
}


def design(space):
    """No setting's column is the product of two others', so no pair can pass for it."""
    size = 2 ** int(np.ceil(np.log2(2 * len(space))))
    columns = [column for column in range(size) if column.bit_count() % 2]
    is_high = hadamard(size)[:, columns] > 0
    return [
        {name: levels[int(high)] for (name, levels), high in zip(space.items(), row, strict=False)}
        for row in is_high
    ]


def search(name, fixed, space, tasks):
    """Prints the gain in reward from each setting's low value to its high one, on each task."""
    runs, effects = pd.DataFrame(points := design(space)), {}
    for task in tasks:
        options = {"eval_every": 4_000, "eval_episodes": 500, "test_episodes": 2_000}
        learner = jd.learner(name, task, **fixed)
        results = jd.sweep(learner, points, seed=100, budget=4_000, progress=False, **options)
        runs[task] = [run.metrics["reward"] for run in results]
        effects[task] = {n: runs.groupby(n)[task].mean().diff().iloc[-1] for n in space}
    print(runs.sort_values(tasks[0]).round(3).to_string(index=False), end="\n\n")
    print(pd.DataFrame(effects).round(2).assign(values=list(space.values())).to_string())


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in SPACES:
        sys.exit(f"{__doc__}\nNames: {', '.join(SPACES)}")
    search(*SPACES[sys.argv[1]], sys.argv[2:])
