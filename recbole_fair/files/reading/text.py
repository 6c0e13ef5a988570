"""A file as blocks of whole lines."""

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

from recbole_fair.errors import InputError
from recbole_fair.files.reading.formats import MAX_LINE_CHARACTERS, MAX_WORKBOOK_BYTES, check_size
from recbole_fair.files.reading.header import MAX_TITLE_LINES, shorten

BLOCK_CHARACTERS = 1 << 21
HEAD_CHARACTERS = 1 << 18
SHEET_ROWS = 1 << 20


@dataclass(frozen=True)
class Text:
    """Plain or compressed text."""

    path: Path
    encoding: str | None = None
    encoding_flag: str = "--encoding"
    notes: list[str] = field(default_factory=list)
    unit = "line"

    def blocks(self) -> Iterator[str]:
        """Bytes that do not decode come through as surrogates, so that `utf8` can name their line."""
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
            raise self._undecodable(str(self.path)) from None
        except LookupError as error:
            if type(error) is not LookupError:
                raise
            raise InputError(f"Unknown encoding '{self.encoding}'. Try cp1252, utf-16 or gb18030.") from None

    def first_lines(self) -> list[str]:
        head = ""
        for block in self.blocks():
            head += block
            if len(head) > HEAD_CHARACTERS or head.count("\n") > MAX_TITLE_LINES:
                break
        lines = list(islice(io.StringIO(head, newline="\n"), MAX_TITLE_LINES + 1))
        self.utf8("".join(lines), 1)
        return lines

    def check_size(self) -> None:
        """Counting lines is far quicker than parsing them, and takes no memory."""
        feeds = returns = size = 0
        with pa.input_stream(str(self.path)) as raw:
            while data := raw.read(1 << 20):
                codes = np.frombuffer(data, np.uint8)
                feeds += int(np.count_nonzero(codes == ord("\n")))
                returns += int(np.count_nonzero(codes == ord("\r"))) if b"\r" in data else 0
                size += len(data)
                check_size(self.path, max(feeds, returns) - 1, size)

    def utf8(self, text: str, first_line: int) -> bytes:
        def place(position: int) -> str:
            line = first_line + text.count("\n", 0, position)
            return f"{self.path}, line {line}"

        try:
            data = text.encode()
        except UnicodeEncodeError as error:
            raise self._undecodable(place(error.start)) from None
        if (nul := text.find("\0")) >= 0:
            raise InputError(
                f"{place(nul)}: there is a NUL character. Remove it or, if the file is UTF-16, name that, "
                f"as in {self.encoding_flag}=utf-16-le."
            )
        return data

    def _undecodable(self, place: str) -> InputError:
        other = "utf-8" if self.encoding else "utf-16"
        return InputError(
            f"{place}: this is not {self.encoding or 'UTF-8'} text. Save the table as CSV in UTF-8, or name "
            f"this file's encoding, as in {self.encoding_flag}=cp1252 or {self.encoding_flag}={other}."
        )


class Worksheet(Text):
    """The first sheet of a workbook as CSV, so that its header and blank rows are found as in any table."""

    unit = "row"

    def blocks(self) -> Iterator[str]:
        rows = self._rows()
        while some := list(islice(rows, 1000)):
            text = io.StringIO()
            csv.writer(text, lineterminator="\n").writerows(some)
            yield text.getvalue()

    def check_size(self) -> None:
        """A workbook is measured whenever it is opened."""

    def _rows(self) -> Iterator[list[object]]:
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
                    yield [cell.replace("\n", " ") if isinstance(cell, str) else cell for cell in row]
        except (InputError, MemoryError):
            raise
        except Exception as error:  # openpyxl passes on whatever zipfile and the XML parser raise
            raise InputError(
                f"{self.path} cannot be read as a workbook ({shorten(str(error))}). Save the table as CSV."
            ) from None
