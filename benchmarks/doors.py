"""Each way into the package beside its floor, at three sizes, each ten times the last.

python benchmarks/doors.py [--users 300 3000 30000] [--only compare]

A floor is the least that a program can do with the same input: read it, number its ids and sort it, or find
each user's best items. Nothing should grow faster than its input, so the goal for the last column is 10×.
The catalogue and the number of brands grow with the users, ids are text, and the rows come in no order.
Commands are called within this process. Their start-up, large audits, `rerank` on files and on plain arrays,
and single requests are in audit.py, rerank_files.py, reranking.py and serving.py.
"""

import argparse
import io
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

import recbole_fair as rf
from recbole_fair.cli.main import main as recbole_fair

K, CANDIDATES, CATEGORIES, DENSE_ITEMS = 10, 60, 6, 2000
MAIN_GROUPS = {"item_groups": {"field": "category"}}
USER_GROUPS = {"user_groups": [{"top": 0.05}, {"field": "country"}], "traffic": "visits"}
RULES = {"rules": [{"field": "brand", "max": 0.05}, {"tail": 0.8, "min": 0.6}]}  # the candidates allow 57%
MILDER_RULES = {"rules": [{"field": "brand", "max": 0.05}, {"tail": 0.8, "min": 0.5}]}
NO_CURVE: dict[str, list] = {"cost_curve": []}

Tables = dict[str, pd.DataFrame]


class Door(NamedTuple):
    name: str
    call: Callable[[], object]
    floor_name: str
    floor: Callable[[], object]


def make_tables(n_users: int) -> Tables:
    """A shop whose model likes popular items, and whose users' histories have a long tail."""
    rng, n_items = np.random.default_rng(1), 1000 + n_users // 2
    user_ids = np.array([f"{n:016x}" for n in rng.integers(2**62, size=n_users)], dtype=object)
    item_ids = np.array([f"sku-{n}" for n in rng.permutation(n_items)], dtype=object)

    def pairs(users: np.ndarray, items: np.ndarray, **more: np.ndarray) -> pd.DataFrame:
        table = pd.DataFrame({"user_id": user_ids[users], "item_id": item_ids[items], **more})
        return table.sample(frac=1, random_state=0, ignore_index=True)

    def popular(count: int) -> np.ndarray:
        return (n_items * rng.random(count) ** 3).astype(int)

    items = (popular(n_users)[:, None] + rng.integers(1, 15, (n_users, CANDIDATES)).cumsum(axis=1)) % n_items
    scores = rng.standard_normal(items.shape) - np.log1p(items) / 2
    everyone, best = np.arange(n_users), np.take_along_axis(items, np.argsort(-scores), axis=1)
    past = everyone.repeat(np.minimum(4 * (1 + rng.pareto(2, n_users)), 200).astype(int))
    hits = best[everyone, (CANDIDATES * rng.random((2, n_users)) ** 2).astype(int)]
    labels = {
        "category": [f"aisle {n}" for n in rng.integers(CATEGORIES, size=n_items)],
        "brand": [f"brand {n}" for n in popular(n_items) // 10 * (rng.random(n_items) < 0.97)],
    }
    people = {"country": rng.choice(list("ABCDEFGH"), n_users), "visits": rng.integers(1, 20, n_users)}
    return {
        "scores": pairs(everyone.repeat(CANDIDATES), items.ravel(), score=scores.ravel()),
        "lists": pairs(everyone.repeat(K), best[:, :K].ravel(), rank=np.tile(np.arange(1, K + 1), n_users)),
        "history": pairs(past, popular(len(past)), timestamp=rng.integers(10**9, size=len(past))),
        "validation": pairs(everyone, hits[0]),
        "held_out": pairs(everyone, hits[1]),
        "items": pd.DataFrame({"item_id": item_ids, **labels}),
        "users": pd.DataFrame({"user_id": user_ids, **people}),
    }


def command(*arguments: object) -> None:
    if recbole_fair(list(map(str, arguments))) not in (0, 3):
        raise rf.InputError(f"recbole-fair {arguments} failed")


def sorting(*tables: pd.DataFrame) -> tuple[str, Callable[[], object]]:
    def sort(table: pd.DataFrame) -> object:
        return pd.factorize(table["item_id"]), np.argsort(pd.factorize(table["user_id"])[0])

    return "factorize, argsort", lambda: list(map(sort, tables))


def frame_doors(tables: Tables, folder: Path) -> Iterator[Door]:
    lists, scores = tables["lists"], tables["scores"]
    about = {name: tables[name] for name in ("items", "history", "held_out", "users")}
    audit = partial(rf.audit, lists, **about)
    floor = sorting(lists, tables["history"], tables["held_out"])
    yield Door("rf.audit", partial(audit, fair={"item_groups": {"field": "brand"}}), *floor)
    fair = MAIN_GROUPS | USER_GROUPS | RULES
    yield Door("rf.audit, user groups, report", partial(audit, fair=fair, output=folder / "frames"), *floor)

    compare = partial(rf.compare, scores, **about, validation=tables["validation"])
    floor = sorting(scores, tables["history"], tables["held_out"], tables["validation"])
    yield Door("rf.compare, a target", partial(compare, fair=MAIN_GROUPS | {"target": "equal"}), *floor)
    yield Door("rf.compare, rules, one out of reach", partial(compare, fair=fair), *floor)
    yield Door("rf.compare, rules that hold", partial(compare, fair=fair | MILDER_RULES), *floor)
    without_curve = partial(compare, fair=fair | MILDER_RULES | NO_CURVE)
    yield Door("rf.compare, rules that hold, no curve", without_curve, *floor)
    yield Door("rf.compare, lift", partial(compare, fair=MAIN_GROUPS | {"rescore": ["lift"]}), *floor)


def command_doors(tables: Tables, folder: Path) -> Iterator[Door]:
    files = {name: folder / f"{name}.csv" for name in tables}
    for name, table in tables.items():
        table.to_csv(files[name], index=False)

    def flags(*names: str) -> list[str]:
        return [f"--{name.replace('_', '-')}={files[name]}" for name in names]

    def read(*names: str) -> tuple[str, Callable[[], object]]:
        return "pandas' read", lambda: [pd.read_csv(files[name]) for name in names]

    used = "lists", "items", "history", "held_out"
    audit = partial(command, "audit", "--group-column=brand")
    yield Door("audit", partial(audit, *flags(*used), f"--output={folder / 'csv'}"), *read(*used))
    nested = tables["lists"].sort_values("rank").groupby("user_id")["item_id"].agg(list).reset_index()
    nested.to_parquet(parquet := folder / "lists.parquet")
    nested.to_json(lines := folder / "lists.jsonl", orient="records", lines=True)
    for path, reader in {parquet: pd.read_parquet, lines: partial(pd.read_json, lines=True)}.items():
        call = partial(audit, f"--lists={path}", *flags("items"), f"--output={folder / 'nested'}")
        yield Door(f"audit, a list per row of {path.suffix}", call, "pandas' read", partial(reader, path))

    used = "scores", "items", "history", "validation", "held_out"
    compare = "compare", *flags(*used), "--group-column=category", "--target=equal"
    yield Door("compare", partial(command, *compare, f"--output={folder / 'compared'}"), *read(*used))
    data = f"--items={files['items']}", "--item-fields=category", "-d=shop", f"--data_path={folder}"
    convert = partial(command, "convert", files["history"], *data, "--overwrite")
    yield Door("convert", convert, *read("history", "items"))


def model_doors(tables: Tables, folder: Path) -> Iterator[Door]:
    """The catalogue stays small here, so that users × items grows tenfold too."""
    rng, n_users = np.random.default_rng(2), len(tables["users"])
    history = tables["history"]
    items = pd.factorize(history["item_id"])[0] % DENSE_ITEMS
    (data := folder / "dense").mkdir()
    pairs = pd.DataFrame({"user_id:token": history["user_id"], "item_id:token": items}).drop_duplicates()
    pairs.to_csv(data / "dense.inter", sep="\t", index=False)
    settings = {"data_path": str(folder), "epochs": 1, "train_batch_size": 2**16}
    rf.run("BPR", "dense", config_dict=settings | {"fair": NO_CURVE}, output=data, quiet=True)
    (checkpoint,) = data.glob("models/*.pth")
    factors = torch.randn(n_users, 64), torch.randn(64, len(np.unique(items)))
    fair = {"rerank": ["pct", "optimal"], "target": "equal"}
    for name, block in {"rf.run, a checkpoint": fair, "rf.run, no curve": fair | NO_CURVE}.items():
        yield Door(
            name,
            partial(rf.run, config_dict={"fair": block}, checkpoint=checkpoint, output=data, quiet=True),
            "scores, torch.topk",
            lambda: [torch.topk(part @ factors[1], K) for part in factors[0].split(1024)],
        )

    scores = (factors[0] @ factors[1]).numpy()
    groups = np.digitize(scores[0], np.quantile(scores[0], np.linspace(0, 1, CATEGORIES + 1)[1:-1] ** 2))
    mixes, shares = rng.dirichlet(np.ones(CATEGORIES), n_users), np.full(CATEGORIES, 1 / CATEGORIES)
    frame = pd.DataFrame(scores, tables["users"]["user_id"])
    shuffled = pd.DataFrame(mixes, frame.index).sample(frac=1, random_state=0)
    floor = "torch.topk", partial(torch.topk, torch.from_numpy(scores), K)
    yield Door("rf.rerank, DataFrames", partial(rf.rerank, frame, groups, shuffled, shares), *floor)
    by_column = np.asfortranarray(scores, dtype=float)
    yield Door("rf.rerank, float64 by column", partial(rf.rerank, by_column, groups, mixes, shares), *floor)


def serving_doors(tables: Tables, folder: Path) -> Iterator[Door]:
    scores, prices = tables["scores"], folder / "prices.json"
    sample = scores[scores["user_id"].isin(tables["users"]["user_id"][:300])]
    sample.to_parquet(fitted := folder / "sample.parquet")
    tables["items"].to_parquet(items := folder / "items.parquet")
    files = f"--scores={fitted}", f"--items={items}", f"--output={folder / 'served.csv'}"
    command("rerank", *files, "--group-column=category", f"--save-prices={prices}")
    batches = pa.Table.from_pandas(scores).to_batches(10_000)
    yield Door(
        "rf.rerank_batches",
        lambda: list(rf.rerank_batches(batches, rf.Prices.load(prices))),
        *sorting(scores),
    )


DOORS = {"frames": frame_doors, "commands": command_doors, "models": model_doors, "serving": serving_doors}


def time_doors(n_users: int, kind: str, only: str, clock: Callable[[], float]) -> dict[str, tuple]:
    """For each door: its seconds, its floor's, and the floor's name."""

    def seconds(call: Callable[[], object]) -> float:
        start = clock()
        call()
        return clock() - start

    with (
        tempfile.TemporaryDirectory() as folder,
        redirect_stdout(io.StringIO()),
        redirect_stderr(io.StringIO()),
    ):
        return {
            door.name: (seconds(door.call), seconds(door.floor), door.floor_name)
            for door in DOORS[kind](make_tables(n_users), Path(folder))
            if only in door.name
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, nargs="+", default=[300, 3000, 30_000])
    parser.add_argument("--kinds", nargs="+", choices=DOORS, default=DOORS)
    parser.add_argument("--only", default="", help="a part of the doors' names")
    parser.add_argument("--cpu", action="store_true", help="CPU time, for a busy machine")
    arguments = parser.parse_args()
    if len(arguments.users) < 2:
        parser.error("give at least two numbers of --users, so that the growth can be measured")
    clock = time.process_time if arguments.cpu else time.perf_counter
    sizes = " | ".join(f"{n_users:,} users" for n_users in arguments.users)
    print(f"| door | {sizes} | floor | times the floor | growth (goal 10×) |")
    print(f"|{'---|' * (len(arguments.users) + 4)}")
    for kind in arguments.kinds:
        time_doors(200, kind, arguments.only, clock)  # imports and compiles
        timed = [time_doors(n_users, kind, arguments.only, clock) for n_users in arguments.users]
        for name, (last, floor, floor_name) in timed[-1].items():
            times = " | ".join(f"{size[name][0]:.2f} s" for size in timed)
            ratios = f"{last / floor:.1f}× | {last / timed[-2][name][0]:.1f}×"
            print(f"| {name} | {times} | {floor_name}, {floor:.2f} s | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
