"""Coverage: each item that must be shown gets a floor of one rank, and goes where it costs least."""

from dataclasses import replace

import numpy as np

from recbole_fair.core.exposure import Membership
from recbole_fair.core.grouping import Grouping
from recbole_fair.core.rules import ROUNDING, Rule
from recbole_fair.reranking.methods.optimal.limits.exposure import ExposureLimit
from recbole_fair.reranking.methods.optimal.limits.limit_set import LimitSet
from recbole_fair.reranking.methods.optimal.priced_lists import PricedLists
from recbole_fair.reranking.methods.optimal.rounding import Rounding

LEAST_TRAFFIC = 0.01  # of the mean. A lower floor would count for too little against the other limits.


def cover(found: PricedLists, rules: list[Rule]) -> PricedLists:
    """Change the lists that were `found` to show enough items for `rules`, and still keep their limits."""
    users = found.limits.users
    n_items = len(users.main.groups)
    one_rank = users.weights.min() * max(users.traffic.min(), LEAST_TRAFFIC) / len(users)
    each_item = Grouping("item", (), Membership.from_labels(np.arange(n_items), n_items))
    floors = np.where(_items_to_show(found, rules), 0.8 * one_rank, 0)
    shown = ExposureLimit.of(Rule("shown", each_item, floors, np.ones(n_items)), users)
    limits = LimitSet.of([*found.limits.limits, shown], users, found.limits.maker.list_rules)
    pricing = found.pricing._replace(prices=np.append(found.pricing.prices, np.zeros(len(shown))))
    start = limits.maker.describe(users.everyone, found.lists.columns)
    other_rules = np.flatnonzero(found.limits.by_row("is_rule"))

    def covering(lenience: float) -> PricedLists:
        rounding = Rounding(limits, pricing, start)
        rounding.sizes[other_rules] *= lenience
        rounding.offer_items()
        return PricedLists(limits, pricing, rounding.lists)

    # First no other rule may suffer. If that is not enough, they may for a while, to be rounded again.
    best = covering(1e-9)
    if not best.holds:
        again = (covering(1) if best.rule_misses.any() else best).rounded()
        best = best if again.rule_misses.any() else again
    return replace(found, lists=found.limits.maker.describe(users.everyone, best.lists.columns))


def _items_to_show(found: PricedLists, rules: list[Rule]) -> np.ndarray:
    """A mask of as many of each group's items as it needs: the most shown, then the nearest to a list."""
    users, effects, columns = found.limits.users, found.limits.maker.effects, found.lists.columns
    nearness = np.full(len(users.main.groups) + 1, -np.inf, np.float32)  # the last is for the padding, -1
    np.maximum.at(nearness, users.items.ravel(), users.values.ravel())
    nearness = nearness[:-1]
    banned = effects.by_kind @ (found.limits.by_row("high") <= 0) > 0
    nearness[banned[effects.kind_of_item]] = -np.inf
    if (list_rules := found.limits.maker.list_rules) is not None:
        nearness[list_rules.never_shown] = -np.inf
    times = np.bincount(np.take_along_axis(users.items, columns, 1)[columns >= 0], minlength=len(nearness))
    chosen = np.zeros(len(nearness), bool)
    for rule in rules:
        membership = rule.grouping.membership
        items, slots = np.nonzero((membership.groups >= 0) & (nearness[:, None] > -np.inf))
        groups = membership.groups[items, slots]
        order = np.lexsort((-nearness[items], -times[items], groups))
        items, groups = items[order], groups[order]
        turns = np.arange(len(order)) - groups.searchsorted(groups)
        needed = (rule.low - ROUNDING) * membership.sizes
        chosen[items[turns < needed[groups]]] = True
    return chosen
