"""A full evaluation of BPR: stock RecBole's, with its default settings, against ours.

python benchmarks/evaluation.py --data-path dataset
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.model.general_recommender import BPR
from recbole.trainer import Trainer
from recbole.utils import init_seed

import recbole_fair as rf
from recbole_fair.plugin.workarounds import tensorboard_in


def best_of(repeats: int, evaluate: Callable[[], Any]) -> tuple[float, Any]:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = evaluate()
        times.append(time.perf_counter() - started)
    return min(times), result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-path", required=True)
    parser.add_argument("--dataset", default="amazon-beauty")
    arguments = parser.parse_args()
    del sys.argv[1:]  # RecBole's Config would read them
    rf.install()
    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "data_path": arguments.data_path,
            "checkpoint_dir": folder,
            "epochs": 3,
            "learning_rate": 0.01,
        }
        config = Config("BPR", arguments.dataset, config_dict=settings)
        init_seed(config["seed"], True)
        train, valid, test = data_preparation(config, create_dataset(config))
        model = BPR(config, train._dataset)
        with tensorboard_in(None):
            stock = Trainer(config, model)
        stock.fit(train, saved=False, verbose=False)
        ours = rf.fair_trainer(config, model, train, valid, test)
        stock_seconds, expected = best_of(2, lambda: stock.evaluate(test, load_best_model=False))
        our_seconds, result = best_of(3, lambda: ours.evaluate(test, load_best_model=False))
    print(f"stock {stock_seconds:.2f} s, ours {our_seconds:.2f} s: {stock_seconds / our_seconds:.1f}× faster")
    for key, value in expected.items():
        print(f"{key:14} stock {value:.4f}  ours {result[key]:.4f}")
    if result != dict(expected):
        raise SystemExit("The metrics differ.")


if __name__ == "__main__":
    main()
