"""A negotiation corpus: its `Records` as a reader gives them, and as arrays on the device."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxdial.core import Array, Key
from jaxdial.text.trainer import Bucket, arrange
from jaxdial.text.vocabulary import Vocabulary

ITEMS = ("book", "hat", "ball")
MOST = 4  # items of one kind
WORTH = 10  # of the whole pool, to either player
MARKS = ("<eos>", "<selection>", "<unk>")  # in the places of END, START and UNKNOWN
SELECTION = 1  # a whole turn, which ends the talk
UNSETTLED, DEAL, NO_DEAL = range(3)  # how a recorded dialogue came out
SPLITS = ("train", "validation", "test", "selfplay")
_LEAST_COUNT = 21  # of a word that is kept, as in the original
_LONGEST = 144  # tokens of a training dialogue; about 2% of the human ones are cut

Triple = tuple[int, ...]
Scenario = tuple[Triple, Triple, Triple]  # the pool, our values and the partner's

POOLS = [c for c in itertools.product(range(1, MOST + 1), repeat=3) if 5 <= sum(c) <= 7]


def goals_for(counts: Triple) -> list[Triple]:
    """The values under which a pool is worth `WORTH`."""
    values = np.indices((WORTH + 1,) * 3).reshape(3, -1).T
    return list(map(tuple, values[values @ counts == WORTH].tolist()))


def can_meet(values: Array | np.ndarray, others: Array | np.ndarray) -> Array | np.ndarray:
    """Whether goals [..., 3] make a scenario: each item has a taker, and some item has two."""
    return (values + others > 0).all(-1) & (values * others > 0).any(-1)


@dataclasses.dataclass(frozen=True)
class View:
    """A dialogue as one of its players saw it."""

    scenario: Scenario
    opens: bool  # whether this player spoke first
    words: Sequence[str]  # each utterance ends in <eos>, and the last turn is <selection>
    outcome: int
    share: Triple = (0, 0, 0)  # this player's, in a deal


@dataclasses.dataclass(frozen=True)
class Records:
    """A corpus as it is read."""

    views: dict[str, list[View]]  # of "train", "validation" and "test"
    selfplay: list[Scenario]  # further scenarios, with no dialogues


class DialogueBatch(struct.PyTreeNode):
    """Dialogues as arrays, each as one of its players saw it."""

    words: Array  # [N, T]
    length: Array  # [N]
    opens: Array  # [N]
    counts: Array  # [N, 3]
    values: Array  # [N, 3]
    outcome: Array  # [N]
    share: Array  # [N, 3]

    @classmethod
    def of(cls, views: Sequence[View], vocabulary: Vocabulary) -> Self:
        columns = [
            (len(view.words), view.opens, *view.scenario[:2], view.outcome, view.share)
            for view in views
        ]
        words = vocabulary.numbered([view.words for view in views])[:, :-1]
        length, opens, *rest = (np.array(each, np.int32) for each in zip(*columns, strict=True))
        return cls(*jax.device_put((words, length, opens.astype(bool), *rest)))

    def __getitem__(self, rows: Array | np.ndarray | slice) -> Self:
        return jax.tree.map(lambda column: column[rows], self)

    def cut(self, width: int) -> Self:
        """The first `width` tokens. A longer dialogue loses its outcome along with its end."""
        return self.replace(
            words=self.words[:, :width],
            length=self.length.clip(max=width),
            outcome=self.outcome * (self.length <= width),
        )

    @property
    def mask(self) -> Array:
        """[N, T], false for padding."""
        return np.arange(self.words.shape[1]) < self.length[:, None]  # type: ignore[return-value]

    @property
    def is_own(self) -> Array:
        """[N, T], whether the player said each token."""
        ends = self.words == 0
        return ((ends.cumsum(1) - ends) % 2 == 0) == self.opens[:, None]


class NegotiationCorpus(struct.PyTreeNode):
    """Dialogues to learn from, and scenarios to play."""

    vocabulary: Vocabulary = struct.field(pytree_node=False)
    buckets: tuple[Bucket, ...] = struct.field(pytree_node=False)  # of `train`
    train: DialogueBatch
    held_out: DialogueBatch  # validation, then test
    is_test: Array  # [held out]
    scenarios: Array  # [S, 3, 3], split by split: the pool, our values and the partner's
    numbers: Array  # [S], equal for a scenario and its mirror image
    spans: Array  # [splits, 2], the first scenario of each and how many it has

    @classmethod
    def of(cls, records: Records) -> Self:
        train, validation, test = (records.views[split] for split in SPLITS[:3])
        counts = collections.Counter(itertools.chain.from_iterable(view.words for view in train))
        words = [
            word for word, n in counts.most_common() if n >= _LEAST_COUNT and word not in MARKS
        ]
        vocabulary = Vocabulary((*MARKS, *words), "tokens", lowercase=True)
        lengths = np.array([(1, min(len(view.words), _LONGEST)) for view in train])
        order, arranged = arrange(lengths, most=3)

        # A few dialogues were recorded from one side only.
        both_ways = [
            list(dict.fromkeys(each for view in views for each in _both_ways(view.scenario)))
            for views in (train, validation, test)
        ]
        splits = [*both_ways, records.selfplay]
        scenarios = [scenario for split in splits for scenario in split]
        numbers: dict[Scenario, int] = {}
        sizes = np.array([len(split) for split in splits])
        return cls(
            vocabulary,
            arranged,
            DialogueBatch.of([train[row] for row in order], vocabulary).cut(_LONGEST),
            DialogueBatch.of(validation + test, vocabulary),
            jnp.asarray(np.arange(len(validation + test)) >= len(validation)),
            jnp.asarray(np.array(scenarios, np.int32)),
            jnp.int32([numbers.setdefault(min(_both_ways(s)), len(numbers)) for s in scenarios]),
            jnp.int32(np.stack([sizes.cumsum() - sizes, sizes], 1)),
        )

    def renamed(self, key: Key, batch: DialogueBatch) -> DialogueBatch:
        """Each dialogue with the kinds of item in a random order."""
        orders = np.array(list(itertools.permutations(range(3))))
        words = renaming(self.vocabulary, orders)
        drawn = jax.random.randint(key, batch.length.shape, 0, len(orders))
        moved = functools.partial(jnp.take_along_axis, indices=jnp.asarray(orders)[drawn], axis=1)
        return batch.replace(
            words=jnp.asarray(words)[drawn[:, None], batch.words],
            counts=moved(batch.counts),
            values=moved(batch.values),
            share=moved(batch.share),
        )


def renaming(vocabulary: Vocabulary, orders: np.ndarray) -> np.ndarray:
    """[K, V], what each word becomes when the kinds of item are put in one of `orders` [K, 3]."""
    words = np.tile(np.arange(len(vocabulary)), (len(orders), 1))
    for plural in ("", "s"):
        names = np.array([vocabulary.tokens.index(item + plural) for item in ITEMS])
        words[:, names] = names[orders.argsort()]
    return words


def _both_ways(scenario: Scenario) -> list[Scenario]:
    counts, ours, theirs = scenario
    return [scenario, (counts, theirs, ours)]
