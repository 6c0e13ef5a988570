"""Held-out or validation data: what each list should have shown, and which lists count in the accuracy."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from recbole_fair.core.notes import Notes
from recbole_fair.core.users_and_items import Events, UsersAndItems
from recbole_fair.errors import InputError, option
from recbole_fair.files.reading.cells import MISSING, label_values, marks_only_hits
from recbole_fair.files.reading.columns import ITEM, LABEL, NONE, REQUEST, TIME, USER
from recbole_fair.files.reading.header import shorten
from recbole_fair.files.reading.source import Source
from recbole_fair.files.reading.table import LoadedTable, check_ids_match, without
from recbole_fair.files.systems.inputs import Inputs
from recbole_fair.files.systems.layout import TableLayout, check_single_items, numbered, without_padding
from recbole_fair.files.systems.unread_labels import check_unread_labels
from recbole_fair.pipeline.system import Split
from recbole_fair.sparse import holds, pairs_matrix

_FEWEST_CLICKS = 3  # fewer held-out pairs may all be hits by chance
_USERS_CHECKED = 1000


class HeldOutTable:
    """A table of held-out or validation interactions, read and checked.

    Args:
        source: The table.
        inputs: All tables of the run, and the options that say how accuracy is counted.
        padding: The item ids that stand for no item.
        notes: Takes what the user should be told.
        by_request: Whether the lists have request ids. A row that names one then counts for that list alone.
        timed: Whether to read its times, if it has any.
    """

    def __init__(
        self,
        source: Source,
        inputs: Inputs,
        padding: pa.Array,
        notes: Notes,
        *,
        by_request: bool = False,
        timed: bool = False,
    ) -> None:
        layout = TableLayout.of(source).with_optional(LABEL)
        if timed:
            layout = layout.with_column(TIME, layout.find(TIME))
        if by_request:
            layout = layout.with_column(REQUEST, layout.find(REQUEST))
        own_name = "held_out" if source is inputs.held_out else "validation"
        check_unread_labels(layout, own_name if inputs.held_out and inputs.validation else "")
        notes.add(layout.describe())
        self._inputs, self._notes, self._is_qrels = inputs, notes, layout.header.trec
        self.table = without_padding(layout.read(), padding, notes)[0]
        self._labels = labels_of(self.table)
        if count := np.count_nonzero(self._labels <= 0):
            notes.add(f"{source.path}: rows whose '{self.table.titles[LABEL]}' is 0 are no hits: {count:,}.")

    def judge(self, split: Split, known: UsersAndItems) -> Split:
        """`split`, with what each of its lists should have shown. `known` numbers the users and items."""
        table, is_hit = self.table, self._labels > 0
        keys, list_keys, n_keys = self._match_lists(split, known)
        items, n_items = self._number_hits(is_hit, known)
        matched = keys[is_hit] >= 0
        pairs, shape = (keys[is_hit][matched], items[matched]), (n_keys, n_items)
        relevant = pairs_matrix(*pairs, shape)[list_keys]
        if not relevant.nnz:
            remedy = "Check its ids and labels, or leave it out."
            if REQUEST in table.text:
                for_any = option("columns", {REQUEST: NONE}, table="held_out")
                remedy += f" If its '{table.titles[REQUEST]}' does not name the lists, give {for_any}."
            raise InputError(f"{table.path} holds no hit for any list. {remedy}")
        split = replace(split, relevant=relevant)

        grades = self._labels[is_hit][matched]
        if np.ptp(grades) > 0 and not self._inputs.binary_labels:
            self._notes.add(
                f"{table.path}: NDCG takes the grades in '{table.titles[LABEL]}' as gains. To count each hit "
                f"as 1, give {option('binary_labels', True)}."
            )
            split = replace(split, gains=_highest_grades(*pairs, grades, shape)[list_keys])
        return self._with_counted_lists(split, np.isin(list_keys, keys))

    def events(self, known: UsersAndItems) -> Events:
        """Its hits among the users and items of `known`, with their times if those were read."""
        table = self.table
        users, items = numbered(table.ids(USER), known.user_ids), numbered(table.ids(ITEM), known.item_ids)
        events = Events(users, items, table.times(TIME) if TIME in table.text else None)
        return events.where((self._labels > 0) & (users >= 0) & (items >= 0))

    def _match_lists(self, split: Split, known: UsersAndItems) -> tuple[np.ndarray, np.ndarray, int]:
        """A key for each row of the table (-1 if it is for no list), one for each list, and how many exist.

        A row counts for the lists that have its key: its user's number, or the list of its request.
        """
        users = numbered(self.table.ids(USER), known.user_ids)
        if REQUEST not in self.table.text:
            return users, split.users, len(known.user_ids)
        self._notes.add(f"{self.table.path}: each row counts only for the request that it names.")
        ids = split.request_ids.dictionary_encode()
        n_listed, n_ids = len(split.users) - split.n_unscored, len(ids.dictionary)
        served = split.users[:n_listed].astype(np.int64) * n_ids + ids.indices.to_numpy()
        requests = numbered(self.table.ids(REQUEST), ids.dictionary)
        named = np.where((users >= 0) & (requests >= 0), users.astype(np.int64) * n_ids + requests, -1)
        lists = pc.index_in(named, pa.array(served)).fill_null(-1).to_numpy()

        empty_lists = np.full(
            len(known.user_ids) + 1, -1
        )  # by user; the last entry is for the unknown user -1
        empty_lists[split.users[n_listed:]] = np.arange(n_listed, len(split.users))
        lists = np.where(lists >= 0, lists, empty_lists[users])
        if count := np.count_nonzero(lists < 0):
            self._notes.add(f"{self.table.path}: rows for a request that has no list, left out: {count:,}.")
        return lists, np.arange(len(split.users)), len(split.users)

    def _number_hits(self, is_hit: np.ndarray, known: UsersAndItems) -> tuple[np.ndarray, int]:
        """Each hit's item number, and how many numbers there are. Unknown ids come after the items."""
        path, items = self.table.path, self.table.where(is_hit).ids(ITEM)
        unknown = without(items.values, known.item_ids)
        check_single_items(path, unknown, known.item_ids)
        hint = check_ids_match("item", items.values, path, known.item_ids, self._inputs.items.path)
        if len(unknown):
            self._notes.add(f"{path}: unknown items, counted as misses: {len(unknown):,}.{hint}")
        all_ids = pa.concat_arrays([known.item_ids, unknown])
        return numbered(items, all_ids), len(all_ids)

    def _with_counted_lists(self, split: Split, has_rows: np.ndarray) -> Split:
        """`split`, with the lists that count though they have no hit to find. `has_rows` masks lists."""
        choice, path = self._inputs.lists_without_clicks, self.table.path
        if choice == "skip":
            counted = None
        elif choice == "count" or REQUEST in self.table.text or self._holds_clicks_alone(split, has_rows):
            counted = np.ones(len(split.users), dtype=bool)
        else:
            counted = has_rows
        split = replace(split, counted=counted)
        if count := np.count_nonzero(split.judged & (split.n_relevant == 0)):
            self._notes.add(
                f"{path}: lists without a click, counted as misses: {count:,}. To leave them out, give "
                f"{option('lists_without_clicks', 'skip')}."
            )
        if count := np.count_nonzero(~split.judged):
            self._notes.add(
                f"{path}: lists with nothing held out, left out of the accuracy: {count:,}. If they got no "
                f"click, give {option('lists_without_clicks', 'count')}."
            )
        return split

    def _holds_clicks_alone(self, split: Split, has_rows: np.ndarray) -> bool:
        """Whether every held-out item was shown to its user, so that only lists with a hit have any row."""
        if split.served is None or self._is_qrels or has_rows.all() or (self._labels <= 0).any():
            return False
        assert split.relevant is not None
        answered = np.flatnonzero(has_rows[: len(split.users) - split.n_unscored])
        users, first_lists = np.unique(split.users[answered], return_index=True)
        users, first_lists = users[:_USERS_CHECKED], answered[first_lists[:_USERS_CHECKED]]
        lists = np.flatnonzero(np.isin(split.users, users))
        served, wanted = split.served.take(lists), split.relevant[first_lists]
        owners = np.searchsorted(users, split.users[lists])
        shown = pairs_matrix(owners[served.rows], served.items, wanted.shape)
        return wanted.nnz >= _FEWEST_CLICKS and bool(holds(shown, *wanted.nonzero()).all())


def labels_of(table: LoadedTable) -> np.ndarray:
    """Each row's label as a number, where above 0 is a hit. It is 1 if `table` has no labels."""
    if LABEL not in table.text:
        return np.ones(len(table))
    column = table.text[LABEL]
    values, is_missing = label_values(column.values), column.positions_in(pa.array(MISSING)) >= 0
    if marks_only_hits(values[~is_missing]):
        values = np.where(is_missing, 0, values)
    else:
        table.ids(LABEL)  # beside zeros or grades, an empty cell may be a miss or a row that nobody judged
    if np.isnan(values).any():
        row = column.first_row(np.isnan(values))
        raise table.error(
            row, f"'{table.titles[LABEL]}' holds '{shorten(column[row])}'. Write 1 for a hit, and 0 for none."
        )
    return values[column.codes]


def _highest_grades(
    rows: np.ndarray, columns: np.ndarray, grades: np.ndarray, shape: tuple[int, int]
) -> csr_array:
    """A matrix of `grades`, in which a pair that is given several times has its highest."""
    order = np.argsort(-grades, kind="stable")
    pairs = rows[order].astype(np.int64) * shape[1] + columns[order]
    kept = order[np.unique(pairs, return_index=True)[1]]
    return csr_array((grades[kept], (rows[kept], columns[kept])), shape=shape)
