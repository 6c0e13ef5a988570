"""Builds RecBole's Config from checked settings."""

import copy
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from recbole.config import Config
from recbole.data.dataloader import UserDataLoader
from recbole.data.utils import get_dataloader
from recbole.utils import InputType, ModelType

from recbole_fair.errors import InputError, Mistakes
from recbole_fair.plugin import ranks
from recbole_fair.plugin.evaluation import metrics
from recbole_fair.plugin.key_check import (
    recbole_defaults,
    refuse_wrong_keys,
    unread_keys,
    without_idle_launcher,
)
from recbole_fair.plugin.models import find_model, zoo_ancestor
from recbole_fair.plugin.workarounds import QuietConfig
from recbole_fair.settings.recbole_block import check_recbole_settings
from recbole_fair.settings.values import by_commas

DEFAULT_METRICS = ["NDCG", "Hit", "C_KL", "E_m", "COV_m", "UOF", "XiUOF"]
_LISTS = {"metrics", "topk", "benchmark_filename", "numerical_features", "selected_features"}
_LISTS |= {"alias_of_user_id", "alias_of_item_id", "alias_of_entity_id", "alias_of_relation_id"}


def check_settings(settings: Mapping[str, Any], model_class: type | None) -> None:
    """Refuse, in one message, all that is wrong with `settings` before RecBole has seen them.

    Args:
        settings: Plain values, as `gather_settings` returns them.
        model_class: The model that they are for. With None, only the keys of every model are checked.
    """
    metrics.install()
    settings, mistakes = _as_recbole_takes_them(settings), Mistakes()
    with mistakes.caught():
        refuse_wrong_keys(settings, model_class)
    with mistakes.caught():
        check_recbole_settings(settings, recbole_defaults(model_class))
    if settings.get("log_wandb"):
        mistakes.add(
            "log_wandb: a run trains and measures several models, which RecBole would log as one. Remove it "
            "and read the tensorboard folder, or use `rf.fair_trainer` in your own script, which logs as "
            "RecBole does."
        )
    for name in settings.get("metrics") or ():
        with mistakes.caught():
            metrics.check_names([str(name)])
    if isinstance(settings.get("valid_metric"), str):
        with mistakes.caught():
            metrics.validation_goal({"valid_metric": settings["valid_metric"], "metrics": DEFAULT_METRICS})
    if model_class is not None:
        with mistakes.caught():
            _check_fits_model(settings, model_class)
    mistakes.refuse()


def _check_fits_model(settings: Mapping[str, Any], model_class: type) -> None:
    """Refuse a protocol that the model cannot follow."""
    protocol = settings.get("eval_args")
    is_sequential = getattr(model_class, "type", None) == ModelType.SEQUENTIAL
    if is_sequential and isinstance(protocol, Mapping) and protocol.get("order", "TO") != "TO":
        raise InputError(f"eval_args.order: {model_class.__name__} is sequential and needs TO.")


def _as_recbole_takes_them(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `settings` with a list wherever RecBole wants one."""
    settings = copy.deepcopy(without_idle_launcher(settings))
    return settings | {key: by_commas(settings[key]) for key in _LISTS if settings.get(key) is not None}


def build_config(model: str | type, dataset: str, settings: Mapping[str, Any]) -> Config:
    """RecBole's Config for one model on one data set.

    Args:
        model: The name of one of RecBole's models, or a class.
        dataset: The data set's name.
        settings: Plain values, which are not modified.
    """
    model_class = find_model(model)
    check_settings(settings, model_class)
    settings = {"metrics": list(DEFAULT_METRICS)} | _as_recbole_takes_them(settings)
    try:
        config = _CompletedConfig(model_class, dataset, config_dict=settings)
    except InputError:
        raise
    except (ValueError, TypeError, NotImplementedError) as error:
        raise InputError(f"RecBole refuses the settings for {model_class.__name__}: {error}") from None
    _check_trainable(config, model_class)
    config.__class__ = Config  # so that checkpoints open in RecBole alone
    config.unread_keys = unread_keys(settings, model_class)
    del config.model_class  # a user's class could not be unpickled
    config["device"] = ranks.local_device(config["use_gpu"] and config["gpu_id"] != "")
    own_copy = Path(str(settings.get("data_path", "")), dataset)
    if "data_path" in settings and own_copy.is_dir():
        config["data_path"] = str(own_copy)  # RecBole ignores `data_path` for the name ml-100k
    return config


def unread_keys_note(configs: Iterable[Config]) -> list[str]:
    """One line on the keys that none of these configs' models reads, if there are any."""
    unread = sorted(set.intersection(*(set(config.unread_keys) for config in configs)))
    return [f"These keys are kept, but nothing here reads them: {', '.join(unread)}."] if unread else []


class _CompletedConfig(QuietConfig):
    """Fills in what RecBole's defaults get wrong for ranking."""

    def _get_model_and_dataset(self, model: type, dataset: str) -> tuple[str, type, str]:
        return (zoo_ancestor(model) or model).__name__, model, dataset

    def _get_final_config_dict(self) -> dict[str, Any]:
        """RecBole's hook that merges the settings. It fills in the defaults that suit the kind of model."""
        given, defaults = self.external_config_dict, self.internal_config_dict
        final = {**defaults, "valid_metric": "MRR@10", **given}
        kind = final["MODEL_TYPE"]
        if kind == ModelType.SEQUENTIAL:
            # RecBole would fall back to a random split wherever `eval_args` is partial.
            in_order = {"split": {"LS": "valid_and_test"}, "order": "TO"}
            final["eval_args"] = {**defaults["eval_args"], **in_order, **given.get("eval_args", {})}
            scores_all_items = final.get("loss_type") == "CE" and not hasattr(self.model_class, "input_type")
            if scores_all_items and "train_neg_sample_args" not in given:
                final["train_neg_sample_args"] = None
        if final["load_col"] is not None:
            interactions = given.get("load_col", {}).get("inter") or self._default_columns(final)
            final["load_col"] = {**final["load_col"], "inter": interactions}
        if kind in (ModelType.CONTEXT, ModelType.DECISIONTREE):
            final["eval_args"] = given.get("eval_args", {})
            if not _has_labels(final) and "train_neg_sample_args" not in given:
                final["train_neg_sample_args"] = {"distribution": "uniform"}
        return final

    def _default_columns(self, final: dict[str, Any]) -> list[str]:
        """The interaction columns to load: the ids, the model's own, and the time if the split needs it."""
        columns = [final["USER_ID_FIELD"], final["ITEM_ID_FIELD"]]
        columns += self.internal_config_dict["load_col"]["inter"][2:]
        protocol = final["eval_args"]
        if protocol.get("order") == "TO" or "TS" in protocol.get("split", ()):
            columns.append(final["TIME_FIELD"])
        return list(dict.fromkeys(columns))


def _has_labels(config: Any) -> bool:
    columns = (config["load_col"] or {}).get("inter", "*")
    return bool(config["threshold"] or columns == "*" or config["LABEL_FIELD"] in columns)


def _check_trainable(config: Config, model_class: type) -> None:
    """Refuse an optimiser or a sampler with which the model would crash or learn nothing."""
    if zoo_ancestor(model_class) is model_class and config["learner"].lower() == "sparse_adam":
        raise InputError(
            f"learner: sparse_adam needs sparse gradients, and {config['model']} has none. Use adam."
        )
    by_rows = (
        get_dataloader(config, "train") is not UserDataLoader
        and config["MODEL_TYPE"] != ModelType.TRADITIONAL
    )
    if config["MODEL_TYPE"] == ModelType.SEQUENTIAL:
        needs_negatives = config["loss_type"] == "BPR"
    else:
        needs_negatives = by_rows and (
            config["MODEL_INPUT_TYPE"] == InputType.PAIRWISE or not _has_labels(config)
        )
    in_zoo = zoo_ancestor(model_class) is not None
    if in_zoo and needs_negatives and config["train_neg_sample_args"]["distribution"] == "none":
        raise InputError(
            f"train_neg_sample_args: {config['model']} learns from sampled negatives. Remove this setting; "
            "models that need none get none."
        )
