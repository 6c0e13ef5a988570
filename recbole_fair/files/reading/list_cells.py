"""Cells that hold several values: as a list in a typed column, or written out like `['Jazz', 'Folk']`."""

import ast
import csv
import json
import re
import shlex
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_fair.files.reading.header import shorten

LIST_SEPARATOR = "|"
JOINER = "\x1f"  # stands between the values of a typed list that is held as text


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def lengths_of(lists: pa.Array) -> np.ndarray:
    return pc.list_value_length(lists).fill_null(0).to_numpy()


def regrouped(values: pa.Array, lengths: np.ndarray) -> pa.Array:
    return pa.ListArray.from_arrays(np.append(0, lengths.cumsum()).astype(np.int32), values)


def are_written_lists(cells: Sequence[str]) -> bool:
    """Whether a column's cells are lists in brackets. A label such as `[new]` is not one."""
    filled = [cell for cell in cells if cell]
    bracketed = [cell for cell in filled if cell[0] + cell[-1] in ("[]", "{}", "()")]
    if any(re.match(r"""\[\s*\[?(['"]).*\1\s*\]?\s*\]$""", cell, re.DOTALL) for cell in bracketed):
        return True
    return len(bracketed) == len(filled) and any(re.search(r"""[,'"]|^\[[-\d\s.e]*\]$""", c) for c in filled)


def parse_list(cell: str) -> list[str]:
    """A list as JSON, Python, NumPy, Spark or PostgreSQL writes it. Lists within it are flattened."""
    if cell[:1] + cell[-1:] not in ("[]", "{}", "()"):
        return [cell] if cell else []
    inside = cell[1:-1]
    with suppress(ValueError, RecursionError):
        return list(_flat(json.loads(cell, parse_int=str, parse_float=str)))
    # NumPy writes no commas, and Python would take its 'a' 'b' for 'ab'.
    if re.fullmatch(r"""\s*+(?:(?:'[^']*+'|"[^"]*+"|[-+.\de]++)(?:\s++|$))*+""", inside):
        return shlex.split(inside)
    if "'" in inside or "(" in inside:
        with (
            suppress(ValueError, SyntaxError, TypeError, RecursionError),
            warnings.catch_warnings(action="ignore"),
        ):
            return list(_flat(ast.literal_eval(cell)))
    with suppress(csv.Error):
        return next(csv.reader([inside], skipinitialspace=True))
    return inside.split(", ")


def split_cells(cells: Sequence[str], separator: str | None = None) -> list[tuple[str, ...]]:
    """Each cell's distinct values. A column of lists needs no `separator`."""
    if any(JOINER in cell for cell in cells):
        parts = [cell.split(JOINER) for cell in cells]
    elif are_written_lists(cells):
        parts = list(map(parse_list, cells))
    else:
        parts = [cell.split(separator) if separator else [cell] for cell in cells]
    return [tuple(dict.fromkeys(filter(None, map(str.strip, values)))) for values in parts]


def as_lists(column: pa.Array, separator: str | None) -> pa.Array:
    """A column that holds lists in any form, as typed lists."""
    if is_list(column.type):
        return column
    cells = column.cast(pa.string()).fill_null("").to_pylist()
    if nested := next((cell for cell in cells if re.match(r"\[\s*(?:[(\[{]|Row\()", cell)), None):
        raise ValueError(
            f"holds '{shorten(nested)}'. Put items and scores in two columns, or save the table as Parquet."
        )
    if separator and not are_written_lists(cells[:100]):
        lists = [cell.split(separator.strip() or None) for cell in cells]
    else:
        lists = list(map(parse_list, cells))
    return pa.array([[value.strip() for value in values] for values in lists], pa.list_(pa.string()))


def _flat(value: Any) -> Iterator[str]:
    if isinstance(value, list | tuple | set):
        for inner in sorted(value, key=str) if isinstance(value, set) else value:
            yield from _flat(inner)
    else:
        yield "" if value is None else str(value)
