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

from recbole_fair.files.reading.formats import BadCell
from recbole_fair.files.reading.header import shorten

LIST_SEPARATOR = "|"
JOINER = "\x1f"  # stands between the values of a typed list that is held as text
_BRACKETS = ("[]", "{}", "()")
_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
# Inside a list, Python writes NumPy's scalars and some others as calls, such as np.float32(0.9).
_SCALAR_CALL = re.compile(rf"{_QUOTED}|\b(?:(?:np|numpy)\.\w++|Decimal|UUID|tensor)\(({_QUOTED}|[^()]*+)\)")


def is_list(kind: pa.DataType) -> bool:
    """Whether a column of this `kind` has a list in each row."""
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def lengths_of(lists: pa.Array) -> np.ndarray:
    """The length of each of the `lists`. A missing one is empty."""
    return pc.list_value_length(lists).fill_null(0).to_numpy()


def regrouped(values: pa.Array, lengths: np.ndarray) -> pa.Array:
    """The `values`, cut into lists of these `lengths`."""
    return pa.ListArray.from_arrays(np.append(0, lengths.cumsum()).astype(np.int32), values)


def are_written_lists(cells: Sequence[str]) -> bool:
    """Whether a column's `cells` are lists in brackets. A label such as `[new]` is not one."""
    filled = [_without_calls(cell) for cell in cells if cell]
    bracketed = [cell for cell in filled if cell[0] + cell[-1] in _BRACKETS]
    if any(re.match(r"""\[\s*\[?(['"]).*\1\s*\]?\s*\]$""", cell, re.DOTALL) for cell in bracketed):
        return True
    return len(bracketed) == len(filled) and any(re.search(r"""[,'"]|^\[[-\d\s.e]*\]$""", c) for c in filled)


def parse_list(cell: str) -> list[str]:
    """The values of a `cell` as JSON, Python, NumPy, Spark or PostgreSQL writes a list, flattened."""
    if cell[:1] + cell[-1:] not in _BRACKETS:
        return [cell] if cell else []
    cell = _without_calls(cell)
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
    """The distinct values in each of the `cells`. A column of lists needs no `separator`."""
    if any(JOINER in cell for cell in cells):
        parts = [cell.split(JOINER) for cell in cells]
    elif are_written_lists(cells):
        parts = list(map(parse_list, cells))
    else:
        parts = [cell.split(separator) if separator else [cell] for cell in cells]
    return [tuple(dict.fromkeys(filter(None, map(str.strip, values)))) for values in parts]


def as_lists(column: pa.Array, separator: str | None) -> pa.Array:
    """A `column` that holds lists in any form, as typed lists. `separator` parts those without brackets.

    Raises:
        BadCell: For a list of pairs or records, and for a list whose middle was left out.
    """
    if is_list(column.type):
        return column
    column = column.cast(pa.string()).fill_null("")
    faults = {
        r"^\[\s*(?:[(\[{]|Row\()": "Put items and scores in two columns, or save the table as Parquet.",
        r"(?s)^\[[^'\"]*(?:(?:'[^']*'|\"[^\"]*\")[^'\"]*)*\s\.\.\.[\s,\]]": (
            "The middle of this list was left out when it was written. Save the table as Parquet."
        ),
    }
    for pattern, remedy in faults.items():
        row = pc.index(pc.match_substring_regex(column, pattern), True).as_py()
        if row >= 0:
            raise BadCell(row, f"holds '{shorten(column[row].as_py())}'. {remedy}")
    if separator and not are_written_lists(column[:100].to_pylist()):
        return _split_at(column, separator)
    lists = [[value.strip() for value in parse_list(cell)] for cell in column.to_pylist()]
    return pa.array(lists, pa.list_(pa.string()))


def holds_separator(cells: pa.Array, separator: str) -> bool:
    """Whether `separator` stands in any of the text `cells`. A space stands for tabs too."""
    if separator.isspace():
        return bool(pc.any(pc.match_substring_regex(cells, r"\s")).as_py())
    return bool(pc.any(pc.match_substring(cells, separator.strip())).as_py())


def _split_at(cells: pa.Array, separator: str) -> pa.Array:
    """Text cells as typed lists. An empty cell is an empty list."""
    cells = pc.utf8_trim_whitespace(cells)
    cells = pc.if_else(pc.equal(cells, ""), None, cells)
    if separator.isspace():
        return pc.utf8_split_whitespace(cells)
    lists = pc.split_pattern(cells, separator.strip())
    return regrouped(pc.utf8_trim_whitespace(lists.flatten()), lengths_of(lists))


def _without_calls(cell: str) -> str:
    """`[0.9]` for `[np.float32(0.9)]`. Text in quotes is left as it is."""
    if "(" not in cell:
        return cell
    return _SCALAR_CALL.sub(lambda match: match[0] if match[1] is None else match[1], cell)


def _flat(value: Any) -> Iterator[str]:
    """The values of nested lists, as text."""
    if isinstance(value, list | tuple | set):
        for inner in sorted(value, key=str) if isinstance(value, set) else value:
            yield from _flat(inner)
    else:
        yield "" if value is None else str(value)
