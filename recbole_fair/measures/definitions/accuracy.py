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


@_accuracy("NDCG", heading="Accuracy")
def ndcg(lists: Lists) -> np.ndarray:
    """Accuracy: whether lists hold what users went on to choose, and how high up.

    Each hit earns its gain, discounted by its rank. Gains are linear in the grade, as in trec_eval.
    """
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


@_accuracy("NDCG_each", heading="Accuracy item by item", needs=("held_out", "ranking"))
def ndcg_each(lists: Lists) -> np.ndarray:
    """NDCG with each held-out item judged as if it were the user's only one.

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


@_accuracy("Hit", heading="Lists with a hit")
def hit(lists: Lists) -> np.ndarray:
    """The share of lists that hold something which the user went on to choose."""
    return _over(lists.found.lengths > 0, 1, lists)


@_accuracy("Recall", heading="Choices found")
def recall(lists: Lists) -> np.ndarray:
    """The share of what a user went on to choose that their list holds."""
    return _over(lists.found.lengths, lists.n_relevant, lists)


@_accuracy("Precision", heading="Ranks with a hit")
def precision(lists: Lists) -> np.ndarray:
    """The share of a list's ranks that hold something which the user went on to choose."""
    return _over(lists.found.lengths, lists.k, lists)


@_accuracy("MAP", heading="Precision at the hits")
def average_precision(lists: Lists) -> np.ndarray:
    """The precision of a list down to each of its hits, averaged over the hits that it could hold."""
    found = lists.found
    return _over(
        found.sums((_places(found) + 1) / (found.ranks + 1)), np.minimum(lists.n_relevant, lists.k), lists
    )


@_accuracy("MRR", heading="Height of the first hit")
def reciprocal_rank(lists: Lists) -> np.ndarray:
    """One over the rank of a list's first hit, or 0 if it has none."""
    found = lists.found
    return _over(found.sums((_places(found) == 0) / (found.ranks + 1)), 1, lists)


@_accuracy("NDCG_m", heading="Accuracy on the minority")
def minority_ndcg(lists: Lists) -> np.ndarray:
    """NDCG on the minority group's items alone, for the users who went on to choose one of them."""
    return ndcg(lists.holding_out_only(lists.membership.contains(lists.minority)))


@_accuracy("Recall_m", heading="Choices found in the minority")
def minority_recall(lists: Lists) -> np.ndarray:
    """The share of the minority group's items that a user went on to choose which their list holds."""
    return recall(lists.holding_out_only(lists.membership.contains(lists.minority)))


def accuracy_by_item_group(lists: Lists) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """How well each group's items reach the users who went on to choose them.

    Returns:
        Three arrays of shape (groups,): the number of held-out pairs of a list and an item of the group; the
        share of those pairs in which the list holds the item; and their mean discount, 1/log2(rank + 1), in
        which a miss counts as 0. The last two are NaN for a group of which nothing is held out. An item in
        several groups counts in each.
    """
    n_items, found = lists.policy.n_items, lists.found
    held_out = np.zeros(0, int) if lists.relevant is None else lists.relevant.indices

    def by_group(items: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
        return lists.membership.totals(np.bincount(items, values, n_items)[:n_items], split=False)

    pairs = by_group(held_out)
    divisor = np.where(pairs > 0, pairs, np.nan)
    discounts = rank_weights(lists.k)[found.ranks]
    return pairs.astype(int), by_group(found.items) / divisor, by_group(found.items, discounts) / divisor
