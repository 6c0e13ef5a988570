"""Caps and floors on the number of a group's items in every single list."""

from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator
from scipy.sparse import csr_array

from recbole_fair.core.exposure import Membership
from recbole_fair.core.slots import Slots
from recbole_fair.registry import Options

MOST_RANKS = 1_000_000


def _no_truth_value(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("give a whole number")
    return value


Count = Annotated[int, BeforeValidator(_no_truth_value), Field(le=MOST_RANKS)]


class PerList(Options):
    """What every list must hold of each group that a rule is about."""

    min: Count = Field(default=0, ge=0, description="The fewest items of the group in a list.")
    max: Count | None = Field(default=None, ge=0, description="The most items of the group in a list.")
    within: Count | None = Field(
        default=None, ge=1, description="Only so many first ranks count. With 1, `min` pins."
    )

    @model_validator(mode="after")
    def _asks_something_possible(self) -> Self:
        if not self.min and self.max is None:
            raise ValueError("give `max`, or a `min` above 0, as a number of items")
        if self.max is not None and self.min > self.max:
            raise ValueError("`min` is above `max`")
        if self.within is not None and self.min > self.within:
            raise ValueError(f"{self.min} items do not fit within the first {self.within} ranks")
        return self

    @property
    def in_words(self) -> str:
        """Such as "at most 2 per list" or "at least 1 in the first 3"."""
        if self.min == self.max:
            count = f"exactly {self.min}" if self.min else "none"
        elif self.max is None:
            count = f"at least {self.min}"
        else:
            count = f"{self.min} to {self.max}" if self.min else f"at most {self.max}"
        if self.within is None:
            return f"{count} per list"
        return f"{count} at the first rank" if self.within == 1 else f"{count} in the first {self.within}"

    def breaks(
        self, lists: Slots, membership: Membership, bounded: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """How many of `lists` break this for each group, and a mask of the lists that do so for any.

        Args:
            lists: the lists. An empty one is no list, and breaks nothing.
            membership: each item's groups. An item in several counts once for each.
            bounded: (groups,) a mask of those that the rule is about.
        """
        counted = lists if self.within is None else lists.where(lists.ranks < self.within)
        groups = membership.groups[counted.items]
        counts = np.append(bounded, False)[groups].astype(np.int32)
        row_starts = counted.starts * groups.shape[1]
        shape = len(lists), membership.n_groups
        held = csr_array((counts.ravel(), groups.clip(min=0).ravel(), row_starts), shape=shape)
        held.sum_duplicates()
        rows = np.repeat(np.arange(len(lists)), np.diff(held.indptr))

        by_group, broken = np.zeros(membership.n_groups, np.int64), np.zeros(len(lists), bool)
        if self.max is not None:
            over = held.data > self.max
            by_group += np.bincount(held.indices[over], minlength=len(by_group))
            broken[rows[over]] = True
        if self.min:
            enough, is_list = held.data >= self.min, lists.lengths > 0
            by_group[bounded] += np.count_nonzero(is_list)
            by_group -= np.bincount(held.indices[enough], minlength=len(by_group))
            broken |= is_list & (np.bincount(rows[enough], minlength=len(lists)) < np.count_nonzero(bounded))
        return by_group, broken
