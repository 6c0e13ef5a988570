"""Position weights, group exposure and miscalibration (PCT, Eqs. 1, 2 and 9).

These are the definitions. A compiled kernel that must inline one says so, and is held to the same values by
`tests/reranking/test_inlined_formulas.py`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from scipy.sparse import csr_array

from recbole_fair.errors import InputError, suggest

Weighting = Literal["log", "uniform"] | tuple[float, ...]  # or measured attention, one number for each rank

KL_FLOOR = 1e-6
LOG_FLOOR = np.log(KL_FLOOR)
NO_ITEM = -1


def rank_weights(k: int, weighting: Weighting = "log") -> np.ndarray:
    """The attention that each of `k` ranks receives: 1/log2(rank + 1), 1, or the numbers in `weighting`."""
    if isinstance(weighting, str):
        if weighting not in ("log", "uniform"):
            raise InputError(f"Unknown weighting '{weighting}'. {suggest(weighting, ['log', 'uniform'])}")
        return 1 / np.log2(np.arange(2, k + 2)) if weighting == "log" else np.ones(k)
    weights = np.asarray(weighting)
    if weights.dtype.kind not in "fiu" or weights.ndim != 1 or not np.all((weights > 0) & (weights < np.inf)):
        raise InputError("weighting: give each rank one number above 0. Leave unseen ranks out of the list.")
    if len(weights) < k:
        raise InputError(
            f"weighting has {len(weights)} numbers, but lists have {k} ranks. Give one for each rank, or "
            f"make the lists {len(weights)} long."
        )
    return weights[:k].astype(float)


@dataclass(frozen=True, eq=False)
class Membership:
    """Which groups each item belongs to. An item in several groups splits its weight evenly.

    Attributes:
        groups: items × (the most groups that one item has), int32, padded with -1.
        n_groups: the number of groups, empty ones included.
    """

    groups: np.ndarray
    n_groups: int

    @classmethod
    def from_labels(cls, labels: np.ndarray, n_groups: int) -> "Membership":
        """One of `n_groups` groups for each item. `labels` is (items,), with -1 for what is no item."""
        return cls(np.ascontiguousarray(labels, dtype=np.int32).reshape(-1, 1), n_groups)

    @classmethod
    def from_pairs(cls, items: np.ndarray, groups: np.ndarray, n_items: int, n_groups: int) -> "Membership":
        """For `n_items` items and `n_groups` groups, where item `items[j]` belongs to group `groups[j]`."""
        items, groups = np.divmod(np.unique(np.asarray(items, np.int64) * n_groups + groups), n_groups)
        slots = np.arange(len(items)) - np.searchsorted(items, items)
        table = np.full((n_items, slots.max(initial=0) + 1), -1, dtype=np.int32)
        table[items, slots] = groups
        return cls(table, n_groups)

    @property
    def overlapping(self) -> bool:
        """Whether some item is in several groups."""
        return self.groups.shape[1] > 1

    @property
    def labels(self) -> np.ndarray:
        """Each item's first group: its only one unless `overlapping`."""
        return self.groups[:, 0]

    @cached_property
    def shares(self) -> np.ndarray:
        """The part of an item's weight that each of its groups receives."""
        return 1 / np.maximum((self.groups >= 0).sum(axis=1), 1)

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of items in each group."""
        return np.bincount(self.groups[self.groups >= 0], minlength=self.n_groups)

    @cached_property
    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Each item that is in a group, and that group, ordered by item."""
        items, slots = np.nonzero(self.groups >= 0)
        return items, self.groups[items, slots]

    def contains(self, group: int) -> np.ndarray:
        """A mask of the items in `group`."""
        return np.any(self.groups == group, axis=1)

    def totals(self, by_item: np.ndarray, *, split: bool) -> np.ndarray:
        """(groups,): each group's sum of `by_item`, which is (items,).

        With `split`, an item in several groups divides its value among them.
        """
        items, groups = self.pairs
        values = by_item * self.shares if split else by_item
        return np.bincount(groups, values[items], self.n_groups)

    def matrix(self, *, split: bool) -> csr_array:
        """Items × groups: 1 where an item is in a group or, with `split`, the part of it that is."""
        items, groups = self.pairs
        parts = self.shares[items] if split else np.ones(len(items))
        return csr_array((parts, (items, groups)), shape=(len(self.groups), self.n_groups))

    def mix(self, weights: csr_array) -> csr_array:
        """Rows × groups: each row's distribution over the groups, from its `weights` (rows × items).

        It is `distribute` for a sparse matrix, so its size follows the entries and not rows × groups.
        """
        totals = weights @ self.matrix(split=True)
        totals.data /= np.repeat(totals.sum(axis=1), np.diff(totals.indptr))
        return totals

    def distribute(self, rows: np.ndarray, items: np.ndarray, weights: Any, n_rows: int) -> np.ndarray:
        """`n_rows` × groups: each row's distribution, where row `rows[j]` gives `weights[j]` to `items[j]`.

        A row that has no items is all zeros.
        """
        groups = self.groups[items]
        cells = rows.astype(np.int64)[:, None] * self.n_groups + groups
        parts = np.where(groups >= 0, (weights * self.shares[items])[:, None], 0)
        totals = np.bincount(np.maximum(cells, 0).ravel(), parts.ravel(), n_rows * self.n_groups)
        totals = totals.reshape(n_rows, self.n_groups)
        return totals / np.maximum(totals.sum(axis=1, keepdims=True), np.finfo(float).tiny)


def sparse_kl(p: Any, q: Any) -> np.ndarray:
    """KL(p ‖ q) for each row of two users × groups matrices, in nats. NaN where either row is empty."""
    p, q = csr_array(p), csr_array(q)
    both = p + 1j * q  # one sparse sum pairs their entries: p's are the real parts, and q's the imaginary
    floored_p, floored_q = np.maximum(both.data.real, KL_FLOOR), np.maximum(both.data.imag, KL_FLOOR)
    terms = csr_array((floored_p * np.log(floored_p / floored_q), both.indices, both.indptr), shape=p.shape)
    return np.where((np.diff(p.indptr) > 0) & (np.diff(q.indptr) > 0), terms.sum(axis=1), np.nan)


def defined_mean(values: np.ndarray) -> float:
    """The mean over the users for whom a value is defined; NaN if there are none."""
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else float("nan")
