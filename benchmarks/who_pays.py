"""Who pays for the target `equal`: what each quartile of activity keeps, under `pct` and under `optimal`.

    python benchmarks/who_pays.py --data-path dataset --output out/optimal
    python benchmarks/who_pays.py --only-speed

The lists are a tuned BPR's on the test split, over three seeds. A model is trained only if --output holds no
models/BPR-DATASET-SEED-base-*.pth. `*` and `°` mark values significantly above and below `pct`'s.
"""

import argparse
import logging
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from optimal_vs_pct import CASES, checkpoint_of
from reranking import make_groups, make_scores, timed

import recbole_fair as rf
from recbole_fair.core.grouping import by_activity
from recbole_fair.measures.significance import GroupedLists, paired_test

MOVIES, BEAUTY, STEAM = "ml-100k, tail", "amazon-beauty, Makeup", "steam-small, publisher"
METRICS = ["ndcg@10", "hit@10", "ndcg_each@10"]
DEFAULT, PLAIN = "optimal", "`cost: least_total`, `max_c_kl: own`"
OPTIMAL_ROWS = {
    ("even", None): DEFAULT,
    ("even", "own"): "`max_c_kl: own`",
    ("least_total", None): "`cost: least_total`",
    ("least_total", "own"): PLAIN,
}
SPEED_GOALS = {2: 2.5, 43: 6}  # in multiples of torch.topk, by the number of groups


class Standing(NamedTuple):
    """One reranker over all seeds."""

    ndcg: float
    c_kl: float
    kept: np.ndarray  # each quartile's share of its own NDCG, from the least active
    n_below_pct: int  # of the metrics, significantly


def per_user_values(arguments: argparse.Namespace, case: str) -> dict[str, list[pd.DataFrame]]:
    """For each reranker, one table for each seed, with a row for each user."""
    (dataset, grouping), tables = CASES[case], defaultdict(list)
    fair = {"item_groups": grouping, "target": "equal", "rerank": ["pct", "optimal"], "cost_curve": []}
    fair |= {"optimal": {"cost": ["even", "least_total"], "max_c_kl": [None, "own"]}, "sweep": "all"}
    settings = {"data_path": arguments.data_path, "metrics": ["NDCG", "Hit", "NDCG_each", "C_KL"]}
    for seed in arguments.seeds:
        with tempfile.TemporaryDirectory() as folder:
            checkpoint = checkpoint_of(arguments, dataset, seed)
            given = settings | {"fair": fair}
            for row in rf.run(config_dict=given, checkpoint=checkpoint, output=folder, quiet=True).rows:
                name, options = row.rerank, row.rerank_options
                if name == "optimal":
                    name = OPTIMAL_ROWS[options["cost"], options["max_c_kl"]]
                    assert row.target_met
                tables[name].append(pd.read_csv(Path(folder) / row.per_user))
    return tables


def report(arguments: argparse.Namespace, case: str) -> dict[str, Standing]:
    """Print the rows of one data set."""
    tables = per_user_values(arguments, case)
    joined = {name: pd.concat(seeds) for name, seeds in tables.items()}
    users = pd.factorize(joined["none"].user_id)[0]
    lists = GroupedLists(np.split(users, np.cumsum([len(seed) for seed in tables["none"]])[:-1]))
    quartiles = np.concatenate(
        [by_activity(seed.history_length.to_numpy(), 4).membership.labels for seed in tables["none"]]
    )
    own, standings = np.bincount(quartiles, joined["none"]["ndcg@10"]), {}
    for name, table in joined.items():
        cells, n_below = [], 0
        for metric in METRICS:
            test, mark = paired_test((table[metric] - joined["pct"][metric]).to_numpy(), lists), ""
            if name != "none" and test is not None and test.p < 0.05:
                mark = "\\*" if test.mean > 0 else "°"
            n_below += mark == "°"
            cells.append(f"{table[metric].mean():.4f}{mark}")
        kept = np.bincount(quartiles, table["ndcg@10"]) / own
        standings[name] = Standing(table["ndcg@10"].mean(), table["c_kl@10"].mean(), kept, n_below)
        cells.append(f"{standings[name].c_kl:.3f}")
        cells.append("" if name == "none" else " ".join(f"{share:.2f}" for share in kept))
        print(f"| {case if name == 'none' else ''} | {name} | {' | '.join(cells)} |", flush=True)
    return standings


def report_goals(found: dict[str, dict[str, Standing]]) -> None:
    """Print what the default reaches beside each goal."""
    print()
    for case in (MOVIES, BEAUTY):
        default = found[case][DEFAULT]
        print(f"{case}: the quartiles lie within {np.ptp(default.kept):.3f} (goal: 0.1)", end="; ")
        print(f"metrics significantly below pct: {default.n_below_pct} (goal: none)")
    print(f"{MOVIES}: C_KL {found[MOVIES][DEFAULT].c_kl:.3f} (goal: under 0.25)")
    default, plain = found[STEAM][DEFAULT], found[STEAM][PLAIN]
    print(f"{STEAM}: the worst quartile keeps {default.kept.min():.3f} (goal: at least 0.2)", end="; ")
    print(f"NDCG is {default.ndcg / plain.ndcg:.1%} of the plain aim's (goal: at least 90%)")


def report_speed(n_users: int, n_items: int) -> None:
    """The whole default call on positive scores with history lengths, so that the even cost applies."""
    logging.getLogger("recbole_fair").setLevel(logging.ERROR)
    rng = np.random.default_rng(0)
    lengths = np.ceil(rng.lognormal(2, 1, n_users))
    scores = np.exp(make_scores(n_users, n_items, rng) / 2) * (lengths[:, None] ** 0.3).astype(np.float32)
    baseline = timed(partial(torch.topk, torch.from_numpy(scores), 10), 3)[0]
    for n_groups, goal in SPEED_GOALS.items():
        groups = make_groups(scores.shape, n_groups, np.random.default_rng(n_groups))
        call = partial(rf.rerank, scores, *groups, "optimal", history_length=lengths)
        call()  # it may compile
        seconds, out = timed(call, 3)
        assert out.complies and out.fit.cost == "even"
        print(f"{n_groups} groups: {seconds / baseline:.1f}× torch.topk (goal: at most {goal:g}×)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data-path", default="dataset")
    parser.add_argument("--output", type=Path, default=Path("out/optimal"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[2020, 2021, 2022])
    parser.add_argument("--users", type=int, default=20_000, help="for the timing")
    parser.add_argument("--items", type=int, default=12_000, help="for the timing")
    parser.add_argument("--only-speed", action="store_true", help="only time the default call")
    arguments = parser.parse_args()
    if not arguments.only_speed:
        print("| data | reranker | NDCG | Hit | NDCG_each | C_KL | kept, by quartile |")
        print("|:--|:--|--:|--:|--:|--:|:--|")
        report_goals({case: report(arguments, case) for case in (MOVIES, BEAUTY, STEAM)})
    report_speed(arguments.users, arguments.items)


if __name__ == "__main__":
    main()
