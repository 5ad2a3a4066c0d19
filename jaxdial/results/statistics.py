"""Statistics over seeds (after Agarwal et al. 2021, arXiv:2108.13264), and their intervals.

Scores are [tasks, seeds]. A seed counts once with its scores on all tasks, since runs of one
seed share their keys and are not independent. `experiments/sweep_intervals.py` measures coverage.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy  # Its parts load on first use; a summary does without `stats`, which is slow.

# A few seeds hide much of a skew: five exponential scores, whose skew is 2, show 0.8 on average.
_UNSEEN_SKEW = 1.2


class Estimate(NamedTuple):
    """A figure with its confidence interval, as `Results.beats` and `difference` give it.

    The bounds are NaN where the scores cannot give an interval, as with a single seed.

    Attributes:
        value: the figure itself.
        low: the interval's lower bound.
        high: its upper bound.

    Example:
        >>> chance = jd.Estimate(0.9, 0.6, 0.98)
        >>> chance.low > 0.5
        True
    """

    value: float
    low: float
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


def over_seeds(
    rows: pd.DataFrame, by: list[str], metrics: list[str], shares: pd.Series
) -> pd.DataFrame:
    """The mean and standard error of each metric, for each value of the columns `by`.

    `shares` says of each row whether other seeds were scored on the same examples.
    """
    groups = rows.groupby([rows[name] for name in by], sort=False, dropna=False)
    group, sizes = groups.ngroup(), groups.size()
    # Runs of one seed share their keys, so several settings of it are one observation.
    by_seed = rows[metrics].groupby([group, rows["seed"]]).mean(skipna=False).groupby(level=0)
    seeds, means, spreads = by_seed.size(), by_seed.mean(skipna=False), by_seed.sem()
    # A single seed has no spread to hold the error of its examples.
    shares = shares | (group.map(seeds) == 1)
    columns = {"seeds": seeds, "diverged": rows["diverged"].groupby(group).sum()}
    for name in metrics:
        errors = rows.get(f"{name}_se", pd.Series(0.0, rows.index))
        sampling = Sampling(
            np.sqrt((errors.mask(shares, 0) ** 2).groupby(group).sum()) / sizes.to_numpy(),
            errors.where(shares, 0).groupby(group).mean(skipna=False),
        )
        error = sampling.added_to(spreads[name].fillna(0))
        # With no error of their own, seeds that tie say nothing of how far others may lie.
        is_known = means[name].notna() & ((error > 0) | (f"{name}_se" in rows))
        columns |= {name: means[name], f"{name}_se": error.where(is_known)}
    names = rows[by][~group.duplicated()].set_axis(group.unique())
    return pd.concat([names, pd.DataFrame(columns)], axis=1).reset_index(drop=True)


def mean(scores: np.ndarray, confidence: float = 0.95, sampling: Sampling = EXACT) -> Estimate:
    by_seed = scores.mean(0)
    return _student(by_seed.mean(), by_seed, len(by_seed) - 1, confidence, sampling, _UNSEEN_SKEW)


def difference(
    ours: np.ndarray,
    theirs: np.ndarray,
    confidence: float = 0.95,
    samplings: tuple[Sampling, Sampling] = (EXACT, EXACT),
) -> Estimate:
    """The mean of the differences seed by seed, in which what a seed gives both sides cancels.

    The two sides' errors from their examples count as independent, which can only overstate them.
    """
    return mean(ours - theirs, confidence, Sampling(*np.hypot(*samplings)))


def interquartile_mean(
    scores: np.ndarray, confidence: float = 0.95, sampling: Sampling = EXACT
) -> Estimate:
    """The mean of all scores but the highest and the lowest quarter, rounded down.

    Its error is the jackknife's. As in Yuen's test, dropped scores give no degrees of freedom.
    """
    value = np.nan if np.isnan(scores).any() else float(scipy.stats.trim_mean(scores.ravel(), 0.25))
    seeds, kept = scores.shape[1], scores.size - scores.size // 4 * 2
    if seeds < 2 or np.isnan(value):
        return Estimate(value, np.nan, np.nan)
    others = np.array([np.delete(scores, seed, 1).ravel() for seed in range(seeds)])
    without = scipy.stats.trim_mean(others, 0.25, axis=1)
    freedom = min(seeds - 1, max(kept - 1, 2))
    return _student(value, (1 - seeds) * without, freedom, confidence, sampling)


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
    z = scipy.special.ndtri((1 + confidence) / 2)
    weight = z**2 / (seeds * _independent_tasks(ours, theirs))

    def end(side: int) -> float:
        share = chance(side * z * shared_error)
        reach = np.sqrt(weight * share * (1 - share) + weight**2 / 4)
        return float(np.clip((share + weight / 2 + side * reach) / (1 + weight), 0, 1))

    return Estimate(chance(0), min(end(-1), chance(0)), max(end(1), chance(0)))


def _independent_tasks(ours: np.ndarray, theirs: np.ndarray) -> float:
    """How many the tasks are worth: from 1, if all rank a side's seeds alike, to their number."""
    sides = np.hsplit(scipy.stats.rankdata(np.hstack([ours, theirs]), axis=1), [ours.shape[1]])
    ranks = np.hstack([side - side.mean(1, keepdims=True) for side in sides])
    # Few seeds may hide what tasks have in common, so this is an upper 80% bound on it.
    freedom = ranks.shape[1] - 2
    common = ranks.mean(0).var() * freedom / scipy.special.chdtri(freedom, 0.8)
    each = ranks.var(1).mean()
    return max(each / max(common, each / len(ranks)), 1.0) if each else 1.0


def _student(
    value: float,
    by_seed: np.ndarray,
    freedom: int,
    confidence: float,
    sampling: Sampling,
    unseen_skew: float = 0.0,
) -> Estimate:
    """Student's interval, lengthened by the terms for skew in the Edgeworth expansion of t.

    The first-order term, Johnson's, lengthens the side of a long tail that the seeds show. The
    second-order term lengthens both sides, for an `unseen_skew` whose sign is not known.
    """
    seeds = len(by_seed)
    if seeds < 2 or not np.isfinite(by_seed).all():
        return Estimate(float(value), np.nan, np.nan)
    offsets = by_seed - by_seed[0]  # Exactly zero for a tie, which a rounded mean would not give.
    deviation = offsets.std(ddof=1)
    skew = scipy.stats.skew(offsets, bias=False) if seeds > 2 and deviation else 0.0
    level = (1 + confidence) / 2
    t, z = scipy.special.stdtrit(freedom, level), scipy.special.ndtri(level)
    first = np.maximum([-skew, skew], 0) * (2 * t**2 + 1) / (6 * seeds**0.5)
    second = t * unseen_skew**2 * max(z**4 + 2 * z**2 - 3, 0) / (18 * seeds)
    below, above = sampling.added_to((t + first + second) * deviation / seeds**0.5, z)
    if not above > 1e-12 * abs(value):  # A tie says nothing of how far other seeds may lie.
        return Estimate(float(value), np.nan, np.nan)
    return Estimate(float(value), float(value - below), float(value + above))
