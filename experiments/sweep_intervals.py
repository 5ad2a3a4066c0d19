"""How often the 95% intervals hold the true value, on made-up scores where that is known.

python -m experiments.sweep_intervals
"""

import itertools
from pathlib import Path

import pandas as pd

from tests.interval_coverage import KINDS, coverage

if __name__ == "__main__":
    cases = itertools.product(KINDS, (1, 6), range(2, 11))
    table = pd.DataFrame([coverage(*case) for case in cases]).round(4)
    table.to_csv(Path(__file__).parent / "results/sweep_intervals.csv", index=False)
    groups = table.drop(columns=["seeds", "trials"]).groupby(["scores", "tasks"], sort=False)
    print(groups.agg(["min", "max"]).to_string())
