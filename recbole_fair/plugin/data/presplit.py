"""Files that come split, as `benchmark_filename` names them, for every kind of model."""

from typing import Any

import numpy as np
import torch
from recbole.data.dataset import Dataset, KnowledgeBasedDataset, SequentialDataset
from recbole.data.interaction import Interaction

from recbole_fair.errors import InputError
from recbole_fair.plugin.data.atomic_reading import AtomicReading, given_by_user, inter_files, open_atomic
from recbole_fair.plugin.data.splitting import FILE_ROW, Splitting, take

# These hold MAX_ITEM_LIST_LENGTH positions, and the first set needs every one of them filled.
_FIXED_WIDTH = {"BERT4Rec", "Caser", "DIEN", "DIN", "FEARec", "FOSSIL", "HGN", "LightSANs", "RepeatNet"}
_FIXED_WIDTH |= {"S3Rec", "SINE"}
_BOUNDED_WIDTH = {"FDSA", "SASRec", "SASRecCPR", "SASRecF"}
_FILTERS = ("rm_dup_inter", "val_interval", "user_inter_num_interval", "item_inter_num_interval")


class Presplit(AtomicReading, Splitting):
    """A data set whose files may come split.

    A sequential model's files hold either a sequence in each row, or single interactions.
    """

    aliased_here = False  # RecBole would have numbered the items in sequences apart
    given_sequences: np.ndarray  # of a part's rows, before they were fitted to the model

    def _load_data(self, token: str, dataset_path: str) -> None:
        """RecBole's hook that reads the files. It first finds out whether they hold a column of sequences."""
        if self.benchmark_filename_list and isinstance(self, SequentialDataset):
            field = self.iid_field + self.config["LIST_SUFFIX"]
            files = [open_atomic(self.config, path) for path in inter_files(self.config)]
            self.sequence_column = field if any(file.has(field) for file in files) else None
            if self.sequence_column is None and "token_seq" in files[0].types:
                other = files[0].fields[files[0].types.index("token_seq")]
                self.notes.append(
                    f"Sequences are built from the rows. If '{other}' holds them, name it '{field}'."
                )
        super()._load_data(token, dataset_path)
        if not self.benchmark_filename_list:
            return
        if ignored := [key for key in _FILTERS if given_by_user(self.config, key)]:
            self.notes.append(
                f"As in RecBole, files that come split are not filtered by {', '.join(ignored)}."
            )

    def _set_alias(self, alias_name: str, default_value: list[str]) -> None:
        """As RecBole's, but the items in a column of sequences are numbered together with all other items."""
        super()._set_alias(alias_name, default_value)
        if (
            alias_name == "item_id"
            and self.sequence_column
            and self.sequence_column not in self.alias[alias_name]
        ):
            self.alias[alias_name] = np.append(self.alias[alias_name], self.sequence_column)
            self.aliased_here = True
            self.differs_from_stock.append(
                f"Without alias_of_item_id, RecBole numbers the items in {self.sequence_column} apart."
            )

    def _remap_ID_all(self) -> None:
        if self.benchmark_filename_list and isinstance(self, KnowledgeBasedDataset):
            self._drop_dead_links()
        super()._remap_ID_all()

    def _benchmark_presets(self) -> None:
        """RecBole's presets, which only work with a sequence column, and expect it under a fixed name."""
        if self.sequence_column is None:
            return
        self.item_id_list_field = self.sequence_column
        super()._benchmark_presets()

    def build(self) -> list[Dataset]:
        """The training, validation and test parts."""
        if not self.benchmark_filename_list:
            return super().build()
        self._change_feat_format()
        if self.sequence_column:
            self._complete_sequences()
        files = self._file_of(self.inter_feat[FILE_ROW].numpy())
        rows = [np.flatnonzero(files == file) for file in range(len(self.file_size_list))]
        if not len(rows[0]):
            raise InputError(f"{inter_files(self.config)[0]} has no interaction with another before it.")
        if len(rows) == 2:
            rows.insert(1, rows[0][:0])  # with two files, the validation split is empty
        parts = self._split(rows)
        if self.sequence_column:
            for part in parts:
                part.given_sequences = part.inter_feat[self.sequence_column].numpy()
                self._fit_sequences(part.inter_feat)
        return parts

    def _file_of(self, rows: np.ndarray) -> np.ndarray:
        """The index of the file that each of these rows came from."""
        return np.cumsum(self.file_size_list).searchsorted(rows, side="right")

    def _change_feat_format(self) -> None:
        super()._change_feat_format()
        if self.benchmark_filename_list and isinstance(self, SequentialDataset) and not self.sequence_column:
            self.data_augmentation()

    def sort(self, by: Any, ascending: Any = True) -> None:
        """File by file, so that no sequence holds an item of a later split, whatever the timestamps say."""
        if not self.benchmark_filename_list:
            super().sort(by, ascending)
        elif FILE_ROW in self.inter_feat:
            rows, times = self.inter_feat[FILE_ROW].numpy(), self.numbers_in_files(self.time_field)
            if times is None or np.isnan(times).any():
                times = np.arange(len(rows))
                self.notes.append(f"Not every row has a '{self.time_field}', so sequences follow the rows.")
            order = np.lexsort((times[rows], self._file_of(rows), self.inter_feat[self.uid_field].numpy()))
            self.inter_feat = take(self.inter_feat, order)

    def _complete_sequences(self) -> None:
        """Drop the rows whose sequence is empty, and add what the model needs beside each sequence."""
        lengths = self.inter_feat[self.item_list_length_field].numpy()
        if empty := np.count_nonzero(lengths == 0):
            self.notes.append(f"{empty:,} rows have nothing in {self.sequence_column}, and are left out.")
            self.inter_feat = take(self.inter_feat, np.flatnonzero(lengths))
        if hasattr(self, "neg_item_list_field"):  # DIEN wants a negative beside each item of a sequence
            sequences = self.inter_feat[self.sequence_column]
            drawn = self.seq_sampler.sample_neg_sequence(sequences.numpy().ravel())
            self.inter_feat[self.neg_item_list_field] = drawn.view_as(sequences) * (sequences > 0)
        if lengths.max() > self.max_item_list_len and self.config["model"] in _FIXED_WIDTH | _BOUNDED_WIDTH:
            self.notes.append(
                f"Sequences hold up to {lengths.max():,} items. The model sees the last "
                f"{self.max_item_list_len} (MAX_ITEM_LIST_LENGTH)."
            )

    def _fit_sequences(self, rows: Interaction) -> None:
        """Pad the sequences to MAX_ITEM_LIST_LENGTH, or keep their last items, if the model needs it."""
        given, width = rows[self.sequence_column].shape[1], self.max_item_list_len
        model = self.config["model"]
        if not (model in _FIXED_WIDTH or (model in _BOUNDED_WIDTH and given > width)):
            return
        lengths = rows[self.item_list_length_field]
        kept = lengths.clamp(max=width)
        rows[self.item_list_length_field] = kept
        places = (lengths - kept)[:, None] + torch.arange(width)
        places[places >= lengths[:, None]] = given  # the column of zeros that is added below
        for field in rows:
            values = rows[field]
            if field.endswith(self.config["LIST_SUFFIX"]) and values.shape[1:2] == (given,):
                padded = torch.cat([values, torch.zeros_like(values[:, :1])], dim=1)
                rows[field] = padded[torch.arange(len(values))[:, None], places]
