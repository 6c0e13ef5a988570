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

FILE_ROW = "[file row]"  # a column that lives from `_change_feat_format` until the split
_AUGMENTED_ROWS_AT_ONCE = 20_000
_ROUNDING = "RecBole rounds timestamps to float32"


class Splitting(Dataset):
    """A data set that splits as RecBole does, but on arrays and by exact times.

    `differs_from_stock` is complete after `build()`, since only then is a cut across all users known.
    """

    inter_feat: Any  # a data frame until `build()`, then an Interaction
    as_stock: bool
    notes: list[str]
    differs_from_stock: list[str]
    file_rows: np.ndarray  # where each row of a data frame, or of a split, stands in the files
    first_interactions: np.ndarray  # the users, items and file rows that open sequences and are no target
    _times: np.ndarray | None = None  # by file row

    def _load_inter_feat(self, token: str, dataset_path: str) -> None:
        """Read the interactions, and keep each one's place in the file and its exact time."""
        super()._load_inter_feat(token, dataset_path)
        self.file_rows = np.arange(len(self.inter_feat))
        if orders_by_time(self.config):
            self._times = self.inter_feat[self.time_field].to_numpy(copy=True)

    def _reset_index(self) -> None:
        self.file_rows = self.file_rows[self.inter_feat.index]
        super()._reset_index()

    def _split_unlike_stock(self, reason: str) -> None:
        """Record and announce why the split is not the one that RecBole alone would make."""
        self.differs_from_stock.append(reason)
        self.notes.append(f"{reason} Exact times are used here, so results can differ from RecBole's.")

    def _data_processing(self) -> None:
        super()._data_processing()
        if self._times is not None:
            self._order_close_times(self._times[self.file_rows])

    def _order_close_times(self, times: np.ndarray) -> None:
        """Put in exact order those rows of a user whose times are equal in float32."""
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
        stock = tied[np.argsort(keys[tied], kind="stable")]
        exact = tied[np.lexsort((times[tied], keys[tied]))]
        affected = len(np.unique(users[stock[stock != exact]]))
        if not affected:
            return
        misordered = f"{_ROUNDING}, which misorders the history of {affected:,} users."
        if self.as_stock:
            self.notes.append(f"{misordered} The model was trained that way, so that order is kept.")
            return
        rows = np.arange(len(times))
        rows[stock] = exact
        self.inter_feat = self.inter_feat.take(rows).reset_index(drop=True)
        self.file_rows = self.file_rows[rows]
        self._split_unlike_stock(misordered)

    def _dataframe_to_interaction(self, data: pd.DataFrame) -> Interaction:
        """As RecBole's, but each interaction also keeps its place in the file."""
        converted = super()._dataframe_to_interaction(data)
        if data is self.inter_feat:
            converted[FILE_ROW] = torch.from_numpy(self.file_rows)
        return converted

    def data_augmentation(self) -> None:
        """Make the sequences, and keep each user's first interaction, which becomes no row."""
        self.sort(by=[self.uid_field, self.time_field])
        rows, users = self.inter_feat.interaction.pop(FILE_ROW), self.inter_feat[self.uid_field].numpy()
        opens = np.diff(users, prepend=-1) != 0
        if opens.all():
            raise InputError(
                "A sequential model needs users with two interactions or more, and there is none."
            )
        items = self.inter_feat[self.iid_field].numpy()
        self.first_interactions = np.stack([users[opens], items[opens], rows.numpy()[opens]])
        super().data_augmentation()
        self.inter_feat[FILE_ROW] = rows[torch.from_numpy(~opens)]

    def _exact_times(self) -> np.ndarray:
        """(interactions,): the times as they were read, before RecBole rounded them to 32 bits."""
        if self.as_stock or self._times is None:
            return self.inter_feat[self.time_field].numpy()
        return self._times[self.inter_feat[FILE_ROW].numpy()]

    def split_by_ratio(self, ratios: Sequence[float], group_by: str | None = None) -> list[Dataset]:
        """Three parts with these `ratios` of all rows, or of each value of the field `group_by`."""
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
        if self._times is None:
            return self._split(stock)
        by_time = np.argsort(self._exact_times(), kind="stable")
        exact = [np.sort(rows) for rows in np.split(by_time, cuts)]
        if not all(map(np.array_equal, exact, stock)):
            self._split_unlike_stock(f"{_ROUNDING}, which moves interactions across the split.")
        return self._split(exact)

    def leave_one_out(self, group_by: str, leave_one_mode: str) -> list[Dataset]:
        """Three parts. The last rows of each `group_by` value are held out, as `leave_one_mode` says."""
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
        """Three parts by `ratios`.

        The latest rows of all are the test part. The other rows of each `group_by` value are divided between
        training and validation.
        """
        ratios = _shares(ratios)
        if self.config["eval_args"]["order"] != "TO":
            self.inter_feat = take(self.inter_feat, np.argsort(self._exact_times(), kind="stable"))
            self._split_unlike_stock("RecBole's TS split ignores time unless the order is TO.")
        exact, rounded = self._exact_times(), self.inter_feat[self.time_field].numpy()
        early, stock_early = (t <= np.percentile(t, 100 * (1 - ratios[-1])) for t in (exact, rounded))
        if not np.array_equal(early, stock_early):
            self._split_unlike_stock(f"{_ROUNDING}, which moves interactions across the split.")
        rows, sizes, positions = _by_group(self.inter_feat[group_by].numpy())
        early = early[rows]
        n_early = np.add.reduceat(early.astype(np.int64), np.cumsum(sizes) - sizes)
        trains = positions < np.repeat((n_early * (ratios[0] / (1 - ratios[2]))).astype(np.int64), sizes)
        return self._split([rows[early & trains], rows[early & ~trains], rows[~early]])

    def _split(self, parts: Sequence[np.ndarray]) -> list[Dataset]:
        """A data set for each of these sets of rows."""
        file_rows = self.inter_feat.interaction.pop(FILE_ROW).numpy()
        self._drop_unused_col()
        datasets = [self.copy(take(self.inter_feat, rows)) for rows in parts]
        for dataset, rows in zip(datasets, parts, strict=True):
            dataset.file_rows = file_rows[rows]
        return datasets


class Augmenting(SequentialDataset):
    """A sequential data set that builds its sequences as RecBole does, but on arrays."""

    inter_feat: Interaction

    def data_augmentation(self) -> None:
        """Make a row of each interaction but a user's first, with the ones before it as lists.

        `Splitting` has sorted the rows.
        """
        self._aug_presets()
        _, _, positions = _by_group(self.inter_feat[self.uid_field].numpy())
        targets = np.flatnonzero(positions)
        lengths = torch.from_numpy(np.minimum(positions[targets], self.max_item_list_len))
        starts = torch.from_numpy(targets) - lengths
        steps = torch.arange(self.max_item_list_len)

        augmented = take(self.inter_feat, targets)
        augmented[self.item_list_length_field] = lengths
        for field in self.inter_feat:
            if field == self.uid_field:
                continue
            values = self.inter_feat[field]
            padded = torch.cat([values, torch.zeros_like(values[:1])])
            lists = values.new_empty((len(targets), len(steps), *values.shape[1:]))
            for first in range(0, len(targets), _AUGMENTED_ROWS_AT_ONCE):
                batch = slice(first, first + _AUGMENTED_ROWS_AT_ONCE)
                sources = torch.where(steps < lengths[batch, None], starts[batch, None] + steps, -1)
                lists[batch] = padded[sources]
            augmented[getattr(self, f"{field}_list_field")] = lists
        self.inter_feat = augmented


def _shares(ratios: Sequence[Any]) -> list[float]:
    """The three ratios of a split, checked and scaled to a sum of 1."""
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


def take(interaction: Interaction, rows: np.ndarray) -> Interaction:
    """The `rows` of an `interaction`, which are given as indices."""
    # Indexing an Interaction with an array goes through a Python list.
    index = torch.from_numpy(rows)
    return Interaction({field: interaction[field].index_select(0, index) for field in interaction})
