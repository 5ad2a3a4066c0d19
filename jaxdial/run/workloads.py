"""The kinds of work that `bench` times. Each counts real turns or tokens, never padding."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxdial.agents import dialogues
from jaxdial.core import Array, Env, Key, Learner, Policy, PyTree, TimeStep
from jaxdial.ops import tokens
from jaxdial.ops.tracing import jit_by_class
from jaxdial.run.bench import Work
from jaxdial.run.programs import Wave
from jaxdial.run.training import sweep

ROUNDS = 100  # dialogues in each lane, so that the last, unfinished ones cost little
TRAINING_UNITS = 1_000
READING_UPDATES = 10
_PRODUCTS = 16  # in a call, so that starting it costs little


class _Attentive(struct.PyTreeNode):
    """Makes a policy depend on the whole observation, so that the compiler cannot drop any."""

    policy: Policy

    def init(self, timestep: TimeStep) -> PyTree:
        return self.policy.init(timestep)

    def act(self, key: Key, carry: PyTree, timestep: TimeStep) -> tuple[PyTree, PyTree]:
        total = sum(part.sum() for part in jax.tree.leaves((timestep.obs, timestep.action_mask)))
        carry, action = self.policy.act(key, carry, timestep)
        return carry, jax.tree.map(lambda x: jnp.where(total < -1e30, jnp.zeros_like(x), x), action)


_play = jit_by_class(dialogues.play)


def simulation(env: Env, policy: Policy, lanes: int | None = None) -> Work:
    """Dialogues as `evaluate` plays them, `lanes` at a time."""
    lanes = lanes or dialogues.usual_lanes()

    def run(seed: int) -> float:
        key = jax.random.key(seed)
        outcomes = _play(env, _Attentive(policy), key, count=ROUNDS * lanes, lanes=lanes)
        return float(jax.device_get(outcomes)["turns"].sum())

    return Work("turns", run, lanes)


def games(env: Any, policy: Policy, count: int, lanes: int | None = None) -> Work:
    """Whole negotiations, `count` in a call."""

    def run(seed: int) -> float:
        key = jax.random.key(seed)
        jax.block_until_ready(_play(env.facing(policy), policy, key, count=count, lanes=lanes))
        return count

    return Work("dialogues", run, lanes)


def training(
    learner: Learner, width: int = 1, budget: int | None = None, weights: PyTree = None
) -> Work:
    """The start of `width` vmapped runs, without their evaluations."""
    updates = math.ceil((budget or TRAINING_UNITS) / learner.units_per_update)

    def run(seed: int) -> float:
        wave = _wave(learner, width, seed)
        jax.block_until_ready(wave.advance(wave.start(wave.stack([weights])), 0, updates))
        return width * updates * learner.units_per_update

    return Work(learner.unit, run, learner.units_per_update)


def reading(learner: Any, width: int = 1) -> Work:
    """The updates of a learner that reports its `tokens`. Each call goes on from the last."""
    wave = _wave(learner, width, seed=0)
    carry, step = wave.start(None), 0

    def run(seed: int) -> float:
        nonlocal carry, step
        carry = carry.replace(totals=jax.tree.map(np.zeros_like, carry.totals))
        carry, step = wave.advance(carry, step, step + READING_UPDATES), step + READING_UPDATES
        return float(np.sum(jax.device_get(carry.totals["tokens"])))

    return Work("tokens", run, learner.batch_size)


def whole_runs(learner: Learner, width: int = 1, budget: int | None = None) -> Work:
    """`sweep` over `width` seeds, with its stages and evaluations, placed as it sees fit."""

    def run(seed: int) -> float:
        return len(sweep(learner, seeds=width, seed=seed * width, budget=budget, progress=False))

    return Work("runs", run)


def writing(writer: Any, sources: Array) -> Work:
    """A `Writer`'s outputs for sources [B, S]."""
    count = jax.jit(lambda writer, sources: tokens.live(writer.write(sources)).sum())
    return Work("tokens", lambda seed: float(count(writer, sources)), len(sources))


def products(size: int | None = None) -> Work:
    """Square float32 products at JAX's default precision: the most that the device can do."""
    size = size or (512 if jax.default_backend() == "cpu" else 8_192)
    chain = jax.jit(lambda matrix: jax.lax.fori_loop(0, _PRODUCTS, lambda _, x: x @ matrix, matrix))
    matrix = jnp.full((size, size), 1 / size)

    def run(seed: int) -> float:
        chain(matrix).block_until_ready()
        return _PRODUCTS * 2 * size**3

    return Work("FLOP", run, size, flops=1)


def product_flops(function: Callable[..., PyTree], *arguments: PyTree) -> int:
    """The multiplications and additions in its matrix products. A loop's body counts once."""
    total = 0
    for equation in equations(jax.make_jaxpr(function)(*arguments).jaxpr):
        if equation.primitive.name == "dot_general":
            (summed, _), _ = equation.params["dimension_numbers"]
            depth = math.prod(equation.invars[0].aval.shape[axis] for axis in summed)
            total += 2 * depth * equation.outvars[0].aval.size
    return total


def equations(jaxpr: Any) -> Iterator[Any]:
    """Every operation of a traced program, with those inside its loops, branches and calls."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in jax.tree.leaves(equation.params):
            if hasattr(inner, "eqns"):
                yield from equations(inner)


def _wave(learner: Learner, width: int, seed: int) -> Wave:
    return Wave.of([learner], range(seed * width, (seed + 1) * width), width, swept=set())
