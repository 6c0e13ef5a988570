"""Checks that a checkpoint can be evaluated truthfully on the data at hand."""

import math
from dataclasses import replace

from recbole_fair.errors import InputError
from recbole_fair.experiment.plan import ModelJob
from recbole_fair.experiment.training import TrainedModel, reference_conditions
from recbole_fair.pipeline.column_choice import choose_columns
from recbole_fair.pipeline.groups import main_grouping
from recbole_fair.plugin.checkpoints import TrainingRecord
from recbole_fair.plugin.evaluation.metrics import is_accuracy, validation_goal
from recbole_fair.plugin.scenario import Scenario


def stored_reference(record: TrainingRecord, job: ModelJob, scenario: Scenario) -> dict[str, float]:
    """The P_A in a checkpoint, if it holds for these candidates and user groups."""
    return record.reference if record.reference_for == reference_conditions(job, scenario) else {}


def check_saved(saved: TrainedModel, scenarios: list[Scenario]) -> list[str]:
    """Refuse the checkpoint `saved` if the data is not what it was trained on. Returns notes to announce."""
    job, record, splits = saved.job, saved.checkpoint.record, saved.scenario.splits
    name = saved.checkpoint.path.name
    if record.split is not None and record.split != splits.digest:
        raise InputError(
            f"checkpoint: the data in {splits.config['data_path']} is not what {name} was trained on, so its "
            "test items may be training items. Set data_path to the original data."
        )
    if record.split is None and splits.dataset.differs_from_stock:
        raise InputError(
            f"checkpoint: RecBole misread this data when it trained {name} "
            f"({splits.dataset.differs_from_stock[0]}), so its split is lost. Train it here instead."
        )
    notes = [] if record.split else _compare_validation(saved)
    rule = main_grouping(saved.scenario.study.known, job.fair).model_dump(exclude_none=True)
    notes.append(f"{name} ({record.train}) is evaluated with item_groups {rule}.")
    for scenario in scenarios if record.train != "base" else ():
        stored = stored_reference(record, job, scenario)
        columns = choose_columns(scenario.study, scenario.split(job.held_out(splits))).columns
        notes += scenario.missing_reference(columns, stored | job.fair.reference)
        if used := {key: round(stored[key], 4) for key in stored if key not in job.fair.reference}:
            notes.append(f"P_A is that of the base model in the run that trained {name}: {used}.")
    return notes


def _compare_validation(saved: TrainedModel) -> list[str]:
    """Check the data of a checkpoint that RecBole alone wrote, by measuring its validation score again.

    Such a checkpoint does not record its split. On another split, some validation items would be items that
    it was trained on, and its score would rise.
    """
    job, state = saved.job, saved.checkpoint.state
    stored, then = state.get("best_valid_score"), state["config"]
    mode = then["eval_args"]["mode"]["valid"]
    comparable = mode != "labeled" and is_accuracy(then["valid_metric"].partition("@")[0])
    if not (comparable and len(saved.scenario.splits.valid) and stored is not None and math.isfinite(stored)):
        return ["The checkpoint has no validation score by which to check that the data is unchanged."]

    protocol = {**job.config["eval_args"], "mode": mode}
    config = job.config_with({"eval_args": protocol, "valid_metric": then["valid_metric"]})
    splits = replace(saved.scenario.splits, config=config, every_row_is_a_hit=True)
    scenario = replace(saved.scenario, splits=splits)
    key = validation_goal(config).key
    measured = scenario.validate(saved.model, None)
    now, per_user = measured.metrics[key], measured.per_user[key]
    # Ties are broken differently here, and sampled negatives are not the ones that it saw.
    noise = 0 if mode == "full" else 3 * per_user.std() / math.sqrt(len(per_user))
    tolerance = 0.002 + 0.1 * stored + noise
    change = f"its validation {key} was {stored:.4f}, and is {now:.4f} here"
    if now > stored + tolerance:
        raise InputError(
            f"checkpoint: {change}, so this is not the data or split that it was trained on. Set data_path "
            "to the original data."
        )
    if now < stored - tolerance:
        return [f"Check that the data is what the checkpoint was trained on: {change}."]
    return []
