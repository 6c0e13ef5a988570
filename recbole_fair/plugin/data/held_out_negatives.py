"""The fixed negatives of sampled evaluation. The order of the draws decides every sampled metric."""

import numpy as np
from scipy.sparse import csr_array

from recbole_fair.compiled import kernel

_ROUNDS = 6


def draw_negatives(
    excluded: csr_array, wanted: np.ndarray, odds: np.ndarray, rng: np.random.Generator
) -> csr_array:
    """Distinct items for each list, as a mask of lists × items. A list with too few to draw gets them all.

    Args:
        excluded: Lists × items, above 0 for what may not be drawn.
        wanted: How many each list gets, of shape (lists,).
        odds: Items are drawn in proportion to these, of shape (items,).
        rng: The source of the draws.
    """
    excluded, odds = excluded > 0, odds.astype(float)
    cumulative = odds.cumsum() / odds.sum()
    guide = cumulative.searchsorted(np.arange(4 * len(odds)) / (4 * len(odds)))
    starts = np.append(0, wanted.cumsum())
    items = np.full(starts[-1], -1, np.int32)
    _draw(excluded.indptr, excluded.indices, odds, cumulative, guide, rng, starts, items)
    drawn = csr_array((items >= 0, items.clip(0), starts), shape=excluded.shape)
    drawn.eliminate_zeros()
    return drawn.tocsc().tocsr()  # which sorts each row


@kernel
def _draw(
    excluded_starts: np.ndarray,
    excluded: np.ndarray,
    odds: np.ndarray,
    cumulative: np.ndarray,
    guide: np.ndarray,
    rng: np.random.Generator,
    starts: np.ndarray,
    items: np.ndarray,
) -> None:
    """Fill each row's stretch of `items`, which runs from its entry in `starts` to the next.

    For `_ROUNDS` rounds, a row draws from all items and rejects those that are taken. `guide` speeds up these
    draws: it cuts [0, 1) evenly, and names each part's first item. In a last round, a row that is still short
    draws from just the items that it may have.
    """
    ends, taken_at, left = starts[:-1].copy(), np.full(len(odds), -1), np.empty(len(odds))
    for turn in range((_ROUNDS + 1) * len(ends)):
        row = turn % len(ends)
        missing = starts[row + 1] - ends[row]
        if missing == 0:
            continue
        for item in excluded[excluded_starts[row] : excluded_starts[row + 1]]:
            taken_at[item] = turn
        for item in items[starts[row] : ends[row]]:
            taken_at[item] = turn
        rejecting = turn < _ROUNDS * len(ends)
        while missing:
            if not rejecting:  # which is slow for the few rows that need most of what they may have
                total, available = 0.0, 0
                for item in range(len(odds)):
                    if taken_at[item] != turn and odds[item] > 0:
                        total, available = total + odds[item], available + 1
                    left[item] = total
                missing = min(missing, available)
            for _ in range(missing):
                share = rng.random()
                if rejecting:
                    item = guide[int(share * len(guide))]
                    while cumulative[item] <= share and item < len(odds) - 1:
                        item += 1
                else:
                    item = np.searchsorted(left, share * total, side="right")
                if taken_at[item] != turn:
                    taken_at[item], items[ends[row]] = turn, item
                    ends[row] += 1
                    missing -= 1
            if rejecting:
                break
