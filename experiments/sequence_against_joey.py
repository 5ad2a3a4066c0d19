"""Likelihood training beside Joey NMT, at equal sizes, in real target tokens per second.

    taskset -c 0 python experiments/sequence_against_joey.py PYTHON [LIBRARY]

PYTHON is an interpreter of your own that has joeynmt 2.3 and torch. On an AMD processor, torch's
MKL takes slow kernels unless LIBRARY is preloaded: a shared library in which `mkl_serv_intel_cpu`
and `mkl_serv_intel_cpu_true` return 1, and `mkl_serv_cpuiszen` returns 0.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import jaxdial as jd
from jaxdial.bench import workloads

HERE = Path(__file__).parent
BATCH = 32
WORK = {  # task, its settings, units everywhere, tied output, and Joey's batches per repeat
    "spelling, length 10": ("spelling/lm1b", {"length": 10}, 100, False, 60),
    "spelling, length 30": ("spelling/lm1b", {"length": 30}, 100, False, 20),
    "multi30k": ("multi30k", {}, 256, True, 15),
}


def joey(corpus, size, tied, count, by_length, preload):
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(corpus.pairs["train"].source))[:29_000]
    drawn = jax.device_get(corpus.batch(jax.random.key(0), "train", rows))
    sides = ([row[row != 0].tolist() for row in side] for side in (drawn.source, drawn.target))
    pairs = list(zip(*sides, strict=True))
    if by_length:
        pairs.sort(key=lambda pair: (len(pair[1]), len(pair[0])))
    firsts = BATCH * rng.choice(len(pairs) // BATCH, (1 + workloads.REPEATS, count), replace=False)
    job = {
        "size": size,
        "tied": tied,
        "vocabularies": [len(corpus.codec.source), len(corpus.codec.target)],
        "repeats": [[pairs[first : first + BATCH] for first in repeat] for repeat in firsts],
    }
    command = [sys.argv[1], HERE / "peers/joey.py"]
    printed = subprocess.check_output(
        command, input=json.dumps(job), text=True, env=os.environ | preload
    )
    result = json.loads(printed.splitlines()[-1])
    rates = pd.Series(result["rates"])
    return {"weights": result["weights"], "per_second": rates.mean(), "per_second_se": rates.sem()}


def rows():
    for work, (task, settings, size, tied, count) in WORK.items():
        corpus = jd.make(task, **settings)
        net = jd.AttentionRNN(size, size, size, tied=tied)
        learner = jd.Likelihood(corpus, net, BATCH, optimizer="adam", validate_every=10**9)
        weights = jax.tree.leaves(jax.eval_shape(learner.init, jax.random.key(0)).weights)
        ours = workloads.measure(workloads.reading(learner))
        yield {"work": work, "program": "jaxdial", "weights": sum(x.size for x in weights), **ours}
        # As it comes, its batches are random. Helped, each holds pairs of one length.
        fast_kernels = {"LD_PRELOAD": sys.argv[2]} if sys.argv[2:] else {}
        cases = {"Joey NMT": (False, {}), "Joey NMT, helped": (True, fast_kernels)}
        for name, case in cases.items():
            theirs = joey(corpus, size, tied, count, *case)
            ratio = ours["per_second"] / theirs["per_second"]
            yield {"work": work, "program": name, **theirs, "jaxdial_times_this": ratio}


if __name__ == "__main__":
    table = pd.DataFrame(rows()).round(2)
    table.to_csv(HERE / "results/sequence_speed.csv", index=False)
    print(table.to_string(index=False))
