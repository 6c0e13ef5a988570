"""RecBole's splits and sequence augmentation with the same results, on arrays, and in exact time order.

RecBole sorts by a float32 copy of the timestamps, in which 1700000001 equals 1700000061. Models still get
that copy. Its sorts are stable, so it is enough to put the rows that it cannot tell apart in order first.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from recbole.data.dataset import Dataset, SequentialDataset
from recbole.data.interaction import Interaction

from recbole_fair.errors import InputError
from recbole_fair.plugin.data.atomic_reading import orders_by_time

_EXACT_TIME = "[exact time]"  # a column that lives from `_change_feat_format` until the split
_AUGMENTED_ROWS_AT_ONCE = 20_000
_ROUNDING = "RecBole rounds timestamps to float32"


class Splitting(Dataset):
    """`differs_from_stock` is complete after `build()`: only then is a cut across all users known."""

    inter_feat: Any  # a data frame until `build()`, then an Interaction
    as_stock: bool
    notes: list[str]
    differs_from_stock: list[str]
    _times: np.ndarray | None = None

    def _split_unlike_stock(self, reason: str) -> None:
        self.differs_from_stock.append(reason)
        self.notes.append(f"{reason} Exact times are used here, so results can differ from RecBole's.")

    def _normalize(self) -> None:
        if orders_by_time(self.config):
            self._times = self.inter_feat[self.time_field].to_numpy(copy=True)
        super()._normalize()

    def _data_processing(self) -> None:
        super()._data_processing()
        if self._times is not None:
            self._order_close_times(self._times)

    def _order_close_times(self, times: np.ndarray) -> None:
        rounded = self.inter_feat[self.time_field].to_numpy()
        if rounded.dtype == object:  # a numerical feature is a pair, and RecBole sorts by its first half
            rounded = np.array(rounded.tolist())[:, 0]
        rounded = rounded.astype(np.float32)
        if np.array_equal(rounded, times):
            return
        users = self.inter_feat[self.uid_field].to_numpy()
        # Rows with the same user and rounded time have the same key, and stay in the file's order.
        keys = users << 32 | rounded.view(np.uint32)
        order = np.argsort(keys)
        same = np.diff(keys[order]) == 0
        tied = np.sort(order[np.append(same, False) | np.append(False, same)])
        stock, exact = (
            tied[np.argsort(keys[tied], kind="stable")],
            tied[np.lexsort((times[tied], keys[tied]))],
        )
        if not (affected := len(np.unique(users[stock[stock != exact]]))):
            return
        misordered = f"{_ROUNDING}, which misorders the history of {affected:,} users."
        if self.as_stock:
            self.notes.append(f"{misordered} The model was trained that way, so that order is kept.")
            return
        rows = np.arange(len(times))
        rows[stock] = exact
        self.inter_feat = self.inter_feat.take(rows).reset_index(drop=True)
        self._times = times[rows]
        self._split_unlike_stock(misordered)

    def _change_feat_format(self) -> None:
        times, self._times = self._times, None
        arguments = self.config["eval_args"]
        split = arguments["split"] or ()
        cuts_across_users = "TS" in split or ("RS" in split and str(arguments["group_by"]).lower() == "none")
        if times is None or not cuts_across_users:
            super()._change_feat_format()
            return
        if isinstance(self, SequentialDataset):  # each interaction but a user's first becomes a row
            users = self.inter_feat[self.uid_field].to_numpy()
            order = np.lexsort((times, users))
            times = times[order][1:][np.diff(users[order]) == 0]
        super()._change_feat_format()
        rounded = self.inter_feat[self.time_field]
        self.inter_feat[_EXACT_TIME] = rounded if self.as_stock else torch.from_numpy(times)

    def split_by_ratio(self, ratios: Sequence[float], group_by: str | None = None) -> list[Dataset]:
        ratios = _shares(ratios)
        if group_by is not None:
            rows, sizes, positions = _by_group(self.inter_feat[group_by].numpy())
            distinct, which = np.unique(sizes, return_inverse=True)
            cuts = np.array([self._calcu_split_ids(int(size), ratios) for size in distinct])[which]
            parts = np.zeros(len(rows), dtype=np.int8)
            for cut in cuts.T:
                parts += positions >= np.repeat(cut, sizes)
            return self._split([rows[parts == part] for part in range(len(ratios))])

        cuts = self._calcu_split_ids(len(self), ratios)
        stock = np.split(np.arange(len(self)), cuts)
        if _EXACT_TIME not in self.inter_feat:
            return self._split(stock)
        by_time = np.argsort(self.inter_feat[_EXACT_TIME].numpy(), kind="stable")
        exact = [np.sort(rows) for rows in np.split(by_time, cuts)]
        if not all(map(np.array_equal, exact, stock)):
            self._split_unlike_stock(f"{_ROUNDING}, which moves interactions across the split.")
        return self._split(exact)

    def leave_one_out(self, group_by: str, leave_one_mode: str) -> list[Dataset]:
        from_the_end = {"valid_and_test": (2, 1), "valid_only": (1,), "test_only": (2,)}.get(leave_one_mode)
        if from_the_end is None:
            raise InputError(
                f"eval_args.split.LS takes valid_and_test, valid_only or test_only, not '{leave_one_mode}'."
            )
        rows, sizes, positions = _by_group(self.inter_feat[group_by].numpy())
        later_rows = np.repeat(sizes, sizes) - 1 - positions
        parts = np.zeros(len(rows), dtype=np.int8)
        for distance, part in enumerate(from_the_end):
            parts[(later_rows == distance) & (positions > 0)] = part
        return self._split([rows[parts == part] for part in range(3)])

    def time_based_split(self, ratios: Sequence[float], group_by: str) -> list[Dataset]:
        ratios = _shares(ratios)
        if self.config["eval_args"]["order"] != "TO":
            self.inter_feat.sort(by=_EXACT_TIME)
            self._split_unlike_stock("RecBole's TS split ignores time unless the order is TO.")
        exact, rounded = (self.inter_feat[field].numpy() for field in (_EXACT_TIME, self.time_field))
        early, stock_early = (t <= np.percentile(t, 100 * (1 - ratios[-1])) for t in (exact, rounded))
        if not np.array_equal(early, stock_early):
            self._split_unlike_stock(f"{_ROUNDING}, which moves interactions across the split.")
        rows, sizes, positions = _by_group(self.inter_feat[group_by].numpy())
        early = early[rows]
        n_early = np.add.reduceat(early.astype(np.int64), np.cumsum(sizes) - sizes)
        trains = positions < np.repeat((n_early * (ratios[0] / (1 - ratios[2]))).astype(np.int64), sizes)
        return self._split([rows[early & trains], rows[early & ~trains], rows[~early]])

    def _split(self, parts: Sequence[np.ndarray]) -> list[Dataset]:
        if _EXACT_TIME in self.inter_feat:
            self.inter_feat.drop(_EXACT_TIME)
        self._drop_unused_col()
        return [self.copy(_take(self.inter_feat, rows)) for rows in parts]


class Augmenting(SequentialDataset):
    inter_feat: Interaction

    def data_augmentation(self) -> None:
        """Make a row of each interaction but a user's first, with the ones before it as lists."""
        self._aug_presets()
        self._check_field("uid_field", "time_field")
        self.sort(by=[self.uid_field, self.time_field], ascending=True)
        _, _, positions = _by_group(self.inter_feat[self.uid_field].numpy())
        targets = np.flatnonzero(positions)
        if not len(targets):
            raise InputError(
                "A sequential model needs users with two interactions or more, and there is none."
            )
        lengths = torch.from_numpy(np.minimum(positions[targets], self.max_item_list_len))
        starts = torch.from_numpy(targets) - lengths
        steps = torch.arange(self.max_item_list_len)

        augmented = _take(self.inter_feat, targets)
        augmented[self.item_list_length_field] = lengths
        for field in self.inter_feat:
            if field == self.uid_field:
                continue
            values = self.inter_feat[field]
            padded = torch.cat([values, torch.zeros_like(values[:1])])
            lists = values.new_empty((len(targets), len(steps), *values.shape[1:]))
            for first in range(0, len(targets), _AUGMENTED_ROWS_AT_ONCE):
                batch = slice(first, first + _AUGMENTED_ROWS_AT_ONCE)
                lists[batch] = padded[
                    torch.where(steps < lengths[batch, None], starts[batch, None] + steps, -1)
                ]
            augmented[getattr(self, f"{field}_list_field")] = lists
        self.inter_feat = augmented


def _shares(ratios: Sequence[Any]) -> list[float]:
    valid = len(ratios) == 3 and all(isinstance(ratio, int | float) and ratio >= 0 for ratio in ratios)
    if not valid or not ratios[0]:
        raise InputError(f"eval_args.split needs three shares, like [0.8, 0.1, 0.1], not {ratios}.")
    return [ratio / sum(ratios) for ratio in ratios]


def _by_group(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows by group, groups in order of first appearance; each group's size; each row's place in it."""
    groups = pd.factorize(keys)[0]
    sizes = np.bincount(groups)
    # With the row number in the key, a plain sort is stable, and several times faster than a stable argsort.
    rows = np.sort(groups * len(keys) + np.arange(len(keys))) % len(keys)
    return rows, sizes, np.arange(len(keys)) - np.repeat(np.cumsum(sizes) - sizes, sizes)


def _take(interaction: Interaction, rows: np.ndarray) -> Interaction:
    # Indexing an Interaction with an array goes through a Python list.
    index = torch.from_numpy(rows)
    return Interaction({field: interaction[field].index_select(0, index) for field in interaction})
