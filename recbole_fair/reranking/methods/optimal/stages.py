"""The order of things: the rules first, then the budget for C_KL, then the value."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from recbole_fair.reranking.methods.optimal.limits.kl_budget import (
    budget_of,
    c_kl_of,
    kl_row,
    kl_weight_of,
    with_budget,
)
from recbole_fair.reranking.methods.optimal.limits.limit_set import LimitSet
from recbole_fair.reranking.methods.optimal.list_maker import TIE_WIDTH, Pricing
from recbole_fair.reranking.methods.optimal.price_search import ROUGH, PriceSearch, Probe, sample_for
from recbole_fair.reranking.methods.optimal.priced_lists import PricedLists
from recbole_fair.reranking.methods.optimal.rounding import Rounding
from recbole_fair.reranking.methods.optimal.tight_budget import tight_probe
from recbole_fair.reranking.methods.optimal.whole_program import program_lists

KL_ROOM = 0.005  # above the least C_KL, where the lists are all but fixed
USUAL_KL_WEIGHT = 10.0  # with that room


@dataclass(frozen=True, eq=False)
class Solution:
    """What the stages found.

    Attributes:
        best: the lists to show. Their limits are widened where those asked for could not be kept.
        free: the lists for the rules as they were asked for, without a budget. They may be a sample's.
        least_c_kl: the least C_KL that the rules allow, if it had to be found.
        is_tight: a weight on KL has brought C_KL below the budget.
    """

    best: PricedLists
    free: PricedLists
    least_c_kl: float | None = None
    is_tight: bool = False

    @cached_property
    def bounding(self) -> PricedLists:
        """Prices that bound the value, with lists that no others beat at those prices.

        They are the final prices if the best lists at them are known for sure, and else those without KL.
        """
        limits = self.free.limits
        is_sure = limits.maker.exact and budget_of(self.best.limits) < np.inf
        pricing = Pricing((self.best if is_sure else self.free).pricing.prices, tie_width=0.0)
        return PricedLists(
            limits, pricing, limits.maker.best_lists(pricing, limits.users.everyone, bounding=True)
        )


def solve_in_stages(
    limits: LimitSet, budget: float | Literal["least"], *, tighten: bool = False, positive: bool = False
) -> Solution:
    """The most valuable lists within `limits`, which have no budget yet, and within `budget`.

    Rules that cannot be kept are widened to the nearest that can. So is the budget, with some room. With
    `tighten`, C_KL goes as far below the budget as is cheap; `positive` says whether the values are.
    """
    start = limits.unpriced()
    if tighten and budget != "least":
        search = PriceSearch(limits, sample_for(limits))
        rough = search.settle(start, ROUGH)
        if tight := _tightened(search, rough, budget, positive):
            return tight
        if len(search.users) < len(limits.users):  # a search on a sample would begin with these very steps
            start = rough.pricing
    first = PricedLists.sought(limits, start)
    free = _within_reach(first)
    limits, last = free.limits, free
    if budget != "least":
        budgeted = with_budget(limits, budget)
        if budgeted.hold(free.totals):
            return Solution(replace(free, limits=budgeted), first)
        last = PricedLists.sought(budgeted, free.pricing)
        if last.holds:
            return Solution(last, first)

    calm = _least_kl(limits, last.pricing)
    start = _usual_pricing(free, calm)
    if not calm.holds or c_kl_of(limits, free.totals) < c_kl_of(limits, calm.totals):
        calm = free
    least = c_kl_of(limits, calm.totals)
    if budget == "least" or not with_budget(limits, budget).hold(calm.totals):
        last = PricedLists.sought(with_budget(limits, least + KL_ROOM), start, calm.lists)
    if not last.holds:  # the calm lists do hold, so improve on those
        pricing = start if last.out_of_reach[kl_row(limits)] else last.pricing
        last = replace(last, pricing=pricing, lists=calm.lists).annealed()
    return Solution(last, first, least)


def _tightened(search: PriceSearch, free: Probe, budget: float, positive: bool) -> Solution | None:
    """The lists under a cheap weight on KL, if they keep all the rules and stay within `budget`.

    `free` is what `search` found for the rules alone.
    """
    limits = search.limits
    if limits.out_of_reach(free.pricing, free.totals).any():
        return None
    tight = tight_probe(search, free, positive)
    if tight is None or c_kl_of(limits, tight.totals) > budget:
        return None
    found = replace(PricedLists.sought(limits, tight.pricing), limits=with_budget(limits, budget))
    if not found.holds:
        return None
    return Solution(found, PricedLists(limits, free.pricing, free.lists), is_tight=True)


def _within_reach(first: PricedLists) -> PricedLists:
    """Lists that keep the rules, which are widened where the `first` lists show that they must be."""
    limits, beyond = first.limits, first.out_of_reach
    if not first.holds and (lists := program_lists(limits, first.lists)):
        pricing = limits.unpriced() if beyond.any() else first.pricing
        if (found := PricedLists(limits, pricing, lists).annealed()).holds:
            return found
    if not beyond.any():
        return first.given_way()
    # The highest prices lower the sum of the misses, but may heap it on one group. So level the misses, and
    # search again without those prices, which drown every value.
    levelling = Rounding(limits, limits.unpriced(), first.lists)
    levelling.sizes[~beyond] *= 1e-9
    levelling.offer_items()
    widened = limits.stretched(limits.totals(levelling.lists), beyond)
    return PricedLists.sought(widened, limits.unpriced()).given_way()


def _least_kl(limits: LimitSet, near: Pricing) -> PricedLists:
    """The lists with the least C_KL, which the heaviest weight gives. Prices `near` help if they weigh KL."""
    heaviest = limits.users.highest_price
    prices = limits.unpriced().prices
    if kl_weight_of(limits, near) > 0:
        prices = np.where(limits.by_row("follows_level"), near.prices * heaviest / limits.level(near), 0)
    prices[kl_row(limits)] = -heaviest
    held = replace(limits, limits=tuple(limit.held() for limit in limits.limits))
    return PricedLists.sought(held, Pricing(prices, TIE_WIDTH * heaviest))


def _usual_pricing(free: PricedLists, calm: PricedLists) -> Pricing:
    """A guess at the prices just above the least C_KL: those for value, plus a part of those for KL."""
    limits = free.limits
    for_kl = calm.pricing.prices * (USUAL_KL_WEIGHT / limits.users.highest_price)
    prices = free.pricing.prices + np.where(limits.by_row("follows_level"), for_kl, 0)
    prices[kl_row(limits)] = -USUAL_KL_WEIGHT
    return Pricing(prices)


def value_gap(solution: Solution) -> float:
    """The most value that any lists can gain on the solution's, if they keep each limit at least as well.

    Any prices give such a bound, provided that each user's list at them is the very best. Under the even
    cost, each user's value counts by the weight that the even cost gives it.
    """
    best, asked = solution.best, solution.free.limits
    budget, reached = budget_of(best.limits), asked.totals(best.lists)
    widened = [
        replace(limit, low=np.minimum(limit.low, totals), high=np.maximum(limit.high, totals))
        for limit, totals in with_budget(asked, budget).each(reached.by_row)
    ]
    limits = replace(asked, limits=tuple(widened))
    pricing, bound = solution.bounding.pricing, replace(solution.bounding, limits=limits).dual
    value = limits.aim(Pricing(np.where(limits.by_row("bounded"), 0, pricing.prices)), reached)
    return max(bound - value, 0)
