"""Any columns of any lists."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from recbole_fair.core.exposure import defined_mean
from recbole_fair.errors import InputError
from recbole_fair.measures.gaps import GroupMeans, spread
from recbole_fair.measures.lists import Lists
from recbole_fair.measures.metric import MetricColumn


@dataclass(frozen=True, eq=False)
class Measured:
    metrics: dict[str, float] = field(default_factory=dict)
    per_user: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def reference(self) -> dict[str, float]:
        """These lists' P_A, by accuracy key."""
        return {key.replace("_adv@", "@"): value for key, value in self.metrics.items() if "_adv@" in key}


def measure(
    lists: Lists, columns: Sequence[MetricColumn], topk: Sequence[int], reference: Mapping[str, float] | None
) -> Measured:
    """`reference` is P_A for ξ-UOF; None if these lists are the untouched backbone's."""
    measured, prefixes = Measured(), {k: lists.prefix(k) for k in topk}
    sided = any(grouping.advantaged is not None for grouping in lists.audience.groupings)
    for column in (column for column in columns if sided or column.facet not in ("adv", "dis")):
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
                own = None if reference is None else reference.get(key, np.nan)
                measured.metrics[f"{column.key}@{k}"] = _facet(column, values, lists, own)
    return measured


def _facet(column: MetricColumn, values: np.ndarray, lists: Lists, reference: float | None) -> float:
    if not column.facet:
        return defined_mean(values)
    if lists.advantaged is None:
        groupings = lists.audience.groupings
        return spread(values, groupings[0]) if column.facet == "uof" and groupings else np.nan
    means = GroupMeans.of(values, lists.advantaged)
    if column.facet == "xi_uof":
        return means.xi_uof(means.advantaged if reference is None else reference)
    return {"adv": means.advantaged, "dis": means.disadvantaged, "uof": means.uof}[column.facet]
