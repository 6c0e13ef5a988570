"""What scores and served lists share: the catalogue, the users and their history."""

from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from recbole_fair.core.notes import Notes
from recbole_fair.core.users_and_items import Events, Labels, UsersAndItems
from recbole_fair.errors import InputError, option
from recbole_fair.files.reading.cells import CodedColumn, positions
from recbole_fair.files.reading.columns import ITEM, LABEL, TIME, USER, check_named_ids
from recbole_fair.files.reading.header import shorten
from recbole_fair.files.reading.labels import LabelTable
from recbole_fair.files.reading.table import LoadedTable, check_ids_match, without
from recbole_fair.files.systems.held_out import HeldOutTable, labels_of
from recbole_fair.files.systems.inputs import Inputs
from recbole_fair.files.systems.layout import (
    GUEST,
    TableLayout,
    check_single_items,
    id_order,
    numbered,
    padding_ids,
    trec_order,
    without_padding,
)
from recbole_fair.settings.fair import FairSettings

_UNLABELLED_REMEDY = f"Give it one, or pass {option('allow_unlabelled', True)}."


class UsersAndItemsReader:
    """Reads the tables beside the main one, and numbers the users and items.

    They are numbered in the order of their ids, so the order of the rows changes nothing. Making a reader
    checks the tables of labels, so that a fault in them is refused before the large table is read.

    Args:
        inputs: The tables.
        fair: The settings, which say what columns of labels are needed.
        notes: Takes what the user should be told.

    Attributes:
        notes: As given.
        users: The table of users, if there is one.
        padding: The item ids that stand for no item.
        listed_users: After `read`, the number of each of its `listed` users.
        unlisted_users: After `read`, the numbers of the users who got no list and count as misses.
    """

    listed_users: np.ndarray
    unlisted_users: np.ndarray
    _item_ids: pa.Array
    _user_ids: pa.Array

    def __init__(self, inputs: Inputs, fair: FairSettings, notes: Notes) -> None:
        self._inputs, self.notes = inputs, notes
        check_named_ids(inputs.sources)
        self._items = LabelTable(inputs.items, ITEM, inputs.separators, notes)
        self.users = LabelTable(inputs.users, USER, inputs.separators, notes) if inputs.users else None
        for name in inputs.separators:
            if not self.users or self.users.header.find([name]) is None:
                self._items.header.position(name)  # refuses a column that neither table has
        self._check_item_labels(fair)
        self.padding = padding_ids(inputs.padding, self._items.ids)

        user_specs = [spec for specs in fair.user_groupings for spec in specs]
        user_specs += [rule.users for rule in fair.rules if rule.users]
        user_specs += [part for spec in user_specs for part in spec.cross or ()]
        self._user_weights = [field for field in (fair.block.traffic, fair.block.user_weights) if field]
        self._numeric_users = [
            *self._user_weights,
            *(field for spec in user_specs for field in spec.numeric_fields),
        ]
        if self.users:
            fields = [*(spec.field for spec in user_specs if spec.field), *self._user_weights]
            fields += [name for name in fair.segment_columns if self.users.header.find([name]) is not None]
            notes.add(self.users.describe(fields, self._numeric_users))

        self._history = TableLayout.of(inputs.history) if inputs.history else None
        if self._history:
            notes.add((_with_times(self._history) if fair.rescores else self._history).describe())

    def read(
        self, main: LoadedTable, listed: pa.Array, reported: HeldOutTable | None, *, trec_ties: bool = False
    ) -> UsersAndItems:
        """Number the users and items, and count the history.

        Args:
            main: The scores or the served lists, without padding.
            listed: The distinct ids of the users who have a list. Guests are numbered after all others.
            reported: The table on which accuracy is reported. Its users without a list count as misses.
            trec_ties: Number the items so that equal scores are ranked as trec_eval ranks them.
        """
        self._number_items(main, trec_ties)
        is_guest = pc.starts_with(listed, GUEST).to_numpy(zero_copy_only=False)
        guests, listed = listed.filter(is_guest), listed.filter(~is_guest)
        history, users = None, listed
        if self._history:
            history = without_padding(self._history.read(), self.padding, self.notes)[0]
            others, hint = self._without_list(history, listed)
            if len(others):
                self.notes.add(f"{history.path}: users who have no list: {len(others):,}.{hint}")
            users = pa.concat_arrays([listed, others])
        order = id_order(users)
        numbers = np.empty(len(users), np.int32)
        numbers[order] = np.arange(len(users))
        self.listed_users = np.empty(len(is_guest), np.int32)
        self.listed_users[~is_guest] = numbers[: len(listed)]
        self.listed_users[is_guest] = len(users) + np.arange(len(guests))

        unlisted = self._counted_without_list(reported.table, listed) if reported else listed[:0]
        held_out_only = without(unlisted, users)
        held_out_only = held_out_only.take(id_order(held_out_only))
        self._user_ids = pa.concat_arrays([users.take(order), guests, held_out_only])
        self.unlisted_users = np.sort(positions(unlisted, self._user_ids))
        if self.users:
            path = self.users.source.path
            hint = check_ids_match("user", listed, main.path, self.users.ids, path)
            if count := len(without(listed, self.users.ids)) + len(without(unlisted, self.users.ids)):
                self.notes.add(f"Users that {path} lacks have no label: {count:,}.{hint}")
        return self._known(history, len(guests) + len(held_out_only))

    def read_beside_stream(self, shown: pa.Array, *, trec_ties: bool) -> UsersAndItems:
        """`read` for a log that is not held. `shown` are the distinct ids of its items, as far as are known.

        The users are those of the history and of the users' table, and a last one who stands for all others.
        `listed_users` are then those of the users' table.
        """
        column = CodedColumn(np.arange(len(shown), dtype=np.int32), shown)
        main = LoadedTable(self._inputs.main.path, {ITEM: column}, {}, {ITEM: ITEM}, [], [], set())
        self._number_items(main, trec_ties)
        history, users = None, shown[:0]
        if self._history:
            history = without_padding(self._history.read(), self.padding, self.notes)[0]
            users = history.ids(USER).values
        labelled = self.users.ids if self.users else shown[:0]
        others = pa.concat_arrays([without(labelled, users), pa.array([GUEST])])
        self._user_ids = pa.concat_arrays([users.take(id_order(users)), others])
        self.listed_users = pc.index_in(labelled, self._user_ids).to_numpy()
        return self._known(history, len(others))

    def _known(self, history: LoadedTable | None, n_without_say: int) -> UsersAndItems:
        """The numbered users and items. The last `n_without_say` users do not decide where groups end."""
        return UsersAndItems(
            self._user_ids,
            self._item_ids,
            self._count(history),
            cache(self._item_labels),
            cache(self._user_labels),
            cache(self._events),
            n_held_out_only=n_without_say,
        )

    def _check_item_labels(self, fair: FairSettings) -> None:
        """Read each column that groups the items, and refuse one whose cells would be misread."""
        specs = [spec for spec in (fair.item_grouping, *fair.rules) if spec and spec.field]
        merits = [rule.merit_column for rule in fair.rules if rule.merit_column]
        self._numeric_items = [*(str(spec.field) for spec in specs if spec.at_least is not None), *merits]
        fields = [*(str(spec.field) for spec in specs), *merits]
        self.notes.add(self._items.describe(fields, self._numeric_items))
        for field, wanted in dict.fromkeys((str(spec.field), spec.contains) for spec in specs):
            self._items.labels(field, numeric=field in self._numeric_items)
            if wanted is not None:
                self._items.check_contains(field, wanted)
            elif field not in self._numeric_items:
                self._items.check_single_values(field)
        if required := self._inputs.required_label:
            self._items.require(required, _UNLABELLED_REMEDY, numeric=required in self._numeric_items)

    def _number_items(self, main: LoadedTable, trec_ties: bool) -> None:
        """The items are those of the catalogue, and any others that the main table has."""
        catalogue = without(self._items.ids, self.padding)
        others, example = self._unknown_items(main, catalogue)
        if len(others):
            self.notes.add(
                f"{main.path}: items that {self._inputs.items.path} lacks, and that so have no label: "
                f"{len(others):,}. {example} If that one only fills a short list, name it as padding."
            )
        items = pa.concat_arrays([catalogue, others])
        self._item_ids = items.take(trec_order(items) if trec_ties else id_order(items))

    def _count(self, history: LoadedTable | None) -> csr_array:
        """(users, items): how often each pair stands in the history."""
        shape = len(self._user_ids), len(self._item_ids)
        if history is None:
            return csr_array(shape, dtype=np.int32)
        if count := len(self._unknown_items(history, self._item_ids)[0]):
            self.notes.add(f"{history.path}: unknown items, counted for no group: {count:,}.")
        users, items = (
            numbered(history.ids(USER), self._user_ids),
            numbered(history.ids(ITEM), self._item_ids),
        )
        users, items = users[items >= 0], items[items >= 0]
        return csr_array((np.ones(len(users), np.int32), (users, items)), shape=shape)

    def _item_labels(self, field: str) -> Labels:
        return self._items.labels_for(self._item_ids, field, numeric=field in self._numeric_items)

    def _user_labels(self, field: str) -> Labels:
        """Each user's labels in the column `field` of the users' table."""
        if self.users is None:
            raise InputError(
                f"'{field}' is a column of the users' table, and there is none. Give {option('users')}."
            )
        labels = self.users.labels_for(self._user_ids, field, numeric=field in self._numeric_users)
        if field in self._user_weights:
            # The weight of a user without a list is never used, so it may be missing.
            for user in np.setdiff1d(np.arange(len(labels)), self.listed_users).tolist():
                labels[user] = labels[user] or ("1",)
        return labels

    def _events(self) -> Events:
        """The liked rows of the history, with their times. Few runs need them, so they are read apart."""
        if self._history is None:
            return Events(np.empty(0, np.int32), np.empty(0, np.int32))
        table = _with_times(self._history).read()
        table = table.where((numbered(table.text[ITEM], self._item_ids) >= 0) & (labels_of(table) > 0))
        times = table.times(TIME) if TIME in table.text else None
        return Events(
            numbered(table.ids(USER), self._user_ids), numbered(table.ids(ITEM), self._item_ids), times
        )

    def _without_list(self, table: LoadedTable, listed: pa.Array) -> tuple[pa.Array, str]:
        """The table's users who have no list, and a sentence on one whose id may be spelt another way."""
        users = table.ids(USER).values
        others = without(users, listed)
        if not len(others):
            return others, ""
        return others, check_ids_match("user", users, table.path, listed, self._inputs.main.path)

    def _counted_without_list(self, held_out: LoadedTable, listed: pa.Array) -> pa.Array:
        """The held-out users who got no list, and count as misses."""
        others, hint = self._without_list(held_out, listed)
        if not len(others):
            return others
        subject = f"{held_out.path}: users who have no list"
        if self._inputs.only_listed_users or self._inputs.where:  # theirs may be among the rows left out
            self.notes.add(f"{subject}, left out of the accuracy: {len(others):,}.{hint}")
            return others[:0]
        self.notes.add(
            f"{subject}, counted as misses: {len(others):,}.{hint} If the lists are for a sample of the "
            f"users, give {option('only_listed_users', True)}."
        )
        return others

    def _unknown_items(self, table: LoadedTable, catalogue: pa.Array) -> tuple[pa.Array, str]:
        """The table's items that the catalogue lacks, if that is allowed, and a sentence with an example."""
        items, path = table.ids(ITEM), self._inputs.items.path
        is_unknown = items.positions_in(catalogue) < 0
        unknown = items.values.filter(is_unknown)
        if not len(unknown):
            return unknown, ""
        check_single_items(table.path, unknown, catalogue)
        hint = check_ids_match("item", items.values, table.path, catalogue, path)
        row = items.first_row(is_unknown)
        if self._inputs.required_label:
            others = f" (nor are {len(unknown) - 1:,} more)" if len(unknown) > 1 else ""
            raise table.error(
                row,
                f"item '{shorten(items[row])}' has no group, as it is not in {path}{others}. "
                f"{_UNLABELLED_REMEDY} If it only fills short lists, pass {option('padding')}.{hint}",
            )
        return unknown, hint.strip() or f"One is '{shorten(items[row])}'."


def _with_times(history: TableLayout) -> TableLayout:
    """The history as a rescorer reads it: with its times and labels, if it has them."""
    return history.with_optional(TIME).with_column(LABEL, history.find(LABEL))
