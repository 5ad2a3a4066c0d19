"""Pieces of work, and their timing: compiling, steady speed and memory.

Each counts real turns or tokens, never padding.
"""

import dataclasses
import functools
import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.extend
import jax.numpy as jnp
import joblib
import numpy as np
from flax import struct

from jaxdial import machine
from jaxdial.agents import dialogues
from jaxdial.core import Array, Env, Key, Learner, Policy, PyTree, TimeStep
from jaxdial.learners.dqn import DQN
from jaxdial.registry import learners
from jaxdial.run.placement import scratch_bytes
from jaxdial.run.programs import WIDE_VECTORS, RunBatch
from jaxdial.run.sweep import sweep, train
from jaxdial.text import tokens
from jaxdial.workarounds.gpu import SMALL_GRAPHS
from jaxdial.workarounds.jit import jit_by_class

REPEATS = 5
FEWEST_REPEATS, PATIENCE_SECONDS = 3, 5.0  # Slow work stops at the first once past the second.
REPEAT_SECONDS = 0.2  # A repeat calls the work until this has passed.
ROUNDS = 100  # times `num_envs` dialogues, so that the last, unfinished ones cost little
TRAINING_UNITS = 1_000
# In a call, so that starting it costs little:
READING_UPDATES, _GRADIENT_STEPS, _PRODUCTS = 10, 200, 16

Clock = Callable[[], float]


@dataclasses.dataclass(frozen=True)
class Work:
    unit: str
    run: Callable[[int], float]  # from a seed to the units done, once the device has finished
    batch: int | None = None
    flops: float | None = None  # in the matrix products of a unit, if those should bound it


def measure(
    work: Work, clock: Clock = time.perf_counter, trace: Path | None = None
) -> dict[str, Any]:
    """The median rate of several repeats, after a first call that compiles.

    Memory is that of the largest program that this compiled, with its arguments and results.
    With `trace`, one further call is recorded there by JAX's profiler.
    """
    earlier, seeds = _programs(), itertools.count()
    first_units, first_seconds = _repeat(work, seeds, clock, least=0)
    rates: list[float] = []
    deadline = clock() + PATIENCE_SECONDS
    while len(rates) < FEWEST_REPEATS or (len(rates) < REPEATS and clock() < deadline):
        units, seconds = _repeat(work, seeds, clock, REPEAT_SECONDS)
        rates.append(units / seconds)
    if trace is not None:
        with jax.profiler.trace(trace, create_perfetto_trace=True):
            work.run(next(seeds))

    median = statistics.median(rates)
    sizes = [p.get_compiled_memory_stats() for p in _programs() if p not in earlier]
    peak = max((size.argument_size_in_bytes + scratch_bytes(size) for size in sizes), default=None)
    return {
        "unit": work.unit,
        "per_second": median,
        "per_second_se": statistics.stdev(rates) * math.sqrt(math.pi / 2 / len(rates)),
        "slowest": min(rates),
        "fastest": max(rates),
        "repeats": len(rates),
        "compile_seconds": round(max(first_seconds - first_units / median, 0), 1),
        "peak_mb": peak and peak / 1e6,
        **hardware(),
    }


def hardware() -> dict[str, Any]:
    return {
        "device": jax.devices()[0].device_kind,
        "devices": jax.local_device_count(),
        "processor": machine.name(),
        "cores": joblib.cpu_count(),
        "jax": jax.__version__,
    }


def _repeat(work: Work, seeds: Iterator[int], clock: Clock, least: float) -> tuple[float, float]:
    began = clock()
    units = work.run(next(seeds))
    while (seconds := clock() - began) < least:
        units += work.run(next(seeds))
    return units, seconds


def _programs() -> list[Any]:
    return jax.extend.backend.get_backend().live_executables()


class _ReadsAll(struct.PyTreeNode):
    """Makes a policy depend on the whole observation, so that the compiler cannot drop any."""

    policy: Policy

    def init(self, timestep: TimeStep) -> PyTree:
        return self.policy.init(timestep)

    def act(self, key: Key, carry: PyTree, timestep: TimeStep) -> tuple[PyTree, PyTree]:
        total = sum(part.sum() for part in jax.tree.leaves((timestep.obs, timestep.action_mask)))
        carry, action = self.policy.act(key, carry, timestep)
        return carry, jax.tree.map(lambda x: jnp.where(total < -1e30, jnp.zeros_like(x), x), action)


_play = jit_by_class(dialogues.play, static=["count", "num_envs"])


def simulation(env: Env, policy: Policy, num_envs: int | None = None) -> Work:
    """Dialogues as `evaluate` plays them, `num_envs` at a time."""
    num_envs = num_envs or dialogues.usual_num_envs()

    def run(seed: int) -> float:
        key = jax.random.key(seed)
        outcomes = _play(env, _ReadsAll(policy), key, count=ROUNDS * num_envs, num_envs=num_envs)
        return float(outcomes["turns"].sum(dtype=jnp.float32))  # on the device, to fetch one number

    return Work("turns", run, num_envs)


def games(env: Any, policy: Policy, count: int, num_envs: int | None = None) -> Work:
    """Whole negotiations, `count` in a call."""

    def run(seed: int) -> float:
        game, key = env.facing(policy), jax.random.key(seed)
        jax.block_until_ready(_play(game, policy, key, count=count, num_envs=num_envs))
        return count

    return Work("dialogues", run, num_envs)


def training(
    learner: Learner, width: int = 1, budget: int | None = None, weights: PyTree = None
) -> Work:
    """The start of `width` vmapped runs, without their evaluations."""
    updates = math.ceil((budget or TRAINING_UNITS) / learner.units_per_update)

    def run(seed: int) -> float:
        runs = _runs(learner, width, seed)
        jax.block_until_ready(runs.advance(runs.start(runs.stack([weights])), 0, updates))
        return width * updates * learner.units_per_update

    return Work(learner.unit, run, learner.units_per_update)


@functools.cache
def trained_policy(task: str) -> Any:
    """A policy of the task's first learner. First weights would talk to the limit of a game."""
    return train(learners.learner(learners.default(task), task), progress=False).policy


def reading(learner: Any, width: int = 1) -> Work:
    """The updates of a learner that reports its `tokens`. Each call goes on from the last."""
    runs = _runs(learner, width, seed=0)
    carry, step = runs.start(None), 0

    def run(seed: int) -> float:
        nonlocal carry, step
        carry = carry.replace(totals=jax.tree.map(np.zeros_like, carry.totals))
        carry, step = runs.advance(carry, step, step + READING_UPDATES), step + READING_UPDATES
        return float(np.sum(jax.device_get(carry.totals["tokens"])))

    return Work("tokens", run, learner.batch_size)


def whole_runs(learner: Learner, width: int = 1, budget: int | None = None) -> Work:
    """`sweep` over `width` seeds, with its stages and evaluations, placed as it sees fit."""

    def run(seed: int) -> float:
        return len(sweep(learner, seeds=width, seed=seed * width, budget=budget, progress=False))

    return Work("runs", run)


def gradient_steps(learner: DQN) -> Work:
    """DQN's sampling, targets, gradient and optimizer, on a full replay of random numbers."""
    learner = learner.replace(
        gradient_steps=_GRADIENT_STEPS, gradient_share=1.0, replay_passes=0, warm_up=0
    )

    def noise(items: Array) -> Array:
        row = jax.random.uniform(jax.random.key(0), (1_009,))  # a prime, so that items differ
        return jnp.resize(row.astype(items.dtype), items.shape)

    @jax.jit
    def filled(learner: DQN) -> Any:
        state: Any = learner.init(jax.random.key(0))
        items, size = jax.tree.map(noise, state.replay.items), jnp.int32(learner.capacity)
        items, slots = items.replace(ahead=items.ahead + 1), jnp.arange(len(state.replay.slots))
        return state.replace(replay=state.replay.replace(items=items, slots=slots, size=size))

    def learn(learner: DQN, state: Any, seed: int) -> Any:
        state, metrics = learner.learn(jax.random.key(seed), state, jnp.int32(0))
        return state.weights, metrics

    def run(seed: int) -> float:
        jax.block_until_ready(compiled(learner, state, seed))
        return _GRADIENT_STEPS

    state = filled(learner)
    compiled = jax.jit(learn, compiler_options=WIDE_VECTORS | SMALL_GRAPHS)
    flops = product_flops(learn, learner, state, 0)
    return Work("gradient steps", run, learner.batch_size, flops)


def decoding(learner: Any, beam: int, inputs: int) -> Work:
    """A corpus's outputs from first weights, which a bonus for each token keeps from stopping."""
    key = jax.random.key(0)
    policy = jax.jit(lambda learner: learner.policy(learner.init(key)))(learner)
    policy = policy.replace(beam=beam, bonus=math.log(len(learner.env.codec.target)))
    rows = jnp.arange(inputs) % learner.env.size("validation")
    sources = learner.env.batch(key, "validation", rows).source
    count = jax.jit(lambda policy, sources: tokens.mask(policy.decode(sources)).sum())
    return Work("tokens", lambda seed: float(count(policy, sources)), inputs)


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


def _runs(learner: Learner, width: int, seed: int) -> RunBatch:
    return RunBatch.of([learner], range(seed * width, (seed + 1) * width), width, swept=set())
