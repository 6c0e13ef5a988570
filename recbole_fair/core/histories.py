"""Histories in order of time: one for each user, or one for each list."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from recbole_fair.core.users_and_items import Events


def history_note(holds_validation: bool) -> str:
    """What a report says of the histories that a rescorer reads, by whether each `holds_validation` items."""
    if holds_validation:
        return (
            "A rescorer reads each user's history at the time of the list. For a test list that includes the "
            "validation items, because they came earlier in time. After lift, C_KL is measured against that "
            "history too."
        )
    return (
        "A rescorer reads each user's training items alone, because no timestamps show that the validation "
        "items came after those and before the test items."
    )


@dataclass(frozen=True, eq=False)
class Histories:
    """History j is `items[starts[j]:ends[j]]`, with the latest item last.

    Histories may overlap, so the many lists of one user share that user's items.
    """

    items: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    @classmethod
    def of_users(cls, events: Events, n_users: int) -> Self:
        """The `events` of each of `n_users` users, by time. With equal times or none, their order is kept."""
        if events.times is None:
            order = np.argsort(events.users, kind="stable")
        else:
            order = np.lexsort((events.times, events.users))
        return cls.of_lengths(events.items[order], np.bincount(events.users, minlength=n_users))

    @classmethod
    def of_lengths(cls, items: np.ndarray, lengths: np.ndarray) -> Self:
        """`items` holds the histories one after another, and `lengths` the number of items in each."""
        ends = np.cumsum(lengths, dtype=np.int64)
        return cls(np.asarray(items, np.int32), ends - lengths, ends)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, row: int) -> np.ndarray:
        return self.items[self.starts[row] : self.ends[row]]

    @property
    def lengths(self) -> np.ndarray:
        """The number of items in each history."""
        return self.ends - self.starts

    def take(self, rows: np.ndarray | slice) -> "Histories":
        """The histories that `rows` selects."""
        return Histories(self.items, self.starts[rows], self.ends[rows])

    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """The number of the history and the item, for each item of each history in order."""
        lengths = self.lengths
        rows = np.repeat(np.arange(len(self)), lengths)
        shifts = self.ends - np.cumsum(lengths)
        return rows, self.items[np.arange(len(rows)) + shifts[rows]]
