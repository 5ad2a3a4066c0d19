"""`jaxdial train`."""

import dataclasses
import sys
from typing import Annotated, Any

import tyro

import jaxdial as jd
from jaxdial.cli import arguments
from jaxdial.errors import UsageError, whole_number


def train(
    tasks: Annotated[list[str], tyro.conf.arg(metavar="TASK...")],
    /,
    learner: str | None = None,
    preset: str = "tuned",
    seeds: int = 1,
    seed: int = 0,
    budget: arguments.Count | None = None,
    set: arguments.Pairs = (),
    grid: arguments.Pairs = (),
    start: str | None = None,
    rated: str | None = None,
    out: str | None = None,
    eval_every: int | None = None,
    parallel: int | None = None,
    workers: int | None = None,
    memory: float | None = None,
    coordinator: str | None = None,
    processes: int = 1,
    process: int = 0,
    json: bool = False,
) -> None:
    """Train policies, then evaluate them on fresh dialogues or the test split.

    Args:
        tasks: Names from `jaxdial list`, or paths to your own table or pairs.
        learner: By default, the task's first.
        preset: `tuned`, or `paper` for the published method and settings.
        seeds: Runs per setting.
        seed: The first seed.
        budget: Dialogues or updates per run, for its last stage. By default, the task's own.
        set: Settings, such as slot_error=0.2. `jaxdial list TASK` shows them.
        grid: Settings to sweep, such as learning_rate=3e-4,1e-3.
        start: A run folder to take the first weights from. DIR:7 picks one run.
        rated: A file from `jaxdial chat --save`, to train the policy of --start further on.
        out: A folder to save to. The same command resumes it.
        eval_every: Dialogues or updates between the points of the learning curve.
        parallel: Runs to vmap together on each device.
        workers: How many of those to advance at once on a CPU.
        memory: GB that the runs may take on each device, or on a CPU in all.
        coordinator: HOST:PORT of process 0, to spread the sweep over several machines.
        processes: How many processes take part. Each runs this same command.
        process: The number of this one, from 0.
        json: Print only a JSON list, with one object per setting.
    """
    from jaxdial.core import LearnerDefaults, with_defaults
    from jaxdial.registry.learners import default
    from jaxdial.registry.tasks import reader
    from jaxdial.results import format
    from jaxdial.run import distributed
    from jaxdial.storage.description import labelled

    if not tasks:
        raise UsageError("name a task to train on; `jaxdial list` shows them")
    if coordinator is not None:
        distributed.connect(coordinator, processes, process)
    elif (processes, process) != (1, 0):
        raise UsageError("--processes and --process need --coordinator HOST:PORT")
    values, axes = arguments.pairs(set), arguments.grid(grid)
    earlier = None if start is None else arguments.saved_runs(start)
    learners: dict[str, jd.Learner]
    if rated is None:
        # A start keeps its meaning only if the files are read as they were for it.
        read = {t: reader(t, earlier[0]).reading(values) if earlier else {} for t in tasks}
        names = {task: learner or default(task, read[task] | values) for task in tasks}
        learners = {t: jd.learner(name, t, preset, **read[t] | values) for t, name in names.items()}
    elif earlier is None or learner or preset != "tuned":
        raise UsageError("--rated needs --start, whose network it keeps; no --learner or --preset")
    else:
        names = dict.fromkeys(tasks, "rated")
        learners = {task: _rated(task, earlier[0], rated, values) for task in tasks}
    given = {task: labelled(built, values) for task, built in learners.items()}
    for name in given[tasks[0]].keys() & labelled(learners[tasks[0]], axes).keys():
        raise UsageError(f"setting {name!r} is in both --set and --grid")
    envs = (with_defaults(built, LearnerDefaults).env for built in learners.values())
    for summary in filter(None, (env.summary() for env in envs if isinstance(env, jd.Task))):
        if distributed.is_leader():
            print(summary, end="\n\n", file=sys.stderr if json else None, flush=True)

    results = jd.sweep(
        learners,
        axes,
        seeds=seeds,
        seed=seed,
        budget=None if budget is None else whole_number("budget", budget),
        out=out,
        start=earlier,
        eval_every=eval_every,
        parallel=parallel,
        workers=workers,
        memory=memory,
    )
    if not distributed.is_leader():
        return
    rows = []
    for row in results.summary().to_dict("records"):
        task = row.pop("name")
        rows.append({"task": task, "learner": names[task], "preset": preset, **given[task], **row})
    if json:
        return arguments.print_json(rows)

    run = results[0]
    examples = "dialogues" if run.unit == "dialogues" else "examples"
    if len(rows) == 1:
        titled = {f"Stage {name}": stage for name, stage in results.stages.items()}
        for title, stage in (titled | {"Learning curve": results}).items():
            print(title)
            curve = stage.curves().to_dict("records")
            arguments.print_table(curve, [stage[0].unit, *stage.metric_names])
            print()
        print(f"Two {examples} with the policy of seed {run.seed}")
        for episode in range(2):
            print(jd.transcript(run.env, run.policy, episode=episode), end="\n\n")
    print(f"Final evaluation, +- {format.error_note(rows, examples)}")
    arguments.print_table(rows)


def _rated(task: str, run: "jd.Run", file: str, settings: dict[str, str]) -> "jd.Learner":
    """What trains a run's policy further on the dialogues that were rated in its chats."""
    from jaxdial.agents.policies import Greedy
    from jaxdial.registry.tasks import reader

    if not isinstance(policy := run.policy, Greedy):
        raise UsageError(f"ratings cannot train a {type(policy).__name__}")
    # As a learner holds it, before it is sized for a task.
    fields = dataclasses.fields(policy.net)
    sizes: dict[str, Any] = {f.name: f.default for f in fields if f.metadata.get("fixed")}
    env: Any = reader(task, run).for_chat({})
    learner = jd.Rated.of(jd.Rated(env, policy.net.clone(**sizes)), file, **settings)
    print(f"{file}: {learner.summary()}", file=sys.stderr)
    return learner
