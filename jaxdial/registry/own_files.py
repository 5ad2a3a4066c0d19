"""A user's files as a task: which kind they hold, and how a saved run read them."""

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, cast

from jaxdial.core import Task
from jaxdial.errors import UsageError
from jaxdial.seq2seq import own_pairs
from jaxdial.seq2seq.own_pairs import OwnPairs, PairOptions
from jaxdial.settings import fields_of, override
from jaxdial.storage.description import class_name, describe, type_name
from jaxdial.tables import formats, pairs, pydial_rules
from jaxdial.tables.column_roles import TableOptions
from jaxdial.tables.domain import OwnDomain
from jaxdial.tables.table import RowLimit
from jaxdial.text.vocabulary import UNITS

if TYPE_CHECKING:  # `make` should not wait for pandas.
    from jaxdial.results.runs import Run

Settings = Mapping[str, Any]
_HEAD = RowLimit(head=200)
_HELD_OUT = ("validation", "test")


@dataclasses.dataclass(frozen=True)
class Reader:
    """Gives a task as a run knew it. This one is for a run that read no files of its user's."""

    run: "Run"
    task: str  # as it is named now
    is_same: bool  # whether that is where the run had it
    read: Callable[[Settings], Any]  # the task, with those of the settings that act as it is read

    def reading(self, settings: Settings) -> dict[str, Any]:
        """The settings that read the files as the run read its own, less those given."""
        return {}

    def for_evaluation(self, settings: Settings) -> Task:
        return self.read({**self.reading(settings), **settings})

    def for_chat(self, settings: Settings) -> Task:
        env = self.for_evaluation(settings)
        if not self.is_same and not env.accepts(self.run.policy):
            raise UsageError(f"this policy was trained on {self._trained}, not {self.task}")
        return self.run.env if self.is_same and env.chats_as_trained else env

    @property
    def _trained(self) -> str:
        return self.run.description["env.task"]

    @property
    def _had_first_rules(self) -> bool:
        """Whether the run's files were read by version 0.1.0, which read some otherwise."""
        return "env.reading.encoding" not in self.run.description

    def _changed(self, default: Any, settings: Settings) -> tuple[dict[str, Any], dict[str, Any]]:
        """The reading options that the run changed and that `settings` leave, and those given."""
        given = among(default, settings)
        saved = {n: v for n, v in self.run.description.items() if n.startswith("env.reading.")}
        then = among(default, saved).items()
        return {n: v for n, v in then if n not in given and v != getattr(default, n)}, given

    def _read_quietly(self, settings: Settings) -> Any:
        with warnings.catch_warnings(action="ignore"):
            return self.read(settings)


class TableReader(Reader):
    """For a run on a domain's table. If that is gone, the folder's copy stands in for it."""

    kind: ClassVar[type[OwnDomain]] = OwnDomain

    def reading(self, settings: Settings) -> dict[str, Any]:
        """Another table has other columns, so only the run's own is read as it was then."""
        then, given = self._changed(TableOptions(), settings)
        if not then or self.is_same:
            return then
        try:
            env = self._read_quietly(then | given)
        except UsageError:
            return {}
        rows = self.run.env.domain.ontology.rows
        is_copy = isinstance(env, OwnDomain) and env.domain.ontology.rows == rows
        return then if is_copy or Path(self.task).name == Path(self._trained).name else {}

    def for_evaluation(self, settings: Settings) -> Task:
        if self.is_same and not Path(self.task).expanduser().exists():
            return OwnDomain.restore(self.task, self.run.env.saved())
        if not self.is_same or not self._had_first_rules or among(TableOptions(), settings):
            return super().for_evaluation(settings)
        with contextlib.suppress(UsageError):
            now: Any = super().for_evaluation(settings)
            ours, theirs = (env.domain.ontology.listed[1:] for env in (now, self.run.env))
            if (now.layout, ours) == (self.run.env.layout, theirs):
                return now
        warnings.warn(
            f"{self.task} reads otherwise now, so this is the run's copy; "
            "a setting such as encoding=auto reads the file instead",
            stacklevel=1,
        )
        return OwnDomain.restore(self.task, self.run.env.saved())

    def for_chat(self, settings: Settings) -> Task:
        """The table is read afresh, for its current facts."""
        if not self.is_same:
            return super().for_chat(settings)
        now: Any = self.for_evaluation({})
        if now.accepts(self.run.policy):
            return self.run.env.replace(domain=now.domain, goals=now.goals)
        warnings.warn(f"{self.task} has other values now, so this is the run's copy", stacklevel=1)
        return self.run.env


class PairReader(Reader):
    """For a run on pairs of texts. Only inputs that its policy never saw are held out."""

    kind: ClassVar[type[OwnPairs]] = OwnPairs

    def reading(self, settings: Settings) -> dict[str, Any]:
        """A file that fits the run's layout is read by it; only its own has its held-out files."""
        policy: Any = self.run.policy
        task, (trained, *held_out) = self.task, policy.trained_on.files
        then, given = self._changed(PairOptions(), settings)
        then = {name: value for name, value in then.items() if name not in _HELD_OUT}
        is_own = is_at(task, trained)
        if is_own and self._had_first_rules and "may_drop" not in given:
            then["may_drop"] = 1.0
        try:
            inputs, units, sides = own_pairs.survey(task, override(PairOptions(), then | given))
        except UsageError:
            if is_own:
                raise
            then = {n: v for n, v in then.items() if n in ("tokens", "max_length", "vocabulary")}
            inputs, units, sides = own_pairs.survey(task, override(PairOptions(), then | given))
        is_turned = pairs.LATER_NAMES.intersection(map(str.lower, sides))
        if is_own and self._had_first_rules and is_turned and "columns" not in then | given:
            then = {"header": "false"} | then | {"columns": "1,2"}
            then = {name: value for name, value in then.items() if name not in given}
            inputs, units, _ = own_pairs.survey(task, override(PairOptions(), then | given))
        for name, named_units in UNITS.items():
            if units != named_units == policy.codec.units and "tokens" not in given:
                then["tokens"] = name
        if policy.trained_on.hashes:
            is_own |= policy.trained_on.holds(inputs).mean() > 0.5
        else:
            is_own |= Path(task).name == Path(trained).name
        for split, address in zip(_HELD_OUT, held_out, strict=True):
            if not address or split in given:
                continue
            if own_pairs.absolute(task) == own_pairs.absolute(address):
                return then | ({} if "test" in given else {"test": task})
            if is_own:
                spelt = self.run.description[f"env.reading.{split}"]
                found = ",".join(_found(split, p, trained, task) for p in own_pairs.files(address))
                is_as_spelt = own_pairs.absolute(found) == own_pairs.absolute(spelt)
                then[split] = spelt if is_as_spelt else found
        return then

    def for_evaluation(self, settings: Settings) -> Task:
        env, policy = super().for_evaluation(settings), cast(Any, self.run.policy)
        if not isinstance(env, OwnPairs):
            return env
        record = policy.trained_on
        if record.unlisted:
            # The same data gives the same split, and so tells what the folder does not list.
            with contextlib.suppress(UsageError):
                as_then = self._read_quietly(self.reading({}))
                now, then = describe(as_then), self.run.description
                if all(now[name] == then[f"env.{name}"] for name in ("pairs", "codec")):
                    record = as_then.met_by(record).trained_on
        return env.replace(trained_on=record)

    def for_chat(self, settings: Settings) -> Task:
        """A chat needs only the policy's vocabularies, so any path stands for the files."""
        codec = cast(Any, self.run.policy).codec
        sides = [dataclasses.asdict(side) for side in (codec.source, codec.target)]
        return OwnPairs.restore(self.task, {"codec": sides, "buckets": [], "reading": {}})


def reader_of(run: "Run") -> tuple[type[Reader], tuple[type[Task], ...]]:
    """What reads files again for a run, and the kind of task that it takes a doubtful file for."""
    for reader in (TableReader, PairReader):
        if class_name(type_name(reader.kind)) == class_name(run.description.get("env")):
            return reader, (reader.kind,)
    return Reader, ()


def among(options: Any, settings: Settings) -> dict[str, Any]:
    """Those of the `settings` that are reading `options`."""
    own = {name.removeprefix("env.").removeprefix("reading."): v for name, v in settings.items()}
    return {name: value for name, value in own.items() if name in fields_of(options)}


def is_at(address: str, recorded: str) -> bool:
    """Whether these are the files that a run recorded, however either is written."""

    def is_file_at(now: Path, then: Path) -> bool:
        # A relative path that leads nowhere was written in another directory.
        is_lost = not then.is_absolute() and not then.exists()
        return now.resolve() == then.resolve() or (is_lost and now.name == then.name)

    now, then = own_pairs.files(address), own_pairs.files(recorded)
    return len(now) == len(then) and all(map(is_file_at, now, then))


def is_domain(address: str, settings: Settings) -> bool:
    """Whether files hold a domain rather than pairs.

    A setting that only one kind has decides, or else the top of the table does.
    """
    path, *others = own_pairs.files(address)
    if others or pydial_rules.is_one(path):
        return not others
    of_domain, of_pairs = among(TableOptions(), settings), among(PairOptions(), settings)
    if of_domain.keys() != of_pairs.keys():
        return bool(of_domain.keys() - of_pairs.keys())

    reading = override(PairOptions(), of_pairs)
    with warnings.catch_warnings(action="ignore"):  # They come again as the file is read.
        found = formats.read(path, reading.delimiter, reading.sheet, _HEAD, reading.encoding)
        if (are_pairs := pairs.are_in(found)) is not None:
            return not are_pairs
    raise UsageError(
        f"{path} could be a domain's table or pairs of texts; set constraints=A,B for a domain, "
        "or columns=A,B for pairs, by name or by number as in columns=1,2"
    )


def _found(split: str, path: Path, trained: str, task: str) -> str:
    """Where a held-out file is, now that the training file `trained` is at `task`."""
    was, now = (own_pairs.files(address)[0].parent for address in (trained, task))
    places = [now / os.path.relpath(path, was), now / path.name]
    for place in [path, *places] if path.is_absolute() else [*places, path]:
        if place.is_file():
            return str(place)
    raise UsageError(f"this run's {split} pairs, {path}, are gone; name them with {split}=PATH")
