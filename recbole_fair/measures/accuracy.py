"""Accuracy, one value for each list, as RecBole defines it. A list that is not judged has NaN."""

from functools import partial

import numpy as np
from scipy.sparse import csr_array

from recbole_fair.core.exposure import rank_weights
from recbole_fair.core.slots import Slots
from recbole_fair.measures.lists import Lists
from recbole_fair.measures.metric import register_metric
from recbole_fair.sparse import holds

_accuracy = partial(register_metric, accuracy=True, needs=("held_out",))


def _over(values: np.ndarray, divisor: np.ndarray | int, lists: Lists) -> np.ndarray:
    """Each list's value over its divisor. A judged list that had nothing to find gets 0."""
    quotients = values / np.where(lists.n_relevant > 0, divisor, np.nan)
    if lists.judged is not None:
        quotients[lists.judged & (lists.n_relevant == 0)] = 0
    return quotients


def _places(slots: Slots) -> np.ndarray:
    """How many entries come before each in its list."""
    return np.arange(len(slots.items)) - slots.starts[slots.rows]


@_accuracy("NDCG")
def ndcg(lists: Lists) -> np.ndarray:
    """Each hit earns its gain, discounted by its rank. Gains are linear in the grade, as in trec_eval."""
    discounts, found = rank_weights(lists.k), lists.found
    earned = discounts[found.ranks]
    if lists.gains is None:
        ideal = discounts.cumsum()[np.minimum(lists.n_relevant, lists.k) - 1]
    else:
        ideal = _ideal_dcg(lists.gains, discounts)
        if len(earned):
            earned = earned * lists.gains[found.rows, found.items].ravel()
    return _over(found.sums(earned), ideal, lists)


def _ideal_dcg(gains: csr_array, discounts: np.ndarray) -> np.ndarray:
    """What each row of `gains` earns when its items are shown from the largest gain down."""
    rows = np.repeat(np.arange(gains.shape[0]), np.diff(gains.indptr))
    largest_first = gains.data[np.lexsort((-gains.data, rows))]
    ranks = np.arange(len(rows)) - gains.indptr[rows]
    shown = ranks < len(discounts)
    return np.bincount(rows[shown], largest_first[shown] * discounts[ranks[shown]], gains.shape[0])


@_accuracy("NDCG_each", needs=("held_out", "ranking"))
def ndcg_each(lists: Lists) -> np.ndarray:
    """Each held-out item is judged as if it were the user's only one, so that their number does not matter.

    The others are taken out of the list, which then goes on with the best-scored items that are not in it.
    Without a ranking, as for served lists, it cannot go on.
    """
    gains, whole = np.append(rank_weights(lists.k), 0), lists.whole or lists
    found = whole.found
    earned = found.sums(gains[np.minimum(found.ranks - _places(found), lists.k)])
    if lists.ranking is not None and lists.relevant is not None:
        listed = whole.slots.attention(whole.weights, lists.policy.n_items)
        rest = lists.ranking.where(~holds(listed, lists.ranking.rows, lists.ranking.items))
        is_hit = holds(lists.relevant, rest.rows, rest.items)
        later = rest.where(is_hit)
        misses_above = (
            (whole.slots.lengths - found.lengths)[later.rows] + _places(rest)[is_hit] - _places(later)
        )
        earned += later.sums(gains[np.minimum(misses_above, lists.k)])
    return _over(earned, lists.n_relevant, lists)


@_accuracy("Hit")
def hit(lists: Lists) -> np.ndarray:
    return _over(lists.found.lengths > 0, 1, lists)


@_accuracy("Recall")
def recall(lists: Lists) -> np.ndarray:
    return _over(lists.found.lengths, lists.n_relevant, lists)


@_accuracy("Precision")
def precision(lists: Lists) -> np.ndarray:
    return _over(lists.found.lengths, lists.k, lists)


@_accuracy("MAP")
def average_precision(lists: Lists) -> np.ndarray:
    found = lists.found
    return _over(
        found.sums((_places(found) + 1) / (found.ranks + 1)), np.minimum(lists.n_relevant, lists.k), lists
    )


@_accuracy("MRR")
def reciprocal_rank(lists: Lists) -> np.ndarray:
    found = lists.found
    return _over(found.sums((_places(found) == 0) / (found.ranks + 1)), 1, lists)
