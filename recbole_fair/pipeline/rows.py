"""From an assessment to its rows, with the files that each row points to."""

import math
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from recbole_fair.compiled import working_clock
from recbole_fair.core.policy import Policy
from recbole_fair.core.rules import Verdict
from recbole_fair.files.writing.recommendations import write_lists
from recbole_fair.files.writing.tables import write_table
from recbole_fair.measures.definitions.accuracy import accuracy_by_item_group
from recbole_fair.measures.measuring import Measured, means_by_group
from recbole_fair.measures.resampling import without_each_fold
from recbole_fair.pipeline.assessment import Assessment, Rescored
from recbole_fair.pipeline.for_serving import save_for_serving
from recbole_fair.pipeline.held_out_loss import with_held_out_losses
from recbole_fair.pipeline.prepared import PreparedSplit
from recbole_fair.reranking.problem import rerankers
from recbole_fair.reranking.solving import Reranked
from recbole_fair.results import GroupExposure, Row, UserGroupMeans, Values
from recbole_fair.results.tallies import StoredTallies, kept_rules
from recbole_fair.settings.fair import Variant

# Served rows beyond which their copy is Parquet: CSV would take longer than the audit.
LARGE_AUDIT = 1_000_000


def make_row(
    assessment: Assessment, rescored: Rescored, variant: Variant, policy: Policy, folder: Path, number: int
) -> Row:
    """Rerank, measure, and write the row's files into `folder`, with `number` in their names."""
    system, started = assessment.system, working_clock()
    reranked = rescored.prepared.rerank(variant, policy)
    seconds = {**system.about.get("seconds", {}), **rescored.seconds, "rerank": working_clock() - started}
    methods = [system.train, *({rescored.variant.method} - {"none"}), variant.method]
    mark = "reads_test_labels" if rerankers[variant.method].reads_test_labels else ""
    name = file_name(f"{number:03d}", system.model, system.dataset, system.seed, *methods, mark)
    measured, paths = _measure_and_write(assessment, rescored.prepared, reranked, folder, name)
    if assessment.study.fair.block.save_for_serving:
        paths |= save_for_serving(assessment, rescored, variant.method, reranked, folder, name)
    row = row_of(assessment, rescored, variant, reranked, measured)
    prepared = rescored.prepared
    left_out = without_each_fold(
        prepared.lists(reranked), prepared.folds, assessment.choice.columns, measured, reranked.rules
    )
    resampled = {key: list(map(_number, values)) for key, values in left_out.items()}
    return row.model_copy(update={**paths, "seconds": seconds, "resampled": resampled})


def row_of(
    assessment: Assessment, rescored: Rescored, variant: Variant, reranked: Reranked, measured: Measured
) -> Row:
    """The row of the lists `reranked`, which `variant` made from `rescored`. It points to no files."""
    study, system, prepared = assessment.study, assessment.system, rescored.prepared
    reranker, policy = rerankers[variant.method], reranked.policy
    if variant.method == rescored.variant.method == "none":
        measured.metrics.update(system.own_metrics)

    swept: dict[str, Any] = {}
    if study.fair.block.sweep == "all":
        earlier = [(system.train, system.swept), (rescored.variant.method, rescored.variant.swept)]
        swept = {
            f"{m}.{k}" if k in variant.swept else k: v for m, values in earlier for k, v in values.items()
        }
        swept |= variant.swept
    groups, target = policy.groups, policy.target
    for key in (key for key, value in measured.metrics.items() if np.isinf(value)):
        study.notes.add(f"{key} is infinite for some lists, so it has no mean and is not tested.")
    if reranked.fit is not None and reranked.fit.cost_note:
        study.notes.add(reranked.fit.cost_note)
    if reranked.fit is not None and reranked.fit.short_note:
        study.notes.add(reranked.fit.short_note)
    return Row(
        **system.identity,
        **system.about,
        recommendations="",
        per_user="",
        rescore=rescored.variant.method,
        rerank=variant.method,
        target=target.label if target else "",
        user_groups=study.user_label,
        variant=", ".join(f"{k}={v}" for k, v in swept.items()),
        protocol=prepared.split.protocol,
        metrics=defined(measured.metrics),
        clicks=prepared.estimate_clicks(reranked.slots, study.k),
        exposure=_item_groups(prepared, reranked),
        minority=groups.names[groups.minority or 0],
        target_met=reranked.target_met,
        target_rule=reranked.verdicts[0].summary if target else None,
        rules=[verdict.summary for verdict in with_held_out_losses(prepared, reranked)],
        obeys_rules=reranker.takes_rules if policy.rules and variant.method != "none" else None,
        user_means=_user_means(assessment, prepared, measured),
        reads_test_labels=reranker.reads_test_labels,
        rescore_options=rescored.variant.options.model_dump(mode="json"),
        rerank_options=variant.options.model_dump(mode="json"),
        rescore_details=rescored.details,
        details=reranked.details,
    )


def defined(metrics: Mapping[str, float]) -> Values:
    """`metrics` with None for each value that JSON cannot hold."""
    return {key: _number(value) for key, value in metrics.items()}


def _number(value: float) -> float | None:
    """`value`, or None if it is NaN or infinite."""
    return float(value) if math.isfinite(value) else None


def file_name(*parts: object) -> str:
    """The `parts` joined into a name that is readable and safe on any file system, whatever they hold."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", "-".join(str(part) for part in parts if part != ""))[:120]


def _item_groups(prepared: PreparedSplit, reranked: Reranked) -> list[GroupExposure]:
    """Each main group's exposure, its verdict under the target, and the accuracy on its items."""
    target = reranked.policy.target
    held_out, recall, discounted = accuracy_by_item_group(prepared.lists(reranked))
    return [
        GroupExposure(
            group=name,
            exposure=reranked.exposure[group],
            low=target.low[group] if target else 0,
            high=target.high[group] if target else 1,
            met=bool(reranked.verdicts[0].met_by_group[group]) if target else None,
            held_out=int(held_out[group]),
            recall=_number(recall[group]),
            discounted_recall=_number(discounted[group]),
        )
        for group, name in enumerate(reranked.policy.groups.names)
    ]


def _user_means(assessment: Assessment, prepared: PreparedSplit, measured: Measured) -> list[UserGroupMeans]:
    """Each user group's mean of the metrics by which users are compared."""
    compared = dict.fromkeys(column.metric.key for column in assessment.choice.columns if column.facet)
    keys = [f"{name}@{k}" for name in compared for k in assessment.study.topk]
    found = []
    for grouping in prepared.audience.groupings if keys else ():
        means = {key: means_by_group(measured.per_user[key], grouping) for key in keys}
        counts = grouping.membership.totals(prepared.split.judged, split=False)
        found += [
            UserGroupMeans(
                grouping=grouping.label,
                group=name,
                advantaged=group == grouping.advantaged,
                lists=int(counts[group]),
                metrics=defined({key: values[group] for key, values in means.items()}),
            )
            for group, name in enumerate(grouping.names)
        ]
    return found


def _measure_and_write(
    assessment: Assessment, prepared: PreparedSplit, reranked: Reranked, folder: Path, name: str
) -> tuple[Measured, dict[str, Any]]:
    """Measure the lists and write their files. Returns the values, and the paths by their fields in `Row`."""
    known, split = prepared.study.known, prepared.split
    suffix = ".parquet" if split.served is not None and len(split.served.items) > LARGE_AUDIT else ".csv"
    paths = {"recommendations": f"lists/{name}{suffix}", "per_user": f"users/{name}{suffix}"}
    user_ids, labels = known.user_ids.take(split.users), reranked.policy.groups.member_labels
    lists = reranked.slots, user_ids, known.item_ids, labels, split.request_ids
    with ThreadPoolExecutor(1) as worker:  # writing the lists takes as long as measuring them
        writing = worker.submit(write_lists, folder / paths["recommendations"], *lists)
        measured = prepared.measure(reranked, assessment.choice.columns, assessment.reference)
        notes = write_per_user(folder / paths["per_user"], prepared, measured.per_user) + writing.result()
    if reranked.rules:
        paths["rule_values"] = f"rules/{name}.csv"
        notes += write_rule_values(folder / paths["rule_values"], with_held_out_losses(prepared, reranked))
    if split.served is None and kept_rules(reranked.policy.rules):  # an audit writes tallies of its own
        paths["tallies"] = f"rules/{name}.npz"
        _tallies(prepared, reranked).save(folder / paths["tallies"])
    if notes:
        prepared.study.notes.add(
            "In the CSV files, ids or labels that a spreadsheet would run have an apostrophe in front."
        )
    return measured, paths


def _tallies(prepared: PreparedSplit, reranked: Reranked) -> StoredTallies:
    """What another run needs to be checked against the rules of these lists, and tested against them."""
    policy, item_ids = reranked.policy, pa.array(prepared.study.known.item_ids).cast(pa.string()).to_pylist()
    counted = reranked.slots, prepared.folds, policy.weights, prepared.audience.traffic
    return StoredTallies.of_lists(*counted, item_ids, policy.groups, policy.all_rules)


def write_per_user(path: Path, prepared: PreparedSplit, values: Mapping[str, np.ndarray]) -> list[str]:
    """Write a line for each list of `prepared`: whose it is, and its `values`. Returns the writer's notes."""
    split, audience = prepared.split, prepared.audience
    side = np.full(len(audience), 2) if audience.advantaged is None else audience.advantaged.astype(int)
    about = {
        "user_id": prepared.study.known.user_ids.take(split.users),
        "user_group": pa.array(["disadvantaged", "advantaged", ""]).take(side),
        "history_length": np.diff(prepared.study.known.history.indptr)[split.users],
        "held_out": split.n_relevant,
        **{f"group: {g.label}": pa.array(g.names).take(g.membership.labels) for g in audience.groupings},
    }
    return write_table(path, {**about, **values})


def write_rule_values(path: Path, verdicts: Sequence[Verdict]) -> list[str]:
    """Write a line for each group that a rule of the `verdicts` bounds. Returns the writer's notes."""
    has_held_out = any(verdict.held_out is not None for verdict in verdicts)
    tables = [_rule_table(verdict, has_held_out) for verdict in verdicts]
    return write_table(path, {key: np.concatenate([table[key] for table in tables]) for key in tables[0]})


def _rule_table(verdict: Verdict, has_held_out: bool) -> dict[str, np.ndarray]:
    """The columns of the rules' file, for the groups that this rule bounds."""
    rule = verdict.rule
    columns = {
        "rule": np.full(len(rule.low), rule.label, dtype=object),
        "group": np.array(rule.grouping.names, dtype=object),
        "value": verdict.values,
        "low": rule.low,
        "high": rule.high,
        "met": verdict.met_by_group,
    }
    if has_held_out:
        losses = {"held_out": verdict.held_out, "held_out_margin": verdict.held_out_margins}
        empty = np.full(len(rule.low), np.nan)
        columns |= {key: empty if one is None else one for key, one in losses.items()}
    return {key: values[rule.bounded] for key, values in columns.items()}
