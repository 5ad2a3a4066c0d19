"""One's own pairs of texts: a table, or two parallel files as `source.txt,target.txt`.

Whatever is left out or assumed is told in a warning.
"""

import dataclasses
import hashlib
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from jaxdial.core import Array, Key
from jaxdial.errors import UsageError, unknown
from jaxdial.files import read_text
from jaxdial.seq2seq.corpus import LONGEST_INPUT, Corpus, Pairs, Texts, scoring_for
from jaxdial.seq2seq.policy import Provenance
from jaxdial.settings import fixed, require_as_read, setting
from jaxdial.tables import formats
from jaxdial.tables.table import Row, Table, left_out
from jaxdial.text import vocabulary
from jaxdial.text.trainer import Bucket
from jaxdial.text.vocabulary import Codec, Pair, Vocabulary, units_for

_SOURCE_NAMES = {"source", "src", "input", "mr", "question", "prompt", "query", "context", "noisy"}
_TARGET_NAMES = {
    "target",
    "tgt",
    "trg",
    "output",
    "ref",
    "reference",
    "answer",
    "response",
    "reply",
}
_TITLE_ROWS = 5  # in which a header is looked for
HELD_OUT_SHARE, MOST_HELD_OUT = 0.1, 1_000  # inputs for validation, and as many for the test


@dataclasses.dataclass(frozen=True)
class PairOptions:
    """How one's own files become a corpus."""

    tokens: str = setting(
        "auto",
        "what a token is; auto takes subwords for sentences, and characters for shorter texts",
        choices=("auto", *vocabulary.UNITS),
        static=True,
    )
    max_length: int = setting(
        LONGEST_INPUT, "most tokens; longer pairs are left out", low=1, high=2000, static=True
    )
    vocabulary: int = setting(10_000, "most tokens known on each side", low=1, static=True)
    header: str | bool = setting(
        "auto", "whether a table starts with names", choices=("auto", "true", "false"), static=True
    )
    columns: str = setting("", "the two columns to use, by name, such as mr,ref", static=True)
    delimiter: str = formats.delimiter_setting()
    sheet: str = formats.sheet_setting()
    validation: str = setting(
        "", "a path to validation pairs, else drawn from the rest", static=True
    )
    test: str = setting("", "a path to test pairs, else drawn from the rest", static=True)


class OwnPairs(Corpus):
    """A corpus that is read from a user's files."""

    reading: PairOptions = dataclasses.field(default=PairOptions(), metadata={"pytree_node": False})
    read_with: PairOptions = fixed(default=PairOptions(), static=True)

    @classmethod
    def read(cls, address: str, reading: PairOptions, earlier: Codec | None = None) -> Self:
        splits, codec = read_pairs(address, reading, earlier)
        corpus = cls.of(address, splits, codec, **_fields(reading))
        files = tuple(absolute(str(p)) for p in (address, reading.validation, reading.test))
        return corpus.replace(trained_on=dataclasses.replace(corpus.trained_on, files=files))

    @classmethod
    def restore(cls, address: str, saved: dict[str, Any]) -> Self:
        """Enough of a corpus to rebuild a trained model. It holds no pairs."""
        sides = (Vocabulary(**side | {"tokens": tuple(side["tokens"])}) for side in saved["codec"])
        codec, reading = Codec(*sides), PairOptions(**saved["reading"])
        corpus = cls(
            task=address,
            codec=codec,
            pairs={},
            texts=(Texts((), ()), Texts((), ())),
            train_buckets=tuple(Bucket(*bucket) for bucket in saved["buckets"]),
            **_fields(reading) | scoring_for(codec),
        )
        if "trained_on" in saved:
            return corpus.replace(trained_on=Provenance.restore(saved["trained_on"]))
        files = address, reading.validation, reading.test
        return corpus.replace(trained_on=Provenance(unlisted=(corpus.fingerprint,), files=files))

    def as_saved(self, saved: dict[str, Any]) -> Self:
        """This corpus as the task of a saved run, whose weights need the run's vocabularies."""
        run = self.restore(self.task, saved)
        corpus = self
        if run.codec != self.codec:
            names = ("tokens", "vocabulary")
            if self.pairs and all(getattr(self.reading, n) == saved["reading"][n] for n in names):
                with warnings.catch_warnings(action="ignore"):
                    corpus = self._read_again(run.codec)
            if (corpus.codec, corpus.buckets) != (run.codec, run.buckets):
                raise UsageError(
                    f"this run has another vocabulary than {self.task}, which like= has"
                )
        return corpus.met_by(run.trained_on)

    def for_start(self, codec: Codec) -> Self:
        """With the subwords of the start, which spell any text. `auto` also takes its units."""
        own = new = self.codec
        is_auto = self.reading.tokens == "auto" and codec.source.unit in vocabulary.UNITS
        if not self.pairs:
            return self
        if codec.units != own.units:
            if not is_auto or scoring_for(codec) != scoring_for(own):
                return self
            with warnings.catch_warnings(action="ignore"):
                pairs = read_pairs(self.task, self.read_with, own)[0]["train"]
            new = Codec.of(pairs, codec.units, least=1, most=self.reading.vocabulary)
        sides = (codec.source, new.source), (codec.target, new.target)
        kept = Codec(*(old if old.unit == "subwords" else fresh for old, fresh in sides))
        return self if kept == own else self._read_again(kept)

    def saved(self) -> dict[str, Any]:
        return {
            "codec": [dataclasses.asdict(side) for side in (self.codec.source, self.codec.target)],
            "buckets": [dataclasses.astuple(bucket) for bucket in self.train_buckets],
            "reading": dataclasses.asdict(self.read_with),
            "trained_on": self.trained_on.saved(),
        }

    def check(self) -> None:
        super().check()
        require_as_read(self.reading, self.read_with)

    def batch(self, key: Key, split: str, rows: Array | slice) -> Pairs:
        self._require_pairs()
        return super().batch(key, split, rows)

    def examples(self, key: Key, split: str, count: int) -> Texts:
        self._require_pairs()
        return super().examples(key, split, count)

    def _read_again(self, codec: Codec) -> Self:
        """The same files and settings, with other vocabularies."""
        new = self.read(self.task, self.read_with, codec)
        data = "codec", "metric", "pairs", "texts", "train_buckets", "trained_on"
        return self.replace(**{name: getattr(new, name) for name in data})

    def _require_pairs(self) -> None:
        if not self.pairs:
            raise UsageError(f"a run folder keeps no pairs; read them with make({self.task!r})")


def _fields(reading: PairOptions) -> dict[str, Any]:
    return {"reading": reading, "read_with": reading, "longest_input": reading.max_length}


def files(address: str) -> list[Path]:
    """The one or two files that `address` names."""
    whole = Path(address).expanduser()
    if whole.exists() or address.count(",") != 1:
        return [whole]
    return [Path(part.strip()).expanduser() for part in address.split(",")]


def absolute(address: str) -> str:
    """The same files, named so that any directory finds them."""
    return address and ",".join(str(path.resolve()) for path in files(address))


def survey(address: str, reading: PairOptions) -> tuple[list[str], Pair]:
    """The inputs of a file and its units, without the warnings that `read` gives."""
    with warnings.catch_warnings(action="ignore"):
        rows = _rows(address, reading)
    return [row.cells[0] for row in rows], units_for([row.cells for row in rows], reading.tokens)


def read_pairs(
    address: str, reading: PairOptions, codec: Codec | None = None
) -> tuple[dict[str, list[Pair]], Codec]:
    """The pairs of each split, and the vocabularies of those for training, unless it is given."""
    given = {"train": address, "validation": reading.validation, "test": reading.test}
    rows = {split: _rows(str(path), reading) for split, path in given.items() if path}
    units = codec.units if codec else units_for([r.cells for r in rows["train"]], reading.tokens)
    # Subwords are learnt from the training split, so until that is drawn their words are counted.
    sides = (codec.source, codec.target) if codec else ()
    marks = [side.joins_marks or side.unit == "subwords" for side in sides] or [True, True]

    def length(row: Row) -> int:
        return max(map(len, map(vocabulary.split, row.cells, units, marks)))

    limit, name = reading.max_length, units[0].removeprefix("sub")
    rows = {s: _short_enough(given[s], rows[s], length, limit, name) for s in rows}
    drawn = _held_out(address, {s: [(r.cells[0], r.cells[1]) for r in rows[s]] for s in rows})
    codec = codec or Codec.of(drawn["train"], units, least=1, most=reading.vocabulary)
    if "subwords" not in units:
        return drawn, codec

    def subwords(row: Row) -> int:
        return max(len(codec.source.split(row.cells[0])), len(codec.target.split(row.cells[1])))

    kept = {r.cells for s in rows for r in _short_enough(given[s], rows[s], subwords, limit)}
    splits = {s: [pair for pair in drawn[s] if pair in kept] for s in drawn}
    for split in (split for split in splits if not splits[split]):
        raise UsageError(f"every {split} pair of {address} has over max_length={limit} subwords")
    return splits, codec


def is_headed_as_pairs(found: Table) -> bool:
    """Whether a row at the top has usual names for both sides."""
    tops = ({cell.lower() for cell in row.cells} for row in found.rows[:_TITLE_ROWS])
    return any(names & _SOURCE_NAMES and names & _TARGET_NAMES for names in tops)


def _rows(address: str, reading: PairOptions) -> list[Row]:
    paths = files(address)
    rows = _from_table(paths[0], reading) if len(paths) == 1 else _from_parallel(*paths)
    rows = [Row(row.line, tuple(" ".join(cell.split()) for cell in row.cells)) for row in rows]
    left_out(address, [row for row in rows if row.filled == 1], "with one side empty")
    if not (rows := [row for row in rows if row.filled == 2]):
        raise UsageError(f"{address} holds no pairs")
    return rows


def _from_parallel(source: Path, target: Path) -> list[Row]:
    # Not `splitlines`, which also breaks at form feeds and Unicode's separators.
    sides = [read_text(path).removesuffix("\n").split("\n") for path in (source, target)]
    if len(sides[0]) != len(sides[1]):  # Blank lines at the end of one file are then no pairs.
        sides = ["\n".join(lines).rstrip().split("\n") for lines in sides]
    counts = [len(lines) if lines != [""] else 0 for lines in sides]
    if counts[0] != counts[1]:
        raise UsageError(
            f"parallel files need a line for each pair, but {source} has {counts[0]:,} lines "
            f"and {target} has {counts[1]:,}"
        )
    return [Row(number, pair) for number, pair in enumerate(zip(*sides, strict=True), 1)]


def _from_table(path: Path, reading: PairOptions) -> list[Row]:
    found = formats.read(path, reading.delimiter, reading.sheet)
    rows, header = found.rows, "true" if found.has_header else str(reading.header).lower()
    wanted = [name.strip().lower() for name in reading.columns.split(",") if name.strip()]
    if len(wanted) not in (0, 2) or (wanted and header == "false"):
        raise UsageError("columns takes two names from the table's header, such as columns=mr,ref")
    if not wanted and len(rows[0].cells) != 2:
        raise UsageError(
            f"{path} has {len(rows[0].cells)} columns ({', '.join(rows[0].cells):.80}), and pairs "
            "have two; choose them by name, as in columns=source,target"
        )
    sources, targets = ({wanted[0]}, {wanted[1]}) if wanted else (_SOURCE_NAMES, _TARGET_NAMES)
    for place, row in enumerate(rows[:_TITLE_ROWS] if header != "false" else ()):
        names = [cell.lower() for cell in row.cells]
        chosen = [
            [n for n, name in enumerate(names) if name in side] for side in (sources, targets)
        ]
        if all(len(columns) == 1 for columns in chosen):
            left_out(path, [*found.titles, *rows[:place]], "above the header")
            body = [other for other in rows[place + 1 :] if other.cells != row.cells]
            return [Row(r.line, tuple(r.cells[column] for (column,) in chosen)) for r in body]
    for name in wanted:
        if (count := [cell.lower() for cell in rows[0].cells].count(name)) != 1:
            twice = UsageError(f"{path} has {count} columns named {name!r}")
            raise twice if count else unknown("column", name, rows[0].cells)
    left_out(path, found.titles, "above the table")
    if header == "auto":
        warnings.warn(
            f"{path}: line {rows[0].line} ({' -> '.join(rows[0].cells):.60}) is read as a pair; "
            "set header=true if it names the columns, or header=false to confirm",
            stacklevel=1,
        )
    return rows[header == "true" :]


def _short_enough(
    address: str, rows: list[Row], length: Callable[[Row], int], limit: int, unit: str = "subwords"
) -> list[Row]:
    fits = [length(row) <= limit for row in rows]
    why = f"longer than max_length={limit} {unit}"
    if not any(fits):
        raise UsageError(f"every pair of {address} is {why}")
    left_out(address, [row for row, fit in zip(rows, fits, strict=True) if not fit], why)
    return [row for row, fit in zip(rows, fits, strict=True) if fit]


def _held_out(address: str, splits: dict[str, list[Pair]]) -> dict[str, list[Pair]]:
    """Draws the missing splits by a hash of the input, so that no input is in two of them."""
    missing = [split for split in ("validation", "test") if split not in splits]
    pairs = splits["train"]
    inputs = sorted(
        {source for source, _ in pairs}, key=lambda s: hashlib.sha256(s.encode()).digest()
    )
    if len(inputs) <= len(missing):
        raise UsageError(f"{address} has {len(inputs)} different inputs, too few to hold any out")
    count = min(max(int(HELD_OUT_SHARE * len(inputs)), 1), MOST_HELD_OUT)
    homes = {source: missing[n // count] for n, source in enumerate(inputs[: count * len(missing)])}
    drawn = {s: [p for p in pairs if homes.get(p[0], "train") == s] for s in ("train", *missing)}
    return splits | drawn
