"""How exposure is spread over the groups of items. It is weighted by rank, and by any traffic."""

from functools import partial

import numpy as np

from recbole_fair.compiled import kernel
from recbole_fair.core.exposure import KL_FLOOR
from recbole_fair.measures.lists import Lists
from recbole_fair.measures.metric import register_metric
from recbole_fair.parallel import frozen, map_blocks

_fairness = partial(register_metric, fairness=True, label_free=True)
_of_reach = partial(_fairness, of_reach=True)


@_fairness("E_m", heading="Exposure of the minority", direction=0)
def minority_exposure(lists: Lists) -> np.ndarray:
    """The minority group's share of exposure.

    This is PCT's Eq. 10. Under traffic weights each list's value is scaled, so that the mean is the exposure.
    """
    membership, slots, served = lists.membership, lists.slots, lists.slots.lengths > 0
    totals = np.where(served, slots.attention_on(lists.weights, np.ones(lists.policy.n_items)), np.nan)
    shares = (
        slots.attention_on(lists.weights, membership.contains(lists.minority) * membership.shares) / totals
    )
    traffic = lists.audience.traffic
    return shares if traffic is None else shares * traffic / traffic[served].mean()


@_of_reach("COV_m", heading="Coverage of the minority")
def minority_coverage(lists: Lists) -> float:
    """The share of the minority group's items that appear in any list."""
    return float(lists.reach.shown[lists.membership.contains(lists.minority)].mean())


def _shares(lists: Lists) -> np.ndarray:
    """Each labelled group's share of the exposure that those groups get. Unlabelled items are no provider."""
    exposure = lists.group_exposure[lists.policy.groups.labelled]
    return exposure / (exposure.sum() or np.nan)


@_of_reach("GroupGini", heading="Inequality of groups", key="group_gini", smaller=True, best_at="equal")
def group_gini(lists: Lists) -> float:
    """How unequal the groups' exposure is: 0 if all get the same, near 1 if one gets all."""
    shares = np.sort(_shares(lists))
    return float((2 * np.arange(1, len(shares) + 1) - len(shares) - 1) @ shares / len(shares))


def _entropy(shares: np.ndarray) -> float:
    return float(-shares @ np.log2(np.where(shares > 0, shares, 1)))


@_of_reach("GroupEntropy", heading="Spread over groups", key="group_entropy", best_at="equal")
def group_entropy(lists: Lists) -> float:
    """How widely exposure is spread over the groups, in bits."""
    return _entropy(_shares(lists))


@_of_reach("ItemEntropy", heading="Spread over items", key="item_entropy")
def item_entropy(lists: Lists) -> float:
    """How widely exposure is spread over the single items, in bits."""
    return _entropy(lists.reach.exposure)


@_of_reach("MMF", heading="Least exposure for its size", best_at="avg_equal")
def max_min_fairness(lists: Lists) -> float:
    """The least exposure that a group gets for its share of the items. 1 is proportional."""
    groups = lists.policy.groups
    catalogue = groups.catalogue_shares[groups.labelled]
    return float((_shares(lists) / catalogue).min() * catalogue.sum())


@_of_reach("MinMaxRatio", heading="Least over most exposed", key="min_max_ratio", best_at="equal")
def min_max_ratio(lists: Lists) -> float:
    """The least exposed group's exposure over the most exposed group's."""
    shares = _shares(lists)
    return float(shares.min() / shares.max())


@_of_reach(
    "TargetDistance",
    heading="Distance from the target",
    key="target_distance",
    smaller=True,
    needs=("target",),
)
def target_distance(lists: Lists) -> float:
    """The share of exposure that would have to move for the target to be met.

    It is half the L1 distance to the nearest exposure that the target allows.
    """
    target = lists.policy.target
    if target is None:
        return np.nan
    values = target.values(lists.reach)
    return float(max((target.low - values).clip(min=0).sum(), (values - target.high).clip(min=0).sum()))


@_fairness("NDKL", heading="Skew at the top", smaller=True)
def ndkl(lists: Lists) -> np.ndarray:
    """How far the top of each list is from the wanted mix of groups, or else the catalogue's."""
    target, membership = lists.policy.target, lists.membership
    wanted = target.low if target is not None and target.divides else lists.policy.groups.catalogue_shares
    starts, ranks, items = lists.slots.for_kernels
    tables = membership.groups, membership.shares, np.log(np.maximum(wanted, KL_FLOOR)), lists.weights

    def divergences(rows: slice) -> np.ndarray:
        return _prefix_divergences(starts[rows.start : rows.stop + 1], ranks, items, *map(frozen, tables))

    return np.concatenate([np.empty(0), *map_blocks(divergences, len(lists.slots), lists.k)])


@kernel
def _prefix_divergences(
    starts: np.ndarray,
    ranks: np.ndarray,
    items: np.ndarray,
    groups: np.ndarray,
    shares: np.ndarray,
    log_wanted: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """Each list's rank-weighted mean, over its prefixes, of the KL divergence from the wanted shares p.

    With n_g of the first k items in group g, that divergence is Σ n_g·log(n_g / p_g) / k − log k, so each
    further item changes only the terms of its own groups.
    """
    values, logs = np.empty(len(starts) - 1), np.log(np.arange(1, len(weights) + 1))
    counts, terms = np.zeros(len(log_wanted)), np.zeros(len(log_wanted))
    for row in range(len(values)):
        total = weighted = attention = 0.0
        for at in range(starts[row], starts[row + 1]):
            for slot in range(groups.shape[1]):
                if groups[items[at], slot] >= 0:
                    group = np.uint32(groups[items[at], slot])
                    counts[group] = count = counts[group] + shares[items[at]]
                    log = logs[int(count) - 1] if count == int(count) else np.log(count)
                    term = count * (log - log_wanted[group])
                    total += term - terms[group]
                    terms[group] = term
            k = np.int64(at) - np.int64(starts[row]) + 1
            weighted += weights[ranks[at]] * (total / k - logs[k - 1])
            attention += weights[ranks[at]]
        values[row] = weighted / attention if attention > 0 else np.nan
        for at in range(starts[row], starts[row + 1]):
            for slot in range(groups.shape[1]):
                group = groups[items[at], slot]
                counts[group], terms[group] = 0.0, 0.0
    return values
