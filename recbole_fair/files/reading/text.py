"""A text file or a worksheet as blocks of whole lines."""

import csv
import io
import warnings
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from recbole_fair.errors import InputError, option
from recbole_fair.files.reading.formats import SPREADSHEET_DIGITS
from recbole_fair.files.reading.header import MAX_TITLE_LINES, shorten

BLOCK_CHARACTERS = 1 << 21
HEAD_CHARACTERS = 1 << 18
SHEET_ROWS = 1 << 20
MAX_LINE_CHARACTERS = 4_000_000
MAX_BLANK_CHARACTERS = 100_000_000  # a full sheet of empty rows, saved as CSV, stays below this
MAX_WORKBOOK_BYTES = 500_000_000  # a full sheet of ten columns
_BLANK_CHARACTERS = '\n \t,;:|"'


@dataclass(frozen=True)
class TextFile:
    """Plain or compressed text.

    Attributes:
        path: The file.
        encoding: Its encoding. None means UTF-8.
        table: The name of the table's options, such as "items". Empty for RecBole's files.
        notes: What was passed over, to be announced.
    """

    path: Path
    encoding: str | None = None
    table: str = ""
    notes: list[str] = field(default_factory=list)
    unit = "line"

    def blocks(self) -> Iterator[str]:
        """The text in pieces that each end with a line.

        Bytes that do not decode come through as surrogates, so that `utf8` can name their line.
        """
        n_blank = 0
        for block in self._decoded_blocks():
            if not block.lstrip(_BLANK_CHARACTERS):
                n_blank += len(block)
            if n_blank > MAX_BLANK_CHARACTERS:
                raise InputError(
                    f"{self.path} has more than {MAX_BLANK_CHARACTERS:,} characters in blank rows, which is "
                    "the limit. Remove those rows."
                )
            yield block

    def _decoded_blocks(self) -> Iterator[str]:
        """The file's text, in blocks that end at the end of a line."""
        try:
            with (
                pa.input_stream(str(self.path)) as raw,
                io.TextIOWrapper(raw, self.encoding or "utf-8-sig", errors="surrogateescape") as stream,
            ):
                while text := stream.read(BLOCK_CHARACTERS):
                    room = MAX_LINE_CHARACTERS - (len(text) - text.rfind("\n") - 1)
                    rest = stream.readline(room + 1).removesuffix("\n")
                    if len(rest) > room:
                        raise InputError(
                            f"{self.path} has a line of more than {MAX_LINE_CHARACTERS:,} characters, which "
                            "is the limit. Write each row on a line of its own, or save the table as Parquet."
                        )
                    yield f"{text}{rest}\n"
        except UnicodeError:
            raise self._undecodable_error(str(self.path)) from None
        except LookupError as error:
            if type(error) is not LookupError:
                raise
            raise InputError(f"Unknown encoding '{self.encoding}'. Try cp1252, utf-16 or gb18030.") from None

    def first_lines(self) -> list[str]:
        """The lines among which the header must be."""
        head = ""
        for block in self.blocks():
            head += block
            if len(head) > HEAD_CHARACTERS or head.count("\n") > MAX_TITLE_LINES:
                break
        lines = list(islice(io.StringIO(head, newline="\n"), MAX_TITLE_LINES + 1))
        self.utf8("".join(lines), 1)
        return lines

    def sizes(self) -> Iterator[tuple[int, int]]:
        """The rows and bytes of each piece. Counting lines is far quicker than parsing them."""
        n_headers = 1
        with pa.input_stream(str(self.path)) as raw:
            while data := raw.read(1 << 20):
                codes = np.frombuffer(data, np.uint8)
                feeds = np.count_nonzero(codes == ord("\n"))
                returns = np.count_nonzero(codes == ord("\r")) if b"\r" in data else 0
                yield int(max(feeds, returns)) - n_headers, len(data)
                n_headers = 0

    def utf8(self, text: str, first_line: int) -> bytes:
        """`text` as UTF-8, or a refusal that names the faulty line. It starts at the file's `first_line`."""

        def place(position: int) -> str:
            line = first_line + text.count("\n", 0, position)
            return f"{self.path}, line {line}"

        try:
            data = text.encode()
        except UnicodeEncodeError as error:
            raise self._undecodable_error(place(error.start)) from None
        if (nul := text.find("\0")) >= 0:
            raise InputError(
                f"{place(nul)}: there is a NUL character. Remove it or, if the file is UTF-16, name that, "
                f"as in {self._encoding_option('utf-16-le')}."
            )
        return data

    def _undecodable_error(self, place: str) -> InputError:
        other = "utf-8" if self.encoding else "utf-16"
        return InputError(
            f"{place}: this is not {self.encoding or 'UTF-8'} text. Save the table as CSV in UTF-8, or name "
            f"this file's encoding, as in {self._encoding_option('cp1252')}. Another common one is {other}."
        )

    def _encoding_option(self, encoding: str) -> str:
        if self.table:
            return option("encoding", encoding, table=self.table)
        return f"--encoding={encoding} (in a config, `encoding: {encoding}`)"


class Worksheet(TextFile):
    """The first sheet of a workbook as CSV, so that its header and blank rows are found as in any table."""

    unit = "row"

    def blocks(self) -> Iterator[str]:
        """The sheet's rows as CSV text, a thousand at a time."""
        rows = self._rows()
        while some := list(islice(rows, 1000)):
            text = io.StringIO()
            csv.writer(text, lineterminator="\n").writerows(some)
            yield text.getvalue()

    def sizes(self) -> Iterator[tuple[int, int]]:
        """Nothing, since a workbook is measured whenever it is opened."""
        return iter(())

    def _rows(self) -> Iterator[list[object]]:
        """The cells of each row of the sheet. A workbook that is too large is refused."""
        from zipfile import ZipFile

        from openpyxl import load_workbook

        try:
            with ZipFile(self.path) as archive:
                if sum(entry.file_size for entry in archive.infolist()) > MAX_WORKBOOK_BYTES:
                    raise InputError(
                        f"{self.path} unpacks to more than {MAX_WORKBOOK_BYTES / 1e6:g} MB, which is the "
                        "limit for a workbook. Save the table as CSV."
                    )
            with warnings.catch_warnings(action="ignore"):  # on styles, which are not read
                book = load_workbook(self.path, read_only=True, data_only=True)
            with closing(book):
                sheet, *others = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
                if others:
                    self.notes[:] = [f"{self.path}: only the first sheet, '{shorten(sheet.title)}', is read."]
                sheet.reset_dimensions()  # some programs state them wrongly, which would cut rows off
                for row in islice(sheet.values, SHEET_ROWS):
                    yield [_for_csv(cell) for cell in row]
        except (InputError, MemoryError):
            raise
        except Exception as error:  # openpyxl passes on whatever zipfile and the XML parser raise
            raise InputError(
                f"{self.path} cannot be read as a workbook ({shorten(str(error))}). Save the table as CSV."
            ) from None


def _for_csv(cell: object) -> object:
    """A cell on one line. A number that has lost digits gets an exponent, which no id may have."""
    if isinstance(cell, str):
        return cell.replace("\n", " ")
    if isinstance(cell, int | float) and abs(cell) >= 10**SPREADSHEET_DIGITS:
        return np.format_float_scientific(float(cell), trim="-")
    if isinstance(cell, float) and cell.is_integer():
        return int(cell)
    return cell
