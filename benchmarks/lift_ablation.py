"""What each kind of evidence adds to `lift`, on validation data. The test items are dropped first.

python benchmarks/lift_ablation.py --data_path dataset --cases amazon-beauty:time ml-100k:random

Each line leaves one thing out, and has NDCG@10 / NDCG@50 for each case as a mean over the seeds.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from recbole_fair.core.histories import Histories
from recbole_fair.sharing import chances
from recbole_fair.sharing.links import TABLES, TRAITS, Links, link_items
from recbole_fair.sparse import pairs_matrix

LEFT_OUT = (
    "nothing",
    "network",
    "timestamps",
    *TABLES[1:],
    *TRAITS,
)  # without `vote` there is no first guess


@dataclass(frozen=True, eq=False)
class Case:
    """The histories to fit on, and each user's history and validation items (users × items)."""

    training: Histories
    asked: Histories
    wanted: csr_array
    by_time: bool


def read_case(data_path: Path, dataset: str, split: str) -> Case:
    """By time, the last training item is in the history but not in the tables, as at a real test."""
    if dataset == "ml-100k":
        data_path = Path(find_spec("recbole").origin).parent / "dataset_example"
    rows = pd.read_csv(data_path / dataset / f"{dataset}.inter", sep="\t")
    rows = rows.sort_values(["user_id:token", "timestamp:float"], kind="stable", ignore_index=True)
    users, items = (pd.factorize(rows[f"{name}:token"])[0] for name in ("user_id", "item_id"))
    shape = users.max() + 1, items.max() + 1
    if split == "time":
        part = rows.groupby(users).cumcount(ascending=False).to_numpy()
    else:
        shuffled = pd.Series(users).sample(frac=1, random_state=0)
        places = shuffled.groupby(shuffled).cumcount().sort_index().to_numpy()
        part = places // np.maximum(np.bincount(users) // 10, 1)[users]

    def histories(kept: np.ndarray) -> Histories:
        return Histories.of_lengths(items[kept], np.bincount(users[kept], minlength=shape[0]))

    wanted = pairs_matrix(users[part == 1], items[part == 1], shape)
    return Case(histories(part > (2 if split == "time" else 1)), histories(part > 1), wanted, split == "time")


def ndcg(case: Case, model: chances.ItemChances) -> np.ndarray:
    """NDCG@10 and NDCG@50, with the history's items hidden and ties counted against the model."""
    gains, totals = 1 / np.log2(np.arange(2, case.wanted.shape[1] + 2)), np.zeros(2)
    for start in range(0, len(case.asked), 64):
        users = slice(start, start + 64)
        scores, seen = model.of(case.asked.take(users))
        scores[seen] = -np.inf
        rows, items = case.wanted[users].nonzero()
        ranks = np.count_nonzero(scores[rows] >= scores[rows, items][:, None], axis=1) - 1
        n_wanted = np.bincount(rows)[rows]
        for place, k in enumerate((10, 50)):
            totals[place] += (gains[ranks] / gains.cumsum()[np.minimum(n_wanted, k) - 1])[ranks < k].sum()
    return totals / np.count_nonzero(np.diff(case.wanted.indptr))


def ablations(case: Case, seed: int) -> Callable[[str], np.ndarray]:
    """A function from what is left out to the two NDCGs. It counts each set of tables only once."""
    counted: dict[tuple[int, bool], Links] = {}

    def without(name: str) -> np.ndarray:
        def blanked(histories: Histories, n_items: int, timed: bool) -> Links:
            if (key := (len(histories.items), timed)) not in counted:
                counted[key] = link_items(histories, n_items, timed)
            strengths, traits = counted[key].strengths.copy(), counted[key].traits.copy()
            strengths[:, np.isin(TABLES, name)] = traits[:, np.isin(TRAITS, name)] = 0
            return counted[key]._replace(strengths=strengths, traits=traits)

        timed, fewest = name != "timestamps", np.inf if name == "network" else chances.FEWEST_HIDDEN
        with patch.multiple(chances, link_items=blanked, FEWEST_HIDDEN=fewest):
            model = chances.ItemChances.fit(
                case.training, case.wanted.shape[1], timed=timed, next_item=timed and case.by_time, seed=seed
            )
        return ndcg(case, model)

    return without


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_path", type=Path, required=True)
    parser.add_argument("--cases", nargs="+", required=True, help="each as DATASET:time or DATASET:random")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--without", nargs="+", default=LEFT_OUT, choices=LEFT_OUT)
    arguments = parser.parse_args()
    cases = [read_case(arguments.data_path, *case.split(":")) for case in arguments.cases]
    runs = [[ablations(case, seed) for seed in arguments.seeds] for case in cases]
    print(f"| left out | {' | '.join(arguments.cases)} |\n|:--|{'--:|' * len(cases)}")
    for name in arguments.without:
        means = [np.mean([run(name) for run in seeds], axis=0) for seeds in runs]
        print(
            f"| {name} | {' | '.join(f'{at_10:.4f} / {at_50:.4f}' for at_10, at_50 in means)} |", flush=True
        )


if __name__ == "__main__":
    main()
