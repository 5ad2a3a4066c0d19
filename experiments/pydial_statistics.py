"""The statistics by which the slot-filling simulator is compared with PyDial. The tests use them."""

from pathlib import Path

import jax
import numpy as np
import pandas as pd

from experiments.peers import pydial_probes
from jaxdial.data.confusions import USER_ACTS
from jaxdial.envs.slot_filling import acts
from jaxdial.envs.slot_filling.acts import System

REFERENCE = Path(__file__).parents[1] / "tests/envs/slot_filling/pydial_statistics.csv"
LANES = 1_000
# These depend on how ties between neighbours are broken, which PyDial does once for a whole run.
BY_ACCENT = ("hypotheses", "legal_actions")
USER_KINDS = [kind for kind in USER_ACTS if kind not in ("null", "reqmore", "repeat")]
SYSTEM_KINDS = {
    kind.lower(): getattr(System, kind)
    for kind in ("HELLO", "REQUEST", "CONFIRM", "SELECT", "OFFER", "NO_MATCH", "NO_MORE", "REQMORE")
}

# The loop over turns runs on the host, so that one compiled step serves every policy.
reset = jax.jit(lambda env, key: jax.vmap(env.reset)(jax.random.split(key, LANES)))
step = jax.jit(lambda env, key, *each: jax.vmap(env.step)(jax.random.split(key, LANES), *each))
act = jax.jit(lambda policy, key, ts: jax.vmap(policy.act)(jax.random.split(key, LANES), None, ts))


def play(env, policy, seed):
    """The states and timesteps [T + 1, B] of dialogues. `policy` is "rule", "teacher", a probe's
    name, or a function from the masks and the turn to the odds of each action."""
    random = np.random.default_rng(seed)
    first_key, *keys = jax.random.split(jax.random.key(seed), 1 + 2 * env.max_turns)
    history = [reset(env, first_key)]
    for turn in range(env.max_turns):
        state, timestep = history[-1]
        if policy in ("rule", "teacher"):
            player = env.rule_policy() if policy == "rule" else env.teacher()
            actions = act(player, keys[2 * turn], timestep)[1]
        else:
            mask = np.asarray(timestep.action_mask)
            if callable(policy):
                odds = policy(mask, turn)
            else:
                odds = pydial_probes.weights(policy, env.action_names, mask, turn)
            actions = (odds / random.exponential(size=odds.shape)).argmax(1).astype(np.int32)
        history.append(step(env, keys[2 * turn + 1], state, actions))
    return jax.tree.map(lambda *turns: np.stack(turns), *history)


def tally(states, timesteps):
    """Per dialogue, each statistic's count and the number of occasions for it."""
    said, heard, last = states.user.said, states.heard, jax.tree.map(lambda x: x[-1], states)
    has_left = np.cumsum(said.kind == acts.BYE, 0) - (said.kind == acts.BYE) > 0
    is_listed = heard.confidences > 0
    first = np.where(heard.true_rank == 0, heard.confidences[..., 0], heard.confidences[..., 1])
    # PyDial lists null() once, with all the confidence that is left over.
    is_null = is_listed & (heard.hypotheses.kind == acts.NULL)
    rest = 1 - heard.confidences.sum(-1)
    per_act = {
        "first_wrong": heard.true_rank > 0,
        "true_absent": ~is_listed[..., 0],
        "first_confidence": first + rest * ((heard.true_rank > 0) & is_null[..., 1]),
        "hypotheses": (is_listed & ~is_null).sum(-1) + (rest > 0),
        "items": (said.items != acts.NO_ITEM).sum(-1),
        **{f"user_{kind}": said.kind == USER_ACTS.index(kind) for kind in USER_KINDS},
        **{f"system_{name}": states.system.kind == kind for name, kind in SYSTEM_KINDS.items()},
    }
    reached_limit = ~has_left[-1]
    fed_up = last.user.repeats >= last.user.patience
    per_dialogue = {
        "success": last.success,
        "reward": timesteps.reward.sum(0),
        "turns": last.turn,
        "end_limit": reached_limit,
        "end_patience": ~reached_limit & fed_up,
        "end_bye": ~reached_limit & ~fed_up,
        "accent": last.accent,
        "overflow": last.user.overflow,
    }
    legal = (timesteps.action_mask.sum(-1) * ~states.done).sum(0)
    return {
        **{name: (value, np.ones(LANES)) for name, value in per_dialogue.items()},
        **{name: ((x * ~has_left).sum(0), (~has_left).sum(0)) for name, x in per_act.items()},
        "legal_actions": (legal, last.turn),
    }


def measure(env, policy, dialogues, seed=0):
    """Each statistic's mean, its variance over dialogues and accents, and what one event adds."""
    seeds = range(seed * 1_000, seed * 1_000 + dialogues // LANES)
    tallies = [tally(*play(env, policy, each)) for each in seeds]
    pooled = {
        name: np.concatenate([t[name] for t in tallies], 1, dtype=float) for name in tallies[0]
    }
    accents, rows = (10 * pooled.pop("accent")[0]).astype(int), {}
    for name, (counts, occasions) in pooled.items():
        mean, unit = counts.sum() / occasions.sum(), 1 / occasions.mean()
        residuals = pd.Series((counts - mean * occasions) * unit)
        between = residuals.groupby(accents).mean().var() - residuals.var() * 10 / dialogues
        has_ties = name in BY_ACCENT and env.error_rate > 0
        rows[name] = mean, residuals.var(), has_ties * max(between, 0), unit
    return pd.DataFrame(rows, ["ours", "variance", "accent_variance", "unit"]).T


def compare(make, reference, dialogues):
    """A row for each task, policy and statistic, with the standard error of the difference."""
    tables = []
    for seed, row in reference.iterrows():
        table = measure(make(row.task), row.policy, dialogues, seed).rename_axis("statistic")
        variance = table.variance * (1 / row.dialogues + 1 / dialogues)
        variance += table.accent_variance / row.tie_breaks
        # One event more keeps the error of a very rare event above zero.
        variance += (table.unit / row.dialogues) ** 2
        table = table[["ours"]].assign(pydial=row, error=variance**0.5).astype(float)
        table = table.assign(task=row.task, policy=row.policy, n=row.dialogues)
        tables.append(table.reset_index())
    table = pd.concat(tables, ignore_index=True)
    return table.assign(z=(table.ours - table.pydial) / table.error)


def reference():
    return pd.read_csv(REFERENCE, comment="#")
