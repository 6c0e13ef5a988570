"""The chance that a user wants each candidate item, learnt from the training histories alone."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from recbole_fair.core.users_and_items import Events
from recbole_fair.sharing.evidence import gather_evidence
from recbole_fair.sharing.history import as_binary, lengths
from recbole_fair.sharing.judge import Judge, Questions, answers_among, fit_judge
from recbole_fair.sharing.products import from_table

MOST_ASKED = 30_000  # users
HIDDEN_SHARE = 0.1
BLOCK = 4096  # users


def item_chances(
    history: csr_array,
    disliked: csr_array,
    events: Events | None,
    users: np.ndarray,
    n_lenders: int,
    n_candidates: int,
) -> Iterator[tuple[np.ndarray, csr_array]]:
    """Blocks of `users`, each with a row of chances over items that they lack. A row sums to 1 or 0."""
    from scipy.special import softmax  # slow to import, and most commands do not need it

    judge = _learn(history, disliked, events, n_lenders, n_candidates)
    evidence = gather_evidence(history, as_binary(history + disliked), events, n_lenders)
    for start in range(0, len(users), BLOCK):
        block = users[start : start + BLOCK]
        items = evidence.most_voted(block, n_candidates)
        logits = judge.logits(evidence, block, items, np.zeros(items.shape))
        chances = softmax(np.where(items >= 0, logits, -1e30), axis=1) * (items >= 0)
        yield block, from_table(items, chances, history.shape[1])


def _learn(
    history: csr_array, disliked: csr_array, events: Events | None, n_lenders: int, n_candidates: int
) -> Judge:
    """Hide a few items of some users, gather evidence from what is left, and learn to find them."""
    rng, sizes = np.random.default_rng(0), lengths(history)
    eligible = np.flatnonzero(sizes > 1)
    # Only half of them, or the evidence would be much thinner than it is in use.
    asked = np.sort(rng.choice(eligible, min(len(eligible) // 2, MOST_ASKED), replace=False))
    draws = asked.repeat(np.maximum(sizes[asked] * HIDDEN_SHARE, 1).astype(int))
    rest = history.copy()
    rest.data[history.indptr[draws] + rng.integers(sizes[draws])] = 0
    rest.eliminate_zeros()

    evidence = gather_evidence(rest, as_binary(rest + disliked), events, n_lenders)
    items = evidence.most_voted(asked, n_candidates)
    answers = answers_among(items, (history - rest)[asked])
    kept = answers.any(axis=1)
    return fit_judge(evidence, Questions(asked[kept], items[kept], answers[kept]))
