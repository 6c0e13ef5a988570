"""The baseline rerankers against their public implementations, and against `torch.topk`.

python benchmarks/peers.py --peers FOLDER

Install the peers apart from the project, as they pin other versions of its dependencies:

pip install --no-deps --target FOLDER fairdiverse holisticai FairRankTune aif360 fairsearchcore lenskit \\
    cvxpy osqp clarabel scs highspy qdldl sparsediffpy structlog more-itertools pyzmq py-cpuinfo \\
    pydantic-settings python-dotenv humanize prettytable wcwidth xopen backports.zstd isal zlib-ng deepmerge

A peer that is not installed is skipped. Times are CPU times on one thread.
"""

import argparse
import importlib
import importlib.util
import io
import logging
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

import numba
import numpy as np
import pandas as pd
import torch
from reranking import make_groups, make_scores
from scipy.special import expit
from threadpoolctl import threadpool_limits

from recbole_fair.reranking.api import rerank

K = 10
SHORTLIST = 200  # the peers that rerank one list are given only this many of the best items
TOPK_GOALS = {"cpfair": 3, "p_mmf": 3, "fairrec": 10, "fa_ir": 3, "det_const_sort": 3}

Run = Callable[[np.ndarray], Any]  # from scores to lists


def import_alone(name: str) -> ModuleType:
    """Skip the packages' own `__init__`, which import solvers and frameworks that the module does not use."""
    parts = name.split(".")
    for depth in range(1, len(parts)):
        if (package := ".".join(parts[:depth])) not in sys.modules:
            if (spec := importlib.util.find_spec(package)) is None:
                raise ModuleNotFoundError(name=package)
            sys.modules[package] = importlib.util.module_from_spec(spec)
    return importlib.import_module(name)


def shortlist(row: np.ndarray) -> np.ndarray:
    best = np.argpartition(-row, SHORTLIST)[:SHORTLIST]
    return best[np.argsort(-row[best])]


def fairdiverse(name: str, labels: np.ndarray) -> Run:
    model_class = getattr(import_alone(f"fairdiverse.recommendation.rerank_model.{name}"), name)
    model, n_groups = model_class.__new__(model_class), labels.max() + 1  # its constructor reads a data set
    model.M, model.weights, model.group_num = np.eye(n_groups)[labels], np.ones(n_groups), n_groups
    model.config = {"item_num": len(labels), "group_num": n_groups}
    model.config |= {"lambda": 1, "learning_rate": 0.5, "gamma": 0.2, "para": 0.5}
    if name == "Welf":  # its shipped settings. Ours takes 40 steps by default, to its 30.
        model.item_num = len(labels)
        model.config |= {"alpha1": 0.5, "alpha2": 2, "lambda": 0.4, "iter_num": 30}
    return lambda scores: model.rerank(expit(scores), K)


def holisticai(labels: np.ndarray) -> Run:
    module = import_alone("holisticai.bias.mitigation.inprocessing.two_sided_fairness.algorithm")
    return lambda scores: module.FairRecAlg(K, 0.5).rank(expit(scores))


def fairsearchcore(labels: np.ndarray) -> Run:
    from fairsearchcore import Fair, re_ranker
    from fairsearchcore.models import FairScoreDoc

    minimum = Fair(K, 0.5, 0.1).create_unadjusted_mtable()
    sides = [np.flatnonzero(labels == group) for group in (0, 1)]

    def best(row: np.ndarray, items: np.ndarray, protected: bool) -> list[Any]:
        items = items[np.argpartition(-row[items], K)[:K]]
        return [FairScoreDoc(item, row[item], protected) for item in items[np.argsort(-row[items])]]

    return lambda scores: [
        re_ranker.fair_top_k(K, best(row, sides[0], True), best(row, sides[1], False), minimum)
        for row in scores
    ]


def lenskit(labels: np.ndarray) -> Run:
    from lenskit.data import DatasetBuilder, ItemList
    from lenskit.logging import basic_logging
    from lenskit.reranking import FAIRReranker

    basic_logging(logging.ERROR)
    builder, items = DatasetBuilder(), np.arange(len(labels))
    builder.add_entities("item", items)
    builder.add_scalar_attribute("item", "protected", items, labels == 0)
    model, data = FAIRReranker(n=K), builder.build()
    model.train(data)
    return lambda scores: [model(ItemList(item_nums=shortlist(row), vocabulary=data.items)) for row in scores]


def fairranktune(labels: np.ndarray) -> Run:
    from FairRankTune.Rankers import DETCONSTSORT

    group_of, shares = dict(enumerate(labels)), dict.fromkeys(labels, 1 / (labels.max() + 1))

    def one(row: np.ndarray) -> Any:
        best = shortlist(row)
        return DETCONSTSORT(pd.DataFrame(best), group_of, pd.DataFrame(row[best]), shares, K)

    return lambda scores: [one(row) for row in scores]


def aif360(labels: np.ndarray) -> Run:
    from aif360.algorithms.postprocessing import DeterministicReranking
    from aif360.datasets import RegressionDataset

    groups = [{"group": group} for group in range(labels.max() + 1)]

    def one(row: np.ndarray) -> Any:
        best = shortlist(row)
        table = pd.DataFrame({"group": labels[best], "score": row[best]})
        data = RegressionDataset(table, "score", ["group"], [[1]])
        model = DeterministicReranking(groups[:1], groups[1:])
        return model.fit_predict(data, K, [1 / len(groups)] * len(groups))

    return lambda scores: [one(row) for row in scores]


@dataclass(frozen=True)
class Contest:
    method: str
    peers: dict[str, Callable[[np.ndarray], Run]]
    groups: int
    goal: int = 2
    shape: tuple[int, int] = (2000, 2000)
    peer_users: int = 2000  # a slow peer that takes the same time for every user is timed on fewer


CONTESTS = [
    Contest("cpfair", {"FairDiverse": partial(fairdiverse, "CPFair")}, 20),
    Contest("p_mmf", {"FairDiverse": partial(fairdiverse, "PMMF")}, 20, goal=100, peer_users=200),
    Contest("welf", {"FairDiverse": partial(fairdiverse, "Welf")}, 20, goal=20),
    Contest(
        "fairrec",
        {"FairDiverse": partial(fairdiverse, "FairRec"), "holisticai": holisticai},
        2,
        shape=(300, 300),
    ),
    Contest("fa_ir", {"fairsearchcore": fairsearchcore, "LensKit": lenskit}, 2),
    Contest("det_const_sort", {"FairRankTune": fairranktune, "AIF360": aif360}, 2, peer_users=100),
]


def seconds(call: Callable[[], Any]) -> float:
    """The best of three calls, or of as many as start within a second."""
    times: list[float] = []
    while len(times) < 3 and sum(times) < 1:
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return min(times)


def own_seconds(method: str, scores: np.ndarray, groups: tuple[np.ndarray, ...], k: int = K) -> float:
    labels, history, target = groups
    rerank(scores[:50], labels, history[:50], target, method, k)  # compile
    return seconds(partial(rerank, scores, labels, history, target, method, k))


def against_peers() -> None:
    print(f"Against the peers, K = {K}, in ms per user")
    print(
        f"{'method':<16}{'scores':>12}{'groups':>7}  {'peer':<15}{'theirs':>8}{'ours':>8}{'faster':>8}  goal"
    )
    for contest in CONTESTS:
        rng, (users, items) = np.random.default_rng(0), contest.shape
        scores, groups = make_scores(users, items, rng), make_groups(contest.shape, contest.groups, rng)
        ours, theirs_on = own_seconds(contest.method, scores, groups) / users, scores[: contest.peer_users]
        for peer, prepare in contest.peers.items():
            start = f"{contest.method:<16}{f'{users} × {items}':>12}{contest.groups:>7}  {peer:<15}"
            try:
                run = prepare(groups[0])
            except ModuleNotFoundError as error:
                print(f"{start}skipped: {error.name} is not installed")
                continue
            with redirect_stderr(io.StringIO()):  # progress bars
                theirs = seconds(partial(run, theirs_on)) / len(theirs_on)
            verdict = f"≥ {contest.goal}×{'' if theirs >= contest.goal * ours else '  missed'}"
            print(
                f"{start}{1000 * theirs:>8.3f}{1000 * ours:>8.4f}{theirs / ours:>7.1f}×  {verdict}",
                flush=True,
            )


def against_topk(users: int, items: int, all_groups: list[int], all_k: list[int]) -> None:
    print(f"\nAs a multiple of torch.topk, {users:,} users × {items:,} items")
    print(
        f"{'K':>3}{'groups':>7}" + "".join(f"{f'{name} (≤ {goal})':>22}" for name, goal in TOPK_GOALS.items())
    )
    scores = make_scores(users, items, np.random.default_rng(0))
    for k in all_k:
        floor = seconds(partial(torch.topk, torch.from_numpy(scores), k))
        for n_groups in all_groups:
            groups = make_groups(scores.shape, n_groups, np.random.default_rng(n_groups))
            ratios = {method: own_seconds(method, scores, groups, k) / floor for method in TOPK_GOALS}
            cells = (f"{'missed ' * (ratio > TOPK_GOALS[name])}{ratio:.2f}" for name, ratio in ratios.items())
            print(f"{k:>3}{n_groups:>7}" + "".join(f"{cell:>22}" for cell in cells), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peers", help="the folder in which the peers are installed")
    parser.add_argument("--users", type=int, default=20_000)
    parser.add_argument("--items", type=int, default=12_000)
    parser.add_argument("--groups", type=int, nargs="+", default=[2, 6, 43])
    parser.add_argument("--k", type=int, nargs="+", default=[10, 50])
    args = parser.parse_args()
    sys.path += [args.peers] if args.peers else []
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    vars(numba.config)["NUMBA_NUM_THREADS"] = 1
    with threadpool_limits(1):
        against_peers()
        against_topk(args.users, args.items, args.groups, args.k)


if __name__ == "__main__":
    main()
