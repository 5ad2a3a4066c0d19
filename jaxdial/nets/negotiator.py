"""A negotiator's two attention RNNs: one writes utterances, and one names the final split.

Each GRU reads the dialogue alone, and the goal enters after it. So one reading serves every goal
that a belief holds, and a reading has a fixed size however long the dialogue is.
"""

from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax import struct

from jaxdial.core import Array, Key, PyTree
from jaxdial.data.bargains import MOST, WORTH, Views
from jaxdial.nets import cells
from jaxdial.ops import recurrence
from jaxdial.ops.recurrence import dense
from jaxdial.settings import fixed, setting

_KINDS, _COUNTS, _VALUES = 3, MOST + 1, WORTH + 1
_KEY = 16  # width of the generator's attention
_REACH = 6.0  # bounds the selector's attention scores, so that a running sum of them is safe


class Reader(struct.PyTreeNode):
    """A GRU with its input layer worked out for every word."""

    start: Array  # [3, counts, H]
    gates: Array  # [2, V, 3 * H], for the partner's words and for one's own
    matrix: Array  # [H, 3 * H]

    def begin(self, counts: Array) -> Array:
        return jnp.tanh(self.start[jnp.arange(_KINDS), counts].sum(-2))

    def read(self, state: Array, word: Array, is_own: Array | bool) -> Array:
        return cells.gru(state, self.gates[jnp.int32(is_own), word], state @ self.matrix)

    def follow(self, views: Views) -> Array:
        """The states [B, T + 1, H] before each token, and after the last."""

        def step(times: recurrence.Product, _: PyTree, state: Array, gates: Array) -> PyTree:
            return (cells.gru(state, gates, times("state", state)),) * 2

        start, gates = (
            self.begin(views.counts),
            self.gates[jnp.int32(views.is_own.T), views.words.T],
        )
        states = recurrence.scan(step, {"state": self.matrix}, (), start, gates)
        return jnp.concatenate([start[None], states]).swapaxes(0, 1)


class Generator(struct.PyTreeNode):
    """p(word | history, goal). The state attends to the goal's three items."""

    reader: Reader
    items: Array  # [3, counts, values, _KEY + 2 * E]: key, value, and what is there regardless
    speaker: Array  # [2, E]
    head: Array  # [H, _KEY + E]
    output: Array  # [E, V]
    bias: Array  # [V]

    def logits(self, state: Array, counts: Array, values: Array, is_own: Array | bool) -> Array:
        """[..., V]. The arguments' leading axes broadcast."""
        query, hidden = jnp.split(dense(state, self.head), [_KEY], -1)
        items = self.items[jnp.arange(_KINDS), counts, values]
        keys, attended, plain = jnp.split(items, [_KEY, _KEY + hidden.shape[-1]], -1)
        attention = nn.softmax((query[..., None, :] * keys).sum(-1))
        context = sum(attention[..., kind, None] * attended[..., kind, :] for kind in range(_KINDS))
        speaker = jnp.where(jnp.asarray(is_own)[..., None], self.speaker[1], self.speaker[0])
        return dense(jnp.tanh(hidden + context + plain.sum(-2) + speaker), self.output) + self.bias


class Gist(struct.PyTreeNode):
    """The selector's reading: its state, and a running attention over its states."""

    state: Array  # [S]
    total: Array  # [S], of the states times their weights
    weight: Array  # []


class Selector(struct.PyTreeNode):
    """p(choice | history, goal)."""

    reader: Reader
    query: Array  # [S]
    items: Array  # [3, counts, values, W]
    head: Array  # [2 * S, W]
    output: Array  # [W, 2 * 3 * counts + 1]

    def begin(self, counts: Array) -> Gist:
        state = self.reader.begin(counts)
        return Gist(state, jnp.zeros_like(state), jnp.float32(0))

    def read(self, gist: Gist, word: Array, is_own: Array | bool) -> Gist:
        state = self.reader.read(gist.state, word, is_own)
        weight = self._weight(state)
        return Gist(state, gist.total + weight * state, gist.weight + weight)

    def follow(self, views: Views) -> Gist:
        """The gists [B] of whole dialogues."""
        states = self.reader.follow(views)[:, 1:]
        weights = self._weight(states) * views.live
        is_last = jnp.arange(states.shape[1]) == views.length[:, None] - 1
        last, total = jnp.einsum("nbt,bts->nbs", jnp.stack([is_last, weights]), states)
        return Gist(last, total, weights.sum(1))

    def log_chances(self, gist: Gist, counts: Array, values: Array) -> tuple[Array, Array]:
        """Of no deal and a deal [2], and in a deal, of taking each number of each kind [3, n]."""
        features = jnp.concatenate([gist.state, gist.total / jnp.maximum(gist.weight, 1e-9)])
        goal = self.items[jnp.arange(_KINDS), counts, values].sum(0)
        logits = nn.gelu(features @ self.head + goal) @ self.output
        own, others = logits[1:].reshape(2, _KINDS, _COUNTS)
        # A share is scored both as what one takes and as what that leaves.
        left = counts[:, None] - jnp.arange(_COUNTS)
        others = jnp.where(left[..., None] == jnp.arange(_COUNTS), others[:, None], 0).sum(-1)
        shares = nn.log_softmax(jnp.where(left >= 0, own + others, -1e9))
        return nn.log_sigmoid(jnp.array([-1, 1]) * logits[0]), shares

    def _weight(self, state: Array) -> Array:
        return jnp.exp(_REACH * jnp.tanh((state * self.query).sum(-1) / _REACH))


class NegotiatorRNN(nn.Module):
    """Calling it builds both models from the weights, once for any number of words."""

    embedding: int = setting(96, "size of a word's vector", low=1, high=4096, static=True)
    hidden: int = setting(128, "GRU units of the generator", low=1, high=4096, static=True)
    selector: int = setting(64, "GRU units of the selection model", low=1, high=4096, static=True)
    dropout: float = setting(0.1, "rate, in the likelihood loss", low=0, high=0.9, static=True)
    vocabulary_size: int = fixed(default=0, static=True)

    @nn.compact
    def __call__(self, key: Key | None = None) -> tuple[Generator, Selector]:
        """A `key` drops out parts of the words' vectors."""
        width, size = self.embedding, self.vocabulary_size
        words = self._table("word_embedding", size, width)
        read = cells.dropped(words * width**0.5, self.dropout, key)
        generator = Generator(
            reader=self._reader("generator", read, self.hidden),
            items=self._items("generator", _KEY + 2 * width),
            speaker=self._table("speaker_embedding", 2, width),
            head=self._matrix("generator_head", self.hidden, _KEY + width),
            output=words.T,
            bias=self.param("word_bias", nn.initializers.zeros, (size,)),
        )
        selector = Selector(
            reader=self._reader("selector", read, self.selector),
            query=self.param("selector_query", nn.initializers.zeros, (self.selector,)),
            items=self._items("selector", 2 * self.selector),
            head=self._matrix("selector_head", 2 * self.selector, 2 * self.selector),
            output=self._matrix("selector_output", 2 * self.selector, 2 * _KINDS * _COUNTS + 1),
        )
        return generator, selector

    def _reader(self, name: str, words: Array, units: int) -> Reader:
        either, contrast = (
            dense(words, self._matrix(f"{name}_{part}", words.shape[1], 3 * units))
            for part in ("input", "speaker_input")
        )
        bias = self.param(f"{name}_bias", nn.initializers.zeros, (2, 1, 3 * units))
        return Reader(
            start=self._table(f"{name}_start_embedding", _KINDS, _COUNTS, units),
            gates=jnp.stack([either - contrast / 2, either + contrast / 2]) + bias,
            matrix=self._matrix(f"{name}_state", units, 3 * units),
        )

    def _items(self, name: str, width: int) -> Array:
        """An item's vector is linear in its count and in smooth features of its value."""
        counts, values = jnp.indices((_COUNTS, _VALUES))
        amounts = [values / 5, values * counts / 5, values > 0, values > 2, values * counts > 5]
        features = jnp.concatenate([nn.one_hot(counts, _COUNTS), jnp.stack(amounts, -1)], -1)
        table = self._table(f"{name}_item_embedding", _KINDS, features.shape[-1], width)
        return jnp.einsum("cvf,kfw->kcvw", features, table)

    def _matrix(self, name: str, *shape: int) -> Array:
        return self.param(name, nn.initializers.lecun_uniform(), shape)

    def _table(self, name: str, *shape: int) -> Any:
        return self.param(name, jax.nn.initializers.normal(shape[-1] ** -0.5), shape)
