"""Tables for `rf.compare`, in which the scores know what users will choose."""

import numpy as np
import pandas as pd


def shop(n_users=300, n_items=60, seed=0):
    """A third of the items are `fake`, and `south` likes those. Users hold out 1 to 3 items."""
    rng, users = np.random.default_rng(seed), np.arange(n_users)
    items = pd.DataFrame({"item_id": range(n_items), "brand": [f"b{i * i % 7}" for i in range(n_items)]})
    is_fake, is_south = items.item_id.to_numpy() % 3 == 0, users % 2 == 1
    items["kind"] = np.where(is_fake, "fake", "real")
    taste = rng.normal(size=(n_users, n_items)) + np.outer(0.2 + 1.5 * is_south, is_fake)
    taste += 0.8 * (items.brand == "b1").to_numpy()
    chosen = np.argsort(-2 * taste - rng.gumbel(size=taste.shape), axis=1)[:, :12]
    chosen = rng.permuted(chosen, axis=1)

    def pairs(first, counts):
        rows = [(u, chosen[u, first + j]) for u in users for j in range(counts[u])]
        return pd.DataFrame(rows, columns=["user_id", "item_id"])

    scores = pd.DataFrame({"user_id": users.repeat(n_items), "item_id": np.tile(items.item_id, n_users)})
    return {
        "scores": scores.assign(score=taste.ravel()),
        "items": items,
        "history": pairs(0, 2 + users // 2 % 6),
        "validation": pairs(7, np.full(n_users, 2)),
        "held_out": pairs(9, 1 + users % 3),
        "users": pd.DataFrame({"user_id": users, "region": np.where(is_south, "south", "north")}),
    }
