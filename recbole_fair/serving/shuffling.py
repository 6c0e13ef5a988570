"""Bringing each user's rows together in bounded memory, whatever their order."""

import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import pyarrow as pa

from recbole_fair.errors import InputError

ROWS_IN_MEMORY = 2_000_000
BITS = 6  # of a user's hash, for each round of dealing rows into files


def whole_users(batches: Iterable[pa.RecordBatch], folder: Path | None, depth: int = 0) -> Iterator[pa.Table]:
    """Tables that each hold all rows of their users, who are the first column. The rest waits in `folder`."""
    tables = _gathered(batches)
    first = next(tables, None)
    if first is None or len(first) <= ROWS_IN_MEMORY:
        yield from [] if first is None else [first]
        return
    if depth * BITS >= 32:
        user = first.column(0).value_counts().to_pylist()
        raise InputError(
            f"User '{max(user, key=lambda entry: entry['counts'])['values']}' has more than "
            f"{ROWS_IN_MEMORY:,} rows, which is the limit. Keep their best candidates."
        )
    with ExitStack() as open_files:
        # These files have no names, so the system frees them even if the process is killed.
        files = [open_files.enter_context(TemporaryFile(dir=folder)) for _ in range(1 << BITS)]
        with ExitStack() as open_writers:
            options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
            writers = [
                open_writers.enter_context(pa.ipc.new_stream(file, first.schema, options=options))
                for file in files
            ]
            for table in chain([first], tables):
                _deal(table, writers, depth)
        del first, table
        for file in files:
            with file:
                file.seek(0)
                yield from whole_users(pa.ipc.open_stream(file), folder, depth + 1)


def hashes(users: pa.Array) -> np.ndarray:
    """(users,): 32 bits for each id. The tables of `whole_users` come in rising order of these hashes."""
    return np.fromiter(map(zlib.crc32, users.cast(pa.binary()).to_numpy(False)), np.uint32)


def _gathered(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Each but the last is beyond the limit, so one within it is the last."""
    held, n_rows = [], 0
    for batch in batches:
        held.append(batch)
        if (n_rows := n_rows + len(batch)) > ROWS_IN_MEMORY:
            yield pa.Table.from_batches(held)
            held, n_rows = [], 0
    if n_rows:
        yield pa.Table.from_batches(held)


def _deal(table: pa.Table, writers: list[pa.RecordBatchStreamWriter], depth: int) -> None:
    """Write each row of `table` to one of the `writers`, by the bits of its user's hash at this `depth`."""
    users = table.column(0).combine_chunks().dictionary_encode()
    next_bits = (hashes(users.dictionary) << depth * BITS) >> (32 - BITS)
    files = next_bits.astype(np.uint8)[users.indices.to_numpy()]
    table, start = table.take(np.argsort(files, kind="stable")), 0
    for writer, count in zip(writers, np.bincount(files, minlength=len(writers)).tolist(), strict=True):
        writer.write_table(table.slice(start, count))
        start += count
