"""Compiled loops that read one history through the links, and weigh what it says of each candidate.

A candidate's evidence is its traits and, for each table and each way of weighing the history's items by
their age, the sum or the strongest of the links that lead to it. No candidate's result depends on another,
and every sum runs in a fixed order. So a served request gets the very numbers that a whole run got.

In every function, `by_age` is ages × `N_WEIGHINGS`: the weight of a history's latest item, of the one before
it, and so on. Older items are not read. `histories` holds the three arrays of a `Histories`.
"""

from typing import NamedTuple

import numpy as np

from recbole_fair.compiled import inlined, kernel
from recbole_fair.sharing.links import TABLES, TRAITS, VOTE_UNIT, Links

N_TABLES, N_TRAITS, N_WEIGHINGS = len(TABLES), len(TRAITS), 3
N_OF_CANDIDATE = N_TRAITS + N_WEIGHINGS * N_TABLES  # `_add_network` needs a multiple of 4
N_OF_USER = 1 + N_WEIGHINGS * N_TRAITS  # the history's length, and its items' mean traits
STRONGEST = N_WEIGHINGS - 1  # this weighing takes the strongest link, where the others take the sum
VOTES = N_TRAITS  # the row of evidence that holds the table `vote` under the first weighing
BY_POPULARITY = 0.25  # the share of the first guess that follows popularity. The rest follows the votes.
TILE = 256  # so many candidates' evidence stays in the fastest cache
NOT_WANTED, NOT_REACHED = -2, -1


class Network(NamedTuple):
    """One layer of rectified units, which gives the logarithm of the true chance over the first guess.

    Attributes:
        by_candidate: (`N_OF_CANDIDATE`, units) the weights of a candidate's evidence.
        by_user: (`N_OF_USER`, units) the weights of what is known of the history as a whole.
        biases: (units,)
        by_unit: (units,) each unit's weight in the result.
        offset: (1,) added to the result.
    """

    by_candidate: np.ndarray
    by_user: np.ndarray
    biases: np.ndarray
    by_unit: np.ndarray
    offset: np.ndarray


@kernel
def gather_evidence(
    links: Links, by_age: np.ndarray, histories: tuple, candidates: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """What the network learns from, for `candidates`, which are lists × width.

    Returns:
        The network's inputs, as lists × width × (`N_OF_CANDIDATE` + `N_OF_USER`). Then, both as lists ×
        width, the first guess at each candidate's chance, and whether the history already holds it.
    """
    items, starts, ends = histories
    inputs = np.zeros((*candidates.shape, N_OF_CANDIDATE + N_OF_USER), np.float32)
    guesses, seen = np.empty(candidates.shape, np.float32), np.zeros(candidates.shape, np.bool_)
    columns, reached, evidence, of_user, linked = _workspace(len(links.shares), candidates.shape[1])
    for row in range(len(starts)):
        history = items[starts[row] : ends[row]]
        _mark(columns, candidates[row], NOT_REACHED)
        _read_history(links, by_age, history, columns, reached, evidence, of_user, linked)
        for place, item in enumerate(candidates[row]):
            column, own = columns[item], inputs[row, place]
            guesses[row, place] = linked[column] if column >= 0 else BY_POPULARITY * links.shares[item]
            for trait in range(N_TRAITS):
                own[trait] = links.traits[item, trait]
            if column >= 0:
                for feature in range(N_TRAITS, N_OF_CANDIDATE):
                    own[feature] = evidence[feature, column]
            for feature in range(N_OF_USER):
                own[N_OF_CANDIDATE + feature] = of_user[feature]
            for past in history:
                seen[row, place] |= past == item
        _mark(columns, candidates[row], NOT_WANTED)
    return inputs, guesses, seen


@kernel
def fill_log_chances(
    links: Links,
    by_age: np.ndarray,
    network: Network,
    unlinked: np.ndarray,
    repeat_share: float,
    histories: tuple,
    candidates: np.ndarray | None,
    out: np.ndarray,
    seen: np.ndarray,
) -> None:
    """Fill `out`, which is lists × width, with the logarithm of each candidate's chance.

    `candidates` is shaped like `out`, or None if each column is its item. Most items are reached by no link
    of a given history. Such an item gets its value in `unlinked`, plus a level that the history sets. The
    history's own items divide `repeat_share` among them by their age, and are marked in `seen`.
    """
    items, starts, ends = histories
    width = out.shape[1]
    columns, reached, evidence, of_user, linked = _workspace(len(links.shares), width)
    repeats = np.zeros(len(links.shares), np.float32)
    if candidates is None:
        columns[:width] = NOT_REACHED
    for row in range(len(starts)):
        history = items[starts[row] : ends[row]]
        if candidates is not None:
            _mark(columns, candidates[row], NOT_REACHED)
        n_reached = _read_history(links, by_age, history, columns, reached, evidence, of_user, linked)
        for column in range(n_reached):
            linked[column] = np.log(linked[column])
        # One more column, for a typical item that no link reaches, gives the level.
        evidence[:, n_reached], linked[n_reached] = 0, 0
        _add_network(network, of_user, evidence, n_reached + 1, linked)
        level = linked[n_reached]
        _add_repeats(repeats, history, repeat_share)

        if candidates is None:
            for item in range(width):
                out[row, item] = unlinked[item] + level
            for column in range(n_reached):
                out[row, reached[column]], columns[reached[column]] = linked[column], NOT_REACHED
            for item in history:
                out[row, item], seen[row, item] = np.log(repeats[item]), True
        else:
            for place, item in enumerate(candidates[row]):
                if repeats[item] > 0:
                    out[row, place], seen[row, place] = np.log(repeats[item]), True
                elif columns[item] >= 0:
                    out[row, place] = linked[columns[item]]
                else:
                    out[row, place] = unlinked[item] + level
            _mark(columns, candidates[row], NOT_WANTED)
        _mark(repeats, history, 0)


@inlined
def _workspace(n_items: int, width: int) -> tuple:
    """The last five arguments of `_read_history`, with room for one more column than `width`."""
    columns, reached = np.full(n_items, NOT_WANTED, np.int32), np.empty(width, np.uint32)
    # Rows that lay a power of two apart would push each other out of the cache.
    evidence = np.empty((N_OF_CANDIDATE, (width + 1) | 31), np.float32)
    return columns, reached, evidence, np.empty(N_OF_USER, np.float32), np.empty(width + 1, np.float32)


@inlined
def _mark(by_item: np.ndarray, items: np.ndarray, value: int) -> None:
    for item in items:
        by_item[item] = value


@inlined
def _add_repeats(repeats: np.ndarray, history: np.ndarray, share: float) -> None:
    """Divide `share` among the history's items: the latest gets one part, the one before it half, etc."""
    parts = 0.0
    for age in range(len(history)):
        parts += 1 / (age + 1)
    for age in range(len(history)):
        repeats[history[len(history) - 1 - age]] += share / parts / (age + 1)


@kernel
def _read_history(
    links: Links,
    by_age: np.ndarray,
    history: np.ndarray,
    columns: np.ndarray,
    reached: np.ndarray,
    evidence: np.ndarray,
    of_user: np.ndarray,
    guesses: np.ndarray,
) -> int:
    """Give a column to each wanted item that the history links to, and return the number of columns.

    `columns` holds `NOT_REACHED` for each wanted item, and gets the item's column. For each column, `reached`
    gets its item, `evidence` the network's inputs, and `guesses` the first guess at its chance.
    """
    starts, targets, strengths, traits, shares = links
    n_read, n_reached = min(len(history), len(by_age)), 0
    totals, weights = np.zeros(N_WEIGHINGS, np.float32), np.empty(N_WEIGHINGS, np.float32)
    for age in range(n_read):
        for way in range(N_WEIGHINGS):
            totals[way] += by_age[age, way]
    of_user[:] = 0
    of_user[0] = np.log1p(len(history))

    for age in range(n_read):
        source = history[len(history) - 1 - age]
        for way in range(N_WEIGHINGS):
            weights[way] = by_age[age, way] if way == STRONGEST else by_age[age, way] / np.sqrt(totals[way])
            for trait in range(N_TRAITS):
                of_user[1 + way * N_TRAITS + trait] += by_age[age, way] / totals[way] * traits[source, trait]
        for link in range(starts[source], starts[source + 1]):
            target = targets[link]
            if columns[target] == NOT_WANTED:
                continue
            if columns[target] == NOT_REACHED:
                columns[target], reached[n_reached] = n_reached, target
                for feature in range(N_TRAITS, N_OF_CANDIDATE):
                    evidence[feature, n_reached] = 0
                n_reached += 1
            own = np.uint32(columns[target])
            for way in range(N_WEIGHINGS):
                for table in range(N_TABLES):
                    feature = N_TRAITS + way * N_TABLES + table
                    before, value = evidence[feature, own], weights[way] * strengths[link, table]
                    evidence[feature, own] = max(before, value) if way == STRONGEST else before + value

    per_vote = (1 - BY_POPULARITY) * VOTE_UNIT / np.sqrt(totals[0])
    for column in range(n_reached):
        guesses[column] = per_vote * evidence[VOTES, column] + BY_POPULARITY * shares[reached[column]]
        for trait in range(N_TRAITS):
            evidence[trait, column] = traits[reached[column], trait]
    # (1 + x)^¼ − 1 levels off much as log(1 + x) does, and is far quicker in a compiled loop.
    one = np.float32(1)
    for feature in range(N_TRAITS, N_OF_CANDIDATE):
        for column in range(n_reached):
            evidence[feature, column] = np.sqrt(np.sqrt(one + evidence[feature, column])) - one
    return n_reached


@kernel
def _add_network(
    network: Network, of_user: np.ndarray, evidence: np.ndarray, n_columns: int, out: np.ndarray
) -> None:
    """Add the network's result for each of the first `n_columns` of `evidence` to `out`.

    The innermost loops run over the candidates, with unsigned indices, so that they are vectorised.
    """
    by_candidate, by_user, biases, by_unit, offset = network
    for_user = biases.copy()
    for feature in range(N_OF_USER):
        for unit in range(len(biases)):
            for_user[unit] += by_user[feature, unit] * of_user[feature]
    for column in range(n_columns):
        out[column] += offset[0]
    sums = np.empty(TILE, np.float32)
    for first in range(0, n_columns, TILE):
        size, shift = np.uint32(min(TILE, n_columns - first)), np.uint32(first)
        for unit in range(len(biases)):
            start, weight = for_user[unit], by_unit[unit]
            for at in range(size):
                sums[at] = start
            # Taking four rows at a time spares three quarters of the writes.
            for row in range(0, N_OF_CANDIDATE, 4):
                a, b = by_candidate[row, unit], by_candidate[row + 1, unit]
                c, d = by_candidate[row + 2, unit], by_candidate[row + 3, unit]
                for at in range(size):
                    half = a * evidence[row, shift + at] + b * evidence[row + 1, shift + at]
                    sums[at] += half + (c * evidence[row + 2, shift + at] + d * evidence[row + 3, shift + at])
            for at in range(size):
                out[shift + at] += weight * max(sums[at], np.float32(0))
