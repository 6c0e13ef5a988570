"""Running compiled kernels over blocks of rows.

The kernels release the GIL and run on plain threads. Numba's own thread pools are avoided: they clash with
torch's OpenMP, and some do not survive a fork.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, pairwise
from typing import Any, TypeVar

import numba
import numpy as np

T = TypeVar("T")
Part = TypeVar("Part")

BLOCK_COST = 1 << 20  # simple operations in a block: enough to be worth handing to a thread


def map_blocks(function: Callable[[slice], T], n_rows: int, row_cost: int) -> list[T]:
    """`function` of each block of the `n_rows` rows, in order, on `NUMBA_NUM_THREADS` threads.

    `row_cost` is about how many simple operations one row takes, and decides the size of a block. The blocks
    do not depend on the number of threads, so neither does a sum over them.
    """
    count = -(-n_rows // max(BLOCK_COST // max(row_cost, 1), 1))
    if count > 1:  # an even number of like blocks, or one of two threads would wait for the other
        count += count % 2
    size = -(-n_rows // count) if count else 1
    return map_each(function, [slice(start, start + size) for start in range(0, n_rows, size)])


def map_each(function: Callable[[Part], T], parts: Sequence[Part]) -> list[T]:
    """`function` of each of `parts`, in order, on `NUMBA_NUM_THREADS` threads."""
    threads = min(getattr(numba.config, "NUMBA_NUM_THREADS"), len(parts))  # noqa: B009 (set at import)

    def work(share: Sequence[Part]) -> list[T]:
        return [function(part) for part in share]

    if threads <= 1:
        return work(parts)
    # The caller takes a share too, which makes calls of a few milliseconds about a quarter quicker.
    ends = [len(parts) * done // threads for done in range(threads + 1)]
    own, *others = (parts[start:end] for start, end in pairwise(ends))
    with ThreadPoolExecutor(len(others)) as pool:
        by_others = pool.map(work, others)
        return [*work(own), *chain.from_iterable(by_others)]


def frozen(array: np.ndarray, dtype: Any = None) -> np.ndarray:
    """A contiguous read-only view, copied only if need be. Numba compiles anew for each other form."""
    view = np.ascontiguousarray(array, dtype=dtype).view()
    view.flags.writeable = False
    return view
