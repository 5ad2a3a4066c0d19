"""Which cue, column or value each phrase of a line stands for."""

import dataclasses
import unicodedata
from collections.abc import Sequence

from jaxdial.envs.cues import ORDINARY, POLITE
from jaxdial.envs.phrases import Lexicon, Match, Meaning, Token

_MOST_OPTIONS = 4  # A phrase that fits more values than this says too little.
_REACH = 2  # words between a value and the name of its column
_PROMPTED_CERTAINTY = 0.9  # at least, when the column was named or asked about


@dataclasses.dataclass
class Mention:
    start: int
    end: int
    clause: int
    cue: str = ""
    slots: tuple[str, ...] = ()  # the columns that it may name, the likeliest first
    options: tuple[Meaning, ...] = ()  # the values that it may be; their certainties add up


def find(
    lexicon: Lexicon, line: str, asked: str | None, name_slot: str
) -> tuple[list[Token], list[Mention]]:
    """A line's tokens and mentions. A column's name that labels a value is not a mention."""
    words, matches = lexicon.find(line)
    mentions = {
        match: Mention(match.start, match.end, words[match.start].clause, match.cue, _slots(match))
        for match in matches
    }
    # A label serves one value, so the clearest values choose first.
    for match in sorted(matches, key=lambda match: _vagueness(match, words)):
        values = [meaning for meaning in match.meanings if meaning.value is not None]
        mention, vagueness = mentions[match], _vagueness(match, words)
        labels = _labels(mention, list(mentions.values()), reach=1 if vagueness else _REACH)
        fitting = ((label, [v for v in values if v.slot in label.slots]) for label in labels)
        label, chosen = next((pair for pair in fitting if pair[1]), (None, []))
        if label:
            label.slots = ()
        elif not vagueness or _is_answer(match, words, labels):
            chosen = [value for value in values if value.slot == asked]
        is_prompted = bool(chosen)
        if not chosen and (not vagueness or _is_lone_number(match, words, matches)):
            chosen = [value for value in values if value.certainty == 1 or not vagueness]
        if options := _shared(_best(chosen, line, name_slot), is_prompted):
            mention.cue, mention.slots, mention.options = "", (), options
    for mention in mentions.values():
        if mention.end - mention.start == 1 and words[mention.start].word in ORDINARY:
            mention.slots = ()  # A column called "from" or "time" only labels.
    return words, [each for each in mentions.values() if each.cue or each.slots or each.options]


def _slots(match: Match) -> tuple[str, ...]:
    named = [meaning for meaning in match.meanings if meaning.slot and meaning.value is None]
    return tuple(dict.fromkeys(m.slot for m in sorted(named, key=lambda m: -m.certainty)))


def _vagueness(match: Match, words: Sequence[Token]) -> int:
    """2 for an everyday word, 1 for a number or a letter, and 0 for a phrase that stands alone."""
    first, *rest = words[match.start : match.end]
    if match.cue or all(token.word in ORDINARY for token in (first, *rest)):
        return 2
    is_letter = len(first.word) == 1 and unicodedata.east_asian_width(first.word) != "W"
    return int(not rest and (is_letter or first.key[-1].isdecimal()))


def _labels(value: Mention, mentions: Sequence[Mention], reach: int) -> list[Mention]:
    """The names of columns around a value: the nearest first, and of those the one before."""
    gaps = [
        (max(other.start - value.end, value.start - other.end), other)
        for other in mentions
        if other.slots and other is not value and other.clause == value.clause
    ]
    return [other for gap, other in sorted(gaps, key=lambda pair: pair[0]) if gap <= reach]


def _is_answer(match: Match, words: Sequence[Token], labels: Sequence[Mention]) -> bool:
    """Whether a vague phrase can be taken as the answer to the system's question."""
    if _vagueness(match, words) == 1:
        return not any(label.start == match.end for label in labels)
    return all(token.word in POLITE for token in (*words[: match.start], *words[match.end :]))


def _is_lone_number(match: Match, words: Sequence[Token], matches: Sequence[Match]) -> bool:
    """Not the 2 of "for 2 people", which counts something else."""
    number, following = words[match.start], words[match.end : match.end + 1]
    is_next_known = any(other.start == match.end and not _slots(other) for other in matches)
    counts_nothing = is_next_known or all(
        token.clause != number.clause or token.word in POLITE | {"or", "and", "in", "with"}
        for token in following
    )
    is_size = match.start > 0 and words[match.start - 1].word in ("for", "at")
    return number.word[-1].isdecimal() and counts_nothing and not is_size


def _best(values: Sequence[Meaning], line: str, name_slot: str) -> list[Meaning]:
    """The surest; then constraints before names; then those typed with their very accents."""

    def rank(value: Meaning) -> tuple[float, bool]:
        return value.certainty, value.slot != name_slot

    best = list(dict.fromkeys(value for value in values if rank(value) == max(map(rank, values))))
    typed = unicodedata.normalize("NFC", line).casefold()
    return [value for value in best if str(value.value).casefold() in typed] or best


def _shared(values: Sequence[Meaning], is_prompted: bool) -> tuple[Meaning, ...]:
    if len(values) > _MOST_OPTIONS:
        return ()
    least = _PROMPTED_CERTAINTY * is_prompted
    return tuple(v._replace(certainty=max(v.certainty, least) / len(values)) for v in values)
