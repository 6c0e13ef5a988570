"""The fixed negatives of sampled evaluation."""

import numpy as np
from scipy.sparse import csr_array

from recbole_fair.sparse import pairs_matrix

_ROUNDS = 6


def draw_negatives(
    excluded: csr_array, wanted: np.ndarray, odds: np.ndarray, rng: np.random.Generator
) -> csr_array:
    """For each row, `wanted` distinct items outside `excluded`, drawn in proportion to `odds`.

    A row with fewer such items gets them all.
    """
    drawn = csr_array(excluded.shape, dtype=bool)
    cumulative = odds.cumsum() / odds.sum()
    for _ in range(_ROUNDS):
        rows = np.repeat(np.arange(len(wanted)), wanted - np.diff(drawn.indptr))
        items = np.searchsorted(cumulative, rng.random(len(rows)), side="right")
        drawn = drawn + (pairs_matrix(rows, items, excluded.shape) > excluded)

    # Rejection is slow for the few rows that need most of what they may have.
    short = np.flatnonzero(np.diff(drawn.indptr) < wanted)
    taken = excluded + drawn
    rest = []
    for row in short:
        left = odds.astype(float)
        left[taken.indices[taken.indptr[row] : taken.indptr[row + 1]]] = 0
        count = min(wanted[row] - (drawn.indptr[row + 1] - drawn.indptr[row]), np.count_nonzero(left))
        rest.append(rng.choice(len(odds), count, replace=False, p=left / left.sum()) if count else short[:0])
    if rest:
        rows = np.repeat(short, [len(items) for items in rest])
        drawn = drawn + pairs_matrix(rows, np.concatenate(rest), excluded.shape)
    return drawn
