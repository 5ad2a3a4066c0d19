"""A negotiation in words."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from jaxdial.core import Array
from jaxdial.data.bargains import ITEMS, MARKS, SELECTION
from jaxdial.data.vocabulary import Vocabulary
from jaxdial.envs.negotiation import rules
from jaxdial.errors import UsageError

SIDES = ("system", "partner")
_NUMBERS = {"no": 0, "zero": 0, "a": 1, "one": 1, "two": 2, "both": 2, "three": 3, "four": 4}
_FILLERS = {"i", "ll", "will", "take", "get", "the", "and", "all", "of"}


def encode(vocabulary: Vocabulary, line: str, width: int) -> np.ndarray:
    """[width]. A word that the vocabulary lacks becomes <unk>."""
    row = (
        np.array([SELECTION]) if line.strip() == MARKS[SELECTION] else vocabulary.encode([line])[0]
    )
    if len(row) > width:
        raise UsageError(f"an utterance has at most {width - 1} words, not {len(row) - 1:,}")
    return np.pad(row.astype(np.int32), (0, width - len(row)))


def pool(counts: Array, values: Array) -> str:
    return ", ".join(
        f"{_items(kind, count)} worth {value}{' each' * (count > 1)}"
        for kind, (count, value) in enumerate(zip(counts.tolist(), values.tolist(), strict=True))
    )


def ending(names: Sequence[str], table: rules.Table, shares: Array) -> Iterator[str]:
    """What each side chose, and what came of it."""
    agreed, points = rules.scores(table.counts, table.values, shares)
    for name, share, earned in zip(names, shares.tolist(), points.tolist(), strict=True):
        taken = ", ".join(_items(kind, count) for kind, count in enumerate(share) if count)
        choice = "no deal" if min(share) < 0 else taken or "nothing"
        yield f"{name} chose {choice}" + (f": {earned} points" if agreed else "")


def _items(kind: int, count: int) -> str:
    return f"{count} {ITEMS[kind]}{'s' * (count > 1)}"


def share(line: str, counts: Sequence[int]) -> list[int]:
    """A typed choice: `1 book and the hats`, three numbers, `everything`, `nothing`, `no deal`."""
    words = re.findall(r"-?\d+|[^\W\d]+", line.lower())
    whole = {"no deal": rules.WALK_AWAY.tolist(), "nothing": [0, 0, 0], "everything": list(counts)}
    if " ".join(words) in whole:
        return whole[" ".join(words)]
    if len(words) == len(ITEMS) and all(word.isdecimal() for word in words):
        words = [each for pair in zip(words, ITEMS, strict=True) for each in pair]
    taken: dict[int, int] = {}
    number = None
    for word in (word for word in words if word not in _FILLERS):
        if word.isdecimal() or word in _NUMBERS:
            if number is not None:
                break
            number = int(word[:9]) if word.isdecimal() else _NUMBERS[word]
        elif (item := word.removesuffix("s")) in ITEMS and ITEMS.index(item) not in taken:
            kind = ITEMS.index(item)
            every = counts[kind] if word != item else 1
            taken[kind], number = every if number is None else number, None
            if taken[kind] > counts[kind]:
                raise UsageError(f"the pool has only {_items(kind, counts[kind])}")
        else:
            break
    else:
        if taken and number is None:
            return [taken.get(kind, 0) for kind in range(len(ITEMS))]
    raise UsageError(f"{line[:40]!r} is not a share; type one such as '1 book and the hats'")
