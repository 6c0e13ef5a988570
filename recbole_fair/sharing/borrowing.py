"""`soft_sharing`: many users vote, and each borrower takes a few weighted samples."""

from typing import Self

import numpy as np
from pydantic import Field, model_validator
from scipy.sparse import csr_array, diags_array, vstack

from recbole_fair.core.users_and_items import Events
from recbole_fair.registry import Options
from recbole_fair.sharing.evidence import LENDERS
from recbole_fair.sharing.history import as_binary, as_disliked, as_mask, popularity
from recbole_fair.sharing.lending import item_chances
from recbole_fair.sharing.products import strongest_entries, with_row_sums


class BorrowingOptions(Options):
    """Which samples are borrowed, and what they are worth."""

    items: int = Field(default=5, ge=1, le=500, description="The most items that a user borrows.")
    worth: float = Field(
        default=10.0,
        gt=0,
        le=1000,
        description="A disadvantaged user's borrowed items count as this many interactions.",
    )
    advantaged_worth: float = Field(
        default=3.0, ge=0, le=1000, description="The same for an advantaged user."
    )
    popularity_discount: float = Field(
        default=0.3, ge=0, le=2, description="An item's chance is divided by its popularity to this power."
    )
    lenders: int = Field(
        default=LENDERS, ge=1, le=2000, description="The similar users who vote for each borrower."
    )
    candidates: int = Field(
        default=40, ge=1, le=500, description="The most voted items, among which `items` are chosen."
    )

    @model_validator(mode="after")
    def _enough_candidates(self) -> Self:
        if self.items > self.candidates:
            raise ValueError(f"`items` exceeds `candidates` ({self.candidates}); raise `candidates` too")
        return self


def borrow_samples(
    history: csr_array,
    advantaged: np.ndarray,
    options: BorrowingOptions,
    disliked: csr_array | None = None,
    events: Events | None = None,
) -> csr_array:
    """Users × items: the worth, in real interactions, of each item that a user borrows.

    A user who has no item in common with anyone borrows nothing, and nobody an item that they `disliked`.
    Where `events` has times, the order of each history is evidence too.
    """
    history = as_binary(history)
    disliked = as_disliked(disliked, history)
    worth = np.where(as_mask(advantaged, history), options.advantaged_worth, options.worth)
    # The backbone learns popular items more readily than rare ones, and would overshoot on them.
    discount = diags_array(np.maximum(popularity(history), 1.0) ** -options.popularity_discount)
    users = [np.flatnonzero(worth == 0)]
    rows = [csr_array((len(users[0]), history.shape[1]), dtype=np.float32)]
    borrowers = np.flatnonzero(worth)
    lent = item_chances(history, disliked, events, borrowers, options.lenders, options.candidates)
    for block, chances in lent:
        users.append(block)
        rows.append(with_row_sums(strongest_entries(chances @ discount, options.items), worth[block]))
    return vstack(rows, format="csr")[np.argsort(np.concatenate(users))].sorted_indices()
