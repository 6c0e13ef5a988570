"""Floors and ceilings on groups' shares of exposure."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from recbole_fair.core.rules import ROUNDING, Rule
from recbole_fair.reranking.methods.optimal.limits.limit import SHARE_ROOM, Limit
from recbole_fair.reranking.methods.optimal.users import UserCandidates


@dataclass(frozen=True, eq=False)
class ExposureLimit(Limit):
    """A row for each group that `rule` bounds."""

    rule: Rule

    @classmethod
    def of(cls, rule: Rule, users: UserCandidates) -> Self:
        """The limit that holds the lists of `users` to a rule on exposure."""
        tight = rule.tightened()
        exact = tight.low == tight.high
        low = np.where(tight.low > 0, tight.low, -np.inf)
        high = np.where((tight.high < 1) | exact, tight.high, np.inf)
        room = np.where(exact, np.minimum(0.999 * (rule.tolerance - ROUNDING), SHARE_ROOM), 0)
        return cls(users, low[rule.bounded], high[rule.bounded], room[rule.bounded], rule)

    def item_classes(self) -> np.ndarray:
        """The rows that each item counts for, padded with -1."""
        row_of_group = np.where(self.rule.bounded, self.rule.bounded.cumsum() - 1, -1)
        return np.append(row_of_group, -1)[self.rule.grouping.membership.groups]

    def by_item(self) -> csr_array:
        rows = self.item_classes()
        items, slots = np.nonzero(rows >= 0)
        parts = self.rule.grouping.membership.shares[items] if self.rule.divides else np.ones(len(items))
        return csr_array((parts, (items, rows[items, slots])), shape=(len(rows), len(self)))

    def totals(self, sums: np.ndarray, users: np.ndarray, exposure: float) -> np.ndarray:
        return sums / (exposure or 1)

    def counts_as_met(self, totals: np.ndarray) -> bool:
        by_group = np.zeros(len(self.rule.low))
        by_group[self.rule.bounded] = totals
        return self.rule.met(by_group)
