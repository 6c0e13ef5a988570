"""A log's entries, each with the score by which its chance of a click is fitted."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from recbole_fair.core.slots import Slots
from recbole_fair.measures.clicks.chance import ScoredLists
from recbole_fair.measures.clicks.scales import UserScales, possible_links

_ENOUGH_FOUND = 0.5  # the share of a log's entries that the table must score, if the log has scores too
_SURELY = 4.0  # standard errors
_DISORDERED = 0.1  # the share of neighbours in a list whose lower one has the higher score


def scores_of(scores: csr_array, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
    """The stored score of each pair of `rows` and `items`. It is -inf where there is none."""
    found, inside = np.full(len(rows), -np.inf), np.flatnonzero(rows < scores.shape[0])
    if len(inside):
        from_one = csr_array((np.arange(1, scores.nnz + 1), scores.indices, scores.indptr), scores.shape)
        found[inside] = np.append(-np.inf, scores.data)[from_one[rows[inside], items[inside]]]
    return found


@dataclass(frozen=True, eq=False)
class ClickLog:
    """A log with clicks, beside the scores from which new lists are made.

    Attributes:
        slots: The logged lists with their clicks, and with scores if the log has its own. A propensity is
            the chance that a logged list holds the entry: its item, at its rank.
        users: (lists,) each one's user. Those who have a row in `scores` have its number.
        folds: (lists,) the fold of each one's user.
        scores: (users, items) all candidates, also those that may not be shown again.
    """

    slots: Slots
    users: np.ndarray
    folds: np.ndarray
    scores: csr_array


@dataclass(frozen=True, eq=False)
class ScoredLog:
    """The entries of a `ClickLog` that have a score.

    Attributes:
        lists: Those entries.
        scales: Where the scores of each row of the table lie, measured as for the `lists`.
        notes: What the user should be told.
        reason: Why no chance can be fitted on them, if that is so.
    """

    lists: ScoredLists
    scales: UserScales
    notes: list[str]
    reason: str = ""

    @classmethod
    def of(cls, log: ClickLog, own: Slots) -> Self:
        """Take the table's scores, or the log's own if the table lacks most or tells less about the clicks.

        `own` are the best-scored lists of the table's rows, with their scores.
        """
        slots = log.slots
        from_table = scores_of(log.scores, log.users[slots.rows], slots.items)
        found = np.isfinite(from_table)
        if slots.scores is not None and (found.mean() < _ENOUGH_FOUND or _own_tell_more(slots, from_table)):
            slots = slots.where(np.isfinite(slots.scores))
            assert slots.scores is not None
            # The log holds no other candidates, so on both sides a user is measured by one list's scores.
            links = possible_links(log.scores.data, slots.scores)
            logged = UserScales.of(slots.where(slots.ranks <= own.ranks.max()), links)
            note = (
                "The chance of a click is fitted on the log's own scores, taken to be on the table's scale."
            )
            return cls(ScoredLists(slots, logged, log.users), UserScales.of(own, links), [note])

        scales = UserScales.of(log.scores, possible_links(log.scores.data))
        scored = replace(slots, scores=from_table).where(found)
        lists = ScoredLists(scored, scales.take(np.minimum(log.users, len(own) - 1)), log.users)
        notes = []
        if not found.all():
            notes.append(f"Logged rows that have no score, and are left out: {np.count_nonzero(~found):,}.")
        if slots.propensities is None and _share_out_of_order(scored) > _DISORDERED:
            notes.append(
                "The logged lists are not in the order of these scores. If a system that knows more about "
                "clicks ordered them, the estimates give too much credit to the rank and too little to the "
                "score. Add the log's own scores, or its propensities."
            )
        return cls(lists, scales, notes, _why_not(log, found))


def _within_rank(values: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """`values` less the mean at their rank."""
    return values - (np.bincount(ranks, values) / np.maximum(np.bincount(ranks), 1))[ranks]


def _own_tell_more(slots: Slots, from_table: np.ndarray) -> bool:
    """Whether, rank by rank, the log's own scores clearly go with its clicks more than the table's do."""
    assert slots.scores is not None and slots.clicks is not None
    both = np.isfinite(slots.scores) & np.isfinite(from_table)
    clicks, own, table = (
        _within_rank(v[both], slots.ranks[both]) for v in (slots.clicks, slots.scores, from_table)
    )
    apart = own / (own.std() or 1) - table / (table.std() or 1)
    return bool(apart.std() > 0.05 and clicks @ apart > 2 * np.linalg.norm(clicks * apart))


def _share_out_of_order(slots: Slots) -> float:
    """The share of neighbouring entries in which the lower rank has the higher score."""
    assert slots.scores is not None
    steps = np.diff(slots.scores)[np.diff(slots.rows) == 0]
    return float(np.mean(steps > 0)) if len(steps) else 0.0


def _why_not(log: ClickLog, found: np.ndarray) -> str:
    """Why the entries whose score was `found` cannot stand for the log; empty if they can."""
    slots, remedy = log.slots, "Give the scores of all that was shown, or add a column `score` to the log."
    assert slots.clicks is not None
    if not found.any():
        return f"No row of the log has a score. {remedy}"
    of_scored_users = log.users[slots.rows] < log.scores.shape[0]
    clicks, ranks = slots.clicks[of_scored_users], slots.ranks[of_scored_users]
    lacking = ~found[of_scored_users]
    expected = (clicks - _within_rank(clicks, ranks))[lacking].sum()
    if clicks[lacking].sum() > max(1.5 * expected + _SURELY * expected**0.5, 0.01 * clicks.sum()):
        return (
            f"The scores leave out items that were clicked, so the rest would seem to get too few. {remedy}"
        )
    return ""
