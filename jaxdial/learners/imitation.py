"""Imitation of a task's rule policy by DAgger (Ross et al. 2011), or of a data set."""

import functools
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxdial.agents.policies import BehaviourPolicy, Greedy
from jaxdial.core import Array, Key, Metrics, PyTree, TimeStep
from jaxdial.errors import UsageError
from jaxdial.learners import base
from jaxdial.learners.base import DialogueLearner, hook, linear
from jaxdial.learners.batches import Batches
from jaxdial.ops.replay import Replay
from jaxdial.settings import setting
from jaxdial.workarounds import random


class Example(struct.PyTreeNode):
    """The example of imitation's loss.

    Args:
        obs: for `net_outputs`.
        mask: [A], true where an action was legal.
        teacher_action: what the teacher, or the data, did there.
    """

    obs: PyTree
    mask: Array
    teacher_action: Array


class State(struct.PyTreeNode):
    weights: PyTree
    optimizer_state: optax.OptState
    replay: Replay | None  # None with `data`


class Imitation(DialogueLearner):
    """Imitation of the rule policy of a dialogue task `env`, by DAgger (Ross et al. 2011).

    It learns the rule policy's action at every turn, whoever led the dialogue there. With
    `rule_probability_end=1` the rule policy leads throughout, which is behavioural cloning.

    With `data`, a `Dataset`, it learns the actions of those dialogues, and plays nothing.
    A subclass may replace `loss`, `explore` and `extra_metrics`.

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
    positive_weight: float = setting(
        1.0,
        "if actions are bits, how many times more it costs to leave one out than to add one",
        low=1e-6,
        formerly=1.0,
    )

    action_kinds: ClassVar[tuple[str, ...]] = ("choice", "bits")
    tuned_as: ClassVar[str] = "imitation"
    _of_playing: ClassVar[Mapping[str, Any]] = {
        **dict.fromkeys(["epsilon", "capacity"], 0),
        **dict.fromkeys(["rule_probability_end", "rule_horizon"], 1),
    }

    def paper(self) -> Self:
        """DAgger at its simplest: the rule policy leads the first update's dialogues only."""
        return self.replace(epsilon=0.0, rule_horizon=1, weight_decay=0.0)

    def check(self) -> None:
        """Refuses settings that do not go together, or that do not suit the task."""
        super().check()
        if self.data is None and self._teacher is None:
            raise UsageError(f"{type(self.env).__name__} has no rule policy to imitate")
        if self._task.action_kind != "bits" and self._is_changed("positive_weight"):
            raise UsageError("positive_weight would have no effect: it is for sets of bits")

    def init(self, key: Key, weights: PyTree = None) -> State:
        """The first state, with the `weights` of an earlier run, or else with some from `key`."""
        weights, replay = self.new_weights(key) if weights is None else weights, None
        if self.data is None:
            example = Example(*self.blank_turn(), self._kind.blank(len(self.env.action_names)))
            replay = Replay.empty(example, self.capacity, self.env.max_turns)
        return State(weights, self.built_optimizer.init(weights), replay)

    def update(self, key: Key, state: State, step: Array) -> tuple[State, Metrics]:
        """Update number `step`: adds dialogues from `key` to the replay of `state`, and learns."""
        play_key, learn_key = random.split(key)
        outcome: Metrics = {}
        if self.data is None:
            state, outcome = self._gather(play_key, state, step * self.dialogues_per_update)
        source: Any = state.replay if self.data is None else self.data
        batches = Batches(
            source.at if self.data is None else self._from_data, self._history_turns()
        )
        count = batches.draws(self.batch_size)

        def mean_loss(weights: PyTree, number: Array) -> tuple[Array, Metrics]:
            batch_key, noise_key = random.split(random.fold_in(learn_key, number))
            places, keys = source.draw(batch_key, count), random.split(noise_key, count)
            losses, metrics = batches.assessed(functools.partial(assess, weights), places, keys)
            return losses.mean() + self._penalty(weights), metrics

        def assess(weights: PyTree, example: Example, key: Key) -> tuple[Array, Metrics]:
            loss, metrics = self._assess(weights, example, key)
            if (
                self.data is not None or batches.max_turns
            ):  # Otherwise none is drawn that is masked.
                loss = jnp.where(self._kind.is_legal(example.teacher_action, example.mask), loss, 0)
            return loss, metrics

        weights, optimizer_state, learnt = self.descend(
            mean_loss, self.gradient_steps, state.weights, state.optimizer_state
        )
        return State(weights, optimizer_state, state.replay), self._logged(outcome, learnt)

    @hook
    def loss(self, weights: PyTree, example: Example, key: Key | None = None) -> Array:
        """-log pi(the teacher's action | s) for one `example`, among the legal actions.

        pi has the `weights`, and `key` draws the network's noise.
        """
        return self._terms(weights, example, key)[0]

    def _terms(self, weights: PyTree, example: Example, key: Key | None) -> tuple[Array, Metrics]:
        logits = self.net_outputs(weights, example.obs, key) / self.temperature
        # The outputs learn the log odds plus this, as they would with the set bits weighted.
        shift = jnp.log(self.positive_weight) if self._task.action_kind == "bits" else None
        policy = self._kind(logits if shift is None else logits - shift, example.mask)
        agrees = (self._kind.greedy(logits, example.mask) == example.teacher_action).all()
        metrics = {"accuracy": jnp.float32(agrees), "entropy": policy.entropy()}
        return policy.cross_entropy(example.teacher_action), metrics

    @hook
    def extra_metrics(self, weights: PyTree, example: Example, key: Key) -> Metrics:
        """Further numbers to log, from the arguments of `loss`. The curve gets their means."""
        return {}

    @hook
    def explore(self, key: Key, outputs: Array, timestep: TimeStep, played: Array) -> Array:
        """The action to take in training, wherever the rule policy does not lead the dialogue.

        By default it is epsilon-greedy. The arguments are those of `DQN.explore`.
        """
        behaviour = BehaviourPolicy(self.greedy_policy(None), self.epsilon)
        return behaviour.draw(key, outputs, timestep.action_mask)[0]

    def policy(self, state: State) -> Greedy:
        """The greedy policy of the weights in `state`."""
        return self.greedy_policy(state.weights)

    def _gather(self, key: Key, state: State, played: Array) -> tuple[State, Metrics]:
        leads = linear(1, self.rule_probability_end, played / self.rule_horizon)
        behaviour = self._behaviour(state.weights, played, self.epsilon, 0.0, self._teacher, leads)
        history, _, outcome = self.play(key, behaviour)
        visited = jax.tree.map(lambda x: x[:, :-1], history.timestep)
        taught = history.carry.teacher_action[:, 1:]
        is_legal = jax.vmap(jax.vmap(self._kind.is_legal))(taught, visited.action_mask)
        replay: Any = state.replay
        examples = Example(visited.obs, visited.action_mask, taught)
        return state.replace(
            replay=replay.add(examples, history.turns[:, -1], drawn=is_legal)
        ), outcome

    def _from_data(self, rows: Array) -> Example:
        row = self._stored(rows)
        return Example(row.obs, row.mask, row.action)
