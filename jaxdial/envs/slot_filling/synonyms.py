"""What people call a domain's columns and values."""

import dataclasses
import functools
import re
from collections.abc import Iterator, Sequence

from jaxdial.chat.keywords import KEYWORDS, ORDINARY
from jaxdial.chat.lexicon import Lexicon, Meaning, Span, Token, key_of, tokens
from jaxdial.chat.polarity import answers
from jaxdial.envs.slot_filling.ontology import FIRST_VALUE, Ontology

PART_CERTAINTY = 0.75  # of "i5" for "intel core i5"
_LONGEST_PART = 3  # words

# Column names that are run together or cut short, as PyDial's are.
_LABELS = {
    "addr": "address", "allowedforkids": "kids allowed", "batteryrating": "battery rating",
    "driverange": "drive size", "goodformeal": "meal", "graphadaptor": "graphics adaptor",
    "isforbusinesscomputing": "business features", "near": "nearby district",
    "pricerange": "price range", "processorclass": "processor class", "signature": "signature dish",
    "sysmemory": "memory", "weightrange": "weight range",
}  # fmt: skip
# A column that bears one of a group's names answers to the others too.
_LIKE_COLUMNS = (
    "address, street, where is, wheres, where it is, where are they, where they are, location, "
    "directions, how to get there, "
    "how do i get there, 地址, 在哪",
    "area, part of town, location, district, neighbourhood, region, anywhere, where is, 区域, 地区",
    "phone, phone number, telephone, telephone number, tel, call, contact, number, 电话",
    "postcode, postal code, zip, zip code, 邮编",
    "food, cuisine, kind of restaurant, type of restaurant, restaurant type, 菜系",
    "price range, price, pricing, cost, priced, how much, how expensive, 价格, 价位, 多少钱",
    "hours, opening hours, opening times, open, close, 营业时间",
    "name, called, named, 名字, 名称",
    "kids allowed, children, child, kid friendly, child friendly",
    "memory, ram",
    "platform, operating system, os",
    "terrace, outdoor seating, outside, outdoors, patio",
    "internet, wifi",
)
_LIKE_VALUES = (
    "cheap, inexpensive, budget, affordable, low cost, low price, low priced, not expensive, "
    "not too expensive",
    "moderate, mid priced, mid price, mid range, medium priced, medium price, "
    "reasonably priced, reasonable, fairly priced, fair price",
    "expensive, pricey, upscale, upmarket, fancy, high end, high class, high priced, fine dining",
    "centre, center, central, downtown",
    *(f"{side}, {side}side" for side in ("north", "south", "east", "west")),
    "harbour, harbor",
    "vegetarian, veggie",
)
# The words in the name of a column that holds one end of a journey.
_ENDS = {
    "from": ("from", "departure", "depart", "departs", "origin", "source", "start", "出", "起"),
    "to": ("to", "destination", "dest", "arrival", "arrive", "arrives", "end", "到", "目", "终"),
}


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """All that the word matcher knows about a domain."""

    ontology: Ontology
    lexicon: Lexicon
    scales: dict[str, dict[str, Span]]  # of each slot whose values are amounts
    ends: dict[str, str]  # "from" or "to" for each such slot, if there are slots of both kinds


def label(slot: str) -> str:
    """A column's name as it reads in a sentence."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])|_", " ", slot).strip()
    spaced = re.sub(r"^(has|is) |\?$", "", spaced, flags=re.IGNORECASE)
    return _LABELS.get(slot.lower(), spaced.lower() if spaced.istitle() else spaced) or slot


def values_of(ontology: Ontology, slot: str) -> tuple[str, ...]:
    return ontology.values[ontology.slots.index(slot)][FIRST_VALUE:]


@functools.lru_cache(maxsize=4)  # Many agents may talk about one large table.
def vocabulary(ontology: Ontology) -> Vocabulary:
    # Facts come first, so that "where is it" asks for the address if there is one.
    columns = [entry for slot in reversed(ontology.slots) for entry in _column_phrases(slot)]
    taken = {key_of(words) for words, _ in columns} | {key_of(tokens(ontology.entity))}
    taken |= {key_of(tokens(text)) for texts in KEYWORDS.values() for text in texts}
    values = (e for slot in ontology.constraints for e in _value_phrases(ontology, slot, taken))
    scales = {slot: _scale(values_of(ontology, slot)) for slot in ontology.constraints}
    ranges = (
        (span, Meaning("", slot, value))
        for slot, scale in scales.items()
        for value, span in scale.items()
        if span.low != span.high
    )
    ends = {
        slot: end
        for slot in ontology.constraints
        for end, names in _ENDS.items()
        if not scales[slot] and any(token.word in names for token in tokens(label(slot)))
    }
    return Vocabulary(
        ontology,
        Lexicon([*columns, *values, *_name_phrases(ontology)], ranges),
        {slot: scale for slot, scale in scales.items() if scale},
        ends if len(set(ends.values())) == len(_ENDS) else {},
    )


def _scale(values: Sequence[str]) -> dict[str, Span]:
    """What each value stands for, if most are amounts and those share their unit."""
    spans = {value: span for value in values if (span := _span(value))}
    units = {
        frozenset(t.key for t in tokens(value) if t.number is None) - {"to"} for value in spans
    }
    units = {frozenset(word.removesuffix("s") for word in unit) for unit in units}
    return spans if 2 * len(spans) > len(values) and len(units) == 1 and not answers(values) else {}


def _span(value: str) -> Span | None:
    """Of a value such as "4", "6 gb", "$50 to $89.99" or "05:00 to 09:30"."""
    found = tokens(value)
    ends = [token.number for token in found if token.number is not None]
    if len(ends) != 1 + (" to " in value):
        return None
    return Span(ends[0], ends[-1], any(token.is_time for token in found))


Entries = Iterator[tuple[Sequence[Token], Meaning]]


def _column_phrases(slot: str) -> Entries:
    own = tokens(label(slot))
    yield from ((words, Meaning(slot=slot)) for words in (tokens(slot), own))
    for words in (*_alike(own, _LIKE_COLUMNS), *_parts(own)):
        yield words, Meaning(slot=slot, certainty=PART_CERTAINTY)


def _value_phrases(ontology: Ontology, slot: str, taken: set[str]) -> Entries:
    values = values_of(ontology, slot)
    polar = answers(values).values()  # These are said by naming the slot.
    phrases = {value: tokens(value) for value in values if value not in polar}
    own = set(map(key_of, phrases.values()))
    for value, words in phrases.items():
        alike = [other for other in _alike(words, _LIKE_VALUES) if key_of(other) not in own]
        yield from ((each, Meaning("", slot, value)) for each in (words, *alike))
        for part in () if " to " in value and _span(value) else _parts(words):
            if key_of(part) not in taken:
                yield part, Meaning("", slot, value, PART_CERTAINTY)


def _name_phrases(ontology: Ontology) -> Entries:
    for name in values_of(ontology, ontology.name):
        words = tokens(name)
        yield words, Meaning("", ontology.name, name)
        plain = tokens(name.partition(" (")[0]) if " (" in name else words  # of a repeated name
        short = [token for token in plain if token.word not in ("the", ontology.entity)]
        if short != words:
            yield short, Meaning("", ontology.name, name, 0.95)


_GROUPS = {
    group: {key_of(words): words for words in map(tokens, group.split(","))}
    for group in (*_LIKE_COLUMNS, *_LIKE_VALUES)
}


def _alike(words: Sequence[Token], groups: Sequence[str]) -> list[list[Token]]:
    key = key_of(words)
    return [each for group in groups if key in _GROUPS[group] for each in _GROUPS[group].values()]


def _parts(words: Sequence[Token]) -> Iterator[Sequence[Token]]:
    """The shorter runs of words that could stand for all of them."""
    for size in range(1, min(len(words), _LONGEST_PART + 1)):
        for start in range(len(words) - size + 1):
            part = words[start : start + size]
            is_slight = size == 1 and len(part[0].word) < 3 and not part[0].key[-1].isdecimal()
            if not is_slight and not {part[0].word, part[-1].word} & ORDINARY:
                yield part
