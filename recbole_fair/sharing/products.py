"""Sparse matrix products of which only each row's largest entries are kept."""

import numpy as np
from numba import njit
from scipy.sparse import csr_array

from recbole_fair.sharing.strongest import keep


def top_of_product(left: csr_array, right: csr_array, k: int, without: csr_array) -> csr_array:
    """Each row's `k` largest positive entries of `left @ right`, apart from the entries of `without`."""
    columns, values = _top_of_product(_parts(left), _parts(right), _parts(without), right.shape[1], k)
    found = values > 0
    starts = np.append(0, np.cumsum(found.sum(axis=1)))
    return csr_array((values[found], columns[found], starts), shape=(left.shape[0], right.shape[1]))


def _parts(matrix: csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return (
        np.asarray(matrix.indptr, np.int64),
        np.asarray(matrix.indices, np.int32),
        np.asarray(matrix.data, np.float32),
    )


@njit(cache=True)
def _top_of_product(
    left: tuple, right: tuple, without: tuple, width: int, k: int
) -> tuple[np.ndarray, np.ndarray]:
    left_starts, left_columns, left_values = left
    right_starts, right_columns, right_values = right
    without_starts, without_columns, _ = without
    n_rows = len(left_starts) - 1
    columns, values = np.zeros((n_rows, k), np.int32), np.zeros((n_rows, k), np.float32)
    sums, met_by, met = (
        np.zeros(width, np.float32),
        np.full(width, -1, np.int32),
        np.empty(width + 1, np.int32),
    )
    for row in range(n_rows):
        n_met = 0
        for entry in range(left_starts[row], left_starts[row + 1]):
            middle, factor = left_columns[entry], left_values[entry]
            for onward in range(right_starts[middle], right_starts[middle + 1]):
                column = right_columns[onward]
                met[n_met] = column
                n_met += met_by[column] != row
                met_by[column] = row
                sums[column] += factor * right_values[onward]
        for column in without_columns[without_starts[row] : without_starts[row + 1]]:
            sums[column] = 0
        best_columns, best_values = columns[row], values[row]
        for column in met[:n_met]:
            if sums[column] > best_values[-1]:
                keep(best_columns, best_values, column, sums[column])
            sums[column] = 0
    return columns, values
