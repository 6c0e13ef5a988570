"""The number that decides between settings on the validation split, and in which direction."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from recbole_fair.core.policy import Policy
from recbole_fair.pipeline.rules import resolve_target


@dataclass(frozen=True)
class ValidationGoal:
    name: str = "ndcg"  # a column's key
    k: int | None = None  # None for a metric of the whole ranking
    direction: int = 1  # 0 for E_m, which is judged by its distance from the target

    @property
    def key(self) -> str:
        return self.name if self.k is None else f"{self.name}@{self.k}"

    @property
    def bigger_is_better(self) -> bool:
        return self.direction > 0

    @property
    def needs_reference(self) -> bool:
        return self.name.startswith("xi_uof_")

    def for_method(self, method: str) -> Self:
        """`base` sets P_A, so it stops on the accuracy metric beneath a gap: a poor model has a small gap."""
        name = re.sub("^(xi_)?uof_", "", self.name)
        return replace(self, name=name, direction=1) if method == "base" and name != self.name else self

    def for_lists(self, k: int) -> "ValidationGoal":
        return (
            ValidationGoal("ndcg", k)
            if self.k is None
            else ValidationGoal(self.name, min(self.k, k), self.direction)
        )

    def merit(self, value: float | None) -> float:
        """Orders values so that the larger is the better."""
        if value is None or math.isnan(value):
            return -math.inf
        return value if self.bigger_is_better else -value

    def value(self, measured: Mapping[str, float], wanted_exposure: tuple[float, float]) -> float:
        value = measured[self.key]
        return value if self.direction else max(wanted_exposure[0] - value, value - wanted_exposure[1], 0)


def wanted_exposure(policy: Policy) -> tuple[float, float]:
    """The minority's floor and ceiling. Without a target, it is due an equal share."""
    groups = policy.groups
    target = policy.target or resolve_target("equal", groups)
    return float(target.low[groups.minority]), float(target.high[groups.minority])
