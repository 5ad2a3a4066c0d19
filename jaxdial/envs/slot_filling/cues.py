"""What a clause does, judged by its small words: it asks, answers, waives or takes leave."""

from jaxdial.chat.keywords import POLITE, words
from jaxdial.envs.slot_filling import bounds
from jaxdial.envs.slot_filling.mentions import Line, Mention
from jaxdial.envs.slot_filling.scope import Clause

_ASKING = words("can could may please pls need want like give tell send provide know")
_OFFERING = words("available there choose options choices")
LISTING = words("and or the their its also as well a an some type types kind of 和")
_CLOSING = POLITE | words(
    """a again all am and anyway anyways be day do enough everything for got have i im information
    is it ive know later me much need now really so sorry soon that thats the this to today very
    was we will you your"""
)


def answer_in(clause: Clause) -> str:
    """One of "yes", "ok", "no" and "", or "?" for the likes of "I can't live without it"."""
    negations = [mention for mention in clause.mentions if mention.keyword in ("no", "not")]
    if "if" in clause.keywords:
        return "?"
    if [mention.keyword for mention in negations] == ["no"]:
        return "no"
    if negations:
        return "?" if len(negations) > 1 or clause.strange else "no"
    is_ok = "ok" in clause.keywords and not any(m.slots or m.options for m in clause.mentions)
    answer = "yes" if "yes" in clause.keywords else "ok" * is_ok
    is_qualified = clause.strange or clause.keywords & {"other", "is it", *bounds.KEYWORDS}
    return "?" if answer and is_qualified and not clause.values else answer


def is_asking(clause: Clause) -> bool:
    """Whether it has the form of a question or a wish, or just names columns."""
    is_bare = all(mention.slots for mention in clause.mentions) and not clause.strange
    is_question = clause.words[0].is_asked or "what" in clause.keywords
    return is_question or is_bare or not _ASKING.isdisjoint(clause.text)


def is_sought(line: Line, clause: Clause, column: Mention) -> bool:
    """As in "what type of food is that", "their area" and "the price of a thai place"."""
    before = [token.word for token in line.words[max(column.start - 4, 0) : column.start]]
    leads = [word for word in before if word not in LISTING - {"their", "its"} | {"is", "are"}]
    if leads[-1:] and leads[-1] in ("what", "whats", "which", "their", "its", "know", "me"):
        return leads[-1] in clause.text
    is_of = before[-1:] in (["the"], ["with"]) and line.word(column.end) == "of"
    is_served = line.word(column.end) in ("they", "served", "it")
    return is_of or is_served or line.word(column.start) == "how"


def is_offering(clause: Clause) -> bool:
    """Whether it asks what there is, as in "what areas are there?"."""
    text = " ".join(clause.text)
    return "you have" in text or not _OFFERING.isdisjoint(clause.text)


def is_acknowledged(line: Line, clause: Clause, column: Mention) -> bool:
    """As in "got the address", "thanks for the number" and "not the address"."""
    text = " ".join(token.word for token in line.words[: column.start][-4:])
    has_it = any(cue in f" {text} " for cue in (" got ", " i have ", " already "))
    thanks = "thanks" in clause.keywords and " for " in f" {text} "
    is_request = clause.words[0].is_asked or not _ASKING.isdisjoint(clause.text)
    is_complaint = not column.trust  # as in "you never told me the address"
    is_refused = column.is_negated and "have" not in clause.text and column.start > 0
    is_refused &= line.word(column.end) not in ("no", "not")
    return is_refused or ((has_it or thanks) and not is_request and not is_complaint)


def is_indifferent(line: Line, clause: Clause) -> bool:
    """Whether it waives whatever was asked, unlike "did you find anything?"."""
    if clause.values or any(m.slots and m.keyword != "any" for m in clause.mentions):
        return False
    if "indifferent" in clause.keywords:
        return True
    first = next(word for word in [*clause.text, ""] if word not in POLITE | {"oh", "ok", "no"})
    leads = any(m.keyword == "any" and line.word(m.start) == first for m in clause.mentions)
    is_wish = not clause.words[0].is_asked and not clause.strange
    is_free = not clause.keywords & {"if", "not", "is it", "what"}
    return "any" in clause.keywords and is_free and (leads or is_wish)


def is_restarting(clause: Clause) -> bool:
    """Unlike "no need to start over" and "can I reset my password there?"."""
    is_plain = not clause.strange and not clause.keywords & {"not", "indifferent", "if"}
    return is_plain and "restart" in clause.keywords


def is_leaving(line: Line, clause: Clause) -> bool:
    if clause.keywords & {"not", "if", "below"}:  # as in "before I say goodbye"
        return False
    if "done" not in clause.keywords or "bye" in clause.keywords:
        return "bye" in clause.keywords
    done = next(mention for mention in clause.mentions if mention.keyword == "done")
    is_noun = line.word(done.start - 1) in ("a", "an", "the")
    return is_closing(line, clause) and not is_noun and line.word(done.end) != "to"


def is_closing(line: Line, clause: Clause) -> bool:
    """Whether it has only keywords, and words that go with taking leave."""
    known = [t for m in clause.mentions if not m.slots for t in line.words[m.start : m.end]]
    return all(not t.is_asked and (t.word in _CLOSING or t in known) for t in clause.words)
