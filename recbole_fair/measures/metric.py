"""What a metric is, how one is registered, and which columns a name asks for."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from recbole_fair.errors import InputError, suggest
from recbole_fair.measures.lists import Lists
from recbole_fair.registry import Registry

Need = Literal["held_out", "history", "target", "ranking"]
Facet = Literal["", "adv", "dis", "uof", "xi_uof"]
Function = TypeVar("Function", bound=Callable[[Lists], Any])

GAPS: dict[str, Facet] = {
    "uof": "uof",
    "xiuof": "xi_uof",
}  # these names ask for a gap in every accuracy metric
_KEYS = {"": "{}", "adv": "{}_adv", "dis": "{}_dis", "uof": "uof_{}", "xi_uof": "xi_uof_{}"}
_FACETED = re.compile(r"(xi_uof|uof)_(.+)|(.+)_(adv|dis)")


@dataclass(frozen=True)
class Metric:
    label: str  # its name in `metrics` and in tables
    key: str  # its name in results
    function: Callable[[Lists], Any]  # one value for each list (NaN where undefined), or one for all
    direction: int = 1  # 1 if larger is better, -1 if smaller is, 0 if the target decides
    needs: Collection[Need] = ()
    accuracy: bool = False  # one value per list, which user groups are compared by


@dataclass(frozen=True)
class MetricColumn:
    """A metric over all users, or a facet of an accuracy metric: one group's mean, or a gap."""

    metric: Metric
    facet: Facet = ""

    @property
    def key(self) -> str:
        return _KEYS[self.facet].format(self.metric.key)

    @property
    def direction(self) -> int:
        return -1 if self.facet in GAPS.values() else self.metric.direction


metrics: Registry[Metric] = Registry("metric")  # by lower-case label
on_register: list[Callable[[Metric], None]] = []  # RecBole's evaluator listens, once it is loaded


def register_metric(
    name: str, *, smaller: bool = False, key: str | None = None, **traits: Any
) -> Callable[[Function], Function]:
    """Make `function(lists)` a metric that `metrics` and `valid_metric` can name.

    It returns one value per user (NaN where undefined), or a single number.
    """

    def register(function: Function) -> Function:
        if name.lower() in GAPS or split_facet(name.lower(), metrics):
            raise InputError(f"A metric named '{name}' is built in. Choose another name.")
        metric = Metric(name, key or name.lower(), function, **{"direction": -1 if smaller else 1, **traits})
        metrics.add(name.lower(), metric, function)
        for listener in on_register:
            listener(metric)
        return function

    return register


def split_facet(name: str, known: Mapping[str, Metric]) -> MetricColumn | None:
    """The column that a name such as `uof_ndcg` or `hit_dis` means."""
    parts = _FACETED.fullmatch(name)
    metric = known.get(parts[2] or parts[3]) if parts else None
    return MetricColumn(metric, parts[1] or parts[4]) if parts and metric and metric.accuracy else None  # type: ignore[arg-type]


def columns_for(
    names: Iterable[str], known: Mapping[str, Metric], where: str = "metrics"
) -> list[MetricColumn]:
    """What the names ask for. A gap, or one group's mean, brings both groups' means with it."""
    known = {**{metric.key: metric for metric in known.values()}, **known}
    names = list(names)
    accuracy = [known[n] for n in map(str.lower, names) if n in known and known[n].accuracy] or [
        known["ndcg"]
    ]
    columns = []
    for name in names:
        if name.lower() in known:
            columns.append(MetricColumn(known[name.lower()]))
            continue
        if name.lower() in GAPS:
            asked = [MetricColumn(metric, GAPS[name.lower()]) for metric in accuracy]
        elif column := split_facet(name.lower(), known):
            asked = [column]
        else:
            labels = [*(metric.label for metric in known.values()), "UOF", "XiUOF"]
            raise InputError(f"{where}: there is no metric '{name}'. {suggest(name, labels)}")
        columns += [
            c
            for one in asked
            for c in (MetricColumn(one.metric, "adv"), MetricColumn(one.metric, "dis"), one)
        ]
    return list(dict.fromkeys(columns))
