"""How often the tests for numbers of the whole catalogue raise a false alarm, and what they cost.

    python benchmarks/resampled_tests.py

Two simulated methods share half of each user's list and draw the rest from the same distribution, so neither
is better. A test at p < 0.05 should then fire in at most 5% of the runs. "Covers" is how often one method's
interval, where it has one, holds the mean of all runs. It ends with status 1 if a rate is clearly above 5%.
"""

import argparse
import time

import numpy as np
from scipy.stats import binom

from recbole_fair.core.exposure import Membership, rank_weights
from recbole_fair.core.grouping import Grouping
from recbole_fair.core.policy import Audience, Policy
from recbole_fair.core.rules import Rule
from recbole_fair.core.slots import Slots
from recbole_fair.measures import resampling
from recbole_fair.measures.lists import Lists
from recbole_fair.measures.measuring import measure
from recbole_fair.measures.metric import columns_for, metrics

K = 10
COLUMNS = columns_for(["GroupGini", "GroupEntropy", "MMF", "MinMaxRatio", "COV_m"], metrics)
# Users, lists for each, items, groups, and the exponent by which an item's chance falls with its rank.
CASES = {
    "long tail": (1000, 1, 3000, 20, 1.0),
    "nearly equal groups": (500, 1, 400, 8, 0.0),
    "nearly all items shown": (150, 1, 400, 4, 0.0),
    "many small groups": (500, 1, 2000, 400, 0.8),
    "30 users": (30, 1, 300, 5, 0.7),
    "5 alike lists for each user": (200, 5, 1500, 10, 1.0),
}


def two_methods(rng: np.random.Generator, case: tuple[int, int, int, int, float]) -> list[Lists]:
    """The lists of both methods. A user's several lists differ only in their first item."""
    n_users, each, n_items, n_groups, skew = case
    chances = np.arange(1, n_items + 1) ** -skew
    items = rng.choice(n_items, (2, n_users, K), p=chances / chances.sum()).repeat(each, axis=1)
    items[:, :, 0] = rng.choice(n_items, items.shape[:2], p=chances / chances.sum())
    items[1, :, 1::2] = items[0, :, 1::2]
    groups = Grouping.numbered(Membership.from_labels(np.arange(n_items) % n_groups, n_groups), minority=1)
    cap = Rule("each group's cap", groups, np.zeros(n_groups), np.full(n_groups, 1 / n_groups / 2))
    policy, audience = Policy(groups, rank_weights(K), (cap,)), Audience(np.zeros((n_users * each, 1)))
    return [Lists(Slots.of(one), policy, audience) for one in items]


def pseudo_values(lists: Lists, folds: np.ndarray) -> dict[str, dict[int, np.ndarray]]:
    """Each number's pseudo-values, as of a single seed."""
    measured, verdict = measure(lists, COLUMNS, [K], None), lists.policy.rules[0].judge(lists.reach)
    values = measured.metrics | {resampling.rule_key(verdict.rule.label): verdict.summary.value}
    left_out = resampling.without_each_fold(lists, folds, COLUMNS, measured, [verdict])
    return {key: {0: resampling.pseudo_values(values[key], one)} for key, one in left_out.items()}


def cost(rng: np.random.Generator) -> float:
    """The CPU time to resample 100,000 lists, as a multiple of that to measure their C_KL and NDKL."""
    lists = two_methods(rng, (100_000, 1, 20_000, 40, 1.0))[0]
    lists = Lists(lists.slots, lists.policy, Audience(rng.dirichlet(np.ones(40), 100_000)))
    others, folds = columns_for(["C_KL", "NDKL"], metrics), rng.integers(resampling.FOLDS, size=100_000)
    measure(lists.take(np.arange(9)), others, [K], None)  # compiles
    started = time.process_time()
    measure(lists, others, [K], None)
    measured = time.process_time()
    pseudo_values(lists, folds)
    return (time.process_time() - measured) / (measured - started)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--runs", type=int, default=400)
    runs, rng, worst = parser.parse_args().runs, np.random.default_rng(0), 0.0
    print("| case | number | false alarms | covers |\n|---|---|--:|--:|")
    for name, case in CASES.items():
        found: dict[str, list[tuple[bool, float, float]]] = {}
        for _ in range(runs):
            folds = rng.integers(resampling.FOLDS, size=case[0]).repeat(case[1])
            ours, theirs = (pseudo_values(lists, folds) for lists in two_methods(rng, case))
            for key, values in ours.items():
                test = resampling.test(values, theirs[key])
                alarm = test is not None and test.p < 0.05
                found.setdefault(key, []).append((alarm, np.nanmean(values[0]), resampling.margin(values)))
        for key, outcomes in found.items():
            alarms, estimates, margins = np.array(outcomes).T
            covered = (np.abs(estimates - estimates.mean()) <= margins)[~np.isnan(margins)]
            covers = f"{covered.mean():.1%}" if len(covered) else "no interval"
            print(f"| {name} | {key} | {alarms.mean():.1%} | {covers} |", flush=True)
            worst = max(worst, alarms.sum())
    print(f"\nResampling takes {cost(rng):.1f} times as long as measuring C_KL and NDKL.")
    return int(worst > binom.ppf(0.999, runs, 0.05))


if __name__ == "__main__":
    raise SystemExit(main())
