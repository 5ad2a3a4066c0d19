"""Finds keywords and a task's phrases in a typed line, despite case, accents and typos."""

import bisect
import collections
import dataclasses
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rapidfuzz import distance, process

from jaxdial.chat.keywords import HARMLESS, KEYWORDS, ORDINARY
from jaxdial.errors import UsageError

MAX_LINE = 2_000  # characters
TYPO_CERTAINTY = 0.75  # low enough for a careful policy to confirm
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, Japanese and Chinese
_TIME = re.compile(
    r"(?<![\d.:])(\d\d?)(?::([0-5]\d)|(?= ?[ap]m\b))(?: ?([ap])m\b|(?![\d:]))", re.ASCII
)
_TOKEN = re.compile(r"[0-9]{2}:[0-9]{2}|(?:(?<!\S)-)?\d+(?:[.,]\d+)*|" rf"[^\W\d_{_UNSPACED}]+|\S")
_SIGNS = {">=": "≥", "=>": "≥", "<=": "≤", "=<": "≤", "!=": " not ", "<>": " not ", "->": "→"}
_DASHES = frozenset("-~\u2013\u2014\u301c")
_BEFORE_EXCEPTIONS = re.compile("any.*|every.*|all|nothing")  # with which "but" makes a phrase
_ACCENTS_AND_APOSTROPHES = re.compile("[\u0300-\u036f'\u2019]")
_PLAIN_LETTERS = str.maketrans("øłđ\u0131", "oldi")
_CLAUSE_ENDS = frozenset(",;.!?。、")
_NUMBER_WORDS = "zero one two three four five six seven eight nine ten eleven twelve"
_SAME_AS = {"&": "and", "两": "2"} | {
    word: str(number)
    for words in (_NUMBER_WORDS.split(), "零一二三四五六七八九十")
    for number, word in enumerate(words)
}
_ENDINGS = ("s", "es", "ly", "er", "est", "ern")
_MOST_MISTYPED = 5  # words of a phrase
_MOST_COMPARED = 2_000  # phrases, with a word that may be mistyped
_FAMILIAR = ORDINARY | HARMLESS


class Token(NamedTuple):
    word: str  # as typed, without case or accents
    key: str  # the same, but a number in one spelling
    clause: int
    is_asked: bool  # its clause ends with a question mark
    follows_dash: bool = False

    @property
    def is_time(self) -> bool:
        return ":" in self.key

    @property
    def number(self) -> float | None:
        """Of a time, the hours since midnight."""
        if self.is_time:
            return int(self.key[:2]) + int(self.key[3:]) / 60
        return float(self.key) if re.fullmatch(r"-?\d+(\.\d+)?", self.key) else None


class Span(NamedTuple):
    """The amounts that a value stands for, with both ends included."""

    low: float
    high: float
    is_time: bool


class Meaning(NamedTuple):
    keyword: str = ""
    slot: str = ""
    value: str | None = None  # None where the phrase names the slot itself
    certainty: float = 1.0


@dataclasses.dataclass(frozen=True)
class Match:
    start: int
    end: int
    meanings: tuple[Meaning, ...]

    @property
    def keyword(self) -> str:
        return next((meaning.keyword for meaning in self.meanings if meaning.keyword), "")


def tokens(text: str) -> list[Token]:
    """Words, numbers and symbols. In scripts without spaces, each character is a word."""
    decomposed = unicodedata.normalize("NFKD", text.replace("≠", "!="))  # Its stroke is an accent.
    bare = _ACCENTS_AND_APOSTROPHES.sub("", decomposed.casefold())
    plain = unicodedata.normalize("NFC", bare).translate(_PLAIN_LETTERS)
    plain = re.sub("|".join(_SIGNS), lambda sign: _SIGNS[sign[0]], _TIME.sub(_time, plain))
    found: list[tuple[str, str, int, bool]] = []
    clause, questions, last = 0, set(), ""
    for word in _TOKEN.findall(plain):
        if word == "?":
            questions.add(clause)
        clause += word in _CLAUSE_ENDS or (word == "but" and not _BEFORE_EXCEPTIONS.fullmatch(last))
        is_mark = len(word) == 1 and unicodedata.category(word)[0] in "PC"
        if not (is_mark or word in "=~") or word in "#%&*":
            key = _number(word) if word[-1].isdecimal() else word
            found.append((word, _SAME_AS.get(key, key), clause, last in _DASHES))
        last = word
    return [Token(word, key, n, n in questions, dash) for word, key, n, dash in found]


def _time(found: re.Match[str]) -> str:
    """As on a 24-hour clock, so that "5 pm" is "17:00"."""
    hours, minutes, half = found.groups("00")
    hour = int(hours) % 12 + 12 * (half == "p") if half in "ap" else int(hours)
    return f" {hour:02}:{minutes} "


def _number(word: str) -> str:
    whole = re.sub(r",(?=\d{3}(?!\d))", "", word).replace(",", ".")
    return whole.rstrip("0").rstrip(".") if whole.count(".") == 1 else whole


def key_of(words: Sequence[Token]) -> str:
    """Without spaces, so that "sea food" is "seafood"; but "1 2" is not "12"."""
    return "".join(f"<{word.key}>" if word.key[-1].isdecimal() else word.key for word in words)


class Lexicon:
    """The everyday keywords, a task's own phrases, and what the numbers in some `ranges` mean."""

    def __init__(
        self,
        entries: Iterable[tuple[Sequence[Token], Meaning]],
        ranges: Iterable[tuple[Span, Meaning]] = (),
    ) -> None:
        self._ranges = list(ranges)
        keywords = (
            (tokens(text), Meaning(keyword))
            for keyword, texts in KEYWORDS.items()
            for text in texts
        )
        self._meanings: dict[str, list[Meaning]] = collections.defaultdict(list)
        self._longest = 0
        for words, meaning in itertools.chain(keywords, entries):
            if words:
                self._meanings[key_of(words)].append(meaning)
                self._longest = max(self._longest, len(words) + 2)
        self._by_outline = collections.defaultdict(list)
        for key in sorted(self._meanings):
            self._by_outline[_outline(key), len(key)].append(key)

    def find(self, line: str) -> tuple[list[Token], list[Match]]:
        """The line's tokens, and the phrases among them in order. Longer phrases win."""
        if len(line) > MAX_LINE:
            raise UsageError(f"a line has at most {MAX_LINE:,} characters, not {len(line):,}")
        words = tokens(line)
        found = [
            Match(start, end, meanings)
            for start, end in _spans(len(words), self._longest)
            if (meanings := self._look_up(words[start:end]))
        ]
        known = {place for match in found for place in range(match.start, match.end)}
        is_strange = [
            place not in known and len(token.word) > 2 and token.word not in _FAMILIAR
            for place, token in enumerate(words)
        ]
        for start, end in _spans(len(words), _MOST_MISTYPED):
            strange = list(itertools.compress(words[start:end], is_strange[start:end]))
            if strange and (meanings := self._near(key_of(words[start:end]), strange)):
                found.append(Match(start, end, meanings))
        kept: list[Match] = []
        for match in sorted(found, key=lambda match: match.start - match.end):
            if all(match.end <= other.start or other.end <= match.start for other in kept):
                kept.append(match)
        return words, sorted(kept, key=lambda match: match.start)

    def _look_up(self, words: Sequence[Token]) -> tuple[Meaning, ...]:
        key = key_of(words)
        meanings = self._meanings.get(key, [])
        # "No, idea" is no keyword, but a value may hold commas.
        if words[0].clause != words[-1].clause:
            meanings = [meaning for meaning in meanings if meaning.value]
        if len(words) == 1 and (number := words[0].number) is not None:
            meanings = meanings + [
                meaning
                for span, meaning in self._ranges
                if span.low <= number <= span.high and span.is_time == words[0].is_time
            ]
        if words[-1].word in ORDINARY or any(meaning.certainty == 1 for meaning in meanings):
            return tuple(meanings)
        stems = [key.removesuffix(ending) for ending in _ENDINGS if key.endswith(ending)]
        forms = [form for form in (*stems, f"{key}s") if len(form) > 3 and form not in ORDINARY]
        inflected = (meaning for form in forms for meaning in self._meanings.get(form, ()))
        return (*meanings, *(m for m in inflected if m.keyword in ("", "other")))

    def _near(self, key: str, strange: Sequence[Token]) -> tuple[Meaning, ...]:
        """Of the phrases that are one edit away, or two if long.

        Only `strange` words are corrected, so "a restaurant" is no slip for "ash restaurant".
        """
        if len(key) < 5:
            return ()
        most, outline = 1 + (len(key) > 9), _outline(key)
        lengths = range(len(key) - most, len(key) + most + 1)
        near = [
            (edits, other)
            for length in lengths
            for other, edits, _ in process.extract(
                key,
                _narrowed(self._by_outline.get((outline, length), []), key),
                scorer=distance.OSA.distance,
                score_cutoff=most,
            )
            if any(token.key not in other or _is_cut(key, other, token) for token in strange)
        ]
        return tuple(
            meaning._replace(certainty=meaning.certainty * TYPO_CERTAINTY)
            for edits, other in near
            if edits == min(near)[0]
            for meaning in self._meanings[other]
            if (len(other) > 5 and edits == 1 if meaning.keyword else len(other) > 3)
        )


def _narrowed(ordered: list[str], key: str) -> list[str]:
    """Of very many phrases, those that begin as `key` does. This bounds the time of a reply."""
    low, high, length = 0, len(ordered), 1
    while high - low > _MOST_COMPARED and length < len(key):
        length += 1
        low, high = (bisect.bisect(ordered, key[:length] + end) for end in ("", "\U0010ffff"))
    return ordered[low:high]


def _is_cut(key: str, other: str, token: Token) -> bool:
    """Whether `other` is `key` with more letters at the end of that word, as with "vietnames"."""
    before, word, after = key.partition(token.key)
    return other.startswith(before + word) and other.endswith(after) and len(other) > len(key)


def _outline(key: str) -> tuple[str, ...]:
    """What a typo leaves alone: numbers, and the first letter, unlike "inexpensive" and "worth"."""
    return key[0], *re.findall("<.*?>", key)


def _spans(count: int, longest: int) -> Iterator[tuple[int, int]]:
    for start in range(count):
        yield from ((start, end) for end in range(start + 1, min(start + longest, count) + 1))
