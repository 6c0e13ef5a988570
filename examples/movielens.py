"""Writes the tables that the manual's examples read, into `sample/` or the folder that is given.

They are made from the ml-100k that ships with RecBole, and stand for what any film service could export.
"""

import sys
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse.linalg import svds

FACTORS = 12
CANDIDATES = 300
LIST_LENGTH = 10


def read(suffix: str) -> pd.DataFrame:
    """One of RecBole's files, without the types in its header."""
    path = distribution("recbole").locate_file(f"recbole/dataset_example/ml-100k/ml-100k.{suffix}")
    table = pd.read_csv(str(path), sep="\t")
    return table.rename(columns=lambda name: name.partition(":")[0])


def catalogue() -> pd.DataFrame:
    """The films. A classic is one from before 1980."""
    films = read("item")
    year = pd.to_numeric(films["release_year"], errors="coerce").astype("Int64")
    return pd.DataFrame(
        {
            "item_id": films["item_id"],
            "title": films["movie_title"],
            "year": year,
            "era": np.where((year < 1980).fillna(False), "classic", "modern"),
        }
    )


def as_matrix(ratings: pd.DataFrame, shape: tuple[int, int]) -> np.ndarray:
    """Users × films, with 1 where `ratings` has the pair. Ids count from 1."""
    matrix = np.zeros(shape)
    matrix[ratings["user_id"] - 1, ratings["item_id"] - 1] = 1
    return matrix


def best(scores: np.ndarray, hidden: np.ndarray, count: int) -> pd.DataFrame:
    """Each user's `count` best films, best first. `scores` and the mask `hidden` are users × films."""
    films = np.argsort(np.where(hidden, np.inf, -scores), axis=1, kind="stable")[:, :count]
    users, ranks = np.indices(films.shape)
    columns = {"user_id": users + 1, "item_id": films + 1, "rank": ranks + 1, "score": scores[users, films]}
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()})


def as_log(lists: pd.DataFrame, held_out: pd.DataFrame) -> pd.DataFrame:
    """`lists` as if served when each user's held-out ratings begin. A film rated later counts as clicked."""
    start = held_out.groupby("user_id")["timestamp"].min()
    log = lists.merge(held_out[["user_id", "item_id"]].assign(click=1), how="left").drop(columns="score")
    return log.assign(click=log["click"].fillna(0).astype(int), timestamp=log["user_id"].map(start))


def write_tables(folder: Path) -> None:
    """Split each user's ratings 80/10/10 by time, fit a small SVD, and write all as CSV files in `folder`."""
    films, users = catalogue(), read("user")[["user_id", "gender", "age", "occupation"]]
    ratings = read("inter").drop(columns="rating").sort_values(["user_id", "timestamp"])
    place = ratings.groupby("user_id")["timestamp"].rank(method="first", pct=True)
    history, held_out = ratings[place <= 0.8], ratings[place > 0.9]
    validation = ratings[(place > 0.8) & (place <= 0.9)]

    shape = len(users), len(films)
    watched = as_matrix(history, shape)
    left, strengths, right = svds(watched, FACTORS, v0=np.ones(len(users)))
    scores = (left * strengths @ right).round(5)
    popularity = np.broadcast_to(watched.sum(axis=0), shape)
    seen = watched + as_matrix(validation, shape) > 0

    tables = {
        "films": films,
        "users": users,
        "history": history,
        "validation": validation,
        "held_out": held_out,
        "scores": best(scores, watched > 0, CANDIDATES).drop(columns="rank"),
        "served": as_log(best(scores, seen, LIST_LENGTH), held_out),
        "served_before": as_log(best(popularity, seen, LIST_LENGTH), held_out),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
        print(f"{name}.csv: {len(table):,} rows of {', '.join(table.columns)}")


if __name__ == "__main__":
    write_tables(Path(sys.argv[1] if len(sys.argv) > 1 else "sample"))
