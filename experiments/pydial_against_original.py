"""The PyDial tasks beside the original program: turn by turn, in statistics, and in speed.

    python -m experiments.pydial_against_original CHECKOUT PYTHON2 FOLDER [TABLE ...]

CHECKOUT is paulaWesselmann/testing_pydial at commit 3b08513. PYTHON2 is a Python 2.7 with NumPy,
SciPy and, for the speed of its DQN, TensorFlow 1. FOLDER keeps the original's dialogues, which
take half an hour to play. A TABLE is probes, lockstep, parity, teacher or speed; by default, all.
"""

import collections
import gzip
import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import jaxdial as jd
from jaxdial.bench import suite
from jaxdial.envs.slot_filling import summary_actions, tracker
from jaxdial.envs.slot_filling.acts import System
from jaxdial.envs.slot_filling.ontology import ABSENT, DONT_CARE
from jaxdial.ops import bitset
from jaxdial.workarounds.random import CounterRNG
from tests.envs.slot_filling import pydial_statistics as statistics
from tests.envs.slot_filling.pydial_acts import hypotheses, parse, system_act, system_kind

HERE = Path(__file__).parent
DOMAINS, DIALOGUES, SEED = ("CR", "SFR", "LAP"), 500, 2
PROBES = [
    (1, "eager"), (4, "eager"), (6, "eager"), (3, "priority"), (2, "script"), (4, "script"),
    (3, "rule"),
]  # fmt: skip


def original(*arguments):
    call = [sys.argv[2], HERE / "peers/pydial.py", sys.argv[1], *map(str, arguments)]
    return subprocess.run(call, stdout=subprocess.PIPE, check=True).stdout


def recorded():
    """The task, policy and dialogues of each of the original's runs."""
    for number, policy in PROBES:
        for domain in DOMAINS:
            path = Path(sys.argv[3], f"{domain}-{number}-{policy}-{SEED}.jsonl.gz")
            if not path.exists():
                path.write_bytes(gzip.compress(original(domain, number, policy, DIALOGUES, SEED)))
            with gzip.open(path) as lines:
                yield f"pydial/{domain}/{number}", policy, [json.loads(line) for line in lines]


def probes():
    for task, policy, dialogues in recorded():
        turns = pd.DataFrame([turn for dialogue in dialogues for turn in dialogue["turns"]])
        ends = pd.DataFrame(dialogues)
        at_limit, said = ends.turns.map(len) > ends.n, turns.user.map(parse)
        ranks = [[text for text, _ in t.hyps] for t in turns.itertuples()]
        prompts = turns.sys.map(system_kind)
        columns = {
            "success": ends.success,
            "reward": 20 * ends.success - ends.n,
            "turns": ends.n,
            "end_limit": at_limit,
            "end_patience": ~at_limit & (ends.patience < 1),
            "end_bye": ~at_limit & (ends.patience >= 1),
            "first_wrong": turns.user != [texts[0] for texts in ranks],
            "true_absent": [act not in texts for act, texts in zip(turns.user, ranks, strict=True)],
            "first_confidence": turns.hyps.str[0].str[1],
            "hypotheses": turns.hyps.map(len),
            "items": said.str[1].map(len),
            **{f"user_{kind}": said.str[0] == kind for kind in statistics.USER_KINDS},
            **{f"system_{kind}": prompts == kind for kind in statistics.SYSTEM_KINDS},
            **({"legal_actions": turns["mask"].dropna().map(sum)} if policy != "rule" else {}),
        }
        means = {name: np.mean(column) for name, column in columns.items()}
        yield {
            "task": task,
            "policy": policy,
            "dialogues": len(dialogues),
            "tie_breaks": len(dialogues) // 50,
            **means,
        }


@jax.jit
def follow(env, tracked, prompt, nbest, action):
    """Our tracker, mask and next act and the rule's act after the original's turn."""
    domain, key = env.domain, jax.random.key(0)
    tracked = tracker.update(domain, tracked, prompt, *nbest)
    summary, vector = tracked.summary, jax.tree.leaves(tracker.observe(domain, tracked))
    move = summary_actions.move_of(domain, summary, action)
    ruled = env.rule_policy().act(key, None, jd.TimeStep(*[None] * 6, info=summary))[1]
    chosen = summary_actions.compose(domain, CounterRNG.of(key), summary, move)
    mask = summary_actions.mask(domain, summary, jax.numpy.bool_(env.masks))
    tracked = tracked.replace(summary=summary_actions.after(summary, move))
    return tracked, (jax.numpy.concatenate(vector), mask, summary, chosen, ruled)


def differences(env, tracked, turn):
    """Which of our results differ from the original's on one of its turns."""
    ontology = env.domain.ontology
    action = env.action_names.index(turn["action"]) if "action" in turn else 0
    given = system_act(ontology, turn["sys"]), hypotheses(ontology, turn["hyps"]), action
    tracked, results = follow(env, tracked, *given)
    vector, mask, summary, chosen, ruled = jax.device_get(results)
    wanted, theirs = np.zeros_like(vector), system_act(ontology, turn["next"])
    wanted[[place for place, _ in turn["obs"]]] = [value for _, value in turn["obs"]]
    wrong, ours = np.abs(vector - wanted) > 1e-5, chosen if "action" in turn else ruled

    firm = summary.accepted[:-1] != ABSENT
    beliefs = summary.top.beliefs[: len(firm)][firm]
    has_tie = (np.diff(np.sort(beliefs)) < 1e-6).any()
    # What an act is about is compared where neither program draws it at random.
    by_name = ours.kind == System.OFFER and (ours.stated != bitset.of(np.flatnonzero(firm)))
    is_open = (summary.accepted[:-1] <= DONT_CARE).all() or firm.sum() > 5 or by_name
    if turn.get("action") == "inform_byname" or (summary.mode == tracker.BY_NAME and not action):
        is_open = not 0 < int(summary.requested).bit_count() <= 5 or not summary.last_offered
        is_open |= summary.accepted[-1] == DONT_CARE
    is_open &= ours.kind in (System.OFFER, System.NO_MORE)
    same = ours.stated == theirs.stated and (ours.values == theirs.values).all()
    return tracked, {
        "turns": 1,
        "beliefs": wrong[:-25].any(),
        "overview": wrong[-25:].any() and not has_tie,
        "overview_at_tie": wrong[-25:].any() and has_tie,
        "masks": "mask" in turn and (mask != turn["mask"]).any(),
        "act_kinds": ours.kind != theirs.kind,
        "act_contents": not (is_open or same),
    }


def lockstep():
    for task, policy, dialogues in recorded():
        env, counts = jax.device_put(jd.make(task)), collections.Counter()
        blank = tracker.begin(env.domain)
        # Until its first offer ever, the original does not take a request to be about a name.
        for dialogue in dialogues[5:]:
            tracked = blank
            for turn in dialogue["turns"][: dialogue["n"]]:
                tracked, found = differences(env, tracked, turn)
                counts.update({name: int(value) for name, value in found.items()})
        yield {"task": task, "policy": policy, **counts}


def parity():
    table = statistics.compare(jd.make, statistics.reference(), dialogues=10_000)
    for (task, policy, count), rows in table.groupby(["task", "policy", "dialogues"], sort=False):
        rows = rows.set_index("statistic")
        row = {"task": task, "policy": policy, "pydial_dialogues": count}
        for name in ("success", "reward", "turns"):
            ours, theirs, error = rows.loc[name, ["ours", "pydial", "error"]]
            row |= {name: ours, f"pydial_{name}": theirs, f"{name}_difference_se": error}
        worst = rows.z.abs().idxmax()
        overflows = round(10_000 * rows.ours["overflow"])
        yield row | {"furthest": worst, "furthest_z": rows.z[worst], "overflows": overflows}


def teacher():
    for task in ["restaurant", *statistics.reference().task.unique()]:
        row = {"task": task}
        for policy in ("rule", "teacher"):
            found = statistics.measure(jd.make(task), policy, seeds=range(10))
            for name in ("success", "reward"):
                error = (found.variance[name] / (10 * statistics.BATCH)) ** 0.5
                row |= {f"{policy}_{name}": found.ours[name], f"{policy}_{name}_se": error}
        yield row | {"teacher_overflow": found.ours["overflow"]}


def speed():
    works = [(domain, "rule", "turns", 100, 3) for domain in DOMAINS]
    for domain, work, unit, dialogues, repeats in [*works, ("CR", "dqn", "dialogues", 1_000, 1)]:
        command = "time-rule" if work == "rule" else "time-dqn"
        runs = [original(domain, 3, command, dialogues, seed) for seed in range(repeats)]
        best = max(json.loads(run)[unit] for run in runs)
        (row,) = suite.run(suite.choose([f"pydial/{domain}/3:{work}"], preset="paper"))
        yield {**row, "pydial_best": best, "times_pydial": row["per_second"] / best}


if __name__ == "__main__":
    tables = {table.__name__: table for table in (probes, lockstep, parity, teacher, speed)}
    for name in sys.argv[4:] or tables:
        table = pd.DataFrame(tables[name]()).round(4)
        if name == "probes":  # These rows belong in the tests' table of statistics.
            print(table.to_csv(index=False))
        else:
            table.to_csv(HERE / f"results/pydial_{name}.csv", index=False)
            print(table.to_string(index=False), end="\n\n")
