"""The whole `rerank` call, solver and tuning included, as a multiple of `torch.topk` on the same scores.

python benchmarks/reranking.py
python benchmarks/reranking.py --users 2000 --groups 2 --k 10 --methods pct --skip-compile
"""

import argparse
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
import torch

from recbole_fair.reranking.api import rerank
from recbole_fair.reranking.candidates import top_k
from recbole_fair.reranking.problem import rerankers

FIRST_CALLS = """
import sys, time
start = time.perf_counter()
import numpy as np
from recbole_fair.reranking.api import rerank
scores = np.random.default_rng(0).normal(size=(200, 100)).astype(np.float32)
for method in sys.argv[1:]:
    rerank(scores, np.arange(100) % 2, np.full((200, 2), 0.5), [0.5, 0.5], method)
    print(f"{method} {time.perf_counter() - start:.2f} s", end="  ")
    start = time.perf_counter()
"""


def make_scores(users: int, items: int, rng: np.random.Generator) -> np.ndarray:
    """A factor model with a popularity term. Each user's few seen items are hidden."""
    factors = rng.standard_normal((users, 32), np.float32), rng.standard_normal((32, items), np.float32)
    scores = factors[0] / np.float32(32**0.5) @ factors[1]
    scores += rng.standard_normal(items, np.float32) / 2
    np.put_along_axis(scores, rng.integers(items, size=(users, 10)), -np.inf, axis=1)
    return scores


def make_groups(shape: tuple[int, ...], groups: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Item groups whose sizes span a factor of four, histories of 10 items, and an equal target."""
    sizes = np.geomspace(1, 4, groups)
    sizes /= sizes.sum()
    history = rng.multinomial(10, rng.dirichlet(2 * groups * sizes, shape[0])) / 10
    return rng.choice(groups, shape[1], p=sizes), history, np.full(groups, 1 / groups)


def timed(call: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    """The best time and the result. Slow calls, whose times vary little, are not repeated."""
    times: list[float] = []
    while len(times) < repeats and sum(times) < 1:
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def report_first_calls(methods: list[str]) -> None:
    print("\nFirst calls in a new process, in this order (the first includes the import):")
    with tempfile.TemporaryDirectory() as cache:
        for label in ("compiling", "compiled"):
            command = [sys.executable, "-c", FIRST_CALLS, *methods]
            times = subprocess.check_output(command, env=os.environ | {"NUMBA_CACHE_DIR": cache}, text=True)
            print(f"  {label:<10}{times}")


def main() -> None:
    item_side = [name for name, reranker in rerankers.items() if not reranker.user_side]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--users", type=int, default=20_000)
    parser.add_argument("--items", type=int, default=12_000)
    parser.add_argument("--groups", type=int, nargs="+", default=[2, 6, 43])
    parser.add_argument("--k", type=int, nargs="+", default=[10, 50])
    parser.add_argument("--methods", nargs="+", choices=item_side, default=item_side)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--skip-compile", action="store_true", help="leave out the first-call times")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    vars(numba.config)["NUMBA_NUM_THREADS"] = args.threads
    logging.getLogger("recbole_fair").setLevel(logging.ERROR)  # the table shows the misses

    rng = np.random.default_rng(0)
    scores = make_scores(args.users, args.items, rng)
    labels, history, target = make_groups(scores.shape, 2, rng)
    for method in args.methods:  # compile
        rerank(scores[:100], labels, history[:100], target, method)

    print(f"{args.users:,} users × {args.items:,} items, float32, {args.threads} threads")
    print(f"{'K':>3} {'groups':>6}  {'method':<11}{'seconds':>8}{'× topk':>8}{'off target':>12}{'C_KL':>8}")
    for k in args.k:
        baseline, _ = timed(partial(torch.topk, torch.from_numpy(scores), k), args.repeats)
        plain, _ = timed(partial(top_k, scores, k), args.repeats)
        for name, seconds in (("torch.topk", baseline), ("top_k", plain)):
            print(f"{k:>3} {'':>6}  {name:<11}{seconds:>8.3f}{seconds / baseline:>8.2f}")
        for groups in args.groups:
            labels, history, target = make_groups(scores.shape, groups, np.random.default_rng(groups))
            for method in args.methods:
                seconds, out = timed(
                    partial(rerank, scores, labels, history, target, method, k), args.repeats
                )
                print(
                    f"{k:>3} {groups:>6}  {method:<11}{seconds:>8.3f}{seconds / baseline:>8.2f}"
                    f"{np.abs(out.exposure - target).max():>12.4f}{out.c_kl:>8.3f}"
                    f"{'  missed' if out.target_met is False else ''}",
                    flush=True,
                )
    if not args.skip_compile:
        report_first_calls(args.methods)


if __name__ == "__main__":
    main()
