"""No reranking: the model's own top K."""

import numpy as np

from recbole_fair.core.exposure import NO_ITEM
from recbole_fair.registry import Options
from recbole_fair.reranking.problem import Problem, Selection, Wanted, register_reranker


def plain_columns(problem: Problem) -> np.ndarray:
    """The first K candidates of each user."""
    best = problem.candidates.items[:, : problem.k]
    columns = np.full((len(best), problem.k), NO_ITEM, np.int32)
    columns[:, : best.shape[1]] = np.where(best != NO_ITEM, np.arange(best.shape[1]), NO_ITEM)
    return columns


@register_reranker(
    "none", wants=lambda options, policy: Wanted(), follows_target=False, takes_overlapping_groups=True
)
def plain(problem: Problem, options: Options) -> Selection:
    """Each user's K best-scored items."""
    return Selection(plain_columns(problem))
