"""Tables whose columns have types: Parquet, JSON lines, and those in memory."""

import json
import struct
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from recbole_fair.errors import InputError
from recbole_fair.files.reading.cells import simplified
from recbole_fair.files.reading.formats import ColumnBlock, RowPlaces, TableFormat, check_total_size
from recbole_fair.files.reading.header import Header, Likeness, shorten
from recbole_fair.files.reading.list_cells import is_list, lengths_of, regrouped
from recbole_fair.files.reading.text import TextFile

BATCH_VALUES = 1 << 18
_EXACT_FLOATS = 2.0**53  # a float holds every whole number below this

# A column's name and, if the column holds records or lists of records, the name of one of their fields.
Field = tuple[str, str | None]


class TypedTable(TableFormat):
    """A table at `path` in which the fields of a record, or of a list of records, count as columns."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path

    @property
    @abstractmethod
    def fields(self) -> list[Field]:
        """Each column, or each field of it."""

    @abstractmethod
    def batches(self, names: list[str]) -> Iterator[tuple[pa.RecordBatch, RowPlaces]]:
        """The columns of these `names` as they are stored, in bounded memory, with the rows' places."""

    def header(self, likeness: Likeness) -> Header:
        uses = Counter(inner or column for column, inner in self.fields)
        titles = [
            f"{column}.{inner}" if inner and uses[inner] > 1 else inner or column
            for column, inner in self.fields
        ]
        return Header(self.path, tuple(titles))

    def blocks(self, header: Header, positions: Sequence[int]) -> Iterator[ColumnBlock]:
        wanted = [self.fields[position] for position in positions]
        for batch, places in self.batches(self._column_names(positions)):
            yield ColumnBlock([simplified(_values_of(batch, *field)) for field in wanted], places)

    def _column_names(self, positions: Sequence[int]) -> list[str]:
        """The stored columns that hold the fields at these positions."""
        return list(dict.fromkeys(self.fields[position][0] for position in positions))


def _fields_in(columns: Iterable[pa.Field]) -> list[Field]:
    """What can be read from `columns`: each column, or each field of one that holds records."""
    fields: list[Field] = []
    for column in columns:
        kind = column.type.value_type if is_list(column.type) else column.type
        inner_names = [field.name for field in kind] if pa.types.is_struct(kind) else [None]
        fields += [(column.name, name) for name in inner_names]
    return fields


def _values_of(batch: pa.RecordBatch, name: str, inner: str | None) -> pa.Array:
    """One field of a batch. It is all missing if no row of this batch has it."""
    column = batch.column(name) if name in batch.schema.names else pa.nulls(len(batch))
    if inner is None:
        return column
    records = column.flatten() if is_list(column.type) else column
    if not pa.types.is_struct(records.type) or records.type.get_field_index(inner) < 0:
        return pa.nulls(len(batch))
    values = records.flatten()[records.type.get_field_index(inner)]
    return values if records is column else regrouped(values, lengths_of(column))


class ParquetFile(TypedTable):
    """One Parquet file."""

    @cached_property
    def fields(self) -> list[Field]:
        import pyarrow.parquet as pq

        schema = pq.read_schema(self.path)
        if any(b"pandas." in value for field in schema for value in (field.metadata or {}).values()):
            # Arrow knows pandas' intervals and periods only once pandas has handed one over.
            import pandas as pd

            pa.array(pd.arrays.IntervalArray.from_breaks([0, 1]))
            schema = pq.read_schema(self.path)
        return _fields_in(schema)

    def batches(self, names: list[str]) -> Iterator[tuple[pa.RecordBatch, RowPlaces]]:
        import pyarrow.parquet as pq

        metadata = pq.read_metadata(self.path)
        chunks = _chunks(metadata, names)
        # Text stays coded, as a long value that repeats would otherwise be spelt out in every row.
        text = {chunk.path_in_schema for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"}
        spans = {column.path for column in metadata.schema if column.converted_type == "INTERVAL"}
        values_per_row = max(_most_values(chunks), 1) / max(metadata.num_rows, 1)
        start = 1
        with pq.ParquetFile(
            self.path, metadata=metadata, read_dictionary=text, buffer_size=1 << 20, pre_buffer=False
        ) as file:
            for batch in file.iter_batches(max(int(BATCH_VALUES / values_per_row), 1), columns=names):
                for name in spans.intersection(names):
                    batch = batch.set_column(batch.schema.get_field_index(name), name, _as_spans(batch[name]))
                yield batch, RowPlaces(range(start, start + len(batch)), "row")
                start += len(batch)

    def sizes(self, header: Header, positions: Sequence[int]) -> Iterator[tuple[int, int]]:
        import pyarrow.parquet as pq

        metadata = pq.read_metadata(self.path)
        chunks = _chunks(metadata, self._column_names(positions))
        rows = max(metadata.num_rows, _most_values(chunks))
        yield rows, sum(chunk.total_uncompressed_size for chunk in chunks)


def _as_spans(column: pa.Array) -> pa.Array:
    """Parquet's intervals, which Arrow leaves as 12 bytes: the months, days and milliseconds."""
    spans: list[tuple[int, int, int] | None] = []
    for stored in column.to_pylist():
        if stored is None:
            spans.append(None)
        else:
            months, days, milliseconds = struct.unpack("<3I", stored)
            spans.append((months, days, milliseconds * 10**6))
    return pa.array(spans, pa.month_day_nano_interval())


def _chunks(metadata: Any, names: list[str]) -> list[Any]:
    """Parquet's description of each piece of these columns, in every group of rows."""
    paths = [metadata.schema.column(leaf).path for leaf in range(metadata.num_columns)]
    leaves = [n for n, path in enumerate(paths) if any(f"{path}.".startswith(f"{name}.") for name in names)]
    return [metadata.row_group(group).column(n) for group in range(metadata.num_row_groups) for n in leaves]


def _most_values(chunks: list[Any]) -> int:
    """The number of values in the longest column, where each entry of a list is one."""
    totals: Counter[str] = Counter()
    for chunk in chunks:
        totals[chunk.path_in_schema] += chunk.num_values
    return max(totals.values(), default=0)


class JsonLines(TypedTable):
    """A `text` file with one object on each line. Any line may bring a new key, so all are searched."""

    has_decimal_marks = False

    def __init__(self, text: TextFile) -> None:
        super().__init__(text.path)
        self.text = text

    @cached_property
    def fields(self) -> list[Field]:
        batches = self._batches(exact=[])
        try:
            check_total_size(self.path, self.text.sizes())
        except InputError:
            # Such a file can only be streamed, and its refusal must not wait for the search.
            batches = islice(batches, 1)
        found = dict.fromkeys(field for batch, _ in batches for field in _fields_in(batch.schema))
        if not found:
            raise InputError(f"{self.path} is empty. It needs one JSON object on each line.")
        # A column of records looks like a plain one in a block where it is always null or empty.
        with_records = {column for column, inner in found if inner is not None}
        return [(column, inner) for column, inner in found if inner is not None or column not in with_records]

    def batches(self, names: list[str]) -> Iterator[tuple[pa.RecordBatch, RowPlaces]]:
        known = {column for column, _ in self.fields}
        for batch, places in self._batches(names):
            if late := set(batch.schema.names) - known:
                raise InputError(
                    f"{self.path}: the key '{shorten(min(late))}' first appears near {places[0]}. In a file "
                    "this large, give the first line every key, or save the table as Parquet."
                )
            yield batch, places

    def sizes(self, header: Header, positions: Sequence[int]) -> Iterator[tuple[int, int]]:
        return self.text.sizes()

    def _batches(self, exact: list[str]) -> Iterator[tuple[pa.RecordBatch, RowPlaces]]:
        """All keys of each block of lines. The values of those named in `exact` are just as written."""
        start = 1
        for text in self.text.blocks():
            if not text.isspace():
                yield self._parsed(text, start, exact)
            start += text.count("\n")

    def _parsed(self, text: str, first_line: int, exact: list[str]) -> tuple[pa.RecordBatch, RowPlaces]:
        """One block of lines, which starts at the file's `first_line`, and its rows' places."""
        batch = _parsed_by_arrow(self.text.utf8(text, first_line), exact)
        if batch is not None and len(batch) == text.count("\n"):
            return batch, RowPlaces(range(first_line, first_line + len(batch)))
        lines = {number: line for number, line in enumerate(text.split("\n"), first_line) if line.strip()}
        if batch is None or len(batch) != len(lines):
            batch = self._parsed_by_line(lines)
        return batch, RowPlaces(np.array(list(lines)))

    def _parsed_by_line(self, lines: dict[int, str]) -> pa.RecordBatch:
        """The slower way, which also takes -Infinity and keys of several types, and names a faulty line."""
        records = []
        for number, line in lines.items():
            try:
                records.append({**json.loads(line)})
            except (ValueError, TypeError, RecursionError):
                raise InputError(
                    f"{self.path}, line {number}: this is not JSON lines: '{shorten(line.strip())}'. "
                    "Write one whole object on each line."
                ) from None
        return pa.record_batch({key: _array(values) for key, values in _columns_of(records).items()})


def _parsed_by_arrow(data: bytes, exact: list[str]) -> pa.RecordBatch | None:
    """JSON lines as a batch. None if Arrow fails, or if it may have changed a column named in `exact`."""
    options = pa.json.ReadOptions(use_threads=False, block_size=len(data) + 1)
    try:
        table = pa.json.read_json(pa.py_buffer(data), options)
        # Arrow takes text such as 2024-01-31 for a time, and would write it back differently.
        dated = [f.name for f in table.schema if f.name in exact and pa.types.is_timestamp(f.type)]
        if dated:
            as_text = pa.json.ParseOptions(explicit_schema=pa.schema(dict.fromkeys(dated, pa.string())))
            table = pa.json.read_json(pa.py_buffer(data), options, as_text).select(table.column_names)
    except pa.ArrowInvalid:
        return None
    if not len(table):
        return None
    batch = table.combine_chunks().to_batches()[0]
    if any(_may_be_changed(batch[name]) for name in exact if name in batch.schema.names):
        return None
    return batch


def _may_be_changed(column: pa.Array) -> bool:
    """Whether a column holds, at any depth, a time made from text or a float made from a long number."""
    if is_list(column.type):
        return _may_be_changed(column.flatten())
    if pa.types.is_struct(column.type):
        return any(map(_may_be_changed, column.flatten()))
    if pa.types.is_floating(column.type):
        return bool(pc.any(pc.greater_equal(pc.abs(column), _EXACT_FLOATS)).as_py())
    return pa.types.is_timestamp(column.type)


class MemoryTable(TypedTable):
    """A table that a Python caller holds.

    Args:
        name: What messages call it.
        data: A pandas DataFrame or Series, a list of dicts, or anything that Arrow makes a table of.
    """

    def __init__(self, name: Path, data: Any) -> None:
        super().__init__(name)
        self.columns: list[tuple[str, Any]]
        if hasattr(data, "iloc") and hasattr(data, "index"):
            column_names = getattr(data, "columns", ())
            levels = [level for level in data.index.names if level and level not in column_names]
            frame = data.reset_index(levels) if levels or data.ndim == 1 else data
            self.columns = [(str(name), column) for name, column in frame.items()]
            return
        try:
            if isinstance(data, list):
                data = {key: _array(values) for key, values in _columns_of(data).items()}
            table = pa.table(data)
        except (TypeError, ValueError, AttributeError) as error:
            raise InputError(
                f"{name} is a {type(data).__name__}, which is no table ({shorten(str(error))}). Give a path, "
                "or a DataFrame with named columns."
            ) from None
        self.columns = list(zip(table.column_names, table.columns, strict=True))

    @cached_property
    def fields(self) -> list[Field]:
        return _fields_in(pa.field(name, _type_of(column)) for name, column in self.columns)

    def batches(self, names: list[str]) -> Iterator[tuple[pa.RecordBatch, RowPlaces]]:
        columns, length = dict(self.columns), len(self.columns[0][1])
        for start in range(0, length, BATCH_VALUES):
            stop = min(start + BATCH_VALUES, length)
            batch = pa.record_batch({name: _slice_of(columns[name], start, stop) for name in names})
            yield batch, RowPlaces(range(start + 1, stop + 1), "row")

    def sizes(self, header: Header, positions: Sequence[int]) -> Iterator[tuple[int, int]]:
        """Nothing, since the table is in memory already."""
        return iter(())


def _columns_of(records: list[dict[str, Any]]) -> dict[str, list[Any]]:
    """The values of every key that any of the records has."""
    keys = dict.fromkeys(key for record in records for key in record)
    return {key: [record.get(key) for record in records] for key in keys}


def _type_of(column: Any) -> pa.DataType:
    """The type of an Arrow column or of a pandas one."""
    if isinstance(column, pa.ChunkedArray):
        return column.type
    kind = _array(column.iloc[:1000]).type
    inner = kind.value_type if is_list(kind) else kind
    if pa.types.is_struct(inner) or pa.types.is_null(inner):  # later rows may bring further fields
        return _array(column).type
    return kind


def _slice_of(column: Any, start: int, stop: int) -> pa.Array:
    """The rows from `start` up to `stop` of an Arrow or a pandas column, as an Arrow array."""
    if isinstance(column, pa.ChunkedArray):
        return column[start:stop].combine_chunks()
    return _array(column.iloc[start:stop])


def _array(values: Any) -> pa.Array:
    """A pandas column or a list as an Arrow column. Values of several types, like 7 and "a7", become text."""
    try:
        array = pa.array(values)
    except (pa.ArrowException, OverflowError):
        texts = [_with_text(value) for value in values]
        try:
            array = pa.array(texts)
        except pa.ArrowException:  # some rows hold a list or a record, and others do not
            array = pa.array([None if text is None else str(text) for text in texts], pa.string())
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _with_text(value: Any) -> Any:
    """A value as text, or a list or a record with its values as text. A missing value is None."""
    if isinstance(value, str | int):
        return str(value)
    if isinstance(value, dict):
        return {str(key): _with_text(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_with_text(inner) for inner in value]
    import pandas as pd

    if pd.isna(value):
        return None
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
