"""The word matcher: from a person's line to an N-best list of acts, and a question if in doubt.

`mentions` finds the keywords, columns and values. `bounds` and `scope` work out what the words
around a value do to it. `_Parse` then sorts the mentions into wishes, questions and doubts.
"""

import dataclasses
import itertools
from collections.abc import Sequence

from jaxdial.chat import polarity
from jaxdial.chat.keywords import words
from jaxdial.chat.lexicon import Meaning
from jaxdial.envs.slot_filling import bounds, cues, mentions, scope, synonyms
from jaxdial.envs.slot_filling.mentions import Line, Mention, Options
from jaxdial.envs.slot_filling.scope import Clause
from jaxdial.envs.slot_filling.synonyms import Vocabulary
from jaxdial.envs.speech import ANY, NOT_UNDERSTOOD, Act, Item, NLUResult

_FIRST_CHOICE = 0.9  # the share of thai in "thai, otherwise greek"
_QUESTIONS = ("request", "confirm", "select")
_WISHING = words("with without one any anything something about you")
_CORRECTING = words("actually instead mean sorry rather wait make 改")


@dataclasses.dataclass(frozen=True)
class Context:
    asked: Act  # the system's last
    offered: str | None = None  # the name of its last offer
    is_proposal: bool = False  # whether `asked` brought that name up
    named: str | None = None  # the name that the tracker has from the person
    unknown: tuple[str, ...] = ()  # the constraints that it has heard nothing about

    @property
    def slot(self) -> str | None:
        return self.asked.items[0][0] if self.asked.kind in _QUESTIONS else None


def understand(vocabulary: Vocabulary, text: str, context: Context) -> NLUResult:
    line = mentions.find(vocabulary, text, context.slot)
    unsettled, remark = bounds.read(vocabulary, line, context.slot)
    clauses = scope.read(vocabulary, line, context.asked)
    result = _Parse(vocabulary, context, line, clauses, unsettled).result()
    return result._replace(remark=remark) if remark else result


class _Parse:
    """Sorts the mentions into wishes, questions and what the tracker has no way to hold."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        context: Context,
        line: Line,
        clauses: list[Clause],
        unsettled: list[str],
    ) -> None:
        self.ontology, self.context, self.line = vocabulary.ontology, context, line
        self.clauses = clauses
        self.keywords = {mention.keyword for mention in line.mentions}  # those not used up
        self.wishes: dict[str, Options] = {}
        self.stated: dict[str, Mention] = {}  # the last that gave each slot a value
        self.questions: dict[Mention, str] = {}
        self.doubted: list[Mention] = []
        self.ruled_out: list[str] = []  # slots of which the person said only what they don't want
        self.unsettled = unsettled  # slots to ask the person about
        self.vague: list[str] = []  # those to ask about only if the line holds nothing else
        self.choice: Act | None = None  # between two values that were both wanted
        self.wants_other, self.remark = False, ""
        for clause in clauses:
            # Beside a goodbye, "the thai was great" is no wish.
            if "bye" not in self.keywords or cues.is_asking(clause):
                self._read_clause(clause)
        self._read_enumerations()
        self._read_answer()

    def result(self) -> NLUResult:
        context, keywords = self.context, self.keywords
        if any(map(cues.is_restarting, self.clauses)):
            return NLUResult(restarts=True)
        acts, question = self._hypotheses(), self._question()
        if acts or question:
            return NLUResult(acts, self.remark, question)
        if kind := self._bare_kind():
            return NLUResult((Act(kind),))
        if keywords & {"repeat", "help"} or [t.word for t in self.line.words] in ([], ["what"]):
            return NLUResult(question=Act("hello") if "help" in keywords else context.asked)
        if self.ontology.entity.casefold() in (token.word for token in self.line.words):
            return NLUResult((Act("hello"),))
        return NLUResult(remark=NOT_UNDERSTOOD, question=context.asked)

    def _question(self) -> Act | None:
        """What to ask before the policy acts. A value that was not heard at all comes first."""
        for slot in (slot for slot in self.ruled_out if slot not in self.wishes):
            self.remark = f"I can only look for one {synonyms.label(slot)}, not rule any out."
            return Act("request", slot)
        for mention in sorted(self.doubted, key=lambda mention: mention.trust):
            slot, value = mention.options[0][1:3]
            if slot not in self.wishes or self.stated.get(slot) is mention:
                is_open = len(mention.options) > 1 and slot != self.ontology.name
                return Act("request", slot) if is_open else Act("confirm", {slot: value})
        vague = [] if self.wishes or self.questions else self.vague
        slots = (slot for slot in self.unsettled + vague if slot not in self.wishes)
        return next((Act("request", slot) for slot in slots), self.choice)

    def _read_clause(self, clause: Clause) -> None:
        is_about_offer = self._is_about_offer(clause)
        for mention in clause.mentions:
            if mention.options:
                self._read_value(mention, is_about_offer)
            elif mention.slots and (mention.is_waived or mention.keyword != "any"):
                self._read_column(clause, mention, is_about_offer)
        # Unasked, "I don't care" can only be about the one slot that is left.
        asked, unknown = self.context.slot, self.context.unknown
        if not asked and len(unknown) == 1 and "indifferent" in clause.keywords:
            asked = unknown[0]
        if asked and asked not in self.wishes and cues.is_indifferent(self.line, clause):
            self._wish(asked, ANY)

    def _read_value(self, mention: Mention, is_checked: bool) -> None:
        options, slot = mention.options, mention.options[0].slot
        if is_checked and slot != self.ontology.name:
            self.questions[mention] = slot
        elif not mention.is_negated:
            self.doubted += [mention] * (mention.trust < 1)
            if self.wishes.get(slot) == (Meaning("", slot, ANY),):
                del self.wishes[slot]
            if mention.trust:
                self._add(mention)
        elif slot == self.ontology.name:
            self.wishes.pop(slot, None)
            self.wants_other = True
        else:
            values = synonyms.values_of(self.ontology, slot)
            is_plain = mention.trust == 1 == sum(option.certainty for option in options)
            # A row that lists the other value may list this one too.
            if (
                is_plain
                and len(values) == 2 > len(options)
                and slot not in dict(self.ontology.lists)
            ):
                self._wish(slot, values[values[0] == options[0].value])
            else:
                if any(wish.value in (ANY, options[0].value) for wish in self.wishes.get(slot, ())):
                    del self.wishes[slot]
                self.ruled_out.append(slot)

    def _add(self, mention: Mention) -> None:
        """A second value for a slot corrects the first, or is a fallback, or is as likely."""
        slot = mention.options[0].slot
        new = _scaled(mention.options, mention.trust)
        old, earlier = self.wishes.get(slot, ()), self.stated.get(slot)
        self.wishes[slot], self.stated[slot] = new, mention
        if not earlier or not old or slot == self.ontology.name or earlier.trust < mention.trust:
            return
        if {option[1:3] for option in old} & {option[1:3] for option in new}:
            self.wishes[slot] = min(old, new, key=len)  # as in "asian oriental, any asian"
            return
        between = self.line.mentions[self.line.mentions.index(earlier) :]
        gap = {*self.line.between(earlier, mention), self.line.word(mention.end)}
        if any(m.keyword in ("if", "otherwise") and m.start < mention.start for m in between):
            self.wishes[slot] = (*_scaled(old, _FIRST_CHOICE), *_scaled(new, 1 - _FIRST_CHOICE))
        elif not gap & _CORRECTING:
            share = len(old) / (len(old) + len(new))
            self.wishes[slot] = (*_scaled(old, share), *_scaled(new, 1 - share))
            if slot in dict(self.ontology.lists) and "or" not in gap:
                self.remark = f"I can look for only one of the {synonyms.label(slot)} at a time."
                self.choice = Act("select", [old[0][1:3], new[0][1:3]])

    def _read_column(self, clause: Clause, mention: Mention, is_about_offer: bool) -> None:
        line, slot = self.line, mention.slots[0]
        searched = next((each for each in mention.slots if each in self.ontology.constraints), None)
        before, word = line.word(mention.start - 1), line.word(mention.start)
        if mention.is_waived:
            if searched:
                self._wish(searched, ANY)
        elif searched and self._answers(searched) and not is_about_offer:
            answer = self._answers(searched).get(not mention.is_negated)
            self._wish(searched, answer if mention.trust == 1 else None)
        elif cues.is_acknowledged(self.line, clause, mention) or (
            searched and before in ("that", "this", "same")
        ):
            return
        elif word in ("call", "called", "named", "open", "close", "street", "wheres", "where"):
            # These are also said in passing, as in "I'll call them".
            is_asked = clause.words[0].is_asked or "what" in clause.keywords or "where" in word
            has_wishes = any(v.options[0].slot != self.ontology.name for v in clause.values)
            if (is_asked or len(clause.words) == 1) and not has_wishes:
                self.questions[mention] = slot
        elif slot not in self.ontology.constraints and slot != self.ontology.name:
            if not searched or not clause.values or cues.is_sought(self.line, clause, mention):
                self.questions[mention] = slot
        elif searched and (
            clause.keywords & {"other", "help"}
            or (cues.is_offering(clause) and not self._has_subject)
        ):
            self.vague.append(searched)
        elif (
            is_about_offer
            or cues.is_sought(self.line, clause, mention)
            or (self._has_subject and not clause.values and cues.is_asking(clause))
        ):
            self.questions[mention] = slot
        elif searched and not clause.values:  # unlike "cheap food"
            self.vague.append(searched)

    def _read_enumerations(self) -> None:
        """In "the address, phone and type of food", the food is asked for as the others are."""
        columns = [m for m in self.line.mentions if m.slots and not m.is_waived and not m.keyword]
        pairs = list(itertools.pairwise(columns))
        for first, second in (*pairs, *reversed(pairs)):
            gap = set(self.line.between(first, second))
            is_split = not self.line.words[first.end - 1].is_asked or "and" in gap
            if gap <= cues.LISTING and is_split and {first, second} & self.questions.keys():
                for column in (first, second):
                    if column.slots[0] not in self.wishes and not column.is_negated:
                        self.questions.setdefault(column, column.slots[0])

    def _read_answer(self) -> None:
        """What a yes, a no or "the first" means, given the system's question."""
        asked, slot, keywords = self.context.asked, self.context.slot, self.keywords
        if slot is None or slot in self.wishes or "bye" in keywords:
            return
        said = {cues.answer_in(clause) for clause in self.clauses} - {""}
        says_no = "no" in said and not said & {"yes", "?"}
        says_yes = bool(said) and said <= {"yes", "ok"}
        answers, values = self._answers(slot), [value for _, value in asked.items]
        if asked.kind == "confirm" and says_yes:
            self._wish(slot, values[0])
        elif asked.kind == "confirm" and says_no and values[0] in answers.values():
            self._wish(slot, answers.get(values[0] != answers.get(True)))
        elif asked.kind == "select" and len(keywords & {"first", "second"}) == 1:
            is_plain = "not" not in keywords and not any(clause.strange for clause in self.clauses)
            self._wish(slot, values["first" not in keywords] if is_plain else None)
        elif asked.kind != "confirm" and answers and (says_yes or says_no):
            self._wish(slot, answers.get(says_yes))
        elif "no" in said and slot == self.ontology.name:
            self.vague.append(self.ontology.constraints[0])
        elif asked.kind != "request" and "no" in said:
            self.unsettled.append(slot)  # The tracker would go on believing it.

    def _bare_kind(self) -> str | None:
        context, keywords = self.context, self.keywords
        # Only a line that is understood in full may end the dialogue without a goodbye.
        is_plain = all(cues.is_closing(self.line, clause) for clause in self.clauses)
        is_known = not any(c.strange or c.words[0].is_asked for c in self.clauses)
        declines = bool(keywords & {"no", "not"}) and context.slot is None
        if any(cues.is_leaving(self.line, clause) for clause in self.clauses):
            return "bye"
        if context.offered and ("other" in keywords or self.wants_other):
            return "reqalts"
        if (
            declines
            and context.is_proposal
            and "refused" not in keywords
            and ("no" in keywords or is_known)
        ):
            return "reqalts"
        is_content = context.asked.kind == "reqmore" or "thanks" in keywords
        is_brief = "not" not in keywords or len(self.line.words) <= 4  # as in "not now, thanks"
        if declines and is_content and is_plain and is_brief and not keywords & {"what", "yes"}:
            return "bye"
        kinds = {"thanks": "thankyou", "hello": "hello"}
        if context.slot is None and "not" not in keywords:
            kinds |= {"ok": "ack", "yes": "affirm" if context.asked.kind == "reqmore" else "ack"}
        return next((kind for keyword, kind in kinds.items() if keyword in keywords), None)

    def _hypotheses(self) -> tuple[Act, ...]:
        context, name = self.context, self.ontology.name
        ordered = sorted(self.questions, key=lambda mention: mention.start)
        questions = list(dict.fromkeys(map(self.questions.__getitem__, ordered)))
        wants_other = context.offered and ("other" in self.keywords or self.wants_other)
        # The system describes the name that it has heard, even after it has offered another.
        is_stale = context.named not in (None, context.offered) and name not in self.wishes
        if questions and context.offered and is_stale and not wants_other:
            self._wish(name, context.offered)
        kind = "request" if questions else "inform"
        if wants_other and name not in self.wishes and not (questions and self._is_the_other):
            kind = "reqalts"
        elif kind == "inform" and context.asked.kind == "confirm" and "yes" in self.keywords:
            is_affirmed = self.wishes.get(context.slot or "") == (
                Meaning("", *context.asked.items[0]),
            )
            kind = "affirm" if is_affirmed else kind
        return tuple(
            Act(kind, [*questions, *items], confidence)
            for items, confidence in _jointly(list(self.wishes.values()))
            if items or questions
        )

    def _wish(self, slot: str, value: str | None) -> None:
        if value is None:  # Every row has the opposite answer, or the wish is in doubt.
            self.unsettled.append(slot)
        elif value != ANY or slot not in self.wishes:
            self.wishes[slot] = (Meaning("", slot, value),)

    def _answers(self, slot: str) -> dict[bool | None, str]:
        return polarity.answers(synonyms.values_of(self.ontology, slot))

    @property
    def _has_subject(self) -> bool:
        return bool(self.context.offered) or self.ontology.name in self.wishes

    @property
    def _is_the_other(self) -> bool:
        """As in "the phone number of the other one", which asks for no new offer."""
        others = (mention for mention in self.line.mentions if mention.keyword == "other")
        return any(self.line.word(mention.start - 1) == "the" for mention in others)

    def _is_about_offer(self, clause: Clause) -> bool:
        """As in "is it cheap?", "does the blue fig have a terrace?" and "terrace?"."""
        slots = {value.options[0].slot for value in clause.values}
        is_question = clause.text[0] in ("is", "does", "has") or "what" in clause.keywords
        if self.ontology.name in slots:
            return is_question
        if clause.keywords & {"any", "other", "help", "if"}:
            return False
        if not self._has_subject:
            return (
                "is it" in clause.keywords
                and clause.text[0] == "is"
                and "possible" not in clause.text
            )
        is_wish = bool(slots or _WISHING.intersection(clause.text))
        is_asked = is_question or clause.words[0].is_asked
        return "is it" in clause.keywords or (is_asked and not is_wish)


def _scaled(options: Options, factor: float) -> Options:
    return tuple(option._replace(certainty=option.certainty * factor) for option in options)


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
