"""The metrics as columns: their titles, their order, and which are read together."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from recbole_fair.results import MetricInfo

FACETS = {"": "{}", "adv": "{} adv.", "dis": "{} dis.", "uof": "UOF {}", "xi_uof": "ξ-UOF {}"}
ITEM_BY_ITEM = "ndcg_each"  # where it was measured, users are compared by it
WHY_ITEM_BY_ITEM = (
    "Users are compared by NDCG_each, which judges each held-out item alone, because plain NDCG rises with "
    "the number of items that a user holds out."
)
MEANINGS = {
    "ndcg": "Accuracy: whether lists hold what users went on to choose, and how high up.",
    "hit": "The share of lists that hold something which the user went on to choose.",
    ITEM_BY_ITEM: "NDCG with each held-out item judged as if it were the user's only one.",
    "c_kl": "How far the mix of item groups in a user's list is from the mix in their history. 0 is a match.",
    "e_m": "The minority group's share of exposure.",
    "cov_m": "The share of the minority group's items that appear in any list.",
    "group_gini": "How unequal the groups' exposure is: 0 if all get the same, near 1 if one gets all.",
    "group_entropy": "How widely exposure is spread over the groups, in bits.",
    "mmf": "The least exposure that a group gets for its share of the items. 1 is proportional.",
    "min_max_ratio": "The least exposed group's exposure over the most exposed group's.",
    "ndkl": "How far the top of each list is from the wanted mix of groups, or else the catalogue's.",
    "target_distance": "The share of exposure that would have to move for the target to be met.",
    "adv": "Accuracy for the advantaged users.",
    "dis": "Accuracy for all other users.",
    "uof": "The gap between the user groups. It also falls when those who are served best lose.",
    "xi_uof": "How far users fall short of the accuracy that the advantaged have in the untouched lists.",
}


@dataclass(frozen=True)
class ResultColumn:
    key: str
    metric: str  # the key of the metric beneath, such as "ndcg"
    label: str
    facet: str  # one of FACETS
    k: int | None
    direction: int  # 1 if larger is better, -1 if smaller is, 0 if the target decides
    accuracy: bool
    shown: bool

    @classmethod
    def of(cls, key: str, info: MetricInfo | None) -> "ResultColumn":
        """A key that the results do not describe, or one of several from one metric, is its own name."""
        if info is None:
            return cls(key, key, key, "", None, 0, False, True)
        name = key.removesuffix(f"@{info.k}")
        own: dict[str, Any] = {} if info.facet or name == info.metric else {"metric": name, "label": name}
        return cls(key, **info.model_dump(include=set(cls.__annotations__)) | own)

    @property
    def cutoff(self) -> str:
        return f"@{self.k}" if self.k else ""

    @property
    def per_user_key(self) -> str:
        """The column of the per-user file that this rests on, if the file has it."""
        return self.metric + self.cutoff

    @property
    def is_gap(self) -> bool:
        return self.facet in ("uof", "xi_uof")

    @property
    def metric_title(self) -> str:
        return self.label + self.cutoff

    @property
    def title(self) -> str:
        return FACETS[self.facet].format(self.metric_title)

    @property
    def short_title(self) -> str:
        """For use under a panel's title, which names the rest."""
        return FACETS[self.facet].format("").strip() or self.label

    @property
    def arrow(self) -> str:
        return {1: "↑", 0: "", -1: "↓"}[self.direction]


@dataclass(frozen=True)
class Panel:
    """Columns that are read together."""

    title: str
    columns: list[ResultColumn]

    @property
    def by_user_group(self) -> bool:
        return any(column.facet for column in self.columns)


def in_order(columns: Iterable[ResultColumn]) -> list[ResultColumn]:
    """Longest lists first; overall values before those by user group; accuracy first; else as asked for."""
    columns = list(columns)
    metrics = list(dict.fromkeys(column.metric for column in columns))
    longest = max((column.k or 0 for column in columns), default=0)

    def place(column: ResultColumn) -> tuple:
        leads = bool(column.facet) and column.metric == ITEM_BY_ITEM
        kind = bool(column.facet), not leads, not column.accuracy
        return -(column.k or longest), *kind, metrics.index(column.metric), list(FACETS).index(column.facet)

    return sorted(columns, key=place)


def panels(columns: list[ResultColumn]) -> list[Panel]:
    """Of the columns that are shown: for each list length, the overall values, then each by user group."""
    columns = [column for column in columns if column.shown]
    longest = max((column.k or 0 for column in columns), default=0)
    compared = {column.per_user_key for column in columns if column.facet}
    grouped = defaultdict(list)
    for column in columns:
        by_group = column.facet or (column.metric == ITEM_BY_ITEM and column.key in compared)
        grouped[column.k or longest, column.metric_title if by_group else ""].append(column)
    found = [Panel(_title(*names, members), members) for names, members in grouped.items()]
    return sorted(found, key=lambda panel: (-(panel.columns[0].k or longest), panel.by_user_group))


def _title(k: int, compared: str, columns: list[ResultColumn]) -> str:
    if compared:
        return f"{compared} by user group"
    sides = dict.fromkeys("accuracy" if column.accuracy or not column.k else "exposure" for column in columns)
    return " and ".join(sides).capitalize() + (f", top {k}" if k else "")


def named(columns: list[ResultColumn], name: str) -> list[ResultColumn]:
    """As in `metrics`, such as NDCG or UOF, at the largest K; or by key, such as `hit_dis@5`."""

    def spellings(column: ResultColumn) -> set[str]:
        own = column.facet.replace("_", "") if column.is_gap else "" if column.facet else column.label.lower()
        plain = {column.key.lower().removesuffix(column.cutoff), own} - {""}
        return plain | {name + column.cutoff for name in plain}

    found = [column for column in columns if name.lower() in spellings(column)]
    return [column for column in found if column.k == found[0].k]


def headline(columns: list[ResultColumn]) -> list[Panel]:
    """The first panel on each side."""
    first: dict[bool, Panel] = {}
    for panel in panels(columns):
        first.setdefault(panel.by_user_group, panel)
    return list(first.values())
