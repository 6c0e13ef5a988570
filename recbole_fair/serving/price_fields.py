"""The fields of a prices file, worked out from a fit or from a later table of items."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from recbole_fair.core.exposure import Membership
from recbole_fair.core.group_definitions import (
    FOCUS,
    OTHER,
    ItemGrouping,
    as_text,
)
from recbole_fair.core.grouping import Grouping
from recbole_fair.core.rules import Rule
from recbole_fair.errors import InputError
from recbole_fair.reranking.fit import GroupWeights, RulePrices, SegmentPrices
from recbole_fair.reranking.solving import Reranked
from recbole_fair.serving.catalogue import CatalogueUpdate, as_list, by_name
from recbole_fair.serving.prices_file import (
    MAIN_GROUP_FIELDS,
    FitSummary,
    PricesFile,
    StoredBounds,
)

_BySegment = Mapping[str | None, np.ndarray]  # a rule's prices, as `StoredRule.prices_by_segment` gives them

_FROM_THE_FIT = ("kl_weight", "k", "weighting", "scale", "tie_width", "hit_chance")


def fields_of_fit(
    result: Reranked, group_names: Sequence[str] | None, item_ids: Iterable[Any] | None
) -> dict[str, Any]:
    """The fields that `optimal`'s `result` settles. The arguments are those of `Prices.from_result`."""
    fit, policy, traffic = result.fit, result.policy, result.audience.traffic
    if not (result.feasible or result.misses_only_list_floors):
        raise InputError(
            "'optimal' missed the target or max_c_kl, or a rule, so its prices are not fit to serve. "
            "Relax them, or fit on more users or candidates."
        )
    if fit is None:
        raise InputError("These lists hold no prices. Rerank with the method 'optimal'.")
    main = policy.groups
    if group_names is not None:
        names = tuple(map(as_text, as_list(group_names, "group_names")))
        if not len(names) == len(set(names)) == len(main.names):
            raise InputError(f"group_names must be {len(main.names)} distinct names, one for each price.")
        main = replace(main, names=names)
    target = replace(policy.target.tightened(), grouping=main) if policy.target else _unbounded(main)
    rules, prices = [target], list[_BySegment]([{None: np.array(fit.prices)}])
    for rule, priced in zip(policy.rules, fit.rule_prices, strict=True):
        if rule.on != "loss":
            rule, own = _as_served(rule.tightened(), priced, policy.groups)
            rules.append(rule)
            prices.append(own)

    ids = None if item_ids is None else list(map(as_text, as_list(item_ids, "item_ids")))
    if ids is not None and not len(ids) == len(set(ids)) == policy.n_items:
        raise InputError(f"item_ids must be {policy.n_items:,} distinct ids, one for each item.")
    fields = {name: getattr(fit, name) for name in _FROM_THE_FIT}
    fields["fit_summary"] = {name: getattr(fit, name) for name in FitSummary.model_fields}
    fields["user_groups"] = _user_group_fields(fit.group_weights, policy.loss_rules)
    if fit.is_budget_given:
        fields["max_c_kl"] = fit.max_c_kl
    if traffic is not None:
        fields["mean_traffic"] = float(traffic[result.slots.lengths > 0].mean())
    return fields | _rule_fields(rules, prices, ids)


def fields_after_update(
    fitted: PricesFile, earlier: Sequence[Rule], update: CatalogueUpdate, group_column: str | None
) -> dict[str, Any]:
    """The fields that today's catalogue changes. A new group gets a price of 0.

    Args:
        fitted: The prices.
        earlier: Their `all_rules`.
        update: Today's catalogue.
        group_column: The column that holds the main groups' names, if it is not the fit's.
    """
    main, *others = earlier
    if group_column not in (None, fitted.definition and fitted.definition.field):
        main = replace(main, grouping=replace(main.grouping, label=group_column, definition=None))
    needed = bool(group_column or fitted.kl_weight or main.bounded.any() or any(fitted.prices))
    rules = [update.apply(main, needed=needed), *(update.apply(rule, needed=True) for rule in others)]
    prices = [
        {
            segment: by_name(own, old.grouping, new.grouping, 0)
            for segment, own in one.prices_by_segment().items()
        }
        for one, old, new in zip(fitted.stored_rules, earlier, rules, strict=True)
    ]
    fields = _rule_fields(rules, prices, update.ids)
    fields["items"]["retired"] = update.retired.tolist()
    return fields


def _unbounded(groups: Grouping) -> Rule:
    """Stands in for the target where there is none."""
    low, high = np.zeros(len(groups.names)), np.ones(len(groups.names))
    return Rule("target", groups, low, high, divides=True, is_target=True)


def _as_served(rule: Rule, priced: RulePrices, main: Grouping) -> tuple[Rule, _BySegment]:
    """A further `rule` and its prices, with the changes that one given as arrays needs."""
    groups, n_added = rule.grouping, 0
    if groups.label == main.label and not np.array_equal(groups.membership.groups, main.membership.groups):
        groups = replace(groups, label=rule.label)  # groupings from arrays all have the same name
    if groups.names == (FOCUS,) and groups.definition is None:
        # The rule was given as a mask. With the other items as group 0, a request can give that very mask.
        groups = replace(groups, names=(OTHER, FOCUS), membership=Membership(groups.membership.groups + 1, 2))
        rule, n_added = replace(rule, low=np.append(0, rule.low), high=np.append(1, rule.high)), 1
    given: dict[str | None, RulePrices | SegmentPrices] = {None: priced}
    given.update((one.segment, one) for one in priced.by_segment)
    prices = {segment: np.zeros(len(groups.names)) for segment in given}
    for segment, sparse in given.items():
        prices[segment][n_added:][sparse.groups] = sparse.prices
    return replace(rule, grouping=groups), prices


def _user_group_fields(fitted: Sequence[GroupWeights], loss_rules: Sequence[Rule]) -> list[dict[str, Any]]:
    """The fields of a `StoredUserGroups` for each of a fit's weights. Those of rules are in their order."""
    rules = iter(loss_rules)
    return [
        groups.model_dump(exclude={"losses"}) | {"max_loss": next(rules).high.tolist() if groups.rule else []}
        for groups in fitted
    ]


def bounds_fields(rule: Rule) -> dict[str, Any]:
    """The fields of a `StoredBounds` for `rule`."""
    low, high = rule.low.tolist(), rule.high.tolist()
    return {"low": low, "high": high, "divides": rule.divides, "formula": rule.formula}


def _rule_fields(
    rules: Sequence[Rule], prices: Sequence[_BySegment], item_ids: Sequence[str] | None
) -> dict[str, Any]:
    """The fields of a prices file that hold the `rules`, the target first, their `prices` and the items."""
    described = []
    for rule, own in zip(rules, prices, strict=True):
        groups = rule.grouping
        definition = groups.definition if isinstance(groups.definition, ItemGrouping) else None
        by_segment = [
            {
                "segment": segment,
                "groups": np.flatnonzero(dense).tolist(),
                "prices": dense[dense != 0].tolist(),
            }
            for segment, dense in own.items()
            if segment is not None
        ]
        fields = bounds_fields(rule) | {
            name: getattr(rule, name) for name in ("label", "on", "per_list", "by")
        }
        fields |= {"grouping": groups.label, "definition": definition, "group_names": groups.names}
        fields |= {"prices": own[None].tolist(), "by_segment": by_segment}
        described.append(fields | {"columns": groups.membership.groups.shape[1]})
    main, *others = described
    fields = {name: main[name] for name in MAIN_GROUP_FIELDS} | {"rules": others, "target": None}
    if rules[0].bounded.any() or not rules[0].divides:
        fields["target"] = {name: main[name] for name in StoredBounds.model_fields}
    if item_ids is not None:
        table = np.hstack([rule.grouping.membership.groups for rule in rules])
        fields["items"] = {"ids": item_ids, "groups": table.T.tolist()}
    return fields
