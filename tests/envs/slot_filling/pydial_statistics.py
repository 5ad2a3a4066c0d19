"""The statistics by which the simulator is compared with PyDial, in tests and experiments."""

from pathlib import Path

import jax
import numpy as np
import pandas as pd

from jaxdial.envs.slot_filling import acts, database
from jaxdial.envs.slot_filling.acts import System
from jaxdial.envs.speech import USER_ACTS
from tests.envs.slot_filling import pydial_probes

REFERENCE = Path(__file__).with_suffix(".csv")
BATCH = 1_000
USER_KINDS = [kind for kind in USER_ACTS if kind not in ("null", "reqmore", "repeat")]
SYSTEM_KINDS = {
    kind.lower(): getattr(System, kind)
    for kind in ("HELLO", "REQUEST", "CONFIRM", "SELECT", "OFFER", "NO_MATCH", "NO_MORE", "REQMORE")
}

# The loop over turns runs on the host, so that one compiled step serves every policy.
reset = jax.jit(lambda env, key: jax.vmap(env.reset)(jax.random.split(key, BATCH)))
step = jax.jit(lambda env, key, *each: jax.vmap(env.step)(jax.random.split(key, BATCH), *each))
act = jax.jit(lambda policy, key, ts: jax.vmap(policy.act)(jax.random.split(key, BATCH), None, ts))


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
    said, nbest, last = states.user.said, states.nbest, jax.tree.map(lambda x: x[-1], states)
    has_left = np.cumsum(said.kind == acts.BYE, 0) - (said.kind == acts.BYE) > 0
    is_listed = nbest.confidences > 0
    first = np.where(nbest.true_rank == 0, nbest.confidences[..., 0], nbest.confidences[..., 1])
    # PyDial lists null() once, with all the confidence that is left over.
    is_null = is_listed & (nbest.hypotheses.kind == acts.NULL)
    rest = 1 - nbest.confidences.sum(-1)
    per_act = {
        "first_wrong": nbest.true_rank > 0,
        "true_absent": ~is_listed[..., 0],
        "first_confidence": first + rest * ((nbest.true_rank > 0) & is_null[..., 1]),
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
        "overflow": last.user.overflow,
    }
    legal = (timesteps.action_mask.sum(-1) * ~states.done).sum(0)
    return {
        **{name: (value, np.ones(BATCH)) for name, value in per_dialogue.items()},
        **{name: ((x * ~has_left).sum(0), (~has_left).sum(0)) for name, x in per_act.items()},
        "legal_actions": (legal, last.turn),
    }


def measure(env, policy, seeds):
    """Each statistic's mean, its variance and skew over dialogues, and what one event adds."""
    tallies, rows = [tally(*play(env, policy, seed)) for seed in seeds], {}
    for name in tallies[0]:
        counts, occasions = np.concatenate([each[name] for each in tallies], 1, dtype=float)
        mean, unit = counts.sum() / occasions.sum(), 1 / occasions.mean()
        residuals = pd.Series((counts - mean * occasions) * unit)
        rows[name] = mean, residuals.var(), np.nan_to_num(residuals.skew()), unit
    return pd.DataFrame(rows, ["ours", "variance", "skewness", "unit"]).T


def tie_variance(env, policy, seeds):
    """How much runs differ because, as in PyDial, each breaks the ties between neighbours once."""
    runs = []
    for seed in seeds:
        table = database.confusions_of(env.domain.ontology, seed)
        table = table.replace(certain=0 * table.certain + database.NEIGHBOURS)
        runs.append(
            measure(env.replace(domain=env.domain.replace(confusions=table)), policy, [seed])
        )
    runs = pd.concat(runs).groupby(level=0)
    return runs.ours.var() - runs.variance.mean() / BATCH


def compare(make, reference, dialogues):
    """A row for each task, policy and statistic, with the standard error of the difference."""
    tables = []
    for number, row in reference.iterrows():
        env, seeds = make(row.task), range(1_000 * number, 1_000 * (number + 1))
        table = measure(env, row.policy, seeds[: dialogues // BATCH]).rename_axis("statistic")
        has_one_break = env.error_rate > 0 and row.tie_breaks == 1
        ties = tie_variance(env, row.policy, seeds[-4:]) if has_one_break else np.nan
        table = table.assign(pydial=row, ties=ties).astype(float).reset_index()
        tables.append(table.assign(**row[["task", "policy", "dialogues"]]))
    table = pd.concat(tables, ignore_index=True)

    variance = table.variance * (1 / table.dialogues + 1 / dialogues)
    # One event more keeps the error of a very rare event above zero.
    variance += (table.unit / table.dialogues) ** 2
    ties = table.groupby([table.task.str[:-1], "policy", "statistic"]).ties.transform("mean")
    error = (variance + ties.clip(0).where(table.ties.notna(), 0)) ** 0.5
    # A few long dialogues hold most of some acts, so means are skewed. Hall's cubic undoes that.
    gap = (table.pydial - table.ours) / error
    bend = (
        table.skewness
        / (6 * table.dialogues**0.5)
        * (table.variance / table.dialogues / error**2) ** 1.5
    )
    z = gap - bend * (gap**2 - 1) + bend**2 * gap**3 / 3
    return table[["task", "policy", "dialogues", "statistic", "ours", "pydial"]].assign(
        error=error, z=z
    )


def reference():
    return pd.read_csv(REFERENCE, comment="#")
