"""A log with clicks beside a table of scores: reading one, and recognising one that is given as held out."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from recbole_fair.core.notes import Notes
from recbole_fair.core.users_and_items import UsersAndItems
from recbole_fair.errors import InputError, option
from recbole_fair.files.reading.columns import CLICK, ITEM, LABEL, USER, USUAL, is_named
from recbole_fair.files.reading.source import Source
from recbole_fair.files.reading.table import LoadedTable, check_ids_match
from recbole_fair.files.systems.held_out import labels_of
from recbole_fair.files.systems.inputs import Inputs
from recbole_fair.files.systems.layout import numbered
from recbole_fair.files.systems.log import read_log
from recbole_fair.files.systems.log_layout import LogLayout
from recbole_fair.measures.clicks.log import ClickLog, scores_of
from recbole_fair.measures.resampling import folds_of
from recbole_fair.pipeline.prepared import id_hashes

_MOST_CELLS_COMPARED = 5_000_000
_LONGEST_LIST = 100  # of a log that can be recognised
# How many rows must bear it out, for a table to be refused as a log and for a mere remark.
_SURE, _SUSPECT = 100, 20


def read_click_log(
    source: Source,
    inputs: Inputs,
    known: UsersAndItems,
    users: np.ndarray,
    scores: csr_array,
    padding: pa.Array,
    notes: Notes,
) -> ClickLog:
    """Read the log from which clicks are estimated.

    Args:
        source: The log.
        inputs: All tables of the run, and what they mean.
        known: The users and items of the scores.
        users: The user of each row of `scores`.
        scores: (rows, items) the candidates, of which none is hidden yet.
        padding: The item ids that stand for no item.
        notes: Takes what the user should be told.
    """
    if not is_named(source, CLICK):  # a log that has served as held-out data has its clicks under `label`
        source = replace(source, spellings={**source.spellings, CLICK: (*USUAL[CLICK], LABEL)})
    layout = LogLayout.of(source, inputs, notes, propensities=True)
    if CLICK not in layout.table.columns:
        raise InputError(
            f"{source.path} has no column '{CLICK}'. Name the one that is 1 for a click and 0 for none with "
            f"{option('columns', {CLICK: 'NAME'})}."
        )
    log = read_log(layout, replace(inputs, exposure_per="list"), padding, [], notes)  # no exposure is counted
    assert log.slots.clicks is not None
    if log.slots.clicks.all():
        raise InputError(
            f"Every row of {source.path} was clicked. Give all that was shown, with 0 where it got no click."
        )
    logged_items = log.table.text[ITEM]
    hint = check_ids_match("item", logged_items.values, source.path, known.item_ids, inputs.items.path)
    slots = replace(log.slots, items=logged_items.positions_in(known.item_ids)[log.slots.items])
    if slots.propensities is not None:  # lists may be short, or be logged with only one of their ranks
        has_rank = np.bincount(slots.ranks) / len(slots)
        slots = replace(slots, propensities=slots.propensities * has_rank[slots.ranks])
    if count := np.count_nonzero(slots.items < 0):
        notes.add(f"{source.path}: rows with an unknown item, which are left out: {count:,}.{hint}")
    if slots.scores is not None and inputs.best_score == "lowest":
        slots = replace(slots, scores=-slots.scores)

    rows = log.users.positions_in(known.user_ids.take(users))
    numbers = np.where(rows >= 0, rows, len(users) + np.arange(len(rows)))
    folds = folds_of(id_hashes(log.users.values))
    return ClickLog(slots.where(slots.items >= 0), numbers[log.users.codes], folds[log.users.codes], scores)


def check_not_a_click_log(
    table: LoadedTable, known: UsersAndItems, users: np.ndarray, scores: csr_array, notes: Notes
) -> None:
    """Refuse the held-out `table` if it holds only what these `scores` showed. If that is in doubt, say so.

    `users` has the user of each row of `scores`. `known` numbers them and the items.
    """
    rows = numbered(table.ids(USER), known.user_ids.take(users))
    items, is_hit = numbered(table.ids(ITEM), known.item_ids), labels_of(table) > 0
    lengths, given = np.diff(scores.indptr), np.bincount(rows[rows >= 0], minlength=len(users))
    pairs = np.flatnonzero((rows >= 0) & (items >= 0))
    pairs = pairs[:: int(lengths[rows[pairs]].sum()) // _MOST_CELLS_COMPARED + 1]
    own = scores_of(scores, rows[pairs], items[pairs])
    pairs, own = pairs[np.isfinite(own)], own[np.isfinite(own)]
    if len(pairs) < _SUSPECT:
        return
    candidates = scores[rows[pairs]]
    of_pair = np.repeat(np.arange(len(pairs)), np.diff(candidates.indptr))
    above, level, shown = (
        np.bincount(of_pair, mask, len(pairs))
        for mask in (
            candidates.data > own[of_pair],
            candidates.data == own[of_pair],
            candidates.data > -np.inf,
        )
    )
    places = (above + (level - 1) // 2).astype(int)  # from 0; equal scores share their middle place

    # What was not clicked has no reason to have a high score, unless that score got it shown.
    missed, n_given = ~is_hit[pairs], given[rows[pairs]]
    at_top = np.count_nonzero((places < n_given)[missed])
    crowded = at_top > max(missed.sum() / 2, 2 * (n_given / shown)[missed].sum())
    evidence = max(_rows_before_an_edge(places, float(np.median(shown))), at_top if crowded else 0)
    remedy = (
        f"Give all that was shown, with its rank and its clicks, as {option('log')}, which estimates the "
        "change in clicks."
    )
    why = "Only shown items can be clicked, so any other lists would seem to lose accuracy."
    if evidence >= _SURE:
        raise InputError(
            f"{table.path} is a log of clicks: it holds little but the items that these scores put first. "
            f"{why} {remedy} If it is no such log, give {option('trust_held_out', True)}."
        )
    if evidence >= _SUSPECT:
        notes.add(f"{table.path} may be a log of clicks on these scores' own lists. {why} {remedy}")


def _rows_before_an_edge(places: np.ndarray, n_candidates: float) -> int:
    """If the `places` stop at once where a list would end, how many lie in that list's lower half; else 0."""
    below = np.append(0, np.bincount(places, minlength=2 * _LONGEST_LIST).cumsum())
    ends = np.arange(3, int(min(_LONGEST_LIST, n_candidates / 1.5)) + 1)
    before, after = below[ends] - below[ends - ends // 2], below[ends + ends // 2] - below[ends]
    is_edge = (after <= before / 20) & (below[ends] >= 0.97 * len(places)) & (below[ends] > below[ends - 1])
    return int(before[is_edge].max(initial=0))
