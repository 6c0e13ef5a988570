"""What each candidate is worth, in units that suit the solver."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from recbole_fair.parallel import map_blocks
from recbole_fair.reranking.fit import Scale

MOST_UNITS = 1e9
MEASURED_USERS = 500


@dataclass(frozen=True, eq=False)
class CandidateValues:
    """A candidate's value is its user's `base` plus `unit` times `relative`.

    Attributes:
        relative: users × width, float32.
        base: for each user, the value of their best candidate outside their own list.
        unit: about the difference between a list's first value and its last.
        gains: for each user, the factor by which the scale multiplies their values.
    """

    relative: np.ndarray
    base: np.ndarray
    unit: float
    gains: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, counts: np.ndarray, k: int, scale: Scale) -> Self:
        """From `values` (users × width), which fall along each row. A row has `counts` candidates.

        With the `scale` "range", each user's values are first divided by the range of their best `k`.
        """
        rows, gains = np.arange(len(values)), np.ones(len(values))
        if scale == "range":
            ranges = values[:, 0].astype(float) - values[rows, np.minimum(counts, k) - 1]
            gains = 1 / np.where(ranges > 0, ranges, 1)
        # Neither the base nor the unit may depend on the top of a list, where an item may be pinned.
        base = values[rows, np.minimum(counts - 1, k)]
        some = slice(None, None, len(values) // MEASURED_USERS + 1)
        with np.errstate(invalid="ignore", over="ignore"):
            steps = -np.diff(values[some].astype(float), axis=1) * gains[some, None]
            usable = (steps > 0) & (steps < np.inf)
            usable &= usable.cumsum(axis=1) <= max(2 * k, 10)
            unit = float(np.median(steps[usable])) * (k + 1) if usable.any() else 1.0
        relative = np.empty(values.shape, np.float32)

        def fill(block: slice) -> None:
            with np.errstate(over="ignore"):
                np.multiply(values[block] - base[block, None], gains[block, None] / unit, out=relative[block])
            np.clip(relative[block], -MOST_UNITS, MOST_UNITS, out=relative[block])

        map_blocks(fill, len(values), 4 * values.shape[1])
        return cls(relative, base * gains, unit, gains)

    def rescaled(self, values: np.ndarray, users: np.ndarray) -> np.ndarray:
        """Further `values` of these `users` (users × any width), in the terms of `relative`."""
        with np.errstate(over="ignore"):
            relative = (values * self.gains[users, None] - self.base[users, None]) / self.unit
        return relative.clip(-MOST_UNITS, MOST_UNITS)
