"""Histories as the binary rows of a users × items matrix, and the cosine similarity between them."""

import numpy as np
from scipy.sparse import csr_array, diags_array

from recbole_fair.errors import InputError


def as_binary(history: csr_array) -> csr_array:
    """A copy of `history` with sorted rows, and a one for each distinct user–item pair."""
    binary = csr_array(history, dtype=np.float32, copy=True)
    binary.sum_duplicates()
    binary.eliminate_zeros()
    binary.data[:] = 1
    # One index type, so that each kernel is compiled once.
    binary.indices, binary.indptr = binary.indices.astype(np.int32), binary.indptr.astype(np.int32)
    return binary


def as_mask(advantaged: np.ndarray, history: csr_array) -> np.ndarray:
    """`advantaged` as an array, if it has a truth value for each user of `history`."""
    mask = np.asarray(advantaged)
    if mask.dtype != bool or mask.shape != history.shape[:1]:
        raise InputError(
            f"`advantaged` must hold True or False for each of the {history.shape[0]:,} users; "
            f"got {mask.dtype} values of shape {mask.shape}."
        )
    return mask


def as_disliked(disliked: csr_array | None, history: csr_array) -> csr_array:
    """`disliked` as a binary matrix of the shape of `history`. None gives an empty one."""
    disliked = as_binary(csr_array(history.shape) if disliked is None else disliked)
    if disliked.shape != history.shape:
        raise InputError(f"`disliked` must have the history's shape, {history.shape}; got {disliked.shape}.")
    return disliked


def lengths(history: csr_array) -> np.ndarray:
    """(users,): each user's number of items in `history`, which is users × items."""
    return np.diff(history.indptr)


def popularity(history: csr_array) -> np.ndarray:
    """(items,): each item's number of users in `history`, which is users × items."""
    return np.bincount(history.indices, minlength=history.shape[1])


def inverse_norms(history: csr_array) -> np.ndarray:
    """For each user, the factor that gives their binary row the length 1."""
    return 1 / np.sqrt(np.maximum(lengths(history), 1))


def cosine_matrix(left: csr_array, right: csr_array) -> csr_array:
    """The cosine of each row of `left` with each row of `right` that shares an item with it."""
    return (diags_array(inverse_norms(left)) @ left) @ (diags_array(inverse_norms(right)) @ right).T


def cosine_by_row(left: csr_array, right: csr_array) -> np.ndarray:
    """The cosine of each row of `left` with the same row of `right`."""
    return lengths(left * right) / np.sqrt(np.maximum(lengths(left) * lengths(right).astype(float), 1))


def overlap_bound(left: csr_array, right: csr_array) -> int:
    """An upper bound on the number of entries of `cosine_matrix(left, right)`, in linear time."""
    by_row = left @ popularity(right).astype(float)
    return int(np.minimum(by_row, right.shape[0]).sum())
