"""`valid_metric`: which number decides early stopping and selection, and in which direction."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from recbole.evaluator import register

from recbole_fair.errors import InputError
from recbole_fair.plugin.evaluation import metrics
from recbole_fair.reranking.problem import MAX_K


@dataclass(frozen=True)
class ValidMetric:
    name: str
    k: int | None

    @classmethod
    def of(cls, config: Any) -> "ValidMetric":
        name, _, k = config["valid_metric"].lower().partition("@")
        metrics.check_names([name], "valid_metric")
        if name == "gauc":
            return cls(name, None)
        if not k.isdecimal() or not 1 <= int(k) <= MAX_K:
            raise InputError(f"valid_metric: write a metric and a length of up to {MAX_K}, as in {name}@10.")
        if name in ("uof", "xiuof", "xi_uof"):
            gap = "uof" if name == "uof" else "xi_uof"
            name = f"{gap}_{metrics.accuracy_names(config['metrics'])[0]}"
        return cls(name, int(k))

    @property
    def key(self) -> str:
        return self.name if self.k is None else f"{self.name}@{self.k}"

    @property
    def bigger_is_better(self) -> bool:
        return self.name != "e_m" and self.name not in register.smaller_metrics

    @property
    def needs_reference(self) -> bool:
        return self.name.startswith("xi_uof_")

    @property
    def reads_users(self) -> bool:
        """Whether the user split may change it."""
        return issubclass(register.metrics_dict[self.name], metrics.FairMetric)

    @property
    def reads_items(self) -> bool:
        """Whether the item groups may change it."""
        return issubclass(register.metrics_dict[self.name], metrics.ListMetric)

    def for_method(self, method: str) -> "ValidMetric":
        """`base` sets P_A, so it stops on the accuracy metric beneath a gap: a poor model has a small gap."""
        return replace(self, name=re.sub("^(xi_)?uof_", "", self.name)) if method == "base" else self

    def merit(self, value: float | None) -> float:
        """Orders values so that the larger is the better."""
        if value is None or math.isnan(value):
            return -math.inf
        return value if self.bigger_is_better else -value

    def value(self, measured: Mapping[str, float], wanted_exposure: tuple[float, float]) -> float:
        """The metric itself; for E_m, its distance from the (floor, ceiling) that is wanted."""
        value = measured[self.key]
        return max(wanted_exposure[0] - value, value - wanted_exposure[1], 0) if self.name == "e_m" else value
