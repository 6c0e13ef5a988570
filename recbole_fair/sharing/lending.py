"""The chance that a user wants each candidate item, learnt from the training histories alone."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.sparse import csr_array

from recbole_fair.sharing.evidence import gather_evidence
from recbole_fair.sharing.history import lengths
from recbole_fair.sharing.judge import fit_judge, softmax_by_user, vote_logits

QUESTIONS = 50_000  # hidden items that the judge learns from, at most
MAX_ROUNDS = 8


def item_chances(
    history: csr_array, disliked: csr_array, users: np.ndarray, n_lenders: int, n_candidates: int
) -> Iterator[tuple[np.ndarray, csr_array]]:
    """Blocks of `users`, each with a row of chances over items that they lack. A row sums to 1 or 0."""
    rng = np.random.default_rng(0)
    logits = _learn_logits(history, disliked, n_lenders, n_candidates, rng)
    for evidence in gather_evidence(history, disliked, users, n_lenders, n_candidates, rng):
        votes = evidence.votes
        chances = softmax_by_user(logits(evidence.features), lengths(votes))
        yield evidence.users, csr_array((chances, votes.indices, votes.indptr), shape=votes.shape)


def _learn_logits(
    history: csr_array, disliked: csr_array, n_lenders: int, n_candidates: int, rng: np.random.Generator
) -> Callable[[np.ndarray], np.ndarray]:
    """Hide one item of some users, gather evidence from what is left, and learn to find the hidden item."""
    eligible = np.flatnonzero(lengths(history) > 1)
    # Half at a time, or the evidence would be much thinner than it is in use.
    n_asked = min(len(eligible) // 2, QUESTIONS)
    features, right, sizes = [], [], []
    for _ in range(min(QUESTIONS // n_asked, MAX_ROUNDS) if n_asked else 0):
        asked = np.sort(rng.choice(eligible, n_asked, replace=False))
        entries = history.indptr[asked] + rng.integers(lengths(history)[asked])
        hidden = np.full(history.shape[0], -1)
        hidden[asked] = history.indices[entries]
        rest = history.copy()
        rest.data[entries] = 0
        rest.eliminate_zeros()
        for evidence in gather_evidence(rest, disliked, asked, n_lenders, n_candidates, rng):
            runs = lengths(evidence.votes)
            owners = np.repeat(evidence.users, runs)
            is_hidden = evidence.votes.indices == hidden[owners]
            answerable = np.isin(evidence.users, owners[is_hidden])
            kept = np.repeat(answerable, runs)
            features.append(evidence.features[kept])
            right.append(is_hidden[kept])
            sizes.append(runs[answerable])
    if not any(map(len, sizes)):
        return vote_logits
    return fit_judge(np.concatenate(features), np.concatenate(right), np.concatenate(sizes), rng).logits
