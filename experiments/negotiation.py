"""Deal or No Deal: every agent against the frozen likelihood partner, and against another seed's.

    python experiments/negotiation.py

The runs and games are kept under runs/, so the same command resumes.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import jaxdial as jd
from jaxdial.negotiation import evaluation
from jaxdial.storage.description import digest

RESULTS, RUNS, TASK = Path(__file__).parent / "results", Path("runs/negotiation"), "dealornodeal"
GAMES, SAMPLE = 1_000, 1_500  # Diversity is counted over the first SAMPLE utterances.
# The policy, its planner's name and settings, and the agent that it is paired with.
AGENTS = {
    "likelihood": ("likelihood", None, {}, None),
    "REINFORCE": ("reinforce", None, {}, "likelihood"),
    "rollouts": ("likelihood", "rollouts", {}, "likelihood"),
    "BADP": ("likelihood", "badp", {}, "rollouts"),
    "BADP-RL, no search": ("badp", None, {}, "likelihood"),
    "BADP-RL": ("badp", "badp", {}, "BADP"),
    "rollouts, 75 x 2": ("likelihood", "rollouts", {"candidates": 75, "repeats": 2}, "BADP"),
    "BADP, paper": ("likelihood", "badp", {"preset": "paper"}, "rollouts"),
    "BADP, prior": ("likelihood", "badp", {"goals": "prior"}, "BADP"),
    "BADP, true goal": ("likelihood", "badp", {"goals": "true"}, "BADP"),
}
AUTHORS_WORK = {"split": "selfplay", "scenarios": 100, "partner_temperature": 1.0}
# The seed of the partner, the task's settings, and the agents.
CONTESTS = {
    "test": (0, {}, list(AGENTS)),
    "authors' scenarios": (0, AUTHORS_WORK, ["BADP, paper", "BADP"]),
    "cross-play": (1, {}, list(AGENTS)[:6]),
}


def trained():
    first = jd.sweep(
        jd.learner("likelihood", TASK), seeds=3, eval_every=500, out=RUNS / "likelihood"
    )
    alone = [{"seed": run.seed} | jd.evaluate(jd.make(TASK), run.policy) for run in first]
    pd.DataFrame(alone).round(4).to_csv(RESULTS / "negotiation_likelihood.csv", index=False)
    later = {
        name: jd.sweep(jd.learner(name, TASK), start=first[0], eval_every=1_500, out=RUNS / name)
        for name in ("badp", "reinforce")
    }
    curves = pd.concat(results.table.assign(learner=name) for name, results in later.items())
    curves.round(4).to_csv(RESULTS / "negotiation_curves.csv", index=False)
    return {"likelihood": first, **later}


def games(runs, contest, agent):
    seed, settings, _ = CONTESTS[contest]
    learner, planner, options, _ = AGENTS[agent]
    policy = runs[learner][0].policy
    player = jd.planner(planner, policy, **options) if planner else policy
    env = jd.make(TASK, partner=runs["likelihood"][seed].policy, **settings)
    file = RUNS / f"games-{digest((env, player, GAMES))[-16:]}.json"
    if not file.exists():
        jd.games(env, player, GAMES).to_json(file.with_suffix(".part"))
        file.with_suffix(".part").replace(file)
    return pd.read_json(file)


def row(runs, contest, agent):
    table = games(runs, contest, agent)
    figures = evaluation.summarise(table.drop(columns="utterances").to_dict("series"))
    said = table.utterances.explode().dropna()
    figures["surprise"], figures["surprise_se"] = evaluation.ratio(
        table.surprise, table.tokens, table.scenario
    )
    figures |= {
        "words_per_utterance": said.str.split().str.len().mean(),
        "distinct_utterances": said[:SAMPLE].nunique() / len(said[:SAMPLE]),
        "distinct_words": said[:SAMPLE].str.split().explode().nunique(),
        "commonest": said.mode()[0],
    }
    if (rival := AGENTS[agent][-1]) in CONTESTS[contest][-1]:
        gains = table.score - games(runs, contest, rival).score
        figures["gain"], figures["gain_se"] = evaluation.ratio(
            gains, np.ones(GAMES), table.scenario
        )
        figures["gain_over"] = rival
    print(contest, agent, figures, flush=True)
    return {"contest": contest, "agent": agent, "games": GAMES, **figures}


if __name__ == "__main__":
    runs = trained()
    rows = [
        row(runs, contest, agent) for contest, (*_, agents) in CONTESTS.items() for agent in agents
    ]
    pd.DataFrame(rows).round(4).to_csv(RESULTS / "negotiation.csv", index=False)
