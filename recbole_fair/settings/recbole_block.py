"""Checks on RecBole's own settings, which it would accept and then ignore or crash on."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, field_validator

from recbole_fair.errors import InputError, Mistakes
from recbole_fair.registry import Options
from recbole_fair.reranking.problem import MAX_K
from recbole_fair.settings.values import listed


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


Seed = Annotated[int, Field(ge=0, lt=2**32, strict=True)]
Count = Annotated[int, Field(ge=0, strict=True)]
Size = Annotated[int, Field(ge=1, strict=True)]
Learner = Literal["adam", "adamw", "sgd", "adagrad", "rmsprop", "sparse_adam"]
Columns = dict[str, list[str] | Literal["*"]] | None


class _Common(Options):
    model_config = ConfigDict(extra="ignore")

    seed: Seed = 0
    epochs: Count = 0
    stopping_step: Count = 0
    eval_step: Annotated[int, Field(strict=True)] = 1
    train_batch_size: Size = 1
    eval_batch_size: Size = 1
    embedding_size: Size = 1
    learning_rate: float = Field(1, gt=0, strict=True)
    weight_decay: float = Field(0, ge=0, strict=True)
    learner: Annotated[Learner, BeforeValidator(_lower)] = "adam"
    topk: Annotated[list[Annotated[Size, Field(le=MAX_K)]], BeforeValidator(listed), Field(min_length=1)] = []
    metrics: Annotated[list[str], BeforeValidator(listed), Field(min_length=1)] = []
    valid_metric: str = ""
    data_path: str = ""
    state: Annotated[
        Literal["debug", "info", "warning", "error", "critical"] | None, BeforeValidator(_lower)
    ] = None
    field_separator: str = Field("\t", min_length=1)
    seq_separator: str = Field(" ", min_length=1)
    load_col: Columns = None
    unload_col: Columns = None
    val_interval: dict[str, Any] | None = None
    threshold: dict[str, float] | None = None
    metric_decimal_place: Count = 4
    rm_dup_inter: Literal["first", "last", False] | None = None
    fused_optimizer: bool = Field(False, strict=True)
    teacher: Literal["CrossNet", "CIN"] = "CIN"  # KD_DAGFM passes this to `eval`
    fast: bool = Field(False, strict=True)
    benchmark_filename: list[str | int] | None = None
    log_wandb: bool | None = False

    @field_validator("benchmark_filename")
    @classmethod
    def _parts(cls, parts: list[str | int] | None) -> list[str | int] | None:
        if parts is not None and (len(parts) not in (2, 3) or len(set(parts)) < len(parts)):
            raise ValueError("name different files, as in [train, valid, test] or [train, test]")
        return parts


class _EvalArgs(Options):
    split: dict[Literal["RS", "LS", "TS"], Any] = {}
    order: Literal["RO", "TO"] = "RO"
    group_by: Literal["user", "none", "None"] | None = None
    mode: str | dict[Literal["valid", "test"], str] = "full"

    @field_validator("split")
    @classmethod
    def _one_split(cls, split: dict[str, Any]) -> dict[str, Any]:
        ratios = listed(split.get("RS", split.get("TS")))
        by_ratio = len(ratios) == 3 and all(isinstance(r, int | float) and r >= 0 for r in ratios)
        leaves_one_out = split.get("LS") in ("valid_and_test", "valid_only", "test_only")
        if len(split) != 1 or not (leaves_one_out or (by_ratio and ratios[0] > 0)):
            raise ValueError("write {RS: [0.8, 0.1, 0.1]} or {LS: valid_and_test}")
        return split

    @field_validator("mode")
    @classmethod
    def _ranking_mode(cls, mode: str | dict[str, str]) -> str | dict[str, str]:
        modes = mode.values() if isinstance(mode, dict) else [mode]
        if not all(re.fullmatch(r"full|(uni|pop)[1-9]\d{0,5}", one) for one in modes):
            raise ValueError("fairness is measured on ranked lists, so use full, uniN or popN (as in uni99)")
        return mode


class _NegativeSampling(Options):
    distribution: Literal["uniform", "popularity", "none", "None"] | None = None
    sample_num: Size | Literal["none"] = 1
    alpha: float | Literal["none"] = 1
    dynamic: bool = False
    candidate_num: Count = 0


class _Clipping(Options):
    max_norm: float = Field(gt=0)
    norm_type: float | Literal["inf"] = 2


BLOCKS: dict[str, type[Options]] = {
    "eval_args": _EvalArgs,
    "train_neg_sample_args": _NegativeSampling,
    "clip_grad_norm": _Clipping,
}


def check_recbole_settings(settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
    """Refuse all the values that RecBole would crash on or ignore, in one message.

    Args:
        settings: What the user gave.
        defaults: RecBole's defaults for the model, which show what kind of value each key takes.
    """
    mistakes = Mistakes()
    with mistakes.caught():
        _Common.parse({key: value for key, value in settings.items() if key in _Common.model_fields}, "")
    for name, options in BLOCKS.items():
        block = settings.get(name)
        if block is None or (name == "clip_grad_norm" and not block):
            continue
        with mistakes.caught():
            options.parse(block, name)
    for key, value in settings.items():
        if key not in _Common.model_fields:
            with mistakes.caught():
                _check_kind(key, value, defaults.get(key))
    mistakes.refuse()


def _check_kind(key: str, value: Any, default: Any) -> None:
    """Refuse a value of another kind than its default."""
    if isinstance(default, int | float) and isinstance(value, str | list | dict):
        wanted = "true or false" if isinstance(default, bool) else "a number"
        hint = " To try several values, use `tune` in fair.backbone." if isinstance(value, list) else ""
        raise InputError(f"{key}: expected {wanted}, not {value!r}.{hint}")
    if key.endswith(("_size", "_layers", "_heads", "_LENGTH")) and isinstance(value, int | float):
        if isinstance(default, list):
            raise InputError(f"{key}: expected a list, as in [{value}].")
        if isinstance(default, int) and not isinstance(value, int):
            raise InputError(f"{key}: expected a whole number, not {value}.")
