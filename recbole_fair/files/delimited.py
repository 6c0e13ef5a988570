"""Splitting the lines of a text table into cells, block by block, with each row's line number.

Arrow parses every block whose rows are regular. A block with a ragged row, a stray quote or a cell of several
lines goes through the `csv` module row by row.
"""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from recbole_fair.errors import InputError
from recbole_fair.files.header import MAX_TITLE_LINES, Header, shorten

BLOCK_CHARACTERS = 1 << 22
QUOTED_CELL = r'"(?:[^"\n]|"")*"'
STRAY_QUOTE, SPACES, EXTRA_SEPARATOR = "a stray quote", "spaces around a value", "a trailing separator"

LineNumbers = range | np.ndarray


@dataclass(frozen=True, eq=False)
class Block:
    columns: list[pa.Array]
    lines: LineNumbers


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[TextIO]:
    """Bytes that do not decode come through as surrogates, so that `_utf8` can name their line."""
    try:
        with (
            pa.input_stream(str(path)) as raw,
            io.TextIOWrapper(raw, encoding or "utf-8-sig", errors="surrogateescape") as stream,
        ):
            yield stream
    except UnicodeError:
        raise _undecodable(str(path), encoding) from None
    except LookupError as error:
        if type(error) is not LookupError:
            raise
        raise InputError(f"Unknown encoding '{encoding}'. Try cp1252, utf-16 or gb18030.") from None


def first_lines(path: Path, encoding: str | None) -> list[str]:
    with open_text(path, encoding) as stream:
        lines = list(islice(stream, MAX_TITLE_LINES + 1))
    _utf8("".join(lines), path, 1, encoding)
    return lines


class Splitter:
    """Yields the cells at `positions` of every row that is not blank, without the spaces around them."""

    def __init__(self, header: Header, positions: Sequence[int], encoding: str | None) -> None:
        self.header, self.positions, self.encoding = header, positions, encoding
        self.width = len(header.names)
        self.separator = header.separator if len(header.separator.encode()) == 1 else "\x1f"
        self.mended: set[tuple[str, int | None]] = set()  # what was put right, and in which column
        self._next_line = header.line + 1

    def __iter__(self) -> Iterator[Block]:
        with open_text(self.header.path, self.encoding) as stream:
            above = list(islice(stream, self.header.line))
            header_text = self._prepared(above[-1]).strip("\ufeff\n") if above else None
            while text := stream.read(BLOCK_CHARACTERS):
                text = self._prepared(text + stream.readline())
                data = _utf8(text, self.header.path, self._next_line, self.encoding)
                repeats_header = header_text is not None and header_text in text
                block = None if repeats_header else self._split_regular(data)
                block = block or self._split_by_row(text, stream)
                spaced = not text.isascii() or any(s in text for s in ' \t"' if s != self.separator)
                yield self._tidied(block, spaced)

    def _prepared(self, text: str) -> str:
        text = text if text.endswith("\n") else f"{text}\n"
        return text.replace(self.header.separator, self.separator)

    def _split_regular(self, data: bytes) -> Block | None:
        mark = f"\\x{ord(self.separator):02x}"
        cell = f'(?:{QUOTED_CELL}|[^"{mark}\\n]*)'
        rows = f"^(?:{cell}(?:{mark}{cell})*\\n)*$"
        if b'"' in data and not pc.match_substring_regex(pa.scalar(data), rows).as_py():
            return None
        first_row = data[: data.index(b"\n")]
        trailing = first_row.endswith(self.separator.encode()) and (
            first_row.count(self.separator.encode()) == self.width
        )
        names = [str(position) for position in range(self.width + trailing)]
        try:
            table = pa.csv.read_csv(
                pa.py_buffer(data),
                pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
                pa.csv.ParseOptions(delimiter=self.separator, ignore_empty_lines=False),
                pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
            )
        except pa.ArrowInvalid:
            return None
        columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table]
        if trailing:
            if not _blank(columns.pop()).all():
                return None
            self.mended.add((EXTRA_SEPARATOR, None))
        lines = range(self._next_line, self._next_line + table.num_rows)
        self._next_line = lines.stop
        return Block(columns, lines)

    def _split_by_row(self, text: str, stream: TextIO) -> Block:
        lines = list(io.StringIO(text, newline="\n"))

        def lines_from(start: int) -> Iterator[str]:
            """A quoted cell may run past the end of the block."""
            yield from (lines[position] for position in range(start, len(lines)))
            for line in iter(stream.readline, ""):
                _utf8(line, self.header.path, self._next_line + len(lines), self.encoding)
                lines.append(self._prepared(line))
                yield lines[-1]

        rows, numbers, position = [], [], 0
        cells: list[str]
        while position < len(lines):
            line, number = lines[position], self._next_line + position
            if line.strip() == "```":  # the end of a table pasted from Markdown
                cells, used = [], 1
            elif '"' in line:
                cells, used = self._split_quoted(line, lines_from(position))
            else:
                cells, used = line[:-1].split(self.separator), 1
            position += used
            if len(cells) != self.width:
                cells = self._fitted(cells, line, number)
            if tuple(cell.strip("\ufeff ") for cell in cells) != self.header.names:
                rows.append(cells)
                numbers.append(number)
        self._next_line += len(lines)
        columns = [pa.array([row[column] for row in rows], pa.string()) for column in range(self.width)]
        return Block(columns, np.array(numbers, dtype=np.int64))

    def _split_quoted(self, line: str, lines: Iterator[str]) -> tuple[list[str], int]:
        """The cells of the row that starts at `line`, and how many lines it takes."""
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
        if any(cell.strip() for cell in cells[self.width :]):
            decimals = self.separator == "," and re.search(r"\d,\d", line)
            raise InputError(
                f"{self.header.path}, line {number}: '{shorten(line.strip())}' has {len(cells)} values, "
                f"and the header has {self.width}. Put quotes around a value that holds the separator"
                f"{', and write decimals with a point' if decimals else ''}."
            )
        return cells[: self.width] + [""] * (self.width - len(cells))

    def _tidied(self, block: Block, spaced: bool) -> Block:
        columns, lines = [block.columns[position] for position in self.positions], block.lines
        if spaced:
            trimmed = [pc.utf8_trim_whitespace(column) for column in columns]
            for position, before, after in zip(self.positions, columns, trimmed, strict=True):
                if not before.equals(after):
                    self.mended.add((SPACES, position))
            columns = trimmed
        if len(lines) and pc.min(pc.binary_length(columns[0])).as_py() == 0:
            kept = ~np.logical_and.reduce([_blank(column) for column in block.columns])
            columns, lines = [column.filter(kept) for column in columns], np.asarray(lines)[kept]
        return Block(columns, lines)


def _blank(column: pa.Array) -> np.ndarray:
    return pc.binary_length(pc.utf8_trim_whitespace(column)).to_numpy() == 0


def _utf8(text: str, path: Path, first_line: int, encoding: str | None) -> bytes:
    def place(position: int) -> str:
        line = first_line + text.count("\n", 0, position)
        return f"{path}, line {line}"

    try:
        data = text.encode()
    except UnicodeEncodeError as error:
        raise _undecodable(place(error.start), encoding) from None
    if (nul := text.find("\0")) >= 0:
        raise InputError(
            f"{place(nul)}: there is a NUL character. Remove it or, if the file is UTF-16, name that, "
            "as in --encoding=utf-16-le."
        )
    return data


def _undecodable(place: str, encoding: str | None) -> InputError:
    return InputError(
        f"{place}: this is not {encoding or 'UTF-8'} text. Save the file as UTF-8, or name its encoding, "
        "as in --encoding=cp1252 or --encoding=utf-16."
    )
