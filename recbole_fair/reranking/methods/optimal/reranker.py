"""The `optimal` reranker: its options, its steps and what it reports."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from recbole_fair.core.exposure import NO_ITEM, rank_weights
from recbole_fair.core.rules import Rule, Verdict
from recbole_fair.core.slots import Slots
from recbole_fair.registry import Options
from recbole_fair.reranking.fit import OptimalFit
from recbole_fair.reranking.hit_chance import LINKS, HitChance, linked
from recbole_fair.reranking.methods.optimal.coverage import cover
from recbole_fair.reranking.methods.optimal.limits import SLACK, Kinds, Limits, Pricing, by_rule
from recbole_fair.reranking.methods.optimal.solver import Attempt, Solution, most_value, solve
from recbole_fair.reranking.methods.optimal.users import Users
from recbole_fair.reranking.methods.optimal.values import Scale, Values
from recbole_fair.reranking.problem import Candidates, Problem, Selection, register_reranker
from recbole_fair.reranking.supply import for_all_rules, widened

OPPOSING_PRICE = 0.1  # a rule that is met takes part in a conflict if its price is this part of the highest


class OptimalOptions(Options):
    max_c_kl: Annotated[float, Field(ge=0)] | Literal["least"] | None = Field(
        default=None,
        description="The budget for C_KL; `least` is 0.005 above the least reachable. By default that of the "
        "model's own lists, or `least` if that is out of reach.",
    )
    aim: Literal["hits", "score"] = Field(
        default="hits", description="What to maximise. Without validation data it is always the score."
    )
    scale: Scale = Field(
        default="none",
        description="`range` aims at the score, after dividing each user's by the range of their top K.",
    )


@register_reranker(
    "optimal",
    options=OptimalOptions,
    wants=for_all_rules,
    takes_bounds=True,
    takes_rules=True,
    takes_overlapping_groups=True,
    personalised=False,
    gives_prices=True,
    validation="optional",
    tier=2,
)
def optimal(problem: Problem, options: OptimalOptions) -> Selection:
    """Maximise the mean of Σ r_k·value, subject to all rules and C_KL ≤ `max_c_kl`."""
    columns = np.full((len(problem.audience), problem.k), NO_ITEM, np.int32)
    if not (problem.candidates.items[:, :1] != NO_ITEM).any():
        return Selection(columns, {"feasible": False})
    chance = None
    if problem.validation is not None and options.aim == "hits" and options.scale == "none":
        chance = HitChance.fit(problem.validation)
    job = Job(problem, widened(problem), options, chance)
    solution = job.solution(problem.policy.all_rules, options.max_c_kl)
    columns[job.rows] = solution.best.lists.columns
    fit = OptimalFit(**job.details(solution))
    return Selection(columns, fit.model_dump(mode="json"), job.candidates, fit)


@dataclass(frozen=True, eq=False)
class Job:
    """A problem in the solver's terms, and the way back."""

    problem: Problem
    candidates: Candidates
    options: OptimalOptions
    chance: HitChance | None

    @cached_property
    def counts(self) -> np.ndarray:
        """Each row's number of candidates."""
        items = self.candidates.items
        counts, short = np.full(len(items), items.shape[1]), items[:, -1] == NO_ITEM
        counts[short] = (items[short] == NO_ITEM).argmax(axis=1)
        return counts

    @cached_property
    def rows(self) -> np.ndarray | slice:
        """Those that have a candidate."""
        return slice(None) if self.counts.all() else np.flatnonzero(self.counts)

    @cached_property
    def values(self) -> Values:
        values = self.candidates.scores
        if self.chance is not None:
            values = self.chance.of(self.candidates, self.problem.audience.history_length)
        return Values.of(values[self.rows], self.counts[self.rows], self.problem.k, self.options.scale)

    def solution(self, rules: tuple[Rule, ...], max_c_kl: float | Literal["least"] | None) -> Solution:
        on_exposure = [rule for rule in rules if rule.on == "exposure"]
        on_coverage = [rule for rule in rules if rule.on == "coverage"]
        users, limits = self.users(on_exposure), Limits.of(on_exposure)
        own = Attempt(users, limits, Pricing(np.zeros(len(limits.low)), tie_width=0.0), users.top_lists())
        budget = own.totals.c_kl if max_c_kl is None else max_c_kl
        budget = budget if users.has_history.any() else np.inf

        # By default a rule that counts as met will do. A budget of the caller's asks for a close fit.
        exposures = by_rule(on_exposure, own.totals.exposure)
        met = all(rule.met(exposure) for rule, exposure in zip(on_exposure, exposures, strict=True))
        if met and max_c_kl is None:
            limits = limits.stretched(own.totals)
        if budget != "least" and limits.with_budget(budget).hold(own.totals):
            solution = Solution(replace(own, limits=limits.with_budget(budget)), own)
        else:
            solution = solve(users, limits, budget)
        if on_coverage:
            solution = replace(
                solution, best=cover(solution.best, on_coverage, on_exposure, self.problem.membership)
            )
        return solution

    def details(self, solution: Solution) -> dict[str, Any]:
        problem, best, asked = self.problem, solution.best, self.options.max_c_kl
        policy, values, weights = problem.policy, self.values, problem.weights
        unit = values.unit * float(weights.sum())
        base = np.mean(values.base * np.cumsum(weights)[np.minimum(self.counts[self.rows], problem.k) - 1])
        budget = best.limits.budget if best.limits.budget < np.inf else None
        budget = asked if budget is not None and isinstance(asked, float) else budget
        target, conflicts, prices = policy.target, self._conflicts(solution), self._prices(best.pricing)
        within_budget = budget is None or best.totals.c_kl <= budget + SLACK
        return {
            "feasible": within_budget and not conflicts,
            "conflicts": conflicts,
            "aim": "score" if self.chance is None else "hits",
            "score": float(base + best.totals.value * unit),
            "gap": float(max(most_value(solution) - best.totals.value, 0) * unit),
            "max_c_kl": budget,
            "least_c_kl": solution.least_c_kl,
            "prices": (prices.get(target, np.zeros(problem.membership.n_groups)) * unit).tolist(),
            "rule_prices": [_sparse(rule, prices.get(rule, np.zeros(0)) * unit) for rule in policy.rules],
            "kl_weight": float(best.pricing.kl_weight * unit),
            "price_unit": unit,
            **self._usual_scores(),
            "target_bounds": target
            and {"low": target.low.tolist(), "high": target.high.tolist(), "divides": target.divides},
            "tie_width": float(best.pricing.tie_width * unit),
            "hit_chance": None if self.chance is None else self.chance.model_dump(mode="json"),
            "scale": self.options.scale,
            "k": problem.k,
            "weighting": _weighting(weights),
            "overlapping": problem.membership.overlapping,
        }

    def _usual_scores(self) -> dict[str, float]:
        """The K-th best score, and how far above it the middle of the top K lies: how serving tells drift."""
        rows = np.flatnonzero(self.counts)
        last = np.minimum(self.counts[rows], max(self.problem.k, 2)) - 1
        link, scores = LINKS.index(self.chance.link) if self.chance else 0, self.candidates.scores
        levels, middles = (linked(scores[rows, at].astype(float), link) for at in (last, last // 2))
        spreads = (middles - levels)[middles > levels]
        return {
            "score_level": float(np.median(levels)),
            "score_spread": float(np.median(spreads)) if len(spreads) else 0.0,
        }

    def users(self, rules: list[Rule]) -> Users:
        problem, rows, traffic = self.problem, self.rows, np.ones(len(self.values.base))
        if (given := problem.audience.traffic) is not None and given[rows].any():
            traffic = given[rows] / given[rows].mean(dtype=float)
        history = csr_array(problem.audience.history[rows], dtype=float, copy=True)
        history.eliminate_zeros()
        by_user = self.values.relative, self.candidates.items[rows], self.counts[rows], traffic.astype(float)
        weights = problem.weights / problem.weights.sum()
        return Users(*by_user, history, weights, Kinds.of(problem.membership, rules))

    def _prices(self, pricing: Pricing) -> dict[Rule | None, np.ndarray]:
        rules = [rule for rule in self.problem.policy.all_rules if rule.on == "exposure"]
        prices = by_rule(rules, pricing.prices)
        # Shares that sum to 1 care only for the differences between their prices.
        return {rule: own - rule.low @ own * rule.divides for rule, own in zip(rules, prices, strict=True)}

    def _judge(self, rules: tuple[Rule, ...], best: Attempt) -> list[Verdict]:
        columns, problem = best.lists.columns, self.problem
        items = np.where(columns == NO_ITEM, NO_ITEM, np.take_along_axis(best.users.items, columns, axis=1))
        reach = Slots.of(items).reach(problem.weights, problem.policy.n_items, best.users.traffic)
        return [rule.judge(reach) for rule in rules]

    def _conflicts(self, solution: Solution) -> list[dict[str, Any]]:
        """The rules that are missed and those that stand in their way, each by its worst group."""
        rules = self.problem.policy.all_rules
        verdicts = self._judge(rules, solution.best)
        if all(verdict.met for verdict in verdicts):
            return []
        prices = {rule: np.abs(own).max() for rule, own in self._prices(solution.free.pricing).items()}
        alone = {
            verdict.rule: verdict if len(rules) == 1 else self._alone(verdict.rule)
            for verdict in verdicts
            if not verdict.met
        }
        # A rule that cannot hold alone has no opponent to blame.
        opposed = [prices.get(rule, 0) for rule, verdict in alone.items() if verdict.met]
        conflicts = []
        for verdict in verdicts:
            rule = verdict.rule
            if not verdict.met or (opposed and prices.get(rule, 0) > OPPOSING_PRICE * min(opposed)):
                own = alone.get(rule) or self._alone(rule)
                # Under one bound for all, as on brands, another group may be the worst without the rest.
                alike = np.ptp(rule.low) == np.ptp(rule.high) == 0 and not rule.divides
                reached = float(verdict.values[verdict.worst])
                best = float(own.values[(own if alike else verdict).worst])
                together = {"rule": rule.label, "reached": reached, "met": verdict.met}
                conflicts.append(together | {"alone": best, "met_alone": own.met})
        return conflicts

    def _alone(self, rule: Rule) -> Verdict:
        return self._judge((rule,), self.solution((rule,), np.inf).best)[0]


def _sparse(rule: Rule, prices: np.ndarray) -> dict[str, Any]:
    groups = np.flatnonzero(prices)
    return {"rule": rule.label, "groups": groups.tolist(), "prices": prices[groups].tolist()}


def _weighting(weights: np.ndarray) -> str | list[float]:
    named = (name for name in ("uniform", "log") if np.array_equal(weights, rank_weights(len(weights), name)))
    return next(named, weights.tolist())
