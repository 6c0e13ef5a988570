"""The best pattern for two groups and K ≤ 10, by trying every one.

A pattern is a head (the first ranks) and a tail (the last five), one bit per rank. The tail's items
depend on the head only through its number of ones, so 32 + 6 × 32 sums give all 1,024 values.
"""

from functools import cache

import numpy as np

from recbole_fair.compiled import kernel
from recbole_fair.core.exposure import KL_FLOOR
from recbole_fair.reranking.methods.optimal.shortlists import by_weight, insert

MAX_RANKS = 10
HALF = 5
LANES = 1 << HALF
ONES = np.array([bits.bit_count() for bits in range(LANES)])
# The rows of the scratch space, after the two groups' queues: each head's value, and each tail's value for
# each number of ones in the head.
HEADS, TAILS = 2, 3


@cache
def pattern_logs(weights: tuple[float, ...]) -> np.ndarray:
    """log q of every pattern, as list length × group × head × tail. Ranks go by falling weight.

    q is the list's mix of groups, floored as in `exposure.sparse_kl`.
    """
    table = np.zeros((len(weights) + 1, 2, LANES, LANES))
    bits = (np.arange(LANES)[:, None] >> np.arange(HALF)) & 1
    for length in range(1, len(weights) + 1):
        shares = np.sort(weights[:length])[::-1] / sum(weights[:length])
        head, tail = shares[:-HALF], shares[-HALF:]
        second = (bits[:, : len(head)] @ head)[:, None] + bits[:, : len(tail)] @ tail
        table[length] = np.log(np.maximum([1 - second, second], KL_FLOOR))
    return table


@kernel
def choose_exactly(
    worth: np.ndarray,
    kinds: np.ndarray,
    groups: np.ndarray,
    interests: np.ndarray,
    history: np.ndarray,
    kl_weight: float,
    weights: np.ndarray,
    logs: np.ndarray,
    out: np.ndarray,
) -> None:
    """`lists.choose` for two groups, given their `pattern_logs`."""
    length = len(weights)
    work, positions = np.empty((TAILS + HALF + 1, LANES)), np.empty((3, LANES), np.int32)
    ranks, n_head, n_first, n_second = positions[2], max(length - HALF, 0), 0, 0
    by_weight(weights, ranks)
    for slot in range(length):
        work[0, slot] = work[1, slot] = -np.inf
    for position in range(len(worth)):
        group = np.uint32(groups[np.uint32(kinds[position]), 0])
        if worth[position] > work[group, np.uint32(length - 1)]:
            last = min(n_second if group else n_first, length - 1)
            insert(work, positions, group, last, worth[position], position)
            n_first, n_second = n_first + (group == 0), n_second + (group == 1)
    first_pull = second_pull = kl_weight * KL_FLOOR if len(interests) else 0.0
    for at in range(len(interests)):
        if interests[at] == 0:
            first_pull = max(first_pull, kl_weight * history[at])
        else:
            second_pull = max(second_pull, kl_weight * history[at])

    # Sum the values of all tails, once for each number of ones that the head has used, and then of all heads.
    for part in range(n_head + 2):
        if part <= n_head:
            row, first, last, used = TAILS + part, n_head, length, part
        else:
            row, first, last, used = HEADS, 0, n_head, 0
        work[row, 0] = 0.0
        for rank in range(first, last):
            size, weight = 1 << (rank - first), weights[ranks[rank]]
            for bits in range(size):
                ones, so_far = used + ONES[bits], work[np.uint32(row), bits]
                work[np.uint32(row), np.uint32(size + bits)] = so_far + weight * work[1, np.uint32(ones)]
                work[np.uint32(row), bits] = so_far + weight * work[0, np.uint32(rank - ones)]

    # For each tail, the best worth with the heads so far. Each head writes a new row, because updating one
    # row in place compiles to masked stores, which take twice as long.
    n_heads, n_tails = 1 << n_head, 1 << (length - n_head)
    best = np.empty((LANES + 1, LANES))
    for tail in range(n_tails):
        best[0, tail] = -np.inf
    for head in range(n_heads):
        start, ones = work[HEADS, head], TAILS + ONES[head]
        for tail in range(n_tails):
            calibration = first_pull * logs[length, 0, head, tail] + second_pull * logs[length, 1, head, tail]
            total = start + work[ones, tail] + calibration
            best[head + 1, tail] = total if total > best[head, tail] else best[head, tail]

    # Take the best tail and the first head that reached its worth, and read the list off their bits.
    head = tail = 0
    for other in range(n_tails):
        if best[n_heads, other] > best[n_heads, tail]:
            tail = other
    while best[head + 1, tail] < best[n_heads, tail]:
        head += 1
    chosen = head | tail << n_head
    ones = 0
    for rank in range(length):
        second = chosen >> rank & 1
        out[ranks[rank]] = positions[second, ones if second else rank - ones]
        ones += second
