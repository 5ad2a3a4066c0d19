"""The table on cells that hold several values, in docs/results/own-domains.md.

    python experiments/list_cells.py FILE...

Each file is read with no settings. The page says where its files come from.
"""

import sys
import warnings
from pathlib import Path

import pandas as pd

import jaxdial as jd

RESULTS = Path(__file__).parent / "results"
SEEDS, EPISODES = 3, 5_000
METRICS = ("success", "success_se", "reward", "reward_se")


def measured(path):
    env = jd.make(path)
    print(env.summary(), flush=True)
    clean = env.replace(error_rate=0.0)
    runs = jd.sweep(
        jd.learner("dqn", path, net="gnn"), seeds=SEEDS, eval_every=4_000, progress=False
    )
    scores = {
        "rule, no noise": jd.evaluate(clean, jd.rule_policy(env), EPISODES, seed=1),
        "rule": jd.evaluate(env, jd.rule_policy(env), EPISODES, seed=1),
        "gnn": runs.summary().iloc[0],
    }
    for policy, own in scores.items():
        yield {"table": Path(path).name, "policy": policy} | {name: own[name] for name in METRICS}


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*(share names|left out)")
    table = pd.DataFrame([row for path in sys.argv[1:] for row in measured(path)]).round(4)
    print(table.to_string(index=False))
    table.to_csv(RESULTS / "list_cells.csv", index=False)
