"""Refusals of tables whose unread columns contradict the way in which the others would be read.

Nothing here chooses a column. Each check only asks the user, and names the option that answers it.
"""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_fair.errors import InputError, option
from recbole_fair.files.reading.cells import as_times, label_values
from recbole_fair.files.reading.columns import (
    CLICK,
    ITEM,
    MOMENT,
    NONE,
    RANK,
    REQUEST,
    SCORE,
    TIME,
    USER,
    is_named,
    words_of,
)
from recbole_fair.files.reading.formats import BadCell
from recbole_fair.files.reading.header import shorten
from recbole_fair.files.reading.source import PLACE
from recbole_fair.files.systems.layout import TableLayout
from recbole_fair.files.systems.request_columns import units_per_second

# Searched for in a column's name, which is first put as lower-case words with spaces between them.
_ROW_NUMBER_OR_ID = re.compile(r"^$|^unnamed|^index\b|^row\b|\b(id|idx)$")
_ID = re.compile(r"\b(id|uuid|guid|key)$")
_VISIT = re.compile(r"\b(session|visit|impression|request|req|slate|query|page|list|batch|trace|time)")
_WHO_OR_WHICH = re.compile(
    r"^((user|customer|client|visitor|member|account|shopper|viewer|person|session|visit|req|request|slate"
    r"|query|list) ?(id|idx|key|no|number|uuid|name)?|uid|qid|u)$"
)
_RANK_NAME = re.compile(r"\b(rank|rnk|rn|position|pos)$")
_DISTANCE_NAME = re.compile(r"\b(distances?|dist)$")

_SAMPLED_USERS = 1000
_ENOUGH_STEPS = 1000
_FEWEST_ROW_STEPS = 50  # in a table that was typed by hand, the order of the rows means nothing
_MOST_ENTRIES_RANKED = 200_000
_WRITING_SECONDS = 1  # the rows of one request are logged within this time of each other
_MOST_ROWS_SEARCHED = 5_000_000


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


def check_score_direction(layout: TableLayout) -> bool:
    """Refuse scores of which the highest would be taken as the best, while the table speaks against that.

    Returns whether the direction is still in doubt, since neither ranks nor the order of the rows show it.
    """
    rank, position = _own_rank(layout), layout.columns[SCORE]
    steps = _steps_down_the_lists(layout, position, rank)
    # Rows need not be sorted, so without ranks it takes more to show that they are.
    enough = 4 if layout.nested else _FEWEST_ROW_STEPS
    if rise_like_distances(steps) if rank is not None else len(steps) >= enough and _mostly(steps > 0):
        along, by_rank = "along each row's list" if layout.nested else "from row to row in each list", ""
        if rank is not None:
            along = f"with '{layout.header.title(rank)}'"
            by_rank = f"To go by the ranks, give {option('columns', {RANK: layout.header.title(rank)})}. "
        raise InputError(
            f"{layout.source.path}: '{layout.header.title(position)}' rises {along}, as a distance would, so "
            f"the best scores would go to the last items. {by_rank}{_say_best_score()}"
        )
    _check_score_name(layout)
    is_in_doubt = not rise_like_distances(-steps)
    if is_in_doubt and CLICK in layout.columns and (rows := _rows_of_first_users(layout)) is not None:
        is_clicked = label_values(rows[CLICK].combine_chunks()) > 0
        check_scores_of_hits(layout, _list_numbers(rows), rows[SCORE].to_numpy(), is_clicked, "clicked")
    return is_in_doubt


def check_scores_of_hits(
    layout: TableLayout, lists: np.ndarray, scores: np.ndarray, is_hit: np.ndarray, kind: str = "held-out"
) -> None:
    """Refuse scores that rank the items which users chose clearly worse than chance would.

    Args:
        layout: How the scores were read.
        lists: (entries,) the number of each entry's list.
        scores: (entries,) one that is not finite is passed over.
        is_hit: (entries,) a mask of those that were chosen.
        kind: What a message calls those.
    """
    kept = np.flatnonzero(np.isfinite(scores[:_MOST_ENTRIES_RANKED]))
    distinct, levels = np.unique(scores[kept], return_inverse=True)
    bottoms = lists[kept].astype(np.int64) * len(distinct)
    keys = bottoms + levels  # they sort by list, and then by score
    ordered, own, bottoms = np.sort(keys), keys[is_hit[kept]], bottoms[is_hit[kept]]
    first, end = np.searchsorted(ordered, [bottoms, bottoms + len(distinct)])
    n_below, n_above = np.searchsorted(ordered, own) - first, end - np.searchsorted(ordered, own, "right")
    # By chance this lies evenly between -1 for the top of a list and 1 for its end, with a variance of 1/3.
    depths = (n_above - n_below) / (end - first)
    if depths.sum() > max(0.2 * len(depths), 4 * np.sqrt(len(depths) / 3)):
        raise InputError(
            f"{layout.source.path}: the {kind} items mostly have a lower "
            f"'{layout.header.title(layout.columns[SCORE])}' than the others in their list, as with a "
            f"distance. {_say_best_score()}"
        )


def check_unread_scores(layout: TableLayout) -> None:
    """Refuse a table of scores that is ordered by a column of numbers which `layout` does not read."""
    if is_named(layout.source, SCORE) or is_named(layout.source, RANK):
        return
    rank, has_scores = layout.find(RANK), SCORE in layout.columns
    candidates = [position for position in unread_measures(layout) if position != rank]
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
        names_visits = MOMENT.search(name) or _VISIT.search(name)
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
        if names_visits and (seconds := _seconds(marks.values)) is not None:
            times = seconds[marks.codes]
            order = np.lexsort((times, users.codes))
            gaps = np.where(np.diff(users.codes[order]) == 0, np.diff(times[order]), np.nan)
            pauses = np.flatnonzero(gaps > _WRITING_SECONDS)
            # Bursts of rows are visits, unless the pauses are as rare as those of a job that writes them.
            if 0.01 * len(users.values) <= len(pauses) <= np.count_nonzero(gaps <= _WRITING_SECONDS):
                raise InputError(
                    f"{table.path}: by '{layout.header.title(position)}', the rows of user "
                    f"'{shorten(users[order[pauses[0]]])}' come from several visits, which would all be "
                    f"ranked as one list. {_say_name_visits()} If each user has one list, give "
                    f"{option('columns', {REQUEST: NONE})}."
                )


def check_split_visits(layout: TableLayout) -> None:
    """Refuse a time as the request's id if it moves on a little within a list, which would fall apart."""
    if USER not in layout.columns or not MOMENT.search(_words(layout, layout.columns[REQUEST])):
        return
    rows = _rows_of_first_users(layout)
    if rows is None or (times := _seconds(rows[REQUEST].combine_chunks())) is None:
        return
    users = _list_numbers(rows.select([USER]))
    ranks = rows[RANK].to_numpy() if RANK in layout.columns else None
    order = np.lexsort((times, users) if ranks is None else (ranks, times, users))
    gaps = np.where(np.diff(users[order]) == 0, np.diff(times[order]), 0)
    goes_on = (gaps > 0) & (gaps <= _WRITING_SECONDS)
    if ranks is not None:  # another list in the same second would start at the top again
        goes_on &= ranks[order][1:] > ranks.min()
    if np.count_nonzero(goes_on) > (0.1 if ranks is None else 0.01) * np.count_nonzero(gaps):
        title = layout.header.title(layout.columns[REQUEST])
        raise InputError(
            f"{layout.source.path}: '{title}' differs by a second or less between rows that seem to be of "
            f"one list, so as a request's id it would cut lists into pieces. {_say_name_visits()} If each "
            f"row is an impression of its own, give {option('exposure_per', 'row')}."
        )


def _seconds(cells: pa.Array) -> np.ndarray | None:
    """Text `cells` as seconds, or None unless they are ISO 8601 times or Unix times."""
    try:
        times = as_times(cells)
    except BadCell:
        return None
    return times / units_per_second(times) if len(times) and times.min() > 1e8 else None


def _say_name_visits() -> str:
    return (
        "Add a column that is the same in all rows of a visit, and name it with "
        f"{option('columns', {REQUEST: 'NAME'})}."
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


def likely_request_column(layout: TableLayout) -> str:
    """The title of a column that may tell a user's lists apart, as a session or a time does, or "NAME"."""
    others = [at for at in range(len(layout.header.names)) if at in layout.unread or at == layout.find(TIME)]
    likely = [at for pattern in (_VISIT, MOMENT) for at in others if pattern.search(_words(layout, at))]
    likely.sort(key=lambda at: bool(MOMENT.search(_words(layout, at))))  # an id is surer than a time
    return layout.header.title(likely[0]) if likely else "NAME"


def say_request_column(title: str = "NAME") -> str:
    """Two sentences that ask whether the column `title` tells a user's lists apart."""
    return (
        f"If a user has several lists, give {option('columns', {REQUEST: title})}. If each user has one, "
        f"give {option('columns', {REQUEST: NONE})}."
    )


def _say_best_score() -> str:
    return f"Say which score is best, with {option('best_score', 'lowest')} or 'highest'."


def _words(layout: TableLayout, position: int) -> str:
    return words_of(layout.header.title(position))


def unread_measures(layout: TableLayout) -> list[int]:
    """The positions of the unread columns, without those whose names make them ids, row numbers or times."""
    names = {position: _words(layout, position) for position in layout.unread}
    return [
        at for at, name in names.items() if not _ROW_NUMBER_OR_ID.search(name) and not MOMENT.search(name)
    ]


def _mostly(holds: np.ndarray) -> bool:
    """Whether nearly all of a mask is true, and it has more than one entry."""
    return len(holds) > 1 and bool(holds.mean() >= 0.95)


def _steps_down_the_lists(layout: TableLayout, position: int, rank: int | None) -> np.ndarray:
    """How a column of numbers changes from each rank to the next, in the first users' lists.

    `position` is that column's, and `rank` that of the ranks, or None to go by the order of the rows.
    Ties are left out. The result is empty if the column holds anything but numbers.
    """
    roles = (USER, ITEM, REQUEST) if layout.nested else (USER, REQUEST)
    columns = {role: layout.columns[role] for role in roles if role in layout.columns} | {SCORE: position}
    if rank is not None:
        columns[RANK] = rank
    rows = _rows_of_first_users(replace(layout, columns=columns))
    if rows is None:
        return np.empty(0)
    lists = _list_numbers(rows)
    places = np.arange(len(rows)) if rank is None else rows[RANK].to_numpy()
    order = np.lexsort((places, lists))
    goes_on = (np.diff(lists[order]) == 0) & (np.diff(places[order]) > 0)
    if layout.nested and rank is None:
        goes_on &= np.diff(rows[PLACE].to_numpy()[order]) > 0
    return steps_between(rows[SCORE].to_numpy()[order], goes_on)


def _list_numbers(rows: pa.Table) -> np.ndarray:
    """A number for each of the `rows`, which those of one user and request share."""
    keys = [rows[role] for role in (USER, REQUEST) if role in rows.column_names]
    return pc.binary_join_element_wise(*keys, "\0").combine_chunks().dictionary_encode().indices.to_numpy()


def _rows_of_first_users(layout: TableLayout) -> pa.Table | None:
    """Enough rows of the first users to show their lists, in whatever order the table is.

    Without users, requests stand for them.
    None if the columns cannot be read so. A fault in one that matters is reported when the table is read.
    """
    kept: list[pa.RecordBatch] = []
    users, n_searched, key = None, 0, USER if USER in layout.columns else REQUEST
    if key not in layout.columns:
        return None
    try:
        for batch, _ in layout.batches():
            if users is None:
                users = batch[key].unique()[:_SAMPLED_USERS]
            kept.append(batch.filter(pc.is_in(batch[key], users)))
            n_searched += len(batch)
            if sum(map(len, kept)) - len(users) >= _ENOUGH_STEPS or n_searched >= _MOST_ROWS_SEARCHED:
                break
    except InputError:
        return None
    return pa.Table.from_batches(kept) if kept else None
