"""List rules as the arrays that the kernels read."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recbole_fair.compiled import borrowing, inlined
from recbole_fair.core.per_list import PerList
from recbole_fair.core.rules import Rule

UNLIMITED = 1 << 30
OVER_A_CAP = 1 << 20  # as a fault, against 1 for each item that a floor lacks

# The rows of a tally, which has a column for each counter. Between two lists it is all zeros.
HELD, WANTED = 0, 1


class ListRules(NamedTuple):
    """Each group that a rule bounds has a counter, which counts a list's items of that group.

    Attributes:
        counters: (items + 1) × columns, the counters that each item adds to, padded at the end with -1. The
            last row is for an item that is in no group.
        least: each counter's floor, or 0.
        most: each counter's cap, or UNLIMITED.
        within: each counter's number of first ranks that count, or UNLIMITED.
        rule: each counter's rule, as an index into those given to `of`.
        group: each counter's group in that rule.
        floors: the counters that have a floor, by `within` and then by rule.
        windows: the distinct numbers in `within`, rising.
        overlapping: for each of the rules, whether an item can add to several of its counters.
    """

    counters: np.ndarray
    least: np.ndarray
    most: np.ndarray
    within: np.ndarray
    rule: np.ndarray
    group: np.ndarray
    floors: np.ndarray
    windows: np.ndarray
    overlapping: np.ndarray

    @classmethod
    def of(cls, rules: Sequence[Rule]) -> "ListRules | None":
        """The list rules among `rules`, or None if there are none.

        A ban among them becomes a cap of 0, so that neither a floor nor a full list is bought with it.
        """
        if all(rule.per_list is None for rule in rules):
            return None
        columns, by_counter, overlapping, n_counters = [], [], np.zeros(len(rules), bool), 0
        for number, rule in enumerate(rules):
            if rule.per_list is None and not rule.banned.any():
                continue
            asked, counted = (rule.per_list, rule.bounded) if rule.per_list else (PerList(max=0), rule.banned)
            groups = np.flatnonzero(counted)
            counter_of_group = np.full(len(counted) + 1, -1)
            counter_of_group[groups] = n_counters + np.arange(len(groups))
            columns.append(counter_of_group[rule.grouping.membership.groups])
            overlapping[number] = np.count_nonzero(columns[-1] >= 0, axis=1).max(initial=0) > 1
            most, within = (UNLIMITED if limit is None else limit for limit in (asked.max, asked.within))
            by_counter.append(np.broadcast_arrays(asked.min, most, within, number, groups))
            n_counters += len(groups)

        table = -np.sort(-np.hstack(columns), axis=1)
        table = table[:, : max(np.count_nonzero(table >= 0, axis=1).max(initial=0), 1)]
        counters = np.ascontiguousarray(np.pad(table, ((0, 1), (0, 0)), constant_values=-1), np.int32)
        least, most, within, rule_of, group = np.hstack(by_counter).astype(np.int32, order="C")
        floors = np.flatnonzero(least)
        floors = floors[np.argsort(within[floors], kind="stable")].astype(np.int32)
        return cls(counters, least, most, within, rule_of, group, floors, np.unique(within), overlapping)

    @property
    def never_shown(self) -> np.ndarray:
        """A mask of the items that no list may hold at any rank."""
        banned = (self.most == 0) & (self.within == UNLIMITED)
        return np.append(banned, False)[self.counters[:-1]].any(axis=1)


@inlined
def new_tally(rules: ListRules) -> np.ndarray:
    """Scratch space for any number of lists, one after another."""
    return np.zeros((2, len(rules.least)), np.int32)


@borrowing
def count_item(rules: ListRules, tally: np.ndarray, item: int, rank: int, change: int) -> int:
    """Add `item` at `rank` to the tally, or with a `change` of -1 take it away. Returns the added faults.

    A fault is an item over a cap, which counts OVER_A_CAP, or an item that a floor lacks, which counts 1.
    """
    faults = 0
    for column in range(rules.counters.shape[1]):
        counter = rules.counters[item, column]
        if counter >= 0 and rank < rules.within[counter]:
            with_item = max(tally[HELD, counter], tally[HELD, counter] + change)
            tally[HELD, counter] += change
            if with_item > rules.most[counter]:
                faults += change * OVER_A_CAP
            elif with_item <= rules.least[counter]:
                faults -= change
    return faults


@inlined
def lacking_at_first(rules: ListRules) -> int:
    """The faults of a list that holds nothing yet."""
    faults = 0
    for counter in rules.floors:
        faults += rules.least[counter]
    return faults
