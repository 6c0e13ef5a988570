"""What every format shares: the suffixes that name it, the blocks that it yields, and the limits on size."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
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
    *(
        ".h5",
        ".hdf5",
        ".feather",
        ".arrow",
        ".ipc",
        ".orc",
        ".avro",
        ".tfrecord",
        ".db",
        ".sqlite",
        ".duckdb",
    ),
    *(".xls", ".xlsb", ".ods", ".numbers", ".xml", ".html", ".yaml", ".yml", ".pdf", ".docx", ".sav", ".dta"),
    *(".zip", ".tar", ".tgz", ".7z", ".rar", ".xz"),
)


def suffix_of(path: Path) -> str:
    """The suffix that tells the format: `.csv` for `a.csv.gz`."""
    return (Path(path.stem) if path.suffix in COMPRESSED else path).suffix.lower()


MAX_ROWS = 100_000_000
BYTES_PER_ROW = 80  # the limit on unpacked size is 8 GB, and grows with that on rows
MAX_LINE_CHARACTERS = 4_000_000
MAX_WORKBOOK_BYTES = 500_000_000  # a full sheet of ten columns
ROWS_VARIABLE = "RECBOLE_FAIR_MAX_ROWS"


def check_size(path: Path, rows: int, unpacked_bytes: int = 0) -> None:
    written = os.environ.get(ROWS_VARIABLE) or str(MAX_ROWS)
    if not written.isdecimal():
        raise InputError(f"{ROWS_VARIABLE} is '{written}'. Give a whole number, such as 200000000.")
    most = int(written)
    remedy = f"Use a sample of the users or, given the memory, raise the environment's {ROWS_VARIABLE}."
    if rows > most:
        raise InputError(f"{path} has more than {most:,} rows, which is the limit. {remedy}")
    if unpacked_bytes > (most_bytes := most * BYTES_PER_ROW):
        raise InputError(f"{path} unpacks to more than {most_bytes / 1e9:g} GB, which is the limit. {remedy}")


@dataclass(frozen=True, eq=False)
class RowPlaces:
    """Where some rows stand in their file."""

    numbers: range | np.ndarray
    unit: str = "line"

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, row: int) -> str:
        return f"{self.unit} {self.numbers[row]}"

    def take(self, rows: np.ndarray) -> "RowPlaces":
        numbers = self.numbers
        array = np.arange(numbers.start, numbers.stop) if isinstance(numbers, range) else numbers
        return RowPlaces(array[rows], self.unit)


@dataclass(frozen=True, eq=False)
class ColumnBlock:
    columns: list[pa.Array]
    places: RowPlaces


class TableFormat(ABC):
    def __init__(self) -> None:
        self.notes: list[str] = []
        self.mended: set[tuple[str, int | None]] = set()  # what was put right, and in which column

    @abstractmethod
    def header(self, likeness: Likeness) -> Header: ...

    @abstractmethod
    def blocks(self, header: Header, positions: Sequence[int]) -> Iterator[ColumnBlock]:
        """The columns at `positions`, in bounded memory."""

    @abstractmethod
    def check_size(self, header: Header, positions: Sequence[int]) -> None:
        """Refuse a table that is beyond the limits, without reading it into memory."""
