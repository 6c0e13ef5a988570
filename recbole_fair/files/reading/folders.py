"""A folder whose files are the parts of one table, as Spark, BigQuery and DuckDB export it."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from recbole_fair.errors import InputError
from recbole_fair.files.reading.delimited import DelimitedText
from recbole_fair.files.reading.formats import ColumnBlock, TableFormat
from recbole_fair.files.reading.header import Header, Likeness, positions_of, shorten
from recbole_fair.files.reading.typed import JsonLines, ParquetFile

# Beneath these lie files that were overwritten or never committed, and only a log tells which are current.
_LOG_FOLDERS = {
    "_delta_log": "a Delta table",
    ".hoodie": "a Hudi table",
    "_spark_metadata": "the output of a Spark stream",
}
_ICEBERG = "an Iceberg table"
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class _FolderPart:
    """One file: its path from the folder, its reader, and the columns that its subfolders' names add."""

    name: str
    table: TableFormat
    keys: dict[str, str | None]


class FolderOfParts(TableFormat):
    """All files beneath a folder as one table. A subfolder named like `day=2024-01-31` adds a column.

    Files and subfolders whose names start with `.` or `_` are left out, and so are empty files.

    Args:
        path: The folder.
        open_file: Gives the reader of one file.
    """

    def __init__(self, path: Path, open_file: Callable[[Path], TableFormat]) -> None:
        super().__init__()
        self.path = path
        tables = {file.relative_to(path): open_file(file) for file in _files_beneath(path)}
        self._parts = [
            _FolderPart(file.as_posix(), table, _keys(file))
            for file, table in tables.items()
            if not _is_blank(table)
        ]
        self._headers: list[Header] = []
        if not self._parts:
            raise InputError(f"{path} is a folder without Parquet, CSV or JSON lines files. Check the path.")
        first = self._parts[0]
        for part in self._parts:
            if type(part.table) is not type(first.table):
                raise InputError(
                    f"{path} is a folder, and so must hold the parts of one table, but {first.name} and "
                    f"{part.name} differ in format. Give one file, or move the others."
                )
        self.guards_formulas = first.table.guards_formulas
        self.has_decimal_marks = first.table.has_decimal_marks
        # Text files share a folder for other reasons too, such as train.csv and test.csv.
        if len(self._parts) > 1 and not isinstance(first.table, ParquetFile):
            self.notes.append(
                f"{path}: {len(self._parts):,} files, from {first.name} to {self._parts[-1].name}, are read "
                "as one table."
            )

    def header(self, likeness: Likeness) -> Header:
        """The first file's columns, and then those that only later files or the subfolders have."""
        self._headers = [part.table.header(likeness) for part in self._parts]
        names = list(self._headers[0].names)
        later_names = [name for header in self._headers for name in header.names]
        key_names = [name for part in self._parts for name in part.keys]
        for name in dict.fromkeys([*later_names, *key_names]):
            if not positions_of(name, names):
                names.append(name)
        return replace(self._headers[0], path=self.path, names=tuple(names))

    def blocks(self, header: Header, positions: Sequence[int]) -> Iterator[ColumnBlock]:
        names = [header.names[position] for position in positions]
        for part, own_header in zip(self._parts, self._headers, strict=True):
            stored = self._stored_positions(part, own_header, names)
            # A column is read even if only subfolders' names are wanted, in order to count the rows.
            for block in part.table.blocks(own_header, list(stored.values()) or [0]):
                read = dict(zip(stored, block.columns, strict=False))
                columns = [
                    read[name]
                    if name in read
                    else pa.repeat(pa.scalar(part.keys.get(name), pa.string()), len(block.places))
                    for name in names
                ]
                yield ColumnBlock(columns, replace(block.places, unit=f"{part.name}, {block.places.unit}"))

    def sizes(self, header: Header, positions: Sequence[int]) -> Iterator[tuple[int, int]]:
        names = [header.names[position] for position in positions]
        for part, own_header in zip(self._parts, self._headers, strict=True):
            stored = self._stored_positions(part, own_header, names)
            yield from part.table.sizes(own_header, list(stored.values()))

    def _stored_positions(self, part: _FolderPart, own_header: Header, names: list[str]) -> dict[str, int]:
        """Where the file has each of these columns. Only JSON may leave out one that no subfolder gives."""
        stored = {}
        for name in names:
            position = own_header.find([name])
            if position is not None:
                stored[name] = position
            elif name not in part.keys and not isinstance(part.table, JsonLines):
                raise InputError(
                    f"{self.path / part.name} has no column '{shorten(name)}', unlike the files beside it. "
                    "Give every part the same header, and keep other files out of the folder."
                )
        return stored


def _files_beneath(root: Path) -> list[Path]:
    """The files of the table, in the order of their paths."""
    real_root = root.resolve()
    for parent in real_root.parents:
        kind = _logged_table_at(parent)
        # A folder called `metadata` is common, so it marks only the `data` beside it as an Iceberg table.
        if kind and (kind != _ICEBERG or real_root.is_relative_to(parent / "data")):
            raise _logged_table_error(root, parent, kind)
    files, visited = [], set()
    for name, subfolders, file_names in os.walk(root, onerror=_raise, followlinks=True):
        folder = Path(name)
        if kind := _logged_table_at(folder):
            raise _logged_table_error(root, folder, kind)
        if folder.resolve() in visited:
            raise InputError(f"{root}: a link leads to {folder.resolve()} a second time. Remove the link.")
        visited.add(folder.resolve())
        subfolders[:] = [subfolder for subfolder in subfolders if not subfolder.startswith((".", "_"))]
        files += [folder / file for file in file_names if not file.startswith((".", "_"))]
    return sorted(file for file in files if file.stat().st_size)


def _is_blank(table: TableFormat) -> bool:
    """Whether a part holds no text, as a packed part of an empty partition does."""
    return isinstance(table, DelimitedText | JsonLines) and all(map(str.isspace, table.text.blocks()))


def _raise(error: OSError) -> None:
    """`os.walk` would pass over a subfolder that it cannot read."""
    raise error


def _logged_table_at(folder: Path) -> str | None:
    """The kind of table whose log lies in this folder, if there is one."""
    for log, kind in _LOG_FOLDERS.items():
        if (folder / log).is_dir():
            return kind
    return _ICEBERG if any(folder.glob("metadata/*.metadata.json*")) else None


def _logged_table_error(root: Path, table: Path, kind: str) -> InputError:
    subject = f"{root} is {kind}" if table == root else f"{root} has files of {table}, which is {kind}"
    return InputError(
        f"{subject}. Such a folder keeps files that were overwritten or never committed, so it is not read. "
        "Load the table with its own library, and export it to a new folder as plain Parquet."
    )


def _keys(file: Path) -> dict[str, str | None]:
    """The columns that the subfolders on this path add. They stay text, since 007 is not 7."""
    pairs = [folder.split("=", 1) for folder in file.parent.parts if "=" in folder]
    return {unquote(key): None if value == _NO_VALUE else unquote(value) for key, value in pairs}
