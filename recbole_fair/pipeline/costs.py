"""What fairness costs, measured on candidates that are already scored: each rule, and a range of targets."""

from dataclasses import replace
from itertools import product

import numpy as np

from recbole_fair.core.policy import Policy
from recbole_fair.core.rules import Rule
from recbole_fair.errors import InputError
from recbole_fair.pipeline.assessment import Assessment, complies
from recbole_fair.pipeline.prepared import UNCHANGED
from recbole_fair.pipeline.rows import defined
from recbole_fair.pipeline.selection import wanted_exposure
from recbole_fair.reranking.problem import rerankers
from recbole_fair.results import CostPoint, RuleCost
from recbole_fair.settings.fair import Variant

# Lists × groups beyond which a curve could take longer than the run, and must be asked for.
_LARGEST_BY_DEFAULT = 1_000_000
# A share is met within a tenth of it either way, and that range must span one step of exposure.
_FEWEST_STEPS = 5


def rule_costs(assessment: Assessment, chosen: dict[str, Variant]) -> list[RuleCost]:
    """The lists of each reranker that obeys rules, with one of them left out at a time."""
    stage, policy = assessment.rescored[0].stage, assessment.study.policy
    obeying = [
        variant for method, variant in chosen.items() if rerankers[method].takes_rules and policy.rules
    ]
    costs = []
    with assessment.display.step("What each rule costs"):
        for variant, rule in product(obeying, policy.all_rules):
            fewer = replace(policy, all_rules=tuple(other for other in policy.all_rules if other is not rule))
            reranked = stage.rerank(variant if fewer.all_rules else UNCHANGED, fewer)
            measured = stage.measure(reranked, assessment.choice.columns, assessment.reference, policy=policy)
            about = {**assessment.system.identity, "rerank": variant.method}
            costs.append(RuleCost(**about, without=rule.label, metrics=defined(measured.metrics)))
    return costs


def quick_methods(assessment: Assessment, chosen: dict[str, Variant]) -> list[str]:
    """The rerankers that a curve sweeps when nobody asked for one: those of the highest tiers, if quick."""
    study = assessment.study
    methods = [name for name in chosen if rerankers[name].follows_target and study.policy.all_rules]
    methods = [name for name in methods if study.policy.target or rerankers[name].takes_rules]
    methods = [name for name in methods if rerankers[name].tier] or methods[:1]
    groups = {name: 1 if rerankers[name].takes_rules else len(study.item_groups.names) for name in methods}
    quick = [n for n in methods if len(assessment.system.reported.users) * groups[n] <= _LARGEST_BY_DEFAULT]
    if len(quick) < len(methods):
        study.notes.add(
            f"A curve would be slow at this size for {', '.join(n for n in methods if n not in quick)}. To "
            "measure one, list shares in fair.cost_curve or name a metric in fair.frontier."
        )
    return quick


def cost_curve(assessment: Assessment, chosen: dict[str, Variant]) -> list[CostPoint]:
    """Vary the minority's share. Under bounds it is a floor; else the others keep the model's proportions."""
    study, stage = assessment.study, assessment.rescored[0].stage
    policy, groups = study.policy, study.item_groups
    own = groups.membership.totals(stage.rerank().reach.exposure, split=True)
    shares, methods = study.fair.block.cost_curve, [name for name in chosen if rerankers[name].follows_target]
    if shares is None:
        reach = 1.8 * max(1 / len(groups.names), wanted_exposure(policy)[0], own[groups.minority] / 1.5)
        steps = range(1, 10, 1 if len(groups.names) <= 3 else 2)  # many groups make each point slow
        shares = [float(f"{min(reach, 0.9) * step / 9:.2g}") for step in steps]
        methods = quick_methods(assessment, chosen)

    points = []
    with assessment.display.step("Cost curve (--fair.cost_curve=[] skips it)") as update:
        for done, (method, share) in enumerate(product(methods, shares)):
            update(done, len(methods) * len(shares))
            target = _target_at(share, own, policy, len(stage.split.users))
            try:
                reranked = stage.rerank(for_any_target(chosen[method]), policy.with_target(target))
            except InputError as error:
                study.notes.add(f"The cost curve has no point for {method} at {share:g}: {error}")
                continue
            metrics = defined(
                stage.measure(reranked, assessment.choice.columns, assessment.reference).metrics
            )
            about = {**assessment.system.identity, "rerank": method}
            points.append(CostPoint(**about, share=share, target_met=complies(reranked), metrics=metrics))
    return points


def _target_at(share: float, own: np.ndarray, policy: Policy, n_lists: int) -> Rule:
    groups = policy.groups
    is_minority = np.arange(len(own)) == groups.minority
    if policy.target is None or not policy.target.divides:
        return Rule.of_bounds("", groups, share * is_minority, np.ones(len(own)))
    others = (own if own[~is_minority].any() else groups.catalogue_shares) * ~is_minority
    least = _FEWEST_STEPS * policy.weights.min() / policy.weights.sum() / n_lists
    return Rule.of_shares("", groups, share * is_minority + divide(1 - share, others, least))


def divide(total: float, proportions: np.ndarray, least: float) -> np.ndarray:
    """`total` in these proportions, without the parts under `least`, which whole lists could not meet."""
    parts = proportions / proportions.sum() * total
    kept = proportions * (parts >= min(least, parts.max()))
    return kept / kept.sum() * total


def for_any_target(variant: Variant) -> Variant:
    """Without the option that was fixed for one target. A budget such as `max_c_kl` stays."""
    tuned = rerankers[variant.method].tunes
    return variant if tuned is None else variant.with_option(tuned, None)
