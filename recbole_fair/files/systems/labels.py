"""The table of items, or of users: an id and labels in each row."""

import re
from collections.abc import Mapping
from functools import cached_property
from math import isnan

import numpy as np
import pyarrow as pa

from recbole_fair.core.notes import Notes
from recbole_fair.errors import InputError
from recbole_fair.files.reading.header import shorten
from recbole_fair.files.reading.list_cells import JOINER, LIST_SEPARATOR, are_written_lists, split_cells
from recbole_fair.files.reading.source import Source
from recbole_fair.files.reading.table import LoadedTable

Values = tuple[str, ...]


class LabelTable:
    """A column is read when it is first asked for."""

    def __init__(self, source: Source, key: str, separators: Mapping[str, str], notes: Notes) -> None:
        self.source, self.key, self.notes = source, key, notes
        self.header = source.header_with([key])
        self._id_position = source.position(self.header, key)
        self._separators = {self.header.find([name]): mark for name, mark in separators.items()}
        self._columns: dict[tuple[str, bool], tuple[LoadedTable, list[Values]]] = {}

    @cached_property
    def ids(self) -> pa.Array:
        table = next((table for table, _ in self._columns.values()), None) or self._read({}, {})
        self.notes.extend(table.notes)
        return table.ids(self.key).values

    def labels(self, field: str, *, numeric: bool = False) -> list[Values]:
        """The values of each of `ids`. In a `numeric` column, NA and its like mean none."""
        if (field, numeric) not in self._columns:
            self._columns[field, numeric] = self._read_labels(field, numeric)
        return self._columns[field, numeric][1]

    def require(self, field: str, remedy: str, *, numeric: bool) -> None:
        labels = self.labels(field, numeric=numeric)
        if () in labels:
            table = self._columns[field, numeric][0]
            ids = table.ids(self.key)
            row = int((ids.codes == labels.index(())).argmax())
            raise table.error(row, f"item '{shorten(ids[row])}' has no group in '{field}'. {remedy}")

    def check_contains(self, field: str, wanted: str) -> None:
        """A value that is part of a longer cell may be one of several there, and would be missed."""
        if self._separator(self._position(field)) or any(len(values) > 1 for values in self.labels(field)):
            return
        cells = {values[0] for values in self.labels(field) if values}
        part = re.compile(rf"(?<!\w){re.escape(wanted)}(?!\w)")
        holders = sorted(cell for cell in cells if cell != wanted and part.search(cell))
        remedy = f"Say what parts its values, as in {self._splitting(field, LIST_SEPARATOR)}."
        for cell in holders:
            words = cell.split()
            parted = wanted in re.split(r"\s*(?:[|,;/>]|::)\s*", cell)
            if parted or (wanted in words and (wanted not in cells or cells.issuperset(words))):
                raise InputError(
                    f"{self.source.path}: '{field}' has '{shorten(cell)}', which may be one value or "
                    f"several, of which '{wanted}' is one. {remedy}"
                )
        if holders:
            self.notes.add(
                f"'{shorten(holders[0])}' is one value of '{field}', and does not count as '{wanted}'."
            )

    def _read_labels(self, field: str, numeric: bool) -> tuple[LoadedTable, list[Values]]:
        position = self._position(field)
        table = self._read({}, {"label": position}) if numeric else self._read({"label": position}, {})
        rows = table.first_rows(
            self.key, f"Several values go in one cell, with {self._splitting(field, '|')}."
        )
        if numeric:
            numbers, codes = np.unique(table.numbers["label"][rows], return_inverse=True)
            written = [() if isnan(number) else (repr(number),) for number in numbers.tolist()]
            return table, [written[code] for code in codes.tolist()]
        column, separator = table.text["label"], self._separator(position)
        cells = column.values.to_pylist()
        joined = next((cell for cell in cells if LIST_SEPARATOR in cell and JOINER not in cell), None)
        if joined and not separator and not are_written_lists(cells):
            self.notes.add(f"'{shorten(joined)}' is one group. {self._splitting(field, '|')} splits it.")
        distinct = split_cells(cells, separator)
        return table, [distinct[code] for code in column.codes[rows].tolist()]

    def _read(self, text: dict[str, int], numbers: dict[str, int]) -> LoadedTable:
        table = self.source.read_columns(self.header, {self.key: self._id_position, **text}, numbers)
        if not len(table):
            raise InputError(f"{table.path} has a header and no rows.")
        return table

    def _position(self, field: str) -> int:
        remedy = (
            "--group-column names the main groups' column." if field == "group" and self.source.flag else ""
        )
        return self.header.position(field, remedy)

    def _separator(self, position: int) -> str | None:
        return self._separators.get(position, " " if self.header.names[position].endswith("_seq") else None)

    def _splitting(self, field: str, mark: str) -> str:
        if not self.source.flag:
            return f"split={{'{field}': '{mark}'}}"
        return f"--split '{field}={mark}' (for the main groups, --group-separator '{mark}')"
