"""A table once it is read, and whether two tables speak of the same ids. Ids stay text."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_fair.errors import InputError
from recbole_fair.files.reading.cells import CodedColumn, as_times, first_rows_of, positions
from recbole_fair.files.reading.formats import BadCell, RowPlaces
from recbole_fair.files.reading.header import shorten


@dataclass(frozen=True, eq=False)
class LoadedTable:
    """The columns that were read, by the names that the caller gave them. Each has one entry per row.

    Attributes:
        path: The file, or the table's name in messages.
        text: The columns of text.
        numbers: The columns of floats, with NaN where a value is missing.
        titles: What the file calls each column.
        places: Where the rows stand in the file, block by block.
        notes: What was passed over, for the user to be told.
        mended: The faults that were put right, each with its column if it has one.
    """

    path: Path
    text: dict[str, CodedColumn]
    numbers: dict[str, np.ndarray]
    titles: dict[str, str]
    places: list[RowPlaces]
    notes: list[str]
    mended: set[tuple[str, str | None]]

    def __len__(self) -> int:
        return sum(map(len, self.places))

    def line(self, row: int) -> str:
        """Where the `row` stands in the file, such as "line 7"."""
        for places in self.places:
            if row < len(places):
                return places[row]
            row -= len(places)
        raise IndexError(row)

    def error(self, row: int, message: str) -> InputError:
        """An error to raise: the `message`, after the file and the place of the `row`."""
        return InputError(f"{self.path}, {self.line(row)}: {message}")

    def where(self, kept: np.ndarray) -> "LoadedTable":
        """The rows for which the mask `kept` is true."""
        if kept.all():
            return self
        masks = np.split(kept, np.cumsum([len(places) for places in self.places])[:-1])
        return replace(
            self,
            text={name: column.take(kept) for name, column in self.text.items()},
            numbers={name: column[kept] for name, column in self.numbers.items()},
            places=[places.take(mask) for places, mask in zip(self.places, masks, strict=True)],
        )

    def ids(self, name: str) -> CodedColumn:
        """The text column `name`. An empty cell is refused."""
        column = self.text[name]
        empty = pc.binary_length(column.values).to_numpy() == 0
        if empty.any():
            raise self.error(
                column.first_row(empty), f"'{self.titles[name]}' is empty. Fill it in or remove the row."
            )
        return column

    def complete_numbers(self, name: str) -> np.ndarray:
        """The number column `name`. A missing value is refused."""
        missing = np.isnan(self.numbers[name])
        if missing.any():
            raise self.error(
                int(missing.argmax()), f"'{self.titles[name]}' holds no number. Fill it in or remove the row."
            )
        return self.numbers[name]

    def times(self, name: str) -> np.ndarray:
        """The text column `name` as times: numbers as they are, and ISO 8601 dates as seconds."""
        column = self.ids(name)
        try:
            return as_times(column.values)[column.codes]
        except BadCell as bad:
            raise self.error(
                int((column.codes == bad.row).argmax()), f"'{self.titles[name]}' {bad}"
            ) from None

    def first_rows(self, key: str, remedy: str = "", compared: Sequence[str] | None = None) -> np.ndarray:
        """The first row of each distinct id. Later rows of an id that disagree with it are refused.

        Args:
            key: The text column of ids.
            remedy: A sentence to end the refusal with.
            compared: The columns that must agree. None means all.
        """
        ids = self.ids(key)
        first = first_rows_of(ids.codes)
        earlier = first[ids.codes]
        for name in [*self.text, *self.numbers] if compared is None else compared:
            cells = self.numbers[name] if name in self.numbers else self.text[name].codes
            differs = (cells != cells[earlier]) & ~(np.isnan(cells) & np.isnan(cells[earlier]))
            if differs.any():
                row = int(differs.argmax())
                raise self.error(
                    row,
                    f"{self.titles[key]} '{shorten(ids[row])}' is already on {self.line(earlier[row])}, "
                    f"with another '{self.titles[name]}'. Keep one row for each {self.titles[key]}. "
                    f"{remedy}".strip(),
                )
        return first


_EXAMPLE_SEARCH = 100_000


def without(ids: pa.Array, others: pa.Array) -> pa.Array:
    """The `ids` that are not among the `others`, in their order."""
    return ids.filter(positions(ids, others) < 0)


def check_ids_match(
    kind: str, ids: pa.Array, path: Path | str, known: pa.Array, known_path: Path | str
) -> str:
    """Refuse two sets of distinct ids if most of the smaller one is missing from the larger.

    Args:
        kind: "user" or "item".
        ids: The distinct ids of one table.
        path: That table's name.
        known: The distinct ids of the other table.
        known_path: The other table's name.

    Returns:
        A sentence on an unmatched id that seems to be spelt another way, or "" if there is none.
    """
    if not len(strangers := without(ids, known)) or not len(unused := without(known, ids)):
        return ""
    spellings = {_plain(value): value for value in unused[:_EXAMPLE_SEARCH].to_pylist()}
    twin = next(
        (value for value in strangers[:_EXAMPLE_SEARCH].to_pylist() if _plain(value) in spellings), None
    )
    ours, theirs = (twin, spellings[_plain(twin)]) if twin else (strangers[0].as_py(), unused[0].as_py())
    example = f"{path} has '{shorten(ours)}', and {known_path} has '{shorten(theirs)}'"
    if unicodedata.normalize("NFC", ours) == unicodedata.normalize("NFC", theirs):
        example += f", with their accents stored differently ({ours[:60]!a} and {theirs[:60]!a})"
    shared = len(ids) - len(strangers)
    if 2 * shared < min(len(ids), len(known)):
        raise InputError(
            f"The {kind} ids mostly fail to match: the files share {shared:,} of {len(ids):,}. {example}. "
            "Ids are compared as text, so write them the same way in both."
        )
    return f" Ids are compared as text: {example}." if twin else ""


def _plain(value: str) -> str:
    """An id without what other programs tend to change: case, leading zeros, a final ".0", accents' form."""
    return re.sub(r"^0+(?=.)|\.0+$", "", unicodedata.normalize("NFC", value).casefold())
