"""From a person's line to hypotheses about their act."""

import dataclasses
import itertools
from collections.abc import Sequence

from jaxdial.data.ontology import Ontology
from jaxdial.envs.phrases import Lexicon, Meaning, Token
from jaxdial.envs.slot_filling.chat import glossary, mentions
from jaxdial.envs.slot_filling.chat.mentions import Mention
from jaxdial.envs.speech import ANY, Act, Item, Reading

NOT_UNDERSTOOD = "Sorry, I did not catch that."
_QUESTIONS = ("request", "confirm", "select")
_NEGATION_REACH = 4  # words, as in "don't want to eat any thai"
_WISHING = frozenset(("with", "without", "one", "any", "anything", "something", "about", "you"))
Options = tuple[Meaning, ...]


@dataclasses.dataclass(frozen=True)
class Context:
    asked: Act  # the system's last
    offered: str | None = None  # the name of its last offer
    is_proposal: bool = False  # whether `asked` brought that name up
    named: str | None = None  # the name that the tracker has from the person

    @property
    def slot(self) -> str | None:
        return self.asked.items[0][0] if self.asked.kind in _QUESTIONS else None


def understand(ontology: Ontology, lexicon: Lexicon, line: str, context: Context) -> Reading:
    words, found = mentions.find(lexicon, line, context.slot, ontology.name)
    return _Line(ontology, context, words, found).reading()


class _Line:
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
        self.cues = {mention.cue for mention in found}  # those that no wish has used up
        self._read_answer()

    def reading(self) -> Reading:
        context, cues = self.context, self.cues
        ruled_out = [slot for slot in self.ruled_out if slot not in self.wishes]
        remark = "".join(
            f"I can only look for one {glossary.label(slot)}, not rule any out."
            for slot in ruled_out[:1]
        )
        if "restart" in cues:
            return Reading(restarts=True)
        if self.wishes or self.questions:
            return Reading(self._hypotheses(), remark)
        if slots := ruled_out + self.unsettled:
            return Reading(remark=remark, question=Act("request", slots[0]))
        if kind := self._bare_kind():
            return Reading((Act(kind),))
        if cues & {"repeat", "help"} or [token.word for token in self.words] in ([], ["what"]):
            return Reading(question=Act("hello") if "help" in cues else context.asked)
        if self.ontology.entity.casefold() in (token.word for token in self.words):
            return Reading((Act("hello"),))
        return Reading(remark=NOT_UNDERSTOOD, question=context.asked)

    def _read_clause(self, clause: list[Mention]) -> None:
        cues = {mention.cue for mention in clause}
        has_values = any(mention.options for mention in clause)
        is_about_offer = self._is_about_offer(clause)
        is_question = "what" in cues or self.words[clause[0].start].is_asked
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
            elif searched and (cues & {"other", "help"} or not self._has_subject):
                self.unsettled.append(searched[0])
            elif slot != self.ontology.name or not has_values:
                self.questions.append(slot)
        is_bare = not has_values and not any(mention.slots for mention in clause)
        if "any" in cues and is_bare and (asked := self.context.slot) and asked not in self.wishes:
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
            others = [each for each in glossary.values_of(self.ontology, slot) if each != value]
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
        asked, slot, cues = self.context.asked, self.context.slot, self.cues
        if slot is None or slot in self.wishes:
            return
        says_no = bool(cues & {"no", "not"})
        says_yes = not says_no and bool(cues & {"yes", "ok"})
        answers, values = self._answers(slot), [value for _, value in asked.items]
        if asked.kind == "confirm" and says_yes:
            self._wish(slot, values[0])
        elif asked.kind == "confirm" and says_no and values[0] in answers.values():
            self._wish(slot, answers.get(values[0] != answers.get(True)))
        elif asked.kind == "select" and cues & {"first", "second"}:
            self._wish(slot, values["first" not in cues])
        elif asked.kind != "confirm" and answers and (says_yes or says_no):
            self._wish(slot, answers.get(says_yes))
        elif asked.kind != "request" and says_no:
            self.unsettled.append(slot)  # The tracker would go on believing it.

    def _bare_kind(self) -> str | None:
        context, cues = self.context, self.cues
        declines = bool(cues & {"no", "not"}) and context.slot is None
        if "bye" in cues:
            return "bye"
        if context.offered and ("other" in cues or self.wants_other):
            return "reqalts"
        if declines and context.is_proposal:
            return "reqalts"
        if declines and (context.asked.kind == "reqmore" or "thanks" in cues):
            return "bye"
        kinds = {"thanks": "thankyou", "hello": "hello"}
        if context.slot is None:
            kinds |= {"ok": "ack", "yes": "affirm" if context.asked.kind == "reqmore" else "ack"}
        return next((kind for cue, kind in kinds.items() if cue in cues), None)

    def _hypotheses(self) -> tuple[Act, ...]:
        context, name = self.context, self.ontology.name
        # The system describes the name that it has heard, even after it has offered another.
        is_stale = context.named not in (None, context.offered) and name not in self.wishes
        if self.questions and context.offered and is_stale:
            self._wish(name, context.offered)
        kind = "request" if self.questions else "inform"
        if context.offered and ("other" in self.cues or self.wants_other):
            kind = "reqalts"
        elif kind == "inform" and context.asked.kind == "confirm" and "yes" in self.cues:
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
        return glossary.answers(glossary.values_of(self.ontology, slot))

    @property
    def _has_subject(self) -> bool:
        return bool(self.context.offered) or self.ontology.name in self.wishes

    def _is_about_offer(self, clause: Sequence[Mention]) -> bool:
        """As in "is it cheap?", "does the blue fig have a terrace?" and "terrace?"."""
        words = [token for token in self.words if token.clause == clause[0].clause]
        slots = {mention.options[0].slot for mention in clause if mention.options}
        cues = {mention.cue for mention in clause}
        is_question = words[0].word in ("is", "does", "has") or "what" in cues
        if self.ontology.name in slots:
            return is_question
        if not self._has_subject or cues & {"any", "other", "help"}:
            return False
        is_wish = bool(slots) or any(token.word in _WISHING for token in words)
        return "is it" in cues or ((is_question or words[0].is_asked) and not is_wish)

    def _is_waived(self, clause: Sequence[Mention], place: int, slot: str) -> bool:
        """In "any area with a terrace", the terrace is not."""
        mention = clause[place]
        for cue in (other for other in clause if other.cue == "any"):
            between = self.words[min(cue.end, mention.end) : max(cue.start, mention.start)]
            if not any(token.word in ("with", "without", "has", "have") for token in between):
                is_negated = place > 1 and clause[place - 2].cue == "not"
                return not (is_negated and self._answers(slot))
        return False

    def _is_negated(self, clause: list[Mention], place: int) -> bool:
        """Uses up the cue that negates a mention, if there is one."""
        mention, asked = clause[place], self.context.asked
        earlier = [other for other in clause[:place] if other.cue not in ("any", "yes")]
        before = earlier[-1] if earlier else None
        gap = mention.start - before.end if before else 0
        negates = before is not None and before.cue == "not" and gap <= _NEGATION_REACH
        if before and gap <= 1 and before.cue == "beyond" and mention.options:
            negates = self.words[mention.start].key[-1].isdecimal()
        if before and gap == 0 and before.cue == "no":
            # "No indian" corrects the system if it has just said "thai".
            stated = {(option.slot, option.value) for option in mention.options}
            is_reaction = before.start == 0 and asked.kind in ("confirm", "select", "offer")
            negates = not (stated and is_reaction and stated.isdisjoint(asked.items))
        if before and negates:
            before.cue = ""
        elif mention.slots and len(after := clause[place + 1 :]) == 1:  # as in "terrace: no"
            negates = after[0].cue in ("no", "not") and after[0].start - mention.end <= 1
            after[0].cue = "" if negates else after[0].cue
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
