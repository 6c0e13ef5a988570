"""A table of scores, as candidates for each user."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
from scipy.sparse import coo_array, csr_array

from recbole_fair.core.grouping import Grouping
from recbole_fair.core.histories import Histories, history_note
from recbole_fair.core.notes import Notes
from recbole_fair.core.scores import SparseScores, find_masks
from recbole_fair.core.users_and_items import UsersAndItems
from recbole_fair.errors import InputError, option
from recbole_fair.files.reading.columns import ITEM, RANK, SCORE, USER
from recbole_fair.files.reading.header import shorten
from recbole_fair.files.reading.source import PLACE
from recbole_fair.files.reading.table import LoadedTable
from recbole_fair.files.systems.click_log import check_not_a_click_log, read_click_log
from recbole_fair.files.systems.contradictions import (
    check_one_request_per_user,
    check_score_direction,
    check_scores_of_hits,
    check_unread_scores,
)
from recbole_fair.files.systems.held_out import HeldOutTable
from recbole_fair.files.systems.inputs import Inputs
from recbole_fair.files.systems.layout import TableLayout, first_repeat, numbered, without_padding
from recbole_fair.files.systems.log import list_segments
from recbole_fair.files.systems.reader import UsersAndItemsReader
from recbole_fair.files.systems.request_columns import PERIODS, RequestColumns
from recbole_fair.pipeline.system import Split
from recbole_fair.settings.fair import FairSettings

_USERS_CHECKED = 1000


@dataclass(frozen=True)
class ScoreColumn:
    """Where the scores of a table come from, whether it is read whole or streamed.

    Attributes:
        layout: How the table is read.
        role: The column that gives the scores: `SCORE`, `RANK` or, in a nested table, `PLACE`.
        negated: Whether a score is that column's value negated, because its lowest value is the best.
        requests: The table's own columns that say which segment a list is in.
        may_be_distances: Whether nothing says that the highest score is the best.
    """

    layout: TableLayout
    role: str
    negated: bool
    requests: RequestColumns
    may_be_distances: bool = False

    @classmethod
    def of(cls, inputs: Inputs, notes: Notes, segments: Sequence[str] = ()) -> Self:
        """Choose the column of `inputs.main`, refuse it if the data disagrees, and say it in `notes`.

        Those of the columns `segments` that the table has are read too.
        """
        layout = TableLayout.of(inputs.main).ordered_by(SCORE, RANK)
        own = [name for name in segments if layout.header.find([name]) is not None or name.lower() in PERIODS]
        requests = RequestColumns(layout, own, None)
        layout = requests.layout
        role = next((role for role in (SCORE, RANK) if role in layout.columns), PLACE)
        in_doubt = False
        if not layout.header.trec:  # trec_eval goes by the score, whatever the rank says
            check_one_request_per_user(layout)
            if role == SCORE and inputs.best_score is None:
                in_doubt = check_score_direction(layout)
            check_unread_scores(layout)
        lowest = inputs.best_score == "lowest"
        about_score = "lowest is best, so it is negated" if lowest else "highest is best"
        notes.add(layout.describe({SCORE: about_score}, requests.uses))
        if role != SCORE:
            notes.add(f"{inputs.main.path}: no score is read, so an item's score is its rank, negated.")
        return cls(
            layout, role, negated=lowest or role != SCORE, requests=requests, may_be_distances=in_doubt
        )


def read_scores(
    inputs: Inputs, fair: FairSettings, notes: Notes
) -> tuple[UsersAndItems, Split, Split | None]:
    """Read a table of scores and the tables beside it. A candidate that is hidden gets the score -inf.

    Args:
        inputs: The tables.
        fair: The settings, which say what labels are needed and which split is reported on.
        notes: Takes what the user should be told.

    Returns:
        The users and items, the split to report on, and the validation split if there is one.
    """
    on_validation = fair.block.report_on == "valid"
    if on_validation and inputs.validation is None:
        raise InputError(f"fair.report_on: valid needs validation data. Give {option('validation')}.")
    column = ScoreColumn.of(inputs, notes, fair.segment_columns)
    reader = UsersAndItemsReader(inputs, fair, notes)
    RequestColumns(column.layout, fair.segment_columns, reader.users)  # refuses a name that no table has
    rescores = fair.rescores
    validation, held_out = (
        HeldOutTable(source, inputs, reader.padding, notes, timed=rescores) if source else None
        for source in (inputs.validation, inputs.held_out)
    )
    known, test, scores = _read_candidates(column, reader, validation if on_validation else held_out, notes)

    if inputs.log:
        log = read_click_log(inputs.log, inputs, known, test.users, scores.copy(), reader.padding, notes)
        test = replace(test, log=log)

    seen, valid = known.history[test.users], None
    if not inputs.keep_seen and seen.nnz:
        test = replace(test, protocol=f"{test.protocol}, without those seen before")
        if count := _hide(scores, seen):
            notes.add(f"Candidates left out for being in their user's history: {count:,}.")
    if rescores:
        histories = Histories.of_users(known.events(), len(known.user_ids)).take(test.users)
        test = replace(test, histories=histories, hidden=None if inputs.keep_seen else seen.astype(bool))
    if validation:
        own_scores = csr_array((scores.data.copy(), scores.indices, scores.indptr), scores.shape)
        valid = replace(test, scores=SparseScores(own_scores), protocol=f"validation data; {test.protocol}")
        valid = validation.judge(
            valid.with_unlisted(reader.unlisted_users) if on_validation else valid, known
        )
        liked = _among_candidates(valid, scores)
        _check_hits(column, scores, liked)
        if not np.isfinite(scores.data[_places(scores, liked)]).any():
            notes.add(
                f"No item of {validation.table.path} is among its user's candidates, so nothing can be "
                "learnt from it. Do not filter those items out of the scores."
            )
        if rescores:
            valid, test = _in_order_of_time(known, valid, test, validation, held_out, notes)
        if on_validation:
            scores = own_scores
        elif not inputs.keep_seen:
            _hide(scores, liked)
            seen = seen + liked
            test = replace(test, hidden=seen.astype(bool) if rescores else None)
    if not np.isfinite(scores.data).any():
        raise InputError(
            f"No candidate in {inputs.main.path} may be shown: each is in its user's history or has the "
            f"score -inf. Pass {option('keep_seen', True)} to allow items from the history."
        )
    if valid and on_validation:
        return known, valid, valid
    if held_out:
        if not (inputs.trust_held_out or column.layout.header.trec):  # TREC judges what runs put first
            check_not_a_click_log(held_out.table, known, test.users, scores, notes)
        test = held_out.judge(test.with_unlisted(reader.unlisted_users), known)
        hits = _among_candidates(test, scores)
        _check_hits(column, scores, hits)
        if not inputs.keep_seen and (count := hits.multiply(seen).count_nonzero()):
            notes.add(f"{held_out.table.path}: pairs that were seen before, counted as misses: {count:,}.")
    return known, test, valid


def _check_hits(column: ScoreColumn, scores: csr_array, hits: csr_array) -> None:
    """Refuse `scores` that may be distances, if the `hits` among the first users' candidates say so."""
    if column.may_be_distances:
        users = np.flatnonzero(np.diff(hits.indptr))[:_USERS_CHECKED]
        first, is_hit = scores[users], np.zeros(np.diff(scores.indptr)[users].sum(), dtype=bool)
        is_hit[_places(first, hits[users])] = True
        check_scores_of_hits(column.layout, first.tocoo().row, first.data, is_hit)


def _in_order_of_time(
    known: UsersAndItems,
    valid: Split,
    test: Split,
    validation: HeldOutTable,
    held_out: HeldOutTable | None,
    notes: Notes,
) -> tuple[Split, Split]:
    """`valid` and `test`, where the test's histories gain the validation items if those came in between.

    Only times can show that. Held-out items without any may be earlier than the validation items.
    """
    training, between = known.events(), validation.events(known)
    in_future = in_between = training.precede(between)
    if in_future and held_out:
        in_between = between.precede(held_out.events(known))
    notes.add(history_note(in_between))
    if in_between:
        histories = Histories.of_users(training.followed_by(between), len(known.user_ids))
        test = replace(test, histories=histories.take(test.users))
    return replace(valid, in_future=in_future), test


def _read_candidates(
    column: ScoreColumn, reader: UsersAndItemsReader, reported: HeldOutTable | None, notes: Notes
) -> tuple[UsersAndItems, Split, csr_array]:
    """The users and items, a split with a row for each user who has scores, and that split's own matrix."""
    table = column.layout.read()
    listed = table.ids(USER).values  # before the padding goes, which may be all that a user has
    segments = [_segments(column, name, table, listed) for name in column.requests.roles]
    table = without_padding(table, reader.padding, notes)[0]
    known = reader.read(table, listed, reported, trec_ties=column.layout.header.trec)
    arrival = np.argsort(reader.listed_users)
    rows, items = numbered(table.text[USER], listed.take(arrival)), numbered(table.text[ITEM], known.item_ids)
    shape = len(listed), len(known.item_ids)
    scores = coo_array((_scores(table, column, notes), (rows, items)), shape).tocsr()
    if scores.nnz < len(table):  # repeated pairs were merged
        row, earlier = first_repeat(rows.astype(np.int64) * shape[1] + items)
        raise table.error(
            row,
            f"user '{shorten(table.text[USER][row])}' already has a score for item "
            f"'{shorten(table.text[ITEM][row])}', on {table.line(earlier)}. Keep one row for each pair.",
        )
    users = reader.listed_users[arrival]
    split = Split(users, scores=SparseScores(scores), arrival=arrival, protocol="the table's candidates")
    return known, replace(split, segments={one.label: one.take(arrival) for one in segments}), scores


def _segments(column: ScoreColumn, name: str, table: LoadedTable, listed: pa.Array) -> Grouping:
    """The groups that the table's column `name` makes of the `listed` users."""
    varying = (
        f"'{name}' differs between the rows of one user, and each user gets one list. For a list per "
        f"request, give {option('columns', {USER: 'NAME'}, table='scores')} the column that names requests."
    )
    lists = numbered(table.text[USER], listed)
    return list_segments(column.requests, name, table, lists, np.zeros_like(lists), varying)


def _scores(table: LoadedTable, column: ScoreColumn, notes: Notes) -> np.ndarray:
    """Each row's score, where higher is better and a mask has become -inf."""
    values = table.complete_numbers(column.role)
    if column.negated:
        values = -values
    if column.role == SCORE and (masks := find_masks(values)).any():
        notes.add(
            f"Scores of {values[masks].max():g} or less are taken for masks, and never shown: "
            f"{np.count_nonzero(masks):,}."
        )
        values[masks] = -np.inf
    if values.max() == np.inf:
        raise table.error(int(values.argmax()), "the score is infinite. Give a finite one.")
    return values


def _among_candidates(split: Split, scores: csr_array) -> csr_array:
    """The split's held-out pairs, cut to the shape of `scores`: without unlisted users and unknown items."""
    assert split.relevant is not None
    return split.relevant[: scores.shape[0], : scores.shape[1]]


def _hide(scores: csr_array, pairs: csr_array) -> int:
    """Set the scores of `pairs` to -inf, and return how many there were."""
    places = _places(scores, pairs)
    scores.data[places] = -np.inf
    return len(places)


def _places(scores: csr_array, pairs: csr_array) -> np.ndarray:
    """The indices in `scores.data` of those of `pairs` that have a score."""
    if not pairs.nnz:
        return np.empty(0, int)
    from_one = np.arange(1, scores.nnz + 1, dtype=scores.indptr.dtype)  # a sparse product would drop a 0
    places = csr_array((from_one, scores.indices, scores.indptr), scores.shape)
    return places.multiply(pairs.astype(bool)).data - 1
