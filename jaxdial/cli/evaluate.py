"""`jaxdial eval`."""

from pathlib import Path

import jaxdial as jd
from jaxdial.cli import arguments, output
from jaxdial.errors import UsageError, unknown


def evaluate(
    task: str,
    /,
    policy: str,
    episodes: int = 10_000,
    seed: int = 0,
    set: arguments.Pairs = (),
    transcripts: int = 0,
    json: bool = False,
) -> None:
    """Score a policy on fresh dialogues.

    Args:
        task: A name from `jaxdial list`.
        policy: `rule`, `random`, a run folder for each of its runs, or DIR:7 for one of them.
        episodes: Dialogues to play.
        seed: Every policy meets the same goals under one seed.
        set: Settings of the task, such as slot_error=0.2. A run folder supplies none.
        transcripts: Also print this many of the dialogues.
        json: Print only a JSON list, with one object per policy.
    """
    from jaxdial.settings import fields_of, resolve, shown

    if json and transcripts:
        raise UsageError("--json prints nothing else; leave out --transcripts")
    values = {name.removeprefix("env."): value for name, value in arguments.pairs(set).items()}
    env = jd.make(task, **values)
    fields = fields_of(env)
    full_names = (resolve(name, fields) for name in values)
    given = {f"env.{full}": shown(*fields[full]) for full in full_names}

    built_in = {"rule": jd.rule_policy, "random": jd.random_policy}
    if policy in built_in:
        policies = {policy: built_in[policy](env)}
    elif Path(policy).expanduser().exists() or any(mark in policy for mark in "/\\:"):
        runs = arguments.saved_runs(policy)
        policies = {policy if len(runs) == 1 else f"{policy}:{r.index}": r.policy for r in runs}
    else:
        raise unknown("policy or run folder", policy, built_in)

    rows = []
    for name, player in policies.items():
        metrics = jd.evaluate(env, player, episodes, seed)
        rows.append({"task": task, "policy": name, **given, "episodes": episodes, **metrics})
        for episode in range(min(transcripts, episodes)):
            print(jd.transcript(env, player, seed, episode), end="\n\n")
    (output.print_json if json else output.print_table)(rows)
