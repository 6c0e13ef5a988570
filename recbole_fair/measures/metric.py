"""What a metric is, how one is registered, and which columns a name asks for."""

import inspect
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from recbole_fair.errors import InputError, suggest
from recbole_fair.measures.lists import Lists
from recbole_fair.registry import Registry

MetricNeed = Literal["held_out", "history", "target", "ranking", "clicks"]
Facet = Literal["", "adv", "dis", "worst", "uof", "xi_uof"]
Function = TypeVar("Function", bound=Callable[[Lists], Any])

# Each of these names asks for a gap in every accuracy metric.
GAPS: dict[str, Facet] = {"uof": "uof", "xiuof": "xi_uof"}
FACET_KEYS: dict[Facet, str] = {
    "": "{}",
    "adv": "{}_adv",
    "dis": "{}_dis",
    "worst": "{}_worst",
    "uof": "uof_{}",
    "xi_uof": "xi_uof_{}",
}
_FACET_DESCRIPTIONS = {
    "adv": "Accuracy for the advantaged users.",
    "dis": "Accuracy for all other users.",
    "worst": "Accuracy for the group of users that is served worst.",
    "uof": "The gap between the user groups. It also falls when those who are served best lose.",
    "xi_uof": "How far users fall short of the accuracy that the advantaged have in the untouched lists.",
}
_FACETED = re.compile(r"(xi_uof|uof)_(.+)|(.+)_(adv|dis|worst)")


@dataclass(frozen=True)
class Metric:
    """A registered metric.

    Attributes:
        label: its name in the setting `metrics` and in tables, such as "GroupGini".
        key: its name in results, such as "group_gini".
        function: takes `Lists`. It returns one value for each list, NaN where undefined, or one for all.
        direction: 1 if larger is better, -1 if smaller is, and 0 if neither is.
        needs: what the data must have for the metric to be defined.
        accuracy: it says, list by list, how well users are served. User groups can be compared by it.
        fairness: it says how exposure is spread over the items, which methods pay for with accuracy.
        label_free: it never reads the held-out items.
        of_reach: it reads only `Lists.reach` and the policy, which makes resampling the users cheap.
        best_at: the target under which it is at its best, "equal" or "avg_equal", if there is one.
        description: a sentence or two that reports show beside the label.
        heading: a few plain words for the head of its column, if the label is a symbol.
    """

    label: str
    key: str
    function: Callable[[Lists], Any]
    direction: int = 1
    needs: Collection[MetricNeed] = ()
    accuracy: bool = False
    fairness: bool = False
    label_free: bool = False
    of_reach: bool = False
    best_at: str = ""
    description: str = ""
    heading: str = ""


@dataclass(frozen=True)
class MetricColumn:
    """One number to measure: a metric over all users, or a facet of an accuracy metric.

    Attributes:
        metric: the metric.
        facet: "" for all users; "adv", "dis" or "worst" for one user group's mean; "uof" or "xi_uof" for a
            gap between groups.
    """

    metric: Metric
    facet: Facet = ""

    @property
    def key(self) -> str:
        """Its name in results, without the length of the lists."""
        return FACET_KEYS[self.facet].format(self.metric.key)

    @property
    def is_gap(self) -> bool:
        """Whether it is UOF or ξ-UOF."""
        return self.facet in GAPS.values()

    @property
    def direction(self) -> int:
        """1 if larger is better, -1 if smaller is, and 0 if neither is."""
        return -1 if self.is_gap else self.metric.direction

    @property
    def description(self) -> str:
        """What the number means, in a sentence or two."""
        return _FACET_DESCRIPTIONS.get(self.facet, self.metric.description)


metrics: Registry[Metric] = Registry("metric")  # by lower-case label
on_register: list[Callable[[Metric], None]] = []  # RecBole's evaluator listens, once it is loaded


def register_metric(
    name: str, *, smaller: bool = False, key: str | None = None, description: str | None = None, **traits: Any
) -> Callable[[Function], Function]:
    """Make the decorated `function(lists)` a metric that `metrics` and `valid_metric` can name.

    The function gets `Lists`. It returns one value for each list, NaN where undefined, or a single number.

    Args:
        name: the metric's label in settings and tables.
        smaller: whether a smaller value is better.
        key: its name in results. By default, `name` in lower case.
        description: what reports say of it. By default, the first paragraph of the function's docstring.
        **traits: further fields of `Metric`, such as `accuracy=True`, `fairness=True` or `label_free=True`.
    """

    def register(function: Function) -> Function:
        if name.lower() in GAPS or split_facet(name.lower(), metrics):
            raise InputError(f"A metric named '{name}' is built in. Choose another name.")
        first_paragraph = (inspect.getdoc(function) or "").partition("\n\n")[0]
        defaults: dict[str, Any] = {
            "direction": -1 if smaller else 1,
            "description": description or " ".join(first_paragraph.split()),
        }
        metric = Metric(name, key or name.lower(), function, **defaults | traits)
        metrics.add(name.lower(), metric, function)
        for listener in on_register:
            listener(metric)
        return function

    return register


def split_facet(name: str, known: Mapping[str, Metric]) -> MetricColumn | None:
    """The column that a `name` such as `uof_ndcg` or `hit_dis` means, if its metric is among the `known`."""
    parts = _FACETED.fullmatch(name)
    if parts is None:
        return None
    metric = known.get(parts[2] or parts[3])
    facet: Any = parts[1] or parts[4]
    return MetricColumn(metric, facet) if metric and metric.accuracy else None


def columns_for(
    names: Iterable[str], known: Mapping[str, Metric], where: str = "metrics"
) -> list[MetricColumn]:
    """The columns that `names` ask for. A gap, or one side's mean, brings both sides' means with it.

    Args:
        names: labels or keys, in any case. `UOF` and `XiUOF` apply to the accuracy metrics among them, or
            else to NDCG.
        known: the metrics, by lower-case label.
        where: the setting that gave the names, for messages.
    """
    known = {**{metric.key: metric for metric in known.values()}, **known}
    names = list(names)
    named = [known[name.lower()] for name in names if name.lower() in known]
    accuracy = [metric for metric in named if metric.accuracy] or [known["ndcg"]]
    columns = []
    for name in names:
        if name.lower() in known:
            asked = [MetricColumn(known[name.lower()])]
        elif name.lower() in GAPS:
            asked = [MetricColumn(metric, GAPS[name.lower()]) for metric in accuracy]
        elif faceted := split_facet(name.lower(), known):
            asked = [faceted]
        else:
            labels = [*(metric.label for metric in known.values()), "UOF", "XiUOF"]
            raise InputError(f"{where}: there is no metric '{name}'. {suggest(name, labels)}")
        for column in asked:
            if column.facet not in ("", "worst"):
                columns += [MetricColumn(column.metric, "adv"), MetricColumn(column.metric, "dis")]
            columns.append(column)
    return list(dict.fromkeys(columns))
