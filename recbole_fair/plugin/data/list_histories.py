"""Each held-out list's history at the time of its request."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from recbole_fair.core.histories import Histories


def sequence_histories(parts: Sequence[Any], liked: Sequence[np.ndarray | None]) -> Histories:
    """For a sequential model: all that came before the target of each row of the last of `parts`.

    That is the row's own sequence, without the cut at `MAX_ITEM_LIST_LENGTH`.

    Args:
        parts: RecBole's data sets, from the training split up to the held-out one.
        liked: For each part, a mask of the rows whose target joins later histories. None for all of them.
    """
    last = parts[-1]
    list_field = last.iid_field + last.config["LIST_SUFFIX"]
    if last.config["benchmark_filename"] and getattr(last, "sequence_column", True):
        sequences = last.inter_feat[list_field].numpy()
        return Histories.of_lengths(sequences[sequences > 0], np.count_nonzero(sequences, axis=1))

    def column(field: str) -> np.ndarray:
        return np.concatenate([part.inter_feat[field].numpy() for part in parts])

    # Each part is in order already, so among equal times the earlier part and the earlier row come first.
    users, targets = column(last.uid_field), column(last.iid_field)
    order = np.lexsort((column(last.time_field), users)) if last.time_field in last.inter_feat else None
    order = np.argsort(users, kind="stable") if order is None else order
    opens = np.diff(users[order], prepend=-1) != 0
    first_items = np.concatenate([part.inter_feat[list_field][:, 0].numpy() for part in parts])
    joins = np.concatenate(
        [np.ones(len(part), bool) if mask is None else mask for part, mask in zip(parts, liked, strict=True)]
    )

    # A user's first item is no row's target, so it is put in front of the user's first row.
    kept = np.column_stack([opens, joins[order]])
    items = np.column_stack([first_items, targets])[order][kept]
    ends = kept.sum(axis=1).cumsum() - kept[:, 1]
    starts = (ends[opens] - 1)[opens.cumsum() - 1]
    rows = np.argsort(order)[len(order) - len(last) :]
    return Histories(items.astype(np.int32), starts[rows].astype(np.int64), ends[rows].astype(np.int64))
