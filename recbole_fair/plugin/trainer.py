"""The model's own RecBole trainer, with the training hooks and the fair evaluation mixed in."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from recbole.utils import get_trainer

from recbole_fair.errors import InputError
from recbole_fair.measures.measuring import Measured
from recbole_fair.pipeline.selection import LEAST_ACCURACY_KEPT, ValidationGoal
from recbole_fair.plugin import ranks
from recbole_fair.plugin.checkpoints import TrainingRecord, restore_weights, save_state, saved_state
from recbole_fair.plugin.data.dataset import CheckedDataset
from recbole_fair.plugin.evaluation.metrics import validation_goal
from recbole_fair.plugin.models import zoo_ancestor
from recbole_fair.plugin.scenario import Scenario
from recbole_fair.plugin.training import TrainingHooks
from recbole_fair.plugin.workarounds import tensorboard_in
from recbole_fair.settings.fair import Variant

if TYPE_CHECKING:
    from recbole.trainer import Trainer as _Trainer
else:
    _Trainer = object


class ValidationMixin(_Trainer):
    """Validates on the batched path, and keeps the best epoch's state in the CPU's memory, on every rank.

    Attributes:
        scenario: The splits and the study.
        method: The name of the training method.
        goal: What `valid_metric` asks for.
        valid_reference: P_A on the validation split, by accuracy key.
        saved_model_file: Where the best epoch is also saved, if anywhere.
        best_state: The checkpoint of the best epoch so far.
        best_accuracy: The best accuracy on the validation split, under a goal that is no accuracy.
    """

    scenario: Scenario
    method: str
    goal: ValidationGoal
    valid_reference: Mapping[str, float] | None
    saved_model_file: str | None
    best_state: dict[str, Any] | None = None
    best_accuracy: float = -np.inf

    def restore_best(self) -> None:
        """Give the model the weights of its best epoch."""
        if self.best_state is None:
            raise InputError(
                f"No epoch gave a value of {self.goal.key} to keep. Choose another valid_metric."
            )
        restore_weights(self.model, self.best_state)

    def rounded(self, measured: Measured) -> dict[str, float]:
        """The `measured` metrics, rounded as RecBole rounds its own."""
        return {
            k: float(np.round(v, self.config["metric_decimal_place"])) for k, v in measured.metrics.items()
        }

    def _valid_epoch(self, valid_data: Any, show_progress: bool = False) -> tuple[float, dict[str, float]]:
        """RecBole's hook after an epoch. Returns the score that decides on stopping, and all metrics."""
        # Rounded as RecBole rounds it, so that training stops at the same epoch.
        result = self.rounded(self.scenario.validate(self.model, self.valid_reference))
        score = self.goal.value(result, self.scenario.study.policy)
        guard = self.goal.guard_key
        return (self._guarded(score, result[guard], guard) if guard else score), result

    def _guarded(self, score: float, accuracy: float, key: str) -> float:
        """The score that early stopping sees, when an untrained model could win by the goal.

        Only epochs that have nearly the best `accuracy` so far compete, and training goes on while it rises.
        `key` is its name among the validation results.
        """
        worst = -np.inf if self.goal.bigger_is_better else np.inf
        if accuracy > self.best_accuracy:
            self.best_accuracy, self.cur_step = accuracy, -1  # RecBole is about to count this epoch
        floor = LEAST_ACCURACY_KEPT * self.best_accuracy
        if self.best_valid_result and self.best_valid_result[key] < floor:
            self.best_valid_score = worst
        return score if accuracy >= floor else worst

    def _save_checkpoint(self, epoch: int, verbose: bool = True, **_: Any) -> None:
        """RecBole's hook for the best epoch so far. It keeps that state as `best_state`."""
        self.best_state = {
            "config": self.config,
            "epoch": epoch,
            "cur_step": self.cur_step,
            "best_valid_score": self.best_valid_score,
            **saved_state(self.model, self.optimizer),
            "fair": TrainingRecord(
                model=type(self.model).__name__,
                train=self.method,
                split=self.scenario.splits.digest,
                read_by_recbole=not isinstance(self.scenario.splits.dataset, CheckedDataset),
            ).model_dump(),
        }
        if self.saved_model_file and ranks.rank() == 0:
            save_state(Path(self.saved_model_file), self.best_state)

    def _check_nan(self, loss: torch.Tensor) -> None:
        if torch.isnan(loss):
            raise InputError(
                "Training diverged: the loss is NaN. Lower learning_rate, or the method's weights."
            )


def trainer_class_for(config: Any, model: Any) -> type:
    """RecBole's trainer for `model`, or for the model of the zoo that it extends."""
    return get_trainer(config["MODEL_TYPE"], (zoo_ancestor(type(model)) or type(model)).__name__)


def make_trainer(
    config: Any,
    model: Any,
    scenario: Scenario,
    variant: Variant,
    *,
    valid_reference: Mapping[str, float] | None,
    plan_folder: Path | None,
    tensorboard: Path | None,
    bases: tuple[type, type] | None = None,
) -> Any:
    """The model's own RecBole trainer, with our validation and the training method mixed in.

    Args:
        config: RecBole's config.
        model: The model to train.
        scenario: The splits and the study.
        variant: The training method and its options.
        valid_reference: P_A on the validation split, by accuracy key.
        plan_folder: Where the method's plans are stored, if anywhere.
        tensorboard: The folder for TensorBoard's logs, if any.
        bases: Classes to use in place of the validation mixin and the model's trainer.
    """
    validation, own = bases or (ValidationMixin, trainer_class_for(config, model))
    with tensorboard_in(tensorboard if ranks.rank() == 0 else None):
        trainer = type(f"Fair{own.__name__}", (validation, TrainingHooks, own), {})(config, model)
    goal = validation_goal(config).for_method(variant.method)
    trainer.scenario, trainer.goal, trainer.valid_reference = scenario, goal, valid_reference
    trainer.method = variant.method
    trainer.valid_metric, trainer.valid_metric_bigger = goal.key, goal.bigger_is_better
    trainer.best_valid_score = -np.inf if goal.bigger_is_better else np.inf
    # A trainer that validates every few epochs would keep nothing of a shorter training.
    trainer.eval_step = min(trainer.eval_step, trainer.epochs)
    trainer.use_method(
        variant.method, variant.options, scenario.training_context(plan_folder, variant.method)
    )
    return trainer
