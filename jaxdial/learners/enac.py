"""The episodic natural actor-critic (Peters and Schaal 2008), with a replay (Su et al. 2017).

Axes: B dialogues, T turns, A actions.
"""

import functools
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxdial.agents import dialogues, networks
from jaxdial.agents.policies import BehaviourPolicy, Greedy
from jaxdial.core import Array, Key, Metrics, PyTree, Stage
from jaxdial.envs.slot_filling.env import PYDIAL_ENAC
from jaxdial.learners import base, optimizers
from jaxdial.learners.base import DialogueLearner, linear
from jaxdial.ops.replay import Replay
from jaxdial.settings import setting
from jaxdial.workarounds import random

dot = functools.partial(jnp.dot, precision="highest")


class Episode(struct.PyTreeNode):
    """The turns [T] of one dialogue."""

    obs: PyTree
    mask: Array
    action: Array
    log_probability: Array  # of that action, when it was taken
    reward: Array  # scaled
    is_real: Array


class State(struct.PyTreeNode):
    weights: PyTree
    average_weights: PyTree
    optimizer_state: optax.OptState
    replay: Replay  # of episodes
    head_start: Array | None  # the updates that a start counts for


class ENAC(DialogueLearner):
    """The episodic natural actor-critic (Peters and Schaal 2008), for a dialogue task `env`.

    The natural gradient is the w that best fits, over a batch of dialogues,

        (sum over turns of grad log pi(a | s)) . w + a constant = the dialogue's return.

    Each update plays a few dialogues into a replay, and gives the optimizer one such gradient.

    Example:
        >>> learner = jd.ENAC(jd.make("restaurant"), batch_size=32)
        >>> run = jd.train(learner)  # doctest: +SKIP
    """

    reward_scale: float = setting(0.05, base.REWARD_SCALE, low=0)
    temperature: float = setting(0.25, base.TEMPERATURE, low=1e-6)
    damping: float = setting(
        0.5, "ridge penalty on w, relative to the mean squared length of a gradient", low=1e-6
    )
    shrinks_constant: bool = setting(
        True, "penalise the constant too; a free one learns far worse from a replay", static=True
    )
    entropy_weight: float = setting(0.0, "weight of the entropy beside each log pi", low=0)
    least_weight: float = setting(
        1.0, "least importance weight of a replayed reward; the most is 1", low=0, high=1
    )
    capacity: int = setting(200, "dialogues in the replay", low=1, high=2**20, static=True)
    batch_size: int = setting(64, "dialogues per natural gradient", low=1, high=4096, static=True)
    epsilon_start: float = setting(0.1, base.EPSILON_START, low=0, high=1)
    epsilon_end: float = setting(0.0, base.EPSILON_END, low=0, high=1)
    epsilon_horizon: int = setting(4_000, base.EPSILON_HORIZON, low=1)
    rule_probability: float = setting(1.0, base.RULE_PROBABILITY, low=0, high=1)
    rule_horizon: int = setting(300, base.RULE_HORIZON, low=1)
    average_rate: float = setting(0.002, base.AVERAGE_RATE, low=0, high=1)
    start_dialogues: int = setting(4_000, base.START_DIALOGUES, low=0, static=True)

    # Only for copying PyDial's eNAC. Slot-filling tasks turn these on.
    epsilon_period: int = setting(0, base.EPSILON_PERIOD, low=0)
    plays_greedily: bool = setting(False, "explore by epsilon alone, not by pi", static=True)
    unmasked: bool = setting(False, "let pi spread over the masked actions too", static=True)
    last_reward_only: bool = setting(
        False, "drop a dialogue's last action, and all rewards but the last", static=True
    )

    tuned_as: ClassVar[str] = "enac"

    def paper(self) -> Self:
        """This learner as the PyDial benchmark trains it."""
        return self._with_preset(PYDIAL_ENAC)

    def check(self) -> None:
        """Refuses settings that do not go together, or that do not suit the task."""
        super().check()
        self._check_cold_start("rule_probability")

    def stages(self, started: bool) -> list[Stage]:
        """None. If it is `started`, it refuses a cold start that would have no effect."""
        return self._no_stages(started, "rule_probability")

    def init(self, key: Key, weights: PyTree = None) -> State:
        """The first state, with the `weights` of an earlier run, or else with some from `key`."""
        head_start = self._head_start(weights)
        weights, zero = self.new_weights(key) if weights is None else weights, jnp.float32(0)
        turn = Episode(*self.blank_turn(), jnp.int32(0), zero, zero, jnp.bool_(False))
        episode = jax.tree.map(lambda x: jax.lax.broadcast(x, (self.env.max_turns,)), turn)
        replay = Replay.empty(episode, self.capacity, max_turns=1)
        return State(weights, weights, self.built_optimizer.init(weights), replay, head_start)

    def update(self, key: Key, state: State, step: Array) -> tuple[State, Metrics]:
        """Update number `step`: adds dialogues from `key` to the replay of `state`, and steps."""
        play_key, batch_key, noise_key = random.split(key, 3)
        age = base.age(step, state.head_start)
        behaviour = self._behaviour_policy(state.weights, step, age)
        history, actions, outcome = self.play(play_key, behaviour)
        played = jax.vmap(self._episode, (0, 0, None))(history, actions, behaviour.epsilon)
        replay = state.replay.add(
            jax.tree.map(lambda x: x[:, None], played), jnp.ones(len(actions), jnp.int32)
        )
        batch, keys = (
            replay.sample(batch_key, self.batch_size),
            random.split(noise_key, self.batch_size),
        )
        scores, (returns, entropy) = jax.vmap(
            jax.grad(self.log_likelihood, has_aux=True), (None, 0, 0)
        )(state.weights, batch, keys)
        natural, error = natural_gradient(scores, returns, self.damping, self.shrinks_constant)
        penalty = jax.grad(lambda weights: jnp.float32(self._penalty(weights)))(state.weights)
        weights, optimizer_state = optimizers.gradient_step(
            self.built_optimizer,
            optax.tree.sub(penalty, natural),
            state.weights,
            state.optimizer_state,
        )
        average = optimizers.averaged(weights, state.average_weights, self.average_rate, age)
        learnt = {"loss": error, "entropy": entropy.mean()}
        state = State(weights, average, optimizer_state, replay, state.head_start)
        return state, self._logged(outcome, learnt)

    def log_likelihood(
        self, weights: PyTree, episode: Episode, key: Key | None = None
    ) -> tuple[Array, tuple[Array, Array]]:
        """The sum of log pi(a | s) over an `episode`. Also its return, and its mean entropy.

        pi has the `weights`, and `key` draws the network's noise. Each reward is weighted by how
        much likelier its actions so far are now than when they were taken, within limits.
        """

        def assess(outputs: Array, mask: Array, action: Array) -> tuple[Array, Array]:
            policy = self._kind(outputs / self.temperature, mask | self.unmasked)
            return policy.log_probability(action), policy.entropy()

        outputs = networks.unroll(self.sized_net, weights, episode.obs, key)
        log_policy, entropy = jax.vmap(assess)(outputs, episode.mask, episode.action)
        log_ratio = jnp.cumsum(jnp.where(episode.is_real, log_policy - episode.log_probability, 0))
        importance = jnp.maximum(jnp.exp(jnp.minimum(log_ratio, 0)), self.least_weight)
        total = (log_policy + self.entropy_weight * entropy).sum(where=episode.is_real)
        return total, ((importance * episode.reward).sum(), entropy.mean(where=episode.is_real))

    def policy(self, state: State) -> Greedy:
        """The greedy policy of the mean weights in `state`."""
        return self.greedy_policy(state.average_weights)

    def _behaviour_policy(self, weights: PyTree, step: Array, age: Array) -> BehaviourPolicy:
        epsilon = base.epsilon(self, step * self.dialogues_per_update)
        temperature = 0.0 if self.plays_greedily else self.temperature
        leads = linear(
            self.rule_probability, 0, age * self.dialogues_per_update / self.rule_horizon
        )
        return BehaviourPolicy(
            self.greedy_policy(weights), epsilon, temperature, self._teacher, leads
        )

    def _episode(
        self, history: dialogues.Dialogue, actions: Array, epsilon: Array | float
    ) -> Episode:
        before = jax.tree.map(lambda x: x[:-1], history.timestep)
        is_real = ~before.done
        reward = self.reward_scale * jnp.where(is_real, history.timestep.reward[1:], 0)
        if self.last_reward_only:
            turn, last = jnp.arange(len(actions)), history.turns[-1] - 1
            is_real = turn < jnp.maximum(last, 1)
            reward = jnp.where(turn == jnp.maximum(last - 1, 0), reward[last], 0)
        own = (1 - epsilon) * jnp.exp(history.carry.log_probability[1:])
        chance = jnp.maximum(own + epsilon / before.action_mask.sum(1), 1e-30)
        return Episode(before.obs, before.action_mask, actions, jnp.log(chance), reward, is_real)


def natural_gradient(
    scores: PyTree, returns: Array, damping: float, shrinks_constant: bool = False
) -> tuple[PyTree, Array]:
    """The ridge regression of `returns` [B] on `scores` [B, ...] and a constant, and its error.

    There are far fewer dialogues than weights, so it solves for a coefficient of each dialogue.
    """
    rows = [x.reshape(len(returns), -1) for x in jax.tree.leaves(scores)]
    gram = sum((dot(x, x.T) for x in rows), jnp.float32(1))  # [B, B]
    lengths = jnp.diagonal(gram)
    if not shrinks_constant:  # Centring takes it out of the fit.
        gram = gram - gram.mean(0, keepdims=True) - gram.mean(1, keepdims=True) + gram.mean()
        returns = returns - returns.mean()
    ridge = jnp.maximum(damping * lengths.mean(), 1e-6 * lengths.max())  # Less would round away.
    coefficients = jnp.linalg.solve(gram + ridge * jnp.eye(len(gram), dtype=gram.dtype), returns)
    coefficients -= 0 if shrinks_constant else coefficients.mean()  # which only rounding moves
    fitted = jax.tree.map(lambda x: jnp.tensordot(coefficients, x, 1, precision="highest"), scores)
    return fitted, ((ridge * coefficients) ** 2).mean() / 2
