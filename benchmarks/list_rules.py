"""What rules in each list cost `optimal`, in accuracy and in time, on a tuned BPR for amazon-beauty.

    python benchmarks/list_rules.py --data-path dataset --output out/optimal

The shares are Makeup ≥ 30%, each brand ≤ 2%, and a ban on fragrances. The list rule is at most 2 items of a
brand. "Afterwards" applies it to the lists that keep the shares: an item over the cap drops out, and the best
allowed items fill the end of the list. Every figure is worked out from the lists. Times are CPU seconds from
scores in memory to lists, the best of --repeats. A model is trained only if --output holds none.
"""

import argparse
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from optimal_vs_pct import MAKEUP, load

from recbole_fair.core.policy import Policy
from recbole_fair.core.scores import DenseScores
from recbole_fair.measures.significance import GroupedLists, paired_test
from recbole_fair.reranking.building import ScoredSplit
from recbole_fair.reranking.problem import rerankers
from recbole_fair.reranking.solving import Reranked, solve
from recbole_fair.sparse import holds

RULES = {
    "Makeup": MAKEUP | {"min": 0.3},
    "brands": {"field": "brand", "max": 0.02},
    "ban": {"field": "category", "contains": "Fragrance", "max": 0},
    "cap": {"field": "brand", "per_list": {"max": 2}},
    "pin": {"field": "category", "contains": "Hair_Care", "per_list": {"min": 1, "within": 3}},
    "categories": {"field": "category", "per_list": {"max": 5}},
}
SHARES = ["Makeup", "brands", "ban"]
TIMED = [(SHARES, ["cap"]), (["Makeup"], ["cap"]), (SHARES, ["cap", "pin"]), (SHARES, ["cap", "categories"])]


class Beauty:
    """The test and validation scores in memory, and `RULES` as they apply to the data."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        settings = {"item_groups": MAKEUP, "rules": list(RULES.values())}
        self.policy, self.test, self.valid = load(arguments, "amazon-beauty", arguments.seed, **settings)
        self.rules = dict(zip(RULES, self.policy.rules, strict=True))
        for split in (self.test, self.valid):
            scores = np.empty((len(split.audience), self.policy.n_items), np.float32)
            for batch in split.scores:
                scores[batch.rows] = batch.on_host()
            split.scores = DenseScores(scores)

    def under(self, names: list[str]) -> Policy:
        return replace(self.policy, all_rules=tuple(self.rules[name] for name in names))

    def rerank(self, names: list[str], method: str = "optimal") -> Reranked:
        """The lists under the rules `names`, with no candidates kept from an earlier call."""
        test, valid = (
            ScoredSplit(s.scores, s.audience, s.users, s.relevant) for s in (self.test, self.valid)
        )
        return solve(method, rerankers[method].options(), self.under(names), test, valid)

    def labels(self, name: str) -> np.ndarray:
        """Each item's group among those that the rule `name` bounds, or -1."""
        rule = self.rules[name]
        labels = rule.grouping.membership.labels
        return np.where(rule.bounded[labels], labels, -1)


def capped_afterwards(beauty: Beauty, lists: np.ndarray) -> np.ndarray:
    """The `lists` without their items over the cap, filled up with the best that are allowed."""
    brands, is_banned, capped = beauty.labels("cap"), beauty.labels("ban") >= 0, lists.copy()
    for user in np.flatnonzero(over_the_cap(lists, brands)):
        scores, held, kept = beauty.test.scores.matrix[user], Counter[int](), []
        best = np.argpartition(-scores, 1000)[:1000]
        for item in dict.fromkeys([*lists[user].tolist(), *best[np.argsort(-scores[best])].tolist()]):
            if not is_banned[item] and (brands[item] < 0 or held[brands[item]] < 2):
                held[brands[item]] += 1
                kept.append(item)
            if len(kept) == lists.shape[1]:
                break
        capped[user] = kept
    return capped


def over_the_cap(lists: np.ndarray, brands: np.ndarray) -> np.ndarray:
    """A mask of the lists with three items of one brand."""
    ordered = np.sort(brands[lists], axis=1)
    return ((ordered[:, 2:] == ordered[:, :-2]) & (ordered[:, 2:] >= 0)).any(axis=1)


def accuracy(beauty: Beauty) -> None:
    shares_only = beauty.rerank(SHARES).items
    found = {
        "the model's own": beauty.rerank([], "none").items,
        "the shares": shares_only,
        "the shares, then the cap": capped_afterwards(beauty, shares_only),
        "both together": beauty.rerank([*SHARES, "cap"]).items,
    }
    weights, relevant, ndcgs = beauty.policy.weights, beauty.test.relevant, {}
    ideal = np.cumsum(weights)[np.minimum(np.diff(relevant.indptr), len(weights)) - 1]
    print("| lists | NDCG@10 | Makeup | top brand | lists over the cap | banned items | all hold |")
    print("|:--" + "|--:" * 6 + "|")
    for name, lists in found.items():
        assert lists.min() >= 0
        rows = np.repeat(np.arange(len(lists)), lists.shape[1])
        ndcgs[name] = holds(relevant, rows, lists.ravel()).reshape(lists.shape) @ weights / ideal
        exposure, brands = np.tile(weights / weights.sum() / len(lists), len(lists)), beauty.labels("cap")
        makeup = exposure[beauty.labels("Makeup")[lists.ravel()] >= 0].sum()
        brand = np.bincount(brands[lists.ravel()] + 1, exposure)[1:].max()
        over, banned = over_the_cap(lists, brands).mean(), np.count_nonzero(beauty.labels("ban")[lists] >= 0)
        hold = makeup >= 0.3 - 1e-9 and brand <= 0.02 + 1e-9 and not over and not banned
        figures = f"{ndcgs[name].mean():.4f} | {makeup:.2%} | {brand:.3%} | {over:.1%} | {banned:,}"
        print(f"| {name} | {figures} | {'yes' if hold else 'no'} |", flush=True)
    gained = ndcgs["both together"] - ndcgs["the shares, then the cap"]
    test = paired_test(gained, GroupedLists([beauty.test.users]))
    print(f"\nTogether against afterwards: {test.mean:+.5f} ± {test.margin:.5f} NDCG (p = {test.p:.2g})\n")


def speed(beauty: Beauty, repeats: int) -> None:
    def seconds(names: list[str]) -> float:
        times = []
        for _ in range(repeats):
            start = time.process_time()
            assert beauty.rerank(names).complies
            times.append(time.process_time() - start)
        return min(times)

    beauty.rerank([*SHARES, "cap"])  # it may compile
    print("| shares | list rules | seconds without | seconds with | ratio (goal: at most 1.5) |")
    print("|:--|:--|--:|--:|--:|")
    without = {names: seconds(list(names)) for names in dict.fromkeys(tuple(shares) for shares, _ in TIMED)}
    for shares, in_lists in TIMED:
        before, after = without[tuple(shares)], seconds([*shares, *in_lists])
        figures = f"{before:.2f} | {after:.2f} | {after / before:.2f}"
        print(f"| {', '.join(shares)} | {', '.join(in_lists)} | {figures} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data-path", required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=2020)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=["accuracy", "speed"])
    arguments = parser.parse_args()
    beauty = Beauty(arguments)
    if arguments.only != "speed":
        accuracy(beauty)
    if arguments.only != "accuracy":
        speed(beauty, arguments.repeats)


if __name__ == "__main__":
    main()
