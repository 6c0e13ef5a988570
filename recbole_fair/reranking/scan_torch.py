"""`scan` in torch operations, for scores that lie on an accelerator. Only the candidates leave it."""

from functools import lru_cache

import numpy as np
import torch

from recbole_fair.core.exposure import NO_ITEM
from recbole_fair.reranking.candidates import ScanPlan
from recbole_fair.reranking.problem import Candidates
from recbole_fair.reranking.scan import ALL_FINITE

BLOCK_CELLS = 1 << 24  # sorting takes several int64 arrays of this size


def scan_tensor(
    scores: torch.Tensor, ids: np.ndarray | None, plan: ScanPlan, width: int
) -> tuple[Candidates, int]:
    """The candidates, and the flat index of a score that is NaN or +inf, or `ALL_FINITE`.

    `scores` is users × columns. `ids` has each score's item, or is None if the column is the item. Each user
    keeps what `plan` says, in `width` places.
    """
    n_users, n_columns = scores.shape
    quotas, depth = plan.quotas, plan.depth
    device, shape = scores.device, (n_users, width)
    dtype = np.float32 if scores.dtype == torch.float32 else np.float64
    kept = Candidates(
        np.full(shape, NO_ITEM, np.int32), np.full(shape, -np.inf, dtype), np.zeros(shape, np.int32)
    )
    table = _groups_on(device, plan)
    if ids is None:
        all_items = torch.arange(n_columns, device=device)
        if len(quotas):
            all_items = all_items.masked_fill(table[:, 0] < 0, NO_ITEM)
        all_items = all_items.expand(n_users, -1)
    else:
        all_items = torch.tensor(ids, dtype=torch.int64, device=device)
    size = max(BLOCK_CELLS // max(n_columns * max(table.shape[1], 1), 1), 1)
    for start in range(0, n_users if n_columns else 0, size):
        items, block = all_items[start : start + size], scores[start : start + size]
        # Adding zero turns -0.0 into 0.0, which a radix sort would tell apart.
        block = (block if dtype is np.float32 else block.double()).masked_fill(items < 0, -torch.inf) + 0.0
        faults = ~(block < torch.inf)
        if faults.any():
            return kept, start * n_columns + int(faults.flatten().nonzero()[0])
        if ids is not None:  # ties go to the lower item
            items, order = items.sort(dim=1)
            block = block.gather(1, order)
        if not len(quotas) and depth < n_columns:
            block, items = _best(block, items, depth)
        block, order = block.sort(dim=1, descending=True, stable=True)
        items = items.gather(1, order)

        keep = _within_quota(table[items], int(quotas.max())) if len(quotas) else torch.zeros_like(items) > 0
        keep[:, :depth] = True
        keep &= block > -torch.inf
        rows, positions = keep.nonzero(as_tuple=True)
        places = (start + rows).cpu().numpy(), (keep.cumsum(dim=1) - 1)[keep].cpu().numpy()
        kept.items[places] = items[keep].cpu().numpy()
        kept.scores[places] = block[keep].cpu().numpy()
        kept.ranks[places] = (positions + 1).cpu().numpy()
    return kept, ALL_FINITE


@lru_cache(maxsize=4)
def _groups_on(device: torch.device, plan: ScanPlan) -> torch.Tensor:
    """The items' groups, sent to the device once for all batches."""
    return torch.tensor(plan.groups, device=device)


def _best(scores: torch.Tensor, items: torch.Tensor, k: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Each row's best `k`, still in column order. `torch.topk` alone breaks ties as it likes."""
    last = scores.topk(k, dim=1).values[:, -1:]
    above, tied = scores > last, scores == last
    keep = above | (tied & (tied.cumsum(dim=1) <= k - above.sum(dim=1, keepdim=True)))
    return scores[keep].view(-1, k), items[keep].view(-1, k)


def _within_quota(groups: torch.Tensor, quota: int) -> torch.Tensor:
    """Which items, given as users × ranking × their groups, are among the first `quota` of some group."""
    by_group, order = groups.flatten(1).sort(dim=1, stable=True)
    early = by_group >= 0
    early[:, quota:] &= by_group[:, quota:] != by_group[:, :-quota]
    return torch.zeros_like(early).scatter(1, order, early).view(groups.shape).any(dim=2)
