"""Finds keywords and a task's phrases in a typed line, despite case, accents and typos."""

import collections
import dataclasses
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rapidfuzz import distance, process

from jaxdial.errors import UsageError


def _phrases(text: str) -> tuple[str, ...]:
    return tuple(phrase.strip() for phrase in text.split(","))


# Everyday phrases that mean the same in every task.
KEYWORDS = {
    "yes": _phrases(
        """yes, y, yeah, yea, yep, yup, sure, right, correct, exactly, indeed, of course, true,
        definitely, absolutely, i do, why not, 是, 是的, 对, 对的, 没错, 有,
        要, 需要"""
    ),
    "no": _phrases("no, n, nope, nah, wrong, incorrect, false, not really, 不, 不对, 否"),
    "not": _phrases(
        """not, without, except, anything but, any but, other than, rather than, instead of, dont,
        doesnt, isnt, never, hate, dislike, avoid, non, nor, neither, 不要, 不是, 不想, 不吃,
        不喜欢, 没有, 除了, 不带"""
    ),
    "beyond": _phrases("under, over, above, below, less than, more than, fewer than, 低于, 高于"),
    "any": _phrases(
        """any, anything, anywhere, whatever, whichever, wherever, either, both, dontcare,
        do not care, dont really care, dont mind, do not mind, doesnt matter, does not matter,
        doesnt really matter, no matter, no preference, not important, isnt important, not fussed,
        not bothered, not picky, not sure, dont know, do not know, dunno, idk, no idea, up to you,
        surprise me, dont need, do not need, no need, not needed, not necessary, skip, 随便, 都行,
        都可以, 无所谓, 不限, 不需要, 不用"""
    ),
    "ok": _phrases(
        """ok, okay, k, good, great, fine, nice, cool, perfect, alright, all right, i see,
        sounds good, looks good, thats good, very good, that will do, ill take it,
        好, 好的, 可以, 行"""
    ),
    "thanks": _phrases("thanks, thank you, thx, ty, cheers, 谢谢, 多谢"),
    "hello": _phrases("hello, hi, hey, good morning, good afternoon, good evening, 你好, 您好"),
    "bye": _phrases(
        """bye, goodbye, good night, see you, quit, exit, stop, thats all, that is all, thats it,
        that will be all, nothing else, nothing more, im done, i am done, have to go, got to go,
        gotta go, must go, need to go, have to leave, need to leave, want to leave, never mind,
        再见, 拜拜, 退出, 我要走了"""
    ),
    "other": _phrases(
        """else, anything else, another, other, others, any other, alternative, different, next,
        not that, not this, dont like that, dont like it, dont like this, more options, 别的, 其他,
        其它, 另一, 换"""
    ),
    "repeat": _phrases("repeat, pardon, say that again, say again, come again, huh, 再说一遍"),
    "help": _phrases("help, options, choices, what do you have, what is there, 有哪些, 有什么"),
    "restart": _phrases("restart, start over, start again, reset, 重新开始"),
    "is it": _phrases(
        """is it, is that, is this, does it, does that, does this, do they, are they, has it,
        have they, 它"""
    ),
    "what": _phrases("what, whats, which, how, when, tell me, give me, 什么, 多少, 吗"),
    "first": _phrases("first, former, 第一"),
    "second": _phrases("second, latter, last, 第二"),
}
POLITE = frozenset(("please", "pls", "just", "maybe", "um", "uh", "well", "then", "吧", "的"))
# Too common to be taken for a value, a part of one or a typo without further evidence.
ORDINARY = POLITE | frozenset(
    _phrases(
        """a, about, actually, after, again, all, also, am, an, and, are, around, as, ask, at, be,
        been, before, best, better, book, but, by, can, city, could, did, do, does, eat, find, for,
        from, get, give, go, going, got, had, has, have, having, he, her, here, hes, him, his, i,
        id, if, ill, im, in, instead, is, it, its, ive, kind, know, let, lets, like, look, looking,
        make, me, might, more, most, much, my, need, new, none, now, of, on, one, ones, only, or,
        our, out, part, people, place, places, prefer, quite, rather, really, said, say, serve,
        serves, serving, she, shes, should, show, side, so, some, something, somewhere, sorry,
        sort, still, take, tell, than, that, thats, the, their, them, there, these, they, thing,
        think, this, those, time, to, today, too, town, try, up, us, use, very, wait, want, wanted,
        was, we, were, where, while, who, why, will, with, would, you, your, 我, 想, 一, 个, 家, 找,
        在, 有, 了, 吃, 去, 和, 或, 点"""
    )
)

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
    """The everyday keywords, a task's own phrases, and what the numbers in some `ranges` mean."""

    def __init__(
        self,
        entries: Iterable[tuple[Sequence[Token], Meaning]],
        ranges: Iterable[tuple[float, float, Meaning]] = (),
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
        # A typo rarely changes the first letter, while "inexpensive" and "worth" do.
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
        # "No, idea" is no keyword, but a value may hold commas.
        if words[0].clause != words[-1].clause:
            meanings = [meaning for meaning in meanings if meaning.value]
        if len(words) == 1 and (number := words[0].number) is not None:
            meanings = meanings + [m for low, high, m in self._ranges if low <= number <= high]
        if words[-1].word in ORDINARY or any(meaning.certainty == 1 for meaning in meanings):
            return tuple(meanings)
        stems = [key.removesuffix(ending) for ending in _ENDINGS if key.endswith(ending)]
        forms = [form for form in (*stems, f"{key}s") if len(form) > 3 and form not in ORDINARY]
        inflected = (meaning for form in forms for meaning in self._meanings.get(form, ()))
        return (*meanings, *(m for m in inflected if m.keyword in ("", "other")))

    def _near(self, key: str) -> tuple[Meaning, ...]:
        """Of the phrases that are one edit away, or two if long. A number is never corrected."""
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
            for other, edits, _ in near
            if edits == near[0][1] and re.findall("<.*?>", other) == re.findall("<.*?>", key)
            for meaning in self._meanings[other]
            if len(other) > (5 if meaning.keyword else 3)
        )


def _spans(count: int, longest: int) -> Iterator[tuple[int, int]]:
    for start in range(count):
        yield from ((start, end) for end in range(start + 1, min(start + longest, count) + 1))
