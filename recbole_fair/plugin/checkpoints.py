"""Checkpoints: RecBole's own format, with a record of how the model was trained under the key `fair`."""

import copy
import io
from collections.abc import Iterator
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
    """How a stored model was trained.

    Attributes:
        format: The version of this record.
        model: The backbone's name.
        train: The training method's name.
        split: `Splits.digest` of its data. None for a checkpoint of RecBole alone.
        read_by_recbole: Whether the data went through RecBole's own reader, not ours.
        train_options: The method's options.
        backbone_options: The backbone's settings that were tuned.
        valid_score: The value of `valid_metric` at the best epoch.
        validation: All validation metrics at that epoch.
        curves: One value for each epoch, by name.
        plans: The names of its plans' files in the output's `plans` folder, by kind.
        seconds: How long the training took.
        reference: The `base` run's P_A by metric, so that ξ-UOF can be measured without that run.
        reference_for: The candidates and the split of users for which that P_A holds.
    """

    format: int = FORMAT
    model: str
    train: str = "base"
    split: str | None = None
    read_by_recbole: bool = True
    train_options: dict[str, Any] = {}
    backbone_options: dict[str, Any] = {}
    valid_score: float | None = None
    validation: dict[str, float] = {}
    curves: dict[str, list[float]] = {}
    plans: dict[str, str] = {}
    seconds: float | None = None
    reference: dict[str, float] = {}
    reference_for: str = ""


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A saved model: its `path`, and the `state` that RecBole stores there, such as config and weights."""

    path: Path
    state: dict[str, Any]

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        """Open the file at `path` without running code from it, and check that it is whole."""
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
        """How the model was trained. For a checkpoint of RecBole alone, only its name is known."""
        return TrainingRecord.model_validate(self.state.get("fair", {"model": self.state["config"]["model"]}))


def _is_whole(config: Any, weights: Any) -> bool:
    """Whether the config and the weights hold all that evaluation needs."""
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
    """Write a checkpoint's `state` to `path`, whole or not at all."""
    # Through memory, because torch reports a full disk as an obscure RuntimeError.
    buffer = io.BytesIO()
    torch.save(state, buffer, pickle_protocol=4)
    with replacing(path) as partial:
        partial.write_bytes(buffer.getbuffer())


def saved_state(model: Any, optimizer: Any) -> dict[str, Any]:
    """A copy, on the CPU, of all that further training would change in `model` and `optimizer`."""
    state = {
        "state_dict": model.state_dict(),
        "other_parameter": _without_layers(model.other_parameter()),
        "optimizer": optimizer.state_dict(),
    }
    return _copied_to(state, torch.device("cpu"))


def restore_weights(model: Any, state: dict[str, Any]) -> None:
    """Load a checkpoint's `state` into `model`. The two share no tensor afterwards."""
    try:
        model.load_state_dict(state["state_dict"])
    except RuntimeError as error:
        first = str(error).splitlines()[1].strip()
        raise InputError(
            f"checkpoint: its weights do not fit this model and data ({first}) Use its training data."
        ) from None
    device = next(iter(model.state_dict().values()), torch.empty(0)).device
    others = _without_layers(state.get("other_parameter") or {})
    for name, value in others.items():
        if list(_tensors(value)):
            others[name] = _copied_to(value, device)
    model.load_other_parameter(others)


def _without_layers(others: dict[str, Any]) -> dict[str, Any]:
    # A layer among the other parameters drags its data set along; its weights are in the state dict.
    return {name: value for name, value in others.items() if not isinstance(value, torch.nn.Module)}


def _copied_to(value: Any, device: torch.device) -> Any:
    """A deep copy, whose tensors go straight to `device`."""
    return copy.deepcopy(value, {id(t): t.detach().to(device, copy=True) for t in _tensors(value)})


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    """The tensors within a value, at any depth."""
    if torch.is_tensor(value):
        yield value
    elif isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _tensors(part)
