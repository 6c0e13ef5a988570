"""Which items follow closely on each other in the users' histories."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array, vstack

from recbole_fair.core.users_and_items import Events
from recbole_fair.sharing.history import as_binary, lengths
from recbole_fair.sharing.products import compact, top_of_product

REACH = 10  # places
BLOCK = 2**18  # interactions


@dataclass(frozen=True, eq=False)
class Timeline:
    """The users' histories in order of time. A moment is all that one user did at one time.

    Its items share the mean of their places, so the order of tied rows has no effect.
    """

    items: csr_array  # moments × items
    users: np.ndarray  # rising
    ages: np.ndarray  # the place from the end of the user's history, where the last is 1

    @classmethod
    def of(cls, history: csr_array, events: Events) -> Self:
        """The events that `history` holds. A repeated item counts at its last time."""
        assert events.times is not None
        pairs = events.users.astype(np.int64) * history.shape[1] + events.items
        order = np.lexsort((events.times, pairs))
        last = order[np.diff(pairs[order], append=-1) != 0]
        held = np.repeat(np.arange(history.shape[0]), lengths(history)) * history.shape[1] + history.indices
        last = last[np.isin(pairs[last], held, assume_unique=True)]
        last = last[np.lexsort((events.times[last], events.users[last]))]
        users, items, times = events.users[last], events.items[last], events.times[last]

        begins = np.ones(len(last), bool)
        begins[1:] = (users[1:] != users[:-1]) | (times[1:] != times[:-1])
        starts = np.flatnonzero(begins)
        bounds = np.append(starts, len(last))
        moments = csr_array((np.ones(len(last)), items, bounds), shape=(len(starts), history.shape[1]))
        ends = np.searchsorted(users, users[starts], "right")
        return cls(as_binary(moments), users[starts], ends - starts - (np.diff(bounds) - 1) / 2)

    def recency(self, n_users: int) -> csr_array:
        """Users × items: 1 for a user's last item, 1/2 for the one before, and so on."""
        sizes = lengths(self.items)
        places = (self.users.repeat(sizes), self.items.indices)
        return csr_array((1 / self.ages.repeat(sizes), places), shape=(n_users, self.items.shape[1]))

    def nearby(self, weights: np.ndarray, k: int) -> csr_array:
        """Items × items: each row's `k` largest sums of `weights` / distance, over the pairs within reach."""
        by_item = self.items.T.tocsr()
        itself = eye_array(len(weights), format="csr")
        weighted = compact(self.items @ diags_array(weights))
        cuts = np.unique([*np.searchsorted(by_item.indptr, range(0, by_item.nnz, BLOCK)), 0, len(weights)])
        blocks = [
            top_of_product(self._closeness(by_item[start:stop]), weighted, k, itself[start:stop])
            for start, stop in pairwise(cuts)
        ]
        return vstack(blocks, format="csr")

    def _closeness(self, held: csr_array) -> csr_array:
        """For rows of moments: 1 / distance for each moment within reach of one of them."""
        own = held.indices[:, None]
        others = own + np.arange(-REACH, REACH + 1, dtype=np.int32)
        inside = others.clip(0, len(self.users) - 1)
        distances = np.abs(self.ages[inside] - self.ages[own])
        sizes = self.items.indptr[held.indices + 1] - self.items.indptr[held.indices]
        distances[:, REACH] = (sizes + 1) / 3  # the mean over all orders of a moment's items
        near = (others == inside) & (self.users[inside] == self.users[own]) & (distances <= REACH)
        starts = np.append(0, near.sum(axis=1).cumsum())[held.indptr]
        return csr_array((1 / distances[near], others[near], starts), shape=held.shape)
