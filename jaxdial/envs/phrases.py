"""Finding known phrases in a typed line, whatever its case, accents, spacing and slips."""

import collections
import dataclasses
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rapidfuzz import distance, process

from jaxdial.envs.cues import CUES, ORDINARY
from jaxdial.errors import UsageError

MAX_LINE = 2_000  # characters
TYPO_CERTAINTY = 0.75  # low enough for a careful policy to confirm
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, Japanese and Chinese
_TOKEN = re.compile(rf"(?:(?<!\S)-)?\d+(?:[.,]\d+)*|[^\W\d_{_UNSPACED}]+|\S")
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


class Token(NamedTuple):
    word: str  # as typed, without case or accents
    key: str  # the same, but a number in one spelling
    clause: int
    is_asked: bool  # its clause ends with a question mark

    @property
    def number(self) -> float | None:
        return float(self.key) if re.fullmatch(r"-?\d+(\.\d+)?", self.key) else None


class Meaning(NamedTuple):
    cue: str = ""
    slot: str = ""
    value: str | None = None  # None where the phrase names the slot itself
    certainty: float = 1.0


@dataclasses.dataclass(frozen=True)
class Match:
    start: int
    end: int
    meanings: tuple[Meaning, ...]

    @property
    def cue(self) -> str:
        return next((meaning.cue for meaning in self.meanings if meaning.cue), "")


def tokens(text: str) -> list[Token]:
    """Words, numbers and symbols. In scripts without spaces, each character is a word."""
    bare = _ACCENTS_AND_APOSTROPHES.sub("", unicodedata.normalize("NFKD", text).casefold())
    found: list[tuple[str, str, int]] = []
    clause, questions = 0, set()
    for word in _TOKEN.findall(unicodedata.normalize("NFC", bare).translate(_PLAIN_LETTERS)):
        if word == "?":
            questions.add(clause)
        follows_any = bool(found) and found[-1][0].startswith("any")
        clause += word in _CLAUSE_ENDS or (word == "but" and not follows_any)
        is_mark = len(word) == 1 and unicodedata.category(word)[0] in "PC"
        if (not is_mark and word != "=") or word in "#%&*":
            found.append((word, _number(word) if word[-1].isdecimal() else word, clause))
    return [Token(word, _SAME_AS.get(key, key), n, n in questions) for word, key, n in found]


def _number(word: str) -> str:
    whole = re.sub(r",(?=\d{3}(?!\d))", "", word).replace(",", ".")
    return whole.rstrip("0").rstrip(".") if whole.count(".") == 1 else whole


def key_of(words: Sequence[Token]) -> str:
    """Without spaces, so that "sea food" is "seafood"; but "1 2" is not "12"."""
    return "".join(f"<{word.key}>" if word.key[-1].isdecimal() else word.key for word in words)


class Lexicon:
    """The everyday cues, a task's own phrases, and what the numbers in some `ranges` mean."""

    def __init__(
        self,
        entries: Iterable[tuple[Sequence[Token], Meaning]],
        ranges: Iterable[tuple[float, float, Meaning]] = (),
    ) -> None:
        self._ranges = list(ranges)
        cues = ((tokens(text), Meaning(cue)) for cue, texts in CUES.items() for text in texts)
        self._meanings: dict[str, list[Meaning]] = collections.defaultdict(list)
        self._longest = 0
        for words, meaning in itertools.chain(cues, entries):
            if words:
                self._meanings[key_of(words)].append(meaning)
                self._longest = max(self._longest, len(words) + 2)
        # A slip rarely changes the first letter, while "inexpensive" and "worth" do.
        self._by_initial = collections.defaultdict(list)
        for key in self._meanings:
            self._by_initial[key[0]].append(key)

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
            place not in known and len(token.word) > 2 and token.word not in ORDINARY
            for place, token in enumerate(words)
        ]
        found += [
            Match(start, end, meanings)
            for start, end in _spans(len(words), _MOST_MISTYPED)
            if any(is_strange[start:end]) and (meanings := self._near(key_of(words[start:end])))
        ]
        kept: list[Match] = []
        for match in sorted(found, key=lambda match: match.start - match.end):
            if all(match.end <= other.start or other.end <= match.start for other in kept):
                kept.append(match)
        return words, sorted(kept, key=lambda match: match.start)

    def _look_up(self, words: Sequence[Token]) -> tuple[Meaning, ...]:
        key = key_of(words)
        meanings = self._meanings.get(key, [])
        if (
            words[0].clause != words[-1].clause
        ):  # "No, idea" is no cue, but a value may hold commas.
            meanings = [meaning for meaning in meanings if meaning.value]
        if len(words) == 1 and (number := words[0].number) is not None:
            meanings = meanings + [m for low, high, m in self._ranges if low <= number <= high]
        if words[-1].word in ORDINARY or any(meaning.certainty == 1 for meaning in meanings):
            return tuple(meanings)
        stems = [key.removesuffix(ending) for ending in _ENDINGS if key.endswith(ending)]
        forms = [form for form in (*stems, f"{key}s") if len(form) > 3 and form not in ORDINARY]
        inflected = (meaning for form in forms for meaning in self._meanings.get(form, ()))
        return (*meanings, *(m for m in inflected if m.cue in ("", "other")))

    def _near(self, key: str) -> tuple[Meaning, ...]:
        """Of the phrases that are one slip away, or two if long. A number is never corrected."""
        if len(key) < 5:
            return ()
        near = process.extract(
            key,
            self._by_initial.get(key[0], []),
            scorer=distance.OSA.distance,
            score_cutoff=1 + (len(key) > 9),
        )
        return tuple(
            meaning._replace(certainty=meaning.certainty * TYPO_CERTAINTY)
            for other, slips, _ in near
            if slips == near[0][1] and re.findall("<.*?>", other) == re.findall("<.*?>", key)
            for meaning in self._meanings[other]
            if len(other) > (5 if meaning.cue else 3)
        )


def _spans(count: int, longest: int) -> Iterator[tuple[int, int]]:
    for start in range(count):
        yield from ((start, end) for end in range(start + 1, min(start + longest, count) + 1))
