"""One list per user, from prices at which some users are tied between lists."""

import numpy as np

from recbole_fair.reranking.optimal.dual import FINAL_TEMPERATURE, Limits
from recbole_fair.reranking.optimal.pool import Pool
from recbole_fair.reranking.optimal.users import CONSTRAINED

SLACK = 1e-10
MAX_REPAIRS = 300
SINGLE_MOVES = 4000
PAIRED_CELLS = 400_000


def split_ties(pool: Pool, prices: np.ndarray) -> np.ndarray:
    """Each user's slot. Tied users take in turn the list that best offsets the rounding error so far."""
    worth = pool.worth(prices)
    slots = worth.argmax(axis=1)
    behind = (worth - worth.max(axis=1, keepdims=True)) / FINAL_TEMPERATURE
    near = behind > -7
    tied = np.flatnonzero(np.count_nonzero(near, axis=1) > 1)
    chances = np.exp(behind[tied]) * near[tied]
    features = pool.features[tied][..., CONSTRAINED]
    expected = np.einsum("us,usj->uj", chances / chances.sum(axis=1, keepdims=True), features)
    errors = features - expected[:, None]
    sizes = np.where(near[tied], np.einsum("usj,usj->us", errors, errors), np.inf)
    so_far = np.zeros(features.shape[2])
    for user, error, size in zip(tied, errors, sizes, strict=True):
        slots[user] = (size + 2 * (error @ so_far)).argmin()
        so_far += error[slots[user]]
    return slots


def violation(features: np.ndarray, limits: Limits) -> np.ndarray:
    """The total by which mean features break the limits."""
    return np.maximum(limits.excess(features) - SLACK, 0).sum(axis=-1)


def _run(
    order: np.ndarray, users: np.ndarray, changes: np.ndarray, mean: np.ndarray, limits: Limits
) -> np.ndarray:
    """The moves at the start of `order`, one per user, for as long as each brings the limits nearer."""
    order = order[np.sort(np.unique(users[order], return_index=True)[1])]
    left = violation(mean + np.cumsum(changes[order], axis=0), limits)
    return order[: 1 + np.append(np.diff(left) < 0, False).argmin()]


def repair(pool: Pool, prices: np.ndarray, slots: np.ndarray, limits: Limits) -> np.ndarray:
    """Change lists, one or two at a time and cheapest first, until the limits hold or nothing helps."""
    slots = slots.copy()
    mean = pool.features_at(slots).mean(axis=0)
    if violation(mean, limits) == 0:
        return slots
    worth = pool.worth(prices)
    loss = worth.max(axis=1, keepdims=True) - worth
    loss[np.arange(len(slots)), slots] = np.inf
    count = min(SINGLE_MOVES, np.count_nonzero(loss < np.inf))
    cheapest = np.argpartition(loss, max(count - 1, 0), axis=None)[:count]
    users, options = np.divmod(cheapest[np.argsort(loss.flat[cheapest], kind="stable")], loss.shape[1])
    offered = pool.features[users, options]
    paired = min(count, int((PAIRED_CELLS / len(prices)) ** 0.5))
    pairs = np.column_stack(np.triu_indices(paired, 1))
    pairs = pairs[users[pairs[:, 0]] != users[pairs[:, 1]]]

    for _ in range(MAX_REPAIRS):
        now = violation(mean, limits)
        if now == 0:
            break
        changes = (offered - pool.features[users, slots[users]]) / len(slots)
        costs = np.maximum(worth[users, slots[users]] - worth[users, options], 0) + 1e-12
        for moves in (np.arange(count)[:, None], pairs):
            progress = now - violation(mean + changes[moves].sum(axis=1), limits)
            helpful = np.flatnonzero(progress > now * 1e-6)
            if len(helpful):
                order = helpful[np.argsort(costs[moves[helpful]].sum(axis=1) / progress[helpful])]
                move = moves[order[0]] if moves is pairs else _run(order, users, changes, mean, limits)
                slots[users[move]] = options[move]
                mean = mean + changes[move].sum(axis=0)
                break
        else:
            break
    return slots
