"""A fitted `lift`, on item numbers. A run and a server both rescore through it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from recbole_fair.core.exposure import NO_ITEM
from recbole_fair.core.histories import Histories
from recbole_fair.core.scores import Batch
from recbole_fair.errors import InputError
from recbole_fair.reranking.candidates import top_k
from recbole_fair.rescoring.blend import Blend, BlendTerms, set_by_hand
from recbole_fair.rescoring.rescorer import ValidationLists
from recbole_fair.sharing.chances import ItemChances
from recbole_fair.sparse import holds, pairs_matrix

MOST_LISTS = 10_000  # five weights need no more
# A validation list is cut down to these candidates. The arbitrary ones stand for all that nothing proposes.
BEST_SCORED, MOST_VOTED, ARBITRARY = 40, 50, 10


@dataclass(frozen=True, eq=False)
class LiftModel:
    """All that turns a history and a model's scores into lifted scores.

    Attributes:
        chances: What a history says of each item.
        blend: How that is weighed with a model's score.
        n_added: The most candidates that it adds to those given.
    """

    chances: ItemChances
    blend: Blend
    n_added: int = 0

    def rescore(
        self, histories: Histories, items: np.ndarray | None, scores: np.ndarray, n_given: int | None = None
    ) -> np.ndarray:
        """The lifted `scores`, which are lists × candidates.

        Args:
            histories: One for each list.
            items: Each score's item, or -1 for an unknown one. None if each column is its item.
            scores: The model's.
            n_given: The columns from this one on came from `add_candidates`. By default, none did.
        """
        return self.blend.of(self._terms(histories, items, scores, n_given))

    def add_candidates(
        self, histories: Histories, items: np.ndarray, scores: np.ndarray, hidden: csr_array | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """`items` and `scores` with `n_added` more columns: the most voted items that each list lacks.

        The model did not propose them, so each gets its list's lowest score. A list with no score that may
        be shown gets none, and no list gets an item of its history or of its row of `hidden`.
        """
        rows, columns = np.nonzero(items != NO_ITEM)
        given = pairs_matrix(rows, items[rows, columns], (len(items), self.chances.n_items))
        added = self.chances.most_voted(histories, self.n_added, given if hidden is None else given + hidden)
        usable = np.isfinite(scores) & ~set_by_hand(scores)
        lowest = scores.min(axis=1, where=usable, initial=np.inf, keepdims=True)
        added[~usable.any(axis=1)] = NO_ITEM
        return np.hstack([items, added]), np.hstack([scores, np.where(added == NO_ITEM, -np.inf, lowest)])

    def fitted_to(self, validation: ValidationLists, seed: int) -> tuple[Self, int]:
        """This model with the blend that suits `validation`, and the number of lists that had a say in it."""
        labelled = np.flatnonzero(np.diff(validation.relevant.indptr))
        chosen = np.zeros(len(validation.users), bool)
        chosen[np.random.default_rng(seed).permutation(labelled)[:MOST_LISTS]] = True

        def of_batch(batch: Batch) -> tuple[np.ndarray, ...]:
            wanted = np.flatnonzero(chosen[batch.rows])
            rows, items = batch.rows[wanted], None if batch.items is None else batch.items[wanted]
            return rows, *self._shortlists(validation, rows, items, batch.on_host()[wanted])

        rows, items, scores = map(np.concatenate, zip(*validation.scores.map(of_batch), strict=True))
        hits = holds(validation.relevant, rows.repeat(items.shape[1]), items.clip(0).ravel())
        hits = hits.reshape(items.shape) & np.isfinite(scores)
        kept = np.flatnonzero(hits.any(axis=1))
        if not len(kept):
            raise InputError(
                "lift has nothing to learn from: no validation item is among its user's leading candidates. "
                "Give more validation data, with its items in the scores and not in the history."
            )
        kept = kept[np.argsort(rows[kept])]
        # One of a user's n validation items earns 1/√n, so that no user dominates.
        gains = hits[kept] / np.sqrt(np.diff(validation.relevant.indptr)[rows[kept], None])
        histories, n_given = validation.histories.take(rows[kept]), BEST_SCORED + MOST_VOTED + ARBITRARY
        terms = self._terms(histories, items[kept], scores[kept], n_given)
        return replace(self, blend=Blend.fit(terms, gains)), len(kept)

    def _shortlists(
        self, validation: ValidationLists, rows: np.ndarray, items: np.ndarray | None, scores: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """A fixed number of items and scores for each of the validation `rows`. No label has a say."""
        n_given, histories = BEST_SCORED + MOST_VOTED + ARBITRARY, validation.histories.take(rows)
        kept_items = np.full((len(rows), n_given + self.n_added), NO_ITEM, np.int32)
        kept_scores = np.full(kept_items.shape, -np.inf)
        if not len(rows):
            return kept_items, kept_scores
        if items is None:
            best = top_k(scores, min(BEST_SCORED, scores.shape[1])).items
            arbitrary = (rows[:, None] * ARBITRARY + np.arange(ARBITRARY)) % scores.shape[1]
            found = np.sort(np.hstack([best, self.chances.most_voted(histories, MOST_VOTED), arbitrary]))
            found[:, 1:][found[:, 1:] == found[:, :-1]] = NO_ITEM
            found_scores = np.take_along_axis(scores, found, axis=1)
        else:
            leading = top_k(scores, min(n_given, scores.shape[1]), items=items)
            found, found_scores = leading.items, leading.scores
            if self.n_added:
                hidden = None if validation.hidden is None else validation.hidden[rows]
                items, scores = self.add_candidates(histories, items, scores, hidden)
                kept_items[:, n_given:] = items[:, -self.n_added :]
                kept_scores[:, n_given:] = scores[:, -self.n_added :]
        kept_items[:, : found.shape[1]], kept_scores[:, : found.shape[1]] = found, found_scores
        kept_scores[(kept_items == NO_ITEM) | set_by_hand(kept_scores)] = -np.inf
        return kept_items, kept_scores

    def _terms(
        self, histories: Histories, items: np.ndarray | None, scores: np.ndarray, n_given: int | None
    ) -> BlendTerms:
        """What the blend weighs. The arguments are those of `rescore`."""
        log_chances, seen = self.chances.of(histories, items)
        added = np.zeros(scores.shape, bool)
        if n_given is not None:
            added[:, n_given:] = True
        popularity = self._popularity[None, :-1] if items is None else self._popularity[items]
        return BlendTerms(scores, log_chances, popularity, seen, added)

    @cached_property
    def _popularity(self) -> np.ndarray:
        """(items + 1,): each item's popularity for the blend. The last is that of an unknown item."""
        return self.chances.links.traits[:, 0].copy()
