"""What scores and served lists share: the catalogue, the users, their history and what is held out."""

import re
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from recbole_fair.core.notes import Notes
from recbole_fair.core.users_and_items import Events, Labels, UsersAndItems
from recbole_fair.errors import InputError
from recbole_fair.files.reading.cells import CodedColumn
from recbole_fair.files.reading.columns import ITEM, LABEL, REQUEST, TIME, USER, check_named_ids
from recbole_fair.files.reading.header import shorten
from recbole_fair.files.reading.source import Source
from recbole_fair.files.reading.table import LoadedTable, check_ids_match, without
from recbole_fair.files.systems.inputs import Inputs
from recbole_fair.files.systems.labels import LabelTable
from recbole_fair.files.systems.rows import Layout, id_order, padding_ids, real_rows
from recbole_fair.settings.fair import FairSettings
from recbole_fair.sparse import pairs_matrix

_UNLABELLED_REMEDY = "Give it one, or pass --allow-unlabelled."
_WORDS = {"false": "0", "no": "0", "true": "1", "yes": "1"}


@dataclass(frozen=True, eq=False)
class Requests:
    """Served lists that have ids, so that a held-out row can name the one that it answers."""

    ids: pa.Array
    keys: np.ndarray  # for each list: its user × the number of ids + its id's place in them


class Reader:
    """Users and items are numbered in the order of their ids, so the order of the rows changes nothing."""

    item_ids: pa.Array
    user_ids: pa.Array  # those with a list, and those who only have a history
    listed_users: np.ndarray  # the numbers of those with a list, in the order in which `know` got them

    def __init__(self, inputs: Inputs, fair: FairSettings, notes: Notes) -> None:
        """Whatever is wrong with the small tables is refused before the large one is read."""
        self.inputs = inputs
        self.notes = notes
        check_named_ids(inputs.sources)
        self.items = LabelTable(inputs.items, ITEM, inputs.separators, self.notes)
        self.users = LabelTable(inputs.users, USER, inputs.separators, self.notes) if inputs.users else None
        for name in inputs.separators:
            if not self.users or self.users.header.find([name]) is None:
                self.items.header.position(name)
        groupings = [spec for spec in (fair.item_grouping, *fair.rules) if spec and spec.field]
        self._numeric_items = {spec.field for spec in groupings if spec.at_least is not None}
        self._numeric_items |= {rule.merit_column for rule in fair.rules}
        self._user_weights = {fair.block.traffic, fair.block.user_weights}
        self._numeric_users = self._user_weights | {
            field for specs in fair.user_groupings for spec in specs for field in spec.numeric_fields
        }
        for spec in groupings:
            self.items.labels(str(spec.field), numeric=spec.field in self._numeric_items)
            if spec.contains is not None:
                self.items.check_contains(str(spec.field), spec.contains)
        if field := inputs.required_label:
            self.items.require(field, _UNLABELLED_REMEDY, numeric=field in self._numeric_items)
        self.padding = padding_ids(inputs.padding, self.items.ids)
        self._history = Layout.of(inputs.history) if inputs.history else None

    def without_padding(self, table: LoadedTable) -> tuple[LoadedTable, np.ndarray]:
        """The rows that hold an item, and the mask that kept them."""
        self.notes.extend(table.notes)
        real = real_rows(table, self.padding)
        if not real.any():
            raise InputError(f"{table.path} holds nothing but padding. Check its items.")
        if count := len(real) - np.count_nonzero(real):
            example = shorten(table.text[ITEM][int(real.argmin())])
            self.notes.add(f"{table.path}: entries such as '{example}' are padding, not items: {count:,}.")
        return table.where(real), real

    def know(self, main: LoadedTable, listed: pa.Array) -> UsersAndItems:
        """Number the users and items. `listed` are the users who have a list in `main`."""
        catalogue = without(self.items.ids, self.padding)
        unlisted, example = self._unlisted(main, catalogue)
        if len(unlisted):
            self.notes.add(
                f"{main.path}: items that {self.inputs.items.path} lacks, and that so have no label: "
                f"{len(unlisted):,}. {example} If that one only fills a short list, name it as padding."
            )
        items = pa.concat_arrays([catalogue, unlisted])
        self.item_ids, self._listed = items.take(id_order(items)), listed
        counts = self._counts()
        if self.users:
            hint = check_ids_match("user", listed, main.path, self.users.ids, self.users.source.path)
            if count := len(without(listed, self.users.ids)):
                self.notes.add(f"Users that {self.users.source.path} lacks have no label: {count:,}.{hint}")
        return UsersAndItems(
            self.user_ids,
            self.item_ids,
            counts,
            cache(lambda field: _labels(self.items, field, field in self._numeric_items, self.item_ids)),
            cache(self._user_labels),
            cache(self._events),
        )

    def relevant(self, source: Source, users: np.ndarray, requests: Requests | None = None) -> csr_array:
        """Lists × (the items, then the held-out ids that are no item). `users` has each list's user."""
        layout = Layout.of(source)
        by_request = layout.present(REQUEST) if requests else {}
        table = self.without_padding(layout.read(layout.optional(LABEL) | by_request, {}))[0]
        self._check_users(table)
        if count := np.count_nonzero(~(liked := _liked(table))):
            self.notes.add(f"{table.path}: rows whose '{table.titles[LABEL]}' is 0 are no hits: {count:,}.")
        table = table.where(liked)
        items = table.ids(ITEM)
        hint = check_ids_match("item", items.values, table.path, self.item_ids, self.inputs.items.path)
        if len(unknown := without(items.values, self.item_ids)):
            self.notes.add(f"{table.path}: unknown items, counted as misses: {len(unknown):,}.{hint}")
        rows, columns = _numbered(table.ids(USER), self.user_ids), pa.concat_arrays([self.item_ids, unknown])
        lists, n_rows = users, len(self.user_ids)
        if requests and by_request:
            self.notes.add(f"{table.path}: each row counts only for the request that it names.")
            places = _numbered(table.ids(REQUEST), requests.ids)
            keys = np.where(
                (rows >= 0) & (places >= 0), rows.astype(np.int64) * len(requests.ids) + places, -1
            )
            rows = pc.index_in(keys, pa.array(requests.keys)).fill_null(-1).to_numpy()
            lists, n_rows = np.arange(len(users)), len(users)
        found = rows >= 0
        relevant = pairs_matrix(rows[found], _numbered(items, columns)[found], (n_rows, len(columns)))[lists]
        if not relevant.nnz:
            raise InputError(
                f"{table.path} holds no hit for any list. Check its ids and labels, or leave it out."
            )
        if count := np.count_nonzero(np.diff(relevant.indptr) == 0):
            self.notes.add(f"{table.path}: lists with nothing held out, left out of the accuracy: {count:,}.")
        return relevant

    def _counts(self) -> csr_array:
        if self._history is None:
            self._number_users(self._listed)
            return csr_array((len(self.user_ids), len(self.item_ids)), dtype=np.int32)
        table = self.without_padding(self._history.read({}, {}))[0]
        self._number_users(pa.concat_arrays([self._listed, self._check_users(table)]))
        if count := len(self._unlisted(table, self.item_ids)[0]):
            self.notes.add(f"{table.path}: unknown items, counted for no group: {count:,}.")
        users, items = _numbered(table.ids(USER), self.user_ids), _numbered(table.ids(ITEM), self.item_ids)
        users, items = users[items >= 0], items[items >= 0]
        shape = len(self.user_ids), len(self.item_ids)
        return csr_array((np.ones(len(users), np.int32), (users, items)), shape=shape)

    def _number_users(self, ids: pa.Array) -> None:
        """`ids` start with those who have a list."""
        order, numbers = id_order(ids), np.empty(len(ids), np.int32)
        numbers[order] = np.arange(len(ids))
        self.user_ids, self.listed_users = ids.take(order), numbers[: len(self._listed)]

    def _user_labels(self, field: str) -> Labels:
        if self.users is None:
            raise InputError(f"'{field}' is a column of the users' table, and there is none. Give --users.")
        labels = _labels(self.users, field, field in self._numeric_users, self.user_ids)
        if field in self._user_weights:  # a user who only has a history needs none
            has_list = np.isin(np.arange(len(labels)), self.listed_users).tolist()
            return [
                values or (() if needed else ("1",)) for values, needed in zip(labels, has_list, strict=True)
            ]
        return labels

    def _events(self) -> Events:
        """Few runs need the times, so they are read apart."""
        if self._history is None:
            return Events(np.empty(0, np.int32), np.empty(0, np.int32))
        table = self._history.read(self._history.optional(TIME) | self._history.present(LABEL), {})
        table = table.where((_numbered(table.text[ITEM], self.item_ids) >= 0) & _liked(table))
        times = table.times(TIME) if TIME in table.text else None
        return Events(
            _numbered(table.ids(USER), self.user_ids), _numbered(table.ids(ITEM), self.item_ids), times
        )

    def _check_users(self, table: LoadedTable) -> pa.Array:
        """The table's users who have no list."""
        users = table.ids(USER).values
        others = without(users, self._listed)
        if len(others):
            hint = check_ids_match("user", users, table.path, self._listed, self.inputs.main.path)
            self.notes.add(f"{table.path}: users who have no list: {len(others):,}.{hint}")
        return others

    def _unlisted(self, table: LoadedTable, catalogue: pa.Array) -> tuple[pa.Array, str]:
        """The table's items that the catalogue lacks, if that is allowed, and a sentence with an example."""
        items = table.ids(ITEM)
        unlisted = items.positions_in(catalogue) < 0
        if not unlisted.any():
            return items.values[:0], ""
        hint = check_ids_match("item", items.values, table.path, catalogue, self.inputs.items.path)
        row = items.first_row(unlisted)
        if self.inputs.required_label:
            others = f" (nor are {unlisted.sum() - 1:,} more)" if unlisted.sum() > 1 else ""
            raise table.error(
                row,
                f"item '{shorten(items[row])}' has no group, as it is not in {self.inputs.items.path}"
                f"{others}. {_UNLABELLED_REMEDY} If it only fills short lists, pass --padding.{hint}",
            )
        return items.values.filter(unlisted), hint.strip() or f"One is '{shorten(items[row])}'."


def _numbered(column: CodedColumn, ids: pa.Array) -> np.ndarray:
    return column.positions_in(ids)[column.codes]


def _labels(table: LabelTable, field: str, numeric: bool, ids: pa.Array) -> Labels:
    labels = [*table.labels(field, numeric=numeric), ()]
    return [labels[row] for row in pc.index_in(ids, table.ids).fill_null(-1).to_numpy().tolist()]


def _liked(table: LoadedTable) -> np.ndarray:
    """A mask of the rows whose label, if they have one, is above 0 or true."""
    if LABEL not in table.text:
        return np.ones(len(table), dtype=bool)
    column, liked = table.ids(LABEL), []
    for code, value in enumerate(column.values.to_pylist()):
        if not re.fullmatch(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?", number := _WORDS.get(value.lower(), value)):
            message = f"'{table.titles[LABEL]}' holds '{shorten(value)}'. Write 1 for a hit, and 0 for none."
            raise table.error(int((column.codes == code).argmax()), message)
        liked.append(float(number.replace(",", ".")) > 0)
    return np.array(liked)[column.codes]
