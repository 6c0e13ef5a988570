"""Lists in long form, so that memory follows what is shown and not lists × K."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from recbole_fair.compiled import kernel
from recbole_fair.core.exposure import NO_ITEM, Membership
from recbole_fair.core.grouping import Grouping
from recbole_fair.parallel import frozen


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
        if kept.all():
            return self
        index = np.flatnonzero(kept)
        if len(index) < len(self):  # as with hits
            counts = np.bincount(np.searchsorted(self.starts, index, side="right"), minlength=len(self) + 1)
            return self._entries(counts.cumsum(), index)
        return self._entries(np.append(0, kept.cumsum())[self.starts], index)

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

    def attention_on(self, weights: np.ndarray, by_item: np.ndarray) -> np.ndarray:
        """(lists,): each list's sum of `by_item` (items,), weighted by its ranks' `weights` (ranks,)."""
        return _weighted_sums(*self.for_kernels, frozen(weights, np.float64), frozen(by_item, np.float64))

    def spread(self, weights: np.ndarray, scales: np.ndarray, rows: np.ndarray, sums: np.ndarray) -> None:
        """Add the attention that each list gives its items to `sums`, which is some rows × items.

        Args:
            weights: (ranks,) the attention at each rank.
            scales: (lists,) what each list's attention is multiplied by.
            rows: (lists,) the row of `sums` that each list adds to.
            sums: the array of floats that is added to.
        """
        by_list = frozen(scales, np.float64), frozen(rows, np.int64)
        _spread(*self.for_kernels, frozen(weights, np.float64), *by_list, sums)

    @property
    def for_kernels(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The starts, ranks and items in the one form that kernels take. Unsigned indices are quickest."""
        ranks, items = (frozen(values, np.int32).view(np.uint32) for values in (self.ranks, self.items))
        return frozen(self.starts, np.int64).view(np.uint64), ranks, items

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
        counts = np.where(self.lengths > 0, 1.0 if traffic is None else traffic, 0.0)
        scales = counts / np.where(self.lengths > 0, self.attention_on(weights, np.ones(n_items)), 1)
        exposure, shown = np.zeros((1, n_items)), np.zeros(n_items, dtype=bool)
        shown[self.items] = True
        self.spread(weights, scales, np.zeros(len(self), np.int64), exposure)
        lists = ShownLists(self, weights, scales, segments or {})
        return Reach(exposure[0] / (counts.sum() or 1), shown, lists=lists)

    def _entries(self, starts: np.ndarray, index: np.ndarray) -> "Slots":
        """New lists that begin at `starts`, and hold the entries that `index` picks."""
        optional = (self.scores, self.clicks, self.propensities)
        taken = [None if values is None else values[index] for values in optional]
        return Slots(starts, self.ranks[index], self.items[index], *taken)


@kernel
def _weighted_sums(
    starts: np.ndarray, ranks: np.ndarray, items: np.ndarray, weights: np.ndarray, by_item: np.ndarray
) -> np.ndarray:
    """See `Slots.attention_on`."""
    sums = np.empty(len(starts) - 1)
    for row in range(len(sums)):
        total = 0.0
        for at in range(starts[row], starts[row + 1]):
            total += weights[ranks[at]] * by_item[items[at]]
        sums[row] = total
    return sums


@kernel
def _spread(
    starts: np.ndarray,
    ranks: np.ndarray,
    items: np.ndarray,
    weights: np.ndarray,
    scales: np.ndarray,
    rows: np.ndarray,
    sums: np.ndarray,
) -> None:
    """See `Slots.spread`."""
    for number in range(len(rows)):
        row, scale = np.uint64(rows[number]), scales[number]
        for at in range(starts[number], starts[number + 1]):
            sums[row, items[at]] += scale * weights[ranks[at]]
