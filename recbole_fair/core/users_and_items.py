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
    """Interactions. They need not be sorted, but those of one user at one time count in the order given.

    Attributes:
        users: (interactions,) each one's user number.
        items: (interactions,) each one's item number.
        times: (interactions,) each one's time, or None.
    """

    users: np.ndarray
    items: np.ndarray
    times: np.ndarray | None = None

    def where(self, kept: np.ndarray) -> "Events":
        """The interactions that `kept` selects, which is a mask or their positions."""
        return Events(self.users[kept], self.items[kept], None if self.times is None else self.times[kept])

    def followed_by(self, later: "Events") -> "Events":
        """These interactions and the `later` ones. They have times only if both do."""
        times = None if self.times is None or later.times is None else np.append(self.times, later.times)
        return Events(np.append(self.users, later.users), np.append(self.items, later.items), times)

    def precede(self, others: "Events") -> bool:
        """Whether the times show that no user has one of the `others` before one of these.

        Ties are allowed, but times that are all tied show nothing.
        """
        if self.times is None or others.times is None or not (len(self.users) and len(others.users)):
            return False
        latest = np.full(max(self.users.max(), others.users.max()) + 1, np.nan)
        np.fmax.at(latest, self.users, self.times)
        gaps = others.times - latest[others.users]
        return bool((gaps > 0).any() and not (gaps < 0).any())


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
