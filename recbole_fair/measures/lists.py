"""Recommendation lists, as a metric is given them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from recbole_fair.core.policy import Audience, Policy, UnderPolicy
from recbole_fair.core.slots import Reach, Slots
from recbole_fair.sparse import holds


@dataclass(frozen=True, eq=False)
class Lists(UnderPolicy):
    """A row is one list. The dense views are made when asked for; the built-in metrics need none of them."""

    slots: Slots
    policy: Policy
    audience: Audience
    relevant: csr_array | None = None  # rows × items: what is held out
    ranking: Slots | None = None  # each row's best-scored items, far enough down to continue its list
    whole: "Lists | None" = None  # the lists that these are the first ranks of
    gains: csr_array | None = None  # like `relevant`: what each hit earns in NDCG, if that is not always 1
    judged: np.ndarray | None = (
        None  # a mask of the rows that count in accuracy; None: those with a `relevant`
    )

    def prefix(self, k: int) -> "Lists":
        if k == self.k:
            return self
        policy = replace(self.policy, weights=self.weights[:k])
        return replace(
            self, slots=self.slots.where(self.slots.ranks < k), policy=policy, whole=self.whole or self
        )

    @property
    def advantaged(self) -> np.ndarray | None:
        return self.audience.advantaged

    @cached_property
    def n_relevant(self) -> np.ndarray:
        return np.zeros(len(self.slots), int) if self.relevant is None else np.diff(self.relevant.indptr)

    @cached_property
    def is_hit(self) -> np.ndarray:
        """For each of the slots. An item that a list shows twice is a hit the first time only."""
        slots, first = self.slots, np.zeros(len(self.slots.items), dtype=bool)
        if self.relevant is not None:
            found = np.flatnonzero(holds(self.relevant, slots.rows, slots.items))
            pairs = slots.rows[found].astype(np.int64) * self.policy.n_items + slots.items[found]
            first[found[np.unique(pairs, return_index=True)[1]]] = True
        return first

    @cached_property
    def found(self) -> Slots:
        """The hits alone."""
        return self.slots.where(self.is_hit)

    @cached_property
    def reach(self) -> Reach:
        return self.slots.reach(self.weights, self.policy.n_items, self.audience.traffic)

    @cached_property
    def group_exposure(self) -> np.ndarray:
        """Each group's share of all exposure."""
        return self.membership.totals(self.reach.exposure, split=True)

    @cached_property
    def mix(self) -> csr_array:
        """Each list's rank-weighted distribution over the groups."""
        return self.membership.mix(self.slots.attention(self.weights, self.policy.n_items))

    @cached_property
    def items(self) -> np.ndarray:
        """Rows × K item indices, -1 for an empty rank."""
        return self.slots.matrix(self.k)

    @cached_property
    def hits(self) -> np.ndarray:
        """Rows × K: whether the item is held out for this user."""
        return self.slots.matrix(self.k, self.is_hit, False)

    @cached_property
    def history(self) -> np.ndarray:
        """Rows × groups: the mix of each user's past items."""
        return csr_array(self.audience.history[:]).toarray()

    @cached_property
    def exposure(self) -> np.ndarray:
        """Rows × groups: `mix`, dense."""
        return self.mix.toarray()
