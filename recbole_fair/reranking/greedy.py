"""Filling ranks in order with the highest a·score + b·gain: the loop of regexp, calibrated and boosting.

A candidate's gain is the part of the method's objective that differs between candidates. It is a sum over
the candidate's own groups, so its cost does not grow with the number of groups.
"""

import math

import numpy as np

from recbole_fair.compiled import inlined, kernel
from recbole_fair.parallel import frozen, map_blocks
from recbole_fair.reranking.problem import Problem
from recbole_fair.reranking.queues import Queues

# The kinds of gain, and the `profiles` that each takes. A function as an argument would defeat Numba's cache.
HELLINGER = 0  # √q̂_u
STECK = 1  # p_u
BONUS = 2  # α

STECK_SMOOTHING = 0.01
LANES = 4  # how many queues one vector instruction weighs
INT_MAX = 2**63 - 1
NO_HEAD = INT_MAX >> 32 << 32  # the key of a queue that has run out


def greedy_lists(
    problem: Problem, queues: Queues, kind: int, profiles: np.ndarray, score_weight: float, gain_weight: float
) -> np.ndarray:
    """Users × K: the candidates' columns that fill each list, or -1.

    Args:
        problem: the reranker's problem.
        queues: its candidates as queues.
        kind: `HELLINGER`, `STECK` or `BONUS`.
        profiles: what that kind of gain reads: users × groups, or one row for all users.
        score_weight: a, the weight of the score.
        gain_weight: b, the weight of the gain.
    """
    columns, profiles = queues.empty_lists(), frozen(np.atleast_2d(profiles), float)
    shares, n_queues = frozen(problem.membership.shares), queues.heads.shape[1]

    def fill(rows: slice) -> None:
        given = (
            columns[rows], queues.heads[rows].copy(), queues.following[rows], queues.lengths[rows],
            queues.items[rows], queues.scores[rows], queues.groups, queues.weights,
            kind, profiles[rows] if len(profiles) > 1 else profiles, float(score_weight), float(gain_weight),
        )  # fmt: skip
        if kind == STECK or problem.membership.overlapping or n_queues <= LANES:
            _fill_lazily(*given, shares, np.empty(profiles.shape[1]), np.empty(n_queues))
        else:
            width = math.ceil(n_queues / LANES) * LANES
            values = np.empty(width)
            _fill_at_once(
                *given, np.zeros((4, width)), np.empty(width, np.int64), values, values.view(np.int64)
            )

    map_blocks(fill, len(columns), 4 * problem.k * n_queues)
    return columns


@kernel
def _fill_at_once(
    columns: np.ndarray,
    heads: np.ndarray,
    following: np.ndarray,
    lengths: np.ndarray,
    items: np.ndarray,
    scores: np.ndarray,
    groups: np.ndarray,
    weights: np.ndarray,
    kind: int,
    profiles: np.ndarray,
    score_weight: float,
    gain_weight: float,
    by_queue: np.ndarray,
    keys: np.ndarray,
    values: np.ndarray,
    bits: np.ndarray,
) -> None:
    """For many queues of one group each and a cheap gain: weigh them all, in loops that vectorise.

    The last four arrays are working space, by queue. `bits` views `values` as integers, whose maximum
    vectorises. A key has the head's item in its upper 32 bits and the queue in its lower 32, so the least key
    among the best values breaks a tie by item and names the queue.
    """
    relevance, pull, exposure, root = by_queue[0], by_queue[1], by_queue[2], by_queue[3]
    for user in range(len(columns)):
        total = 0.0
        for rank in range(lengths[user]):
            total += weights[rank]
        factor = np.sqrt(total) if kind == HELLINGER else 1.0
        for queue in range(len(values)):
            relevance[queue], pull[queue], exposure[queue], root[queue] = -np.inf, 0, 0, 0
            keys[queue] = NO_HEAD
            if queue < heads.shape[1] and heads[user, queue] >= 0:
                column = np.uint32(heads[user, queue])
                item = np.uint32(items[user, column])
                relevance[queue], keys[queue] = (
                    score_weight * scores[user, column],
                    (np.int64(item) << 32) + queue,
                )
                pull[queue] = factor * profiles[user if len(profiles) > 1 else 0, np.uint32(groups[item, 0])]
            values[queue] = relevance[queue] + gain_weight * pull[queue]
        for rank in range(lengths[user]):
            weight = weights[rank]
            if kind == HELLINGER:
                for queue in range(len(values)):
                    gain = pull[queue] * (np.sqrt(exposure[queue] + weight) - root[queue])
                    values[queue] = relevance[queue] + gain_weight * gain
            highest, key = -INT_MAX, INT_MAX
            for queue in range(len(bits)):
                highest = max(highest, _ordered(bits[queue]))
            for queue in range(len(bits)):
                key = min(key, keys[queue] | (0 if _ordered(bits[queue]) == highest else INT_MAX))
            best = np.uint32(key)
            column = columns[user, rank] = heads[user, best]
            column = heads[user, best] = following[user, column]
            relevance[best] = score_weight * scores[user, column] if column >= 0 else -np.inf
            keys[best] = (np.int64(items[user, column]) << 32) + best if column >= 0 else NO_HEAD
            values[best] = relevance[best] + gain_weight * pull[best]
            exposure[best] += weight
            root[best] = np.sqrt(exposure[best])


@inlined
def _ordered(bits: int) -> int:
    """An integer that orders as the float with these bits does."""
    return bits if bits >= 0 else -(bits & INT_MAX)


@inlined
def _gain(
    kind: int, profile: float, exposure: float, added: float, so_far: float, root_total: float
) -> float:
    """One group's term. `so_far` is the weight of the ranks up to this one, and `root_total` is √R."""
    if kind == BONUS or profile == 0:
        return profile
    if kind == HELLINGER:  # from −½(√e⁺ − √t)²
        return root_total * profile * (np.sqrt(exposure + added) - np.sqrt(exposure))
    # From −KL(p ‖ q̃): p·log of q̃ with the candidate over q̃ without it.
    return profile * np.log1p(added / (exposure + so_far * profile * STECK_SMOOTHING / (1 - STECK_SMOOTHING)))


@kernel
def _fill_lazily(
    columns: np.ndarray,
    heads: np.ndarray,
    following: np.ndarray,
    lengths: np.ndarray,
    items: np.ndarray,
    scores: np.ndarray,
    groups: np.ndarray,
    weights: np.ndarray,
    kind: int,
    profiles: np.ndarray,
    score_weight: float,
    gain_weight: float,
    shares: np.ndarray,
    exposure: np.ndarray,
    bounds: np.ndarray,
) -> None:
    """For any groups and any gain: weigh only the queues that could beat the best so far.

    A gain can rise only when the rank's weight does. Until then, a queue's last value, kept in `bounds`, is
    an upper bound on its next.
    """
    for user in range(len(columns)):
        row = user if len(profiles) > 1 else 0
        for group in range(len(exposure)):
            exposure[group] = 0
        total = so_far = 0.0
        for rank in range(lengths[user]):
            total += weights[rank]
        root_total = np.sqrt(total)
        for rank in range(lengths[user]):
            so_far += weights[rank]
            if rank == 0 or weights[rank] > weights[rank - 1]:
                for queue in range(len(bounds)):
                    bounds[queue] = np.inf
            best, best_item, best_value = -1, np.uint32(0), -np.inf
            for queue in range(heads.shape[1]):
                if bounds[queue] < best_value or heads[user, queue] < 0:
                    continue
                column = np.uint32(heads[user, queue])
                item = np.uint32(items[user, column])
                gain, added = 0.0, weights[rank] * shares[item]
                for slot in range(groups.shape[1]):
                    if groups[item, slot] < 0:
                        break
                    member = np.uint32(groups[item, slot])
                    gain += _gain(kind, profiles[row, member], exposure[member], added, so_far, root_total)
                value = bounds[queue] = score_weight * scores[user, column] + gain_weight * gain
                if value > best_value or best < 0 or (value == best_value and item < best_item):
                    best, best_item, best_value = queue, item, value
            columns[user, rank] = heads[user, best]
            heads[user, best] = following[user, heads[user, best]]
            for slot in range(groups.shape[1]):
                if groups[best_item, slot] >= 0:
                    exposure[groups[best_item, slot]] += weights[rank] * shares[best_item]
