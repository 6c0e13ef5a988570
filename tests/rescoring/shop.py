"""Tables in which each user walks round a ring of items, so that the latest item tells what comes next."""

from unittest.mock import patch

import numpy as np
import pandas as pd

N_USERS, N_ITEMS, LENGTH = 400, 80, 7
_rng = np.random.default_rng(0)
_STEPS = _rng.choice([1, 2, 3], (N_USERS, LENGTH), p=[0.6, 0.3, 0.1])
WALKS = (_rng.integers(N_ITEMS, size=(N_USERS, 1)) + _STEPS.cumsum(axis=1)) % N_ITEMS
_TAKEN = pd.DataFrame(
    {
        "user_id": np.arange(N_USERS).repeat(LENGTH),
        "item_id": WALKS.ravel(),
        "timestamp": np.tile(np.arange(LENGTH), N_USERS),
    }
)
_TAKEN = _TAKEN[(_TAKEN.user_id % 3 == 0) | (_TAKEN.timestamp >= 2)].sample(frac=1, random_state=0)
HISTORY = _TAKEN[_TAKEN.timestamp < LENGTH - 2]
VALIDATION, HELD_OUT = (_TAKEN[_TAKEN.timestamp == time] for time in (LENGTH - 2, LENGTH - 1))
ITEMS = pd.DataFrame({"item_id": range(N_ITEMS), "group": np.where(np.arange(N_ITEMS) % 4, "big", "small")})
USERS = pd.DataFrame({"user_id": range(N_USERS), "sex": np.where(np.arange(N_USERS) % 2, "F", "M")})

# The model knows roughly where on the ring each user is, and proposes half of the items.
SCORES = USERS[["user_id"]].merge(ITEMS[["item_id"]], how="cross").sample(frac=0.5, random_state=0)
_turns = (SCORES.item_id - WALKS[SCORES.user_id, 4]) / N_ITEMS
SCORES["score"] = np.cos(2 * np.pi * _turns) + _rng.normal(0, 0.5, len(SCORES))


_SCORES_BY_USER = {
    user: (own.item_id.to_numpy(), own.score.to_numpy()) for user, own in SCORES.groupby("user_id")
}


def brief_training():
    """A context in which `lift` trains for a few epochs: enough to compare two ways of applying it."""
    return patch("recbole_fair.sharing.chances.MOST_EPOCHS", 3)


def request(user, *past):
    """The user's candidates, their scores, and their items in the tables `past`, the latest last."""
    users, items, times = np.vstack([table.to_numpy() for table in past]).T
    taken = items[users == user][np.argsort(times[users == user])]
    ids, scores = _SCORES_BY_USER[user]
    unseen = ~np.isin(ids, taken)
    return ids[unseen].tolist(), scores[unseen], taken.tolist()
