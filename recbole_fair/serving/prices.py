"""`optimal`'s prices as a file, and one request at a time reranked from them."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from os import PathLike
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from recbole_fair.core.exposure import Weighting, rank_weights
from recbole_fair.core.rules import Bounds
from recbole_fair.errors import InputError
from recbole_fair.registry import Options
from recbole_fair.reranking import api
from recbole_fair.reranking.fit import Scale
from recbole_fair.reranking.hit_chance import HitChance
from recbole_fair.reranking.inputs import as_target, on_host
from recbole_fair.reranking.labelled import LabelOrder
from recbole_fair.reranking.problem import MAX_K
from recbole_fair.reranking.solving import Reranked
from recbole_fair.serving import stored
from recbole_fair.serving.ranker import Ranker, as_request
from recbole_fair.serving.rules import MAX_COLUMNS, Items, Limits, PricedRule, limits_of, priced_rule

FORMAT = 2  # format 1 has the fields up to `tie_width`

_IN_ALL_DETAILS = ("prices", "kl_weight", "k", "weighting", "scale", "tie_width")


class FitSummary(Options):
    """What the fitted scores were like, so that a controller can tell how they have drifted."""

    price_unit: float = Field(gt=0, description="A price that moves exposure by a good part.")
    score_level: float = Field(description="A typical K-th best score.")
    score_spread: float = Field(ge=0, description="How far above it the middle of the top K lies.")


class Prices(Options):
    """All that is needed to rerank one request as a fitted `optimal` would."""

    group_names: tuple[str, ...] = Field(description="The main groups, in the order of their indices.")
    prices: tuple[float, ...] = Field(min_length=1, description="What each main group's exposure is worth.")
    kl_weight: float = Field(ge=0, description="What a nat of KL costs.")
    k: int = Field(ge=1, le=MAX_K, description="The length of a list.")
    weighting: Weighting = Field(description="The attention by rank.")
    scale: Scale = Field(description="How each request's scores are rescaled.")
    tie_width: float = Field(ge=0, description="The most by which a request's hash moves a price.")
    grouping: str = Field("group", description="What the main groups go by.")
    columns: int = Field(1, ge=1, le=MAX_COLUMNS, description="The most main groups that one item has.")
    target: Limits | None = Field(None, description="The bounds on the main groups.")
    hit_chance: HitChance | None = Field(None, description="The map from scores to expected hits.")
    fit_summary: FitSummary | None = None
    mean_traffic: float | None = Field(None, gt=0, description="Of the fitted users, if they had weights.")
    rules: tuple[PricedRule, ...] = Field((), description="The further rules.")
    items: Items | None = Field(None, repr=False, description="Each item's groups, by its id.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not len(self.prices) == len(self.group_names) == len(set(self.group_names)):
            raise ValueError(f"group_names must be {len(self.prices)} distinct names, one for each price")
        if self.target and len(self.target.low) != len(self.prices):
            raise ValueError("target must have bounds for each group")
        if self.fit_summary is None and (self.rules or self.columns > 1):
            raise ValueError("rules and overlapping groups need a fit_summary")
        rank_weights(self.k, self.weighting)
        sizes = [len(rule.prices) for rule in self.all_rules for _ in range(rule.columns)]
        if self.items and (
            len(self.items.groups) != len(sizes)
            or any(
                min(column, default=0) < -1 or max(column, default=0) >= size
                for column, size in zip(self.items.groups, sizes, strict=True)
            )
        ):
            raise ValueError(f"items must have {len(sizes)} columns of indices into the groups' names")
        return self

    @property
    def all_rules(self) -> tuple[PricedRule, ...]:
        """The target, which may bound nothing, and then `rules`: the order of a request's columns."""
        count = len(self.prices)
        main = PricedRule(
            label="target",
            **dict(self.target or Limits(low=(0,) * count, high=(1,) * count, divides=True)),
            **{name: getattr(self, name) for name in ("grouping", "group_names", "prices", "columns")},
        )
        return main, *self.rules

    @property
    def needs_history(self) -> bool:
        """Whether users' histories had a say in the fitted lists."""
        return bool(self.kl_weight or (self.hit_chance and self.hit_chance.length))

    @cached_property
    def ranker(self) -> Ranker:
        return Ranker(self)

    @classmethod
    def fit(
        cls,
        scores: Any,
        item_groups: Any,
        history: Any,
        target: Any,
        k: int = 10,
        group_names: Sequence[str] | None = None,
        item_ids: Iterable[Any] | None = None,
        **options: Any,
    ) -> Self:
        """Run `optimal` on users like those to be served, with `rerank`'s and `from_result`'s arguments."""
        fitted = api.rerank(scores, item_groups, history, target, "optimal", k, **options)
        return cls.from_result(fitted, group_names, item_ids)

    @classmethod
    def from_result(
        cls, result: Reranked, group_names: Sequence[str] | None = None, item_ids: Iterable[Any] | None = None
    ) -> Self:
        """From a result of `optimal`. With `item_ids`, one for each item, the items' groups are kept too."""
        policy, traffic = result.policy, result.audience.traffic
        main, values = policy.groups, _from_details(result.details)
        rules, tables = [], [main.membership.groups]
        for rule, priced in zip(policy.rules, result.details["rule_prices"], strict=True):
            fields, table = priced_rule(rule, priced)
            if rule.grouping.label == main.label and not np.array_equal(table, tables[0]):
                fields["grouping"] = rule.label  # arrays' groupings all have the same name
            rules.append(fields)
            tables.append(table)
        values |= {
            "group_names": _as_text(main.names if group_names is None else group_names),
            "grouping": main.label,
            "columns": main.membership.groups.shape[1],
            "target": policy.target and limits_of(policy.target),
            "mean_traffic": None if traffic is None else float(traffic[result.slots.lengths > 0].mean()),
            "rules": rules,
        }
        if item_ids is not None:
            ids = _as_text(item_ids)
            if not len(ids) == len(set(ids)) == policy.n_items:
                raise InputError(f"item_ids must be {policy.n_items:,} distinct ids, one for each item.")
            values["items"] = {"ids": ids, "groups": np.hstack(tables).T.tolist()}
        return cls.parse(values, "prices")

    @classmethod
    def from_details(cls, details: Mapping[str, Any], group_names: Sequence[str] | None = None) -> Self:
        """From the `details` of a result of `optimal` that has a target alone, and one group per item."""
        values = _from_details(details)
        if details.get("overlapping") or details.get("rule_prices"):
            raise InputError(
                "The details do not describe further rules, or items in several groups. Give the whole "
                "result to Prices.from_result, or use `recbole-fair rerank --save-prices`."
            )
        names = _as_text(range(len(values["prices"])) if group_names is None else group_names)
        prices, bounds = cls.parse(values | {"group_names": names}, "prices"), details.get("target_bounds")
        return prices._within(bounds) if bounds else prices

    def with_target(self, target: Any) -> Self:
        """The same prices, for a `Controller` to move towards `target`: one share per group, or `Bounds`."""
        target = LabelOrder(None, None, None).target(target)
        target = as_target(target, np.empty((0, len(self.prices))), self.columns > 1)
        low, high = (target.low, target.high) if isinstance(target, Bounds) else (target, target)
        return self._within({"low": low.tolist(), "high": high.tolist(), "divides": low is target})

    def _within(self, bounds: Mapping[str, Any]) -> Self:
        fields = {name: getattr(self, name) for name in type(self).model_fields}
        prices = self.parse(fields | {"target": bounds}, "prices")
        if self.columns > 1:
            return prices
        rule = prices.all_rules[0].as_rule(np.arange(len(self.prices))[:, None])
        return self.parse(fields | {"target": limits_of(rule)}, "prices")

    def save(self, path: str | PathLike[str]) -> None:
        stored.save(path, self, FORMAT)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        return stored.load(path, cls, (1, FORMAT), "prices", "Prices.save")

    def groups_of(self, item_ids: Iterable[Any]) -> np.ndarray:
        """The `item_groups` of a request for these items. Ids are compared as text."""
        catalogue, ids = self.ranker.catalogue, _as_text(item_ids)
        if catalogue is None:
            raise InputError(
                "These prices list no items. Fit them with item_ids, or by `rerank --save-prices`."
            )
        rows = catalogue.find(ids)
        if (rows < 0).any():
            raise InputError(
                f"The prices do not list the item '{ids[rows.argmin()]}'. Give its row of groups yourself, "
                "or fit again."
            )
        return catalogue.table[rows]

    def rerank(
        self,
        scores: Any,
        item_groups: Any,
        history: Any,
        key: str | int | None = None,
        *,
        history_length: int | None = None,
        traffic: float | None = None,
    ) -> np.ndarray:
        """The positions in `scores` of one request's list, best first: K, or all there are.

        Args:
            scores: the candidates' scores, with -inf or a mask for what may not be shown.
            item_groups: each candidate's index into `group_names`. With further rules or overlapping groups,
                a row for each candidate, as `groups_of` gives it.
            history: the user's distribution over the main groups; all zeros or None if they have no history.
            key: a user or request id. It lets identical requests fall on different sides of a tie.
            history_length: the user's number of past items, which helps to tell the chance of a hit.
            traffic: the user's weight, if the fit had such weights.
        """
        if traffic is None and self.mean_traffic is not None:
            raise InputError(
                "These prices were fitted with traffic weights. Give the user's, or use a Controller."
            )
        ranker, request = self.ranker, as_request(scores, item_groups, history, key, history_length)
        return ranker.rank(
            request, ranker.prices, 1.0, 0.0, 1.0 if traffic is None else self.relative(traffic)
        )

    def relative(self, traffic: float) -> float:
        """A user's traffic, against the mean of the fit."""
        if self.mean_traffic is None:
            raise InputError("These prices were fitted without traffic weights. Leave out `traffic`.")
        if not (isinstance(traffic, int | float | np.number) and 0 <= traffic < np.inf):
            raise InputError(f"traffic must be a finite number and not negative; got {traffic!r}.")
        return float(traffic) / self.mean_traffic


def _from_details(details: Mapping[str, Any]) -> dict[str, Any]:
    if any(name not in details for name in _IN_ALL_DETAILS):
        raise InputError("These details hold no prices. Rerank with the method 'optimal'.")
    if not details.get("feasible", True):
        raise InputError(
            "'optimal' missed the target or max_c_kl, or a rule, so its prices are not fit to serve. Relax "
            "them, or fit on more users or candidates."
        )
    summary = {name: details[name] for name in FitSummary.model_fields if name in details}
    values = {name: details[name] for name in _IN_ALL_DETAILS}
    return values | {"hit_chance": details.get("hit_chance"), "fit_summary": summary or None}


def _as_text(values: Any) -> list[str]:
    values = on_host(values)
    return [str(value) for value in (values.tolist() if hasattr(values, "tolist") else values)]
