"""What the words around a value do to it: negation, indifference, bounds and conditions.

A few plain forms are understood, such as "not thai or greek" and "any area". Every other use of
such a word lowers the trust in the values near it, and so does an unknown word in their clause.
So a form that is missing here leads to a question, and not to a search for the opposite.
"""

import dataclasses
import itertools

from jaxdial.chat.keywords import ARTICLES, HARMLESS, ORDINARY, POLITE, words
from jaxdial.chat.lexicon import Token
from jaxdial.envs.slot_filling import bounds
from jaxdial.envs.slot_filling.mentions import Line, Mention
from jaxdial.envs.slot_filling.synonyms import Vocabulary
from jaxdial.envs.speech import Act

UNSURE = 0.5  # the trust in a value that may or may not be wanted
_NEGATIONS = ("not", "no", "too")
# Between a negation and what it plainly negates, as in "don't want to be in the north".
_PLAIN = ARTICLES | words(
    """all anything anywhere at be eat feel for from go going have having in interested into is it
    keen like looking near of on one place really so something somewhere stay that to too very want
    wanting with 太 吃 去 在 想 要"""
)
_COPULAS = words("is are was were isnt arent wasnt sounds seems looks would")
_PREPOSITIONS = words("about at by for from in near of on to with")
_JOINING = words("or nor and 或 者")
_DETERMINERS = ARTICLES | words("my our")
_AFTER_A_NOUN = words("at in near place serving that which with")
_DAYS = words("monday tuesday wednesday thursday friday saturday sunday")
_NEW_THOUGHT = words("i id im ill we just maybe then how what whats")
_LINKS = words("that which who with and where")
_AS_WHETHER = words("know see check me wondering wonder ask out")  # before "if"
_SORTS = words("kind kinds type types sort of the")
_AVAILABILITY = words("exist exists open such left 没 有 话")
_SHORT = 4  # words, as in "thai? no, not that"


@dataclasses.dataclass
class Clause:
    words: list[Token]
    mentions: list[Mention]
    strange: list[int] = dataclasses.field(default_factory=list)  # the places of unknown words

    @property
    def values(self) -> list[Mention]:
        return [mention for mention in self.mentions if mention.options]

    @property
    def keywords(self) -> set[str]:
        return {mention.keyword for mention in self.mentions}

    @property
    def text(self) -> list[str]:
        return [token.word for token in self.words]


def read(vocabulary: Vocabulary, line: Line, asked: Act) -> list[Clause]:
    """The line's clauses. Marks its mentions, and clears each keyword that is thereby used up."""
    _join_indifference(line)
    entity = vocabulary.ontology.entity.casefold()
    clauses = _clauses(line, entity)
    for clause in clauses:
        _waive(line, clause)
        _negate(line, clause, asked)
        _alternatives(line, clause)
        targets = [mention for mention in clause.mentions if mention.options or mention.slots]
        is_unclear = _is_unclear(line, clause)
        _doubt([t for t in targets if is_unclear or line.word(t.end) == "free"], UNSURE)  # pet-free
        # "My budget" and "our french friend" are no wishes.
        _doubt([v for v in clause.values if line.word(v.start - 1) in ("my", "our")], UNSURE)
        for value in clause.values:
            slot = value.options[0].slot
            is_ordered = slot in vocabulary.scales or line.word(value.start) in _DAYS
            if _is_bounded(line, clause, value):
                _doubt([v for v in clause.values if v.options[0].slot == slot], UNSURE)
                value.trust = 0
            elif is_ordered and _has_loose_bound(line, clause, value):
                _doubt([value], UNSURE)
    for before, clause in itertools.pairwise(clauses):
        _except(line, before, clause)
        is_remark = len(clause.words) <= 2 or clause.text[0] == "but"  # as in "thai? ugh"
        if is_remark and clause.strange and not any(m.options or m.slots for m in clause.mentions):
            _doubt(before.values, UNSURE)
    _condition(line, clauses)
    return clauses


def _is_strange(line: Line, place: int, entity: str) -> bool:
    word = line.word(place)
    is_known = word in HARMLESS or word.removesuffix("s") == entity
    return not is_known and not any(m.start <= place < m.end for m in line.mentions)


def _doubt(mentions: list[Mention], trust: float) -> None:
    for mention in mentions:
        mention.trust = min(mention.trust, trust)


def _join_indifference(line: Line) -> None:
    """Makes one keyword of "do not have any preference" or "is not important"."""
    for first, second in itertools.pairwise([m for m in line.mentions if m.keyword != "any"]):
        is_near = second.start - first.end <= 3 and line.clause_of(first) == line.clause_of(second)
        if first.keyword in ("not", "no") and second.keyword == "matter" and is_near:
            first.keyword, first.end = "indifferent", second.end
            line.mentions = [m for m in line.mentions if not first.start < m.start < first.end]


def _clauses(line: Line, entity: str) -> list[Clause]:
    """As the punctuation has them, but a new thought needs none. Numbers the words to match."""
    clauses: list[Clause] = []
    starts, end, last = {mention.start: mention for mention in line.mentions}, 0, -1
    for place, token in enumerate(line.words):
        mention, current = starts.get(place), clauses[-1] if clauses else Clause([], [])
        if mention and mention.keyword == "if" and line.word(place - 1) in _AS_WHETHER:
            mention.keyword = ""
        if mention and token.word == "when" and not token.is_asked and token.clause != last:
            mention.keyword = "if" if line.word(place + 1) in ("it", "its", "there") else "what"
        is_whole = bool(current.values)
        is_whole |= "indifferent" in current.keywords and token.word not in ("what", "how")
        is_whole = is_whole or ("if" in current.keywords and len(current.words) > 1)
        is_new = token.clause != last or (is_whole and token.word in _NEW_THOUGHT)
        if place >= end and (
            is_new or (mention and mention.keyword in ("if", "otherwise", "then"))
        ):
            clauses.append(Clause([], []))
        line.words[place], last = token._replace(clause=len(clauses)), token.clause
        clauses[-1].words.append(line.words[place])
        clauses[-1].strange += [place] * _is_strange(line, place, entity)
        if mention:
            clauses[-1].mentions.append(mention)
            end = mention.end
    return clauses


def _waive(line: Line, clause: Clause) -> None:
    """Marks the columns that do not matter, as in "any area" and "price is not important"."""
    columns = [mention for mention in clause.mentions if mention.slots]
    for keyword in clause.mentions:
        if keyword.keyword == "any":
            near = (column for column in columns if abs(column.start - keyword.start) <= _SHORT + 1)
            waived = [column for column in near if _is_any(line, keyword, column)]
        elif keyword.keyword == "indifferent":
            # In "I don't mind an area with a terrace", the terrace does matter.
            gaps = ((c, line.between(keyword, c) + line.between(c, keyword)) for c in columns)
            waived = [c for c, gap in gaps if not {"with", "without", "has", "have"} & set(gap)]
            if not waived and line.word(keyword.end - 1) != "mind":  # as in "don't care for thai"
                _doubt(clause.values, 0)
        else:
            continue
        for column in waived:
            column.is_waived = True
    for before, column in itertools.pairwise(columns):
        column.is_waived |= before.is_waived and line.between(before, column) in (["or"], ["and"])


def _is_any(line: Line, keyword: Mention, column: Mention) -> bool:
    """Unlike in "are there any greek locations", "without any parking" and "prices of both"."""
    if line.word(keyword.start - 1) in ("there", "have", "got", "without", "want"):
        return line.word(keyword.start - 1) == "want" and not _has_negation(line, keyword)
    if column is keyword:  # "anywhere"
        return line.word(keyword.end) not in ("that", "which", "serving", "with", "else")
    if column.start > keyword.start:
        return set(line.between(keyword, column)) <= _SORTS
    return set(line.between(column, keyword)) <= {"is", "can", "be"}


def _has_negation(line: Line, mention: Mention) -> bool:
    return any(
        other.keyword in _NEGATIONS and line.clause_of(other) == line.clause_of(mention)
        for other in line.mentions
    )


def _negate(line: Line, clause: Clause, asked: Act) -> None:
    negations = [m for m in clause.mentions if _is_negation(line, clause, m, asked)]
    targets = [m for m in clause.mentions if (m.options or m.slots) and not m.keyword]
    for negation in negations:
        before = [target for target in targets if target.end <= negation.start]
        after = [target for target in targets if target.start >= negation.end]
        if len(negations) > 1 and line.word(negations[-1].start) not in ("nor", "no", "without"):
            _doubt(after, 0)
        if after:
            _negate_each(line, negation, after, asked)
        for wish in (m for m in clause.mentions if m.keyword in ("other", "restart")):
            is_refused = negation.keyword == "not" and not clause.words[0].is_asked
            if is_refused and negation.end <= wish.start and _is_plain(line, negation, wish):
                wish.keyword = "refused"  # as in "I don't want anything else"
        is_predicate = {line.word(negation.start - 1), line.word(negation.start)} & _COPULAS
        is_last = negation.end - negation.start == 1 and clause.mentions[-1] is negation
        if before and before[-1].slots and before[-1].end == negation.start and is_last:
            before[-1].is_negated = line.word(negation.start) == "not" or not after  # "terrace: no"
            negation.keyword = ""
        elif before and (is_predicate or not after or not _is_plain(line, negation, after[0])):
            is_aside = _LINKS & set(line.between(before[-1], negation))
            _doubt(before, UNSURE if is_aside else 0)  # as in "thai is not for me"
        elif not targets and "if" not in clause.keywords:
            _negate_beyond(line, clause, negation)
        if targets:
            negation.keyword = ""


def _is_negation(line: Line, clause: Clause, mention: Mention, asked: Act) -> bool:
    if mention.keyword == "too":  # not in "thai too" or "not too far"
        is_last = set(_rest_of_clause(line, mention)) <= POLITE
        is_softened = any(m.keyword in ("not", "no") for m in clause.mentions)
        return not is_last and not (is_softened and line.word(mention.start) in ("too", "太"))
    if mention.keyword in ("other", "done"):  # as in "not that expensive" and "never mind thai"
        return line.word(mention.start) in ("not", "dont", "never")
    if mention.keyword != "no" or line.words[mention.start] is not clause.words[0]:
        return mention.keyword in _NEGATIONS
    # A "no" that opens a clause may just answer the system, as in "no I want thai".
    following = next((m for m in clause.mentions if m.start == mention.end), None)
    if not clause.values and not any(m.slots for m in clause.mentions):
        return any(m.options for m in line.mentions if m.start < mention.start)
    if following and following.options and mention.start == 0:
        stated = {(option.slot, option.value) for option in following.options}
        corrects = asked.kind in ("confirm", "select") and stated.isdisjoint(asked.items)
        return not (corrects and following.options[0].slot == asked.items[0][0])
    if following:
        return not following.keyword or following.keyword == "too"
    return line.word(mention.end) not in ORDINARY - _PLAIN - {"more"}


def _rest_of_clause(line: Line, mention: Mention) -> list[str]:
    return [t.word for t in line.words[mention.end :] if t.clause == line.clause_of(mention)]


def _is_plain(line: Line, negation: Mention, target: Mention) -> bool:
    return set(line.between(negation, target)) <= _PLAIN


def _negate_each(line: Line, negation: Mention, after: list[Mention], asked: Act) -> None:
    """The first target is negated, with those that "or" joins to it. The rest are in doubt."""
    first, word = after[0], line.word(negation.start)
    # After a question, "no cheap" may lack a comma.
    may_answer = negation.keyword == "no" and negation.start == 0 and bool(first.options)
    may_answer &= asked.kind != "hello" and not set(asked.items) & {o[1:3] for o in first.options}
    first.is_negated = _is_plain(line, negation, first) and not may_answer
    _doubt([first], first.is_negated)
    is_closed = first.is_negated and (
        word in ("non", "less", "least") or (bool(first.slots) and word in ("no", "without"))
    )
    for before, target in itertools.pairwise(after):
        gap = set(line.between(before, target))
        is_alike = bool({o.slot for o in before.options} & {o.slot for o in target.options})
        if gap & _JOINING and gap <= _PLAIN | _JOINING and (is_alike or "and" not in gap):
            target.is_negated, target.trust = before.is_negated, min(before.trust, target.trust)
        elif gap & {"no", "not", "without"}:
            return  # That has a negation of its own.
        elif not is_closed and not gap:  # "Not cheap thai" may be about either.
            before.is_negated = False
            _doubt([before, target], 0)
        elif not is_closed or (gap == {"and"} and target.slots):
            _doubt([target], UNSURE if gap & (_PREPOSITIONS | {"and"}) else 0)
    # "Not thai, greek" is a correction, but "not thai, greek, polish" is a list.
    slots = {option.slot for option in after[-1].options}
    rest = [m for m in line.mentions if m.start >= after[-1].end and m.options]
    alike = [mention for mention in rest if mention.options[0].slot in slots]
    if len(alike) > 1 and not line.between(after[-1], alike[0]):
        _doubt(alike, 0)


def _negate_beyond(line: Line, clause: Clause, negation: Mention) -> None:
    """A negation with nothing to negate in its own clause may be about the value next to that."""
    values = [mention for mention in line.mentions if mention.options and not mention.is_negated]
    earlier = [value for value in values if value.start < negation.start]
    _doubt(earlier[-1:], 0 if len(clause.words) <= _SHORT else UNSURE)
    if negation.keyword == "not" and set(_rest_of_clause(line, negation)) <= _PLAIN | {
        "these",
        "this",
    }:
        _doubt(values[len(earlier) :][:1], UNSURE)  # as in "I don't want, um, thai"


def _except(line: Line, before: Clause, clause: Clause) -> None:
    """In "any day but monday", the "but" negates. In "any area but cheap", it does not."""
    is_general = "any" in before.keywords or not {"all", "every"}.isdisjoint(before.text)
    if not is_general or clause.text[0] != "but" or not clause.values:
        return
    first, named = clause.values[0], {slot for m in before.mentions for slot in m.slots}
    if set(clause.text[1 : clause.words.index(line.words[first.start])]) <= _PLAIN - {"want"}:
        if first.options[0].slot in named:
            _negate_each(line, Mention(first.start, first.start, "not"), clause.values, Act("null"))
        elif not named:
            _doubt(clause.values, 0)


def _is_bounded(line: Line, clause: Clause, value: Mention) -> bool:
    """As in "at least moderate" and "before friday", where the values have no known order."""
    for other in (mention for mention in clause.mentions if mention.keyword in bounds.KEYWORDS):
        is_before = other.end <= value.start
        gap = line.between(other, value) if is_before else line.between(value, other)
        word = line.word(other.start)
        can_follow = other.keyword.startswith("at") and word not in ("until", "plus")
        if word not in ("by", "within") and set(gap) <= ARTICLES and (is_before or can_follow):
            return True
    return False


def _has_loose_bound(line: Line, clause: Clause, amount: Mention) -> bool:
    """As in "from 3 stars", "3 stars up", "$70 and cheaper" and "from monday on"."""
    rest = [word for word in _rest_of_clause(line, amount) if word not in POLITE]
    pairs = itertools.pairwise(rest)
    return (
        not clause.keywords.isdisjoint(bounds.KEYWORDS)
        or line.word(amount.start - 1) in ("from", "since")
        or not {"up", "more", "better"}.isdisjoint(rest)
        or any(link in ("or", "and") and word.endswith("er") for link, word in pairs)
    )


def _is_unclear(line: Line, clause: Clause) -> bool:
    """Whether it has a word that may do anything to its values, as in "I gave up on thai"."""
    # These keywords have other senses, as in "the last thing I want" and "stop suggesting thai".
    if clause.keywords & {"second", "done"}:
        return True
    for other in (mention for mention in clause.mentions if mention.keyword == "other"):
        if line.word(other.end) in ("from", "to"):  # as in "different from thai"
            return True
    return not all(_is_in_passing(line, place) for place in clause.strange)


def _is_in_passing(line: Line, place: int) -> bool:
    """As in "a romantic italian", "a flat in the north" and "for my birthday"."""
    before, after = line.word(place - 1), line.word(place + 1)
    if line.words[place].number:  # "Zero" negates.
        return True
    if line.word(place - 2) == "for" and (before in _DETERMINERS or before.isdecimal()):
        return True
    following = [m for m in line.mentions if m.options and m.start in (place + 1, place + 2)]
    is_described = any(m.start == place + 1 or m.is_end for m in following)
    return before in ARTICLES and (is_described or after in _AFTER_A_NOUN)


def _alternatives(line: Line, clause: Clause) -> None:
    """The tracker can hold "thai or greek", but not "cheap or in the north"."""
    for first, second in itertools.pairwise(clause.values):
        is_alike = {o.slot for o in first.options} & {o.slot for o in second.options}
        if "or" in line.between(first, second) and not is_alike:
            _doubt(clause.values, UNSURE)


def _condition(line: Line, clauses: list[Clause]) -> None:
    """Only a condition about what there is, such as "if you have it", leaves the values alone."""
    values = [mention for mention in line.mentions if mention.options]
    for place, clause in enumerate(clauses):
        sides = (reversed(clauses[:place]), clauses[place + 1 :])
        others = [v for side in sides for v in next((c.values for c in side if c.values), ())]
        if "if" in clause.keywords and clause.values:
            is_absent = any(value.is_negated or not value.trust for value in clause.values)
            for value in clause.values:  # "If there is no thai" rules nothing out.
                value.is_negated = False
            _doubt(clause.values, 0 if others or is_absent else UNSURE)
            slots = {value.options[0].slot for value in clause.values}
            _doubt([v for v in others if v.options[0].slot not in slots], UNSURE)
        elif "if" in clause.keywords:
            strange = set(map(line.word, clause.strange)) - _AVAILABILITY - POLITE
            is_about_column = any(mention.slots for mention in clause.mentions)
            if strange or is_about_column or clause.text[0] in ("unless", "除"):
                _doubt(others, UNSURE)
        is_fallback = "otherwise" in clause.keywords or {"if", "not"} <= clause.keywords
        earlier = [value for value in values if line.clause_of(value) < clause.words[0].clause]
        if is_fallback and earlier:  # In "thai, otherwise something cheap", that is no wish yet.
            slots = {value.options[0].slot for value in earlier}
            later = (v for c in clauses[place : place + 2] for v in c.values)
            _doubt([value for value in later if value.options[0].slot not in slots], UNSURE)
        if "if" in clause.keywords:  # Its "not" is no answer to the system.
            for mention in clause.mentions:
                mention.keyword = "" if mention.keyword in _NEGATIONS else mention.keyword
