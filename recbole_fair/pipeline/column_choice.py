"""Which columns a split's rows hold: those asked for, or else those that fit the data and the question."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from recbole_fair.core.grouping import Grouping
from recbole_fair.errors import InputError, option
from recbole_fair.measures.metric import GAPS, MetricColumn
from recbole_fair.pipeline.study import Study
from recbole_fair.pipeline.system import Split
from recbole_fair.reranking.problem import rerankers
from recbole_fair.results import MetricInfo

# Among more groups, a list lacks nearly all of its user's, and C_KL measures little but its own floor.
_MOST_GROUPS_FOR_C_KL = 100
_ALWAYS_STORED = ["C_KL", "E_m", "COV_m"]
_FOR_MANY_GROUPS = ["GroupGini", "GroupEntropy", "MMF", "MinMaxRatio", "NDKL", "TargetDistance"]
_REMEDIES = {
    "held_out": f"held-out items. Give {option('held_out')}",
    "history": f"the users' histories. Give {option('history')}",
    "target": "a target. Set fair.target",
    "clicks": f"a log with a column of clicks. In a comparison, give it as {option('log')}",
}


@dataclass(frozen=True)
class ColumnChoice:
    """What is measured of every set of lists on one split.

    Attributes:
        columns: all that are measured and stored.
        shown: those of them that tables show. The others are stored for programs.
        fairness: the column by which methods count as equally fair, and against which a frontier is drawn.
            It is among `columns` only where something needs it.
        frontier_accuracy: the frontier's other axis, if the settings name one.
        leading: the label of the accuracy metric by which user groups are first compared.
    """

    columns: list[MetricColumn]
    shown: list[MetricColumn]
    fairness: MetricColumn
    frontier_accuracy: MetricColumn | None
    leading: str

    @property
    def needs_ranking(self) -> bool:
        """Whether a metric must see how each user's ranking goes on after the list."""
        return any("ranking" in column.metric.needs for column in self.columns)

    def describe(self, key: str) -> MetricInfo:
        """What a `key` among the measured values means.

        One of RecBole's classes may name keys of its own. Those go with the column that they start with.
        """
        name, _, k = key.rpartition("@") if "@" in key else (key, "", "")
        column = max(self.columns, key=lambda column: (name == column.key, name.startswith(column.key)))
        return MetricInfo.of(column, int(k) if k.isdecimal() else None, column in self.shown)


def choose_columns(study: Study, split: Split) -> ColumnChoice:
    """The columns for the lists of `split`. A metric that is asked for and cannot be measured is refused."""
    block, counts = study.fair.block, split.n_relevant
    has = {
        "held_out": bool(counts.any()),
        "history": bool(study.known.counts.nnz),
        "target": study.policy.target is not None,
        "ranking": True,
        "clicks": split.log is not None or (split.served is not None and split.served.clicks is not None),
    }
    judged = [grouping.take(split.users[split.judged]) for grouping in study.user_groups]
    compares_users = bool(has["held_out"] and _can_compare(study, judged) and judged)
    has_advantaged = compares_users and any(grouping.advantaged is not None for grouping in judged)

    def measurable(names: Sequence[str]) -> list[MetricColumn]:
        return [column for column in study.columns(names) if all(has[need] for need in column.metric.needs)]

    if study.asked is None:
        shown = measurable(_default_names(study, compares_users, has_advantaged))
        stored = measurable(_ALWAYS_STORED)
    else:
        shown, stored = study.columns(study.asked), []
        if split.log is not None:
            shown += study.columns(["Clicks"])

    # Plain NDCG flatters users who hold out more items, so NDCG_each leads if their numbers differ.
    counts_differ = has["held_out"] and np.ptp(counts[counts > 0]) > 0
    accuracy = [column.metric.key for column in shown if column.metric.accuracy]
    leading = "ndcg_each" if counts_differ else next(iter(accuracy), "ndcg")

    frontier_accuracy, fairness = _frontier_axes(study, shown, leading)
    if block.frontier:
        shown += [axis for axis in (fairness, frontier_accuracy) if axis]
    shown += study.columns([*dict.fromkeys(accuracy), *block.table], "fair.table") if block.table else []
    deciding = study.goal.names if has["held_out"] else []
    stored += study.columns(deciding)
    for column in [*shown, *stored]:
        for need in (need for need in column.metric.needs if not has[need]):
            raise InputError(f"The metric {column.metric.label} needs {_REMEDIES[need]}, or leave it out.")
    for name in [*(study.asked or ()), *block.table, *study.fair.frontier, *deciding]:
        asked_for = {column.facet for column in study.columns([name])} - {""}
        if asked_for and not (compares_users if asked_for & {"uof", "worst"} else has_advantaged):
            _refuse_user_groups(judged, name)

    for gap in [column for column in shown if column.is_gap]:  # a gap is shown with the means of its sides
        shown += study.columns([gap.key])
    facets = list(dict.fromkeys(column.facet for column in shown if column.facet))
    stored += [MetricColumn(one.metric, facet) for one in stored if one.metric.accuracy for facet in facets]
    if facets and counts_differ:
        item_by_item = study.available["ndcg_each"]
        shown += [MetricColumn(item_by_item), *(MetricColumn(item_by_item, facet) for facet in facets)]
    if study.draws_frontier or block.proposed:
        stored += measurable([fairness.key])
    choice = ColumnChoice(list(dict.fromkeys([*shown, *stored])), shown, fairness, frontier_accuracy, leading)
    if choice.needs_ranking and split.served is not None:
        study.notes.add(
            "NDCG_each takes a user's other held-out items out of the list. A served list cannot be "
            "continued in their place, so it understates a little for users with several hits."
        )
    return choice


def column_named(study: Study, name: str, leading: str, where: str = "metrics") -> MetricColumn:
    """The one column that `name` means. `UOF` and `XiUOF` are gaps in the accuracy metric `leading`."""
    if name.lower() in GAPS:
        return study.columns([leading, name], where)[-1]
    return study.columns([name], where)[-1]


def _frontier_axes(
    study: Study, shown: Sequence[MetricColumn], leading: str
) -> tuple[MetricColumn | None, MetricColumn]:
    """The frontier's accuracy, if the settings name one, and its fairness.

    Of two metrics, the first is drawn against the second, unless only the second is an accuracy.
    """
    axes = [column_named(study, name, leading, "fair.frontier") for name in study.fair.frontier]
    axes.sort(key=lambda axis: axis.is_gap or not axis.metric.accuracy)
    for axis in (axis for axis in axes if not axis.direction and axis.key != "e_m"):
        raise InputError(f"fair.frontier: {axis.metric.description} Choose another metric.")
    if len(axes) == 2 and not (axes[0].direction and axes[0] != axes[1]):
        raise InputError(
            "fair.frontier: give two different metrics, of which the first has a better side, as in "
            "[NDCG_worst, GroupGini]."
        )
    fairness = axes[-1] if axes else _default_fairness(study, shown)
    best_at, target = fairness.metric.best_at, study.policy.target
    if axes and best_at and target and target.divides and not _aims_at(study, best_at):
        study.notes.add(
            f"fair.frontier: {fairness.metric.label} is best at the target {best_at}, but methods are swept "
            f"towards another. Set fair.target to {best_at}, or fair.frontier to TargetDistance."
        )
    return axes[0] if len(axes) == 2 else None, fairness


def _default_fairness(study: Study, shown: Sequence[MetricColumn]) -> MetricColumn:
    """A metric that improves on the way to the target or, if there is no rule, the first one shown."""
    chosen = [column for column in shown if column.metric.fairness and column.direction]
    if study.asked and chosen and not study.policy.all_rules:
        return chosen[0]
    if study.has_minority:
        return study.columns(["E_m"])[0]
    return study.columns(["GroupGini" if _aims_at(study, "equal") else "TargetDistance"])[0]


def _aims_at(study: Study, name: str) -> bool:
    """Whether the study's target, if it has one, gives the shares of the target `equal` or `avg_equal`."""
    target, groups = study.policy.target, study.item_groups
    if target is None:
        return True
    shares = np.ones(len(groups.names)) if name == "equal" else groups.catalogue_shares.clip(min=1e-12)
    return bool(target.divides and np.ptp((target.low / shares)[groups.labelled]) < 1e-6)


def _default_names(study: Study, compares_users: bool, has_advantaged: bool) -> list[str]:
    """The metrics that fit the groups and the methods, where the settings name none."""
    n_groups, names = np.count_nonzero(study.item_groups.labelled), ["Clicks", "NDCG", "Hit"]
    calibrates = any(rerankers[name].needs_history for name in study.fair.rerankers)
    if n_groups <= _MOST_GROUPS_FOR_C_KL or calibrates:
        names.append("C_KL")
    if study.has_minority:
        names += ["E_m", "COV_m"]
    if n_groups > 2:
        names += _FOR_MANY_GROUPS
    if compares_users:
        names.append("UOF")
    if has_advantaged:
        names.append("XiUOF")
    return names


def _can_compare(study: Study, judged: list[Grouping]) -> bool:
    """Whether every grouping has two sides among the `judged` lists.

    A grouping that has not is refused only if the user gave it and the default metrics would use it.
    """
    if not any(map(_is_one_sided, judged)):
        return True
    if study.asked is None:
        if study.user_specs:
            _refuse_user_groups(judged, "UOF")
        study.notes.add(
            f"Users are not compared: one of the groups ({study.user_label}) has no held-out item."
        )
    return False


def _is_one_sided(grouping: Grouping) -> bool:
    return int(np.count_nonzero(grouping.sizes[grouping.labelled])) < 2


def _refuse_user_groups(judged: list[Grouping], metric: str) -> NoReturn:
    """Say why the user groups cannot give `metric`."""
    for grouping in filter(_is_one_sided, judged):
        empty = grouping.names[int(grouping.sizes.argmin())]
        raise InputError(
            f"fair.user_groups ({grouping.label}): no {empty} user has a held-out item. Choose another rule."
        )
    raise InputError(
        f"The metric {metric} needs an advantaged group of users. Add `{{top: 0.05}}`, or a `field` with "
        "`advantaged`, to fair.user_groups."
    )
