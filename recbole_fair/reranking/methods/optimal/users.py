"""All users' candidates, as the plain arrays that the solver works on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from recbole_fair.core.exposure import Membership
from recbole_fair.core.grouping import Grouping

SAMPLE = 2000  # users, where all would take too long


@dataclass(frozen=True, eq=False)
class UserCandidates:
    """The users who have a candidate. A user who is served several lists has a row for each.

    Attributes:
        values: users × width, float32, falling along a row. The unit is a typical difference between two
            lists, and 0 is the value of the user's best candidate outside their own list.
        items: users × width, each candidate's item, padded with -1.
        counts: each user's number of candidates.
        traffic: how much each user's list counts in exposure. Its mean is 1.
        history: users × main groups, each user's mix of past items.
        weights: the attention at each of the K ranks. It sums to 1.
        main: the items' main groups, which KL is measured over.
        offsets: for each user, what to add to the value of a list to get its whole value, in the same unit.
        ids: each row's user, as rules on users number them.
        segments: for each column that a rule's `by` names, the rows' groups in it.
    """

    values: np.ndarray
    items: np.ndarray
    counts: np.ndarray
    traffic: np.ndarray
    history: csr_array
    weights: np.ndarray
    main: Membership
    offsets: np.ndarray
    ids: np.ndarray
    segments: Mapping[str, Grouping] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def k(self) -> int:
        """The length of a full list."""
        return len(self.weights)

    @cached_property
    def everyone(self) -> np.ndarray:
        """All row numbers, in order."""
        return np.arange(len(self))

    @cached_property
    def shuffled(self) -> np.ndarray:
        """All row numbers in a fixed random order, so that any first part is a sample."""
        return np.random.default_rng(0).permutation(len(self))

    @cached_property
    def has_history(self) -> np.ndarray:
        """A mask of the users whose lists have a KL."""
        return np.diff(self.history.indptr) > 0

    @cached_property
    def own_values(self) -> np.ndarray:
        """The value of each user's own list, which is their best K in order."""
        top = self.values[:, : self.k]
        return np.where(self.items[:, : self.k] >= 0, top, 0) @ self.weights[: top.shape[1]]

    @cached_property
    def empty_values(self) -> np.ndarray:
        """For each user, the value of a rank that is left empty although a candidate remains."""
        return -self.offsets / np.cumsum(self.weights)[np.minimum(self.counts, self.k) - 1]

    @cached_property
    def own_accuracy(self) -> np.ndarray:
        """The whole value of each user's own list, of which a loss is a share."""
        return self.offsets + self.own_values

    @cached_property
    def highest_price(self) -> float:
        """A price that outweighs any difference in value. A limit that is missed at it is out of reach."""
        widest = np.max(self.values[:, 0] - self.values[self.everyone, self.counts - 1])
        least_traffic = float(self.traffic[self.traffic > 0].min())
        return max(1e3, 10 * float(widest)) / max(least_traffic, 1e-6)
