"""The budget for C_KL."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from recbole_fair.reranking.methods.optimal.limits.limit import PRECISION, Limit
from recbole_fair.reranking.methods.optimal.limits.limit_set import LimitSet, Totals
from recbole_fair.reranking.methods.optimal.list_maker import Pricing
from recbole_fair.reranking.methods.optimal.users import UserCandidates

SLIGHT_WEIGHT = 1e-4  # on KL. Even so little counts, as it costs many nats to leave an interest out.
HIGHEST_POINT = 60  # its exponential is still finite
USUAL_RESPONSE = 0.05  # the change in C_KL for one unit of the point


@dataclass(frozen=True, eq=False)
class KlBudget(Limit):
    """One row: the mean KL of the users who have a history. Its price is minus the weight on KL.

    With an infinite budget the weight stays as it is given, and so becomes part of the aim. The weight spans
    many powers of ten, so the search moves its logarithm.
    """

    is_rule = False
    follows_level = False
    usual_push = 10.0

    @classmethod
    def of(cls, users: UserCandidates, budget: float = np.inf) -> Self:
        """The limit that holds the C_KL of the lists of `users` to `budget`."""
        return cls(users, np.array([-np.inf]), np.array([float(budget)]), np.zeros(1))

    @property
    def budget(self) -> float:
        """The greatest C_KL allowed; inf for any."""
        return float(self.high[0])

    def by_kl(self) -> csr_array:
        n_users = len(self.users)
        return csr_array((np.ones(n_users), np.zeros(n_users, int), np.arange(n_users + 1)), (n_users, 1))

    @cached_property
    def counts(self) -> np.ndarray:
        return np.array([max(np.count_nonzero(self.users.has_history), 1)])

    def totals(self, sums: np.ndarray, users: np.ndarray, exposure: float) -> np.ndarray:
        return sums / max(np.count_nonzero(self.users.has_history[users]), 1)

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.ones(1)

    def out_of_reach(self, prices: np.ndarray, totals: np.ndarray, level: float) -> np.ndarray:
        return (totals > self.high) & (-prices > self.users.highest_price / 2)

    def wanted(self, prices: np.ndarray, totals: np.ndarray) -> np.ndarray:
        return self.high if self.budget < np.inf else np.zeros(1)

    def added_level(self, prices: np.ndarray) -> float:
        return float(-prices[0])

    def point(self, prices: np.ndarray) -> np.ndarray:
        return -np.log1p(-prices / SLIGHT_WEIGHT)

    def prices(self, point: np.ndarray) -> np.ndarray:
        return -np.expm1(np.clip(-point, 0, HIGHEST_POINT)) * SLIGHT_WEIGHT

    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        return self.point(np.array([-self.users.highest_price])), np.zeros(1)

    def misses(self, prices: np.ndarray, totals: np.ndarray, owed: float) -> np.ndarray:
        """Under a heavy weight, what the rules are owed will be paid in KL, so it counts as spent."""
        return self.high - (totals + owed) if self.budget < np.inf else np.zeros(1)

    def first_steps(self, misses: np.ndarray) -> np.ndarray:
        return np.clip(np.abs(misses) / USUAL_RESPONSE, 0.01, 3)

    def precision(self, prices: np.ndarray, n_lists: int) -> np.ndarray:
        return PRECISION / np.clip(-prices, 0.03, 1)


def _kl_limit(limits: LimitSet) -> KlBudget:
    return next(limit for limit in limits.limits if isinstance(limit, KlBudget))


def kl_row(limits: LimitSet) -> int:
    """The row of C_KL among those of `limits`."""
    return int(limits.rows_of(_kl_limit(limits)).start)


def budget_of(limits: LimitSet) -> float:
    """The greatest C_KL that `limits` allow; inf for any."""
    return _kl_limit(limits).budget


def with_budget(limits: LimitSet, budget: float) -> LimitSet:
    """The same limits with another budget for C_KL."""
    return limits.replacing(_kl_limit(limits), KlBudget.of(limits.users, budget))


def c_kl_of(limits: LimitSet, totals: Totals) -> float:
    """The C_KL among `totals`, which have the rows of `limits`."""
    return float(totals.by_row[kl_row(limits)])


def kl_weight_of(limits: LimitSet, pricing: Pricing) -> float:
    """What a nat of KL costs at `pricing`, which has the rows of `limits`."""
    return abs(float(pricing.prices[kl_row(limits)]))
