"""Language understanding by rules: from a person's line to an N-best list of acts.

First each known phrase becomes a `Mention` of a keyword, a column or a value. Then `_Parse` sorts
the mentions into wishes and questions.
"""

import dataclasses
import itertools
import unicodedata
from collections.abc import Sequence

from jaxdial.chat.lexicon import ORDINARY, POLITE, Lexicon, Match, Meaning, Token
from jaxdial.envs.slot_filling import synonyms
from jaxdial.envs.slot_filling.ontology import Ontology
from jaxdial.envs.speech import ANY, Act, Item, NLUResult

_MOST_OPTIONS = 4  # A phrase that fits more values than this says too little.
_REACH = 2  # words between a value and the name of its column
_PROMPTED_CERTAINTY = 0.9  # at least, when the column was named or asked about
NOT_UNDERSTOOD = "Sorry, I did not catch that."
_QUESTIONS = ("request", "confirm", "select")
_NEGATION_REACH = 4  # words, as in "don't want to eat any thai"
_WISHING = frozenset(("with", "without", "one", "any", "anything", "something", "about", "you"))
Options = tuple[Meaning, ...]


@dataclasses.dataclass
class Mention:
    start: int
    end: int
    clause: int
    keyword: str = ""
    slots: tuple[str, ...] = ()  # the columns that it may name, the likeliest first
    options: tuple[Meaning, ...] = ()  # the values that it may be; their certainties add up


@dataclasses.dataclass(frozen=True)
class Context:
    asked: Act  # the system's last
    offered: str | None = None  # the name of its last offer
    is_proposal: bool = False  # whether `asked` brought that name up
    named: str | None = None  # the name that the tracker has from the person

    @property
    def slot(self) -> str | None:
        return self.asked.items[0][0] if self.asked.kind in _QUESTIONS else None


def understand(ontology: Ontology, lexicon: Lexicon, line: str, context: Context) -> NLUResult:
    words, found = _mentions(lexicon, line, context.slot, ontology.name)
    return _Parse(ontology, context, words, found).result()


def _mentions(
    lexicon: Lexicon, line: str, asked: str | None, name_slot: str
) -> tuple[list[Token], list[Mention]]:
    """A line's tokens and mentions. A column's name that labels a value is not a mention."""
    words, matches = lexicon.find(line)
    mentions = {
        match: Mention(
            match.start, match.end, words[match.start].clause, match.keyword, _slots(match)
        )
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
            mention.keyword, mention.slots, mention.options = "", (), options
    for mention in mentions.values():
        if mention.end - mention.start == 1 and words[mention.start].word in ORDINARY:
            mention.slots = ()  # A column called "from" or "time" only labels.
    return words, [each for each in mentions.values() if each.keyword or each.slots or each.options]


def _slots(match: Match) -> tuple[str, ...]:
    named = [meaning for meaning in match.meanings if meaning.slot and meaning.value is None]
    return tuple(dict.fromkeys(m.slot for m in sorted(named, key=lambda m: -m.certainty)))


def _vagueness(match: Match, words: Sequence[Token]) -> int:
    """2 for an everyday word, 1 for a number or a letter, and 0 for a phrase that stands alone."""
    first, *rest = words[match.start : match.end]
    if match.keyword or all(token.word in ORDINARY for token in (first, *rest)):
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


class _Parse:
    """Sorts the mentions into wishes, questions and what the tracker has no way to hold."""

    def __init__(
        self, ontology: Ontology, context: Context, words: list[Token], found: list[Mention]
    ) -> None:
        self.ontology, self.context, self.words = ontology, context, words
        self.wishes: dict[str, Options] = {}
        self.questions: list[str] = []
        self.ruled_out: list[str] = []  # slots of which the person said only what they don't want
        self.unsettled: list[str] = []  # slots to ask the person about
        self.wants_other = False
        for _, clause in itertools.groupby(found, lambda mention: mention.clause):
            self._read_clause(list(clause))
        self.keywords = {mention.keyword for mention in found}  # those that no wish has used up
        self._read_answer()

    def result(self) -> NLUResult:
        context, keywords = self.context, self.keywords
        ruled_out = [slot for slot in self.ruled_out if slot not in self.wishes]
        remark = "".join(
            f"I can only look for one {synonyms.label(slot)}, not rule any out."
            for slot in ruled_out[:1]
        )
        if "restart" in keywords:
            return NLUResult(restarts=True)
        if self.wishes or self.questions:
            return NLUResult(self._hypotheses(), remark)
        if slots := ruled_out + self.unsettled:
            return NLUResult(remark=remark, question=Act("request", slots[0]))
        if kind := self._bare_kind():
            return NLUResult((Act(kind),))
        if keywords & {"repeat", "help"} or [token.word for token in self.words] in ([], ["what"]):
            return NLUResult(question=Act("hello") if "help" in keywords else context.asked)
        if self.ontology.entity.casefold() in (token.word for token in self.words):
            return NLUResult((Act("hello"),))
        return NLUResult(remark=NOT_UNDERSTOOD, question=context.asked)

    def _read_clause(self, clause: list[Mention]) -> None:
        keywords = {mention.keyword for mention in clause}
        has_values = any(mention.options for mention in clause)
        is_about_offer = self._is_about_offer(clause)
        is_question = "what" in keywords or self.words[clause[0].start].is_asked
        was_negated = False
        for place, mention in enumerate(clause):
            if not mention.options and not mention.slots:
                continue
            follows_or = mention.start > 0 and self.words[mention.start - 1].word in ("or", "或")
            was_negated = self._is_negated(clause, place) or (was_negated and follows_or)
            if mention.options:
                self._read_value(mention.options, is_about_offer, was_negated, follows_or)
                continue
            slot = mention.slots[0]
            searched = [each for each in mention.slots if each in self.ontology.constraints]
            if is_about_offer:
                self.questions.append(slot)
            elif searched and self._is_waived(clause, place, searched[0]):
                self._wish(searched[0], ANY)
            elif searched and (answers := self._answers(searched[0])):
                self._wish(searched[0], answers.get(not was_negated))
            elif has_values and not is_question and (searched or not self.context.offered):
                continue  # as in "cheap food"
            elif searched and (keywords & {"other", "help"} or not self._has_subject):
                self.unsettled.append(searched[0])
            elif slot != self.ontology.name or not has_values:
                self.questions.append(slot)
        is_bare = not has_values and not any(mention.slots for mention in clause)
        if (
            "any" in keywords
            and is_bare
            and (asked := self.context.slot)
            and asked not in self.wishes
        ):
            self._wish(asked, ANY)

    def _read_value(self, options: Options, is_checked: bool, is_negated: bool, adds: bool) -> None:
        slot, value = options[0].slot, options[0].value
        if slot == self.ontology.name:
            if is_negated:
                self.wishes.pop(slot, None)
                self.wants_other = True
            else:
                self.wishes[slot] = options
        elif is_checked:
            self.questions.append(slot)
        elif is_negated:
            others = [each for each in synonyms.values_of(self.ontology, slot) if each != value]
            if len(others) == 1:
                self._wish(slot, others[0])
            else:
                self.ruled_out.append(slot)
        elif adds and slot in self.wishes:
            both = (*self.wishes[slot], *options)
            self.wishes[slot] = tuple(each._replace(certainty=1 / len(both)) for each in both)
        else:
            self.wishes[slot] = options

    def _read_answer(self) -> None:
        """What a yes, a no or "the first" means, given the system's question."""
        asked, slot, keywords = self.context.asked, self.context.slot, self.keywords
        if slot is None or slot in self.wishes:
            return
        says_no = bool(keywords & {"no", "not"})
        says_yes = not says_no and bool(keywords & {"yes", "ok"})
        answers, values = self._answers(slot), [value for _, value in asked.items]
        if asked.kind == "confirm" and says_yes:
            self._wish(slot, values[0])
        elif asked.kind == "confirm" and says_no and values[0] in answers.values():
            self._wish(slot, answers.get(values[0] != answers.get(True)))
        elif asked.kind == "select" and keywords & {"first", "second"}:
            self._wish(slot, values["first" not in keywords])
        elif asked.kind != "confirm" and answers and (says_yes or says_no):
            self._wish(slot, answers.get(says_yes))
        elif asked.kind != "request" and says_no:
            self.unsettled.append(slot)  # The tracker would go on believing it.

    def _bare_kind(self) -> str | None:
        context, keywords = self.context, self.keywords
        declines = bool(keywords & {"no", "not"}) and context.slot is None
        if "bye" in keywords:
            return "bye"
        if context.offered and ("other" in keywords or self.wants_other):
            return "reqalts"
        if declines and context.is_proposal:
            return "reqalts"
        if declines and (context.asked.kind == "reqmore" or "thanks" in keywords):
            return "bye"
        kinds = {"thanks": "thankyou", "hello": "hello"}
        if context.slot is None:
            kinds |= {"ok": "ack", "yes": "affirm" if context.asked.kind == "reqmore" else "ack"}
        return next((kind for keyword, kind in kinds.items() if keyword in keywords), None)

    def _hypotheses(self) -> tuple[Act, ...]:
        context, name = self.context, self.ontology.name
        # The system describes the name that it has heard, even after it has offered another.
        is_stale = context.named not in (None, context.offered) and name not in self.wishes
        if self.questions and context.offered and is_stale:
            self._wish(name, context.offered)
        kind = "request" if self.questions else "inform"
        if context.offered and ("other" in self.keywords or self.wants_other):
            kind = "reqalts"
        elif kind == "inform" and context.asked.kind == "confirm" and "yes" in self.keywords:
            kind = "affirm"
        questions = list(dict.fromkeys(self.questions)) if kind == "request" else []
        return tuple(
            Act(kind, [*questions, *items], confidence)
            for items, confidence in _jointly(list(self.wishes.values()))
            if items or questions
        )

    def _wish(self, slot: str, value: str | None) -> None:
        if value is None:  # Every row has the opposite answer.
            self.unsettled.append(slot)
        else:
            self.wishes[slot] = (Meaning("", slot, value),)

    def _answers(self, slot: str) -> dict[bool | None, str]:
        return synonyms.answers(synonyms.values_of(self.ontology, slot))

    @property
    def _has_subject(self) -> bool:
        return bool(self.context.offered) or self.ontology.name in self.wishes

    def _is_about_offer(self, clause: Sequence[Mention]) -> bool:
        """As in "is it cheap?", "does the blue fig have a terrace?" and "terrace?"."""
        words = [token for token in self.words if token.clause == clause[0].clause]
        slots = {mention.options[0].slot for mention in clause if mention.options}
        keywords = {mention.keyword for mention in clause}
        is_question = words[0].word in ("is", "does", "has") or "what" in keywords
        if self.ontology.name in slots:
            return is_question
        if not self._has_subject or keywords & {"any", "other", "help"}:
            return False
        is_wish = bool(slots) or any(token.word in _WISHING for token in words)
        return "is it" in keywords or ((is_question or words[0].is_asked) and not is_wish)

    def _is_waived(self, clause: Sequence[Mention], place: int, slot: str) -> bool:
        """In "any area with a terrace", the terrace is not."""
        mention = clause[place]
        for keyword in (other for other in clause if other.keyword == "any"):
            between = self.words[min(keyword.end, mention.end) : max(keyword.start, mention.start)]
            if not any(token.word in ("with", "without", "has", "have") for token in between):
                is_negated = place > 1 and clause[place - 2].keyword == "not"
                return not (is_negated and self._answers(slot))
        return False

    def _is_negated(self, clause: list[Mention], place: int) -> bool:
        """Uses up the keyword that negates a mention, if there is one."""
        mention, asked = clause[place], self.context.asked
        earlier = [other for other in clause[:place] if other.keyword not in ("any", "yes")]
        before = earlier[-1] if earlier else None
        gap = mention.start - before.end if before else 0
        negates = before is not None and before.keyword == "not" and gap <= _NEGATION_REACH
        if before and gap <= 1 and before.keyword == "beyond" and mention.options:
            negates = self.words[mention.start].key[-1].isdecimal()
        if before and gap == 0 and before.keyword == "no":
            # "No indian" corrects the system if it has just said "thai".
            stated = {(option.slot, option.value) for option in mention.options}
            is_reaction = before.start == 0 and asked.kind in ("confirm", "select", "offer")
            negates = not (stated and is_reaction and stated.isdisjoint(asked.items))
        if before and negates:
            before.keyword = ""
        elif mention.slots and len(after := clause[place + 1 :]) == 1:  # as in "terrace: no"
            negates = after[0].keyword in ("no", "not") and after[0].start - mention.end <= 1
            after[0].keyword = "" if negates else after[0].keyword
        return negates


def _jointly(wishes: Sequence[Options]) -> list[tuple[list[Item], float]]:
    """Few hypotheses that together give each option its certainty, which is all a tracker uses.

    Each wish lays its options along [0, 1], and a hypothesis is a stretch where none changes.
    """
    ends = [
        [round(end, 6) for end in itertools.accumulate(option.certainty for option in options)]
        for options in wishes
    ]
    cuts = sorted({0.0, 1.0, *(min(end, 1.0) for own in ends for end in own)})
    hypotheses = []
    for low, high in itertools.pairwise(cuts):
        places = [sum(end <= low for end in own) for own in ends]
        chosen = [wish[n] for wish, n in zip(wishes, places, strict=True) if n < len(wish)]
        hypotheses.append(([(each.slot, each.value) for each in chosen], round(high - low, 6)))
    return hypotheses
