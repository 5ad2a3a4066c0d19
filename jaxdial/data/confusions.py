"""What each word can be misheard as: the six that are spelt most like it."""

from collections.abc import Sequence

import jax
import numpy as np
from flax import struct
from rapidfuzz import distance, process

from jaxdial.core import Array
from jaxdial.data.ontology import DONT_CARE, Ontology

USER_ACTS = (
    "null", "hello", "thankyou", "ack", "bye", "reqmore", "deny", "repeat",
    "request", "inform", "confirm", "affirm", "negate", "reqalts",
)  # fmt: skip
# The words of a table are the acts, then the slots, then the codes of each slot in turn.
FIRST_SLOT_WORD, FIRST_VALUE_WORD = len(USER_ACTS), len(USER_ACTS) + 32

NEIGHBOURS = 6
_WEIGHT_OFFSET = 0.15
_KEPT = 32  # nearest words, so that those tied for the last places can take turns
_BLOCK = 512  # A longer list is searched in alphabetical blocks, to keep the cost linear.


class Confusions(struct.PyTreeNode):
    """A word's neighbours are its `certain` nearest, and then any of the `tied` that follow."""

    nearest: Array  # [words, 32], as acts, slots or codes
    cumulative: Array  # [words, 5], the chance of each neighbour or a nearer one
    certain: Array  # [words]
    tied: Array  # [words]


def tabulate(ontology: Ontology, seed: int = 0) -> Confusions:
    """`seed` orders the words that are equally near."""
    # (first word, first number, vocabulary). Users state only constraints and names.
    vocabularies = [(0, 0, USER_ACTS), (FIRST_SLOT_WORD, 0, ontology.slots)] + [
        (FIRST_VALUE_WORD + ontology.starts[slot], DONT_CARE, ontology.values[slot][DONT_CARE:])
        for slot in range(len(ontology.constraints) + 1)
    ]
    words = FIRST_VALUE_WORD + ontology.starts[len(ontology.constraints) + 1]
    nearest = np.zeros((words, _KEPT), np.int32)
    cumulative = np.ones((words, NEIGHBOURS - 1), np.float32)
    certain, tied = np.zeros(words, np.int32), np.ones(words, np.int32)
    # NumPy promises that neither of these changes, as it does not of `default_rng`.
    shuffler = np.random.RandomState(np.random.PCG64(seed))
    for first_word, first_number, vocabulary in vocabularies:
        alphabetical = sorted(range(len(vocabulary)), key=vocabulary.__getitem__)
        for block in np.array_split(alphabetical, -(-len(vocabulary) // _BLOCK)):
            block = shuffler.permutation(block)
            order, distances = _by_distance([vocabulary[index] for index in block])
            places, neighbours = first_word + first_number + block, distances[:, :NEIGHBOURS]
            nearest[places, : order.shape[1]] = first_number + block[order]
            cumulative[places, : neighbours.shape[1] - 1] = _weights(neighbours).cumsum(1)[:, :-1]
            certain[places] = (distances < neighbours[:, -1:]).sum(1)
            tied[places] = (distances == neighbours[:, -1:]).sum(1)
    return Confusions(*jax.device_put((nearest, cumulative, certain, tied)))


def _by_distance(words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """For each word, the nearest others and their edit distances."""
    distances = process.cdist(words, words, scorer=distance.Levenshtein.distance, dtype=np.int16)
    distances = np.maximum(distances, 1) - np.eye(len(words), dtype=np.int16)
    order = distances.argsort(1, kind="stable")[:, 1 : _KEPT + 1]
    return order, np.take_along_axis(distances, order, 1)


def _weights(distances: np.ndarray) -> np.ndarray:
    weights = 1 / distances / (1 / distances).sum(1, keepdims=True) + _WEIGHT_OFFSET
    return weights / weights.sum(1, keepdims=True)
