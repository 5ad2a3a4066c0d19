"""The tables of docs/results/own-domains.md.

    python experiments/own_domains.py quality scale

`quality` writes the databases of `jaxdial download pydial` as CSV files and learns from those.
`scale` times each size in a fresh process, with compiling.
"""

import concurrent.futures
import multiprocessing
import os
import resource
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import jaxdial as jd
from jaxdial import downloads
from jaxdial.tables import builtin, domain, pydial_rules

RESULTS = Path(__file__).parent / "results"
SEEDS, EPISODES = 3, 10_000
# How many values each of the 20 slots has.
SIZES = (2, 2, 3, 3, 4, 5, 5, 6, 8, 10, 12, 15, 20, 30, 50, 80, 120, 200, 500, 2_000)
SCALES = (
    (5_000, ".csv", None),
    (50_000, ".csv", "dqn"),
    (50_000, ".json", None),
    (50_000, ".xlsx", None),
    (500_000, ".csv", None),
    (600_000, ".csv", None),
)


def quality(folder):
    """Each table is read with no settings, and none of PyDial's rules."""
    rows = []
    for stem in builtin.FILES.values():
        path = folder / f"{stem}.csv"
        records = pydial_rules.records_of(downloads.read("pydial", f"{stem}-dbase.db"), stem)
        pd.DataFrame(records).to_csv(path, index=False)
        env = jd.make(path)
        row = {"table": stem, "constraints": len(env.domain.ontology.constraints)}
        for name, rate in (("rule_clean", 0.0), ("rule", 0.15)):
            scores = jd.evaluate(
                env.replace(error_rate=rate), jd.rule_policy(env), EPISODES, seed=1
            )
            row |= figures(name, scores)
        runs = jd.sweep(
            jd.learner("dqn", path, net="gnn"), seeds=SEEDS, eval_every=4_000, progress=False
        )
        row |= figures("gnn", runs.summary().iloc[0])
        rows.append(row | {"gnn_worst_reward": min(run.metrics["reward"] for run in runs)})
        print(rows[-1], flush=True)
    return rows


def figures(name, scores):
    return {f"{name}_{m}": scores[m] for m in ("success", "success_se", "reward", "reward_se")}


def write_products(path, rows):
    """A name and 20 slots, whose values are the rarer the later they come."""
    rng = np.random.default_rng(0)
    columns = {"name": [f"product {number}" for number in range(rows)]}
    for slot, size in enumerate(SIZES):
        weights = 1 / np.arange(1, size + 1)
        values = np.array([f"kind {value}" for value in range(size)], object)
        columns[f"slot_{slot}"] = rng.choice(values, rows, p=weights / weights.sum())
    frame = pd.DataFrame(columns)
    if path.suffix == ".json":
        frame.to_json(path, orient="records")
    else:
        (frame.to_csv if path.suffix == ".csv" else frame.to_excel)(path, index=False)


def cost(path, learner):
    """CPU seconds and the process's peak memory."""
    jd.make("restaurant")  # Imports are no part of loading.
    began, row = time.process_time(), {}
    try:
        row["slots"] = len(jd.make(path).domain.ontology.constraints)
    except jd.UsageError as error:
        assert f"{domain.MAX_ROWS:,} rows" in str(error)
        row["refused"] = True
    row["load_seconds"] = time.process_time() - began
    if learner:
        began = time.process_time()
        run = jd.train(jd.learner(learner, path), out=f"{path}.{learner}", progress=False)
        row |= {"train_seconds": time.process_time() - began} | figures("trained", run.metrics)
    return row | {"peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9}


def apart(function, *arguments):
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function, *arguments).result()


def scale(folder):
    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
    rows = []
    for size, extension, learner in SCALES:
        path = folder / f"products-{size}{extension}"
        if not path.exists():
            apart(write_products, path, size)  # A child inherits its parent's peak memory.
        rows.append({"rows": size, "format": extension, "learner": learner})
        rows[-1] |= apart(cost, path, learner)
        print(rows[-1], flush=True)
    return rows


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*share names")
    for name in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as scratch:
            table = pd.DataFrame({"quality": quality, "scale": scale}[name](Path(scratch)))
        table.round(4).to_csv(RESULTS / f"own_domains_{name}.csv", index=False)
