"""Naming the rules that cannot hold together."""

import numpy as np

from recbole_fair.core.rules import Rule, Verdict
from recbole_fair.core.verdicts import Conflict
from recbole_fair.reranking.methods.optimal.fetching import solve_with_enough_candidates
from recbole_fair.reranking.methods.optimal.shortage import lacking_candidates
from recbole_fair.reranking.methods.optimal.stages import Solution
from recbole_fair.reranking.methods.optimal.task import OptimalTask

OPPOSING_PRICE = 0.1  # of a missed rule's price. A rule that is met at a higher one stands in its way.


def find_conflicts(task: OptimalTask, solution: Solution, verdicts: list[Verdict]) -> list[Conflict]:
    """The rules of `task` that `solution` misses by its `verdicts`, and those that stand in their way."""
    rules = task.problem.policy.all_rules
    if all(verdict.met for verdict in verdicts):
        return []

    def judge_alone(rule: Rule) -> Verdict:
        return _judged([rule], task)[0]

    alone = {
        verdict.rule: verdict if len(rules) == 1 else judge_alone(verdict.rule)
        for verdict in verdicts
        if not verdict.met
    }
    prices = {rule: np.abs(own).max() for rule, own in task.prices(solution.free).items()}
    # Other rules can only be in the way of a rule that holds when it is alone.
    opposed = min((prices[rule] for rule, verdict in alone.items() if verdict.met), default=np.inf)
    in_the_way = [rule for rule in rules if prices[rule] > OPPOSING_PRICE * opposed]
    if opposed < np.inf:
        in_the_way += _opposing_list_rules(task, [rule for rule, verdict in alone.items() if verdict.met])
    lacking = lacking_candidates(task, solution, list(alone))
    if len(lacking) == len(alone):
        in_the_way = []
    return [
        _conflict(verdict, alone.get(verdict.rule) or judge_alone(verdict.rule), verdict.rule in lacking)
        for verdict in verdicts
        if not verdict.met or verdict.rule in in_the_way
    ]


def _judged(rules: list[Rule], task: OptimalTask) -> list[Verdict]:
    """The verdicts on the best lists under these `rules` and no others."""
    task, solution, _ = solve_with_enough_candidates(task, rules, np.inf)
    return task.judge(rules, solution.best)


def _opposing_list_rules(task: OptimalTask, missed: list[Rule]) -> list[Rule]:
    """The list rules without which one of the `missed` rules holds. They have no price to tell them by."""
    policy, found = task.problem.policy, []
    for rule in policy.list_rules:
        others = [other for other in policy.all_rules if other is not rule]
        if rule not in missed and any(one.met and one.rule in missed for one in _judged(others, task)):
            found.append(rule)
    return found


def _conflict(together: Verdict, alone: Verdict, too_few_candidates: bool) -> Conflict:
    """One rule by its worst group, `together` with the other rules and `alone`."""
    rule = together.rule
    # Under one bound for all, as on brands, another group may be the worst without the other rules.
    one_bound = np.ptp(rule.low) == np.ptp(rule.high) == 0 and not rule.divides
    return Conflict(
        rule=rule.label,
        reached=together.summary.value,
        met=together.met,
        alone=alone.summary.value if one_bound or rule.on == "list" else alone.values[together.worst],
        met_alone=alone.met,
        on=rule.on,
        too_few_candidates=too_few_candidates,
    )
