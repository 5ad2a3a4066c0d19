"""How often the 95% intervals hold the true value, on made-up scores where that is known."""

import functools

import numpy as np
from scipy import special, stats

from jaxdial.results import statistics

KINDS = ("normal", "shared examples", "success near 1", "skewed", "rare collapse")
DIALOGUES, TEST_ERROR = 100, 1.0


def scores(random, kind, shape, lead=0.0):
    """[..., tasks, seeds], with half of the variance of training shared by a seed's runs."""
    by_seed = random.normal(size=(*shape[:-2], 1, shape[-1]))
    normal = lead + (by_seed + random.normal(size=shape)) / 2**0.5
    if kind == "success near 1":  # 0.96 on average, with many ties
        return random.binomial(DIALOGUES, special.expit(3.5 + 0.7 * normal)) / DIALOGUES
    if kind == "skewed":  # exponential
        return -special.log_ndtr(-normal)
    if kind == "rare collapse":  # One run in ten ends ten deviations lower.
        return normal - 10 * (normal < special.ndtri(0.1))
    return normal


@functools.cache
def truths(kind):
    random = np.random.default_rng(1)
    plain, ahead = (scores(random, kind, (1, 10**6), lead)[0] for lead in (0, 0.5))
    chance = np.mean((ahead > plain) + (ahead == plain) / 2)
    return {"mean": plain.mean(), "iqm": stats.trim_mean(plain, 0.25), "improvement": chance} | {
        "difference": ahead.mean() - plain.mean()
    }


def coverage(kind, tasks, seeds, trials=2_000):
    """Shares of the intervals that were given, and how often equal learners were separated."""
    random = np.random.default_rng([tasks, seeds])
    sides = [scores(random, kind, (trials, tasks, seeds), lead) for lead in (0, 0, 0.5)]
    is_shared, found = kind == "shared examples", []
    if is_shared:  # A test split favours all seeds of a learner by the same amount.
        sides = [side + TEST_ERROR * random.normal(size=(trials, 1, 1)) for side in sides]
    paired = scores(random, kind, (trials, 2 * tasks, seeds), np.repeat([[0.5], [0]], tasks, 0))
    pairs = np.reshape(paired, (trials, 2, tasks, seeds))  # Both sides of a pair share their seeds.
    pairs = pairs + is_shared * TEST_ERROR * random.normal(size=(trials, 2, 1, 1))

    def sampling_of(own):
        errors = np.full_like(own, TEST_ERROR * is_shared)
        if kind == "success near 1":
            errors = np.sqrt(own * (1 - own) / (DIALOGUES - 1))
        return statistics.Sampling.of(errors, np.full(own.shape, is_shared))

    for ours, equal, ahead, pair in zip(*sides, pairs, strict=True):
        sampling = sampling_of(ours)
        apart = 2**0.5 * sampling.shared
        found.append(
            [
                statistics.mean(ours, 0.95, sampling),
                statistics.interquartile_mean(ours, 0.95, sampling),
                statistics.improvement(ahead, ours, 0.95, apart),
                statistics.difference(*pair, 0.95, tuple(map(sampling_of, pair))),
                statistics.improvement(equal, ours, 0.95, apart),
            ]
        )
    _, low, high = np.transpose(found, (2, 0, 1))
    truth = [*truths(kind).values(), 0.5]
    held = ((low <= truth) & (truth <= high)).sum(0) / np.isfinite(low).sum(0)
    row = {"scores": kind, "tasks": tasks, "seeds": seeds, "trials": trials}
    return row | dict(zip(truths(kind), held[:4], strict=True)) | {"false_wins": 1 - held[4]}
