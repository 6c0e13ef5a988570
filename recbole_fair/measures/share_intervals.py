"""How far a share of exposure or of items may be from what the same system gives in the long run.

The variance is the grouped jackknife's (see `resampling`), so a user's requests are one unit. A share near 0
has a lopsided error, which Student's interval would understate on one side. So the variance is turned into
the number of independent draws that would give it, and the limits are Clopper and Pearson's for so many
(Korn and Graubard, 1998).

A small sample may also lack a rare kind of user altogether, and its variance then knows nothing of them. Each
limit therefore leaves room for as many such users as could have been missed by chance.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy

from recbole_fair.measures.resampling import FOLDS

_MOST_DRAWS = 1e12  # beyond this, a variance is only floating point's


def ratio_without_each_fold(parts: np.ndarray, wholes: np.ndarray) -> np.ndarray:
    """(FOLDS, groups): the sum of `parts` (FOLDS, groups) over that of `wholes` (FOLDS,), less each fold.

    A fold whose whole is 0, or that is the only one, has NaN.
    """
    is_left_out = (wholes > 0) & (np.count_nonzero(wholes) > 1)
    rest = np.where(is_left_out, wholes.sum() - wholes, np.nan)
    return (parts.sum(axis=0) - parts) / rest[:, None]


def jackknife_variance(left_out: np.ndarray) -> tuple[np.ndarray, int]:
    """(groups,) variances from the values `left_out` (FOLDS, groups), and their degrees of freedom."""
    known = left_out[~np.isnan(left_out[:, 0])]
    if len(known) < 2:
        return np.full(left_out.shape[1], np.nan), 0
    return (len(known) - 1) * known.var(axis=0), len(known) - 1


def effective_users(wholes: np.ndarray, n_lists: float) -> float:
    """How many equally active users the folds' `wholes` (FOLDS,) are worth, and at most `n_lists`.

    Users fall into folds by chance, so the folds differ the more, the fewer users carry the weight.
    """
    squares = FOLDS * wholes.var(ddof=1)  # it estimates the sum over users of their squared weights
    return float(min(wholes.sum() ** 2 / squares, n_lists)) if squares > 0 else n_lists


@dataclass(frozen=True, eq=False)
class SampledShares:
    """Shares from 0 to 1, with what is known of their errors.

    Attributes:
        values: (groups,) the shares.
        variances: (groups,) their variances, or NaN if there are too few users to tell.
        freedom: (groups,) the variances' degrees of freedom.
        users: (groups,) how many equally active users each share rests on.
    """

    values: np.ndarray
    variances: np.ndarray
    freedom: np.ndarray
    users: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, left_out: np.ndarray, users: float) -> Self:
        """From `values` (groups,), the same with each fold `left_out` (FOLDS, groups), and their `users`."""
        variances, freedom = jackknife_variance(left_out)
        return cls(values.clip(0, 1), variances, np.full(len(values), freedom), np.full(len(values), users))

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        """The groups of all `parts`, one part after another."""
        columns = zip(*((one.values, one.variances, one.freedom, one.users) for one in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    def among(self, sizes: np.ndarray) -> Self:
        """These shares, if each is that of its group's `sizes` (groups,) items which were shown at all.

        One item more or less can be luck though no fold's absence changes it, so each counts as a draw.
        """
        sizes = np.maximum(sizes, 1)
        variances = np.maximum(self.variances, self.values * (1 - self.values) / sizes)
        return replace(self, variances=variances, users=np.minimum(self.users, sizes))

    def limits(self, groups: np.ndarray, tail: float) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper limits of the `groups`, each of which is passed with the chance `tail`."""
        shares, variances, freedom = self.values[groups], self.variances[groups], self.freedom[groups]
        seen = tail ** (1 / self.users[groups])  # the least share of users who are like those in the sample
        low, high = shares * seen, 1 - (1 - shares) * seen

        spread = shares * (1 - shares)
        varies = (variances * _MOST_DRAWS > spread) & (spread > 0)
        degrees, which = np.unique(freedom[varies], return_inverse=True)
        widening = (scipy.special.stdtrit(degrees, tail) / scipy.special.ndtri(tail))[which]
        draws = spread[varies] / variances[varies] / widening**2
        hits, misses = draws * shares[varies], draws * (1 - shares[varies])
        low[varies] = np.minimum(low[varies], scipy.special.betaincinv(hits, misses + 1, tail))
        high[varies] = np.maximum(high[varies], 1 - scipy.special.betaincinv(misses, hits + 1, tail))
        return np.where(freedom > 0, low, 0), np.where(freedom > 0, high, 1)
