"""The first step of the word matcher: each known phrase of a line becomes a `Mention`.

A mention is of a keyword, a column or a value. The words beside a value decide its column.
"""

import dataclasses
import itertools
import unicodedata
from collections.abc import Sequence

from jaxdial.chat.keywords import ARTICLES, CURRENCIES, HARMLESS, ORDINARY, POLITE, words
from jaxdial.chat.lexicon import Match, Meaning, Token
from jaxdial.envs.slot_filling.synonyms import Vocabulary

MOST_OPTIONS = 4  # A phrase that fits more values than this says too little.
_REACH = 2  # words between a value and the name of its column
_PROMPTED_CERTAINTY = 0.9  # at least, when the column was named or asked about
_DIRECTIONS = {
    "from": words("from leave leaves leaving depart departs departing departure origin out 从"),
    "to": words("to into toward towards for arrive arrives arriving arrival destination 到 去 →"),
}
_BEFORE_A_PLACE = words("at in on of the is be will should city town station 发 达")
_BEFORE_A_VERB = words("also do dont just might not quite rather really would")
_AFTER_AN_AMOUNT = CURRENCIES | words("or and in with to a per")
Options = tuple[Meaning, ...]


@dataclasses.dataclass(eq=False)
class Mention:
    start: int
    end: int
    keyword: str = ""
    slots: tuple[str, ...] = ()  # the columns that it may name, the likeliest first
    options: Options = ()  # the values that it may be; their certainties add up
    # What the words around it do to it:
    is_negated: bool = False
    is_waived: bool = False  # as the area in "any area"
    is_end: bool = False  # of a journey, as oslo in "to oslo"
    trust: float = 1.0  # lower beside a word that may change its sense; 0 if that is likely


@dataclasses.dataclass
class Line:
    words: list[Token]
    mentions: list[Mention]  # in order. A used-up keyword or label remains, with no meaning.

    def between(self, first: Mention, second: Mention) -> list[str]:
        """The words between two mentions, but for those of the used-up ones."""
        places = set(range(first.end, second.start))
        for m in self.mentions if places else ():
            if not (m.keyword or m.slots or m.options):
                places -= set(range(m.start, m.end))
        return [self.words[place].word for place in sorted(places)]

    def word(self, place: int) -> str:
        return self.words[place].word if 0 <= place < len(self.words) else ""

    def clause_of(self, mention: Mention) -> int:
        return self.words[mention.start].clause


def find(vocabulary: Vocabulary, text: str, asked: str | None) -> Line:
    """`asked` is the slot of the system's question. A column's name beside a value is used up."""
    found, matches = vocabulary.lexicon.find(text)
    mentions = {m: Mention(m.start, m.end, m.keyword, _slots(m)) for m in matches}
    line, ends = Line(found, list(mentions.values())), _ends(vocabulary, found, matches)
    # A label serves one value, so the clearest values choose first.
    for match in sorted(matches, key=lambda match: _vagueness(match, found)):
        values = [meaning for meaning in match.meanings if meaning.value is not None]
        mention, vagueness = mentions[match], _vagueness(match, found)
        labels = labels_of(line, mention, reach=1 if vagueness else _REACH)
        if line.word(match.start - 1) in ARTICLES and _is_everyday(match, found):
            values = [value for value in values if value.slot != vocabulary.ontology.name]
        if _is_verb(line, match):
            values = []
        if match in ends:
            values = _at_end(vocabulary, values, ends[match], mention)
        # "West" is the area, and no part of "west indian", whatever was asked.
        whole = [value for value in values if value.certainty == 1 and not vagueness] or values
        fitting = ((label, [v for v in whole if v.slot in label.slots]) for label in labels)
        label, chosen = next((pair for pair in fitting if pair[1]), (None, []))
        if label:
            label.slots = ()
        elif not vagueness or _is_answer(match, found, labels):
            chosen = [value for value in whole if value.slot == asked]
        is_prompted = bool(chosen) or match in ends
        if not chosen and (not vagueness or is_lone_number(line, mention)):
            chosen = [value for value in values if value.certainty == 1 or not vagueness]
        if options := _shared(_best(chosen, text, vocabulary.ontology.name), is_prompted):
            mention.keyword, mention.slots, mention.options = "", (), options
    for mention in line.mentions:
        word = line.word(mention.start) if mention.end - mention.start == 1 else ""
        is_count = line.word(mention.end) == "of" and line.word(mention.end + 1) not in ARTICLES
        if word in ORDINARY or (word == "number" and is_count):
            mention.slots = ()  # A column called "from" or "time" only labels.
    return line


def _slots(match: Match) -> tuple[str, ...]:
    named = [meaning for meaning in match.meanings if meaning.slot and meaning.value is None]
    return tuple(dict.fromkeys(m.slot for m in sorted(named, key=lambda m: -m.certainty)))


def _vagueness(match: Match, found: Sequence[Token]) -> int:
    """2 for an everyday word, 1 for a number or a letter, and 0 for a phrase that stands alone."""
    first, *rest = found[match.start : match.end]
    if match.keyword or all(token.word in ORDINARY for token in (first, *rest)):
        return 2
    is_letter = len(first.word) == 1 and unicodedata.east_asian_width(first.word) != "W"
    return int(not rest and (is_letter or first.key[-1].isdecimal()))


def _is_everyday(match: Match, found: Sequence[Token]) -> bool:
    """As with "the venue", which is seldom the restaurant of that name."""
    return all(token.word in HARMLESS for token in found[match.start : match.end])


def _is_verb(line: Line, match: Match) -> bool:
    """As "fancy" is in "I quite fancy thai" and "fancy some thai?", but not in "a fancy place"."""
    if match.end - match.start > 1 or not _is_everyday(match, line.words):
        return False
    before = (line.word(place) for place in reversed(range(match.start)))
    subject = next((word for word in before if word not in _BEFORE_A_VERB), "")
    is_first = not subject and line.word(match.end) in ARTICLES
    return is_first or subject in ("i", "id", "we", "wed", "you", "they")


def labels_of(line: Line, value: Mention, reach: int) -> list[Mention]:
    """The names of columns around a value: the nearest first, and of those the one before."""
    gaps = [
        (max(other.start - value.end, value.start - other.end), other)
        for other in line.mentions
        if other.slots and other is not value and line.clause_of(other) == line.clause_of(value)
    ]
    return [other for gap, other in sorted(gaps, key=lambda pair: pair[0]) if gap <= reach]


def _ends(
    vocabulary: Vocabulary, found: Sequence[Token], matches: Sequence[Match]
) -> dict[Match, str]:
    """Whether a journey goes "from" or "to" each place, where the line says so."""
    places = [
        match
        for match in matches
        if any(m.value and m.slot in vocabulary.ends for m in match.meanings)
        and not _vagueness(match, found)
    ]
    ends: dict[Match, str] = {}
    for last, place in itertools.pairwise([Match(0, 0, ()), *places]):
        before = [t.word for t in found[last.end : place.start] if t.word not in _BEFORE_A_PLACE]
        after = "".join(token.word for token in found[place.end : place.end + 2])
        cue = "从" if after == "出发" else "".join(before[-1:])
        if cue == "for" and "".join(before[-2:]).startswith(("look", "search")):
            continue
        ends.update((place, end) for end, cues in _DIRECTIONS.items() if cue in cues)
        if before == ["or"] and last in ends:
            ends[place] = ends[last]
        elif found[place.start].follows_dash and last.end == place.start and last not in ends:
            ends[place] = "to"
    if len(places) == 2 and len(ends) == 1:  # as in "rome to oslo"
        [end] = ends.values()
        ends = dict.fromkeys(places, "to" if end == "from" else "from") | ends
    return ends


def _at_end(
    vocabulary: Vocabulary, values: list[Meaning], end: str, mention: Mention
) -> list[Meaning]:
    """Those of a place's meanings that suit that end of the journey."""
    suitable = [value for value in values if vocabulary.ends.get(value.slot) == end]
    mention.is_end, mention.trust = True, float(bool(suitable))  # No row may have it at that end.
    return suitable or values


def _is_answer(match: Match, found: Sequence[Token], labels: Sequence[Mention]) -> bool:
    """Whether a vague phrase can be taken as the answer to the system's question."""
    if _vagueness(match, found) == 1:
        return not any(label.start == match.end for label in labels)
    return all(token.word in POLITE for token in (*found[: match.start], *found[match.end :]))


def is_lone_number(line: Line, mention: Mention) -> bool:
    """Not the 2 of "for 2 people", which counts something else."""
    number, following = line.words[mention.end - 1], line.words[mention.end : mention.end + 1]
    is_next_known = any(other.start == mention.end and not other.slots for other in line.mentions)
    counts_nothing = is_next_known or all(
        token.clause != number.clause
        or token.number is not None
        or token.word in POLITE | _AFTER_AN_AMOUNT
        for token in following
    )
    is_size = line.word(mention.start - 1) in ("for", "at")
    return number.is_time or (number.word[-1].isdecimal() and counts_nothing and not is_size)


def _best(values: Sequence[Meaning], text: str, name_slot: str) -> list[Meaning]:
    """The surest; then constraints before names; then those typed with their very accents."""

    def rank(value: Meaning) -> tuple[float, bool]:
        return value.certainty, value.slot != name_slot

    top = max(map(rank, values), default=None)
    best = list(dict.fromkeys(value for value in values if rank(value) == top))
    typed = unicodedata.normalize("NFC", text)
    exact = [value for value in best if str(value.value) in typed]  # "100 MB" is not "100 Mb".
    if any(not str(value.value).islower() for value in exact):
        return exact
    return [value for value in best if str(value.value).casefold() in typed.casefold()] or best


def _shared(values: Sequence[Meaning], is_prompted: bool) -> Options:
    if len(values) > MOST_OPTIONS:
        return ()
    least = _PROMPTED_CERTAINTY * is_prompted
    return tuple(v._replace(certainty=max(v.certainty, least) / len(values)) for v in values)
