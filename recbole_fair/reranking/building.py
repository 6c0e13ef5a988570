"""The one place where scores become a reranker's problem: for a model, a table or an array."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from recbole_fair.core.exposure import NO_ITEM
from recbole_fair.core.policy import Audience, Policy
from recbole_fair.core.scores import HIGHEST_MASK, Batch, ChangedScores, Scores, find_masks
from recbole_fair.registry import Options
from recbole_fair.reranking.candidates import DEFAULT_TOP_N, select_candidates, top_k
from recbole_fair.reranking.problem import Candidates, Labelled, Problem, Reranker, Wanted
from recbole_fair.sparse import holds

FIRST_ROWS, ROW_STEP = 16, 256  # the rows that are read whole for a sign of negative scores


@dataclass(eq=False)
class ScoredSplit:
    """Scores and whom they are for. It keeps the candidates that rerankers have asked for.

    Attributes:
        scores: rows × items, in batches. A row is one list.
        audience: whom the rows are for.
        users: each row's user; by default the row itself.
        relevant: rows × items, what is held out.
        widest: the most candidates that a row keeps. They are held as a rectangle, and a few very long rows
            must not set its width.
        top_n: the number of overall best candidates, in place of what a reranker asks for.
        n_masked: how many scores lay so far below the rest that they were taken as masks.
        n_cut: how many rows lost candidates to `widest`.
        signed: whether some score is negative, as far as the candidates and a sample of whole rows show.
    """

    scores: Scores
    audience: Audience
    users: np.ndarray | None = None
    relevant: csr_array | None = None
    widest: int | None = None
    top_n: int | None = None
    n_masked: int = field(default=0, init=False)
    n_cut: int = field(default=0, init=False)
    signed: bool = field(default=False, init=False)
    _kept: dict[tuple[Wanted, int], Candidates] = field(default_factory=dict, init=False)
    _complete: set[tuple[Wanted, int]] = field(default_factory=set, init=False)
    _labelled: dict[tuple[Wanted, int], Labelled] = field(default_factory=dict, init=False)

    def scan(
        self, wanted: Iterable[Wanted], k: int, also: Callable[[Batch], Any] = lambda batch: None
    ) -> list[Any]:
        """Score once, and keep each kind of candidates apart, so that no method changes another's.

        Returns `also` of each batch. Under `torchrun`, every process must call it.
        """
        kinds = [kind for kind in dict.fromkeys(wanted) if (kind, k) not in self._kept]
        return self._keep(kinds, k, self.scores.map(lambda batch: self._pick(batch, kinds, k, also)))

    def candidates(self, wanted: Wanted, k: int) -> Candidates:
        """The `wanted` candidates for lists of `k`. It scores the split, unless they are kept."""
        if (wanted, k) not in self._kept:
            self._keep([wanted], k, [self._pick(batch, [wanted], k, lambda _: None) for batch in self.scores])
        return self._kept[wanted, k]

    def is_complete(self, wanted: Wanted, k: int) -> bool:
        """Whether `candidates` has kept every item that has a score, as it may from a table."""
        return (wanted, k) in self._complete

    def labelled(self, wanted: Wanted, k: int) -> Labelled:
        """`candidates`, with which of them are held out."""
        assert self.relevant is not None
        if (wanted, k) not in self._labelled:
            candidates = self.candidates(wanted, k)
            rows, columns = np.nonzero(candidates.items != NO_ITEM)
            hits = np.zeros(candidates.items.shape, dtype=bool)
            hits[rows, columns] = holds(self.relevant, rows, candidates.items[rows, columns])
            n_relevant = np.diff(self.relevant.indptr)
            self._labelled[wanted, k] = Labelled(candidates, self.audience, hits, n_relevant)
        return self._labelled[wanted, k]

    def _pick(self, batch: Batch, kinds: list[Wanted], k: int, also: Callable[[Batch], Any]) -> "_Picked":
        """Each kind of candidates from one batch."""
        found, n_masked = [self._select(batch, kind, k) for kind in kinds], 0
        # Looking for masks costs a pass, so do it only if the first row or a candidate has a very low score.
        signs = [replace(batch, scores=batch.scores[:1]).on_host(), *(kept.scores for kept in found)]
        if any(((scores <= HIGHEST_MASK) & (scores > -np.inf)).any() for scores in signs):
            n_masked = int(np.count_nonzero(find_masks(batch.on_host())))
        if n_masked:
            batch = replace(batch, scores=without_masks(batch))
            found = [self._select(batch, kind, k) for kind in kinds]
        n_cut = 0
        if self.widest is not None:
            widths = [max(self.widest, DEFAULT_TOP_N, kind.top_n, k) for kind in kinds]
            cuts = [int((c.items[:, w : w + 1] != NO_ITEM).sum()) for c, w in zip(found, widths, strict=True)]
            found = [
                Candidates(c.items[:, :w], c.scores[:, :w], c.ranks[:, :w])
                for c, w in zip(found, widths, strict=True)
            ]
            n_cut = max(cuts, default=0)
        complete = [_is_complete(batch, kept) for kept in found]
        return _Picked(batch.rows, found, complete, n_masked, n_cut, _is_signed(batch, found), also(batch))

    def _select(self, batch: Batch, wanted: Wanted, k: int) -> Candidates:
        """The candidates in `batch` that a reranker has `wanted`, for lists of `k` items."""
        top_n = wanted.top_n if self.top_n is None else max(self.top_n, k)
        if wanted.groups is None:
            return top_k(batch.scores, max(k, top_n), items=batch.items)
        return select_candidates(batch.scores, wanted.groups, k, top_n=top_n, items=batch.items)

    def _keep(self, kinds: list[Wanted], k: int, picked: list["_Picked"]) -> list[Any]:
        """Join the batches' candidates in the order of the rows. Returns each batch's `also`."""
        rows = np.concatenate([part.rows for part in picked])
        in_order = bool(np.all(rows[1:] > rows[:-1]))
        for position, kind in enumerate(kinds):
            whole = Candidates.concatenate([part.found[position] for part in picked])
            self._kept[kind, k] = whole if in_order else whole.take(np.argsort(rows))
            if all(part.complete[position] for part in picked):
                self._complete.add((kind, k))
        self.n_cut = max(self.n_cut, sum(part.n_cut for part in picked))
        self.signed = self.signed or any(part.signed for part in picked)
        if n_masked := sum(part.n_masked for part in picked):
            self.n_masked += n_masked
            self.scores = ChangedScores(self.scores, without_masks)
        return [part.also for part in picked]


@dataclass(frozen=True, eq=False)
class _Picked:
    """What one batch gave. `found` and `complete` have an entry for each kind of candidates."""

    rows: np.ndarray
    found: list[Candidates]
    complete: list[bool]
    n_masked: int
    n_cut: int
    signed: bool
    also: Any


def _is_complete(batch: Batch, kept: Candidates) -> bool:
    """Whether every score of the batch was `kept`."""
    if batch.scores.shape[1] > kept.items.shape[1]:
        return False
    return np.count_nonzero(kept.items != NO_ITEM) == np.count_nonzero(batch.on_host() > -np.inf)


def _is_signed(batch: Batch, found: list[Candidates]) -> bool:
    """Whether a score is negative among the candidates that were `found`, or in a sample of whole rows."""
    sampled = np.flatnonzero((batch.rows < FIRST_ROWS) | (batch.rows % ROW_STEP == 0))
    whole = replace(batch, scores=batch.scores[sampled]).on_host() if len(sampled) else np.empty(0)
    return any(((scores < 0) & (scores > -np.inf)).any() for scores in [whole, *(c.scores for c in found)])


def without_masks(batch: Batch) -> np.ndarray:
    """The batch's scores with -inf for masks. A reranker that reads past its candidates needs this too."""
    scores = batch.on_host()
    return np.where(find_masks(scores), -np.inf, scores)


def build_problem(
    reranker: Reranker, options: Options, policy: Policy, split: ScoredSplit, validation: ScoredSplit | None
) -> Problem:
    """The problem of reranking `split` under `policy`, for `reranker` with its `options`.

    It gets what it declares and no more: the `validation` split if it asks for that, and the split's own
    labels only if it `reads_test_labels`.
    """
    wanted = reranker.wants(options, policy)
    problem = Problem(split.candidates(wanted, policy.k), policy, split.audience, split.scores)
    problem = replace(problem, signed=split.signed, is_complete=split.is_complete(wanted, policy.k))
    if reranker.validation != "unused" and validation is not None:
        labelled = validation.labelled(wanted, policy.k)
        counts = labelled.n_relevant
        if split.users is not None and validation.users is not None:
            counts = np.zeros(max(split.users.max(), validation.users.max()) + 1, dtype=np.int64)
            counts[validation.users] = labelled.n_relevant
            counts = counts[split.users]
        problem = replace(problem, validation=labelled, n_validation=counts)
    if reranker.reads_test_labels and split.relevant is not None:
        problem = replace(problem, oracle=split.labelled(wanted, policy.k))
    return problem
