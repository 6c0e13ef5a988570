"""Balanced assignments: every row gets a column, and the columns' loads differ by at most one."""

import numpy as np

UNASSIGNED = -1


def complete(assignment: np.ndarray, n_columns: int) -> np.ndarray:
    """Seat the unassigned rows in the places that are left, in index order."""
    waiting = assignment == UNASSIGNED
    low, n_larger = divmod(len(assignment), n_columns)
    loads = np.bincount(assignment[~waiting], minlength=n_columns)
    sizes = np.full(n_columns, low)
    sizes[np.argsort(-loads, kind="stable")[:n_larger]] += 1
    completed = assignment.copy()
    completed[waiting] = np.repeat(np.arange(n_columns), sizes - loads)
    return completed
