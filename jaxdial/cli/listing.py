"""`jaxdial list` and `jaxdial download`."""

import dataclasses

import jaxdial as jd
from jaxdial import downloads
from jaxdial.cli import arguments


def listing(task: str | None = None, /, learner: str | None = None) -> None:
    """Show the tasks, or the settings of one.

    Args:
        task: Show the settings of this task and a learner.
        learner: By default, the task's first.
    """
    from jaxdial.core import LearnerDefaults, with_defaults
    from jaxdial.registry import learners, tasks
    from jaxdial.settings import fields_of, shown, validated

    rows = []
    if task is None:
        for name, entry in tasks.TASKS.items():
            data = "built in" if entry.data is None else "downloaded"
            if entry.data and not downloads.is_present(entry.data):
                data = f"run `jaxdial download {entry.data}`"
            suited = ", ".join(learners.suited(entry))
            rows.append({"task": name, "learners": suited, "data": data, "about": entry.about})
    else:
        tuned = jd.learner(learner or learners.default(task), task)
        presets = {"tuned": fields_of(tuned)}
        if (paper := with_defaults(tuned, LearnerDefaults).paper()) is not None:
            presets["paper"] = fields_of(validated(paper))
        for name, (field, value) in presets["tuned"].items():
            if not dataclasses.is_dataclass(shown(field, value)):
                values = {preset: shown(*fields[name]) for preset, fields in presets.items()}
                rows.append({"setting": name, **values, "about": field.metadata.get("doc", "")})
    arguments.print_table(rows)


def download(name: str, /) -> None:
    """Fetch a data set into $JAXDIAL_DATA, or else the user's cache folder.

    A busy or broken connection is tried again. What has arrived is kept for the next call.

    Args:
        name: The data set that `jaxdial list` names for a task.
    """
    if name not in downloads.SOURCES:
        from jaxdial.registry.tasks import TASKS

        if name in TASKS and TASKS[name].data is None:
            return print(f"{name} is built in; there is nothing to download")
    source = downloads.source(name)
    print(f"{source.credit}\nLicence: {source.licence}", flush=True)
    print(f"Checked and ready in {downloads.download(name)}")
