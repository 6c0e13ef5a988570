"""CPFair (Naghiaei et al. 2022): a bonus for protected items, and for the hits of disadvantaged users."""

from itertools import compress

import numpy as np
from pydantic import Field

from recbole_fair.core.exposure import NO_ITEM
from recbole_fair.core.policy import Audience, Policy
from recbole_fair.errors import InputError
from recbole_fair.registry import Knob
from recbole_fair.reranking.hit_chance import HitChance
from recbole_fair.reranking.problem import Candidates, Problem, Selection, Wanted, register_reranker
from recbole_fair.reranking.queues import best_of_each_side, in_score_order
from recbole_fair.reranking.shares import ProtectingOptions, check_protected, protected_groups
from recbole_fair.reranking.tuning import score_scale

PAPER_TOP_N = 50


class CpFairOptions(ProtectingOptions):
    """`fair.cpfair`."""

    item_weight: float = Field(
        0.1, ge=0, description="λ2, the bonus and the penalty for items, in typical spans of the scores."
    )
    user_weight: float | None = Field(
        None, ge=0, description="λ1, the same for an expected hit. By default equal to `item_weight`."
    )
    top_n: int | None = Field(
        None, ge=1, description="Choose among only this many of each user's best items. The paper has 50."
    )


def _check_options(options: CpFairOptions, policy: Policy, audience: Audience) -> None:
    check_protected(options, policy, audience)
    if options.top_n is not None and options.top_n < policy.k:
        raise InputError(f"cpfair's top_n is {options.top_n}, but lists have {policy.k} items. Raise top_n.")


def _wanted_candidates(options: CpFairOptions, policy: Policy) -> Wanted:
    return Wanted(options.top_n) if options.top_n else Wanted(PAPER_TOP_N, policy.groups.membership)


@register_reranker(
    "cpfair",
    options=CpFairOptions,
    knob=Knob("item_weight", (0, 0.003, 0.01, 0.02, 0.04, 0.07, 0.1, 0.15, 0.2, 0.3, 0.5, 5)),
    wants=_wanted_candidates,
    follows_target=False,
    personalised=False,
    validation="optional",
    check=_check_options,
)
def cpfair(problem: Problem, options: CpFairOptions) -> Selection:
    """The paper's linear program separates: each user takes their K best items after the two bonuses."""
    protected, _ = protected_groups(problem, options)
    user_weight = options.item_weight if options.user_weight is None else options.user_weight
    k, chance = problem.k, _user_side(problem)
    # Only the user side can prefer an item to a better one of its own side.
    depth = k if isinstance(chance, str) else max(k, options.top_n or PAPER_TOP_N)
    columns = np.hstack(best_of_each_side(problem, protected, depth))
    places, given = (np.arange(len(columns))[:, None], columns), problem.candidates
    scores = np.where(columns == NO_ITEM, -np.inf, given.scores[places].astype(float))

    unit = score_scale(scores[:, np.r_[:k, depth : depth + k]])
    values = scores + unit * options.item_weight * np.repeat([1, -1], depth)
    if not isinstance(chance, str):
        kept = Candidates(given.items[places], scores, given.ranks[places])
        hits = chance.of(kept.scores, problem.audience.history_length).clip(0, 1)
        values += unit * user_weight * np.where(np.asarray(problem.audience.advantaged)[:, None], -hits, hits)
    chosen = np.take_along_axis(columns, np.lexsort((columns, -values))[:, :k], 1)
    details = {
        "protected": list(compress(problem.policy.groups.names, protected)),
        "user_side": f"off: {chance}" if isinstance(chance, str) else "on",
        "score_unit": unit,
    }
    return Selection(in_score_order(chosen), details)


def _user_side(problem: Problem) -> HitChance | str:
    """The chance of a hit as NDCG counts it, or else why the users' side is off."""
    advantaged = problem.audience.advantaged
    if advantaged is None or advantaged.all() or not advantaged.any():
        return "no user groups"
    if problem.validation is None:
        return "no validation data"
    return HitChance.fit(problem.validation) or "too few validation hits"
