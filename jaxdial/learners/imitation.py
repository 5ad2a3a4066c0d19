"""Imitation of a task's rule policy, by DAgger (Ross et al. 2011)."""

from typing import ClassVar, Self

import jax
import optax
from flax import struct

from jaxdial.agents.policies import BehaviourPolicy, Greedy
from jaxdial.core import Array, Key, Metrics, PyTree
from jaxdial.errors import UsageError
from jaxdial.learners import base
from jaxdial.learners.base import DialogueLearner, linear, turns
from jaxdial.ops.replay import Replay
from jaxdial.settings import setting
from jaxdial.workarounds import random


class Example(struct.PyTreeNode):
    obs: PyTree
    mask: Array
    teacher_action: Array


class State(struct.PyTreeNode):
    weights: PyTree
    optimizer_state: optax.OptState
    replay: Replay


class Imitation(DialogueLearner):
    """Imitation of the rule policy of a dialogue task `env`, by DAgger (Ross et al. 2011).

    It learns the rule policy's action at every turn, whoever led the dialogue there. With
    `rule_probability_end=1` the rule policy leads throughout, which is behavioural cloning.

    Example:
        >>> learner = jd.Imitation(jd.make("zodiac"))
        >>> run = jd.train(jd.DQN(learner.env), start=jd.train(learner))  # doctest: +SKIP
    """

    weight_decay: float = setting(0.1, base.WEIGHT_DECAY, low=0)
    # Small, so that the outputs have the scale of DQN's values and can start it.
    temperature: float = setting(0.06, base.TEMPERATURE, low=1e-6)
    epsilon: float = setting(0.05, "chance of a random action", low=0, high=1)
    rule_probability_end: float = setting(
        0.0, "chance in the end that the rule policy leads a dialogue", low=0, high=1
    )
    rule_horizon: int = setting(300, "dialogues from a chance of 1 to rule_probability_end", low=1)
    capacity: int = setting(50_000, "turns in the replay", low=1, high=2**24, static=True)
    batch_size: int = setting(64, "turns per gradient step", low=1, static=True)
    gradient_steps: int = setting(20, base.GRADIENT_STEPS, low=0)

    action_kinds: ClassVar[tuple[str, ...]] = ("choice", "bits")
    tuned_as: ClassVar[str] = "imitation"

    def paper(self) -> Self:
        """DAgger at its simplest: the rule policy leads the first update's dialogues only."""
        return self.replace(epsilon=0.0, rule_horizon=1, weight_decay=0.0)

    def check(self) -> None:
        """Refuses settings that do not go together, or that do not suit the task."""
        super().check()
        if self._teacher is None:
            raise UsageError(f"{type(self.env).__name__} has no rule policy to imitate")

    def init(self, key: Key, weights: PyTree = None) -> State:
        """The first state, with the `weights` of an earlier run, or else with some from `key`."""
        obs, mask = self._example(key)
        weights = self._new_weights(key) if weights is None else weights
        replay = Replay.empty(Example(obs, mask, self._kind.blank(len(mask))), self.capacity)
        return State(weights, self._optimizer.init(weights), replay)

    def update(self, key: Key, state: State, step: Array) -> tuple[State, Metrics]:
        """Update number `step`: adds dialogues from `key` to the replay of `state`, and learns."""
        play_key, learn_key = random.split(key)
        progress = step * self.dialogues_per_update / self.rule_horizon
        leads = linear(1, self.rule_probability_end, progress)
        behaviour = BehaviourPolicy(
            self._greedy(state.weights), self.epsilon, 0.0, self._teacher, leads
        )
        history, _, outcome = self._play(play_key, behaviour)
        visited = turns(jax.tree.map(lambda x: x[:, :-1], history.timestep))
        teacher_action = turns(history.carry.teacher_action[:, 1:])
        is_legal = jax.vmap(self._kind.is_legal)(teacher_action, visited.action_mask)
        replay = state.replay.add(
            Example(visited.obs, visited.action_mask, teacher_action), ~visited.done & is_legal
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
        """-log pi(the teacher's action | s) for one `example`, among the legal actions.

        pi has the `weights`, and `key` draws the network's noise.
        """
        logits = self._greedy(weights).values(example.obs, key) / self.temperature
        return self._kind(logits, example.mask).cross_entropy(example.teacher_action)

    def policy(self, state: State) -> Greedy:
        """The greedy policy of the weights in `state`."""
        return self._greedy(state.weights)
