"""A log of served lists, exactly as they were shown."""

import numpy as np
import pyarrow as pa
from scipy.sparse import coo_array

from recbole_fair.core.notes import Notes
from recbole_fair.core.slots import Slots
from recbole_fair.core.users_and_items import UsersAndItems
from recbole_fair.errors import InputError
from recbole_fair.files.reading.columns import ITEM, RANK, REQUEST, SCORE, USER
from recbole_fair.files.reading.header import shorten
from recbole_fair.files.reading.source import PLACE
from recbole_fair.files.reading.table import LoadedTable
from recbole_fair.files.systems.inputs import Inputs
from recbole_fair.files.systems.reader import Reader, Requests
from recbole_fair.files.systems.rows import Layout, first_repeat
from recbole_fair.pipeline.system import Split
from recbole_fair.reranking.problem import MAX_K
from recbole_fair.settings.fair import FairSettings


def read_served(
    inputs: Inputs, fair: FairSettings, k: int | None, notes: Notes
) -> tuple[UsersAndItems, Split, int]:
    """The lists, in the order of the table. `k` is how many ranks count: by default, and as returned, all."""
    layout = Layout.of(inputs.main)
    order = layout.order(RANK, SCORE)
    if layout.nested and RANK not in order:
        order = {}  # a list's own order is what was shown, whatever its scores say
    reader = Reader(inputs, fair, notes)
    table = layout.read(layout.optional(REQUEST), order | layout.optional(SCORE))
    lists, first_rows = _lists(table)
    ranks = _ranks(table, next(iter(order), PLACE), lists, notes)
    if (k := k or int(ranks.max()) + 1) > MAX_K:
        raise table.error(
            int(ranks.argmax()),
            f"the rank is {k:,}, and the limit is {MAX_K:,}. Say how many ranks count, as in --k={MAX_K}.",
        )
    listed, owners = table.ids(USER).values, table.ids(USER).codes[first_rows]
    ids = table.text.get(REQUEST)
    request_places = None if ids is None else ids.codes[first_rows]

    table, real = reader.without_padding(table)
    known = reader.know(table, listed)
    if not real.all():
        lists, ranks = lists[real], ranks[real]
    starts, rows = _by_list_and_rank(table, lists, ranks, len(first_rows))
    items = table.text[ITEM].positions_in(known.item_ids)[table.text[ITEM].codes[rows]]
    slots = Slots(starts, ranks[rows], items, table.numbers[SCORE][rows] if SCORE in table.numbers else None)
    if beyond := np.count_nonzero(slots.ranks >= k):
        notes.add(f"Entries beyond rank {k:,}, which are not measured: {beyond:,}.")
        slots = slots.where(slots.ranks < k)
    if not len(slots.items):
        raise InputError(f"{table.path} shows no item in the first {k:,} ranks. Raise --k.")
    del table, lists, ranks, rows

    users = reader.listed_users[owners]
    requests = (
        None
        if ids is None
        else Requests(ids.values, users.astype(np.int64) * len(ids.values) + request_places)
    )
    relevant = reader.relevant(inputs.held_out, users, requests) if inputs.held_out else None
    request_ids = None if ids is None else ids.values.take(request_places)
    return (
        known,
        Split(users, relevant, served=slots, request_ids=request_ids, protocol="the lists as served"),
        k,
    )


def _lists(table: LoadedTable) -> tuple[np.ndarray, np.ndarray]:
    """Each row's list, numbered as they first appear, and each list's first row."""
    lists = users = table.ids(USER).codes
    if REQUEST in table.text:
        lists = table.ids(REQUEST).codes
        first_rows = _first_rows(lists)
        if np.array_equal(users[first_rows][lists], users):
            return lists, first_rows
        # Each user's requests are numbered on their own.
        lists = (
            pa.array(users.astype(np.int64) * len(first_rows) + lists).dictionary_encode().indices.to_numpy()
        )
    elif PLACE in table.numbers:
        lists = np.cumsum(table.numbers[PLACE] == 1, dtype=np.int32) - 1
    return lists, _first_rows(lists)


def _first_rows(codes: np.ndarray) -> np.ndarray:
    """Codes that are given out in order of appearance are new where they pass all earlier ones."""
    highest = np.maximum.accumulate(codes)
    return np.append(0, np.flatnonzero(highest[1:] != highest[:-1]) + 1)


def _ranks(table: LoadedTable, column: str, lists: np.ndarray, notes: Notes) -> np.ndarray:
    """From 0."""
    values = table.complete_numbers(column)
    if column == SCORE:
        notes.add(f"{table.path}: each list is ranked by '{table.titles[SCORE]}', highest first.")
        order, sizes = np.lexsort((-values, lists)), np.bincount(lists)
        ranks = np.empty(len(lists), np.int32)
        ranks[order] = np.arange(len(lists)) - np.repeat(sizes.cumsum() - sizes, sizes)
        return ranks
    with np.errstate(invalid="ignore"):
        ranks = values.astype(np.int32)
    if (wrong := (ranks != values) | (ranks < 0)).any():
        row = int(wrong.argmax())
        raise table.error(
            row, f"'{table.titles[column]}' holds {values[row]:g}. Number the ranks 1, 2, 3 and on."
        )
    if ranks.min() == 0:
        notes.add(f"{table.path}: the ranks count from 0, so 0 is the top of a list.")
        return ranks
    ranks -= 1
    return ranks


def _by_list_and_rank(
    table: LoadedTable, lists: np.ndarray, ranks: np.ndarray, n_lists: int
) -> tuple[np.ndarray, np.ndarray | slice]:
    """Where each list starts once the rows are in order, and that order."""
    if np.all((lists[1:] > lists[:-1]) | ((lists[1:] == lists[:-1]) & (ranks[1:] > ranks[:-1]))):
        return np.searchsorted(lists, np.arange(n_lists + 1, dtype=lists.dtype)), slice(None)
    width = int(ranks.max()) + 1
    rows = coo_array((np.arange(len(lists), dtype=np.int32), (lists, ranks)), (n_lists, width)).tocsr()
    if rows.nnz < len(lists):  # repeated ranks were merged
        row, earlier = first_repeat(lists.astype(np.int64) * width + ranks)
        remedy = (
            "Keep one row for each rank of a request."
            if REQUEST in table.text
            else "If a user has several lists, name the column that tells them apart with --request-column."
        )
        raise table.error(
            row,
            f"user '{shorten(table.text[USER][row])}' already has an item at this rank, on "
            f"{table.line(earlier)}. {remedy}",
        )
    return rows.indptr, rows.data
