"""`jaxdial train`."""

import dataclasses
import sys
from typing import Annotated, Any

import tyro

import jaxdial as jd
from jaxdial.cli import arguments
from jaxdial.cli.config import Experiment, Method
from jaxdial.errors import UsageError


def train(
    tasks: Annotated[list[str], tyro.conf.arg(metavar="TASK...", help_behavior_hint="")],
    /,
    learner: str | None = None,
    preset: str | None = None,
    seeds: int | None = None,
    seed: int | None = None,
    budget: arguments.Count | None = None,
    set: arguments.Pairs = (),
    grid: arguments.Pairs = (),
    config: str | None = None,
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
        learner: By default, the task's first. Compare several as in dqn,ppo.
        preset: `tuned`, the default, or `paper` for the published method and settings.
        seeds: Runs per setting. By default, one.
        seed: The first seed. By default, 0.
        budget: Dialogues or updates per run, for its last stage. By default, the task's own.
        set: Settings, such as slot_error=0.2. `jaxdial list TASK` shows them.
        grid: Settings to sweep, such as learning_rate=3e-4,1e-3.
        config: A TOML file with these options, and any named learners. A flag overrides it.
        start: A run folder to take the first weights from. DIR:7 picks one run.
        rated: A file from `jaxdial chat --save`, to train the policy of --start further on.
        out: A folder to save to. The same command resumes it. With more seeds, grid points or
            learners, only the new runs are trained.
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
    from jaxdial.results import format
    from jaxdial.run import distributed

    flags: dict[str, Any] = {
        "tasks": tasks or None,
        "learner": learner,
        "preset": preset,
        "seeds": seeds,
    }
    flags |= {"seed": seed, "budget": budget, "start": start, "rated": rated, "out": out}
    flags |= {"eval_every": eval_every, "parallel": parallel, "workers": workers, "memory": memory}
    experiment = Experiment.of(config, flags, arguments.pairs(set), arguments.grid(grid))
    if coordinator is not None:
        distributed.connect(coordinator, processes, process)
    elif (processes, process) != (1, 0):
        raise UsageError("--processes and --process need --coordinator HOST:PORT")
    earlier = None if experiment.start is None else arguments.saved_runs(experiment.start)
    learners: dict[str, jd.Learner] = {}
    grids, heads = {}, {}
    for name, task, method in experiment.runs():
        learners[name], heads[name] = _built(task, method, earlier, experiment.rated)
        grids[name] = method.grid
    envs = (with_defaults(built, LearnerDefaults).env for built in learners.values())
    summaries = dict.fromkeys(env.summary() for env in envs if isinstance(env, jd.Task))
    for summary in filter(None, summaries):
        if distributed.is_leader():
            print(summary, end="\n\n", file=sys.stderr if json else None, flush=True)

    results = jd.sweep(learners, grids, start=earlier, **experiment.options)
    if not distributed.is_leader():
        return
    rows = []
    for row in results.summary().to_dict("records"):
        rows.append(heads[row.pop("name")] | row)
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
    firsts = dict.fromkeys(name for head in heads.values() for name in head)
    columns = sorted(format.columns_of(rows), key=lambda name: name not in firsts)
    arguments.print_table(format.rounded(rows), columns)


def _built(
    task: str, method: Method, earlier: "jd.Results | None", rated: str | None
) -> tuple["jd.Learner", arguments.Row]:
    """A method's learner for this task, and the first cells of its rows."""
    from jaxdial.registry.learners import default
    from jaxdial.registry.tasks import reader
    from jaxdial.storage.description import labelled

    if rated is None:
        # A start keeps its meaning only if the files are read as they were for it.
        values = (reader(task, earlier[0]).reading(method.set) if earlier else {}) | method.set
        name = method.learner or default(task, values)
        built = jd.learner(name, task, method.preset, **values)
    elif earlier is None or method.learner or method.preset != "tuned":
        raise UsageError("--rated needs --start, whose network it keeps; no --learner or --preset")
    else:
        name, built = "rated", _rated(task, earlier[0], rated, method.set)
    given = labelled(built, method.set)
    for both in given.keys() & labelled(built, method.grid).keys():
        raise UsageError(f"setting {both!r} is in both --set and --grid")
    named = {"name": method.name} if method.name not in (None, name) else {}
    return built, {"task": task, **named, "learner": name, "preset": method.preset, **given}


def _rated(task: str, run: "jd.Run", file: str, settings: dict[str, Any]) -> "jd.Learner":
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
