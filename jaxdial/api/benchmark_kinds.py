"""What can be timed on each task."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from jaxdial.agents.policies import random_policy, rule_policy
from jaxdial.api import learners, planners, tasks
from jaxdial.core import Array, Policy
from jaxdial.learners.dqn import DQN
from jaxdial.run import workloads
from jaxdial.run.bench import Work
from jaxdial.run.programs import WIDE_VECTORS
from jaxdial.run.training import train
from jaxdial.settings import fields_of, override, validated

_GRADIENT_STEPS = 200  # in a call
_BEAM, _INPUTS = 5, 256


@dataclasses.dataclass(frozen=True)
class Case:
    task: str
    preset: str = "tuned"
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    budget: int | None = None
    batch: int | None = None  # None for the work's own
    width: int = 1

    def learner(self, name: str | None = None) -> Any:
        name = name or tasks.find(self.task).learners[0]
        return learners.learner(name, self.task, self.preset, **self.settings)

    def batched(self, learner: Any, setting: str) -> Any:
        return validated(override(learner, {setting: self.batch} if self.batch else {}))


@dataclasses.dataclass(frozen=True)
class Kind:
    work: Callable[[Case], Work]
    axes: tuple[str, ...] = ("batch",)  # the sizes of a case that it reads
    learner: str | None = None  # that it builds; None for the task's first


def kinds_of(task: str) -> dict[str, Kind]:
    env, kinds = tasks.make(task), {}
    if hasattr(env, "rule_policy"):
        kinds["rule"] = Kind(functools.partial(_simulation, rule_policy))
        kinds["random"] = Kind(functools.partial(_simulation, random_policy))
    if hasattr(env, "examples"):
        kinds["greedy"] = Kind(functools.partial(_decoding, 1))
        kinds["beam"] = Kind(functools.partial(_decoding, _BEAM))
    if hasattr(env, "facing"):
        kinds["self-play"] = Kind(functools.partial(_games, None))
        kinds["search"] = Kind(functools.partial(_games, "badp"), learner="badp")
        kinds["rollouts"] = Kind(functools.partial(_games, "rollouts"))
    for name in tasks.find(task).learners:
        kinds[name] = Kind(functools.partial(_updates, name), ("batch", "width"), name)
        if isinstance(learners.LEARNERS[name](env), DQN):
            kinds[f"{name}-step"] = Kind(functools.partial(_gradient_steps, name), learner=name)
        kinds[f"{name}-run"] = Kind(functools.partial(_whole_runs, name), ("width",), name)
    return kinds


def _simulation(policy: Callable[[Any], Policy], case: Case) -> Work:
    env = case.learner().env
    return workloads.simulation(env, policy(env), case.batch)


def _updates(name: str, case: Case) -> Work:
    learner = case.learner(name)
    if "validate_every" in fields_of(learner):
        learner = case.batched(learner, "batch_size").replace(validate_every=2**31 - 1)
        return workloads.reading(learner, case.width)
    learner = case.batched(learner, "dialogues_per_update")
    if hasattr(learner.env, "facing"):
        budget = case.budget or getattr(learner, "dialogues_per_round", None)
        return workloads.training(learner, case.width, budget, _negotiator(case.task).weights)
    return workloads.training(learner, case.width, case.budget)


@functools.cache
def _negotiator(task: str) -> Any:
    """A trained one, since first weights would talk to the limit of every game."""
    return train(learners.learner("likelihood", task), progress=False).policy


def _games(planner: str | None, case: Case) -> Work:
    policy, lanes = _negotiator(case.task), case.batch or 128
    player = planners.planner(planner, policy, case.preset) if planner else policy
    if planner == "badp":  # The learner of that name holds the search's settings.
        learner = case.learner(planner)
        player = player.replace(planning=learner.planning)
    else:
        learner = case.learner()
    return workloads.games(learner.env, player, lanes * (2 if planner else 30), lanes)


def _whole_runs(name: str, case: Case) -> Work:
    return workloads.whole_runs(case.learner(name), case.width, case.budget)


def _gradient_steps(name: str, case: Case) -> Work:
    """DQN's sampling, targets, gradient and optimizer, on a full replay of random numbers."""
    learner = case.batched(case.learner(name), "batch_size").replace(
        gradient_steps=_GRADIENT_STEPS, gradient_share=1.0, replay_passes=0, warm_up=0
    )

    def noise(items: Array) -> Array:
        row = jax.random.uniform(jax.random.key(0), (1_009,))  # a prime, so that items differ
        return jnp.resize(row.astype(items.dtype), items.shape)

    @jax.jit
    def filled(learner: DQN) -> Any:
        state = learner.init(jax.random.key(0))
        items, size = jax.tree.map(noise, state.replay.items), jnp.int32(learner.capacity)
        return state.replace(replay=state.replay.replace(items=items, size=size))

    def learn(learner: DQN, state: Any, seed: int) -> Any:
        state, loss = learner.learn(jax.random.key(seed), state, jnp.int32(0))
        return state.weights, loss

    def run(seed: int) -> float:
        jax.block_until_ready(compiled(learner, state, seed))
        return _GRADIENT_STEPS

    state, compiled = filled(learner), jax.jit(learn, compiler_options=WIDE_VECTORS)
    flops = workloads.product_flops(learn, learner, state, 0)
    return Work("gradient steps", run, learner.batch_size, flops)


def _decoding(beam: int, case: Case) -> Work:
    """With first weights, and a bonus for each token that keeps them from stopping at once."""
    learner, key = case.learner(), jax.random.key(0)
    writer = jax.jit(lambda learner: learner.policy(learner.init(key)))(learner)
    writer = writer.replace(beam=beam, bonus=math.log(len(learner.env.codec.target)))
    rows = jnp.arange(case.batch or _INPUTS) % learner.env.size("validation")
    return workloads.writing(writer, learner.env.batch(key, "validation", rows).source)
