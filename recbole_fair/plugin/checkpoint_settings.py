"""The settings under which a saved model is evaluated: its own, with the caller's for measuring."""

import copy
from pathlib import Path
from typing import Any

from recbole_fair.errors import InputError
from recbole_fair.plugin import keys
from recbole_fair.plugin.checkpoints import Checkpoint
from recbole_fair.plugin.config import DEFAULT_METRICS
from recbole_fair.plugin.evaluation.metrics import install, ranking_names
from recbole_fair.plugin.key_check import LAUNCHER_KEYS, unread_keys


def settings_for(checkpoint: Checkpoint, given: dict[str, Any]) -> dict[str, Any]:
    """The settings of the `checkpoint`, with those `given` by the caller on top.

    A given setting that would change the model or its split is refused.
    """
    trained = checkpoint.state["config"].final_config_dict
    settings = _trained_settings(checkpoint, given.get("model"))
    free = keys.MEASURING | {"valid_metric", *_unread(given, given.get("model"))}
    for key, value in given.items():
        if key == "eval_args" and isinstance(value, dict):
            for part in value.keys() - {"mode"}:
                _require_same(f"eval_args.{part}", value[part], trained[key].get(part))
            settings[key] |= value
        elif key == "fair":
            continue
        elif key == "model":
            _require_same(key, getattr(value, "__name__", value), checkpoint.record.model)
            settings[key] = value
        elif key in free or key not in trained:
            settings[key] = value
        elif key not in keys.OPTIMISING and value != settings.get(key, trained[key]):
            _require_same(key, value, trained[key])
    settings["fair"] = _fair_block(trained.get("fair") or {}, given.get("fair") or {}, trained["seed"])
    return settings


def _trained_settings(checkpoint: Checkpoint, model: Any) -> dict[str, Any]:
    """The settings that the checkpoint was trained with, less those that only describe that run."""
    config = checkpoint.state["config"]
    trained = copy.deepcopy(config.final_config_dict)
    of_that_run = keys.DERIVED | LAUNCHER_KEYS | {"gpu_id", "use_gpu", "device", "log_wandb", "state"}
    given = copy.deepcopy(config.external_config_dict)
    settings = {key: value for key, value in given.items() if key not in of_that_run}
    settings.update(model=checkpoint.record.model, dataset=trained["dataset"], seed=trained["seed"])
    settings.update(eval_args=trained["eval_args"], data_path=str(Path(trained["data_path"]).parent))
    if settings.get("metrics") == DEFAULT_METRICS:  # left out, they are chosen to fit the data
        del settings["metrics"]
    if not checkpoint.record.read_by_recbole:
        return settings

    # A stock run accepts unknown keys, may measure predicted values, and drops items without features.
    install()
    ranking = ranking_names()
    for key in _unread(settings, model):
        del settings[key]
    listed_then = trained["metrics"] if settings.pop("metrics", None) else []
    if own := [name for name in listed_then if name.lower() in ranking]:
        settings["metrics"] = DEFAULT_METRICS + own
    if trained["valid_metric"].partition("@")[0].lower() not in ranking:
        settings["valid_metric"] = "MRR@10"
    if "labeled" in str(trained["eval_args"]["mode"]):
        settings["eval_args"]["mode"] = "full"
    return settings


def _unread(settings: dict[str, Any], model: Any) -> list[str]:
    return unread_keys(settings, model if isinstance(model, type) else None)


def _fair_block(trained: dict[str, Any], given: Any, seed: int) -> Any:
    """The groups, the target and the rules are those of the training run, unless they are given."""
    if not isinstance(given, dict):
        return given
    if given.get("seeds"):
        _require_same("fair.seeds", given["seeds"], seed if isinstance(given["seeds"], int) else [seed])
    rule = given.get("item_groups")
    if (
        isinstance(rule, dict)
        and not rule.keys() & {"field", "tail"}
        and "field" in trained.get("item_groups", ())
    ):
        given = {**given, "item_groups": {"field": trained["item_groups"]["field"], **rule}}
    kept = ["user_groups", "weighting", "rules", "traffic"]
    if "item_groups" not in given:
        kept += ["item_groups", "minority", "target"]
    return {key: trained[key] for key in kept if key in trained} | given


def _require_same(key: str, value: Any, trained: Any) -> None:
    if value != trained:
        raise InputError(
            f"{key}: the checkpoint was trained with {trained!r}, not {value!r}, and is evaluated as it was "
            "trained. Remove this setting."
        )
