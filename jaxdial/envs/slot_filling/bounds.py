"""Bounds and intervals, as in "4 stars or more" and "45-70": the values that lie within them."""

import math
from collections.abc import Iterator

from jaxdial.chat.lexicon import Meaning, Span
from jaxdial.envs.slot_filling import mentions, synonyms
from jaxdial.envs.slot_filling.mentions import Line, Mention
from jaxdial.envs.slot_filling.synonyms import Vocabulary

KEYWORDS = ("above", "below", "at least", "at most")
_LINKS = ("to", "到", "至")
_REACH = 2  # words between a number and its keyword, as in "4 star hotel or better"
_PARTLY = 0.75  # the certainty of a range that reaches beyond the bound


def read(vocabulary: Vocabulary, line: Line, asked: str | None) -> tuple[list[str], str]:
    """Turns each bound into one mention of the values within it.

    Returns the slots to ask about, since too many of their values are within a bound, or none;
    and a remark, if a bound is on something that cannot be searched by.
    """
    unsettled, remark = [], ""
    earlier: dict[str, tuple[Mention, Span]] = {}
    for bound, span in list(_bounds(line)):
        inside = [m for m in line.mentions if m.start < bound.end and bound.start < m.end]
        stated = [option.slot for mention in inside for option in mention.options]
        if not set(stated) <= vocabulary.scales.keys():
            continue  # The number belongs to a name or the like.
        labels = [m for m in inside if m.slots] + mentions.labels_of(line, bound, _REACH)
        scales = {
            slot: scale
            for slot, scale in vocabulary.scales.items()
            if any(own.is_time == span.is_time for own in scale.values())
        }
        named = [(slot, label) for label in labels for slot in label.slots if slot in scales]
        slots = [slot for slot, _ in named[:1]] or list(dict.fromkeys(stated))
        if not slots and not any(label.start >= bound.start for label in labels):
            slots = [asked] if asked in scales else [s for s in scales if _spans(scales[s], span)]
            # In "at least 3 nights", the number counts something else.
            is_count = asked not in scales and not mentions.is_lone_number(line, bound)
            bound.trust = 0 if is_count and line.words[bound.end - 1].number is not None else 1
        for _, label in named[:1]:
            label.slots = ()
        if len(slots) == 1:
            [slot], both = slots, span
            if slot in earlier and bound.trust:  # as in "over 2 stars but under 5"
                first, (low, high, _) = earlier[slot]
                first.options = ()
                both = span._replace(low=max(low, span.low), high=min(high, span.high))
            earlier[slot] = bound, both
            bound.options = _within(slot, vocabulary.scales[slot], both)
        if not bound.options and bound.trust:
            unsettled += slots[:1]
        if len(slots) != 1:
            what = synonyms.label(labels[0].slots[0]) if labels and not named else "that limit"
            remark = f"I cannot search by {what}."
        # A column that cannot be searched by is at least told.
        kept = [m for m in line.mentions if m not in inside or (m.slots and not slots)]
        line.mentions = sorted([*kept, bound], key=lambda mention: mention.start)
    return unsettled, remark


def _bounds(line: Line) -> Iterator[tuple[Mention, Span]]:
    words, done = line.words, 0
    keywords = [mention for mention in line.mentions if mention.keyword in KEYWORDS]
    numbers = [(place, t.number) for place, t in enumerate(words) if t.number is not None]
    for index, (place, number) in enumerate(numbers):
        if place < done:
            continue
        token, (last, other) = words[place], numbers[min(index + 1, len(numbers) - 1)]
        near = [m for m in keywords if m.start >= done]
        before = [m for m in near if 0 <= place - m.end <= 1 and _is_clear(line, m.end, place)]
        after = [
            m
            for m in near
            if 0 < m.start - place <= _REACH + 1
            and m.keyword.startswith("at")
            and (last == place or not 0 <= last - m.end <= 1)  # It has no number of its own.
            and line.word(m.start) not in ("by", "within", "until")
        ]
        if last > place and _is_interval(line, place, last) and other > number:
            done = last + 1
            yield Mention(place, done), Span(number, other, token.is_time)
        elif keyword := next(iter(before or after), None):
            done, is_strict = max(place + 1, keyword.end), not keyword.keyword.startswith("at")
            far = math.inf if keyword.keyword in ("above", "at least") else -math.inf
            low, high = sorted((math.nextafter(number, far) if is_strict else number, far))
            yield Mention(min(place, keyword.start), done), Span(low, high, token.is_time)


def _is_clear(line: Line, start: int, end: int) -> bool:
    """Whether no value or comma lies between a keyword and a number."""
    is_joined = line.words[start - 1].clause == line.words[end].clause
    return is_joined and not any(
        m.options and start <= m.start and m.end <= end for m in line.mentions
    )


def _is_interval(line: Line, first: int, last: int) -> bool:
    between = line.words[first + 1 : last + 1]
    if len(between) > _REACH + 2 or between[-1].clause != line.words[first].clause:
        return False
    is_opened = "between" in (line.word(first - 1), line.word(first - 2))
    links = (*_LINKS, "and") if is_opened else _LINKS
    return any(token.follows_dash or token.word in links for token in between)


def _spans(scale: dict[str, Span], bound: Span) -> bool:
    """Whether a bound's own numbers are of the size of a slot's."""
    low, high = min(span.low for span in scale.values()), max(span.high for span in scale.values())
    return any(low <= end <= high for end in bound[:2])


def _within(slot: str, scale: dict[str, Span], bound: Span) -> mentions.Options:
    """The values wholly within a bound, which share the certainty; or else the one most so."""

    def overlap(span: Span) -> float:
        return min(span.high, bound.high) - max(span.low, bound.low)

    ordered = sorted(scale, key=scale.__getitem__, reverse=math.isinf(bound.low))
    values = [v for v in ordered if bound.low <= scale[v].low and scale[v].high <= bound.high]
    if len(values) > mentions.MOST_OPTIONS:
        return ()
    if values:
        return tuple(Meaning("", slot, value, 1 / len(values)) for value in values)
    best = max(ordered, key=lambda value: overlap(scale[value]))
    return (Meaning("", slot, best, _PARTLY),) if overlap(scale[best]) >= 0 else ()
