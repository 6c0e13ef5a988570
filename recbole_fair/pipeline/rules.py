"""The target and the further rules, from their settings."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from recbole_fair.core.grouping import FOCUS, OTHER, UNLABELLED, Grouping
from recbole_fair.core.rules import Rule
from recbole_fair.errors import InputError
from recbole_fair.settings.groups import RuleSpec, TargetSpec, target_label

MAX_RULE_GROUPS = 100_000


def bounded_alone(groups: Grouping, targets: Sequence[TargetSpec]) -> str | None:
    """The one group that the targets bound, among one group per value. It is then the minority."""
    named = {name for target in targets for name in (groups.names if isinstance(target, str) else target)}
    return named.pop() if len(named) == 1 and groups.names[:2] != (FOCUS, OTHER) else None


def resolve_target(target: TargetSpec, groups: Grouping) -> Rule:
    """The target as a rule on the main grouping.

    Unless the target names them, unlabelled items keep their share of the catalogue under exact shares,
    and the labelled groups divide the rest.
    """
    label = target_label(target)
    if target == "avg_equal":
        return Rule.of_shares(label, groups, groups.catalogue_shares)
    if target == "equal":
        return _with_unlabelled(label, groups, groups.labelled / groups.labelled.sum())
    if isinstance(target, str):
        raise InputError(
            f"target: unknown target '{target}'. Write equal, avg_equal, shares as in {{a: 0.3, b: 0.7}}, or "
            "a floor as in {a: {min: 0.3}}."
        )

    low, high = np.zeros(len(groups.names)), np.ones(len(groups.names))
    for name, wanted in target.items():
        group = groups.index(name, "target")
        limits = wanted if isinstance(wanted, Mapping) else {"min": wanted, "max": wanted}
        low[group], high[group] = limits.get("min", 0), limits.get("max", 1)
        if not 0 <= low[group] <= high[group] <= 1:
            raise InputError(f"target: '{name}' needs shares from 0 to 1, and min ≤ max; got {wanted}.")
    if any(isinstance(wanted, Mapping) for wanted in target.values()):
        if (low.sum() > 1 + 1e-9 and not groups.membership.overlapping) or high.sum() < 1 - 1e-9:
            raise InputError(
                f"target: the floors sum to {low.sum():g} and the ceilings to {high.sum():g}, so no "
                "exposure fits. Floors may sum to at most 1, and ceilings must sum to at least 1."
            )
        return Rule.of_bounds(label, groups, low, high)

    missing = [name for name in groups.names if name not in target and name != UNLABELLED]
    if abs(low.sum() - 1) > 1e-6:
        hint = f" It has no share for '{missing[0]}'." if missing else ""
        raise InputError(f"target: the shares sum to {low.sum():g}, and must sum to 1.{hint}")
    if missing:
        raise InputError(f"target: there is no share for '{missing[0]}'. Give every group one, 0 included.")
    shares = low / low.sum()
    return (
        Rule.of_shares(label, groups, shares)
        if UNLABELLED in target
        else _with_unlabelled(label, groups, shares)
    )


def _with_unlabelled(label: str, groups: Grouping, shares: np.ndarray) -> Rule:
    if not groups.labelled[-1]:
        kept = groups.catalogue_shares[-1]
        shares = np.append(shares[:-1] * (1 - kept), kept)
    return Rule.of_shares(label, groups, shares)


def resolve_rules(spec: RuleSpec, groups: Grouping) -> list[Rule]:
    """One on exposure and one on coverage, as the setting asks. Neither bounds unlabelled items."""
    bounded = np.array([name == FOCUS for name in groups.names]) if spec.focus else groups.labelled
    if not bounded.any():
        raise InputError(f"fair.rules: no item belongs to '{spec.label}'. Correct the rule, or remove it.")
    if np.count_nonzero(bounded) > MAX_RULE_GROUPS:
        raise InputError(
            f"fair.rules: '{spec.field}' has {bounded.sum():,} values; the limit is {MAX_RULE_GROUPS:,}."
        )
    subject, rules = spec.label if spec.focus else f"each {spec.label}", []
    if spec.focus:  # so that results name the group, where they would say `focus`
        groups = replace(groups, names=tuple(spec.label if name == FOCUS else name for name in groups.names))
    if spec.min is not None or spec.max is not None:
        limits = [
            f"{sign} {share * 100:g}%"
            for sign, share in (("≥", spec.min), ("≤", spec.max))
            if share is not None
        ]
        low, high = bounded * (spec.min or 0.0), np.where(bounded, 1.0 if spec.max is None else spec.max, 1.0)
        rules.append(Rule(f"{subject} {' and '.join(limits)}", groups, low, high))
    if spec.coverage is not None:
        label = f"{subject}: coverage ≥ {spec.coverage * 100:g}%"
        rules.append(Rule(label, groups, bounded * spec.coverage, np.ones(len(bounded)), "coverage"))
    return rules
