"""PPO and imitation on `multiwoz`, beside the rule policy.

    python experiments/multiwoz_ppo.py [default noise corpus memory]

Each part writes its own table. Seeds count from 0; the defaults were chosen on seeds from 100 up.
"""

import resource
import sys
import time
from pathlib import Path

import pandas as pd

import jaxdial as jd

SCORES = ["strict_success", "success", "complete", "book_rate", "inform_f1", "turns"]
SCORES += ["acts_per_turn", "reward"]
EPISODES, NOISE, SHORT = 10_000, 0.1, 48_000


def by_hand(env):
    for policy, built in {"rule": jd.rule_policy(env), "teacher": env.teacher()}.items():
        scores = jd.evaluate(env, built, EPISODES)
        yield {"policy": policy} | {name: scores[name] for m in SCORES for name in (m, f"{m}_se")}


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
    return *by_hand(env), trained("ppo", jd.PPO(env), 5)[1]


def noise(env):
    noisy = env.replace(slot_error=NOISE)
    return *by_hand(noisy), trained("ppo", jd.PPO(noisy), 3)[1]


def corpus(env):
    people, row = trained("imitation of the corpus", jd.Imitation(env, data=env.corpus()), 3)
    ppo = jd.PPO(env, rule_weight=0, start_dialogues=0)
    return row, trained("ppo from that", ppo, 3, budget=SHORT, start=people)[1]


def memory(env):
    """The peak of this process on Linux, so it runs first. A longer budget needs no more."""
    jd.sweep(jd.PPO(env), seeds=10, budget=1_280, workers=1, progress=False)
    return [{"seeds": 10, "peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6}]


if __name__ == "__main__":
    parts = {part.__name__: part for part in (default, noise, corpus, memory)}
    for name in sys.argv[1:] or ["memory", "default", "noise", "corpus"]:
        table = pd.DataFrame(parts[name](jd.make("multiwoz"))).round(4)
        table.to_csv(Path(__file__).parent / f"results/multiwoz_{name}.csv", index=False)
        print(table.to_string(index=False), end="\n\n", flush=True)
