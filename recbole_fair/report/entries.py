"""One line of a table: a method's stored rows, gathered over the seeds."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from recbole_fair.report.columns import ResultColumn
from recbole_fair.results import Identity, Row, RuleResult

ORACLE_MARK = "reads test labels"
_UNTOUCHED = {"audit": "as served", "compare": "as scored"}


def method_label(kind: str, method: Identity, variant: str = "") -> str:
    """`kind` is that of the results: only a run has a training method."""
    steps = [step for step in (method.rescore, method.rerank) if step != "none"]
    name = " + ".join([method.train, *steps] if kind == "run" else steps) or _UNTOUCHED[kind]
    return f"{name} ({variant})" if variant else name


def mean_of(values: Iterable[float | None]) -> float:
    """Of those that are defined."""
    numbers = np.array(list(values), dtype=float)
    return float(numbers[np.isfinite(numbers)].mean()) if np.isfinite(numbers).any() else float("nan")


@dataclass(eq=False)
class Entry:
    """A training method, a rescorer, a reranker and a variant, with a row for each seed."""

    kind: str
    rows: dict[int, Row]

    @property
    def first(self) -> Row:
        return next(iter(self.rows.values()))

    @property
    def train(self) -> str:
        return self.first.train

    @property
    def rescore(self) -> str:
        return self.first.rescore

    @property
    def rerank(self) -> str:
        return self.first.rerank

    @property
    def variant(self) -> str:
        return self.first.variant

    @property
    def steps(self) -> tuple[str, str, str]:
        return self.train, self.rescore, self.rerank

    @property
    def name(self) -> str:
        return method_label(self.kind, self.first, self.variant)

    @property
    def oracle(self) -> bool:
        return any(row.reads_test_labels for row in self.rows.values())

    @cached_property
    def aims(self) -> bool:
        """Whether the lists are held to the target or the rules. Served lists always are."""
        held = any(row.target_met is not None or row.obeys_rules for row in self.rows.values())
        return held or (self.kind == "audit" and bool(self.first.rules))

    @cached_property
    def misses(self) -> int:
        """In how many seeds the lists miss what they are held to."""
        return sum(not row.complies for row in self.rows.values()) * self.aims

    @cached_property
    def infeasible(self) -> int:
        return sum(row.details.get("feasible") is False for row in self.rows.values())

    @property
    def conflicts(self) -> list[dict[str, Any]]:
        """The rules that the reranker found it cannot meet, in the first seed where there are any."""
        return next((found for row in self.rows.values() if (found := row.details.get("conflicts"))), [])

    @property
    def eligible(self) -> bool:
        """Whether it may count as the best, or as the best baseline."""
        return not (self.oracle or self.misses or self.infeasible)

    @cached_property
    def complies(self) -> bool:
        return self.eligible and all(row.complies for row in self.rows.values())

    @cached_property
    def warnings(self) -> list[str]:
        """What must stand beside its numbers, wherever they are shown."""
        counts = {"MISSED": self.misses, "INFEASIBLE": self.infeasible}
        seeds = len(self.rows)
        marks = [
            mark + f" in {count} of {seeds}" * (count < seeds) for mark, count in counts.items() if count
        ]
        return marks + [ORACLE_MARK] * self.oracle

    @property
    def flagged_name(self) -> str:
        """For where no status stands beside it."""
        flagged = self.warnings and self.kind != "audit"
        return f"{self.name} [{', '.join(self.warnings)}]" if flagged else self.name

    @cached_property
    def status(self) -> str:
        marks = ["met"] * (self.aims and not self.misses) + self.warnings
        deaf = self.first.obeys_rules is False
        if self.rules and not self.aims:
            marks.append("rules met" if all(rule.met for rule in self.rules.values()) else "rules missed")
        return ", ".join(marks + ["rules not enforced" if self.aims else "not enforced"] * deaf)

    @cached_property
    def rules(self) -> dict[str, RuleResult]:
        """Each rule in the seed where it fares worst."""
        found = defaultdict(list)
        for row in self.rows.values():
            for rule in row.rules:
                found[rule.rule].append(rule)
        return {label: max(seeds, key=_badness) for label, seeds in found.items()}

    def values(self, column: ResultColumn) -> np.ndarray:
        """The metric in each seed that defines it."""
        values = np.array([row.metrics.get(column.key) for row in self.rows.values()], dtype=float)
        return values[np.isfinite(values)]

    def mean(self, column: ResultColumn) -> float:
        return mean_of(self.values(column))

    def seeds_with(self, other: "Entry") -> tuple[int, ...]:
        return tuple(seed for seed in self.rows if seed in other.rows)

    def shares_model_with(self, other: "Entry") -> bool:
        seeds = self.seeds_with(other)
        same = all(self.rows[seed].checkpoint == other.rows[seed].checkpoint for seed in seeds)
        return self.train == other.train and bool(seeds) and same

    def shares_scores_with(self, other: "Entry") -> bool:
        options = (
            self.rows[s].rescore_options == other.rows[s].rescore_options for s in self.seeds_with(other)
        )
        return self.shares_model_with(other) and self.rescore == other.rescore and all(options)


def _badness(rule: RuleResult) -> tuple[bool, float]:
    return not rule.met, max(rule.low - rule.value if rule.low else -1, rule.value - rule.high)


def best_of(entries: list[Entry], column: ResultColumn) -> Entry | None:
    measured = [entry for entry in entries if column.direction and len(entry.values(column))]
    return max(measured, key=lambda entry: column.direction * entry.mean(column), default=None)
