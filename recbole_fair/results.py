"""The stored results of a run: the format of `results.json`."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from recbole_fair.errors import InputError
from recbole_fair.files.writing import write_text

FORMAT = 1


class GroupExposure(BaseModel):
    """One item group in one row's lists. An exact target has `low == high`."""

    group: str
    exposure: float
    low: float
    high: float


class Row(BaseModel):
    """One trained model with one reranker, on the `report_on` split. Paths are relative to the file."""

    model: str
    dataset: str
    seed: int
    train: str
    rerank: str
    target: str  # the target's label, such as "equal" or "focus ≥ 0.3"
    user_groups: str  # the user split's label, such as "top 5%"
    variant: str = ""  # the swept options that set this row apart, such as "solver=global"
    protocol: str
    metrics: dict[str, float | None]
    exposure: list[GroupExposure]
    minority: str
    target_met: bool | None  # None where the reranker does not aim at the target
    reads_test_labels: bool = False
    recommendations: str
    per_user: str  # CSV: user_id, user_group (advantaged, disadvantaged), history_length, then metrics
    checkpoint: str
    plans: dict[str, str] = {}  # who was paired with whom, and what was borrowed
    backbone_options: dict[str, Any] = {}  # RecBole settings from `fair.backbone`
    train_options: dict[str, Any] = {}
    rerank_options: dict[str, Any] = {}
    details: dict[str, Any] = {}  # from the reranker: λ, prices, bounds; "feasible": false flags a miss
    validation: dict[str, float | None] = {}  # of the trained model at its best epoch, without reranking
    curves: dict[str, list[float | None]] = {}  # by epoch: "loss", "inter_loss", "advantaged_weight", ...
    seconds: dict[str, float] = {}  # "train", "score", "rerank"


class Trial(BaseModel):
    """One setting that was tried on the validation split."""

    model: str
    dataset: str
    seed: int
    train: str
    rerank: str
    options: dict[str, Any]
    metric: str
    value: float | None
    chosen: bool


class CostPoint(BaseModel):
    """What one share of exposure for the minority group costs, on the `base` model or a checkpoint."""

    model: str
    dataset: str
    seed: int
    rerank: str
    share: float
    target_met: bool
    metrics: dict[str, float | None]


class GroupSize(BaseModel):
    dataset: str
    seed: int
    side: str  # "items", or the label of a user split
    group: str
    size: int
    history_share: float


class Results(BaseModel):
    format: int = FORMAT
    complete: bool = True  # false in the file of a run that has not finished
    k: int  # the length of the lists: the largest `topk`
    settings: dict[str, Any]  # resolved, by "dataset/model"; "fair" holds the fair block
    versions: dict[str, str]
    smaller_is_better: list[str] = []  # keys of `Row.metrics`
    groups: list[GroupSize] = []
    focus: str = ""  # what the item group `focus` holds, in words
    notes: list[str] = []  # what the run announced about the data
    rows: list[Row] = []
    trials: list[Trial] = []
    cost_curve: list[CostPoint] = []

    def save(self, path: Path) -> None:
        write_text(path, self.model_dump_json(indent=1))

    @classmethod
    def load(cls, path: str | Path) -> "Results":
        try:
            stored = from_json(Path(path).read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read results from {path}: {error}.") from None
        version = stored.get("format") if isinstance(stored, dict) else None
        if version != FORMAT:
            raise InputError(f"{path} has format {version}; this release reads results of format {FORMAT}.")
        try:
            return cls.model_validate(stored)
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"{path}: {'.'.join(map(str, first['loc']))}: {first['msg']}.") from None
