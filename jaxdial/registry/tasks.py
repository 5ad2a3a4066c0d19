"""Tasks by name or path. A new one needs only its line in `TASKS`."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

from jaxdial import downloads
from jaxdial.core import Task
from jaxdial.envs.movie import data as movie
from jaxdial.envs.movie.env import Movie
from jaxdial.envs.multiwoz import data as multiwoz
from jaxdial.envs.multiwoz.env import MultiWOZ
from jaxdial.envs.slot_filling.env import SlotFilling
from jaxdial.envs.slot_filling.multi_domain import Mixture
from jaxdial.envs.slot_filling.ontology import Ontology
from jaxdial.envs.zodiac import Zodiac
from jaxdial.errors import UsageError, unknown
from jaxdial.negotiation import datasets as bargains
from jaxdial.negotiation.corpus import NegotiationCorpus
from jaxdial.negotiation.task import Negotiation
from jaxdial.registry import own_files
from jaxdial.registry.own_files import Settings
from jaxdial.seq2seq import datasets as sequences
from jaxdial.seq2seq import own_pairs
from jaxdial.seq2seq.corpus import Corpus
from jaxdial.seq2seq.own_pairs import OwnPairs
from jaxdial.settings import override, validated
from jaxdial.tables import builtin
from jaxdial.tables.column_roles import TableOptions
from jaxdial.tables.domain import OwnDomain

if TYPE_CHECKING:  # `make` should not wait for pandas.
    from jaxdial.results.runs import Run


@dataclasses.dataclass(frozen=True)
class Entry:
    about: str
    build: Callable[..., Task]  # whose `task` is the entry's name
    kind: type[Task]  # its class or a base of that, from which its learners follow
    data: str | None = None  # what to download, unless it is built in
    options: Any = None  # that `build` takes, if it reads a user's files

    def read(self, settings: Settings) -> Task:
        """The task, with only those of the `settings` that act as its files are read."""
        if self.options is None:
            return self.build()
        return self.build(override(self.options, own_files.among(self.options, settings)))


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
def _negotiation(task: str, read: Callable[[], Any], folder: object = None) -> Negotiation:
    """`folder` only tells the cache when the data has moved."""
    return Negotiation(NegotiationCorpus.of(read()), task)


TASKS = {
    "zodiac": Entry("collect two zodiac signs and analyse them", Zodiac, Zodiac),
    "movie": Entry("TC-Bot's movie-ticket booking", lambda: Movie(movie.load()), Movie, "movie"),
    "restaurant": Entry(
        "find a restaurant in an invented town, with 15% noise",
        lambda: _slot_filling(builtin.restaurant(), "restaurant"),
        SlotFilling,
    ),
    **{
        f"pydial/{domain}/{number}": Entry(
            f"PyDial's {entities}: {about}",
            functools.partial(_pydial, domain, number),
            SlotFilling,
            "pydial",
        )
        for domain, entities in _PYDIAL_DOMAINS.items()
        for number, (about, _) in _PYDIAL_ENVIRONMENTS.items()
    },
    "multiwoz": Entry(
        "ConvLab-2's MultiWOZ: seven domains, and several acts a turn",
        lambda: MultiWOZ(multiwoz.load()),
        MultiWOZ,
        "multiwoz",
    ),
    "negotiation": Entry(
        "divide items by talking, learnt from scripted bargainers",
        lambda: _negotiation("negotiation", bargains.scripted),
        Negotiation,
    ),
    "dealornodeal": Entry(
        "divide items by talking, learnt from people",
        lambda: _negotiation(
            "dealornodeal", bargains.dealornodeal, downloads.folder("dealornodeal")
        ),
        Negotiation,
        "dealornodeal",
    ),
    "spelling": Entry("undo noise in a hotel guest's words", sequences.spelling, Corpus),
    "spelling/lm1b": Entry("undo noise in news sentences", sequences.lm1b, Corpus, "lm1b"),
    "multi30k": Entry("translate German to English", sequences.multi30k, Corpus, "multi30k"),
    "e2e": Entry("put a restaurant's attributes into words", sequences.e2e, Corpus, "e2e"),
}


@overload
def make(task: Literal["zodiac"], **settings: Any) -> Zodiac: ...
@overload
def make(task: Literal["movie"], **settings: Any) -> Movie: ...
@overload
def make(task: Literal["multiwoz"], **settings: Any) -> MultiWOZ: ...
@overload
def make(task: Literal["restaurant"], **settings: Any) -> SlotFilling: ...
@overload
def make(task: Literal["negotiation", "dealornodeal"], **settings: Any) -> Negotiation: ...
@overload
def make(task: Literal["spelling", "multi30k", "e2e"], **settings: Any) -> Corpus: ...
@overload
def make(task: str | os.PathLike[str], **settings: Any) -> Task: ...
def make(task: str | os.PathLike[str], **settings: Any) -> Task:
    """A dialogue task, a corpus or a negotiation.

    Args:
        task: a name that `jaxdial list` shows; a path to your own table of entities or pairs of
            texts; two parallel files as "source.txt,target.txt"; or slot-filling tasks joined
            by "+".
        **settings: those that `jaxdial list TASK` shows under `env`.

    Example:
        >>> jd.make("zodiac", leave_rate=0.1).leave_rate
        0.1
    """
    return validated(override(find(task, settings).read(settings), settings))


def find(
    task: str | os.PathLike[str],
    settings: Settings | None = None,
    among: tuple[type[Task], ...] = (),
) -> Entry:
    """A task by its name, or a user's own by the path to its files.

    The `settings`, or the kinds that it is `among`, can say whether a file holds a domain or pairs.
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
        return Entry("several domains at once", lambda: _mixture(task), Mixture)
    if not is_path:
        raise unknown("task", task, TASKS)
    domain, pairs = (
        Entry("a user's files", functools.partial(kind.read, task), kind, options=options)
        for kind, options in ((OwnDomain, TableOptions()), (OwnPairs, own_pairs.PairOptions()))
    )
    possible = [entry for entry in (domain, pairs) if issubclass(entry.kind, among)]
    if len(files) == len(possible) == 1:
        return possible[0]
    return domain if own_files.is_domain(task, settings or {}) else pairs


def _mixture(task: str) -> Mixture:
    parts = {name: make(name) for name in task.split("+")}
    slot_filling = tuple(part for part in parts.values() if isinstance(part, SlotFilling))
    is_repeated = any(itertools.starmap(is_same, itertools.combinations(parts, 2)))
    if is_repeated or len(slot_filling) <= task.count("+"):
        raise UsageError(f"only different slot-filling tasks can be joined by +, not {task}")
    return Mixture(slot_filling, task)


def is_same(task: str, trained: str) -> bool:
    """Whether `task` is the one that a run recorded, however the paths of either are written."""

    def parts(name: str) -> list[str]:
        first, *others = own_pairs.files(name)
        return [name] if others or first.is_file() else name.split("+")

    def is_part(now: str, then: str) -> bool:
        return now == then if now in TASKS or then in TASKS else own_files.is_at(now, then)

    now, then = parts(task), parts(trained)
    return len(now) == len(then) and all(map(is_part, now, then))


def restore(task: str, saved: dict[str, Any] | None) -> Any:
    """A task from its name and what its `saved()` left in a run folder, without a user's files."""
    if task in TASKS or not saved:
        return make(task)
    if "parts" in saved:
        return Mixture(tuple(map(restore, task.split("+"), saved["parts"])), task)
    return (OwnDomain if "domain" in saved else OwnPairs).restore(task, saved)


def reader(task: str, run: "Run") -> own_files.Reader:
    """What gives `task` for a run's policy, with any files read as the run read its own."""
    kind, among = (own_files.Reader, ()) if task in TASKS else own_files.reader_of(run)
    same = is_same(task, run.description.get("env.task", ""))
    return kind(run, task, same, lambda settings: find(task, settings, among).read(settings))
