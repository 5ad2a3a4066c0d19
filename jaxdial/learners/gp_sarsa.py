"""GP-Sarsa (Engel et al. 2005), as Gašić and Young (2014) use it for dialogue.

Q is a Gaussian process, with a linear kernel on beliefs and a delta kernel on actions. A reward is
r_t = Q_t - discount * Q_t+1 + (n_t - discount * n_t+1), with independent noises n. Summed to a
dialogue's end, that says: each return is Q plus its own noise. So the exact posterior is that of
a Bayesian linear regression for each action, which has a fixed size and needs no dictionary.

Axes: A actions, D features, T turns.
"""

import functools
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxdial.agents import dialogues, networks
from jaxdial.agents.policies import BehaviourPolicy, ValuePolicy, layout_of, require_fit
from jaxdial.core import Array, Key, Layout, Metrics, PyTree, TimeStep
from jaxdial.envs.slot_filling.tracker import NO_METHOD, Observation
from jaxdial.errors import UsageError
from jaxdial.learners import base
from jaxdial.learners.base import linear, turns
from jaxdial.learners.playing import Playing
from jaxdial.ops import returns
from jaxdial.settings import override, setting
from jaxdial.workarounds import gpu, graphs, random
from jaxdial.workarounds.barrier import computed_once

MOST_NUMBERS = 2**26  # in the posterior's covariances
dot = functools.partial(jnp.dot, precision="highest")


class Posterior(struct.PyTreeNode):
    """Q(s, a) = w_a . features(s), where each w_a is normal.

    The covariances are kept as square roots (Potter 1963), so rounding makes no variance negative.
    """

    mean: Array  # [A, D]
    root: Array  # [A, D, D], with covariance = root.T @ root

    def at(self, features: Array) -> tuple[Array, Array]:
        """The mean and the standard deviation [A] of Q."""
        spread = computed_once(dot(jax.lax.collapse(self.root, 0, 2), features))
        return dot(self.mean, features), jnp.linalg.norm(spread.reshape(self.mean.shape), axis=1)

    def given(self, features: Array, action: Array, value: Array, noise: float) -> Self:
        """After seeing Q(s, `action`) as `value`, with `noise` of this standard deviation."""
        mean, root = computed_once((self.mean[action], self.root[action]))
        spread = dot(root, features)
        covariance, variance = dot(spread, root), dot(spread, spread) + noise**2
        mean += covariance * (value - dot(mean, features)) / variance
        root -= jnp.outer(spread, covariance) / (variance + noise * jnp.sqrt(variance))
        return type(self)(self.mean.at[action].set(mean), self.root.at[action].set(root))


def features(obs: PyTree, has_offered: Array, top_k: int) -> tuple[Array, Array]:
    """Those [D] whose dot product is the kernel, and whether an offer now stands.

    On a slot-filling task the kernel is PyDial's. It compares beliefs in order of size, and each
    other chance p as the pair (p, 1 - p). Elsewhere it is 1 plus the observations' dot product.
    """
    if not isinstance(obs, Observation):
        return jnp.append(networks.flat(obs).astype(jnp.float32), 1), has_offered
    acts, (found_none, just_offered), overview = (
        obs.general[:12],
        obs.general[12:14],
        obs.general[14:],
    )
    has_offered = (has_offered & (found_none == 0)) | (just_offered > 0)
    beliefs = [
        jnp.append(graphs.top_k(jnp.delete(b, -2), min(top_k, len(b) - 1)), b[-2])
        for b in obs.beliefs
    ]
    chances = jnp.concatenate([obs.requests, just_offered[None], has_offered[None], overview])
    # p q + (1 - p)(1 - q) = 2 (p - 1/2)(q - 1/2) + 1/2, so all pairs share one constant.
    pairs = jnp.append(2**0.5 * (chances - 0.5), (len(chances) / 2) ** 0.5)
    return jnp.concatenate([*beliefs, acts, pairs], dtype=jnp.float32), has_offered


class PosteriorSampling(ValuePolicy, struct.PyTreeNode):
    """Draws a value for each action from the posterior, with its deviation times `scale`."""

    weights: Posterior = struct.field(repr=False)
    scale: Array | float
    top_k: int = struct.field(pytree_node=False)
    hides_no_method: bool = struct.field(pytree_node=False)
    layout: Layout = struct.field(pytree_node=False, repr=False)
    action_kind: str = struct.field(pytree_node=False, repr=False, default="choice")

    def init(self, timestep: TimeStep) -> Array:
        return jnp.bool_(False)

    def step(
        self, memory: Array, timestep: TimeStep, key: Key | None = None
    ) -> tuple[Array, Array]:
        """The values [A] at `timestep`, and the next `memory`. Without a `key`, their means."""
        obs = timestep.obs
        if self.hides_no_method and isinstance(obs, Observation):
            obs = obs.replace(context=jnp.asarray(obs.context).at[NO_METHOD].set(0))
        seen, memory = computed_once(features(obs, memory, self.top_k))
        if self.weights.mean.shape != (len(timestep.action_mask), len(seen)):
            raise UsageError(
                f"this policy does not fit a task with {len(timestep.action_mask)} actions and "
                f"{len(seen)} features"
            )
        mean, deviation = self.weights.at(seen)
        if key is None:
            return mean, memory
        uniform = jnp.clip(random.uniform(key, mean.shape), 1e-7, 1 - 1e-7)
        return mean + self.scale * deviation * jax.scipy.special.ndtri(uniform), memory


class GPSarsa(Playing):
    """GP-Sarsa (Engel et al. 2005; Gašić and Young 2014), for a dialogue task `env`.

    It has no network. It keeps a Gaussian posterior over action values that are linear in the
    observation, and explores by drawing values from it.

    Example:
        >>> learner = jd.GPSarsa(jd.make("restaurant"), noise=3.0)
        >>> run = jd.train(learner)  # doctest: +SKIP
    """

    noise: float = setting(5.0, "standard deviation of a return around its value", low=1e-3)
    prior: float = setting(0.7, "standard deviation of each weight before any data", low=1e-6)
    discount: float = setting(0.97, base.DISCOUNT, low=0, high=1)
    training_scale: float = setting(1.0, "factor on the deviation of values in training", low=0)
    test_scale: float = setting(0.0, "the same for the trained policy; 0 takes the means", low=0)
    rule_probability: float = setting(1.0, base.RULE_PROBABILITY, low=0, high=1)
    rule_horizon: int = setting(300, base.RULE_HORIZON, low=1)
    dialogues_per_update: int = setting(10, base.DIALOGUES_PER_UPDATE, low=1, static=True)
    top_k: int = setting(5, "likeliest values of a slot that the kernel sees", low=1, static=True)

    # Only for copying PyDial's GP-Sarsa. Each is off by default.
    hides_no_method: bool = setting(
        False, "act, but do not learn, as if the belief in no method were 0", static=True
    )
    reward_at_end: bool = setting(
        False, "pay all of a dialogue's reward at its last turn", static=True
    )

    unit: ClassVar[str] = "dialogues"
    tuned_as: ClassVar[str] = "gp-sarsa"

    @property
    def units_per_update(self) -> int:
        """How much of the budget one update spends."""
        return self.dialogues_per_update

    @property
    def default_budget(self) -> int:
        """The budget when none is given, which the task decides."""
        return self._task.default_budget

    def paper(self) -> Self:
        """This learner as the PyDial benchmark trains it."""
        return override(self, _PYDIAL)

    def check(self) -> None:
        """Refuses settings that do not go together, or that do not suit the task."""
        super().check()
        self._check_cold_start("rule_probability")
        if self._is_changed("top_k") and not isinstance(self._obs, Observation):
            raise UsageError("top_k would have no effect: this task's observation has no slots")
        actions, size = self._shape
        if actions * size**2 > MOST_NUMBERS:
            raise UsageError(
                f"GP-Sarsa keeps a covariance for each action, and {actions:,} of {size:,} "
                f"features are over its limit of {MOST_NUMBERS:,} numbers; use DQN"
            )

    def adopt(self, policy: PyTree) -> PyTree:
        """The posterior of `policy`, which becomes the prior."""
        if self._is_changed("prior") and self.prior != _PYDIAL["prior"]:
            raise UsageError("prior would have no effect: the posterior of start takes its place")
        require_fit(self.env, policy)
        return policy.weights

    def init(self, key: Key, weights: Posterior | None = None) -> Posterior:
        """The prior, or the `weights` of an earlier run. It draws nothing from `key`."""
        actions, size = self._shape
        root = jnp.float32(self.prior) * jnp.tile(jnp.eye(size, dtype="f"), (actions, 1, 1))
        return weights or Posterior(jnp.zeros((actions, size), jnp.float32), root)

    def update(self, key: Key, state: Posterior, step: Array) -> tuple[Posterior, Metrics]:
        """Update number `step`: plays dialogues from `key`, and conditions `state` on them."""
        leads = linear(self.rule_probability, 0, step * self.units_per_update / self.rule_horizon)
        sampling = self.policy(state).replace(scale=self.training_scale)
        behaviour = BehaviourPolicy(sampling, 0.0, 0.0, self._teacher, leads)
        history, actions, outcome = self._recorded(key, behaviour, self.dialogues_per_update)
        seen, values = jax.vmap(self._returns, (None, 0))(state, history)
        seen, actions, values = computed_once(turns((seen, actions, values)))
        is_real = ~history.timestep.done[:, :-1].ravel()
        real = jnp.flatnonzero(is_real, size=len(is_real))

        def condition(number: Array, posterior: Posterior) -> Posterior:
            turn = real[number]
            return posterior.given(seen[turn], actions[turn], values[turn], self.noise)

        errors = values - (state.mean[actions] * seen).sum(1)
        state = gpu.fori_loop(is_real.sum(dtype=jnp.int32), condition, state)
        return state, outcome | {"loss": (errors**2).mean(where=is_real) / 2}

    def policy(self, state: Posterior) -> PosteriorSampling:
        """The policy of the posterior `state`."""
        scale = jnp.float32(self.test_scale)
        return PosteriorSampling(
            state, scale, self.top_k, self.hides_no_method, layout_of(self.env)
        )

    def _returns(self, posterior: Posterior, history: dialogues.Dialogue) -> tuple[Array, Array]:
        """The features [T, D] and the return [T] at each turn of one dialogue."""
        timestep, memory = history.timestep, history.carry.memory
        seen = jax.vmap(features, (0, 0, None))(timestep.obs, memory, self.top_k)[0]
        is_real = ~timestep.done[:-1]
        is_last = is_real & (timestep.done[1:].at[-1].set(True))
        rewards = jnp.where(is_real, timestep.reward[1:], 0)
        rewards = is_last * rewards.sum() if self.reward_at_end else rewards
        # A dialogue that was cut short keeps the value of where it stood.
        best = dot(posterior.mean, seen[history.turns[-1]]).max(
            where=timestep.action_mask[history.turns[-1]], initial=-jnp.inf
        )
        best = jnp.where(timestep.terminated[-1], 0, best)
        discounts = jnp.where(timestep.terminated[1:], 0, jnp.float32(self.discount))
        decays = jnp.float32(is_real & ~is_last)
        return seen[:-1], returns.lambda_returns(rewards, discounts, best + 0 * rewards, decays)

    @property
    def _obs(self) -> PyTree:
        """The shapes of an observation."""
        return jax.eval_shape(lambda: self.env.reset(random.key_of(0))[1].obs)

    @property
    def _shape(self) -> tuple[int, int]:
        seen = jax.eval_shape(lambda obs: features(obs, jnp.bool_(False), self.top_k)[0], self._obs)
        return len(self.env.action_names), len(seen)


_PYDIAL = {
    "noise": 5.0,
    "prior": 1.0,
    "discount": 1.0,
    "training_scale": 3.0,
    "test_scale": 1.0,
    "rule_probability": 0.0,
    "dialogues_per_update": 1,
    "hides_no_method": True,
    "reward_at_end": True,
}
