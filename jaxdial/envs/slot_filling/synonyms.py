"""What people call a domain's columns and values."""

import re
from collections.abc import Iterator, Sequence

from jaxdial.chat.lexicon import KEYWORDS, ORDINARY, Lexicon, Meaning, Token, key_of, tokens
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
    "address, street, where is, wheres, where it is, located, directions, 地址, 在哪",
    "area, part of town, location, district, neighbourhood, region, anywhere, where is, 区域, 地区",
    "phone, phone number, telephone, telephone number, tel, call, contact, their number, "
    "its number, the number, 电话",
    "postcode, postal code, zip, zip code, 邮编",
    "food, cuisine, 菜系",
    "price range, price, cost, priced, how much, how expensive, 价格, 价位, 多少钱",
    "hours, opening hours, opening times, open, close, 营业时间",
    "name, called, named, 名字, 名称",
    "kids allowed, children, child, kid friendly, child friendly",
    "memory, ram",
    "platform, operating system, os",
    "terrace, outdoor seating, outside, outdoors, patio",
    "internet, wifi",
)
_LIKE_VALUES = (
    "cheap, inexpensive, budget, affordable, low cost, low price, not expensive, not too expensive",
    "moderate, mid priced, mid range, medium priced, reasonably priced, reasonable",
    "expensive, pricey, upscale, upmarket, fancy, high end",
    "centre, center, central, downtown",
    "harbour, harbor",
    "vegetarian, veggie",
)
_NO = frozenset(("no", "n", "false", "non", "nein", "否", "无", "没有"))
_YES = frozenset(("yes", "y", "true", "oui", "ja", "si", "是", "有"))


def label(slot: str) -> str:
    """A column's name as it reads in a sentence."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])|_", " ", slot).strip()
    spaced = re.sub(r"^(has|is) |\?$", "", spaced, flags=re.IGNORECASE)
    return _LABELS.get(slot.lower(), spaced.lower() if spaced.istitle() else spaced) or slot


def values_of(ontology: Ontology, slot: str) -> tuple[str, ...]:
    return ontology.values[ontology.slots.index(slot)][FIRST_VALUE:]


def answer(word: str) -> bool | None:
    """Whether a value means yes, if it means yes or no."""
    key = key_of(tokens(word))
    return key in _YES if key in _YES | _NO else None


def answers(values: Sequence[str]) -> dict[bool | None, str]:
    """The values that stand for no and for yes, if a slot is about that."""
    if len(values) > 4:
        return {}
    if set(values) == {"0", "1"}:
        return {False: "0", True: "1"}
    found = {answer(value): value for value in values if answer(value) is not None}
    return found if len(found) == min(len(values), 2) else {}


def lexicon(ontology: Ontology) -> Lexicon:
    # Facts come first, so that "where is it" asks for the address if there is one.
    columns = [entry for slot in reversed(ontology.slots) for entry in _column_phrases(slot)]
    taken = {key_of(words) for words, _ in columns} | {key_of(tokens(ontology.entity))}
    taken |= {key_of(tokens(text)) for texts in KEYWORDS.values() for text in texts}
    values = (e for slot in ontology.constraints for e in _value_phrases(ontology, slot, taken))
    ranges = (
        (*ends, Meaning("", slot, value))
        for slot in ontology.constraints
        for value in values_of(ontology, slot)
        if (ends := _range(value))
    )
    return Lexicon([*columns, *values, *_name_phrases(ontology)], ranges)


def _range(value: str) -> tuple[float, float] | None:
    """The ends of a value such as "$50 to $89.99"."""
    numbers = [token.number for token in tokens(value)] if " to " in value else []
    ends = [number for number in numbers if number is not None]
    return (ends[0], ends[1]) if len(ends) == 2 else None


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
        for part in () if _range(value) else _parts(words):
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
