"""PPO and imitation on `multiwoz`, beside the rule policy.

    python experiments/multiwoz_ppo.py [default noise corpus scratch]

Each part writes its own table. Seeds count from 0; the defaults were chosen on seeds from 100 up.
"""

import sys
import time
from pathlib import Path

import pandas as pd

import jaxdial as jd

SCORES = ["strict_success", "success", "complete", "book_rate", "inform_f1", "turns"]
SCORES += ["acts_per_turn", "reward"]
EPISODES, NOISE, SHORT = 10_000, 0.1, 48_000


def rule(env):
    scores = jd.evaluate(env, jd.rule_policy(env), EPISODES)
    return {"policy": "rule"} | {name: scores[name] for m in SCORES for name in (m, f"{m}_se")}


def trained(name, learner, seeds, **options):
    """The runs, and their row. Errors are over seeds. The runs share one compiled program."""
    began = time.process_time()
    results = jd.sweep(learner, seeds=seeds, parallel=1, workers=1, progress=False, **options)
    seconds, final = time.process_time() - began, pd.DataFrame(run.metrics for run in results)
    row = {"policy": name, "seeds": seeds, "cpu_seconds_per_seed": seconds / seeds}
    for metric in SCORES:
        row |= {metric: final[metric].mean(), f"{metric}_se": final[metric].sem()}
    return results, row | {f"worst_{m}": final[m].min() for m in ("strict_success", "inform_f1")}


def default(env):
    return rule(env), trained("ppo", jd.PPO(env), 5)[1]


def noise(env):
    noisy = env.replace(slot_error=NOISE)
    return rule(noisy), trained("ppo", jd.PPO(noisy), 3, budget=SHORT)[1]


def corpus(env):
    people, row = trained("imitation of the corpus", jd.Imitation(env, data=env.corpus()), 3)
    return row, trained("ppo from that", jd.PPO(env, rule_weight=0), 3, budget=SHORT, start=people)[
        1
    ]


def scratch(env):
    """With no teacher. A low discount keeps a new policy from making every user hang up."""
    exploring = jd.PPO(env, rule_weight=0, discount=0.85, trace_decay=0.5, entropy_weight=0.008)
    first, row = trained("ppo with no teacher, discount=0.85", exploring, 3, budget=SHORT)
    return row, trained("ppo from that", jd.PPO(env, rule_weight=0), 3, budget=SHORT, start=first)[
        1
    ]


if __name__ == "__main__":
    parts = {part.__name__: part for part in (default, noise, corpus, scratch)}
    for name in sys.argv[1:] or parts:
        table = pd.DataFrame(parts[name](jd.make("multiwoz"))).round(4)
        table.to_csv(Path(__file__).parent / f"results/multiwoz_{name}.csv", index=False)
        print(table.to_string(index=False), end="\n\n", flush=True)
