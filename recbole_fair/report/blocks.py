"""Stored rows, gathered over seeds into entries, and entries into blocks that may be compared."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recbole_fair.errors import InputError
from recbole_fair.report.columns import ACCURACY, Column, in_order
from recbole_fair.results import GroupExposure, Results, Row

# A method has to beat those of lower tiers. The papers' baselines, and methods from outside, are tier 0.
TIERS = {"pct": 1, "ii_goot": 1, "intra": 1, "inter": 1, "optimal": 2, "soft_sharing": 2}
ORACLE_MARK = "reads test labels"


def method_label(train: str, rerank: str, variant: str = "") -> str:
    name = train if rerank == "none" else f"{train} + {rerank}"
    return f"{name} ({variant})" if variant else name


@dataclass(eq=False)
class Entry:
    """One line of a table: a training method, a reranker and a variant, with a row for each seed."""

    train: str
    rerank: str
    variant: str
    rows: dict[int, Row]

    @property
    def name(self) -> str:
        return method_label(self.train, self.rerank, self.variant)

    @cached_property
    def oracle(self) -> bool:
        return self.rerank == "ufr_oracle" or any(row.reads_test_labels for row in self.rows.values())

    @cached_property
    def aims(self) -> bool:
        """Whether the reranker aims at the exposure target."""
        return any(row.target_met is not None for row in self.rows.values())

    @cached_property
    def misses(self) -> int:
        return sum(row.target_met is False for row in self.rows.values())

    @cached_property
    def infeasible(self) -> int:
        return sum(row.details.get("feasible") is False for row in self.rows.values())

    @property
    def eligible(self) -> bool:
        """Whether it may count as the best, or as the best baseline."""
        return not (self.oracle or self.misses or self.infeasible)

    @property
    def status(self) -> str:
        marks = ["met"] if self.aims and not self.misses else []
        for mark, count in ("MISSED", self.misses), ("INFEASIBLE", self.infeasible):
            if count:
                marks.append(mark if count == len(self.rows) else f"{mark} in {count} of {len(self.rows)}")
        return ", ".join([*marks, ORACLE_MARK] if self.oracle else marks)

    def values(self, column: Column) -> np.ndarray:
        """The metric in each seed that defines it."""
        values = np.array([row.metrics.get(column.key) for row in self.rows.values()], dtype=float)
        return values[np.isfinite(values)]

    def mean(self, column: Column) -> float:
        values = self.values(column)
        return float(values.mean()) if len(values) else float("nan")

    @cached_property
    def exposure(self) -> dict[str, GroupExposure]:
        """By group, as means over the seeds."""
        found = defaultdict(list)
        for row in self.rows.values():
            for share in row.exposure:
                found[share.group].append((share.exposure, share.low, share.high))
        means = {group: np.mean(shares, axis=0) for group, shares in found.items()}
        return {g: GroupExposure(group=g, exposure=m[0], low=m[1], high=m[2]) for g, m in means.items()}

    def shares_model_with(self, other: "Entry") -> bool:
        seeds = self.rows.keys() & other.rows.keys()
        same = all(self.rows[seed].checkpoint == other.rows[seed].checkpoint for seed in seeds)
        return self.train == other.train and bool(seeds) and same


def off_target(share: GroupExposure) -> float:
    return max(share.low - share.exposure, share.exposure - share.high, 0)


@dataclass(eq=False)
class Block:
    """The entries that share data, backbone, target and user split. Those that aim at the target are last."""

    dataset: str
    model: str
    target: str
    user_groups: str
    entries: list[Entry]
    columns: list[Column]

    @property
    def title(self) -> str:
        return f"{self.model} on {self.dataset}; target: {self.target}; advantaged users: {self.user_groups}"

    @cached_property
    def rows(self) -> list[Row]:
        return [row for entry in self.entries for row in entry.rows.values()]

    @property
    def seeds(self) -> list[int]:
        return sorted({row.seed for row in self.rows})

    @property
    def protocol(self) -> str:
        return "; ".join(dict.fromkeys(row.protocol.rstrip(".") for row in self.rows))

    @property
    def minority(self) -> str:
        return self.rows[0].minority

    @cached_property
    def base(self) -> Entry | None:
        """The untouched backbone or, for a checkpoint that another method trained, its own lists."""
        plain = [entry for entry in self.entries if entry.rerank == "none"]
        return min(plain, key=lambda entry: entry.train != "base", default=None)

    @property
    def accuracy(self) -> Column | None:
        """The accuracy metric that sentences and figures speak of."""
        return next((c for c in self.columns if c.name in ACCURACY and not c.facet), None)

    def column(self, name: str, facet: str = "") -> Column | None:
        """The metric at the largest K."""
        return next((c for c in self.columns if (c.name, c.facet) == (name, facet)), None)

    def baselines(self, entry: Entry) -> list[Entry]:
        """The methods that one of ours has to beat; empty if the run holds no baseline but the base."""
        others = [other for other in self.entries if other.eligible]
        if tier := TIERS.get(entry.rerank):
            lower = [other for other in others if TIERS.get(other.rerank, 0) < tier]
            return [other for other in lower if other.aims and other.shares_model_with(entry)]
        rivals = [
            other
            for other in others
            if TIERS.get(other.train, 0) < TIERS.get(entry.train, 0)
            and (not other.aims if entry.rerank == "none" else other.rerank == entry.rerank)
        ]
        return [] if rivals == [self.base] else rivals

    def winners(self, column: Column) -> list[Entry]:
        """The best entries among those that met the target, and among those that do not aim at it."""
        winners = []
        for aims in False, True:
            field = [entry for entry in self.entries if entry.eligible and entry.aims == aims]
            if best := best_of(field, column):
                tied = [entry for entry in field if entry.mean(column) == best.mean(column)]
                winners += tied if len(tied) < len(field) else []
        return winners


def best_of(entries: list[Entry], column: Column) -> Entry | None:
    measured = [entry for entry in entries if column.direction and len(entry.values(column))]
    return max(measured, key=lambda entry: column.direction * entry.mean(column), default=None)


def gather(results: Results) -> list[Block]:
    found: dict[tuple[str, str, str, str], dict[tuple[str, str, str], Entry]] = defaultdict(dict)
    for row in results.rows:
        method = row.train, row.rerank, row.variant
        entries = found[row.dataset, row.model, row.target, row.user_groups]
        entry = entries.setdefault(method, Entry(*method, {}))
        if row.seed in entry.rows:
            raise InputError(
                f"The results hold '{entry.name}' twice for {row.model} on {row.dataset} with seed "
                f"{row.seed}. Remove one row, or tell them apart by `variant`."
            )
        entry.rows[row.seed] = row

    blocks = []
    for names, entries in found.items():
        keys = {key for entry in entries.values() for row in entry.rows.values() for key in row.metrics}
        columns = in_order([Column.parse(key, key in results.smaller_is_better) for key in sorted(keys)])
        blocks.append(Block(*names, sorted(entries.values(), key=lambda entry: entry.aims), columns))
    return blocks
