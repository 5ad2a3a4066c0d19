"""`jaxdial eval`."""

import sys
from collections.abc import Iterator
from pathlib import Path

import jaxdial as jd
from jaxdial.cli import arguments, output
from jaxdial.errors import UsageError, unknown, whole_number


def evaluate(
    task: str,
    /,
    policy: str,
    episodes: arguments.Count | None = None,
    seed: int = 0,
    set: arguments.Pairs = (),
    planner: str | None = None,
    preset: str = "tuned",
    partner: str | None = None,
    transcripts: int = 0,
    json: bool = False,
) -> None:
    """Score a policy on fresh dialogues, or on the test split of a corpus.

    Args:
        task: A name from `jaxdial list`, or a path to your own files.
        policy: `rule`, `random`, a run folder, whose seeds are pooled, or DIR:7 for one of them.
        episodes: Dialogues to play, or the most test inputs to try: 10,000, or 500 if planned.
        seed: Every policy meets the same goals under one seed.
        set: Settings of the task, such as slot_error=0.2, or of a negotiator or its planner. A
            run folder supplies none.
        planner: `badp` or `rollouts`, for a negotiator to plan with.
        preset: The planner's: `tuned` or `paper`.
        partner: A run folder to negotiate with. By default, the policy's own likelihood model.
        transcripts: Also print this many of the dialogues.
        json: Print only a JSON list, with one object per setting.
    """
    from jaxdial.api import planners, tasks
    from jaxdial.api.trained_tasks import task_for
    from jaxdial.envs.sequences.corpus import Corpus
    from jaxdial.run.description import labelled

    if json and transcripts:
        raise UsageError("--json prints nothing else; leave out --transcripts")
    count = whole_number("episodes", (500 if planner else 10_000) if episodes is None else episodes)
    values = {name.removeprefix("env."): value for name, value in arguments.pairs(set).items()}
    is_game = task in tasks.TASKS and "badp" in tasks.TASKS[task].learners
    if not is_game and (planner or partner):
        raise UsageError("--planner and --partner are for negotiation tasks")
    values, own = planners.divided(values) if is_game else (values, {})
    built_in = {"rule": jd.rule_policy, "random": jd.random_policy}
    is_folder = Path(policy).expanduser().exists() or any(mark in policy for mark in "/\\:")
    saved = arguments.saved_runs(policy) if is_folder and policy not in built_in else None
    env = jd.make(task, **values) if saved is None else task_for(task, saved[0], values)
    if isinstance(env, Corpus):
        count = min(count, env.size(env.split))
    given = {f"env.{name}": value for name, value in labelled(env, values).items()}
    given |= {"planner": planner, "preset": preset} if planner else {}
    if partner:
        given["partner"] = partner
        env = env.replace(partner=arguments.saved_runs(partner)[0].policy)

    def score(trained: "jd.Policy") -> dict[str, float]:
        player = planners.player(trained, planner, preset, own)
        given.update(labelled(player, own))
        for episode in range(min(transcripts, count)):
            print(jd.transcript(env, player, seed, episode), end="\n\n")
        return jd.evaluate(env, player, count, seed)

    if policy in built_in and (is_game or isinstance(env, Corpus)):
        kind = "negotiation" if is_game else "sequence"
        raise UsageError(f"a {kind} task has no {policy} policy; give a run folder")
    if policy in built_in:
        scores: list[output.Row] = [score(built_in[policy](env))]
    elif saved is not None:
        runs = [run for run in saved if run.spent]
        if not runs:
            raise UsageError(f"{policy} has not been trained yet")
        summary = jd.Results([run.with_metrics(score(run.policy)) for run in runs]).summary()
        summary = summary.rename(columns={name: f"trained.{name}" for name in runs[0].settings})
        scores = summary.to_dict("records")
        for note in _notes(runs, env, given):
            print(f"jaxdial: note: {note}", file=sys.stderr)
    else:
        raise unknown("policy or run folder", policy, built_in)
    rows = [{"task": task, "policy": policy, **given, "episodes": count, **row} for row in scores]
    (output.print_json if json else output.print_table)(rows)


def _notes(runs: "list[jd.Run]", env: "jd.Env", given: output.Row) -> Iterator[str]:
    """What the scores of these runs might be mistaken for."""
    from jaxdial.run.description import describe

    for run in runs:
        if not run.metrics:
            yield f"run {run.index} was stopped early, after {run.spent:,} {run.unit}"
    for name, value in describe(env).items():
        trained = {str(run.description.get(f"env.{name}", value)) for run in runs}
        if trained == {str(value)} or f"env.{name}" in given or name in given or "." in name:
            continue
        if str(value).startswith("sha256:"):
            yield f"trained with other {name.replace('_', ' ')}"
        else:
            yield f"trained with {name}={' or '.join(sorted(trained))}, evaluated with {value}"
