"""Moves that improve a list and keep the list rules: replacing one item, and exchanging two ranks.

The objective is Σ weight·worth + Σ pull·log q, as in `local_search`. The logarithm is concave, so its slope
overrates every move, and most moves are rejected without taking one.
"""

from typing import NamedTuple

import numpy as np

from recbole_fair.compiled import borrowing, kernel
from recbole_fair.core.exposure import KL_FLOOR, LOG_FLOOR
from recbole_fair.reranking.methods.optimal.list_rules.tables import ListRules, count_item

MAX_SWEEPS = 8
SWEPT_RANKS = 600  # over all sweeps
EXCHANGE_REACH = 20  # ranks
LEAST_GAIN = 1e-12


class _Mix(NamedTuple):
    """One list's attention by main group, and all else that its KL depends on.

    Attributes:
        worth: what each candidate is worth.
        kinds: each candidate's row of `groups`.
        groups: kinds × slots, main groups padded with -1.
        interests: the groups in the user's history.
        pulls: for each group, the factor of the logarithm of its attention.
        attention: what the list gives each group.
        slopes: for each group, the most that a unit more of attention gains.
        floor: the attention below which a group counts as not shown.
        entry_slope: the slope of showing a group at all, for a pull of 1.
    """

    worth: np.ndarray
    kinds: np.ndarray
    groups: np.ndarray
    interests: np.ndarray
    pulls: np.ndarray
    attention: np.ndarray
    slopes: np.ndarray
    floor: float
    entry_slope: float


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

    mix = _Mix(worth, kinds, groups, interests, pulls, attention, slopes, floor, entry_slope)

    for rank in range(length):
        count_item(rules, tally, items[chosen[rank]], first + rank, 1)
        _give(mix, chosen[rank], weights[rank])
        used[chosen[rank]] = True
    lowest = _renew_slopes(mix, chosen, pulled)
    for _ in range(min(MAX_SWEEPS, SWEPT_RANKS // length + 1)):
        moved, n_promising = False, 0
        for position in range(len(worth)):
            if worth[position] + _slope_of(mix, position) > lowest and not used[position]:
                promising[n_promising] = position
                n_promising += 1
        for rank in range(length - 1, -1, -1):
            old, best, most = chosen[rank], -1, LEAST_GAIN
            for at in range(n_promising):
                new = promising[at]
                if used[new] or weights[rank] * (worth[new] + _slope_of(mix, new) - pulled[rank]) <= most:
                    continue
                faults = _recount(rules, tally, first + rank, items[old], items[new])
                _recount(rules, tally, first + rank, items[new], items[old])
                gain = _gain_of(mix, old, new, weights[rank]) if faults <= 0 else 0.0
                if gain > most:
                    best, most = new, gain
            if best >= 0:
                _recount(rules, tally, first + rank, items[old], items[best])
                _transfer(mix, old, best, weights[rank])
                chosen[rank], used[old], used[best], moved = best, False, True, True
                lowest = _renew_slopes(mix, chosen, pulled)

        for upper in range(length - 1):
            for lower in range(upper + 1, min(upper + 1 + EXCHANGE_REACH, length)):
                old, new, amount = chosen[upper], chosen[lower], weights[upper] - weights[lower]
                if (
                    amount * (pulled[lower] - pulled[upper]) <= LEAST_GAIN
                    or _gain_of(mix, old, new, amount) <= LEAST_GAIN
                ):
                    continue
                faults = _recount(rules, tally, first + upper, items[old], items[new])
                faults += _recount(rules, tally, first + lower, items[new], items[old])
                if faults <= 0:
                    _transfer(mix, old, new, amount)
                    chosen[upper], chosen[lower], moved = new, old, True
                    lowest = _renew_slopes(mix, chosen, pulled)
                else:
                    _recount(rules, tally, first + upper, items[new], items[old])
                    _recount(rules, tally, first + lower, items[old], items[new])
        if not moved:
            break
    for rank in range(length):
        count_item(rules, tally, items[chosen[rank]], first + rank, -1)


@borrowing
def _n_groups_of(mix: _Mix, position: int) -> int:
    count = 1
    while count < mix.groups.shape[1] and mix.groups[mix.kinds[position], count] >= 0:
        count += 1
    return count


@borrowing
def _slope_of(mix: _Mix, position: int) -> float:
    """The most that KL gains for each unit of attention that the candidate at `position` is given."""
    count, slope = _n_groups_of(mix, position), 0.0
    for slot in range(count):
        slope += mix.slopes[mix.groups[mix.kinds[position], slot]]
    return slope if count == 1 else slope / count


@borrowing
def _give(mix: _Mix, position: int, amount: float, measured: bool = False) -> float:
    """Give attention to a candidate's groups. If it is to be `measured`, returns what KL gains."""
    count, gain = _n_groups_of(mix, position), 0.0
    for slot in range(count):
        group = mix.groups[mix.kinds[position], slot]
        was = max(mix.attention[group], mix.floor)
        mix.attention[group] += amount / count
        if measured and mix.pulls[group] > 0:
            gain += mix.pulls[group] * np.log(max(mix.attention[group], mix.floor) / was)
    return gain


@borrowing
def _transfer(mix: _Mix, old: int, new: int, amount: float) -> None:
    """Move attention from one candidate to another."""
    _give(mix, new, amount)
    _give(mix, old, -amount)


@borrowing
def _gain_of(mix: _Mix, old: int, new: int, amount: float) -> float:
    """What the list gains if attention moves from one candidate to another. It is not moved."""
    gain = amount * (mix.worth[new] - mix.worth[old])
    if mix.groups.shape[1] > 1 or mix.groups[mix.kinds[old], 0] != mix.groups[mix.kinds[new], 0]:
        gain += _give(mix, new, amount, True) + _give(mix, old, -amount, True)
        _transfer(mix, new, old, amount)
    return gain


@borrowing
def _renew_slopes(mix: _Mix, chosen: np.ndarray, pulled: np.ndarray) -> float:
    """Renew the slopes, and write to `pulled` each `chosen` item's worth with them. Returns the least."""
    for group in mix.interests:
        is_shown = mix.attention[group] > mix.floor
        mix.slopes[group] = mix.pulls[group] * (1 / mix.attention[group] if is_shown else mix.entry_slope)
    lowest = np.inf
    for rank in range(len(chosen)):
        pulled[rank] = mix.worth[chosen[rank]] + _slope_of(mix, chosen[rank])
        lowest = min(lowest, pulled[rank])
    return lowest


@borrowing
def _recount(rules: ListRules, tally: np.ndarray, rank: int, old: int, new: int) -> int:
    """Count the item `new` at `rank` in place of `old`. Returns the added faults."""
    gone = count_item(rules, tally, old, rank, -1)
    return gone + count_item(rules, tally, new, rank, 1)
