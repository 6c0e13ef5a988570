"""Tests of gaps between groups of users that involve several methods: changes of UOF, and ξ-UOF."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from recbole_fair.measures.significance import ROUNDING, ClusteredMeans, Difference

Term = tuple[ClusteredMeans, np.ndarray]  # one method's means, with a weight for each group


def spread_change(ours: ClusteredMeans, theirs: ClusteredMeans, among: np.ndarray) -> Difference:
    """The size of the gap in `ours` less that in `theirs`: best less worst, of the groups `among`.

    For two groups that keep their order, this is the difference in differences. Which groups are at the ends
    is partly chance, so the groups must also have changed by unequal amounts.
    """
    ends = ours.weights(*ours.extremes(among)), theirs.weights(*theirs.extremes(among))
    change = _weighted_sum([(ours, ends[0]), (theirs, -ends[1])])
    return replace(change, p=float(np.maximum(change.p, (ours - theirs).all_equal(among))))


def xi_uof(ours: ClusteredMeans, reference: ClusteredMeans | float) -> Difference:
    """ξ-UOF of two groups, the advantaged first, against a number or the advantaged mean of `reference`.

    A group that reaches the reference in this sample may fall short of it in truth. The interval allows for
    that.
    """
    found = _weighted_sum(_shortfall(ours, reference))
    upper = found.mean
    for short in (0, 1), (1, 0), (1, 1):
        case = _weighted_sum(_shortfall(ours, reference, np.array(short)))
        upper = np.fmax(upper, case.mean + case.margin)
    return replace(found, margin=float(upper - found.mean), users=int(ours.users.sum()))


def xi_uof_change(
    ours: ClusteredMeans, theirs: ClusteredMeans, reference: ClusteredMeans | float
) -> Difference:
    """The ξ-UOF of `ours` less that of `theirs`, both against the same `reference`."""
    before = [(means, -weights) for means, weights in _shortfall(theirs, reference)]
    return replace(_weighted_sum([*_shortfall(ours, reference), *before]), users=int(ours.users.sum()))


def _shortfall(
    ours: ClusteredMeans, reference: ClusteredMeans | float, short: np.ndarray | None = None
) -> list[Term]:
    """ξ-UOF as a weighted sum. `short` marks the groups that count: by default, those below the reference."""
    level = reference.means[0] if isinstance(reference, ClusteredMeans) else reference
    if short is None:
        short = level - ours.means > ROUNDING
    shares = np.where(short, ours.lists / ours.lists.sum(), 0)
    if isinstance(reference, ClusteredMeans):
        return [(ours, -shares), (reference, np.array([shares.sum(), 0]))]
    return [(ours.grouped.means(level - ours.values), shares)]


def _weighted_sum(terms: Sequence[Term]) -> Difference:
    """Test a weighted sum of the group means of several methods, paired list by list."""
    merged: dict[ClusteredMeans, np.ndarray] = {}
    for means, weights in terms:
        merged[means] = merged.get(means, 0) + weights
    first, table = terms[0][0], np.array(list(merged.values()))  # methods × groups
    if len(merged) == 1:
        return first.contrast(table[0])
    # Each group's largest weight is kept out of its lists' values. They then keep their own scale and sign,
    # so that a small group can borrow the variance of the others.
    scale = table[np.abs(table).argmax(axis=0), np.arange(table.shape[1])]
    factors = (table / np.where(scale, scale, np.nan))[:, first.grouped.groups]
    values = (factors * [means.values for means in merged]).sum(axis=0)
    return first.grouped.means(values).contrast(scale)
