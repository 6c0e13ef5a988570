"""The plugin inside someone's own RecBole script."""

import logging
import uuid
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from recbole_fair.errors import InputError
from recbole_fair.pipeline.assessment import fit_rescorer, prepare
from recbole_fair.pipeline.column_choice import choose_columns
from recbole_fair.pipeline.prepared import PreparedSplit
from recbole_fair.plugin import workarounds
from recbole_fair.plugin.checkpoints import restore_weights
from recbole_fair.plugin.data.splits import Phase, Splits
from recbole_fair.plugin.evaluation import metrics
from recbole_fair.plugin.models import find_model
from recbole_fair.plugin.scenario import make_scenarios
from recbole_fair.plugin.trainer import ValidationMixin, make_trainer, trainer_class_for
from recbole_fair.plugin.training import training_methods
from recbole_fair.plugin.training.negatives import NegativeSampler
from recbole_fair.plugin.unpickling import load_allowed
from recbole_fair.reranking.solving import Reranked
from recbole_fair.settings.fair import Variant, parse_fair
from recbole_fair.settings.sources import gather_settings


def install() -> None:
    """Mend RecBole for today's libraries and register the fairness metrics. Call it before Config."""
    workarounds.install()
    metrics.install()


class ScriptEvaluation(ValidationMixin):
    """`evaluate` as RecBole's trainer has it, on reranked lists.

    Attributes:
        rescorer: What is done to the model's scores first.
        reranker: What makes the lists.
        test_reference: P_A on the test split, by accuracy key.
        reranked: The lists of the last `evaluate`.
    """

    rescorer: Variant
    reranker: Variant
    test_reference: Mapping[str, float]
    reranked: Reranked

    def evaluate(
        self,
        eval_data: Any,
        load_best_model: bool = True,
        model_file: str | None = None,
        show_progress: bool = False,
    ) -> dict[str, float] | None:
        """The metrics of the reranked lists, by name. None if there is no data.

        Args:
            eval_data: The validation or test loader that `fair_trainer` was given.
            load_best_model: Whether to go back to the best epoch first.
            model_file: A checkpoint to load in place of the best epoch.
            show_progress: Accepted as in RecBole, and not used.
        """
        if not eval_data:
            return None
        if load_best_model and self.best_state is not None and not model_file:
            self.restore_best()
        elif load_best_model:
            restore_weights(self.model, load_allowed(str(model_file or self.saved_model_file)))
        scenario, splits = self.scenario, self.scenario.splits
        phase = next((phase for phase, part in splits.parts.items() if part is eval_data._dataset), None)
        if phase is None:
            raise InputError("evaluate: pass the validation or test loader that `fair_trainer` was given.")
        study, split = scenario.study, scenario.split(getattr(splits, phase), self.model)
        validation = (
            scenario.split(splits.valid, self.model)
            if study.fair.reads_validation and len(splits.valid)
            else None
        )
        choice = choose_columns(study, split)
        rescoring = fit_rescorer(study, self.rescorer, validation, self.config["seed"])
        prepared = prepare(study, split, validation, [self.reranker], rescoring, choice.needs_ranking)
        self.reranked = prepared.rerank(self.reranker)

        reference = (self.test_reference if phase == "test" else self.valid_reference) or {}
        if self.method == "base":
            plain = (
                prepared if rescoring is None else PreparedSplit(study, split, ranked=choice.needs_ranking)
            )
            reference = {**plain.reference(choice.columns), **reference}
        measured = prepared.measure(self.reranked, choice.columns, reference)
        if self.reranker.method == self.rescorer.method == "none":
            measured.metrics.update(scenario.own_metrics(split, choice.columns))
        result = self.rounded(measured)
        self.wandblogger.log_eval_metrics(result, head="eval")
        return result


def fair_trainer(
    config: Any,
    model: Any,
    train_data: Any,
    valid_data: Any,
    test_data: Any,
    *,
    base_model: Any = None,
    trainer_class: type | None = None,
) -> Any:
    """The model's own trainer, changed to do what `config["fair"]` says.

    That block may name one training method, one rescorer and one reranker.

    Args:
        config: RecBole's config.
        model: The model to train.
        train_data: The training loader, from RecBole's `data_preparation`.
        valid_data: The validation loader.
        test_data: The test loader.
        base_model: The backbone, trained without a method. For any method but `base`, ξ-UOF takes its P_A
            from this model or from `fair.reference`.
        trainer_class: A trainer to extend, in place of the model's own.
    """
    install()
    find_model(type(model))
    fair = parse_fair(gather_settings([], {"fair": config["fair"]}).get("fair"), training_methods)
    trainings = [v for name in fair.block.train or ["base"] for v in fair.trainings[name]]
    rerankings = [v for name in fair.block.rerank or ["none"] for v in fair.rerankers[name]]
    rescorings = [v for name in fair.block.rescore or ["none"] for v in fair.rescorers[name]]
    choices = (trainings, rescorings, rerankings, fair.user_groupings, fair.targets)
    if any(len(choice) > 1 for choice in choices) or fair.block.seeds or fair.backbone:
        raise InputError(
            "fair: one trainer runs one method, reranker and target. Use `recbole_fair.run` to compare."
        )
    fair = replace(fair, block=fair.block.model_copy(update={"cost_curve": []}))  # a trainer draws no curve
    parts: dict[Phase, Any] = {"valid": valid_data._dataset, "test": test_data._dataset}
    splits = Splits(config, train_data._dataset, train_data._dataset, parts)
    (scenario,) = make_scenarios(splits, fair, config["metrics"])
    scenario, test = replace(scenario, validates_all=True), scenario.split(splits.test)
    scenario.study.check(test, len(splits.valid) > 0)
    choice, notes = choose_columns(scenario.study, test), scenario.study.notes

    if config["train_neg_sample_args"]["distribution"] == "popularity":
        # RecBole's sampler counts the validation and test interactions too.
        loader = getattr(train_data, "general_dataloader", train_data)
        loader._sampler = NegativeSampler(config, train_data._dataset)

    is_base = trainings[0].method == "base"
    valid_reference: dict[str, float] | None = None if is_base else {}
    test_reference: dict[str, float] = {}
    if base_model is not None:
        valid_reference = scenario.validate(base_model, None).reference if len(splits.valid) else {}
        prepared = PreparedSplit(
            scenario.study, scenario.split(splits.test, base_model), ranked=choice.needs_ranking
        )
        test_reference = prepared.reference(choice.columns)
    test_reference |= fair.reference
    if not is_base:
        notes.extend(scenario.missing_reference(choice.columns, test_reference))
    for note in notes:
        logging.getLogger("recbole_fair").warning(note)

    # RecBole names a checkpoint by the second, so that two trainers could share one.
    stem = f"{type(model).__name__}-{trainings[0].method}-{uuid.uuid4().hex[:8]}"
    folder = Path(config["checkpoint_dir"])
    trainer = make_trainer(
        config,
        model,
        scenario,
        trainings[0],
        valid_reference=valid_reference,
        plan_folder=folder / "plans",
        tensorboard=folder / "tensorboard" / stem,
        bases=(ScriptEvaluation, trainer_class or trainer_class_for(config, model)),
    )
    if trainer.goal.needs_reference and not valid_reference:
        raise InputError("valid_metric: ξ-UOF needs P_A on the validation split. Pass `base_model`.")
    trainer.saved_model_file = str(folder / f"{stem}.pth")
    trainer.rescorer, trainer.reranker, trainer.test_reference = rescorings[0], rerankings[0], test_reference
    return trainer
