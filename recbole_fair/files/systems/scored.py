"""A table of scores, as candidates for each user."""

import numpy as np
from scipy.sparse import coo_array, csr_array

from recbole_fair.core.notes import Notes
from recbole_fair.core.scores import SparseScores, find_masks
from recbole_fair.core.users_and_items import UsersAndItems
from recbole_fair.errors import InputError
from recbole_fair.files.reading.columns import ITEM, RANK, SCORE, USER
from recbole_fair.files.reading.header import shorten
from recbole_fair.files.reading.source import PLACE
from recbole_fair.files.reading.table import LoadedTable
from recbole_fair.files.systems.inputs import Inputs
from recbole_fair.files.systems.reader import Reader
from recbole_fair.files.systems.rows import Layout, first_repeat
from recbole_fair.pipeline.system import Split
from recbole_fair.settings.fair import FairSettings


def read_scores(
    inputs: Inputs, fair: FairSettings, notes: Notes
) -> tuple[UsersAndItems, Split, Split | None]:
    """What is known, the lists to report on, and those for validation. A hidden candidate scores -inf."""
    layout = Layout.of(inputs.main)
    order = layout.order(SCORE, RANK)
    reader = Reader(inputs, fair, notes)
    table = layout.read({}, order)
    listed = table.ids(USER).values  # before the padding goes, which may be all that a user has
    table = reader.without_padding(table)[0]
    known = reader.know(table, listed)
    arrival = np.argsort(reader.listed_users)
    users = reader.listed_users[arrival]
    rows = table.text[USER].positions_in(listed.take(arrival))[table.text[USER].codes]
    columns = table.text[ITEM].positions_in(known.item_ids)[table.text[ITEM].codes]
    scores = coo_array((_values(table, notes), (rows, columns)), (len(users), len(known.item_ids))).tocsr()
    if scores.nnz < len(table):  # repeated pairs were merged
        row, earlier = first_repeat(rows.astype(np.int64) * len(known.item_ids) + columns)
        raise table.error(
            row,
            f"user '{shorten(table.text[USER][row])}' already has a score for item "
            f"'{shorten(table.text[ITEM][row])}', on {table.line(earlier)}. Keep one row for each pair.",
        )
    del table, rows, columns

    seen, validation, relevant = known.history[users], None, None
    candidates = "the table's candidates" + ", without those seen before" * bool(
        seen.nnz and not inputs.keep_seen
    )
    if not inputs.keep_seen and (count := _hide(scores, seen)):
        notes.add(f"Candidates left out for being in their user's history: {count:,}.")
    if inputs.validation:
        labels = reader.relevant(inputs.validation, users)
        unhidden = SparseScores(csr_array((scores.data.copy(), scores.indices, scores.indptr), scores.shape))
        validation = Split(
            users, labels, unhidden, arrival=arrival, protocol=f"validation data; {candidates}"
        )
        labels = labels[:, : scores.shape[1]]
        if not np.isfinite(scores.data[_places(scores, labels)]).any():
            notes.add(
                f"No item of {inputs.validation.path} is among its user's candidates, so nothing can be "
                "learnt from it. Do not filter those items out of the scores."
            )
        if not inputs.keep_seen:
            _hide(scores, labels)
            seen = seen + labels
    if not np.isfinite(scores.data).any():
        raise InputError(
            f"No candidate in {inputs.main.path} may be shown: each is in its user's history or has the "
            "score -inf. Pass --keep-seen to allow items from the history."
        )
    if inputs.held_out:
        relevant = reader.relevant(inputs.held_out, users)
        if not inputs.keep_seen and (count := relevant[:, : scores.shape[1]].multiply(seen).count_nonzero()):
            notes.add(f"{inputs.held_out.path}: pairs that were seen before, counted as misses: {count:,}.")
    return (
        known,
        Split(users, relevant, SparseScores(scores), arrival=arrival, protocol=candidates),
        validation,
    )


def _values(table: LoadedTable, notes: Notes) -> np.ndarray:
    if SCORE not in table.numbers:
        notes.add(f"{table.path} gives the order alone, so an item's score is its rank, negated.")
        values = -table.complete_numbers(RANK if RANK in table.numbers else PLACE)
    elif (masks := find_masks(values := table.complete_numbers(SCORE))).any():
        notes.add(
            f"Scores of {values[masks].max():g} or less are taken for masks, and never shown: "
            f"{np.count_nonzero(masks):,}."
        )
        values[masks] = -np.inf
    if values.max() == np.inf:
        raise table.error(int(values.argmax()), "the score is infinite. Give a finite one.")
    return values


def _hide(scores: csr_array, pairs: csr_array) -> int:
    places = _places(scores, pairs)
    scores.data[places] = -np.inf
    return len(places)


def _places(scores: csr_array, pairs: csr_array) -> np.ndarray:
    """Where the scores of those of the pairs that have one are stored."""
    if not pairs.nnz:
        return np.empty(0, int)
    places = np.arange(1, scores.nnz + 1, dtype=scores.indptr.dtype)
    return (
        csr_array((places, scores.indices, scores.indptr), scores.shape).multiply(pairs.astype(bool)).data - 1
    )
