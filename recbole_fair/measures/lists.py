"""Recommendation lists, as a metric is given them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from recbole_fair.core.click_estimate import ClickEstimate
from recbole_fair.core.policy import Audience, Policy, UnderPolicy
from recbole_fair.core.slots import Reach, Slots
from recbole_fair.core.users_and_items import UsersAndItems
from recbole_fair.sparse import holds


@dataclass(frozen=True, eq=False)
class Lists(UnderPolicy):
    """The lists that a metric is given. A row is one list, and items are numbered from 0.

    Most metrics of your own need only the dense views `items`, `hits`, `history` and `exposure`. These are
    made when they are first read. `k`, `weights`, `membership` and `minority` come from the policy.

    Attributes:
        slots: the lists in long form, with one entry for each item shown.
        policy: the item groups, the attention at each rank, and the rules.
        audience: whom the lists are for.
        relevant: (rows, items), sparse: what is held out for each list. Further columns are held-out ids that
            are no item.
        ranking: each row's best-scored items, far enough down to continue its list.
        whole: the longer lists that these are the first ranks of.
        gains: like `relevant`: what each hit earns in NDCG, if that is not always 1.
        judged: (rows,) a mask of the lists that count in accuracy. By default, those with something held out.
        served: (rows,) a mask of the rows that are lists, and not users who got none. By default all.
        estimate_clicks: with a log beside the scores, what the first so many ranks of some lists would get.
        known: the data set's ids and training interactions.
        known_reach: `reach`, if it has already been computed.
    """

    slots: Slots
    policy: Policy
    audience: Audience
    relevant: csr_array | None = None
    ranking: Slots | None = None
    whole: "Lists | None" = None
    gains: csr_array | None = None
    judged: np.ndarray | None = None
    known: UsersAndItems | None = None
    known_reach: Reach | None = None
    served: np.ndarray | None = None
    estimate_clicks: Callable[[Slots, int], ClickEstimate | None] | None = None

    def prefix(self, k: int) -> "Lists":
        """The first `k` ranks of each list."""
        if k == self.k:
            return self
        slots = self.slots.where(self.slots.ranks < k)
        policy = replace(self.policy, weights=self.weights[:k])
        return replace(self, slots=slots, policy=policy, whole=self.whole or self, known_reach=None)

    def take(self, rows: np.ndarray) -> "Lists":
        """The lists whose indices are `rows`."""
        arrays = {
            "relevant": self.relevant,
            "gains": self.gains,
            "judged": self.judged,
            "served": self.served,
        }
        return replace(
            self,
            slots=self.slots.take(rows),
            audience=self.audience.take(rows),
            ranking=None if self.ranking is None else self.ranking.take(rows),
            whole=None if self.whole is None else self.whole.take(rows),
            known_reach=None,
            **{name: array[rows] for name, array in arrays.items() if array is not None},
        )

    def holding_out_only(self, items: np.ndarray) -> "Lists":
        """The same lists, judged only by the held-out items in the mask `items`, of shape (items,)."""

        def only(matrix: csr_array | None) -> csr_array | None:
            if matrix is None:
                return None
            kept = np.pad(items, (0, matrix.shape[1] - len(items)))[matrix.indices]
            starts = np.append(0, kept.cumsum())[matrix.indptr]
            return csr_array((matrix.data[kept], matrix.indices[kept], starts), shape=matrix.shape)

        return replace(self, relevant=only(self.relevant), gains=only(self.gains), judged=None, whole=None)

    @property
    def advantaged(self) -> np.ndarray | None:
        """(rows,): whether the list's user is advantaged. It is None if no grouping has such a group."""
        return self.audience.advantaged

    @cached_property
    def item_ids(self) -> np.ndarray:
        """(items,): each item's id in the data, as text. In a RecBole run, item 0 is the padding."""
        assert self.known is not None
        return np.asarray(self.known.item_ids, dtype=object)

    @cached_property
    def popularity(self) -> np.ndarray:
        """(items,): how many users have each item in their training history."""
        assert self.known is not None
        return np.bincount(self.known.history.indices, minlength=self.policy.n_items)

    @property
    def n_users(self) -> int:
        """How many users have a training history. No item's `popularity` is larger."""
        assert self.known is not None
        return int(np.count_nonzero(np.diff(self.known.history.indptr)))

    @cached_property
    def n_relevant(self) -> np.ndarray:
        """(rows,): how many items are held out for each list."""
        return np.zeros(len(self.slots), int) if self.relevant is None else np.diff(self.relevant.indptr)

    @cached_property
    def is_hit(self) -> np.ndarray:
        """(slots,): whether each entry is held out. An item that a list repeats is a hit only once."""
        slots, first = self.slots, np.zeros(len(self.slots.items), dtype=bool)
        if self.relevant is not None:
            found = np.flatnonzero(holds(self.relevant, slots.rows, slots.items))
            pairs = slots.rows[found].astype(np.int64) * self.policy.n_items + slots.items[found]
            first[found[np.unique(pairs, return_index=True)[1]]] = True
        return first

    @cached_property
    def found(self) -> Slots:
        """The entries that are hits, at their own ranks."""
        return self.slots.where(self.is_hit)

    @cached_property
    def reach(self) -> Reach:
        """Each item's share of all exposure, and whether any list shows it."""
        if self.known_reach is not None:
            return self.known_reach
        return self.slots.reach(
            self.weights, self.policy.n_items, self.audience.traffic, self.audience.segments
        )

    @cached_property
    def group_exposure(self) -> np.ndarray:
        """(groups,): each group's share of all exposure."""
        return self.membership.totals(self.reach.exposure, split=True)

    @cached_property
    def mix(self) -> csr_array:
        """(rows, groups), sparse: each list's rank-weighted distribution over the groups."""
        return self.membership.mix(self.slots.attention(self.weights, self.policy.n_items))

    @cached_property
    def items(self) -> np.ndarray:
        """(rows, K): the item at each rank, or -1 for an empty rank."""
        return self.slots.matrix(self.k)

    @cached_property
    def hits(self) -> np.ndarray:
        """(rows, K): whether the item is held out for this user."""
        return self.slots.matrix(self.k, self.is_hit, False)

    @cached_property
    def history(self) -> np.ndarray:
        """(rows, groups): the mix of each user's past items."""
        return csr_array(self.audience.history[:]).toarray()

    @cached_property
    def exposure(self) -> np.ndarray:
        """(rows, groups): `mix`, dense."""
        return self.mix.toarray()
