"""Measures lists: each metric over all users, by user group, and as a gap (II-GOOT, Eqs. 11 and 14)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from recbole_fair.core.exposure import defined_mean
from recbole_fair.core.grouping import Grouping
from recbole_fair.errors import InputError
from recbole_fair.measures.lists import Lists
from recbole_fair.measures.metric import MetricColumn

# Lists are equally fair if they differ by at most this share of the way from the least fair to the fairest.
LIKE_FAIRNESS = 0.01


@dataclass(frozen=True, eq=False)
class Measured:
    """What `measure` found.

    Attributes:
        metrics: each column's value, by a key such as "ndcg@10". It is NaN where undefined.
        per_user: (lists,) for each metric that has a value for every list, by the same keys.
    """

    metrics: dict[str, float] = field(default_factory=dict)
    per_user: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def reference(self) -> dict[str, float]:
        """The advantaged users' means, by accuracy key. For untouched lists, they are ξ-UOF's P_A."""
        return {key.replace("_adv@", "@"): value for key, value in self.metrics.items() if "_adv@" in key}


def measure(
    lists: Lists, columns: Sequence[MetricColumn], topk: Sequence[int], reference: Mapping[str, float] | None
) -> Measured:
    """Measure each of `columns` on the first K ranks of `lists`, for each K in `topk`.

    `reference` is P_A for ξ-UOF, by accuracy key. It is None if these are the untouched backbone's lists.
    """
    measured, prefixes = Measured(), {k: lists.prefix(k) for k in topk}
    has_sides = any(grouping.advantaged is not None for grouping in lists.audience.groupings)
    for column in columns:
        if column.facet in ("adv", "dis") and not has_sides:
            continue
        for k, prefix in prefixes.items():
            key = f"{column.metric.key}@{k}"
            value = measured.per_user[key] if key in measured.per_user else column.metric.function(prefix)
            if isinstance(value, Mapping):  # one of RecBole's classes, which name their own keys
                measured.metrics.update(value)
            elif np.ndim(value) == 0:
                measured.metrics[key] = float(value)
            elif np.shape(value) != (len(lists.slots),):
                raise InputError(
                    f"The metric '{column.metric.label}' must return one number, or one per list."
                )
            else:
                values = measured.per_user[key] = np.asarray(value, dtype=float)
                level = None if reference is None else reference.get(key, np.nan)
                measured.metrics[f"{column.key}@{k}"] = _summarise(column, values, lists, level)
    return measured


@dataclass(frozen=True)
class GroupMeans:
    """One accuracy metric for the advantaged users and for the rest. A side with nobody on it has NaN.

    Attributes:
        advantaged: the mean over the advantaged users' lists.
        disadvantaged: the mean over the other lists.
        advantaged_share: the share of the judged lists that are the advantaged users'.
    """

    advantaged: float
    disadvantaged: float
    advantaged_share: float

    @classmethod
    def of(cls, values: np.ndarray, advantaged: np.ndarray) -> "GroupMeans":
        """From each list's value, and a mask of the lists whose user is `advantaged`."""
        means = defined_mean(values[advantaged]), defined_mean(values[~advantaged])
        return cls(*means, defined_mean(np.where(np.isnan(values), np.nan, advantaged)))

    @property
    def uof(self) -> float:
        """The size of the gap."""
        return abs(self.advantaged - self.disadvantaged)

    def xi_uof(self, reference: float) -> float:
        """How far users fall short of `reference`, P_A: the advantaged mean under the untouched backbone."""
        shortfalls = np.maximum(reference - np.array([self.advantaged, self.disadvantaged]), 0)
        return float(shortfalls @ [self.advantaged_share, 1 - self.advantaged_share])


def means_by_group(values: np.ndarray, grouping: Grouping) -> np.ndarray:
    """(groups,): the mean of `values`, one for each list. A group in which nobody has a value has NaN."""
    defined = ~np.isnan(values)
    counts = grouping.membership.totals(defined, split=False)
    totals = grouping.membership.totals(np.where(defined, values, 0), split=False)
    return totals / np.where(counts, counts, np.nan)


def _labelled_means(values: np.ndarray, groupings: Sequence[Grouping]) -> list[float]:
    """The means of the groups that have a label and a value, in all of these groupings."""
    means = (mean for grouping in groupings for mean in means_by_group(values, grouping)[grouping.labelled])
    return [float(mean) for mean in means if not np.isnan(mean)]


def _summarise(column: MetricColumn, values: np.ndarray, lists: Lists, reference: float | None) -> float:
    """The column's one number, from each list's value."""
    groupings = lists.audience.groupings
    if not column.facet:
        return defined_mean(values)
    if column.facet == "worst":
        worst = min if column.direction > 0 else max
        return worst(_labelled_means(values, groupings), default=np.nan)
    if lists.advantaged is None:  # UOF is then the best group's mean less the worst's
        by_group = _labelled_means(values, groupings[:1])
        return max(by_group) - min(by_group) if column.facet == "uof" and len(by_group) > 1 else np.nan
    means = GroupMeans.of(values, lists.advantaged)
    if column.facet == "xi_uof":
        return means.xi_uof(means.advantaged if reference is None else reference)
    return {"adv": means.advantaged, "dis": means.disadvantaged, "uof": means.uof}[column.facet]
