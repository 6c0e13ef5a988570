"""Brings results of formats 1 and 2 up to date. No number changes; what they left unsaid is filled in."""

import re
from typing import Any

import numpy as np

from recbole_fair.core.exposure import Membership
from recbole_fair.core.grouping import Grouping
from recbole_fair.core.rules import Rule, Verdict
from recbole_fair.measures.metric import Metric, MetricColumn, metrics, split_facet
from recbole_fair.measures.of_recbole import RECBOLE_TRAITS
from recbole_fair.results.records import FORMAT, MetricInfo, Results, Row


def upgrade(results: Results, stored: dict[str, Any]) -> None:
    """Complete `results`, which were read from the JSON object `stored` of an older format."""
    if stored["format"] == 1:
        _from_format_1(results, stored.get("smaller_is_better", []))
    _from_format_2(results)
    results.format = FORMAT


def _from_format_1(results: Results, smaller_is_better: list[str]) -> None:
    """Format 1 left it to the reader to know what a key means, and which methods are baselines."""
    results.tiers = {"pct": 1, "ii_goot": 1, "intra": 1, "inter": 1, "optimal": 2, "soft_sharing": 2}
    labels = {name.lower(): name for name in ("GAUC", "ItemCoverage", "GiniIndex")}
    for key in dict.fromkeys(key for row in results.rows for key in row.metrics):
        name, k = re.sub(r"@\d+$", "", key), re.search(r"@(\d+)$", key)
        unknown = Metric(labels.get(name, name), name, lambda _: None, -1 if key in smaller_is_better else 1)
        column = split_facet(name, metrics) or MetricColumn(metrics.get(name, unknown))
        results.metrics[key] = MetricInfo.of(column, int(k[1]) if k else None)


def _from_format_2(results: Results) -> None:
    """Format 2 had no descriptions, judged the target only where it was aimed at, and swept no ceilings."""
    for row in results.rows:
        _judge_target(row)
        _mark_advantaged(row)
    for point in results.cost_curve:
        rows = (row for row in results.rows if (row.dataset, row.model) == (point.dataset, point.model))
        first = next(rows, None)
        is_exact = first is not None and all(group.low == group.high for group in first.exposure)
        point.bound = "exactly" if is_exact else "at least"
    results.describe_metrics({key: _described(info) for key, info in results.metrics.items()})
    shown = [key for key, info in results.metrics.items() if info.fairness and info.shown]
    if fairness := results.frontier_metric or next(iter(shown), ""):
        results.fairness_metrics = {row.dataset: fairness for row in results.rows}


def _described(info: MetricInfo) -> MetricInfo:
    """`info` with what is known today of its metric, if that is one of ours or of RecBole's."""
    for metric in (metrics[name] for name in metrics.built_in if metrics[name].key == info.metric):
        facet: Any = info.facet
        return MetricInfo.of(MetricColumn(metric, facet), info.k, info.shown)
    return info.model_copy(update=RECBOLE_TRAITS.get(info.metric, {}))


def _judge_target(row: Row) -> None:
    """Give the row, and each of its groups, the verdict that its stored shares and bounds imply."""
    if not (row.target and row.exposure):
        return
    names = tuple(group.group for group in row.exposure)
    values, low, high = np.array([(group.exposure, group.low, group.high) for group in row.exposure]).T
    groups = Grouping("", names, Membership.from_labels(np.arange(len(names)), len(names)))
    verdict = Verdict(Rule.of_bounds(row.target, groups, low, high), values)
    row.target_rule = verdict.summary
    if row.target_met is not None:
        row.target_rule.met = row.target_met
    for group, met in zip(row.exposure, verdict.met_by_group.tolist(), strict=True):
        group.met = met or bool(row.target_met)


def _mark_advantaged(row: Row) -> None:
    """Format 2 stored no such mark. An advantaged group came first of two, with one of two namings."""
    for grouping in {means.grouping for means in row.user_means}:
        first, *others = (means for means in row.user_means if means.grouping == grouping)
        rest = "disadvantaged" if first.group == "advantaged" else f"not {first.group}"
        first.advantaged = [other.group for other in others] == [rest]
