"""Goes through the jobs: trains or loads each model, and hands it to the pipeline."""

import gc
from dataclasses import dataclass, replace
from typing import Any

from recbole_fair.experiment.checkpoint_checks import stored_reference
from recbole_fair.experiment.plan import ModelJob, TrainingSetup
from recbole_fair.experiment.store import Store
from recbole_fair.experiment.training import TrainedModel, obtain
from recbole_fair.pipeline.assessment import Assessment, FairnessJudge, References, choice_told
from recbole_fair.pipeline.column_choice import choose_columns
from recbole_fair.pipeline.console import Display
from recbole_fair.pipeline.prepared import UNCHANGED, PreparedSplit
from recbole_fair.pipeline.recording import Recorder
from recbole_fair.pipeline.rows import defined
from recbole_fair.pipeline.selection import ValidatedSetting, best_setting
from recbole_fair.pipeline.study import Study
from recbole_fair.pipeline.sweeps import SweepStep, frontier_points, knob_values
from recbole_fair.pipeline.system import System
from recbole_fair.plugin import ranks
from recbole_fair.plugin.scenario import Scenario
from recbole_fair.plugin.training import training_methods
from recbole_fair.results import Trial
from recbole_fair.settings.fair import Variant


@dataclass
class ModelRunner:
    """Adds the rows of one job after another to a run.

    Attributes:
        recorder: Collects the results.
        store: The output folder, which keeps the trained models.
    """

    recorder: Recorder
    store: Store

    def train_and_assess(self, job: ModelJob, scenarios: list[Scenario]) -> None:
        """Train the `job`'s model by each method, or reuse it, and add its rows for each of `scenarios`."""
        self._introduce(job, scenarios)
        for scenario in scenarios:
            base = None
            for method in job.fair.trainings:
                for contest in job.contests(method):
                    best = self._best(job, scenario, contest, base or References())
                    if method != "base" and not job.fair.block.combine:
                        best.scenario = replace(scenario, study=_training_alone(scenario.study))
                    references = self._assess(best, None if method == "base" else base)
                    base = references if method == "base" else base
                    gc.collect()  # to make room for the next model
                if job.fair.block.frontier and method != "base" and scenario is scenarios[0]:
                    assert base is not None
                    self._sweep(job, scenario, next(a for a in contest if a.swept == best.swept), base)

    def assess_saved(self, saved: TrainedModel, scenarios: list[Scenario]) -> None:
        """Add the rows of the checkpoint `saved`, for each of `scenarios`."""
        job, record = saved.job, saved.checkpoint.record
        self._introduce(job, scenarios)
        for scenario in scenarios:
            if scenario is not scenarios[0]:
                gc.collect()  # frees the previous scenario's candidates
            stored = References({}, stored_reference(record, job, scenario))
            self._assess(replace(saved, scenario=scenario), None if record.train == "base" else stored)

    def _introduce(self, job: ModelJob, scenarios: list[Scenario]) -> None:
        """Announce the data, its split and its groups."""
        splits = scenarios[0].splits
        users, items = (len(ids) - 1 for ids in (splits.user_ids, splits.item_ids))
        split = scenarios[0].split(job.held_out(splits))
        self.recorder.display.say(
            f"{job.model} on {job.dataset}, seed {job.seed}: {users:,} users, {items:,} items; "
            + split.protocol
        )
        held_out, valid_repeats = job.held_out(splits), splits.valid.repeats
        if valid_repeats or held_out.repeats:
            in_test = f" and {held_out.repeats:,} test" if held_out.phase == "test" else ""
            scenarios[0].study.notes.add(
                f"{valid_repeats:,} validation{in_test} pairs repeat an earlier split. They stay hidden "
                "and count as misses; rm_dup_inter: first removes them."
            )
        self.recorder.introduce([scenario.study for scenario in scenarios], split, job.dataset, job.seed)

    def _best(
        self, job: ModelJob, scenario: Scenario, contest: list[TrainingSetup], base: References
    ) -> TrainedModel:
        """Train each setup of the contest, and return the one that does best on validation data."""
        method, display = contest[0].variant.method, self.recorder.display
        if len(contest) == 1:
            return obtain(job, scenario, contest[0], base, self.store, display)
        goal = scenario.study.goal.for_method(method)
        judge = None if goal.is_fairness else _strength_judge(job, scenario, contest[0].variant)
        tried = []
        for setup in contest:
            trained = obtain(job, scenario, setup, base, self.store, display)
            record = trained.checkpoint.record
            one = ValidatedSetting(record.valid_score, record.validation.get(goal.guard_key or ""))
            if judge:
                split = scenario.split(scenario.splits.valid, trained.model)
                stage = PreparedSplit(scenario.study, split, ranked=judge.choice.needs_ranking)
                one = judge.judged(one, stage, stage.rerank())
            tried.append(one)
            trained.release()
        place = best_setting(tried, goal)
        display.say(f"{job.model}/{method}: {choice_told(contest[place].swept, tried[place])}")
        common: dict[str, Any] = {**job.identity, "train": method, "rerank": "none", "metric": goal.key}
        self.recorder.results.trials += [
            Trial(**common, options=a.swept, value=one.value, unfairness=one.unfairness, chosen=i == place)
            for i, (a, one) in enumerate(zip(contest, tried, strict=True))
        ]
        # The winner is read back from the store, so that only one model is in memory at a time.
        return obtain(job, scenario, contest[place], base, self.store, Display(quiet=True, animate=False))

    def _assess(self, trained: TrainedModel, base: References | None) -> References:
        """Add the model's rows, let the model go, and return its references."""
        scenario = trained.scenario
        assessment = Assessment(scenario.study, self._system(trained), self.recorder.display, base)
        # ξ-UOF on validation data needs its own reference. That costs a pass, so only `valid_metric` asks.
        decides = base is None and scenario.study.goal.needs_reference and len(scenario.splits.valid)
        valid = scenario.validate(trained.model, None).reference if decides else {}
        references = References({**assessment.valid_reference, **valid}, assessment.reference)
        if ranks.rank() == 0:
            self.recorder.add(assessment)
        trained.release()
        return references

    def _sweep(self, job: ModelJob, scenario: Scenario, chosen: TrainingSetup, base: References) -> None:
        """A training method's frontier takes one training for each value of its knob."""
        variant, display = chosen.variant, self.recorder.display
        knob = training_methods[variant.method].knob
        study = _training_alone(scenario.study)
        for value in knob_values(knob, job.fair.trainings[variant.method]) if knob else [None]:
            setup = replace(chosen, variant=variant.with_option(knob.option, value)) if knob else chosen
            trained = obtain(job, scenario, setup, base, self.store, display)
            assessment = Assessment(study, self._system(trained), display, base)
            if ranks.rank() == 0:
                setting = {"knob": knob.option if knob else "", "value": value}
                step = SweepStep(assessment.rescored[0], UNCHANGED, setting)
                self.recorder.results.frontier += frontier_points(assessment, [step], self.recorder.folder)
                del step
            del assessment
            trained.release()

    def _system(self, trained: TrainedModel) -> System:
        """The trained model as the pipeline takes it: its scores on each split, and what to record of it."""
        job, scenario, record, store = trained.job, trained.scenario, trained.checkpoint.record, self.store
        held_out, valid = job.held_out(scenario.splits), scenario.splits.valid
        reported = scenario.split(held_out, trained.model)
        validation = (
            reported if held_out is valid else scenario.split(valid, trained.model) if len(valid) else None
        )
        plans = trained.checkpoint.path.resolve().parent.parent / store.plans.name
        about = {
            "checkpoint": store.relative(trained.checkpoint.path),
            "plans": {kind: store.relative(plans / file) for kind, file in record.plans.items()},
            "backbone_options": record.backbone_options,
            "train_options": record.train_options,
            "validation": defined(record.validation),
            "curves": record.curves,
            "seconds": {} if record.seconds is None else {"train": record.seconds},
        }
        return System(
            **job.identity,
            train=record.train,
            reported=reported,
            validation=validation,
            swept={key: value for key, value in trained.swept.items() if key not in record.backbone_options},
            about=about,
            keep_seen=scenario.config["repeatable"] and not job.fair.block.hide_seen,
            own_metrics=scenario.own_metrics(reported, choose_columns(scenario.study, reported).columns),
        )


def _training_alone(study: Study) -> Study:
    """The same study without its rescorers and rerankers."""
    rescorers, rerankers = {"none": study.fair.rescorers["none"]}, {"none": study.fair.rerankers["none"]}
    return replace(study, fair=replace(study.fair, rescorers=rescorers, rerankers=rerankers))


def _strength_judge(job: ModelJob, scenario: Scenario, variant: Variant) -> FairnessJudge | None:
    """A judge of fairness, if what is swept is the strength of a method that trades accuracy for exposure.

    A method that works on user groups alone is meant to raise accuracy, and is tuned for it.
    """
    method, study = training_methods[variant.method], scenario.study
    if not (method.knob and method.knob.option in variant.swept):
        return None
    is_for_items = "item_groups" in method.reads and job.fair.asks_about_items
    if "user_groups" in method.reads and not (is_for_items or method.knob.metric):
        return None
    choice = choose_columns(study, scenario.split(job.held_out(scenario.splits)))
    return FairnessJudge(study, choice, method.knob.metric)
