"""Sparse matrix products, of which only a few entries per row are ever held."""

import numpy as np
from scipy.sparse import csr_array, eye_array

from recbole_fair.compiled import kernel

BUCKETS = 512
BUCKET_SHIFT = 17  # keeps a float32's exponent and six more bits, which makes 64 buckets for each halving


def top_of_product(left: csr_array, right: csr_array, k: int, without: csr_array) -> csr_array:
    """Each row's `k` largest entries of `left @ right`, falling, apart from those that `without` stores.

    Neither factor may have a negative entry.
    """
    columns, values = _top_of_product(_parts(left), _parts(right), _parts(without), right.shape[1], k)
    return from_table(columns, values, right.shape[1])


def strongest_entries(matrix: csr_array, k: int) -> csr_array:
    """Each row's `k` largest entries of `matrix`, which has no negative one."""
    return top_of_product(eye_array(matrix.shape[0], format="csr"), matrix, k, csr_array(matrix.shape))


def from_table(columns: np.ndarray, values: np.ndarray, width: int) -> csr_array:
    """A rows × `width` matrix of the positive `values` at their `columns`, which are both rows × k."""
    found = values > 0
    starts = np.append(0, np.cumsum(found.sum(axis=1))).astype(np.int32)
    return csr_array((values[found], columns[found].astype(np.int32), starts), shape=(len(values), width))


def with_row_sums(matrix: csr_array, sums: np.ndarray | float) -> csr_array:
    """`matrix`, with each row that is not empty scaled to its number in `sums`."""
    factors = sums / np.maximum(matrix.sum(axis=1).astype(float), 1e-300)
    data = (matrix.data * np.repeat(factors, np.diff(matrix.indptr))).astype(np.float32)
    return csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def values_at(matrix: csr_array, pattern: csr_array) -> np.ndarray:
    """The value of `matrix` at each entry that `pattern` stores, in the order in which it stores them."""
    return _values_at(_parts(matrix), _parts(pattern), matrix.shape[1])


def _parts(matrix: csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row starts, columns and values. Unsigned indices spare a kernel the check for negative ones."""
    return (
        np.asarray(matrix.indptr, np.int32).view(np.uint32),
        np.asarray(matrix.indices, np.int32).view(np.uint32),
        np.asarray(matrix.data, np.float32),
    )


@kernel
def _top_of_product(
    left: tuple, right: tuple, without: tuple, width: int, k: int
) -> tuple[np.ndarray, np.ndarray]:
    left_starts, left_columns, left_values = left
    right_starts, right_columns, right_values = right
    without_starts, without_columns, _ = without
    n_rows = len(without_starts) - 1
    columns, values = np.zeros((n_rows, k), np.int32), np.zeros((n_rows, k), np.float32)
    sums, met = np.zeros(width, np.float32), np.empty(width + 1, np.uint32)
    totals = np.empty(width, np.float32)
    for row in range(n_rows):
        n_met = 0
        for entry in range(left_starts[row], left_starts[row + 1]):
            middle, factor = left_columns[entry], left_values[entry]
            for onward in range(right_starts[middle], right_starts[middle + 1]):
                column = right_columns[onward]
                before = sums[column]
                sums[column] = after = before + factor * right_values[onward]
                # Lists the column if it is new. A branch here would be mispredicted half of the time.
                met[n_met] = column
                n_met += (before == 0) & (after > 0)
        for column in without_columns[without_starts[row] : without_starts[row + 1]]:
            sums[column] = 0
        for place in range(n_met):
            totals[place], sums[met[place]] = sums[met[place]], 0
        keep_largest(met, totals[:n_met], columns[row], values[row])
    return columns, values


@kernel
def _values_at(matrix: tuple, pattern: tuple, width: int) -> np.ndarray:
    starts, columns, values = matrix
    wanted_starts, wanted_columns, _ = pattern
    found, dense_row = np.empty(len(wanted_columns), np.float32), np.zeros(width, np.float32)
    for row in range(len(starts) - 1):
        for entry in range(starts[row], starts[row + 1]):
            dense_row[columns[entry]] = values[entry]
        for entry in range(wanted_starts[row], wanted_starts[row + 1]):
            found[entry] = dense_row[wanted_columns[entry]]
        for entry in range(starts[row], starts[row + 1]):
            dense_row[columns[entry]] = 0
    return found


@kernel
def keep_largest(
    keys: np.ndarray, values: np.ndarray, best_keys: np.ndarray, best_values: np.ndarray
) -> None:
    """Put the largest positive float32 `values` into `best_values`, falling, and their `keys` beside them.

    Both outputs must start as zeros, and the earlier entry wins a tie. For hundreds of places this is far
    quicker than insertion alone: a counting sort on the leading bits drops most values, and leaves the rest
    nearly in order.
    """
    bits, top = values.view(np.int32), 0
    for entry in range(len(bits)):
        top = max(top, bits[entry])
    starts = np.zeros(BUCKETS + 1, np.int32)
    buckets = np.empty(len(bits), np.uint16)
    for entry in range(len(bits)):
        buckets[entry] = min((top - bits[entry]) >> BUCKET_SHIFT, BUCKETS)
    for bucket in buckets:
        starts[bucket] += 1
    n_kept, n_buckets = 0, 0
    while n_kept < len(best_values) and n_buckets <= BUCKETS:
        starts[n_buckets], n_kept = n_kept, n_kept + starts[n_buckets]
        n_buckets += 1
    order = np.empty(n_kept, np.uint32)
    for entry in range(len(bits)):
        if buckets[entry] < n_buckets:
            order[starts[buckets[entry]]] = entry
            starts[buckets[entry]] += 1

    for rank in range(n_kept):
        value, place = values[order[rank]], min(rank, len(best_values) - 1)
        if value > best_values[place]:
            while place > 0 and best_values[place - 1] < value:
                best_keys[place], best_values[place] = best_keys[place - 1], best_values[place - 1]
                place -= 1
            best_keys[place], best_values[place] = keys[order[rank]], value
