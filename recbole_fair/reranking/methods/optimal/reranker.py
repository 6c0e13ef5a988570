"""The `optimal` reranker: its options, and its entry point."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from recbole_fair.core.exposure import NO_ITEM
from recbole_fair.registry import Options
from recbole_fair.reranking.expected_accuracy import check_measurable
from recbole_fair.reranking.fit import Cost, Scale
from recbole_fair.reranking.hit_chance import HitChance
from recbole_fair.reranking.methods.optimal.fetching import solve_with_enough_candidates
from recbole_fair.reranking.methods.optimal.fitting import describe_fit
from recbole_fair.reranking.methods.optimal.rule_candidates import for_all_rules, widened
from recbole_fair.reranking.methods.optimal.task import OptimalTask
from recbole_fair.reranking.problem import Problem, Selection, register_reranker


class OptimalOptions(Options):
    cost: Cost = Field(
        default="even",
        description="Who pays for the rules. With `even`, the quartiles of activity and all user groups give "
        "up like shares of their accuracy. `least_total` loses the least in total.",
    )
    max_c_kl: Annotated[float, Field(ge=0)] | Literal["least", "own"] | None = Field(
        default=None,
        description="The budget for C_KL. `own` is that of the model's own lists, and `least` is 0.005 "
        "above the least reachable. By default it is as far below `own` as costs next to nothing.",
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
        sees_groups = problem.audience.history_length is not None or bool(problem.audience.groupings)
        compares_users = bool(problem.policy.loss_rules) or (options.cost == "even" and sees_groups)
        chance = HitChance.fit(problem.validation, compares_users=compares_users)
    check_measurable(problem.policy, chance, problem.signed)
    task = OptimalTask(problem, widened(problem), chance, options.scale, options.cost)
    rules, even = problem.policy.all_rules, task.even_groupings
    task, solution, outside = solve_with_enough_candidates(task, rules, options.max_c_kl, even)
    columns[task.rows] = solution.best.lists.columns
    fit = describe_fit(
        task, solution, outside, options.max_c_kl if isinstance(options.max_c_kl, float) else None
    )
    return Selection(columns, fit.model_dump(mode="json"), task.candidates, fit)
