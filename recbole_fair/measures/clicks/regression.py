"""Poisson regression with a normal prior on each coefficient, for many entries and few terms."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array, hstack

_MOST_STEPS = 50
_CONVERGED = 0.01  # the gain in log-likelihood that a further step promises
_LARGEST_LOG = 30.0


@dataclass(frozen=True, eq=False)
class Design:
    """The terms of a regression: those of the ranks, then of the groups, and then further numbers.

    Entries with the same item and rank share a cell, so the first two kinds are held once for each cell.

    Attributes:
        cells: (entries,) each entry's cell.
        ranks: (cells, terms), of 0 and 1.
        groups: (cells, terms), of 0 and 1.
        numbers: (terms, entries).
        group_factor: What each entry's terms of the groups are multiplied by: 1, or (entries,).
        offset: (entries,) a further term, whose coefficient is known to be 1.
    """

    cells: np.ndarray
    ranks: csr_array
    groups: csr_array
    numbers: np.ndarray
    group_factor: np.ndarray | float
    offset: np.ndarray

    def times(self, coefficients: np.ndarray) -> np.ndarray:
        """(entries,): each entry's sum of its terms, each multiplied by its coefficient."""
        ends = np.cumsum([self.ranks.shape[1], self.groups.shape[1]])
        of_ranks, of_groups, of_numbers = np.split(coefficients, ends)
        by_rank, by_group = self.ranks @ of_ranks, self.groups @ of_groups
        if self._has_factor:
            by_cell = by_rank.take(self.cells) + by_group.take(self.cells) * self.group_factor
        else:
            by_cell = (by_rank + by_group).take(self.cells)
        return self.offset + by_cell + of_numbers @ self.numbers

    def totals(self, weights: np.ndarray) -> np.ndarray:
        """(terms,): each term's sum over the entries, which have these `weights`."""
        plain, once = self._by_cell(weights, 1)
        return np.concatenate([plain @ self.ranks, once @ self.groups, self.numbers @ weights])

    def products(self, weights: np.ndarray) -> np.ndarray:
        """(terms, terms): the sum of each product of two terms over the entries, which have `weights`."""

        def block(left: csr_array, right: csr_array, by_cell: np.ndarray) -> np.ndarray:
            scaled = np.repeat(by_cell, np.diff(right.indptr))  # all stored values are 1
            return (left.T @ csr_array((scaled, right.indices, right.indptr), right.shape)).toarray()

        ranks, groups, (plain, once, twice) = self.ranks, self.groups, self._by_cell(weights, 2)
        between = block(ranks, groups, once)
        corner = np.block([[block(ranks, ranks, plain), between], [between.T, block(groups, groups, twice)]])
        bottom = np.array([self.totals(row * weights) for row in self.numbers])
        return np.vstack([np.hstack([corner, bottom[:, : len(corner)].T]), bottom])

    def cluster_products(self, weights: np.ndarray, clusters: np.ndarray) -> np.ndarray:
        """(terms, terms): the sum of products of each cluster's `totals`. `clusters` numbers each entry's."""

        def by_cell(values: np.ndarray) -> csr_array:
            return csr_array(
                (values, (clusters, self.cells)), shape=(clusters.max() + 1, self.ranks.shape[0])
            )

        plain = by_cell(weights)
        once = by_cell(weights * self.group_factor) if self._has_factor else plain
        first = hstack([plain @ self.ranks, once @ self.groups])
        further = np.array([np.bincount(clusters, row * weights) for row in self.numbers])
        side = further @ first
        return np.block([[(first.T @ first).toarray(), side.T], [side, further @ further.T]])

    @property
    def _has_factor(self) -> bool:
        return isinstance(self.group_factor, np.ndarray)

    def _by_cell(self, weights: np.ndarray, power: int) -> list[np.ndarray]:
        """Each cell's sum of `weights`, times each power of the groups' factor from 0 up to `power`."""
        sums = [np.bincount(self.cells, weights, self.ranks.shape[0])]
        if not self._has_factor:
            return sums * (power + 1)
        for _ in range(power):
            weights = weights * self.group_factor
            sums.append(np.bincount(self.cells, weights, self.ranks.shape[0]))
        return sums


@dataclass(frozen=True, eq=False)
class PoissonFit:
    """The likeliest coefficients b of the mean exp(terms · b).

    Attributes:
        coefficients: (terms,).
        precision: (terms, terms), the inverse of their covariance if the entries are independent.
        evidence: The logarithm of the data's probability under these terms and priors, by Laplace's
            approximation. A term that explains nothing lowers it.
    """

    coefficients: np.ndarray
    precision: np.ndarray
    evidence: float

    @classmethod
    def of(cls, design: Design, counts: np.ndarray, priors: np.ndarray, start: np.ndarray) -> Self:
        """Fit by Newton's method.

        Args:
            design: The terms.
            counts: (entries,) what was observed.
            priors: (terms,) the standard deviation of each coefficient around 0, before any data.
            start: (terms,) the first guess.
        """
        penalties = priors**-2.0

        def judge(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
            logs = np.minimum(design.times(coefficients), _LARGEST_LOG)
            means = np.exp(logs)
            return counts @ logs - means.sum() - penalties @ coefficients**2 / 2, means

        coefficients, (value, means) = start, judge(start)
        for _ in range(_MOST_STEPS):
            gradient = design.totals(counts - means) - penalties * coefficients
            precision = design.products(means) + np.diag(penalties)
            step = np.linalg.solve(precision, gradient)
            if gradient @ step / 2 < _CONVERGED:
                break
            while (tried := judge(coefficients + step))[0] < value:
                step /= 2
            coefficients, (value, means) = coefficients + step, tried
        evidence = value - np.linalg.slogdet(precision)[1] / 2 - np.log(priors).sum()
        return cls(coefficients, precision, float(evidence))

    def error_directions(self, cluster_products: list[np.ndarray]) -> np.ndarray:
        """(terms, terms): a matrix R such that the coefficients' covariance is R·Rᵀ.

        `cluster_products` has those of the residuals, for each way in which entries belong together. They add
        to the variance in the directions where they show more of it than independent entries would have.
        """
        whitening = np.linalg.inv(np.linalg.cholesky(self.precision))
        covariance = np.eye(len(whitening))
        for products in cluster_products:
            variances, directions = np.linalg.eigh(whitening @ products @ whitening.T)
            covariance += directions * np.maximum(variances - 1, 0) @ directions.T
        return whitening.T @ np.linalg.cholesky(covariance)
