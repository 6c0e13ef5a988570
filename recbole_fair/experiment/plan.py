"""From settings to the list of jobs, refusing what can be refused before any training."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from recbole_fair.errors import InputError, suggest
from recbole_fair.pipeline.column_choice import choose_columns
from recbole_fair.plugin import keys
from recbole_fair.plugin.config import build_config
from recbole_fair.plugin.data.splits import HeldOut, Splits
from recbole_fair.plugin.evaluation.metrics import validation_goal
from recbole_fair.plugin.fitting import build_model
from recbole_fair.plugin.key_check import refuse_wrong_keys
from recbole_fair.plugin.models import find_model
from recbole_fair.plugin.scenario import Scenario, make_scenarios
from recbole_fair.plugin.training import check_support, training_methods
from recbole_fair.reranking.problem import rerankers
from recbole_fair.settings.fair import FairSettings, Variant, combinations, for_dataset, parse_fair
from recbole_fair.settings.recbole_block import by_commas


@dataclass(frozen=True)
class Attempt:
    """One training to try: a method's variant, with the RecBole settings that `fair.backbone` gives it."""

    variant: Variant
    backbone: dict[str, Any]
    tuned: dict[str, Any]

    @property
    def swept(self) -> dict[str, Any]:
        return self.tuned | self.variant.swept


@dataclass(frozen=True, eq=False)
class Job:
    """One model on one split of one data set."""

    model_class: type
    dataset: str
    settings: dict[str, Any]
    fair: FairSettings

    @property
    def model(self) -> str:
        return self.model_class.__name__

    @cached_property
    def config(self) -> Any:
        return self.config_with({})

    @property
    def seed(self) -> int:
        return self.config["seed"]

    @property
    def identity(self) -> dict[str, Any]:
        return {"model": self.model, "dataset": self.dataset, "seed": self.seed}

    def config_with(self, backbone: Mapping[str, Any]) -> Any:
        return build_config(self.model_class, self.dataset, {**self.settings, **backbone})

    def contests(self, method: str) -> list[list[Attempt]]:
        """The method's attempts, in sets of which the best on validation data gets rows."""
        fixed: dict[str, Any] = {}
        tune: dict[str, list[Any]] = {}
        for rule in self.fair.backbone:
            if rule.matches(self.model, self.dataset, method):
                fixed |= rule.set
                tune = {key: values for key, values in tune.items() if key not in rule.set} | rule.tune
        by_variant = [
            [Attempt(variant, fixed | tuned, tuned) for tuned in combinations(tune)]
            for variant in self.fair.trainings[method]
        ]
        return (
            by_variant
            if self.fair.block.sweep == "all"
            else [[a for attempts in by_variant for a in attempts]]
        )

    def attempts(self, method: str) -> list[Attempt]:
        return [attempt for contest in self.contests(method) for attempt in contest]

    def held_out(self, splits: Splits) -> HeldOut:
        """The split that the rows measure."""
        return splits.valid if self.fair.block.report_on == "valid" else splits.test

    def load(self, as_stock: bool = False) -> list[Scenario]:
        """`as_stock` is for a checkpoint that RecBole alone trained."""
        splits = Splits.load(self.config, as_stock)
        scenarios = make_scenarios(
            splits, self.fair, self.config["metrics"] if "metrics" in self.settings else None
        )
        for scenario in scenarios:
            _check_data(self, scenario)
        return scenarios


def plan_jobs(settings: Mapping[str, Any]) -> list[Job]:
    models = list(dict.fromkeys(map(find_model, by_commas(settings.get("model", "BPR")))))
    datasets = list(dict.fromkeys(map(str, by_commas(settings.get("dataset", "ml-100k")))))
    if not (models and datasets):
        raise InputError(
            f"{'dataset' if models else 'model'}: the value is empty. Name one, or remove the key."
        )
    refuse_wrong_keys(settings, models[0])
    fair = parse_fair(settings.get("fair"), training_methods)
    for name in fair.rerankers if fair.block.report_on == "valid" else ():
        if rerankers[name].validation == "required":
            raise InputError(
                f"fair.report_on: {name} is fitted on the validation split, so measure it on `test`."
            )
    if fair.reference and (len(models) > 1 or len(datasets) > 1 or fair.block.report_on == "valid"):
        raise InputError(
            "fair.reference is P_A for one model on one data set's test split. Remove it, or run those apart."
        )
    for rule in fair.backbone:
        for name in set(rule.model) - {model.__name__ for model in models}:
            find_model(name)
        varied = {*rule.tune, *(rule.set if rule.train else ())}
        if "fair" in rule.set:
            raise InputError("fair.backbone sets RecBole's keys. Put one data set's own in fair.datasets.")
        if common := sorted(varied & keys.SHARED):
            raise InputError(
                f"fair.backbone: every method shares '{common[0]}'. Set it without `train` or `tune`."
            )
    jobs = []
    for dataset in datasets:
        if Path(dataset).name != dataset:
            raise InputError(
                f"dataset: give the folder's name alone, and set data_path to where it lies, not '{dataset}'."
            )
        shared = {key: value for key, value in settings.items() if key not in ("model", "dataset")}
        if fair.block.datasets:
            shared["fair"] = for_dataset(settings["fair"], fair.block.datasets.get(dataset, {}))
        its_fair = parse_fair(shared.get("fair"), training_methods)
        for model in models:
            own = dict(shared)
            if isinstance(fair.block.weighting, list):
                own.setdefault("topk", [len(fair.block.weighting)])
            for rule in fair.backbone:
                own |= rule.set if rule.matches(model.__name__, dataset) else {}
            seeds = [{"seed": seed} for seed in dict.fromkeys(fair.block.seeds)] or [{}]
            jobs += [Job(model, dataset, own | seed, its_fair) for seed in seeds]
            _check_settings(jobs[-1])
    return jobs


def check_jobs(jobs: list[Job], as_stock: bool) -> list[Scenario]:
    """Try each model on each data set, so that none fails after hours. Returns the first job's scenarios."""
    for job in reversed([job for job in jobs if job.seed == jobs[0].seed]):
        scenarios = job.load(as_stock)
        if job.model != jobs[0].model and job.config["MODEL_TYPE"].name != "TRADITIONAL":  # those train here
            build_model(job.model_class, job.config, scenarios[0].splits)
    return scenarios


def _check_settings(job: Job) -> None:
    goal = validation_goal(job.config)
    if not goal.direction and len(job.fair.targets) > 1:
        raise InputError("valid_metric: E_m is judged against one target, and fair.target lists several.")
    for method in job.fair.trainings:
        for attempt in job.attempts(method):
            check_support(job.model_class, job.config_with(attempt.backbone), method, attempt.variant.options)


def _check_data(job: Job, scenario: Scenario) -> None:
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
            for attempt in job.attempts(method):
                check(attempt.variant.options, context.under(job.config_with(attempt.backbone)))
