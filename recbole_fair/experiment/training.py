"""Trained models: taken from the store when nothing that shapes them has changed, and trained otherwise."""

import hashlib
import json
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from recbole_fair import __version__
from recbole_fair.compiled import working_clock
from recbole_fair.core.grouping import Grouping
from recbole_fair.errors import InputError
from recbole_fair.experiment.plan import ModelJob, TrainingSetup
from recbole_fair.experiment.store import Store
from recbole_fair.measures.metric import metrics
from recbole_fair.pipeline.assessment import References
from recbole_fair.pipeline.console import Display
from recbole_fair.pipeline.rows import file_name
from recbole_fair.plugin import keys, ranks
from recbole_fair.plugin.checkpoints import Checkpoint, save_state
from recbole_fair.plugin.code_digest import own_code
from recbole_fair.plugin.data.dataset import data_digest
from recbole_fair.plugin.evaluation.metrics import validation_goal
from recbole_fair.plugin.fitting import fit, rebuild_model, training_digest
from recbole_fair.plugin.scenario import Scenario
from recbole_fair.plugin.training import training_methods


@dataclass(eq=False)
class TrainedModel:
    """A model that was trained or loaded.

    Attributes:
        job: The model, data set and seed.
        scenario: The split and the groups.
        config: RecBole's Config of this training.
        checkpoint: Its stored state.
        swept: The values that set it apart from the method's other setups.
    """

    job: ModelJob
    scenario: Scenario
    config: Any
    checkpoint: Checkpoint
    swept: dict[str, Any]

    @cached_property
    def model(self) -> Any:
        """The torch model, with the checkpoint's weights."""
        return rebuild_model(self.job.model_class, self.config, self.scenario.splits, self.checkpoint.state)

    def release(self) -> None:
        """Free the device. The model is built again from the checkpoint if it is needed."""
        vars(self).pop("model", None)


def reference_conditions(job: ModelJob, scenario: Scenario) -> str:
    """A digest of the candidates and the advantaged users. ξ-UOF's reference P_A holds only for the same."""
    protocol = scenario.splits.protocol(job.fair.block.report_on, as_asked=True)
    return _digest([protocol, scenario.advantaged.tobytes()])


def obtain(
    job: ModelJob, scenario: Scenario, setup: TrainingSetup, base: References, store: Store, display: Display
) -> TrainedModel:
    """The model from the store if it is there, and otherwise newly trained and stored.

    Args:
        job: The model, data set and seed.
        scenario: The split and the groups.
        setup: The training method and its settings.
        base: What ξ-UOF measures against, from the untouched backbone.
        store: The output folder.
        display: Shows the progress.
    """
    method = setup.variant.method
    config = job.config_with(setup.backbone)
    config["checkpoint_dir"] = str(store.models)
    store.models.mkdir(parents=True, exist_ok=True)  # ranks would race in RecBole's own check
    if specs := [spec.model_dump(exclude_none=True) for spec in scenario.study.user_specs]:
        config["fair"] = {**(config["fair"] or {}), "user_groups": specs}
    fingerprint = _fingerprint(job, config, scenario, setup, base)
    name = f"{file_name(job.model, job.dataset, job.seed, method)}-{fingerprint}"
    path = store.models / f"{name}.pth"
    title = " ".join([f"{job.model}/{method}", *(f"{key}={value}" for key, value in setup.swept.items())])
    writes = ranks.rank() == 0

    # The lock makes a second run wait for this training and then reuse it.
    with store.lock(name) if writes else nullcontext():
        if stored := ranks.from_first(_stored(path, display) if writes else None):
            display.say(f"{title}: reusing {path}")
            return TrainedModel(job, scenario, config, stored, setup.swept)

        goal = validation_goal(config).for_method(method)
        started = working_clock()
        with display.step(f"Training {title}") as update:
            trainer = fit(
                job.model_class,
                config,
                scenario,
                setup.variant,
                valid_reference=base.valid,
                plan_folder=store.plans,
                tensorboard=store.run / "tensorboard" / name,
                on_validation=lambda epoch, score: update(
                    epoch + 1, status=f"epoch {epoch + 1}, {goal.key} {score:.4f}"
                ),
            )
        state, validation = trainer.best_state, trainer.best_valid_result
        state["fair"] |= {
            "train_options": setup.variant.options.model_dump(mode="json"),
            "backbone_options": setup.backbone,
            "valid_score": float(trainer.best_valid_score) if validation else None,
            "validation": {key: validation[key] for key in (goal.key, goal.guard_key) if key and validation},
            "curves": trainer.curves,
            "plans": {kind: file.name for kind, file in trainer.plan_files.items()},
            "seconds": working_clock() - started,
            "reference": dict(base.reported or {}),
            "reference_for": reference_conditions(job, scenario),
        }
        # The checkpoint may later be evaluated from another working directory.
        config["data_path"] = str(Path(config["data_path"]).resolve())
        if writes:
            save_state(path, state)

    epochs = len(trainer.curves.get("loss", ()))
    best = (
        f", validation {goal.key} {trainer.best_valid_score:.4f} at epoch {state['epoch'] + 1}"
        if validation
        else ""
    )
    length = "1 epoch" if epochs == 1 else f"{epochs} epochs"
    display.say(f"{title}: {length} in {state['fair']['seconds']:.0f} s{best}")
    if method == "base" and (advice := trainer.shortcuts.note()):
        display.say(advice)
    trained = TrainedModel(job, scenario, config, Checkpoint(path, state), setup.swept)
    trained.model = trainer.model
    return trained


def _stored(path: Path, display: Display) -> Checkpoint | None:
    """The checkpoint at `path`, unless it is missing or damaged."""
    try:
        return Checkpoint.load(path) if path.exists() else None
    except InputError:
        display.say(f"{path} is damaged, so the model is trained again.")
        return None


def _fingerprint(
    job: ModelJob, config: Any, scenario: Scenario, setup: TrainingSetup, base: References
) -> str:
    """A digest of all that shapes the trained model, and of nothing else."""
    method = setup.variant.method
    goal = validation_goal(config).for_method(method)
    ignored = keys.MEASURING | keys.DERIVED | {"valid_metric"}
    settings = {key: value for key, value in config.final_config_dict.items() if key not in ignored}
    settings["eval_args"] = {**config["eval_args"], "mode": config["eval_args"]["mode"]["valid"]}
    pretrained = [Path(str(value)) for key, value in settings.items() if key.endswith("_path") and value]
    parts = [
        settings,
        [file.read_bytes() for file in pretrained if file.is_file()],
        [data_digest(config), scenario.splits.digest],
        [own_code(job.model_class), training_digest(method, job.model_class, config)],
        [method, setup.variant.options.model_dump(mode="json"), goal.key, goal.guard_key],
        [__version__, version("recbole")],
    ]
    study, reads = scenario.study, set(training_methods[method].reads)
    column = next(column for column in study.columns([goal.name]) if column.key == goal.name)
    if column.facet:
        reads.add("user_groups")
    if column.metric in metrics.values():  # any other is one of RecBole's, which know of no groups
        parts.append([own_code(column.metric.function)])
        if not column.metric.accuracy:
            reads |= {"user_groups", "item_groups", "target"}
            parts.append([job.fair.block.weighting, study.traffic is not None and study.traffic.tobytes()])
    if "user_groups" in reads:
        parts.append([scenario.advantaged.tobytes(), _members(study.user_groups[0])])
    if "item_groups" in reads:
        parts.append([_members(study.item_groups), study.item_groups.minority])
    if "target" in reads and (target := scenario.target):
        parts.append([target.low.tobytes(), target.high.tobytes()])
    if goal.needs_reference:
        parts.append([(base.valid or {})[goal.for_method("base").key]])
    if goal.name == "tailpercentage":
        parts.append([config["tail_ratio"]])
    return _digest(parts)


def _members(grouping: Grouping) -> bytes:
    return grouping.membership.groups.tobytes()


def _digest(parts: Any) -> str:
    """A short hash of `parts`, under which a model is stored."""

    def as_text(value: Any) -> str:
        return hashlib.sha256(value).hexdigest() if isinstance(value, bytes) else repr(value)

    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=as_text).encode()).hexdigest()[:16]
