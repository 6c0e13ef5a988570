"""A small shop, with prices that the command fits on its tables."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import recbole_fair as rf
from recbole_fair.cli.rerank import main
from recbole_fair.core.exposure import rank_weights

N_ITEMS = 60
IDS = [f"i{number}" for number in range(N_ITEMS)]
RULES = ("--target=indie>=30%", "--rule=brand<=13%", "--rule=age=new>=20%", "--rule=stock=out<=0%")


def catalogue():
    numbers = np.arange(N_ITEMS)
    return pd.DataFrame(
        {
            "item_id": IDS,
            "group": np.where(numbers % 3 == 0, "indie", "major"),
            "brand": [f"b{number // 5}" for number in numbers],
            "age": np.where(numbers % 4 == 1, "new", "old"),
            "stock": np.where(numbers % 10 == 2, "out", "in"),
            "year": 1970 + numbers,
        }
    )


def scores_for(items, count, seed=1):
    """The model neglects indies and new items, and favours the brands b0 and hit."""
    bias = 1.0 * items.brand.isin(["b0", "hit"]) - 0.7 * (items.group == "indie") - 0.7 * (items.age == "new")
    return np.random.default_rng(seed).normal(size=(count, len(items))) + bias.to_numpy()


def long_scores(items, count, seed=1):
    users, ids = np.repeat([f"u{user}" for user in range(count)], len(items)), np.tile(items.item_id, count)
    return pd.DataFrame({"user_id": users, "item_id": ids, "score": scores_for(items, count, seed).ravel()})


def fit(items, *flags, seed=0, status=0, **tables):
    with TemporaryDirectory() as folder:
        tables["items"] = items
        if "scores" not in tables:
            tables["scores"] = long_scores(items, 400, seed)
        for name, table in tables.items():
            table.to_csv(Path(folder, f"{name}.csv"), index=False)
        files = [f"--{name}={folder}/{name}.csv" for name in tables]
        outputs = [f"--output={folder}/out.csv", f"--save-prices={folder}/p.json"]
        assert main([*files, *flags, *outputs]) == status
        return rf.Prices.load(f"{folder}/p.json")


@cache
def fitted(rules=RULES, seed=0):
    return fit(catalogue(), *rules, seed=seed)


def serve(server, items, count, seed=1, **options):
    ids = items.item_id.tolist()
    rows = enumerate(scores_for(items, count, seed))
    return [server.recommend(ids, row, key=user, **options) for user, row in rows]


def shares(lists, items, column):
    """Each value's share of the exposure, worked out from the lists alone."""
    label, totals = dict(zip(items.item_id, items[column], strict=True)), dict.fromkeys(items[column], 0.0)
    for ids in lists:
        weights = rank_weights(len(ids))
        for item, weight in zip(ids, weights / weights.sum(), strict=True):
            totals[label[item]] += weight / len(lists)
    return totals


def values(verdicts, label):
    """The values of the one verdict whose rule's label starts so, by group."""
    (verdict,) = (verdict for verdict in verdicts if verdict.rule.label.startswith(label))
    return dict(zip(verdict.rule.grouping.names, verdict.values, strict=True))
