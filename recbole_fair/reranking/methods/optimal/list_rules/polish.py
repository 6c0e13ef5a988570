"""Moves that improve a list and keep the list rules: replacing one item, and exchanging two ranks.

The objective is Σ weight·worth + Σ pull·log q, as in `local_search`. The logarithm is concave, so its slope
overrates every move, and most moves are rejected without taking one.
"""

import numpy as np

from recbole_fair.compiled import kernel
from recbole_fair.core.exposure import KL_FLOOR, LOG_FLOOR
from recbole_fair.reranking.methods.optimal.list_rules.tables import ListRules, count_item

MAX_SWEEPS = 8
SWEPT_RANKS = 600  # over all sweeps
EXCHANGE_REACH = 20  # ranks
LEAST_GAIN = 1e-12


@kernel
def polish_list(
    worth: np.ndarray,
    kinds: np.ndarray,
    groups: np.ndarray,
    interests: np.ndarray,
    history: np.ndarray,
    kl_weight: float,
    weights: np.ndarray,
    items: np.ndarray,
    rules: ListRules,
    tally: np.ndarray,
    first: int,
    chosen: np.ndarray,
) -> None:
    """Change the positions `chosen` for as long as a move gains. No move adds a fault.

    The arguments are those of `keeping.mend`.
    """
    length, n_slots = len(chosen), groups.shape[1]
    total, least_weight = 0.0, np.inf
    for rank in range(length):
        total, least_weight = total + weights[rank], min(least_weight, weights[rank])
    # By main group: its pull, its attention, and what a unit more of that gains at most.
    n_main = 0
    for group in interests:
        n_main = max(n_main, group + 1)
    for position in range(len(worth)):
        for slot in range(n_slots):
            n_main = max(n_main, groups[kinds[position], slot] + 1)
    pulls, attention, slopes = np.zeros(n_main), np.zeros(n_main), np.zeros(n_main)
    for at in range(len(interests)):
        pulls[interests[at]] = kl_weight * history[at] if history[at] > KL_FLOOR else 0.0
    least_part, floor = least_weight / n_slots, KL_FLOOR * total
    entry_slope = (np.log(least_part / total) - LOG_FLOOR) / least_part
    used, pulled = np.zeros(len(worth), np.bool_), np.empty(length)
    promising = np.empty(len(worth), np.int32)

    def n_groups_of(position: int) -> int:
        count = 1
        while count < n_slots and groups[kinds[position], count] >= 0:
            count += 1
        return count

    def slope_of(position: int) -> float:
        count, slope = n_groups_of(position), 0.0
        for slot in range(count):
            slope += slopes[groups[kinds[position], slot]]
        return slope if count == 1 else slope / count

    def give(position: int, amount: float, measured: bool) -> float:
        """Give attention to a candidate's groups. If it is to be `measured`, returns what KL gains."""
        count, gain = n_groups_of(position), 0.0
        for slot in range(count):
            group = groups[kinds[position], slot]
            was = max(attention[group], floor)
            attention[group] += amount / count
            if measured and pulls[group] > 0:
                gain += pulls[group] * np.log(max(attention[group], floor) / was)
        return gain

    def transfer(old: int, new: int, amount: float) -> None:
        give(new, amount, False)
        give(old, -amount, False)

    def gain_of(old: int, new: int, amount: float) -> float:
        """What the list gains if attention moves from one candidate to another. It is not moved."""
        gain = amount * (worth[new] - worth[old])
        if n_slots > 1 or groups[kinds[old], 0] != groups[kinds[new], 0]:
            gain += give(new, amount, True) + give(old, -amount, True)
            transfer(new, old, amount)
        return gain

    def replace(rank: int, old: int, new: int) -> int:
        """Count one candidate in place of another. Returns the added faults."""
        gone = count_item(rules, tally, items[old], first + rank, -1)
        return gone + count_item(rules, tally, items[new], first + rank, 1)

    def set_slopes() -> float:
        """Renew the slopes, and the worth of each rank's item with them. Returns the least such worth."""
        for group in interests:
            slopes[group] = pulls[group] * (1 / attention[group] if attention[group] > floor else entry_slope)
        lowest = np.inf
        for rank in range(length):
            pulled[rank] = worth[chosen[rank]] + slope_of(chosen[rank])
            lowest = min(lowest, pulled[rank])
        return lowest

    for rank in range(length):
        count_item(rules, tally, items[chosen[rank]], first + rank, 1)
        give(chosen[rank], weights[rank], False)
        used[chosen[rank]] = True
    lowest = set_slopes()
    for _ in range(min(MAX_SWEEPS, SWEPT_RANKS // length + 1)):
        moved, n_promising = False, 0
        for position in range(len(worth)):
            if worth[position] + slope_of(position) > lowest and not used[position]:
                promising[n_promising] = position
                n_promising += 1
        for rank in range(length - 1, -1, -1):
            old, best, most = chosen[rank], -1, LEAST_GAIN
            for at in range(n_promising):
                new = promising[at]
                if used[new] or weights[rank] * (worth[new] + slope_of(new) - pulled[rank]) <= most:
                    continue
                faults = replace(rank, old, new)
                replace(rank, new, old)
                gain = gain_of(old, new, weights[rank]) if faults <= 0 else 0.0
                if gain > most:
                    best, most = new, gain
            if best >= 0:
                replace(rank, old, best)
                transfer(old, best, weights[rank])
                chosen[rank], used[old], used[best], moved = best, False, True, True
                lowest = set_slopes()

        for upper in range(length - 1):
            for lower in range(upper + 1, min(upper + 1 + EXCHANGE_REACH, length)):
                old, new, amount = chosen[upper], chosen[lower], weights[upper] - weights[lower]
                if (
                    amount * (pulled[lower] - pulled[upper]) <= LEAST_GAIN
                    or gain_of(old, new, amount) <= LEAST_GAIN
                ):
                    continue
                if replace(upper, old, new) + replace(lower, new, old) <= 0:
                    transfer(old, new, amount)
                    chosen[upper], chosen[lower], moved = new, old, True
                    lowest = set_slopes()
                else:
                    replace(upper, new, old)
                    replace(lower, old, new)
        if not moved:
            break
    for rank in range(length):
        count_item(rules, tally, items[chosen[rank]], first + rank, -1)
