"""Scores a model in batches."""

import contextlib
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch
from recbole.data.interaction import Interaction
from recbole.data.transform import construct_transform
from recbole.evaluator import Collector
from recbole.model.general_recommender.enmf import ENMF
from recbole.utils import ModelType
from scipy.sparse import csr_array

from recbole_fair.compiled import kernel
from recbole_fair.core.exposure import NO_ITEM
from recbole_fair.core.scores import Batch, Scores
from recbole_fair.plugin import ranks
from recbole_fair.plugin.data.splits import HeldOut
from recbole_fair.plugin.evaluation.onednn import OneDnnProducts

T = TypeVar("T")

# Small enough for a batch of scores to stay in the CPU's cache until its best items have been picked.
_CELLS_PER_BATCH = 2**22
# A GPU has no such cache to fit, and waits between batches. These scores take 256 MB.
_CELLS_PER_GPU_BATCH = 2**26
_MOST_SEQUENTIAL_CELLS = 2**26
_DEFAULT_BATCH_SIZE = 4096  # RecBole's `eval_batch_size`


def _rows_per_batch(model: Any, config: Any, n_items: int) -> int:
    size = config["eval_batch_size"]
    if config["MODEL_TYPE"] == ModelType.SEQUENTIAL:
        return max(min(size, _MOST_SEQUENTIAL_CELLS // n_items), 1)
    # ENMF, like the knowledge-aware and context-aware models, holds a vector for each user-item pair.
    wide = config["MODEL_TYPE"] not in (ModelType.GENERAL, ModelType.TRADITIONAL) or isinstance(model, ENMF)
    # What a user's own scoring holds is not known, so there any size but the default is taken at its word.
    known = model.full_sort_predict.__module__.startswith("recbole.")
    if not wide and (size == _DEFAULT_BATCH_SIZE or (known and size > _DEFAULT_BATCH_SIZE)):
        size = max(size, _CELLS_PER_BATCH if config["device"].type == "cpu" else _CELLS_PER_GPU_BATCH)
    return max(size // n_items, 1)


class ModelScores(Scores):
    """A model's scores for a held-out split, with -inf for what may not be shown.

    Ranks share out whole batches, so the scores are the same for any number of them. `reseed` makes that true
    of models that draw random numbers too, and disturbs the global generator.

    Args:
        model: The trained model.
        held_out: The lists to score.
        reseed: Whether to seed torch anew for each batch.
        on_progress: Called after each batch with the number of lists done, and that of all lists.
    """

    def __init__(
        self,
        model: Any,
        held_out: HeldOut,
        *,
        reseed: bool = False,
        on_progress: Callable[[int, int], None] = lambda done, total: None,
    ) -> None:
        self.model, self.held_out, self.reseed, self.on_progress = model, held_out, reseed, on_progress
        self.config = held_out.dataset.config
        self.device = self.config["device"]
        self.n_items = held_out.relevant.shape[1]
        self.starts = range(0, len(held_out), _rows_per_batch(model, self.config, self.n_items))
        self.transform = construct_transform(self.config)
        # Once glibc has seen so large a block freed, it stops handing each batch's memory back to the
        # system. Taking it again, page by page, would cost as much as the scoring.
        np.empty(30 << 20, np.uint8)

    def __iter__(self) -> Iterator[Batch]:
        return self._batches(self.starts)

    def map(self, function: Callable[[Batch], T]) -> list[T]:
        """`function` of each batch, in order. The ranks share the batches, and each gets all results."""
        size = ranks.world_size()
        shards = ranks.gather([function(batch) for batch in self._batches(self.starts[ranks.rank() :: size])])
        return [shards[number % size][number // size] for number in range(len(self.starts))]

    def mean_ranks(self, batch: Batch) -> np.ndarray:
        """The batch's rows of RecBole's `rec.meanrank`, which GAUC needs."""
        scores = torch.as_tensor(batch.scores).to(self.device)
        if batch.items is not None:
            everything = scores.new_full((len(scores), self.n_items), -torch.inf)
            scores = everything.scatter(1, self._columns(batch.items), scores)
        collector = Collector({**self.config.final_config_dict, "metrics": ["GAUC"]})
        collector.eval_batch_collect(scores, None, *self._indices(self.held_out.relevant[batch.rows]))
        return collector.data_struct.get("rec.meanrank").cpu().numpy()

    def _batches(self, starts: range) -> Iterator[Batch]:
        for start in starts:
            stop = min(start + self.starts.step, len(self.held_out))
            if self.reseed:
                torch.manual_seed(self.config["seed"] + start)
            with _evaluating(self.model):
                scores, items = self._score(slice(start, stop))
            yield Batch(np.arange(start, stop), scores.detach().numpy() if scores.is_cpu else scores, items)
            self.on_progress(stop, len(self.held_out))

    def _score(self, rows: slice) -> tuple[torch.Tensor, np.ndarray | None]:
        """The scores of these lists, and each column's item if the columns are not the whole catalogue."""
        inputs = self.transform(self.held_out.dataset, self.held_out.inputs(rows)).to(self.device)
        scores = None
        with contextlib.suppress(NotImplementedError), OneDnnProducts():
            scores = self.model.full_sort_predict(inputs).reshape(-1, self.n_items)
            scores = scores.to(self.device, torch.promote_types(scores.dtype, torch.float32))
        if self.held_out.sampled is not None:
            sampled = self.held_out.sampled
            starts = sampled.indptr[rows.start : rows.stop + 1]
            if scores is not None and scores.is_cpu and np.diff(starts).max() > self.n_items // 4:
                scores = scores.detach().contiguous()  # gathering so many would cost more than it saves
                _keep_only(scores.numpy(), starts, sampled.indices)
                return scores, None
            items = _padded(sampled[rows])
            columns = self._columns(items)
            scores = self._predict(inputs, columns) if scores is None else scores.gather(1, columns)
            return scores.masked_fill(columns == 0, -torch.inf), items
        if scores is None:
            scores = self._predict(
                inputs, torch.arange(self.n_items, device=self.device).expand(len(inputs), -1)
            )
        scores[:, 0] = -torch.inf
        scores[self._indices(self.held_out.hidden[rows])] = -torch.inf
        return scores, None

    def _columns(self, items: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.maximum(items, 0)).long().to(self.device)

    def _indices(self, matrix: csr_array) -> tuple[torch.Tensor, ...]:
        return tuple(torch.from_numpy(axis).long().to(self.device) for axis in matrix.nonzero())

    @cached_property
    def item_features(self) -> Interaction:
        """Every item's features, on the device."""
        return self.held_out.dataset.get_item_feature().to(self.device)

    def _predict(self, inputs: Interaction, columns: torch.Tensor) -> torch.Tensor:
        """Pair by pair, for the models that cannot score the whole catalogue at once."""
        scores = torch.full(columns.shape, -torch.inf, device=self.device)
        for cells in columns.nonzero().split(self.config["eval_batch_size"]):  # item 0 is padding
            rows, places = cells.T
            fields = {name: inputs[name][rows] for name in inputs}
            fields |= {name: self.item_features[name][columns[rows, places]] for name in self.item_features}
            scores[rows, places] = self.model.predict(Interaction(fields)).reshape(-1).float()
        return scores


@contextlib.contextmanager
def _evaluating(model: Any) -> Iterator[None]:
    """Put the model in evaluation mode without gradients, and each of its layers back afterwards."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, mode in modes:
            module.training = mode


@kernel
def _keep_only(scores: np.ndarray, starts: np.ndarray, columns: np.ndarray) -> None:
    """Set every score to -inf, except in the columns that a sparse matrix lists for its row."""
    row = np.empty(scores.shape[1], scores.dtype)
    for user in range(len(scores)):
        for column in range(len(row)):
            row[column], scores[user, column] = scores[user, column], -np.inf
        for place in range(np.uint64(starts[user]), np.uint64(starts[user + 1])):
            scores[user, np.uint32(columns[place])] = row[np.uint32(columns[place])]


def _padded(matrix: csr_array) -> np.ndarray:
    """Each row's column indices, filled up with `NO_ITEM` to one width."""
    lengths = np.diff(matrix.indptr)
    items = np.full((len(lengths), max(lengths.max(), 1)), NO_ITEM, dtype=np.int32)
    items[np.arange(items.shape[1]) < lengths[:, None]] = matrix.indices
    return items
