"""Calibrated recommendations (Steck 2018): each list follows its user's history, and ignores the target."""

from pydantic import Field

from recbole_fair.registry import Knob, Options
from recbole_fair.reranking.greedy import STECK, greedy_lists
from recbole_fair.reranking.methods.plain import plain_columns
from recbole_fair.reranking.problem import Problem, Selection, register_reranker
from recbole_fair.reranking.queues import Queues
from recbole_fair.reranking.tuning import score_scale


class CalibratedOptions(Options):
    """`fair.calibrated`."""

    tradeoff: float = Field(0.5, ge=0, le=1, description="λ, the weight of relevance.")
    weight: float | None = Field(
        None, ge=0, description="In place of λ: what a nat of KL costs, in typical spans of the scores."
    )


@register_reranker(
    "calibrated",
    options=CalibratedOptions,
    knob=Knob("weight", (0, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 1000), "C_KL"),
    follows_target=False,
    personalised=False,
    needs_history=True,
    takes_overlapping_groups=True,
)
def calibrated(problem: Problem, options: CalibratedOptions) -> Selection:
    """At each rank, take the highest λ·score − (1−λ)·KL(p_u ‖ 0.99·q + 0.01·p_u)."""
    tradeoff = options.tradeoff
    if options.weight is not None:
        tradeoff = 1 / (1 + options.weight * score_scale(problem.candidates.scores))
    columns = greedy_lists(problem, Queues.of(problem), STECK, problem.history, tradeoff, 1 - tradeoff)
    no_history = ~problem.history.any(axis=1)
    columns[no_history] = plain_columns(problem)[no_history]
    return Selection(columns, {"tradeoff": tradeoff})
