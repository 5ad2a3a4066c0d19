"""Spelling correction (Bahdanau et al. 2017, section 5.1): undo random substitutions."""

import string
from collections.abc import Mapping, Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxdial.core import Array, Key
from jaxdial.data.buckets import Bucket
from jaxdial.data.vocabulary import SPECIALS, Codec, Vocabulary
from jaxdial.envs.sequences.corpus import Corpus, Pairs, Texts
from jaxdial.envs.sequences.metrics import ErrorRate
from jaxdial.ops import tokens
from jaxdial.ops.modes import in_default_modes
from jaxdial.ops.tracing import jit_by_class
from jaxdial.settings import setting

LONGEST = 32
ALPHABET = Vocabulary(
    (*SPECIALS, *string.ascii_lowercase, *string.digits, *",.!? "), "characters", True
)


class Spelling(Corpus):
    """The target is the opening of a sentence. The source is that with fresh noise each time."""

    length: int = setting(10, "characters of each sentence", low=1, high=LONGEST, static=True)
    noise: float = setting(0.3, "chance that a character is redrawn", low=0, high=1)

    @classmethod
    def of_sentences(cls, task: str, splits: Mapping[str, Sequence[str]]) -> Self:
        clean = {
            split: jnp.asarray(ALPHABET.encode(line[:LONGEST] for line in lines))
            for split, lines in splits.items()
        }
        return cls(
            task=task,
            codec=Codec(ALPHABET, ALPHABET),
            metric=ErrorRate(),
            pairs={split: Pairs(rows, rows) for split, rows in clean.items()},
            texts=(Texts((), ()), Texts((), ())),
            train_buckets=(),
            longest_input=LONGEST,
            reward="edit",
        )

    def __repr__(self) -> str:
        return f"<Corpus {self.task}: length {self.length}, noise {self.noise}>"

    @property
    def buckets(self) -> tuple[Bucket, ...]:
        return (Bucket(0, self.size("train"), self.length + 1, self.length + 1),)

    @property
    def input_limit(self) -> int:
        return self.length

    @in_default_modes
    def batch(self, key: Key, split: str, rows: Array | slice) -> Pairs:
        clean = super().batch(key, split, rows).target[:, : self.length]
        clean = jnp.pad(clean, ((0, 0), (0, 1)), constant_values=tokens.END)
        chance, symbol = jnp.unstack(jax.random.uniform(key, (*clean.shape, 2)), axis=-1)
        symbol = (symbol * len(ALPHABET)).astype(jnp.int32)
        redrawn = (chance < self.noise) & (clean != tokens.END) & (symbol != tokens.END)
        return Pairs(jnp.where(redrawn, symbol, clean), clean)

    def size(self, split: str) -> int:
        return len(self.pairs[split].target)

    def examples(self, key: Key, split: str, count: int) -> Texts:
        pairs = jax.tree.map(np.asarray, _whole(self, key, split=split))[:count]
        references = ((ALPHABET.decode(row),) for row in pairs.target)
        return Texts(tuple(map(ALPHABET.decode, pairs.source)), tuple(references))


@jit_by_class
def _whole(corpus: Spelling, key: Key, *, split: str) -> Pairs:
    return corpus.batch(key, split, slice(None))
