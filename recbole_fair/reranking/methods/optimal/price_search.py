"""Finding the prices at which the users' best lists keep to the limits.

Each price has a step of its own. It moves against its row's miss, grows while the miss keeps its sign, and
shrinks when the sign turns. That needs no matrix, so a price on each of 100,000 providers costs little.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from recbole_fair.reranking.methods.optimal.limits.limit_set import LimitSet, Totals
from recbole_fair.reranking.methods.optimal.list_maker import ListBatch, Pricing
from recbole_fair.reranking.methods.optimal.users import SAMPLE

ROUGH, STALLED = 8, 30  # times the precision
SAMPLED_RANKS = 50  # that the smallest bounded group should fill in a sample
CORRECTIONS = 3  # of a sample's error, before the search turns to everyone
TIE_WIDTHS = (1.0, 0.25, 0.06, 0.015, 0.004)
MAX_STEPS = 200
PATIENCE = 8  # steps that neither come nearer nor lower the dual
LEAST_GAIN, NOISE = 1e-6, 1e-4  # in the dual, which local search does not find exactly
MEMORY = 3  # a step is taken back if the dual is then higher than after each of the last so many
STRETCH = 8  # steps, after which the way that they made is tried again


def find_prices(limits: LimitSet, start: Pricing, like: ListBatch | None) -> tuple[Pricing, ListBatch]:
    """The prices for `limits`, sought from `start`, and everyone's best list at them.

    With many users the search runs on a sample. A pass over everyone then shows the sample's chance error,
    and the search goes on with that allowed for. Everyone's lists `like` those sought show it beforehand.
    """
    users, rows = limits.users, sample_for(limits)
    whole = PriceSearch(limits, users.everyone)
    if len(rows) < len(users):
        for done in range(CORRECTIONS):
            sample = PriceSearch.corrected(limits, rows, like)
            checked = whole.probe(sample.settle(start, ROUGH if like is None else 1).pricing)
            if np.all(np.abs(checked.misses) <= limits.precision(checked.pricing, len(rows)) * 3**done):
                return checked.pricing, checked.lists
            # By chance the first sample may be unable to keep a budget. Its prices are then no guide.
            if done or not limits.level_ran_away(checked.pricing):
                start = checked.pricing
            like = checked.lists
    found = whole.settle(start, 1)
    return found.pricing, found.lists


def sample_for(limits: LimitSet) -> np.ndarray:
    """Enough users to show the smallest bounded group, or everyone if that is nearly as many."""
    users, sizes = limits.users, limits.by_row("parts_of_all")
    size = max(SAMPLE, int(SAMPLED_RANKS / (sizes[sizes > 0].min(initial=1) * users.k)))
    return np.sort(users.shuffled[:size]) if 2 * size < len(users) else users.everyone


class Probe(NamedTuple):
    """What some prices lead to.

    Attributes:
        pricing: the prices.
        point: their coordinates in the search.
        lists: the best lists at them.
        totals: what those lists give.
        misses: for each row, positive if its point should rise, and 0 if it is right or cannot move.
        distances: the sizes of the misses, as multiples of the precision.
        dual: see `LimitSet.dual`.
    """

    pricing: Pricing
    point: np.ndarray
    lists: ListBatch
    totals: Totals
    misses: np.ndarray
    distances: np.ndarray
    dual: float


@dataclass(frozen=True, eq=False)
class PriceSearch:
    """The search on one set of users.

    Attributes:
        limits: what the lists must keep to.
        users: the row numbers of the users whose lists are made.
        error: for each row of the limits, how much more everyone's total is than that of these users.
    """

    limits: LimitSet
    users: np.ndarray
    error: np.ndarray | float = 0.0

    @classmethod
    def corrected(cls, limits: LimitSet, users: np.ndarray, like: ListBatch | None) -> "PriceSearch":
        """The search on the sample `users`, with the error that it has in everyone's lists `like`."""
        if like is None:
            return cls(limits, users)
        return cls(limits, users, limits.totals(like).by_row - limits.totals(like.take(users)).by_row)

    def settle(self, start: Pricing, roughness: float) -> Probe:
        """Search from `start` until no miss is more than `roughness` times the precision, or it stalls.

        It stalls where many users are nearly tied, because they all change lists at once. It then starts
        again with each user's prices off by much, and by less and less.
        """
        found, pricing = self._descend(start, roughness, 1.0), start
        if found.distances.max() <= STALLED:
            return found
        for width in TIE_WIDTHS:
            scattered = Pricing(pricing.prices, width * self.limits.level(pricing))
            pricing = self._descend(scattered, ROUGH, width).pricing
        again = self._descend(Pricing(pricing.prices, start.tie_width), roughness, width / 4)
        return min(found, again, key=lambda probe: probe.distances.max())

    def probe(self, pricing: Pricing) -> Probe:
        """Make the users' best lists at `pricing`, and see how far they are from the limits."""
        limits = self.limits
        lists, point = limits.maker.best_lists(pricing, self.users), limits.point(pricing)
        by_row, value = limits.totals(lists)
        totals = Totals(by_row + self.error, value)
        misses, (lowest, highest) = limits.misses(pricing, totals), limits.ends
        ends = np.where(misses > 0, highest, lowest)
        misses[np.abs(point - ends) <= 1e-9 * np.abs(ends)] = 0
        distances = np.abs(misses) / limits.precision(pricing, len(self.users))
        return Probe(pricing, point, lists, totals, misses, distances, limits.dual(pricing, totals))

    @cached_property
    def _has_two_sides(self) -> np.ndarray:
        """A mask of the rows whose price belongs to a floor above 0 and to another ceiling below 0."""
        return self.limits.by_row("bounded") & (self.limits.by_row("low") < self.limits.by_row("high"))

    def _step(self, start: Probe, step: np.ndarray) -> Probe:
        """Probe one step away. A price that would pass from a floor to a ceiling, or back, stops at 0."""
        moved = np.clip(start.point + step, *self.limits.ends)
        moved[self._has_two_sides & (moved * start.point < 0)] = 0
        return self.probe(self.limits.pricing_at(moved, start.pricing.tie_width))

    def _descend(self, start: Pricing, roughness: float, first_step: float) -> Probe:
        """Step until the misses are small, or until neither they nor the dual fall any more."""
        now = marked = self.probe(start)
        duals, nearest, lowest, idle = [now.dual], np.inf, now.dual, 0
        sizes = first_step * self.limits.first_steps(now.misses)
        for done in range(1, MAX_STEPS):
            if idle == PATIENCE or now.distances.max() <= roughness:
                break
            least_gain = LEAST_GAIN * self.limits.level(now.pricing)
            if done % STRETCH == 0:
                # Steps that zigzag across a narrow valley add up to the direction along it, so follow that.
                way, marked = now.point - marked.point, now
                while (further := self._step(now, way)).dual < now.dual - least_gain:
                    now, way, duals = further, 2 * way, [further.dual]
            tried = self._step(now, np.sign(now.misses) * sizes)
            kept, turned = tried.misses * now.misses > 0, tried.misses * now.misses < 0
            # How far the miss is from zero, forwards or back, in steps of this size, if it changes linearly.
            secant = np.abs(tried.misses) / np.maximum(np.abs(now.misses - tried.misses), 1e-300)
            if tried.dual > max(duals[-MEMORY:]) + NOISE * self.limits.level(tried.pricing):
                sizes *= np.where(turned, np.clip(1 - secant, 0.2, 0.5), 0.8)
                continue
            onward = np.where(np.abs(tried.misses) <= np.abs(now.misses), np.clip(secant, 0.5, 2), 1.3)
            sizes *= np.where(kept, onward, np.where(turned, np.clip(secant, 0.2, 0.6), 1))
            now, distance, idle = tried, tried.distances @ tried.distances, idle + 1
            duals.append(now.dual)
            if distance < 0.8 * nearest or now.dual < lowest - least_gain:
                nearest, lowest, idle = min(nearest, distance), min(lowest, now.dual), 0
        return now
