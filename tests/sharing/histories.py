import numpy as np
from scipy.sparse import csr_array

from recbole_fair.core.users_and_items import Events


def from_lists(lists, n_items):
    dense = np.zeros((len(lists), n_items))
    for user, items in enumerate(lists):
        dense[user, list(items)] = 1
    return csr_array(dense)


def in_order(lists):
    """Events whose time is the place in the user's list."""
    rows = [(user, item, time) for user, items in enumerate(lists) for time, item in enumerate(items)]
    return Events(*np.array(rows, dtype=int).reshape(-1, 3).T)


def random_history(seed, n_users, n_items=100, length=4, shortest=0):
    """Popular and rare items; by default some histories are empty."""
    rng = np.random.default_rng(seed)
    chance = 1 / np.arange(2, n_items + 2)
    sizes = np.maximum(rng.poisson(length * rng.exponential(size=n_users)), shortest)
    return from_lists([rng.choice(n_items, size, p=chance / chance.sum()) for size in sizes], n_items)


def first(count, n_users):
    return np.arange(n_users) < count


def cosines(history):
    dense = history.toarray().astype(float)
    dense /= np.maximum(np.linalg.norm(dense, axis=1, keepdims=True), 1)
    return dense @ dense.T
