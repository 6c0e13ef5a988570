"""One pass over a log of any size, or over one partition of it, which leaves only tallies."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_fair.core.grouping import Grouping
from recbole_fair.core.slots import Slots
from recbole_fair.errors import InputError, option
from recbole_fair.files.reading.cells import as_text
from recbole_fair.files.reading.columns import CLICK, ITEM, RANK, REQUEST, SCORE, USER
from recbole_fair.files.reading.formats import BadCell, RowPlaces
from recbole_fair.files.reading.header import shorten
from recbole_fair.files.reading.source import PLACE, read_ahead
from recbole_fair.files.systems.id_index import IdIndex
from recbole_fair.files.systems.layout import guest_ids
from recbole_fair.files.systems.log import (
    count_repeats,
    grouping_of_values,
    say_guest_needs_request,
    say_repeated_rank,
    say_too_long,
)
from recbole_fair.files.systems.log_blocks import SeenKeys, brought_together, changes, whole_lists
from recbole_fair.files.systems.log_layout import LogLayout, click_counts, may_fuse_visits
from recbole_fair.files.systems.ranks import ListShapes, whole_ranks
from recbole_fair.files.systems.request_columns import is_wanted
from recbole_fair.measures.resampling import folds_of
from recbole_fair.measures.tallies import ListBlock, Tallies, TallyPlan
from recbole_fair.pipeline.prepared import id_hashes
from recbole_fair.reranking.problem import MAX_K

MOST_UNKNOWN_ITEMS = 2_000_000
_EMPTY = "is empty. Fill it in or remove the row."
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that no two hashes have the same product with it


@dataclass(eq=False)
class ScannedLog:
    """What a pass found. The scans of a log's partitions add up.

    Attributes:
        tallies: The counts of the lists.
        shapes: Where the lists start and end, in the ranks as they are written.
        counts: "rows" in all, those "kept" by the filter, and among these "padding", "entries", those
            "beyond" the ranks that count and those "repeated" in their list. Also all "lists", those of
            "guests", and those of "strangers", who are in no table.
        unknown: The ids that are neither items nor padding. The tallies leave them out.
        seen: For each column of the filter, some of its values.
        is_scattered: Whether some list's rows stood apart, which makes the tallies and the shapes wrong.
    """

    tallies: Tallies
    shapes: ListShapes = field(default_factory=ListShapes)
    counts: Counter[str] = field(default_factory=Counter)
    unknown: set[str] = field(default_factory=set)
    seen: dict[str, set[str]] = field(default_factory=dict)
    is_scattered: bool = False

    def merge(self, other: "ScannedLog") -> None:
        """Add what `other` found in other lists."""
        self.tallies.merge(other.tallies)
        self.shapes.merge(other.shapes)
        self.counts.update(other.counts)
        self.unknown |= other.unknown
        for name, values in other.seen.items():
            self.seen.setdefault(name, set()).update(values)
        self.is_scattered |= other.is_scattered


@dataclass(frozen=True, eq=False)
class LogScanner:
    """Turns batches of a log's rows into tallies. It can be pickled, and sent to a worker.

    Attributes:
        layout: How the log is read.
        plan: What is counted.
        items: The plan's items, followed by the ids that only pad a list.
        users: The users whom the plan's groupings number. The last one stands for all others.
        traffic: (users,) how much each one's lists count, or None. NaN refuses the user.
        first_rank: The rank at the top of a list: 0, 1 or "each".
        given_first_rank: The same as the user gave it, or None. No rank may then be below it.
        lowest_score_first: Whether lists that are ordered by score start at the lowest.
        has_cut_off: Whether ranks beyond the plan's weights are left out. Otherwise they are refused.
    """

    layout: LogLayout
    plan: TallyPlan
    items: IdIndex
    users: IdIndex
    traffic: np.ndarray | None
    first_rank: int | str
    given_first_rank: int | str | None
    lowest_score_first: bool
    has_cut_off: bool

    def scan(
        self, batches: Iterable[tuple[pa.RecordBatch, RowPlaces]], *, regroup: bool = False
    ) -> ScannedLog:
        """Count the rows of `batches`, as `TableLayout.batches` gives them with their stored types.

        With `regroup`, each list's rows are first brought together, which takes disk space and more time.
        """
        scan, keys = ScannedLog(Tallies(self.plan)), self.layout.keys
        rows: Iterable[pa.RecordBatch] = filter(len, (self._checked(*one, scan) for one in batches))
        if regroup:
            rows = brought_together(rows, keys, self._uniform)
        with SeenKeys() as seen:
            # Reading the rows, making lists of them and counting those each have a thread.
            whole = read_ahead(whole_lists(rows, keys, self._uniform), 2)
            for block in read_ahead((self._block(*one, scan, None if regroup else seen) for one in whole), 2):
                scan.tallies.add(block, self.plan)
            scan.is_scattered = seen.any_twice()
        return scan

    @cached_property
    def _raw_roles(self) -> list[str]:
        """The roles that are read only once for each list, and so stay as they are stored until then."""
        requests = self.layout.requests
        roles = [USER, REQUEST, *(requests.roles[name] for name in self.layout.segments)]
        return [role for role in dict.fromkeys(roles) if role in self.layout.table.columns]

    def _checked(self, batch: pa.RecordBatch, places: RowPlaces, scan: ScannedLog) -> pa.RecordBatch:
        """The wanted rows of `batch`, with their items numbered and their ranks and clicks checked."""
        layout = self.layout
        scan.counts["rows"] += len(batch)
        if layout.where and len(batch):
            kept = np.ones(len(batch), dtype=bool)
            for name, wanted in layout.where.items():
                with self._naming_bad_cell(layout.requests.roles[name], places):
                    values = layout.requests.values(name, batch[layout.requests.roles[name]])
                kept &= is_wanted(values, wanted, scan.seen.setdefault(name, set()))
            batch, places = batch.filter(kept), places.take(kept)
        if not len(batch):
            return batch
        scan.counts["kept"] += len(batch)

        columns = {role: batch[role] for role in self._raw_roles}
        with self._naming_bad_cell(ITEM, places):
            columns[ITEM] = self._item_numbers(batch[ITEM], scan)
        with self._naming_bad_cell(layout.order, places):
            order = batch[layout.order].to_numpy()
            if layout.order != SCORE:
                order = whole_ranks(order, self.given_first_rank)
            elif np.isnan(order).any():
                raise BadCell(int(np.isnan(order).argmax()), "holds no number. Fill it in or remove the row.")
            columns[layout.order] = order
        if PLACE in batch.schema.names and layout.order == RANK:
            columns[PLACE] = batch[PLACE]
        if CLICK in batch.schema.names:
            with self._naming_bad_cell(CLICK, places):
                columns[CLICK] = click_counts(batch[CLICK])
        return pa.record_batch(columns)

    def _item_numbers(self, cells: pa.Array, scan: ScannedLog) -> np.ndarray:
        """Each cell's number in `items`, or -1. Unknown ids are noted in `scan`."""
        numbers = self.items.numbers(cells)
        if numbers.min() < 0:
            unknown = as_text(cells.filter(numbers < 0))
            if (row := pc.index(unknown, "").as_py()) >= 0:
                raise BadCell(int(np.flatnonzero(numbers < 0)[row]), _EMPTY)
            scan.unknown.update(unknown.unique().to_pylist())
            if len(scan.unknown) > MOST_UNKNOWN_ITEMS:
                raise BadCell(
                    int(numbers.argmin()),
                    f"holds '{shorten(unknown[0].as_py())}', one of over {MOST_UNKNOWN_ITEMS:,} ids that "
                    "the catalogue lacks. Give the whole catalogue, with its ids written as in the log.",
                )
        return numbers

    def _uniform(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """`batch`, which `_checked` made, in types that do not depend on how its file stores the columns."""
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        for role in self._raw_roles:
            with self._naming_bad_cell(role):
                columns[role] = self.layout.requests.in_one_type(role, batch[role])
        return pa.record_batch(columns)

    def _block(
        self, batch: pa.RecordBatch, starts: np.ndarray, scan: ScannedLog, seen: SeenKeys | None
    ) -> ListBlock:
        """The lists of `batch`, which begin at `starts`. `scan` gets their counts, and `seen` their keys."""
        batch, ranks = self._in_order(batch, starts)
        tops = starts[:-1]
        if self.first_rank == "each":
            ranks = ranks - np.repeat(ranks[tops], np.diff(starts))
        scan.shapes.add(ranks[tops], ranks[starts[1:] - 1], np.diff(starts))
        folds, users = self._visitors(batch, tops, scan, seen)
        segments = [self._segments(name, batch, tops) for name in self.plan.columns]

        items = batch[ITEM].to_numpy()
        clicks = batch[CLICK].to_numpy() if CLICK in batch.schema.names else None
        slots = Slots(starts, ranks - 1 if self.first_rank == 1 else ranks, items, clicks=clicks)
        if not self.has_cut_off and slots.ranks.max() >= MAX_K:
            raise InputError(f"{self.layout.table.source.path}: {say_too_long(int(slots.ranks.max()) + 1)}")
        slots = self._measured(slots, scan)
        traffic = None if self.traffic is None else self.traffic[users]
        if traffic is not None and np.isnan(traffic).any():
            user = self._key(batch, USER, tops[np.isnan(traffic).argmax()])
            whose = f"user '{shorten(user)}'" if user else "a guest"
            raise InputError(
                f"fair.traffic: {whose} has no number in {option('users')}. Give every user one."
            )
        return ListBlock(slots, folds, segments, users, traffic)

    def _in_order(self, batch: pa.RecordBatch, starts: np.ndarray) -> tuple[pa.RecordBatch, np.ndarray]:
        """`batch` with each list sorted from its top down, and its rows' ranks as the log counts them."""
        values, sizes = batch[self.layout.order].to_numpy(), np.diff(starts)
        if self.layout.order == SCORE:
            keys = [values if self.lowest_score_first else -values, np.repeat(np.arange(len(sizes)), sizes)]
            if self.layout.table.header.trec:  # the items are numbered in the order in which it breaks ties
                keys.insert(0, batch[ITEM].to_numpy())
            ranks = np.arange(len(batch)) - np.repeat(starts[:-1], sizes)
            return batch.take(np.lexsort(keys)), ranks.astype(np.int32)
        if _first_not_rising(values, starts) is None:
            return batch, values
        order = np.argsort(np.repeat(np.arange(len(sizes)) << 32, sizes) + values, kind="stable")
        batch, values = batch.take(order), values[order]
        if (row := _first_not_rising(values, starts)) is not None:
            user, request = self._key(batch, USER, row), self._key(batch, REQUEST, row)
            fault = say_repeated_rank(self.layout, user or "", request)
            raise InputError(f"{self.layout.table.source.path}: {fault}")
        return batch, values

    def _visitors(
        self, batch: pa.RecordBatch, tops: np.ndarray, scan: ScannedLog, seen: SeenKeys | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The fold and the number of each list's user, where a guest's is -1. `tops` are the lists' rows."""
        names, keys = batch.schema.names, self.layout.keys
        users = batch[USER].take(tops) if USER in names else pa.repeat("", len(tops))
        requests = batch[REQUEST].take(tops) if REQUEST in names else None
        hashes = list_keys = id_hashes(users)
        guests = hashes == 0
        if requests is not None:
            if not (of_requests := id_hashes(requests)).all():
                raise self._error(REQUEST, _EMPTY)
            list_keys = hashes * _MIXER + of_requests
        if keys == [USER] and guests.any():
            raise self._error(USER, say_guest_needs_request())
        if keys and seen is not None:
            seen.add(list_keys)

        numbers = np.zeros(len(tops), np.int32)
        if len(self.users.ids) > 1:
            numbers = self.users.numbers(users)
            scan.counts["strangers"] += int(np.count_nonzero((numbers < 0) & ~guests))
            numbers[numbers < 0] = len(self.users.ids) - 1
        if guests.any():
            own = np.flatnonzero(guests)
            visits = pa.array(own + scan.counts["lists"] + 1) if requests is None else requests.take(own)
            hashes[own], numbers[own] = id_hashes(guest_ids(as_text(visits))), -1
        scan.counts.update(lists=len(tops), guests=int(np.count_nonzero(guests)))
        return folds_of(hashes), numbers

    def _segments(self, name: str, batch: pa.RecordBatch, tops: np.ndarray) -> Grouping:
        """The groups that the column `name` makes of the lists whose top rows are `tops`."""
        requests = self.layout.requests
        cells = batch[requests.roles[name]]
        if requests.is_own_column(name):
            differs = changes(cells)
            differs[tops[1:] - 1] = False
            if differs.any():
                raise InputError(f"{self.layout.table.source.path}: {requests.varying(name)}")
        with self._naming_bad_cell(requests.roles[name]):
            return grouping_of_values(name, requests.values(name, cells.take(tops)))

    def _measured(self, slots: Slots, scan: ScannedLog) -> Slots:
        """The entries of `slots` that are items, at ranks that count. The others are counted in `scan`."""
        n_items, k = self.plan.n_items, len(self.plan.weights)
        if slots.items.min() < 0 or slots.items.max() >= n_items:
            scan.counts["padding"] += int(np.count_nonzero(slots.items >= n_items))
            slots = slots.where((slots.items >= 0) & (slots.items < n_items))
        scan.counts["entries"] += len(slots.items)
        if self.layout.order == SCORE and may_fuse_visits(self.layout.table):
            scan.counts["repeated"] += count_repeats(slots.rows, slots.items)
        if slots.ranks.min(initial=0) < 0 or slots.ranks.max(initial=0) >= k:
            scan.counts["beyond"] += int(np.count_nonzero(slots.ranks >= k))
            slots = slots.where((slots.ranks >= 0) & (slots.ranks < k))
        return slots

    @staticmethod
    def _key(batch: pa.RecordBatch, role: str, row: int) -> str | None:
        """The user or the request of a `row`, if the log has that `role`."""
        return as_text(batch[role][row : row + 1])[0].as_py() if role in batch.schema.names else None

    def _error(self, role: str, fault: str, place: str = "") -> InputError:
        """The refusal of a cell of the column `role`, at `place` if that is still known."""
        table = self.layout.table
        title = table.header.title(table.columns[role])
        where = f"{table.source.path}, {place}:" if place else f"{table.source.path}: in some row,"
        return InputError(f"{where} '{title}' {fault}")

    @contextmanager
    def _naming_bad_cell(self, role: str, places: RowPlaces | None = None) -> Iterator[None]:
        """Turn a `BadCell` that the block raises into a refusal that names its column and its place."""
        try:
            yield
        except BadCell as bad:
            raise self._error(role, str(bad), "" if places is None else places[bad.row]) from None


def _first_not_rising(ranks: np.ndarray, starts: np.ndarray) -> int | None:
    """The first row whose rank is not above that of the row before it in the same list."""
    fails = ranks[1:] <= ranks[:-1]
    fails[starts[1:-1] - 1] = False
    return int(fails.argmax()) + 1 if fails.any() else None
