"""A reranker's problem in the solver's terms, and its solution."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.sparse import csr_array

from recbole_fair.core.exposure import NO_ITEM
from recbole_fair.core.grouping import Grouping, by_activity
from recbole_fair.core.per_list import PerList
from recbole_fair.core.rules import Rule, Verdict
from recbole_fair.core.slots import ListAccuracy, Slots
from recbole_fair.core.user_placement import as_placed
from recbole_fair.remembering import remembered
from recbole_fair.reranking.fit import Cost, Scale
from recbole_fair.reranking.hit_chance import HitChance
from recbole_fair.reranking.methods.optimal.coverage import cover
from recbole_fair.reranking.methods.optimal.limits import FOR_RULES
from recbole_fair.reranking.methods.optimal.limits.even_cost import EvenCost, groups_at_stake
from recbole_fair.reranking.methods.optimal.limits.exposure import SegmentLimit
from recbole_fair.reranking.methods.optimal.limits.kl_budget import KlBudget, c_kl_of, with_budget
from recbole_fair.reranking.methods.optimal.limits.limit_set import LimitSet
from recbole_fair.reranking.methods.optimal.list_rules import ListRules
from recbole_fair.reranking.methods.optimal.priced_lists import PricedLists
from recbole_fair.reranking.methods.optimal.stages import Solution, solve_in_stages
from recbole_fair.reranking.methods.optimal.users import UserCandidates
from recbole_fair.reranking.methods.optimal.values import CandidateValues
from recbole_fair.reranking.problem import Candidates, Problem

Budget = float | Literal["least", "own"] | None  # as the option `max_c_kl`


@dataclass(frozen=True, eq=False)
class OptimalTask:
    """One problem, which can be solved for all of its rules or for some.

    Attributes:
        problem: the problem as any reranker gets it.
        candidates: its candidates, and any more that the rules call for.
        chance: the map from scores to expected hits; None if the scores are the values.
        scale: how each user's scores are rescaled.
        cost: how the cost of the rules should be spread over the users.
    """

    problem: Problem
    candidates: Candidates
    chance: HitChance | None = None
    scale: Scale = "none"
    cost: Cost = "least_total"

    @cached_property
    def counts(self) -> np.ndarray:
        """Each row's number of candidates."""
        items = self.candidates.items
        counts, short = np.full(len(items), items.shape[1]), items[:, -1] == NO_ITEM
        counts[short] = (items[short] == NO_ITEM).argmax(axis=1)
        return counts

    @cached_property
    def _n_allowed(self) -> np.ndarray:
        """Each row's number of candidates that no rule bans."""
        caps = ListRules.of(_bans_as_caps(self.problem.policy.all_rules))
        if caps is None or not caps.never_shown.any():
            return self.counts
        is_banned = np.append(caps.never_shown, False)  # the last is for the padding, -1
        return self.counts - np.count_nonzero(is_banned[self.candidates.items], axis=1)

    @cached_property
    def rows(self) -> np.ndarray | slice:
        """The rows that have a candidate. Only these reach the solver."""
        return slice(None) if self.counts.all() else np.flatnonzero(self.counts)

    @cached_property
    def values(self) -> CandidateValues:
        """What the candidates of `rows` are worth."""

        def measure() -> CandidateValues:
            values = self.valued(self.candidates.scores, slice(None))
            return CandidateValues.of(values[self.rows], self.counts[self.rows], self.problem.k, self.scale)

        return remembered(self.candidates, "values", (self.chance, self.scale), measure)

    def valued(self, scores: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        """What `scores` are worth. They belong to these `rows` of the problem, and hold each one's best."""
        if self.chance is None:
            return scores
        lengths = self.problem.audience.history_length
        return self.chance.of(scores, None if lengths is None else lengths[rows])

    @cached_property
    def users(self) -> UserCandidates:
        """The arrays of `rows`."""
        problem, rows, traffic = self.problem, self.rows, np.ones(len(self.values.base))
        if (given := problem.audience.traffic) is not None and given[rows].any():
            traffic = given[rows] / given[rows].mean(dtype=float)
        gets_a_list = self._n_allowed[rows] > 0
        if traffic[gets_a_list].any():  # an empty list must not count towards its segment's exposure
            traffic = np.where(gets_a_list, traffic, 0)
        history = csr_array(problem.audience.history[rows], dtype=float, copy=True)
        history.eliminate_zeros()
        weights = problem.weights / problem.weights.sum()
        attention = np.cumsum(weights)[np.minimum(self.counts[rows], problem.k) - 1]
        return UserCandidates(
            values=self.values.relative,
            items=self.candidates.items[rows],
            counts=self.counts[rows],
            traffic=traffic.astype(float),
            history=history,
            weights=weights,
            main=problem.membership,
            offsets=self.values.base * attention / self.values.unit,
            ids=problem.audience.user_numbers[rows],
            segments={column: one.take(rows) for column, one in problem.audience.segments.items()},
        )

    @cached_property
    def positive(self) -> bool:
        """Whether no value is negative, so that a share of a list's value means something."""
        return self.chance is not None or not self.problem.signed

    @cached_property
    def even_groupings(self) -> list[Grouping]:
        """The groupings of `rows` that are to bear like costs; none for the plain aim."""
        if self.cost != "even" or not self.positive:
            return []
        audience = self.problem.audience
        groupings = [grouping.take(self.rows) for grouping in audience.groupings]
        if audience.history_length is not None:
            lengths = audience.history_length[self.rows]
            groupings = [as_placed(grouping, lengths) for grouping in groupings]
            quartiles = by_activity(lengths, 4)
            if all(grouping.definition != quartiles.definition for grouping in groupings):
                groupings.insert(0, quartiles)
        return [one for one in groupings if groups_at_stake(one.membership, self.users).sum() > 1]

    def limits(self, rules: Sequence[Rule], even: Sequence[Grouping] = ()) -> LimitSet:
        """The limits of the `priced` rules, then the even cost for the groupings `even`, then C_KL's."""
        limits = [FOR_RULES[rule.on](rule, self.users) for rule in priced(rules)]
        if even:
            limits.append(EvenCost.of([grouping.membership for grouping in even], self.users))
        return LimitSet.of([*limits, KlBudget.of(self.users)], self.users, self._list_rules(rules))

    def _list_rules(self, rules: Sequence[Rule]) -> ListRules | None:
        """What each list keeps to. A price keeps a ban, unless some list has too little else to show."""
        if np.any(self._n_allowed < np.minimum(self.counts, self.problem.k)):
            return ListRules.of(_bans_as_caps(rules))
        return ListRules.of(rules)

    def own_lists(self, limits: LimitSet) -> PricedLists:
        """The model's own lists at no prices. One that breaks a list rule becomes the best that does not."""
        maker, pricing = limits.maker, limits.unpriced()._replace(tie_width=0.0)
        lists = maker.top_lists()
        if maker.list_rules is not None:
            broken = np.flatnonzero(maker.faults(lists.users, lists.columns))
            for array, mended in zip(lists[1:], maker.best_lists(pricing, broken)[1:], strict=True):
                array[broken] = mended
        return PricedLists(limits, pricing, lists)

    def solution(self, rules: Sequence[Rule], max_c_kl: Budget, even: Sequence[Grouping] = ()) -> Solution:
        """The best lists under `rules` and `max_c_kl`, at like costs to the groups of `even`."""
        limits = self.limits(rules, even)
        own = self.own_lists(limits)
        untouched = own.totals if limits.maker.list_rules is None else limits.totals(limits.maker.top_lists())
        budget = c_kl_of(limits, untouched) if max_c_kl is None or max_c_kl == "own" else max_c_kl
        if not self.users.has_history.any():
            budget = np.inf

        # By default a rule that counts as met will do. A budget of the caller's asks for a close fit.
        met = all(limit.counts_as_met(totals) for limit, totals in limits.each(own.totals.by_row))
        if met and max_c_kl in (None, "own"):
            limits = limits.stretched(own.totals)
        if budget != "least" and with_budget(limits, budget).hold(own.totals):
            solution = Solution(replace(own, limits=with_budget(limits, budget)), own)
        else:
            solution = solve_in_stages(limits, budget, tighten=max_c_kl is None, positive=self.positive)
        if on_coverage := [rule for rule in rules if rule.on == "coverage"]:
            solution = replace(solution, best=cover(solution.best, on_coverage))
        if solution.is_tight and solution.best.holds:  # the budget is what the weight on KL has led to
            best = solution.best
            tight = with_budget(best.limits, c_kl_of(limits, best.totals))
            solution = replace(solution, best=replace(best, limits=tight))
        return solution

    def judge(self, rules: Sequence[Rule], found: PricedLists) -> list[Verdict]:
        """The verdict of each of `rules` on the lists that were `found`."""
        columns, users, policy = found.lists.columns, self.users, self.problem.policy
        items = np.where(columns == NO_ITEM, NO_ITEM, np.take_along_axis(users.items, columns, axis=1))
        reach = Slots.of(items).reach(policy.weights, policy.n_items, users.traffic, users.segments)
        if policy.loss_rules:
            reach = replace(reach, accuracy=self.accuracy(found))
        return [rule.judge(reach) for rule in rules]

    def accuracy(self, found: PricedLists) -> ListAccuracy:
        """The expected accuracy of the lists that were `found`, in the solver's unit."""
        return ListAccuracy(self.users.ids, self.users.own_accuracy, self.users.offsets + found.lists.values)

    def prices(self, found: PricedLists) -> dict[Rule, np.ndarray]:
        """Each group's price in the solver's units, by rule, for lists `found` under all of the rules.

        A rule with `by` has a row of prices for each segment.
        """
        rules = self.problem.policy.all_rules
        prices = {rule: np.zeros(len(rule.low)) for rule in rules}
        for rule, (limit, own) in zip(priced(rules), found.limits.each(found.pricing.prices), strict=False):
            if isinstance(limit, SegmentLimit):
                prices[rule] = limit.by_group(own)
            else:
                prices[rule][rule.bounded] = own
            if rule.divides:  # for shares that sum to 1, only the differences between prices matter
                prices[rule] -= (prices[rule] @ rule.low)[..., None]
        return prices


def priced(rules: Sequence[Rule]) -> list[Rule]:
    """Those of `rules` that are kept by prices."""
    return [rule for rule in rules if rule.on in FOR_RULES]


def _bans_as_caps(rules: Sequence[Rule]) -> list[Rule]:
    """`rules`, with a cap of 0 in each list in place of each one that bans some groups."""
    return [
        Rule.in_each_list(rule.label, rule.grouping, rule.banned, PerList(max=0))
        if rule.banned.any()
        else rule
        for rule in rules
    ]
