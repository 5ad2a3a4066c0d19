"""A negotiation corpus on the device: dialogues to learn from, and scenarios to play."""

import itertools
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxdial.core import Array, Key
from jaxdial.data import bargains
from jaxdial.data.bargains import Records, Views
from jaxdial.data.buckets import Bucket, arrange
from jaxdial.data.vocabulary import Vocabulary

SPLITS = ("train", "validation", "test", "selfplay")
_LEAST_COUNT = 21  # of a word that is kept, as in the original
_LONGEST = 144  # tokens of a training dialogue; about 2% of the human ones are cut


class NegotiationCorpus(struct.PyTreeNode):
    vocabulary: Vocabulary = struct.field(pytree_node=False)
    buckets: tuple[Bucket, ...] = struct.field(pytree_node=False)  # of `train`
    train: Views
    held_out: Views  # validation, then test
    is_test: Array  # [held out]
    scenarios: Array  # [S, 3, 3], split by split: the pool, our values and the partner's
    numbers: Array  # [S], equal for a scenario and its mirror image
    spans: Array  # [splits, 2], the first scenario of each and how many it has

    @classmethod
    def of(cls, records: Records) -> Self:
        train, validation, test = (records.views[split] for split in SPLITS[:3])
        vocabulary = bargains.vocabulary_of(train, _LEAST_COUNT)
        lengths = np.array([(1, min(len(view.words), _LONGEST)) for view in train])
        order, arranged = arrange(lengths, most=3)

        # A few dialogues were recorded from one side only.
        both_ways = [
            list(dict.fromkeys(each for view in views for each in _both_ways(view.scenario)))
            for views in (train, validation, test)
        ]
        splits = [*both_ways, records.selfplay]
        scenarios = [scenario for split in splits for scenario in split]
        numbers: dict[bargains.Scenario, int] = {}
        sizes = np.array([len(split) for split in splits])
        return cls(
            vocabulary,
            arranged,
            Views.of([train[row] for row in order], vocabulary).cut(_LONGEST),
            Views.of(validation + test, vocabulary),
            jnp.asarray(np.arange(len(validation + test)) >= len(validation)),
            jnp.asarray(np.array(scenarios, np.int32)),
            jnp.int32([numbers.setdefault(min(_both_ways(s)), len(numbers)) for s in scenarios]),
            jnp.int32(np.stack([sizes.cumsum() - sizes, sizes], 1)),
        )

    def renamed(self, key: Key, views: Views) -> Views:
        """Each dialogue with the kinds of item in a random order."""
        orders = np.array(list(itertools.permutations(range(3))))
        words, known = (
            np.tile(np.arange(len(self.vocabulary)), (len(orders), 1)),
            self.vocabulary.tokens,
        )
        for plural in ("", "s"):
            names = np.array([known.index(item + plural) for item in bargains.ITEMS])
            words[:, names] = names[orders.argsort()]
        drawn = jax.random.randint(key, views.length.shape, 0, len(orders))
        order = jnp.asarray(orders)[drawn]
        moved = {
            n: jnp.take_along_axis(getattr(views, n), order, 1)
            for n in ("counts", "values", "share")
        }
        return views.replace(words=jnp.asarray(words)[drawn[:, None], views.words], **moved)


def _both_ways(scenario: bargains.Scenario) -> list[bargains.Scenario]:
    counts, ours, theirs = scenario
    return [scenario, (counts, theirs, ours)]
