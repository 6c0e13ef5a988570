"""The rows of an audit whose lists were streamed, which are made from its tallies alone."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from recbole_fair.core.grouping import UNLABELLED
from recbole_fair.core.policy import Policy
from recbole_fair.core.rules import Rule, Verdict
from recbole_fair.core.slots import Reach, Slots
from recbole_fair.errors import InputError
from recbole_fair.measures.lists import Lists
from recbole_fair.measures.metric import Metric, MetricColumn
from recbole_fair.measures.resampling import FOLDS, rule_key
from recbole_fair.measures.tallies import CLICKS, LISTS
from recbole_fair.pipeline.column_choice import choose_columns
from recbole_fair.pipeline.recording import Recorder
from recbole_fair.pipeline.rows import defined, file_name, write_rule_values
from recbole_fair.pipeline.segments import say_unplaced
from recbole_fair.pipeline.slices import sampled_verdicts
from recbole_fair.pipeline.study import Study
from recbole_fair.pipeline.system import Split, System
from recbole_fair.pipeline.tallying import TalliedLog
from recbole_fair.results import GroupExposure, Row


def adds_up(metric: Metric) -> bool:
    """Whether `metric` follows from an audit's tallies, without the lists."""
    return metric.of_reach or metric.key in ("clicks", "e_m")


def stand_in_split(study: Study, log: TalliedLog, protocol: str) -> Split:
    """A split that shows nothing, for the steps that ask only what kind of lists there were."""
    nothing = np.empty(0, np.int32)
    slots = Slots(np.zeros(2, int), nothing, nothing, clicks=np.empty(0) if log.has_clicks else None)
    return Split(np.array([len(study.known.user_ids) - 1]), served=slots, n_unscored=1, protocol=protocol)


def record_streamed(recorder: Recorder, studies: Sequence[Study], system: System, log: TalliedLog) -> None:
    """Give `recorder` a row for each target, from the `log` of the `system` under its `studies`."""
    study, results = studies[0], recorder.results
    choice = choose_columns(study, system.reported)
    columns = [column for column in choice.columns if adds_up(column.metric)]
    lacking = [column.metric.label for column in choice.shown if column not in columns]
    unmeasured = f", and not measured: {', '.join(lacking)}" if lacking else ""
    study.notes.add(f"The log is streamed, so its lists are counted and not kept{unmeasured}.")
    recorder.introduce(studies, system.reported, system.dataset, system.seed)

    cells = list(log.tallies.cells.values())
    verdicts = {one.verdict.rule: one.verdict for one in sampled_verdicts(log.tallies, log.plan, cells)}
    for rule in study.policy.rules:
        if rule.by is not None:
            _check_segments(rule, verdicts.get(rule), log, recorder)
    for policy in study.policies:
        name = file_name(f"{len(results.rows) + 1:03d}", system.model, system.dataset)
        own = [verdicts[rule] for rule in policy.all_rules]
        results.rows.append(_row(study, system, log, policy, own, columns, recorder.folder, name))
    results.describe_metrics({key: choice.describe(key) for key in results.rows[-1].metrics})
    results.fairness_metrics[system.dataset] = f"{choice.fairness.key}@{study.k}"


def _check_segments(rule: Rule, verdict: Verdict | None, log: TalliedLog, recorder: Recorder) -> None:
    """Refuse a `rule` with `by` that has no segment, and so no `verdict`. Lists outside them get a note."""
    assert rule.by is not None
    if verdict is None:
        raise InputError(f"fair.rules: no list has a value in '{rule.by}', which “{rule.label}” goes by.")
    place = log.plan.columns.index(rule.by)
    unplaced = [row for cell, row in log.tallies.cells.items() if cell[place] == UNLABELLED]
    if unplaced:
        recorder.note(say_unplaced(rule.by, int(log.tallies.by_cell["totals"][unplaced, :, LISTS].sum())))


def _row(
    study: Study,
    system: System,
    log: TalliedLog,
    policy: Policy,
    verdicts: Sequence[Verdict],
    columns: Sequence[MetricColumn],
    folder: Path,
    name: str,
) -> Row:
    """The row under `policy`, whose rules have these `verdicts`. Its file in `folder` is called `name`."""
    assert system.reported.served is not None
    groups, totals = policy.groups, log.totals
    nothing = Lists(system.reported.served, policy, study.everyone, known=study.known)

    def measured(reach: Reach, sums: np.ndarray) -> dict[str, float]:
        lists = replace(nothing, known_reach=reach)
        own = {"clicks": sums[CLICKS] / sums[LISTS], "e_m": lists.group_exposure[groups.minority]}
        return {
            f"{one.key}@{study.k}": own[one.key] if one.key in own else one.metric.function(lists)
            for one in columns
        }

    resampled: dict[str, list[float | None]] = {}
    followed = [verdict for verdict in verdicts if verdict.rule.is_of_reach and not verdict.rule.is_target]
    reaches = log.tallies.reaches()
    _, reach = next(reaches)
    for fold, rest in reaches:
        assert fold is not None
        values = measured(rest, totals.sum(axis=0) - totals[fold])
        values |= {rule_key(one.rule.label): one.rule.values(rest)[one.worst] for one in followed}
        for key, value in defined(values).items():
            resampled.setdefault(key, [None] * FOLDS)[fold] = value

    target, rules = (verdicts[0], verdicts[1:]) if policy.target else (None, verdicts)
    exposure = target.values if target else groups.membership.totals(reach.exposure, split=True)
    shares = [
        GroupExposure(group=n, exposure=e, low=0, high=1) for n, e in zip(groups.names, exposure, strict=True)
    ]
    for group, share in enumerate(shares if target else ()):
        assert target is not None
        share.low, share.high = float(target.rule.low[group]), float(target.rule.high[group])
        share.met = bool(target.met_by_group[group])
    rule_values = f"rules/{name}.csv" if rules else ""
    if rules:
        write_rule_values(folder / rule_values, rules)
    return Row(
        **system.identity,
        rerank="none",
        target=target.rule.label if target else "",
        user_groups=study.user_label,
        protocol=system.reported.protocol,
        metrics=defined(measured(reach, totals.sum(axis=0))),
        resampled=resampled,
        exposure=shares,
        minority=groups.names[groups.minority or 0],
        target_met=target.met if target else None,
        target_rule=target.summary if target else None,
        rules=[verdict.summary for verdict in rules],
        recommendations="",
        per_user="",
        rule_values=rule_values,
    )
