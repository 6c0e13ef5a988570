"""Metrics in both directions: ours as classes in RecBole's evaluator, and RecBole's as functions of lists."""

import inspect
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, ClassVar

import numpy as np
import torch
from recbole.evaluator import register
from recbole.evaluator.base_metric import AbstractMetric, TopkMetric
from recbole.evaluator.collector import DataStruct
from recbole.utils import EvaluatorType

from recbole_fair.errors import InputError
from recbole_fair.measures.lists import Lists
from recbole_fair.measures.measuring import measure
from recbole_fair.measures.metric import (
    FACET_KEYS,
    GAPS,
    Metric,
    MetricColumn,
    columns_for,
    metrics,
    on_register,
)
from recbole_fair.measures.of_recbole import RECBOLE_TRAITS
from recbole_fair.pipeline.selection import ValidationGoal
from recbole_fair.reranking.problem import MAX_K

LISTS = "fair.lists"
_FULL_PRECISION = 17
# These pool all lists, and would count the filling of a short list as an item.
_POOLED = {"itemcoverage", "giniindex", "shannonentropy"}


class FairMetric(AbstractMetric):
    """One of our columns as RecBole's evaluator calls it. Each column has a subclass that sets `name`."""

    metric_type = EvaluatorType.RANKING
    metric_need: ClassVar[list[str]] = [LISTS]
    name: ClassVar[str]

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.config = config

    def calculate_metric(self, dataobject: Any) -> dict[str, float]:
        """The rounded values at each `topk`, for the lists in RecBole's `dataobject`."""
        if LISTS not in dataobject:
            raise InputError(
                "metrics: the fairness metrics need the trainer from `recbole_fair.fair_trainer`."
            )
        accuracy = [name for name in self.config["metrics"] if self.name in GAPS and is_accuracy(name)]
        columns = columns_for([*accuracy, self.name], metrics)[len(accuracy) :]
        measured = measure(dataobject.get(LISTS), columns, self.config["topk"], None)
        return {key: round(value, self.decimal_place) for key, value in measured.metrics.items()}


@cache
def install() -> None:
    """Add the fairness metrics to RecBole's evaluator, and any that is registered later."""
    for name in GAPS:
        _add(name, smaller=True)
    for metric in list(metrics.values()):
        _add_metric(metric)
    on_register.append(_add_metric)


def available(config: Any, train: Any = None) -> Mapping[str, Metric]:
    """Our metrics, and the other ranking metrics of RecBole's evaluator on the training part `train`."""
    return {**dict(_recboles(config, train)), **metrics}


def is_accuracy(name: str) -> bool:
    """Whether the metric `name` is one of accuracy, with a value for each list."""
    metric = available(None).get(name.lower())
    return metric is not None and metric.accuracy


def ranking_names() -> list[str]:
    """The registered metrics that judge lists, not predicted values."""
    return [name for name, kind in register.metric_types.items() if kind == EvaluatorType.RANKING]


def check_names(names: Sequence[str], key: str = "metrics") -> list[MetricColumn]:
    """The columns that `names` ask for in the setting `key`. A name that judges no lists is refused."""
    for name in names:
        if register.metric_types.get(name.lower(), EvaluatorType.RANKING) != EvaluatorType.RANKING:
            raise InputError(f"{key}: {name} judges predicted values, not lists. Use a ranking metric.")
    return columns_for(names, available(None), key)


def validation_goal(config: Any) -> ValidationGoal:
    """What `valid_metric` asks for in `config`. `UOF` and `XiUOF` are gaps in the first accuracy metric."""
    name, _, k = config["valid_metric"].partition("@")
    first = next(filter(is_accuracy, config["metrics"]), "NDCG")
    accuracy, *columns = check_names([first], "valid_metric") + check_names([first, name], "valid_metric")
    column = next((column for column in columns if name.lower() in _names_of(column)), columns[-1])
    if column.key == "gauc":
        return ValidationGoal(column.key)
    if not column.direction and column.key != "e_m":
        raise InputError(f"valid_metric: {column.description} Choose another metric.")
    if not k.isdecimal() or not 1 <= int(k) <= MAX_K:
        raise InputError(
            f"valid_metric: write a metric and a length of up to {MAX_K}, as in {name.lower()}@10."
        )
    return ValidationGoal.of(column, int(k), accuracy.key)


def _names_of(column: MetricColumn) -> set[str]:
    """The names, in lower case, that mean this column alone."""
    return {column.key} if column.facet else {column.key, column.metric.label.lower()}


def gauc(config: Any, mean_ranks: np.ndarray) -> dict[str, float]:
    """RecBole's GAUC under `config`, from the rows of its `rec.meanrank`, of shape (users, 3)."""
    struct = DataStruct()
    struct.set("rec.meanrank", torch.from_numpy(mean_ranks))
    return register.metrics_dict["gauc"](_settings(config, 1)).calculate_metric(struct)


def _add_metric(metric: Metric) -> None:
    """Tell RecBole's evaluator of `metric` and of its facets, under every name."""
    _add(metric.label.lower(), smaller=metric.direction < 0)
    for facet in FACET_KEYS:
        if metric.accuracy or not facet:
            column = MetricColumn(metric, facet)
            _add(column.key, smaller=column.direction < 0)


def _add(name: str, smaller: bool) -> None:
    """Put a class for our column `name` into RecBole's registers."""
    if not issubclass(register.metrics_dict.get(name, FairMetric), FairMetric):
        return  # RecBole's own accuracy metrics stay as they are
    register.metrics_dict[name] = type(name, (FairMetric,), {"name": name, "smaller": smaller})
    register.metric_information[name] = FairMetric.metric_need
    register.metric_types[name] = FairMetric.metric_type
    if name in register.smaller_metrics:
        register.smaller_metrics.remove(name)
    if smaller:
        register.smaller_metrics.append(name)


def _recboles(config: Any, train: Any) -> Iterator[tuple[str, Metric]]:
    """Each ranking metric in RecBole's evaluator that is not ours, by name, as a function of `Lists`."""
    for name, kind in register.metrics_dict.items():
        if kind.metric_type != EvaluatorType.RANKING or issubclass(kind, FairMetric):
            continue
        by_user = issubclass(kind, TopkMetric)
        function = (
            partial(_by_user, kind, config) if by_user else partial(_overall, name, kind, config, train)
        )
        metric = Metric(kind.__name__, name, function, -1 if kind.smaller else 1, accuracy=by_user)
        yield name, replace(metric, **RECBOLE_TRAITS.get(name, {}))


def _settings(config: Any, k: int) -> Any:
    """What RecBole's metric classes read of a config, for lists of length `k` and without rounding."""
    changes = {"topk": [k], "metric_decimal_place": _FULL_PRECISION}
    return defaultdict(lambda: None, config.final_config_dict | changes)


def _by_user(kind: type, config: Any, lists: Lists) -> np.ndarray:
    """Each list's value of the `TopkMetric` class `kind`."""
    formula = kind(_settings(config, lists.k)).metric_info
    return formula(*(lists.hits, lists.n_relevant)[: len(inspect.signature(formula).parameters)])[:, -1]


def _overall(name: str, kind: Any, config: Any, train: Any, lists: Lists) -> Any:
    """The value of RecBole's class `kind` for all lists together, or its values by the keys that it gives."""
    if "rec.meanrank" in kind.metric_need:
        return {name: np.nan}  # it judges a whole ranking, which lists are not
    items = lists.slots.items[:, None] if name in _POOLED else np.maximum(lists.items, 0)
    sources = {
        "rec.items": lambda: torch.from_numpy(items).long(),
        "rec.topk": lambda: torch.from_numpy(np.column_stack([lists.hits, lists.n_relevant])),
        "data.num_items": lambda: train.item_num,
        "data.num_users": lambda: train.user_num,
        "data.count_items": lambda: train.item_counter,
        "data.count_users": lambda: train.user_counter,
    }
    struct = DataStruct()
    for need in kind.metric_need:
        struct.set(need, sources[need]())
    values = kind(_settings(config, items.shape[1])).calculate_metric(struct)
    return values[f"{name}@1"] if name in _POOLED else {key: float(value) for key, value in values.items()}
