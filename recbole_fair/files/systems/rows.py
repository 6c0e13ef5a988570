"""Tables of users and items, with a row for each pair or a list of items in each row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_fair.errors import InputError
from recbole_fair.files.reading.columns import ITEM, RANK, USER, is_named
from recbole_fair.files.reading.header import Header
from recbole_fair.files.reading.source import PLACE, Source
from recbole_fair.files.reading.table import LoadedTable, without

USUAL_PADDING = ("-1", "[PAD]", "<PAD>", "<pad>")


@dataclass(frozen=True)
class Layout:
    """Which columns a table has."""

    source: Source
    header: Header
    ids: dict[str, int]
    nested: bool  # each row holds a list of items

    @classmethod
    def of(cls, source: Source) -> "Layout":
        header = source.header_with([USER, ITEM])
        ids = {column: source.position(header, column) for column in (USER, ITEM)}
        return cls(source, header, ids, source.holds_lists(header, ids[ITEM]))

    def optional(self, column: str) -> dict[str, int]:
        """The column if it is there. One that the user named must be."""
        if is_named(self.source, column):
            return {column: self.source.position(self.header, column)}
        return self.present(column)

    def present(self, column: str) -> dict[str, int]:
        position = self.source.find(self.header, column)
        return {} if position is None else {column: position}

    def order(self, first: str, second: str) -> dict[str, int]:
        """The column that orders a list's items, scores or ranks; none if their places in a row do."""
        if is_named(self.source, RANK):
            return self.optional(RANK)
        found = self.optional(first) or self.optional(second)
        return found if found or self.nested else {first: self.source.position(self.header, first)}

    def read(self, text: Mapping[str, int], numbers: Mapping[str, int]) -> LoadedTable:
        positions = [*self.ids.values(), *text.values(), *numbers.values()]
        if len(set(positions)) < len(positions):
            title = self.header.title(max(positions, key=positions.count))
            raise InputError(
                f"{self.header.place}: '{title}' is named for two things. Give each its own column."
            )
        table = self.source.read_columns(
            self.header, {**self.ids, **text}, numbers, ITEM if self.nested else None
        )
        if not len(table):
            raise InputError(f"{table.path} has a header and no rows.")
        return table


def padding_ids(given: Sequence[str], catalogue: pa.Array) -> pa.Array:
    """An id that often pads lists is a real item if the catalogue lists it."""
    return pa.concat_arrays([pa.array(given, pa.string()), without(pa.array(USUAL_PADDING), catalogue)])


def real_rows(table: LoadedTable, padding: pa.Array) -> np.ndarray:
    """A mask of the rows that hold an item. Within a list, an empty entry is padding too."""
    items = table.text[ITEM]
    ids = pa.concat_arrays([padding, pa.array([""])]) if PLACE in table.numbers else padding
    real = items.positions_in(ids) < 0
    return np.ones(len(table), dtype=bool) if real.all() else real[items.codes]


def id_order(ids: pa.Array) -> np.ndarray:
    """The indices that sort ids. Whole numbers come first, shorter before longer, and then other text."""
    lengths, decimal = pc.binary_length(ids), pc.ascii_is_decimal(ids)
    if pc.all(decimal).as_py() and pc.max(lengths).as_py() < 18:  # the same order, found much sooner
        return np.argsort(ids.cast(pa.int64()).to_numpy() + 10 ** lengths.to_numpy().astype(np.int64))
    keys = pa.table({"digits": pc.if_else(decimal, lengths, None), "text": ids})
    return pc.sort_indices(keys, [("digits", "ascending"), ("text", "ascending")]).to_numpy()


def first_repeat(keys: np.ndarray) -> tuple[int, int]:
    """The first row whose key an earlier row has, and that earlier row."""
    repeats = np.ones(len(keys), dtype=bool)
    repeats[np.unique(keys, return_index=True)[1]] = False
    row = int(repeats.argmax())
    return row, int((keys == keys[row]).argmax())
