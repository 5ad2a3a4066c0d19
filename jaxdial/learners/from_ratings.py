"""Further training of a policy on dialogues that people have rated."""

import os
from typing import Any, Self

import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxdial.agents.policies import BehaviourPolicy, Greedy
from jaxdial.chat.ratings import Decision, Ratings, read
from jaxdial.core import Array, Key, Metrics, PyTree, Stage
from jaxdial.errors import UsageError
from jaxdial.learners import base
from jaxdial.learners.base import DialogueLearner, turns
from jaxdial.ops import choice
from jaxdial.settings import fixed, override, setting, validated
from jaxdial.workarounds import random
from jaxdial.workarounds.modes import in_default_modes


class State(struct.PyTreeNode):
    weights: PyTree
    first_weights: PyTree
    temperature: Array
    optimizer_state: optax.OptState


class Rated(DialogueLearner):
    """Trains a policy further on dialogues that people have rated. It is experimental.

    The method is jaxdial's own, and has no paper. Build it by `Rated.of`, which takes its `env`
    and `net` from a trained run's learner, and give that run as `start`. It makes the actions of
    successes likelier and those of failures less so.

    The chance pi(a | s) of each rated action is fitted to its dialogue's rating by cross-entropy.
    At those turns and on simulated dialogues, KL(reference || pi) holds the policy near the one of
    `start=`. That reference is tilted by exp(-dislike(a)), so that what many ratings say about an
    action carries over to dialogues that nobody has rated.

    Example:
        >>> first = jd.train(jd.DQN(jd.make("zodiac")))  # doctest: +SKIP
        >>> rated = jd.Rated.of(first.learner, "rated.jsonl")  # doctest: +SKIP
        >>> second = jd.train(rated, start=first)  # doctest: +SKIP
    """

    ratings: Ratings | None = fixed(default=None)
    learning_rate: float = setting(3e-4, base.LEARNING_RATE, low=0)
    doubt: float = setting(
        10.0, "number of rated dialogues at which ratings get half their weight", low=0
    )
    dislike_weight: float = setting(1.0, "weight of an action's blame in unrated dialogues", low=0)
    anchor: float = setting(0.5, "weight of the first policy at the rated turns", low=0)
    simulated_anchor: float = setting(
        4.0, "weight of the first policy in simulated dialogues", low=0
    )
    epsilon: float = setting(0.1, "chance of a random action in simulated dialogues", low=0, high=1)
    batch_size: int = setting(
        64, "rated turns, and simulated ones, per gradient step", low=1, static=True
    )
    gradient_steps: int = setting(10, base.GRADIENT_STEPS, low=0)

    @classmethod
    def of(cls, learner: Any, file: str | os.PathLike[str], **settings: Any) -> Self:
        """The learner for a file of ratings.

        Args:
            learner: whose task and network it takes, such as `run.learner`.
            file: written by `Agent.rate` or `jaxdial chat --save`.
            **settings: any of this class.
        """
        if not isinstance(learner, DialogueLearner):
            raise UsageError(f"expected a dialogue learner such as run.learner: {learner!r:.40}")
        own = override(cls(learner.env, learner.net), settings)
        return validated(own.replace(ratings=read(file, own.env, own.net)))

    @property
    def default_budget(self) -> int:
        """The dialogues to simulate when no budget is given."""
        return 500

    def check(self) -> None:
        """Refuses settings that do not go together, or that do not suit the task."""
        super().check()
        if self._history_turns():
            raise UsageError("ratings cannot train a recurrent network; use one without memory")

    def stages(self, started: bool) -> list[Stage]:
        """None, but it refuses unless it is `started` from a trained policy."""
        if not started:
            raise UsageError("ratings adjust a trained policy; give its run as start")
        return []

    def init(self, key: Key, weights: PyTree = None) -> State:
        """The first state, with the `weights` of an earlier run, or else with some from `key`."""
        weights = self.new_weights(key) if weights is None else weights
        return State(
            weights, weights, self._usual_lead(weights), self.built_optimizer.init(weights)
        )

    def update(self, key: Key, state: State, step: Array) -> tuple[State, Metrics]:
        """Simulates dialogues from `key`, then fits `state` to the ratings. `step` is unused."""
        play_key, learn_key = random.split(key)
        history, _, outcome = self.play(play_key, BehaviourPolicy(self.policy(state), self.epsilon))
        visited, rated, shape = turns(history.timestep), self._ratings, (self.batch_size,)
        # Where a simulated turn is just like a rated one, the ratings decide.
        known = jax.vmap(lambda obs: _fingerprint(self.encoded(obs)))(rated.decisions.obs)
        is_rated = (abs(jax.vmap(_fingerprint)(visited.obs)[:, None] - known) < 1e-5).any(1)

        def mean_loss(weights: PyTree, number: Array) -> tuple[Array, Metrics]:
            rated_key, simulated_key = random.split(random.fold_in(learn_key, number))
            places = in_default_modes(jax.random.randint)(rated_key, shape, 0, rated.count)
            decisions = jax.tree.map(lambda x: x[places], rated.decisions)
            losses = jax.vmap(self.loss, (None, None, 0))(weights, state, decisions)
            places = in_default_modes(jax.random.choice)(
                simulated_key, len(visited.done), shape, p=1.0 - visited.done
            )
            simulated = jax.tree.map(lambda x: x[places], (visited.obs, visited.action_mask))
            _, drifts = jax.vmap(self._compared, (None, None, 0, 0))(weights, state, *simulated)
            return (losses + self.simulated_anchor * drifts * ~is_rated[places]).mean(), {}

        weights, optimizer_state, learnt = self.descend(
            mean_loss, self.gradient_steps, state.weights, state.optimizer_state
        )
        state = state.replace(weights=weights, optimizer_state=optimizer_state)
        return state, {**outcome, "loss": learnt["loss"]}

    def loss(self, weights: PyTree, state: State, decision: Decision) -> Array:
        """-log pi(a | s) in a success, or -blame * log(1 - pi(a | s)); and the drift there.

        pi has the `weights`, the reference those that `state` began with, and a is the `decision`.
        """
        log_policy, drift = self._compared(weights, state, decision.obs, decision.mask)
        others = decision.mask & (jnp.arange(len(log_policy)) != decision.action)
        avoids = decision.blame * jax.nn.logsumexp(log_policy, where=others)
        confidence = self._ratings.dialogues / (self._ratings.dialogues + self.doubt)
        fit = jnp.where(decision.success, log_policy[decision.action], avoids)
        return self.anchor * drift - confidence * fit

    def policy(self, state: State) -> Greedy:
        """The greedy policy of the weights in `state`."""
        return self.greedy_policy(state.weights)

    def summary(self) -> str:
        """How many ratings there are, and which actions they blame."""
        pairs = zip(self.env.action_names, self._ratings.dislike, strict=True)
        blamed = ", ".join(name for name, dislike in pairs if dislike > 0) or "no action overall"
        return f"{self._ratings.dialogues:,} rated dialogues, which blame {blamed}"

    @property
    def _ratings(self) -> Ratings:
        if self.ratings is None:
            raise UsageError("this learner has no ratings; build it by Rated.of(learner, file)")
        return self.ratings

    def _compared(
        self, weights: PyTree, state: State, obs: PyTree, mask: Array
    ) -> tuple[Array, Array]:
        """The log-probabilities [A] under `weights`, and their divergence from the reference."""
        now, first = (self.greedy_policy(own).values(obs) for own in (weights, state.first_weights))
        tilt = self.dislike_weight * self._ratings.dislike
        now = choice.log_softmax(now / state.temperature, mask)
        first = choice.log_softmax(first / state.temperature - tilt, mask)
        return now, (jnp.exp(first) * (first - now)).sum(where=mask)

    def _usual_lead(self, weights: PyTree) -> Array:
        """Of the best action's value over the next. As a temperature, it suits any learner's."""
        if self.ratings is None:  # A run folder keeps the weights, not the ratings.
            return jnp.float32(1)
        decisions = self.ratings.decisions
        values = jax.vmap(self.greedy_policy(weights).values)(decisions.obs)
        best = jax.lax.top_k(jnp.where(decisions.mask, values, -jnp.inf), 2)[0]
        is_real = jnp.arange(len(best)) < self.ratings.count
        return jnp.maximum((best[:, 0] - best[:, 1]).mean(where=is_real), 1e-6)


@in_default_modes
def _fingerprint(obs: PyTree) -> Array:
    flat = jnp.concatenate([jnp.ravel(part) for part in jax.tree.leaves(obs)], dtype=jnp.float32)
    return (flat * jax.random.normal(random.key_of(0), flat.shape)).sum()
