"""RecBole's training loaders, with its batches and its random draws but no Python per row."""

import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from recbole.data.dataloader import KnowledgeBasedDataLoader, TrainDataLoader, UserDataLoader
from recbole.data.dataloader.abstract_dataloader import NegSampleDataLoader
from recbole.data.interaction import Interaction
from recbole.data.utils import get_dataloader
from recbole.sampler import KGSampler
from recbole.utils import ModelType

from recbole_fair.plugin.ranks import rank, world_size
from recbole_fair.plugin.training.negatives import NegativeSampler
from recbole_fair.plugin.training.parallel import are_sharded


def train_loader(config: Any, dataset: Any, train_dataset: Any) -> Any:
    """A fresh loader of `train_dataset` for `config`. Of the whole `dataset`, only a graph is read."""
    if get_dataloader(config, "train") is UserDataLoader:
        return _UserLoader(config, train_dataset, None, shuffle=True)
    sampling = config["train_neg_sample_args"]
    sampler = None if sampling["distribution"] == "none" else NegativeSampler(config, train_dataset)
    if config["MODEL_TYPE"] != ModelType.KNOWLEDGE:
        return RowLoader(config, train_dataset, sampler, shuffle=config["shuffle"])
    triples = KGSampler(dataset, sampling["distribution"], sampling["alpha"])
    loader = KnowledgeBasedDataLoader(config, train_dataset, sampler, triples, shuffle=True)
    loader.general_dataloader = RowLoader(config, train_dataset, sampler, shuffle=True)
    return loader


class _UserLoader(UserDataLoader):
    def get_model(self, model: Any) -> None:
        """The trainer offers the model for dynamic negatives, but these batches have no negatives."""


class RowLoader(TrainDataLoader):
    """RecBole's `TrainDataLoader`, with its arguments and its batches, but indexed by arrays."""

    def __init__(self, config: Any, dataset: Any, sampler: Any, shuffle: bool) -> None:
        self._set_neg_sample_args(
            config, dataset, config["MODEL_INPUT_TYPE"], config["train_neg_sample_args"]
        )
        self.sample_size = 1  # or RecBole lists every row number as a Python object
        NegSampleDataLoader.__init__(self, config, dataset, sampler, shuffle=shuffle)
        self.sample_size = len(dataset)

    def __len__(self) -> int:
        return count_batches(self, self.sample_size)

    def __iter__(self) -> Iterator[Interaction]:
        return batches(self, self._dataset.inter_feat, self._sampler)

    def _neg_sample_by_pair_wise_sampling(self, rows: Interaction, negatives: torch.Tensor) -> Interaction:
        if self.times > 1 or self._dataset.item_feat is not None:
            return super()._neg_sample_by_pair_wise_sampling(rows, negatives)
        rows[self.neg_item_id] = negatives  # RecBole would first copy every column
        return rows


def batches(loader: Any, rows: Interaction, sampler: Any) -> Iterator[Interaction]:
    """One epoch of `rows`, batched as `loader` batches its own, with negatives from `sampler`.

    Of the loader, only the random generator is changed.
    """
    dataset = loader._dataset.copy(_IndexedByArrays(rows.interaction))
    for name in ("user_feat", "item_feat"):
        if (features := getattr(dataset, name)) is not None:
            setattr(dataset, name, _IndexedByArrays(features.interaction))
    view = copy.copy(loader)
    view._dataset, view._sampler = dataset, sampler

    # A torch DataLoader draws a seed for its workers before the order, and a second order after the
    # epoch. Both go unused, but later epochs depend on them.
    torch.empty((), dtype=torch.int64).random_(generator=loader.generator)
    order = torch.arange(len(rows))
    if loader.shuffle:
        order = torch.randperm(len(rows), generator=loader.generator)
        torch.randperm(len(rows), generator=loader.generator)
    if are_sharded(loader.config):
        # Every rank must take as many steps, so the first rows fill up the last ones, as in torch's sampler.
        own = torch.arange(rank(), _own_rows(loader, len(rows)) * world_size(), world_size())
        order = order[own % len(rows)]
    for index in order.split(loader.step):
        yield type(loader).collate_fn(view, index.numpy())


def count_batches(loader: Any, n_rows: int) -> int:
    """How many batches `loader` makes on this rank from `n_rows` rows."""
    return math.ceil(_own_rows(loader, n_rows) / loader.step)


def _own_rows(loader: Any, n_rows: int) -> int:
    """How many of the rows this rank trains on."""
    return math.ceil(n_rows / world_size()) if are_sharded(loader.config) else n_rows


class _IndexedByArrays(Interaction):
    """An `Interaction` that takes an array of rows as it is. RecBole's would make a list of it."""

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, np.ndarray | torch.Tensor):
            rows = torch.as_tensor(index)
            if rows.ndim == 1 and rows.dtype == torch.int64:
                columns = self.interaction.items()
                return Interaction({name: column.index_select(0, rows) for name, column in columns})
        return super().__getitem__(index)
