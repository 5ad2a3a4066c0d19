"""The PyDial benchmark: every policy on the 18 tasks, controls, transfer and headroom.

    python experiments/pydial_benchmark.py [NAME ...] [--domains CR SFR LAP] [--again]

A name is a policy, `transfer` or `headroom`; by default all are run. Each finished policy and
domain adds its runs to results/pydial_runs.csv, and the command trains only what that file lacks,
unless it is given `--again`. It then brings those rows of the table, and the figure, up to date.
"""

import argparse
import time
from pathlib import Path

import pandas as pd
from matplotlib import pyplot as plt

import jaxdial as jd
from jaxdial.results import statistics

RESULTS = Path(__file__).parent / "results"
RUNS, TABLE = RESULTS / "pydial_runs.csv", RESULTS / "pydial_benchmark.csv"
DOMAINS, SEEDS = ("CR", "SFR", "LAP"), 5
PROTOCOL = {"eval_every": 1_000, "eval_episodes": 500, "test_episodes": 2_000, "progress": False}
SCORES = ["success", "reward"]
ERRORS = [f"{name}_se" for name in SCORES]
# What pydial_search.py found for an MLP in the place of the tuned GNN.
MLP = {
    "net": "mlp",
    "own_actions": True,
    "learning_rate": 3e-3,
    "weight_decay": 1.0,
    "action_gap": 0.85,
    "temperature": 0.06,
    "gradient_steps": 18,
    "reward_scale": 0.06,
    "rule_horizon": 1_500,
}
# Learner, preset and settings.
ON_EVERY_TASK = {
    "rule": None,
    "GP-Sarsa": ("gp-sarsa", "paper", {}),
    "DQN": ("dqn", "paper", {}),
    "A2C": ("a2c", "paper", {}),
    "eNAC": ("enac", "paper", {}),
    "GNN-M": ("gnn", "paper", {}),
    "GNN-A": ("gnn", "paper", {"aggregate": "attention"}),
    "GNN-M-C": ("gnn", "paper", {"graph": "learned"}),
    "GNN-A-C": ("gnn", "paper", {"aggregate": "attention", "graph": "learned"}),
    "tuned DQN, net=gnn": ("dqn", "tuned", {"net": "gnn"}),
    "tuned GNN": ("gnn", "tuned", {}),
}
ON_ENVIRONMENT_3 = {
    "tuned GNN, no messages": ("gnn", "tuned", {"graph": "none"}),
    "tuned MLP": ("gnn", "tuned", MLP),
    "tuned PPO": ("ppo", "tuned", {}),
    "tuned A2C": ("a2c", "tuned", {}),
    "tuned GP-Sarsa": ("gp-sarsa", "tuned", {}),
}
POLICIES = ON_EVERY_TASK | ON_ENVIRONMENT_3
GROUPS = {"all 18": (r".", 18), "SFR and LAP": ("SFR|LAP", 12), "environment 3": ("/3", 3)}


def sweep(learners, budget=4_000, **options):
    return jd.sweep(learners, budget=budget, **{"seeds": SEEDS, **PROTOCOL, **options})


def points(results, **labels):
    """A row per run and evaluation. The last is the final one, on more dialogues."""
    curve = results.table[results.table.dialogues < results.final.dialogues.max()]
    rows = pd.concat([curve, results.final]).rename(columns={"name": "task"})
    return rows[["task", "seed", "dialogues", *SCORES, *ERRORS]].assign(**labels)


def played(task, policies, **labels):
    """The same rows for a finished policy of each seed."""
    env, episodes = jd.make(task), PROTOCOL["test_episodes"]
    rows = [
        {"seed": n} | jd.evaluate(env, policy, episodes, n) for n, policy in enumerate(policies)
    ]
    return pd.DataFrame(rows)[["seed", *SCORES, *ERRORS]].assign(task=task, dialogues=0, **labels)


def runs_of(policy, domain):
    tasks = [f"pydial/{domain}/{n}" for n in (range(1, 7) if policy in ON_EVERY_TASK else [3])]
    if policy == "rule":
        return pd.concat(played(task, [jd.rule_policy(jd.make(task))] * SEEDS) for task in tasks)
    name, preset, settings = POLICIES[policy]
    return points(sweep({task: jd.learner(name, task, preset, **settings) for task in tasks}))


def saved_runs():
    columns = ["policy", "task", "seed", "dialogues", *SCORES, *ERRORS]
    return pd.read_csv(RUNS) if RUNS.exists() else pd.DataFrame(columns=columns)


def add_runs(policy, domain, again):
    def is_own(rows):
        return (rows.policy == policy) & rows.task.str.contains(f"/{domain}/")

    if again or not is_own(saved_runs()).any():
        began, new = time.process_time(), runs_of(policy, domain).assign(policy=policy)
        rows = saved_runs()  # Another process may have added to them meanwhile.
        rows = pd.concat([rows[~is_own(rows)], new]).sort_values(list(rows.columns[:4]))
        rows.to_csv(RUNS.with_suffix(".new"), index=False, float_format="%.4f")
        RUNS.with_suffix(".new").replace(RUNS)
        print(f"{policy} on {domain}: {time.process_time() - began:.0f} CPU s", flush=True)


def over_seeds(rows):
    """With the errors and 95% intervals of `Results`. Each seed is tested on its own dialogues."""

    def summary(runs):
        row = {}
        for name in SCORES:
            sampling = statistics.Sampling.of(runs[f"{name}_se"].to_numpy(), shares=False)
            mean, low, high = statistics.mean(runs[name].to_numpy()[None], sampling=sampling)
            error = sampling.added_to(runs[name].sem())
            row |= {name: mean, f"{name}_se": error, f"{name}_low": low, f"{name}_high": high}
        return pd.Series(row | {"worst_seed_reward": runs.reward.min()})

    groups = rows.groupby(["policy", "task", "dialogues"], sort=False)
    return groups.size().to_frame("seeds").join(groups.apply(summary)).reset_index()


def with_means(rows):
    """Adds each seed's mean over a group of tasks, for the policies that ran on all of them."""
    parts = [rows]
    for name, (pattern, size) in GROUPS.items():
        own = rows[rows.task.str.contains(pattern)]
        groups = own.groupby(["policy", "seed", "dialogues"], sort=False)
        # A seed has the same goals in every task, so its errors may add up in full.
        means = groups[SCORES + ERRORS].mean()[groups.size() == size]
        parts.append(means.reset_index().assign(task=name))
    return pd.concat(parts)


def draw(table):
    means = table[table.task == "all 18"].set_index(["dialogues", "policy"])
    _, ax = plt.subplots(figsize=(7, 4), layout="constrained")
    order = means.reward[4_000].sort_values().index
    for dialogues in (1_000, 4_000):
        own = means.loc[dialogues].loc[order]
        ax.errorbar(
            own.reward, order, xerr=own.reward_se, fmt="o", label=f"{dialogues:,} dialogues"
        )
    ax.axvline(means.reward[0, "rule"], color="black", ls="--", label="the handcrafted policy")
    ax.set(xlabel="mean reward over the 18 tasks")
    ax.grid(alpha=0.3)
    ax.legend()
    plt.savefig(RESULTS / "pydial_benchmark.png", dpi=100)


def transfer():
    """One policy is trained on CR and SFR together, for 4,000 dialogues in all."""
    both, target = "pydial/CR/3+pydial/SFR/3", "pydial/LAP/3"
    source, learner = sweep({both: jd.learner("gnn", both)}), {target: jd.learner("gnn", target)}
    options = {"start": source, "eval_every": 250, "eval_episodes": PROTOCOL["test_episodes"]}
    rows = [
        played(target, [run.policy for run in source], policy="from the restaurants"),
        points(sweep(learner, 2_000, **options), policy="from the restaurants"),
    ]
    return over_seeds(pd.concat(rows))


def headroom():
    wide = {"net": "gnn", "dialogues_per_update": 100, "batch_size": 256, "epochs": 2}
    names = [f"pydial/{domain}/3" for domain in DOMAINS]
    learners = {task: jd.learner("ppo", task, **wide) for task in names}
    options = {"seeds": 3, "eval_every": 50_000, "test_episodes": 10_000}
    results = sweep(learners, 200_000, out="runs/pydial_headroom", **options)
    return over_seeds(points(results, policy="PPO, GNN, with rule"))


if __name__ == "__main__":
    others = {make.__name__: make for make in (transfer, headroom)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="; ".join(POLICIES | others))
    parser.add_argument("--domains", nargs="+", choices=DOMAINS, default=DOMAINS)
    parser.add_argument("--again", action="store_true")
    arguments = parser.parse_args()
    for name in set(arguments.names) - {*POLICIES, *others}:
        parser.error(f"there is no policy or table called {name!r}")
    for name in arguments.names or POLICIES | others:
        if name in POLICIES:
            for domain in arguments.domains:
                add_runs(name, domain, arguments.again)
        elif arguments.again or not (RESULTS / f"pydial_{name}.csv").exists():
            others[name]().round(4).to_csv(RESULTS / f"pydial_{name}.csv", index=False)
    table = over_seeds(with_means(saved_runs())).round(4)
    table = table[table.dialogues.isin([0, 1_000, 4_000])]
    table = pd.concat([table, pd.read_csv(TABLE)]).drop_duplicates(["policy", "task", "dialogues"])
    table.to_csv(TABLE, index=False)
    draw(table)
    print(table[table.task.isin(GROUPS)].to_string(index=False))
