"""From settings to the list of jobs, refusing what can be refused before any training."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from recbole_fair.errors import InputError, Mistakes, suggest
from recbole_fair.pipeline.column_choice import choose_columns
from recbole_fair.plugin import keys
from recbole_fair.plugin.config import build_config, check_settings
from recbole_fair.plugin.data.splits import HeldOut, Splits
from recbole_fair.plugin.evaluation.metrics import validation_goal
from recbole_fair.plugin.fitting import build_model
from recbole_fair.plugin.models import find_model
from recbole_fair.plugin.scenario import Scenario, make_scenarios
from recbole_fair.plugin.training import check_support, training_methods
from recbole_fair.reranking.problem import rerankers
from recbole_fair.settings.fair import FairSettings, Variant, combinations, for_dataset, parse_fair
from recbole_fair.settings.values import by_commas

_DEFAULTS = {"model": "BPR", "dataset": "ml-100k"}


@dataclass(frozen=True)
class TrainingSetup:
    """One training to try.

    Attributes:
        variant: The training method, with one value for each option.
        backbone: The RecBole settings that `fair.backbone` gives it.
        tuned: Those of them that are being tuned.
    """

    variant: Variant
    backbone: dict[str, Any]
    tuned: dict[str, Any]

    @property
    def swept(self) -> dict[str, Any]:
        """The values that set it apart from the method's other setups."""
        return self.tuned | self.variant.swept


@dataclass(frozen=True, eq=False)
class ModelJob:
    """One model on one split of one data set.

    Attributes:
        model_class: The RecBole model.
        dataset: The data set's name.
        settings: RecBole's settings as plain values, with this job's seed.
        fair: The `fair` block as this data set sees it.
    """

    model_class: type
    dataset: str
    settings: dict[str, Any]
    fair: FairSettings

    @property
    def model(self) -> str:
        """The model's name."""
        return self.model_class.__name__

    @cached_property
    def config(self) -> Any:
        """RecBole's Config, without what `fair.backbone` sets for one training method."""
        return self.config_with({})

    @property
    def seed(self) -> int:
        """The seed of the split and of training."""
        return self.config["seed"]

    @property
    def identity(self) -> dict[str, Any]:
        """The fields that name this job in results."""
        return {"model": self.model, "dataset": self.dataset, "seed": self.seed}

    def config_with(self, backbone: Mapping[str, Any]) -> Any:
        """A new Config, in which the settings in `backbone` replace the job's."""
        return build_config(self.model_class, self.dataset, {**self.settings, **backbone})

    def contests(self, method: str) -> list[list[TrainingSetup]]:
        """The training `method`'s setups, in sets. Of each set, the best on validation data gets rows."""
        fixed: dict[str, Any] = {}
        tune: dict[str, list[Any]] = {}
        for rule in self.fair.backbone:
            if rule.matches(self.model, self.dataset, method):
                fixed |= rule.set
                tune = {key: values for key, values in tune.items() if key not in rule.set} | rule.tune
        by_variant = [
            [TrainingSetup(variant, fixed | tuned, tuned) for tuned in combinations(tune)]
            for variant in self.fair.trainings[method]
        ]
        if self.fair.block.sweep == "all":
            return by_variant
        return [[setup for setups in by_variant for setup in setups]]

    def setups(self, method: str) -> list[TrainingSetup]:
        """Every setup of the training `method`."""
        return [setup for contest in self.contests(method) for setup in contest]

    def held_out(self, splits: Splits) -> HeldOut:
        """The one of `splits` that the rows measure."""
        return splits.valid if self.fair.block.report_on == "valid" else splits.test

    def load(self, as_stock: bool = False) -> list[Scenario]:
        """Read and split the data. Returns a scenario for each way of grouping the users that gets rows.

        With `as_stock`, the data is read as RecBole alone would, which a checkpoint of its own needs.
        """
        splits = Splits.load(self.config, as_stock)
        scenarios = make_scenarios(
            splits, self.fair, self.config["metrics"] if "metrics" in self.settings else None
        )
        for scenario in scenarios:
            _check_data(self, scenario)
        return scenarios


def plan_jobs(settings: Mapping[str, Any]) -> list[ModelJob]:
    """One for each data set, model and seed in `settings`. Their mistakes are refused in one message."""
    mistakes, models, fair = Mistakes(), [], None
    names = {key: by_commas(settings.get(key, default)) for key, default in _DEFAULTS.items()}
    for key in names:
        if not names[key]:
            mistakes.add(f"{key}: the value is empty. Name one, or remove the key.")
    for name in dict.fromkeys(map(str, names["dataset"])):
        if Path(name).name != name:
            mistakes.add(
                f"dataset: give the folder's name alone, and set data_path to where it lies, not '{name}'."
            )
    for name in names["model"]:
        with mistakes.caught():
            models.append(find_model(name))
    models, datasets = list(dict.fromkeys(models)), list(dict.fromkeys(map(str, names["dataset"])))
    for model in models:
        with mistakes.caught():
            check_settings(settings, model)
    if not models:
        with mistakes.caught():
            check_settings(settings, None)
    with mistakes.caught():
        fair = parse_fair(settings.get("fair"), training_methods)
        _check_fair(fair, models, datasets, mistakes)
    mistakes.refuse()
    assert fair is not None

    jobs = []
    for dataset, model in product(datasets, models):
        with mistakes.caught():
            jobs += _for_each_seed(settings, fair, model, dataset)
            _check_methods(jobs[-1])
    mistakes.refuse()
    return jobs


def _check_fair(fair: FairSettings, models: list[type], datasets: list[str], mistakes: Mistakes) -> None:
    """Add a mistake for each part of `fair` that does not fit the rest of the run."""
    on_validation = fair.block.report_on == "valid"
    for name in fair.rerankers:
        if on_validation and rerankers[name].validation == "required":
            mistakes.add(
                f"fair.report_on: {name} is fitted on the validation split, so measure it on `test`."
            )
    if fair.reference and (len(models) > 1 or len(datasets) > 1 or on_validation):
        mistakes.add(
            "fair.reference is P_A for one model on one data set's test split. Remove it, or run those apart."
        )
    for rule in fair.backbone:
        for name in set(rule.model) - {model.__name__ for model in models}:
            with mistakes.caught():
                find_model(name)
        if "fair" in rule.set:
            mistakes.add("fair.backbone sets RecBole's keys. Put one data set's own in fair.datasets.")
        varied = {*rule.tune, *rule.set} if rule.train else set(rule.tune)
        for key in sorted(varied & keys.SHARED):
            mistakes.add(f"fair.backbone: every method shares '{key}'. Set it without `train` or `tune`.")


def _for_each_seed(
    settings: Mapping[str, Any], fair: FairSettings, model: type, dataset: str
) -> list[ModelJob]:
    """The model on the data set, with the settings that `fair.datasets` and `fair.backbone` give the two."""
    own = {key: value for key, value in settings.items() if key not in _DEFAULTS}
    if fair.block.datasets:
        own["fair"] = for_dataset(settings["fair"], fair.block.datasets.get(dataset, {}))
    its_fair = parse_fair(own.get("fair"), training_methods)
    if isinstance(fair.block.weighting, list):
        own.setdefault("topk", [len(fair.block.weighting)])
    for rule in fair.backbone:
        if rule.matches(model.__name__, dataset):
            own |= rule.set
    seeds = [{"seed": seed} for seed in dict.fromkeys(fair.block.seeds)] or [{}]
    return [ModelJob(model, dataset, own | seed, its_fair) for seed in seeds]


def check_jobs(jobs: list[ModelJob], as_stock: bool) -> list[Scenario]:
    """Try each model of `jobs` on each data set, so that none fails after hours.

    `as_stock` is as in `ModelJob.load`. Returns the first job's scenarios.
    """
    for job in reversed([job for job in jobs if job.seed == jobs[0].seed]):
        scenarios = job.load(as_stock)
        if job.model != jobs[0].model and job.config["MODEL_TYPE"].name != "TRADITIONAL":  # those train here
            build_model(job.model_class, job.config, scenarios[0].splits)
    return scenarios


def _check_methods(job: ModelJob) -> None:
    """Refuse a training method or a `valid_metric` that does not work with this model and these settings."""
    goal = validation_goal(job.config)
    if not goal.direction and len(job.fair.targets) > 1:
        raise InputError("valid_metric: E_m is judged against one target, and fair.target lists several.")
    for method in job.fair.trainings:
        for setup in job.setups(method):
            check_support(job.model_class, job.config_with(setup.backbone), method, setup.variant.options)


def _check_data(job: ModelJob, scenario: Scenario) -> None:
    """Refuse settings that do not fit the data, now that it is read."""
    fair, splits = job.fair, scenario.splits
    held_out = job.held_out(splits)
    if not len(held_out):
        raise InputError(f"eval_args.split leaves the {held_out.phase} split of {job.dataset} empty.")
    study, split = scenario.study, scenario.split(held_out)
    study.check(split, len(splits.valid) > 0)
    selects = any(len(contest) > 1 for method in fair.trainings for contest in job.contests(method))
    if selects and not (len(splits.valid) > 0 and job.config["eval_step"] > 0):
        raise InputError("Sweeps need validation: give eval_args.split a validation part, and eval_step ≥ 1.")

    columns = choose_columns(study, split).columns
    accuracy = [
        f"{column.key}@{k}"
        for column in columns
        if column.metric.accuracy and not column.facet
        for k in study.topk
    ]
    accuracy += [f"{column.metric.key}@{k}" for column in columns if column.facet for k in study.topk]
    for key in fair.reference.keys() - set(accuracy):
        raise InputError(f"fair.reference: '{key}' is not measured in this run. {suggest(key, accuracy)}")
    for method in fair.trainings:
        if check := training_methods[method].check:
            context = scenario.training_context(None, method)
            for setup in job.setups(method):
                check(setup.variant.options, context.under(job.config_with(setup.backbone)))
