"""Imitation of a task's rule policy, by DAgger (Ross et al. 2011)."""

import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxdial.agents.policies import BehaviourPolicy, Greedy
from jaxdial.core import Array, Key, Metrics, PyTree
from jaxdial.errors import UsageError
from jaxdial.learners.base import DialogueLearner, linear, turns
from jaxdial.ops import choice
from jaxdial.ops.replay import Replay
from jaxdial.settings import setting
from jaxdial.workarounds import random


class Example(struct.PyTreeNode):
    obs: PyTree
    mask: Array
    advice: Array  # the rule policy's action


class State(struct.PyTreeNode):
    weights: PyTree
    optimizer_state: optax.OptState
    replay: Replay


class Imitation(DialogueLearner):
    """Learns the rule policy's action at every turn, whoever led the dialogue there.

    With `rule_probability_end=1` the rule leads throughout, which is behavioural cloning.
    """

    weight_decay: float = setting(0.1, "of the matrices, decoupled as in AdamW", low=0)
    # Small, so that the outputs have the scale of DQN's values and can start it.
    temperature: float = setting(0.06, "divides the outputs before the softmax", low=1e-6)
    epsilon: float = setting(0.05, "chance of a random action", low=0, high=1)
    rule_probability_end: float = setting(
        0.0, "chance that the rule leads a dialogue, from rule_horizon on", low=0, high=1
    )
    rule_horizon: int = setting(300, "dialogues over which that falls from 1", low=1)
    capacity: int = setting(50_000, "turns in the replay", low=1, high=2**24, static=True)
    batch_size: int = setting(64, "turns per gradient step", low=1, static=True)
    gradient_steps: int = setting(20, "per update", low=0)

    def check(self) -> None:
        super().check()
        if self._teacher is None:
            raise UsageError(f"{type(self.env).__name__} has no rule policy to imitate")

    def init(self, key: Key, weights: PyTree = None) -> State:
        obs, mask = self._example(key)
        weights = self._new_weights(key) if weights is None else weights
        replay = Replay.empty(Example(obs, mask, jnp.int32(0)), self.capacity)
        return State(weights, self._optimizer.init(weights), replay)

    def update(self, key: Key, state: State, step: Array) -> tuple[State, Metrics]:
        play_key, learn_key = random.split(key)
        progress = step * self.dialogues_per_update / self.rule_horizon
        leads = linear(1, self.rule_probability_end, progress)
        player = BehaviourPolicy(
            self._greedy(state.weights), self.epsilon, 0.0, self._teacher, leads
        )
        history, _, outcome = self._play(play_key, player)
        seen = turns(jax.tree.map(lambda x: x[:, :-1], history.timestep))
        advice = turns(history.carry.advice[:, 1:])
        is_legal = seen.action_mask[jnp.arange(len(advice)), advice]
        replay = state.replay.add(
            Example(seen.obs, seen.action_mask, advice), ~seen.done & is_legal
        )

        def mean_loss(weights: PyTree, number: Array) -> Array:
            batch_key, noise_key = random.split(random.fold_in(learn_key, number))
            batch = replay.sample(batch_key, self.batch_size)
            keys = random.split(noise_key, self.batch_size)
            losses = jax.vmap(self.loss, (None, 0, 0))(weights, batch, keys)
            return losses.mean() + self._penalty(weights)

        weights, optimizer_state, loss = self._descend(
            mean_loss, self.gradient_steps, state.weights, state.optimizer_state
        )
        return State(weights, optimizer_state, replay), {**outcome, "loss": loss}

    def loss(self, weights: PyTree, example: Example, key: Key | None = None) -> Array:
        """The negative log-likelihood of the advice among the legal actions."""
        logits = self._greedy(weights).values(example.obs, key) / self.temperature
        return -choice.log_softmax(logits, example.mask)[example.advice]

    def policy(self, state: State) -> Greedy:
        return self._greedy(state.weights)
