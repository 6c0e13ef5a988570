"""Limits on the share of its expected accuracy that each group of users keeps.

A price on such a share is a weight on the values of the group's users: their lists then yield less to the
prices on exposure, and other users' lists yield more.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array, hstack

from recbole_fair.core.exposure import Membership
from recbole_fair.core.rules import Rule
from recbole_fair.reranking.methods.optimal.limits.limit import Limit
from recbole_fair.reranking.methods.optimal.users import UserCandidates

FLOAT32_ROOM = 1e-6  # the solver's values are float32, and the verdict's are not
LOSS_PRECISION = 1e-3
NO_LOSS_PRICE = 1e9


def members_of(memberships: Sequence[Membership], masks: Sequence[np.ndarray]) -> csr_array:
    """Users × groups, with a 1 for each member. Of each grouping it has the groups that its mask selects."""
    blocks = []
    for membership, mask in zip(memberships, masks, strict=True):
        users, slots = np.nonzero(membership.groups >= 0)
        entries = np.ones(len(users)), (users, membership.groups[users, slots])
        shape = len(membership.groups), membership.n_groups
        blocks.append(csr_array(entries, shape=shape)[:, np.flatnonzero(mask)])
    return csr_array(hstack(blocks, format="csr"))


@dataclass(frozen=True, eq=False)
class KeptShares(Limit):
    """A row for each group of users: the value of their lists, as a share of that of their own lists.

    Attributes:
        members: users × rows, with a 1 for each member.
    """

    members: csr_array

    @cached_property
    def counts(self) -> np.ndarray:
        return np.maximum(self.members.sum(axis=0), 1)

    @cached_property
    def at_stake(self) -> np.ndarray:
        """For each row, the whole value of its users' own lists."""
        return self.users.own_accuracy @ self.members

    @cached_property
    def per_value(self) -> np.ndarray:
        """For each row, what a unit of a member's value adds: 1 over the members' mean own value."""
        return np.divide(self.counts, self.at_stake, out=np.zeros(len(self)), where=self.at_stake > 0)

    def by_value(self) -> csr_array:
        return csr_array(self.members.multiply(self.per_value))

    def totals(self, sums: np.ndarray, users: np.ndarray, exposure: float) -> np.ndarray:
        members = self.members if len(users) == len(self.users) else self.members[users]
        own = self.users.own_values if len(users) == len(self.users) else self.users.own_values[users]
        return 1 + super().totals(sums - own @ members * self.per_value, users, exposure)

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.ones(len(self))

    def added_weights(self, prices: np.ndarray) -> np.ndarray:
        """For each row, what its price adds to the weight on a member's values."""
        return prices * self.per_value


@dataclass(frozen=True, eq=False)
class LossLimit(KeptShares):
    """A floor on the kept share of each group that a rule on users bounds."""

    # Only a group's own users can make up its loss, but anyone can make up the exposure that this costs.
    lenience = 1e-6

    @classmethod
    def of(cls, rule: Rule, users: UserCandidates) -> Self:
        """The limit that holds the lists of `users` to a rule on the loss."""
        members = members_of([rule.grouping.take(users.ids).membership], [rule.bounded])
        low = np.minimum(1 - rule.high[rule.bounded] + FLOAT32_ROOM, 1)
        return cls(users, low, np.full(len(low), np.inf), np.zeros(len(low)), members)

    def point(self, prices: np.ndarray) -> np.ndarray:
        """A small loss takes a very high price, so the search moves the price's logarithm."""
        return np.log1p(prices)

    def prices(self, point: np.ndarray) -> np.ndarray:
        return np.expm1(np.clip(point, 0, np.log1p(NO_LOSS_PRICE)))

    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        """A loss of 0 needs no search: its price is so high that the users keep their own lists."""
        no_loss = self.low >= 1
        fixed, highest = float(np.log1p(NO_LOSS_PRICE)), float(np.log1p(self.users.highest_price))
        return np.where(no_loss, fixed, 0), np.where(no_loss, fixed, highest)

    def precision(self, prices: np.ndarray, n_lists: int) -> np.ndarray:
        """A small group's share moves in steps too coarse to search for, and is left to rounding."""
        allowed, n_members = 1 - self.low, self.counts * n_lists / len(self.users)
        coarse = np.minimum(np.maximum(LOSS_PRECISION, 0.1 / n_members), allowed / 8)
        return np.maximum(coarse, FLOAT32_ROOM)
