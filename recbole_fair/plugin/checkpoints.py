"""Checkpoints: RecBole's own format, with a record of how the model was trained under the key `fair`."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, ValidationError
from recbole.config import Config

from recbole_fair.errors import InputError
from recbole_fair.files.writing.safely import replacing
from recbole_fair.plugin.unpickling import load_allowed

FORMAT = 1


class TrainingRecord(BaseModel):
    format: int = FORMAT
    model: str
    train: str = "base"
    split: str | None = None  # `Splits.digest`; None for a stock checkpoint
    read_by_recbole: bool = True  # the data went through RecBole's own reader, not ours
    train_options: dict[str, Any] = {}
    backbone_options: dict[str, Any] = {}
    valid_score: float | None = None
    validation: dict[str, float] = {}
    curves: dict[str, list[float]] = {}
    plans: dict[str, str] = {}  # file names in the output's `plans` folder
    seconds: float | None = None
    reference: dict[str, float] = {}  # the `base` run's P_A, so that ξ-UOF can be measured without it
    reference_for: str = ""  # the candidates and the user split on which that P_A holds


@dataclass(frozen=True, eq=False)
class Checkpoint:
    path: Path
    state: dict[str, Any]

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        state = load_allowed(path)
        if not (isinstance(state, dict) and _is_whole(state.get("config"), state.get("state_dict"))):
            raise InputError(
                f"checkpoint: {path} holds no RecBole config and weights. Give a file that RecBole saved."
            )
        protocol = state["config"]["eval_args"]
        if isinstance(protocol.get("mode"), str):  # before RecBole 1.2, both splits had one mode
            protocol["mode"] = dict.fromkeys(("valid", "test"), protocol["mode"])
        checkpoint, record = cls(path, state), state.get("fair")
        if isinstance(record, dict) and (version := record.get("format", FORMAT)) != FORMAT:
            raise InputError(f"checkpoint: {path} has format {version}; this release reads format {FORMAT}.")
        try:
            _ = checkpoint.record
        except ValidationError:
            raise InputError(
                f"checkpoint: the training record in {path} is damaged. Train it again."
            ) from None
        return checkpoint

    @property
    def record(self) -> TrainingRecord:
        return TrainingRecord.model_validate(self.state.get("fair", {"model": self.state["config"]["model"]}))


def _is_whole(config: Any, weights: Any) -> bool:
    return (
        isinstance(config, Config)
        and isinstance(weights, dict)
        and isinstance(vars(config).get("external_config_dict"), dict)
        and all(
            key in config for key in ("model", "dataset", "data_path", "seed", "eval_args", "valid_metric")
        )
        and isinstance(config["eval_args"], dict)
    )


def save_state(path: Path, state: dict[str, Any]) -> None:
    # Through memory, because torch reports a full disk as an obscure RuntimeError.
    buffer = io.BytesIO()
    torch.save(state, buffer, pickle_protocol=4)
    with replacing(path) as partial:
        partial.write_bytes(buffer.getbuffer())
