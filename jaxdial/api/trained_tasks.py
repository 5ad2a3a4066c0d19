"""A task as an earlier run knew it."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxdial.api import tasks
from jaxdial.api.own_files import reading_settings
from jaxdial.run.results import Run
from jaxdial.settings import fields_of, override, validated


def task_for(task: str, run: Run, settings: Mapping[str, Any]) -> Any:
    """`make`, but the domain that a run was trained on is read as it was then.

    If its files are gone, the run's own copy stands in for them.
    """
    if run.description.get("env.task") != task or "env.reading.constraints" not in run.description:
        return tasks.make(task, **settings)
    trained: Any = fields_of(run.learner)["env"][1]
    if not Path(task).expanduser().exists():
        return validated(override(tasks.restore(task, trained.saved()), settings))
    given = reading_settings(trained.reading, settings)
    as_then = {n: v for n, v in dataclasses.asdict(trained.reading).items() if n not in given}
    return tasks.make(task, **as_then, **settings)
