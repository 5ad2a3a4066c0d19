"""`jaxdial eval`."""

import sys
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any

import jaxdial as jd
from jaxdial.cli import arguments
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
    from jaxdial.negotiation import planner as planners
    from jaxdial.registry import tasks
    from jaxdial.registry.trained import task_for
    from jaxdial.results import compare, format
    from jaxdial.seq2seq.corpus import Corpus
    from jaxdial.storage.description import labelled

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
    if saved is None and policy not in built_in:
        raise unknown("policy or run folder", policy, built_in)
    opponent = arguments.saved_runs(partner)[0].policy if partner else None
    made: dict[str, Any] = {}

    def task_of(run: "jd.Run") -> Any:
        """Runs may have read their files differently, and each corpus run has its own split."""
        key = repr([item for item in run.description.items() if item[0].startswith("env")])
        if key not in made or isinstance(made[key], Corpus):
            made[key] = task_for(task, run, values)
        return made[key]

    def score(env: Any, trained: "jd.Policy") -> tuple[arguments.Row, dict[str, float]]:
        """The conditions of an evaluation, and its metrics."""
        episodes = min(count, env.size(env.split)) if isinstance(env, Corpus) else count
        given = {f"env.{name}": value for name, value in labelled(env, values).items()}
        given |= {"planner": planner, "preset": preset} if planner else {}
        if partner:
            given["partner"] = partner
            env = env.replace(partner=opponent)
        player = planners.player(trained, planner, preset, own)
        for episode in range(min(transcripts, episodes)):
            print(jd.transcript(env, player, seed, episode), end="\n\n")
        head = {"task": task, "policy": policy, **given, **labelled(player, own)}
        return head | {"episodes": episodes}, jd.evaluate(env, player, episodes, seed)

    rows: list[arguments.Row] = []
    if saved is None:
        env = jd.make(task, **values)
        if is_game or isinstance(env, Corpus):
            kind = "negotiation" if is_game else "sequence"
            raise UsageError(f"a {kind} task has no {policy} policy; give a run folder")
        head, metrics = score(env, built_in[policy](env))
        rows.append(head | metrics)
    else:
        notes: dict[str, None] = {}
        # Runs that were stopped at different points are not seeds of one experiment.
        groups = compare.grouped(
            (r for r in saved if r.spent), lambda r: repr((r.settings, r.spent))
        )
        if not groups:
            raise UsageError(f"{policy} has not been trained yet")
        for runs in groups.values():
            scored = []
            for run in runs:
                head, metrics = score(env := task_of(run), run.policy)
                scored.append(run.with_metrics(metrics))
                notes |= dict.fromkeys(_notes(run, env, head.keys() - {"task"}))
            names = {name: f"trained.{name}" for name in runs[0].settings}
            (row,) = jd.Results(scored).summary().rename(columns=names).to_dict("records")
            rows.append(head | row)
        for note in notes:
            print(f"jaxdial: note: {note}", file=sys.stderr)
    if json:
        return arguments.print_json(rows)
    arguments.print_table(rows)
    print(f"+- {format.error_note(rows, 'examples' if isinstance(env, Corpus) else 'dialogues')}")


def _notes(run: "jd.Run", env: "jd.Env", given: Container[str]) -> Iterator[str]:
    """What the scores of this run might be mistaken for."""
    from jaxdial.storage.description import describe

    if not run.metrics:
        yield f"run {run.index} was stopped early, after {run.spent:,} {run.unit}"
    for name, value in describe(env).items():
        trained = run.description.get(f"env.{name}", value)
        if str(trained) == str(value) or f"env.{name}" in given or name in given or "." in name:
            continue
        if any(str(each).startswith(("sha256:", "code:")) for each in (trained, value)):
            yield f"trained with other {name.replace('_', ' ')}"
        else:
            yield f"trained with {name}={trained}, evaluated with {value}"
