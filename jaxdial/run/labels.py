"""Telling apart the settings of runs that come from several sweeps."""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from jaxdial.errors import UsageError
from jaxdial.run.description import placeless

if TYPE_CHECKING:
    from jaxdial.run.results import Run

_DIGESTS = ("sha256:", "code:")
Facts = dict[str, Any]


def value(run: "Run", name: str) -> Any:
    """A setting, swept or not, as tables show it."""
    if name in ("seed", "diverged"):
        return getattr(run, name)
    found: Any = run.settings.get(name, run.description.get(name))
    found = run.description.get(f"{name}.named", found)
    is_class = isinstance(found, str) and found.startswith("jaxdial.") and name not in run.settings
    return found.rpartition(".")[2] if is_class else cell(found)


def cell(value: Any) -> Any:
    """Sizes as tables show them."""
    return str(tuple(value)) if isinstance(value, list | tuple) else value


def short(value: Any) -> Any:
    return f"{value[:19]}…" if str(value).startswith(_DIGESTS) else value


def grouped(runs: Iterable["Run"], key: Callable[["Run"], Any]) -> dict[Any, list["Run"]]:
    groups = collections.defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return groups


def by_setting(runs: Iterable["Run"]) -> list[list["Run"]]:
    """The seeds of each setting, for runs that `told_apart` gave."""
    return list(grouped(runs, lambda run: repr(run.settings)).values())


def told_apart(runs: Sequence["Run"]) -> list["Run"]:
    """Each run once, with `settings` that agree only among the seeds of one experiment.

    The runs of one sweep come back as they are.
    """
    # A sweep's seeds share their dicts, so the work is done once for each setting.
    kinds = grouped(runs, lambda r: (id(r.settings), id(r.description), r.code, r.started))
    firsts = [own[0] for own in kinds.values()]
    labels = dict(zip(kinds, _labels(firsts), strict=True))
    runs = [_with(r, labels[id(r.settings), id(r.description), r.code, r.started]) for r in runs]
    budgets = ({run.spent for run in own if run.metrics} for own in by_setting(runs))
    if any(len(own) > 1 for own in budgets):
        runs = [_with(r, r.settings | {"budget": r.spent if r.metrics else None}) for r in runs]
    runs = [_single(own) for own in grouped(runs, lambda r: (repr(r.settings), r.seed)).values()]
    if len({run.index for run in runs}) < len(runs):
        runs = [dataclasses.replace(run, index=place) for place, run in enumerate(runs)]
    return runs


def _with(run: "Run", settings: Facts) -> "Run":
    same = list(run.settings.items()) == list(settings.items())
    return run if same else dataclasses.replace(run, settings=settings)


def _single(copies: list["Run"]) -> "Run":
    """Of the runs with one setting and seed, the one that got furthest."""
    finished = [run for run in copies if run.metrics]
    if any(repr(run.metrics) != repr(finished[0].metrics) for run in finished[1:]):
        raise UsageError(
            f"two runs repeat a seed ({copies[0].seed}) of one setting with different scores; "
            "keep one, or name their learners, as in sweep({'new': learner})"
        )
    return max(finished or copies, key=lambda run: run.spent)


def _labels(runs: Sequence["Run"]) -> list[Facts]:
    """The settings that any of the runs swept, and whatever else differs between them."""
    if len(runs) == 1:
        return [runs[0].settings]
    facts = [{n: placeless(cell(v)) for n, v in run.description.items()} for run in runs]
    swept = list(dict.fromkeys(name for run in runs for name in run.settings))
    # A sweep shows a network by its sizes, so equal runs take their label from the one it gave.
    shown: dict[str, Facts] = collections.defaultdict(dict)
    for run, own in zip(runs, facts, strict=True):
        shown[repr(own)] |= {n: v for n, v in run.settings.items() if n != "name"}
    labels = []
    for run, own in zip(runs, facts, strict=True):
        known = shown[repr(own)] | run.settings
        labels.append({n: known[n] if n in known else short(value(run, n)) for n in swept})
        own |= {"own_code": run.code, "started": run.started}

    def differs(name: str, within: Sequence[str]) -> bool:
        seen: dict[str, Any] = {}
        pairs = (
            (repr([row.get(n) for n in within]), repr(own.get(name)))
            for row, own in zip(labels, facts, strict=True)
        )
        return any(seen.setdefault(group, fact) != fact for group, fact in pairs)

    def add(name: str, cells: Iterable[Any]) -> None:
        for row, found in zip(labels, cells, strict=True):
            row[name] = found

    names = dict.fromkeys(["learner", "env.task", *(name for own in facts for name in own)])
    varied = [name for name in names if differs(name, [])]
    # Another learner, task or network stands for the many settings that come with it.
    parts = {"learner", "env.task", *(name.rpartition(".")[0] for name in names)}
    scope = ["name"] if all("name" in run.settings for run in runs) else []
    for name in varied:
        within = [n for n in scope if n == "name" or n[:3] == "env" or name[:3] != "env"]
        is_swept = any(f"{name}.".startswith(f"{other}.") for other in swept)
        is_digest = any(str(own.get(name)).startswith(_DIGESTS) for own in facts)
        if is_swept or is_digest or name == "own_code" or name.endswith(".named"):
            continue
        if differs(name, within):
            add(name, (r.started if name == "started" else value(r, name) for r in runs))
            scope += [name] if name in parts else []
    # Digests say little to a reader, so they show only where nothing else differs.
    for name in varied:
        if differs(name, list(labels[0])):
            found = [own.get(name) for own in facts]
            cells = [str(each)[:19] if name == "own_code" else short(each) for each in found]
            add(f"{name} as saved" if name in labels[0] else name, cells)
    return labels
