"""Wall time and peak memory of whole commands, start-up and compiling included. Linux only.

python experiments/command_costs.py
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import joblib
import pandas as pd

REPEATS = {
    "--help": 5,
    "train zodiac": 3,
    "eval movie --policy rule": 3,
    "train movie --seeds 10": 1,
}


def cost(command):
    began = time.perf_counter()
    call = [sys.executable, "-m", "jaxdial", *command.split()]
    process = subprocess.Popen(call, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"jaxdial {command} failed")
    return {"seconds": time.perf_counter() - began, "peak_mb": usage.ru_maxrss / 1000}


if __name__ == "__main__":
    rows = [{"command": c, **cost(c)} for c, repeats in REPEATS.items() for _ in range(repeats)]
    groups = pd.DataFrame(rows).groupby("command", sort=False)
    table = groups.agg(
        repeats=("seconds", "size"),
        seconds=("seconds", "mean"),
        seconds_se=("seconds", "sem"),
        peak_mb=("peak_mb", "max"),
    )
    table = table.assign(cores=joblib.cpu_count()).round(2)
    table.to_csv(Path(__file__).parent / "results/command_costs.csv")
    print(table.to_string())
