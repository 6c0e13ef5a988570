"""One search for prices, and the rounding of the lists that it leads to."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from recbole_fair.reranking.methods.optimal.annealing import anneal
from recbole_fair.reranking.methods.optimal.limits.limit_set import LimitSet, Totals
from recbole_fair.reranking.methods.optimal.list_maker import ListBatch, Pricing
from recbole_fair.reranking.methods.optimal.price_search import find_prices
from recbole_fair.reranking.methods.optimal.rounding import Rounding

SMALL_LOSS = 2e-3  # by rounding, in units of value
CONCESSIONS = 3  # rounds in which the worst rows give way


@dataclass(frozen=True, eq=False)
class PricedLists:
    """Everyone's lists, with what they were sought for.

    Attributes:
        limits: what the lists should keep to.
        pricing: the prices at which nearly all of them are their users' best.
        lists: the lists.
    """

    limits: LimitSet
    pricing: Pricing
    lists: ListBatch

    @classmethod
    def sought(cls, limits: LimitSet, start: Pricing, like: ListBatch | None = None) -> "PricedLists":
        """Search for prices as `find_prices` does, and round the lists."""
        return cls(limits, *find_prices(limits, start, like)).rounded()

    @cached_property
    def totals(self) -> Totals:
        """What the lists give."""
        return self.limits.totals(self.lists)

    @property
    def holds(self) -> bool:
        """Whether the lists keep to every limit."""
        return self.limits.hold(self.totals)

    @property
    def rule_misses(self) -> np.ndarray:
        """By what part of its size each row of the rules is missed; 0 for the other rows."""
        misses = np.abs(self.limits.shortfall(self.totals)) / (self.limits.by_row("sizes") + 1e-6)
        return np.where(self.limits.by_row("is_rule"), misses, 0)

    @property
    def out_of_reach(self) -> np.ndarray:
        """A mask of the rows that are missed at about the highest price."""
        return self.limits.out_of_reach(self.pricing, self.totals)

    @property
    def dual(self) -> float:
        """See `LimitSet.dual`."""
        return self.limits.dual(self.pricing, self.totals)

    def rounded(self) -> "PricedLists":
        """From everyone's best list to lists that keep to the limits, if any are found."""
        if self.out_of_reach.any():
            return self
        limits, pricing = self.limits, self.pricing
        rounding = Rounding(limits, pricing, self.lists)
        rounding.offer_lists()
        rounding.offer_items()
        found = replace(self, lists=rounding.lists)
        level = limits.level(Pricing(np.where(limits.by_row("bounded"), 0, pricing.prices)))
        if level > 1:  # the aim is the least C_KL, and prices so high would make any spare room look dear
            loss = (self.dual - found.dual) / level
        else:
            loss = self.dual - limits.aim(pricing, found.totals)
        return found if found.holds and loss < SMALL_LOSS else found.annealed()

    def given_way(self) -> "PricedLists":
        """Lists that hold, because the rules that they miss are widened.

        Rounding that fails spreads its miss over all rows. So the worst give way, and the rest are rounded
        again.
        """
        found = self
        for _ in range(CONCESSIONS):
            if (misses := found.rule_misses).any():
                worst = (misses > misses.max() / 10) | found.out_of_reach
                found = replace(found, limits=found.limits.stretched(found.totals, worst))
                found = found if found.holds else found.rounded()
        return replace(found, limits=found.limits.stretched(found.totals))

    def annealed(self) -> "PricedLists":
        """The lists after a walk from these. With many users they stay as they are."""
        return replace(self, lists=anneal(self.limits, self.pricing, self.lists))
