"""Bringing each user's rows together in bounded memory, whatever their order."""

import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import pyarrow as pa

from recbole_fair.compiled import kernel
from recbole_fair.errors import InputError
from recbole_fair.parallel import frozen

ROWS_IN_MEMORY = 2_000_000
BITS = 6  # of a user's hash, for each round of dealing rows into files
ROWS_DEALT_AT_ONCE = 1 << 18  # so few stay in the processor's cache
_CRC_OF_BYTE = np.array(
    [zlib.crc32(bytes([byte]), 0xFFFFFFFF) ^ 0xFFFFFFFF for byte in range(256)], np.uint32
)


def whole_users(batches: Iterable[pa.RecordBatch], folder: Path | None, depth: int = 0) -> Iterator[pa.Table]:
    """Tables that each hold all rows of their users, who are the first column, as text.

    The other rows wait in `folder`.
    """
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
                for start in range(0, len(table), ROWS_DEALT_AT_ONCE):
                    _deal(table.slice(start, ROWS_DEALT_AT_ONCE).combine_chunks(), writers, depth)
        del first, table
        for file in files:
            with file:
                file.seek(0)
                yield from whole_users(pa.ipc.open_stream(file), folder, depth + 1)


def hashes(users: pa.Array) -> np.ndarray:
    """(users,): the CRC-32 of each id. The tables of `whole_users` come in rising order of these hashes."""
    users = users.cast(pa.string())
    _, starts, text = users.buffers()
    starts = np.frombuffer(starts, np.int32)[users.offset : users.offset + len(users) + 1]
    return _crc32(frozen(np.frombuffer(text, np.uint8)), frozen(starts))


@kernel
def _crc32(text: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """`zlib.crc32` of each run of the bytes `text`, without a Python object for each."""
    found = np.empty(len(starts) - 1, np.uint32)
    for run in range(len(found)):
        state = np.uint32(0xFFFFFFFF)
        for at in range(np.uint64(starts[run]), np.uint64(starts[run + 1])):
            state = np.uint32(_CRC_OF_BYTE[np.uint8(state ^ text[at])] ^ state >> np.uint32(8))
        found[run] = ~state
    return found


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
    next_bits = (hashes(table.column(0).chunk(0)) << depth * BITS) >> (32 - BITS)
    files = next_bits.astype(np.uint8)
    table, start = table.take(np.argsort(files, kind="stable")), 0
    for writer, count in zip(writers, np.bincount(files, minlength=len(writers)).tolist(), strict=True):
        writer.write_table(table.slice(start, count))
        start += count
