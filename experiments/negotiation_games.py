"""What the experiments on Deal or No Deal share: the trained models, and their games."""

import functools
import time
from pathlib import Path

import numpy as np
import pandas as pd

import jaxdial as jd
from jaxdial.negotiation import evaluation
from jaxdial.negotiation.population import Population
from jaxdial.results import statistics
from jaxdial.storage.description import digest

RESULTS, RUNS, TASK = Path(__file__).parent / "results", Path("runs/negotiation"), "dealornodeal"
SEEDS, PARTNER_SEEDS = (0, 1, 2), (3, 4, 5)
AT_ONCE = 512  # games of one call, so that an agent is compiled once
METRICS = ("score", "partner_score", "agreed", "pareto", "turns")


@functools.cache
def likelihood(seed):
    learner = jd.learner("likelihood", TASK)
    return jd.train(learner, seed=seed, eval_every=2_500, out=RUNS / f"likelihood/{seed}")


def strangers(**settings):
    """The game against partners that no agent has trained or planned with."""
    partners = Population([likelihood(seed).policy for seed in PARTNER_SEEDS])
    return jd.make(TASK, partner=partners, **settings)


def kept(name, inputs, compute):
    """The table that `compute` gives for these `inputs`, from an earlier run if there was one."""
    file = RUNS / f"{name}-{digest(inputs)[-16:]}.json"
    if not file.exists():
        compute().to_json(file.with_suffix(".part"))
        file.with_suffix(".part").replace(file)
    return pd.read_json(file)


def games(env, player, seed, count):
    """The first `count` games of a training seed. Every agent of that seed meets the same ones."""

    def play(*arguments):
        began = time.process_time()
        table = jd.evaluate(*arguments, per_episode=True)
        return table.assign(seconds=(time.process_time() - began) / len(table))

    parts = []
    for first in range(0, count, AT_ONCE):
        arguments = env, player, min(count - first, AT_ONCE), seed + 100 * first // AT_ONCE
        parts.append(kept("games", arguments, functools.partial(play, *arguments)))
    return pd.concat(parts, ignore_index=True).rename_axis("game").assign(seed=seed).reset_index()


def figures(table):
    """Means, whose errors cover both the training seeds and the scenarios."""

    def summary(rows):
        return pd.Series(evaluation.summarise(rows[[*METRICS, "scenario"]].to_dict("series")))

    pooled, by_seed = summary(table), table.groupby("seed").apply(summary)
    for name in METRICS:
        pooled[f"{name}_se"] = np.hypot(pooled[f"{name}_se"], np.nan_to_num(by_seed[name].sem()))
    return {"games": len(table), **pooled}


def gain(table, rival):
    """Points over a rival in the same games, with 95% intervals.

    One is over scenarios, for these trained models. The other also covers the training seeds.
    """
    paired = table.merge(rival, on=["seed", "game", "scenario"], suffixes=("", "_rival"))
    gains = paired.score - paired.score_rival
    mean, error = evaluation.ratio(gains, np.ones(len(gains)), paired.scenario)
    by_seed = gains.groupby(paired.seed).mean().to_numpy()
    wide = statistics.mean(by_seed[None], sampling=statistics.Sampling(shared=error))
    return {
        "gain": mean,
        "gain_low": mean - 1.97 * error,  # Student's t for 200 scenarios
        "gain_high": mean + 1.97 * error,
        "gain_low_with_seeds": wide.low,
        "gain_high_with_seeds": wide.high,
        "gain_by_seed": " ".join(f"{each:.2f}" for each in by_seed),
    }


def write(name, rows):
    table = pd.DataFrame(rows).round(4)
    table.to_csv(RESULTS / f"{name}.csv", index=False)
    print(table.to_string(index=False))
