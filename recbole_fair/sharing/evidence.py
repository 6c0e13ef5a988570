"""The items that a user might borrow, and what the other users' histories say about each."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array, hstack, vstack

from recbole_fair.sharing.history import inverse_norms, lengths, popularity
from recbole_fair.sharing.neighbours import NeighbourSearch
from recbole_fair.sharing.products import (
    from_table,
    scale_rows,
    strongest_entries,
    term_statistics,
    top_of_product,
    with_row_sums,
)

LONGEST_LOAN = 200  # a longer history lends a random sample of this size, which bounds the work
RELATED_ITEMS = 200
VISITS = 100  # users looked at, per item of the history
BLOCK = 2048  # users
LEADERS = 5


@dataclass(frozen=True, eq=False)
class Evidence:
    users: np.ndarray
    votes: csr_array  # a row for each of `users`: the candidates, most voted first
    features: np.ndarray  # a row for each entry of `votes`


def gather_evidence(
    history: csr_array,
    disliked: csr_array,
    users: np.ndarray,
    n_lenders: int,
    n_candidates: int,
    rng: np.random.Generator,
) -> Iterator[Evidence]:
    """Evidence for `users`, a block at a time and in no particular order.

    Three kinds of path lead to a candidate: through a similar user who has it, through an item of the
    history that occurs with it, and through a leading candidate that occurs with it.
    """
    counts = np.maximum(popularity(history), 1).astype(np.float32)
    loans = scale_rows(_capped(history, rng), inverse_norms(history))
    rarity = diags_array(counts**-0.25)
    itself = eye_array(len(counts), format="csr")
    rare_loans = loans @ rarity
    related = top_of_product(history.T.tocsr(), rare_loans, RELATED_ITEMS, itself)
    lent_items = vstack([rare_loans, related], format="csr")

    search = NeighbourSearch(history[users], history)
    for start in range(0, len(users), BLOCK):
        block = users[search.row_order[start : start + BLOCK]]
        found, cosines = search.best(n_lenders + 1, VISITS, start, start + BLOCK)
        found = search.column_order[found]
        lenders = from_table(found, cosines * (found != block[:, None]), history.shape[0])
        own = history[block]
        seeds = scale_rows(own @ rarity, inverse_norms(own))

        known = own + disliked[block]
        votes = top_of_product(hstack([lenders, seeds], format="csr"), lent_items, n_candidates, known)
        leaders = with_row_sums(strongest_entries(votes, LEADERS), 1.0) @ rarity @ rarity
        of_user = np.column_stack(
            [lengths(own), seeds.sum(axis=1), own @ counts, lenders.sum(axis=1), votes.sum(axis=1)]
        ).astype(np.float32)
        features = np.column_stack(
            [
                votes.data,
                counts[votes.indices],
                np.repeat(of_user, lengths(votes), axis=0),
                term_statistics(lenders, loans, votes),
                term_statistics(seeds, related, votes),
                term_statistics(leaders, related, votes),
            ]
        )
        yield Evidence(block, votes, features)


def _capped(history: csr_array, rng: np.random.Generator) -> csr_array:
    capped = history.copy()
    for user in np.flatnonzero(lengths(history) > LONGEST_LOAN):
        row = capped.data[capped.indptr[user] : capped.indptr[user + 1]]
        row[rng.permutation(len(row))[LONGEST_LOAN:]] = 0
    capped.eliminate_zeros()
    return capped
