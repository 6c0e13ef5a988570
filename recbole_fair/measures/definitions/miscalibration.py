"""How far each list strays from its user's own mix of groups."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from recbole_fair.core.exposure import sparse_kl
from recbole_fair.measures.lists import Lists
from recbole_fair.measures.metric import register_metric

_BLOCK = 4096  # lists at a time, since histories are copied for each of a user's lists

_calibration = partial(register_metric, smaller=True, needs=("history",), label_free=True)


def _by_block(lists: Lists, distance: Callable[[csr_array, csr_array], np.ndarray]) -> np.ndarray:
    """`distance(history, mix)` for each list."""
    blocks = (slice(first, first + _BLOCK) for first in range(0, len(lists.slots), _BLOCK))
    return np.concatenate([distance(csr_array(lists.audience.history[b]), lists.mix[b]) for b in blocks])


@_calibration("C_KL", heading="Distance from taste")
def miscalibration(lists: Lists) -> np.ndarray:
    """How far the mix of item groups in a user's list is from the mix in their history. 0 is a match.

    It is KL(history ‖ list).
    """
    return _by_block(lists, sparse_kl)


@_calibration("C_KL_Eq9", heading="Distance from taste, reversed")
def miscalibration_as_printed(lists: Lists) -> np.ndarray:
    """C_KL with list and history swapped, as PCT's Eq. 9 prints it.

    It is finite only because both mixes have a floor.
    """
    return _by_block(lists, lambda history, mix: sparse_kl(mix, history))


@_calibration("Hellinger", heading="Distance from taste, 0 to 1")
def hellinger(lists: Lists) -> np.ndarray:
    """The distance between the mixes of item groups in a user's list and in their history, from 0 to 1."""

    def distance(history: csr_array, mix: csr_array) -> np.ndarray:
        squares = (history.sqrt() - mix.sqrt()).power(2).sum(axis=1)
        return np.where(
            (np.diff(history.indptr) > 0) & (np.diff(mix.indptr) > 0), np.sqrt(squares / 2), np.nan
        )

    return _by_block(lists, distance)
