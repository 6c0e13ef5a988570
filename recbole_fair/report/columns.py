"""The metrics as columns: their titles, their order, and which are read together."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from recbole_fair.results import MetricInfo

FACETS = {
    "": "{}",
    "adv": "{} adv.",
    "dis": "{} dis.",
    "worst": "{} worst",
    "uof": "UOF {}",
    "xi_uof": "ξ-UOF {}",
}
ITEM_BY_ITEM = "ndcg_each"  # where it was measured, users are compared by it
WHY_ITEM_BY_ITEM = (
    "Users are compared by NDCG_each, which judges each held-out item alone, because plain NDCG rises with "
    "the number of items that a user holds out."
)


@dataclass(frozen=True)
class ResultColumn:
    """One `key` of the stored metrics. Its other fields are those of `MetricInfo`, which describes them."""

    key: str
    metric: str
    label: str
    facet: str = ""
    k: int | None = None
    direction: int = 0
    accuracy: bool = False
    shown: bool = True
    fairness: bool = False
    label_free: bool = False
    description: str = ""
    heading: str = ""

    @classmethod
    def of(cls, key: str, info: MetricInfo | None) -> "ResultColumn":
        """The column `key` as `info` describes it. Undescribed, or one of several, it is its own name."""
        if info is None:
            return cls(key, key, key)
        name = key.removesuffix(f"@{info.k}")
        own: dict[str, Any] = {} if info.facet or name == info.metric else {"metric": name, "label": name}
        return cls(key, **info.model_dump(include=set(cls.__annotations__)) | own)

    @property
    def cutoff(self) -> str:
        """The length of the lists as a suffix, such as `@10`."""
        return f"@{self.k}" if self.k else ""

    @property
    def per_user_key(self) -> str:
        """The column of the per-user file that this rests on, if the file has it."""
        return self.metric + self.cutoff

    @property
    def is_gap(self) -> bool:
        """Whether it is UOF or ξ-UOF."""
        return self.facet in ("uof", "xi_uof")

    @property
    def metric_title(self) -> str:
        """The name of the metric beneath, such as `NDCG@10`."""
        return self.label + self.cutoff

    @property
    def title(self) -> str:
        """Its whole name, such as `UOF NDCG@10`."""
        return FACETS[self.facet].format(self.metric_title)

    @property
    def short_title(self) -> str:
        """The title for use under a panel's title, which names the rest."""
        return FACETS[self.facet].format("").strip() or self.label

    @property
    def arrow(self) -> str:
        """Points to the better side, if there is one."""
        return {1: "↑", 0: "", -1: "↓"}[self.direction]


@dataclass(frozen=True)
class Panel:
    """Columns that are read together.

    Attributes:
        title: what they have in common.
        columns: in the order of the table.
    """

    title: str
    columns: list[ResultColumn]

    @property
    def by_user_group(self) -> bool:
        """Whether its columns are about groups of users."""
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
    """The title of a panel for lists of length `k`. `compared` names its metric, if it is by user group."""
    if compared:
        return f"{compared} by user group"
    sides = " and ".join(dict.fromkeys(map(_side, columns))).capitalize()
    return f"{sides}, top {k}" if k else sides


def _side(column: ResultColumn) -> str:
    """What `column` is about, in one word."""
    if column.metric == "clicks":
        return "clicks"
    return "accuracy" if column.accuracy or not column.k else "exposure"


def named(columns: list[ResultColumn], name: str) -> list[ResultColumn]:
    """The `columns` that `name` means.

    It is a metric's name, such as NDCG or UOF, which means the largest K, or a key such as `hit_dis@5`.
    """

    def spellings(column: ResultColumn) -> set[str]:
        plain = {column.key.lower().removesuffix(column.cutoff)}
        if column.is_gap:
            plain.add(column.facet.replace("_", ""))
        elif not column.facet:
            plain.add(column.label.lower())
        return plain | {name + column.cutoff for name in plain}

    found = [column for column in columns if name.lower() in spellings(column)]
    return [column for column in found if column.k == found[0].k]


def headline(columns: list[ResultColumn]) -> list[Panel]:
    """The first panel of `columns` that compares user groups, and the first that does not."""
    first: dict[bool, Panel] = {}
    for panel in panels(columns):
        first.setdefault(panel.by_user_group, panel)
    return list(first.values())
