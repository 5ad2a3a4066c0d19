"""Tasks by name."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from jaxdial import downloads
from jaxdial.envs.movie import data as movie
from jaxdial.envs.movie.env import Movie
from jaxdial.envs.slot_filling.env import SlotFilling
from jaxdial.envs.slot_filling.multi_domain import Mixture
from jaxdial.envs.slot_filling.ontology import Ontology
from jaxdial.envs.zodiac import Zodiac
from jaxdial.errors import UsageError, unknown
from jaxdial.negotiation import datasets
from jaxdial.negotiation.corpus import NegotiationCorpus
from jaxdial.negotiation.env import Negotiation
from jaxdial.seq2seq import datasets as sequences
from jaxdial.seq2seq import own_pairs
from jaxdial.seq2seq.own_pairs import OwnPairs
from jaxdial.settings import fields_of, override, validated
from jaxdial.tables import builtin, column_roles, formats, header, pydial_rules
from jaxdial.tables.domain import OwnDomain
from jaxdial.tables.table import RowLimit


@dataclasses.dataclass(frozen=True)
class Task:
    about: str
    build: Callable[..., Any]
    data: str | None = None  # what to download, unless it is built in
    learners: tuple[str, ...] = ("dqn", "ppo", "a2c", "imitation")  # the first is the default
    reading: Any = None  # the settings that `build` takes, if it reads one's own files


_SLOT_LEARNERS = ("dqn", "gnn", "ppo", "a2c", "imitation")
_PYDIAL_DOMAINS = {
    "CR": "Cambridge restaurants",
    "SFR": "San Francisco restaurants",
    "LAP": "laptops",
}
_PYDIAL_ENVIRONMENTS: dict[int, tuple[str, dict[str, Any]]] = {
    1: ("no noise", {"error_rate": 0.0}),
    2: ("no noise, no masks", {"error_rate": 0.0, "masks": False}),
    3: ("15% noise", {}),
    4: ("15% noise, no masks", {"masks": False}),
    5: ("15% noise, unfriendly user", {"user": "unfriendly"}),
    6: ("30% noise", {"error_rate": 0.3, "error_model": "set3"}),
}


@functools.lru_cache(maxsize=8)  # The tasks of a domain then share its arrays.
def _slot_filling(ontology: Ontology, family: str) -> SlotFilling:
    return SlotFilling.of(ontology, family)


def _pydial(domain: str, number: int) -> SlotFilling:
    env = _slot_filling(builtin.pydial(domain), f"pydial/{domain}")
    return override(env.replace(number=number), _PYDIAL_ENVIRONMENTS[number][1])


@functools.lru_cache(maxsize=4)
def _negotiation(task: str, folder: object = None) -> Negotiation:
    """`folder` only tells the cache when the data has moved."""
    read = datasets.scripted if task == "negotiation" else datasets.dealornodeal
    return Negotiation(NegotiationCorpus.of(read()), task)


_negotiation_task = functools.partial(Task, learners=("likelihood", "reinforce", "badp"))
_sequence_task = functools.partial(Task, learners=("likelihood", "actor-critic", "reinforce"))

TASKS = {
    "zodiac": Task("collect two zodiac signs and analyse them", Zodiac),
    "movie": Task("TC-Bot's movie-ticket booking", lambda: Movie(movie.load()), data="movie"),
    "restaurant": Task(
        "find a restaurant in an invented town, with 15% noise",
        lambda: _slot_filling(builtin.restaurant(), "restaurant"),
        learners=_SLOT_LEARNERS,
    ),
    **{
        f"pydial/{domain}/{number}": Task(
            f"PyDial's {entities}: {about}",
            functools.partial(_pydial, domain, number),
            "pydial",
            _SLOT_LEARNERS,
        )
        for domain, entities in _PYDIAL_DOMAINS.items()
        for number, (about, _) in _PYDIAL_ENVIRONMENTS.items()
    },
    "negotiation": _negotiation_task(
        "divide items by talking, learnt from scripted bargainers",
        lambda: _negotiation("negotiation"),
    ),
    "dealornodeal": _negotiation_task(
        "divide items by talking, learnt from people",
        lambda: _negotiation("dealornodeal", downloads.folder("dealornodeal")),
        "dealornodeal",
    ),
    "spelling": _sequence_task("undo noise in a hotel guest's words", sequences.spelling),
    "spelling/lm1b": _sequence_task("undo noise in news sentences", sequences.lm1b, "lm1b"),
    "multi30k": _sequence_task("translate German to English", sequences.multi30k, "multi30k"),
    "e2e": _sequence_task("put a restaurant's attributes into words", sequences.e2e, "e2e"),
}


def is_same(task: str, trained: str) -> bool:
    """Whether `task` is the one that a run recorded, however the paths of either are written."""

    def is_at(now: str | Path, then: str | Path) -> bool:
        if isinstance(now, str) or isinstance(then, str):
            return now == then
        # A relative path that leads nowhere was written in another directory.
        is_lost = not then.is_absolute() and not then.exists()
        return now.resolve() == then.resolve() or (is_lost and now.name == then.name)

    now, then = _places(task), _places(trained)
    return len(now) == len(then) and all(map(is_at, now, then))


def _places(task: str) -> tuple[str | Path, ...]:
    """The names and files that a task is made of."""
    if task in TASKS:
        return (task,)
    if "+" in task and not (files := own_pairs.files(task))[0].is_file() and len(files) == 1:
        return tuple(place for part in task.split("+") for place in _places(part))
    return tuple(own_pairs.files(task))


def _mixture(task: str) -> Mixture:
    parts = {name: make(name) for name in task.split("+")}
    slot_filling = tuple(part for part in parts.values() if isinstance(part, SlotFilling))
    is_repeated = any(itertools.starmap(is_same, itertools.combinations(parts, 2)))
    if is_repeated or len(slot_filling) <= task.count("+"):
        raise UsageError(f"only different slot-filling tasks can be joined by +, not {task}")
    return Mixture(slot_filling, task)


def find(
    task: str | os.PathLike[str],
    settings: Mapping[str, Any] | None = None,
    learner: str | None = None,
) -> Task:
    """A task by its name, or one's own by the path to its files.

    The `learner` or the `settings` can say whether those hold a domain or pairs of texts.
    """
    task = os.fspath(task) if isinstance(task, os.PathLike) else task
    if not isinstance(task, str):
        raise UsageError(f"a task is a name or a path, not {task!r:.40}")
    if task in TASKS:
        return TASKS[task]
    files, first_part = own_pairs.files(task), task.partition("+")[0]
    is_path = any(path.suffix or path.is_file() for path in files)
    is_joined = first_part in TASKS or Path(first_part).expanduser().is_file() or not is_path
    if "+" in task and is_joined and not files[0].is_file():
        return Task("several domains at once", lambda: _mixture(task), learners=_SLOT_LEARNERS)
    if not is_path:
        raise unknown("task", task, TASKS)
    read_domain, read_pairs = (functools.partial(own.read, task) for own in (OwnDomain, OwnPairs))
    domain = Task(
        "one's own domain", read_domain, None, _SLOT_LEARNERS, column_roles.TableOptions()
    )
    texts = _sequence_task("one's own pairs", read_pairs, reading=own_pairs.PairOptions())
    if len(files) == 1 and learner in domain.learners + texts.learners:
        return domain if learner in domain.learners else texts
    return domain if is_domain(task, settings or {}) else texts


def build(
    task: str | os.PathLike[str], settings: Mapping[str, Any], learner: str | None = None
) -> Any:
    """A task with only those of the `settings` that act as its files are read."""
    entry = find(task, settings, learner)
    if entry.reading is None:
        return entry.build()
    return entry.build(override(entry.reading, reading_settings(entry.reading, settings)))


def make(task: str | os.PathLike[str], **settings: Any) -> Any:
    """The environment or corpus of a task, such as `make("movie", slot_error=0.2)`."""
    return validated(override(build(task, settings), settings))


def restore(task: str, saved: dict[str, Any]) -> Any:
    """One's own task from what its `saved()` left in a run folder, without its files."""
    if "parts" in saved:
        parts = zip(task.split("+"), saved["parts"], strict=True)
        return Mixture(tuple(restore(n, own) if own else make(n) for n, own in parts), task)
    return (OwnDomain if "domain" in saved else OwnPairs).restore(task, saved)


# MERGED: Whether a path is a domain's table or pairs of texts.

_HEAD, _HEADER_ROWS = RowLimit(head=200), 2


def reading_settings(reading: Any, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the `settings` that are fields of `reading`."""
    own = {name.removeprefix("env.").removeprefix("reading."): v for name, v in settings.items()}
    return {name: value for name, value in own.items() if name in fields_of(reading)}


def is_domain(address: str, settings: Mapping[str, Any]) -> bool:
    """A setting that only one kind has decides, or else the top of the table does."""
    path, *others = own_pairs.files(address)
    if others or pydial_rules.is_one(path):
        return not others
    of_domain, of_pairs = (
        reading_settings(k(), settings) for k in (column_roles.TableOptions, own_pairs.PairOptions)
    )
    if of_domain.keys() != of_pairs.keys():
        return bool(of_domain.keys() - of_pairs.keys())

    reading = override(own_pairs.PairOptions(), of_pairs)
    found = formats.read(path, reading.delimiter, reading.sheet, _HEAD)
    is_wide = len(found.rows[0].cells) > 2
    if own_pairs.is_headed_as_pairs(found):
        if not is_wide:
            return False
    elif is_wide:
        return True
    else:
        sides = [
            header.Column("", side) for side in zip(*(r.cells for r in found.rows), strict=True)
        ]
        has_category = any(map(column_roles.is_category, sides))
        if has_category == any(map(header.has_name_word, found.rows[:_HEADER_ROWS])):
            return has_category
    raise UsageError(
        f"{path} could be a domain's table or pairs of texts; set constraints=A,B for a domain, "
        "or columns=A,B for pairs"
    )
