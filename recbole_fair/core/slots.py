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
    """What all the lists together give each item. Every rule is judged on this."""

    exposure: np.ndarray  # each item's share; they sum to 1, unless nothing is shown
    shown: np.ndarray  # for each item, whether any list holds it
    accuracy: ListAccuracy | None = None  # what the users get; only rules on their loss need it
    lists: ShownLists | None = None  # only rules with `per_list` or `by` need these


@dataclass(frozen=True, eq=False)
class Slots:
    """One entry for each item shown, ordered by list and then by rank. Ranks count from 0, and may skip."""

    starts: np.ndarray  # list j holds the entries from `starts[j]` up to `starts[j + 1]`
    ranks: np.ndarray  # each entry's rank
    items: np.ndarray  # each entry's item
    scores: np.ndarray | None = None  # each entry's score, if the source has scores
    clicks: np.ndarray | None = None  # each entry's clicks, if the lists are from a log that has them
    propensities: np.ndarray | None = None  # the chance with which it was shown there, if the log says

    @classmethod
    def of(cls, items: np.ndarray, scores: np.ndarray | None = None) -> Self:
        """From lists × K matrices, with -1 for an empty rank."""
        filled = items != NO_ITEM
        ranks = np.broadcast_to(np.arange(items.shape[1], dtype=np.int32), items.shape)[filled]
        starts = np.append(0, np.count_nonzero(filled, axis=1).cumsum())
        return cls(starts, ranks, items[filled], None if scores is None else scores[filled])

    @classmethod
    def concatenate(cls, parts: Sequence["Slots"]) -> Self:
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
        return np.diff(self.starts)

    @cached_property
    def rows(self) -> np.ndarray:
        """Each entry's list."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.lengths)

    def where(self, kept: np.ndarray) -> "Slots":
        """The entries that the mask keeps, at their own ranks."""
        return self if kept.all() else self._entries(np.append(0, kept.cumsum())[self.starts], kept)

    def take(self, lists: np.ndarray) -> "Slots":
        """The lists with these numbers, in this order."""
        lengths = self.lengths[lists]
        starts = np.append(0, lengths.cumsum())
        return self._entries(
            starts, np.arange(starts[-1]) + np.repeat(self.starts[lists] - starts[:-1], lengths)
        )

    def with_empty_lists(self, count: int) -> "Slots":
        """These lists, followed by `count` that show nothing."""
        return replace(self, starts=np.pad(self.starts, (0, count), "edge"))

    def matrix(self, k: int, values: np.ndarray | None = None, empty: float = NO_ITEM) -> np.ndarray:
        """The items, or one value for each entry, as lists × `k`."""
        values = self.items if values is None else values
        matrix = np.full((len(self), k), empty, dtype=values.dtype)
        matrix[self.rows, self.ranks] = values
        return matrix

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Each list's sum of one value for each entry."""
        sums, filled = np.zeros(len(self)), self.lengths > 0
        sums[filled] = np.add.reduceat(values, self.starts[:-1][filled], dtype=float) if len(values) else 0
        return sums

    def attention(self, weights: np.ndarray, n_items: int) -> csr_array:
        """Lists × items: the weight of the rank at which each item is shown."""
        return csr_array((weights[self.ranks], self.items, self.starts), shape=(len(self), n_items))

    def reach(
        self,
        weights: np.ndarray,
        n_items: int,
        traffic: np.ndarray | None = None,
        segments: Mapping[str, Grouping] | None = None,
    ) -> Reach:
        """Each list counts once, or by its `traffic`, and divides that among its items by rank.

        `segments` are the lists' groups in each column that a rule's `by` names.
        """
        attention = self.attention(weights, n_items)
        counts = np.where(self.lengths > 0, 1.0 if traffic is None else traffic, 0.0)
        totals = np.where(self.lengths > 0, self.sums(attention.data), 1)
        shown = np.zeros(n_items, dtype=bool)
        shown[self.items] = True
        exposure = attention.T @ (counts / totals) / (counts.sum() or 1)
        return Reach(exposure, shown, lists=ShownLists(self, weights, counts / totals, segments or {}))

    def _entries(self, starts: np.ndarray, index: np.ndarray) -> "Slots":
        optional = (self.scores, self.clicks, self.propensities)
        taken = [None if values is None else values[index] for values in optional]
        return Slots(starts, self.ranks[index], self.items[index], *taken)
