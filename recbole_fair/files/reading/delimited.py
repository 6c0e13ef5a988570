"""Text tables: cells between separators, with each row's line number.

Arrow parses every block whose rows are regular. It can neither pad a short row nor keep a stray quote, and
it counts no lines inside a cell, so a block with one of these goes through the `csv` module.
"""

import csv
import io
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from recbole_fair.errors import InputError, option
from recbole_fair.files.reading.formats import ColumnBlock, RowPlaces, TableFormat
from recbole_fair.files.reading.header import (
    BLANKS,
    Header,
    Likeness,
    ends_in_list,
    find_header,
    name_columns,
    shorten,
    trec_header,
)
from recbole_fair.files.reading.text import TextFile, Worksheet

QUOTED_CELL = r'"(?:[^"\n]|"")*"'
MAX_EXTRA_CELLS = 10_000  # Arrow sets up a column for each cell of the first row
STRAY_QUOTE, SPACES, EXTRA_SEPARATOR = "a stray quote", "spaces around a value", "a trailing separator"


class DelimitedText(TableFormat):
    """CSV and its like, or a worksheet.

    Args:
        text: The lines.
        separator: One to try before the usual ones.
        names: The names of all columns, for a file that has no header.
        list_separator: What stands between the entries of a list, if the user has said so.
    """

    guards_formulas = True

    def __init__(
        self, text: TextFile, separator: str | None, names: Sequence[str] | None, list_separator: str | None
    ) -> None:
        super().__init__()
        self.text, self.separator, self.names, self.list_separator = text, separator, names, list_separator
        self.notes = text.notes
        self.has_decimal_marks = not isinstance(text, Worksheet)

    def header(self, likeness: Likeness) -> Header:
        path, lines = self.text.path, self.text.first_lines()
        if self.names:
            return name_columns(path, lines, self.names, self.list_separator, self.list_remedy(BLANKS))
        return trec_header(path, lines) or find_header(path, lines, likeness, self.separator)

    def blocks(self, header: Header, positions: Sequence[int]) -> Iterator[ColumnBlock]:
        return iter(_CellSplitter(self, header, positions))

    def sizes(self, header: Header, positions: Sequence[int]) -> Iterator[tuple[int, int]]:
        return self.text.sizes()

    def list_remedy(self, separator: str) -> str:
        """A sentence on how to read lines in which `separator` stands between a user's items."""
        if self.text.table in ("", "items", "users"):
            return ""
        giving = option("list_separator", separator, table=self.text.table)
        return f" If each line is a user and then their items, give {giving}."


class _CellSplitter:
    """Yields the cells at `positions` of every row that is not blank, without the spaces around them."""

    def __init__(self, table: DelimitedText, header: Header, positions: Sequence[int]) -> None:
        self.table, self.text, self.header, self.positions = table, table.text, header, positions
        self.mended = table.mended
        self.width = len(header.names)
        # Arrow takes a separator of one byte, so a longer one is replaced by a control character.
        self.separator = header.separator if len(header.separator.encode()) == 1 else "\x1f"
        self._texts = map(self._with_one_separator, self.text.blocks())
        self._next_line = 1

    def __iter__(self) -> Iterator[ColumnBlock]:
        for text in self._texts:
            while text and self._next_line <= self.header.line:
                text, self._next_line = text.partition("\n")[2], self._next_line + 1
            # Blank lines are most often the last ones, where they should not make the block irregular.
            end = len(text.rstrip(f"\n {self.separator}"))
            if not end:
                self._next_line += text.count("\n")
                continue
            end = text.index("\n", end) + 1
            block = self._split_regular(self.text.utf8(text[:end], self._next_line))
            if block is None:
                block = self._split_by_row(text)
            else:
                self._next_line += text.count("\n", end)
            marks = [mark for mark in ' \t"' if mark != self.separator]
            may_have_spaces = not text.isascii() or any(mark in text for mark in marks)
            yield self._tidied(block, may_have_spaces)

    def _with_one_separator(self, text: str) -> str:
        """The text with a single `self.separator` between its cells."""
        if self.header.separator == BLANKS:
            uneven = text[0] == " " or any(blanks in text for blanks in ("\t", "  ", "\n "))
            return re.sub(r"(?m)^ ", "", re.sub(r"[ \t]+", " ", text)) if uneven else text
        return text.replace(self.header.separator, self.separator)

    def _split_regular(self, data: bytes) -> ColumnBlock | None:
        """All columns as Arrow parses them, or None unless every line is one row of the right width."""
        if data.count(self.separator.encode(), 0, data.index(b"\n")) > self.width + MAX_EXTRA_CELLS:
            return None
        mark = f"\\x{ord(self.separator):02x}"
        cell = f'(?:{QUOTED_CELL}|[^"{mark}\\n]*)'
        rows = f"^(?:{cell}(?:{mark}{cell})*\\n)*$"
        if b'"' in data and not pc.match_substring_regex(pa.scalar(data), rows).as_py():
            return None
        as_text = {f"f{position}": pa.string() for position in range(self.width + 1)}
        try:
            table = pa.csv.read_csv(
                pa.py_buffer(data),
                pa.csv.ReadOptions(
                    autogenerate_column_names=True, use_threads=False, block_size=len(data) + 1
                ),
                pa.csv.ParseOptions(delimiter=self.separator, ignore_empty_lines=False),
                pa.csv.ConvertOptions(column_types=as_text, check_utf8=False),
            )
        except pa.ArrowInvalid:
            return None
        columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table]
        if len(columns) == self.width + 1 and _blank(columns[-1]).all():
            self.mended.add((EXTRA_SEPARATOR, None))
        elif len(columns) != self.width:
            return None
        lines = range(self._next_line, self._next_line + table.num_rows)
        self._next_line = lines.stop
        return ColumnBlock(columns[: self.width], RowPlaces(lines, self.text.unit))

    def _split_by_row(self, text: str) -> ColumnBlock:
        """All columns, parsed one row at a time."""
        lines = list(io.StringIO(text, newline="\n"))

        def lines_from(start: int) -> Iterator[str]:
            """The lines from `start` on, then later blocks' lines, into which a quoted cell may run."""
            yield from (lines[position] for position in range(start, len(lines)))
            for more in self._texts:
                self.text.utf8(more, self._next_line + len(lines))
                added = list(io.StringIO(more, newline="\n"))
                lines.extend(added)
                yield from added

        rows, numbers, position = [], [], 0
        while position < len(lines):
            line, number, used = lines[position], self._next_line + position, 1
            if line.strip() not in ("", "```"):  # the latter ends a table pasted from Markdown
                cells, used = self._split_row(line, lines_from(position))
                rows.append(cells if len(cells) == self.width else self._fitted(cells, line, number))
                numbers.append(number)
            position += used
        self._next_line += len(lines)
        columns = [pa.array([row[column] for row in rows], pa.string()) for column in range(self.width)]
        return ColumnBlock(columns, RowPlaces(np.array(numbers, dtype=np.int64), self.text.unit))

    def _split_row(self, line: str, lines: Iterator[str]) -> tuple[list[str], int]:
        """The cells of the row that starts at `line`, and how many lines it takes."""
        if '"' not in line:
            return line[:-1].split(self.separator), 1
        reader = csv.reader(
            lines, delimiter=self.separator, strict=True, skipinitialspace=self.separator != " "
        )
        try:
            cells = next(reader)
            whole_row = reader.line_num == 1 and len(cells) == self.width
            # Tab-separated files are often unquoted: two titles' quotes must not swallow what lies between.
            if whole_row or not any("\t" in cell for cell in cells if self.separator == "\t"):
                return cells, reader.line_num
        except csv.Error:
            pass
        self.mended.add((STRAY_QUOTE, None))
        cells = line[:-1].split(self.separator)
        return [c[1:-1].replace('""', '"') if re.fullmatch(QUOTED_CELL, c.strip()) else c for c in cells], 1

    def _fitted(self, cells: list[str], line: str, number: int) -> list[str]:
        """The cells of a row that is too short or too long, made as many as the header has."""
        list_separator = self.table.list_separator
        if list_separator and ends_in_list(self.header.names, self.header.separator, list_separator):
            return [cells[0], list_separator.join(cell for cell in cells[1:] if cell.strip())]
        if any(cell.strip() for cell in cells[self.width :]):
            remedy = "Put quotes around a value that holds the separator"
            if self.separator == "," and re.search(r"\d,\d", line):
                remedy += ", and write decimals with a point"
            list_remedy = self.table.list_remedy(self.header.separator) if self.width == 2 else ""
            shown = shorten(line.strip().replace(self.separator, self.header.separator))
            raise InputError(
                f"{self.header.path}, {self.text.unit} {number}: '{shown}' has {len(cells)} values, "
                f"and the header has {self.width}. {remedy}.{list_remedy}"
            )
        return cells[: self.width] + [""] * (self.width - len(cells))

    def _tidied(self, block: ColumnBlock, may_have_spaces: bool) -> ColumnBlock:
        """The wanted columns, trimmed, and without blank rows and repeated headers."""
        columns = [block.columns[position] for position in self.positions]
        if may_have_spaces:
            trimmed = [pc.utf8_trim_whitespace(column) for column in columns]
            for position, before, after in zip(self.positions, columns, trimmed, strict=True):
                if not before.equals(after):
                    self.mended.add((SPACES, position))
            columns = trimmed
        dropped = np.zeros(len(block.places), dtype=bool)
        if pc.min(pc.binary_length(columns[0])).as_py() == 0:
            dropped |= np.logical_and.reduce([_blank(column) for column in block.columns])
        last = max(self.positions)  # a byte order mark may stand before the first
        if pc.any(pc.equal(columns[self.positions.index(last)], self.header.names[last])).as_py():
            dropped |= self._repeated_headers(block)
        if not dropped.any():
            return ColumnBlock(columns, block.places)
        return ColumnBlock([column.filter(~dropped) for column in columns], block.places.take(~dropped))

    def _repeated_headers(self, block: ColumnBlock) -> np.ndarray:
        """A mask of the rows that repeat the header, as in files that were joined end to end."""
        pairs = zip(block.columns, self.header.names, strict=True)
        same = [pc.equal(pc.utf8_trim(column, "\ufeff "), name).to_numpy(False) for column, name in pairs]
        return np.logical_and.reduce(same)


def _blank(column: pa.Array) -> np.ndarray:
    """A mask of the cells that hold nothing but spaces."""
    return pc.binary_length(pc.utf8_trim_whitespace(column)).to_numpy() == 0
