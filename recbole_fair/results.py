"""The stored results of a run: the format of `results.json`."""

import re
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, PrivateAttr, ValidationError
from pydantic_core import from_json

from recbole_fair.core.verdicts import RuleResult
from recbole_fair.errors import InputError
from recbole_fair.files.writing.safely import write_text
from recbole_fair.measures.metric import Metric, MetricColumn, metrics, split_facet

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 2

Values = dict[str, float | None]  # by metric key; None where a value is undefined


class GroupExposure(BaseModel):
    """One item group in one row's lists. `low` and `high` are the target's: 0 and 1 if there is none."""

    group: str
    exposure: float
    low: float
    high: float


class UserGroupMeans(BaseModel):
    grouping: str
    group: str
    lists: int
    metrics: Values  # the accuracy metrics


class Identity(BaseModel):
    """Which lists these are. For tables, `model` and `dataset` are the files' names."""

    model: str
    dataset: str
    seed: int
    train: str = "base"
    rescore: str = "none"
    rerank: str


class Row(Identity):
    """One model, rescorer and reranker, on the `report_on` split. Paths are relative to the file."""

    target: str  # the target's label, such as "equal" or "focus ≥ 0.3"; empty if there is none
    user_groups: str  # the user groupings' labels, such as "top 5%; gender"; empty if there are none
    variant: str = ""  # the swept options that set this row apart, such as "solver=global"
    protocol: str
    metrics: Values
    exposure: list[GroupExposure]
    minority: str
    target_met: bool | None  # None without a target, and where a reranker does not aim at it
    rules: list[RuleResult] = []
    obeys_rules: bool | None = None  # whether the reranker aims at `rules`; None without either
    user_means: list[UserGroupMeans] = []
    reads_test_labels: bool = False
    recommendations: str
    # CSV, or Parquet if large: user_id, user_group (advantaged, disadvantaged, or empty), history_length,
    # held_out (how many items), "group: LABEL" for each user grouping, then the metrics.
    per_user: str
    rule_values: str = ""  # CSV: rule, group, value, low, high, met, for every group that a rule bounds
    checkpoint: str = ""
    plans: dict[str, str] = {}  # who was paired with whom, and what was borrowed
    backbone_options: dict[str, Any] = {}  # RecBole settings from `fair.backbone`
    train_options: dict[str, Any] = {}
    rescore_options: dict[str, Any] = {}
    rerank_options: dict[str, Any] = {}
    rescore_details: dict[str, Any] = {}  # what the rescorer fitted
    details: dict[str, Any] = {}  # from the reranker: λ, prices, bounds; "feasible": false flags a miss
    validation: Values = {}  # of the trained model at its best epoch, without reranking
    curves: dict[str, list[float | None]] = {}  # by epoch: "loss", "inter_loss", "advantaged_weight", ...
    seconds: dict[str, float] = {}  # "train", "rescore", "score", "rerank"

    @property
    def complies(self) -> bool:
        """Whether the lists miss neither the target that they were held to nor any rule."""
        return self.target_met is not False and all(rule.met for rule in self.rules)


class Trial(Identity):
    """One setting that was tried on the validation split."""

    options: dict[str, Any]
    metric: str
    value: float | None
    chosen: bool


class CostPoint(Identity):
    """What one share of exposure for the minority group costs, on the `base` model or a checkpoint."""

    share: float
    target_met: bool
    metrics: Values


class RuleCost(Identity):
    """The reranker's lists with one rule, or the target, left out. Its row has them with all."""

    without: str
    metrics: Values


class FrontierPoint(Identity):
    """One method at one setting of its knob. The knob `target` is how much of the policy is asked for."""

    knob: str  # empty for a method that has none
    value: float | None
    metrics: Values
    validation: Values = {}  # the same on the validation split, by which a setting may be chosen
    per_user: str = ""  # Parquet: user_id and the accuracy metrics; only for a frontier that was asked for


class GroupSize(BaseModel):
    dataset: str
    seed: int
    side: str  # "items", or the label of a user grouping
    group: str
    size: int
    history_share: float | None  # None without a history


class MetricInfo(BaseModel):
    """What a key of `Row.metrics` means."""

    metric: str  # the key of the metric beneath, such as "ndcg" for "uof_ndcg@10"
    label: str  # that metric's proper name
    facet: str  # "", "adv", "dis", "uof" or "xi_uof"
    k: int | None
    direction: int  # 1 if larger is better, -1 if smaller is, 0 if the target decides
    accuracy: bool
    shown: bool = True  # false for what is stored though nobody asked for it

    @classmethod
    def of(cls, column: MetricColumn, k: int | None, shown: bool = True) -> "MetricInfo":
        metric = column.metric
        about = {"metric": metric.key, "label": metric.label, "accuracy": metric.accuracy}
        return cls(**about, facet=column.facet, k=k, direction=column.direction, shown=shown)  # type: ignore[arg-type]


class Results(BaseModel):
    format: int = FORMAT
    kind: Literal["run", "compare", "audit"] = "run"
    complete: bool = True  # false in the file of a run that has not finished
    k: int  # the length of the lists: the largest `topk`
    settings: dict[str, Any]  # resolved, by "dataset/model"; "fair" holds the fair block
    versions: dict[str, str]
    smaller_is_better: list[str] = []  # keys of `Row.metrics`
    metrics: dict[str, MetricInfo] = {}  # in the order in which they were asked for
    tiers: dict[str, int] = {}  # by method: it is tested against the best of the lower tiers; by default 0
    item_groups: str = ""  # the main grouping's label, such as "brand"
    groups: list[GroupSize] = []
    focus: str = ""  # what the item group `focus` holds, in words
    by_dataset: dict[str, tuple[str, str]] = {}  # `item_groups` and `focus` where a data set has others
    notes: list[str] = []  # what the run announced about the data
    rows: list[Row] = []
    trials: list[Trial] = []
    cost_curve: list[CostPoint] = []
    rule_costs: list[RuleCost] = []
    frontier_metric: str = ""  # a key of `metrics`
    frontier: list[FrontierPoint] = []

    _folder: PathLike[str] = PrivateAttr(Path())  # what the rows' paths start from

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Results) and self.__dict__ == other.__dict__

    def __repr__(self) -> str:
        return self._summary().to_string(index=False) if self.rows else "Results without rows"

    def __str__(self) -> str:
        return repr(self)

    def _repr_html_(self) -> str:
        return self._summary().to_html(index=False, max_rows=30, na_rep="") if self.rows else repr(self)

    def found_in(self, folder: PathLike[str]) -> "Results":
        self._folder = folder
        return self

    def grouping_of(self, dataset: str) -> tuple[str, str]:
        """That data set's `item_groups` and `focus`."""
        return self.by_dataset.get(dataset, (self.item_groups, self.focus))

    def to_frame(self) -> "pd.DataFrame":
        """One line per row: what was run, whether the target and the rules were met, and every metric."""
        import pandas as pd

        named = [*Identity.model_fields, "target", "user_groups", "variant", "target_met"]
        return pd.DataFrame(
            {name: getattr(row, name) for name in named}
            | ({"rules_met": all(rule.met for rule in row.rules)} if row.rules else {})
            | {key: float("nan") if value is None else value for key, value in row.metrics.items()}
            | {rule.rule: rule.value for rule in row.rules}
            for row in self.rows
        )

    def lists(self, row: Row | int | str = -1) -> "pd.DataFrame":
        """The lists of a row, given as itself, by its number, or by its reranker: by default the last."""
        from recbole_fair.files.writing.recommendations import read_lists

        if isinstance(row, str):
            matching = [one for one in self.rows if one.rerank == row]
            if len(matching) != 1:
                raise InputError(
                    f"{len(matching)} rows have the reranker '{row}'. Give a row, or its number."
                )
            (row,) = matching
        if not isinstance(row, Row):
            if not (isinstance(row, Integral) and -len(self.rows) <= row < len(self.rows)):
                raise InputError(f"Give one of `rows`, or its number from 0 to {len(self.rows) - 1}.")
            row = self.rows[row]
        path = Path(self._folder, row.recommendations)
        if not path.is_file():
            raise InputError(f"{path} is missing. Load the results from the output folder of their run.")
        return read_lists(path)

    def save(self, path: str | Path) -> None:
        write_text(Path(path), self.model_dump_json(indent=1))

    @classmethod
    def load(cls, path: str | Path) -> "Results":
        """From a `results.json`, or the folder that holds one."""
        path = Path(path, "results.json") if Path(path).is_dir() else Path(path)
        try:
            stored = from_json(path.read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read results from {path}: {error}.") from None
        version = stored.get("format") if isinstance(stored, dict) else None
        if version not in (1, FORMAT):
            raise InputError(
                f"{path} has format {version}; this release reads results of formats 1 to {FORMAT}."
            )
        try:
            results = cls.model_validate(stored).found_in(path.absolute().parent)
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"{path}: {'.'.join(map(str, first['loc']))}: {first['msg']}.") from None
        return _from_format_1(results) if version == 1 else results

    def _summary(self) -> "pd.DataFrame":
        """`to_frame` without the columns that say nothing, and with the metrics that tables show."""
        frame = self.to_frame()
        same = [name for name in frame.columns[:9] if name != "rerank" and frame[name].nunique() == 1]
        hidden = [key for key, info in self.metrics.items() if not info.shown or info.facet in ("adv", "dis")]
        return frame.drop(columns=same + hidden, errors="ignore").dropna(axis=1, how="all").round(4)


def _from_format_1(results: Results) -> Results:
    """Format 1 left it to the reader to know what a key means, and which methods are baselines."""
    results.format = FORMAT
    results.tiers = {"pct": 1, "ii_goot": 1, "intra": 1, "inter": 1, "optimal": 2, "soft_sharing": 2}
    labels = {name.lower(): name for name in ("GAUC", "ItemCoverage", "GiniIndex")}
    for key in dict.fromkeys(key for row in results.rows for key in row.metrics):
        name, k = re.sub(r"@\d+$", "", key), re.search(r"@(\d+)$", key)
        unknown = Metric(
            labels.get(name, name), name, lambda lists: None, -1 if key in results.smaller_is_better else 1
        )
        column = split_facet(name, metrics) or MetricColumn(metrics.get(name, unknown))
        results.metrics[key] = MetricInfo.of(column, int(k[1]) if k else None)
    return results
