"""Scoring a model on a GPU and finding its candidates, against scoring and `torch.topk` there.

    python benchmarks/gpu.py --data-path dataset

The model is an untrained BPR, as its weights do not change the work. Each time is the best of three.
"""

import argparse
import time
from collections.abc import Callable
from unittest import mock

import torch

from recbole_fair.core.exposure import Membership
from recbole_fair.plugin.config import build_config
from recbole_fair.plugin.data.splits import Splits
from recbole_fair.plugin.evaluation import scoring
from recbole_fair.plugin.fitting import build_model
from recbole_fair.plugin.models import find_model
from recbole_fair.reranking.candidates import select_candidates

K = 10


def best_time(work: Callable[[], object]) -> float:
    seconds = []
    for _ in range(3):
        started = time.perf_counter()
        work()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - started)
    return min(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data-path", required=True)
    parser.add_argument("--dataset", default="amazon-beauty")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.exit(1, "This benchmark needs a GPU.\n")
    config = build_config("BPR", arguments.dataset, {"data_path": arguments.data_path})
    splits = Splits.load(config)
    model = build_model(find_model("BPR"), config, splits)[0]
    scores = scoring.ModelScores(model, splits.test)
    with mock.patch.object(scoring, "_CELLS_PER_GPU_BATCH", scoring._CELLS_PER_BATCH):
        in_small_batches = scoring.ModelScores(model, splits.test)

    topk = best_time(lambda: [batch.scores.topk(K).indices.cpu() for batch in scores])
    print(f"{torch.cuda.get_device_name()}: scoring and torch.topk take {topk:.3f} s")
    for n_groups in (2, 43):
        groups = Membership.from_labels(torch.arange(scores.n_items).numpy() % n_groups, n_groups)

        def candidates(source: scoring.ModelScores, groups: Membership = groups) -> float:
            return best_time(lambda: source.map(lambda batch: select_candidates(batch.scores, groups, K)))

        large, small = candidates(scores), candidates(in_small_batches)
        print(
            f"{n_groups} groups: scoring and candidates take {large:.3f} s, {large / topk:.1f}× that; "
            f"batches sized for a CPU take {small / large:.1f}× as long"
        )
    print(f"Peak memory: {torch.cuda.max_memory_allocated() / 1e9:.1f} GB")


if __name__ == "__main__":
    main()
