"""Tuning a reranker's knob to the exposure nearest the target. No labels are needed.

Exposure is a step function of the knob, and need not be monotone. So the search lays a grid over the knob's
logarithm and halves every gap that could still hold a better setting.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from pydantic import Field

from recbole_fair.compiled import kernel
from recbole_fair.parallel import frozen, map_blocks
from recbole_fair.reranking.personal_targets import SolverOptions
from recbole_fair.reranking.problem import Problem, Selection
from recbole_fair.reranking.queues import Queues

NEAR = 0.001  # settings this close to the nearest count as equally near
PRECISION = 5e-5  # differences in exposure that the search does not pursue
GRID_SPAN = 9.0  # the first grid covers the knob's logarithm from -9 to 9
FARTHEST = 80.0  # the grid never grows past this
LEAST_RELEVANCE = 1e-9  # the scores' weight against the target's; far below, rounding absorbs them
MAX_REFINEMENTS = 60
COSTLY = 1e7  # users × queues × ranks. So many make a smooth curve, for which a coarse grid will do.


class TunedOptions(SolverOptions):
    """The options of a reranker that trades relevance against personal targets."""

    tradeoff: float | None = Field(
        None, ge=0, le=1, description="λ, the weight of relevance. By default it is tuned to the target."
    )


@dataclass(frozen=True, eq=False)
class TriedSetting:
    """One setting of the knob, and what its lists give."""

    setting: Any
    error: np.ndarray  # exposure − target
    relevance: float  # the lists' rank-weighted mean score, averaged as their exposure is
    met: bool  # whether they meet the target

    @cached_property
    def distance(self) -> float:
        return float(np.abs(self.error).max())


class Tuner:
    """Tries settings of `choose`, which returns the lists' columns, and knows the best so far."""

    def __init__(self, problem: Problem, queues: Queues, choose: Callable[[Any], np.ndarray]) -> None:
        self.problem, self.queues, self.choose = problem, queues, choose
        self.attempts: list[TriedSetting] = []

    def attempt(self, setting: Any) -> TriedSetting:
        """Make and measure the lists at this setting, and remember the outcome."""
        queues, columns = self.queues, self.choose(setting)
        shares, n_groups = frozen(self.problem.membership.shares), self.problem.membership.n_groups
        totals = np.cumsum(queues.weights)

        def measure(rows: slice) -> np.ndarray:
            sums = np.zeros(n_groups + 1)
            sums[-1] = _measure(
                columns[rows], queues.lengths[rows], queues.items[rows], queues.scores[rows],
                queues.traffic[rows], queues.groups, shares, queues.weights, totals, sums,
            )  # fmt: skip
            return sums

        means = sum(map_blocks(measure, len(columns), 10 * columns.shape[1]), np.zeros(n_groups + 1))
        exposure, target = means[:-1], self.problem.policy.target
        assert target is not None
        self.attempts.append(TriedSetting(setting, exposure - target.low, means[-1], target.met(exposure)))
        return self.attempts[-1]

    @property
    def nearest(self) -> TriedSetting:
        """The attempt nearest to the target. One that meets it comes before any that does not."""
        return min(self.attempts, key=lambda attempt: (not attempt.met, attempt.distance))

    @property
    def best(self) -> TriedSetting:
        """The most relevant of the attempts near the nearest. It never gives up a target that can be met."""
        nearest = self.nearest
        near = [t for t in self.attempts if t.distance <= nearest.distance + NEAR and t.met == nearest.met]
        return max(near, key=lambda attempt: attempt.relevance)

    def search(
        self, setting_at: Callable[[float], Any], *, span: float = GRID_SPAN, lowest: float = -np.inf
    ) -> None:
        """Try `setting_at(x)` for x from `lowest` (all for the target) to +inf (all for relevance).

        The grid covers ±`span`, and grows outward as needed. Few users make a rough curve but cheap attempts,
        so they get a finer grid.
        """
        cost = self.queues.heads.size * self.problem.k
        points_per_side = 2 if cost > COSTLY else int(np.clip(1e6 // max(cost, 1), 4, 60))
        grid = np.linspace(span, -span, 2 * points_per_side + 1)
        line = {x: self.attempt(setting_at(x)) for x in [np.inf, *grid.tolist(), lowest]}
        for _ in range(MAX_REFINEMENTS):
            if (x := self._next_point(line)) is None:
                break
            line[x] = self.attempt(setting_at(x))

    def _next_point(self, line: dict[float, TriedSetting]) -> float | None:
        """The middle of the most promising gap: first for a nearer exposure, then for more relevance."""
        nearest, best = self.nearest, self.best
        limit = nearest.distance + NEAR
        nearer, more_relevant = [], []
        points = sorted(line)
        errors = np.array([line[x].error for x in points])
        least, most = np.minimum(errors[:-1], errors[1:]), np.maximum(errors[:-1], errors[1:])
        changes = (most - least).max(axis=1).tolist()
        # The nearest that each gap could come if each group's exposure stayed between its two ends.
        hopes = np.abs(np.clip(0, least, most)).max(axis=1).tolist()
        for (low, high), change, hope in zip(pairwise(points), changes, hopes, strict=True):
            left, right, middle = line[low], line[high], _between(low, high)
            if high - low < 1e-4 or abs(middle) > FARTHEST or change < PRECISION:
                continue
            # Beside the nearest attempt, a gap may also hide a dip.
            dip = nearest in (left, right) and min(change, nearest.distance) > NEAR / 2 and high - low > 0.02
            if hope < nearest.distance - PRECISION or dip:
                nearer.append((hope, middle))
            elif hope <= limit and (relevance := max(left.relevance, right.relevance)) > best.relevance:
                more_relevant.append((-relevance, middle))
        return min(nearer or more_relevant)[1] if nearer or more_relevant else None


def _between(low: float, high: float) -> float:
    """The middle of a gap in the grid. If the gap is open, a point twice as far out as its finite end."""
    if low == -np.inf:
        return 2 * high
    if high == np.inf:
        return 2 * low
    return (low + high) / 2


def with_tradeoff(
    problem: Problem,
    queues: Queues,
    choose: Callable[[float], np.ndarray],
    options: TunedOptions,
    scale: float,
) -> Selection:
    """The lists at the given λ, or else at the tuned one. `scale` is a typical difference in relevance."""
    tradeoff = options.tradeoff
    if tradeoff is None:
        tuner = Tuner(problem, queues, choose)
        tuner.search(lambda x: float(1 / (1 + scale * np.exp(-x))), lowest=np.log(LEAST_RELEVANCE))
        tuner.attempt(0.0)
        tradeoff = tuner.best.setting
    solver = options.solver if problem.audience.personal_targets is None else "given"
    return Selection(
        choose(tradeoff), {"tradeoff": tradeoff, "tuned": options.tradeoff is None, "solver": solver}
    )


def score_scale(scores: np.ndarray) -> float:
    """The typical span of a user's candidates' scores. Models differ in it by orders of magnitude."""
    sample = scores[:: max(len(scores) // 1000, 1)].astype(float)
    spans = sample.max(axis=1) - sample.min(axis=1, where=np.isfinite(sample), initial=np.inf)
    return float(np.median(spans[spans > 0])) if (spans > 0).any() else 1.0


@kernel
def _measure(
    columns: np.ndarray,
    lengths: np.ndarray,
    items: np.ndarray,
    scores: np.ndarray,
    traffic: np.ndarray,
    groups: np.ndarray,
    shares: np.ndarray,
    weights: np.ndarray,
    totals: np.ndarray,
    exposure: np.ndarray,
) -> float:
    """Add each list's mix of groups to `exposure`, by its traffic. Returns their score too."""
    relevance = 0.0
    for user in range(len(columns)):
        per_weight = traffic[user] / totals[lengths[user] - 1]
        for rank in range(lengths[user]):
            column = np.uint32(columns[user, rank])
            item = np.uint32(items[user, column])
            relevance += weights[rank] * per_weight * scores[user, column]
            for slot in range(groups.shape[1]):
                if groups[item, slot] >= 0:
                    exposure[np.uint32(groups[item, slot])] += weights[rank] * per_weight * shares[item]
    return relevance
