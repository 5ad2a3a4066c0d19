"""Self-play with a planner beside REINFORCE: score against strangers, and drift from the corpus.

    python -m experiments.negotiation_self_play
    python -m experiments.negotiation_self_play --paper SCALE

The second runs the `paper` preset of `badp` with SCALE times its games and gradient steps. Both
start from the models of `experiments.negotiation`, keep their runs under runs/, and resume.
"""

import argparse
import functools

import pandas as pd

import jaxdial as jd
from experiments import negotiation_games as shared
from jaxdial.negotiation import evaluation

MIXINGS = (0.25, 1.0)  # with the first seed
DEFAULT = {"badp": 0.25, "reinforce": 0.05}  # with every seed
BUDGET = 12_000  # games, for both learners
GAMES, PLANNED, SAMPLE = 2_048, 512, 1_500  # Diversity is counted over SAMPLE utterances.
OPTIONS = {"eval_every": 1_000, "eval_episodes": 2_000, "test_episodes": 2_000, "progress": False}


@functools.cache
def trained(name, mixing, seed):
    learner = jd.learner(name, shared.TASK, mixing=mixing, split="validation")
    out = shared.RUNS / f"{name}/{mixing}-{seed}"
    return jd.train(learner, BUDGET, seed=seed, start=shared.likelihood(seed), out=out, **OPTIONS)


def headline(name, plans):
    def games(policies):
        players = [jd.planner("badp", each) if plans else each for each in policies]
        count = PLANNED if plans else GAMES
        each = zip(players, shared.SEEDS, strict=True)
        return pd.concat([shared.games(shared.strangers(), *pair, count) for pair in each])

    table = games([trained(name, DEFAULT[name], seed).policy for seed in shared.SEEDS])
    before = games([shared.likelihood(seed).policy for seed in shared.SEEDS])
    return {"learner": name, "plans": plans, **shared.figures(table), **shared.gain(table, before)}


def drift(policy):
    """Of a policy without search."""
    arguments = shared.strangers(), policy, GAMES
    table = shared.kept("words", arguments, functools.partial(jd.games, *arguments))
    figures = evaluation.summarise(table.drop(columns="utterances").to_dict("series"))
    surprise = evaluation.ratio(table.surprise, table.tokens, table.scenario)
    said = table.utterances.explode().dropna()
    return figures | {
        "surprise": surprise[0],
        "surprise_se": surprise[1],
        "words_per_utterance": said.str.split().str.len().mean(),
        "distinct_utterances": said[:SAMPLE].nunique() / SAMPLE,
        "distinct_words": said[:SAMPLE].str.split().explode().nunique(),
        "commonest": said.mode()[0],
    }


def drifts():
    first = shared.SEEDS[0]
    yield {"learner": "likelihood", **drift(shared.likelihood(first).policy)}
    for name in DEFAULT:
        for mixing in sorted({*MIXINGS, DEFAULT[name]}):
            run = trained(name, mixing, first)
            head = {"learner": name, "mixing": mixing, "perplexity": run.metrics["perplexity"]}
            yield head | drift(run.policy)


def curves():
    runs = {(name, mixing, shared.SEEDS[0]) for name in DEFAULT for mixing in MIXINGS}
    runs |= {(name, mixing, seed) for name, mixing in DEFAULT.items() for seed in shared.SEEDS}
    return pd.concat(
        trained(*run).table.assign(learner=run[0], mixing=run[1]) for run in sorted(runs)
    )


def paper(scale):
    start, full = shared.likelihood(shared.SEEDS[0]), jd.learner("badp", shared.TASK, "paper")
    games = max(round(scale * full.dialogues_per_round / full.dialogues_per_update), 1)
    learner = full.replace(
        net=start.learner.net,
        dialogues_per_round=games * full.dialogues_per_update,
        fit_updates=round(scale * full.fit_updates),
    )
    options = OPTIONS | {"eval_every": learner.dialogues_per_round}
    run = jd.train(learner, start=start, out=shared.RUNS / f"paper/{scale}", **options)
    strangers = {f"cross_play_{name}": value for name, value in drift(run.policy).items()}
    return pd.concat([run.table, pd.DataFrame([strangers])]).assign(scale=scale)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--paper", type=float, metavar="SCALE")
    if scale := parser.parse_args().paper:
        shared.write("negotiation_paper", paper(scale))
    else:
        agents = [("reinforce", False), ("badp", False), ("badp", True)]
        shared.write("negotiation_self_play", [headline(*agent) for agent in agents])
        shared.write("negotiation_drift", drifts())
        shared.write("negotiation_curves", curves())
