"""How each stage grows with the number of users, on generated data with power-law users and items.

python benchmarks/scale.py --users 100000 1000000
"""

import argparse
import resource
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from recbole_fair.experiment.plan import plan_jobs
from recbole_fair.pipeline.prepared import PreparedSplit
from recbole_fair.plugin.fitting import build_model
from recbole_fair.sharing import BorrowingOptions, TransportOptions, borrow_samples, cluster_users, pair_users


def interactions(n_users: int, n_items: int) -> tuple[np.ndarray, np.ndarray]:
    """Histories of 5 or more items with a Pareto tail, about 10 on average; item popularity follows Zipf."""
    rng = np.random.default_rng(0)
    lengths = np.minimum(5.4 * (1 + rng.pareto(2, n_users)), n_items // 20).astype(int)
    odds = 1 / (np.arange(n_items) + 10) ** 0.9
    users = np.repeat(np.arange(n_users), lengths)
    pairs = np.unique(users * n_items + rng.choice(n_items, len(users), p=odds / odds.sum()))
    return np.divmod(pairs, n_items)


def generate(folder: Path, n_users: int, n_items: int) -> int:
    pairs = np.column_stack(interactions(n_users, n_items))
    folder.mkdir()
    with (folder / f"{folder.name}.inter").open("w") as file:
        file.write("user_id:token\titem_id:token\n")
        for part in np.array_split(pairs, 100):
            file.writelines(f"{user}\t{item}\n" for user, item in part.tolist())
    return len(pairs)


def measure(n_users: int, n_items: int, folder: Path) -> dict[str, float]:
    seconds: dict[str, float] = {}

    @contextmanager
    def stage(name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        seconds[name] = time.perf_counter() - started
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"  {name:10}{seconds[name]:8.2f} s   peak so far {peak:.2f} GB", flush=True)

    name = f"users-{n_users}"
    print(f"{n_users:,} users, {generate(folder / name, n_users, n_items):,} interactions")
    (job,) = plan_jobs({"dataset": name, "data_path": str(folder), "fair": {"rerank": ["pct", "optimal"]}})
    with stage("loading"):
        (scenario,) = job.load()
    study, variants = scenario.study, [job.fair.rerankers[method][0] for method in ("pct", "optimal")]
    history, advantaged = scenario.splits.history[1:, 1:], scenario.advantaged[1:]
    # The warm-up's data is small enough for the exact route, so the approximate one is compiled here.
    pair_users(history[:200], np.arange(200) < 10, TransportOptions(max_exact_pairs=0))
    with stage("transport"):
        pair_users(history, advantaged, TransportOptions())
        cluster_users(history, advantaged, TransportOptions())
    with stage("borrowing"):
        borrow_samples(history, advantaged, BorrowingOptions())

    # An untrained BPR with a popularity term, so that its lists miss the target as a trained one's do.
    model, _ = build_model(job.model_class, job.config, scenario.splits)
    with torch.no_grad():
        model.user_embedding.weight.normal_(0, 0.3)[:, 0] = 1
        popularity = torch.from_numpy(np.log1p(scenario.splits.counts.sum(axis=0)))
        model.item_embedding.weight.normal_(0, 0.3)[:, 0] = popularity / 2
    with stage("scoring"):
        scored = PreparedSplit(study, scenario.split(scenario.splits.test, model), variants)
    for variant in variants:
        with stage(variant.method):
            reranked = scored.rerank(variant)
        print(f"    exposure {reranked.exposure[0]:.4f}, C_KL {reranked.c_kl:.4f}")
    with stage("metrics"):
        scored.measure(reranked, study.columns(["NDCG", "Hit", "C_KL", "E_m", "COV_m"]), None)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, nargs=2, default=[100_000, 1_000_000])
    parser.add_argument("--items", type=int, default=50_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print("Warming up")
        measure(3000, 2000, Path(folder))
        small, large = (measure(n_users, arguments.items, Path(folder)) for n_users in arguments.users)
    print(f"\n| stage | {arguments.users[0]:,} users | {arguments.users[1]:,} users | growth |")
    print("|---|---:|---:|---:|")
    for name in small:
        print(f"| {name} | {small[name]:.2f} s | {large[name]:.1f} s | {large[name] / small[name]:.1f}× |")


if __name__ == "__main__":
    main()
