"""The cost of a training step with the inter loss, and with the faster settings, over the backbone's own.

python benchmarks/training_step.py --data-path dataset
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from recbole.data import create_dataset
from recbole.trainer import Trainer
from recbole.utils import init_seed
from scipy.sparse import csr_array

from recbole_fair.groups import UserGrouping, split_users
from recbole_fair.plugin.config import build_config
from recbole_fair.plugin.models import find_model
from recbole_fair.plugin.training import TrainingContext, TrainingHooks, train_loader, training_methods
from recbole_fair.plugin.workarounds import tensorboard_in

SETTINGS = {"default": {}, "fast": {"fused_optimizer": True, "csr_graph": True}}
VARIANTS = [("base", {}), ("inter", {"move_centre": False}), ("inter", {"move_centre": True})]


class HookedTrainer(TrainingHooks, Trainer):
    pass


class Batches(list):
    """Batches made beforehand, so that the loader's time does not flatter the ratio."""

    def __init__(self, loader: Any, count: int) -> None:
        super().__init__(islice(loader, count))
        self._dataset, self.times = loader._dataset, loader.times


def context_of(split: Any, seed: int, plans: Path) -> TrainingContext:
    history = (csr_array(split.inter_matrix("csr")) > 0).astype(np.float32)
    top = UserGrouping.model_validate({"top": 0.05})
    advantaged = np.append(False, split_users(top, history.sum(axis=1)[1:]))
    ids = split.field2id_token
    return TrainingContext(history, advantaged, ids[split.uid_field], ids[split.iid_field], seed, plans)


def step_times(trainers: list[Any], batches: Batches, rounds: int, clock: Callable[[], float]) -> np.ndarray:
    """Trainers × rounds: seconds per step. The trainers take turns, after a round to warm up."""
    times = np.zeros((len(trainers), rounds + 1))
    for epoch in range(rounds + 1):
        for index, trainer in enumerate(trainers):
            start = clock()
            trainer._train_epoch(batches, epoch)
            times[index, epoch] = (clock() - start) / len(batches)
    return times[:, 1:]


def measure(model: str, arguments: argparse.Namespace, folder: Path) -> None:
    common = {"data_path": arguments.data_path, "checkpoint_dir": str(folder)}
    config = build_config(model, arguments.dataset, common)
    init_seed(config["seed"], True)
    dataset = create_dataset(config)
    split = dataset.build()[0]
    context = context_of(split, config["seed"], folder)
    trainers = []
    for settings in SETTINGS.values():
        config = build_config(model, arguments.dataset, common | settings)
        for method, options in VARIANTS:
            with tensorboard_in(None):
                trainer = HookedTrainer(config, find_model(model)(config, split).to(config["device"]))
            trainer.use_method(method, training_methods[method].options(**options), context)
            trainers.append(trainer)

    # On one thread, processor time is the same measure and does not count other programs.
    alone = torch.get_num_threads() == 1 and config["device"].type == "cpu"
    for size in arguments.batch_sizes:
        config["train_batch_size"] = size
        batches = Batches(train_loader(config, dataset, split), arguments.steps)
        times = step_times(
            trainers, batches, arguments.rounds, time.process_time if alone else time.perf_counter
        )
        # Ratios within a round, so that the machine's slower moments cancel.
        for name, (own, fixed, moving) in zip(SETTINGS, np.split(times, len(SETTINGS)), strict=True):
            print(
                f"{model:<9}{size:>6}  {name:<8}{np.median(own) * 1e3:>9.1f}"
                f"{np.median(times[0] / own):>9.2f}×"
                f"{np.median(fixed / own):>13.2f}×{np.median(moving / own):>14.2f}×"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-path", required=True)
    parser.add_argument("--dataset", default="amazon-beauty")
    parser.add_argument("--models", nargs="+", default=["BPR", "LightGCN"])
    parser.add_argument("--batch-sizes", nargs="+", type=int, default=[2048, 8192])
    parser.add_argument("--steps", type=int, default=4, help="steps in a round")
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    print(
        f"{arguments.dataset}, {torch.get_num_threads()} threads. Target for the inter loss: 1.20× at most."
    )
    print("model     batch  settings  step ms  speed-up  fixed centre  moving centre")
    with tempfile.TemporaryDirectory() as folder:
        for model in arguments.models:
            measure(model, arguments, Path(folder))


if __name__ == "__main__":
    main()
