"""Problems with so few users that prices alone cannot land on the target: integer programming."""

import numpy as np

from recbole_fair.reranking.exposure import NO_ITEM
from recbole_fair.reranking.optimal.dual import Limits
from recbole_fair.reranking.optimal.pool import Pool
from recbole_fair.reranking.optimal.rounding import SLACK
from recbole_fair.reranking.optimal.users import CONSTRAINED, SCORE, Users

MAX_USERS = 40
MAX_GROUPS = 8
MAX_LISTS = 50_000  # over all users, for a complete pool
PROGRAM_LISTS = 400
NODES = 100
ROW_SCALE = 1e3  # makes the solver's absolute tolerance negligible


def is_small(users: Users) -> bool:
    return len(users) <= MAX_USERS and users.n_groups <= MAX_GROUPS


def complete_pool(users: Users) -> Pool | None:
    """A pool of all patterns of all users, unless they are too many."""
    everyone = []
    for scores, kind_of, length in zip(users.scores, users.kind_of, users.lengths, strict=True):
        kind_of = kind_of[scores > -np.inf]
        kinds, counts = np.unique(kind_of, return_counts=True)
        queued, starts = np.argsort(kind_of, kind="stable"), np.cumsum(counts) - counts
        lists, used = np.full((1, len(users.weights)), NO_ITEM, np.int16), np.zeros((1, len(kinds)), int)
        for rank in range(length):
            rows, kind = np.nonzero(used < counts)
            if len(rows) * len(users) > MAX_LISTS or len(scores) >= 2**15:
                return None
            lists, used = lists[rows], used[rows]
            lists[:, rank] = queued[starts[kind] + used[np.arange(len(rows)), kind]]
            used[np.arange(len(rows)), kind] += 1
        everyone.append(lists)
    sizes = np.array([len(lists) for lists in everyone])
    lists = np.zeros((len(users), sizes.max(), len(users.weights)), np.int16)
    features = np.zeros((*lists.shape[:2], users.n_groups + 3))
    for user, own in enumerate(everyone):
        lists[user, : len(own)] = own
        features[user, : len(own)] = users.take(np.full(len(own), user)).describe(own.astype(np.int32))
    return Pool(users, lists, features, sizes, complete=True)


class Program:
    """The choice among the pool's most promising lists, and those in `known` (slots per user)."""

    def __init__(self, pool: Pool, prices: np.ndarray, known: list[np.ndarray]) -> None:
        worth = pool.worth(prices)
        loss = worth.max(axis=1, keepdims=True) - worth
        chosen = np.zeros(loss.shape, bool)
        chosen.flat[np.argsort(loss, axis=None, kind="stable")[:PROGRAM_LISTS]] = True
        for slots in known:
            chosen[np.arange(len(slots)), slots] = True
        self.users, self.slots = np.nonzero(chosen & (loss < np.inf))
        self.n_users = len(loss)
        self.features = pool.features[self.users, self.slots] / self.n_users
        # A choice that has any list left out is worth this at most.
        self.worth_outside = worth.max(axis=1).mean() - loss[~chosen].min(initial=np.inf) / self.n_users

    def best(self, feature: int, limits: Limits) -> tuple[np.ndarray | None, float]:
        """The slots with the most SCORE or the least KL within `limits`, and a bound on that score."""
        values = self.features[:, feature] * (1 if feature == SCORE else -1)
        base = np.full(self.n_users, -np.inf)
        np.maximum.at(base, self.users, values)
        cost = base[self.users] - values
        unit = cost.max() or 1.0
        slots, least_cost = self._solve(np.append(cost / unit, 0), limits, 0)
        return slots, float(base.sum() - least_cost * unit)

    def nearest(self, limits: Limits) -> np.ndarray | None:
        """The slots whose furthest group is nearest its limits."""
        return self._solve(np.append(np.zeros(len(self.users)), ROW_SCALE), limits, 1)[0]

    def _solve(self, cost: np.ndarray, limits: Limits, leeway: float) -> tuple[np.ndarray | None, float]:
        """The last variable, at most `leeway`, widens the limits on exposure."""
        from scipy.optimize import Bounds, LinearConstraint, milp

        widens = np.ones(len(limits.low))
        widens[-1] = 0
        rows = self.features[:, CONSTRAINED].T
        constraints = [
            LinearConstraint(np.append(self.users, -1) == np.arange(self.n_users)[:, None], 1, 1),
            LinearConstraint(ROW_SCALE * np.c_[rows, widens], lb=ROW_SCALE * (limits.low - SLACK / 2)),
            LinearConstraint(ROW_SCALE * np.c_[rows, -widens], ub=ROW_SCALE * (limits.high + SLACK / 2)),
        ]
        ones = np.ones(len(self.users))
        found = milp(
            cost,
            constraints=constraints,
            integrality=np.append(ones, 0),
            bounds=Bounds(0, np.append(ones, leeway)),
            options={"node_limit": NODES, "mip_rel_gap": 1e-3, "presolve": False},
        )
        if found.x is None:
            return None, 0.0
        return self.slots[found.x[:-1] > 0.5], found.mip_dual_bound
