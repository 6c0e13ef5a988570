"""`soft_sharing`: each user borrows a few likely items, as weighted training samples."""

from typing import Self

import numpy as np
from pydantic import Field, model_validator
from scipy.sparse import csr_array, vstack

from recbole_fair.core.exposure import NO_ITEM
from recbole_fair.core.histories import Histories
from recbole_fair.core.users_and_items import Events
from recbole_fair.registry import Options
from recbole_fair.sharing.chances import ItemChances
from recbole_fair.sharing.products import from_table, strongest_entries, with_row_sums
from recbole_fair.sharing.similarity import as_binary, as_disliked, as_mask, lengths, popularity
from recbole_fair.sparse import holds

BLOCK = 4096  # users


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

    A user who has no item in common with anyone borrows nothing.

    Args:
        history: Users × items, with an entry for each item that a user liked.
        advantaged: (users,) true for each user who borrows `advantaged_worth`.
        options: How much is borrowed.
        disliked: Users × items, with an entry for each item that a user must not get.
        events: The same interactions as `history`. If they have times, their order is evidence too.
    """
    history = as_binary(history)
    disliked = as_disliked(disliked, history)
    worth = np.where(as_mask(advantaged, history), options.advantaged_worth, options.worth)
    n_users, n_items = history.shape
    timed = events is not None and events.times is not None
    if events is not None and timed:
        histories = Histories.of_users(events.where(holds(history, events.users, events.items)), n_users)
    else:
        histories = Histories.of_lengths(history.indices, lengths(history))
    model = ItemChances.fit(histories, n_items, timed=timed, next_item=False)

    # The backbone learns popular items more readily than rare ones, and would overshoot on them.
    discount = np.maximum(popularity(history), 1.0) ** -options.popularity_discount
    loans = []
    for start in range(0, n_users, BLOCK):
        users = slice(start, start + BLOCK)
        items = model.most_voted(histories.take(users), options.candidates, without=disliked[users])
        chances = np.exp(model.of(histories.take(users), items)[0], dtype=float)
        values = from_table(items, np.where(items == NO_ITEM, 0, chances * discount[items]), n_items)
        loans.append(with_row_sums(strongest_entries(values, options.items), worth[users]))
    borrowed = vstack(loans, format="csr").sorted_indices()
    borrowed.eliminate_zeros()
    return borrowed
