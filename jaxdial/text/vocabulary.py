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

from jaxdial.text import subwords
from jaxdial.text.tokens import END, UNKNOWN

Pair = tuple[str, str]
SPECIALS = (
    "\N{SYMBOL FOR END OF TEXT}",
    "\N{SYMBOL FOR START OF TEXT}",
    "\N{REPLACEMENT CHARACTER}",
)
UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese, which go character by character
UNSEGMENTED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Burmese and Khmer
UNITS = {  # of the two sides, by the name that `tokens` takes
    "subwords": ("subwords", "subwords"),
    "words": ("words", "spaced words"),
    "characters": ("characters", "characters"),
}

_LETTER = rf"[^\W{UNSPACED}]"
_SLOT = re.compile(r"([^,\[\]\s][^,\[\]]*?) *\[ *([^\]]*?) *\]")
# Slots whose values a sentence repeats word for word. A model sees a placeholder for each.
_COPIED = ("name", "near")
_MOST_NAMED = 10  # unknown tokens in one warning


@functools.cache
def _mark() -> str:
    """Matches accents, vowel signs and joiners, which Python does not count as part of a word."""
    marks = (c for c in map(chr, range(0x300, 0x20000)) if unicodedata.category(c)[0] == "M")
    # The lookahead spares Latin text a search through that long list.
    return f"(?=[^\0-\u02ff])[{''.join(marks)}\u200c\u200d]"


@functools.cache
def _word(is_spaced: bool, joins_marks: bool) -> re.Pattern[str]:
    part = f"{_LETTER}+(?:{_mark()}{_LETTER}*)*" if joins_marks else f"{_LETTER}+"
    word = rf"&\w+;\w*|{part}(?:-{part})*|\S"  # &apos;s is how Moses-tokenised text has 's
    return re.compile(f" ?(?:{word})" if is_spaced else word)


def split(text: str, unit: str, joins_marks: bool = True) -> Sequence[str]:
    """The `characters`, `words`, `spaced words`, `tokens` or `slots` of a text.

    A spaced word keeps the space before it, so that joining them gives the text again. The
    slots of `name[Aromi], area[riverside]` come in alphabetical order. A token is a word
    with its apostrophes, or a mark. Subwords need a `Vocabulary`; here they are taken for words.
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
    return _word(unit == "spaced words", joins_marks).findall(f" {text}")


def units_for(pairs: Sequence[Sequence[str]], tokens: str = "auto") -> Pair:
    """The units of the two sides. `auto` takes subwords for sentences, and for their sources."""
    if tokens != "auto":
        return UNITS[tokens]
    if _are_sentences([target for _, target in pairs]):
        return UNITS["subwords"]
    return "subwords" if _are_sentences([s for s, _ in pairs]) else "characters", "characters"


def _are_sentences(texts: Sequence[str]) -> bool:
    """Whether they average three words. Where no space parts words, one has about five letters."""
    whole = " ".join(texts)
    words = len(split(whole, "words")) + len(re.findall(f"[{UNSEGMENTED}]", whole)) / 5
    return words >= 3 * len(texts)


@dataclasses.dataclass(frozen=True, repr=False)
class Vocabulary:
    tokens: tuple[str, ...]  # SPECIALS first
    unit: str
    lowercase: bool = False
    joins_marks: bool = dataclasses.field(default=False, metadata={"formerly": False})
    model: str = dataclasses.field(default="", compare=False)  # of subwords; `tokens` decide it

    @classmethod
    def of(cls, texts: Iterable[str], unit: str, least: int = 1, most: int | None = None) -> Self:
        """The `most` commonest tokens among those seen at `least` so many times, or subwords."""
        if unit == "subwords":
            texts = [unicodedata.normalize("NFC", text) for text in texts]
            kept, model = subwords.learn(texts, most, reserved=SPECIALS)
            is_lower = all(t == t.lower() for t in texts) and any(t != t.upper() for t in texts)
            return cls((*SPECIALS, *kept), unit, is_lower, model=model)
        counts = collections.Counter(token for text in texts for token in split(text, unit))
        kept = [t for t, count in counts.most_common(most) if count >= least and t not in SPECIALS]
        # A model that has never seen a capital letter does better without them.
        is_lower = all(token == token.lower() for token in counts)
        has_marks = unit in UNITS["words"] and re.search(_mark(), "".join(t[1:] for t in counts))
        return cls((*SPECIALS, *kept), unit, is_lower, bool(has_marks))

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
        text = text.lower() if self.lowercase else text
        if self.unit == "subwords":
            return subwords.split(text, self.model)
        return split(text, self.unit, self.joins_marks)

    def unknown(self, *texts: str) -> list[str]:
        """The tokens of these texts that it lacks. Of subwords, the characters spelt in bytes."""
        found: Iterable[str] = (token for text in texts for token in self.split(text))
        if self.unit == "subwords":
            found = subwords.join(token for token in found if token in subwords.BYTES)
        return list(dict.fromkeys(token for token in found if token not in self._numbers))

    def warn_of_unknown(self, *texts: str) -> None:
        if unknown := self.unknown(*texts):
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
        if self.unit == "subwords":
            return subwords.join(tokens)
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
        target = Vocabulary.of(targets, units[1], least, most)
        if target.unit == "subwords":  # Further training may bring capitals that it must write.
            target = dataclasses.replace(target, lowercase=False)
        return cls(Vocabulary.of(sources, units[0], least, most), target)

    @property
    def units(self) -> Pair:
        return self.source.unit, self.target.unit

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
