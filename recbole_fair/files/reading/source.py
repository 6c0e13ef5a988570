"""The one reader of users' tables, in any of the formats."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from recbole_fair.errors import InputError
from recbole_fair.files.reading.cells import BadCell, ColumnCoder, as_numbers, as_text, check_exact, unguarded
from recbole_fair.files.reading.delimited import Delimited
from recbole_fair.files.reading.formats import (
    JSON,
    PARQUET,
    UNREAD,
    WORKBOOK,
    ColumnBlock,
    RowPlaces,
    TableFormat,
    check_size,
    suffix_of,
)
from recbole_fair.files.reading.header import Header, Likeness, having, shorten
from recbole_fair.files.reading.list_cells import are_written_lists, as_lists, is_list, lengths_of
from recbole_fair.files.reading.table import LoadedTable
from recbole_fair.files.reading.text import Text, Worksheet
from recbole_fair.files.reading.typed import InMemory, JsonLines, Parquet

BLOCKS_AHEAD = 8
PLACE = "place in its list"  # a number column that unnesting adds, from 1


@dataclass(frozen=True, eq=False)
class Source:
    """A file, a folder or a table in memory, and what its owner says about how it is written."""

    path: Path  # for a table in memory, its name in messages
    encoding: str | None = None  # UTF-8 unless given
    separator: str | None = None  # tried before the usual ones
    decimal_comma: bool = False
    names: tuple[str, ...] | None = None  # for a file without a header
    spellings: Mapping[str, Sequence[str]] = field(default_factory=dict)  # what a column may be called here
    list_separator: str | None = None  # parts a list that is written without brackets
    verbatim: bool = False  # keep an apostrophe that stands before a formula
    data: Any = None
    flag: str = ""  # the flag that gave the file, such as --items, so that a message can name its others
    comma_remedy: str = ""  # how the user can set `decimal_comma`, if they can

    @cached_property
    def _format(self) -> TableFormat:
        if self.data is not None:
            return InMemory(self.path, self.data)
        path, suffix = self.path, suffix_of(self.path)
        if not path.is_file() and not path.is_dir():
            raise InputError(
                f"{path} {'is not a file' if path.exists() else 'does not exist'}. Check the path."
            )
        if suffix in UNREAD and path.is_file():
            raise InputError(f"{path}: {suffix} files are not read. Save the table as CSV or Parquet.")
        text = Text(path, self.encoding, f"{self.flag or '-'}-encoding")
        if not path.is_dir() and suffix not in (*PARQUET, *JSON):
            return Delimited(Worksheet(path) if suffix in WORKBOOK else text, self.separator, self.names)
        if self.names:
            raise InputError(f"{path} names its own columns. Leave out {self.flag or '-'}-names.")
        return JsonLines(text) if suffix in JSON and path.is_file() else Parquet(path)

    def header(self, likeness: Likeness) -> Header:
        with self._reading():
            return self._format.header(likeness)

    def header_with(self, columns: Sequence[str]) -> Header:
        return self.header(having([name for column in columns for name in self._spellings(column)]))

    def find(self, header: Header, column: str) -> int | None:
        return header.find(self._spellings(column))

    def position(self, header: Header, column: str) -> int:
        if (found := self.find(header, column)) is not None:
            return found
        headerless = f"If the file has no header, give all its columns in order, as {self.flag}-names A,B,C. "
        remedy = headerless * bool(header.line) + f"For another name, give {self.flag}-columns {column}=NAME."
        return header.position(
            self._spellings(column)[0], " ".join([*self._format.notes, remedy * bool(self.flag)])
        )

    def sample(self, header: Header, positions: Sequence[int]) -> list[pa.Array]:
        """The first rows of the columns at `positions`, as stored: a text file's cells are all strings."""
        with self._reading():
            for block in self._format.blocks(header, positions):
                if len(block.places):
                    return block.columns
        return [pa.array([], pa.string()) for _ in positions]

    def holds_lists(self, header: Header, position: int) -> bool:
        """Whether a column has a list in each row, judged by the first rows."""
        if self.list_separator or header.names[position].endswith(":token_seq"):
            return True
        (column,) = self.sample(header, [position])
        return is_list(column.type) or are_written_lists(as_text(column[:100]).to_pylist())

    def read_columns(
        self, header: Header, text: Mapping[str, int], numbers: Mapping[str, int], unnest: str | None = None
    ) -> LoadedTable:
        """Read the columns at the given positions, under the given names.

        `unnest` names a text column of lists, whose entries then each get a row, and a `PLACE`.
        """
        coders = {name: ColumnCoder(unguard=self._unguards) for name in text}
        parts: dict[str, list[np.ndarray]] = {name: [] for name in [*numbers, *([PLACE] if unnest else [])]}
        places, n_rows = [], 0
        with self._reading():
            self._format.check_size(header, [*text.values(), *numbers.values()])
            for block in _ahead(self._blocks(header, text, numbers, unnest)):
                places.append(block.places)
                if unnest and self.data is None:
                    check_size(self.path, n_rows := n_rows + len(block.places))
                for coder, column in zip(coders.values(), block.columns, strict=False):
                    coder.add(column)
                for part, column in zip(parts.values(), block.columns[len(text) :], strict=True):
                    part.append(column)
            names: dict[int | None, str | None] = {at: name for name, at in {**numbers, **text}.items()}
            skipped = (
                f"{self.path}: skipped the text above the header ('{shorten(' '.join(header.titles))}')."
            )
            with ThreadPoolExecutor(2) as workers:
                coded = dict(zip(coders, workers.map(ColumnCoder.finish, coders.values()), strict=True))
            table = LoadedTable(
                self.path,
                coded,
                {name: np.concatenate([np.empty(0), *parts.pop(name)]) for name in list(parts)},
                {name: header.title(at) for name, at in {**numbers, **text}.items()} | {PLACE: PLACE},
                places,
                self._format.notes + ([skipped] if header.titles else []),
                {
                    (fault, names.get(column))
                    for fault, column in self._format.mended
                    if column in (None, *names)
                },
            )
        pa.default_memory_pool().release_unused()
        return table

    def batches(
        self, header: Header, text: Mapping[str, int], numbers: Mapping[str, int], unnest: str | None = None
    ) -> Iterator[tuple[pa.RecordBatch, RowPlaces]]:
        """`read_columns` in bounded memory, for any number of rows: strings, floats, and the rows' places."""
        names = [*text, *numbers, *([PLACE] if unnest else [])]
        with self._reading():
            for block in self._blocks(header, text, numbers, unnest):
                cells = map(as_text, block.columns[: len(text)])
                columns = [*(map(unguarded, cells) if self._unguards else cells), *block.columns[len(text) :]]
                yield pa.record_batch(columns, names), block.places

    @property
    def _unguards(self) -> bool:
        return isinstance(self._format, Delimited) and not self.verbatim

    def _spellings(self, column: str) -> Sequence[str]:
        return self.spellings.get(column, [column])

    def _blocks(
        self, header: Header, text: Mapping[str, int], numbers: Mapping[str, int], unnest: str | None
    ) -> Iterator[ColumnBlock]:
        positions = [*text.values(), *numbers.values()]
        decimal_comma = self.decimal_comma and suffix_of(self.path) not in WORKBOOK
        for block in self._format.blocks(header, positions):
            if not len(block.places):
                continue
            if unnest:
                block = self._unnested(block, header, positions, list(text).index(unnest), len(text))
            for at, (name, position) in enumerate([*text.items(), *numbers.items()]):
                try:
                    if at >= len(text):
                        block.columns[at] = as_numbers(block.columns[at], decimal_comma, self.comma_remedy)
                    elif name.endswith("_id"):
                        check_exact(block.columns[at])
                except BadCell as bad:
                    raise InputError(
                        f"{self.path}, {block.places[bad.row]}: '{header.title(position)}' {bad}"
                    ) from None
            yield block

    def _unnested(
        self, block: ColumnBlock, header: Header, positions: list[int], main: int, n_text: int
    ) -> ColumnBlock:
        """Other lists run beside the main one, and single values repeat. An empty list is one empty row."""
        separator = self.list_separator or (" " if header.names[positions[main]].endswith("_seq") else None)
        columns = list(block.columns)
        for at, column in enumerate(columns):
            written = at >= n_text and isinstance(self._format, Delimited)
            if at == main or (written and (separator or are_written_lists(column[:100].to_pylist()))):
                try:
                    columns[at] = as_lists(column, separator)
                except ValueError as error:
                    raise InputError(f"{self.path}: '{header.title(positions[at])}' {error}") from None
        lengths = lengths_of(columns[main])
        counts = np.maximum(lengths, 1)
        rows = np.repeat(np.arange(len(counts)), counts)
        place = np.arange(len(rows)) - (counts.cumsum() - counts)[rows]
        entries = pa.array((lengths.cumsum() - lengths)[rows] + place, mask=lengths[rows] == 0)
        for at, column in enumerate(columns):
            if is_list(column.type) and (differs := lengths_of(column) != lengths).any():
                raise InputError(
                    f"{self.path}, {block.places[int(differs.argmax())]}: '{header.title(positions[main])}' "
                    f"and '{header.title(positions[at])}' differ in length. Give one value for each item."
                )
            columns[at] = column.flatten().take(entries) if is_list(column.type) else column.take(rows)
        return ColumnBlock([*columns, place + 1.0], block.places.take(rows))

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise InputError(f"{self.path} does not fit in memory. Use a sample of the users.") from None
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"{self.path} cannot be read: {str(error).splitlines()[0]}") from None


def _ahead(blocks: Iterator[ColumnBlock]) -> Iterator[ColumnBlock]:
    """Another thread parses the next few blocks while this one codes the last."""
    with ThreadPoolExecutor(1) as worker:
        coming = deque(worker.submit(next, blocks, None) for _ in range(BLOCKS_AHEAD))
        while block := coming.popleft().result():
            coming.append(worker.submit(next, blocks, None))
            yield block
