"""FairRec (Patro et al. 2020): users take turns at a fixed number of copies of every item.

Late turns reach far down a user's ranking. So each user has a few next choices in hand, and their scores are
read again only when those are gone: at most once in a round.
"""

import math
from itertools import chain, repeat

import numpy as np
from pydantic import Field

from recbole_fair.compiled import kernel
from recbole_fair.core.exposure import NO_ITEM
from recbole_fair.core.rules import ROUNDING
from recbole_fair.core.scores import HIGHEST_MASK, ChangedScores, Scores
from recbole_fair.parallel import frozen
from recbole_fair.registry import Knob, Options
from recbole_fair.reranking.building import without_masks
from recbole_fair.reranking.problem import Candidates, Problem, Selection, Wanted, register_reranker

IN_HAND = 24  # how many next choices each user holds


class FairRecOptions(Options):
    """`fair.fairrec`."""

    alpha: float = Field(
        0.5, ge=0, le=1, description="The part of all places that is divided evenly between the items."
    )


@register_reranker(
    "fairrec",
    options=FairRecOptions,
    knob=Knob("alpha", (0, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1)),
    wants=lambda options, policy: Wanted(IN_HAND),
    follows_target=False,
    personalised=False,
    takes_overlapping_groups=True,
)
def fairrec(problem: Problem, options: FairRecOptions) -> Selection:
    """Users take turns until the copies run out, and then fill their lists with their best items."""
    k, best, is_item = problem.k, problem.candidates, problem.membership.labels >= 0
    n_served, n_items = int(np.sum(best.items[:, 0] != NO_ITEM)), int(is_item.sum())
    n_copies = int(options.alpha * n_served * k / n_items + ROUNDING)
    n_rounds = min(math.ceil(n_copies * n_items / max(n_served, 1)), k)
    copies = np.where(is_item, n_copies, 0)
    items, scores = _take_turns(best, problem.scores, copies.copy(), n_rounds)
    if np.any((scores <= HIGHEST_MASK) & (items != NO_ITEM)):
        # A late turn reached a masked score, which lay below all of the candidates.
        unmasked = ChangedScores(problem.scores, without_masks)
        items, scores = _take_turns(best, unmasked, copies, n_rounds)

    # The rest of each list is its user's best, whatever copies are left.
    top = best.items[:, :k]
    offsets = np.arange(len(items))[:, None] * (len(is_item) + 1)  # sets each user's items apart
    new = ~np.isin(top + offsets, items + offsets) & (top != NO_ITEM)
    new &= new.cumsum(axis=1) <= k - np.count_nonzero(items != NO_ITEM, axis=1)[:, None]
    items = np.hstack([items, np.where(new, top, NO_ITEM)])
    scores = np.hstack([scores, np.where(new, best.scores[:, :k], -np.inf)])
    order = np.lexsort((items, -scores))[:, :k]
    items, scores = np.take_along_axis(items, order, 1), np.take_along_axis(scores, order, 1)

    shown = np.bincount(items[items != NO_ITEM], minlength=len(is_item))[is_item]
    details = {"copies": n_copies, "items_with_all_copies": float(np.mean(shown >= n_copies))}
    unknown_ranks = np.zeros_like(items)
    return Selection(
        np.where(items != NO_ITEM, np.arange(k), NO_ITEM), details, Candidates(items, scores, unknown_ranks)
    )


def _take_turns(
    best: Candidates, source: Scores, copies: np.ndarray, n_rounds: int
) -> tuple[np.ndarray, np.ndarray]:
    """The items that the users take, and their scores, as users × rounds. It uses up `copies`."""
    n_users, dtype = len(best.items), best.scores.dtype
    items, scores = (
        np.full((n_users, n_rounds), NO_ITEM, np.int32),
        np.full((n_users, n_rounds), -np.inf, dtype),
    )
    hand = best.items[:, :IN_HAND].astype(np.int32, order="C"), best.scores[:, :IN_HAND].copy()
    used, n_stocked = np.zeros(n_users, np.int64), np.array([np.count_nonzero(copies)])
    reader, turn = _ScoreCursor(source, n_users, dtype), 0
    while True:
        turn = _pick(turn, items, scores, copies, n_stocked, *hand, used, reader.places, *reader.batch)
        if turn == items.size:
            return items, scores
        reader.seek(turn % n_users)


class _ScoreCursor:
    """Holds one batch of scores, and reads on, starting over at the end, to reach a given user's.

    Batches from a table of candidates are small and come in no order, so those are kept once read.
    """

    def __init__(self, scores: Scores, n_users: int, dtype: np.dtype) -> None:
        self.batches, self.dtype = chain.from_iterable(repeat(scores)), dtype
        self.kept: dict[int, tuple[np.ndarray, ...]] = {}
        self.rows, self.places = np.empty(0, int), np.full(n_users, -1)  # each user's row in `batch`, or -1
        self.batch = frozen(np.empty((0, 0), dtype)), frozen(np.empty((0, 0), np.int32))

    def seek(self, user: int) -> None:
        """Make `batch` the one that holds this user's scores."""
        while self.places[user] < 0:
            self.places[self.rows] = -1
            self.rows, scores, items = self.kept.get(user) or self._next_batch()
            self.places[self.rows], self.batch = np.arange(len(self.rows)), (scores, items)

    def _next_batch(self) -> tuple[np.ndarray, ...]:
        batch = next(self.batches)
        rows, scores = np.asarray(batch.rows), batch.on_host()
        if batch.items is None:
            return rows, frozen(scores, self.dtype), frozen(np.arange(scores.shape[1])[None], np.int32)
        read = rows, frozen(np.array(scores), self.dtype), frozen(np.array(batch.items), np.int32)
        self.kept |= dict.fromkeys(rows.tolist(), read)
        return read


@kernel
def _pick(
    turn: int,
    items: np.ndarray,
    scores: np.ndarray,
    copies: np.ndarray,
    n_stocked: np.ndarray,
    hand: np.ndarray,
    hand_scores: np.ndarray,
    used: np.ndarray,
    places: np.ndarray,
    batch: np.ndarray,
    batch_items: np.ndarray,
) -> int:
    """Play from `turn` on. Returns the first turn whose user needs scores from another batch, or the end.

    `copies` has each item's copies left, and `n_stocked[0]` the number of items that have any. `hand` has
    each user's next choices, of which `used` are spent. A hand that ends in -1 holds all that its user can
    still take. `places` has each user's row in `batch`, or -1.
    """
    n_users, n_rounds, width = items.shape[0], items.shape[1], hand.shape[1]
    while turn < n_users * n_rounds:
        user, round_ = turn % n_users, turn // n_users
        while used[user] < width and hand[user, used[user]] >= 0 and copies[hand[user, used[user]]] == 0:
            used[user] += 1
        if used[user] == width:  # the hand is spent: fill it with the user's best items in stock
            if places[user] < 0:
                return turn
            row, ids = batch[places[user]], batch_items[places[user] if len(batch_items) > 1 else 0]
            for place in range(width):
                hand[user, place], hand_scores[user, place] = -1, -np.inf
            used[user], floor = 0, hand_scores[user, 0]
            for column in range(len(row)):
                score, item = row[column], ids[column]
                if not ((score >= floor) & (item >= 0) & (copies[item] > 0)) or score == -np.inf:
                    continue
                held = False
                for earlier in range(round_):
                    held |= items[user, earlier] == item
                place = width
                while not held and place > 0:
                    above = hand_scores[user, place - 1]
                    if above > score or (above == score and hand[user, place - 1] < item):
                        break
                    if place < width:
                        hand[user, place], hand_scores[user, place] = hand[user, place - 1], above
                    place -= 1
                if place < width:
                    hand[user, place], hand_scores[user, place] = item, score
                    floor = hand_scores[user, width - 1]
        item = hand[user, used[user]]
        if item >= 0:
            items[user, round_], scores[user, round_] = item, hand_scores[user, used[user]]
            used[user] += 1
            copies[item] -= 1
            if copies[item] == 0:
                n_stocked[0] -= 1
        else:
            # The turns end once a user holds every item in stock. One who may not be shown them only passes.
            n_held = 0
            for earlier in range(round_):
                if items[user, earlier] >= 0 and copies[items[user, earlier]] > 0:
                    n_held += 1
            if n_held == n_stocked[0]:
                break
        turn += 1
    return n_users * n_rounds
