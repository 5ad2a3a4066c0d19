"""Double DQN (van Hasselt et al. 2016) for dialogue management."""

import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxdial.agents import dialogues
from jaxdial.agents.policies import BehaviourPolicy, Greedy
from jaxdial.core import Array, Key, Metrics, PyTree, TimeStep
from jaxdial.learners.base import DialogueLearner, linear, turns
from jaxdial.learners.optimizers import averaged
from jaxdial.ops import choice, returns
from jaxdial.ops.replay import Replay
from jaxdial.settings import setting
from jaxdial.workarounds import random


class Transition(struct.PyTreeNode):
    """Up to n steps. Its target is `reward + discount * value(next_obs)`."""

    obs: PyTree
    mask: Array
    action: Array
    reward: Array
    discount: Array
    next_obs: PyTree
    next_mask: Array


class State(struct.PyTreeNode):
    weights: PyTree
    target_weights: PyTree
    average_weights: PyTree
    optimizer_state: optax.OptState
    replay: Replay
    best_success: Array  # of any update's dialogues


class DQN(DialogueLearner):
    """Each update plays a few dialogues into the replay, then takes gradient steps on `loss`.

    Horizons count dialogues. The defaults are the `tuned` preset; `docs/dqn.md` gives the reason
    for each part.
    """

    # Targets
    discount: float = setting(0.98, "of the next turn's value", low=0, high=1)
    reward_scale: float = setting(0.025, "multiplies rewards before learning", low=0)
    double: bool = setting(True, "pick the next action with the online network", static=True)
    n_step: int = setting(6, "most turns that a return spans", low=1, high=100, static=True)
    action_gap: float = setting(
        0.6, "share of an action's regret taken off its target", low=0, high=1
    )
    target_rate: float = setting(0.3, "target network's step per update; 1 copies", low=0, high=1)
    skip_last_turn: bool = setting(
        False, "credit its reward to the turn before, as PyDial does", static=True
    )
    huber: bool = setting(False, "let the loss grow linearly past an error of 1", static=True)

    # Exploration
    epsilon_start: float = setting(0.05, "chance of a random action at first", low=0, high=1)
    epsilon_end: float = setting(0.03, "the same from epsilon_horizon on", low=0, high=1)
    epsilon_horizon: int = setting(2_000, "dialogues over which epsilon falls", low=1)
    epsilon_period: int = setting(0, "dialogues after which epsilon starts over; 0 never", low=0)
    temperature: float = setting(0.06, "of the softmax over values while training", low=0)
    rule_probability: float = setting(
        1.0, "chance at first that the rule leads a dialogue", low=0, high=1
    )
    rule_horizon: int = setting(300, "dialogues over which that falls to zero", low=1)

    # Replay
    capacity: int = setting(100_000, "transitions in the replay", low=1, high=2**24, static=True)
    batch_size: int = setting(64, "transitions per gradient step", low=1, static=True)
    warm_up: int = setting(
        0, "transitions in the replay before the first gradient step", low=0, static=True
    )
    gradient_steps: int = setting(60, "per update, at first", low=0)
    gradient_share: float = setting(0.16, "of those left from gradient_horizon on", low=0, high=1)
    gradient_horizon: int = setting(6_000, "dialogues over which gradient steps thin out", low=1)
    replay_passes: int = setting(
        0, "further gradient steps per update, as passes over the replay", low=0, static=True
    )
    flush_replay: bool = setting(
        False, "empty the replay at each best success rate of 0.3 or more", static=True
    )

    # Optimisation
    weight_decay: float = setting(0.4, "of the matrices, decoupled as in AdamW", low=0)
    average_rate: float = setting(
        0.002, "least step per update of the policy's mean weights; 1 copies", low=0, high=1
    )

    def check(self) -> None:
        super().check()
        self._check_cold_start("rule_probability")

    def init(self, key: Key, weights: PyTree = None) -> State:
        zero, seen = jnp.float32(0), self._example(key)
        weights = self._new_weights(key) if weights is None else weights
        example = Transition(*seen, jnp.int32(0), zero, zero, *seen)
        return State(
            weights=weights,
            target_weights=weights,
            average_weights=weights,
            optimizer_state=self._optimizer.init(weights),
            replay=Replay.empty(example, self.capacity),
            best_success=zero,
        )

    def update(self, key: Key, state: State, step: Array) -> tuple[State, Metrics]:
        play_key, learn_key = random.split(key)
        played = step * self.dialogues_per_update
        explorer = self._explorer(state.weights, played)
        history, actions, outcome = self._play(play_key, explorer)
        state = self._remember(state, history, actions, outcome["success"])
        state, loss = self.learn(learn_key, state, played)
        average = averaged(state.weights, state.average_weights, self.average_rate, step)
        metrics = {**outcome, "loss": loss, "epsilon": jnp.asarray(explorer.epsilon)}
        return state.replace(average_weights=average), metrics

    def learn(self, key: Key, state: State, played: Array) -> tuple[State, Array]:
        """An update's gradient steps on the replay after `played` dialogues, and their loss."""
        target = optax.incremental_update(state.weights, state.target_weights, self.target_rate)

        def mean_loss(weights: PyTree, number: Array) -> Array:
            own_key = random.fold_in(key, number)
            batch = state.replay.sample(own_key, self.batch_size)
            keys = random.split(random.fold_in(own_key, 2**31 - 1), self.batch_size)
            losses = jax.vmap(self.loss, (None, None, 0, 0))(weights, target, batch, keys)
            return losses.mean() + self._penalty(weights)

        share = linear(1, self.gradient_share, played / self.gradient_horizon)
        steps = jnp.ceil(share * self.gradient_steps).astype(jnp.int32)
        if self.replay_passes:
            steps += self.replay_passes * state.replay.size // self.batch_size
        if self.warm_up:  # Static, since a bound that differs by run slows a vmapped loop.
            steps *= state.replay.size >= jnp.minimum(self.warm_up, self.capacity)
        weights, optimizer_state, loss = self._descend(
            mean_loss, steps, state.weights, state.optimizer_state
        )
        state = state.replace(
            weights=weights, target_weights=target, optimizer_state=optimizer_state
        )
        return state, loss

    def loss(
        self,
        weights: PyTree,
        target_weights: PyTree,
        transition: Transition,
        key: Key | None = None,
    ) -> Array:
        """(y - Q(s, a))^2 / 2 for one transition, with maxima over the legal actions in

            y = r + discount * Q_target(s', argmax Q(s', .)) - action_gap * (max Q(s, .) - Q(s, a)).

        The last term is advantage learning (Bellemare et al. 2016), from the online network.
        """
        online, target = self._greedy(weights), self._greedy(target_weights)
        values, next_values = online.values(transition.obs, key), target.values(transition.next_obs)
        ranking = online.values(transition.next_obs) if self.double else next_values
        next_value = next_values[choice.greedy(ranking, transition.next_mask)]
        value = choice.taken(values, transition.action)
        regret = jnp.where(transition.mask, values, -jnp.inf).max() - value
        y = transition.reward + transition.discount * next_value - self.action_gap * regret
        penalty = optax.huber_loss if self.huber else optax.l2_loss
        return penalty(value, jax.lax.stop_gradient(y))

    def policy(self, state: State) -> Greedy:
        return self._greedy(state.average_weights)

    def _explorer(self, weights: PyTree, played: Array) -> BehaviourPolicy:
        since = jnp.where(self.epsilon_period > 0, played % self.epsilon_period, played)
        return BehaviourPolicy(
            greedy=self._greedy(weights),
            epsilon=linear(self.epsilon_start, self.epsilon_end, since / self.epsilon_horizon),
            temperature=self.temperature,
            rule=self._teacher,
            rule_probability=linear(self.rule_probability, 0, played / self.rule_horizon),
        )

    def _remember(
        self, state: State, history: dialogues.Dialogue, actions: Array, success: Array
    ) -> State:
        replay = state.replay
        if self.flush_replay:
            replay = replay.clear_if(success >= jnp.maximum(state.best_success, 0.3))
        if self.skip_last_turn:
            history = history.replace(timestep=jax.vmap(_cut_short)(history.timestep))
        transitions = turns(jax.vmap(self._transitions)(history, actions))
        replay = replay.add(transitions, valid=~history.timestep.done[:, :-1].ravel())
        return state.replace(replay=replay, best_success=jnp.maximum(state.best_success, success))

    def _transitions(self, history: dialogues.Dialogue, actions: Array) -> Transition:
        """A transition from each turn [T] of one dialogue."""
        before = jax.tree.map(lambda x: x[:-1], history.timestep)
        after = jax.tree.map(lambda x: x[1:], history.timestep)
        # As in Watkins's Q(lambda), a return stops short of an action that was not greedy.
        was_greedy = history.carry.was_greedy[1:]
        reward, discount, last = returns.n_step(
            rewards=self.reward_scale * after.reward,
            discounts=jnp.where(after.terminated, 0, jnp.float32(self.discount)),
            continues=was_greedy & ~before.done,
            n=self.n_step,
        )
        end = jax.tree.map(lambda x: x[last], after)
        return Transition(
            before.obs, before.action_mask, actions, reward, discount, end.obs, end.action_mask
        )


def _cut_short(timestep: TimeStep) -> TimeStep:
    """A dialogue [T + 1] that terminates a turn sooner, with the same total reward."""
    ends = jnp.append(timestep.terminated[1:], timestep.terminated[-1]).at[0].set(False)
    last_reward = jnp.where(ends & ~timestep.terminated, jnp.roll(timestep.reward, -1), 0)
    return timestep.replace(terminated=ends, reward=timestep.reward + last_reward)
