"""Which columns a split's rows hold: those asked for, or else those that fit the data and the question."""

from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from recbole_fair.core.grouping import Grouping
from recbole_fair.errors import InputError
from recbole_fair.measures.metric import MetricColumn
from recbole_fair.pipeline.study import Study
from recbole_fair.pipeline.system import Split
from recbole_fair.reranking.problem import rerankers
from recbole_fair.results import MetricInfo

# Among more, a list lacks nearly all of its user's groups, and C_KL measures little but its own floor.
_MOST_GROUPS_FOR_C_KL = 100
_ALWAYS_STORED = ["C_KL", "E_m", "COV_m"]
_BEST_AT = {"GroupGini": "equal", "GroupEntropy": "equal", "MinMaxRatio": "equal", "MMF": "avg_equal"}
_REMEDIES = {
    "held_out": "held-out items. Give --held-out",
    "history": "the users' histories. Give --history",
    "target": "a target. Set fair.target",
}


@dataclass(frozen=True)
class ColumnChoice:
    columns: list[MetricColumn]
    shown: list[MetricColumn]  # the others are stored for programs, and left out of tables
    frontier: MetricColumn  # the fairness that a frontier is drawn against

    @property
    def needs_ranking(self) -> bool:
        return any("ranking" in column.metric.needs for column in self.columns)

    def describe(self, key: str) -> MetricInfo:
        """A class of RecBole's may name keys of its own, which go with the column that they start with."""
        name, _, k = key.rpartition("@") if "@" in key else (key, "", "")
        column = max(self.columns, key=lambda column: (name == column.key, name.startswith(column.key)))
        return MetricInfo.of(column, int(k) if k.isdecimal() else None, column in self.shown)


def choose_columns(study: Study, split: Split) -> ColumnChoice:
    block, counts, goal = study.fair.block, split.n_relevant, study.goal
    has = {
        "held_out": bool(counts.any()),
        "history": bool(study.known.counts.nnz),
        "target": study.policy.target is not None,
        "ranking": True,
    }
    judged = [grouping.take(split.users[split.judged]) for grouping in study.user_groups]
    compared = judged if has["held_out"] and _can_compare(study, judged) else []
    has_advantaged = any(grouping.advantaged is not None for grouping in compared)
    if study.asked is None:
        shown, stored = (
            [column for column in study.columns(names) if all(has[need] for need in column.metric.needs)]
            for names in (_default_names(study, bool(compared), has_advantaged), _ALWAYS_STORED)
        )
    else:
        shown, stored = study.columns(study.asked), []

    frontier = _frontier_metric(study)
    shown += [frontier] * bool(block.frontier) + study.columns(block.table, "fair.table")
    deciding = [goal.for_method("base").name, goal.name] * has["held_out"]
    stored += study.columns(deciding)
    for column in [*shown, *stored]:
        for need in (need for need in column.metric.needs if not has[need]):
            raise InputError(f"The metric {column.metric.label} needs {_REMEDIES[need]}, or leave it out.")
    for name in [*(study.asked or ()), *block.table, *filter(None, [block.frontier]), *deciding]:
        asked_for = {column.facet for column in study.columns([name])} - {""}
        if asked_for and not (compared if "uof" in asked_for else has_advantaged):
            _refuse_user_groups(judged, name)

    facets = list(dict.fromkeys(column.facet for column in shown if column.facet))
    stored += [
        MetricColumn(column.metric, facet) for column in stored if column.metric.accuracy for facet in facets
    ]
    if facets and np.ptp(counts[counts > 0]) > 0:
        shown += [MetricColumn(study.available["ndcg_each"], facet) for facet in ["", *facets]]  # type: ignore[arg-type]
    columns = list(dict.fromkeys([*shown, *stored, *[frontier] * study.draws_frontier]))
    choice = ColumnChoice(columns, shown, frontier)
    if choice.needs_ranking and split.served is not None:
        study.notes.add(
            "NDCG_each takes a user's other held-out items out of the list. A served list cannot be "
            "continued in their place, so it understates a little for users with several hits."
        )
    return choice


def _frontier_metric(study: Study) -> MetricColumn:
    """Methods are swept towards the target, so a metric that is best elsewhere would not show their way."""
    target, groups, asked = study.policy.target, study.item_groups, study.fair.block.frontier

    def aims_at(shares: np.ndarray) -> bool:
        return target is None or bool(
            target.divides and np.ptp((target.low / shares)[groups.labelled]) < 1e-6
        )

    aims = {
        "equal": aims_at(np.ones(len(groups.names))),
        "avg_equal": aims_at(groups.catalogue_shares.clip(min=1e-12)),
    }
    by_default = "E_m" if study.has_minority else "GroupGini" if aims["equal"] else "TargetDistance"
    column = study.columns([asked or by_default], "fair.frontier")[-1]
    if (best := _BEST_AT.get(column.metric.label)) and target and target.divides and not aims[best]:
        study.notes.add(
            f"fair.frontier: {column.metric.label} is best at the target {best}, but methods are swept "
            f"towards another. Set fair.target to {best}, or fair.frontier to TargetDistance."
        )
    return column


def _default_names(study: Study, compares_users: bool, has_advantaged: bool) -> list[str]:
    n_groups = np.count_nonzero(study.item_groups.labelled)
    calibrates = any(rerankers[name].needs_history for name in study.fair.rerankers)
    return [
        *["NDCG", "Hit"],
        *["C_KL"] * bool(n_groups <= _MOST_GROUPS_FOR_C_KL or calibrates),
        *["E_m", "COV_m"] * study.has_minority,
        *["GroupGini", "GroupEntropy", "MMF", "MinMaxRatio", "NDKL", "TargetDistance"] * bool(n_groups > 2),
        *["UOF"] * compares_users,
        *["XiUOF"] * has_advantaged,
    ]


def _can_compare(study: Study, judged: list[Grouping]) -> bool:
    """`judged` groups the lists that count in accuracy. Only a grouping that is used may be refused."""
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
    for grouping in filter(_is_one_sided, judged):
        empty = grouping.names[int(grouping.sizes.argmin())]
        raise InputError(
            f"fair.user_groups ({grouping.label}): no {empty} user has a held-out item. Choose another rule."
        )
    raise InputError(
        f"The metric {metric} needs an advantaged group of users. Add `{{top: 0.05}}`, or a `field` with "
        "`advantaged`, to fair.user_groups."
    )
