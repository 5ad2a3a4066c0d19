"""Time, memory and the price of checkpoints, for sweeps large and small. Linux only.

taskset -c 0 python experiments/sweep_costs.py runs|budget|saving|growth
taskset -c 0,1 python experiments/sweep_costs.py cores
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import joblib
import numpy as np
import pandas as pd

import jaxdial as jd
from jaxdial.run import engine
from jaxdial.storage.folder import Folder

RATES = {"learning_rate": [1e-4, 2e-4, 3e-4, 5e-4, 7e-4, 1e-3, 2e-3, 3e-3, 5e-3, 1e-2]}
SHARED_BUDGETS = {"zodiac": 1_000, "movie": 1_500}  # of the runs that two cores share
spans, unsaved = [], []


def clocks():
    return np.array([time.monotonic(), time.process_time()])


def watch_saves():
    """Notes how long each save held up training, and how old the work was that it made safe."""
    keep, flush = engine.Engine._keep, Folder.flush

    def timed_keep(*arguments):
        began = time.monotonic()
        keep(*arguments)
        spans.append(time.monotonic() - began)

    def timed_flush(folder):
        since = folder.unsaved_since
        flush(folder)
        unsaved.append(time.monotonic() - since)

    engine.Engine._keep, Folder.flush = timed_keep, timed_flush


def measure(task, runs, budget=None, saved=True, workers=None, **settings):
    grid = RATES if runs > 10 else {}
    learner = jd.learner("dqn", task, **settings)
    options = {
        "seeds": runs // 10 if grid else runs,
        "budget": budget,
        "workers": workers,
        "progress": False,
    }
    spans.clear(), unsaved.clear()
    Path("/proc/self/clear_refs").write_text("5")  # starts the peak again
    with tempfile.TemporaryDirectory() as out:
        began = clocks()
        results = jd.sweep(learner, grid, out=out if saved else None, **options)
        seconds, cpu = clocks() - began
        disk = sum(file.stat().st_size for file in Path(out).rglob("*") if file.is_file())
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    row = {"task": task, "runs": len(results.final), "budget": results[0].spent, "saved": saved}
    row |= {"cores": joblib.cpu_count(), "seconds": seconds, "cpu_seconds": cpu}
    row |= {"peak_gb": int(peak[1]) * 1024e-9, "disk_mb": disk / 1e6}
    if saved and (workers or row["cores"]) == 1:  # With more, saves overlap with training.
        row["waiting_share"] = sum(spans) / seconds
        row["most_unsaved"] = max(unsaved)
    print(json.dumps(row), flush=True)
    return row


def runs():
    """The first row holds the compiling."""
    return [measure("zodiac", count, budget=200) for count in (1, 100, 1_000, 100)]


def budget():
    """The replay is full from about 17,000 dialogues."""
    return [measure("zodiac", 1, each) for each in (10, 2_000, 20_000, 200_000)]


def saving():
    """At the default budgets, after a sweep that compiles."""
    rows = []
    for task, count, pattern in [
        ("zodiac", 30, "yny"),
        ("movie", 1, "yy"),
        ("restaurant", 1, "yy"),
    ]:
        measure(task, 1, budget=10)
        rows += [measure(task, count, saved=saved == "y") for saved in pattern]
    return rows


def growth():
    """Five seeds, five more in their folder, and ten from the start, after compiling."""
    learner, rows = jd.learner("dqn", "zodiac"), []
    jd.train(learner, budget=10, progress=False)
    for _ in range(3):
        with tempfile.TemporaryDirectory() as out:
            row, tables = {}, []
            for name, seeds, folder in [("five", 5, "a"), ("five_more", 10, "a"), ("ten", 10, "b")]:
                began = time.monotonic()
                results = jd.sweep(
                    learner, seeds=seeds, out=Path(out, folder), workers=1, progress=False
                )
                row[name] = time.monotonic() - began
                tables.append(results.table)
        rows.append(row | {"same_bits": tables[1].equals(tables[2])})
        print(json.dumps(rows[-1]), flush=True)
    return rows


def cores():
    """One core, two cores, and as a control a process on each core with half of the runs."""
    first, second, *_ = map(str, sorted(os.sched_getaffinity(0)))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    a, b, both = servers = [
        subprocess.Popen(["taskset", "-c", chosen, sys.executable, __file__, "serve"], **pipes)
        for chosen in (first, second, f"{first},{second}")
    ]

    def seconds(task, count, *chosen):
        for server in chosen:
            print(task, count // len(chosen), file=server.stdin, flush=True)
        return max(json.loads(server.stdout.readline())["seconds"] for server in chosen)

    for task in SHARED_BUDGETS:
        seconds(task, 3, *servers)
    print("compiled", flush=True)
    arms = {"one_core": [a], "two_cores": [both], "two_processes": [a, b]}
    rows = [
        {"task": task, "runs": runs}
        | {name: seconds(task, runs, *arm) for name, arm in arms.items()}
        for task, runs in [("zodiac", 10), ("zodiac", 40), ("movie", 4)] * 4
    ]
    for server in servers:
        server.communicate()
    return rows


if __name__ == "__main__":
    watch_saves()
    if sys.argv[1] == "serve":
        for line in sys.stdin:
            task, count = line.split()
            measure(task, int(count), SHARED_BUDGETS[task])
    else:
        cases = {case.__name__: case for case in (runs, budget, saving, growth, cores)}
        table = pd.DataFrame(cases[sys.argv[1]]()).round(3)
        table.to_csv(Path(__file__).parent / f"results/sweep_{sys.argv[1]}.csv", index=False)
        print(table.to_string())
