"""Planners on Deal or No Deal: against strangers, and against ones with a reservation value.

    python -m experiments.negotiation

The runs and games are kept under runs/, so the same command resumes.
"""

import functools

import pandas as pd

import jaxdial as jd
from experiments import negotiation_games as shared

CONTESTS = {
    "cross-play": shared.strangers,
    "reservation 5": functools.partial(shared.strangers, partner_reservation=5),
}
BADP = {"name": "badp"}
# The settings of `jd.planner`. A control differs from BADP in those that it names.
AGENTS = {
    "likelihood": None,
    "rollouts": {"name": "rollouts"},
    "BADP": BADP,
    "prior": BADP | {"goals": "prior"},
    "true goal": BADP | {"goals": "true"},
    "flat": BADP | {"search": jd.Rollouts(5, 30, trust=0.75, paired=True)},
    "no search": BADP | {"search": jd.Rollouts(1, 1, trust=1.0)},
    **{f"{n} simulations": BADP | {"simulations": n} for n in (150, 600, 2_400)},
}
# The games for each training seed, and the agent that a row is paired with.
ROWS = {
    ("cross-play", "likelihood"): (512, "BADP"),
    ("cross-play", "rollouts"): (128, "BADP"),
    ("cross-play", "BADP"): (512, None),
    ("cross-play", "no search"): (512, "BADP"),
    ("reservation 5", "likelihood"): (1_024, "BADP"),
    ("reservation 5", "BADP"): (1_024, None),
    ("reservation 5", "prior"): (512, "BADP"),
    ("reservation 5", "true goal"): (256, "BADP"),
    ("reservation 5", "flat"): (1_024, "BADP"),
    ("reservation 5", "no search"): (1_024, "BADP"),
    ("reservation 5", "150 simulations"): (256, "BADP"),
    ("reservation 5", "600 simulations"): (64, "BADP"),
    ("reservation 5", "2400 simulations"): (16, "BADP"),
}


def games(contest, agent):
    tables = []
    for seed in shared.SEEDS:
        policy, settings = shared.likelihood(seed).policy, AGENTS[agent]
        player = jd.planner(policy=policy, **settings) if settings else policy
        tables.append(shared.games(CONTESTS[contest](), player, seed, ROWS[contest, agent][0]))
    return pd.concat(tables, ignore_index=True)


def row(contest, agent):
    table, rival = games(contest, agent), ROWS[contest, agent][1]
    figures = {"contest": contest, "agent": agent, **shared.figures(table)}
    figures["seconds"] = table.seconds[table.seed != shared.SEEDS[0]].mean()  # The first compiles.
    if rival:
        figures |= {"gain_over": rival, **shared.gain(table, games(contest, rival))}
    print(figures, flush=True)
    return figures


if __name__ == "__main__":
    seeds = shared.SEEDS + shared.PARTNER_SEEDS
    alone = [{"seed": seed} | shared.likelihood(seed).metrics for seed in seeds]
    shared.write("negotiation_likelihood", alone)
    shared.write("negotiation", [row(*each) for each in ROWS])
