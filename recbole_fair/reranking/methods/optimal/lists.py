"""One user's best list at given prices: the highest Σ r_k·worth − kl_weight·KL.

Candidates that count alike in the user's KL form a shortlist, best first. A list is then a pattern that gives
each rank a shortlist, which `two_groups` finds by trying all, and `local_search` by improving a good one.
"""

import numpy as np

from recbole_fair.compiled import inlined, kernel
from recbole_fair.core.exposure import KL_FLOOR
from recbole_fair.reranking.methods.optimal.local_search import search_pattern
from recbole_fair.reranking.methods.optimal.shortlists import by_weight, fill_shortlists, insert
from recbole_fair.reranking.methods.optimal.two_groups import choose_exactly, pattern_logs

__all__ = ["best_list", "pattern_logs"]

SHORT = 16  # ranks. Without a KL weight, so short a list is simply sorted.
FEW_GROUPS = 8  # for a longer one, so few get a shortlist each, as merging costs less than sorting


@kernel
def best_list(
    worth: np.ndarray,
    groups: np.ndarray,
    history: np.ndarray,
    kl_weight: float,
    weights: np.ndarray,
    logs: np.ndarray | None,
) -> np.ndarray:
    """The positions in `worth` of one request's list, in the order of the ranks.

    Args:
        worth: each candidate's value plus its prices. One with -inf is never shown.
        groups: candidates × slots, the main groups of each, padded with -1.
        history: the user's share for each main group.
        kl_weight: what a nat of KL costs.
        weights: the attention at each of the K ranks.
        logs: `pattern_logs` of the weights, for two groups; or None for the local search. Without a
            `kl_weight`, that gives ties to the lower position.
    """
    kinds, out = np.empty(len(worth), np.int32), np.empty(len(weights), np.int32)
    interests, shares = np.empty(len(history), np.int32), np.empty(len(history))
    places, n_shown, n_interests = np.empty(len(history), np.int32), 0, 0
    for position in range(len(worth)):
        kinds[position] = position
        n_shown += worth[position] > -np.inf
    for group in range(len(history)):
        places[group] = -1
        if history[group] > 0:
            interests[n_interests], shares[n_interests] = group, history[group]
            n_interests += 1
    length = min(n_shown, len(weights))
    if length:
        own = interests[:n_interests], shares[:n_interests]
        if logs is None:
            choose(worth, kinds, groups, own[0], own[1], kl_weight, weights[:length], places, out)
        else:
            choose_exactly(worth, kinds, groups, own[0], own[1], kl_weight, weights[:length], logs, out)
    return out[:length]


@kernel
def choose(
    worth: np.ndarray,
    kinds: np.ndarray,
    groups: np.ndarray,
    interests: np.ndarray,
    history: np.ndarray,
    kl_weight: float,
    weights: np.ndarray,
    places: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write to `out` a position for each of `weights`. There must be enough candidates.

    A candidate's groups are `groups[kinds[position]]`. The user's `history` has a share for each group in
    `interests`. `places` is scratch space: -1 for each group, before and after.
    """
    length, few = len(weights), len(places) <= FEW_GROUPS
    ranks = np.empty(length, np.int32)
    total = by_weight(weights, ranks)
    n_interests = len(interests) if kl_weight > 0 else 0
    if n_interests == 0 and length <= SHORT:
        _place_the_best(worth, ranks, out)
        return
    # A group's pull is the factor of the logarithm of its share in the list's worth.
    n_pulls = len(places) if few else n_interests
    shares, pulls = np.empty(length), np.empty(n_pulls)
    for rank in range(length):
        shares[rank] = weights[ranks[rank]] / total
    if few:
        for group in range(len(places)):
            places[group], pulls[group] = group, 0.0
    for at in range(n_interests):
        place = places[interests[at]] = interests[at] if few else at
        pulls[place] = kl_weight * history[at] / total if history[at] > KL_FLOOR else 0.0

    values, positions, counts, members, parts = fill_shortlists(worth, kinds, groups, places, n_pulls, length)
    pattern = np.empty(length, np.int32)
    search_pattern(values, positions, counts, members, parts, pulls, shares, pattern)
    for rank in range(length):  # from here on, `counts` holds how many of each shortlist are placed
        counts[pattern[rank]] = 0
    for rank in range(length):
        out[ranks[rank]] = positions[pattern[rank], counts[pattern[rank]]]
        counts[pattern[rank]] += 1
    for at in range(n_pulls):
        places[at if few else interests[at]] = -1


@inlined
def _place_the_best(worth: np.ndarray, ranks: np.ndarray, out: np.ndarray) -> None:
    """Write to `out` the positions of the highest `worth`, the best at the first of `ranks`, and so on."""
    length = len(ranks)
    values, positions = np.empty((1, length)), np.empty((1, length), np.int32)
    for position in range(len(worth)):
        if position < length or worth[position] > values[0, length - 1]:
            insert(values, positions, 0, min(position, length - 1), worth[position], position)
    for rank in range(length):
        out[ranks[rank]] = positions[0, rank]
