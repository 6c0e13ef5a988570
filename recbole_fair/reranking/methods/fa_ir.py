"""FA*IR (Zehlike et al. 2017): no prefix of a list has significantly too few protected items."""

from itertools import compress

import numpy as np
from pydantic import Field

from recbole_fair.core.exposure import NO_ITEM
from recbole_fair.registry import Knob
from recbole_fair.reranking.problem import Problem, Selection, register_reranker
from recbole_fair.reranking.queues import best_of_each_side
from recbole_fair.reranking.shares import ProtectingOptions, check_protected, protected_groups

HALVINGS = 34  # finds the corrected significance to within 1e-10


class FaIrOptions(ProtectingOptions):
    """`fair.fa_ir`."""

    p: float | None = Field(
        None, ge=0, le=1, description="The protected share that is tested for. By default the share due."
    )
    alpha: float = Field(0.1, gt=0, lt=1, description="The significance of the test.")
    adjust: bool = Field(True, description="Whether to correct `alpha` for testing every prefix.")


@register_reranker(
    "fa_ir",
    options=FaIrOptions,
    knob=Knob("p", (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1)),
    follows_target=False,
    personalised=False,
    check=check_protected,
)
def fa_ir(problem: Problem, options: FaIrOptions) -> Selection:
    """A protected item moves up to the rank at which the test calls for it, unless it is there already."""
    protected, due = protected_groups(problem, options)
    k, p = problem.k, due if options.p is None else options.p
    minimum = minimum_counts(k, p, options.alpha, options.adjust)
    inside, outside = best_of_each_side(problem, protected, k)

    columns = np.full(inside.shape, NO_ITEM, np.int32)
    users, places = np.nonzero(inside != NO_ITEM)
    ranks = np.minimum(inside[users, places], np.searchsorted(minimum, places + 1))
    shown = ranks < k
    columns[users[shown], ranks[shown]] = inside[users[shown], places[shown]]
    free = columns == NO_ITEM
    columns[free] = outside[np.arange(k) < free.sum(axis=1, keepdims=True)]
    details = {
        "protected": list(compress(problem.policy.groups.names, protected)),
        "p": p,
        "minimum": minimum.tolist(),
    }
    return Selection(columns, details)


def minimum_counts(k: int, p: float, alpha: float, adjust: bool) -> np.ndarray:
    """For each of the `k` prefixes of a list, the fewest protected items that pass the binomial test.

    `p` is the protected share that is tested for, and `alpha` the significance. With `adjust`, a fair list
    fails at any of its prefixes with the chance `alpha`, and not at each one.
    """
    from scipy.special import bdtr

    lengths = np.arange(1, k + 1)[:, None]
    cumulative = bdtr(np.minimum(np.arange(k), lengths), lengths, p)

    def table(significance: float) -> np.ndarray:
        return np.count_nonzero(cumulative < significance - 1e-14, axis=1)  # a tie passes, however rounded

    if not adjust:
        return table(alpha)
    low, high = 0.0, 1.0
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        if _failure_chance(table(middle), p) > alpha:
            high = middle
        else:
            low = middle
    return table((low + high) / 2)


def _failure_chance(minimum: np.ndarray, p: float) -> float:
    """How often a list fails at some prefix although each of its items is protected with the chance `p`."""
    passing = np.ones(1)  # the chance of each count of protected items, with no failure so far
    for least in minimum:
        passing = np.convolve(passing, [1 - p, p])
        passing[:least] = 0
    return 1 - float(passing.sum())
