"""A log that is a Spark DataFrame. Each partition is scanned where it lies, and only tallies travel."""

import pickle
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from recbole_fair.errors import InputError
from recbole_fair.files.reading.formats import RowPlaces
from recbole_fair.files.reading.typed import BATCH_VALUES, MemoryTable
from recbole_fair.files.systems.log_scan import LogScanner, ScannedLog

SAMPLED_ROWS = 10_000
_MERGING_TASKS = (16, 1)  # the scans are added up in two rounds, so that the driver receives only one
_PACKED = "packed binary"


def is_spark_frame(table: Any) -> bool:
    """Whether `table` is a Spark DataFrame. Spark is not imported to tell."""
    return type(table).__module__.startswith("pyspark.sql") and hasattr(type(table), "mapInArrow")


def first_rows(frame: Any) -> pa.Table:
    """A sample of `frame`, by which its columns are chosen and checked."""
    rows = _plainly_named(frame).limit(SAMPLED_ROWS).mapInArrow(_pack_each, _PACKED).collect()
    if not rows:
        raise InputError("The Spark DataFrame has no rows.")
    return pa.Table.from_batches([_unpacked(row.packed) for row in rows]).rename_columns(frame.columns)


def scan_frame(frame: Any, scanner: LogScanner) -> ScannedLog:
    """What `scanner` finds in all of `frame`. Spark brings each list's rows together."""
    from pyspark.sql import functions as sql

    table, names = scanner.layout.table, frame.columns
    fields = MemoryTable(table.source.path, table.source.data).fields
    read = {fields[position][0] for position in table.columns.values()}
    # The columns keep their places, and those that are not read are emptied before the shuffle.
    frame = _plainly_named(frame)
    frame = frame.select(
        [
            frame[one.name] if name in read else sql.lit(None).cast(one.dataType).alias(one.name)
            for name, one in zip(names, frame.schema, strict=True)
        ]
    )
    keys = []
    for name, inner in (fields[table.columns[role]] for role in scanner.layout.keys):
        column = frame[names.index(name)]
        keys.append(sql.coalesce((column if inner is None else column[inner]).cast("string"), sql.lit("")))
    if keys:
        frame = frame.repartition(*keys).sortWithinPartitions(*keys)
    scans = frame.mapInArrow(partial(_scan_partition, scanner=scanner), _PACKED)
    for n_tasks in _MERGING_TASKS:
        scans = scans.repartition(n_tasks).mapInArrow(_merge_scans, _PACKED)
    (row,) = scans.collect()
    found = _unpacked(row.packed)
    if isinstance(found, str):
        raise InputError(found)
    return found


def _plainly_named(frame: Any) -> Any:
    """`frame` with numbered columns. `mapInArrow` fails on a name with a dot in it."""
    return frame.toDF(*(f"c{position}" for position in range(len(frame.columns))))


def _scan_partition(batches: Iterable[pa.RecordBatch], scanner: LogScanner) -> Iterator[pa.RecordBatch]:
    """The scan of one partition, or the words of a refusal, which Spark would bury in a traceback."""
    try:
        yield _packed(scanner.scan(_read(batches, scanner)))
    except InputError as error:
        yield _packed(str(error))


def _read(
    batches: Iterable[pa.RecordBatch], scanner: LogScanner
) -> Iterator[tuple[pa.RecordBatch, RowPlaces]]:
    """Spark's small `batches`, gathered into larger ones and read as any table in memory is."""
    layout, n_rows = scanner.layout.table, 0
    held: list[pa.RecordBatch] = []

    def read_held() -> Iterator[tuple[pa.RecordBatch, RowPlaces]]:
        rows = pa.Table.from_batches(held).rename_columns(layout.source.data.column_names)
        source = replace(layout.source, data=rows)
        for batch, places in replace(layout, source=source).batches(as_stored=True):
            yield batch, replace(places, unit="a partition's batch, row")

    for batch in batches:
        if held and n_rows + len(batch) > BATCH_VALUES:
            yield from read_held()
            held, n_rows = [], 0
        held.append(batch)
        n_rows += len(batch)
    if held:
        yield from read_held()


def _merge_scans(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The sum of the packed scans in `batches`, or else a refusal among them."""
    total = None
    for packed in (cell for batch in batches for cell in batch.column(0)):
        found = _unpacked(packed.as_py())
        if total is None or isinstance(found, str):
            total = found
        elif isinstance(total, ScannedLog):
            try:
                total.merge(found)
            except InputError as error:
                total = str(error)
    if total is not None:
        yield _packed(total)


def _pack_each(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    return map(_packed, batches)


def _packed(value: Any) -> pa.RecordBatch:
    return pa.record_batch({"packed": pa.array([zlib.compress(pickle.dumps(value), 1)], pa.binary())})


def _unpacked(packed: bytes) -> Any:
    return pickle.loads(zlib.decompress(packed))
