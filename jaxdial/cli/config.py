"""What `jaxdial train` is to run: its flags, laid over the TOML file of `--config`."""

import dataclasses
import datetime
import tomllib
from collections.abc import Iterator, Mapping
from typing import Any, Self

from jaxdial.cli import arguments
from jaxdial.errors import UsageError, brief, unknown

Table = dict[str, Any]
Kinds = dict[str, tuple[type, ...]]  # the types that each key may have
_KINDS = {
    str: "text in quotes",
    dict: "a table",
    list: "a list",
    int: "a number",
    float: "a number",
}
_METHOD: Kinds = {"learner": (str,), "preset": (str,), "set": (dict,), "grid": (dict,)}
# Those that go to `sweep` as they are.
_OPTIONS: Kinds = {"seeds": (int, float, list), "out": (str,)}
_OPTIONS |= dict.fromkeys(
    ("seed", "budget", "eval_every", "parallel", "workers", "memory"), (int, float)
)
_FILE: Kinds = {"tasks": (list, str), "task": (str,), "start": (str,), "rated": (str,)}
_FILE |= {"learners": (dict,), **_METHOD, **_OPTIONS}


@dataclasses.dataclass(frozen=True)
class Method:
    """A learner with its settings and its grid, for any task."""

    name: str | None = None
    learner: str | None = None  # None for the task's first
    preset: str = "tuned"
    set: Table = dataclasses.field(default_factory=dict)
    grid: Table = dataclasses.field(default_factory=dict)

    def overridden(self, table: Mapping[str, Any]) -> Self:
        """A setting that `table` sets or sweeps is neither set nor swept as before."""
        given = [*table.get("set", ()), *table.get("grid", ())]

        def is_given(name: str) -> bool:
            return any(f".{a}".endswith(f".{b}") for n in given for a, b in ((n, name), (name, n)))

        changes = {key: table[key] for key in ("learner", "preset") if key in table}
        for key, own in {"set": self.set, "grid": self.grid}.items():
            changes[key] = {n: x for n, x in own.items() if not is_given(n)} | table.get(key, {})
        return dataclasses.replace(self, **changes)


@dataclasses.dataclass(frozen=True)
class Experiment:
    tasks: list[str]
    methods: list[Method]
    start: str | None
    rated: str | None
    options: Table  # of `sweep`

    @classmethod
    def of(cls, file: str | None, flags: Mapping[str, Any], values: Table, axes: Table) -> Self:
        """A flag that was not given is None. `values` and `axes` are from `--set` and `--grid`."""
        flags = {name: value for name, value in flags.items() if value is not None}
        saved = {} if file is None else read(file)
        whole = saved | flags
        if not whole.get("tasks"):
            place = "" if file is None else f', here or as task = "NAME" in {file}'
            raise UsageError(f"name a task to train on{place}; `jaxdial list` shows them")

        named, chosen = saved.get("learners", {}), whole.get("learner")
        # Beside named learners, the file's own `learner` is only their default.
        if named and "learner" not in flags:
            names = list(named)
        else:
            names = [None] if chosen is None else [name.strip() for name in chosen.split(",")]
        last = {"set": values, "grid": axes} | {k: flags[k] for k in flags.keys() & {"preset"}}
        methods = []
        for name in names:
            own = named.get(name, {})
            learner = own.get("learner", saved.get("learner", name) if name in named else name)
            method = Method(name if named or len(names) > 1 else None).overridden(saved)
            methods.append(method.overridden(own | {"learner": learner}).overridden(last))
        options = {name: whole[name] for name in _OPTIONS if name in whole}
        return cls(whole["tasks"], methods, whole.get("start"), whole.get("rated"), options)

    def runs(self) -> Iterator[tuple[str, str, Method]]:
        """Each method on each task, under the name that its results go by."""
        for task in self.tasks:
            for method in self.methods:
                prefix = f"{task} " if len(self.tasks) > 1 else ""
                yield task if method.name is None else prefix + method.name, task, method


def read(file: str) -> Table:
    """The options in a file, checked, with settings under their dotted names."""
    from jaxdial import files

    try:
        table = tomllib.loads(files.read_text(files.local_path(file)))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{file} is not valid TOML: {error}") from error
    try:
        table = _checked(table, _FILE)
        if "task" in table and "tasks" in table:
            raise UsageError("it has both task and tasks; keep one")
        tasks = table.pop("task", table.get("tasks", []))
        table["tasks"] = [tasks] if isinstance(tasks, str) else tasks
        for task in table["tasks"]:
            _require_kind("a task", task, (str,))
        for name, own in table.get("learners", {}).items():
            _require_kind(f"learners.{name}", own, (dict,))
            table["learners"][name] = _checked(own, _METHOD, f"learners.{name}.")
    except UsageError as error:
        raise UsageError(f"{file}: {error}") from error
    return table


def _checked(table: Table, kinds: Kinds, prefix: str = "") -> Table:
    checked: Table = {}
    for written, value in table.items():
        if (key := written.replace("-", "_")) not in kinds:  # as the flags are written
            known = [prefix + name for name in kinds]
            raise unknown("option", prefix + written, known, " (settings go under [set] or [grid])")
        if key in checked:
            raise UsageError(f"{prefix}{key} is given twice")
        _require_kind(prefix + key, value, kinds[key])
        checked[key] = _dotted(value) if key in ("set", "grid") else value
    return checked


def _dotted(table: Table, prefix: str = "") -> Table:
    """TOML reads `net.hidden = 64` as a table `net`."""
    flat: Table = {}
    for key, value in table.items():
        name = prefix + key
        if isinstance(value, datetime.date | datetime.time):
            raise UsageError(f"{name} is read as a date or a time; put it in quotes")
        arguments.require_setting(name)
        found = _dotted(value, f"{name}.") if isinstance(value, dict) else {name: value}
        for twice in found.keys() & flat.keys():
            raise UsageError(f"setting {twice!r} is given twice")
        flat |= found
    return flat


def _require_kind(name: str, value: Any, kinds: tuple[type, ...]) -> None:
    if type(value) not in kinds:
        wanted = " or ".join(dict.fromkeys(_KINDS[kind] for kind in kinds))
        raise UsageError(f"{name} must be {wanted}, not {brief(value)}")
