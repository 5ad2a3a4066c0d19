"""Training, self-play and planning beside the authors' programs, in CPU seconds on one core.

    taskset -c 0 python experiments/negotiation_speed.py [PYTHON NEGOTIATOR BADP]

PYTHON is an interpreter of your own with torch. NEGOTIATOR and BADP are checkouts of
facebookresearch/end-to-end-negotiator and jys5609/BADP-RL. Leave JAX's compilation cache off.
Without them, only jaxdial is timed, and the authors' times are kept from the last table.
"""

import functools
import json
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd

import jaxdial as jd
from jaxdial.bench import workloads

HERE, TASK = Path(__file__).parent, "dealornodeal"
TABLE = HERE / "results/negotiation_speed.csv"


@functools.cache
def authors(name):
    """The mean and the error of their seconds."""
    if len(sys.argv) == 1:
        start = {"training": "training", "self-play": "a self-play", "badp": "a BADP"}[name]
        table = pd.read_csv(TABLE)
        return tuple(table[table.work.str.startswith(start)].iloc[0][["authors", "authors_se"]])
    checkout = sys.argv[2 if name == "training" else 3]
    command = [sys.argv[1], HERE.resolve() / "peers/negotiator.py", checkout, name]
    theirs = pd.Series(json.loads(subprocess.check_output(command)))
    return theirs.mean(), theirs.sem()


def beside(work, name, ours, error=None, **notes):
    theirs, their_error = authors(name)
    row = {"work": work, "seconds": ours, "seconds_se": error, "authors": theirs}
    return row | {"authors_se": their_error, "ratio": theirs / ours, **notes}


def per_dialogue(env, policy, count):
    timed = workloads.measure(workloads.games(env, policy, count), time.process_time)
    return 1 / timed["per_second"], timed["per_second_se"] / timed["per_second"] ** 2


def rows():
    began = time.process_time()
    run = jd.train(jd.learner("likelihood", TASK), eval_every=10**6, test_episodes=1_000)
    seconds, work = time.process_time() - began, "training, with loading, compiling and testing"
    yield beside(work, "training", seconds, perplexity=run.metrics["perplexity"])
    yield from games(run)


def games(run):
    env = jd.make(TASK, split="selfplay")
    yield beside("a self-play dialogue", "self-play", *per_dialogue(env, run.policy, 4_000))

    env = jd.make(TASK, split="selfplay", scenarios=100, partner_temperature=1.0)
    for preset in ("paper", "tuned"):
        planner = jd.planner("badp", run.policy, preset)
        yield beside(f"a BADP dialogue, {preset}", "badp", *per_dialogue(env, planner, 128))

    waits = []
    for seed in range(20):
        chat = jd.Bargain(
            jd.make(TASK), jd.planner("badp", run.policy, assumed_temperature=1.0), seed
        )
        began = time.process_time()
        if "What do you take" not in chat.opening:
            chat.reply("i would like the hats and a book")
            waits.append(time.process_time() - began)
    waits = pd.Series(waits[1:])
    yield {"work": "a chat reply", "seconds": waits.mean(), "seconds_se": waits.sem()}


if __name__ == "__main__":
    table = pd.DataFrame(rows())
    table.to_csv(TABLE, index=False, float_format="%.4g")
    print(table.to_string(index=False))
