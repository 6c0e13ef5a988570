"""Which column of a table of users and items has which role, and the handling of its ids."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_fair.core.notes import Notes
from recbole_fair.errors import InputError, option
from recbole_fair.files.reading.cells import CodedColumn
from recbole_fair.files.reading.columns import (
    ITEM,
    PROPENSITY,
    RANK,
    SCORE,
    USER,
    describe_columns,
    is_named,
    is_ruled_out,
)
from recbole_fair.files.reading.formats import RowPlaces
from recbole_fair.files.reading.header import Header, shorten
from recbole_fair.files.reading.source import PLACE, Source
from recbole_fair.files.reading.table import LoadedTable, without

USUAL_PADDING = ("-1", "[PAD]", "<PAD>", "<pad>")
GUEST = "(guest) "  # how the id starts that a list without a user is given
_MOST_IDS_TRIED = 1000


@dataclass(frozen=True)
class TableLayout:
    """How a table of users and items is read. Scores, ranks and propensities are read as numbers.

    Attributes:
        source: The table.
        header: Its columns' names.
        columns: For each role that is read, such as `USER` or `SCORE`, the position of its column.
        nested: Whether each row holds a list of items. Each entry is then read as a row with a `PLACE`.
    """

    source: Source
    header: Header
    columns: Mapping[str, int]
    nested: bool

    @classmethod
    def of(cls, source: Source, *, needs_user: bool = True) -> Self:
        """The layout that reads the items of `source` and its users, who may be lacking if not needed."""
        header = source.header_with([USER, ITEM])
        layout = cls(source, header, {}, nested=False)
        if needs_user or (layout.find(ITEM) is None and not is_ruled_out(source, USER)):
            layout = layout.with_column(USER, source.position(header, USER))
        else:
            layout = layout.with_optional(USER)
        items = source.position(header, ITEM)
        return replace(layout.with_column(ITEM, items), nested=source.holds_lists(header, items))

    def find(self, role: str) -> int | None:
        """The position of the column for `role`, if the table has one."""
        return None if is_ruled_out(self.source, role) else self.source.find(self.header, role)

    def with_column(self, role: str, position: int | None) -> Self:
        """This layout, also reading the column at `position`, if there is one, as `role`."""
        if position is None:
            return self
        if position in self.columns.values() and self.columns.get(role) != position:
            title = self.header.title(position)
            raise InputError(
                f"{self.header.place}: '{title}' is named for two things. Give each its own column."
            )
        return replace(self, columns={**self.columns, role: position})

    def with_optional(self, role: str) -> Self:
        """This layout, also reading `role` if the table has it. One that the user named must be there."""
        if is_named(self.source, role) and not is_ruled_out(self.source, role):
            return self.with_column(role, self.source.position(self.header, role))
        return self.with_column(role, self.find(role))

    def ordered_by(self, first: str, second: str) -> Self:
        """This layout, also reading the one column that orders each list.

        That is a rank that the user named, or else `first`, or else `second`: `SCORE` and `RANK`, the
        preferred one first. A nested table needs neither, since each entry has its place.
        """
        roles = (RANK, first, second) if is_named(self.source, RANK) else (first, second)
        for role in roles:
            if role in (layout := self.with_optional(role)).columns:
                return layout
        if self.nested:
            return self
        return self.with_column(first, self.source.position(self.header, first))

    @property
    def unread(self) -> list[int]:
        """The positions of the columns that have no role."""
        return [at for at in range(len(self.header.names)) if at not in self.columns.values()]

    def describe(
        self, remarks: Mapping[str, str] | None = None, words: Mapping[str, str] | None = None
    ) -> str:
        """One line on which column serves as what. By role, `words` replace its name and `remarks` follow."""
        uses: dict[int, str] = {}
        for role, position in self.columns.items():
            use = (words or {}).get(role, role.removesuffix("_id"))
            if role == ITEM and self.nested:
                use = "list of items"
            if remarks and role in remarks:
                use += f" ({remarks[role]})"
            uses[position] = f"{uses[position]} and {use}" if position in uses else use
        return describe_columns(self.header, uses)

    def read(self) -> LoadedTable:
        """All rows, with a column for each role."""
        table = self.source.read_columns(self.header, *self._reading())
        if not len(table):
            raise InputError(f"{table.path} has a header and no rows.")
        return table

    def batches(self, *, as_stored: bool = False) -> Iterator[tuple[pa.RecordBatch, RowPlaces]]:
        """The same in bounded memory: some rows at a time, and where they stand. See `Source.batches`."""
        return self.source.batches(self.header, *self._reading(), as_stored=as_stored)

    def size_fault(self, most_rows: int | None = None) -> str:
        """Why the table is too large to `read`, also if it has over `most_rows` rows. Empty if it is not."""
        return self.source.size_fault(self.header, list(self.columns.values()), most_rows)

    def _reading(self) -> tuple[dict[str, int], dict[str, int], str | None]:
        """The text columns, the number columns, and the column whose lists become rows."""
        numbers = {role: at for role, at in self.columns.items() if role in (SCORE, RANK, PROPENSITY)}
        text = {role: at for role, at in self.columns.items() if role not in numbers}
        return text, numbers, ITEM if self.nested else None


def guest_ids(requests: pa.Array) -> pa.Array:
    """An id for the guest who made each of the `requests`, which are ids or numbers."""
    return pc.binary_join_element_wise(GUEST, requests.cast(pa.string()), "")


def padding_ids(given: Sequence[str], catalogue: pa.Array) -> pa.Array:
    """The ids that fill short lists: those `given`, and the usual ones that `catalogue` lacks."""
    return pa.concat_arrays([pa.array(given, pa.string()), without(pa.array(USUAL_PADDING), catalogue)])


def without_padding(table: LoadedTable, padding: pa.Array, notes: Notes) -> tuple[LoadedTable, np.ndarray]:
    """The rows of `table` whose item is not in `padding`, and the mask that kept them.

    Within a list, an empty entry pads too. What was passed over, here or in reading, is said in `notes`.
    """
    notes.extend(table.notes)
    items = table.text[ITEM]
    if PLACE in table.numbers:
        padding = pa.concat_arrays([padding, pa.array([""])])
    is_item = items.positions_in(padding) < 0
    if is_item.all():
        return table, np.ones(len(table), dtype=bool)
    if not is_item.any():
        raise InputError(f"{table.path} holds nothing but padding. Check its items.")
    real = is_item[items.codes]
    example, count = shorten(items[int(real.argmin())]), np.count_nonzero(~real)
    notes.add(f"{table.path}: entries such as '{example}' are padding, not items: {count:,}.")
    return table.where(real), real


def check_single_items(path: Path, unknown: pa.Array, catalogue: pa.Array) -> None:
    """Refuse the table at `path` if most of its `unknown` item ids each join several ids of `catalogue`."""
    cells = unknown[:_MOST_IDS_TRIED]
    for mark in " ,;|":
        joined = cells.filter(pc.match_substring(cells, mark))
        if 2 * len(joined) <= len(cells):
            continue
        parts = pc.utf8_trim_whitespace(pc.split_pattern(joined, mark).flatten())
        if pc.mean(pc.is_in(parts, catalogue)).as_py() > 0.9:
            raise InputError(
                f"{path}: '{shorten(joined[0].as_py())}' is no item, but several. To read each cell as a "
                f"list, give {option('list_separator', mark)}."
            )


def numbered(column: CodedColumn, ids: pa.Array) -> np.ndarray:
    """For each row of `column`, the index of its value in `ids`, or -1."""
    return column.positions_in(ids)[column.codes]


def id_order(ids: pa.Array) -> np.ndarray:
    """The indices that sort `ids`. Whole numbers come first, shorter before longer, and then other text."""
    lengths, decimal = pc.binary_length(ids), pc.ascii_is_decimal(ids)
    if (
        len(ids) and pc.all(decimal).as_py() and pc.max(lengths).as_py() < 18
    ):  # the same order, found much sooner
        return np.argsort(ids.cast(pa.int64()).to_numpy() + 10 ** lengths.to_numpy().astype(np.int64))
    keys = pa.table({"digits": pc.if_else(decimal, lengths, None), "text": ids})
    return pc.sort_indices(keys, [("digits", "ascending"), ("text", "ascending")]).to_numpy()


def trec_order(ids: pa.Array) -> np.ndarray:
    """The indices that sort `ids` as trec_eval breaks ties: by their bytes, the last first."""
    return pc.array_sort_indices(ids, order="descending").to_numpy()


def first_repeat(keys: np.ndarray) -> tuple[int, int]:
    """The first row whose entry in `keys` an earlier row has, and that earlier row."""
    repeats = np.ones(len(keys), dtype=bool)
    repeats[np.unique(keys, return_index=True)[1]] = False
    row = int(repeats.argmax())
    return row, int((keys == keys[row]).argmax())
