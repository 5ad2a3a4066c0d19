"""A negotiator's two attention RNNs: one writes utterances, and one names the final split.

Each GRU reads the dialogue alone, and the goal enters after it. So one pass serves every goal
that a belief holds, and what it keeps has a fixed size however long the dialogue is.
"""

from typing import cast

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax import struct

from jaxdial.core import Array, Key, PyTree
from jaxdial.negotiation.corpus import MOST, WORTH, DialogueBatch
from jaxdial.ops.choice import BLOCK
from jaxdial.settings import documented, fixed, setting
from jaxdial.text import rnn
from jaxdial.text.tokens import END
from jaxdial.workarounds import loops
from jaxdial.workarounds.loops import dense

BARRED = -1e9  # the logit of what may not be said; finite, so that gradients stay so
_KINDS, _COUNTS, _VALUES = 3, MOST + 1, WORTH + 1
_TURNS = 12  # that the selector counts up to
_KEY = 16  # width of the generator's attention
_SHARPNESS = 3.0  # A mean of claims is flatter than any of them.
_REACH = 8.0  # bounds the selector's attention scores, so that a running sum of them is safe


class Encoder(struct.PyTreeNode):
    """A GRU with its input layer worked out for every token."""

    start: Array  # [3, counts, H]
    gates: Array  # [tokens, 3 * H]
    matrix: Array  # [H, 3 * H]

    def begin(self, counts: Array) -> Array:
        return jnp.tanh(self.start[jnp.arange(_KINDS), counts].sum(-2))

    def read(self, state: Array, token: Array) -> Array:
        return rnn.gru(state, self.gates[token], state @ self.matrix)

    def teacher_force(self, counts: Array, tokens: Array) -> Array:
        """The states [T + 1, B, H] before each of the tokens [B, T], and after the last."""

        def step(times: loops.Product, _: PyTree, state: Array, gates: Array) -> PyTree:
            return (rnn.gru(state, gates, times("state", state)),) * 2

        start = self.begin(counts)
        states = loops.rnn_scan(step, {"state": self.matrix}, (), start, self.gates[tokens.T])
        return jnp.concatenate([start[None], states])


class Generator(struct.PyTreeNode):
    """p(word | history, goal). The state attends to the goal's three items."""

    encoder: Encoder
    items: Array  # [3, counts, values, _KEY + 2 * E]: key, value, and what is there regardless
    speaker: Array  # [2, E]
    head: Array  # [H, _KEY + E]
    output: Array  # [E, V]
    bias: Array  # [V]

    def read(self, state: Array, word: Array, is_own: Array | bool) -> Array:
        return self.encoder.read(state, word + len(self.bias) * is_own)

    def teacher_force(self, batch: DialogueBatch) -> Array:
        """The states [B, T, H] before each token."""
        words = batch.words + len(self.bias) * jnp.int32(batch.is_own)
        return self.encoder.teacher_force(batch.counts, words[:, :-1]).swapaxes(0, 1)

    def batch_logits(
        self, batch: DialogueBatch, dropout: float = 0, key: Key | None = None
    ) -> Array:
        """[B, T, V], before each token. A `key` turns dropout on."""
        states = rnn.dropped(self.teacher_force(batch), dropout, key)
        return self.logits(states, batch.counts[:, None], batch.values[:, None], batch.is_own)

    def logits(self, state: Array, counts: Array, values: Array, is_own: Array | bool) -> Array:
        """[..., V]. The arguments' leading axes broadcast."""
        query, hidden = jnp.split(dense(state, self.head), [_KEY], -1)
        items = self.items[jnp.arange(_KINDS), counts, values]
        keys, attended, plain = jnp.split(items, [_KEY, _KEY + hidden.shape[-1]], -1)
        attention = nn.softmax((query[..., None, :] * keys).sum(-1))
        context = sum(attention[..., kind, None] * attended[..., kind, :] for kind in range(_KINDS))
        speaker = jnp.where(jnp.asarray(is_own)[..., None], self.speaker[1], self.speaker[0])
        return dense(jnp.tanh(hidden + context + plain.sum(-2) + speaker), self.output) + self.bias


class SelectorState(struct.PyTreeNode):
    """The GRU's state, and a running attention over the words so far."""

    state: Array  # [S]
    total: Array  # [2, 3, counts], of the words' claims times their weights
    weight: Array  # [3]
    turns: Array  # that have ended


class Selector(struct.PyTreeNode):
    """p(choice | history, goal).

    Each word makes a claim about each kind of item: how many its speaker takes, and how many the
    other gets. Attention weighs the claims, favouring later turns. The goal tilts the result.
    """

    encoder: Encoder
    head: Array  # [S, 3 + 2 * 3 * counts]: attention scores, then claims
    fading: Array  # [3], taken off a score with each turn that passes
    greed: Array  # [], per point
    no_deal: Array  # [S]
    patience: Array  # [_TURNS], added to its logit: people may walk away only after ten turns

    def begin(self, counts: Array) -> SelectorState:
        total = jnp.zeros((2, _KINDS, _COUNTS))
        return SelectorState(self.encoder.begin(counts), total, jnp.zeros(_KINDS), jnp.int32(0))

    def read(self, summary: SelectorState, word: Array, is_own: Array | bool) -> SelectorState:
        state = self.encoder.read(summary.state, word)
        weight, claims = self._claims(state, jnp.asarray(is_own))
        kept = jnp.exp(-self.fading * (word == END))
        total = kept[:, None] * (summary.total + weight[:, None] * claims)
        weight = kept * (summary.weight + weight)
        return SelectorState(state, total, weight, summary.turns + (word == END))

    def teacher_force(self, batch: DialogueBatch) -> SelectorState:
        """The summaries [B] of whole dialogues."""
        states = self.encoder.teacher_force(batch.counts, batch.words)
        weights, claims = self._claims(states[1:], batch.is_own.T)
        ends_to_come = jax.lax.cumsum(jnp.int32((batch.words == END) & batch.mask), 1, reverse=True)
        weights *= batch.mask.T[..., None] * jnp.exp(-self.fading * ends_to_come.T[..., None])
        total = (weights[:, :, None, :, None] * claims).sum(0)
        last = states[batch.length, jnp.arange(len(total))]
        return SelectorState(last, total, weights.sum(0), ends_to_come[:, 0])

    def log_chances(
        self, summary: SelectorState, counts: Array, values: Array
    ) -> tuple[Array, Array]:
        """Of no deal and a deal [2], and in a deal, of taking each number of each kind [3, n]."""
        own, others = summary.total / jnp.maximum(summary.weight, 1e-9)[:, None]
        taken = jnp.arange(_COUNTS)
        left = counts[:, None] - taken
        others = jnp.where(left[..., None] == taken, others[:, None], 0).sum(-1)
        logits = _SHARPNESS * (own + others) + self.greed * values[:, None] * taken
        no_deal = (summary.state * self.no_deal).sum() + self.patience[
            summary.turns.clip(max=_TURNS - 1)
        ]
        deals = nn.log_sigmoid(jnp.array([1, -1]) * no_deal)
        return deals, nn.log_softmax(jnp.where(left >= 0, logits, BARRED))

    def _claims(self, state: Array, is_own: Array) -> tuple[Array, Array]:
        """Weights [..., 3], and logits [..., 2, 3, counts] for our share and the partner's."""
        scores, claims = jnp.split(dense(state, self.head), [_KINDS], -1)
        claims = claims.reshape(*is_own.shape, 2, _KINDS, _COUNTS)
        claims = jnp.where(is_own[..., None, None, None], claims, claims[..., ::-1, :, :])
        return jnp.exp(_REACH * jnp.tanh(scores / _REACH)), claims


@documented
class NegotiatorRNN(nn.Module):
    """A negotiator's two attention RNNs, after Lewis et al. (2017), for a learner's `net`.

    The generator writes utterances, and the selection model names the share to take. Unlike in the
    paper, the goal enters after each GRU, which makes an exact belief over goals cheap.

    Example:
        >>> net = jd.NegotiatorRNN(embedding=32, hidden=64)
    """

    embedding: int = setting(96, "size of a word's vector", low=1, high=4096, static=True)
    hidden: int = setting(128, "GRU units of the generator", low=1, high=4096, static=True)
    selector: int = setting(64, "GRU units of the selection model", low=1, high=4096, static=True)
    dropout: float = setting(0.05, "dropout rate in likelihood", low=0, high=0.9, static=True)
    vocabulary_size: int = fixed(default=0, static=True)

    @nn.compact
    def __call__(self, key: Key | None = None) -> tuple[Generator, Selector]:
        """Builds both models, once for any number of words. A `key` turns dropout on."""
        width, size = self.embedding, self.vocabulary_size
        words = self._table("word_embedding", size, width)
        read = rnn.dropped(words * width**0.5, self.dropout, key)
        bias = self.param("word_bias", nn.initializers.zeros, (size,))
        spare = -size % BLOCK  # places that are never said
        words, read = (jnp.pad(table, ((0, spare), (0, 0))) for table in (words, read))
        generator = Generator(
            encoder=self._encoder("generator", read, self.hidden, knows_speaker=True),
            items=self._items(_KEY + 2 * width),
            speaker=self._table("speaker_embedding", 2, width),
            head=self._matrix("generator_head", self.hidden, _KEY + width),
            output=words.T,
            bias=jnp.pad(bias, (0, spare), constant_values=BARRED),
        )
        claims = _KINDS * (1 + 2 * _COUNTS)
        selector = Selector(
            encoder=self._encoder("selector", read, self.selector, knows_speaker=False),
            head=self._matrix("selector_head", self.selector, claims) / _SHARPNESS,
            fading=self.param("selector_fading", nn.initializers.constant(0.7), (_KINDS,)),
            greed=self.param("selector_greed", nn.initializers.zeros, ()),
            no_deal=self.param("selector_no_deal", nn.initializers.zeros, (self.selector,)),
            patience=_SHARPNESS * self.param("selector_patience", nn.initializers.zeros, (_TURNS,)),
        )
        return generator, selector

    def models(self, weights: PyTree, key: Key | None = None) -> tuple[Generator, Selector]:
        """The generator and the selection model of these `weights`. A `key` turns dropout on."""
        return cast(tuple[Generator, Selector], self.apply(weights, key))

    def _encoder(self, name: str, words: Array, units: int, knows_speaker: bool) -> Encoder:
        """One that `knows_speaker` has the partner's words as tokens, and then one's own."""

        def layer(part: str) -> Array:
            matrix = self._matrix(f"{name}_{part}", words.shape[1], 3 * units)
            bias = self.param(f"{name}_{part}_bias", nn.initializers.zeros, (3 * units,))
            return dense(words, matrix) + bias

        gates = layer("input")
        if knows_speaker:
            contrast = layer("speaker_input") / 2
            gates = jnp.concatenate([gates - contrast, gates + contrast])
        start = self._table(f"{name}_start_embedding", _KINDS, _COUNTS, units)
        return Encoder(start, gates, self._matrix(f"{name}_state", units, 3 * units))

    def _items(self, width: int) -> Array:
        """An item's vector is linear in its count and in smooth features of its value."""
        counts, values = jnp.indices((_COUNTS, _VALUES))
        amounts = [values / 5, values * counts / 5, values > 0, values > 2, values * counts > 5]
        features = jnp.concatenate([nn.one_hot(counts, _COUNTS), jnp.stack(amounts, -1)], -1)
        table = self._table("item_embedding", _KINDS, features.shape[-1], width)
        return jnp.einsum("cvf,kfw->kcvw", features, table)

    def _matrix(self, name: str, *shape: int) -> Array:
        return self.param(name, nn.initializers.lecun_uniform(), shape)

    def _table(self, name: str, *shape: int) -> Array:
        return self.param(name, jax.nn.initializers.normal(shape[-1] ** -0.5), shape)
