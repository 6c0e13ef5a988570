"""What the keys of `Row.metrics` mean, how they are titled, and which of them share a table."""

import re
from collections import defaultdict
from dataclasses import dataclass

ACCURACY = ("ndcg", "hit", "recall", "precision", "map", "mrr")
TITLES = {
    "ndcg": "NDCG",
    "hit": "Hit",
    "recall": "Recall",
    "precision": "Precision",
    "map": "MAP",
    "mrr": "MRR",
    "gauc": "GAUC",
    "c_kl": "C_KL",
    "e_m": "E_m",
    "cov_m": "COV_m",
    "itemcoverage": "ItemCoverage",
    "giniindex": "GiniIndex",
}
FACETS = {"": "{}", "adv": "{} adv.", "dis": "{} dis.", "uof": "UOF {}", "xi_uof": "ξ-UOF {}"}
KEY = re.compile(r"(?:(?P<gap>xi_uof|uof)_)?(?P<name>.*?)(?:_(?P<group>adv|dis))?(?:@(?P<k>\d+))?", re.DOTALL)


@dataclass(frozen=True)
class Column:
    key: str
    name: str  # the underlying metric, such as "ndcg"
    facet: str  # one of FACETS
    k: int | None
    direction: int  # 1 if larger is better, -1 if smaller is, 0 if the target decides

    @classmethod
    def parse(cls, key: str, smaller_is_better: bool) -> "Column":
        parts = KEY.fullmatch(key)
        assert parts is not None
        facet = parts["gap"] or parts["group"] or ""
        direction = 0 if parts["name"] == "e_m" and not parts["gap"] else -1 if smaller_is_better else 1
        return cls(key, parts["name"], facet, int(parts["k"]) if parts["k"] else None, direction)

    @property
    def cutoff(self) -> str:
        return f"@{self.k}" if self.k else ""

    @property
    def per_user_key(self) -> str | None:
        """The per-user column that this is a mean of, if the file has it. A gap is no such mean."""
        return self.name + self.cutoff if self.facet in ("", "adv", "dis") else None

    @property
    def metric_title(self) -> str:
        return TITLES.get(self.name, self.name) + self.cutoff

    @property
    def title(self) -> str:
        return FACETS[self.facet].format(self.metric_title)

    @property
    def short_title(self) -> str:
        """For use under a panel's title, which names the rest."""
        return FACETS[self.facet].format("").strip() or TITLES.get(self.name, self.name)

    @property
    def arrow(self) -> str:
        return {1: "↑", 0: "", -1: "↓"}[self.direction]


@dataclass(frozen=True)
class Panel:
    """Columns that are read together."""

    title: str
    columns: list[Column]

    @property
    def by_user_group(self) -> bool:
        return bool(self.columns[0].facet)


def in_order(columns: list[Column]) -> list[Column]:
    """Longest lists first; overall values before those by user group; accuracy before exposure."""
    names = [*ACCURACY, "gauc", "c_kl", "e_m", "cov_m"]
    longest = max((column.k or 0 for column in columns), default=0)

    def place(column: Column) -> tuple:
        name = names.index(column.name) if column.name in names else len(names)
        facet = list(FACETS).index(column.facet)
        return -(column.k or longest), facet > 0, name, column.name, facet

    return sorted(columns, key=place)


def panels(columns: list[Column]) -> list[Panel]:
    """For each list length, one panel of overall values, then one for each metric by user group."""
    longest = max((column.k or 0 for column in columns), default=0)
    grouped = defaultdict(list)
    for column in columns:
        k = column.k or longest
        overall = f"Accuracy and exposure, top {k}" if k else "Accuracy"
        grouped[f"{column.metric_title} by user group" if column.facet else overall].append(column)
    return [Panel(title, members) for title, members in grouped.items()]


def headline(columns: list[Column]) -> list[Panel]:
    """The first panel on each side."""
    first: dict[bool, Panel] = {}
    for panel in panels(columns):
        first.setdefault(panel.by_user_group, panel)
    return list(first.values())
