"""Lists in long form, so that memory follows what is shown and not lists × K."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from recbole_fair.core.exposure import NO_ITEM, Membership
from recbole_fair.core.grouping import Grouping


class ListAccuracy(NamedTuple):
    """The accuracy that each list is expected to have. Every array has one number for each list.

    Attributes:
        users: the list's user, as a rule on users numbers them.
        own: the expected accuracy of the model's own list.
        kept: that of the list which is shown.
    """

    users: np.ndarray
    own: np.ndarray
    kept: np.ndarray


class ShownLists(NamedTuple):
    """The lists one by one, for rules that hold in each list or in each segment.

    Attributes:
        slots: the lists.
        weights: the attention at each rank.
        scales: for each list, the exposure that a unit of its attention gives.
        segments: by the name of a column, the lists' groups in it.
    """

    slots: "Slots"
    weights: np.ndarray
    scales: np.ndarray
    segments: Mapping[str, Grouping]

    def by_segment(self, column: str, items: Membership, split: bool) -> tuple[list[str], np.ndarray]:
        """The segments of `column` that have exposure, and segments × groups: each group's share of it.

        With `split`, an item in several of the groups `items` divides its exposure among them.
        """
        segments = self.segments[column]
        scaled = segments.membership.matrix(split=False).T.multiply(self.scales)
        exposure = csr_array(scaled @ self.slots.attention(self.weights, len(items.groups)))
        totals = exposure.sum(axis=1)
        present = np.flatnonzero((totals > 0) & segments.labelled)
        shares = (exposure[present] @ items.matrix(split=split)).toarray() / totals[present, None]
        return [segments.names[segment] for segment in present], shares.clip(max=1)


@dataclass(frozen=True, eq=False)
class Reach:
    """What all the lists together give each item. Every rule is judged on this.

    Attributes:
        exposure: (items,) each item's share. The shares sum to 1, unless nothing is shown.
        shown: (items,) whether any list holds the item.
        accuracy: what the users get. Only rules on their loss need it.
        lists: the lists one by one. Only rules with `per_list` or `by` need them.
    """

    exposure: np.ndarray
    shown: np.ndarray
    accuracy: ListAccuracy | None = None
    lists: ShownLists | None = None


@dataclass(frozen=True, eq=False)
class Slots:
    """One entry for each item shown, ordered by list and then by rank. Ranks count from 0, and may skip.

    Attributes:
        starts: (lists + 1,) list j holds the entries from `starts[j]` up to `starts[j + 1]`.
        ranks: (entries,) each entry's rank.
        items: (entries,) each entry's item.
        scores: (entries,) each entry's score, if the source has scores.
        clicks: (entries,) each entry's clicks, if the lists are from a log that has them.
        propensities: (entries,) the chance with which the item was shown there, if the log says.
    """

    starts: np.ndarray
    ranks: np.ndarray
    items: np.ndarray
    scores: np.ndarray | None = None
    clicks: np.ndarray | None = None
    propensities: np.ndarray | None = None

    @classmethod
    def of(cls, items: np.ndarray, scores: np.ndarray | None = None) -> Self:
        """The lists in `items`, which is lists × K with -1 for an empty rank. `scores` has the same shape."""
        filled = items != NO_ITEM
        ranks = np.broadcast_to(np.arange(items.shape[1], dtype=np.int32), items.shape)[filled]
        starts = np.append(0, np.count_nonzero(filled, axis=1).cumsum())
        return cls(starts, ranks, items[filled], None if scores is None else scores[filled])

    @classmethod
    def concatenate(cls, parts: Sequence["Slots"]) -> Self:
        """The lists of all `parts`, one part after another. Clicks and propensities are not kept."""
        scores = [part.scores for part in parts if part.scores is not None]
        return cls(
            np.append(0, np.concatenate([part.lengths for part in parts]).cumsum()),
            np.concatenate([part.ranks for part in parts]),
            np.concatenate([part.items for part in parts]),
            np.concatenate(scores) if scores else None,
        )

    def __len__(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def lengths(self) -> np.ndarray:
        """(lists,): the number of entries in each list."""
        return np.diff(self.starts)

    @cached_property
    def rows(self) -> np.ndarray:
        """(entries,): each entry's list."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.lengths)

    def where(self, kept: np.ndarray) -> "Slots":
        """The entries in the mask `kept`, which is (entries,). They stay at their own ranks."""
        return self if kept.all() else self._entries(np.append(0, kept.cumsum())[self.starts], kept)

    def take(self, lists: np.ndarray) -> "Slots":
        """The lists with the numbers `lists`, in that order."""
        lengths = self.lengths[lists]
        starts = np.append(0, lengths.cumsum())
        return self._entries(
            starts, np.arange(starts[-1]) + np.repeat(self.starts[lists] - starts[:-1], lengths)
        )

    def with_empty_lists(self, count: int) -> "Slots":
        """These lists, followed by `count` that show nothing."""
        return replace(self, starts=np.pad(self.starts, (0, count), "edge"))

    def matrix(self, k: int, values: np.ndarray | None = None, empty: float = NO_ITEM) -> np.ndarray:
        """Lists × `k`: the items, or else the `values` (entries,), with `empty` where a rank has none."""
        values = self.items if values is None else values
        matrix = np.full((len(self), k), empty, dtype=values.dtype)
        matrix[self.rows, self.ranks] = values
        return matrix

    def sums(self, values: np.ndarray) -> np.ndarray:
        """(lists,): each list's sum of `values`, which is (entries,)."""
        sums, filled = np.zeros(len(self)), self.lengths > 0
        sums[filled] = np.add.reduceat(values, self.starts[:-1][filled], dtype=float) if len(values) else 0
        return sums

    def attention(self, weights: np.ndarray, n_items: int) -> csr_array:
        """Lists × `n_items`: the weight of the rank at which each item is shown. `weights` is (ranks,)."""
        return csr_array((weights[self.ranks], self.items, self.starts), shape=(len(self), n_items))

    def reach(
        self,
        weights: np.ndarray,
        n_items: int,
        traffic: np.ndarray | None = None,
        segments: Mapping[str, Grouping] | None = None,
    ) -> Reach:
        """What the lists give each item. Each list divides its weight among its items by rank.

        Args:
            weights: (ranks,) the attention at each rank.
            n_items: the number of items in the catalogue.
            traffic: (lists,) each list's weight. By default each counts once.
            segments: the lists' groups in each column that a rule's `by` names.
        """
        attention = self.attention(weights, n_items)
        counts = np.where(self.lengths > 0, 1.0 if traffic is None else traffic, 0.0)
        totals = np.where(self.lengths > 0, self.sums(attention.data), 1)
        shown = np.zeros(n_items, dtype=bool)
        shown[self.items] = True
        exposure = attention.T @ (counts / totals) / (counts.sum() or 1)
        return Reach(exposure, shown, lists=ShownLists(self, weights, counts / totals, segments or {}))

    def _entries(self, starts: np.ndarray, index: np.ndarray) -> "Slots":
        """New lists that begin at `starts`, and hold the entries that `index` picks."""
        optional = (self.scores, self.clicks, self.propensities)
        taken = [None if values is None else values[index] for values in optional]
        return Slots(starts, self.ranks[index], self.items[index], *taken)
