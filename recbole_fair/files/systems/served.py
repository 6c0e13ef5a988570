"""A log of served lists, exactly as they were shown."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
from scipy.sparse import coo_array

from recbole_fair.core.notes import Notes
from recbole_fair.core.slots import Slots
from recbole_fair.core.users_and_items import UsersAndItems
from recbole_fair.errors import InputError, option
from recbole_fair.files.reading.columns import ITEM, NONE, RANK, REQUEST, SCORE, USER, is_named
from recbole_fair.files.reading.header import shorten
from recbole_fair.files.reading.source import PLACE
from recbole_fair.files.reading.table import LoadedTable
from recbole_fair.files.systems.contradictions import (
    check_fused_visits,
    check_score_name,
    rise_like_distances,
    say_request_column,
    steps_between,
)
from recbole_fair.files.systems.held_out import HeldOutTable
from recbole_fair.files.systems.inputs import Inputs
from recbole_fair.files.systems.layout import TableLayout, first_repeat, numbered, without_padding
from recbole_fair.files.systems.ranks import counts_rows_alone, ranks_by_score, ranks_from_zero
from recbole_fair.files.systems.reader import UsersAndItemsReader
from recbole_fair.pipeline.system import Split
from recbole_fair.reranking.problem import MAX_K
from recbole_fair.settings.fair import FairSettings

_MOST_REPEATED = 0.05  # a real list may show an item twice, but hardly this share of its items
_LISTS_CHECKED = 1000


def read_served(
    inputs: Inputs, fair: FairSettings, topk: list[int], notes: Notes
) -> tuple[UsersAndItems, Split, int]:
    """Read a log of served lists and the tables beside it.

    Args:
        inputs: The tables.
        fair: The settings, which say what labels are needed.
        topk: The cut-offs to measure at. If it is empty, all ranks count.
        notes: Takes what the user should be told.

    Returns:
        The users and items, the lists in the order of the table, and how many ranks count.
    """
    layout, order = _choose_columns(inputs, notes)
    reader = UsersAndItemsReader(inputs, fair, notes)
    held_out = None
    if inputs.held_out:
        by_request = REQUEST in layout.columns
        held_out = HeldOutTable(inputs.held_out, inputs, reader.padding, notes, by_request=by_request)
    known, split, k = _read_lists(layout, order, inputs, reader, held_out, topk, notes)
    if held_out:
        split = held_out.judge(split.with_unlisted(reader.unlisted_users), known)

    assert split.served is not None
    if order == RANK and inputs.best_score is None and _scores_rise(split.served):
        notes.add(
            f"{inputs.main.path}: the scores rise with the rank, as distances do. The lists are taken as "
            f"ranked. To rank them by score, give {option('columns', {RANK: NONE})}."
        )
    if beyond := np.count_nonzero(split.served.ranks >= k):
        if beyond == len(split.served.items):
            raise InputError(
                f"{inputs.main.path} shows no item in the first {k:,} ranks. Raise {option('k')}."
            )
        notes.add(f"Entries beyond rank {k:,}, which are not measured: {beyond:,}.")
        split = replace(split, served=split.served.where(split.served.ranks < k))
    return known, split, k


def _choose_columns(inputs: Inputs, notes: Notes) -> tuple[TableLayout, str]:
    """How the log is read, and what orders its lists: `RANK`, `SCORE` or, in a nested table, `PLACE`."""
    layout = TableLayout.of(inputs.main).with_optional(REQUEST)
    # trec_eval goes by the score, whatever the rank says.
    layout = layout.ordered_by(SCORE, RANK) if layout.header.trec else layout.ordered_by(RANK, SCORE)
    layout = layout.with_optional(SCORE)
    if RANK in layout.columns or layout.nested:
        notes.add(layout.describe({SCORE: "kept, but it does not order the lists"}))
        return layout, RANK if RANK in layout.columns else PLACE
    if inputs.best_score is None:
        check_score_name(layout)
    if _may_fuse_visits(layout):
        check_fused_visits(layout)
    ranked = f"each list is ranked by it, {inputs.best_score or 'highest'} first"
    notes.add(layout.describe({SCORE: f"{ranked}, as in trec_eval" if layout.header.trec else ranked}))
    return layout, SCORE


def _may_fuse_visits(layout: TableLayout) -> bool:
    """Whether a user's rows are taken as one list only because nothing says otherwise."""
    return not (REQUEST in layout.columns or is_named(layout.source, REQUEST) or layout.header.trec)


def _scores_rise(served: Slots) -> bool:
    """Whether the first lists have scores that grow from the top down."""
    first = served.take(np.arange(min(len(served), _LISTS_CHECKED)))
    if first.scores is None:
        return False
    return rise_like_distances(steps_between(first.scores, np.diff(first.rows) == 0))


def _read_lists(
    layout: TableLayout,
    order: str,
    inputs: Inputs,
    reader: UsersAndItemsReader,
    held_out: HeldOutTable | None,
    topk: list[int],
    notes: Notes,
) -> tuple[UsersAndItems, Split, int]:
    """The users and items, the lists with all their ranks, and how many ranks count."""
    table = layout.read()
    lists, first_rows = _number_lists(table)
    if order == SCORE:
        ranks = ranks_by_score(table, lists, inputs.best_score == "lowest", layout.header.trec)
    else:
        ranks = ranks_from_zero(table, order, lists, inputs.first_rank, notes)
    k = max(topk, default=int(ranks.max()) + 1)
    if k > MAX_K:
        raise table.error(
            int(ranks.argmax()),
            f"the rank is {k:,}, and the limit is {MAX_K:,}. Say how many ranks count, as in "
            f"{option('k', MAX_K)}.",
        )
    per_row = counts_rows_alone(table, lists, ranks, inputs.exposure_per, len(topk), notes)
    listed, owners = table.ids(USER).values, table.ids(USER).codes[first_rows]
    requests = table.text.get(REQUEST)
    request_ids = None if requests is None else requests.values.take(requests.codes[first_rows])

    table, real = without_padding(table, reader.padding, notes)
    if not real.all():
        lists, ranks = lists[real], ranks[real]
    if order == SCORE and _may_fuse_visits(layout):
        _check_repeated_items(table, lists)
    known = reader.read(table, listed, held_out)
    starts, rows = _by_list_and_rank(table, lists, ranks, len(first_rows))
    items = numbered(table.text[ITEM], known.item_ids)[rows]
    slots = Slots(starts, ranks[rows], items, table.numbers[SCORE][rows] if SCORE in table.numbers else None)
    split = Split(
        reader.listed_users[owners],
        served=slots,
        request_ids=request_ids,
        exposure_per_row=per_row,
        protocol="the lists as served",
    )
    return known, split, k


def _number_lists(table: LoadedTable) -> tuple[np.ndarray, np.ndarray]:
    """Each row's list, numbered as they first appear, and each list's first row."""
    lists = users = table.ids(USER).codes
    if REQUEST in table.text:
        lists = table.ids(REQUEST).codes
        first_rows = _first_rows(lists)
        if np.array_equal(users[first_rows][lists], users):
            return lists, first_rows
        # Several users share a request id, so a list is a pair of the two.
        pairs = users.astype(np.int64) * len(first_rows) + lists
        lists = pa.array(pairs).dictionary_encode().indices.to_numpy()
    elif PLACE in table.numbers:
        lists = np.cumsum(table.numbers[PLACE] == 1, dtype=np.int32) - 1
    return lists, _first_rows(lists)


def _first_rows(codes: np.ndarray) -> np.ndarray:
    """The first row of each code. Codes are given out in order, so a new one is higher than all before it."""
    highest = np.maximum.accumulate(codes)
    return np.append(0, np.flatnonzero(highest[1:] != highest[:-1]) + 1)


def _check_repeated_items(table: LoadedTable, lists: np.ndarray) -> None:
    """Refuse lists that show the same items again and again, as several visits of a user would."""
    items = table.text[ITEM]
    pairs = lists.astype(np.int64) * len(items.values) + items.codes
    if np.count_nonzero(np.diff(np.sort(pairs)) == 0) > _MOST_REPEATED * len(pairs):
        row, earlier = first_repeat(pairs)
        raise table.error(
            row,
            f"user '{shorten(table.text[USER][row])}' already has item '{shorten(items[row])}', on "
            f"{table.line(earlier)}, and all their rows would be ranked as one list. {say_request_column()}",
        )


def _by_list_and_rank(
    table: LoadedTable, lists: np.ndarray, ranks: np.ndarray, n_lists: int
) -> tuple[np.ndarray, np.ndarray | slice]:
    """Where each list starts once the rows are sorted by list and rank, and the rows in that order."""
    if np.all((lists[1:] > lists[:-1]) | ((lists[1:] == lists[:-1]) & (ranks[1:] > ranks[:-1]))):
        return np.searchsorted(lists, np.arange(n_lists + 1, dtype=lists.dtype)), slice(None)
    width = int(ranks.max()) + 1
    rows = coo_array((np.arange(len(lists), dtype=np.int32), (lists, ranks)), (n_lists, width)).tocsr()
    if rows.nnz < len(lists):  # repeated ranks were merged
        row, earlier = first_repeat(lists.astype(np.int64) * width + ranks)
        remedy = "Keep one row for each rank of a request."
        if REQUEST not in table.text:
            naming = option("columns", {REQUEST: "NAME"})
            remedy = f"If a user has several lists, name the column that tells them apart with {naming}."
        raise table.error(
            row,
            f"user '{shorten(table.text[USER][row])}' already has an item at this rank, on "
            f"{table.line(earlier)}. {remedy}",
        )
    return rows.indptr, rows.data
