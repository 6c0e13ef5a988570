"""A log of served lists, read whole and exactly as they were shown."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import coo_array

from recbole_fair.core.exposure import Membership
from recbole_fair.core.grouping import UNLABELLED, Grouping
from recbole_fair.core.notes import Notes
from recbole_fair.core.slots import Slots
from recbole_fair.errors import InputError, option
from recbole_fair.files.reading.cells import CodedColumn, first_rows_of
from recbole_fair.files.reading.columns import CLICK, ITEM, PROPENSITY, REQUEST, SCORE, USER
from recbole_fair.files.reading.formats import BadCell
from recbole_fair.files.reading.header import shorten
from recbole_fair.files.reading.source import PLACE
from recbole_fair.files.reading.table import LoadedTable
from recbole_fair.files.systems.contradictions import likely_request_column, say_request_column
from recbole_fair.files.systems.inputs import Inputs
from recbole_fair.files.systems.layout import first_repeat, guest_ids, id_order, without_padding
from recbole_fair.files.systems.log_layout import LogLayout, click_counts, may_fuse_visits
from recbole_fair.files.systems.ranks import (
    ListShapes,
    counts_rows_alone,
    lowest_by_list,
    ranks_by_score,
    starts_if_in_order,
    top_rank,
    whole_ranks,
)
from recbole_fair.files.systems.request_columns import RequestColumns, is_wanted, nothing_matches, say_unseen
from recbole_fair.reranking.problem import MAX_K

MOST_REPEATED = 0.05  # a real list may show an item twice, but hardly this share of its items


@dataclass(frozen=True, eq=False)
class ServedLog:
    """The lists of a log, in the order in which they first appear.

    Attributes:
        table: The rows that were kept, without padding. `table.text[ITEM].values` are the items' ids.
        slots: The lists, with all their ranks. Their items are indices in those ids, and their scores, clicks
            and propensities are there if they were read.
        users: (lists,) each list's user. Each guest's list has a user of its own, named by `guest_ids`.
        guests: (lists,) a mask of the lists that have no user.
        request_ids: (lists,) as text, or None if the log has none.
        segments: For each of the layout's `segments`, the groups that its values make of the lists.
        k: How many ranks count.
        exposure_per_row: Whether each row counts by its rank alone, as single impressions do.
    """

    table: LoadedTable
    slots: Slots
    users: CodedColumn
    guests: np.ndarray
    request_ids: pa.Array | None
    segments: dict[str, Grouping]
    k: int
    exposure_per_row: bool


def read_log(
    layout: LogLayout, inputs: Inputs, padding: pa.Array, topk: list[int], notes: Notes
) -> ServedLog:
    """Read a whole log into memory.

    Args:
        layout: How it is read.
        inputs: The options that say what its ranks and scores mean.
        padding: The item ids that stand for no item.
        topk: The cut-offs to measure at. If it is empty, all ranks count.
        notes: Takes what the user should be told.
    """
    table = _wanted_rows(layout, layout.table.read(), notes)
    lists, first_rows = _number_lists(layout, table)
    ranks, shapes = _ranks_from_zero(layout, table, lists, inputs, notes)
    k = max(topk, default=int(ranks.max()) + 1)
    if k > MAX_K:
        raise table.error(int(ranks.argmax()), say_too_long(k))
    per_row = counts_rows_alone(table.path, shapes, inputs.exposure_per, len(topk), notes)
    requests = table.text.get(REQUEST)
    request_ids = None if requests is None else requests.values.take(requests.codes[first_rows])
    users, guests = _users(table, first_rows, request_ids)
    if guests.any():
        notes.add(say_guests(table.path, int(guests.sum())))
    segments = {
        name: list_segments(layout.requests, name, table, lists, ranks, layout.requests.varying(name))
        for name in layout.segments
    }

    table, real = without_padding(table, padding, notes)
    if not real.all():
        lists, ranks = lists[real], ranks[real]
    if layout.order == SCORE and may_fuse_visits(layout.table):
        _check_repeated_items(table, lists)
    starts, rows = _by_list_and_rank(layout, table, lists, ranks, len(first_rows))
    by_row = {SCORE: table.numbers.get(SCORE), CLICK: _clicks(table), PROPENSITY: _propensities(table)}
    further = [None if values is None else values[rows] for values in by_row.values()]
    slots = Slots(starts, ranks[rows], table.text[ITEM].codes[rows], *further)
    return ServedLog(table, slots, users, guests, request_ids, segments, k, per_row)


def say_too_long(k: int) -> str:
    """The sentences that refuse a list of `k` ranks."""
    remedy = f"Say how many ranks count, as in {option('k', MAX_K)}."
    return f"the rank is {k:,}, and the limit is {MAX_K:,}. {remedy}"


def say_guests(path: object, count: int) -> str:
    """The note that `count` lists of the log at `path` have no user."""
    return f"{path}: lists without a user, each taken as another guest's: {count:,}."


def say_kept(path: object, layout: LogLayout, n_kept: int, n_rows: int) -> str:
    """The note that the layout's filter kept `n_kept` of the `n_rows` rows of the log at `path`."""
    conditions = " and ".join(f"{name} is {' or '.join(wanted)}" for name, wanted in layout.where.items())
    return f"{path}: only the rows in which {conditions} are audited: {n_kept:,} of {n_rows:,}."


def say_repeated_rank(layout: LogLayout, user: str, request: str | None, place: str = "") -> str:
    """The sentences that refuse two items at one rank of a list. `place` is where the first one stands."""
    whose = f"user '{shorten(user)}'" if user else f"request '{shorten(request or '')}'"
    if user and request and not place:
        whose = f"request '{shorten(request)}' of {whose}"
    remedy = "Keep one row for each rank of a request."
    if request is None:
        naming = option("columns", {REQUEST: likely_request_column(layout.table)})
        remedy = f"If a user has several lists, name the column that tells them apart with {naming}."
    fault = f"already has an item at this rank, on {place}" if place else "has two items at one rank"
    return f"{whose} {fault}. {remedy}"


def say_guest_needs_request() -> str:
    """The sentences that refuse an empty user in a log without requests."""
    return (
        "is empty, and nothing else says which list the row belongs to. Fill it in or, if it is a guest's, "
        f"name the column that tells the lists apart with {option('columns', {REQUEST: 'NAME'})}."
    )


def count_repeats(lists: np.ndarray, items: np.ndarray) -> int:
    """How many rows show an item that another row of their list shows too. Both have each row's number."""
    pairs = np.sort(lists.astype(np.int64) << 32 | items)
    return int(np.count_nonzero(pairs[1:] == pairs[:-1]))


def grouping_of_values(name: str, values: CodedColumn) -> Grouping:
    """The groups that the `values` of the column `name` make, in sorted order, with `UNLABELLED` last."""
    order = id_order(values.values)
    is_empty = pc.equal(values.values, UNLABELLED).to_numpy(zero_copy_only=False)[order]
    order = order[np.argsort(is_empty, kind="stable")]
    names = tuple(values.values.take(order).to_pylist())
    return Grouping(name, names, Membership.from_labels(np.argsort(order)[values.codes], len(names)))


@contextmanager
def _naming_bad_cell(table: LoadedTable, role: str, rows: np.ndarray | None = None) -> Iterator[None]:
    """Turn a `BadCell` among the `rows` of a column, by default all of them, into a refusal."""
    try:
        yield
    except BadCell as bad:
        row = bad.row if rows is None else int(rows[bad.row])
        raise table.error(row, f"'{table.titles[role]}' {bad}") from None


def _cells(table: LoadedTable, role: str, rows: np.ndarray | slice = slice(None)) -> pa.Array:
    """The `rows` of a text column, as Arrow holds coded text."""
    return pa.DictionaryArray.from_arrays(table.text[role].codes[rows], table.text[role].values, safe=False)


def _wanted_rows(layout: LogLayout, table: LoadedTable, notes: Notes) -> LoadedTable:
    """The rows of `table` that meet the layout's `where`."""
    if not layout.where:
        return table
    kept, seen = np.ones(len(table), dtype=bool), dict[str, set[str]]()
    for name, wanted in layout.where.items():
        role = layout.requests.roles[name]
        with _naming_bad_cell(table, role):
            values = layout.requests.values(name, _cells(table, role))
        kept &= is_wanted(values, wanted, seen.setdefault(name, set()))
    if not kept.any():
        raise InputError(nothing_matches(table.path, layout.where, seen))
    notes.add(say_kept(table.path, layout, int(kept.sum()), len(kept)))
    notes.extend(say_unseen(table.path, layout.where, seen))
    return table.where(kept)


def _number_lists(layout: LogLayout, table: LoadedTable) -> tuple[np.ndarray, np.ndarray]:
    """Each row's list, numbered as they first appear, and each list's first row."""
    if REQUEST in table.text:
        lists = table.ids(REQUEST).codes
        first_rows = first_rows_of(lists)
        if USER not in table.text or np.array_equal(
            (users := table.text[USER].codes)[first_rows][lists], users
        ):
            return lists, first_rows
        # Several users share a request id, so a list is a pair of the two.
        pairs = users.astype(np.int64) * len(first_rows) + lists
        lists = pa.array(pairs).dictionary_encode().indices.to_numpy()
    elif PLACE in table.numbers:
        lists = np.cumsum(np.diff(table.numbers[PLACE], prepend=np.inf) <= 0, dtype=np.int32) - 1
    elif USER in table.text:
        lists, is_empty = table.text[USER].codes, _is_empty(table.text[USER])
        if is_empty.any():
            row = table.text[USER].first_row(is_empty)
            raise table.error(row, f"'{table.titles[USER]}' {say_guest_needs_request()}")
    else:
        lists = np.arange(len(table), dtype=np.int32)
    return lists, first_rows_of(lists)


def _ranks_from_zero(
    layout: LogLayout, table: LoadedTable, lists: np.ndarray, inputs: Inputs, notes: Notes
) -> tuple[np.ndarray, ListShapes]:
    """Each row's rank with 0 at the top, and the shapes of the `lists`."""
    first_rank = layout.first_rank(inputs)
    if layout.order == SCORE:
        ranks = ranks_by_score(table, lists, inputs.best_score == "lowest", layout.table.header.trec)
    else:
        with _naming_bad_cell(table, layout.order):
            ranks = whole_ranks(table.numbers[layout.order], first_rank)
    if first_rank == "each":
        ranks -= lowest_by_list(ranks, lists)[lists]
    shapes = ListShapes.of(ranks, lists)

    def late_line() -> str:
        is_late = (lowest_by_list(ranks, lists) == 1) & (np.bincount(lists) > 1)
        return table.line(int(is_late[lists].argmax()))

    if first_rank is None:
        first_rank = top_rank(table.path, shapes, notes, late_line)
    return ranks - 1 if first_rank == 1 else ranks, shapes


def _is_empty(column: CodedColumn) -> np.ndarray:
    """A mask over the column's distinct values."""
    return pc.binary_length(column.values).to_numpy() == 0


def _users(
    table: LoadedTable, first_rows: np.ndarray, request_ids: pa.Array | None
) -> tuple[CodedColumn, np.ndarray]:
    """Each list's user, and a mask of the lists that are guests'."""
    users = CodedColumn(np.zeros(len(first_rows), np.int32), pa.array([""]))
    if USER in table.text:
        users = CodedColumn(table.text[USER].codes[first_rows], table.text[USER].values)
    guests = _is_empty(users)[users.codes]
    if not guests.any():
        return users, guests
    numbers = np.flatnonzero(guests)
    names = guest_ids(pa.array(numbers + 1) if request_ids is None else request_ids.take(numbers))
    codes = users.codes.copy()
    codes[guests] = len(users.values) + np.arange(len(names))
    return CodedColumn(codes, pa.concat_arrays([users.values, names])).take(np.arange(len(codes))), guests


def list_segments(
    requests: RequestColumns,
    name: str,
    table: LoadedTable,
    lists: np.ndarray,
    ranks: np.ndarray,
    varying: str,
) -> Grouping:
    """The groups that the column `name` of `requests` makes of the lists. A list's time is its top row's.

    `lists` and `ranks` have each row's list and rank. `varying` refuses a value that changes within a list.
    """
    tops = np.full(int(lists.max()) + 1, np.iinfo(np.int64).max)
    np.minimum.at(tops, lists, ranks.astype(np.int64) * len(lists) + np.arange(len(lists)))
    rows, role = tops % len(lists), requests.roles[name]
    if requests.is_own_column(name):
        codes = table.text[role].codes
        if (differs := codes != codes[rows][lists]).any():
            raise table.error(int(differs.argmax()), varying)
    with _naming_bad_cell(table, role, rows):
        return grouping_of_values(name, requests.values(name, _cells(table, role, rows)))


def _clicks(table: LoadedTable) -> np.ndarray | None:
    """Each row's clicks, if the table has them."""
    if CLICK not in table.text:
        return None
    with _naming_bad_cell(table, CLICK):
        return click_counts(_cells(table, CLICK))


def _propensities(table: LoadedTable) -> np.ndarray | None:
    """Each row's chance of being shown at its rank, if that was read."""
    if PROPENSITY not in table.numbers:
        return None
    chances = table.complete_numbers(PROPENSITY)
    if not (is_chance := (chances > 0) & (chances <= 1)).all():
        row = int(is_chance.argmin())
        raise table.error(
            row, f"'{table.titles[PROPENSITY]}' holds {chances[row]:g}. Give a chance above 0 and at most 1."
        )
    return chances


def _check_repeated_items(table: LoadedTable, lists: np.ndarray) -> None:
    """Refuse lists that show the same items again and again, as several visits of a user would."""
    items = table.text[ITEM]
    if count_repeats(lists, items.codes) > MOST_REPEATED * len(lists):
        row, earlier = first_repeat(lists.astype(np.int64) * len(items.values) + items.codes)
        raise table.error(
            row,
            f"user '{shorten(table.text[USER][row])}' already has item '{shorten(items[row])}', on "
            f"{table.line(earlier)}, and all their rows would be ranked as one list. {say_request_column()}",
        )


def _by_list_and_rank(
    layout: LogLayout, table: LoadedTable, lists: np.ndarray, ranks: np.ndarray, n_lists: int
) -> tuple[np.ndarray, np.ndarray | slice]:
    """Where each list starts once the rows are sorted by list and rank, and the rows in that order."""
    starts = starts_if_in_order(lists, ranks)
    if starts is not None and len(starts) == n_lists + 1:  # with fewer, some lists were nothing but padding
        return starts, slice(None)
    width = int(ranks.max()) + 1
    rows = coo_array((np.arange(len(lists), dtype=np.int32), (lists, ranks)), (n_lists, width)).tocsr()
    if rows.nnz < len(lists):  # repeated ranks were merged
        row, earlier = first_repeat(lists.astype(np.int64) * width + ranks)
        user, request = (table.text[role][row] if role in table.text else None for role in (USER, REQUEST))
        raise table.error(row, say_repeated_rank(layout, user or "", request, table.line(earlier)))
    return rows.indptr, rows.data
