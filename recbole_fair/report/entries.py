"""One line of a table: a method's stored rows, gathered over the seeds."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import isnan

import numpy as np

from recbole_fair.core.verdicts import Conflict
from recbole_fair.report.columns import ResultColumn
from recbole_fair.results import Identity, Row, RuleResult

ORACLE_MARK = "reads test labels"
_UNTOUCHED = {"audit": "as served", "compare": "as scored"}


def method_label(
    kind: str,
    method: Identity,
    variant: str = "",
    names: Mapping[str, str] | None = None,
    *,
    short: bool = False,
) -> str:
    """What a report calls a method, such as "base + lift + optimal".

    Args:
        kind: that of the results. Only a run has a training method.
        method: the steps.
        variant: the swept options, which follow in brackets.
        names: display names, for single steps or for several that are joined by " + ".
        short: whether to leave out `base` in front of further steps.
    """
    names = names or {}
    later = [step for step in (method.rescore, method.rerank) if step != "none"]
    steps = [method.train, *later] if kind == "run" else later
    name = names.get(" + ".join(steps))
    if method.train == "base" and len(later) > 1:
        name = name or names.get(" + ".join(later))
    if method.train == "base" and later and short:
        steps = later
    name = name or " + ".join(names.get(step, step) for step in steps) or _UNTOUCHED[kind]
    return f"{name} ({variant})" if variant else name


def mean_of(values: Iterable[float | None]) -> float:
    """The mean of those `values` that are finite; NaN if none is."""
    numbers = np.asarray(values if isinstance(values, np.ndarray) else list(values), dtype=float)
    return float(numbers[np.isfinite(numbers)].mean()) if np.isfinite(numbers).any() else float("nan")


@dataclass(eq=False)
class Entry:
    """A training method, a rescorer, a reranker and a variant, with a row for each seed.

    Attributes:
        kind: that of the results: "run", "compare" or "audit".
        rows: by seed.
        display_names: what reports call each method, where that is not its own name.
    """

    kind: str
    rows: dict[int, Row]
    display_names: Mapping[str, str] = field(default_factory=dict)
    _means: dict[str, float] = field(default_factory=dict, init=False)

    @property
    def first(self) -> Row:
        """Its row in the first seed."""
        return next(iter(self.rows.values()))

    @property
    def train(self) -> str:
        """The training method."""
        return self.first.train

    @property
    def rescore(self) -> str:
        """The rescorer."""
        return self.first.rescore

    @property
    def rerank(self) -> str:
        """The reranker."""
        return self.first.rerank

    @property
    def variant(self) -> str:
        """The swept options that set it apart."""
        return self.first.variant

    @property
    def steps(self) -> tuple[str, str, str]:
        """The training method, the rescorer and the reranker."""
        return self.train, self.rescore, self.rerank

    @property
    def name(self) -> str:
        """What reports call it."""
        return method_label(self.kind, self.first, self.variant, self.display_names)

    @property
    def oracle(self) -> bool:
        """Whether it reads test labels."""
        return any(row.reads_test_labels for row in self.rows.values())

    @cached_property
    def aims(self) -> bool:
        """Whether the lists are held to the target or the rules. Served lists always are."""
        held = any(row.target_met is not None or row.obeys_rules for row in self.rows.values())
        return held or (self.kind == "audit" and bool(self.first.rules))

    @cached_property
    def misses(self) -> int:
        """In how many seeds the lists miss what they are held to."""
        return sum(not _meets_all(row) for row in self.rows.values()) if self.aims else 0

    @cached_property
    def infeasible(self) -> int:
        """In how many seeds the reranker could not satisfy its own constraints."""
        return sum(row.details.get("feasible") is False for row in self.rows.values())

    @property
    def conflicts(self) -> list[Conflict]:
        """The rules that the reranker found it cannot meet, in the first seed where there are any."""
        for row in self.rows.values():
            if stored := row.details.get("conflicts"):
                return [Conflict(**conflict) for conflict in stored]
        return []

    @cached_property
    def eligible(self) -> bool:
        """Whether it may count as the best, or as the best baseline."""
        return not (self.oracle or self.misses or self.infeasible)

    @cached_property
    def complies(self) -> bool:
        """Whether it is eligible, and meets the target and every rule in every seed."""
        return self.eligible and all(map(_meets_all, self.rows.values()))

    @cached_property
    def warnings(self) -> list[str]:
        """What must stand beside its numbers, wherever they are shown."""
        counts = {"MISSED": self.misses, "INFEASIBLE": self.infeasible}
        seeds = len(self.rows)
        marks = [_in_seeds(mark, count, seeds) for mark, count in counts.items() if count]
        return [*marks, ORACLE_MARK] if self.oracle else marks

    @property
    def flagged_name(self) -> str:
        """Its name with its warnings, for where no status stands beside it."""
        flagged = self.warnings and self.kind != "audit"
        return f"{self.name} [{', '.join(self.warnings)}]" if flagged else self.name

    @cached_property
    def status(self) -> str:
        """Its verdict: in capitals for a miss of what the method aims at, and empty if nothing is asked."""
        marks = ["met"] if self.aims and not self.misses else []
        marks += self.warnings
        targets = [row.target_rule.met for row in self.rows.values() if row.target_rule]
        if targets and not self.aims:
            missed = targets.count(False)
            marks.append(_in_seeds("target missed", missed, len(targets)) if missed else "target met")
        if self.rules and not self.aims:
            marks.append("rules met" if all(rule.met for rule in self.rules.values()) else "rules missed")
        if self.first.obeys_rules is False:
            marks.append("rules not enforced" if self.aims else "not enforced")
        return ", ".join(marks)

    @cached_property
    def rules(self) -> dict[str, RuleResult]:
        """Each rule in the seed where it fares worst."""
        found = defaultdict(list)
        for row in self.rows.values():
            for rule in row.rules:
                found[rule.rule].append(rule)
        return {label: max(seeds, key=_badness) for label, seeds in found.items()}

    def values(self, column: ResultColumn) -> np.ndarray:
        """The value of `column` in each seed that defines it."""
        values = np.array([row.metrics.get(column.key) for row in self.rows.values()], dtype=float)
        return values[np.isfinite(values)]

    def mean(self, column: ResultColumn) -> float:
        """The mean of `column` over the seeds."""
        if column.key not in self._means:
            self._means[column.key] = mean_of(self.values(column))
        return self._means[column.key]

    def seeds_with(self, other: "Entry") -> tuple[int, ...]:
        """The seeds that `other` has too."""
        return tuple(seed for seed in self.rows if seed in other.rows)

    def shares_model_with(self, other: "Entry") -> bool:
        """Whether `other` starts from the same trained models."""
        seeds = self.seeds_with(other)
        same = all(self.rows[seed].checkpoint == other.rows[seed].checkpoint for seed in seeds)
        return self.train == other.train and bool(seeds) and same

    def shares_scores_with(self, other: "Entry") -> bool:
        """Whether `other` starts from the same models, rescored in the same way."""
        options = (
            self.rows[s].rescore_options == other.rows[s].rescore_options for s in self.seeds_with(other)
        )
        return self.shares_model_with(other) and self.rescore == other.rescore and all(options)


def _meets_all(row: Row) -> bool:
    """Whether the lists meet the target and every rule, aimed at or not."""
    return row.complies and (row.target_rule is None or row.target_rule.met)


def _in_seeds(mark: str, count: int, seeds: int) -> str:
    """`mark`, and in how many of the seeds it holds if not in all."""
    return mark if count == seeds else f"{mark} in {count} of {seeds}"


def _badness(rule: RuleResult) -> tuple[bool, float]:
    """Orders verdicts from the safest to the furthest miss."""
    return not rule.met, max(rule.low - rule.value if rule.low else -1, rule.value - rule.high)


def best_of(entries: list[Entry], column: ResultColumn) -> Entry | None:
    """The one of `entries` with the best mean of `column`. None if that has no better side."""
    measured = [entry for entry in entries if column.direction and not isnan(entry.mean(column))]
    return max(measured, key=lambda entry: column.direction * entry.mean(column), default=None)
