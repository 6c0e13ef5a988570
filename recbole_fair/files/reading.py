"""The one reader of users' tables: delimited text (also compressed) and Parquet. Ids stay text."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_fair.errors import InputError
from recbole_fair.files.delimited import Block, LineNumbers, Splitter, first_lines
from recbole_fair.files.header import Header, Likeness, find_header, having, name_columns, shorten
from recbole_fair.files.tables import PARQUET_SUFFIXES, WORKBOOK_SUFFIXES

# What pandas, and so RecBole, takes for a missing value. Here that holds only where a number is due.
MISSING = (
    *("", "NA", "N/A", "n/a", "<NA>", "#NA", "#N/A", "#N/A N/A", "NULL", "null", "None"),
    *("NaN", "nan", "-NaN", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"),
)
LIST_SEPARATOR = "|"


@dataclass(frozen=True, eq=False)
class Coded:
    """A text column as its distinct `values`, in order of first appearance, and each row's index in them."""

    codes: np.ndarray
    values: pa.Array

    def __getitem__(self, row: int) -> str:
        return self.values[self.codes[row]].as_py()

    def first_row(self, chosen: np.ndarray) -> int:
        """The first row whose value is `chosen`, a mask over `values`."""
        return int(chosen[self.codes].argmax())

    def positions_in(self, known: pa.Array) -> np.ndarray:
        """Each distinct value's index in `known`, or -1."""
        return pc.index_in(self.values, known).fill_null(-1).to_numpy()


@dataclass(frozen=True, eq=False)
class Table:
    path: Path
    text: dict[str, Coded]
    numbers: dict[str, np.ndarray]  # NaN where a value is missing
    lines: list[LineNumbers]
    notes: list[str]  # what was passed over, to be announced
    mended: set[tuple[str, str | None]]  # faults that were put right, with their column if they have one

    def __len__(self) -> int:
        return sum(map(len, self.lines))

    def line(self, row: int) -> str:
        for lines in self.lines:
            if row < len(lines):
                return f"{_unit(self.path)} {lines[row]}"
            row -= len(lines)
        raise IndexError(row)

    def error(self, row: int, message: str) -> InputError:
        return InputError(f"{self.path}, {self.line(row)}: {message}")

    def ids(self, name: str) -> Coded:
        """A text column in which no cell may be empty."""
        column = self.text[name]
        empty = pc.binary_length(column.values).to_numpy() == 0
        if empty.any():
            raise self.error(column.first_row(empty), f"'{name}' is empty. Fill it in or remove the row.")
        return column

    def complete_numbers(self, name: str) -> np.ndarray:
        missing = np.isnan(self.numbers[name])
        if missing.any():
            raise self.error(
                int(missing.argmax()), f"'{name}' holds no number. Fill it in or remove the row."
            )
        return self.numbers[name]

    def first_rows(self, key: str, remedy: str = "", compared: Sequence[str] | None = None) -> np.ndarray:
        """The first row of each id in `key`. Its later rows must agree with it, in `compared` or in all."""
        ids = self.ids(key)
        first = np.unique(ids.codes, return_index=True)[1]
        earlier = first[ids.codes]
        for name in [*self.text, *self.numbers] if compared is None else compared:
            cells = self.numbers[name] if name in self.numbers else self.text[name].codes
            differs = (cells != cells[earlier]) & ~(np.isnan(cells) & np.isnan(cells[earlier]))
            if differs.any():
                row = int(differs.argmax())
                raise self.error(
                    row,
                    f"{key} '{shorten(ids[row])}' is already on {self.line(earlier[row])}, with another "
                    f"'{name}'. Keep one row for each {key}. {remedy}".strip(),
                )
        return first


@dataclass(frozen=True)
class Source:
    """A file, and what its owner says about how it is written."""

    path: Path
    encoding: str | None = None  # UTF-8 unless given
    separator: str | None = None  # tried before tab, comma, semicolon and bar
    decimal_comma: bool = False
    comma_remedy: str = ""  # how the user can set `decimal_comma`, if they can
    names: tuple[str, ...] | None = None  # for a file without a header

    def header(self, likeness: Likeness) -> Header:
        if not self.path.is_file():
            cause = "is not a file" if self.path.exists() else "does not exist"
            raise InputError(f"{self.path} {cause}. Check the path.")
        if self.path.suffix.lower() in (*WORKBOOK_SUFFIXES, ".zip"):
            raise InputError(f"{self.path}: {self.path.suffix} files are not read. Save the table as CSV.")
        if self.names and _is_parquet(self.path):
            raise InputError(f"{self.path} names its own columns. Leave out --names.")
        try:
            if _is_parquet(self.path):
                return Header(self.path, tuple(_parquet(self.path).schema_arrow.names))
            lines = first_lines(self.path, self.encoding)
        except (OSError, pa.ArrowException) as error:
            raise self._unreadable(error) from None
        if self.names:
            return name_columns(self.path, lines, self.names)
        return find_header(self.path, lines, likeness, self.separator)

    def read(self, text: Sequence[str], numbers: Sequence[str] = (), remedy: str = "") -> Table:
        """Read the named columns; `remedy` is offered if one is missing."""
        header = self.header(having([*text, *numbers]))
        return self.read_columns(
            header,
            {name: header.position(name, remedy) for name in text},
            {name: header.position(name, remedy) for name in numbers},
        )

    def read_columns(self, header: Header, text: Mapping[str, int], numbers: Mapping[str, int]) -> Table:
        """Read the columns at the given positions, under the given names."""
        positions = [*text.values(), *numbers.values()]
        splitter = Splitter(header, positions, self.encoding)
        blocks = _parquet_blocks(header, positions) if _is_parquet(self.path) else splitter
        text_parts: dict[str, list[pa.Array]] = {name: [] for name in text}
        number_parts: dict[str, list[np.ndarray]] = {name: [] for name in numbers}
        lines = []
        try:
            for block in blocks:
                lines.append(block.lines)
                for name, column in zip(text, block.columns, strict=False):
                    text_parts[name].append(_as_text(column))
                for name, column in zip(numbers, block.columns[len(text) :], strict=True):
                    number_parts[name].append(self._as_numbers(column, name, block.lines))
        except (OSError, pa.ArrowException) as error:
            raise self._unreadable(error) from None

        names = {position: name for name, position in {**numbers, **text}.items()}
        skipped = f"{self.path}: skipped the text above the header ('{shorten(' '.join(header.titles))}')."
        table = Table(
            self.path,
            {name: _coded(text_parts.pop(name)) for name in text},
            {name: np.concatenate([np.empty(0), *number_parts.pop(name)]) for name in numbers},
            lines,
            [skipped] if header.titles else [],
            {(fault, None if column is None else names[column]) for fault, column in splitter.mended},
        )
        pa.default_memory_pool().release_unused()
        return table

    def _as_numbers(self, column: pa.Array, name: str, lines: LineNumbers) -> np.ndarray:
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        written = cells = _as_text(column)
        if self.decimal_comma:
            # A point may then group thousands, so it must not pass for a decimal mark.
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
        if (parsed := _parsed(cells)) is not None:
            return parsed
        cells = pc.if_else(pc.is_in(written, pa.array(MISSING)), None, pc.replace_substring(cells, "−", "-"))
        if (parsed := _parsed(cells)) is not None:
            return parsed
        low, high = 0, len(cells)  # Arrow does not say which cell it failed on
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if _parsed(cells[low:middle]) is None else (middle, high)
        value = written[low].as_py()
        if self.decimal_comma:
            remedy = "With --decimal-comma, write it like 1234,5."
        elif re.fullmatch(r"[-+]?[\d.,' ]*,[\d.]+([eE][-+]?\d+)?", value):
            remedy = f"The comma may mark decimals or thousands. Write it like 1234.5{self.comma_remedy}."
        else:
            remedy = "Write it like 1234.5, or remove the row."
        raise InputError(
            f"{self.path}, {_unit(self.path)} {lines[low]}: '{name}' holds '{shorten(value)}', "
            f"which is not a number. {remedy}"
        )

    def _unreadable(self, error: Exception) -> InputError:
        return InputError(f"{self.path} cannot be read: {str(error).splitlines()[0]}")


def _parsed(cells: pa.Array) -> np.ndarray | None:
    try:
        return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def _as_text(column: pa.Array) -> pa.Array:
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        column = pc.binary_join(column.cast(pa.list_(pa.string())), LIST_SEPARATOR)
    elif pa.types.is_floating(column.type):
        # Whole-number ids turn into floats in a data frame that once held a missing one.
        values = column.to_numpy(zero_copy_only=False)
        if np.all(np.isnan(values) | ((values == np.floor(values)) & (np.abs(values) < 2**53))):
            column = pa.array(values, from_pandas=True).cast(pa.int64())
    column = column.cast(pa.string())
    return column.fill_null("") if column.null_count else column


def _coded(parts: list[pa.Array]) -> Coded:
    chunks = pa.chunked_array(parts, pa.string()).dictionary_encode().chunks
    if not chunks:
        return Coded(np.empty(0, np.int32), pa.array([], pa.string()))
    return Coded(np.concatenate([chunk.indices.to_numpy() for chunk in chunks]), chunks[-1].dictionary)


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() in PARQUET_SUFFIXES


def _unit(path: Path) -> str:
    return "row" if _is_parquet(path) else "line"


def _parquet(path: Path) -> Any:
    import pyarrow.parquet as pq

    return pq.ParquetFile(path)


def _parquet_blocks(header: Header, positions: Sequence[int]) -> Iterator[Block]:
    names, start = [header.names[position] for position in positions], 1
    for batch in _parquet(header.path).iter_batches(1 << 18, columns=list(dict.fromkeys(names))):
        yield Block([batch.column(name) for name in names], range(start, start + batch.num_rows))
        start += batch.num_rows
