"""From the best list without list rules to the best one with them. The fit and serving share this."""

import numpy as np

from recbole_fair.compiled import borrowing, kernel
from recbole_fair.reranking.methods.optimal.list_rules.polish import polish_list
from recbole_fair.reranking.methods.optimal.list_rules.search import search_list
from recbole_fair.reranking.methods.optimal.list_rules.tables import (
    HELD,
    ListRules,
    count_item,
    lacking_at_first,
    new_tally,
)

STEPS = 150  # of the search, for one list


@kernel
def keep_list_rules(
    free: np.ndarray,
    worth: np.ndarray,
    items: np.ndarray,
    shown: np.ndarray,
    rules: ListRules,
    groups: np.ndarray,
    history: np.ndarray,
    kl_weight: float,
    weights: np.ndarray,
) -> np.ndarray:
    """The positions of one request's best list under `rules`. It is short if the caps allow no full one.

    A floor is due by the end of its window, or by the end of this page if that comes first.

    Args:
        free: the positions that `best_list` gave for the same arguments. They are overwritten.
        worth: each candidate's value plus its prices. One with -inf is never shown.
        items: each candidate's row of `rules.counters`.
        shown: the same for the items of earlier pages, in the order of their ranks.
        rules: the list rules.
        groups: candidates × slots, the main groups of each, padded with -1.
        history: the user's share for each main group.
        kl_weight: what a nat of KL costs.
        weights: the attention at each rank of this page.
    """
    tally = new_tally(rules)
    for rank in range(len(shown)):
        count_item(rules, tally, shown[rank], rank, 1)
    if keeps(free, items, rules, tally, len(shown)):
        return free
    kinds, n_interests = np.empty(len(worth), np.int32), 0
    interests, shares = np.empty(len(history), np.int32), np.empty(len(history))
    for position in range(len(worth)):
        kinds[position] = position
    for group in range(len(history)):
        if history[group] > 0:
            interests[n_interests], shares[n_interests] = group, history[group]
            n_interests += 1
    request = worth, kinds, groups, interests[:n_interests], shares[:n_interests], kl_weight, weights
    length, _ = mend(*request, items, rules, tally, len(shown), STEPS, free)
    return free[:length]


@kernel
def broken_counters(page: np.ndarray, shown: np.ndarray, rules: ListRules) -> np.ndarray:
    """The counters whose cap or floor a list breaks, each once.

    `page` holds this page's items and `shown` those of earlier pages, as rows of `rules.counters`. A cap is
    broken on the page that goes over it, and a floor on each page that ends without it while it is due.
    """
    tally, first = new_tally(rules), len(shown)
    broken, n_broken = np.empty(len(page) * rules.counters.shape[1] + len(rules.floors), np.int32), 0
    for rank in range(first):
        count_item(rules, tally, shown[rank], rank, 1)
    for rank in range(first, first + len(page)):
        count_item(rules, tally, page[rank - first], rank, 1)
        for counter in rules.counters[page[rank - first]]:
            if (
                counter >= 0
                and rank < rules.within[counter]
                and tally[HELD, counter] == rules.most[counter] + 1
            ):
                broken[n_broken] = counter
                n_broken += 1
    for counter in rules.floors:
        if len(page) and first < rules.within[counter] and tally[HELD, counter] < rules.least[counter]:
            broken[n_broken] = counter
            n_broken += 1
    return broken[:n_broken]


@borrowing
def keeps(chosen: np.ndarray, items: np.ndarray, rules: ListRules, tally: np.ndarray, first: int) -> bool:
    """Whether the candidates `chosen`, after the `first` ranks that `tally` holds, keep every rule."""
    over = False
    for rank in range(len(chosen)):
        over |= count_item(rules, tally, items[chosen[rank]], first + rank, 1) > 0
    for at in range(len(rules.floors)):
        counter = rules.floors[at]
        over |= first < rules.within[counter] and tally[HELD, counter] < rules.least[counter]
    for rank in range(len(chosen)):
        count_item(rules, tally, items[chosen[rank]], first + rank, -1)
    return not over


@kernel
def count_faults(lists: np.ndarray, rules: ListRules) -> np.ndarray:
    """The faults of each of `lists`, which is lists × K of items, with -1 for an empty rank."""
    faults, tally, lacking = np.empty(len(lists), np.int64), new_tally(rules), lacking_at_first(rules)
    for row in range(len(lists)):
        faults[row] = lacking
        for rank in range(lists.shape[1]):
            faults[row] += count_item(rules, tally, lists[row, rank], rank, 1)
        for rank in range(lists.shape[1]):
            count_item(rules, tally, lists[row, rank], rank, -1)
    return faults


@kernel
def mend(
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
    steps: int,
    chosen: np.ndarray,
) -> tuple[int, bool]:
    """Overwrite `chosen`, the best list without the rules, with the best that keeps them.

    Returns its length, and whether it is sure to be the best. The first seven arguments are those of
    `lists.choose`, and the others those of `search_list`.
    """
    length, is_pulled, falls = len(chosen), kl_weight > 0 and len(interests) > 0, True
    falling = np.empty(length)
    for rank in range(length):
        hole = rank
        while hole > 0 and falling[hole - 1] < weights[rank]:
            falling[hole], hole, falls = falling[hole - 1], hole - 1, False
        falling[hole] = weights[rank]

    ranked = worth
    if is_pulled:
        # The free list has the right mix of groups, so its items are raised until they come first, in order.
        ranked, top = worth.copy(), -np.inf
        for position in chosen:
            ranked[position] = -np.inf
        for value in ranked:
            top = max(top, value)
        for position in chosen[::-1]:
            top = ranked[position] = max(worth[position], np.nextafter(top, np.inf))
    length, is_best = search_list(ranked, items, rules, tally, first, falling, steps, chosen)
    is_best = is_best and falls and not is_pulled
    if length and not is_best:
        request = worth, kinds, groups, interests, history, kl_weight, weights
        polish_list(*request, items, rules, tally, first, chosen[:length])
    return length, is_best
