"""What users wait for: whole commands and single calls, small and large. Linux only.

    taskset -c 0 python experiments/command_costs.py [commands] [calls]

Figures are CPU seconds. Each command runs twice, as a fresh process: with an empty compilation
cache, and then with the one that it left. Each call is made twice in one fresh process, with no
such cache. `calls` reads the run folders that `commands` leaves in runs/costs. A command's
peak memory cannot read below this script's own, which Linux hands on to it.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
from matplotlib import get_cachedir

from jaxdial import downloads
from jaxdial.bench import workloads

RUNS = Path("runs/costs")
COMMANDS = {  # and their repeats
    "--help": 5,
    "train zodiac": 3,
    f"train zodiac --seeds 100 --budget 100 --out {RUNS}/many": 1,
    f"train movie --budget 10000 --out {RUNS}/movie": 1,
    "eval zodiac --policy rule": 1,
    f"report {RUNS}/many": 1,
}

# Each group is a process. A line that starts with a space is not timed.
CALLS = [
    """
import jaxdial as jd
jd.make("zodiac")
jd.make("restaurant")
jd.make("movie")
jd.make("pydial/SFR/6")
jd.make("negotiation")
jd.make("dealornodeal")
jd.make("spelling")
jd.make("spelling/lm1b")
jd.make("e2e")
jd.make("multi30k")
""",
    f"""
 import jaxdial as jd; jd.load; zodiac = jd.make("zodiac")
policy = jd.load("{RUNS}/many")[99].policy
jd.evaluate(zodiac, policy, 1_000)
jd.evaluate(zodiac, policy, 1_000_000)
jd.transcript(zodiac, policy)
 from jaxdial import gym; small = gym.DialogueEnv(zodiac)
small.reset(seed=0)
small.step(0)
""",
    f"""
 import jaxdial as jd; jd.load; movie = jd.make("movie", slot_error=0.1)
policy = jd.load("{RUNS}/movie")[0].policy
jd.evaluate(movie, policy, 10_000)
jd.transcript(movie, policy)
 from jaxdial import gym; large = gym.DialogueVectorEnv(movie, 256)
large.reset(seed=0)
large.step([0] * 256)
 laptops = jd.make("pydial/LAP/6"); rule = jd.rule_policy(laptops)
agent = jd.Agent(laptops, rule)
agent.reply("I want a light laptop for business")
""",
]
TIMER = """
import json, sys, time
names, seconds = {}, {}
for line in sys.argv[1].strip("\\n").splitlines():
    if line.startswith(" "):
        exec(line.strip(), names)
        continue
    for turn in ("first", "second"):
        began = time.process_time()
        exec(line, names)
        seconds.setdefault(line, {})[turn] = time.process_time() - began
print(json.dumps(seconds))
"""


def environment(cache_home):
    """As a user has it who has set nothing, apart from an empty folder for compiled programs."""
    plain = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    kept = {"JAXDIAL_DATA": downloads.folder("movie").parent, "MPLCONFIGDIR": get_cachedir()}
    return plain | kept | {"XDG_CACHE_HOME": cache_home}


def cost(words, cache_home):
    if "--out" in words:  # or else the second command would find its work done
        shutil.rmtree(words[words.index("--out") + 1], ignore_errors=True)
    call = [sys.executable, "-m", "jaxdial", *words]
    process = subprocess.Popen(call, stdout=subprocess.DEVNULL, env=environment(cache_home))
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"jaxdial {' '.join(words)} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def commands():
    for command, repeats in COMMANDS.items():
        costs = []
        for _ in range(repeats):
            with tempfile.TemporaryDirectory() as home:
                costs.append([*cost(command.split(), home), *cost(command.split(), home)])
        runs = pd.DataFrame(costs, columns=["first", "first_mb", "second", "second_mb"])
        errors = runs[["first", "second"]].sem().add_suffix("_se")
        yield {"command": command, "repeats": repeats, **runs.mean(), **errors}


def calls():
    for lines in CALLS:
        with tempfile.TemporaryDirectory() as home:
            call = [sys.executable, "-c", TIMER, lines]
            printed = subprocess.check_output(call, env=environment(home))
        yield from ({"call": line, **seconds} for line, seconds in json.loads(printed).items())


if __name__ == "__main__":
    tables = {"commands": commands, "calls": calls}
    for name in sys.argv[1:] or tables:
        table = pd.DataFrame(tables[name]()).round(5)
        print(table.to_string(index=False))
        file = Path(__file__).parent / f"results/costs_of_{name}.csv"
        table.assign(**workloads.hardware()).to_csv(file, index=False)
