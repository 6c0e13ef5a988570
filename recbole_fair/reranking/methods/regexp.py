"""RegExp: greedy marginal relevance against the exposure target. It is also the PCT ablation's MMR."""

import numpy as np
from pydantic import Field

from recbole_fair.reranking.greedy import HELLINGER, greedy_lists
from recbole_fair.reranking.personal_targets import SOLVER_HELP, Solver, check_solver, problem_targets
from recbole_fair.reranking.problem import Problem, Selection, register_reranker
from recbole_fair.reranking.queues import Queues
from recbole_fair.reranking.tuning import TunedOptions, score_scale, with_tradeoff


class RegExpOptions(TunedOptions):
    """`fair.regexp`."""

    solver: Solver = Field("global", description=SOLVER_HELP)


@register_reranker(
    "regexp", options=RegExpOptions, tunes="tradeoff", takes_overlapping_groups=True, check=check_solver
)
def regexp(problem: Problem, options: RegExpOptions) -> Selection:
    """At each rank, take the highest λ·score − (1−λ)·½Σ(√e⁺ − √t)²."""
    queues = Queues.of(problem)
    roots = np.sqrt(problem_targets(problem, options))

    def choose(tradeoff: float) -> np.ndarray:
        return greedy_lists(problem, queues, HELLINGER, roots, tradeoff, 1 - tradeoff)

    return with_tradeoff(problem, queues, choose, options, score_scale(queues.scores))
