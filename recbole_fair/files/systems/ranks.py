"""The rank of each row in a log of served lists, counted from 0, and what a rank weighs there."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Self

import numpy as np

from recbole_fair.core.notes import Notes
from recbole_fair.errors import InputError, option
from recbole_fair.files.reading.columns import ITEM, SCORE
from recbole_fair.files.reading.formats import BadCell
from recbole_fair.files.reading.table import LoadedTable
from recbole_fair.files.systems.layout import trec_order

_MOST_SHAPES = 1_000_000
_FIELD_BITS = 16  # a longer list is taken as this long, which changes no decision
_LARGEST_FIELD = (1 << _FIELD_BITS) - 1


class ListShapes:
    """How many lists have each first rank, last rank and number of rows. Those of a log's parts add up."""

    def __init__(self) -> None:
        self._counts = Counter[int]()  # by the three numbers, packed into one

    @classmethod
    def of(cls, ranks: np.ndarray, lists: np.ndarray) -> Self:
        """From each row's rank, and the number of its list."""
        shapes = cls()
        if (starts := starts_if_in_order(lists, ranks)) is not None:
            shapes.add(ranks[starts[:-1]], ranks[starts[1:] - 1], np.diff(starts))
        else:
            shapes.add(lowest_by_list(ranks, lists), -lowest_by_list(-ranks, lists), np.bincount(lists))
        return shapes

    def add(self, first: np.ndarray, last: np.ndarray, sizes: np.ndarray) -> None:
        """Count further lists, from their `first` and `last` ranks and their `sizes`."""
        packed = first.astype(np.int64)
        for field in (last - first, sizes):
            packed = packed << _FIELD_BITS | np.minimum(field, _LARGEST_FIELD)
        distinct, counts = np.unique(packed, return_counts=True)
        # Only ranks that count on from list to list give more shapes than this. Those held already show that.
        room = max(_MOST_SHAPES - len(self._counts), 0)
        self._counts.update(dict(zip(distinct[:room].tolist(), counts[:room].tolist(), strict=True)))

    def merge(self, other: "ListShapes") -> None:
        """Count the lists of `other` too."""
        self._counts.update(other._counts)

    def columns(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Each shape's first rank, last rank, rows and number of lists, by rising first rank."""
        packed, counts = np.array(sorted(self._counts.items()), np.int64).reshape(-1, 2).T
        first = packed >> 2 * _FIELD_BITS
        return first, first + (packed >> _FIELD_BITS & _LARGEST_FIELD), packed & _LARGEST_FIELD, counts

    @property
    def lowest(self) -> int:
        """The lowest rank of any list, or 1 if that is lower or there are no lists."""
        return int(self.columns()[0].min(initial=1))

    @property
    def highest(self) -> int:
        """The highest rank of any list."""
        return int(self.columns()[1].max())


def ranks_by_score(table: LoadedTable, lists: np.ndarray, lowest_first: bool, trec_ties: bool) -> np.ndarray:
    """Each row's rank when its list is sorted by score, from the highest unless `lowest_first`.

    `table` is the log, and `lists` has the number of each row's list. Equal scores keep the order of the rows
    or, with `trec_ties`, take the order that trec_eval gives them.
    """
    scores = table.complete_numbers(SCORE)
    keys = [scores if lowest_first else -scores, lists]
    if trec_ties:
        items = table.text[ITEM]
        keys.insert(0, np.argsort(trec_order(items.values))[items.codes])
    order, sizes = np.lexsort(keys), np.bincount(lists)
    ranks = np.empty(len(lists), np.int32)
    ranks[order] = np.arange(len(lists)) - np.repeat(sizes.cumsum() - sizes, sizes)
    return ranks


def whole_ranks(values: np.ndarray, first_rank: int | str | None) -> np.ndarray:
    """The `values` of a column of ranks as integers. `first_rank` is as in `Inputs`. Raises `BadCell`."""
    with np.errstate(invalid="ignore"):
        ranks = values.astype(np.int32)
    if (wrong := (ranks != values) | (ranks < (1 if str(first_rank) == "1" else 0))).any():
        row = int(wrong.argmax())
        if np.isnan(values[row]):
            raise BadCell(row, "holds no number. Fill it in or remove the row.")
        raise BadCell(row, f"holds {values[row]:g}. Number the ranks 1, 2, 3 and on.")
    return ranks


def starts_if_in_order(lists: np.ndarray, ranks: np.ndarray) -> np.ndarray | None:
    """The row at which each list begins, and last their end. None unless sorted by `lists`, then `ranks`."""
    is_new = lists[1:] > lists[:-1]
    if not np.all(is_new | ((lists[1:] == lists[:-1]) & (ranks[1:] > ranks[:-1]))):
        return None
    return np.concatenate([[0], np.flatnonzero(is_new) + 1, [len(lists)]])


def lowest_by_list(ranks: np.ndarray, lists: np.ndarray) -> np.ndarray:
    """The lowest of the `ranks` in each list. `lists` has the number of each row's list."""
    lowest = np.full(int(lists.max()) + 1, np.iinfo(ranks.dtype).max, ranks.dtype)
    np.minimum.at(lowest, lists, ranks)
    return lowest


def top_rank(path: Path, shapes: ListShapes, notes: Notes, late_line: Callable[[], str] | None = None) -> int:
    """The rank at the top of a list, 0 or 1, where the user has not said it.

    Lists that start below the top because they count from another base are refused. A mere gap gets a note.

    Args:
        path: The log.
        shapes: Its lists.
        notes: Takes what the user should be told.
        late_line: Gives the place of a list of several rows that starts at 1, if that can be found.
    """
    (starts, ends, sizes, counts), base = shapes.columns(), shapes.lowest
    if base == 0:
        notes.add(f"{path}: the ranks count from 0, so 0 is the top of a list.")
    if (starts == base).all() or sizes.max() == 1:  # single impressions start anywhere
        return base
    each = option("first_rank", "each")
    remedy = f"If each list starts at its own lowest rank, give {each}. If the gaps are real, give '{base}'."

    from_zero, from_one = starts == 0, (starts == 1) & (sizes > 1)
    if from_zero.any() and from_one.any():
        # Lists that only lack their top item end where the others do.
        further = ends[from_one].max() - ends[from_zero].max()
        has_inner_gaps = (ends - starts + 1 > sizes).any()
        if further > 0 or (further < 0 and not has_inner_gaps):
            where, example = (f"{path}, {late_line()}", ", such as this one,") if late_line else (path, "")
            raise InputError(
                f"{where}: {counts[from_one].sum():,} lists{example} count their ranks from 1, and "
                f"{counts[from_zero].sum():,} from 0. {remedy}"
            )
    if counts.max() == 1 and np.count_nonzero(sizes > 1) > 2 and (starts[1:] > ends[:-1]).all():
        raise InputError(f"{path}: the ranks count on from one list to the next. {remedy}")
    notes.add(
        f"{path}: lists with no item at rank {base}, which stays a gap: {counts[starts > base].sum():,}. If "
        f"they count from another rank, give {each}."
    )
    return base


def counts_rows_alone(
    path: Path, shapes: ListShapes, exposure_per: str | None, n_cutoffs: int, notes: Notes
) -> bool:
    """Whether each row counts by its rank alone, and its list is not scaled to count once.

    Scaling a list of one row would give every rank the same weight. `shapes` are the lists of the log at
    `path`, `exposure_per` is as in `Inputs`, and `n_cutoffs` is how many values of k are measured.
    """
    starts, _, sizes, counts = shapes.columns()
    n_lists, n_single = counts.sum(), counts[sizes == 1].sum()
    if exposure_per == "row" and n_cutoffs > 1 and n_single < n_lists:
        raise InputError(f"{option('exposure_per', 'row')} measures at one cut-off. Give one {option('k')}.")
    if exposure_per is not None:
        return exposure_per == "row"
    if 2 * n_single <= n_lists or np.ptp(starts[sizes == 1]) == 0:
        return False
    if n_single < n_lists:
        raise InputError(
            f"{path}: {n_single:,} of the {n_lists:,} lists are a single row, whose rank would count "
            "for nothing. If each row is an impression that counts by its rank, give "
            f"{option('exposure_per', 'row')}. If each list counts once, give 'list'."
        )
    notes.add(
        f"{path}: each list is a single row, so each row counts by its rank. To count all rows the "
        f"same, give {option('exposure_per', 'list')}."
    )
    return True
