"""The aim that groups of users give up like shares of their accuracy.

It maximises a soft minimum of the groups' kept shares. Let a group's stake be its part of all own value. At
the optimum the weights' mean by stake is 1, and for one constant c that is the same for all groups,

    weight = MOST_WEIGHT · sigmoid((c − kept share) / SOFTNESS)

So two groups' shares differ by 0.02 only where one's values count about seven times the other's. The weight
has a ceiling for the sake of a group that cannot be helped, such as one whose favourites are banned. Without
it that group would take all the weight, and the others would no longer be treated evenly.

That is the dual of a floor on every group's share, with the floor as high as it can be. So this is a limit
with prices but no bounds: the search finds its prices with all the others, and rounding leaves them alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy

from recbole_fair.core.exposure import Membership
from recbole_fair.reranking.methods.optimal.limits.kept_shares import KeptShares, members_of
from recbole_fair.reranking.methods.optimal.users import UserCandidates

SOFTNESS = 0.01  # in kept share
LEAST_WEIGHT = 0.02  # on anyone's values, so that no list is thrown away for a group that it cannot help
MOST_WEIGHT = 20.0
SATURATED = 8.0  # a point beyond which the weight hardly changes
EVEN_PRECISION = 0.003  # in kept share
USUAL_RESPONSE = 0.1  # the change in a kept share for one unit of the point


@dataclass(frozen=True, eq=False)
class EvenCost(KeptShares):
    """A row for each group of each grouping. A row's point is the argument of the sigmoid.

    Attributes:
        n_groupings: how many groupings there are. A user's weight is the mean over them.
        is_held: the search leaves the prices as they are.
    """

    n_groupings: int
    is_held: bool = False

    is_rule = False
    follows_level = False

    @classmethod
    def of(cls, memberships: Sequence[Membership], users: UserCandidates) -> Self:
        """The aim for the groups of `memberships`, each of which puts every one of `users` in one group."""
        members = members_of(memberships, [groups_at_stake(one, users) for one in memberships])
        unbounded = np.full(members.shape[1], np.inf)
        return cls(users, -unbounded, unbounded, np.zeros(len(unbounded)), members, len(memberships))

    def held(self) -> Self:
        return replace(self, is_held=True)

    @cached_property
    def stakes(self) -> np.ndarray:
        """Each row's part of all own value, in all groupings together. They sum to 1."""
        return self.at_stake / self.at_stake.sum()

    @cached_property
    def _price_of_weight(self) -> np.ndarray:
        """For each row, the price that stands for one more unit of weight."""
        return (1 - LEAST_WEIGHT) / (self.n_groupings * self.per_value)

    def _fractions(self, prices: np.ndarray) -> np.ndarray:
        """Each row's weight as a part of `MOST_WEIGHT`, strictly between 0 and 1."""
        return np.clip((1 + prices / self._price_of_weight) / MOST_WEIGHT, 1e-12, 1 - 1e-12)

    def point(self, prices: np.ndarray) -> np.ndarray:
        fractions = self._fractions(prices)
        return np.log(fractions / (1 - fractions))

    def prices(self, point: np.ndarray) -> np.ndarray:
        """The prices of `point`, once it is shifted so that the weights' mean is 1."""

        def weights(shift: float) -> np.ndarray:
            return MOST_WEIGHT / (1 + np.exp(-point - shift))

        ends = -point.max() - SATURATED, -point.min() + SATURATED
        shift = scipy.optimize.brentq(lambda shift: self.stakes @ weights(shift) - 1, *ends)
        return (weights(shift) - 1) * self._price_of_weight

    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        return np.full(len(self), -2 * SATURATED), np.full(len(self), 2 * SATURATED)

    def surplus(self, prices: np.ndarray, totals: np.ndarray) -> float:
        """What the weights add to the mean value, and the soft minimum's charge for their being uneven."""
        fractions, even = self._fractions(prices), 1 / MOST_WEIGHT
        divergence = fractions * np.log(fractions / even)
        divergence += (1 - fractions) * np.log((1 - fractions) / (1 - even))
        charge = SOFTNESS * MOST_WEIGHT * divergence * self._price_of_weight
        return float((prices * (totals - 1) + charge) @ self.counts / len(self.users))

    def misses(self, prices: np.ndarray, totals: np.ndarray, owed: float) -> np.ndarray:
        if self.is_held:
            return np.zeros(len(self))
        point, fractions = self.point(prices), self._fractions(prices)
        # Each row implies a constant c. Average these, mostly over the rows whose weights can still move.
        constant = np.average(totals + SOFTNESS * point, weights=self.stakes * fractions * (1 - fractions))
        misses = constant - totals - SOFTNESS * point
        return np.where(np.sign(misses) * point > SATURATED, 0, misses)

    def first_steps(self, misses: np.ndarray) -> np.ndarray:
        return np.clip(np.abs(misses) / USUAL_RESPONSE, 0.05, 1)

    def precision(self, prices: np.ndarray, n_lists: int) -> np.ndarray:
        """No finer than a third of a list of the group's in the sample."""
        n_members = self.counts * n_lists / len(self.users)
        return np.maximum(EVEN_PRECISION, 1 / (3 * n_members))


def groups_at_stake(membership: Membership, users: UserCandidates) -> np.ndarray:
    """A mask of the groups that have some accuracy to lose."""
    return membership.totals(users.own_accuracy, split=False) > 0
