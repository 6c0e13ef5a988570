"""Writing tables: CSV, or TSV and Parquet by the file's suffix."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from recbole_fair.errors import InputError
from recbole_fair.files.writing import replacing

BATCH_ROWS = 250_000
PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods")


def check_outputs(outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
    """Refuse, before any work, an output that would replace an input or cannot be written."""
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise InputError(f"Two outputs would go to {outputs[0]}. Give each its own name.")
    for path in outputs:
        if path.suffix.lower() in WORKBOOK_SUFFIXES:
            raise InputError(
                f"The output {path} would not be a workbook. End its name in .csv, .tsv or .parquet."
            )
        if path.exists() and not path.is_file():
            raise InputError(f"The output {path} is not a file. Give a file name.")
        if path.exists() and any(given.exists() and path.samefile(given) for given in inputs):
            raise InputError(f"The output {path} is also an input. Choose another name.")
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise InputError(f"The output {path} cannot be written in {folder}. Choose another folder.")


def write_table(path: Path, columns: Mapping[str, Any], separator: str | None = None) -> None:
    """Write equally long columns (arrays or lists), whole or not at all. NaN and None become empty cells."""
    table = pa.table({name: _as_arrow(values) for name, values in columns.items()})
    write_batches(path, table.schema, table.to_batches(BATCH_ROWS), separator)


def write_batches(
    path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch], separator: str | None = None
) -> None:
    path = Path(path)
    with replacing(path) as partial:
        if path.suffix.lower() in PARQUET_SUFFIXES:
            import pyarrow.parquet as pq

            with pq.ParquetWriter(partial, schema) as writer:
                for batch in batches:
                    writer.write_batch(batch)
            return
        separator = separator or ("\t" if ".tsv" in map(str.lower, path.suffixes[-2:]) else ",")
        with pa.output_stream(str(partial)) as stream:
            stream.write(_lines([pa.array([name]) for name in schema.names], separator))
            for batch in batches:
                if batch.num_rows:
                    stream.write(_lines(batch.columns, separator))


def _as_arrow(values: Any) -> pa.Array:
    return values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values, from_pandas=True)


def _lines(columns: Sequence[pa.Array], separator: str) -> pa.Buffer:
    # Arrow's own CSV writer quotes all text or none; here only the cells that need it are quoted.
    cells = [_cells(column, separator) for column in columns]
    rows = pc.binary_join_element_wise(*cells, separator, null_handling="replace")
    whole = pa.ListArray.from_arrays([0, len(rows) + 1], pa.concat_arrays([rows, pa.array([""])]))
    return pc.binary_join(whole, "\n")[0].as_buffer()


def _cells(column: pa.Array, separator: str) -> pa.Array:
    text = column.cast(pa.string())
    characters = bytes(text.buffers()[2] or b"")
    special = [mark for mark in (separator, '"', "\n", "\r") if mark.encode() in characters]
    if not special:
        return text
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, f"[{''.join(special)}]"), quoted, text)
