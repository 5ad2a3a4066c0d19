"""The Double DQN article's figures on `zodiac`, and what masks and imitation each gain.

    python experiments/zodiac_dqn.py

Epsilon falls from 1 to 0 over 1,500 of the 2,000 dialogues. Each variant changes one thing.
"""

from pathlib import Path

import pandas as pd
from matplotlib import pyplot as plt

import jaxdial as jd

RESULTS = Path(__file__).parent / "results"
DECAYING = {"epsilon_start": 1.0, "epsilon_end": 0.0, "epsilon_horizon": 1_500}
PROTOCOL = {"seeds": 10, "eval_every": 20, "eval_episodes": 200, "progress": False}
BUDGET, IMITATED = 2_000, 50
VARIANTS = {
    "the article's": {},
    "no cold start": {"rule_probability": 0},
    "masks": {"masks": True},
}


def learner(**settings):
    return jd.learner("dqn", "zodiac", "paper", **DECAYING, **settings)


def trained():
    """The curve and the final evaluation of each variant, with a row for each seed."""
    learners = {name: learner(**settings) for name, settings in VARIANTS.items()}
    plain = jd.sweep(learners, budget=BUDGET, **PROTOCOL)
    start = jd.sweep(jd.learner("imitation", "zodiac"), budget=IMITATED, **PROTOCOL)
    after = jd.sweep({"imitation first": learner()}, budget=BUDGET, start=start, **PROTOCOL)
    return pd.concat([plain.table, after.table]), pd.concat([plain.final, after.final])


def summary(curves, final):
    """A policy has learnt the task once it makes under one mistake in 20 dialogues."""
    runs = [curves.name, curves.seed]
    table = final.set_index(["name", "seed"])[["success", "reward"]].assign(
        learnt_by=curves.dialogues.where(curves.mistakes < 0.05).groupby(runs).min(),
        training_mistakes=curves.train_mistakes.groupby(runs).mean() * BUDGET,
    )
    table = table.groupby("name", sort=False).agg(["mean", "sem", "count"])
    return table.set_axis(["_".join(names) for names in table.columns], axis=1).round(3)


def draw(curves):
    curves = curves.assign(per_turn=curves.train_reward / curves.train_turns)
    panels = {"train_success": "success", "per_turn": "reward per turn"}
    _, axes = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
    for ax, (column, label) in zip(axes, panels.items(), strict=True):
        for name, own in curves.groupby("name", sort=False):
            own.groupby("dialogues")[column].mean().plot(ax=ax, label=name)
        ax.set(xlabel="training dialogues", ylabel=f"{label}, while exploring")
        ax.grid(alpha=0.3)
    axes[0].legend()
    plt.savefig(RESULTS / "zodiac_dqn.png", dpi=100)


def dialogue(played):
    """One of seed 0's policy after so many dialogues, exploring as it then does."""
    run = jd.train(learner(), played, progress=False)
    epsilon = max(1 - played / DECAYING["epsilon_horizon"], 0.0)
    return jd.transcript(run.env, jd.BehaviourPolicy(run.policy, epsilon), seed=0)


if __name__ == "__main__":
    curves, final = trained()
    draw(curves)
    summary(curves, final).to_csv(RESULTS / "zodiac_dqn.csv")
    print(summary(curves, final).to_string(), dialogue(10), dialogue(BUDGET), sep="\n\n")
