"""The most valuable list that keeps the list rules, by branch and bound over its ranks.

Caps are never broken. Lists are compared by how few items their floors lack, then by length, then by value.
The first list tried is the greedy one: each rank takes the best candidate that the caps allow, unless the
floors need that rank. Three facts leave few others to try.

1. If a single rule has turned the greedy choice aside from some rank on, and no item is in two of its groups,
   then that choice is the best.
2. If no cap of an item has kept another item out, then no worse item need be tried at its rank, except for a
   floor that the first does not serve.
3. Between the ends of two windows, the items of the best list fall in worth.
"""

from typing import NamedTuple

import numpy as np

from recbole_fair.compiled import borrowing, kernel
from recbole_fair.reranking.methods.optimal.list_rules.tables import (
    HELD,
    UNLIMITED,
    WANTED,
    ListRules,
    count_item,
)

PERSISTENCE = 20  # times the steps, while the best list so far is short or misses a floor
ALL, HELPERS = 0, 1  # the two orders of the candidates: all of them, and those that count for some floor
NOBODY, NO_RULE, SEVERAL_RULES = -1, -1, -2

# What is kept for each rank of the list being built. The first two are where each order goes on.
NEXT_OF_ALL, NEXT_HELPER, START, CHOSEN, GREEDY, UNRIVALLED, KEPT_OUT, DIVERTED_BY, LACKING = range(9)


class _Search(NamedTuple):
    """One search under way. The first six fields are the arguments of `search_list`.

    Attributes:
        orders: the two orders of the candidates. Each is a heap, followed by its sorted part, the best last.
        sizes: each order's number of candidates.
        unsorted: how many of them are still in its heap.
        path: a row for each rank of the list being built, with the columns that are named above.
        values: for each rank, the value of the ranks above it.
        used: a mask of the candidates in the list.
    """

    worth: np.ndarray
    items: np.ndarray
    rules: ListRules
    tally: np.ndarray
    first: int
    weights: np.ndarray
    orders: np.ndarray
    sizes: np.ndarray
    unsorted: np.ndarray
    path: np.ndarray
    values: np.ndarray
    used: np.ndarray


@kernel
def search_list(
    worth: np.ndarray,
    items: np.ndarray,
    rules: ListRules,
    tally: np.ndarray,
    first: int,
    weights: np.ndarray,
    steps: int,
    best: np.ndarray,
) -> tuple[int, bool]:
    """Write the list's positions to `best`. Returns its length, and whether no better list exists.

    Args:
        worth: what each candidate is worth. One with -inf is never shown.
        items: each candidate's row of `rules.counters`.
        rules: the list rules.
        tally: holds the items of earlier pages, and is left as it was.
        first: the number of ranks on earlier pages.
        weights: the attention at each rank to fill. It must not rise with the rank.
        steps: how many alternatives to the greedy list may be looked at.
        best: receives the positions.
    """
    length, within, rule_of, floors = len(weights), rules.within, rules.rule, rules.floors
    orders, sizes, unsorted = _orders(worth, items, rules, tally, first)
    path, values = np.empty((length + 1, 9), np.int32), np.empty(length + 1)
    used = np.zeros(len(worth), np.bool_)
    search = _Search(worth, items, rules, tally, first, weights, orders, sizes, unsorted, path, values, used)

    best_lacking, best_length, best_value = UNLIMITED, 0, -np.inf
    rank, arrived, taken, values[0], path[0, START] = 0, True, 0, 0.0, 0
    while rank >= 0:
        choice, place = NOBODY, -1
        if arrived:
            # The floors: what they are sure to lack, and the first rank by which they need every rank.
            path[rank, DIVERTED_BY] = NO_RULE
            lacking = surely_lacking = needed = of_rule = 0
            tight = NOBODY
            for at in range(len(floors)):
                counter = floors[at]
                need = max(tally[WANTED, counter] - tally[HELD, counter], 0)
                free = max(min(within[counter] - first, length) - rank, 0)
                lacking += need
                of_rule = max(of_rule, need) if rules.overlapping[rule_of[counter]] else of_rule + need
                if at + 1 == len(floors) or rule_of[floors[at + 1]] != rule_of[counter]:
                    surely_lacking, of_rule = surely_lacking + max(of_rule - free, 0), 0
                needed += need if free else 0
                if tight == NOBODY and need and 0 < free <= needed:
                    tight = rank + free
            path[rank, LACKING] = surely_lacking
            path[rank, NEXT_OF_ALL], path[rank, NEXT_HELPER] = path[rank, START], 0
            path[rank, UNRIVALLED] = NOBODY

            hopeless = surely_lacking > best_lacking
            if rank < length and not hopeless:
                helper = 0 if tight != NOBODY else sizes[HELPERS]
                while choice == NOBODY and helper < sizes[HELPERS]:
                    candidate = _nth(search, HELPERS, helper)
                    if _helps(search, candidate, rank, tight, NOBODY) and _fits(search, candidate, rank):
                        choice = candidate
                    helper += 1
                while choice == NOBODY and path[rank, NEXT_OF_ALL] < sizes[ALL]:
                    candidate = _nth(search, ALL, path[rank, NEXT_OF_ALL])
                    if _fits(search, candidate, rank):
                        choice, place = candidate, path[rank, NEXT_OF_ALL]
                    path[rank, NEXT_OF_ALL] += 1
            if lacking and (tight != NOBODY or choice == NOBODY):
                for counter in floors:
                    if tally[HELD, counter] < tally[WANTED, counter]:
                        _blame(search, rank, rule_of[counter])
            path[rank, GREEDY] = choice
            ends_here = choice == NOBODY and not hopeless
            if ends_here and (-lacking, rank, values[rank]) > (-best_lacking, best_length, best_value):
                best_lacking, best_length, best_value = lacking, rank, values[rank]
                for above in range(rank):
                    best[above] = path[above, CHOSEN]
        else:
            tried = path[rank, CHOSEN]
            count_item(rules, tally, items[tried], first + rank, -1)
            used[tried] = False
            _blame(search, rank, path[rank + 1, DIVERTED_BY])
            unrivalled = path[rank, UNRIVALLED]
            if not path[rank, KEPT_OUT] and (unrivalled == NOBODY or worth[tried] > worth[unrivalled]):
                unrivalled = path[rank, UNRIVALLED] = tried

            allowed = steps if best_length == length and not best_lacking else steps * PERSISTENCE
            only_value_counts = best_length == length and path[rank, LACKING] >= best_lacking
            for order in (HELPERS, ALL):
                cursor = NEXT_HELPER if order == HELPERS else NEXT_OF_ALL
                while choice == NOBODY and path[rank, DIVERTED_BY] == SEVERAL_RULES and taken <= allowed:
                    candidate, place = (
                        _nth(search, order, path[rank, cursor]),
                        path[rank, cursor] if order == ALL else -1,
                    )
                    if candidate == NOBODY:
                        break
                    no_better = unrivalled != NOBODY and worth[candidate] <= worth[unrivalled]
                    if no_better and order == ALL:
                        break
                    if only_value_counts and _at_best(search, rank, candidate, place) <= best_value:
                        break
                    path[rank, cursor] += 1
                    taken += 1
                    is_helper = _helps(search, candidate, rank, length, unrivalled if no_better else NOBODY)
                    is_due = is_helper if order == HELPERS else not is_helper
                    if is_due and candidate != path[rank, GREEDY] and _fits(search, candidate, rank):
                        choice = candidate

        arrived = choice != NOBODY
        if not arrived:
            rank -= 1
            continue
        count_item(rules, tally, items[choice], first + rank, 1)
        used[choice], path[rank, CHOSEN], path[rank, KEPT_OUT] = True, choice, False
        values[rank + 1] = values[rank] + weights[rank] * worth[choice]
        path[rank + 1, START] = place + 1 if place >= 0 else path[rank, START]
        if _band_end(search, rank) == rank + 1:
            path[rank + 1, START] = 0
        rank += 1
    for counter in floors:
        tally[WANTED, counter] = 0
    return best_length, taken <= steps


@borrowing
def _nth(search: _Search, order: int, place: int) -> int:
    """The candidate at `place` of an order. They are sorted only as far as they are read."""
    orders, size, unsorted = search.orders, search.sizes[order], search.unsorted
    if place >= size:
        return NOBODY
    while size - unsorted[order] <= place:
        unsorted[order] -= 1
        last = unsorted[order]
        orders[order, 0], orders[order, last] = orders[order, last], orders[order, 0]
        _sift(orders, order, 0, last, search.worth)
    return orders[order, size - 1 - place]


@borrowing
def _blame(search: _Search, rank: int, rule: int) -> None:
    """Note that `rule` has turned the choice aside at `rank` or below."""
    path = search.path
    if rule != NO_RULE and rule != path[rank, DIVERTED_BY]:
        alone = rule >= 0 and path[rank, DIVERTED_BY] == NO_RULE and not search.rules.overlapping[rule]
        path[rank, DIVERTED_BY] = rule if alone else SEVERAL_RULES


@borrowing
def _adds_to(search: _Search, candidate: int, counter: int) -> bool:
    counters, found = search.rules.counters, False
    for column in range(counters.shape[1]):
        found |= counters[search.items[candidate], column] == counter
    return found


@borrowing
def _fits(search: _Search, candidate: int, rank: int) -> bool:
    """Whether the caps allow the candidate at `rank`. If not, the items that keep it out are noted."""
    rules, path = search.rules, search.path
    if search.used[candidate]:
        return False
    for column in range(rules.counters.shape[1]):
        counter = rules.counters[search.items[candidate], column]
        counts_here = counter >= 0 and search.first + rank < rules.within[counter]
        if counts_here and search.tally[HELD, counter] >= rules.most[counter]:
            _blame(search, rank, rules.rule[counter])
            for above in range(rank):
                path[above, KEPT_OUT] |= _adds_to(search, path[above, CHOSEN], counter)
            return False
    return True


@borrowing
def _helps(search: _Search, candidate: int, rank: int, by_rank: int, other: int) -> bool:
    """Whether it counts at `rank` for a lacking floor that is due `by_rank`, and `other` does not."""
    rules, tally = search.rules, search.tally
    for column in range(rules.counters.shape[1]):
        counter = rules.counters[search.items[candidate], column]
        if counter >= 0 and tally[HELD, counter] < tally[WANTED, counter]:
            due = min(rules.within[counter] - search.first, len(search.weights))
            if rank < due <= by_rank and (other == NOBODY or not _adds_to(search, other, counter)):
                return True
    return False


@borrowing
def _band_end(search: _Search, rank: int) -> int:
    """The first rank after `rank` that lies outside a window which holds `rank`."""
    for window in search.rules.windows:
        if rank < window - search.first:
            return min(window - search.first, len(search.weights))
    return len(search.weights)


@borrowing
def _at_best(search: _Search, rank: int, candidate: int, place: int) -> float:
    """No list with the candidate at `rank` is worth more. `place` is its place among ALL, if known."""
    worth, weights = search.worth, search.weights
    value, end, top = search.values[rank] + weights[rank] * worth[candidate], _band_end(search, rank), 0
    for later in range(rank + 1, len(weights)):
        follower = candidate
        if later >= end:
            follower = _nth(search, ALL, top)
            while follower != NOBODY and (search.used[follower] or follower == candidate):
                top += 1
                follower = _nth(search, ALL, top)
            top += 1
        elif place >= 0:
            follower = _nth(search, ALL, place + later - rank)
        value += -np.inf if follower == NOBODY else weights[later] * worth[follower]
    return value


@kernel
def _orders(
    worth: np.ndarray, items: np.ndarray, rules: ListRules, tally: np.ndarray, first: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The two orders as heaps, with their sizes twice. It also sets what each floor can have at most."""
    orders, sizes = np.empty((2, len(worth)), np.int32), np.zeros(2, np.int64)
    n_all = 0
    for position in range(len(worth)):
        orders[ALL, n_all] = position
        n_all += worth[position] > -np.inf
    sizes[ALL] = n_all
    for at in range(n_all if len(rules.floors) else 0):
        position, is_helper = orders[ALL, at], False
        for column in range(rules.counters.shape[1]):
            counter = rules.counters[items[position], column]
            if counter >= 0 and rules.least[counter] > 0 and first < rules.within[counter]:
                tally[WANTED, counter] += 1
                is_helper = True
        if is_helper:
            orders[HELPERS, sizes[HELPERS]] = position
            sizes[HELPERS] += 1
    for counter in rules.floors:
        tally[WANTED, counter] = min(tally[WANTED, counter] + tally[HELD, counter], rules.least[counter])
    for order in range(2):
        for parent in range(sizes[order] // 2 - 1, -1, -1):
            _sift(orders, order, parent, sizes[order], worth)
    return orders, sizes, sizes.copy()


@borrowing
def _sift(heaps: np.ndarray, row: int, start: int, size: int, worth: np.ndarray) -> None:
    """Move an entry down its heap. The top is the candidate of most worth, ties to the lower position."""
    moved, parent = heaps[row, start], start
    while 2 * parent + 1 < size:
        child = 2 * parent + 1
        ahead = heaps[row, child]
        if child + 1 < size:
            rival = heaps[row, child + 1]
            if worth[rival] > worth[ahead] or (worth[rival] == worth[ahead] and rival < ahead):
                child, ahead = child + 1, rival
        if worth[moved] > worth[ahead] or (worth[moved] == worth[ahead] and moved < ahead):
            break
        heaps[row, parent], parent = ahead, child
    heaps[row, parent] = moved
