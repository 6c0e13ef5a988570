"""A marketplace's rules on amazon-beauty: in a batch, and served on a catalogue that changes.

    python benchmarks/marketplace.py --data-path dataset [--requests 50000] [--only rules|speed]

The rules are: at most 2 items of a brand in a list, Makeup ≥ 30%, each brand ≤ 2%, and a ban on the items
that are out of stock. Every figure is worked out from the lists, by the labels of the day. The model is a
truncated SVD with its top 500 as candidates, and each user's last item is held out.

While requests are served, a tenth of the items and of the brands are replaced in ten steps. A replaced item
gets a new id and keeps its scores. The stock changes at each step, and halfway the prices are fitted again.
"""

import argparse
import contextlib
import io
import json
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.sparse.linalg import svds

import recbole_fair as rf
from recbole_fair.cli.main import main as recbole_fair
from recbole_fair.core.exposure import rank_weights

K, N_CANDIDATES, N_FITTED, N_STEPS, OUT_OF_STOCK = 10, 500, 5000, 10, 0.03
SHARES = [
    {"field": "category", "contains": "Makeup", "min": 0.3},
    {"field": "brand", "max": 0.02},
    {"field": "stock", "contains": "out", "max": 0},
]
CAP = {"field": "brand", "per_list": {"max": 2}}


@dataclass
class Shop:
    """The data. Items and users are numbered, and `items` has today's id and labels for each number."""

    items: pd.DataFrame
    histories: list[np.ndarray]
    held_out: np.ndarray
    candidates: np.ndarray
    scores: np.ndarray

    def request(self, user: int, ids: np.ndarray) -> tuple[list[str], np.ndarray, list[str], int]:
        """The arguments of `recommend`, where `ids` are the items' ids of today."""
        return (
            ids[self.candidates[user]].tolist(),
            self.scores[user],
            ids[self.histories[user]].tolist(),
            user,
        )


def open_shop(folder: Path) -> Shop:
    """Read the data, and score it."""
    rows, items = (
        pd.read_csv(folder / f"amazon-beauty.{kind}", sep="\t", keep_default_na=False, quoting=3).rename(
            columns=lambda name: name.partition(":")[0]
        )
        for kind in ("inter", "item")
    )
    rows["item"] = pd.Index(items.item_id).get_indexer(rows.item_id)
    sequences = [
        own.to_numpy() for _, own in rows.sort_values("timestamp", kind="stable").groupby("user_id").item
    ]
    histories = [sequence[:-1] for sequence in sequences]
    users = np.repeat(np.arange(len(histories)), list(map(len, histories)))
    taken = csr_array((np.ones(len(users)), (users, np.concatenate(histories))), (len(histories), len(items)))
    factors = svds(taken, 64, v0=np.ones(min(taken.shape)))[2].astype(np.float32)
    candidates, scores = [], []
    for start in range(0, len(histories), 2000):
        block = taken[start : start + 2000].astype(np.float32)
        all_scores = (block @ factors.T) @ factors
        all_scores[block.nonzero()] = -np.inf
        candidates.append(np.argpartition(-all_scores, N_CANDIDATES)[:, :N_CANDIDATES].copy())
        scores.append(np.take_along_axis(all_scores, candidates[-1], axis=1).astype(float))
    items = items[["asin", "category", "brand"]].rename(columns={"asin": "item_id"})
    items["stock"] = stock(len(items), 0)
    held_out = np.array([sequence[-1] for sequence in sequences])
    return Shop(items, histories, held_out, np.vstack(candidates), np.vstack(scores))


def stock(n_items: int, day: int) -> np.ndarray:
    return np.where(np.random.default_rng(day).random(n_items) < OUT_OF_STOCK, "out", "in")


def fit(shop: Shop, rules: list[dict], seed: int) -> tuple[rf.Prices, dict[int, list[str]]]:
    """The command's prices and lists for a sample of the users."""
    users = np.random.default_rng(seed).choice(len(shop.histories), N_FITTED, replace=False)
    ids, past = shop.items.item_id.to_numpy(), [shop.histories[user] for user in users]
    tables = {
        "items": shop.items,
        "scores": pd.DataFrame(
            {"user_id": users.repeat(N_CANDIDATES), "item_id": ids[shop.candidates[users]].ravel()}
        ).assign(score=shop.scores[users].ravel()),
        "history": pd.DataFrame(
            {"user_id": users.repeat(list(map(len, past))), "item_id": ids[np.concatenate(past)]}
        ),
    }
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()) as printed:
        for name, table in tables.items():
            table.to_parquet(f"{folder}/{name}.parquet")
        flags = [f"--{name}={folder}/{name}.parquet" for name in tables]
        flags += ["--group-column=category", f"--fair.rules={json.dumps(rules)}"]
        status = recbole_fair(["rerank", *flags, f"--output={folder}/l.parquet", f"--save-prices={folder}/p"])
        assert status == 0, printed.getvalue()
        lists = pd.read_parquet(f"{folder}/l.parquet").astype({"user_id": int}).sort_values("rank")
        return rf.Prices.load(f"{folder}/p"), lists.groupby("user_id").item_id.agg(list).to_dict()


@dataclass
class Recount:
    """The rules and the accuracy, from the lists alone."""

    n_lists: int = 0
    makeup: float = 0
    by_brand: Counter = field(default_factory=Counter)
    over_the_cap: int = 0
    banned: int = 0
    short: int = 0
    ndcg: float = 0

    def add(self, shop: Shop, lists: list[tuple[int, list[str]]]) -> None:
        """Count each user's list by today's labels."""
        labels = {row.item_id: (number, row) for number, row in enumerate(shop.items.itertuples())}
        for user, ids in lists:
            weights, brands = rank_weights(len(ids)), Counter[str]()
            for item, weight in zip(ids, weights.tolist(), strict=True):
                (number, row), share = labels[item], weight / weights.sum()
                self.banned += row.stock == "out"
                if row.category == "Makeup":
                    self.makeup += share
                if row.brand:
                    self.by_brand[row.brand] += share
                    brands[row.brand] += 1
                if number == shop.held_out[user]:
                    self.ndcg += weight
            self.over_the_cap += max(brands.values(), default=0) > 2
            self.short += len(ids) < K
            self.n_lists += 1

    def row(self, name: str) -> str:
        makeup, brand = self.makeup / self.n_lists, max(self.by_brand.values()) / self.n_lists
        holds = makeup >= 0.3 - 1e-9 and brand <= 0.02 + 1e-9 and not self.over_the_cap and not self.banned
        counts = f"{self.over_the_cap:,} | {self.banned:,} | {self.short:,} | {'yes' if holds else 'NO'}"
        ndcg = self.ndcg / self.n_lists
        return f"| {name} | {self.n_lists:,} | {ndcg:.4f} | {makeup:.3%} | {brand:.3%} | {counts} |"


def replace_some(shop: Shop, step: int, items: np.ndarray, brands: np.ndarray) -> None:
    """Give the `items` new ids, and the `brands` new names. The stock changes too."""
    shop.items.loc[items, "item_id"] += f"-{step}"
    shop.items.loc[shop.items.brand.isin(brands), "brand"] += f" {step}"
    shop.items["stock"] = stock(len(shop.items), step)


def capped_afterwards(ids: list[str], brand_of: dict[str, str]) -> list[str]:
    """The first K of a longer list that keep the cap."""
    kept, held = [], Counter[str]()
    for item in ids:
        held[brand_of[item]] += 1
        if held[brand_of[item]] <= 2 or not brand_of[item]:
            kept.append(item)
    return kept[:K]


def rules(shop: Shop, n_requests: int) -> None:
    random = np.random.default_rng(1)
    prices, batch = fit(shop, [*SHARES, CAP], 0)
    counts = {name: Recount() for name in ("batch", "model", "served", "afterwards")}
    counts["batch"].add(shop, list(batch.items()))
    server, shares_only = rf.Controller(prices), rf.Controller(fit(shop, SHARES, 0)[0])
    brands = shop.items.brand[shop.items.brand != ""].unique()
    leaving = [
        np.array_split(random.choice(pool, len(pool) // 10, replace=False), N_STEPS)
        for pool in (np.arange(len(shop.items)), brands)
    ]
    arrivals = np.array_split(random.integers(len(shop.histories), size=n_requests), N_STEPS + 1)
    for step, users in enumerate(arrivals):
        if step:
            replace_some(shop, step, leaving[0][step - 1], leaving[1][step - 1])
            server.update_items(shop.items)
            shares_only.update_items(shop.items)
        if step == N_STEPS // 2:
            server = rf.Controller(fit(shop, [*SHARES, CAP], 1)[0], carry_over=server)
            shares_only = rf.Controller(fit(shop, SHARES, 1)[0], carry_over=shares_only)
        ids, brand_of = shop.items.item_id.to_numpy(), dict(shop.items[["item_id", "brand"]].to_numpy())
        lists: dict[str, list] = {"model": [], "served": [], "afterwards": []}
        for user in users.tolist():
            request = shop.request(user, ids)
            lists["model"].append((user, [request[0][at] for at in np.argsort(-request[1])[:K]]))
            lists["served"].append((user, server.recommend(*request)))
            first = shares_only.recommend(*request)
            spare = shares_only.prices.recommend(*request, k=10 * K, shown=first)
            lists["afterwards"].append((user, capped_afterwards(first + spare, brand_of)))
        for name, own in lists.items():
            counts[name].add(shop, own)

    print("| | lists | NDCG@10 | Makeup | largest brand | lists over the cap | banned | short | all hold |")
    print(f"|{'---|' * 9}")
    print(counts["batch"].row("a batch"))
    print(counts["model"].row("served: the model's own lists"))
    print(counts["served"].row("served: all rules together"))
    print(counts["afterwards"].row("served: the shares, and then the cap"))
    print(f"\nThe controller's own verdict: {server.shortfall or 'all met'}. Its counts: {server.counts}.")


def speed(shop: Shop) -> None:
    """CPU time, in the fastest of several passes over different requests."""
    server, ids = rf.Controller(fit(shop, [*SHARES, CAP], 0)[0]), shop.items.item_id.to_numpy()
    requests = [shop.request(user, ids) for user in range(2000)]
    calls = {"argsort": lambda ids, scores, *_: np.argsort(scores), "recommend": server.recommend}
    best = dict.fromkeys(calls, np.inf)
    for _ in range(7):
        for name, call in calls.items():
            start = time.process_time()
            for request in requests:
                call(*request)
            best[name] = min(best[name], (time.process_time() - start) / len(requests))
    n_brands = max(len(rule.prices) for rule in server.prices.rules)
    print(
        f"\n`recommend` with {N_CANDIDATES} text ids, {n_brands:,} brand prices and all the rules takes "
        f"{best['recommend'] * 1e6:.0f} µs, which is {best['recommend'] / best['argsort']:.1f}× "
        "numpy.argsort. The goal is at most 15×."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-path", type=Path, required=True, help="the folder that holds amazon-beauty/")
    parser.add_argument("--requests", type=int, default=50_000)
    parser.add_argument("--only", choices=["rules", "speed"])
    arguments = parser.parse_args()
    shop = open_shop(arguments.data_path / "amazon-beauty")
    if arguments.only != "rules":
        speed(shop)
    if arguments.only != "speed":
        rules(shop, arguments.requests)


if __name__ == "__main__":
    main()
