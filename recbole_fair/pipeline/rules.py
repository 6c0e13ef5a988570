"""From the rules in the settings to the bounds of each group, on one data set. The target is the first."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from recbole_fair.core.bounds_formula import BoundsFormula, beside_unlabelled
from recbole_fair.core.exposure import rank_weights
from recbole_fair.core.group_definitions import ItemGrouping, as_numbers
from recbole_fair.core.grouping import FOCUS, OTHER, UNLABELLED, Grouping
from recbole_fair.core.notes import Notes
from recbole_fair.core.policy import Policy
from recbole_fair.core.rules import ROUNDING, Rule
from recbole_fair.core.users_and_items import Labels, UsersAndItems
from recbole_fair.errors import InputError, option
from recbole_fair.files.reading.header import shorten
from recbole_fair.pipeline.groups import doubtful_labels, group_items, main_grouping, user_groups
from recbole_fair.reranking.problem import MAX_GROUPS
from recbole_fair.settings.fair import FairSettings
from recbole_fair.settings.rules import RuleSpec, Shares, as_bounds

MAX_RULE_GROUPS = 100_000
_MOST_VALUES_NAMED = 8
_SIGNS = {"min": "≥", "max": "≤"}


def make_policies(known: UsersAndItems, notes: Notes, fair: FairSettings, k: int) -> list[Policy]:
    """One policy for each target, or one without a target. Each has all the further rules.

    Args:
        known: The items' labels and the training interactions.
        notes: Receives what the run should announce about the groups.
        fair: The settings.
        k: The length of a list.
    """
    popularity = known.counts.sum(axis=0)[known.padding :]
    main = main_grouping(known, fair)
    # A ban on what is out of stock must still be accepted, and served, on a day when nothing is.
    on_focus = [spec for spec in fair.rules if spec.focus]
    need_items = {fair.item_grouping, *(spec.grouping for spec in on_focus if not spec.only_restricts)}
    may_be_empty = {spec.grouping for spec in on_focus} - need_items

    @cache
    def grouped(spec: ItemGrouping) -> Grouping:
        labels = known.item_labels(spec.field) if spec.field else ()
        notes.extend(doubtful_labels(labels))
        where = "item_groups" if spec == main else "fair.rules"
        groups = group_items(spec, labels, popularity, where, may_be_empty=spec in may_be_empty)
        if spec in may_be_empty and not groups.sizes[0]:
            notes.add(_without_items_note(spec, labels))
        return groups.padded(known.padding)

    main_groups = _as_main_groups(grouped(main), main, fair)

    def resolved(specs: Sequence[RuleSpec]) -> list[Rule]:
        by_label = {}  # a rule that is given twice counts once
        for spec in specs:
            if spec.users is not None:
                rule = loss_rule(user_groups(known, spec.users), spec.max_loss or 0.0)
                by_label[rule.label] = rule
                continue
            groups = grouped(spec.grouping) if spec.names_groups else main_groups
            for rule in resolve_rules(spec, groups, _merit(spec, groups, known)):
                by_label[rule.label] = rule
                if spec.relative_to and spec.max and (banned := np.count_nonzero(rule.high == 0)):
                    notes.add(f"“{rule.label}” allows no exposure to groups whose share is 0: {banned:,}.")
        return list(by_label.values())

    policy = Policy(main_groups, rank_weights(k, fair.block.weighting), tuple(resolved(fair.rules)))
    for rule in policy.list_rules:
        rule.check_room(k)
    return [policy.with_target(target) for target in resolved(fair.targets)] or [policy]


def _without_items_note(spec: ItemGrouping, labels: Labels) -> str:
    """Says that the group `focus` is empty, and names some of the `labels`, so that a mistake shows."""
    values = sorted({f"'{shorten(name)}'" for names in labels for name in names})
    listed = ", ".join(values[:_MOST_VALUES_NAMED]) + (
        " and more" if len(values) > _MOST_VALUES_NAMED else ""
    )
    return (
        f"No item belongs to “{spec.label}”, so its rule restricts nothing until one does. Check that this "
        f"is as you expect. '{spec.field}' holds {listed or 'no value'}."
    )


def _as_main_groups(groups: Grouping, spec: ItemGrouping, fair: FairSettings) -> Grouping:
    """`groups` with their minority, unless they are too few or too many to be the main groups."""
    count = np.count_nonzero(groups.labelled)
    fewest = 1 if fair.rules and not fair.item_grouping else 2  # a rule's grouping need not split the items
    if count < fewest:
        found = f"puts every labelled item in '{groups.names[0]}'" if count else "finds no label on any item"
        raise InputError(
            f"item_groups {spec.model_dump(exclude_none=True)} {found}, so a group is empty. Choose a rule "
            "that splits them."
        )
    if count > MAX_GROUPS and fair.item_grouping:
        raise InputError(
            f"item_groups: '{spec.field}' has {count:,} values, and the limit is {MAX_GROUPS:,} groups. Use "
            "`contains`, `at_least` or a coarser field, and bound this one in fair.rules."
        )
    if fair.block.minority:
        return replace(groups, minority=groups.index(fair.block.minority, "minority"))
    if bounded := bounded_alone(groups, fair.targets):
        return replace(groups, minority=groups.index(bounded, "target"))
    return groups


def bounded_alone(groups: Grouping, targets: Sequence[RuleSpec]) -> str | None:
    """The one of `groups` that the `targets` bound, if there is just one and no `focus`: the minority."""
    named: set[str] = set()
    for target in targets:
        named.update(target.shares if isinstance(target.shares, Mapping) else groups.names)
    return named.pop() if len(named) == 1 and groups.names[:2] != (FOCUS, OTHER) else None


def _merit(spec: RuleSpec, groups: Grouping, known: UsersAndItems) -> np.ndarray | None:
    """Each item's amount of what the rule measures its groups against; None if it has no such measure."""
    if "demand" in (spec.shares, spec.relative_to):
        if not known.counts.nnz:
            raise InputError(f"`demand` counts past interactions. Give {option('history')}.")
        return known.counts.sum(axis=0).astype(float)
    if spec.relative_to == "catalogue":
        return np.pad(np.ones(len(known.item_ids) - known.padding), (known.padding, 0))
    if spec.relative_to is None:
        return None

    subject = f"fair.rules: relative_to needs one number per item, and '{spec.relative_to}'"
    merit = np.pad(as_numbers(known.item_labels(spec.relative_to), subject), (known.padding, 0))
    in_no_group = ~groups.labelled[groups.membership.labels]
    merit[np.isnan(merit) & in_no_group] = 0
    usable = np.isfinite(merit) & (merit >= 0)
    if not usable.all():
        item = int(usable.argmin())
        found = "no value" if np.isnan(merit[item]) else f"{merit[item]:g}"
        raise InputError(f"{subject} has {found} for item '{known.item_ids[item]}'. Give it 0 or more.")
    if not merit.any():
        raise InputError(f"{subject} is 0 for all of them, so no group has a share of it.")
    return merit


def resolve_rules(spec: RuleSpec, groups: Grouping, merit: np.ndarray | None = None) -> list[Rule]:
    """The rules that one setting asks for: on exposure, on coverage, on each list, or several of these.

    Args:
        spec: The setting.
        groups: The groups that it is about. `min`, `max` and `coverage` never bound unlabelled items.
        merit: For `relative_to` and for the shares `demand`, each item's amount of it.
    """
    if spec.shares is not None:
        if not spec.names_groups:
            return [resolve_target(spec.shares, groups, merit)]
        rule = resolve_target(spec.shares, groups, merit, "fair.rules")
        shares = _by_segment(replace(rule, label=f"{spec.label}: {rule.label}", is_target=False), spec.by)
        return [shares, *resolve_rules(spec.model_copy(update={"shares": None}), groups)]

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
        rules.append(_by_segment(_on_exposure(spec, subject, groups, bounded, merit), spec.by))
    if spec.per_list is not None:
        rules.append(
            Rule.in_each_list(f"{subject}: {spec.per_list.in_words}", groups, bounded, spec.per_list)
        )
    if spec.coverage is not None:
        label = f"{subject}: coverage ≥ {spec.coverage * 100:g}%"
        floors = np.where(bounded, spec.coverage, 0.0)
        rules.append(Rule(label, groups, floors, np.ones(len(bounded)), "coverage"))
    return rules


def _by_segment(rule: Rule, column: str | None) -> Rule:
    """The `rule` within each value of `column`, if there is one."""
    return rule if column is None else replace(rule, label=f"{rule.label} in each {column}", by=column)


def loss_rule(users: Grouping, max_loss: float) -> Rule:
    """The rule that no group of `users` loses more than `max_loss`. It leaves unlabelled users alone."""
    label = f"users by {users.label}: loss ≤ {max_loss * 100:g}%"
    return Rule(label, users, np.zeros(len(users.names)), np.where(users.labelled, max_loss, 1.0), "loss")


def _on_exposure(
    spec: RuleSpec, subject: str, groups: Grouping, bounded: np.ndarray, merit: np.ndarray | None
) -> Rule:
    """The rule that `min` and `max` make for the `bounded` groups."""
    given = {side: getattr(spec, side) for side in _SIGNS if getattr(spec, side) is not None}
    if merit is None:
        wanted = " and ".join(f"{_SIGNS[side]} {share * 100:g}%" for side, share in given.items())
    else:
        wanted = " and ".join(f"{_SIGNS[side]} {multiple:g}×" for side, multiple in given.items())
        wanted += f" its share of {'the catalogue' if spec.relative_to == 'catalogue' else spec.relative_to}"
    formula = BoundsFormula(**given, relative_to=spec.relative_to)
    low, high = formula.bounds(groups, bounded, merit)
    if low.max() > 1 + ROUNDING:
        raise InputError(
            f"fair.rules: “{subject} {wanted}” asks for {low.max():.0%} of the exposure for "
            f"'{groups.names[low.argmax()]}'. Lower `min`."
        )
    return Rule(f"{subject} {wanted}", groups, low.clip(max=1), high.clip(max=1), formula=formula)


def resolve_target(
    target: Shares, groups: Grouping, demand: np.ndarray | None = None, where: str = "target"
) -> Rule:
    """The rule that gives `groups` their shares, or bounds those that it names.

    Unless the target names them, unlabelled items keep their share of the catalogue under exact shares,
    and the labelled groups divide the rest. Under `demand` they get their share of it, like any group.

    Args:
        target: `equal`, `avg_equal`, `demand`, or shares or bounds by group.
        groups: The groups that it is about.
        demand: For the target `demand`, each item's number of training interactions.
        where: The setting that the target comes from, for messages.
    """
    if isinstance(target, str):
        if target != "demand":
            formula = BoundsFormula.model_validate({"shares": target})
            shares, _ = formula.bounds(groups, groups.labelled)
            return replace(Rule.of_shares(target, groups, shares), formula=formula)
        assert demand is not None
        totals = groups.membership.totals(demand, split=True)
        return Rule.of_shares(target, groups, totals / totals.sum())

    label = ", ".join(f"{name} {_in_words(wanted)}" for name, wanted in target.items())
    low, high = np.zeros(len(groups.names)), np.ones(len(groups.names))
    for name, wanted in target.items():
        group, bounds = groups.index(name, where), as_bounds(wanted)
        low[group], high[group] = bounds.get("min", 0), bounds.get("max", 1)
        if not 0 <= low[group] <= high[group] <= 1:
            raise InputError(f"{where}: '{name}' needs shares from 0 to 1, and min ≤ max; got {wanted}.")
    if any(isinstance(wanted, Mapping) for wanted in target.values()):
        if (low.sum() > 1 + ROUNDING and not groups.membership.overlapping) or high.sum() < 1 - ROUNDING:
            raise InputError(
                f"{where}: the floors sum to {low.sum():g} and the ceilings to {high.sum():g}, so no "
                "exposure fits. Floors may sum to at most 1, and ceilings must sum to at least 1."
            )
        return Rule.of_bounds(label, groups, low, high)

    missing = [name for name in groups.names if name not in target and name != UNLABELLED]
    if abs(low.sum() - 1) > 1e-6:
        hint = f" It has no share for '{missing[0]}'." if missing else ""
        raise InputError(f"{where}: the shares sum to {low.sum():g}, and must sum to 1.{hint}")
    if missing:
        raise InputError(f"{where}: there is no share for '{missing[0]}'. Give every group one, 0 included.")
    if UNLABELLED in target:
        return Rule.of_shares(label, groups, low / low.sum())
    return Rule.of_shares(label, groups, beside_unlabelled(groups, low / low.sum()))


def _in_words(wanted: float | Mapping[str, float]) -> str:
    """What a target asks of one group, such as "0.3" or "≥ 0.3"."""
    if isinstance(wanted, Mapping):
        return " ".join(f"{_SIGNS[side]} {share:g}" for side, share in wanted.items())
    return f"{wanted:g}"
