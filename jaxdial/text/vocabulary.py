"""Text to tokens and back."""

import collections
import dataclasses
import functools
import itertools
import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from jaxdial.text.tokens import END, UNKNOWN

Pair = tuple[str, str]
SPECIALS = (
    "\N{SYMBOL FOR END OF TEXT}",
    "\N{SYMBOL FOR START OF TEXT}",
    "\N{REPLACEMENT CHARACTER}",
)
UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese, which go character by character

_LETTER = rf"[^\W{UNSPACED}]"
_WORD = rf"&\w+;\w*|{_LETTER}+(?:-{_LETTER}+)*|\S"  # &apos;s is how Moses-tokenised text has 's
_SLOT = re.compile(r"([^,\[\]\s][^,\[\]]*?) *\[ *([^\]]*?) *\]")
# Slots whose values a sentence repeats word for word. A model sees a placeholder for each.
_COPIED = ("name", "near")
_MOST_NAMED = 10  # unknown tokens in one warning


def split(text: str, unit: str) -> Sequence[str]:
    """The `characters`, `words`, `spaced words`, `tokens` or `slots` of a text.

    A spaced word keeps the space before it, so that joining them gives the text again. The
    slots of `name[Aromi], area[riverside]` come in alphabetical order. A token is a word
    with its apostrophes, or a mark.
    """
    if unit == "characters":
        return text
    if unit == "tokens":
        return re.findall(
            r"\w+(?:['`]\w+)*|\S", text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
        )
    if unit == "slots":
        found = (f"{s}[{'' if s in _COPIED else value}]" for s, value in _SLOT.findall(text))
        return sorted(found)
    return re.findall(f" ?(?:{_WORD})" if unit == "spaced words" else _WORD, f" {text}")


def units_for(targets: Sequence[str], tokens: str = "auto") -> Pair:
    """The units of the two sides. `auto` takes characters if targets average under three words."""
    words = sum(len(split(target, "words")) for target in targets)
    by_word = tokens == "words" or (tokens == "auto" and words >= 3 * len(targets))
    return ("words", "spaced words") if by_word else ("characters", "characters")


@dataclasses.dataclass(frozen=True, repr=False)
class Vocabulary:
    tokens: tuple[str, ...]  # SPECIALS first
    unit: str
    lowercase: bool = False

    @classmethod
    def of(cls, texts: Iterable[str], unit: str, least: int = 1, most: int | None = None) -> Self:
        """The `most` commonest tokens among those seen at `least` so many times."""
        counts = collections.Counter(token for text in texts for token in split(text, unit))
        kept = [t for t, count in counts.most_common(most) if count >= least and t not in SPECIALS]
        # A model that has never seen a capital letter does better without them.
        return cls((*SPECIALS, *kept), unit, all(token == token.lower() for token in counts))

    def __len__(self) -> int:
        return len(self.tokens)

    def __repr__(self) -> str:
        return f"<Vocabulary of {len(self):,} {self.unit}>"

    @functools.cached_property
    def _numbers(self) -> dict[str, int]:
        # No text may hold the sign of the end, though a row of tokens may hold its name.
        return {token: number for number, token in enumerate(self.tokens) if token != SPECIALS[END]}

    def split(self, text: str) -> Sequence[str]:
        text = unicodedata.normalize("NFC", text)
        return split(text.lower() if self.lowercase else text, self.unit)

    def warn_of_unknown(self, *texts: str) -> None:
        found = (token for text in texts for token in self.split(text))
        if unknown := list(dict.fromkeys(token for token in found if token not in self._numbers)):
            named = ", ".join(map(repr, unknown[:_MOST_NAMED]))
            more = f" and {len(unknown) - _MOST_NAMED:,} more" if unknown[_MOST_NAMED:] else ""
            warnings.warn(f"the model does not know {named}{more}", stacklevel=1)

    def encode(self, texts: Iterable[str]) -> np.ndarray:
        return self.numbered([self.split(text) for text in texts])

    def numbered(self, rows: Sequence[Sequence[str]]) -> np.ndarray:
        """[N, longest + 1], so that every row holds an `END`."""
        lengths = np.array([len(row) for row in rows])
        numbers = map(self._numbers.get, itertools.chain(*rows), itertools.repeat(UNKNOWN))
        table = np.full((len(rows), lengths.max() + 1), END, np.min_scalar_type(len(self)))
        table[np.arange(table.shape[1]) < lengths[:, None]] = np.fromiter(numbers, table.dtype)
        return table

    def decode(self, row: ArrayLike) -> str:
        numbers = itertools.takewhile(lambda number: number != END, np.asarray(row).tolist())
        tokens = [self.tokens[number] for number in numbers]
        if self.unit == "spaced words":
            return "".join(f" {t}" if t in SPECIALS else t for t in tokens).strip()
        return {"characters": "", "words": " ", "tokens": " ", "slots": ", "}[self.unit].join(
            tokens
        )


@dataclasses.dataclass(frozen=True)
class Codec:
    """The vocabularies of a task's two sides."""

    source: Vocabulary
    target: Vocabulary

    @classmethod
    def of(cls, pairs: Sequence[Pair], units: Pair, least: int, most: int | None = None) -> Self:
        sources = (source for source, _ in pairs)
        targets = (_with_placeholders(*pair, units[0]) for pair in pairs)
        return cls(
            Vocabulary.of(sources, units[0], least, most),
            Vocabulary.of(targets, units[1], least, most),
        )

    def targets(self, pairs: Iterable[Pair]) -> np.ndarray:
        return self.target.encode(_with_placeholders(*pair, self.source.unit) for pair in pairs)

    def text(self, output: np.ndarray, source: str) -> str:
        """What a model wrote for `source`."""
        text = self.target.decode(output)
        for placeholder, value in _copied(source, self.source.unit):
            text = text.replace(placeholder, value)
        return text


def _copied(source: str, unit: str) -> Iterator[Pair]:
    """Placeholders with their values, longest first since one name may hold another."""
    slots = _SLOT.findall(source) if unit == "slots" else []
    slots.sort(key=lambda slot: -len(slot[1]))
    return ((f"_{slot}_", value) for slot, value in slots if slot in _COPIED and value)


def _with_placeholders(source: str, target: str, unit: str) -> str:
    for placeholder, value in _copied(source, unit):
        target = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", placeholder, target, flags=re.I)
    return target
