"""Double DQN (van Hasselt et al. 2016) for dialogue management."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import chex
import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxdial.agents import dialogues
from jaxdial.agents.policies import BehaviourPolicy, Greedy
from jaxdial.core import Array, Key, Metrics, PyTree, Stage, TimeStep
from jaxdial.errors import UsageError
from jaxdial.learners import base, optimizers
from jaxdial.learners.base import DialogueLearner, hook, linear
from jaxdial.learners.batches import Batches
from jaxdial.learners.dqn_presets import PAPER
from jaxdial.learners.optimizers import averaged
from jaxdial.ops import choice, returns
from jaxdial.ops.replay import Replay
from jaxdial.settings import setting
from jaxdial.workarounds import random


class Transition(struct.PyTreeNode):
    """The example of DQN's loss. It spans up to `n_step` turns.

    Args:
        obs: before the action, for `net_outputs`.
        mask: [A], true where an action was legal.
        action: the one that was taken.
        reward: the scaled and discounted sum over its turns.
        discount: the factor on the value of `next_obs`. It is 0 where the dialogue terminated.
        next_obs: after its last turn.
        next_mask: [A], likewise.
    """

    obs: PyTree
    mask: Array
    action: Array
    reward: Array
    discount: Array
    next_obs: PyTree
    next_mask: Array


class Step(struct.PyTreeNode):
    """A transition as it is stored. Its next observation is that of the row so far `ahead`."""

    obs: PyTree
    mask: Array
    action: Array
    reward: Array
    discount: Array
    ahead: Array


class State(struct.PyTreeNode):
    weights: PyTree
    target_weights: PyTree
    average_weights: PyTree
    optimizer_state: optax.OptState
    replay: Replay | None  # None with `data`
    best_success: Array  # of any update's dialogues
    head_start: Array | None = None  # the updates that a start counts for


class DQN(DialogueLearner):
    """Double DQN (van Hasselt et al. 2016), for a dialogue task `env`.

    Each update plays a few dialogues into the replay, then takes gradient steps on `loss`. The
    defaults add n-step returns, advantage learning, a start from the task's rule policy, and a
    running mean of the weights. `paper` switches those off. Horizons count dialogues.

    With `data`, a `Dataset`, it learns offline from one-step transitions, and plays nothing.
    A subclass may replace `loss`, `explore` and `extra_metrics`.

    Example:
        >>> learner = jd.DQN(jd.make("zodiac"), net=jd.MLP((64,)), discount=0.95)
        >>> run = jd.train(learner)  # doctest: +SKIP
    """

    # Targets
    discount: float = setting(0.98, base.DISCOUNT, low=0, high=1)
    reward_scale: float = setting(0.025, base.REWARD_SCALE, low=0)
    double: bool = setting(True, "pick the next action with the online network", static=True)
    n_step: int = setting(6, "most turns that a return spans", low=1, high=100, static=True)
    action_gap: float = setting(
        0.6, "share of an action's regret taken off its target (advantage learning)", low=0, high=1
    )
    target_rate: float = setting(0.3, "target network's step per update; 1 copies", low=0, high=1)

    # Exploration
    epsilon_start: float = setting(0.05, base.EPSILON_START, low=0, high=1)
    epsilon_end: float = setting(0.03, base.EPSILON_END, low=0, high=1)
    epsilon_horizon: int = setting(2_000, base.EPSILON_HORIZON, low=1)
    temperature: float = setting(
        0.06, "temperature of the softmax that draws actions in training; 0 is greedy", low=0
    )
    rule_probability: float = setting(1.0, base.RULE_PROBABILITY, low=0, high=1)
    rule_horizon: int = setting(300, base.RULE_HORIZON, low=1)

    # Replay
    capacity: int = setting(100_000, "transitions in the replay", low=1, high=2**24, static=True)
    batch_size: int = setting(64, "transitions per gradient step", low=1, static=True)
    gradient_steps: int = setting(60, f"{base.GRADIENT_STEPS}, at first", low=0)
    gradient_share: float = setting(
        0.16, "share of gradient_steps that is left from gradient_horizon on", low=0, high=1
    )
    gradient_horizon: int = setting(6_000, "dialogues over which gradient steps thin out", low=1)

    # Optimisation
    weight_decay: float = setting(0.4, base.WEIGHT_DECAY, low=0)
    average_rate: float = setting(0.002, base.AVERAGE_RATE, low=0, high=1)
    start_dialogues: int = setting(4_000, base.START_DIALOGUES, low=0, static=True)

    # Cooling
    learning_rate_share: float = setting(
        1.0, "share of learning_rate that is left from cooling_horizon on", low=0, high=1
    )
    temperature_share: float = setting(1.0, "the same for temperature", low=0, high=1)
    cooling_horizon: int = setting(4_000, "dialogues over which those two fall", low=1)

    # Only for copying PyDial's DQN or TC-Bot's. Each is off by default.
    skip_last_turn: bool = setting(
        False, "credit the last turn's reward to the turn before, as PyDial does", static=True
    )
    huber: bool = setting(False, "let the loss grow linearly past an error of 1", static=True)
    epsilon_period: int = setting(0, base.EPSILON_PERIOD, low=0)
    warm_up: int = setting(
        0, "transitions in the replay before the first gradient step", low=0, static=True
    )
    replay_passes: int = setting(
        0, "further gradient steps per update, as passes over the replay", low=0, static=True
    )
    flush_replay: bool = setting(
        False, "empty the replay at each best success rate of 0.3 or more", static=True
    )

    benchmarks: ClassVar[tuple[str, ...]] = ("step",)
    tuned_as: ClassVar[str] = "dqn"
    _of_playing: ClassVar[Mapping[str, Any]] = {
        **dict.fromkeys(["epsilon_start", "epsilon_end", "epsilon_horizon", "epsilon_period"], 0),
        **dict.fromkeys(["rule_probability", "rule_horizon", "gradient_horizon"], 0),
        **dict.fromkeys(["capacity", "warm_up", "flush_replay", "skip_last_turn"], 0),
        **dict.fromkeys(["n_step", "gradient_share", "temperature_share"], 1),
    }

    def paper(self) -> Self:
        """This learner as the system that its task comes from trains it; by default, as PyDial."""
        return self._with_preset(PAPER[self._task.origin])

    def check(self) -> None:
        """Refuses settings that do not go together, or that do not suit the task."""
        super().check()
        if self._is_changed("learning_rate_share") and self.learning_rate_share != 1:
            optimizers.check(self.optimizer, ["learning_rate_share"])
        if self.data is None:
            self._check_cold_start("rule_probability")
        elif self.data.rewards is None:
            raise UsageError("DQN needs data with rewards; give them to Dataset.of, or imitate")
        else:
            self.data.require_made_by(self.env, "reward")

    def stages(self, started: bool) -> list[Stage]:
        """None. If it is `started`, it refuses a cold start that would have no effect."""
        return self._no_stages(started, "rule_probability")

    def init(self, key: Key, weights: PyTree = None) -> State:
        """The first state, with the `weights` of an earlier run, or else with some from `key`."""
        head_start = self._head_start(weights)
        weights = self.new_weights(key) if weights is None else weights
        zero, replay = jnp.float32(0), None
        if self.data is None:
            example = Step(*self.blank_turn(), jnp.int32(0), zero, zero, jnp.int32(0))
            spare = self.capacity * self._reads_last_obs
            replay = Replay.empty(example, self.capacity, self.env.max_turns, spare)
        return State(
            weights=weights,
            target_weights=weights,
            average_weights=weights,
            optimizer_state=self.built_optimizer.init(weights),
            replay=replay,
            best_success=zero,
            head_start=head_start,
        )

    def update(self, key: Key, state: State, step: Array) -> tuple[State, Metrics]:
        """Update number `step`: fills the replay of `state` from `key`, then calls `learn`."""
        play_key, learn_key = random.split(key)
        played = step * self.dialogues_per_update
        outcome: Metrics = {}
        if self.data is None:
            behaviour = self._behaviour_policy(state.weights, played, self._trained(state, played))
            history, actions, outcome = self.play(play_key, behaviour)
            state = self._remember(state, history, actions, outcome["success"])
            outcome |= {"epsilon": jnp.asarray(behaviour.epsilon)}
        state, learnt = self.learn(learn_key, state, played)
        average = averaged(state.weights, state.average_weights, self.average_rate, step)
        return state.replace(average_weights=average), self._logged(outcome, learnt)

    def learn(self, key: Key, state: State, played: Array) -> tuple[State, Metrics]:
        """The `state` after the gradient steps due at `played` dialogues, and their metrics.

        `key` draws the batches.
        """
        target = optax.incremental_update(state.weights, state.target_weights, self.target_rate)
        source: Any = state.replay if self.data is None else self.data
        read = source.at if self.data is None else self._from_data
        batches = Batches(read, self._history_turns(), _transitions)
        count = batches.draws(self.batch_size)

        def mean_loss(weights: PyTree, number: Array) -> tuple[Array, Metrics]:
            own_key = random.fold_in(key, number)
            keys = random.split(random.fold_in(own_key, 2**31 - 1), count)
            assess = functools.partial(self._assess, weights, target)
            losses, metrics = batches.assessed(assess, source.draw(own_key, count), keys)
            return losses.mean() + self._penalty(weights), metrics

        trained = self._trained(state, played)
        progress = trained / self.gradient_horizon if self.data is None else 0
        steps = linear(1, self.gradient_share, progress) * self.gradient_steps
        if state.head_start is not None and self.data is None:
            # Many steps on the first few dialogues would overwrite what the start knows.
            steps *= linear(0, 1, (played / self.dialogues_per_update + 1) / state.head_start)
        steps = jnp.ceil(steps).astype(jnp.int32)
        if self.replay_passes:
            steps += self.replay_passes * source.size // self.batch_size
        if self.warm_up:  # Static, since a bound that differs by run slows a vmapped loop.
            steps *= source.size >= jnp.minimum(self.warm_up, self.capacity)
        share = linear(1, self.learning_rate_share, trained / self.cooling_horizon)
        cooled = self.replace(learning_rate=self.learning_rate * share)
        weights, optimizer_state, metrics = cooled.descend(
            mean_loss, steps, state.weights, state.optimizer_state
        )
        state = state.replace(
            weights=weights, target_weights=target, optimizer_state=optimizer_state
        )
        return state, metrics

    @hook
    def loss(
        self,
        weights: PyTree,
        target_weights: PyTree,
        transition: Transition,
        key: Key | None = None,
    ) -> Array:
        """(y - Q(s, a))^2 / 2 for one `transition`, with maxima over the legal actions in

            y = r + discount * Q_target(s', argmax Q(s', .)) - action_gap * (max Q(s, .) - Q(s, a)).

        The last term is advantage learning (Bellemare et al. 2016), from the online network.
        Q has the `weights`, and Q_target the `target_weights`. `key` draws the network's noise.
        """
        return self._terms(weights, target_weights, transition, key)[0]

    def _terms(
        self, weights: PyTree, target_weights: PyTree, transition: Transition, key: Key | None
    ) -> tuple[Array, Metrics]:
        values = self.net_outputs(weights, transition.obs, key)
        next_values = self.net_outputs(target_weights, transition.next_obs)
        chex.assert_equal_shape([values, transition.mask, transition.next_mask])
        ranking = self.net_outputs(weights, transition.next_obs) if self.double else next_values
        next_value = next_values[choice.greedy(ranking, transition.next_mask)]
        value = choice.taken(values, transition.action)
        regret = jnp.where(transition.mask, values, -jnp.inf).max() - value
        y = transition.reward + transition.discount * next_value - self.action_gap * regret
        penalty = optax.huber_loss if self.huber else optax.l2_loss
        logits = jax.lax.stop_gradient(values) / jnp.maximum(self.temperature, 1e-6)
        entropy = self._kind(logits, transition.mask).entropy()
        metrics = {"q_value": value, "td_error": abs(y - value), "entropy": entropy}
        return penalty(value, jax.lax.stop_gradient(y)), metrics

    @hook
    def extra_metrics(
        self, weights: PyTree, target_weights: PyTree, transition: Transition, key: Key
    ) -> Metrics:
        """Further numbers to log, from the arguments of `loss`. The curve gets their means."""
        return {}

    @hook
    def explore(self, key: Key, values: Array, timestep: TimeStep, played: Array) -> Array:
        """The action to take in training, wherever the rule policy does not lead the dialogue.

        By default it is random with a chance of epsilon, and else drawn from a softmax.

        Args:
            key: for this turn's random choices.
            values: [A], the network's.
            timestep: this turn's, with its `action_mask`.
            played: how many dialogues the earlier updates have played.
        """
        return self._behaviour_policy(None, played, played).draw(key, values, timestep.action_mask)[
            0
        ]

    def policy(self, state: State) -> Greedy:
        """The greedy policy of the mean weights in `state`."""
        return self.greedy_policy(state.average_weights)

    def _trained(self, state: State, played: Array) -> Array:
        """The dialogues that were `played`, and those that a start counts for."""
        return played + self.start_dialogues * (state.head_start is not None)

    def _behaviour_policy(self, weights: PyTree, played: Array, trained: Array) -> BehaviourPolicy:
        epsilon = base.epsilon(self, played)
        leads = linear(self.rule_probability, 0, trained / self.rule_horizon)
        cooled = self.temperature * linear(
            1, self.temperature_share, trained / self.cooling_horizon
        )
        return self._behaviour(weights, played, epsilon, cooled, self._teacher, leads)

    @property
    def _reads_last_obs(self) -> bool:
        """Whether the observation after a termination may count. Our loss multiplies it by 0."""
        return self._is_replaced("loss") or self._is_replaced("extra_metrics")

    def _remember(
        self, state: State, history: dialogues.Dialogue, actions: Array, success: Array
    ) -> State:
        replay: Any = state.replay
        if self.flush_replay:
            replay = replay.clear_if(success >= jnp.maximum(state.best_success, 0.3))
        if self.skip_last_turn:
            history = history.replace(timestep=jax.vmap(_cut_short)(history.timestep))
        turns = (~history.timestep.done[:, :-1]).sum(1, dtype=jnp.int32)
        rows = turns + (~history.timestep.terminated[:, -1] | self._reads_last_obs)
        replay = replay.add(jax.vmap(self._steps)(history, actions, rows), turns, rows)
        return state.replace(replay=replay, best_success=jnp.maximum(state.best_success, success))

    def _steps(self, history: dialogues.Dialogue, actions: Array, rows: Array) -> Step:
        """A step for each observation [T + 1] of one dialogue, of which so many `rows` are kept."""
        timestep = history.timestep
        # As in Watkins's Q(lambda), a return stops short of an action that was not greedy.
        was_greedy = history.carry.was_greedy[1:]
        reward, discount, last = returns.n_step(
            rewards=self.reward_scale * timestep.reward[1:],
            discounts=jnp.where(timestep.terminated[1:], 0, jnp.float32(self.discount)),
            continues=was_greedy & ~timestep.done[:-1],
            n=self.n_step,
        )
        ahead = jnp.minimum(last + 1, rows - 1) - jnp.arange(len(last), dtype=jnp.int32)
        padded = (jnp.pad(x, (0, 1)) for x in (actions, reward, discount, ahead))
        return Step(timestep.obs, timestep.action_mask, *padded)

    def _from_data(self, rows: Array) -> Step:
        row = self._stored(rows)
        reward = self.reward_scale * jnp.asarray(row.reward)
        discount = jnp.where(row.terminates, 0, jnp.float32(self.discount))
        return Step(row.obs, row.mask, row.action, reward, discount, jnp.ones_like(rows))


def _transitions(at: Callable[..., Step]) -> Transition:
    now = at()
    then = at(now.ahead)
    return Transition(now.obs, now.mask, now.action, now.reward, now.discount, then.obs, then.mask)


def _cut_short(timestep: TimeStep) -> TimeStep:
    """A dialogue [T + 1] that terminates a turn sooner, with the same total reward."""
    ends = jnp.append(timestep.terminated[1:], timestep.terminated[-1]).at[0].set(False)
    last_reward = jnp.where(ends & ~timestep.terminated, jnp.roll(timestep.reward, -1), 0)
    return timestep.replace(terminated=ends, reward=timestep.reward + last_reward)
