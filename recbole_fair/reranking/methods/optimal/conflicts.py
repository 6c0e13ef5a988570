"""Naming the rules that cannot hold together."""

import numpy as np

from recbole_fair.core.rules import Rule, Verdict
from recbole_fair.core.verdicts import Conflict
from recbole_fair.reranking.methods.optimal.stages import Solution
from recbole_fair.reranking.methods.optimal.task import OptimalTask

OPPOSING_PRICE = 0.1  # of a missed rule's price. A rule that is met at a higher one stands in its way.


def find_conflicts(task: OptimalTask, solution: Solution) -> list[Conflict]:
    """The rules of `task` that `solution` misses, and those that stand in their way."""
    rules = task.problem.policy.all_rules
    verdicts = task.judge(rules, solution.best)
    if all(verdict.met for verdict in verdicts):
        return []

    def judge_alone(rule: Rule) -> Verdict:
        return task.judge([rule], task.solution([rule], np.inf).best)[0]

    alone = {
        verdict.rule: verdict if len(rules) == 1 else judge_alone(verdict.rule)
        for verdict in verdicts
        if not verdict.met
    }
    prices = {rule: np.abs(own).max() for rule, own in task.prices(solution.free).items()}
    # A rule that cannot hold alone has no opponent to blame.
    opposed = min((prices[rule] for rule, verdict in alone.items() if verdict.met), default=np.inf)
    return [
        _conflict(verdict, alone.get(verdict.rule) or judge_alone(verdict.rule))
        for verdict in verdicts
        if not verdict.met or prices[verdict.rule] > OPPOSING_PRICE * opposed
    ]


def _conflict(together: Verdict, alone: Verdict) -> Conflict:
    """One rule by its worst group, `together` with the other rules and `alone`."""
    rule = together.rule
    # Under one bound for all, as on brands, another group may be the worst without the other rules.
    one_bound = np.ptp(rule.low) == np.ptp(rule.high) == 0 and not rule.divides
    return Conflict(
        rule=rule.label,
        reached=together.values[together.worst],
        met=together.met,
        alone=alone.values[alone.worst if one_bound else together.worst],
        met_alone=alone.met,
    )
