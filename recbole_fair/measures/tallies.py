"""What an audit counts in a log. Every count is a sum over lists, so the tallies of two parts add up.

A log in memory is one part. A stream has one for each block of rows, and Spark one for each partition. Each
count is kept apart for the folds of users (see `resampling`), which gives it an interval.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recbole_fair.compiled import kernel
from recbole_fair.core.exposure import Membership
from recbole_fair.core.grouping import Grouping
from recbole_fair.core.rules import Rule
from recbole_fair.core.slots import Reach, Slots
from recbole_fair.errors import InputError, option
from recbole_fair.measures.resampling import FOLDS
from recbole_fair.parallel import frozen

MAX_CELLS = 10_000
MAX_CELL_BYTES = 600_000_000
LISTS, FILLED, EXPOSURE, CLICKS = range(4)  # what is summed for each list; a filled list shows an item

Cell = tuple[str, ...]  # a value for each of the columns by which the lists are parted


@dataclass(frozen=True, eq=False)
class TallyPlan:
    """What is to be counted.

    Attributes:
        weights: (ranks,) the attention at each rank that counts.
        per_row: whether each entry counts by its rank alone. Otherwise each list counts once.
        groups: the main grouping of items.
        rules: every rule that is judged.
        columns: the names of the columns by which the lists are parted into cells, such as "day".
        user_groups: the groupings of users. Guests form one more group in each.
    """

    weights: np.ndarray
    per_row: bool
    groups: Grouping
    rules: Sequence[Rule]
    columns: Sequence[str]
    user_groups: Sequence[Grouping]

    @property
    def n_items(self) -> int:
        """The number of items."""
        return len(self.groups.membership.groups)

    @cached_property
    def views(self) -> list[tuple[Membership, bool]]:
        """Each way of summing items into groups, with whether an item in several divides its share."""
        wanted = [_view(self.groups, True)]
        wanted += [_view(rule.grouping, rule.divides) for rule in self.rules if rule.on == "exposure"]
        return list(dict.fromkeys(wanted))

    def span(self, grouping: Grouping, split: bool) -> slice:
        """Where the groups of `grouping` stand among those of all `views`."""
        before = self.views[: self.views.index(_view(grouping, split))]
        start = sum(membership.n_groups for membership, _ in before)
        return slice(start, start + len(grouping.names))


def _view(grouping: Grouping, split: bool) -> tuple[Membership, bool]:
    return grouping.membership, split and grouping.membership.overlapping


@dataclass(frozen=True, eq=False)
class ListBlock:
    """Some whole lists of a log.

    Attributes:
        slots: the lists, without entries beyond the ranks that count.
        folds: (lists,) the fold of each list's user.
        segments: for each of the plan's `columns`, the groups that its values make of these lists.
        users: (lists,) each list's user in the plan's `user_groups`, or -1 for a guest.
        traffic: (lists,) how much each counts in exposure, or None if all count the same.
    """

    slots: Slots
    folds: np.ndarray
    segments: Sequence[Grouping]
    users: np.ndarray
    traffic: np.ndarray | None = None


class Tallies:
    """The counts of the lists so far. Exposure is a sum of attention, not yet a share.

    Args:
        plan: what is counted. It is not kept, so that tallies are small to send.

    Attributes:
        cells: the number of each cell that has had a list, in the order in which they came.
        by_cell: arrays with a row for each cell. "totals" is (cells, FOLDS, 4), by `LISTS`, `FILLED`,
            `EXPOSURE` and `CLICKS`. "exposure" is (cells, FOLDS, groups of all views). "shown" is
            (cells, items), with a bit for each fold that showed the item; it has no columns unless a rule is
            on coverage. For a rule in each list, "broken LABEL" is (cells, FOLDS), the lists that break it,
            and "breaks LABEL" is (cells, groups), those that do so for each group.
        sums: arrays for the whole log. "item exposure" is (FOLDS, items), "group clicks" (FOLDS, groups of
            all views), "rank clicks" (FOLDS, ranks), and "users N" (FOLDS, groups + 1, 4) for the N-th
            grouping of users. "rank entries" and "rank exposure" are (ranks,).
    """

    def __init__(self, plan: TallyPlan) -> None:
        n_groups, n_ranks = sum(membership.n_groups for membership, _ in plan.views), len(plan.weights)
        n_covered = plan.n_items if any(rule.on == "coverage" for rule in plan.rules) else 0
        self.cells: dict[Cell, int] = {}
        self.by_cell: dict[str, np.ndarray] = {
            "totals": np.zeros((0, FOLDS, 4)),
            "exposure": np.zeros((0, FOLDS, n_groups)),
            "shown": np.zeros((0, n_covered), np.uint32),
        }
        for rule in plan.rules:
            if rule.per_list is not None:
                self.by_cell[f"broken {rule.label}"] = np.zeros((0, FOLDS))
                self.by_cell[f"breaks {rule.label}"] = np.zeros((0, len(rule.low)))
        self.sums = {
            "item exposure": np.zeros((FOLDS, plan.n_items)),
            "group clicks": np.zeros((FOLDS, n_groups)),
            "rank clicks": np.zeros((FOLDS, n_ranks)),
            "rank exposure": np.zeros(n_ranks),
            "rank entries": np.zeros(n_ranks),
        }
        for number, grouping in enumerate(plan.user_groups):
            self.sums[f"users {number}"] = np.zeros((FOLDS, len(grouping.names) + 1, 4))
        self._shown_unseen = np.zeros(
            (1, plan.n_items), np.uint32
        )  # a list without traffic gives no exposure

    @property
    def shown(self) -> np.ndarray:
        """(items,): a bit for each fold that showed the item."""
        shown = self._shown_unseen[0].copy()
        for fold, exposure in enumerate(self.sums["item exposure"]):
            shown[exposure > 0] |= np.uint32(1 << fold)
        return shown

    def add(self, block: ListBlock, plan: TallyPlan) -> None:
        """Count the lists of `block`, by the `plan` that these tallies were made with."""
        slots, sums = block.slots, self.sums
        cells, folds = frozen(self._cells_of(block), np.int64), frozen(block.folds, np.int64)
        (starts, ranks, items), weights = slots.for_kernels, frozen(plan.weights, np.float64)
        traffic = frozen(np.ones(len(slots)) if block.traffic is None else block.traffic, np.float64)
        by_rank = sums["rank exposure"], sums["rank entries"]
        scales, by_list = _scales_of_lists(starts, ranks, traffic, weights, plan.per_row, *by_rank)
        slots.spread(weights, scales, folds, sums["item exposure"])
        by_cell_and_fold = self.by_cell["exposure"].reshape(len(self.cells) * FOLDS, -1)
        _add_to_groups(by_cell_and_fold, cells * FOLDS + folds, slots, weights, scales, plan)
        if block.traffic is not None and not block.traffic.all():
            _mark_entries(self._shown_unseen, np.zeros_like(cells), folds, starts, items)
        if self.by_cell["shown"].shape[1]:
            _mark_entries(self.by_cell["shown"], cells.copy(), folds, starts, items)
        if slots.clicks is not None:
            by_list[:, CLICKS] = self._add_clicks(slots, slots.clicks, folds, plan)
        _add_rows(self.by_cell["totals"], cells, folds, by_list)
        for number, grouping in enumerate(plan.user_groups):
            groups = np.where(block.users < 0, len(grouping.names), grouping.membership.labels[block.users])
            _add_rows(sums[f"users {number}"], folds, frozen(groups, np.int64), by_list)
        if any(rule.per_list is not None for rule in plan.rules):
            self._count_breaks(block, cells, plan)

    def merge(self, other: "Tallies") -> None:
        """Add the counts of `other`, which has the same plan and other lists."""
        rows = self._numbered(list(other.cells))
        for name, counts in other.by_cell.items():
            combine = np.bitwise_or if name == "shown" else np.add
            for row, one in zip(rows, counts, strict=True):
                combine(self.by_cell[name][row], one, out=self.by_cell[name][row])
        for name, counts in other.sums.items():
            self.sums[name] += counts
        self._shown_unseen |= other._shown_unseen

    def reaches(self) -> Iterator[tuple[int | None, Reach]]:
        """What the lists give each item: first all of them, under None, and then all but each fold's."""
        by_fold, shown = self.sums["item exposure"], self.shown
        total = by_fold.sum(axis=0)
        yield None, Reach(total / total.sum(), shown_without(shown, None))
        folds = np.flatnonzero(self.by_cell["totals"][:, :, LISTS].sum(axis=0)).tolist()
        for fold in folds if len(folds) > 1 else ():
            is_shown = shown_without(shown, fold)
            rest = np.where(is_shown, total - by_fold[fold], 0).clip(min=0)
            yield fold, Reach(rest / (rest.sum() or 1), is_shown)

    def _add_clicks(self, slots: Slots, clicks: np.ndarray, folds: np.ndarray, plan: TallyPlan) -> np.ndarray:
        """Count the `clicks` of the entries of `slots`, and return each list's sum of them."""
        clicked = np.flatnonzero(clicks > 0)
        lists, counts = _lists_of(slots.for_kernels[0], clicked), clicks[clicked].astype(float)
        own_folds, ranks, by_rank = folds[lists], slots.ranks[clicked], self.sums["rank clicks"]
        np.add.at(by_rank.reshape(-1), own_folds * by_rank.shape[1] + ranks, counts)
        one_by_one = Slots(np.arange(len(lists) + 1), ranks, slots.items[clicked])
        _add_to_groups(
            self.sums["group clicks"], own_folds, one_by_one, np.ones(len(plan.weights)), counts, plan
        )
        return np.bincount(lists, counts, len(slots))

    def _count_breaks(self, block: ListBlock, cells: np.ndarray, plan: TallyPlan) -> None:
        """Count the lists of `block` that break each rule in a list. `cells` has each list's cell."""
        order = np.argsort(cells, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(cells[order])) + 1):
            cell, lists = cells[rows[0]], block.slots if len(rows) == len(cells) else block.slots.take(rows)
            for rule in plan.rules:
                if rule.per_list is not None:
                    by_group, broken = rule.per_list.breaks(lists, rule.grouping.membership, rule.bounded)
                    self.by_cell[f"breaks {rule.label}"][cell] += by_group
                    self.by_cell[f"broken {rule.label}"][cell] += np.bincount(
                        block.folds[rows], broken, FOLDS
                    )

    def _cells_of(self, block: ListBlock) -> np.ndarray:
        """(lists,): the number of each list's cell."""
        codes, cells = np.zeros(len(block.slots), np.int64), [Cell()]
        for segments in block.segments:
            width = len(segments.names)
            used, codes = _distinct(codes * width + segments.membership.labels, len(cells) * width)
            _check_size(len(used), 0)
            cells = [(*cells[code // width], segments.names[code % width]) for code in used.tolist()]
        return self._numbered(cells)[codes]

    def _numbered(self, cells: Sequence[Cell]) -> np.ndarray:
        """The numbers of `cells`. New ones get rows of their own."""
        numbers = [self.cells.setdefault(cell, len(self.cells)) for cell in cells]
        count = len(self.cells)
        if count > len(self.by_cell["totals"]):
            row_bytes = sum(np.prod(one.shape[1:]) * one.itemsize for one in self.by_cell.values())
            _check_size(count, int(row_bytes))
            for name, counts in self.by_cell.items():
                if not counts.flags.owndata:  # it came out of a pickle
                    counts = self.by_cell[name] = counts.copy()
                counts.resize((count, *counts.shape[1:]), refcheck=False)  # in place, so never held twice
        return np.array(numbers, np.int64)


def shown_without(shown: np.ndarray, fold: int | None) -> np.ndarray:
    """A mask of the items that some fold other than `fold` showed, from their bits in `shown`."""
    return shown > 0 if fold is None else (shown & ~np.uint32(1 << fold)) > 0


def covered_without_each_fold(
    shown: np.ndarray, membership: Membership, lists: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The share of each group's items that were shown: (groups,), and (FOLDS, groups) less each fold.

    `shown` has each item's bits, and `lists` (FOLDS,) counts the lists. A fold without any has NaN.
    """
    groups, sizes = membership.matrix(split=False), np.maximum(membership.sizes, 1)
    left_out = np.full((FOLDS, membership.n_groups), np.nan)
    for fold in np.flatnonzero(lists).tolist():
        left_out[fold] = shown_without(shown, fold) @ groups / sizes
    return shown_without(shown, None) @ groups / sizes, left_out


def _add_to_groups(
    sums: np.ndarray, rows: np.ndarray, slots: Slots, weights: np.ndarray, scales: np.ndarray, plan: TallyPlan
) -> None:
    """As `Slots.spread`, but each entry's attention goes to its item's groups in all of the plan's views."""
    first = 0
    for membership, split in plan.views:
        parts = membership.shares if split else np.empty(0)
        tables = map(frozen, (weights, scales, rows, membership.groups, parts))
        _spread_over_groups(*slots.for_kernels, *tables, first, sums)
        first += membership.n_groups


def _distinct(codes: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique` with its inverse, for `codes` below `size`. Counting is quicker where they are few."""
    if size > len(codes):
        return np.unique(codes, return_inverse=True)
    is_used = np.bincount(codes, minlength=size) > 0
    return np.flatnonzero(is_used), (is_used.cumsum() - 1)[codes]


def _check_size(n_cells: int, bytes_per_cell: int) -> None:
    """Refuse more slices than a reader could use, or than memory should hold."""
    most = min(MAX_CELLS, max(MAX_CELL_BYTES // max(bytes_per_cell, 1), 1))
    if n_cells > most:
        raise InputError(
            f"The log has more than {most:,} slices, which is the limit for these groups. Give "
            f"{option('by')} fewer or coarser columns, such as week in place of day, or audit one part at a "
            f"time with {option('where')}."
        )


# Each of these kernels is one short loop. The processor then waits for many scattered places of memory at
# once, which is several times quicker than one loop that does it all.


@kernel
def _scales_of_lists(
    starts: np.ndarray,
    ranks: np.ndarray,
    traffic: np.ndarray,
    weights: np.ndarray,
    per_row: bool,
    rank_exposure: np.ndarray,
    rank_entries: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The exposure that a unit of each list's attention gives, and (lists, 4): its sums, but for its clicks.

    A list divides its traffic among its entries as in `Slots.reach`. The two sums by rank are added to.
    """
    scales, by_list = np.zeros(len(traffic)), np.zeros((len(traffic), 4))
    for row in range(len(traffic)):
        by_list[row, LISTS], attention = 1, 0.0
        if starts[row] == starts[row + 1]:
            continue
        for at in range(starts[row], starts[row + 1]):
            attention += weights[ranks[at]]
        scales[row] = scale = traffic[row] if per_row else traffic[row] / attention
        by_list[row, FILLED], by_list[row, EXPOSURE] = 1, scale * attention
        for at in range(starts[row], starts[row + 1]):
            rank = ranks[at]
            rank_exposure[rank] += scale * weights[rank]
            rank_entries[rank] += 1
    return scales, by_list


@kernel
def _spread_over_groups(
    starts: np.ndarray,
    ranks: np.ndarray,
    items: np.ndarray,
    weights: np.ndarray,
    scales: np.ndarray,
    rows: np.ndarray,
    groups: np.ndarray,
    parts: np.ndarray,
    first: int,
    sums: np.ndarray,
) -> None:
    """Add each entry's attention to its item's `groups`, whose columns in `sums` begin at `first`.

    Each group gets the item's share in `parts` or, if that is empty, all of it.
    """
    for slot in range(groups.shape[1]):
        for number in range(len(rows)):
            row, scale = np.uint64(rows[number]), scales[number]
            for at in range(starts[number], starts[number + 1]):
                group = groups[items[at], slot]
                if group >= 0:
                    part = parts[items[at]] if len(parts) else 1.0
                    sums[row, np.uint64(first + group)] += scale * weights[ranks[at]] * part


@kernel
def _lists_of(starts: np.ndarray, entries: np.ndarray) -> np.ndarray:
    """The list of each of the `entries`, which are in rising order."""
    lists, row = np.empty(len(entries), np.int64), 0
    for number in range(len(entries)):
        while starts[row + 1] <= entries[number]:
            row += 1
        lists[number] = row
    return lists


@kernel
def _mark_entries(
    shown: np.ndarray, rows: np.ndarray, folds: np.ndarray, starts: np.ndarray, items: np.ndarray
) -> None:
    """Set the bit of each entry's fold in `shown`, in its list's row and its item's column."""
    for number in range(len(rows)):
        for at in range(starts[number], starts[number + 1]):
            shown[rows[number], items[at]] |= np.uint32(1 << folds[number])


@kernel
def _add_rows(sums: np.ndarray, first: np.ndarray, second: np.ndarray, rows: np.ndarray) -> None:
    """Add each of `rows` to `sums[first, second]`. `np.add.at` does the same ten times more slowly."""
    for row in range(len(rows)):
        for column in range(rows.shape[1]):
            sums[first[row], second[row], column] += rows[row, column]
