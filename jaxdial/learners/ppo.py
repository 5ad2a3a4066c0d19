"""Proximal policy optimisation (Schulman et al. 2017), and A2C (Mnih et al. 2016) as a setting."""

import functools
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxdial.agents import dialogues, networks
from jaxdial.agents.policies import BehaviourPolicy, Greedy
from jaxdial.core import Array, Key, Metrics, PyTree, Stage, TimeStep
from jaxdial.errors import UsageError
from jaxdial.learners import base
from jaxdial.learners.base import DialogueLearner, hook, linear, turns
from jaxdial.learners.batches import Batches
from jaxdial.learners.optimizers import averaged
from jaxdial.ops import returns
from jaxdial.ops.replay import Places
from jaxdial.settings import setting
from jaxdial.workarounds import random
from jaxdial.workarounds.barrier import computed_once
from jaxdial.workarounds.random import CounterRNG

_EPOCHS = "passes over the turns of an update"
_BATCH_SIZE = "turns per gradient step; 0 for all"


class Turn(struct.PyTreeNode):
    """The example of PPO's loss.

    Args:
        obs: for `net_outputs`.
        mask: [A], true where an action was legal.
        action: the one that was taken.
        log_probability: of that action, when it was taken.
        advantage: of that action.
        target: for the value.
        teacher_action: what the rule policy would have done.
        teacher_weight: of the loss for differing from it.
    """

    obs: PyTree
    mask: Array
    action: Array
    log_probability: Array
    advantage: Array
    target: Array
    teacher_action: Array
    teacher_weight: Array


class Networks(struct.PyTreeNode):
    """The weights that PPO's loss gets: two sets for `net`.

    Args:
        actor: whose outputs, divided by the temperature, are the policy's logits.
        critic: the mean of whose outputs is the value.
    """

    actor: PyTree
    critic: PyTree


class State(struct.PyTreeNode):
    weights: Networks
    average_actor: PyTree
    optimizer_state: optax.OptState
    head_start: Array | None = None  # the updates that a start counts for


class PPO(DialogueLearner):
    """Proximal policy optimisation (Schulman et al. 2017), for a dialogue task `env`.

    Each update plays dialogues to their end, then makes a few passes of `loss` over their turns.
    Actions are drawn from a softmax over the legal ones. The trained policy takes the likeliest.
    Where an action is a set of bits, each legal bit is drawn by the sigmoid of its output.

    A subclass may replace `loss`, `explore` and `extra_metrics`.

    Example:
        >>> learner = jd.PPO(jd.make("zodiac"), clip=0.1)
        >>> run = jd.train(learner)  # doctest: +SKIP
    """

    discount: float = setting(0.99, base.DISCOUNT, low=0, high=1)
    trace_decay: float = setting(0.8, "lambda of the generalised advantage", low=0, high=1)
    reward_scale: float = setting(0.05, base.REWARD_SCALE, low=0)
    temperature: float = setting(0.25, base.TEMPERATURE, low=1e-6)
    clip: float = setting(0.2, "how far from 1 a probability ratio is rewarded", low=0)
    entropy_weight: float = setting(0.02, "weight of the bonus for the policy's entropy", low=0)
    rule_weight: float = setting(
        1.0, "weight, at first, of the loss for differing from the rule policy", low=0
    )
    rule_horizon: int = setting(1_500, "dialogues over which rule_weight falls to 0", low=1)
    normalise: bool = setting(True, "standardise each update's advantages", static=True)
    epochs: int = setting(4, _EPOCHS, low=1)
    batch_size: int = setting(64, _BATCH_SIZE, low=0, static=True)
    average_rate: float = setting(0.002, base.AVERAGE_RATE, low=0, high=1)
    start_dialogues: int = setting(4_000, base.START_DIALOGUES, low=0, static=True)

    action_kinds: ClassVar[tuple[str, ...]] = ("choice", "bits")
    tuned_as: ClassVar[str] = "ppo"

    def paper(self) -> Self:
        """This learner with the settings of the paper's table 3, for continuous control."""
        return self._with_preset(_SCHULMAN)

    def check(self) -> None:
        """Refuses settings that do not go together, or that do not suit the task."""
        super().check()
        self._check_cold_start("rule_weight")

    def stages(self, started: bool) -> list[Stage]:
        """None. If it is `started`, it refuses a cold start that would have no effect."""
        return self._no_stages(started, "rule_weight")

    def init(self, key: Key, weights: PyTree = None) -> State:
        """The first state, with the `weights` of an earlier run, or else with some from `key`."""
        actor, critic = map(self.new_weights, random.split(key))
        both = Networks(actor if weights is None else weights, critic)
        return State(both, both.actor, self.built_optimizer.init(both), self._head_start(weights))

    def update(self, key: Key, state: State, step: Array) -> tuple[State, Metrics]:
        """Update number `step`: plays dialogues from `key`, then improves `state` on them."""
        play_key, order_key, noise_key = random.split(key, 3)
        so_far, age = step * self.dialogues_per_update, base.age(step, state.head_start)
        behaviour = self._behaviour(
            state.weights.actor, so_far, 0.0, self.temperature, self._teacher
        )
        history, actions, outcome = self.play(play_key, behaviour)
        played = turns(
            jax.vmap(self._turns, (None, None, 0, 0))(state.weights, age, history, actions)
        )
        is_real = ~history.timestep.done[:, :-1].ravel()
        if self.normalise:
            advantage = jax.nn.standardize(played.advantage, where=is_real)
            played = played.replace(advantage=advantage)

        # Batches hold real turns only, and run on from one pass into the next, so they are full.
        batches = Batches(
            lambda rows: jax.tree.map(lambda x: x[rows], played), self._history_turns()
        )
        lengths, limit = history.turns[:, -1], self.env.max_turns
        if batches.max_turns:  # A dialogue's first turn stands for all of its turns.
            real, count = limit * jnp.arange(len(lengths)), jnp.int32(len(lengths))
            size = min(batches.draws(self.batch_size) or len(real), len(real))
        else:
            real, count = jnp.flatnonzero(is_real, size=len(is_real)), is_real.sum(dtype=jnp.int32)
            size = self.batch_size or len(real)
        stride, total = jnp.clip(count, 1, size), self.epochs * count

        def mean_loss(weights: Networks, batch: Array) -> tuple[Array, Metrics]:
            places = jnp.int32(batch) * stride + jnp.arange(size, dtype=jnp.int32)
            rng = CounterRNG.of(order_key).fork(places // count)
            rows = computed_once(real[rng.shuffle(places % count, count)])
            keys = random.split(random.fold_in(noise_key, batch), size)
            chosen = Places(rows, rows % limit, lengths[rows // limit])
            found = batches.assessed(functools.partial(self._assess, weights), chosen, keys)
            if batches.max_turns:
                found = jax.tree.map(lambda x: x * chosen.turns / lengths.mean(), found)
            counts = places < jnp.minimum((batch + 1) * stride, total)
            penalty = self._penalty(weights.actor) + self._penalty(weights.critic)
            losses, metrics = found
            return losses.sum(where=counts) / stride + penalty, metrics

        weights, optimizer_state, learnt = self.descend(
            mean_loss, -(-total // stride), state.weights, state.optimizer_state
        )
        average = averaged(weights.actor, state.average_actor, self.average_rate, age)
        state = State(weights, average, optimizer_state, state.head_start)
        return state, self._logged(outcome, learnt)

    @hook
    def loss(self, weights: Networks, turn: Turn, key: Key | None = None) -> Array:
        """Equation 9 for one `turn`, with r the action's probability now over that when taken:

        -min(r A, clip(r) A) + (V(s) - target)^2 / 2 - entropy_weight * H(pi(. | s)).

        Early on, -log pi(the rule's action | s) is added (kickstarting, Schmitt et al. 2018).
        pi and V have the `weights`, and `key` draws the network's noise.
        """
        return self._terms(weights, turn, key)[0]

    def _terms(self, weights: Networks, turn: Turn, key: Key | None) -> tuple[Array, Metrics]:
        logits = self.net_outputs(weights.actor, turn.obs, key) / self.temperature
        policy = self._kind(logits, turn.mask)
        ratio = jnp.exp(policy.log_probability(turn.action) - turn.log_probability)
        clipped = jnp.clip(ratio, 1 - self.clip, 1 + self.clip)
        gain = jnp.minimum(ratio * turn.advantage, clipped * turn.advantage)
        entropy = policy.entropy()
        value = self.net_outputs(weights.critic, turn.obs, key).mean()
        error = optax.l2_loss(value, turn.target)
        imitation = -turn.teacher_weight * policy.log_probability(turn.teacher_action)
        metrics = {"value": value, "td_error": abs(turn.target - value), "entropy": entropy}
        return error - gain - self.entropy_weight * entropy + imitation, metrics

    @hook
    def extra_metrics(self, weights: Networks, turn: Turn, key: Key) -> Metrics:
        """Further numbers to log, from the arguments of `loss`. The curve gets their means."""
        return {}

    @hook
    def explore(
        self, key: Key, outputs: Array, timestep: TimeStep, played: Array
    ) -> tuple[Array, Array]:
        """The action to take in training, and the log of the chance that it had of being taken.

        By default it is drawn from the policy. The arguments are those of `DQN.explore`.
        """
        behaviour = BehaviourPolicy(self.greedy_policy(None), 0.0, self.temperature)
        return behaviour.draw(key, outputs, timestep.action_mask)

    def policy(self, state: State) -> Greedy:
        """The greedy policy of the actor's mean weights in `state`."""
        return self.greedy_policy(state.average_actor)

    def _explored(
        self, played: Array, key: Key, outputs: Array, timestep: TimeStep
    ) -> tuple[Array, Array]:
        found = self._hooked("explore", key, outputs, timestep, played)
        if (
            not isinstance(found, tuple)
            or len(found) != 2
            or found[1] is None
            or jnp.ndim(found[1])
        ):
            raise UsageError("PPO's explore must return (action, the log of its chance)")
        return found

    def _turns(
        self, weights: Networks, step: Array, history: dialogues.Dialogue, actions: Array
    ) -> Turn:
        """The turns [T] of one dialogue, with generalised advantages (Schulman et al. 2016)."""
        outputs = networks.unroll(self.sized_net, weights.critic, history.timestep.obs)
        values = computed_once(outputs).mean(-1)  # Fused with its mean, the last product crawls.
        before = jax.tree.map(lambda x: x[:-1], history.timestep)
        after = jax.tree.map(lambda x: x[1:], history.timestep)
        targets = returns.lambda_returns(
            rewards=self.reward_scale * after.reward,
            discounts=jnp.where(after.terminated, 0, jnp.float32(self.discount)),
            next_values=values[1:],
            decays=jnp.where(after.done, 0, self.trace_decay),
        )
        behaviour = jax.tree.map(lambda x: x[1:], history.carry)
        progress = step * self.dialogues_per_update / self.rule_horizon
        weight = linear(self.rule_weight, 0, progress) * (self._teacher is not None)
        return Turn(
            obs=before.obs,
            mask=before.action_mask,
            action=actions,
            log_probability=behaviour.log_probability,
            advantage=targets - values[:-1],
            target=targets,
            teacher_action=behaviour.teacher_action,
            teacher_weight=weight
            * jax.vmap(self._kind.is_legal)(behaviour.teacher_action, before.action_mask),
        )


class A2C(PPO):
    """Advantage actor-critic (Mnih et al. 2016), for a dialogue task `env`.

    It is `PPO` with one gradient step on all turns of an update. The policy has not moved by then,
    so no ratio is clipped.

    Example:
        >>> learner = jd.A2C(jd.make("zodiac"), entropy_weight=0.05)
        >>> run = jd.train(learner)  # doctest: +SKIP
    """

    learning_rate: float = setting(1.5e-3, base.LEARNING_RATE, low=0)
    # One step on a few dialogues is noisy. With less of these two, it unlearns `movie`.
    entropy_weight: float = 0.1
    rule_horizon: int = 4_000
    dialogues_per_update: int = setting(4, base.DIALOGUES_PER_UPDATE, low=1, static=True)
    epochs: int = setting(1, _EPOCHS, low=1)
    batch_size: int = setting(0, _BATCH_SIZE, low=0, static=True)

    tuned_as: ClassVar[str] = "a2c"

    def paper(self) -> Self:
        """This learner with the sizes and rates of the PyDial benchmark, but on-policy."""
        return self._with_preset(_PYDIAL)


_SCHULMAN = {
    "net.hidden": (64, 64),
    "discount": 0.99,
    "trace_decay": 0.95,
    "temperature": 1.0,
    "clip": 0.2,
    "entropy_weight": 0.0,
    "rule_weight": 0.0,
    "epochs": 10,
    "batch_size": 64,
    "learning_rate": 3e-4,
    "weight_decay": 0.0,
    "average_rate": 1.0,
}
_PYDIAL = {
    "net.hidden": (200, 75),
    "discount": 0.99,
    "trace_decay": 0.0,
    "reward_scale": 0.05,
    "temperature": 1.0,
    "entropy_weight": 0.1,
    "rule_weight": 0.0,
    "rule_horizon": 1_500,
    "normalise": False,
    "dialogues_per_update": 2,
    "learning_rate": 1e-3,
    "weight_decay": 0.0,
    "average_rate": 1.0,
}
