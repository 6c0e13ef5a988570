"""How one setting is chosen from several, on the validation split."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from recbole_fair.core.policy import Policy
from recbole_fair.core.rules import Rule
from recbole_fair.measures.measuring import LIKE_FAIRNESS
from recbole_fair.measures.metric import MetricColumn
from recbole_fair.pipeline.rules import resolve_target

# An untrained model is about as fair as any. So where a fairness metric decides, it decides only between
# models that have at least this share of the best accuracy.
LEAST_ACCURACY_KEPT = 0.9


@dataclass(frozen=True)
class ValidationGoal:
    """What `valid_metric` asks for: the number that decides between epochs and between settings.

    Attributes:
        name: a column's key, without the length of the lists.
        k: that length; None for a metric of the whole ranking, such as GAUC.
        direction: 1 if larger is better, and -1 if smaller is. 0 is for E_m, which is judged by its distance
            from the target.
        accuracy: the key of the accuracy metric that goes with a goal which is none itself; otherwise "".
        is_fairness: the goal is known to measure fairness, so `base` is trained for `accuracy` instead.
    """

    name: str = "ndcg"
    k: int | None = None
    direction: int = 1
    accuracy: str = ""
    is_fairness: bool = False

    @classmethod
    def of(cls, column: MetricColumn, k: int, first_accuracy: str) -> "ValidationGoal":
        """The goal for `column` at length `k`. `first_accuracy` is the key of the run's main metric."""
        metric = column.metric
        if column.is_gap:
            return cls(column.key, k, column.direction, metric.key, is_fairness=True)
        if metric.accuracy:
            return cls(column.key, k, column.direction)
        return cls(column.key, k, column.direction, first_accuracy, metric.fairness or metric.label_free)

    @property
    def key(self) -> str:
        """Its name among the measured values, such as "ndcg@10"."""
        return self.name if self.k is None else f"{self.name}@{self.k}"

    @property
    def names(self) -> list[str]:
        """The columns that must be measured to apply it."""
        return [self.accuracy, self.name] if self.accuracy else [self.name]

    @property
    def bigger_is_better(self) -> bool:
        """Whether the larger of two results of `value` is the better."""
        return self.direction > 0

    @property
    def needs_reference(self) -> bool:
        """Whether it is a ξ-UOF, which measures against the untouched backbone."""
        return self.name.startswith("xi_uof_")

    @property
    def guard_key(self) -> str | None:
        """The accuracy that a model must keep in order to win by this goal, if a poor model could win.

        ξ-UOF needs no guard, since a poor model falls far short of its reference.
        """
        return f"{self.accuracy}@{self.k}" if self.accuracy and not self.needs_reference else None

    def for_method(self, method: str) -> "ValidationGoal":
        """The goal of the training method named `method`. `base` is what fairness is measured against."""
        return ValidationGoal(self.accuracy, self.k) if method == "base" and self.is_fairness else self

    def for_lists(self, k: int) -> "ValidationGoal":
        """The goal for rerankers, whose lists have `k` ranks and are no whole ranking."""
        return ValidationGoal("ndcg", k) if self.k is None else replace(self, k=min(self.k, k))

    def value(self, measured: Mapping[str, float], policy: Policy) -> float:
        """The goal's number, from the `measured` values of lists that were made under `policy`."""
        value = measured[self.key]
        return value if self.direction else distance_from_target(value, policy)

    def merit(self, value: float | None) -> float:
        """`value` on a scale on which larger is better. An undefined value comes last."""
        if value is None or math.isnan(value):
            return -math.inf
        return value if self.bigger_is_better else -value


def bounds_main_groups(rule: Rule, policy: Policy) -> bool:
    """Whether `rule` bounds the exposure of the very groups that `policy` has as its main ones."""
    return rule.on == "exposure" and np.array_equal(
        rule.grouping.membership.groups, policy.groups.membership.groups
    )


def minority_bounds(policy: Policy, *, or_equal: bool = False) -> tuple[float, float]:
    """The least and the most exposure that the rules of `policy` leave to the minority.

    With `or_equal`, a minority that no rule is about is due an equal share.
    """
    groups, low, high = policy.groups, 0.0, 1.0
    rules = [rule for rule in policy.all_rules if bounds_main_groups(rule, policy)]
    if or_equal and not rules:
        rules = [resolve_target("equal", groups)]
    minority = groups.minority or 0
    others = np.arange(len(groups.names)) != minority
    for rule in rules:
        low, high = max(low, rule.low[minority]), min(high, rule.high[minority])
        if not (rule.divides or groups.membership.overlapping):  # what the others must get, it cannot
            low, high = max(low, 1 - rule.high[others].sum()), min(high, 1 - rule.low[others].sum())
    return float(low), float(high)


def distance_from_target(exposure: float, policy: Policy) -> float:
    """How far the minority's `exposure` is outside its bounds. If it has none, it is due an equal share."""
    low, high = minority_bounds(policy, or_equal=True)
    return max(low - exposure, exposure - high, 0)


@dataclass(frozen=True)
class ValidatedSetting:
    """How one setting fared on the validation split.

    Attributes:
        value: the goal's number.
        accuracy: the accuracy that guards the goal, if it has a guard.
        feasible: the method did what it aims at, such as meeting the target.
        complies: the lists meet the target and every rule, whether or not the method aims at them.
        unfairness: for a setting of a method's strength, a number that is smaller the fairer the lists are.
            It is None if fairness is not to be compared.
    """

    value: float | None
    accuracy: float | None = None
    feasible: bool = True
    complies: bool = True
    unfairness: float | None = None


def best_setting(
    tried: Sequence[ValidatedSetting], goal: ValidationGoal, untouched: float = -math.inf
) -> int:
    """The index of the setting to report.

    Accuracy alone would always choose the weakest strength. So `goal` decides only between the settings that
    meet what is asked of the lists or, if none does, between the fairest. `untouched` is the unfairness of
    the lists before the method, if it is known.
    """
    best_standing = max((one.feasible, one.complies) for one in tried)
    field = {i: one for i, one in enumerate(tried) if (one.feasible, one.complies) == best_standing}

    unfairness = {
        i: one.unfairness
        for i, one in field.items()
        if one.unfairness is not None and math.isfinite(one.unfairness)
    }
    if unfairness:
        least = min(unfairness.values())
        leeway = LIKE_FAIRNESS * (max(*unfairness.values(), untouched) - least)
        field = {i: field[i] for i, value in unfairness.items() if value <= least + leeway}

    accuracies = {i: one.accuracy for i, one in field.items() if one.accuracy is not None}
    if accuracies:
        floor = LEAST_ACCURACY_KEPT * max(accuracies.values())
        field = {i: field[i] for i, accuracy in accuracies.items() if accuracy >= floor}
    return max(field, key=lambda i: goal.merit(field[i].value))
