"""Telling rules that conflict from a table of scores that offers too few candidates for them."""

from dataclasses import replace

import numpy as np
import scipy

from recbole_fair.core.exposure import NO_ITEM
from recbole_fair.core.rules import ROUNDING, Rule
from recbole_fair.reranking.methods.optimal.list_rules import ListRules, broken_counters, keep_list_rules
from recbole_fair.reranking.methods.optimal.stages import Solution
from recbole_fair.reranking.methods.optimal.task import OptimalTask

NEARLY_ALL = 0.9  # of the catalogue. Lists that are offered so much lack only what their users have seen.


def lacking_candidates(task: OptimalTask, solution: Solution, missed: list[Rule]) -> list[Rule]:
    """Those of the `missed` rules that could hold with all the others, if more items had a score."""
    is_item = task.users.main.labels >= 0
    offered = np.zeros(len(is_item) + 1, bool)  # the last is for the padding, -1
    n_scores = 0
    for batch in task.problem.scores:
        has_score = batch.on_host() > -np.inf
        items = np.flatnonzero(has_score.any(axis=0)) if batch.items is None else batch.items[has_score]
        offered[items] = True
        n_scores += int(np.count_nonzero(has_score))
    if n_scores >= NEARLY_ALL * len(task.users) * np.count_nonzero(is_item):
        return []
    if not (_one_list_fits(task) and _shares_fit(task)):
        return []

    def lacks(rule: Rule) -> bool:
        if rule.on == "coverage":
            membership = rule.grouping.membership
            available = membership.totals(offered[:-1], split=False)
            return bool(np.any(available < (rule.low - ROUNDING) * membership.sizes))
        if rule.on == "exposure":
            # If no price has run to its end, the cause is that whole lists are too coarse.
            is_loss_priced = any(prices[other].any() for other in task.problem.policy.loss_rules)
            return bool(solution.free.out_of_reach.any()) and not is_loss_priced
        return rule.on == "list"

    prices = task.prices(solution.free)
    return [rule for rule in missed if lacks(rule)]


def _one_list_fits(task: OptimalTask) -> bool:
    """Whether the whole catalogue has a list that keeps the list rules."""
    rules = ListRules.of(task.problem.policy.all_rules)
    if rules is None:
        return True
    items = np.flatnonzero(task.users.main.labels != NO_ITEM).astype(np.int32)
    weights, nothing = task.users.weights[: len(items)], np.empty(0, np.int32)
    without_kl = np.zeros((len(items), 1), np.int32), np.zeros(1), 0.0
    start = np.arange(len(weights), dtype=np.int32)
    chosen = keep_list_rules(start, np.zeros(len(items)), items, nothing, rules, *without_kl, weights)
    return not len(broken_counters(items[chosen], nothing, rules))


def _shares_fit(task: OptimalTask) -> bool:
    """Whether some division of exposure over the whole catalogue keeps every rule on shares and on lists."""
    policy, users = task.problem.policy, task.users
    rules = [replace(rule, by=None) for rule in policy.all_rules if rule.on == "exposure"]
    limits = task.limits([*rules, *(_as_shares(rule, users.weights) for rule in policy.list_rules)])
    effects, rows = limits.maker.effects, np.flatnonzero(limits.by_row("is_rule"))
    sizes = np.bincount(effects.kind_of_item, users.main.labels != NO_ITEM)
    low, high, room = (limits.by_row(side)[rows] for side in ("low", "high", "room"))
    constraints = [(effects.rows_by_kind[rows], low - room, high + room), (np.ones((1, len(sizes))), 1, 1)]
    bounds = np.zeros(len(sizes)), sizes * users.weights.max()
    return bool(scipy.optimize.milp(np.zeros(len(sizes)), constraints=constraints, bounds=bounds).success)


def _as_shares(rule: Rule, weights: np.ndarray) -> Rule:
    """The floor and the ceiling on exposure that follow from a rule on lists whose ranks have `weights`."""
    assert rule.per_list is not None
    counted = np.sort(weights[: rule.per_list.within])
    beyond_cap = 0 if rule.per_list.max is None else max(len(counted) - rule.per_list.max, 0)
    low, high = counted[: rule.per_list.min].sum(), max(1 - counted[:beyond_cap].sum(), 0)
    return Rule(rule.label, rule.grouping, np.where(rule.bounded, low, 0), np.where(rule.bounded, high, 1))
