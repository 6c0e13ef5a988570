"""Intervals and paired tests, with the user as the sampling unit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

CONFIDENCE = 0.95
FALSE_DISCOVERY_RATE = 0.05
ROUNDING = 1e-12  # a smaller difference is the noise of floating point, not an effect


@dataclass(frozen=True)
class Difference:
    mean: float
    margin: float  # half the width of the interval
    p: float
    users: int


def margin(sample: np.ndarray) -> float:
    """Half the width of Student's interval for the mean; NaN for fewer than two values."""
    if len(sample) < 2:
        return float("nan")
    quantile = stats.t.ppf((1 + CONFIDENCE) / 2, len(sample) - 1)
    return float(quantile * sample.std(ddof=1) / np.sqrt(len(sample)))


def by_user(values: Sequence[np.ndarray], users: Sequence[np.ndarray]) -> np.ndarray:
    """One value per user, from one array of `values` and of user indices per seed. NaN is left out.

    A user recurs in every seed, and may have several rows in one, so rows are not independent. The result's
    mean is the mean over seeds of each seed's mean, and its standard error is that mean's, clustered by
    user. Where each user has one row in each seed, it is simply the user's mean over the seeds.
    """
    size = max((int(indices.max(initial=-1)) + 1 for indices in users), default=0)
    totals, weights = np.zeros(size), np.zeros(size)
    for seed_values, indices in zip(values, users, strict=True):
        defined = ~np.isnan(seed_values)
        if count := np.count_nonzero(defined):
            totals += np.bincount(indices[defined], seed_values[defined], size) / count
            weights += np.bincount(indices[defined], minlength=size) / count
    totals, weights = totals[weights > 0], weights[weights > 0]
    if not len(totals):
        return totals
    mean = totals.sum() / weights.sum()
    return mean + (totals - mean * weights) / weights.mean()


def paired_test(differences: np.ndarray) -> Difference | None:
    """The two-sided paired t-test on one difference per user; None for fewer than two users."""
    if len(differences) < 2:
        return None
    mean = float(differences.mean())
    if np.ptp(differences) <= ROUNDING:  # t would divide by zero
        return Difference(mean, 0.0, float(abs(mean) <= ROUNDING), len(differences))
    p = float(stats.ttest_1samp(differences, 0).pvalue)
    return Difference(mean, margin(differences), p, len(differences))


def adjust(p_values: Sequence[float]) -> list[float]:
    """Benjamini–Yekutieli's p-values, which hold under any dependence: our tests share users and a base."""
    return np.atleast_1d(stats.false_discovery_control(p_values, method="by")).tolist() if p_values else []
