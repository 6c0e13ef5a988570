"""What `results.json` holds."""

from collections.abc import Callable
from itertools import product
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, PrivateAttr, ValidationError
from pydantic_core import from_json

from recbole_fair.core.click_estimate import ClickEstimate
from recbole_fair.core.grouping import FOCUS
from recbole_fair.core.verdicts import RuleResult
from recbole_fair.errors import InputError, option
from recbole_fair.files.writing.safely import write_text
from recbole_fair.measures.metric import MetricColumn
from recbole_fair.results.log import ClickShare, LogFindings

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 3
TARGET_KNOB = "target"  # the knob of a method that follows a target: how much of it is asked for

Values = dict[str, float | None]  # by metric key; None where a value is undefined

_HOLDING_PATHS = {
    "rows": ("recommendations", "per_user", "rule_values", "tallies", "checkpoint", "prices", "lift"),
    "rule_costs": ("per_user",),
    "frontier": ("per_user",),
}


class GroupExposure(BaseModel):
    """One group of items in one row's lists.

    Attributes:
        group: its name.
        exposure: its share of all exposure, counted as the target counts it.
        low: the target's floor for it, or 0.
        high: the target's ceiling for it, or 1.
        met: whether it is within those bounds; None without a target.
        held_out: how many pairs of a list and one of its items are held out.
        recall: the share of those pairs in which the list holds the item; None if there are none.
        discounted_recall: the same, with a hit at rank r counting 1/log2(r + 1).
    """

    group: str
    exposure: float
    low: float
    high: float
    met: bool | None = None
    held_out: int = 0
    recall: float | None = None
    discounted_recall: float | None = None


class UserGroupMeans(BaseModel):
    """One group of users in one row's lists.

    Attributes:
        grouping: the label of its grouping, such as "top 5%".
        group: its name.
        advantaged: whether it is its grouping's advantaged group.
        lists: how many of its lists count in accuracy.
        metrics: its means of the accuracy metrics.
    """

    grouping: str
    group: str
    advantaged: bool = False
    lists: int
    metrics: Values


class Identity(BaseModel):
    """Which lists these are.

    Attributes:
        model: the model's name or, for tables, that of the file with the scores or lists.
        dataset: the data set's name or, for tables, that of the items' file.
        seed: of the split and the training.
        train: the training method.
        rescore: the rescorer.
        rerank: the reranker.
    """

    model: str
    dataset: str
    seed: int
    train: str = "base"
    rescore: str = "none"
    rerank: str


class SweepPoint(Identity):
    """A method's lists under another setting than its row's. Each sweep sets some of the first six fields.

    Attributes:
        share: in the cost curve, the share of exposure that was asked for the minority.
        bound: how that share was asked for.
        without: in the rules' costs, the label of the rule or target that was left out.
        knob: in the frontier, the option that was changed, or `TARGET_KNOB`; empty for a method with none.
        value: that option's value.
        options: the other options that were given as lists, with their values, such as "user_alpha=0".
        target_met: whether the method reached all that it aimed at; None if that was not stored.
        metrics: on the reported split.
        validation: the same on the validation split, by which a setting may be chosen.
        per_user: the path of a Parquet file like `Row.per_user`, where tests need one.
        clicks: like `Row.clicks`, in the rules' costs.
    """

    share: float | None = None
    bound: Literal["exactly", "at least", "at most"] | None = None
    without: str = ""
    knob: str = ""
    value: float | None = None
    options: str = ""
    target_met: bool | None = None
    metrics: Values
    validation: Values = {}
    per_user: str = ""
    clicks: ClickEstimate | None = None


class Row(Identity):
    """The lists of one model, rescorer and reranker on the reported split. Paths start at the results file.

    Attributes:
        target: the target's label, such as "equal" or "focus ≥ 0.3"; empty if there is none.
        user_groups: the labels of the user groupings, such as "top 5%; gender"; empty if there are none.
        variant: the swept options that set this row apart, such as "solver=global".
        protocol: the split and the candidates, in words.
        metrics: every measured value, by a key that `Results.metrics` describes.
        clicks: with a log beside the scores, the estimate of the clicks and of their change.
        resampled: for each value of the whole catalogue, what it is with each fold of users left out. The
            keys are those of `metrics`, and "rule: LABEL" for a rule's worst group.
        exposure: each group of the main grouping.
        minority: the name of the group that E_m and COV_m are about.
        target_met: whether the target is met. It is None without one, and if the reranker does not aim at it.
        target_rule: the verdict on the target, whether or not the reranker aims at it.
        rules: the verdict on each further rule.
        obeys_rules: whether the reranker aims at `rules`; None without a reranker or without rules.
        user_means: each group of users, if users are compared.
        reads_test_labels: whether the reranker did, so that it could not be deployed.
        recommendations: the path of the lists.
        per_user: the path of a CSV file, or Parquet if large, with one line for each list. Its columns are
            user_id, user_group (advantaged, disadvantaged or empty), history_length, held_out (how many
            items), "group: LABEL" for each user grouping, and the metrics that have a value for each list.
        rule_values: the path of a CSV file with rule, group, value, low, high and met for each bounded group.
        tallies: in an audit, the path of the file that `results.tallies.StoredTallies` reads.
        prices: under `fair.save_for_serving`, the path of the row's prices, which bring its `lift` along.
        lift: under the same setting, the path of the fitted `lift` of a row without prices.
        checkpoint: the path of the model.
        plans: the paths of the files that say who was paired with whom, and what was borrowed.
        backbone_options: the RecBole settings that `fair.backbone` gave.
        train_options: the training method's options.
        rescore_options: the rescorer's options.
        rerank_options: the reranker's options.
        rescore_details: what the rescorer fitted.
        details: what the reranker chose or found, such as λ or prices. `"feasible": false` flags a miss.
        validation: the trained model's values at its best epoch, without reranking.
        curves: values by epoch, such as "loss" and "inter_loss".
        seconds: the time taken by "train", "rescore", "score" and "rerank", without compiling.
    """

    target: str
    user_groups: str
    variant: str = ""
    protocol: str
    metrics: Values
    clicks: ClickEstimate | None = None
    resampled: dict[str, list[float | None]] = {}
    exposure: list[GroupExposure]
    minority: str
    target_met: bool | None
    target_rule: RuleResult | None = None
    rules: list[RuleResult] = []
    obeys_rules: bool | None = None
    user_means: list[UserGroupMeans] = []
    reads_test_labels: bool = False
    recommendations: str
    per_user: str
    rule_values: str = ""
    tallies: str = ""
    prices: str = ""
    lift: str = ""
    checkpoint: str = ""
    plans: dict[str, str] = {}
    backbone_options: dict[str, Any] = {}
    train_options: dict[str, Any] = {}
    rescore_options: dict[str, Any] = {}
    rerank_options: dict[str, Any] = {}
    rescore_details: dict[str, Any] = {}
    details: dict[str, Any] = {}
    validation: Values = {}
    curves: dict[str, list[float | None]] = {}
    seconds: dict[str, float] = {}

    @property
    def complies(self) -> bool:
        """Whether the lists miss neither the target that they were held to nor any rule."""
        return self.target_met is not False and all(rule.met for rule in self.rules)

    def as_point(self, **setting: Any) -> SweepPoint:
        """The row as a point of a sweep. `setting` gives the fields that say which, such as `knob`."""
        identity = self.model_dump(include=set(Identity.model_fields))
        return SweepPoint(**identity, **setting, metrics=self.metrics)


class Trial(Identity):
    """One setting that was tried on the validation split.

    Attributes:
        options: the options that were given as lists, with this setting's values.
        metric: the key of the metric that decided.
        value: that metric's value.
        unfairness: for a method's strength, how far the lists were from fair. Only the fairest competed.
        chosen: whether this setting got the row.
    """

    options: dict[str, Any]
    metric: str
    value: float | None
    unfairness: float | None = None
    chosen: bool


class GroupSize(BaseModel):
    """One group of items or of users, in one split of one data set.

    Attributes:
        dataset: the data set's name.
        seed: the split's seed.
        side: "items", or the label of a user grouping.
        group: the group's name.
        size: how many items or users it has.
        history_share: its share of the distinct training pairs; None without a history.
    """

    dataset: str
    seed: int
    side: str
    group: str
    size: int
    history_share: float | None


class MetricInfo(BaseModel):
    """What a key of `Row.metrics` means.

    Attributes:
        metric: the key of the metric beneath, such as "ndcg" for "uof_ndcg@10".
        label: that metric's proper name.
        description: what the value means, in a sentence or two.
        heading: a few plain words for the head of the metric's column, or nothing.
        facet: "" for all users, or else "adv", "dis", "worst", "uof" or "xi_uof".
        k: the length of the lists; None for a metric of the whole ranking.
        direction: 1 if larger is better, -1 if smaller is, and 0 if neither is.
        accuracy: whether the metric beneath is one of accuracy.
        fairness: whether it says how exposure is spread over the items.
        label_free: whether it is known not to read the held-out items.
        shown: false for what is stored though nobody asked for it.
    """

    metric: str
    label: str
    description: str = ""
    heading: str = ""
    facet: str
    k: int | None
    direction: int
    accuracy: bool
    fairness: bool = False
    label_free: bool = False
    shown: bool = True

    @classmethod
    def of(cls, column: MetricColumn, k: int | None, shown: bool = True) -> "MetricInfo":
        """The description of `column`, measured on lists of length `k`."""
        metric = column.metric
        return cls(
            metric=metric.key,
            label=metric.label,
            description=column.description,
            heading=metric.heading,
            facet=column.facet,
            k=k,
            direction=column.direction,
            accuracy=metric.accuracy,
            fairness=metric.fairness,
            label_free=metric.label_free,
            shown=shown,
        )


class Results(BaseModel):
    """All that a run, a comparison or an audit found. `to_frame` and `lists` give it as DataFrames.

    Attributes:
        format: the version of the file's layout.
        kind: which command made it.
        complete: false in the file of a run that has not finished.
        k: the length of the lists, which is the largest `topk`.
        settings: the resolved settings, by "dataset/model". "fair" holds the `fair` block.
        versions: of Python and the libraries.
        metrics: what each key of `Row.metrics` means, in the order in which they were asked for.
        tiers: by method, if not 0. A method is tested against the best of the lower tiers.
        item_groups: the main grouping's label, such as "brand".
        groups: the size of every group.
        focus: what the item group `focus` holds, in words.
        by_dataset: `item_groups` and `focus` for each data set that has others.
        notes: what the run announced about the data.
        rows: one for each method, seed, target and way of grouping the users.
        trials: the settings that were tried on the validation split.
        cost_curve: the lists at other shares for the minority.
        rule_costs: the lists with one rule left out.
        frontier: each method along its knob.
        frontier_metric: the key of the fairness that the frontier is drawn against.
        frontier_accuracy: the key of its other axis, if the settings name one.
        fairness_metrics: by data set, the key of the metric by which methods count as equally fair.
        log: in an audit, the slices and the clicks. `slices` and `clicks` give them as DataFrames.
    """

    format: int = FORMAT
    kind: Literal["run", "compare", "audit"] = "run"
    complete: bool = True
    k: int
    settings: dict[str, Any]
    versions: dict[str, str]
    metrics: dict[str, MetricInfo] = {}
    tiers: dict[str, int] = {}
    item_groups: str = ""
    groups: list[GroupSize] = []
    focus: str = ""
    by_dataset: dict[str, tuple[str, str]] = {}
    notes: list[str] = []
    rows: list[Row] = []
    trials: list[Trial] = []
    cost_curve: list[SweepPoint] = []
    rule_costs: list[SweepPoint] = []
    frontier: list[SweepPoint] = []
    frontier_metric: str = ""
    frontier_accuracy: str = ""
    fairness_metrics: dict[str, str] = {}
    log: LogFindings | None = None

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
        """These results, whose paths now start at `folder`."""
        self._folder = folder
        return self

    def with_paths(self, change: Callable[[str], str]) -> "Results":
        """A copy in which each path to a file has gone through `change`."""
        moved = {key: [one.model_copy() for one in getattr(self, key)] for key in _HOLDING_PATHS}
        for key, names in _HOLDING_PATHS.items():
            for one, name in product(moved[key], names):
                if path := getattr(one, name):
                    setattr(one, name, change(path))
        for row in moved["rows"]:
            row.plans = {name: change(path) for name, path in row.plans.items()}
        return self.model_copy(update=moved)

    def describe_metrics(self, described: dict[str, MetricInfo]) -> None:
        """Add `described` to `metrics`. Where less of the minority is wanted, COV_m gets no better side."""
        self.metrics |= described
        if any(self._curbs_minority(row) for row in self.rows if row.rerank == "none"):
            for key, info in self.metrics.items():
                if info.metric == "cov_m":
                    self.metrics[key] = info.model_copy(update={"direction": 0})

    def _curbs_minority(self, row: Row) -> bool:
        """Whether the minority has a ceiling and no floor, or one that the unreranked `row` is above."""
        names = {row.minority, self.grouping_of(row.dataset)[0]} if row.minority == FOCUS else {row.minority}
        bounds = [(s.exposure, s.low, s.high) for s in row.exposure if s.group == row.minority]
        bounds += [(r.value, r.low, r.high) for r in row.rules if r.group in names and r.groups == 1]
        if len(row.exposure) == 2:  # a floor for the other group is a ceiling for the minority
            bounds += [
                (1 - s.exposure, 1 - s.high, 1 - s.low) for s in row.exposure if s.group != row.minority
            ]
        return any(high < 1 and (low == 0 or value > high) for value, low, high in bounds)

    def grouping_of(self, dataset: str) -> tuple[str, str]:
        """The label of the main item grouping of `dataset`, and its focus group."""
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

    def slices(self) -> "pd.DataFrame":
        """An audit's rules in each slice of the log, one line for each. Without `by`, in the whole log.

        The `by` columns come first. Then `rule`, its `value`, the `low` and `high` ends of that value's 95%
        interval, whether it is `met`, and whether a miss is `beyond_noise`. The `worst_group` has the value
        and the bounds `floor` and `ceiling`; `groups_missed` counts those outside theirs, and `missed_by`
        names the worst of them. Last are the slice's `lists` and, if the log has clicks, `clicks@K`.
        """
        import pandas as pd

        header, *lines = self._audited("slices").slice_records(self.k)
        frame = pd.DataFrame(lines, columns=header)
        if frame["met"].isna().any():  # no rule applies to a slice that shows nothing
            return frame.astype({"met": "boolean", "beyond_noise": "boolean"})
        return frame

    def clicks(self) -> "pd.DataFrame":
        """An audit's clicks, with a line for each rank, item group and user group. See `ClickShare`."""
        import pandas as pd

        if not (shares := self._audited("clicks").clicks):
            raise InputError(f"The log was read without clicks. Give {option('columns', {'click': 'NAME'})}.")
        return pd.DataFrame([share.model_dump() for share in shares], columns=list(ClickShare.model_fields))

    def _audited(self, wanted: str) -> LogFindings:
        """What the audit found in its log. Other results are refused, as they have no `wanted`."""
        if self.log is None:
            raise InputError(f"These results have no {wanted}. Only an audit made since 0.3.0 has them.")
        return self.log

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
        if self.log and self.log.streamed:
            raise InputError(
                "The log was streamed, as one of over 10 million rows is by default, so its lists were not "
                f"kept. Audit it again with {option('stream', False)}."
            )
        path = Path(self._folder, row.recommendations)
        if not path.is_file():
            raise InputError(f"{path} is missing. Load the results from the output folder of their run.")
        return read_lists(path)

    def save(self, path: str | Path) -> None:
        """Write the results as JSON to the file `path`. The files that they point to stay where they are."""
        write_text(Path(path), self.model_dump_json(indent=1))

    @classmethod
    def load(cls, path: str | Path) -> "Results":
        """Read `path`: a `results.json` of any release, or the folder that holds one."""
        path = Path(path, "results.json") if Path(path).is_dir() else Path(path)
        try:
            stored = from_json(path.read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read results from {path}: {error}.") from None
        version = stored.get("format") if isinstance(stored, dict) else None
        if version not in range(1, FORMAT + 1):
            raise InputError(
                f"{path} has format {version}; this release reads results of formats 1 to {FORMAT}."
            )
        try:
            results = cls.model_validate(stored).found_in(path.absolute().parent)
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"{path}: {'.'.join(map(str, first['loc']))}: {first['msg']}.") from None
        if version != FORMAT:
            from recbole_fair.results.upgrade import upgrade  # it imports this module

            upgrade(results, stored)
        return results

    def _summary(self) -> "pd.DataFrame":
        """`to_frame` without the columns that say nothing, and with the metrics that tables show."""
        frame = self.to_frame()
        same = [name for name in frame.columns[:9] if name != "rerank" and frame[name].nunique() == 1]
        hidden = [key for key, info in self.metrics.items() if not info.shown or info.facet in ("adv", "dis")]
        return frame.drop(columns=same + hidden, errors="ignore").dropna(axis=1, how="all").round(4)
