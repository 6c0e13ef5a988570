"""The whole `rerank` call, solver and tuning included, as a multiple of `torch.topk` on the same scores.

python benchmarks/reranking.py
python benchmarks/reranking.py --users 2000 --groups 2 --k 10 --methods pct --skip-extras
"""

import argparse
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numba
import numpy as np
import torch
from scipy.sparse import csr_array

from recbole_fair.core.exposure import Membership, rank_weights
from recbole_fair.core.grouping import Grouping
from recbole_fair.core.policy import Audience, Policy
from recbole_fair.core.rules import Rule
from recbole_fair.core.scores import DenseScores
from recbole_fair.reranking.api import rerank, rule
from recbole_fair.reranking.building import ScoredSplit
from recbole_fair.reranking.problem import rerankers
from recbole_fair.reranking.solving import Reranked, solve

LEAST = "optimal, least"
# The most that a call may take, in multiples of torch.topk, by K and the number of groups.
CELLS = [(10, 2), (10, 6), (10, 43), (50, 2), (50, 6), (50, 43)]
GOALS: dict[str, dict[tuple[int, int], float]] = {
    "optimal": dict(zip(CELLS, [2, 6, 6, 20, 20, 20], strict=True)),
    LEAST: dict(zip(CELLS, [1.25, 9.5, 10.5, 7, 17, 59.5], strict=True)),
    "fairrec": dict.fromkeys(CELLS, 10),
    **{name: dict.fromkeys(CELLS, 3) for name in ("cpfair", "p_mmf", "fa_ir", "det_const_sort")},
    **{name: {(50, 43): 8} for name in ("boosting", "regexp")},
}

FIRST_CALLS = """
import sys, time
start = time.perf_counter()
import numpy as np
from recbole_fair.reranking.api import rerank
scores = np.random.default_rng(0).normal(size=(200, 100)).astype(np.float32)
scores -= np.arange(100) % 2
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


def make_hits(scores: np.ndarray, rng: np.random.Generator) -> csr_array:
    """One held-out item for each user: the best of a few hundred at random."""
    rows, drawn = np.arange(len(scores)), rng.integers(scores.shape[1], size=(len(scores), 200))
    chosen = drawn[rows, np.take_along_axis(scores, drawn, axis=1).argmax(axis=1)]
    return csr_array((np.ones(len(rows)), (rows, chosen)), shape=scores.shape)


def call(name: str, scores: np.ndarray, hits: csr_array, groups: tuple[np.ndarray, ...], k: int) -> Reranked:
    """A method that must have validation data scans it too. Only a run can give user groups."""
    if name == LEAST:
        return rerank(scores, *groups, "optimal", k, max_c_kl="least")
    reranker, (labels, history, target) = rerankers[name], groups
    if not reranker.needs_advantaged:
        validation = (scores, hits) if reranker.validation == "required" else None
        return rerank(scores, *groups, name, k, validation=validation)
    items = Grouping.numbered(Membership.from_labels(labels, len(target)))
    users = Grouping.numbered(Membership.from_labels(hits.indices % 20 == 0, 2))
    audience = Audience(history, groupings=(replace(users, advantaged=1),))
    splits = [ScoredSplit(DenseScores(scores), audience, relevant=hits) for _ in range(2)]
    policy = Policy(items, rank_weights(k)).with_target(Rule.of_shares("target", items, target))
    return solve(name, reranker.options(), policy, *splits)


def report_cell(name: str, seconds: float, baseline: float, goal: float | None, out: Reranked) -> None:
    verdict = "" if goal is None else f"{goal:g}" + " OVER" * (seconds > goal * baseline)
    missed = "  missed" * (out.target_met is False or not out.feasible)
    print(
        f"  {name:<16}{seconds:>8.3f}{seconds / baseline:>8.2f}  {verdict:<11}{out.c_kl:>7.3f}{missed}",
        flush=True,
    )


def report_extremes(scores: np.ndarray) -> None:
    rng = np.random.default_rng(0)
    groups = make_groups(scores[:50].shape, 6, rng)
    for budget in (None, "least"):
        seconds, out = timed(partial(rerank, scores[:50], *groups, "optimal", 1000, max_c_kl=budget), 2)
        print(f"K = 1,000, 50 users, budget {budget}: {seconds:.2f} s (goal: under 1); met: {out.feasible}")
    wide = make_scores(2000, 100_000, rng)
    rules = [rule(np.arange(100_000), max=1e-3)]
    ask = partial(rerank, wide, *make_groups(wide.shape, 2, rng), "optimal", rules=rules)
    (seconds, out), baseline = timed(ask, 1), timed(partial(torch.topk, torch.from_numpy(wide), 10), 2)[0]
    print(f"100,000 ceilings, 2,000 users: {seconds / baseline:.1f}× topk; met: {out.feasible}")


def report_first_calls(methods: list[str]) -> None:
    print("First calls in a new process, in this order (the first includes the import):")
    with tempfile.TemporaryDirectory() as cache:
        for label in ("compiling", "compiled"):
            command = [sys.executable, "-c", FIRST_CALLS, *methods]
            environment = os.environ | {"NUMBA_CACHE_DIR": cache}
            times = subprocess.check_output(command, env=environment, text=True, stderr=subprocess.DEVNULL)
            print(f"  {label:<10}{times}")
    print("  (goals: optimal compiles in 4 s, and all together in 15 s)")


def main() -> None:
    names = [*rerankers, LEAST]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--users", type=int, default=20_000)
    parser.add_argument("--items", type=int, default=12_000)
    parser.add_argument("--groups", type=int, nargs="+", default=[2, 6, 43])
    parser.add_argument("--k", type=int, nargs="+", default=[10, 50])
    parser.add_argument("--methods", nargs="+", choices=names, default=names)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--skip-extras", action="store_true", help="leave out the extremes and first calls")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    vars(numba.config)["NUMBA_NUM_THREADS"] = args.threads
    logging.getLogger("recbole_fair").setLevel(logging.ERROR)  # the table shows the misses

    rng = np.random.default_rng(0)
    scores = make_scores(args.users, args.items, rng)
    hits = make_hits(scores, rng)
    each = rule(np.arange(args.items), max=0.002)  # so that the rounding is compiled too
    for name in args.methods:  # compile
        for count in (2, 3):
            call(name, scores[:400], hits[:400], make_groups(scores[:400].shape, count, rng), 10)
    rerank(scores[:400], *make_groups(scores[:400].shape, 43, rng), "optimal", rules=[each])

    print(f"{args.users:,} users × {args.items:,} items, float32, {args.threads} threads")
    print(f"  {'method':<16}{'seconds':>8}{'× topk':>8}  {'goal':<11}{'C_KL':>7}")
    for k in args.k:
        baseline, _ = timed(partial(torch.topk, torch.from_numpy(scores), k), 3)
        for count in args.groups:
            print(f"K = {k}, {count} groups; torch.topk takes {baseline:.3f} s")
            groups = make_groups(scores.shape, count, np.random.default_rng(count))
            for name in args.methods:
                seconds, out = timed(partial(call, name, scores, hits, groups, k), args.repeats)
                report_cell(name, seconds, baseline, GOALS.get(name, {}).get((k, count)), out)
    if not args.skip_extras:
        report_extremes(scores)
        on_arrays = (name for name, one in rerankers.items() if one.validation != "required")
        report_first_calls([name for name in on_arrays if name in args.methods])


if __name__ == "__main__":
    main()
