"""A negotiation in words."""

from collections.abc import Iterator, Sequence

import numpy as np

from jaxdial.core import Array
from jaxdial.data.bargains import ITEMS, MARKS, SELECTION
from jaxdial.data.vocabulary import Vocabulary
from jaxdial.envs.negotiation import rules
from jaxdial.errors import UsageError

SIDES = ("system", "partner")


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
