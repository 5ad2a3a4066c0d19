"""DQN on `movie`, beside scripts, under noise, on held-out goals and with parts taken away.

    python experiments/movie_dqn.py [TABLE ...]

The runs are kept under runs/, so the same command resumes.
"""

import sys
from pathlib import Path

import pandas as pd

import jaxdial as jd
from jaxdial.agents.policies import Script

RESULTS = Path(__file__).parent / "results"
SCORES = [name + part for name in ("success", "reward", "turns") for part in ("", "_se")]
ABLATIONS = {
    "tuned": {},
    "plain targets": {"double": False},
    "dueling heads": {"dueling": True},
    "one-step returns": {"n_step": 1},
    "no action gap": {"action_gap": 0},
    "no weight decay": {"weight_decay": 0},
    "no softmax": {"temperature": 0},
    "no averaging": {"average_rate": 1},
    "no rule policy": {"rule_probability": 0},
}


def sweep(folder, settings, seeds, budget=None):
    learners = {name: jd.learner("dqn", "movie", **each) for name, each in settings.items()}
    return jd.sweep(learners, seeds=seeds, budget=budget, out=f"runs/movie_{folder}")


def scores(results):
    """Final scores, and when the slowest seed first reached a success rate."""
    table = results.summary().set_index("name")[["dialogues", "seeds", *SCORES]]
    table["worst_seed_success"] = results.final.groupby("name").success.min()
    curves = results.table
    for rate in (0.5, 0.85):
        reached = curves.dialogues.where(curves.success >= rate)
        first = reached.groupby([curves.name, curves.seed]).min()
        table[f"all_seeds_{rate}_by"] = first.groupby("name").max(skipna=False)
    return table.reset_index()


def tuned():
    results = sweep("tuned", {"no noise": {}, "slot_error=0.2": {"slot_error": 0.2}}, seeds=10)
    results.plot("success").figure.savefig(RESULTS / "movie_tuned.png", dpi=110)
    return scores(results)


def split():
    return scores(
        sweep("split", {"train goals, tested on the rest": {"split": "train"}}, 5, 10_000)
    )


def paper():
    return scores(sweep("paper", {"paper": {"preset": "paper"}}, seeds=10, budget=10_000))


def ablations():
    return scores(sweep("ablations", ABLATIONS, seeds=5, budget=4_000))


def scripts():
    requests = ["moviename", "starttime", "city", "date", "theater", "numberofpeople"]
    informs = ["theater", "starttime", "date", "taskcomplete"]
    blind = [*(f"request_{s}" for s in requests), *(f"inform_{s}" for s in informs), "thanks"]
    rows = []
    for slot_error in (0.0, 0.2):
        env = jd.make("movie", slot_error=slot_error)
        for name, policy in {"rule": jd.rule_policy(env), "blind": Script.of(env, blind)}.items():
            score = jd.evaluate(env, policy, episodes=100_000)
            rows.append({"name": name, "slot_error": slot_error} | {n: score[n] for n in SCORES})
    return pd.DataFrame(rows)


if __name__ == "__main__":
    tables = {make.__name__: make for make in (scripts, tuned, split, paper, ablations)}
    for name in sys.argv[1:] or tables:
        table = tables[name]().round(4)
        table.to_csv(RESULTS / f"movie_{name}.csv", index=False)
        print(table.to_string(index=False), end="\n\n", flush=True)
