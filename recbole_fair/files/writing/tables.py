"""Writing tables: CSV, or TSV and Parquet by the file's suffix."""

import csv
import io
import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from recbole_fair.errors import InputError
from recbole_fair.files.reading.cells import guarded, is_formula
from recbole_fair.files.reading.formats import JSON, PARQUET, UNREAD, WORKBOOK, suffix_of
from recbole_fair.files.reading.header import shorten
from recbole_fair.files.writing.safely import replacing

BATCH_ROWS = 500_000


def check_outputs(outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
    """Refuse, before any work, `outputs` that would replace one of the `inputs` or cannot be written."""
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise InputError(f"Two outputs would go to {outputs[0]}. Give each its own name.")
    for path in outputs:
        if path.exists() and not path.is_file():
            raise InputError(f"The output {path} is not a file. Give a file name.")
        if path.exists() and any(given.exists() and path.samefile(given) for given in inputs):
            raise InputError(f"The output {path} is also an input. Choose another name.")
        check_output_folder(path.parent, inputs)


def check_output_folder(path: Path, inputs: Sequence[Path]) -> None:
    """Refuse a folder `path` that lies within one of the `inputs`, or cannot be written in."""
    if any(given.is_dir() and path.resolve().is_relative_to(given.resolve()) for given in inputs):
        raise InputError(f"An output in {path} would become part of an input folder. Choose another place.")
    folder = next(parent for parent in (path, *path.absolute().parents) if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"The output cannot be written in {folder}. Choose another folder.")


def check_table_name(path: Path) -> None:
    """Refuse a `path` whose suffix promises a format that is not written."""
    if (suffix := suffix_of(path)) in (*JSON, *WORKBOOK, *UNREAD):
        raise InputError(f"{suffix} files are not written. End the name of {path} in .csv, .tsv or .parquet.")


def write_table(path: Path, columns: Mapping[str, Any], *, for_recbole: bool = False) -> list[str]:
    """Write a table, whole or not at all, and return what should be announced.

    Args:
        path: The file. Its suffix chooses CSV, TSV or Parquet.
        columns: Equally long arrays or lists, by name. NaN and None become empty cells.
        for_recbole: Whether to write one of RecBole's files, with tabs and with every cell as it is.
    """
    table = pa.table({name: _as_arrow(values) for name, values in columns.items()})
    return write_batches(path, table.schema, table.to_batches(BATCH_ROWS), for_recbole=for_recbole)


def write_batches(
    path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch], *, for_recbole: bool = False
) -> list[str]:
    """As `write_table`, for rows that arrive in `batches` of one `schema`."""
    path = Path(path)
    formulas: set[str] = set()
    with replacing(path) as partial:
        if path.suffix.lower() in PARQUET:
            import pyarrow.parquet as pq

            # Coded text is stored as plain text would be, and without the ranges that cost most of its time.
            plain = [field.name for field in schema if not pa.types.is_dictionary(field.type)]
            repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
            options = {"write_statistics": plain, "use_dictionary": repeating, "write_batch_size": 1 << 16}
            with pq.ParquetWriter(partial, schema, store_schema=False, **options) as writer:
                for batch in batches:
                    writer.write_batch(batch)
            return []
        separator = "\t" if for_recbole or suffix_of(path) == ".tsv" else ","
        header = [pa.array([name]) for name in schema.names]
        with pa.output_stream(str(partial)) as stream:
            for columns in chain([header], (batch.columns for batch in batches)):
                cells = columns if for_recbole else [_without_formulas(c, formulas) for c in columns]
                stream.write(_lines(cells, separator))
    if not formulas:
        return []
    return [
        f"{path}: a spreadsheet would run '{shorten(min(formulas))}' as a formula, so such values "
        f"({len(formulas):,}) start with an apostrophe. recbole-fair reads them back without it, and "
        "Parquet output keeps them exact."
    ]


def _as_arrow(values: Any) -> pa.Array:
    """`values` as a column in which NaN is missing. Arrow's `from_pandas` would load pandas for a list."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    column = pa.array(values)
    return pc.if_else(pc.is_nan(column), None, column) if pa.types.is_floating(column.type) else column


def _without_formulas(column: pa.Array, found: set[str]) -> pa.Array:
    """The column with an apostrophe before each formula. Those formulas are added to `found`."""
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return column
    distinct = column.unique().cast(pa.string())
    column = column.cast(pa.string())
    formulas = distinct.filter(is_formula(distinct)).to_pylist()
    found.update(formulas)
    return guarded(column) if formulas else column


def _lines(columns: Sequence[pa.Array], separator: str) -> pa.Buffer | bytes:
    """The rows as text. Arrow quotes all cells or none, so if one needs quotes the slower `csv` writes."""
    options = pa.csv.WriteOptions(include_header=False, delimiter=separator, quoting_style="none")
    try:
        plain = pa.BufferOutputStream()
        pa.csv.write_csv(pa.table(columns, names=[""] * len(columns)), plain, options)
        return plain.getvalue()
    except pa.ArrowInvalid:
        quoted = io.StringIO()
        rows = zip(*(column.cast(pa.string()).to_numpy(False) for column in columns), strict=True)
        csv.writer(quoted, delimiter=separator, lineterminator="\n").writerows(rows)
        return quoted.getvalue().encode()
