"""Tables whose columns have types: Parquet, JSON lines, and those in memory."""

import json
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from recbole_fair.errors import InputError
from recbole_fair.files.reading.formats import ColumnBlock, RowPlaces, TableFormat, check_size
from recbole_fair.files.reading.header import Header, Likeness, shorten
from recbole_fair.files.reading.list_cells import is_list, lengths_of, regrouped
from recbole_fair.files.reading.text import Text

BATCH_VALUES = 1 << 18


class Typed(TableFormat):
    """The fields of a record, or of a list of records, count as columns of their own."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path

    @abstractmethod
    def schema(self) -> pa.Schema: ...

    @abstractmethod
    def batches(self, names: list[str]) -> Iterator[tuple[pa.RecordBatch, RowPlaces]]: ...

    @cached_property
    def _fields(self) -> list[tuple[str, str | None]]:
        """Each column, or each field of it."""
        fields: list[tuple[str, str | None]] = []
        for column in self.schema():
            kind = column.type.value_type if is_list(column.type) else column.type
            inner = [field.name for field in kind] if pa.types.is_struct(kind) else [None]
            fields += [(column.name, name) for name in inner]
        return fields

    def header(self, likeness: Likeness) -> Header:
        names = [inner or column for column, inner in self._fields]
        titles = [
            f"{column}.{inner}" if inner and names.count(inner) > 1 else inner or column
            for column, inner in self._fields
        ]
        return Header(self.path, tuple(titles))

    def blocks(self, header: Header, positions: Sequence[int]) -> Iterator[ColumnBlock]:
        wanted = [self._fields[position] for position in positions]
        for batch, places in self.batches(self._columns(positions)):
            yield ColumnBlock([_field(batch, column, inner) for column, inner in wanted], places)

    def _columns(self, positions: Sequence[int]) -> list[str]:
        return list(dict.fromkeys(self._fields[position][0] for position in positions))


def _field(batch: pa.RecordBatch, name: str, inner: str | None) -> pa.Array:
    column = batch.column(name) if name in batch.schema.names else pa.nulls(len(batch))
    if inner is None:
        return column
    records = column.flatten() if is_list(column.type) else column
    if not pa.types.is_struct(records.type) or records.type.get_field_index(inner) < 0:
        return pa.nulls(len(batch))
    values = records.flatten()[records.type.get_field_index(inner)]
    return values if records is column else regrouped(values, lengths_of(column))


class Parquet(Typed):
    """One file, or a folder of them. Folders named like `day=2024-01-31` add a column."""

    @cached_property
    def _parts(self) -> list[tuple[Path, dict[str, str | None]]]:
        if self.path.is_file():
            return [(self.path, {})]
        import pyarrow.dataset as ds

        if (self.path / "_delta_log").exists():
            raise InputError(f"{self.path} is a Delta table, which is not read. Export it as plain Parquet.")
        try:
            found = ds.dataset(self.path, format="parquet", partitioning="hive")
        except pa.ArrowInvalid as error:
            raise InputError(
                f"{self.path} is a folder, and so must hold Parquet files alone. {str(error).split(': ')[0]}."
            ) from None
        if not found.files:
            raise InputError(f"{self.path} is a folder without Parquet files. Check the path.")
        keys = ds.get_partition_keys(next(found.get_fragments()).partition_expression)
        as_text = ds.partitioning(pa.schema(dict.fromkeys(keys, pa.string())), flavor="hive")  # 007 is not 7
        return [
            (
                Path(file),
                ds.get_partition_keys(as_text.parse(f"/{Path(file).relative_to(self.path).as_posix()}")),
            )
            for file in sorted(found.files)
        ]

    def schema(self) -> pa.Schema:
        import pyarrow.parquet as pq

        file, keys = self._parts[0]
        schema = pq.read_schema(file)
        return pa.schema([*schema, *((key, pa.string()) for key in keys if key not in schema.names)])

    def batches(self, names: list[str]) -> Iterator[tuple[pa.RecordBatch, RowPlaces]]:
        import pyarrow.parquet as pq

        for path, keys in self._parts:
            metadata = pq.read_metadata(path)
            chunks = _chunks(metadata, names)
            # Text stays coded, as a long value that repeats would otherwise be spelt out in every row.
            text = {chunk.path_in_schema for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"}
            file = pq.ParquetFile(
                path, metadata=metadata, read_dictionary=text, buffer_size=1 << 20, pre_buffer=False
            )
            stored = [name for name in names if name in file.schema_arrow.names]
            if absent := set(names) - {*stored, *keys}:
                raise InputError(f"{path} has no column '{min(absent)}', unlike the files beside it.")
            size = max(BATCH_VALUES * metadata.num_rows // max(_most_values(chunks), 1), 1)
            unit, start = "row" if path == self.path else f"{path.relative_to(self.path)}, row", 1
            for batch in file.iter_batches(size, columns=stored):
                for name in set(names) - set(stored):
                    batch = batch.append_column(
                        name, pa.repeat(pa.scalar(keys[name], pa.string()), len(batch))
                    )
                yield batch, RowPlaces(range(start, start + len(batch)), unit)
                start += len(batch)

    def check_size(self, header: Header, positions: Sequence[int]) -> None:
        import pyarrow.parquet as pq

        rows = size = 0
        for path, _ in self._parts:
            metadata = pq.read_metadata(path)
            chunks = _chunks(metadata, self._columns(positions))
            rows += max(metadata.num_rows, _most_values(chunks))
            size += sum(chunk.total_uncompressed_size for chunk in chunks)
            check_size(self.path, rows, size)


def _chunks(metadata: Any, names: list[str]) -> list[Any]:
    paths = [metadata.schema.column(leaf).path for leaf in range(metadata.num_columns)]
    leaves = [n for n, path in enumerate(paths) if any(f"{path}.".startswith(f"{name}.") for name in names)]
    return [metadata.row_group(group).column(n) for group in range(metadata.num_row_groups) for n in leaves]


def _most_values(chunks: list[Any]) -> int:
    """The number of values in the longest column, where each entry of a list is one."""
    totals: dict[str, int] = {}
    for chunk in chunks:
        totals[chunk.path_in_schema] = totals.get(chunk.path_in_schema, 0) + chunk.num_values
    return max(totals.values(), default=0)


class JsonLines(Typed):
    def __init__(self, text: Text) -> None:
        super().__init__(text.path)
        self.text = text

    def schema(self) -> pa.Schema:
        for batch, _ in self.batches([]):
            return batch.schema
        raise InputError(f"{self.path} is empty. It needs one JSON object on each line.")

    def batches(self, names: list[str]) -> Iterator[tuple[pa.RecordBatch, RowPlaces]]:
        start = 1
        for text in self.text.blocks():
            data, stop = self.text.utf8(text, start), start + text.count("\n")
            if not text.isspace():
                lines = {number: line for number, line in enumerate(text.split("\n"), start) if line.strip()}
                batch = _parsed(data, len(lines)) or self._parsed_by_line(lines, names)
                yield batch, RowPlaces(np.array(list(lines)))
            elif not names and stop > BATCH_VALUES:
                return
            start = stop

    def check_size(self, header: Header, positions: Sequence[int]) -> None:
        self.text.check_size()

    def _parsed_by_line(self, lines: dict[int, str], names: list[str]) -> pa.RecordBatch:
        """Arrow takes neither -Infinity nor a key with values of two types, and names no faulty line."""
        records = []
        for number, line in lines.items():
            try:
                records.append({**json.loads(line)})
            except (ValueError, TypeError, RecursionError):
                raise InputError(
                    f"{self.path}, line {number}: this is not JSON lines: '{shorten(line.strip())}'. "
                    "Write one whole object on each line."
                ) from None
        keys = names or dict.fromkeys(key for record in records for key in record)
        return pa.record_batch({key: _array([record.get(key) for record in records]) for key in keys})


def _parsed(data: bytes, n_rows: int) -> pa.RecordBatch | None:
    options = pa.json.ReadOptions(use_threads=False, block_size=len(data) + 1)
    try:
        table = pa.json.read_json(pa.py_buffer(data), options)
        # Arrow takes text such as 2024-01-31 for a time, and would write it back differently.
        if dated := [(f.name, pa.string()) for f in table.schema if pa.types.is_timestamp(f.type)]:
            as_text = pa.json.ParseOptions(explicit_schema=pa.schema(dated))
            table = pa.json.read_json(pa.py_buffer(data), options, as_text).select(table.column_names)
    except pa.ArrowInvalid:
        return None
    return table.combine_chunks().to_batches()[0] if len(table) == n_rows else None


class InMemory(Typed):
    """A pandas DataFrame, or anything that Arrow makes a table of."""

    def __init__(self, name: Path, data: Any) -> None:
        super().__init__(name)
        if hasattr(data, "iloc") and hasattr(data, "index"):
            named = [
                level for level in data.index.names if level and level not in getattr(data, "columns", ())
            ]
            frame = data.reset_index(named) if named or data.ndim == 1 else data
            self.columns = [(str(name), column) for name, column in frame.items()]
            return
        try:
            table = pa.Table.from_pylist(data) if isinstance(data, list) else pa.table(data)
        except (TypeError, ValueError, AttributeError) as error:
            raise InputError(
                f"{name} is a {type(data).__name__}, which is no table ({shorten(str(error))}). Give a path, "
                "or a DataFrame with named columns."
            ) from None
        self.columns = list(zip(table.column_names, table.columns, strict=True))

    def schema(self) -> pa.Schema:
        return pa.schema([(name, _rows(column, 0, 1000).type) for name, column in self.columns])

    def batches(self, names: list[str]) -> Iterator[tuple[pa.RecordBatch, RowPlaces]]:
        columns, length = dict(self.columns), len(self.columns[0][1])
        for start in range(0, length, BATCH_VALUES):
            stop = min(start + BATCH_VALUES, length)
            batch = pa.record_batch({name: _rows(columns[name], start, stop) for name in names})
            yield batch, RowPlaces(range(start + 1, stop + 1), "row")

    def check_size(self, header: Header, positions: Sequence[int]) -> None:
        """It fits already."""


def _rows(column: Any, start: int, stop: int) -> pa.Array:
    if isinstance(column, pa.ChunkedArray):
        return column[start:stop].combine_chunks()
    return _array(column.iloc[start:stop])


def _array(values: Any) -> pa.Array:
    try:
        array = pa.array(values)
    except (pa.ArrowException, OverflowError):  # values of several types, such as the ids 7 and "a7"
        import pandas as pd

        array = pa.array(pd.Series(values, dtype=object).map(str, na_action="ignore"), pa.string())
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
