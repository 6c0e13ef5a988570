"""Slow, literal versions of the rerankers. They see every score, and use nothing from the package.

`split` is items × groups: the part of an item's weight that goes to each group.
"""

import numpy as np


def log_weights(k):
    return np.array([1 / np.log2(rank + 1) for rank in range(1, k + 1)])


def ranking(row):
    return sorted((item for item in range(len(row)) if row[item] > -np.inf), key=lambda i: (-row[i], i))


def padded(lists, k):
    return np.array([chosen + [-1] * (k - len(chosen)) for chosen in lists])


def exposure(lists, split, weights):
    by_user = [weights[row >= 0] @ split[row[row >= 0]] for row in lists if row[0] >= 0]
    return np.mean([totals / totals.sum() for totals in by_user], axis=0)


def _unused(order, chosen):
    return [item for item in order if item not in chosen]


def _place_fitting(order, split, weights, placed, quota):
    chosen = [None] * len(weights)
    for rank, weight in enumerate(weights):
        for item in _unused(order, chosen):
            group = split[item].argmax()
            if placed[group] + weight <= quota[group] + 1e-9:
                chosen[rank] = item
                placed[group] += weight
                break
    return chosen


def pct(scores, split, targets, k, tradeoff):
    lists = []
    for row, target in zip(scores, targets, strict=True):
        order = ranking(row)
        weights = log_weights(min(k, len(order)))
        placed, quota = np.zeros(len(target)), weights.sum() * target
        chosen = _place_fitting(order, split, weights, placed, quota)
        for rank, weight in enumerate(weights):
            if chosen[rank] is None:
                heads = {split[item].argmax(): item for item in reversed(_unused(order, chosen))}
                values = {
                    item: tradeoff / (order.index(item) + 1)
                    - (1 - tradeoff) * np.sum((placed + weight * split[item] - quota) ** 2) / 2
                    for item in heads.values()
                }
                chosen[rank] = _highest(values)
                placed += weight * split[chosen[rank]]
        lists.append(chosen)
    return padded(lists, k)


def tfrom(scores, split, target, k):
    lists, placed, quota = [], np.zeros(len(target)), np.zeros(len(target))
    for row in scores:
        order = ranking(row)
        weights = log_weights(min(k, len(order)))
        quota += weights.sum() * target
        chosen = _place_fitting(order, split, weights, placed, quota)
        for rank, weight in enumerate(weights):
            if chosen[rank] is None:
                chosen[rank] = _unused(order, chosen)[0]
                placed += weight * split[chosen[rank]]
        lists.append(chosen)
    return padded(lists, k)


def regexp(scores, split, targets, k, tradeoff):
    def hellinger(user, placed, total):
        return np.sum((np.sqrt(placed) - np.sqrt(total * targets[user])) ** 2) / 2

    return _greedy(scores, split, k, tradeoff, hellinger)


def calibrated(scores, split, history, k, tradeoff):
    def miscalibration(user, placed, total):
        p = history[user]
        smoothed = 0.99 * placed / placed.sum() + 0.01 * p
        return np.sum(p[p > 0] * np.log(p[p > 0] / smoothed[p > 0]))

    return _greedy(scores, split, k, tradeoff, miscalibration)


def boosting(scores, split, alphas, k):
    return padded([ranking(row + split @ alphas)[:k] for row in scores], k)


def _greedy(scores, split, k, tradeoff, disparity):
    lists = []
    for user, row in enumerate(scores):
        order, chosen, placed = ranking(row), [], np.zeros(split.shape[1])
        weights = log_weights(min(k, len(order)))
        for weight in weights:
            values = {
                item: tradeoff * float(row[item])
                - (1 - tradeoff) * disparity(user, placed + weight * split[item], weights.sum())
                for item in _unused(order, chosen)
            }
            chosen.append(_highest(values))
            placed += weight * split[chosen[-1]]
        lists.append(chosen)
    return padded(lists, k)


def _highest(values):
    best = max(values.values())
    return min(item for item, value in values.items() if value > best - 1e-12)
