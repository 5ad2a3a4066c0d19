"""Gradient descent on a corpus: batches of similar length, schedules, and the best weights.

A subclass gives its batches, its loss, and the parts of the weights that it trains.
"""

import functools
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct

from jaxdial.core import Array, Key, Metrics, PyTree, select
from jaxdial.learners import optimizers
from jaxdial.settings import TUNED, Configurable, setting
from jaxdial.text.tokens import Bucket
from jaxdial.workarounds import random
from jaxdial.workarounds.jit import in_default_modes

Weights = dict[str, PyTree]  # by part: "actor", "critic", "baseline"
_GOLDEN = np.uint32(2654435769)  # Its multiples modulo 2**32 spread as evenly as any can.


class State(struct.PyTreeNode):
    weights: Weights
    slow_weights: Weights  # copies that trail some of the parts
    average_actor: PyTree
    optimizer_states: dict[str, optax.OptState]
    best_weights: Weights
    best_merit: Array
    order: Array  # [N], the training rows, shuffled within each bucket
    cursors: Array  # [buckets], how far each has been read


class CorpusLearner(Configurable):
    env: Any
    net: Any = struct.field(pytree_node=False, default=TUNED)

    batch_size: int = setting(TUNED, "examples per update", low=1, high=2**16, static=True)
    optimizer: optimizers.Optimizer = optimizers.setting(TUNED)
    learning_rate: float = setting(TUNED, "the actor's step size at its peak", low=0)
    warm_up: int = setting(50, "updates over which step sizes rise from zero", low=0)
    decay_start: int = setting(0, "update from which they fall", low=0)
    decay_horizon: int = setting(TUNED, "updates over which they fall", low=1)
    decay_share: float = setting(0.1, "of the step sizes that is left after that", low=0, high=1)
    clip_norm: float = setting(TUNED, "longest gradient of each network; 0 for any", low=0)
    weight_decay: float = setting(TUNED, "of the actor's matrices, decoupled as in AdamW", low=0)
    average_rate: float = setting(
        0.005, "least step per update of the policy's mean weights; 1 copies", low=0, high=1
    )
    validate_every: int = setting(TUNED, "updates between tries for the best weights", low=1)

    unit: ClassVar[str] = "updates"
    units_per_update: ClassVar[int] = 1

    def loss(self, weights: Weights, slow: Weights, key: Key, batch: Any) -> tuple[Array, Metrics]:
        raise NotImplementedError

    @property
    def learning_rates(self) -> dict[str, float]:
        """By part. A part without one is not trained."""
        return {"actor": self.learning_rate}

    @property
    def slow_rates(self) -> dict[str, float]:
        """By part, the step of its slow copy after each update."""
        return {}

    def first_weights(self, key: Key) -> Weights:
        raise NotImplementedError

    @property
    def default_budget(self) -> int:
        return self._tuned()["budget"]

    def check(self) -> None:
        self.env.check()
        ignored = ("learning_rate", "weight_decay", "decay_horizon")
        changed = [name for name in ignored if getattr(self, name) != self._tuned()[name]]
        optimizers.check(self.optimizer, changed)

    def accepts(self, weights: PyTree) -> bool:
        """Whether `init` can start from these: an actor, and any other parts in our shapes."""
        own = jax.eval_shape(self.first_weights, random.key_of(0))
        if not isinstance(weights, dict) or "actor" not in weights:
            return False
        shapes = functools.partial(jax.tree.map, np.shape)
        return all(shapes(own[part]) == shapes(weights[part]) for part in own if part in weights)

    @in_default_modes
    def init(self, key: Key, weights: Weights | None = None) -> State:
        weights_key, order_key = jax.random.split(key)
        weights = {
            part: (weights or {}).get(part, fresh)
            for part, fresh in self.first_weights(weights_key).items()
        }
        rows = [b.first + jax.random.permutation(order_key, b.size) for b in self.env.buckets]
        return State(
            weights=weights,
            slow_weights={part: weights[part] for part in self.slow_rates},
            average_actor=weights["actor"],
            optimizer_states={
                part: self._optimizer(part, 1.0).init(weights[part]) for part in self.learning_rates
            },
            best_weights=weights,
            best_merit=jnp.float32(-jnp.inf),
            order=jnp.concatenate(rows),
            cursors=jnp.zeros(len(rows), jnp.int32),
        )

    @in_default_modes
    def update(self, key: Key, state: State, step: Array) -> tuple[State, Metrics]:
        # The bucket follows from `step` alone, so the switch stays a real branch under vmap.
        buckets = self.env.buckets
        firsts, sizes = np.array([(bucket.first, bucket.size) for bucket in buckets]).T
        place = jnp.uint32(step) * _GOLDEN / 2.0**32 * sizes.sum()
        number = (place >= firsts[1:]).sum()
        first, size = jnp.asarray(firsts)[number], jnp.asarray(sizes)[number]
        cursor = state.cursors[number]
        rows = state.order[first + (cursor + jnp.arange(self.batch_size)) % size]
        branches = [functools.partial(self._gradient, bucket) for bucket in buckets]
        gradient, metrics = jax.lax.switch(number, branches, key, state, rows)

        state = self._descend(state, gradient, step)
        state = state.replace(
            cursors=state.cursors.at[number].set((cursor + self.batch_size) % size)
        )
        if "actor" in self.learning_rates:
            is_due = (step + 1) % self.validate_every == 0
            best = jax.lax.cond(is_due, self._best, lambda s: (s.best_weights, s.best_merit), state)
            state = state.replace(best_weights=best[0], best_merit=best[1])
        return state, metrics

    def _batch(self, key: Key, bucket: Bucket, rows: Array) -> Any:
        raise NotImplementedError

    def _validate(self, weights: Weights) -> Array:
        """The merit by which the best weights are chosen."""
        raise NotImplementedError

    def _kept(self, state: State) -> Weights:
        """The best weights so far; before any validation, the latest."""
        latest = state.weights | {"actor": state.average_actor}
        return select(jnp.isfinite(state.best_merit), state.best_weights, latest)

    def _optimizer(self, part: str, share: Any) -> optax.GradientTransformation:
        decay = self.weight_decay if part == "actor" else 0.0
        rate = share * self.learning_rates[part]
        return optimizers.clipped(self.clip_norm, optimizers.build(self.optimizer, rate, decay))

    def _gradient(self, bucket: Bucket, key: Key, state: State, rows: Array) -> PyTree:
        noise_key, loss_key = jax.random.split(key)
        batch = self._batch(noise_key, bucket, rows)

        def loss(trained: Weights) -> tuple[Array, Metrics]:
            return self.loss(state.weights | trained, state.slow_weights, loss_key, batch)

        return jax.grad(loss, has_aux=True)({p: state.weights[p] for p in self.learning_rates})

    def _descend(self, state: State, gradient: Weights, step: Array) -> State:
        decayed = jnp.clip((step + 1 - self.decay_start) / self.decay_horizon, 0, 1)
        share = jnp.minimum((step + 1) / (self.warm_up + 1), 1 - decayed * (1 - self.decay_share))
        weights, optimizer_states = dict(state.weights), {}
        for part in gradient:
            change, optimizer_states[part] = self._optimizer(part, share).update(
                gradient[part], state.optimizer_states[part], weights[part]
            )
            weights[part] = optax.apply_updates(weights[part], change)
        slow_weights = {
            part: optax.incremental_update(weights[part], state.slow_weights[part], rate)
            for part, rate in self.slow_rates.items()
        }
        state = state.replace(
            weights=weights, slow_weights=slow_weights, optimizer_states=optimizer_states
        )
        if "actor" not in gradient:
            return state
        average = optimizers.averaged(
            weights["actor"], state.average_actor, self.average_rate, step, parts=10
        )
        return state.replace(average_actor=average)

    def _best(self, state: State) -> tuple[Weights, Array]:
        """The better of the best weights and the present ones."""
        weights = state.weights | {"actor": state.average_actor}
        merit = self._validate(weights)
        best = state.best_weights, state.best_merit
        return select(merit >= state.best_merit, (weights, merit), best)


# MERGED: Losses over the tokens of sequences.


def cross_entropy(logits: Array, target: Array, live: Array, smoothing: float = 0.0) -> Array:
    """-sum_t log p(target_t) over the `live` steps [B, T], as a mean over the batch.

    `smoothing` moves that share of each label evenly onto the whole vocabulary.
    """
    size = logits.shape[-1]
    labels = (1 - smoothing) * jax.nn.one_hot(target, size) + smoothing / size
    surprise = jax.nn.logsumexp(logits, -1) - (labels * logits).sum(-1)
    return (surprise * live).sum() / len(target)


def policy_gradient_loss(logits: Array, output: Array, live: Array, advantages: Array) -> Array:
    """-sum_t advantage_t log p(output_t) over the `live` steps [B, T], as a mean over the batch."""
    return cross_entropy(logits, output, live * jax.lax.stop_gradient(advantages))
