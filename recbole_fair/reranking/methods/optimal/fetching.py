"""Solving again with more candidates, until no other item would enter a list at the prices found."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from recbole_fair.core.grouping import Grouping
from recbole_fair.core.rules import Rule
from recbole_fair.reranking.methods.optimal.outsiders import Outsiders
from recbole_fair.reranking.methods.optimal.rule_candidates import (
    Entrants,
    may_lack_candidates,
    with_entrants,
)
from recbole_fair.reranking.methods.optimal.stages import Solution
from recbole_fair.reranking.methods.optimal.task import Budget, OptimalTask

MAX_SOLUTIONS = 8
MAX_FILLS = 20
SMALL_GAIN = 2e-3  # in units of value. What outsiders could add below this goes into the gap instead.
LEAST_PROGRESS = 0.01  # of the rules' misses. With less, it is not candidates that they lack.


def solve_with_enough_candidates(
    task: OptimalTask, rules: Sequence[Rule], max_c_kl: Budget, even: Sequence[Grouping] = ()
) -> tuple[OptimalTask, Solution, float]:
    """The task with the candidates that it needs, its solution, and the most that other items could add.

    The arguments are those of `OptimalTask.solution`.
    """
    if not may_lack_candidates(task.problem):
        return task, task.solution(rules, max_c_kl, even), 0.0
    if any(rule.on == "list" for rule in rules):
        task = _filled(task, rules)
    last_miss = np.inf
    for done in range(1, MAX_SOLUTIONS + 1):
        solution = task.solution(rules, max_c_kl, even)
        miss = float(replace(solution.free, lists=solution.best.lists).rule_misses.sum())
        entrants, gains = _entrants(task, solution)
        is_stuck = miss > (1 - LEAST_PROGRESS) * last_miss > 0
        if not entrants or is_stuck or done == MAX_SOLUTIONS:
            break
        task, last_miss = replace(task, candidates=with_entrants(task.candidates, _joined(entrants))), miss
    # Outsiders that would fill a short list have no bound, and a result holds only finite numbers.
    finite = np.where(gains < np.inf, gains, task.users.highest_price)
    return task, solution, float(finite.mean())


def _filled(task: OptimalTask, rules: Sequence[Rule]) -> OptimalTask:
    """The task with the candidates for everyone's best list under the list rules, before any price is set."""
    for _ in range(MAX_FILLS):
        own = task.own_lists(task.limits(rules))
        outsiders = Outsiders(task, own.limits.maker, own.pricing, own.lists.columns)
        if not outsiders.gains_at_most.any() or not len((entrants := outsiders.entrants()[0]).rows):
            break
        task = replace(task, candidates=with_entrants(task.candidates, entrants))
    return task


def _entrants(task: OptimalTask, solution: Solution) -> tuple[list[Entrants], np.ndarray]:
    """The items that are worth fetching, and each user's gain from outsiders at the prices of the gap."""
    maker, found = solution.free.limits.maker, []
    checked = [solution.best, solution.bounding]
    if np.array_equal(solution.best.pricing.prices, solution.bounding.pricing.prices):
        del checked[0]
    for priced in checked:
        outsiders = Outsiders(task, maker, priced.pricing, priced.lists.columns)
        small = SMALL_GAIN * solution.free.limits.level(priced.pricing)
        gains = outsiders.gains_at_most
        if gains.mean() > small:
            entrants, gains = outsiders.entrants()
            if gains.mean() > small:
                found.append(entrants)
    return found, gains


def _joined(parts: list[Entrants]) -> Entrants:
    """All of `parts`, each pair of a row and an item once."""
    rows, items, scores = map(np.concatenate, zip(*parts, strict=True))
    firsts = np.unique(rows.astype(np.int64) * (int(items.max()) + 1) + items, return_index=True)[1]
    return Entrants(rows[firsts], items[firsts], scores[firsts])
