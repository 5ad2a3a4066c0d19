"""What several verbs share: their arguments, and the printing of rows."""

import itertools
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import tyro

import jaxdial as jd
from jaxdial.errors import UsageError, unknown, whole_number

_OPTIONS = {n: f"--{n}" for n in ("learner", "preset", "seed", "seeds", "budget", "episodes")}
_OPTIONS |= {"task": "the TASK argument", "name": "--learner"}

Row = dict[Any, Any]
Count = Annotated[float, tyro.conf.arg(metavar="N")]  # so that 1e4 will do
# Both `--set a=1 b=2` and `--set a=1 --set b=2`.
Pairs = Annotated[
    tuple[list[str], ...],
    tyro.conf.UseAppendAction,
    tyro.conf.arg(metavar="K=V ...", help_behavior_hint=""),
]


def pairs(groups: Pairs) -> dict[str, str]:
    found: dict[str, str] = {}
    for pair in itertools.chain.from_iterable(groups):
        name, equals, value = pair.partition("=")
        if not equals:
            raise UsageError(f"expected name=value, not {pair!r}")
        require_setting(name.strip())
        if name.strip() in found:
            raise UsageError(f"setting {name!r} is given twice")
        found[name.strip()] = value.strip()
    return found


def require_setting(name: str) -> None:
    if name in _OPTIONS:
        raise UsageError(f"{name} is not a setting; use {_OPTIONS[name]}")


def grid(groups: Pairs) -> dict[str, list[str]]:
    """Values are split at the commas outside brackets, as in `hidden=[64],[128,128]`."""
    return {
        name: [value.strip() for value in re.split(r",(?![^(\[]*[)\]])", values)]
        for name, values in pairs(groups).items()
    }


def saved_runs(address: str) -> "jd.Results":
    """The runs of `DIR`, or the one that `DIR:7` picks."""
    from jaxdial.registry.load import load_bare

    folder, _, number = address.rpartition(":")
    if not number.isdecimal() or not folder or Path(address).exists():
        return load_bare(address)
    results = load_bare(folder)
    return jd.Results([results[whole_number("run", int(number), low=0, high=len(results) - 1)]])


def meeting(
    task: "jd.Task",
    policy: Any,
    settings: Mapping[str, str],
    planner: str | None,
    preset: str = "tuned",
    meets_person: bool = False,
) -> tuple["jd.Task", Any, Row]:
    """The task with those `--set` values that it has, the player with the rest, and their cells."""
    from jaxdial.settings import fields_of, has
    from jaxdial.storage.description import labelled

    env, rest = task.with_settings(settings, meets_person)
    plain = env.player(policy, {}, planner, preset)
    for name in rest:
        if not has(plain, name):
            owners = [plain] if has(env, name) else [env, plain]  # A chat may refuse the task's.
            known = [n for owner in owners for n in fields_of(owner)]
            raise unknown("setting", name, known, hint=" (`jaxdial list TASK` shows all)")
    player = env.player(policy, rest, planner, preset, meets_person)
    own = labelled(env, [name.removeprefix("env.") for name in settings if name not in rest])
    return env, player, {f"env.{n}": value for n, value in own.items()} | labelled(player, rest)


def print_json(rows: Sequence[Row]) -> None:
    """A JSON list. JSON has no NaN, so an undefined figure is null."""
    from jaxdial.results import format

    plain = [{k: None if format.is_undefined(v) else v for k, v in row.items()} for row in rows]
    print(json.dumps(plain, indent=1))


def print_table(rows: Sequence[Row], columns: Sequence[str] = ()) -> None:
    """Aligned columns. A metric `m` and its `m_se` share one."""
    from jaxdial.results import format

    columns = columns or format.columns_of(rows)
    lines = [list(columns), *([format.cell(row, name) for name in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())
