"""The one reader of users' tables, in any of the formats."""

import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_fair.errors import InputError, option
from recbole_fair.files.reading.cells import ColumnCoder, as_numbers, as_text, check_exact, is_text, unguarded
from recbole_fair.files.reading.delimited import DelimitedText
from recbole_fair.files.reading.folders import FolderOfParts
from recbole_fair.files.reading.formats import (
    JSON,
    PARQUET,
    UNREAD,
    WORKBOOK,
    BadCell,
    ColumnBlock,
    RowPlaces,
    TableFormat,
    TooLarge,
    check_size,
    check_total_size,
    suffix_of,
)
from recbole_fair.files.reading.header import Header, Likeness, having, shorten
from recbole_fair.files.reading.list_cells import (
    are_written_lists,
    as_lists,
    holds_separator,
    is_list,
    lengths_of,
)
from recbole_fair.files.reading.table import LoadedTable
from recbole_fair.files.reading.text import TextFile, Worksheet
from recbole_fair.files.reading.typed import JsonLines, MemoryTable, ParquetFile

Block = TypeVar("Block")

BLOCKS_AHEAD = 8
SEARCHED_BLOCKS = 50  # how far a table is searched for a first row, or for a cell that holds a list
PLACE = "place in its list"  # a number column that unnesting adds, from 1


@dataclass(frozen=True, eq=False)
class Source:
    """A file, a folder or a table in memory, and what its owner says about how it is written.

    Attributes:
        path: The file or folder. For a table in memory, its name in messages.
        encoding: That of a text file. None means UTF-8.
        separator: What stands between a text file's cells. It is tried before the usual ones.
        decimal_comma: Whether numbers that are written as text have a comma as their decimal mark.
        names: The names of all columns, for a text file without a header.
        spellings: For each of our columns, the names that it may have here, in order of preference.
        list_separator: What stands between the entries of a list that is written without brackets.
        verbatim: Whether to keep an apostrophe that stands before a formula.
        data: The table itself, if it is in memory.
        table: The argument that gave the table, such as "held_out", so that messages can name its options.
            Empty for a file that has none.
    """

    path: Path
    encoding: str | None = None
    separator: str | None = None
    decimal_comma: bool = False
    names: tuple[str, ...] | None = None
    spellings: Mapping[str, Sequence[str]] = field(default_factory=dict)
    list_separator: str | None = None
    verbatim: bool = False
    data: Any = None
    table: str = ""

    def header(self, likeness: Likeness) -> Header:
        """The names of all columns. In a text file, `likeness` tells the header from the lines above it."""
        with self._refusing_unreadable():
            return self._format.header(likeness)

    def header_with(self, columns: Sequence[str]) -> Header:
        """The header, which in a text file is the line that names the most of our `columns`."""
        return self.header(having([name for column in columns for name in self._spellings(column)]))

    def find(self, header: Header, column: str) -> int | None:
        """The position of our `column` in the `header`, under any of its spellings, or None."""
        return header.find(self._spellings(column))

    def position(self, header: Header, column: str) -> int:
        """As `find`, but a `column` that the `header` lacks is refused."""
        found = self.find(header, column)
        if found is not None:
            return found
        remedies = list(self._format.notes)
        if self.table and header.line:
            naming = option("names", ["A", "B", "C"], table=self.table)
            remedies.append(f"If the file has no header, give all its columns in order, as {naming}.")
        if self.table:
            renaming = option("columns", {column: "NAME"}, table=self.table)
            remedies.append(f"For another name, give {renaming}.")
        return header.position(self._spellings(column)[0], " ".join(remedies))

    def sample(self, header: Header, positions: Sequence[int]) -> list[pa.Array]:
        """The first rows of the columns at `positions` of the `header`. A text file's cells are strings."""
        for block in self._first_blocks(header, positions):
            return block.columns
        return [pa.array([], pa.string()) for _ in positions]

    def holds_lists(self, header: Header, position: int) -> bool:
        """Whether the column at `position` of the `header` has a list in each row, judged by the first."""
        if header.names[position].endswith(":token_seq") or (self.list_separator and len(header.names) == 2):
            return True
        for block in self._first_blocks(header, [position]):
            (column,) = block.columns
            if is_list(column.type) or _starts_with_lists(column):
                return True
            if column.null_count == len(column):
                continue
            if not self.list_separator or not is_text(column.type):
                return False
            if holds_separator(as_text(column), self.list_separator):
                return True
        return False

    def read_columns(
        self, header: Header, text: Mapping[str, int], numbers: Mapping[str, int], unnest: str | None = None
    ) -> LoadedTable:
        """Read some columns whole. A table beyond the limits on size is refused first.

        Args:
            header: This table's header.
            text: The columns to read as text: each one's position, under the name that it is to have.
                One whose name ends in `_id` holds ids, which must not have been rounded.
            numbers: Likewise, those to read as floats.
            unnest: The name of a text column of lists. Each of their entries gets a row, and a `PLACE`.
        """
        coders = {name: ColumnCoder(unguard=self._unguards) for name in text}
        pieces: dict[str, list[np.ndarray]] = {name: [] for name in _number_names(numbers, unnest)}
        places, n_rows = [], 0
        with self._refusing_unreadable():
            check_total_size(self.path, self._format.sizes(header, [*text.values(), *numbers.values()]))
            for block in read_ahead(self._checked_blocks(header, text, numbers, unnest), BLOCKS_AHEAD):
                places.append(block.places)
                n_rows += len(block.places)
                if unnest and self.data is None:
                    check_size(self.path, n_rows)
                for coder, column in zip(coders.values(), block.columns[: len(text)], strict=True):
                    coder.add(column)
                for piece, column in zip(pieces.values(), block.columns[len(text) :], strict=True):
                    piece.append(column)
            with ThreadPoolExecutor(2) as workers:
                coded = dict(zip(coders, workers.map(ColumnCoder.finish, coders.values()), strict=True))
            # Each column's pieces are dropped as it is joined, so that only one column is held twice.
            joined = {name: np.concatenate([np.empty(0), *pieces.pop(name)]) for name in list(pieces)}
        pa.default_memory_pool().release_unused()

        positions = {**numbers, **text}
        titles = {name: header.title(at) for name, at in positions.items()} | {PLACE: PLACE}
        notes = list(self._format.notes)
        if header.titles:
            skipped = shorten(" ".join(header.titles))
            notes.append(f"{self.path}: skipped the text above the header ('{skipped}').")
        return LoadedTable(self.path, coded, joined, titles, places, notes, self._mended_in(positions))

    def batches(
        self,
        header: Header,
        text: Mapping[str, int],
        numbers: Mapping[str, int],
        unnest: str | None = None,
        *,
        as_stored: bool = False,
    ) -> Iterator[tuple[pa.RecordBatch, RowPlaces]]:
        """As `read_columns`, with the same arguments, but in bounded memory and for any number of rows.

        Yields a batch of strings and floats, and the places of its rows. With `as_stored`, the `text`
        columns keep their types, which is quicker.
        """
        names = [*text, *_number_names(numbers, unnest)]
        with self._refusing_unreadable():
            for block in self._checked_blocks(header, text, numbers, unnest):
                cells = block.columns[: len(text)]
                if self._unguards:
                    cells = [unguarded(as_text(column)) for column in cells]
                elif not as_stored:
                    cells = [as_text(column) for column in cells]
                yield pa.record_batch([*cells, *block.columns[len(text) :]], names), block.places

    def size_fault(self, header: Header, positions: Sequence[int], most_rows: int | None = None) -> str:
        """Why the columns at `positions` are too large to read whole, or "" if they are not.

        They are if they pass the limits on size, or have more than `most_rows` rows.
        """
        with self._refusing_unreadable():
            try:
                check_total_size(self.path, self._format.sizes(header, positions), most_rows)
            except TooLarge as error:
                return str(error)
        return ""

    @property
    def notes(self) -> list[str]:
        """What was passed over in reading so far, for the user to be told."""
        return self._format.notes

    @cached_property
    def _format(self) -> TableFormat:
        """The reader for this source: a table in memory, a folder of parts, or one file."""
        if self.data is not None:
            return MemoryTable(self.path, self.data)
        if self.path.is_dir():
            return FolderOfParts(self.path, self._open_file)
        return self._open_file(self.path)

    def _open_file(self, path: Path) -> TableFormat:
        """The reader for a file. Parquet and JSON lines show what they are, whatever the suffix."""
        if not path.is_file():
            fault = "is not a file" if path.exists() else "does not exist"
            raise InputError(f"{path} {fault}. Check the path.")
        suffix = suffix_of(path)
        if suffix in UNREAD:
            raise InputError(f"{path}: {suffix} files are not read. Save the table as CSV or Parquet.")
        if suffix in WORKBOOK:
            sheet = Worksheet(path, table=self.table)
            return DelimitedText(sheet, self.separator, self.names, self.list_separator)
        text = TextFile(path, self.encoding, self.table)
        typed: TableFormat
        if suffix in PARQUET or _starts_as_parquet(path):
            typed = ParquetFile(path)
        elif suffix in JSON or _are_json_objects(text.first_lines()):
            typed = JsonLines(text)
        else:
            return DelimitedText(text, self.separator, self.names, self.list_separator)
        if self.names:
            raise InputError(f"{path} names its own columns. Leave out {option('names', table=self.table)}.")
        return typed

    @property
    def _unguards(self) -> bool:
        """Whether an apostrophe before a formula is removed."""
        return self._format.guards_formulas and not self.verbatim

    def _spellings(self, column: str) -> Sequence[str]:
        return self.spellings.get(column, [column])

    def _mended_in(self, positions: Mapping[str, int]) -> set[tuple[str, str | None]]:
        """The faults that were put right in whole rows or in these columns, with the column's name."""
        names = {position: name for name, position in positions.items()}
        return {
            (fault, None if position is None else names[position])
            for fault, position in self._format.mended
            if position is None or position in names
        }

    def _first_blocks(self, header: Header, positions: Sequence[int]) -> Iterator[ColumnBlock]:
        """Those of the first `SEARCHED_BLOCKS` that hold a row."""
        with self._refusing_unreadable():
            for block in islice(self._format.blocks(header, positions), SEARCHED_BLOCKS):
                if len(block.places):
                    yield block

    def _checked_blocks(
        self, header: Header, text: Mapping[str, int], numbers: Mapping[str, int], unnest: str | None
    ) -> Iterator[ColumnBlock]:
        """Blocks with the text columns first, their ids checked, and then the numbers as floats."""
        positions = [*text.values(), *numbers.values()]
        decimal_comma = self.decimal_comma and self._format.has_decimal_marks
        comma_option = option("decimal_comma", True) if self.table else ""
        for block in self._format.blocks(header, positions):
            if not len(block.places):
                continue
            if unnest:
                block = self._unnested(block, header, positions, list(text), unnest)
            for at, (name, position) in enumerate([*text.items(), *numbers.items()]):
                with self._naming_bad_cell(block, header, position):
                    if at >= len(text):
                        block.columns[at] = as_numbers(block.columns[at], decimal_comma, comma_option)
                    elif name.endswith("_id"):
                        check_exact(block.columns[at])
            yield block

    def _unnested(
        self, block: ColumnBlock, header: Header, positions: list[int], text_names: list[str], unnest: str
    ) -> ColumnBlock:
        """A row for each entry of the lists in `unnest`, with its `PLACE` as a last column.

        Other lists run beside those, and single values repeat. An empty list gives one empty row.
        """
        main = text_names.index(unnest)
        separator = self.list_separator
        if not separator and header.names[positions[main]].endswith("_seq"):
            separator = " "
        columns = list(block.columns)
        for at, column in enumerate(columns):
            if at >= len(text_names):
                is_written_list = is_text(column.type) and (separator or _starts_with_lists(column))
            else:
                is_written_list = not text_names[at].endswith("_id") and _spells_lists(column, separator)
            if at == main or is_written_list:
                with self._naming_bad_cell(block, header, positions[at]):
                    columns[at] = as_lists(column, separator)

        lengths = lengths_of(columns[main])
        n_new_rows = np.maximum(lengths, 1)
        rows = np.repeat(np.arange(len(lengths)), n_new_rows)
        place = np.arange(len(rows)) - (n_new_rows.cumsum() - n_new_rows)[rows]
        entries = pa.array((lengths.cumsum() - lengths)[rows] + place, mask=lengths[rows] == 0)
        for at, column in enumerate(columns):
            if not is_list(column.type):
                columns[at] = column.take(rows)
                continue
            differs = lengths_of(column) != lengths
            if differs.any():
                raise InputError(
                    f"{self.path}, {block.places[int(differs.argmax())]}: '{header.title(positions[main])}' "
                    f"and '{header.title(positions[at])}' differ in length. Give one value for each item."
                )
            columns[at] = column.flatten().take(entries)
        return ColumnBlock([*columns, place + 1.0], block.places.take(rows))

    @contextmanager
    def _naming_bad_cell(self, block: ColumnBlock, header: Header, position: int) -> Iterator[None]:
        """Turn a `BadCell` of the column at `position` into a refusal that says where it is."""
        try:
            yield
        except BadCell as bad:
            raise InputError(
                f"{self.path}, {block.places[bad.row]}: '{header.title(position)}' {bad}"
            ) from None

    @contextmanager
    def _refusing_unreadable(self) -> Iterator[None]:
        """Turn what the system or Arrow raises into a refusal that names the table."""
        try:
            yield
        except MemoryError:
            raise InputError(f"{self.path} does not fit in memory. Use a sample of the users.") from None
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"{self.path} cannot be read: {str(error).splitlines()[0]}") from None


def _starts_as_parquet(path: Path) -> bool:
    """Whether the file starts with Parquet's mark, and the binary header of a page after it."""
    with path.open("rb") as file:
        return file.read(5) == b"PAR1\x15"


def _are_json_objects(lines: Sequence[str]) -> bool:
    """Whether each of a file's first lines is blank or starts an object with a key."""
    filled = [line for line in lines if line.strip()]
    return bool(filled) and all(re.match(r'\s*\{\s*"', line) for line in filled)


def _number_names(numbers: Mapping[str, int], unnest: str | None) -> list[str]:
    return [*numbers, PLACE] if unnest else list(numbers)


def _starts_with_lists(column: pa.Array) -> bool:
    """Whether the first cells are lists in brackets."""
    return are_written_lists(as_text(column[:100]).to_pylist())


def _spells_lists(column: pa.Array, separator: str | None) -> bool:
    """Whether a text column beside the items holds lists: in brackets, or of numbers as in `1 0 1`."""
    if not is_text(column.type):
        return False
    if _starts_with_lists(column):
        return True
    cells = as_text(column)
    if not separator or not holds_separator(cells, separator):
        return False
    values = pc.replace_substring(cells, separator, " ")
    return bool(pc.all(pc.match_substring_regex(values, r"(?i)^(?:[-+.,\de\s]|true|false)*$")).as_py())


def read_ahead(blocks: Iterator[Block], count: int) -> Iterator[Block]:
    """The same `blocks`. Another thread makes the next `count` while this one works on the last."""
    with ThreadPoolExecutor(1) as worker:
        # The first may take a pass over a whole file, and Ctrl-C could not stop another thread in that.
        block = next(blocks, None)
        coming = deque(worker.submit(next, blocks, None) for _ in range(count))
        while block is not None:
            yield block
            block = coming.popleft().result()
            coming.append(worker.submit(next, blocks, None))
