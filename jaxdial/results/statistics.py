"""Statistics over seeds (after Agarwal et al. 2021, arXiv:2108.13264), and their intervals.

Scores are [tasks, seeds]. A seed counts once with its scores on all tasks, since runs of one
seed share their keys and are not independent. `experiments/sweep_intervals.py` measures coverage.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import special


class Estimate(NamedTuple):
    value: float
    low: float  # NaN where the scores cannot give an interval, as with a single seed
    high: float


class Sampling(NamedTuple):
    """The standard error that a finite number of test examples gives a mean of runs."""

    own: Any = 0.0  # from each seed's own examples, which the spread of the seeds holds already
    shared: Any = 0.0  # from examples that all seeds met, which their spread cannot show

    @classmethod
    def of(cls, errors: np.ndarray, shares: np.ndarray) -> "Sampling":
        """From each run's own standard error, and whether it `shares` its examples."""
        own = np.nan_to_num(np.where(shares, 0, errors))
        return cls(np.linalg.norm(own) / own.size, np.where(shares, errors, 0).mean())

    def added_to(self, spread: Any, scale: float = 1.0) -> Any:
        """`spread` is the error over seeds. Few seeds may agree by luck, so `own` is its floor."""
        return np.hypot(np.maximum(spread, scale * self.own), scale * self.shared)


EXACT = Sampling()


def mean(scores: np.ndarray, confidence: float = 0.95, sampling: Sampling = EXACT) -> Estimate:
    by_seed = scores.mean(0)
    return _student(by_seed.mean(), by_seed, len(by_seed) - 1, confidence, sampling)


def interquartile_mean(
    scores: np.ndarray, confidence: float = 0.95, sampling: Sampling = EXACT
) -> Estimate:
    """The mean of all scores but the highest and the lowest quarter, rounded down.

    Its error is the jackknife's. As in Yuen's test, dropped scores give no degrees of freedom.
    """

    def middle(table: np.ndarray) -> float:
        ranked, cut = np.sort(table, axis=None), table.size // 4
        return np.nan if np.isnan(ranked[-1]) else ranked[cut : table.size - cut].mean()

    seeds, kept = scores.shape[1], scores.size - scores.size // 4 * 2
    if seeds < 2:
        return Estimate(float(middle(scores)), np.nan, np.nan)
    without = np.array([middle(np.delete(scores, seed, 1)) for seed in range(seeds)])
    freedom = min(seeds - 1, max(kept - 1, 2))
    return _student(middle(scores), (1 - seeds) * without, freedom, confidence, sampling)


def improvement(
    ours: np.ndarray, theirs: np.ndarray, confidence: float = 0.95, shared_error: float = 0.0
) -> Estimate:
    """The chance that a run of ours scores above one of theirs, on a task taken at random.

    A tie counts half, and NaN is below every number. The interval is Wilson's, for as many trials
    as the smaller side has seeds: Mann and Whitney's statistic never varies more than that.
    `shared_error` is that of the difference in scores, from examples that a side's seeds share.
    """
    ours, theirs = (np.where(np.isnan(scores), -np.inf, scores) for scores in (ours, theirs))

    def chance(shift: float) -> float:
        pairs = zip(ours[:, :, None] + shift, theirs[:, None, :], strict=True)
        return float(np.mean([((a > b) + (a == b) / 2).mean() for a, b in pairs]))

    seeds = min(ours.shape[1], theirs.shape[1])
    if seeds < 2 or np.isnan(shared_error):
        return Estimate(chance(0), np.nan, np.nan)
    z = special.ndtri((1 + confidence) / 2)
    weight = z**2 / (seeds * _independent_tasks(ours, theirs))

    def end(side: int) -> float:
        share = chance(side * z * shared_error)
        reach = np.sqrt(weight * share * (1 - share) + weight**2 / 4)
        return float(np.clip((share + weight / 2 + side * reach) / (1 + weight), 0, 1))

    return Estimate(chance(0), min(end(-1), chance(0)), max(end(1), chance(0)))


def _independent_tasks(ours: np.ndarray, theirs: np.ndarray) -> float:
    """How many the tasks are worth: from 1, if all rank a side's seeds alike, to their number."""
    from scipy import stats  # Slow to import, and every sweep writes a summary.

    sides = np.hsplit(stats.rankdata(np.hstack([ours, theirs]), axis=1), [ours.shape[1]])
    ranks = np.hstack([side - side.mean(1, keepdims=True) for side in sides])
    # Few seeds may hide what tasks have in common, so this is an upper 80% bound on it.
    freedom = ranks.shape[1] - 2
    common = ranks.mean(0).var() * freedom / stats.chi2.ppf(0.2, freedom)
    each = ranks.var(1).mean()
    return max(each / max(common, each / len(ranks)), 1.0) if each else 1.0


def _student(
    value: float, by_seed: np.ndarray, freedom: int, confidence: float, sampling: Sampling
) -> Estimate:
    """Student's interval, made longer on the side of a long tail by Johnson's term for skew."""
    seeds = len(by_seed)
    if seeds < 2 or not np.isfinite(by_seed).all():
        return Estimate(float(value), np.nan, np.nan)
    offsets = by_seed - by_seed[0]  # Exactly zero for a tie, which a rounded mean would not give.
    deviation, skew = offsets.std(ddof=1), 0.0
    if seeds > 2 and deviation:
        skew = (((offsets - offsets.mean()) / deviation) ** 3).sum() * seeds
        skew /= (seeds - 1) * (seeds - 2)
    level = (1 + confidence) / 2
    t, z = special.stdtrit(freedom, level), special.ndtri(level)
    longer = np.maximum([-skew, skew], 0) * (2 * t**2 + 1) / (6 * seeds**0.5)
    below, above = sampling.added_to((t + longer) * deviation / seeds**0.5, z)
    if not above > 1e-12 * abs(value):  # A tie says nothing of how far other seeds may lie.
        return Estimate(float(value), np.nan, np.nan)
    return Estimate(float(value), float(value - below), float(value + above))
