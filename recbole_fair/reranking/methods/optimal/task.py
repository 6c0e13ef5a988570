"""A reranker's problem in the solver's terms, and its solution."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.sparse import csr_array

from recbole_fair.core.exposure import NO_ITEM
from recbole_fair.core.rules import Rule, Verdict
from recbole_fair.core.slots import Slots
from recbole_fair.reranking.fit import Scale
from recbole_fair.reranking.hit_chance import HitChance
from recbole_fair.reranking.methods.optimal.coverage import cover
from recbole_fair.reranking.methods.optimal.limits import FOR_RULES
from recbole_fair.reranking.methods.optimal.limits.kl_budget import KlBudget, c_kl_of, with_budget
from recbole_fair.reranking.methods.optimal.limits.limit_set import LimitSet
from recbole_fair.reranking.methods.optimal.priced_lists import PricedLists
from recbole_fair.reranking.methods.optimal.stages import Solution, solve_in_stages
from recbole_fair.reranking.methods.optimal.users import UserCandidates
from recbole_fair.reranking.methods.optimal.values import CandidateValues
from recbole_fair.reranking.problem import Candidates, Problem


@dataclass(frozen=True, eq=False)
class OptimalTask:
    """One problem, which can be solved for all of its rules or for some.

    Attributes:
        problem: the problem as any reranker gets it.
        candidates: its candidates, and any more that the rules call for.
        chance: the map from scores to expected hits; None if the scores are the values.
        scale: how each user's scores are rescaled.
    """

    problem: Problem
    candidates: Candidates
    chance: HitChance | None = None
    scale: Scale = "none"

    @cached_property
    def counts(self) -> np.ndarray:
        """Each row's number of candidates."""
        items = self.candidates.items
        counts, short = np.full(len(items), items.shape[1]), items[:, -1] == NO_ITEM
        counts[short] = (items[short] == NO_ITEM).argmax(axis=1)
        return counts

    @cached_property
    def rows(self) -> np.ndarray | slice:
        """The rows that have a candidate. Only these reach the solver."""
        return slice(None) if self.counts.all() else np.flatnonzero(self.counts)

    @cached_property
    def values(self) -> CandidateValues:
        """What the candidates of `rows` are worth."""
        values = self.candidates.scores
        if self.chance is not None:
            values = self.chance.of(self.candidates, self.problem.audience.history_length)
        return CandidateValues.of(values[self.rows], self.counts[self.rows], self.problem.k, self.scale)

    @cached_property
    def users(self) -> UserCandidates:
        """The arrays of `rows`."""
        problem, rows, traffic = self.problem, self.rows, np.ones(len(self.values.base))
        if (given := problem.audience.traffic) is not None and given[rows].any():
            traffic = given[rows] / given[rows].mean(dtype=float)
        history = csr_array(problem.audience.history[rows], dtype=float, copy=True)
        history.eliminate_zeros()
        return UserCandidates(
            values=self.values.relative,
            items=self.candidates.items[rows],
            counts=self.counts[rows],
            traffic=traffic.astype(float),
            history=history,
            weights=problem.weights / problem.weights.sum(),
            main=problem.membership,
        )

    def limits(self, rules: Sequence[Rule]) -> LimitSet:
        """A limit for each of the `priced` rules, in their order, and then one for C_KL with no budget."""
        limits = [FOR_RULES[rule.on](rule, self.users) for rule in priced(rules)]
        return LimitSet.of([*limits, KlBudget.of(self.users)], self.users)

    def solution(self, rules: Sequence[Rule], max_c_kl: float | Literal["least"] | None) -> Solution:
        """The best lists under `rules` and the budget `max_c_kl`, which is as in `OptimalOptions`."""
        limits = self.limits(rules)
        own = PricedLists(limits, limits.unpriced()._replace(tie_width=0.0), limits.maker.top_lists())
        budget = c_kl_of(limits, own.totals) if max_c_kl is None else max_c_kl
        if not self.users.has_history.any():
            budget = np.inf

        # By default a rule that counts as met will do. A budget of the caller's asks for a close fit.
        met = all(limit.counts_as_met(totals) for limit, totals in limits.each(own.totals.by_row))
        if met and max_c_kl is None:
            limits = limits.stretched(own.totals)
        if budget != "least" and with_budget(limits, budget).hold(own.totals):
            solution = Solution(replace(own, limits=with_budget(limits, budget)), own)
        else:
            solution = solve_in_stages(limits, budget)
        if on_coverage := [rule for rule in rules if rule.on == "coverage"]:
            solution = replace(solution, best=cover(solution.best, on_coverage))
        return solution

    def judge(self, rules: Sequence[Rule], found: PricedLists) -> list[Verdict]:
        """The verdict of each of `rules` on the lists that were `found`."""
        columns, users, policy = found.lists.columns, self.users, self.problem.policy
        items = np.where(columns == NO_ITEM, NO_ITEM, np.take_along_axis(users.items, columns, axis=1))
        reach = Slots.of(items).reach(policy.weights, policy.n_items, users.traffic)
        return [rule.judge(reach) for rule in rules]

    def prices(self, found: PricedLists) -> dict[Rule, np.ndarray]:
        """Each group's price in the solver's units, by rule, for lists `found` under all of the rules."""
        rules = self.problem.policy.all_rules
        prices = {rule: np.zeros(len(rule.low)) for rule in rules}
        for rule, rows in zip(priced(rules), found.limits.slices, strict=False):
            prices[rule][rule.bounded] = found.pricing.prices[rows]
            if rule.divides:  # for shares that sum to 1, only the differences between prices matter
                prices[rule] -= rule.low @ prices[rule]
        return prices


def priced(rules: Sequence[Rule]) -> list[Rule]:
    """Those of `rules` that are kept by prices."""
    return [rule for rule in rules if rule.on in FOR_RULES]
