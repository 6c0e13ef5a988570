"""The two optimisations: the least C_KL that meets the target, and the most score within a budget."""

from dataclasses import dataclass, replace

import numpy as np

from recbole_fair.reranking.optimal import small
from recbole_fair.reranking.optimal.dual import Limits, find_prices
from recbole_fair.reranking.optimal.pool import Pool
from recbole_fair.reranking.optimal.rounding import repair, split_ties, violation
from recbole_fair.reranking.optimal.users import EXPOSURE, KL, SCORE, TIE, Users

TOLERANCE = 0.000999  # on an exact share; a tenth of the share, if that is less
NO_BUDGET = 100.0  # above any floored KL
SAMPLE = 2000  # users on whom the prices are found first, if there are over twice as many
# Prices stop at these caps where a limit is out of reach.
KL_STAGE_CAP, SCORE_STAGE_CAP, KL_WEIGHT_CAP = 1e3, 1e6, 1e3
CLOSE_ENOUGH = 2e-3  # a small problem needs no integer program once this near its bound, relatively


@dataclass(frozen=True, eq=False)
class Outcome:
    lists: np.ndarray
    mean: np.ndarray  # the lists' mean features
    prices: np.ndarray
    most_score: float = np.inf  # what an integer program proved, if one ran


def limits_of(low: np.ndarray, high: np.ndarray, budget: float = NO_BUDGET) -> Limits:
    """`budget` is for the mean KL over all users, where those with no history count 0."""
    return Limits(np.append(low, -1.0), np.append(high, budget))


def accepted(limits: Limits) -> Limits:
    """`limits`, with room around exact shares, which whole lists cannot hit exactly."""
    middle = (limits.low + limits.high) / 2
    room = np.append(np.minimum(TOLERANCE, middle[:-1] / 10.01), 0)
    return Limits(np.minimum(limits.low, middle - room), np.maximum(limits.high, middle + room))


def stretched(limits: Limits, mean: np.ndarray) -> Limits:
    """`limits`, stretched just enough to hold the features `mean`."""
    return Limits(np.minimum(limits.low, mean[:SCORE]), np.maximum(limits.high, mean[:SCORE]))


class Stages:
    """Solves both stages over one pool, each first on a sample of the users if they are many."""

    def __init__(self, users: Users, limits: Limits) -> None:
        self.users, self.limits = users, limits
        self.pool = (small.is_small(users) and small.complete_pool(users)) or Pool.empty(users)
        self.sample = None
        if len(users) > 2 * SAMPLE:
            rows = np.sort(np.random.default_rng(0).choice(len(users), SAMPLE, replace=False))
            self.sample = Pool.empty(users.take(rows))
        self.sample_least = 0.0

    def least_kl(self, enough: float) -> Outcome:
        """The best-calibrated lists that meet the target or come nearest. A KL of `enough` will do."""
        prices, radius = np.zeros(self.users.n_groups + 3), 1.0
        prices[KL] = -1
        allowed, tilt = self._allowed(KL_STAGE_CAP, 1, 1), np.zeros(self.users.n_groups)
        if self.sample:
            prices = find_prices(self.sample, self.limits, allowed, prices, radius, tilt)
            slots, radius = split_ties(self.sample, prices), 0.1
            self.sample_least = self.sample.features_at(slots)[:, KL].mean()
        prices = find_prices(self.pool, self.limits, allowed, prices, radius, tilt)
        limits = accepted(self.limits)
        slots = self._round(prices, limits)
        if small.is_small(self.users):
            mean = self._mean(slots)
            least = limits.least_worth(np.append(prices[EXPOSURE], [0, 0, 0]))
            least -= self.pool.worth(prices).max(axis=1).mean()
            if violation(mean, limits) or mean[KL] > max(enough, least + (1e-3 if enough < 0 else 0)):
                slots = self._program(KL, prices, limits, [self.pool.lists_at(slots)])[0]
        return Outcome(self.pool.lists_at(slots), self._mean(slots), prices)

    def most_score(self, budget: float, calibrated: Outcome | None) -> Outcome:
        """The most relevant lists within `budget`. `calibrated`, from `least_kl`, is known to fit it."""
        aim = limits_of(self.limits.low[:-1], self.limits.high[:-1], budget)
        limits, prices = accepted(aim), np.zeros(self.users.n_groups + 3)
        if calibrated:
            if violation(calibrated.mean, limits):  # the target is out of reach: come as near
                aim = stretched(aim, calibrated.mean)
                limits = stretched(limits, calibrated.mean)
            prices = calibrated.prices.copy()
        tilt = prices[EXPOSURE] * ((aim.low == aim.high) & (aim.high > 0))[:-1]
        prices[SCORE] = prices[TIE] = 1 / self.users.spread
        allowed, radius = self._allowed(SCORE_STAGE_CAP, 0, KL_WEIGHT_CAP if calibrated else 0), 1.0
        if self.sample:
            # The sample has a least KL of its own, so it gets the same room above that.
            own = self.sample_least + max(budget - calibrated.mean[KL], 1e-4) if calibrated else budget
            sample_aim = replace(aim, high=np.append(aim.high[:-1], own))
            prices = find_prices(self.sample, sample_aim, allowed, prices, radius, tilt)
            radius = 0.1 * max(1, -prices[KL])
        prices = find_prices(self.pool, aim, allowed, prices, radius, tilt)
        slots, proved = self._round(prices, limits), np.inf
        if small.is_small(self.users):
            prices_alone = np.append(prices[:TIE], 0)
            mean = self._mean(slots)
            most = self.pool.worth(prices_alone).max(axis=1).mean() - limits.least_worth(prices)
            near = most * self.users.spread - mean[SCORE] <= CLOSE_ENOUGH * abs(mean[SCORE])
            if violation(mean, limits) or not near:
                known = [self.pool.lists_at(slots), *([calibrated.lists] if calibrated else [])]
                slots, proved = self._program(SCORE, prices_alone, limits, known)
        found = Outcome(self.pool.lists_at(slots), self._mean(slots), prices, proved)
        if calibrated and violation(found.mean, limits):
            return self._fall_back(found, calibrated, limits)
        return found

    def _fall_back(self, found: Outcome, calibrated: Outcome, limits: Limits) -> Outcome:
        """Where rounding broke a limit: `calibrated`'s lists, unless `found` is over on exposure alone."""
        excess = limits.excess(found.mean)
        if (
            excess[-1] == 0
            and excess.max() <= TOLERANCE
            and violation(calibrated.mean, accepted(self.limits))
        ):
            return found
        return replace(found, lists=calibrated.lists, mean=calibrated.mean)

    def _allowed(self, cap: float, least_weight: float, most_weight: float) -> Limits:
        barred = self.limits.high[:-1] == 0  # such a group is priced below any other from the start
        low, high = np.where(barred, -3 * cap, -cap), np.where(barred, -3 * cap, cap)
        return Limits(np.append(low, -most_weight), np.append(high, -least_weight))

    def _mean(self, slots: np.ndarray) -> np.ndarray:
        return self.pool.features_at(slots).mean(axis=0)

    def _round(self, prices: np.ndarray, limits: Limits) -> np.ndarray:
        return repair(self.pool, prices, split_ties(self.pool, prices), limits)

    def _program(
        self, feature: int, prices: np.ndarray, limits: Limits, known: list[np.ndarray]
    ) -> tuple[np.ndarray, float]:
        """Slots at least as good as the `known` lists, and a bound on the score within `limits`."""
        known_slots = [self.pool.add(lists, prices) for lists in known]
        program = small.Program(self.pool, prices, known_slots)
        slots, bound = program.best(feature, limits)
        if slots is None:
            bound = np.inf
            nearest = program.nearest(limits)
            if nearest is not None:
                known_slots.append(nearest)
                miss = np.append(np.full(self.users.n_groups, limits.excess(self._mean(nearest)).max()), 0)
                limits = Limits(limits.low - miss, limits.high + miss)
                slots = program.best(feature, limits)[0]

        def rating(slots: np.ndarray) -> tuple[float, float]:
            mean = self._mean(slots)
            return -round(float(violation(mean, limits)), 8), mean[SCORE] if feature == SCORE else -mean[KL]

        outside = (program.worth_outside - limits.least_worth(prices)) * self.users.spread
        best = max([*known_slots, *([] if slots is None else [slots])], key=rating)
        return best, max(bound, outside) if self.pool.complete else np.inf
