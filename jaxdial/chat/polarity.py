"""The values of a table that mean no and yes, for the tracker and for chat alike."""

from collections.abc import Sequence

# The simulator's noise knows just these, since a run folder records a digest of what they give.
SIMULATED = (("0", "1"), ("no", "yes"), ("n", "y"), ("false", "true"))
PAIRS = (
    *SIMULATED, ("non", "oui"), ("nein", "ja"), ("no", "si"), ("no", "sí"), ("否", "是"),
    ("无", "有"), ("没有", "有"),
)  # fmt: skip
_MEANINGS = {word: bool(place) for pair in PAIRS for place, word in enumerate(pair)}
_MOST_VALUES = 4  # as in no, yes, free and paid


def answer(word: str) -> bool | None:
    """Whether a value means yes, if it means yes or no."""
    return _MEANINGS.get(word.strip().casefold())


def answers(values: Sequence[str]) -> dict[bool | None, str]:
    """The values that stand for no and for yes, if a slot is about that."""
    if len(values) > _MOST_VALUES:
        return {}
    is_binary = set(values) == {"0", "1"}  # Otherwise those are counts.
    meant = (value for value in values if is_binary or not value.isdecimal())
    found = {answer(value): value for value in meant if answer(value) is not None}
    return found if len(found) == min(len(values), 2) else {}
