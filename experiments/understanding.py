"""The tables of docs/results/chat.md.

    python experiments/understanding.py woz minilm stations speed

`woz` and `minilm` need `jaxdial download woz` and `jaxdial download pydial`, and `minilm` needs the
extra of that name. `stations` needs `jaxdial download multiwoz`.
"""

import io
import itertools
import json
import runpy
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

import jaxdial as jd
from jaxdial import downloads

ROOT = Path(__file__).parent.parent
SPELLINGS = {"price range": "pricerange", "address": "addr", "center": "centre"}
ENDS = {"Depart": "departure", "Dest": "destination"}


def likeliest(turn):
    return max(turn.heard or [jd.Act("null")], key=lambda act: act.confidence)


def woz_turns(agent, split):
    """For each turn, whether the goal so far and the requests are right, and whether it asked."""

    def spelt(word):
        return SPELLINGS.get(word, word)

    for number, dialogue in enumerate(json.loads(downloads.read("woz", f"woz_{split}_en.json"))):
        agent.reset()
        goal = {}
        for said in dialogue["dialogue"]:
            if agent.is_over:  # Some people go on after a goodbye.
                agent.reset()
            turn = agent.respond(said["transcript"])
            act = likeliest(turn)
            goal |= {slot: value for slot, value in act.items if value and slot != "name"}
            requests = {slot for slot, value in act.items if not value and act.kind == "request"}
            pairs = (p for b in said["belief_state"] if b["act"] == "inform" for p in b["slots"])
            wanted = {spelt(slot) for kind, slot in said["turn_label"] if kind == "request"}
            yield {
                "dialogue": number,
                "joint_goal": goal == {spelt(slot): spelt(value) for slot, value in pairs},
                "requests": requests == wanted,
                "asks": turn.action is None and not agent.is_over,
            }


def woz(understand=None):
    env = jd.make("pydial/CR/1")
    agent, rows = jd.Agent(env, jd.rule_policy(env), understand=understand), []
    for split in ("train", "validate"):
        turns = pd.DataFrame(woz_turns(agent, split)).set_index("dialogue").astype(float)
        # The turns of a dialogue share their mistakes, so the error is taken over dialogues.
        residuals = (turns - turns.mean()).groupby("dialogue").sum()
        errors = residuals.std() * np.sqrt(len(residuals)) / len(turns)
        rows.append(
            {"split": split, "turns": len(turns), **turns.mean(), **errors.add_suffix("_se")}
        )
    return rows


def minilm():
    return woz(runpy.run_path(str(ROOT / "docs/examples/minilm.py"))["understand"])


def stations():
    """Of the opening turns that name a station, those in which each gets the labelled column."""
    archive = zipfile.ZipFile(io.BytesIO(downloads.read("multiwoz", "val.json.zip")))
    env = jd.make(downloads.folder("multiwoz") / "db/train_db.json")
    agent, right, swapped = jd.Agent(env, jd.rule_policy(env)), [], []
    for dialogue in json.loads(archive.read("val.json")).values():
        first = dialogue["log"][0]
        labels = first["dialog_act"].get("Train-Inform", ())
        named = {ENDS[end]: place.lower() for end, place in labels if end in ENDS}
        named = {slot: place for slot, place in named.items() if place in first["text"].lower()}
        if named:
            agent.reset()
            # The corpus sets apostrophes and the like apart, as nobody types them.
            heard = dict(likeliest(agent.respond(first["text"].replace(" '", "'"))).items)
            right.append(all(place in (heard.get(slot) or "") for slot, place in named.items()))
            others = [value for slot, value in heard.items() if slot not in named]
            swapped.append(any(place in others for place in named.values()))
    return [{"openings": len(right), "right": sum(right), "in_the_other_column": sum(swapped)}]


def shops(path, rows):
    """A name, 12 slots of 3 to 2,000 values, and two facts, all in invented words."""
    rng, syllables = np.random.default_rng(0), [c + v for c in "bdfgklmnprst" for v in "aeiou"]
    words = rng.permutation(list(map("".join, itertools.product(syllables, repeat=3))))
    columns, used = {"name": [f"The {word} Shop" for word in words[:rows]]}, rows
    for size in (3, 4, 5, 6, 8, 10, 20, 30, 50, 100, 500, 2_000):
        columns[words[used]] = rng.choice(words[used + 1 : used + 1 + size], rows)
        used += 1 + size
    columns["address"] = [f"{row} Mill Row" for row in range(rows)]
    columns["phone"] = [f"555-{row:06}" for row in range(rows)]
    (table := pd.DataFrame(columns)).to_csv(path, index=False)
    return table


def speed(rows=50_000, dialogues=50):
    """Milliseconds by the clock, once a first dialogue has compiled the programs."""
    with tempfile.TemporaryDirectory() as folder:
        table = shops(Path(folder, "shops.csv"), rows)
        env = jd.make(Path(folder, "shops.csv"))
    agent, replies, restores, sizes = jd.Agent(env, jd.rule_policy(env)), [], [], []
    for number, row in enumerate(table.sample(1 + dialogues, random_state=0).to_numpy()):
        agent.reset()
        for line in (
            f"Hello, I am looking for the nearest shop with {row[1]} but not {row[12]}",
            f"{row[12]}x, if possible",
            "it is all the same to me",
            f"{row[2]} and {row[3]}, please",
            "what is the address and the phone number?",
            "anything else?",
            f"tell me about {row[0].replace('Shop', 'Shopp')}",
            "and what is its phone number?",
        ):
            began = time.perf_counter()
            agent.reply(line)
            replies += [1e3 * (time.perf_counter() - began)] * (number > 0)
        state, began = agent.save(), time.perf_counter()
        agent.restore(state)
        restores.append(1e3 * (time.perf_counter() - began))
        sizes.append(len(state))
    median, nearly_all, most = np.percentile(replies, [50, 99, 100])
    figures = {"reply_ms": median, "reply_99th_ms": nearly_all, "reply_most_ms": most}
    return [{"rows": rows, **figures, "restore_ms": np.median(restores), "bytes": max(sizes)}]


if __name__ == "__main__":
    for name in sys.argv[1:]:
        measure = {"woz": woz, "minilm": minilm, "stations": stations, "speed": speed}[name]
        results = pd.DataFrame(measure()).round(4)
        results.to_csv(ROOT / f"experiments/results/understanding_{name}.csv", index=False)
        print(results.to_string(index=False), flush=True)
