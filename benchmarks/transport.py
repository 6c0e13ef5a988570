"""II-GOOT's two transport stages against dense `ot.emd`, and their memory on a larger data set.

python benchmarks/transport.py --data-path DATA
"""

import argparse
import resource
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import ot
import pandas as pd
from scipy.sparse import csr_array

from recbole_fair.core.group_definitions import DEFAULT_USER_GROUPS
from recbole_fair.pipeline.groups import group_users
from recbole_fair.sharing import TransportOptions, cluster_users, pair_users
from recbole_fair.sharing.similarity import as_binary, cosine_matrix, lengths

T = TypeVar("T")
STAGES = {"pairs": pair_users, "clusters": cluster_users}
ROUTES = {
    "exact": TransportOptions(),
    "approximate": TransportOptions(max_exact_pairs=0),
    "sinkhorn": TransportOptions(transport="sinkhorn"),
}


def training_history(folder: Path) -> tuple[csr_array, np.ndarray]:
    """The training part of a random 80/10/10 split of each history, and the top 5% of users."""
    table = pd.read_csv(folder / f"{folder.name}.inter", sep="\t").sample(frac=1, random_state=0)
    users, items = (pd.factorize(table[name], sort=True)[0] for name in ("user_id:token", "item_id:token"))
    place = table.groupby(users).cumcount().to_numpy()
    kept = place >= 2 * np.maximum(np.bincount(users) // 10, 1)[users]
    shape = (users.max() + 1, items.max() + 1)
    history = as_binary(csr_array((np.ones(kept.sum()), (users[kept], items[kept])), shape=shape))
    counts = lengths(history)
    return history, group_users(DEFAULT_USER_GROUPS, counts, counts, ()).membership.contains(0)


def timed(work: Callable[[], T], repeats: int = 1) -> tuple[T, float]:
    """The result, and the least time that it took."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return result, min(times)


def dense_optimum(left: csr_array, right: csr_array, sizes: np.ndarray) -> float:
    cost = 1 - cosine_matrix(left, right).toarray()
    return len(cost) - ot.emd2(np.ones(len(cost)), sizes.astype(float), cost, numItermax=2**62)


def compare_routes(history: csr_array, advantaged: np.ndarray, dense: bool) -> None:
    for stage, match in STAGES.items():
        runs = {}
        for route, options in ROUTES.items():
            match(history[:200], np.arange(200) < 10, options)  # compiles
            runs[route] = timed(partial(match, history, advantaged, options), repeats=2)
        best, best_seconds = runs["exact"]
        total = best.similarity.sum()
        for route, (plan, seconds) in runs.items():
            share = plan.similarity.sum() / total
            print(f"{stage:9}{route:12}{seconds:7.2f} s  {share:.2%} of {total:.4f}, exact={plan.exact}")
        if dense:
            # `ot.emd` takes fixed sizes, so it is told which clusters the sparse plan made the larger ones.
            partners, sizes = np.unique(best.partners, return_counts=True)
            optimum, seconds = timed(partial(dense_optimum, history[best.users], history[partners], sizes))
            print(
                f"{stage:9}{'dense emd':12}{seconds:7.2f} s  total {optimum:.4f}; "
                f"exact is {seconds / best_seconds:.1f}× faster (target: 10×)"
            )


def measure_memory(history: csr_array, advantaged: np.ndarray) -> None:
    for stage, match in STAGES.items():
        plan, seconds = timed(partial(match, history, advantaged, TransportOptions()))
        print(
            f"{stage:9}{'default':12}{seconds:7.2f} s  total {plan.similarity.sum():.4f}, exact={plan.exact}"
        )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"peak memory of the process: {peak / 1e9:.2f} GB (target: under 4 GB)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-path", type=Path, required=True)
    parser.add_argument("--dataset", default="amazon-beauty")
    parser.add_argument("--large-dataset", default="amazon-apps")
    parser.add_argument("--skip-dense", action="store_true", help="leave out the slow dense runs")
    args = parser.parse_args()
    # Memory comes first, as the dense runs would raise the peak.
    print(args.large_dataset)
    measure_memory(*training_history(args.data_path / args.large_dataset))
    print(args.dataset)
    compare_routes(*training_history(args.data_path / args.dataset), dense=not args.skip_dense)


if __name__ == "__main__":
    main()
