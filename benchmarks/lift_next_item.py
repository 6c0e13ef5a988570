"""`lift` over `Pop` with each user's last item held out, for all users and for those with at most 5 items.

python benchmarks/lift_next_item.py --data_path dataset amazon-beauty amazon-grocery-dated:shuffled

`:shuffled` puts each user's rows with equal times in a random order first, another one for each seed.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import recbole_fair as rf

SHORT = 3  # training items, which with the validation and the test item make 5


def measure(data_path: Path, case: str, seed: int) -> list[float]:
    """NDCG@10 and Hit@10 for all users, and then for those with a short history."""
    dataset, _, shuffled = case.partition(":")
    with tempfile.TemporaryDirectory() as scratch:
        if shuffled:
            rows = pd.read_csv(data_path / dataset / f"{dataset}.inter", sep="\t", dtype=str)
            data_path = Path(scratch, "data")
            (data_path / dataset).mkdir(parents=True)
            rows = rows.sample(frac=1, random_state=seed)
            rows.to_csv(data_path / dataset / f"{dataset}.inter", sep="\t", index=False)
        settings = {"data_path": str(data_path), "metrics": ["NDCG", "Hit"], "fair": {"seeds": [seed]}}
        output = Path(scratch, "out")
        results = rf.run(
            dataset=dataset, config_file_list=["lift_next"], config_dict=settings, output=output, quiet=True
        )
        users = pd.read_csv(output / results.rows[-1].per_user)
    parts = users, users[users.history_length <= SHORT]
    return [part[key].mean() for part in parts for key in ("ndcg@10", "hit@10")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", help="each as DATASET or DATASET:shuffled")
    parser.add_argument("--data_path", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[2020, 2021, 2022])
    arguments = parser.parse_args()
    print(
        "| data | NDCG@10 | range | Hit@10 | at most 5 items: NDCG@10 | Hit@10 |\n|:--|--:|--:|--:|--:|--:|"
    )
    for case in arguments.cases:
        values = np.array([measure(arguments.data_path, case, seed) for seed in arguments.seeds])
        cells = [f"{mean:.4f}" for mean in values.mean(axis=0)]
        cells.insert(1, f"{values[:, 0].min():.4f}–{values[:, 0].max():.4f}")
        print(f"| {case} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
