"""From a batch of scores to the few items that each user's list can be made from."""

import sys
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from recbole_fair.core.exposure import NO_ITEM, Membership
from recbole_fair.errors import InputError
from recbole_fair.parallel import frozen, map_blocks
from recbole_fair.reranking.problem import Candidates, check_k
from recbole_fair.reranking.scan import ALL_FINITE, scan, workspace

DEFAULT_TOP_N = 200
EXACT_WIDTH = 5000  # up to this many candidates per user, every group keeps its best K
BOUNDED_WIDTH = 2500  # beyond it, the groups share this many places
SAMPLE_SIZE = 384  # columns from which the scan guesses each row's cut-off


@dataclass(frozen=True, eq=False)
class ScanPlan:
    """What to keep of each row of scores.

    Attributes:
        groups: each item's groups, as in `Membership`.
        quotas: (groups,) how many of its best items each group keeps.
        depth: how many of the overall best items are kept.
        width: the most candidates that a row can then have.
    """

    groups: np.ndarray
    quotas: np.ndarray
    depth: int
    width: int  # the most candidates that this gives a row


def select_candidates(
    scores: Any, membership: Membership, k: int, *, top_n: int = 0, items: Any = None
) -> Candidates:
    """Each user's best `k` items of each group and overall best `max(k, top_n)`, with their overall ranks.

    `scores` is users × columns, an array or a torch tensor, with -inf for what may not be shown. A column
    is an item, unless `items` (users × columns, padded with -1, distinct within a row) names each score's
    item. Where the groups' best are not enough (see `needs_top_n`), `top_n` defaults to 200.
    """
    check_k(k)
    scores = as_scores(scores)
    n_items, is_item = len(membership.groups), membership.labels >= 0
    if items is None:
        if scores.shape[1] != n_items:
            raise InputError(
                f"scores has {scores.shape[1]:,} columns, but item_groups has {n_items:,} items. "
                "Give one column per item."
            )
        ids = np.where(is_item, np.arange(n_items), NO_ITEM)[None]
    else:
        ids = _as_items(items, scores)
        if ids.max(initial=NO_ITEM) >= n_items:
            raise InputError(f"items holds the index {ids.max()}, but only {n_items:,} items have a group.")
        if not is_item.all():
            ids = np.where(is_item[ids], ids, NO_ITEM)
    return _select(scores, ids, _plan(membership, k, top_n), k, ragged=items is not None)


def top_k(scores: Any, k: int, *, items: Any = None) -> Candidates:
    """Each user's best `k` items, ties to the lower item index. The arguments are `select_candidates`'s."""
    if k < 1:
        raise InputError(f"k must be at least 1, not {k}.")
    scores = as_scores(scores)
    ids = np.arange(scores.shape[1])[None] if items is None else _as_items(items, scores)
    plan = ScanPlan(np.empty((0, 0), np.int32), np.empty(0, np.int64), k, k)
    return _select(scores, ids, plan, k, ragged=items is not None)


def group_quota(membership: Membership, k: int) -> int:
    """How many of its best items each group keeps: `k`, or fewer if the groups are very many."""
    if np.minimum(membership.sizes, k).sum() <= EXACT_WIDTH:
        return k
    fitting = (q for q in range(k, 1, -1) if np.minimum(membership.sizes, q).sum() <= BOUNDED_WIDTH)
    return next(fitting, 1)


def needs_top_n(membership: Membership, k: int) -> bool:
    """Whether a list could call for an item that is not among the kept best of a group."""
    return membership.overlapping or group_quota(membership, k) < k


def as_scores(scores: Any) -> Any:
    """`scores` as a matrix of real numbers, with -inf for masked entries.

    It is an array, or a tensor if it lies on an accelerator.
    """
    if _is_tensor(scores):
        scores = scores.detach()
        if scores.is_floating_point() and scores.element_size() < 4:
            scores = scores.float()
        if scores.device.type == "cpu":
            scores = scores.numpy()
    if not _is_tensor(scores):
        try:
            scores = np.ma.asarray(scores, order="K")
        except ValueError:
            raise InputError("scores has rows of unequal length. Pad the short ones with -inf.") from None
        if scores.dtype.kind not in "fiub":
            raise InputError(f"scores must be a dense array of numbers, not of {scores.dtype}.")
        scores = (
            np.where(scores.mask, -np.inf, scores.data) if np.ma.is_masked(scores) else np.asarray(scores)
        )
    if scores.ndim != 2:
        raise InputError(f"scores must be users × items, but its shape is {tuple(scores.shape)}.")
    return scores


def _is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _as_items(items: Any, scores: Any) -> np.ndarray:
    """`items` as an array, checked to hold an item or -1 for each of the `scores`."""
    ids = np.asarray(items.cpu() if _is_tensor(items) else items)
    if ids.shape != tuple(scores.shape) or ids.dtype.kind not in "iu" or ids.min(initial=0) < NO_ITEM:
        raise InputError(f"items must hold an item index or -1 for each of the {tuple(scores.shape)} scores.")
    return ids


@lru_cache(maxsize=4)
def _plan(membership: Membership, k: int, top_n: int) -> ScanPlan:
    """How many candidates the scan keeps: of each group of `membership`, and overall."""
    quota = group_quota(membership, k)
    quotas = np.minimum(membership.sizes, quota)
    depth = max(k, top_n or (DEFAULT_TOP_N if needs_top_n(membership, k) else 0))
    width = int(quotas.sum()) + depth - quota  # the overall best `quota` are among their groups' best
    return ScanPlan(membership.groups, quotas, depth, width)


def _select(scores: Any, ids: np.ndarray, plan: ScanPlan, k: int, *, ragged: bool) -> Candidates:
    """Scan the scores on their own device. `ids` has a row for each user if `ragged`, or else one for all."""
    width = max(min(plan.width, scores.shape[1]), k)
    if _is_tensor(scores):
        from recbole_fair.reranking.scan_torch import scan_tensor

        kept, bad = scan_tensor(scores, ids if ragged else None, plan, width)
    else:
        kept, bad = _scan_array(scores, ids, plan, width, ragged=ragged)
    if bad != ALL_FINITE:
        row, column = divmod(bad, scores.shape[1])
        raise InputError(
            f"scores holds {float(scores[row, column])} (row {row}, column {column}). Scores must be finite, "
            "or -inf for an item that may not be shown; NaN from a model means that its training diverged."
        )
    return kept


def _scan_array(
    scores: np.ndarray, ids: np.ndarray, plan: ScanPlan, width: int, *, ragged: bool
) -> tuple[Candidates, int]:
    """The candidates, and the flat index of a score that is NaN or +inf, or `ALL_FINITE`."""
    n_users, n_columns = scores.shape
    dtype = np.float32 if scores.dtype in (np.float16, np.float32) else np.float64
    shape = (n_users, width)
    kept = Candidates(np.empty(shape, np.int32), np.empty(shape, dtype), np.empty(shape, np.int32))
    ids, groups, quotas = frozen(ids, np.int32), frozen(plan.groups, np.int32), frozen(plan.quotas, np.int64)
    sampled = _sampled_columns(n_columns)
    lowest = float(np.finfo(dtype).min)

    def scan_block(rows: slice) -> int:
        bad = scan(
            frozen(scores[rows], dtype),
            ids[rows] if ragged else ids,
            groups,
            quotas,
            plan.depth,
            sampled,
            lowest,
            kept.items[rows],
            kept.scores[rows],
            kept.ranks[rows],
            *workspace(n_columns, len(quotas), len(sampled), dtype),
        )
        return bad if bad == ALL_FINITE else bad + rows.start * n_columns

    faults = map_blocks(scan_block, n_users, n_columns // 4 + 4 * width)
    return kept, next((bad for bad in faults if bad != ALL_FINITE), ALL_FINITE)


@lru_cache(maxsize=16)
def _sampled_columns(n_columns: int) -> np.ndarray:
    size = min(SAMPLE_SIZE, n_columns // 8)
    return frozen(np.random.default_rng(0).choice(n_columns, size, replace=False), np.uint32)
