"""What the sequence experiments share: methods trained from one start, and paired differences."""

from pathlib import Path

import numpy as np
import pandas as pd

import jaxdial as jd
from jaxdial.seq2seq import scores

RESULTS = Path(__file__).parent / "results"
CONTROL = "likelihood, trained on"
METHODS = {
    "actor-critic with mixing": ("actor-critic", {}),
    "actor-critic": ("actor-critic", {"mixing": 0}),
    "REINFORCE with a critic": ("reinforce", {"mixing": 0}),
}


def sweep(folder, learner, seeds, **options):
    # Choosing the best weights has its own interval; the curves are only for watching.
    curves = {"eval_every": 1_000, "eval_episodes": 10_000}
    return jd.sweep(learner, seeds=seeds, out=f"runs/{folder}", **curves, **options)


def trained(folder, task, seeds, methods, further_seeds=None, **settings):
    """Results by method. For each seed they share one pre-trained actor and one critic."""
    first = sweep(f"{folder}/likelihood", jd.learner("likelihood", task, **settings), seeds)
    results = {"likelihood": first}
    if not methods:
        return results
    seeds = further_seeds or seeds
    tuned = jd.learner("actor-critic", task, **settings)
    (alone,) = tuned.stages(started=True)
    start = sweep(f"{folder}/critic", alone.learner, seeds, start=first, budget=alone.budget)
    schedule = ("learning_rate", "decay_horizon", "validate_every", "batch_size", "optimizer")
    same = {name: getattr(tuned, name) for name in schedule}
    learners = {CONTROL: jd.learner("likelihood", task, keep_best="reward", **same, **settings)}
    for method in methods:
        name, own = METHODS[method]
        learners[method] = jd.learner(name, task, critic_updates=0, **own, **settings)
    for method, learner in learners.items():
        path = f"{folder}/{method.replace(',', '').replace(' ', '_')}"
        results[method] = sweep(path, learner, seeds, start=start, budget=tuned.default_budget)
    return results


def compared(corpus, models, control=CONTROL):
    """A row per model on the same test inputs, with a 95% paired interval against the control."""
    metric, rows, draws = corpus.metric, {}, {}
    for name, model in models.items():
        table = jd.evaluate(corpus, model, per_episode=True)
        statistics = metric.statistics(list(table.output), list(table.references))
        draws[name] = scores.resampled(metric, statistics, 2_000)
        score, error = metric.of_totals(statistics.sum(0)), draws[name].std(ddof=1)
        rows[name] = {"method": name, metric.name: score, f"{metric.name}_se": error}
    for name in rows.keys() - {control} if control in rows else ():
        low, high = np.quantile(draws[name] - draws[control], [0.025, 0.975])
        change = rows[name][metric.name] - rows[control][metric.name]
        rows[name] |= {"change": change, "change_low": low, "change_high": high}
    return pd.DataFrame(rows.values())


def write(tables, names):
    for name in names:
        table = tables[name]().round(4)
        table.to_csv(RESULTS / f"sequence_{name}.csv", index=False)
        print(table.to_string(index=False), end="\n\n", flush=True)
