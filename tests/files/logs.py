"""Made-up logs of served lists, and what an audit should find in them, worked out slowly with pandas."""

import numpy as np
import pandas as pd

N_ITEMS = 60
ITEMS = pd.DataFrame(
    {
        "item_id": range(N_ITEMS),
        "maker": np.where(np.arange(N_ITEMS) % 4 == 0, "indie", "major"),
        "brand": [f"b{item % 7}" for item in range(N_ITEMS)],
        "tags": [[f"t{tag}" for tag in (2, 3, 5) if item % tag == 0] for item in range(N_ITEMS)],
    }
)
USERS = pd.DataFrame({"user_id": range(90), "country": ["DE", "FR", "JP"] * 30, "visits": np.arange(90) % 5})


def make_log(n_lists=600, seed=0):
    """Lists of 2 to 6 items over 9 days and 2 surfaces. A fifth are guests', and USERS lacks ten users."""
    rng = np.random.default_rng(seed)
    users = pd.array(rng.integers(100, size=n_lists), "Int64")
    users[rng.random(n_lists) < 0.2] = pd.NA
    requests = pd.DataFrame(
        {
            "request_id": np.arange(n_lists),
            "user_id": users,
            "timestamp": pd.Timestamp("2024-01-27")
            + pd.to_timedelta(rng.integers(9 * 86400, size=n_lists), "s"),
            "surface": rng.choice(["home", "search"], n_lists),
        }
    )
    lengths = rng.integers(2, 7, n_lists)
    log = requests.loc[requests.index.repeat(lengths)].reset_index(drop=True)
    log["rank"] = log.groupby("request_id").cumcount() + 1
    log["item_id"] = np.concatenate([rng.choice(N_ITEMS, length, replace=False) for length in lengths])
    log["click"] = (rng.random(len(log)) < 0.3 / log["rank"]).astype(int)
    return log


def with_exposure(log):
    """`log` with its items' labels, its users' countries, its days, and each row's part of its list."""
    rows = log.merge(ITEMS, on="item_id", how="left").merge(USERS, on="user_id", how="left")
    attention = 1 / np.log2(rows["rank"] + 1)
    rows["exposure"] = attention / attention.groupby(rows["request_id"]).transform("sum")
    return rows.assign(day=rows["timestamp"].dt.strftime("%Y-%m-%d"))


def shares(rows, column):
    return rows.groupby(column)["exposure"].sum() / rows["exposure"].sum()


def assert_same_figures(ours, theirs):
    """Two audits agree in all that tallies give."""
    pd.testing.assert_frame_equal(ours.slices(), theirs.slices(), rtol=1e-7)
    if theirs.log.clicks:
        pd.testing.assert_frame_equal(ours.clicks(), theirs.clicks(), rtol=1e-7)
    assert ours.k == theirs.k and len(ours.rows) == len(theirs.rows)
    for row, other in zip(ours.rows, theirs.rows, strict=True):
        for field in ("rules", "exposure"):
            frames = (pd.DataFrame(one.model_dump() for one in getattr(r, field)) for r in (row, other))
            pd.testing.assert_frame_equal(*frames, rtol=1e-9)
        assert row.complies == other.complies
        for key in row.metrics.keys() & other.metrics.keys():
            np.testing.assert_allclose(row.metrics[key], other.metrics[key], rtol=1e-9, err_msg=key)
        for key in row.resampled.keys() & other.resampled.keys():
            values = (np.array(one.resampled[key], float) for one in (row, other))
            np.testing.assert_allclose(*values, rtol=1e-7, err_msg=key)
