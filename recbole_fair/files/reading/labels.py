"""The table of items, or of users: an id and labels in each row."""

import html
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from math import isnan

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_fair.core.notes import Notes
from recbole_fair.errors import InputError, option
from recbole_fair.files.reading.cells import MISSING
from recbole_fair.files.reading.columns import NONE, describe_columns, words_of
from recbole_fair.files.reading.header import shorten
from recbole_fair.files.reading.list_cells import JOINER, LIST_SEPARATOR, are_written_lists, split_cells
from recbole_fair.files.reading.source import Source
from recbole_fair.files.reading.table import LoadedTable

CellValues = tuple[str, ...]

_RARE_IN_NAMES = ("|", ";", "::", "；", "\n", " feat. ", " Feat. ", " ft. ", " feat ", " featuring ")
_COMMON_IN_NAMES = (",", "/", "、", "，")
_JOINING_WORDS = (" & ", " and ", " + ", " x ", " vs. ")
_MARKS = (*_RARE_IN_NAMES, *_COMMON_IN_NAMES, *_JOINING_WORDS)
# These two are searched for in the `words_of` a column's name. Such people often share the credit for an
# item, whereas a shop's "Home & Kitchen" is one value even beside "Kitchen".
_CREDIT = re.compile(
    r"\b(artist|author|writer|creator|director|actor|performer|singer|musician|composer)s?"
    r"( (name|id|credit)s?)?( token)?$"
)
_SHELF = re.compile(r"category\b|\b(department|aisle)\b")
_COMMA_BETWEEN_LETTERS = re.compile(r"[^\W\d],[^\W\d]")  # a name has a space after its comma
# What follows a comma within one name, as in "Acme, Inc." or "Matrix, The".
_NAME_ENDING = re.compile(r"(?i)(inc|ltd|llc|co|corp|gmbh|ag|s\.?a|plc|limited|jr|sr|the|an?)\.?( \(\d+\))?")


class LabelTable:
    """A table with an id and columns of labels. A column is read when it is first asked for.

    Args:
        source: The table.
        key: The role of its id column: `ITEM` or `USER`.
        separators: For a column's name, the text between the values in a cell, or "none" for whole cells.
        notes: Takes what the user should be told.
    """

    def __init__(self, source: Source, key: str, separators: Mapping[str, str], notes: Notes) -> None:
        self.source, self._key, self._notes = source, key, notes
        self.header = source.header_with([key])
        self._id_position = source.position(self.header, key)
        self._separators = {self.header.find([name]): mark for name, mark in separators.items()}
        self._columns: dict[tuple[str, bool], tuple[LoadedTable, list[CellValues]]] = {}

    @cached_property
    def ids(self) -> pa.Array:
        """The distinct ids, in the order of the table."""
        table = next((table for table, _ in self._columns.values()), None) or self._read({}, {})
        self._notes.extend(table.notes)
        return table.ids(self._key).values

    def describe(self, fields: Iterable[str], numeric: Collection[str] = ()) -> str:
        """One line on which column serves as what. `fields` are read, and those in `numeric` as numbers."""
        uses = {self._id_position: self._key.removesuffix("_id")}
        for field in fields:
            position = self._position(field)
            if position == self._id_position:  # a rule on each item
                continue
            uses[position] = "number" if field in numeric else "label"
            if separator := self._separator(position):
                uses[position] = f"labels parted by '{separator}'"
        return describe_columns(self.header, uses)

    def labels(self, field: str, *, numeric: bool = False) -> list[CellValues]:
        """The values in the column `field` for each of `ids`. If it is `numeric`, NA and such mean none."""
        if (field, numeric) not in self._columns:
            self._columns[field, numeric] = self._read_labels(field, numeric)
        return self._columns[field, numeric][1]

    def labels_for(self, ids: pa.Array, field: str, *, numeric: bool = False) -> list[CellValues]:
        """`labels` for other `ids`. One that the table lacks has no value."""
        labels = [*self.labels(field, numeric=numeric), ()]
        return [labels[row] for row in pc.index_in(ids, self.ids).fill_null(-1).to_numpy().tolist()]

    def require(self, field: str, remedy: str, *, numeric: bool) -> None:
        """Refuse a row with no value in `field`, read as in `labels`. The message ends with `remedy`."""
        labels = self.labels(field, numeric=numeric)
        if () in labels:
            table = self._columns[field, numeric][0]
            ids = table.ids(self._key)
            row = int((ids.codes == labels.index(())).argmax())
            raise table.error(row, f"item '{shorten(ids[row])}' has no group in '{field}'. {remedy}")

    def check_contains(self, field: str, wanted: str) -> None:
        """Refuse a cell of `field` in which `wanted` may be one of several values, and so be missed."""
        cells = self._whole_cells(field)
        part = re.compile(rf"(?<!\w){re.escape(wanted)}(?!\w)")
        holders = sorted(cell for cell in cells if cell != wanted and part.search(cell))
        for cell in holders:
            marks = [mark for mark in (*_MARKS, ">") if wanted in _parts(cell, mark)]
            words = cell.split()
            if wanted in words and (wanted not in cells or cells.issuperset(words)):
                marks.append(" ")
            if marks:
                raise self._several_values_error(field, cell, wanted, marks[0])
        if holders:
            self._notes.add(
                f"'{shorten(holders[0])}' is one value of '{field}', and does not count as '{wanted}'."
            )

    def check_single_values(self, field: str) -> None:
        """Refuse cells of `field` that would each be one group, but join values that other cells have too."""
        cells = self._whole_cells(field).difference(MISSING)  # "N/A" does not hold the grade "A"
        are_credits = bool(_CREDIT.search(words_of(field)))
        passed_over = _JOINING_WORDS if _SHELF.search(words_of(field)) else ()
        for mark in (mark for mark in (*_MARKS, " ") if mark not in passed_over):
            joined = {cell: _parts(cell, mark) for cell in sorted(cell for cell in cells if mark in cell)}
            shared = _shared_parts(joined, cells, mark, are_credits)
            # Among thousands of titles or brands, a few hold another one by chance.
            is_common = 4 * len(shared) >= len(joined) and 200 * len(shared) >= len(cells)
            is_within_names = mark == " " or (mark == "," and 2 * len(joined) > len(cells))  # "Smith, Ann"
            if shared and (is_common or (are_credits and not is_within_names)):
                cell = min(shared)
                raise self._several_values_error(field, cell, shared[cell], mark)
        values = {value for cell in set(self.labels(field)) for value in cell}
        self._note_other_spellings(field, values)
        if self._separator(self._position(field)):
            self._note_other_marks(field, values, are_credits)
        if example := min((cell for cell in cells if LIST_SEPARATOR in cell), default=None):
            splitting = option("split", {field: LIST_SEPARATOR})
            self._notes.add(f"'{shorten(example)}' is one group. {splitting} splits it.")

    def _note_other_spellings(self, field: str, values: set[str]) -> None:
        """Point out `values` of `field` that differ only in case, spaces, a full stop or Unicode's form."""
        first_spelling: dict[str, str] = {}
        twins = []
        for value in sorted(values):
            plain = " ".join(unicodedata.normalize("NFKC", value).casefold().split()).removesuffix(".")
            if first_spelling.setdefault(plain, value) != value:
                twins.append((shorten(first_spelling[plain]), shorten(value)))
        if twins:
            is_alike_in_print = len({unicodedata.normalize("NFC", value) for value in twins[0]}) == 1
            first, second = map(ascii if is_alike_in_print else repr, twins[0])
            self._notes.add(
                f"Values of '{field}' that look like another but count as a group of their own: "
                f"{len(twins):,}, such as {second} beside {first}. If they are the same, "
                "write them the same way."
            )

    def _note_other_marks(self, field: str, values: set[str], are_credits: bool) -> None:
        """Point out one of the `values` of `field` that a second separator still joins to others."""
        for mark in _MARKS if are_credits else _RARE_IN_NAMES:
            joined = {value: _parts(value, mark) for value in values if mark in value}
            if shared := _shared_parts(joined, values, mark, are_credits):
                value = min(shared)
                self._notes.add(
                    f"'{shorten(value)}' is one value of '{field}', and does not count as "
                    f"'{shorten(shared[value])}'. If it should, use one separator in the whole column."
                )
                return

    def is_split(self, field: str) -> bool:
        """Whether the user, or the column's name, says whether and how the cells of `field` are parted."""
        position = self._position(field)
        return position in self._separators or bool(self._separator(position))

    def _whole_cells(self, field: str) -> set[str]:
        """The column's distinct cells, if each is one value only because nothing says how to part it."""
        labels = self.labels(field)
        if self.is_split(field):
            return set()
        written = self._columns[field, False][0].text["label"].values.to_pylist()
        if any(JOINER in cell for cell in written) or are_written_lists(written):
            return set()
        return {values[0] for values in labels if values}

    def _several_values_error(self, field: str, cell: str, part: str, mark: str) -> InputError:
        return InputError(
            f"{self.source.path}: '{field}' has '{shorten(cell)}', which may be one value or several, of "
            f"which '{shorten(part)}' is one. If it is several, give {option('split', {field: mark})}. "
            f"If each cell is one value, give {option('split', {field: NONE})}."
        )

    def _read_labels(self, field: str, numeric: bool) -> tuple[LoadedTable, list[CellValues]]:
        """Read each row's labels in the column `field`, as numbers if it is `numeric`."""
        position = self._position(field)
        table = self._read({}, {"label": position}) if numeric else self._read({"label": position}, {})
        splitting = option("split", {field: LIST_SEPARATOR})
        rows = table.first_rows(self._key, f"Several values go in one cell, with {splitting}.")
        if numeric:
            numbers, codes = np.unique(table.numbers["label"][rows], return_inverse=True)
            written = [() if isnan(number) else (repr(number),) for number in numbers.tolist()]
            return table, [written[code] for code in codes.tolist()]
        column = table.text["label"]
        distinct = split_cells(column.values.to_pylist(), self._separator(position))
        return table, [distinct[code] for code in column.codes[rows].tolist()]

    def _read(self, text: dict[str, int], numbers: dict[str, int]) -> LoadedTable:
        """The ids, with these columns of `text` and of `numbers`. A table without rows is refused."""
        table = self.source.read_columns(self.header, {self._key: self._id_position, **text}, numbers)
        if not len(table):
            raise InputError(f"{table.path} has a header and no rows.")
        return table

    def _position(self, field: str) -> int:
        remedy = f"{option('group_column')} names the main groups' column." if field == "group" else ""
        return self.header.position(field, remedy)

    def _separator(self, position: int) -> str | None:
        """The text between the values in a column's cells. In RecBole's `_seq` columns it is a space."""
        separator = self._separators.get(
            position, " " if self.header.names[position].endswith("_seq") else None
        )
        return None if separator == NONE else separator


def _parts(cell: str, mark: str) -> list[str]:
    """The values that `mark` would part a cell into. The semicolon of `&amp;` parts nothing."""
    parts = (html.unescape(cell) if mark == ";" else cell).split(mark)
    return [part.strip() for part in parts if part.strip()]


def _shared_parts(
    joined: Mapping[str, list[str]], cells: set[str], mark: str, are_credits: bool
) -> dict[str, str]:
    """For each of the `joined` cells that has one, a part that is also a value elsewhere in the column.

    The more often `mark` stands within one name, the more it takes: "Smith, Ann" and "Smith, Bo" share
    nothing. Nor do "Home & Garden" and "Home & Kitchen", unless the cells `are_credits`. Spaces part a cell
    only if each of its words is a cell too.
    """
    if mark == " ":
        return {cell: parts[0] for cell, parts in joined.items() if cells.issuperset(parts)}
    joined = {
        cell: parts
        for cell, parts in joined.items()
        if len(parts) > 1 and (mark != "," or len(parts) > 2 or not _NAME_ENDING.fullmatch(parts[-1]))
    }
    n_holders = Counter(part for parts in joined.values() for part in set(parts))

    def is_shared(part: str, cell: str) -> bool:
        stands_alone, recurs, is_full_name = part in cells, n_holders[part] > 1, " " in part
        if mark in _RARE_IN_NAMES or (mark == "," and _COMMA_BETWEEN_LETTERS.search(cell)):
            return stands_alone or recurs
        return stands_alone or (recurs and (is_full_name or (are_credits and mark in _JOINING_WORDS)))

    return {cell: part for cell, parts in joined.items() for part in parts if is_shared(part, cell)}
