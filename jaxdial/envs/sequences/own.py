"""A corpus of one's own pairs."""

import dataclasses
import re
from typing import Any, Self

from jaxdial.core import Array, Key
from jaxdial.data import pairs
from jaxdial.data.buckets import Bucket
from jaxdial.data.pairs import Reading
from jaxdial.data.provenance import Provenance
from jaxdial.data.vocabulary import UNSPACED, Codec, Vocabulary
from jaxdial.envs.sequences.corpus import Corpus, Pairs, Texts
from jaxdial.envs.sequences.metrics import Bleu, ErrorRate
from jaxdial.errors import UsageError
from jaxdial.settings import fixed, require_as_read

FEW_PAIRS = 10_000  # below which the default network is small


class OwnPairs(Corpus):
    """Characters are scored by their error rate, and words by BLEU."""

    reading: Reading = dataclasses.field(default=Reading(), metadata={"pytree_node": False})
    read_with: Reading = fixed(default=Reading(), static=True)

    @classmethod
    def read(cls, address: str, reading: Reading) -> Self:
        splits, units = pairs.read(address, reading)
        codec = Codec.of(splits["train"], units, least=1, most=reading.vocabulary)
        corpus = cls.of(address, codec, splits, **_fields(codec, reading))
        files = tuple(pairs.absolute(str(p)) for p in (address, reading.validation, reading.test))
        return corpus.replace(trained_on=dataclasses.replace(corpus.trained_on, files=files))

    @classmethod
    def restore(cls, address: str, saved: dict[str, Any]) -> Self:
        """Enough of a corpus to rebuild a trained model. It holds no pairs."""
        sides = (Vocabulary(**side | {"tokens": tuple(side["tokens"])}) for side in saved["codec"])
        codec, reading = Codec(*sides), Reading(**saved["reading"])
        corpus = cls(
            task=address,
            codec=codec,
            pairs={},
            texts=(Texts((), ()), Texts((), ())),
            train_buckets=tuple(Bucket(*bucket) for bucket in saved["buckets"]),
            **_fields(codec, reading),
        )
        if "trained_on" in saved:
            return corpus.replace(trained_on=Provenance.restore(saved["trained_on"]))
        files = address, reading.validation, reading.test
        return corpus.replace(trained_on=Provenance(unlisted=(corpus.fingerprint,), files=files))

    def as_saved(self, saved: dict[str, Any]) -> Self:
        """This corpus as the task of a saved run, whose weights need the run's vocabularies."""
        run = self.restore(self.task, saved)
        if run.codec != self.codec:
            raise UsageError(f"this run has another vocabulary than {self.task}, which like= has")
        return self.met_by(run.trained_on)

    def saved(self) -> dict[str, Any]:
        return {
            "codec": [dataclasses.asdict(side) for side in (self.codec.source, self.codec.target)],
            "buckets": [dataclasses.astuple(bucket) for bucket in self.train_buckets],
            "reading": dataclasses.asdict(self.read_with),
            "trained_on": self.trained_on.saved(),
        }

    @property
    def kind(self) -> str:
        if self.codec.target.unit == "characters":
            return "characters"
        return "few words" if sum(b.size for b in self.buckets) < FEW_PAIRS else "words"

    def check(self) -> None:
        super().check()
        require_as_read(self.reading, self.read_with)

    def batch(self, key: Key, split: str, rows: Array | slice) -> Pairs:
        self._require_pairs()
        return super().batch(key, split, rows)

    def examples(self, key: Key, split: str, count: int) -> Texts:
        self._require_pairs()
        return super().examples(key, split, count)

    def _require_pairs(self) -> None:
        if not self.pairs:
            raise UsageError(f"a run folder keeps no pairs; read them with make({self.task!r})")


def _fields(codec: Codec, reading: Reading) -> dict[str, Any]:
    common = {"reading": reading, "read_with": reading, "longest_input": reading.max_length}
    if codec.target.unit == "characters":
        return common | {"metric": ErrorRate(), "reward": "edit"}
    is_unspaced = re.search(f"[{UNSPACED}]", "".join(codec.target.tokens))
    return common | {"metric": Bleu("zh" if is_unspaced else "13a"), "reward": "bleu"}
