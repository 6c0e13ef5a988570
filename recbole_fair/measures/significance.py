"""Intervals and tests, with the user as the sampling unit.

Every quantity that is tested is a weighted sum of the means of some groups of lists. Its variance is
clustered by user, who may have several lists, recur in every seed, and even change groups between seeds. With
one list per user, this is the paired t-test for one group, and Welch's test for two.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import isfinite, nan

import numpy as np
import scipy  # loads `special` and `stats` when they are first used, which a command without tests saves
from scipy.sparse import csr_array

CONFIDENCE = 0.95
FALSE_DISCOVERY_RATE = 0.05
FEW_USERS = 20  # fewer than this cannot be trusted to show their own variance
ROUNDING = 1e-12  # a smaller difference is the noise of floating point, not an effect


@dataclass(eq=False)
class Difference:
    """An estimated difference, and its test against 0.

    Attributes:
        mean: the estimate.
        margin: half the width of its interval; NaN if that is not known.
        p: the two-sided p-value; NaN if no test can be made, as for infinite values.
        users: how many users it rests on.
        by_seed: the same difference in each seed that has it.
        adjusted_p: `p` corrected for its family of tests. It is 1 until `correct` has set it.
    """

    mean: float
    margin: float
    p: float
    users: int
    by_seed: Sequence[float] = ()
    adjusted_p: float = 1.0

    @property
    def seeds_agreeing(self) -> int:
        """In how many seeds the difference has the sign of the estimate."""
        return agreeing(self.by_seed, self.mean)

    @property
    def sign(self) -> int:
        """1 if significantly above 0 and -1 if below, provided that most seeds agree. Otherwise 0."""
        seeds_agree = not len(self.by_seed) or 2 * self.seeds_agreeing > len(self.by_seed)
        return int(np.sign(self.mean)) if seeds_agree and self.adjusted_p <= FALSE_DISCOVERY_RATE else 0


def agreeing(by_seed: Sequence[float], mean: float) -> int:
    """How many of the values `by_seed` have the sign of `mean`."""
    return int(np.count_nonzero(np.sign(by_seed) == np.sign(mean)))


def margin(sample: np.ndarray) -> float:
    """Half the width of Student's interval for the mean of independent values; NaN for fewer than two."""
    if len(sample) < 2:
        return nan
    return float(_quantile(len(sample) - 1) * sample.std(ddof=1) / np.sqrt(len(sample)))


def correct(family: Iterable[Difference | None]) -> None:
    """Set each test's `adjusted_p` by Benjamini and Yekutieli's method.

    That holds under any dependence, and our tests share users and a base. A test without a p-value is never
    significant, and does not count towards the `family`.
    """
    tests = list(dict.fromkeys(filter(None, family)))
    for test in tests:
        test.adjusted_p = test.p
    tests = [test for test in tests if isfinite(test.p)]
    if len(tests) > 1:
        adjusted = scipy.stats.false_discovery_control([test.p for test in tests], method="by")
        for test, p in zip(tests, adjusted, strict=True):
            test.adjusted_p = float(p)


class GroupedLists:
    """Whose each list is, and in which group.

    Args:
        users: for each seed, (lists,) indices that mean the same user in every seed.
        groups: for each seed, (lists,) each list's group. By default all lists are in one.
        n_groups: the number of groups.
    """

    def __init__(
        self, users: Sequence[np.ndarray], groups: Sequence[np.ndarray] | None = None, n_groups: int = 1
    ) -> None:
        everyone = np.concatenate(users).astype(np.intp, copy=False)
        self.groups = np.zeros_like(everyone) if groups is None else np.concatenate(groups).astype(np.intp)
        self._shape = len(users), n_groups
        # A cell is one group in one seed, and a member is one user in one group.
        self._cell = np.repeat(np.arange(len(users)) * n_groups, list(map(len, users))) + self.groups
        if n_groups == 1:  # users are members as they are, which saves sorting them
            members, self._member = np.arange(everyone.max(initial=-1) + 1), everyone
        else:
            members, self._member = np.unique(everyone * n_groups + self.groups, return_inverse=True)
        self._user, self._group = np.divmod(members, n_groups)
        self._movers = np.flatnonzero(np.bincount(self._user)[self._user] > 1)

    @np.errstate(invalid="ignore")  # an infinite value leaves NaN behind, and so no test
    def means(self, values: np.ndarray) -> "ClusteredMeans":
        """Each group's mean of `values`: the lists of all seeds, one after another. NaN is left out."""
        (n_seeds, n_groups), group = self._shape, self._group
        defined = ~np.isnan(values)
        filled = np.where(defined, values, 0)
        counts = np.bincount(self._cell, defined, n_seeds * n_groups).reshape(self._shape)
        sums = np.bincount(self._cell, filled, n_seeds * n_groups).reshape(self._shape)
        seeds = np.count_nonzero(counts, axis=0)
        by_seed = sums / np.where(counts, counts, np.nan)
        means = np.where(counts, by_seed, 0).sum(axis=0) / np.where(seeds, seeds, np.nan)

        # A group's mean is the sum of its members' totals, and their weights sum to 1.
        list_weights = (1 / np.maximum(counts * seeds, 1)).ravel()[self._cell]
        weights = np.bincount(self._member, defined * list_weights, len(group))
        totals = np.bincount(self._member, filled * list_weights, len(group))
        users = np.bincount(group, weights > 0, n_groups).astype(int)
        residuals = totals - np.where(users > 0, means, 0)[group] * weights
        residuals *= np.sqrt(users / np.maximum(users - 1, 1))[group]

        covariance = self._shared_variance(residuals)
        variances = np.bincount(group, residuals**2, n_groups)
        np.fill_diagonal(covariance, np.maximum(variances, self._least_variances(totals, weights, users)))
        nonzero = np.bincount(group, np.abs(totals) > ROUNDING * weights, n_groups).astype(int)
        return ClusteredMeans(self, values, means, by_seed, counts.sum(axis=0), users, nonzero, covariance)

    def _shared_variance(self, residuals: np.ndarray) -> np.ndarray:
        """(groups, groups): the covariance of the means that comes from users who are in several groups."""
        movers, n_groups = self._movers, self._shape[1]
        if not len(movers):
            return np.zeros((n_groups, n_groups))
        places = self._user[movers], self._group[movers]
        shared = csr_array((residuals[movers], places), shape=(self._user.max() + 1, n_groups))
        return (shared.T @ shared).toarray()

    def _least_variances(self, totals: np.ndarray, weights: np.ndarray, users: np.ndarray) -> np.ndarray:
        """(groups,): a floor for the variance of each group's mean.

        Most lists hit nothing, so a small group may hold only zeros. A group in which few users can be
        expected to stand out gets at least the variance of all users. The more groups there are, the
        likelier it is that one is unlucky, so "few" grows with their number.
        """
        n_groups, present = self._shape[1], weights > 0
        if n_groups == 1 or np.count_nonzero(present) < 2:
            return np.zeros(n_groups)
        each = totals[present] / weights[present]
        alike = max(np.count_nonzero(np.abs(each - usual) <= ROUNDING) for usual in (0, each.max()))
        few = users * (1 - alike / len(each)) < FEW_USERS * np.log2(n_groups)
        return np.where(few, each.var(ddof=1) * np.bincount(self._group, weights**2, n_groups), 0)


@dataclass(frozen=True, eq=False)
class ClusteredMeans:
    """Each group's mean over the seeds, with the uncertainty that comes from the choice of users.

    Attributes:
        grouped: whose the lists are.
        values: (lists of all seeds,) what was averaged.
        means: (groups,), with NaN for a group in which nobody has a value.
        by_seed: (seeds, groups) the mean in each seed.
        lists: (groups,) how many lists have a value.
        users: (groups,) how many users have one.
        nonzero: (groups,) how many of those users have a mean other than 0.
        covariance: (groups, groups) of `means`.
    """

    grouped: GroupedLists
    values: np.ndarray
    means: np.ndarray
    by_seed: np.ndarray
    lists: np.ndarray
    users: np.ndarray
    nonzero: np.ndarray
    covariance: np.ndarray

    def __sub__(self, other: "ClusteredMeans") -> "ClusteredMeans":
        """The means of the differences, paired list by list."""
        with np.errstate(invalid="ignore"):
            return self.grouped.means(self.values - other.values)

    @property
    def margins(self) -> np.ndarray:
        """(groups,): half the width of each mean's interval; NaN for fewer than two users."""
        freedom = np.where(self.users > 1, self.users - 1, np.nan)
        return scipy.special.stdtrit(freedom, (1 + CONFIDENCE) / 2) * np.sqrt(self.covariance.diagonal())

    def weights(self, plus: int, minus: int | None = None) -> np.ndarray:
        """(groups,): the weights for the mean of group `plus`, less that of group `minus` if one is given."""
        groups = np.arange(len(self.means))
        return (groups == plus).astype(float) - (groups == minus)

    def contrast(
        self, weights: np.ndarray, confidence: float = CONFIDENCE, witnesses: int | None = None
    ) -> Difference:
        """Test a weighted sum of the means against 0, with Satterthwaite's degrees of freedom.

        Args:
            weights: (groups,) each mean's weight.
            confidence: of the interval.
            witnesses: how many users the evidence rests on. By default, all in the groups that have a weight.
        """
        used = np.flatnonzero(weights)
        weights, users, covariance = weights[used], self.users[used], self.covariance[np.ix_(used, used)]
        count = int(users.sum())
        if not np.isfinite(self.means[used]).all():
            return Difference(nan, nan, nan, count)
        mean, error = float(weights @ self.means[used]), float(max(weights @ covariance @ weights, 0) ** 0.5)
        parts = weights**2 * covariance.diagonal()
        freedom = parts.sum() ** 2 / (parts**2 / np.maximum(users - 1, 1)).sum() if parts.any() else 1
        half_width, p = _t_test(mean, error, freedom, count if witnesses is None else witnesses, confidence)
        by_seed = self.by_seed[:, used] @ weights
        return Difference(mean, half_width, p, count, by_seed[~np.isnan(by_seed)].tolist())

    def extremes(self, among: np.ndarray) -> tuple[int, int]:
        """The groups with the largest and the smallest mean, of those whose indices are `among`."""
        order = among[np.argsort(-self.means[among], kind="stable")]
        return int(order[0]), int(order[-1])

    def all_equal(self, among: np.ndarray) -> float:
        """The p of Welch's analysis of variance, for the groups whose indices are `among`."""
        k, covariance = len(among), self.covariance[np.ix_(among, among)]
        if not np.isfinite(covariance).all():
            return nan
        if np.ptp(self.means[among]) <= ROUNDING:
            return 1.0
        variances = np.maximum(covariance.diagonal(), max(covariance.max() * 1e-9, ROUNDING**2))
        np.fill_diagonal(covariance, variances)
        steps = np.diff(np.eye(k), axis=0)
        gaps = steps @ self.means[among]
        wald = gaps @ np.linalg.lstsq(steps @ covariance @ steps.T, gaps, rcond=None)[0]
        shares = 1 / variances / (1 / variances).sum()
        doubt = ((1 - shares) ** 2 / np.maximum(self.users[among] - 1, 1)).sum() / (k**2 - 1)
        p = float(scipy.special.fdtrc(k - 1, 1 / (3 * doubt), wald / (k - 1) / (1 + 2 * (k - 2) * doubt)))
        return max(p, _least_p(int(self.users[among].sum())))

    def spread(self, among: np.ndarray) -> Difference:
        """The best of the groups `among` less the worst. Its interval holds for all pairs at once."""
        pairs = len(among) * (len(among) - 1) / 2
        gap = self.contrast(self.weights(*self.extremes(among)), 1 - (1 - CONFIDENCE) / pairs)
        return replace(gap, p=self.all_equal(among), users=int(self.users[among].sum()))


def paired_test(differences: np.ndarray, lists: GroupedLists | None = None) -> Difference | None:
    """The two-sided test that the mean difference is 0. It is None for fewer than two users.

    Args:
        differences: one for each list, with NaN for a list that has none.
        lists: whose the lists are, all in one group. By default, each is another user's.
    """
    means = (lists or GroupedLists([np.arange(len(differences))])).means(differences)
    if means.users[0] < 2:
        return None
    return means.contrast(np.ones(1), witnesses=int(means.nonzero[0]))


def normal_test(mean: float, margin: float) -> Difference:
    """The test of a normal estimate `mean` of which only the `margin` is known. Without a margin, p is 1."""
    standard_errors = scipy.special.ndtri((1 + CONFIDENCE) / 2) * abs(mean) / margin if margin else 0.0
    return Difference(mean, margin, float(2 * scipy.special.ndtr(-standard_errors)), users=0)


def _quantile(freedom: float, confidence: float = CONFIDENCE) -> float:
    """How many standard errors Student's interval reaches to each side."""
    return float(scipy.special.stdtrit(freedom, (1 + confidence) / 2))


def _least_p(witnesses: int) -> float:
    """The smallest p-value that so many users can give.

    A few users can be alike by chance, which makes t huge. But by chance alone, n users all lean the same way
    once in 2^(n−1) times.
    """
    return 2.0 ** (1 - max(witnesses, 1)) if witnesses < FEW_USERS else float(np.finfo(float).tiny)


def _t_test(
    mean: float, error: float, freedom: float, witnesses: int, confidence: float
) -> tuple[float, float]:
    """The margin and the two-sided p, for a mean to which `witnesses` users contribute."""
    half_width = _quantile(freedom, confidence) * error
    if abs(mean) <= ROUNDING:
        return half_width, 1.0
    if error <= ROUNDING:
        return nan, _least_p(witnesses)
    return half_width, max(2 * float(scipy.special.stdtr(freedom, -abs(mean) / error)), _least_p(witnesses))
