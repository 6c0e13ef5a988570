"""Refusals of tables whose unread columns contradict the way in which the others would be read.

Nothing here chooses a column. Each check only asks the user, and names the option that answers it.
"""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_fair.errors import InputError, option
from recbole_fair.files.reading.cells import MISSING, label_values
from recbole_fair.files.reading.columns import ITEM, LABEL, NONE, RANK, REQUEST, SCORE, TIME, USER, is_named
from recbole_fair.files.reading.header import shorten
from recbole_fair.files.reading.list_cells import split_cells
from recbole_fair.files.reading.source import PLACE
from recbole_fair.files.systems.layout import TableLayout

# Searched for in a column's name, which is first put as lower-case words with spaces between them.
_ROW_NUMBER_OR_ID = re.compile(r"^$|^unnamed|^index\b|^row\b|\b(id|idx)$")
_MOMENT = re.compile(
    r"timestamp|datetime|\b(date|day|dt|ts|at)$|^(event |served? |request )?time$"
    r"|^(created|updated|served|logged|shown|generated)( on| time)?$"
)
_ID = re.compile(r"\b(id|uuid|guid|key)$")
# These say when, where or by whom something happened, or what the item is. None says whether it was liked.
_CIRCUMSTANCE = re.compile(
    r"^(is )?(hour( of day)?|day ?of ?week|dow|week(day|end)?|month|year|holiday|fold|split|test|train"
    r"|gender|sex|age|device|mobile|platform|verified( purchase)?|helpful( votes?)?|early access"
    r"|price|discount|category|genre|brand)$"
)
_VISIT = re.compile(r"\b(session|visit|impression|request|req|slate|query|page|list|batch|trace|time)")
_WHO_OR_WHICH = re.compile(
    r"^((user|customer|client|visitor|member|account|shopper|viewer|person|session|visit|req|request|slate"
    r"|query|list) ?(id|idx|key|no|number|uuid|name)?|uid|qid|u)$"
)
_RANK_NAME = re.compile(r"\b(rank|rnk|rn|position|pos)$")
_DISTANCE_NAME = re.compile(r"\b(distances?|dist)$")

_NUMBER = r"^[-+]?(\d*[.,]?\d+|\d+\.)([eE][-+]?\d+)?$"
_GRADES = np.arange(-2, 10.5, 0.5)

_SAMPLED_USERS = 1000
_ENOUGH_STEPS = 1000
_FEWEST_ZEROS = 0.2  # the share of zeros from which counts or durations may be labels
_MOST_ROWS_SEARCHED = 5_000_000


def check_unread_labels(layout: TableLayout, table: str) -> None:
    """Refuse held-out rows that would all be hits, while an unread column marks some of them with 0.

    Args:
        layout: How the held-out or validation data would be read.
        table: Its name in the options to offer, or "" to offer those for all tables.
    """
    if LABEL in layout.columns or is_named(layout.source, LABEL):
        return
    other_roles = [layout.find(role) for role in (REQUEST, RANK, TIME)]
    for position in _unread_measures(layout):
        if position in other_roles or _CIRCUMSTANCE.search(_words(layout, position)):
            continue
        if _has_zeros_like_a_label(layout, position):
            title = layout.header.title(position)
            raise InputError(
                f"{layout.source.path}: every row would count as a hit, but the unread column '{title}' is 0 "
                "or less in some. If those are no hits, give "
                f"{option('columns', {LABEL: title}, table=table)}. "
                f"If every row is a hit, give {option('columns', {LABEL: NONE}, table=table)}."
            )


def _check_score_name(layout: TableLayout) -> None:
    """Refuse to take the highest score as the best if `layout` reads a rank or a distance as the score."""
    position = layout.columns[SCORE]
    title, name = layout.header.title(position), _words(layout, position)
    if _RANK_NAME.search(name):
        raise InputError(
            f"A higher score is better, and a higher rank is not. Use {option('columns', {RANK: title})}."
        )
    if _DISTANCE_NAME.search(name):
        raise InputError(f"{layout.source.path}: '{title}' is named like a distance. {_say_best_score()}")


def steps_between(values: np.ndarray, same_list: np.ndarray) -> np.ndarray:
    """The differences from each of `values` to the next, without ties and without any that are not finite.

    `same_list` is one shorter than `values`, and says which neighbours to compare.
    """
    steps = np.diff(np.where(np.isfinite(values), values, np.nan))[same_list]
    return steps[np.abs(steps) > 0]


def rise_like_distances(steps: np.ndarray) -> bool:
    """Whether most `steps` from a rank's score to the next go up. A few items may have been moved."""
    return len(steps) > 0 and bool(np.mean(steps > 0) >= 0.75)


def _own_rank(layout: TableLayout) -> int | None:
    """The position of the table's ranks, also if they have a name such as `rec_rank` that is not read."""
    if is_named(layout.source, RANK) or layout.nested or layout.find(RANK) is not None:
        return layout.find(RANK)
    return next((at for at in layout.unread if _RANK_NAME.search(_words(layout, at))), None)


def _scores_rise_with_rank(layout: TableLayout, rank: int | None) -> bool:
    """Whether the scores of `layout` grow down the column at `rank`, or else along each row's list."""
    if rank is None and not layout.nested:
        return False
    steps = _steps_down_the_lists(layout, layout.columns[SCORE], rank)
    if rank is None:  # a list in one cell need not be sorted, so it takes more to show that it is
        return len(steps) >= 4 and bool((steps > 0).all())
    return rise_like_distances(steps)


def check_score_direction(layout: TableLayout) -> None:
    """Refuse scores of which the highest would be taken as the best, while the table ranks them last."""
    rank = _own_rank(layout)
    if USER in layout.columns and _scores_rise_with_rank(layout, rank):
        title = layout.header.title(layout.columns[SCORE])
        along, by_rank = "along each row's list", ""
        if rank is not None:
            along = f"with '{layout.header.title(rank)}'"
            by_rank = f"To go by the ranks, give {option('columns', {RANK: layout.header.title(rank)})}. "
        raise InputError(
            f"{layout.source.path}: '{title}' rises {along}, as a distance would, so the best scores would "
            f"go to the last items. {by_rank}{_say_best_score()}"
        )
    _check_score_name(layout)


def check_unread_scores(layout: TableLayout) -> None:
    """Refuse a table of scores that is ordered by a column of numbers which `layout` does not read."""
    if is_named(layout.source, SCORE) or is_named(layout.source, RANK):
        return
    rank, has_scores = layout.find(RANK), SCORE in layout.columns
    candidates = [position for position in _unread_measures(layout) if position != rank]
    if not candidates or (rank is None and not layout.nested):
        return
    if has_scores and _mostly(_steps_down_the_lists(layout, layout.columns[SCORE], rank) < 0):
        return
    for position in candidates:
        steps = _steps_down_the_lists(layout, position, rank)
        is_distance = _mostly(steps > 0) and (steps % 1 != 0).any()  # whole numbers that rise count the rows
        is_only_value = layout.nested and not has_scores and len(steps) > 0
        if _mostly(steps < 0) or is_distance or is_only_value:
            title = layout.header.title(position)
            present = layout.header.title(layout.columns[SCORE]) if has_scores else NONE
            raise InputError(
                f"{layout.source.path}: the unread column '{title}' looks like the score, since it follows "
                f"each list's items. If it is, give {option('columns', {SCORE: title})}. If it is not, give "
                f"{option('columns', {SCORE: present})}."
            )


def check_one_request_per_user(layout: TableLayout) -> None:
    """Refuse a table of scores in which some user has several requests, which would become one list."""
    position = layout.find(REQUEST)
    if position is None or position in layout.columns.values():
        return
    rows = _rows_of_first_users(layout.with_column(REQUEST, position))
    if rows is not None and len(rows.group_by([USER, REQUEST]).aggregate([])) > len(rows[USER].unique()):
        title = layout.header.title(position)
        raise InputError(
            f"{layout.source.path}: a user has several values of '{title}', and each user gets one list. "
            f"For a list per request, give {option('columns', {USER: title}, table='scores')}. To pool a "
            f"user's candidates, give {option('columns', {REQUEST: NONE}, table='scores')}."
        )


def check_fused_visits(layout: TableLayout) -> None:
    """Refuse a log without ranks and requests if an unread column parts a user's rows into visits."""
    for position in layout.unread:
        name = _words(layout, position)
        names_visits = _MOMENT.search(name) or _VISIT.search(name)
        if not names_visits and not _ID.search(name):
            continue
        try:
            table = layout.source.read_columns(
                layout.header, {USER: layout.columns[USER], TIME: position}, {}
            )
        except InputError:
            continue
        users, marks = table.text[USER], table.text[TIME]
        visits = np.unique(users.codes.astype(np.int64) * len(marks.values) + marks.codes)
        if not names_visits and len(visits) > len(marks.values):
            continue  # users share these ids, as they do those of brands
        # A value that hardly any of a user's rows share, such as the time of writing, marks no visit.
        if len(users.values) < len(visits) <= 0.75 * len(table):
            counts, title = np.bincount(visits // len(marks.values)), layout.header.title(position)
            raise InputError(
                f"{table.path}: user '{shorten(users.values[int(counts.argmax())].as_py())}' has rows with "
                f"{counts.max():,} values of '{title}', which would all be ranked as one list. "
                f"{say_request_column(title)}"
            )


def check_only_guests(layout: TableLayout) -> None:
    """Refuse a log without users, if an unread column may name them or if its rows may form longer lists."""
    if is_named(layout.source, USER):
        return
    is_by_row = REQUEST not in layout.columns and not layout.nested
    names = [at for at in layout.unread if _WHO_OR_WHICH.search(_words(layout, at))]
    if not names and not (is_by_row and _may_hold_longer_lists(layout)):
        return
    title = layout.header.title(names[0]) if names else "NAME"
    if is_by_row:
        otherwise = (
            f"If the lists are guests', name the column that tells them apart with "
            f"{option('columns', {REQUEST: 'NAME'})}. If each row is an impression of its own"
        )
    else:
        otherwise = "If all lists are guests'"
    raise InputError(
        f"{layout.header.place}: there is no column '{USER}'. For another name, give "
        f"{option('columns', {USER: title}, table=layout.source.table)}. {otherwise}, give "
        f"{option('columns', {USER: NONE}, table=layout.source.table)}."
    )


def _may_hold_longer_lists(layout: TableLayout) -> bool:
    """Whether a log has no ranks, or its first ones mostly count up as those of whole lists do."""
    if RANK not in layout.columns:
        return True
    batch, _ = next(layout.source.batches(layout.header, {}, {RANK: layout.columns[RANK]}), (None, None))
    if batch is None:
        return False
    ranks = batch[RANK].to_numpy()
    is_below_top = ranks[1:] > ranks.min()
    return bool(is_below_top.any() and np.mean(np.diff(ranks)[is_below_top] == 1) >= 0.9)


def say_request_column(title: str = "NAME") -> str:
    """Two sentences that ask whether the column `title` tells a user's lists apart."""
    return (
        f"If a user has several lists, give {option('columns', {REQUEST: title})}. If each user has one, "
        f"give {option('columns', {REQUEST: NONE})}."
    )


def _say_best_score() -> str:
    return f"Say which score is best, with {option('best_score', 'lowest')} or 'highest'."


def _words(layout: TableLayout, position: int) -> str:
    """A column's name as lower-case words: `servedAt` and `served_at` both become 'served at'."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", layout.header.title(position))
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))


def _unread_measures(layout: TableLayout) -> list[int]:
    """The positions of the unread columns, without those whose names make them ids, row numbers or times."""
    names = {position: _words(layout, position) for position in layout.unread}
    return [
        at for at, name in names.items() if not _ROW_NUMBER_OR_ID.search(name) and not _MOMENT.search(name)
    ]


def _mostly(holds: np.ndarray) -> bool:
    """Whether nearly all of a mask is true, and it has more than one entry."""
    return len(holds) > 1 and bool(holds.mean() >= 0.95)


def _has_zeros_like_a_label(layout: TableLayout, position: int) -> bool:
    """Whether a column has both positive and other numbers, and is made of grades or has many zeros.

    All rows may be needed, since files often hold their hits first. Any other column is given up early.
    """
    n_values, n_zeros, has_hit, has_miss, all_grades = 0, 0, False, False, True
    try:
        for batch, _ in layout.source.batches(layout.header, {LABEL: position}, {}):
            cells = batch[LABEL]
            if layout.nested:
                cells = pa.array(
                    [entry for cell in split_cells(cells.to_pylist()) for entry in cell], "string"
                )
            distinct, counts = pc.value_counts(cells.filter(~_is_missing(cells))).flatten()
            values = label_values(distinct)
            n_values += counts.to_numpy().sum()
            n_zeros += counts.to_numpy()[values == 0].sum()
            all_grades = all_grades and bool(np.isin(values, _GRADES).all())
            if np.isnan(values).any() or (not all_grades and n_zeros < _FEWEST_ZEROS * n_values):
                return False
            has_hit, has_miss = has_hit or bool((values > 0).any()), has_miss or bool((values <= 0).any())
    except InputError:  # a column that cannot be read is no label
        return False
    return has_hit and has_miss


def _is_missing(cells: pa.Array) -> np.ndarray:
    return pc.is_in(cells, pa.array(MISSING)).to_numpy(zero_copy_only=False)


def _steps_down_the_lists(layout: TableLayout, position: int, rank: int | None) -> np.ndarray:
    """How a column of numbers changes from each rank to the next, in the first users' lists.

    `position` is that column's, and `rank` that of the ranks, or None to go along each row's list.
    Ties are left out. The result is empty if the column holds anything but numbers.
    """
    columns = {role: layout.columns[role] for role in (USER, ITEM, REQUEST) if role in layout.columns}
    columns[SCORE] = position
    if rank is not None:
        columns[RANK] = rank
    rows = _rows_of_first_users(replace(layout, columns=columns))
    if rows is None:
        return np.empty(0)
    lists = [role for role in (USER, REQUEST) if role in columns]
    if RANK in columns:
        rows = rows.sort_by([(role, "ascending") for role in (*lists, RANK)])
    goes_on = np.diff(rows[RANK if RANK in columns else PLACE].to_numpy()) > 0
    for role in lists:
        goes_on &= pc.equal(rows[role][1:], rows[role][:-1]).to_numpy()
    return steps_between(rows[SCORE].to_numpy(), goes_on)


def _rows_of_first_users(layout: TableLayout) -> pa.Table | None:
    """Enough rows of the first users to show their lists, in whatever order the table is.

    None if the columns cannot be read so. A fault in one that matters is reported when the table is read.
    """
    kept: list[pa.RecordBatch] = []
    users, n_searched = None, 0
    try:
        for batch, _ in layout.batches():
            if users is None:
                users = batch[USER].unique()[:_SAMPLED_USERS]
            kept.append(batch.filter(pc.is_in(batch[USER], users)))
            n_searched += len(batch)
            if sum(map(len, kept)) - len(users) >= _ENOUGH_STEPS or n_searched >= _MOST_ROWS_SEARCHED:
                break
    except InputError:
        return None
    return pa.Table.from_batches(kept) if kept else None
