"""The users and items of a RecBole data set or of a user's tables: ids, labels and training interactions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

Labels = Sequence[Sequence[str]]  # for each item or user, its values in one field; none if it has no label


@dataclass(frozen=True, eq=False)
class Events:
    """The training interactions, in no particular order.

    Attributes:
        users: (interactions,) each one's user number.
        items: (interactions,) each one's item number.
        times: (interactions,) each one's time, or None. Equal times say nothing of which came first.
    """

    users: np.ndarray
    items: np.ndarray
    times: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class UsersAndItems:
    """All that is known before any list is made. It holds no validation or test label.

    Attributes:
        user_ids: (users,) the ids as text, in a NumPy or an Arrow array. A user's number is their place here.
        item_ids: (items,) the same for items.
        counts: (users, items) how often each pair occurs in the training interactions.
        item_labels: Given a field's name, returns its values for each item after the padding.
        user_labels: The same for users.
        events: Returns the training interactions that the users liked. Few runs need them, so they are read
            only when asked for.
        padding: How many of the first user and item numbers stand for nobody and nothing: 1 in RecBole.
        n_held_out_only: How many of the last users are guests, or have neither a list nor a history and are
            known only from held-out data. They have no say in where groups of users end, and must change
            nothing that a method does.
    """

    user_ids: Any
    item_ids: Any
    counts: csr_array
    item_labels: Callable[[str], Labels]
    user_labels: Callable[[str], Labels]
    events: Callable[[], Events]
    padding: int = 0
    n_held_out_only: int = 0

    @cached_property
    def history(self) -> csr_array:
        """(users, items): 1 for each of a user's distinct training items."""
        return self.counts.sign()
