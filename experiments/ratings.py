"""What training on rated dialogues does to a policy, with scripted raters on `restaurant`.

python -m experiments.ratings
"""

import tempfile
from pathlib import Path

import pandas as pd

import jaxdial as jd
from tests.chat.raters import RATERS, collect, measured

SEEDS, DIALOGUES = 3, 50


def main():
    env, rows = jd.make("restaurant"), []
    quick = {"eval_every": 4_000, "eval_episodes": 200, "test_episodes": 200}
    for run in jd.sweep(jd.DQN(env), seeds=SEEDS, seed=10, **quick):
        rows.append({"rater": "none", **measured(env, run.policy)})
        for name, rater in RATERS.items():
            with tempfile.TemporaryDirectory() as folder:
                collect(env, run.policy, rater, DIALOGUES, file := Path(folder, "rated.jsonl"))
                after = jd.train(jd.Rated.of(run.learner, file), seed=run.seed, start=run, **quick)
            rows.append({"rater": name, **measured(env, after.policy)})
    groups = pd.DataFrame(rows).groupby("rater", sort=False)
    table = groups.mean().join(groups.sem(), rsuffix="_se").round(3)
    table.to_csv(Path(__file__).parent / "results" / "ratings.csv")
    print(table)


if __name__ == "__main__":
    main()
