"""Keeping the few largest values of a row, inside compiled loops."""

import numpy as np
from numba import njit


@njit(cache=True)
def keep(keys: np.ndarray, values: np.ndarray, key: int, value: float) -> None:
    """Insert into `values`, which fall from first to last, and drop the last. Earlier entries win ties."""
    place = len(values) - 1
    while place > 0 and values[place - 1] < value:
        keys[place], values[place] = keys[place - 1], values[place - 1]
        place -= 1
    keys[place], values[place] = key, value
