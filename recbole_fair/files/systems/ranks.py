"""The rank of each row in a log of served lists, counted from 0, and what a rank weighs there.

In each function, `table` is the log and `lists` has the number of each row's list.
"""

import numpy as np

from recbole_fair.core.notes import Notes
from recbole_fair.errors import InputError, option
from recbole_fair.files.reading.columns import ITEM, SCORE
from recbole_fair.files.reading.source import PLACE
from recbole_fair.files.reading.table import LoadedTable
from recbole_fair.files.systems.layout import trec_order


def ranks_by_score(table: LoadedTable, lists: np.ndarray, lowest_first: bool, trec_ties: bool) -> np.ndarray:
    """Each row's rank when its list is sorted by score, from the highest unless `lowest_first`.

    Equal scores keep the order of the rows or, with `trec_ties`, take the order that trec_eval gives them.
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


def ranks_from_zero(
    table: LoadedTable, role: str, lists: np.ndarray, first_rank: int | str | None, notes: Notes
) -> np.ndarray:
    """The ranks in the column `role`, with 0 at the top. `first_rank` is as in `Inputs`."""
    values, title = table.complete_numbers(role), table.titles[role]
    with np.errstate(invalid="ignore"):
        ranks = values.astype(np.int32)
    lowest_allowed = 1 if str(first_rank) == "1" else 0
    if (wrong := (ranks != values) | (ranks < lowest_allowed)).any():
        row = int(wrong.argmax())
        raise table.error(row, f"'{title}' holds {values[row]:g}. Number the ranks 1, 2, 3 and on.")
    if first_rank == "each":
        return ranks - _lowest_by_list(ranks, lists)[lists]
    if first_rank is not None and role != PLACE:
        return ranks - int(first_rank)

    base = min(int(ranks.min()), 1)
    if base == 0:
        notes.add(f"{table.path}: the ranks count from 0, so 0 is the top of a list.")
    if np.count_nonzero(ranks == base) < int(lists.max()) + 1:
        _check_late_starts(table, ranks, lists, base, notes)
    ranks -= base
    return ranks


def counts_rows_alone(
    table: LoadedTable,
    lists: np.ndarray,
    ranks: np.ndarray,
    exposure_per: str | None,
    n_cutoffs: int,
    notes: Notes,
) -> bool:
    """Whether each row counts by its rank alone, and its list is not scaled to count once.

    Scaling a list of one row would give every rank the same weight. `exposure_per` is as in `Inputs`, and
    `n_cutoffs` is how many values of k are measured.
    """
    n_lists = int(lists.max()) + 1
    if exposure_per == "row" and n_cutoffs > 1 and n_lists < len(lists):
        raise InputError(f"{option('exposure_per', 'row')} measures at one cut-off. Give one {option('k')}.")
    if exposure_per is not None:
        return exposure_per == "row"
    is_single = np.bincount(lists) == 1
    n_single = np.count_nonzero(is_single)
    if 2 * n_single <= n_lists or np.ptp(ranks[is_single[lists]]) == 0:
        return False
    if n_single < n_lists:
        raise InputError(
            f"{table.path}: {n_single:,} of the {n_lists:,} lists are a single row, whose rank would count "
            "for nothing. If each row is an impression that counts by its rank, give "
            f"{option('exposure_per', 'row')}. If each list counts once, give 'list'."
        )
    notes.add(
        f"{table.path}: each list is a single row, so each row counts by its rank. To count all rows the "
        f"same, give {option('exposure_per', 'list')}."
    )
    return True


def _lowest_by_list(ranks: np.ndarray, lists: np.ndarray) -> np.ndarray:
    lowest = np.full(int(lists.max()) + 1, np.iinfo(ranks.dtype).max, ranks.dtype)
    np.minimum.at(lowest, lists, ranks)
    return lowest


def _check_late_starts(
    table: LoadedTable, ranks: np.ndarray, lists: np.ndarray, base: int, notes: Notes
) -> None:
    """Refuse lists that start below the top because they count from another base. A mere gap gets a note."""
    sizes = np.bincount(lists)
    if sizes.max() == 1:  # single impressions, which start anywhere
        return
    starts, ends = _lowest_by_list(ranks, lists), -_lowest_by_list(-ranks, lists)
    each = option("first_rank", "each")
    remedy = f"If each list starts at its own lowest rank, give {each}. If the gaps are real, give '{base}'."

    from_zero, from_one = starts == 0, (starts == 1) & (sizes > 1)
    if from_zero.any() and from_one.any():
        # Lists that only lack their top item end where the others do.
        further = ends[from_one].max() - ends[from_zero].max()
        has_inner_gaps = (ends - starts + 1 > sizes).any()
        if further > 0 or (further < 0 and not has_inner_gaps):
            raise table.error(
                int(from_one[lists].argmax()),
                f"{np.count_nonzero(from_one):,} lists, such as this one, count their ranks from 1, and "
                f"{np.count_nonzero(from_zero):,} from 0. {remedy}",
            )
    in_order = np.argsort(starts)
    if np.count_nonzero(sizes > 1) > 2 and (starts[in_order][1:] > ends[in_order][:-1]).all():
        raise InputError(f"{table.path}: the ranks count on from one list to the next. {remedy}")
    notes.add(
        f"{table.path}: lists with no item at rank {base}, which stays a gap: "
        f"{np.count_nonzero(starts > base):,}. If they count from another rank, give {each}."
    )
