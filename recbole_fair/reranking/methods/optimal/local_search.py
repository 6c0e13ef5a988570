"""A good pattern for any groups and any K: a greedy start, then moves for as long as one gains.

The objective is Σ share·value + Σ pull·log q, the second sum being the part of `exposure.sparse_kl`
that a list changes. Without pull it is linear, and the start is exact. The logarithm is concave, so its
slope and a part of its bend overrate every move: most moves are rejected without taking a logarithm.
"""

from typing import Any

import numpy as np

from recbole_fair.compiled import kernel
from recbole_fair.core.exposure import KL_FLOOR, LOG_FLOOR

MAX_SWEEPS = 6
SWEPT_RANKS = 600  # over all sweeps. The longer a list, the nearer to the best it starts.
EXCHANGE_REACH = 10  # ranks
LEAST_GAIN, LONG_LEAST_GAIN = 1e-10, 1e-5  # in nats. A long list has many moves that gain next to nothing.
LONG = 20  # ranks


@kernel
def search_pattern(
    values: np.ndarray,
    positions: np.ndarray,
    counts: np.ndarray,
    members: np.ndarray,
    parts: np.ndarray,
    pulls: np.ndarray,
    shares: np.ndarray,
    pattern: np.ndarray,
) -> None:
    """Write a queue for each rank to `pattern`.

    The first five arguments are what `fill_shortlists` returns. `pulls` has a number for each group that
    matters to the user, and `shares` has each rank's part of the attention, largest first.
    """
    length, n_queues, n_slots = len(shares), len(counts), members.shape[1]
    least_share = shares[length - 1] / n_slots
    entry_slope = (np.log(least_share) - LOG_FLOOR) / least_share  # of showing a group at all
    exposure, held = np.empty(len(pulls)), np.empty(length)  # each group's share, and each rank's value
    slope, bend = np.empty(n_queues), np.empty(n_queues)  # of Σ pull·log q, as a queue gains exposure
    if_added, if_removed = np.empty(n_queues), np.empty(n_queues)  # the later ranks' change in value
    # How many ranks each queue has in all, and above the rank at hand.
    used, before = np.empty(n_queues, np.uint32), np.empty(n_queues, np.uint32)
    n_missing, least_gain = 0, 0.0
    for group in range(len(pulls)):
        exposure[group] = 0.0
        n_missing += pulls[group] > 0 and (n_slots > 1 or counts[1 + group] > 0)
        least_gain += (LONG_LEAST_GAIN if length > LONG else LEAST_GAIN) * pulls[group]
    for queue in range(n_queues):
        used[queue], slope[queue], bend[queue] = 0, 0.0, 0.0
    n_pulled_slots = n_slots if least_gain > 0 else 0

    # Apportion the ranks, judging each group by its share of the ranks filled so far. Showing a group at
    # all is worth far more, which counts once the ranks left are as few as the groups missing.
    filled = 0.0
    for rank in range(length):
        share, urgent = shares[rank], n_missing >= length - rank
        filled += share
        choice, highest = 0, -np.inf
        for queue in range(n_queues):
            worth = values[queue, used[queue]]
            for slot in range(n_pulled_slots):
                group = members[queue, slot]
                if group < 0:
                    break
                if urgent and exposure[group] == 0:
                    worth += pulls[group] * entry_slope * least_share / share
                else:
                    worth += (
                        parts[queue] * pulls[group] * filled / (exposure[group] + parts[queue] * share / 2)
                    )
            tied = (
                worth == highest > -np.inf and positions[queue, used[queue]] < positions[choice, used[choice]]
            )
            if worth > highest or tied:
                choice, highest = queue, worth
        pattern[rank] = choice
        used[choice] += 1
        for slot in range(n_slots):
            group = members[choice, slot]
            if group >= 0:
                n_missing -= pulls[group] > 0 and exposure[group] == 0
                exposure[group] += parts[choice] * share
    if least_gain == 0:
        return

    def at_best(source: Any, sink: Any, share: float) -> float:
        """No less than what KL gains if `share` moves from one queue to another."""
        return share * (slope[sink] - slope[source] - share * (bend[source] + bend[sink]))

    def try_transfer(source: Any, sink: Any, share: float, needed: float) -> float:
        """What KL gains if `share` moves from one queue to another. Above `needed`, it is moved."""
        return _transfer(
            exposure, slope, bend, members, parts, pulls, shares[0], entry_slope, source, sink, share, needed
        )

    try_transfer(np.uint32(0), np.uint32(0), 0.0, -1.0)  # sets the slopes
    for _ in range(min(MAX_SWEEPS, SWEPT_RANKS // length + 1)):
        moved = False
        # Give a rank to the best other queue. The later items of both then shift along their queues, which
        # `if_added` and `if_removed` account for.
        for queue in range(n_queues):
            before[queue], if_added[queue], if_removed[queue] = used[queue], 0.0, 0.0
        for rank in range(length - 1, -1, -1):
            old, share = np.uint32(pattern[rank]), shares[rank]
            before[old] -= 1
            leaving, new, highest = if_removed[old] - share * values[old, before[old]], old, least_gain
            for queue in range(n_queues):
                gain = leaving + if_added[queue] + share * values[queue, before[queue]]
                if (
                    gain + at_best(old, queue, share) > highest
                    and queue != old
                    and used[queue] < counts[queue]
                ):
                    gain += try_transfer(old, np.uint32(queue), share, np.inf)
                    if gain > highest:
                        new, highest = np.uint32(queue), gain
            if new != old:
                try_transfer(old, new, share, -np.inf)
                pattern[rank], moved = new, True
                used[old] -= 1
                used[new] += 1
                if_added[old] = if_removed[old] = if_added[new] = if_removed[new] = 0.0
            next_old, next_new = np.int64(before[old]), np.int64(before[new])
            for later in range(rank, rank + 1 if new == old else length):
                own = np.uint32(pattern[later])
                if own == old:
                    at, next_old = next_old, next_old + 1
                elif own == new:
                    at, next_new = next_new, next_new + 1
                else:
                    continue
                if_added[own] += shares[later] * (values[own, at + 1] - values[own, at])
                if_removed[own] += shares[later] * (values[own, at - 1 if at else at] - values[own, at])

        # Exchange the items at two ranks.
        for rank in range(length):
            held[rank] = values[pattern[rank], before[pattern[rank]]]
            before[pattern[rank]] += 1
        for upper in range(length - 1):
            for lower in range(upper + 1, min(upper + 1 + EXCHANGE_REACH, length)):
                old, new = np.uint32(pattern[upper]), np.uint32(pattern[np.uint32(lower)])
                share = shares[upper] - shares[np.uint32(lower)]
                needed = least_gain - share * (held[np.uint32(lower)] - held[upper])
                possible = at_best(old, new, share) > needed and old != new
                if possible and try_transfer(old, new, share, needed) > needed:
                    pattern[upper], pattern[lower], moved = new, old, True
                    held[upper], held[lower] = held[lower], held[upper]
        if not moved:
            break


@kernel
def _transfer(
    exposure: np.ndarray,
    slope: np.ndarray,
    bend: np.ndarray,
    members: np.ndarray,
    parts: np.ndarray,
    pulls: np.ndarray,
    largest_share: float,
    entry_slope: float,
    source: int,
    sink: int,
    share: float,
    needed: float,
) -> float:
    """The gain of moving exposure from one queue's groups to another's. Above `needed`, it is moved."""
    n_slots, gain = members.shape[1], 0.0
    for step in range(4):  # give, take, and if need be undo both
        queue, change = sink if step % 2 == 0 else source, share if step % 3 == 0 else -share
        if step == 2 and gain > needed:
            break
        for slot in range(n_slots):
            group = members[queue, slot]
            if group >= 0:
                was = max(exposure[group], KL_FLOOR)
                exposure[group] += parts[queue] * change
                if step < 2 and pulls[group] > 0:
                    gain += pulls[group] * np.log(max(exposure[group], KL_FLOOR) / was)
    if gain <= needed:
        return gain
    for own in range(len(slope)):
        slope[own] = 0.0
        for slot in range(n_slots):
            group = members[own, slot]
            if group >= 0:
                shown = exposure[group] > KL_FLOOR
                slope[own] += parts[own] * pulls[group] * (1 / exposure[group] if shown else entry_slope)
                # log(1 + x) ≤ x − x² / (2 + 2·largest x)
                bends = shown and n_slots == 1
                bend[own] = slope[own] / (2 * (exposure[group] + largest_share)) if bends else 0.0
    return gain
