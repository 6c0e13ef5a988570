"""From a solution in the solver's units to the typed result that everything else reads."""

from typing import Any

import numpy as np

from recbole_fair.core.exposure import Weighting, rank_weights
from recbole_fair.core.grouping import Grouping
from recbole_fair.core.rules import Rule, losses
from recbole_fair.reranking.fit import GroupWeights, OptimalFit, RulePrices, SegmentPrices, TargetBounds
from recbole_fair.reranking.hit_chance import LINKS, linked
from recbole_fair.reranking.methods.optimal.conflicts import find_conflicts
from recbole_fair.reranking.methods.optimal.limits.even_cost import groups_at_stake
from recbole_fair.reranking.methods.optimal.limits.kept_shares import KeptShares
from recbole_fair.reranking.methods.optimal.limits.kl_budget import budget_of, c_kl_of, kl_weight_of
from recbole_fair.reranking.methods.optimal.limits.limit import SLACK
from recbole_fair.reranking.methods.optimal.priced_lists import PricedLists
from recbole_fair.reranking.methods.optimal.stages import Solution, value_gap
from recbole_fair.reranking.methods.optimal.task import OptimalTask


def describe_fit(
    task: OptimalTask, solution: Solution, outside: float, asked_budget: float | None
) -> OptimalFit:
    """The fit of `solution`.

    `outside` is the most value that items beyond the candidates could add. `asked_budget` is the caller's own
    budget for C_KL, if they gave a number. The conflicts and the gap each take further lists, so they are
    sought only if the problem `wants_details`.
    """
    problem, best, values = task.problem, solution.best, task.values
    policy, weights, limits = problem.policy, problem.weights, best.limits
    unit = values.unit * float(weights.sum())
    budget = None
    if budget_of(limits) < np.inf:
        budget = budget_of(limits) if asked_budget is None else asked_budget
    within_budget = budget is None or c_kl_of(limits, best.totals) <= budget + SLACK
    verdicts, prices, target = task.judge(policy.all_rules, best), task.prices(best), policy.target
    main_prices = np.zeros(problem.membership.n_groups) if target is None else prices[target]
    score_level, score_spread = _usual_scores(task)
    return OptimalFit(
        feasible=within_budget and all(verdict.met for verdict in verdicts),
        conflicts=find_conflicts(task, solution, verdicts) if problem.wants_details else [],
        aim="score" if task.chance is None else "hits",
        score=float(task.users.offsets.mean() + best.totals.value) * unit,
        gap=(value_gap(solution) + outside) * unit if problem.wants_details else np.inf,
        max_c_kl=budget,
        is_budget_given=asked_budget is not None,
        least_c_kl=solution.least_c_kl,
        prices=(main_prices * unit).tolist(),
        rule_prices=[_rule_prices(task, rule, prices[rule] * unit) for rule in policy.rules],
        kl_weight=kl_weight_of(limits, best.pricing) * unit,
        price_unit=unit,
        score_level=score_level,
        score_spread=score_spread,
        target_bounds=None if target is None else _target_bounds(target),
        tie_width=best.pricing.tie_width * unit,
        hit_chance=task.chance,
        scale=task.scale,
        k=problem.k,
        weighting=_weighting(weights),
        overlapping=problem.membership.overlapping,
        cost="even" if task.even_groupings else "least_total",
        cost_note=_cost_note(task),
        group_weights=_group_weights(task, best),
        short_lists=int(np.count_nonzero(best.lists.lengths < np.minimum(task.users.counts, problem.k))),
    )


def _cost_note(task: OptimalTask) -> str | None:
    """Why the cost is not spread evenly, if that was asked for."""
    if task.cost != "even" or task.even_groupings:
        return None
    if task.positive:
        cause = "it sees no groups of users. To spread the cost evenly, give a history or user groups."
    else:
        cause = (
            "some scores are negative, so a share of them means nothing. To spread the cost evenly over "
            "users, give validation data with at least 50 hits and keep `aim: hits`, or give scores of 0 "
            "or more."
        )
    return f"'optimal' kept the plain aim, the least total loss, because {cause}"


def _group_weights(task: OptimalTask, best: PricedLists) -> list[GroupWeights]:
    """The weights of each grouping under the even cost, and then of each rule on users."""
    users, rules = task.users, task.problem.policy.loss_rules
    parts: list[tuple[str | None, Grouping, np.ndarray]]
    parts = [(None, one, groups_at_stake(one.membership, users)) for one in task.even_groupings]
    parts += [(rule.label, rule.grouping.take(users.ids), rule.bounded) for rule in rules]
    if not parts:
        return []
    priced = [pair for pair in best.limits.each(best.pricing.prices) if isinstance(pair[0], KeptShares)]
    priced.sort(key=lambda pair: pair[0].is_rule)  # into the order of `parts`
    added = np.concatenate([limit.added_weights(prices) for limit, prices in priced])
    accuracy, found = task.accuracy(best)._replace(users=users.everyone), []
    lengths = task.problem.audience.history_length
    lengths = None if lengths is None else lengths[task.rows]
    for label, grouping, has_row in parts:
        weights = np.zeros(len(has_row))
        weights[has_row], added = np.split(added, [np.count_nonzero(has_row)])
        lost = losses(grouping, accuracy).tolist()
        found.append(GroupWeights.of(grouping, lengths, rule=label, weights=weights.tolist(), losses=lost))
    return found


def _usual_scores(task: OptimalTask) -> tuple[float, float]:
    """The median K-th best score, and how far above it the middle of the top K usually lies."""
    rows = np.flatnonzero(task.counts)
    last = np.minimum(task.counts[rows], max(task.problem.k, 2)) - 1
    link, scores = LINKS.index(task.chance.link) if task.chance else 0, task.candidates.scores
    levels, middles = (linked(scores[rows, at].astype(float), link) for at in (last, last // 2))
    spreads = (middles - levels)[middles > levels]
    return float(np.median(levels)), float(np.median(spreads)) if len(spreads) else 0.0


def _target_bounds(target: Rule) -> TargetBounds:
    return TargetBounds(low=target.low.tolist(), high=target.high.tolist(), divides=target.divides)


def _rule_prices(task: OptimalTask, rule: Rule, prices: np.ndarray) -> RulePrices:
    """The `prices` of `rule` as they are stored: (groups,), or segments × groups under `by`."""

    def sparse(prices: np.ndarray) -> dict[str, Any]:
        return {"groups": np.flatnonzero(prices).tolist(), "prices": prices[prices != 0].tolist()}

    if rule.by is None:
        return RulePrices(rule=rule.label, **sparse(prices))
    segments = task.problem.audience.segments[rule.by]
    by_segment = [
        SegmentPrices(segment=segments.names[segment], **sparse(prices[segment]))
        for segment in np.flatnonzero(segments.labelled)
    ]
    return RulePrices(rule=rule.label, groups=[], prices=[], by_segment=by_segment)


def _weighting(weights: np.ndarray) -> Weighting:
    """The name of these rank weights, or the numbers if they have none."""
    if np.array_equal(weights, rank_weights(len(weights), "uniform")):
        return "uniform"
    return "log" if np.array_equal(weights, rank_weights(len(weights), "log")) else tuple(weights.tolist())
