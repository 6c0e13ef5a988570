"""Builds and trains one model, exactly as RecBole's own script would for the same seed."""

import gc
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from recbole.utils import init_seed
from torch.optim import Optimizer

from recbole_fair.errors import InputError
from recbole_fair.plugin.checkpoints import restore_weights
from recbole_fair.plugin.code_digest import TRAINING_SOURCE_HASH, own_code
from recbole_fair.plugin.data.splits import Splits
from recbole_fair.plugin.models import zoo_ancestor
from recbole_fair.plugin.scenario import Scenario
from recbole_fair.plugin.trainer import make_trainer
from recbole_fair.plugin.training import train_loader, training_methods
from recbole_fair.plugin.training.zoo import adapter_for
from recbole_fair.settings.fair import Variant


def build_model(model_class: type, config: Any, splits: Splits) -> tuple[Any, Any]:
    """The untrained `model_class` for `config`, and its loader for the training part of `splits`.

    The loader is made first, since it declares fields that models read.
    """
    loader = train_loader(config, splits.dataset, splits.train)
    init_seed(config["seed"], config["reproducibility"])
    try:
        return model_class(config, splits.train).to(config["device"]), loader
    except (ValueError, TypeError, AssertionError, NotImplementedError) as error:
        if isinstance(error, InputError) or zoo_ancestor(model_class) is not model_class:
            raise  # the author of a model wants the traceback
        raise InputError(f"{model_class.__name__} cannot be built with these settings: {error}") from None


def rebuild_model(model_class: type, config: Any, splits: Splits, state: dict[str, Any]) -> Any:
    """As `build_model`, but only the model, with the weights of a checkpoint's `state`."""
    model, _ = build_model(model_class, config, splits)
    restore_weights(model, state)
    return model


def training_digest(method: str, model_class: type, config: Any) -> str:
    """Text that changes with the code by which `method` trains `model_class`. `base` runs none of ours."""
    if method == "base":
        return ""
    adapter = adapter_for(model_class, config)
    return TRAINING_SOURCE_HASH + own_code(training_methods[method].prepare, *vars(adapter).values())


def fit(
    model_class: type,
    config: Any,
    scenario: Scenario,
    variant: Variant,
    *,
    valid_reference: Mapping[str, float] | None,
    plan_folder: Path,
    tensorboard: Path,
    on_validation: Callable[[int, float], None],
) -> Any:
    """Train a model, and return its trainer with the model at the best epoch.

    Afterwards the trainer keeps nothing on the device but the weights.

    Args:
        model_class: The backbone.
        config: RecBole's config.
        scenario: The splits, and the groups and target that a method may read.
        variant: The training method and its options.
        valid_reference: P_A on the validation split, by metric. None if this is the `base` run.
        plan_folder: Where pairs, clusters and borrowed samples are stored.
        tensorboard: The folder for TensorBoard's events.
        on_validation: Called after each validation with the epoch and its score.
    """
    if config["device"].type != "cpu":
        gc.collect()  # an earlier model in a cycle of references would keep its memory
    model, loader = build_model(model_class, config, scenario.splits)
    trainer = make_trainer(
        config,
        model,
        scenario,
        variant,
        valid_reference=valid_reference,
        plan_folder=plan_folder,
        tensorboard=tensorboard,
    )
    trainer.saved_model_file = None  # the caller stores the result, once
    try:
        trainer.fit(loader, scenario.splits.valid, callback_fn=on_validation)
    finally:
        trainer.tensorboard.close()
    model.zero_grad()
    for optimizer in vars(trainer).values():
        if isinstance(optimizer, Optimizer):
            optimizer.state.clear()
    trainer.restore_best()
    return trainer
