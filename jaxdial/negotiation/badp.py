"""Policy improvement by Bayes-adaptive dialogue planning (Jang, Lee and Kim 2020)."""

from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxdial.core import Array, Key, Metrics, PyTree
from jaxdial.errors import UsageError
from jaxdial.negotiation.corpus import DialogueBatch
from jaxdial.negotiation.likelihood import losses
from jaxdial.negotiation.planner import JANG_PLANNING, Planner, Planning, require_effect
from jaxdial.negotiation.self_play import SelfPlay
from jaxdial.settings import TUNED, override, setting
from jaxdial.workarounds.jit import in_default_modes


class State(struct.PyTreeNode):
    weights: dict[str, PyTree]
    played: DialogueBatch  # this round's games


class BADP(SelfPlay):
    """Rounds of planned games. After each, both models learn to do as the planner did.

    Its policy is the improved negotiator, with no search; `jd.planner` adds that again.
    """

    planning: Planning = Planning()
    dialogues_per_update: int = setting(100, "played at once", low=1, high=2**16, static=True)
    dialogues_per_round: int = setting(TUNED, "a multiple of those", low=1, high=10**6, static=True)
    fit_updates: int = setting(TUNED, "steps of learning after each round", low=0)
    batch_size: int = setting(32, "planned dialogues in each step", low=1, high=2**16, static=True)
    learning_rate: float = setting(2e-3, "the step size, which falls over each fit", low=0)

    @property
    def default_budget(self) -> int:
        return 3 * self.dialogues_per_round

    @property
    def least_budget(self) -> int:
        return self.dialogues_per_round

    def paper(self) -> Self:
        return (
            super()
            .paper()
            .replace(
                env=self.env.replace(partner_temperature=1.0),
                planning=JANG_PLANNING,
                dialogues_per_round=12_300,
                fit_updates=3_000,
                mixing=0.0,
            )
        )

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        changed = override(self, settings)
        require_effect(changed.planning, settings)
        return changed

    @in_default_modes
    def init(self, key: Key, weights: PyTree = None) -> State:
        weights = self.first_weights(key, weights)
        shapes = jax.eval_shape(self.play, key, self.negotiator(**weights))[0]
        size = self.dialogues_per_round
        return State(
            weights, jax.tree.map(lambda x: jnp.zeros((size, *x.shape[1:]), x.dtype), shapes)
        )

    @in_default_modes
    def update(self, key: Key, state: State, step: Array) -> tuple[State, Metrics]:
        play_key, fit_key = jax.random.split(key)
        views, outcomes = self.play(play_key, Planner(self.policy(state), self.planning))
        updates_per_round = self.dialogues_per_round // self.dialogues_per_update
        first = step % updates_per_round * self.dialogues_per_update
        played = jax.tree.map(
            lambda kept, new: jax.lax.dynamic_update_slice_in_dim(kept, new, first, 0),
            state.played,
            views,
        )
        actor = state.weights["actor"]
        ends_round = (step + 1) % updates_per_round == 0
        actor = jax.lax.cond(ends_round, lambda: self.fit(fit_key, actor, played), lambda: actor)
        return State(state.weights | {"actor": actor}, played), {
            "planned_score": outcomes["reward"].mean()
        }

    def fit(self, key: Key, actor: PyTree, played: DialogueBatch) -> PyTree:
        """Likelihood of our own words and choices in `played`, with the corpus mixed in."""

        def loss(actor: PyTree, key: Key) -> Array:
            rows_key, loss_key, corpus_key = jax.random.split(key, 3)
            views = played[jax.random.randint(rows_key, (self.batch_size,), 0, len(played.length))]
            words, choice = losses(self, actor, loss_key, views, views.is_own & views.live)
            return words + choice + self.corpus_loss(actor, corpus_key)

        def descend(step: Array, now: PyTree) -> PyTree:
            actor, optimizer_state = now
            gradient = jax.grad(loss)(actor, jax.random.fold_in(key, step))
            share = jnp.minimum((step + 1) / 10, 1 - step / self.fit_updates)
            change, optimizer_state = self.transformation(share).update(
                gradient, optimizer_state, actor
            )
            return optax.apply_updates(actor, change), optimizer_state

        return jax.lax.fori_loop(
            0, self.fit_updates, descend, (actor, self.transformation().init(actor))
        )[0]

    def check(self) -> None:
        super().check()
        if self.dialogues_per_round % self.dialogues_per_update:
            raise UsageError(
                f"dialogues_per_round={self.dialogues_per_round} must be a multiple of "
                f"dialogues_per_update={self.dialogues_per_update}"
            )

    def _tuned(self) -> dict[str, Any]:
        dialogues, updates = (300, 100) if self.env.task == "negotiation" else (1_500, 300)
        return super()._tuned() | {"dialogues_per_round": dialogues, "fit_updates": updates}
