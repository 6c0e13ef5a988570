"""Scores from any source, a batch of lists at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from scipy.sparse import csr_array

from recbole_fair.core.exposure import NO_ITEM
from recbole_fair.core.histories import Histories

T = TypeVar("T")

BATCH_CELLS = 1 << 20
HIGHEST_MASK = -999.0
MASK_DISTANCE = 1000


@dataclass(frozen=True, eq=False)
class Batch:
    """The scores of some lists.

    Attributes:
        rows: (rows,) which lists these are.
        scores: rows × columns, as an array or a torch tensor. It has -inf for what may not be shown.
        items: rows × columns: each score's item, padded with -1. None if each column is its item.
        histories: each list's history at the time of its request. Only a rescorer is given it.
        hidden: rows × items: what may not be shown, even without a score. Only a rescorer is given it.
    """

    rows: np.ndarray
    scores: Any
    items: np.ndarray | None = None
    histories: Histories | None = None
    hidden: csr_array | None = None

    def on_host(self) -> np.ndarray:
        """The scores as an array. It may share memory with the source, so do not write to it."""
        return self.scores if isinstance(self.scores, np.ndarray) else self.scores.cpu().numpy()


class Scores(ABC):
    """Iterating scores the lists again, in batches that together hold each row once, in any order."""

    @abstractmethod
    def __iter__(self) -> Iterator[Batch]: ...

    def map(self, function: Callable[[Batch], T]) -> list[T]:
        """`function` of each batch. Under `torchrun` the processes share the work, so all must call it."""
        return [function(batch) for batch in self]


@dataclass(frozen=True, eq=False)
class DenseScores(Scores):
    """A whole matrix of scores, as one batch."""

    matrix: Any  # lists × items

    def __iter__(self) -> Iterator[Batch]:
        yield Batch(np.arange(len(self.matrix)), self.matrix)


@dataclass(frozen=True, eq=False)
class SparseScores(Scores):
    """Candidates from a table. Lists of like length share a batch, so little of it is padding."""

    matrix: csr_array  # lists × items; a stored -inf is a candidate that may not be shown

    def __iter__(self) -> Iterator[Batch]:
        matrix, lengths = self.matrix, np.diff(self.matrix.indptr)
        longest_first, first = np.argsort(-lengths, kind="stable"), 0
        while first < len(lengths):
            width = max(int(lengths[longest_first[first]]), 1)
            rows = longest_first[first : first + max(BATCH_CELLS // width, 1)]
            first += len(rows)
            filled = np.arange(width) < lengths[rows, None]
            places = np.where(filled, matrix.indptr[rows, None] + np.arange(width), 0)
            scores, items = matrix.data[places], matrix.indices[places]
            yield Batch(rows, np.where(filled, scores, -np.inf), np.where(filled, items, NO_ITEM))


@dataclass(frozen=True, eq=False)
class ChangedScores(Scores):
    """Another source's scores, each batch passed through `change`, which gives new scores or a new batch."""

    source: Scores
    change: Callable[[Batch], Any]

    def __iter__(self) -> Iterator[Batch]:
        return map(self._changed, self.source)

    def map(self, function: Callable[[Batch], T]) -> list[T]:
        return self.source.map(lambda batch: function(self._changed(batch)))

    def _changed(self, batch: Batch) -> Batch:
        changed = self.change(batch)
        return changed if isinstance(changed, Batch) else replace(batch, scores=changed)


def find_masks(scores: np.ndarray) -> np.ndarray:
    """Which finite scores stand for "filtered out", as -1e9 or the lowest float32 do.

    A mask is at most -999, and a thousand times as far from 0 as both the next score up and a typical one.
    """
    low = (scores <= HIGHEST_MASK) & (scores > -np.inf)
    if not low.any():
        return low
    rest = scores[scores > HIGHEST_MASK]
    levels = -np.unique(scores[low]).astype(float)[::-1]  # distances from 0, nearest first
    usual = max(float(np.median(np.abs(rest))), -float(rest.min())) if len(rest) else levels[0]
    jumps = levels / MASK_DISTANCE >= np.maximum(np.append(0, levels[:-1]), usual)
    if not jumps.any():
        return np.zeros_like(low)
    return low & (scores <= -levels[jumps.argmax()])
