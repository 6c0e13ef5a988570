"""Borrowed samples as further training rows, drawn anew for each epoch."""

import copy
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from recbole.data.interaction import Interaction
from scipy.sparse import csr_array

from recbole_fair.errors import InputError
from recbole_fair.plugin.training.adapters import Adapter
from recbole_fair.plugin.training.loaders import batches, count_batches
from recbole_fair.plugin.training.methods import TrainingContext
from recbole_fair.plugin.training.negatives import SparingSampler, exhausted_user, redraw

logger = logging.getLogger("recbole_fair")


class BorrowedRows:
    """Makes training rows of borrowed samples.

    Each is one of the borrower's own rows, picked at random, with another target item. So it has a real
    prefix or context of that user, and the data set itself stays as it is.

    Args:
        weights: Users × items: how often each sample is drawn in an epoch, on average.
        loader: The training loader.
        model: The model that is trained.
        adapter: What is known of that model.
        context: The training data and the seed.
    """

    def __init__(
        self, weights: csr_array, loader: Any, model: Any, adapter: Adapter, context: TrainingContext
    ) -> None:
        self.weights, self.model, self.adapter, self.context = weights, model, adapter, context
        loader = getattr(loader, "general_dataloader", loader)
        self.dataset, self.label_field = loader._dataset, loader.config["LABEL_FIELD"]
        owners = self.dataset.inter_feat[self.dataset.uid_field].numpy()
        self.rows_by_user = np.argsort(owners, kind="stable")
        self.row_counts = np.bincount(owners, minlength=weights.shape[0])
        self.first_rows = self.row_counts.cumsum() - self.row_counts

        samples = weights.tocoo()
        usable = self.row_counts[samples.row] > 0
        if not usable.all():
            logger.warning("%d borrowed samples are unused: their users have no training row.", sum(~usable))
        self.users, self.items, self.rates = samples.row[usable], samples.col[usable], samples.data[usable]
        if loader.neg_sample_args["distribution"] != "none":
            self._require_negatives(_drawable(loader._sampler), loader.config["repeatable"])
        if adapter.negative_columns:
            self._require_negatives(np.arange(weights.shape[1]) > 0, repeatable=False)

    def mix_into(self, loader: Any, epoch: int) -> tuple[Any, int]:
        """A stand-in for `loader` during one epoch, and the number of borrowed rows in it."""
        if hasattr(loader, "general_dataloader"):
            with_triples = copy.copy(loader)
            with_triples.general_dataloader, count = self.mix_into(loader.general_dataloader, epoch)
            return with_triples, count
        random = np.random.default_rng([self.context.seed, epoch])
        rows = self._draw(random)
        return _MixedEpoch(loader, rows, self, random), len(rows) - len(self.dataset)

    def _draw(self, random: np.random.Generator) -> Interaction:
        """The real rows, followed by one epoch's borrowed ones."""
        draws = (self.rates + random.random(len(self.rates))).astype(np.int64)
        users, items = self.users.repeat(draws), self.items.repeat(draws)
        templates = self.rows_by_user[self.first_rows[users] + random.integers(self.row_counts[users])]
        real = len(self.dataset)
        sources = torch.cat([torch.arange(real), torch.from_numpy(templates)])
        table = self.dataset.inter_feat
        columns = {name: table[name].index_select(0, sources) for name in table}
        columns[self.dataset.iid_field][real:] = torch.from_numpy(items)
        if self.label_field in columns:
            columns[self.label_field][real:] = 1
        return Interaction(columns)

    def finish(self, batch: Interaction, random: np.random.Generator) -> Interaction:
        """Mend the columns of `batch` that RecBole derived without knowing of borrowed items.

        New negatives are drawn from `random`.
        """
        # Copies, as SciPy cannot index by arrays whose memory is torch's.
        users = batch[self.dataset.uid_field].numpy().copy()
        if self.adapter.retarget is not None:
            borrowed = self.weights[users, batch[self.dataset.iid_field].numpy().copy()] > 0
            self.adapter.retarget(self.model, batch, torch.from_numpy(borrowed))
        for attribute in self.adapter.negative_columns:
            self._spare(users, batch[getattr(self.model, attribute)].numpy(), random)
        return batch

    def _spare(self, users: np.ndarray, negatives: np.ndarray, random: np.random.Generator) -> None:
        """Draw again, in place, each negative that its user has borrowed."""
        users = users.repeat(negatives.shape[1])
        clashes = np.flatnonzero(self.weights[users, negatives.flatten()])
        if len(clashes) > 0:
            users, history = users[clashes], self.context.history
            negatives.flat[clashes] = redraw(
                negatives.flat[clashes],
                lambda rows: random.integers(1, history.shape[1], len(rows)),
                lambda rows, drawn: self.weights[users[rows], drawn] + history[users[rows], drawn] > 0,
            )

    def _require_negatives(self, drawable: np.ndarray, repeatable: bool) -> None:
        """Refuse to borrow so much that some user has no negative left."""
        excluded = self.weights if repeatable else self.weights + self.context.history
        if (user := exhausted_user(excluded, drawable, needed=2 if repeatable else 1)) is not None:
            raise InputError(
                f"With the borrowed items, user '{self.context.user_ids[user]}' has no item left to draw as "
                "a training negative. Borrow fewer items, or use a larger catalogue."
            )


@dataclass(eq=False)
class _MixedEpoch:
    """Stands in for the loader during one epoch, and yields the real and the borrowed rows."""

    loader: Any
    rows: Interaction
    source: BorrowedRows
    random: np.random.Generator

    def __len__(self) -> int:
        return count_batches(self.loader, len(self.rows))

    def __iter__(self) -> Iterator[Interaction]:
        sampler = SparingSampler(self.loader._sampler, self.source.weights)
        rows = self.rows
        if not self.loader.shuffle:
            # The real rows keep their order, with the borrowed ones spread among them.
            real = len(self.source.dataset)
            places = np.append(np.arange(real), self.random.uniform(0, real, len(rows) - real))
            rows = rows[places.argsort(kind="stable")]
        for batch in batches(self.loader, rows, sampler):
            yield self.source.finish(batch, self.random)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)


def _drawable(sampler: Any) -> np.ndarray:
    """A mask of the items that the sampler can draw."""
    if hasattr(sampler, "drawable"):
        return sampler.drawable
    items = np.arange(sampler.item_num)
    return np.isin(items, list(sampler.prob)) if sampler.distribution == "popularity" else items > 0
