"""GP-Sarsa's training speed and memory on pydial/LAP/3, beside PyDial's own.

    python experiments/gp_sarsa_speed.py CHECKOUT PYTHON2

The arguments are those of `pydial_against_original.py`. PyDial is timed on its first 100 dialogues,
where it is fastest, since its dictionary then grows. Both use the benchmark's settings.
"""

import json
import resource
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd

import jaxdial as jd

HERE = Path(__file__).parent


def pydial_rate():
    call = [sys.argv[2], HERE / "peers/pydial.py", sys.argv[1], "LAP", "3", "time-gp", "100", "0"]
    return json.loads(subprocess.run(call, stdout=subprocess.PIPE, check=True).stdout)["dialogues"]


def our_rates():
    """Of each thousand dialogues after the first, with the evaluation that follows it."""
    times, learner = [], jd.learner("gp-sarsa", "pydial/LAP/3", "paper")
    options = {"eval_every": 1_000, "eval_episodes": 500, "test_episodes": 500, "progress": False}
    jd.train(learner, callback=lambda row: times.append(time.process_time()), **options)
    return 1_000 / pd.Series(times[:4]).diff().dropna()


if __name__ == "__main__":
    ours, theirs = our_rates(), pydial_rate()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    row = {"dialogues_a_second": ours.mean(), "se": ours.sem(), "peak_gb": peak, "pydial": theirs}
    table = pd.DataFrame([row | {"times_pydial": ours.mean() / theirs}]).round(2)
    table.to_csv(HERE / "results/gp_sarsa_speed.csv", index=False)
    print(table.to_string(index=False))
