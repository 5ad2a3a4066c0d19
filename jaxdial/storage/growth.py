"""How the runs that a call asks for join those that a folder holds.

A job keeps its number for good, since checkpoints know it by that. New jobs get the next numbers.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxdial import settings
from jaxdial.errors import UsageError
from jaxdial.storage.description import (
    CODE,
    DATA,
    Manifest,
    as_json,
    changed_code,
    other_settings,
    parts,
)

Entry = dict[str, Any]  # one of a manifest's variants


class Request(NamedTuple):
    """What one call asks of a folder."""

    manifest: Manifest  # as a new folder would have it
    learners: Sequence[Any]  # of its variants
    start: Callable[[Sequence[int]], str | None]  # the digest of the first weights of some seeds
    fingerprint: Callable[[Any], dict[str, Any]]  # of a learner


class Growth(NamedTuple):
    manifest: Manifest  # of the folder, with all its runs
    jobs: list[int]  # the number there of each job that was asked for


def grown(path: Path, saved: Manifest, request: Request) -> Growth:
    """Refuses what is neither in the folder nor an addition to it."""
    protocol, asked, start = saved["protocol"], as_json(request.manifest), request.start
    wanted = asked["protocol"] | {"start": start(protocol["seeds"])}
    for name in (n for n in wanted if n != "seeds" and protocol.get(n) != wanted[n]):
        raise _refusal(path, f"with {name}={protocol.get(name)}, not {wanted[name]}")

    old, new = _with_tasks(saved["variants"]), _with_tasks(asked["variants"])
    places = _matches(old, new, request.learners)
    # Only a call that names every setting can rename or reorder them without a clash.
    if not set(saved["order"]) <= set(places.values()):
        _require_additions(path, old, new, request, places)
        _keep_labels(old, new, places)
    for place in range(len(new)):
        if place not in places:
            places[place] = len(old)
            old.append({})
    for place, entry in enumerate(new):
        old[places[place]] = entry | {"before": [places[each] for each in entry["before"]]}
    _complete_labels(old)

    jobs = {(variant, seed): updates for variant, seed, updates in saved["jobs"]}
    own = {(places[variant], seed): updates for variant, seed, updates in asked["jobs"]}
    jobs |= own
    numbers = {job: number for number, job in enumerate(jobs)}
    seeds = _joined(protocol["seeds"], asked["protocol"]["seeds"])
    is_news = saved["history"][-1:] != asked["history"]
    manifest = saved | {
        "history": saved["history"] + asked["history"] * is_news,
        "protocol": protocol | {"seeds": seeds, "start": start(seeds)},
        "order": _joined(saved["order"], [places[place] for place in asked["order"]]),
        "jobs": [[*job, updates] for job, updates in jobs.items()],
        "variants": with_tasks_once(old),
    }
    return Growth(manifest, [numbers[job] for job in own])


def is_swept(name: str, labels: Iterable[str]) -> bool:
    """Whether a setting is one of these labels of a run, or belongs to a part that is."""
    return any(f"{name}.".startswith(f"{label}.") for label in labels if label != "name")


def with_tasks_once(entries: Sequence[Entry]) -> list[Entry]:
    """A saved task may be a large table, so a repeat is only the number of the first to have it."""
    firsts: list[int] = []

    def task(number: int) -> Any:
        return entries[number]["settings"].get("env.task"), entries[number]["saved_task"]

    def once(number: int, entry: Entry) -> Entry:
        if entry["saved_task"] is not None:
            for first in (first for first in firsts if task(first) == task(number)):
                return entry | {"saved_task": first}
            firsts.append(number)
        return entry

    return [once(*each) for each in enumerate(entries)]


def _with_tasks(entries: Sequence[Entry]) -> list[Entry]:
    """Copies, each with its own saved task."""
    tasks = [entry["saved_task"] for entry in entries]
    return [
        entry | {"saved_task": tasks[task] if isinstance(task, int) else task}
        for entry, task in zip(entries, tasks, strict=True)
    ]


def _joined(saved: list[int], asked: list[int]) -> list[int]:
    return asked if set(saved) <= set(asked) else list(dict.fromkeys(saved + asked))


def _name(entry: Entry) -> str | None:
    return entry["labels"].get("name")


def _matches(old: Sequence[Entry], new: Sequence[Entry], learners: Sequence[Any]) -> dict[int, int]:
    """The saved variant, if there is one, that each new one is the same as, with all its stages."""
    places: dict[int, int] = {}
    free = dict(enumerate(old))

    def is_same(saved: Entry, place: int) -> bool:
        entry = new[place]
        before = [places.get(each) for each in entry["before"]]
        # A glance at the swept numbers rules out most of a large grid.
        numbers = ((n, x) for n, x in entry["labels"].items() if isinstance(x, int | float))
        return (
            (saved["stage"], saved["before"]) == (entry["stage"], before)
            and all(saved["settings"].get(name, x) == x for name, x in numbers)
            and not any(_differences(saved, entry, learners[place]))
        )

    # A name may change, but of two equal learners each finds its own first.
    for is_renamed in (False, True):
        for place in sorted(range(len(new)), key=lambda place: len(new[place]["before"])):
            if place in places:
                continue
            for number, saved in free.items():
                if (_name(saved) != _name(new[place])) == is_renamed and is_same(saved, place):
                    places[place] = number
                    del free[number]
                    break
    return places


def _differences(saved: Entry, entry: Entry, learner: Any) -> Iterator[str]:
    for name, value in other_settings(saved, learner):
        yield _with_setting(name, value, entry)
    yield from _other_code(saved, entry)
    for name in ("stage", "budget", "unit", "units_per_update"):
        if saved[name] != entry[name]:
            yield f"with {name}={saved[name]} in its stages, not {entry[name]}"


def _with_setting(name: str, value: Any, entry: Entry) -> str:
    return f"with {name}={value}, not {entry['settings'].get(name, 1)}"


def _other_code(saved: Entry, entry: Entry) -> Iterator[str]:
    for part in changed_code(saved.get("fingerprint", {}), entry.get("fingerprint", {})):
        yield f"whose {part} ran other code, or read other constants"


def _require_additions(
    path: Path,
    old: Sequence[Entry],
    new: Sequence[Entry],
    request: Request,
    places: dict[int, int],
) -> None:
    """A new variant has a new name, or is a further point in the grid of a saved learner.

    Anything else is a changed experiment, whose runs would be mistaken for those of the first.
    """

    def objection(saved: Entry, place: int) -> str | None:
        entry, learner = new[place], request.learners[place]
        differing = dict(other_settings(saved, learner))
        for name in (n for n in differing if not is_swept(n, saved["labels"] | entry["labels"])):
            return _with_setting(name, differing[name], entry)
        if not differing:
            stages = zip(saved["before"], entry["before"], strict=False)
            for then, own in ((saved, place), *((old[n], own) for n, own in stages)):
                for difference in _differences(then, new[own], request.learners[own]):
                    return difference
            return "with other stages"
        is_code = any(str(value).startswith((CODE, DATA)) for value in differing.values())
        if not any(_other_code(saved, entry)):
            return None
        if is_code or differing.keys() & parts(learner):  # The saved point cannot be rebuilt.
            then, now = (each["fingerprint"].get("parts", {}) for each in (saved, entry))
            kept = then.keys() - {name.partition(".")[0] for name in differing}
            edited = (part for part in sorted(kept) if then[part] != now[part])
            return next((f"whose {part} ran other code" for part in edited), None)
        # Another size changes the trace too, so the code is compared at the saved point.
        values = {n: tuple(x) if isinstance(x, list) else x for n, x in differing.items()}
        try:
            there = settings.validated(settings.override(learner, values))
        except UsageError:  # such as a setting that is newer than the folder
            return None
        return next(_other_code(saved, {"fingerprint": request.fingerprint(there)}), None)

    known = {_name(new[place]) for place in places if new[place]["stage"] is None}
    for place, entry in enumerate(new):
        if entry["stage"] is None and (name := _name(entry)) not in known:
            family = [e for e in old if e["stage"] is None and name in (None, _name(e))]
            family = [e for e in family if e["labels"] == entry["labels"]] or family
            if family and all(objection(saved, place) for saved in family):
                raise _refusal(path, str(objection(family[0], place)))


def _keep_labels(old: Sequence[Entry], new: Sequence[Entry], places: dict[int, int]) -> None:
    """Gives the new variants the names, and any further labels, that the folder has for them."""
    last = {place: number for place, number in places.items() if new[place]["stage"] is None}
    names = {_name(new[place]): _name(old[number]) for place, number in last.items()}
    for place, entry in enumerate(new):
        if entry["stage"] is None:
            name = names.get(_name(entry), _name(entry))
            swept = {n: value for n, value in entry["labels"].items() if n != "name"}
            named = {} if name is None else {"name": name}
            entry["labels"] = old[last[place]]["labels"] if place in last else named | swept


def _complete_labels(entries: Sequence[Entry]) -> None:
    """A plain setting that one call swept labels the same learner's runs from other calls too."""
    last = [entry for entry in entries if entry["stage"] is None]
    swept: dict[str | None, dict[str, Any]] = {}
    for entry in last:
        swept.setdefault(_name(entry), {}).update(entry["labels"])
    for entry in last:
        own = {n: x for n, x in entry["settings"].items() if isinstance(x, int | float)}
        own |= entry["labels"]
        entry["labels"] = {name: own[name] for name in swept[_name(entry)] if name in own}


def _refusal(path: Path, difference: str) -> UsageError:
    return UsageError(f"{path} holds a sweep {difference}; use another folder")
