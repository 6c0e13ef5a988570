"""Reranking again under other settings, on candidates that are already scored.

The cost of each rule, the cost curve and the frontier are one sweep. Each only lists its `SweepStep`s.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from recbole_fair.core.policy import Policy
from recbole_fair.core.rules import Rule
from recbole_fair.errors import InputError
from recbole_fair.pipeline.assessment import Assessment, Rescored, reached_its_aims
from recbole_fair.pipeline.prepared import UNCHANGED, PreparedSplit
from recbole_fair.pipeline.rows import defined, file_name, write_per_user
from recbole_fair.pipeline.selection import bounds_main_groups, minority_bounds
from recbole_fair.registry import Knob
from recbole_fair.reranking.problem import rerankers
from recbole_fair.reranking.solving import Reranked
from recbole_fair.results import TARGET_KNOB, Row, SweepPoint
from recbole_fair.settings.fair import Variant

# Lists × groups beyond which a curve could take longer than the run, and must be asked for.
_LARGEST_BY_DEFAULT = 1_000_000
# A share is met within a tenth of it either way, and that range must span one step of exposure.
_FEWEST_STEPS = 5
# How far a method that follows the target is asked to go, from the model's exposure to the target.
_PARTS_OF_THE_WAY = (0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 1.0)
_FEWER_PARTS = (0.25, 0.5, 0.75, 1.0)


@dataclass(frozen=True, eq=False)
class SweepStep:
    """One point to measure.

    Attributes:
        rescored: the scores to rerank.
        variant: the reranker and its options.
        about: the fields of `SweepPoint` that say what was changed, such as `share`.
        policy: what the lists are made for; by default, the study's.
        part: the share of the way from the untouched lists to that policy that is asked for.
        judged_by_study: the metrics refer to the study's policy, and not to the one asked for.
    """

    rescored: Rescored
    variant: Variant
    about: dict[str, Any]
    policy: Policy | None = None
    part: float = 1
    judged_by_study: bool = True


def sweep(
    assessment: Assessment,
    steps: Sequence[SweepStep],
    title: str,
    *,
    folder: Path | None = None,
    validates: bool = False,
) -> list[SweepPoint]:
    """Rerank and measure at each of `steps`. A step that the reranker refuses is left out, with a note.

    Args:
        assessment: the system.
        steps: what to measure.
        title: what the terminal shows meanwhile.
        folder: where each point's per-user values go, if tests will need them.
        validates: whether to measure the validation split too, where there is one.
    """
    points = []
    with assessment.display.step(title) as update:
        for done, step in enumerate(steps):
            update(done, len(steps))
            try:
                points.append(_measure_step(assessment, step, folder, validates))
            except InputError as error:
                setting = ", ".join(f"{name} {value}" for name, value in step.about.items())
                assessment.study.notes.add(
                    f"{title}: no point for {step.variant.method} ({setting}). {error}"
                )
    return points


def _measure_step(
    assessment: Assessment, step: SweepStep, folder: Path | None, validates: bool
) -> SweepPoint:
    """Rerank and measure one `step` of a sweep, on the validation split too if it `validates`."""
    study, prepared, columns = assessment.study, step.rescored.prepared, assessment.choice.columns
    judged_by = study.policy if step.judged_by_study else None

    def rerank(prepared: PreparedSplit) -> Reranked:
        policy = _part_way(prepared, step.policy or study.policy, step.part)
        variant = step.variant if policy.all_rules or step.policy is None else UNCHANGED
        return prepared.rerank(variant, policy, wants_details=False)

    reranked = rerank(prepared)
    measured = prepared.measure(reranked, columns, assessment.reference, policy=judged_by)
    point = SweepPoint(
        **assessment.system.identity,
        **step.about,
        rescore=step.rescored.variant.method,
        rerank=step.variant.method,
        target_met=reached_its_aims(reranked),
        metrics=defined(measured.metrics),
    )
    if point.without:
        point.clicks = prepared.estimate_clicks(reranked.slots, study.k)
    if validates and (earlier := prepared.validation):
        found = earlier.measure(rerank(earlier), columns, assessment.valid_reference, policy=judged_by)
        point.validation = defined(found.metrics)
    if folder is not None and measured.per_user:
        number = len(list(folder.glob("sweeps/*"))) + 1
        names = point.model, point.dataset, point.seed, point.train, point.rescore, point.rerank
        point.per_user = f"sweeps/{file_name(f'{number:04d}', *names)}.parquet"
        write_per_user(folder / point.per_user, prepared, measured.per_user)
    return point


def _part_way(prepared: PreparedSplit, policy: Policy, part: float) -> Policy:
    """The policy that asks for `part` of the change that `policy` asks of the untouched lists."""
    if part == 1:
        return policy
    verdicts = prepared.rerank(UNCHANGED, policy).verdicts
    return replace(policy, all_rules=tuple(one.rule.part_way(one.values, part) for one in verdicts))


def rule_costs(assessment: Assessment, chosen: Mapping[str, Variant], folder: Path) -> list[SweepPoint]:
    """The lists of each reranker that obeys rules, with one rule left out at a time.

    `chosen` has each reranker's variant. The per-user values go to `folder`.
    """
    policy, steps = assessment.study.policy, []
    obeying = [variant for method, variant in chosen.items() if rerankers[method].takes_rules]
    for variant, rule in product(obeying, policy.all_rules if policy.rules else ()):
        fewer = replace(policy, all_rules=tuple(other for other in policy.all_rules if other is not rule))
        steps.append(SweepStep(assessment.rescored[0], variant, {"without": rule.label}, fewer))
    return sweep(assessment, steps, "What each rule costs", folder=folder)


def quick_methods(assessment: Assessment, chosen: Mapping[str, Variant]) -> list[str]:
    """The rerankers that a curve sweeps when nobody asked for one: those that have a tier, if quick."""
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


def cost_curve(assessment: Assessment, chosen: Mapping[str, Variant]) -> list[SweepPoint]:
    """The lists of the `chosen` rerankers over a range of shares for the minority.

    The share is asked for as the study asks for its own: exactly, as a floor, or as a ceiling.
    """
    study, rescored = assessment.study, assessment.rescored[0]
    policy, groups = study.policy, study.item_groups
    own = groups.membership.totals(rescored.prepared.rerank().reach.exposure, split=True)
    low, high = minority_bounds(policy)
    policy_at: Callable[[float], Policy]
    if policy.target is not None and policy.target.divides:
        n_lists = len(rescored.prepared.split.users)
        bound, policy_at = "exactly", lambda share: _with_exact_share(policy, share, own, n_lists)
    elif high < 1 and (low == 0 or own[groups.minority or 0] > high):
        bound, policy_at = "at most", lambda share: _with_minority_bounds(policy, 0, share)
    else:
        bound, policy_at = "at least", lambda share: _with_minority_bounds(policy, share, 1)

    shares, methods = study.fair.block.cost_curve, [name for name in chosen if rerankers[name].follows_target]
    if shares is None:
        shares, methods = (
            _default_shares(policy, own[groups.minority or 0], bound),
            quick_methods(assessment, chosen),
        )
    steps = [
        SweepStep(
            rescored,
            _for_any_target(chosen[method]),
            {"share": share, "bound": bound},
            policy_at(share),
            judged_by_study=False,
        )
        for method, share in product(methods, shares)
    ]
    return sweep(assessment, steps, "Cost curve (fair.cost_curve: [] skips it)")


def _default_shares(policy: Policy, own: float, bound: str) -> list[float]:
    """Up to nine shares. Ceilings run from 0 to the minority's `own` share, and the rest past the target."""
    n_groups = len(policy.groups.names)
    stride = 1 if n_groups <= 3 else 2  # many groups make each point slow
    low, high = minority_bounds(policy, or_equal=True)
    if bound == "at most":
        shares = [float(f"{max(own, high) * step / 8:.2g}") for step in range(0, 9, stride)]
        nearest = min(shares, key=lambda share: abs(share - high))
        return sorted({*shares, round(high, 9)} - {nearest} | {round(high, 9)})
    furthest = min(1.8 * max(1 / n_groups, low, own / 1.5), 0.9)
    return [float(f"{furthest * step / 9:.2g}") for step in range(1, 10, stride)]


def _with_minority_bounds(policy: Policy, low: float, high: float) -> Policy:
    """`policy` with these bounds in place of the minority's.

    Other groups keep their bounds, unless there is only one other, whose bounds are the minority's too.
    """
    groups = policy.groups
    is_minority = np.arange(len(groups.names)) == groups.minority
    freed = is_minority | (len(groups.names) == 2 and not groups.membership.overlapping)

    def with_bounds(rule: Rule, where: np.ndarray, low: float, high: float) -> Rule:
        return replace(rule, low=np.where(where, low, rule.low), high=np.where(where, high, rule.high))

    rules = [with_bounds(r, freed, 0, 1) if bounds_main_groups(r, policy) else r for r in policy.all_rules]
    freer = replace(policy, all_rules=tuple(rule for rule in rules if rule.bounded.any()))
    target = freer.target or Rule.of_bounds("", groups, np.zeros(len(freed)), np.ones(len(freed)))
    return freer.with_target(with_bounds(target, is_minority, low, high))


def _with_exact_share(policy: Policy, share: float, own: np.ndarray, n_lists: int) -> Policy:
    """`policy` with exactly `share` for the minority. The other groups keep their `own` proportions."""
    groups = policy.groups
    is_minority = np.arange(len(own)) == groups.minority
    others = np.where(is_minority, 0, own if own[~is_minority].any() else groups.catalogue_shares)
    least = _FEWEST_STEPS * policy.weights.min() / policy.weights.sum() / n_lists
    shares = np.where(is_minority, share, divide(1 - share, others, least))
    return policy.with_target(Rule.of_shares("", groups, shares))


def divide(total: float, proportions: np.ndarray, least: float) -> np.ndarray:
    """`total` in these `proportions`, without the parts under `least`, which whole lists could not meet."""
    parts = proportions / proportions.sum() * total
    kept = np.where(parts >= min(least, parts.max()), proportions, 0)
    return kept / kept.sum() * total


def _for_any_target(variant: Variant) -> Variant:
    """`variant` without the option that was fixed for one target. A budget such as `max_c_kl` stays."""
    tuned = rerankers[variant.method].tunes
    return variant if tuned is None else variant.with_option(tuned, None)


def knob_values(knob: Knob, variants: list[Variant]) -> list[float]:
    """The values of `knob` among the `variants` that the user listed, or else the method's own."""
    listed = [variant.swept[knob.option] for variant in variants if knob.option in variant.swept]
    return list(dict.fromkeys(listed or knob.values))


def frontier(
    assessment: Assessment, chosen: Mapping[str, Variant], rows: Mapping[str, Row], folder: Path
) -> list[SweepPoint]:
    """The untouched lists under each rescorer, and each of the `chosen` rerankers along its knob.

    Every point is judged by the run's whole target, however much of it was asked for. `rows` are those of the
    chosen variants. A frontier that was asked for sweeps the knob at every listed value of the other options,
    since the best of those may differ from one level of fairness to the next.
    """
    asked_for = bool(assessment.study.fair.frontier)
    untouched = [SweepStep(one, UNCHANGED, {}) for one in assessment.rescored]
    points = frontier_points(assessment, untouched, folder)
    for method, variant in chosen.items():
        variants = _beside_knob(assessment.study.fair.rerankers[method]) if asked_for else [variant]
        steps, from_row = [step for one in variants for step in _along_knob(assessment, one)], []
        if not asked_for and steps[-1].about.get("knob") == TARGET_KNOB and steps[-1].variant == variant:
            # The whole target is the slowest to meet, and the row has already met it.
            from_row = [rows[method].as_point(**steps.pop().about)]
        points += frontier_points(assessment, steps, folder) + from_row
    return points


def frontier_points(assessment: Assessment, steps: Sequence[SweepStep], folder: Path) -> list[SweepPoint]:
    """The points at `steps`. For a frontier that was asked for, they hold what equal fairness needs."""
    asked_for = bool(assessment.study.fair.frontier)
    title = f"Frontier of {assessment.title(steps[0].variant.method)}"
    return sweep(assessment, steps, title, folder=folder if asked_for else None, validates=asked_for)


def _other_options(variant: Variant) -> str:
    """The swept options of `variant` but the one that its curve sets, as in "user_alpha=0"."""
    reranker = rerankers[variant.method]
    set_by_curve = reranker.knob.option if reranker.knob else reranker.tunes
    return ", ".join(f"{name}={value}" for name, value in variant.swept.items() if name != set_by_curve)


def _beside_knob(variants: list[Variant]) -> list[Variant]:
    """One of `variants` for each combination of the options that a curve does not set itself."""
    return list({_other_options(variant): variant for variant in variants}.values())


def _along_knob(assessment: Assessment, variant: Variant) -> Iterator[SweepStep]:
    """A reranker at each value of its knob. One that has none is asked for more and more of the target."""
    fair, rescored, reranker = assessment.study.fair, assessment.rescored[0], rerankers[variant.method]
    others = {"options": _other_options(variant)} if fair.frontier and _other_options(variant) else {}
    if knob := reranker.knob:
        for value in knob_values(knob, fair.rerankers[variant.method]):
            about = {"knob": knob.option, "value": value, **others}
            yield SweepStep(rescored, variant.with_option(knob.option, value), about)
    elif reranker.follows_target:
        for part in _PARTS_OF_THE_WAY if fair.frontier else _FEWER_PARTS:
            about = {"knob": TARGET_KNOB, "value": part, **others}
            yield SweepStep(rescored, _for_any_target(variant), about, part=part)
    else:
        yield SweepStep(rescored, variant, others)
