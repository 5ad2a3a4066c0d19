"""Each workaround for XLA, timed beside the plain JAX that it stands in for.

    python experiments/workarounds.py [NAME...]

Two processes on one core compile the same work, one with the workaround and one without. They then
take turns at it, so that both meet the same load. The clock is CPU time.
"""

import math
import multiprocessing
import os
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

RESULTS = Path(__file__).parent / "results" / "workarounds.csv"
REPEATS, SECONDS = 7, 0.3
# Each workaround, with the work that leans on it most.
CASES = [
    ("threefry", "zodiac:rule"),
    ("counter_rng", "restaurant:rule"),
    ("computed_once", "restaurant:rule"),
    ("ragged_while_loop", "negotiation:self-play"),
    ("rnn_scan", "spelling:likelihood"),
    ("dense", "spelling:likelihood"),
    ("categorical", "negotiation:self-play"),
    ("wide_vectors", "restaurant:dqn-step"),
    ("packing", "restaurant:gymnasium"),
]


def everywhere(old, new):
    for name, module in list(sys.modules.items()):
        for member, value in list(vars(module).items()) if name.startswith("jaxdial") else ():
            if value is old:
                setattr(module, member, new)


def switch_off(name):
    import jax
    import jax.numpy as jnp

    from jaxdial.gym import stepper
    from jaxdial.ops import choice
    from jaxdial.run import programs
    from jaxdial.workarounds import barrier, loops, random

    def fold_in(key, numbers):
        numbers = jnp.asarray(numbers, jnp.uint32)
        return jax.vmap(jax.random.fold_in, (None, 0))(key, numbers.ravel()).reshape(numbers.shape)

    def threefry_hash(seed, bits):
        return random._threefry(jax.random.wrap_key_data(jnp.stack(seed)), bits)[0]

    def while_loop(goes_on, step, constants, state, lanes=None):
        return jax.lax.while_loop(goes_on, lambda now: step(constants, now), state)

    def categorical(uniform, logits):
        return (jax.nn.softmax(logits).cumsum()[:-1] < uniform).sum()

    plain = {
        "threefry": [(random.fold_in, fold_in), (random.uniform, jax.random.uniform)],
        "counter_rng": [(random._hash, jax.jit(threefry_hash))],
        "computed_once": [(barrier.computed_once, lambda tree: tree)],
        "ragged_while_loop": [(loops.ragged_while_loop, while_loop)],
        "rnn_scan": [(loops.rnn_scan, loops.rnn_scan.fun)],
        "dense": [(loops.dense, jnp.matmul)],
        "categorical": [(choice.categorical, categorical)],
        "wide_vectors": [(programs.WIDE_VECTORS, {})],
    }
    if name == "packing":
        stepper._SMALL = -1
    for old, new in plain.get(name, ()):
        everywhere(old, new)


def gymnasium_steps(task):
    from jaxdial.gym import DialogueEnv

    env = DialogueEnv(task)
    env.reset(seed=0)

    def run(seed):
        for _ in range(50):
            if any(env.step(0)[2:4]):
                env.reset()
        return 50

    return run


def serve(pipe, name, benchmark, is_on, core):
    os.sched_setaffinity(0, {core})
    from jaxdial.bench import suite, workloads

    task, _, kind = benchmark.partition(":")
    if task == "negotiation":  # Both sides play with the weights that the workarounds train.
        workloads.trained_policy(task)
        sys.modules["jax"].clear_caches()
    if not is_on:
        switch_off(name)
    began = time.process_time()
    if kind == "gymnasium":
        run = gymnasium_steps(task)
    else:
        (chosen,) = suite.choose([benchmark])
        run = chosen.kind.work(chosen.case).run
    run(0)
    pipe.send(time.process_time() - began)
    while (seed := pipe.recv()) is not None:
        began, units = time.process_time(), 0
        while time.process_time() - began < SECONDS:
            units += run(seed)
        pipe.send(units / (time.process_time() - began))


def compare(name, benchmark, core):
    context, pipes = multiprocessing.get_context("spawn"), []
    for is_on in (True, False):
        ours, theirs = context.Pipe()
        context.Process(target=serve, args=(theirs, name, benchmark, is_on, core)).start()
        pipes.append(ours)
        theirs.close()
    first = [pipe.recv() for pipe in pipes]
    rates = np.array([[p.send(seed) or p.recv() for p in pipes] for seed in range(REPEATS)])
    for pipe in pipes:
        pipe.send(None)
    ratios = rates[:, 0] / rates[:, 1]
    return {
        "workaround": name,
        "benchmark": benchmark,
        "speed_up": ratios.mean(),
        "speed_up_se": ratios.std(ddof=1) / math.sqrt(REPEATS),
        "first_call_seconds": first[0],
        "first_call_seconds_without": first[1],
    }


if __name__ == "__main__":
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    rows, core = [], min(os.sched_getaffinity(0))
    for name, benchmark in CASES:
        if name in sys.argv[1:] or not sys.argv[1:]:
            rows.append(compare(name, benchmark, core))
            print(rows[-1], flush=True)
    if not sys.argv[1:]:
        pd.DataFrame(rows).round(2).to_csv(RESULTS, index=False)
