"""`optimal` against PCT on a tuned BPR's test lists, at the target `equal`, over three seeds.

    python benchmarks/optimal_vs_pct.py --data-path dataset --output out/optimal

"Won back" is the part of PCT's loss of NDCG that `optimal` recovers, and p is a paired test over users
against PCT. A model is trained only if --output holds no models/BPR-DATASET-SEED-base-*.pth.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

import recbole_fair as rf
from recbole_fair.core.policy import Policy
from recbole_fair.core.rules import Rule
from recbole_fair.core.scores import DenseScores
from recbole_fair.experiment.plan import plan_jobs
from recbole_fair.measures.significance import GroupedLists, paired_test
from recbole_fair.plugin.checkpoints import Checkpoint
from recbole_fair.plugin.fitting import rebuild_model
from recbole_fair.reranking.building import ScoredSplit
from recbole_fair.reranking.problem import rerankers
from recbole_fair.reranking.solving import Reranked, solve
from recbole_fair.settings.sources import gather_settings
from recbole_fair.sparse import holds

TUNED_IN = {"ml-100k": "lift", "amazon-beauty": "providers", "steam-small": "providers"}  # shipped configs
TAIL, MAKEUP = {"tail": 0.8}, {"field": "category", "contains": "Makeup"}
THREE_RULES = [MAKEUP | {"min": 0.3}, TAIL | {"min": 0.3}, {"field": "brand", "max": 0.015}]
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "ml-100k, tail": ("ml-100k", TAIL),
    "amazon-beauty, Makeup": ("amazon-beauty", MAKEUP),
    "amazon-beauty, tail": ("amazon-beauty", TAIL),
    "steam-small, publisher": ("steam-small", {"field": "publisher"}),
}
AT_PCT, NEAR_PCT, COVERING = "optimal, PCT's C_KL", "optimal, PCT's C_KL + 0.03", "optimal, coverage 1"
LEAST_TOTAL = "optimal, least total"


def tuned_settings(arguments: argparse.Namespace, dataset: str, seed: int) -> dict[str, Any]:
    """The settings that train the tuned BPR, and do nothing else."""
    settings = gather_settings([TUNED_IN[dataset]], {})
    settings.pop("metrics", None)
    fair = {"seeds": [seed], "backbone": settings["fair"]["backbone"]}
    return settings | {"dataset": dataset, "data_path": arguments.data_path, "fair": fair}


def checkpoint_of(arguments: argparse.Namespace, dataset: str, seed: int) -> Path:
    """The file of the tuned BPR, which is trained if it is not stored yet."""
    stored = f"models/BPR-{dataset}-{seed}-base-*.pth"
    if not any(arguments.output.glob(stored)):
        rf.run(config_dict=tuned_settings(arguments, dataset, seed), output=arguments.output, quiet=True)
    return next(arguments.output.glob(stored))


def load(arguments: argparse.Namespace, dataset: str, seed: int, **fair: Any) -> list[Any]:
    """The policy, and the scores of the test and validation splits."""
    settings = tuned_settings(arguments, dataset, seed)
    job = plan_jobs(settings | {"fair": settings["fair"] | {"rerank": ["optimal"], **fair}})[0]
    scenario, state = job.load()[0], Checkpoint.load(checkpoint_of(arguments, dataset, seed)).state
    model, study = rebuild_model(job.model_class, job.config, scenario.splits, state), scenario.study
    splits = (scenario.split(part, model) for part in (scenario.splits.test, scenario.splits.valid))
    return [study.policy, *(ScoredSplit(s.scores, study.audience(s), s.users, s.relevant) for s in splits)]


def compare(policy: Policy, test: ScoredSplit, valid: ScoredSplit) -> Iterator[tuple[str, Reranked]]:
    def run(method: str, policy: Policy = policy, **options: Any) -> Reranked:
        return solve(method, rerankers[method].options(**options), policy, test, valid)

    pct = run("pct")
    yield from {"none": run("none"), "pct": pct, "optimal": run("optimal")}.items()
    if len(policy.groups.names) > 2:
        yield from {"boosting": run("boosting"), "optimal, least": run("optimal", max_c_kl="least")}.items()
        yield LEAST_TOTAL, run("optimal", cost="least_total")
        return
    as_pct = policy.with_target(Rule.of_shares("PCT's", policy.groups, pct.exposure))
    yield AT_PCT, run("optimal", as_pct, max_c_kl=pct.c_kl)
    yield NEAR_PCT, run("optimal", max_c_kl=pct.c_kl + 0.03)
    yield "the same, aim: score", run("optimal", max_c_kl=pct.c_kl + 0.03, aim="score")
    minority = policy.groups.membership.contains(policy.groups.minority)
    yield (
        COVERING,
        run("optimal", replace(policy, all_rules=(*policy.all_rules, rf.rule(minority, coverage=1)))),
    )


def measure(result: Reranked, test: ScoredSplit) -> tuple[np.ndarray, list[float]]:
    """Each user's NDCG; and C_KL, COV_m and the furthest that a share is from the target."""
    slots, policy = result.slots, result.policy
    gains = slots.sums(holds(test.relevant, slots.rows, slots.items) * policy.weights[slots.ranks])
    ideal = np.cumsum(policy.weights)[np.minimum(np.diff(test.relevant.indptr), policy.k) - 1]
    covered = result.reach.shown[policy.groups.membership.contains(policy.groups.minority)].mean()
    return gains / ideal, [result.c_kl, covered, np.abs(result.exposure - 1 / len(result.exposure)).max()]


def report(arguments: argparse.Namespace, case: str) -> dict[str, dict[str, float]]:
    (dataset, grouping), users = CASES[case], []
    ndcgs, others = defaultdict(list), defaultdict(list)
    for seed in arguments.seeds:
        policy, test, valid = load(arguments, dataset, seed, item_groups=grouping, target="equal")
        users.append(test.users)
        for label, result in compare(policy, test, valid):
            ndcg, rest = measure(result, test)
            ndcgs[label].append(ndcg)
            others[label].append(rest)
    lists, rows = GroupedLists(users), {}
    each = {label: np.concatenate(values) for label, values in ndcgs.items()}
    means = {label: float(lists.means(values).means[0]) for label, values in each.items()}
    for label, ndcg in each.items():
        difference, (c_kl, covered, off) = (
            paired_test(ndcg - each["pct"], lists),
            np.mean(others[label], axis=0),
        )
        won = difference.mean / (means["none"] - means["pct"])
        rows[label] = {"ndcg": means[label], "won": won, "p": difference.p, "covered": covered}
        against = " | " if label in ("none", "pct") else f"{won:.0%} | {difference.p:.2g}"
        figures = f"{means[label]:.4f} | {c_kl:.3f} | {covered:.3f} | {off:.4f}"
        print(f"| {case * (label == 'none')} | {label} | {figures} | {against} |", flush=True)
    return rows


def time_three_rules(arguments: argparse.Namespace) -> None:
    policy, test, _ = load(arguments, "amazon-beauty", arguments.seeds[0], rules=THREE_RULES)
    scores = np.empty((len(test.audience), policy.n_items), np.float32)
    for batch in test.scores:
        scores[batch.rows] = batch.on_host()
    own, seconds = solve("none", rerankers["none"].options(), policy, test), []
    for _ in range(2):  # the first call may compile
        times, split = [time.perf_counter()], ScoredSplit(DenseScores(scores), test.audience)
        torch.topk(torch.from_numpy(scores), policy.k)
        times.append(time.perf_counter())
        result = solve("optimal", rerankers["optimal"].options(), policy, split)
        seconds.append(np.diff([*times, time.perf_counter()]))
    topk, optimal = np.min(seconds, axis=0)
    cost = 1 - measure(result, test)[0].mean() / measure(own, test)[0].mean()
    print(f"Three rules on amazon-beauty: {optimal / topk:.1f}× torch.topk (goal: at most 5×)", end="; ")
    print(f"met: {result.feasible}; they cost {cost:.1%} of NDCG")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data-path", required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[2020, 2021, 2022])
    parser.add_argument("--only-speed", action="store_true", help="only time the three rules")
    arguments = parser.parse_args()
    if not arguments.only_speed:
        print("| data | reranker | NDCG | C_KL | COV_m | off target | won back | p |")
        print("|:--|:--" + "|--:" * 6 + "|")
        *pairs, steam = (report(arguments, case) for case in CASES)
        won = np.mean([rows[NEAR_PCT]["won"] for rows in pairs])
        below = sum(rows[AT_PCT]["won"] < 0 and rows[AT_PCT]["p"] < 0.05 for rows in pairs)
        print(f"\nWon back at PCT's C_KL + 0.03: {won:.0%} on average (goal: at least 30%)")
        print(f"Significantly below PCT at its own C_KL: {below} of {len(pairs)} (goal: none)")
        for case, rows in zip(list(CASES)[1:], pairs[1:], strict=False):
            covered, cost = rows[COVERING]["covered"], 1 - rows[COVERING]["ndcg"] / rows["optimal"]["ndcg"]
            print(f"Coverage, {case}: COV_m {covered:.3f} for {cost:.2%} of NDCG (goal: 1 for under 0.5%)")
        kept = steam[LEAST_TOTAL]["ndcg"] / steam["boosting"]["ndcg"]
        print(f"steam-small: {kept:.0%} of boosting's NDCG at the least total cost (goal: at least 95%)")
    time_three_rules(arguments)


if __name__ == "__main__":
    main()
