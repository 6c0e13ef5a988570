"""What every format shares: the suffixes that name it, the blocks that it yields, and the limits on size."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from recbole_fair.errors import InputError
from recbole_fair.files.reading.header import Header, Likeness

COMPRESSED = (".gz", ".bz2", ".zst", ".lz4")
PARQUET = (".parquet", ".pq", ".parq")
JSON = (".jsonl", ".ndjson", ".json")
WORKBOOK = (".xlsx", ".xlsm")
UNREAD = (
    *(".npz", ".npy", ".pkl", ".pickle", ".joblib", ".pt", ".pth", ".safetensors", ".mat", ".mtx", ".rds"),
    *(".h5", ".hdf5", ".feather", ".arrow", ".ipc", ".orc", ".avro", ".tfrecord"),
    *(".db", ".sqlite", ".duckdb"),
    *(".xls", ".xlsb", ".ods", ".numbers", ".xml", ".html", ".yaml", ".yml", ".pdf", ".docx", ".sav", ".dta"),
    *(".zip", ".tar", ".tgz", ".7z", ".rar", ".xz"),
)

SPREADSHEET_DIGITS = 15  # a spreadsheet keeps no more of a number

# A small packed file can unpack to more than any memory holds.
MAX_ROWS = 100_000_000
BYTES_PER_ROW = 80  # the limit on unpacked size is 8 GB, and grows with that on rows
ROWS_VARIABLE = "RECBOLE_FAIR_MAX_ROWS"


def suffix_of(path: Path) -> str:
    """The suffix that tells the format of `path`: `.csv` for `a.csv.gz`."""
    if path.suffix in COMPRESSED:
        path = Path(path.stem)
    return path.suffix.lower()


class TooLarge(InputError):
    """A table is beyond the limits on what is read whole."""


def check_size(path: Path, rows: int, unpacked_bytes: int = 0, lower_limit: int | None = None) -> None:
    """Refuse the table at `path` if its `rows` or its `unpacked_bytes` are beyond the limit.

    `lower_limit` is a number of rows that takes the place of a higher limit.
    """
    written = os.environ.get(ROWS_VARIABLE) or str(MAX_ROWS)
    if not written.isdecimal():
        raise InputError(f"{ROWS_VARIABLE} is '{written}'. Give a whole number, such as 200000000.")
    most_rows = int(written)
    most_bytes, most_rows = most_rows * BYTES_PER_ROW, min(most_rows, lower_limit or most_rows)
    remedy = f"Use a sample of the users or, given the memory, raise the environment's {ROWS_VARIABLE}."
    if rows > most_rows:
        raise TooLarge(f"{path} has more than {most_rows:,} rows, which is the limit. {remedy}")
    if unpacked_bytes > most_bytes:
        raise TooLarge(f"{path} unpacks to more than {most_bytes / 1e9:g} GB, which is the limit. {remedy}")


def check_total_size(path: Path, pieces: Iterable[tuple[int, int]], lower_limit: int | None = None) -> None:
    """Refuse the table at `path` as soon as its `pieces`, each as rows and bytes, add up beyond a limit."""
    total_rows = total_bytes = 0
    for rows, unpacked_bytes in pieces:
        total_rows += rows
        total_bytes += unpacked_bytes
        check_size(path, total_rows, total_bytes, lower_limit)


@dataclass(frozen=True, eq=False)
class RowPlaces:
    """Where some rows stand in their file. `places[3]` words it for a message, such as "line 7".

    Attributes:
        numbers: Each row's number in the file, from 1.
        unit: What is counted: "line" or "row", after the name of the file if it is one of a folder.
    """

    numbers: range | np.ndarray
    unit: str = "line"

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, row: int) -> str:
        return f"{self.unit} {self.numbers[row]}"

    def take(self, rows: np.ndarray) -> "RowPlaces":
        """The places of `rows`, which are indices or a mask."""
        numbers = self.numbers
        array = np.arange(numbers.start, numbers.stop) if isinstance(numbers, range) else numbers
        return RowPlaces(array[rows], self.unit)


@dataclass(frozen=True, eq=False)
class ColumnBlock:
    """Some rows of a table: equally long `columns`, and the `places` that the rows came from."""

    columns: list[pa.Array]
    places: RowPlaces


class BadCell(Exception):
    """A cell that cannot be used. Whoever reads the file puts its place and its column before the message.

    Args:
        row: The cell's row in its block, from 0.
        message: What follows the column's name, such as "holds 'x', which is not a number."
    """

    def __init__(self, row: int, message: str) -> None:
        super().__init__(message)
        self.row = row


class TableFormat(ABC):
    """One table in one format.

    Attributes:
        notes: What was passed over, to be announced.
        mended: The faults that were put right, each with its column's position if it has one.
        guards_formulas: Whether an apostrophe before a formula is the guard that our writer puts there.
        has_decimal_marks: Whether numbers may be written with a decimal comma.
    """

    guards_formulas = False
    has_decimal_marks = True

    def __init__(self) -> None:
        self.notes: list[str] = []
        self.mended: set[tuple[str, int | None]] = set()

    @abstractmethod
    def header(self, likeness: Likeness) -> Header:
        """The names of all columns. In a text file, `likeness` tells the header from the lines above it."""

    @abstractmethod
    def blocks(self, header: Header, positions: Sequence[int]) -> Iterator[ColumnBlock]:
        """The columns at `positions` of the `header`, in bounded memory."""

    @abstractmethod
    def sizes(self, header: Header, positions: Sequence[int]) -> Iterator[tuple[int, int]]:
        """The rows and unpacked bytes that `blocks` would read, piece by piece, and without parsing them."""
