"""RecBole's atomic files: tables whose header cells are `name:type`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from recbole_fair.errors import InputError, suggest
from recbole_fair.files.reading.header import ATOMIC_TYPES, Header, positions_of, shorten
from recbole_fair.files.reading.source import Source
from recbole_fair.files.reading.table import LoadedTable


@dataclass(frozen=True)
class RecBoleFile:
    """A file such as `<name>.inter`.

    Attributes:
        source: The file's reader.
        header: Its header as written, with cells such as `user_id:token`.
        types: Each column's type, such as "token". It is empty where the header gives none.
    """

    source: Source
    header: Header
    types: tuple[str, ...]

    @classmethod
    def open(cls, path: Path, separator: str = "\t", encoding: str | None = None) -> "RecBoleFile":
        """Read the header at `path`, with the config's `separator` and `encoding` (None is UTF-8)."""
        source = Source(path, encoding, separator, verbatim=True)
        written = source.header(lambda cells: sum(_name_and_type(cell)[1] in ATOMIC_TYPES for cell in cells))
        file = cls(source, written, tuple(_name_and_type(cell)[1] for cell in written.names))
        if not set(file.types) & set(ATOMIC_TYPES):
            raise file._missing_type_error(0)
        return file

    @property
    def fields(self) -> tuple[str, ...]:
        """Each column's name, without its type."""
        return tuple(_name_and_type(cell)[0] for cell in self.header.names)

    def has(self, field: str) -> bool:
        """Whether the file has this `field`."""
        return bool(positions_of(field, self.fields))

    def position(self, field: str, remedy: str = "") -> int:
        """The position of the `field`. If there is none, the refusal ends with `remedy`."""
        return Header(self.header.path, self.fields, self.header.line).position(field, remedy)

    def read(self, columns: Mapping[str, int], as_text: Sequence[str] = ()) -> LoadedTable:
        """Read `columns`, given as names and positions. A `float` is a number, and in `as_text` also text."""
        for position in columns.values():
            if self.types[position] not in ATOMIC_TYPES:
                raise self._missing_type_error(position)
        numbers = {name: at for name, at in columns.items() if self.types[at] == "float"}
        text = {name: at for name, at in columns.items() if name not in numbers or name in as_text}
        return self.source.read_columns(self.header, text, numbers)

    def _missing_type_error(self, position: int) -> InputError:
        cell, kind = shorten(self.header.names[position]), self.types[position]
        hint = suggest(kind, ATOMIC_TYPES) if kind else f"Write it like '{cell}:token'."
        return InputError(
            f"{self.header.place}: the header of an atomic file holds name:type, not '{cell}'. {hint} "
            "`recbole-fair convert` makes atomic files from a plain CSV."
        )


def split_sequence(cell: str, separator: str) -> list[str]:
    """The values that `separator` parts in a `cell` of a `token_seq` or `float_seq`."""
    return [value for value in cell.split(separator) if value]


def _name_and_type(cell: str) -> tuple[str, str]:
    name, _, kind = cell.rpartition(":") if ":" in cell else (cell, "", "")
    return name.strip(), "_".join(kind.lower().split())
