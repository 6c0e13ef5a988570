"""From the batches of a log's rows to whole lists, in bounded memory.

A list's rows mostly stand together, and only the ends of the batches cut lists. Whether that holds is known
once all keys have been seen. If it does not, the rows are read again and brought together on disk.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from tempfile import TemporaryFile
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_fair.errors import InputError
from recbole_fair.files.reading.cells import as_text, is_text
from recbole_fair.files.reading.source import PLACE
from recbole_fair.files.systems.contradictions import say_request_column

KEYS_IN_MEMORY = 32_000_000
MOST_ROWS_IN_A_LIST = 2_000_000
_ENDS_HELD = 200
_FILE_BITS = 7

Uniform = Callable[[pa.RecordBatch], pa.RecordBatch]  # gives the batches of any file the same types


def changes(cells: pa.Array) -> np.ndarray:
    """(rows − 1,): a mask of the `cells`, from the second on, that differ from the one before."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.indices
    if pa.types.is_integer(cells.type) or pa.types.is_timestamp(cells.type):
        values = pa.Array.from_buffers(cells.type, len(cells), [None, cells.buffers()[1]], 0, cells.offset)
        differs = (numbers := values.to_numpy())[1:] != numbers[:-1]
        if cells.null_count:  # what stands in the place of a missing value is arbitrary
            is_there = cells.is_valid().to_numpy(zero_copy_only=False)
            differs = (differs & is_there[1:]) | (is_there[1:] != is_there[:-1])
        return differs
    if not is_text(cells.type) or cells.null_count:
        cells = as_text(cells)
    return pc.not_equal(cells[1:], cells[:-1]).to_numpy(zero_copy_only=False)


def whole_lists(
    batches: Iterable[pa.RecordBatch], keys: Sequence[str], uniform: Uniform
) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
    """The same rows in batches that cut no run of equal `keys`, each with where its runs start and end.

    The first and last run of a batch may go on in its neighbours, so they are made `uniform` and joined.
    """
    ends: list[pa.RecordBatch] = []

    def inner_lists(batch: pa.RecordBatch) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        starts = _list_starts(batch, keys)
        first, last = starts[1], max(starts[-2], starts[1])
        ends.append(uniform(batch.take(np.r_[:first, last : len(batch)])))
        if first < last:
            yield batch[first:last], starts[1:-1] - first

    for batch in batches:
        if not keys:
            yield batch, _list_starts(batch, keys)
            continue
        yield from inner_lists(batch)
        if len(ends) > _ENDS_HELD or sum(map(len, ends)) > 2 * MOST_ROWS_IN_A_LIST:
            joined = as_one_batch(ends)
            ends.clear()
            yield from inner_lists(joined)
            if len(ends[0]) > MOST_ROWS_IN_A_LIST:
                raise InputError(f"A list has more than {MOST_ROWS_IN_A_LIST:,} rows. {say_request_column()}")
    if ends:
        joined = as_one_batch(ends)
        yield joined, _list_starts(joined, keys)


def brought_together(
    batches: Iterable[pa.RecordBatch], keys: Sequence[str], uniform: Uniform
) -> Iterator[pa.RecordBatch]:
    """The same rows, made `uniform`, in an order in which those with equal `keys` stand together."""
    from recbole_fair.serving.shuffling import whole_users

    def keyed(batch: pa.RecordBatch) -> pa.RecordBatch:
        key = pc.binary_join_element_wise(*(batch[role] for role in keys), "/")
        return batch.add_column(0, "list", key)

    for table in whole_users((keyed(uniform(batch)) for batch in batches), None):
        codes = [table[role].combine_chunks().dictionary_encode().indices.to_numpy() for role in keys]
        yield as_one_batch(table.drop_columns("list").take(np.lexsort(codes)).to_batches())


def as_one_batch(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    """The rows of `batches`, which have the same types and at least one row among them."""
    return pa.Table.from_batches(batches).combine_chunks().to_batches()[0]


class SeenKeys(ExitStack):
    """Tells whether any of very many 64-bit keys came twice. Beyond `KEYS_IN_MEMORY` they wait on disk."""

    def __init__(self) -> None:
        super().__init__()
        self._keys, self._count = np.empty(KEYS_IN_MEMORY, np.uint64), 0
        self._files: list[IO[bytes]] = []

    def add(self, keys: np.ndarray) -> None:
        """Take the next `keys`."""
        while len(keys):
            if self._count == len(self._keys):
                self._spill()
            fitting = keys[: len(self._keys) - self._count]
            self._keys[self._count : self._count + len(fitting)] = fitting
            self._count, keys = self._count + len(fitting), keys[len(fitting) :]

    def any_twice(self) -> bool:
        """Whether a key has come more than once."""
        if not self._files:
            return _has_repeats(self._keys[: self._count])
        self._spill()
        for file in self._files:
            file.seek(0)
        return any(_has_repeats(np.fromfile(file, np.uint64)) for file in self._files)

    def _spill(self) -> None:
        """Deal the keys in memory into files by their first bits."""
        if not self._files:
            for _ in range(1 << _FILE_BITS):
                self._files.append(self.enter_context(TemporaryFile()))  # noqa: SIM115 (this closes them)
        keys, self._count = self._keys[: self._count], 0
        keys.sort()
        lowest = np.arange(1, len(self._files), dtype=np.uint64) << np.uint64(64 - _FILE_BITS)
        for file, part in zip(self._files, np.split(keys, np.searchsorted(keys, lowest)), strict=True):
            file.write(part.tobytes())


def _has_repeats(keys: np.ndarray) -> bool:
    """Whether two of the `keys` are equal. They are sorted in place."""
    keys.sort()
    return bool((keys[1:] == keys[:-1]).any())


def _list_starts(batch: pa.RecordBatch, keys: Sequence[str]) -> np.ndarray:
    """The first row of each list in `batch`, and last the number of rows."""
    if keys:
        is_new = changes(batch[keys[0]])
        for role in keys[1:]:
            is_new |= changes(batch[role])
    elif PLACE in batch.schema.names:
        is_new = np.diff(batch[PLACE].to_numpy()) <= 0
    else:
        return np.arange(len(batch) + 1)
    return np.concatenate([[0], np.flatnonzero(is_new) + 1, [len(batch)]])
