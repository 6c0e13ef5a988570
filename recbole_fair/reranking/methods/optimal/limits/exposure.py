"""Floors and ceilings on groups' shares of exposure."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from recbole_fair.core.exposure import Membership
from recbole_fair.core.rules import ROUNDING, Rule
from recbole_fair.reranking.methods.optimal.limits.limit import SHARE_ROOM, Limit
from recbole_fair.reranking.methods.optimal.users import UserCandidates


@dataclass(frozen=True, eq=False)
class ExposureLimit(Limit):
    """A row for each group that `rule` bounds."""

    rule: Rule

    @staticmethod
    def of(rule: Rule, users: UserCandidates) -> "ExposureLimit":
        """The limit that holds the lists of `users` to a rule on exposure."""
        tight = rule.tightened()
        exact = tight.low == tight.high
        low = np.where(tight.low > 0, tight.low, -np.inf)
        high = np.where((tight.high < 1) | exact, tight.high, np.inf)
        room = np.where(exact, np.minimum(0.999 * (rule.tolerance - ROUNDING), SHARE_ROOM), 0)
        sides = low[rule.bounded], high[rule.bounded], room[rule.bounded]
        if rule.by is None:
            return ExposureLimit(users, *sides, rule)
        segments = users.segments[rule.by]
        present = (segments.membership.totals(users.traffic, split=False) > 0) & segments.labelled
        low, high, room = (np.tile(side, np.count_nonzero(present)) for side in sides)
        return SegmentLimit(users, low, high, room, rule, segments.membership, present)

    def item_classes(self) -> np.ndarray:
        """The rows that each item counts for, padded with -1."""
        row_of_group = np.where(self.rule.bounded, self.rule.bounded.cumsum() - 1, -1)
        return np.append(row_of_group, -1)[self.rule.grouping.membership.groups]

    def by_item(self) -> csr_array:
        rows = self.item_classes()
        items, slots = np.nonzero(rows >= 0)
        parts = self.rule.grouping.membership.shares[items] if self.rule.divides else np.ones(len(items))
        return csr_array((parts, (items, rows[items, slots])), shape=(len(rows), self.rule.bounded.sum()))

    def totals(self, sums: np.ndarray, users: np.ndarray, exposure: float) -> np.ndarray:
        return sums / (exposure or 1)

    def counts_as_met(self, totals: np.ndarray) -> bool:
        by_group = np.zeros(len(self.rule.low))
        by_group[self.rule.bounded] = totals
        return self.rule.met(by_group)


@dataclass(frozen=True, eq=False)
class SegmentLimit(ExposureLimit):
    """The rows of `ExposureLimit` once for each segment. Each is a mean over that segment's users.

    Attributes:
        segments: each user's segment.
        present: a mask of the segments that have rows, as they have some traffic.
    """

    segments: Membership
    present: np.ndarray

    @cached_property
    def members(self) -> csr_array:
        """Users × the segments that are present, with a 1 for each member."""
        return self.segments.matrix(split=False)[:, np.flatnonzero(self.present)]

    @cached_property
    def per_traffic(self) -> np.ndarray:
        """For each segment that is present, 1 over its users' mean traffic."""
        return self.members.sum(axis=0) / (self.users.traffic @ self.members)

    def user_classes(self) -> np.ndarray:
        return self.segments.groups

    def by_segment(self) -> csr_array:
        return csr_array(self.members.multiply(self.per_traffic))

    @cached_property
    def counts(self) -> np.ndarray:
        return self._for_each_row(self.members.sum(axis=0))

    @cached_property
    def parts_of_all(self) -> np.ndarray:
        return self.sizes * self.counts / len(self.users)

    def totals(self, sums: np.ndarray, users: np.ndarray, exposure: float) -> np.ndarray:
        traffic = np.bincount(users, self.users.traffic[users], len(self.users)) @ self.members
        return sums / self._for_each_row(np.where(traffic > 0, traffic * self.per_traffic, 1))

    def precision(self, prices: np.ndarray, n_lists: int) -> np.ndarray:
        one_rank = len(self.users) / (self.counts * n_lists * self.users.k)
        return np.maximum(super().precision(prices, n_lists), np.minimum(one_rank, self.sizes / 4))

    def counts_as_met(self, totals: np.ndarray) -> bool:
        by_segment = totals.reshape(-1, self.rule.bounded.sum())
        return all(ExposureLimit.counts_as_met(self, one) for one in by_segment)

    def by_group(self, prices: np.ndarray) -> np.ndarray:
        """Segments × groups: what a unit of exposure earns at the rows' `prices`."""
        table = np.zeros((len(self.present), len(self.rule.low)))
        earned = prices * self._for_each_row(self.per_traffic)
        table[np.ix_(self.present, self.rule.bounded)] = earned.reshape(-1, self.rule.bounded.sum())
        return table

    def _for_each_row(self, by_segment: np.ndarray) -> np.ndarray:
        return np.repeat(by_segment, self.rule.bounded.sum())
