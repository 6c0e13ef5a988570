"""`soft_sharing`: many users vote, and each borrower takes a few weighted samples."""

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array, diags_array, eye_array

from recbole_fair.registry import Options
from recbole_fair.sharing.history import as_binary, as_mask, inverse_norms, popularity
from recbole_fair.sharing.products import top_of_product


class BorrowingOptions(Options):
    """Which samples are borrowed, and what they are worth."""

    items: int = Field(20, ge=1, le=1000, description="The most items that a user borrows.")
    worth: float = Field(10.0, gt=0, le=1000, description="Their total weight, in real interactions.")


def borrow_samples(history: csr_array, advantaged: np.ndarray, options: BorrowingOptions) -> csr_array:
    """Users × items: the worth, in real interactions, of each item that a user borrows."""
    history = as_binary(history)
    borrowers = ~as_mask(advantaged, history)
    starts = diags_array(np.maximum(popularity(history), 1) ** -0.5) @ history.T.tocsr()
    steps = diags_array(inverse_norms(history)) @ history
    related = top_of_product(starts, steps, 100, eye_array(history.shape[1], format="csr"))
    votes = top_of_product(diags_array(borrowers.astype(float)) @ history, related, options.items, history)
    return diags_array(options.worth / np.maximum(votes.sum(axis=1), 1e-30)) @ votes
