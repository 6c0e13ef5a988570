"""The default budget for C_KL: as tight as it can be at next to no cost.

The most valuable lists spend any amount of KL on the least gain in value. So a slight weight on KL often buys
most of the calibration that there is. This looks for the weight that costs a set allowance of value.
"""

import numpy as np

from recbole_fair.reranking.methods.optimal.limits.kl_budget import c_kl_of, kl_row
from recbole_fair.reranking.methods.optimal.list_maker import Pricing
from recbole_fair.reranking.methods.optimal.price_search import ROUGH, PriceSearch, Probe

PART_OF_COST = 0.05  # the allowance, as a part of what the rules cost
PART_OF_VALUE = 0.01  # and at most this part of the value that they leave, where values are positive
TRIALS = 4
NEAR_ENOUGH = 1.25  # the factor by which the cost may differ from the allowance
USUAL_GROWTH = 1.0  # of the logarithm of the cost, with that of the weight
MOST_CHANGE = 10.0  # the factor by which the weight may change between two trials
HEAVIEST = 10.0  # at this weight C_KL is all but the least


def tight_probe(search: PriceSearch, free: Probe, positive: bool) -> Probe | None:
    """What `search` finds under the weight on KL that costs the allowance.

    `free` is what it found for the rules alone, and `positive` says whether the values are. The result is
    None if there is nothing to spend, or nothing to gain.
    """
    limits, users, row = search.limits, search.limits.users, kl_row(search.limits)
    with_history, free_c_kl = users.has_history.mean(), c_kl_of(limits, free.totals)

    def value_of(probe: Probe) -> float:
        """The value that the probe's lists would have if they kept the rules exactly."""
        return probe.dual - probe.pricing.prices[row] * c_kl_of(limits, probe.totals) * with_history

    free_value = value_of(free)
    allowance = PART_OF_COST * (users.own_values[search.users].mean() - free_value)
    if positive:
        allowance = min(allowance, PART_OF_VALUE * (users.offsets[search.users].mean() + free_value))
    if allowance <= 0 or free_c_kl <= 0:
        return None

    found, last = free, None
    weight = min(4 * allowance / (free_c_kl * with_history), HEAVIEST)
    for _ in range(TRIALS):
        prices = found.pricing.prices.copy()
        prices[row] = -weight
        found = search.settle(Pricing(prices), ROUGH)
        cost = max(free_value - value_of(found), allowance / MOST_CHANGE)
        if 1 / NEAR_ENOUGH < cost / allowance < NEAR_ENOUGH or (weight == HEAVIEST and cost < allowance):
            break
        growth = USUAL_GROWTH if last is None else np.log(cost / last[1]) / np.log(weight / last[0])
        change = np.clip((allowance / cost) ** (1 / np.clip(growth, 0.5, 2)), 1 / MOST_CHANGE, MOST_CHANGE)
        last, weight = (weight, cost), min(weight * change, HEAVIEST)
    return found
