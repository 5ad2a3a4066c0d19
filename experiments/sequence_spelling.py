"""Spelling correction on One Billion Word: every method, two yardsticks and the ablations.

    python experiments/sequence_spelling.py [TABLE ...]

The runs are kept under runs/, so the same command resumes. `spelling_long` is for a GPU, and
is made only when named.
"""

import functools
import sys

import jax
import numpy as np
import pandas as pd
from sequence_methods import METHODS, RESULTS, compared, sweep, trained, write
from trigram import Trigram

import jaxdial as jd
from jaxdial.text import rnn

TASK = "spelling/lm1b"
ABLATION = {"critic_updates": 300, "decay_horizon": 500, "batch_size": 64}
ABLATIONS = {
    "none": {},
    "no target critic": {"target_rate": 1},
    "no delayed actor": {"delay_rate": 1},
    "no variance penalty": {"penalty": 0},
    "no critic pre-training": {"critic_updates": 0},
    "the paper's shaping": {"shaping": "prefix"},
    "no shaping": {"shaping": "none"},
    "sampled action only": {"all_actions": False},
    "no pointer": {"pointer": False},
}


def voted(policy, samples=100):
    """At each position, the likeliest character over the model's samples."""
    apply = functools.partial(policy.net.apply, policy.weights["actor"])

    def vote(memory):
        step, start = functools.partial(apply, memory, method="step"), apply(memory, method="begin")
        draw = functools.partial(rnn.sample, step=step, carry=start, limit=policy.input_limit)
        logits = jax.vmap(draw)(jax.random.split(jax.random.key(0), samples)).logits
        return jax.nn.softmax(logits).mean(0).argmax(-1)

    def correct(texts):
        sources = np.int32(policy.codec.source.encode(texts))
        outputs = jax.jit(lambda x: jax.lax.map(vote, apply(x, method="encode")))(sources)
        return [policy.codec.target.decode(row) for row in np.asarray(outputs)]

    return correct


def methods(noise, length, seeds, chosen):
    settings = {"noise": noise, "length": length}
    folder = f"spelling_{noise}" + (f"_{length}" if length != 10 else "")
    corpus, results = jd.make(TASK, **settings), trained(folder, TASK, seeds, chosen, **settings)
    tables = []
    for seed in range(seeds):
        models = {method: runs[seed].policy for method, runs in results.items()}
        if seed == 0:
            models["likelihood, by a vote"] = voted(models["likelihood"])
        tables.append(compared(corpus, models).assign(seed=seed))
    yardsticks = compared(corpus, {"copy": list.copy, "trigram": Trigram(corpus)})
    return pd.concat([*tables, yardsticks]).astype({"seed": "Int64"}), results


def spelling():
    table, results = methods(0.5, 10, 3, METHODS)
    policy = results["actor-critic with mixing"][0].policy
    figure = policy.plot_values("go4d xqrn7", "good morni").figure
    figure.savefig(RESULTS / "sequence_values.png", dpi=90)
    return table


def spelling_low_noise():
    return methods(0.3, 10, 1, ["actor-critic with mixing"])[0]


def spelling_long():
    return pd.concat(methods(noise, 30, 3, METHODS)[0].assign(noise=noise) for noise in (0.3, 0.5))


def spelling_ablations():
    start = trained("spelling_0.5", TASK, 3, [], noise=0.5)["likelihood"][0]
    models = {}
    for name, change in ABLATIONS.items():
        learner = jd.learner("actor-critic", TASK, noise=0.5, **ABLATION | change)
        folder = "spelling_0.5/ablations/" + "_".join(
            [*change, *map(str, change.values())] or [name]
        )
        budget = ABLATION["decay_horizon"]
        models[name] = sweep(folder, learner, 1, start=start, budget=budget)[0].policy
    return compared(jd.make(TASK, noise=0.5), models, control="none")


if __name__ == "__main__":
    tables = [spelling, spelling_ablations, spelling_low_noise, spelling_long]
    tables = {make.__name__: make for make in tables}
    write(tables, sys.argv[1:] or list(tables)[:-1])
