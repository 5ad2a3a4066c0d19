"""The PyDial benchmark with its learning curves, further policies, headroom and transfer to LAP.

    python experiments/pydial_benchmark.py [--full] [TABLE ...]

The runs are kept under runs/, so the same command resumes. `--full` is for an accelerator: it runs
ten seeds of every policy on every task.
"""

import argparse
from pathlib import Path

import pandas as pd
from matplotlib import pyplot as plt

import jaxdial as jd
from jaxdial.results import statistics

RESULTS = Path(__file__).parent / "results"
DOMAINS = ("CR", "SFR", "LAP")
PROTOCOL = {"eval_every": 500, "eval_episodes": 500, "test_episodes": 2_000}
SCORES = ["success", "reward"]
ERRORS = [f"{name}_se" for name in SCORES]
# Learner, preset and settings.
POLICIES = {
    "tuned GNN": ("gnn", "tuned", {}),
    "tuned GNN, no rule": ("gnn", "tuned", {"rule_probability": 0}),
    "GNN-M": ("gnn", "paper", {}),
    "DQN": ("dqn", "paper", {}),
    "GNN-A": ("gnn", "paper", {"aggregate": "attention"}),
    "GNN-M-C": ("gnn", "paper", {"graph": "learned"}),
    "GNN-A-C": ("gnn", "paper", {"aggregate": "attention", "graph": "learned"}),
    "A2C": ("a2c", "paper", {}),
    "PPO, with rule": ("ppo", "tuned", {}),
}
ON_EVERY_TASK = ("DQN", "GNN-M", "tuned GNN")
VARIANTS = ("GNN-A", "GNN-M-C", "GNN-A-C", "A2C", "PPO, with rule")
GROUPS = {"all 18": (r".", 18), "SFR and LAP": ("SFR|LAP", 12), "environment 3": ("/3", 3)}


def sweep(folder, learners, budget=4_000, **options):
    options = {"seeds": SEEDS, **PROTOCOL, **options}
    folder = "".join(letter if letter.isalnum() else "_" for letter in folder)
    return jd.sweep(learners, budget=budget, out=f"runs/pydial_{folder}_{SEEDS}", **options)


def tasks(policy, domain):
    numbers = range(1, 7) if FULL or policy in ON_EVERY_TASK else [3]
    return [f"pydial/{domain}/{number}" for number in numbers]


def trained(policy, domain):
    name, preset, settings = POLICIES[policy]
    learners = {task: jd.learner(name, task, preset, **settings) for task in tasks(policy, domain)}
    results = sweep(f"{policy} {domain}", learners)
    print(policy, results.summary()[["name", *SCORES]], sep="\n", flush=True)
    return results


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


def draw(table, file):
    groups = [group for group in ("all 18", "environment 3") if (table.task == group).any()]
    size = 2 + 4 * len(groups), 4
    _, [axes] = plt.subplots(1, len(groups), figsize=size, layout="constrained", squeeze=False)
    colours = {policy: f"C{number}" for number, policy in enumerate(POLICIES)}
    for ax, group in zip(axes, groups, strict=True):
        for policy, curve in table[table.task == group].groupby("policy", sort=False):
            if policy == "rule":
                ax.axhline(curve.reward.item(), color="black", ls="--", label=policy)
                continue
            curve, colour = curve.sort_values("dialogues"), colours[policy]
            band = curve.reward - curve.reward_se, curve.reward + curve.reward_se
            ax.plot(curve.dialogues, curve.reward, color=colour, label=policy)
            ax.fill_between(curve.dialogues, *band, color=colour, alpha=0.2, lw=0)
        ax.set(title=f"Mean over {group}", xlabel="training dialogues", ylabel="reward")
        ax.set_ylim(-2, 13)
        ax.grid(alpha=0.3)
    axes[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5))
    plt.savefig(file, dpi=100)


def compare(name, policies):
    """The table of `policies` beside the rule policy, on all of their tasks."""
    names = {task: None for p in policies for domain in DOMAINS for task in tasks(p, domain)}
    rows = [played(task, [jd.rule_policy(jd.make(task))] * SEEDS, policy="rule") for task in names]
    rows += [points(trained(p, domain), policy=p) for p in policies for domain in DOMAINS]
    table = over_seeds(with_means(pd.concat(rows)))
    draw(table, RESULTS / f"pydial_{name}.png")
    return table[table.dialogues.isin([0, 1_000, 4_000])]


def benchmark():
    return compare("benchmark", [policy for policy in POLICIES if policy not in VARIANTS])


def variants():
    return compare("variants", VARIANTS)


def transfer():
    """One policy is trained on CR and SFR together, for 4,000 dialogues in all."""
    both, target = "pydial/CR/3+pydial/SFR/3", "pydial/LAP/3"
    source = sweep("source", {both: jd.learner("gnn", both)})
    learner = {target: jd.learner("gnn", target)}
    rows = [
        played(target, [run.policy for run in source], policy="trained on CR and SFR"),
        points(sweep("fine", learner, 1_000, start=source), policy="then trained on LAP"),
        points(trained("tuned GNN", "LAP"), policy="trained on LAP alone"),
    ]
    table = over_seeds(pd.concat(rows))
    return table[(table.task == target) & table.dialogues.isin([0, 500, 1_000, 4_000])]


def headroom():
    wide = {"net": "gnn", "dialogues_per_update": 100, "batch_size": 256, "epochs": 2}
    names = [f"pydial/{domain}/3" for domain in DOMAINS]
    learners = {task: jd.learner("ppo", task, **wide) for task in names}
    options = {"seeds": SEEDS if FULL else 3, "eval_every": 50_000, "test_episodes": 10_000}
    return over_seeds(
        points(sweep("headroom", learners, 200_000, **options), policy="PPO, GNN, with rule")
    )


if __name__ == "__main__":
    tables = {make.__name__: make for make in (benchmark, variants, transfer, headroom)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=", ".join(tables))
    parser.add_argument("--full", action="store_true")
    arguments = parser.parse_args()
    FULL, SEEDS = arguments.full, 10 if arguments.full else 5
    for name in arguments.tables or tables:
        table = tables[name]().round(4)
        table.to_csv(RESULTS / f"pydial_{name}.csv", index=False)
        print(table.to_string(index=False), end="\n\n", flush=True)
